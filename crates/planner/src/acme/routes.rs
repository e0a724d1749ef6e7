//! The certificates that Gateways' listeners and Ingresses ask for.

use std::sync::Arc;

use loadline_model::{ACME_KEY, Certificate, CertificatePlan, Diagnostic, Owner, ResourceId, host_name, quoted};

use crate::gateway::Gateway;
use crate::gateway::listeners::Listener;
use crate::ingress::{Class, Ingress};
use crate::world::View;

/// A name for which an object wants a certificate.
pub(crate) struct Ask<'a> {
    pub asker: &'a ResourceId,
    pub domain: String,
    /// The certificate for that name in a Secret that the object names.
    pub of_secret: Option<Arc<Certificate>>,
}

impl Ask<'_> {
    /// A Secret is left to whoever renews it, as cert-manager does with a third of its life left.
    pub fn needs_order(&self, now: i64) -> bool {
        let is_ending = |held: &Arc<Certificate>| now >= held.not_after - (held.not_after - held.not_before) / 6;
        self.of_secret.as_ref().is_none_or(is_ending)
    }

    /// The ordered certificate, if there is one and the Secret's is not to be preferred.
    pub fn ordered(&self, view: &View<'_>) -> Option<CertificatePlan> {
        let ordered = view.order(&self.asker.name.namespace, &self.domain)?.certificate.clone()?;
        let is_outdated = |held: &Arc<Certificate>| {
            view.has_expired(held) || (held.not_before < ordered.not_before && held.not_after < ordered.not_after)
        };
        let source = format!("ACME for {}", self.domain);
        Some(CertificatePlan { name: None, certificate: Some(ordered.clone()), source })
            .filter(|_| self.of_secret.as_ref().is_none_or(is_outdated))
    }
}

/// Whether `text`, the value of [`ACME_KEY`], asks for certificates.
pub(crate) fn is_on(text: Option<&String>) -> bool {
    text.is_some_and(|text| loadline_model::turns_acme_on(text))
}

pub(crate) fn malformed(text: Option<&String>, key: &str) -> Option<Diagnostic> {
    let text = text.filter(|text| !is_on(Some(text)) && !text.trim().eq_ignore_ascii_case("false"))?;
    let message = format!("{ACME_KEY} is {}, but must be true or false; no certificate is ordered", quoted(text));
    Some(Diagnostic::warning("invalid_value", key, message))
}

/// The name in the form that a CA takes, if it is a host's name or a wildcard.
pub(crate) fn orderable(name: &str) -> Option<String> {
    let (wildcard, rest) = name.strip_prefix("*.").map_or(("", name), |rest| ("*.", rest));
    Some(format!("{wildcard}{}", host_name(rest)?))
}

/// What the objects that are served by this Gateway or IngressClass ask for.
pub(crate) fn asks_through<'a>(view: &View<'a>, owner: &Owner) -> Vec<Ask<'a>> {
    if let Some(class) = Class::of(view, owner) {
        return class.ingresses(view).flat_map(|ingress| Ingress::asks(&ingress, view)).collect();
    }
    let listeners = Gateway::of(view, owner).map(|gateway| gateway.listeners(view)).unwrap_or_default();
    listeners.iter().filter_map(|listener| Listener::ask(listener, view)).collect()
}
