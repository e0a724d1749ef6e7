//! Finds how a host verifies its clients.

use std::sync::Arc;

use loadline_model::{CertificateCheck, ClientCertificateRule, Diagnostic};

use super::host::Host;
use super::references::{authority, permitted};
use super::{Class, Ingress};
use crate::world::View;

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct ClientAuth {
    pub rule: ClientCertificateRule,
    pub ca: Arc<str>,
}

impl<'a> Host<'a> {
    /// The oldest Ingress that asks for certificates decides, for the whole host.
    pub(super) fn find_client_auth(&mut self, view: &View<'a>, class: &Class<'a>, members: &[Ingress<'a>]) {
        for &ingress in members {
            let settings = class.settings(ingress);
            let Some((rule, secret)) = settings.client_certificate().zip(settings.text("auth-tls-secret")) else {
                continue;
            };
            let key = settings.key("auth-tls-secret");
            let find = || {
                let name = permitted(class, ingress, secret)?;
                authority(view, &name)?.ca.ok_or_else(|| format!("names the Secret {name}, which has no ca.crt"))
            };
            match (find().map(|ca| ClientAuth { rule, ca }), self.client_auth.clone()) {
                (Err(problem), _) => {
                    let message = format!("{key} {problem}. Every path of the Ingress's hosts answers 503");
                    self.tell(ingress, Diagnostic::error("invalid_reference", &key, message));
                    self.refused_by.get_or_insert(ingress);
                }
                (Ok(wanted), None) => self.client_auth = Some(wanted),
                (Ok(wanted), Some(in_force)) => self.compare(ingress, &key, &wanted, &in_force),
            }
        }
    }

    /// A younger Ingress's paths must not be open to clients that it would turn away.
    fn compare(&mut self, ingress: Ingress<'a>, key: &str, wanted: &ClientAuth, in_force: &ClientAuth) {
        let leniency = |auth: &ClientAuth| match auth.rule.check {
            CertificateCheck::Required => 0,
            CertificateCheck::Optional => 1,
            _ => 2,
        };
        let message =
            format!("{key} differs from an older Ingress's, which decides for {}; make them agree", self.shown());
        if wanted.ca != in_force.ca || leniency(wanted) < leniency(in_force) || wanted.rule.depth < in_force.rule.depth
        {
            self.refuse(ingress, "conflicting_keys", key, &message);
        } else if wanted != in_force {
            self.tell(ingress, Diagnostic::warning("conflicting_keys", key, message));
        }
    }
}
