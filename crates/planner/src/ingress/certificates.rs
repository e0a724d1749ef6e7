//! Chooses a host's certificate.

use loadline_dialects::nginx::ClassKeys;
use loadline_model::ingress::IngressTls;
use loadline_model::{CertificatePlan, Diagnostic, ObjectRef};

use super::references::tls_entries;
use super::{ANY_HOST, Class, Ingress};
use crate::world::View;

/// What the Ingresses of a host say about its TLS.
#[derive(Default)]
pub(crate) struct HostCertificate<'a> {
    /// An Ingress has `spec.tls`. As in ingress-nginx, that turns the HTTPS redirect on even if no entry fits the host.
    pub has_tls: bool,
    /// The oldest Ingress that has a certificate for the host, with that certificate.
    pub winner: Option<(Ingress<'a>, CertificatePlan)>,
}

impl<'a> HostCertificate<'a> {
    /// A host whose Ingresses have no `spec.tls` follows the wildcard host above it.
    pub fn of(view: &View<'a>, class: &Class<'a>, host: &str, mains: &[Ingress<'a>]) -> Self {
        let among = |mains: &[Ingress<'a>]| Self {
            has_tls: mains.iter().any(|ingress| !ingress.spec.tls.is_empty()),
            winner: mains.iter().find_map(|ingress| Some((*ingress, offer(view, *ingress, host)?.ok()?))),
        };
        match (among(mains), host.split_once('.')) {
            _ if host == ANY_HOST => Self::default(),
            (found, Some((label, parent))) if !found.has_tls && label != "*" => {
                among(&class.mains(view, &format!("*.{parent}")))
            }
            (found, _) => found,
        }
    }

    /// The certificate for one of the host's names: the host's if it is valid for that name, or one ordered for it.
    pub fn for_name(&self, view: &View<'_>, name: &str) -> Option<CertificatePlan> {
        let (ingress, plan) = self.winner.as_ref()?;
        let ordered = || ingress.asks_for(view, name).iter().find_map(|ask| ask.ordered(view));
        covers(plan, name).then(|| plan.clone()).or_else(ordered)
    }

    /// What one of the host's Ingresses should know about its own `spec.tls`.
    pub fn diagnose(&self, view: &View<'a>, class: &Class<'a>, host: &str, ingress: Ingress<'a>) -> Option<Diagnostic> {
        let warn = |code, message: String| Some(Diagnostic::warning(code, "spec.tls", message));
        let default = default_certificate(view, class).ok().flatten();
        let fallback = match &self.winner {
            Some(_) => "another Ingress's certificate",
            None if default.is_some() => "the class's default certificate",
            None => "a self-signed certificate",
        };
        if host == ANY_HOST {
            let message =
                format!("spec.tls doesn't apply to a rule without a host, which gets {fallback}; name the host");
            return warn("certificate_fallback", message).filter(|_| !ingress.spec.tls.is_empty());
        }
        match (offer(view, ingress, host)?, &self.winner) {
            (Ok(plan), Some((winner, served))) if plan.certificate != served.certificate => {
                let winner = winner.as_seen_by(ingress);
                warn(
                    "certificate_conflict",
                    format!("spec.tls has a certificate for {host}, but that of {winner} is older and is served"),
                )
            }
            (Ok(_) | Err(Lack::Order), _) => None,
            (Err(Lack::Secret(_)), _) if view.options().assume_ids => None,
            (Err(Lack::Entry), _) if self.winner.is_some() || default.is_some_and(|plan| covers(&plan, host)) => None,
            (Err(lack), _) => {
                warn("certificate_fallback", format!("spec.tls {}, so {host} gets {fallback}", lack.describe(host)))
            }
        }
    }
}

/// Why an Ingress's `spec.tls` has no certificate for a host.
enum Lack {
    Entry,
    Secret(ObjectRef),
    Certificate(ObjectRef),
    Name(ObjectRef),
    /// The order has diagnostics of its own.
    Order,
}

impl Lack {
    fn describe(&self, host: &str) -> String {
        match self {
            Self::Entry | Self::Order => format!("names no Secret for {host}"),
            Self::Secret(name) => format!("names the Secret {name}, which doesn't exist"),
            Self::Certificate(name) => format!("names the Secret {name}, which has no usable tls.crt and tls.key"),
            Self::Name(name) => format!("names the Secret {name}, whose certificate is not valid for {host}"),
        }
    }
}

/// `None` without `spec.tls`.
fn offer(view: &View<'_>, ingress: Ingress<'_>, host: &str) -> Option<Result<CertificatePlan, Lack>> {
    let (of_secret, asks) = (secret_for(view, ingress, host)?, ingress.asks_for(view, host));
    let ordered = asks.iter().find_map(|ask| ask.ordered(view));
    Some(ordered.map_or(of_secret.map_err(|lack| if asks.is_empty() { lack } else { Lack::Order }), Ok))
}

/// The certificate of the entry that lists the host, or else of any entry that fits it.
fn secret_for(view: &View<'_>, ingress: Ingress<'_>, host: &str) -> Option<Result<CertificatePlan, Lack>> {
    let find = |entry: &IngressTls| {
        let name = ObjectRef::new(ingress.namespace(), entry.secret.as_ref().ok_or(Lack::Entry)?);
        Some(certificate(view, &name)?).filter(|plan| covers(plan, host)).ok_or(Lack::Name(name))
    };
    let entries = Some(&ingress.spec.tls).filter(|entries| !entries.is_empty())?;
    if let Some(listed) = entries.iter().find(|entry| entry.hosts.iter().any(|name| name.eq_ignore_ascii_case(host))) {
        return Some(find(listed));
    }
    let rank = |found: &Result<_, _>| match found {
        Ok(_) => 0,
        Err(Lack::Secret(_)) => 1,
        Err(_) => 2,
    };
    let best = entries.iter().map(find).min_by_key(rank)?;
    Some(if rank(&best) < 2 { best } else { Err(Lack::Entry) })
}

fn certificate(view: &View<'_>, name: &ObjectRef) -> Result<CertificatePlan, Lack> {
    let entries = tls_entries(view, name).ok_or_else(|| Lack::Secret(name.clone()))?;
    let certificate = entries.certificate.ok_or_else(|| Lack::Certificate(name.clone()))?;
    Ok(CertificatePlan { name: None, certificate: Some(certificate), source: format!("Secret {name}") })
}

fn covers(plan: &CertificatePlan, host: &str) -> bool {
    plan.certificate.as_ref().is_some_and(|certificate| certificate.is_for(host))
}

/// The error is a warning for the class.
pub(crate) fn default_certificate(
    view: &View<'_>,
    class: &Class<'_>,
) -> Result<Option<CertificatePlan>, Box<Diagnostic>> {
    match class.keys.default_certificate.as_ref().map(|name| certificate(view, name)).transpose() {
        Err(Lack::Secret(_)) if view.options().assume_ids => Ok(None),
        found => found.map_err(|lack| {
            let key = ClassKeys::DEFAULT_CERTIFICATE;
            let message = format!("{key} {}, so a self-signed certificate is served in its place", lack.describe(""));
            Box::new(Diagnostic::warning("certificate_fallback", key, message))
        }),
    }
}
