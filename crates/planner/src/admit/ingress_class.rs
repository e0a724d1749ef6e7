//! An IngressClass is admitted like a Gateway, as a Service that has its annotations and two HTTP ports.

use loadline_model::{Diagnostic, Intent, Keep, Owner, TlsVersion};

use super::Review;

impl Review<'_> {
    /// Refuses what a Service can ask for and a class can't.
    pub fn adapt_to_class(&mut self, intent: &Intent) {
        let Owner::IngressClass(_) = self.owner else { return };
        if intent.placement.keep == Keep::Balancer {
            let message =
                "loadline.io/keep is balancer, but Ingresses' routes can't outlast their class; use addresses";
            self.diagnostics.push(Diagnostic::error("key_not_for_class", "loadline.io/keep", message));
        }
        let mut oldest = intent.listeners.iter().map(|listener| listener.tls.effective_ciphers().oldest);
        if self.view.options().allow_legacy_tls && oldest.any(|oldest| oldest < TlsVersion::V1_2) {
            let message = "an IngressClass serves only TLS 1.2 and later, whatever --allow-legacy-tls says";
            self.diagnostics.push(Diagnostic::warning("legacy_tls_off", "metadata.annotations", message));
        }
    }
}
