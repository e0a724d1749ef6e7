//! A listener's certificates and client CAs, and the certificate that a Gateway shows to its backends.

use std::sync::Arc;

use loadline_model::gateway::{ClientValidation, ValidationMode};
use loadline_model::{ACME_KEY, Certificate, CertificatePlan, HostTls, TlsMode};

use super::listeners::{Listener, Mode};
use super::references::{Authorities, NO_SUCH_SECRET, certificate};
use super::{Fault, Gateway};
use crate::acme::routes::{Ask, is_on, orderable};
use crate::world::View;

/// What a listener's TLS settings come to.
#[derive(Default)]
pub(crate) struct ListenerTls {
    /// This has no certificates if the listener is not served, so that its handshakes fail.
    pub host: Option<HostTls>,
    pub unresolved: Vec<Fault>,
    /// The listener has no valid client CA, and so is not accepted.
    pub rejection: Option<Fault>,
    pub is_served: bool,
    /// The listener has no certificate yet, and has asked for one.
    pub awaits_order: bool,
}

impl<'a> Gateway<'a> {
    pub fn listener_tls(&self, view: &View<'_>, listener: &Listener<'_>) -> ListenerTls {
        let (mut host, mut tls) = (HostTls::default(), ListenerTls::default());
        host.mode = match listener.mode {
            Ok(Mode::Https) => TlsMode::Https,
            Ok(Mode::Terminate) => TlsMode::Terminate,
            Ok(Mode::Passthrough) => return ListenerTls { host: Some(host), is_served: true, ..tls },
            _ => return ListenerTls { is_served: listener.mode.is_ok(), ..tls },
        };
        let ask = listener.ask(view);
        host.certificates = certificates(view, listener, &mut tls.unresolved);
        if let Some(ask) = &ask {
            // The order stands in for a Secret that is missing, but excuses no other fault.
            tls.unresolved
                .retain(|fault| !fault.message.ends_with(NO_SUCH_SECRET) && fault.field != listener.field("tls"));
            host.certificates = ask.ordered(view).map_or(std::mem::take(&mut host.certificates), |plan| vec![plan]);
        }
        tls.awaits_order = ask.is_some() && host.certificates.is_empty();
        if let Some((field, validation)) = self.validation(listener.spec.port).filter(|_| host.mode == TlsMode::Https) {
            let field = format!("{field}.validation.caCertificateRefs");
            let found =
                Authorities::find(view, self.id, &validation.ca_certificate_refs, &field, "InvalidCACertificateKind");
            let problem = "has no valid CA, so the HTTPS listeners that it applies to serve nobody";
            tls.rejection = found.pem.is_none().then(|| Fault::at("NoValidCACertificate", field, problem));
            tls.unresolved.extend(found.faults);
            host.client_ca = Some(found.pem.unwrap_or_default());
            host.admits_unverified = validation.mode == ValidationMode::AllowInsecureFallback;
        }
        tls.is_served = tls.rejection.is_none() && !host.certificates.is_empty();
        host.certificates.retain(|_| tls.is_served);
        ListenerTls { host: Some(host), ..tls }
    }

    /// How the clients of a port are verified, with the field that says so.
    fn validation(&self, port: u16) -> Option<(String, &'a ClientValidation)> {
        let frontend = self.spec.tls.frontend.as_ref()?;
        match frontend.per_port.iter().enumerate().find(|(_, entry)| entry.port == port) {
            Some((at, entry)) => Some((format!("spec.tls.frontend.perPort[{at}].tls"), entry.tls.validation.as_ref()?)),
            None => Some(("spec.tls.frontend.default".into(), frontend.default.validation.as_ref()?)),
        }
    }

    pub fn admits_unverified_clients(&self) -> bool {
        let Some(frontend) = &self.spec.tls.frontend else { return false };
        let all = frontend.per_port.iter().map(|entry| &entry.tls).chain([&frontend.default]);
        all.flat_map(|tls| &tls.validation).any(|validation| validation.mode == ValidationMode::AllowInsecureFallback)
    }

    pub fn client_certificate(&self, view: &View<'_>) -> Result<Option<Arc<Certificate>>, Fault> {
        let Some(reference) = &self.spec.tls.backend.client_certificate_ref else { return Ok(None) };
        let field = "spec.tls.backend.clientCertificateRef";
        Ok(certificate(view, self.id, reference, field, "InvalidClientCertificateRef")?.1)
    }
}

impl<'a> Listener<'a> {
    pub fn acme_option(&self) -> Option<&'a String> {
        self.spec.tls.as_ref()?.options.get(ACME_KEY)
    }

    /// Whether the listener ends TLS, and its option or else its object's annotation turns ACME on.
    pub fn wants_acme(&self, view: &View<'_>) -> bool {
        matches!(self.mode, Ok(Mode::Https | Mode::Terminate))
            && is_on(self.acme_option().or_else(|| view.resource(self.parent)?.1.acme.as_ref()))
    }

    pub fn ask(&self, view: &View<'_>) -> Option<Ask<'a>> {
        let domain = orderable(self.spec.hostname.as_ref().filter(|_| self.wants_acme(view))?)?;
        let held = certificates(view, self, &mut Vec::new()).into_iter().filter_map(|plan| plan.certificate);
        let of_secret = held.filter(|held| held.is_for(&domain)).max_by_key(|held| held.not_after);
        Some(Ask { asker: self.parent, domain, of_secret })
    }
}

fn certificates(view: &View<'_>, listener: &Listener<'_>, faults: &mut Vec<Fault>) -> Vec<CertificatePlan> {
    const REASON: &str = "InvalidCertificateRef";
    let references = listener.spec.tls.as_ref().map_or(&[][..], |tls| &tls.certificate_refs);
    if references.is_empty() {
        faults.push(Fault::at(REASON, listener.field("tls"), "has no certificateRefs; name a Secret there"));
    }
    let mut plans = Vec::new();
    for (number, reference) in references.iter().enumerate() {
        let field = listener.field(&format!("tls.certificateRefs[{number}]"));
        match certificate(view, listener.parent, reference, &field, REASON) {
            Ok((secret, certificate)) => {
                plans.push(CertificatePlan { name: None, certificate, source: format!("Secret {secret}") });
            }
            Err(fault) => faults.push(fault),
        }
    }
    plans
}
