//! Decides whether a name may be ordered and how it can be proved, and says so to its owner.

use loadline_model::{
    ACME_LABEL, CertificatePolicy, ChallengeKind, Diagnostic, ObjectRef, Order, Owner, Password, Record, Scope,
    challenge_record, is_within,
};

use super::routes::Ask;
use super::{HTTP_PORT, tcp_listener};
use crate::options::Acme;
use crate::world::View;

/// One name of one namespace that is to have a certificate.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct WantedCertificate {
    /// The name of its entry in the vault.
    pub entry: String,
    /// The namespace, in the form of [`Order::owner`].
    pub namespace: String,
    pub domain: String,
    pub balancer: Owner,
    /// The object that asks. Its names may share a certificate.
    pub asker: String,
    /// How the CA can check the name at the balancer's address.
    pub port_challenge: Option<ChallengeKind>,
    /// The name in the operator's zone that would have the answer to a DNS-01 challenge.
    pub zone_record: Option<String>,
    pub policy: Option<CertificatePolicy>,
    /// The TSIG key for the policy's name server.
    pub dns_key: Option<Password>,
    /// Why the name can't be ordered, as a diagnostic's code and as words.
    pub obstacle: Option<(&'static str, String)>,
}

impl WantedCertificate {
    /// The record by which a user lets the operator's zone answer for the name, if one is needed.
    pub fn delegation(&self) -> Option<String> {
        let (source, target) = (challenge_record(&self.domain), self.zone_record.as_ref()?);
        (source != *target).then(|| format!("{source}. CNAME {target}."))
    }

    fn has_dns_updates(&self) -> bool {
        self.policy.as_ref().is_some_and(|policy| policy.dns_updates.is_some())
    }
}

/// A SharedBalancer is the operator's, and its namespace is no real one.
fn is_operators(namespace: &str) -> bool {
    Order::owner(namespace) != namespace
}

impl View<'_> {
    /// `record` is that of the balancer that serves the name.
    pub(crate) fn want(
        &self,
        record: &Record,
        (namespace, asker): (&str, String),
        domain: &str,
        port_challenge: Option<ChallengeKind>,
    ) -> WantedCertificate {
        let policy = self.policy_for(namespace, domain);
        let updates = policy.and_then(|policy| policy.dns_updates.as_ref());
        let key_secret = updates.map(|updates| ObjectRef::new(&self.options().namespace, &updates.key_secret));
        let mut wanted = WantedCertificate {
            entry: Order::name(namespace, domain),
            namespace: Order::owner(namespace).into(),
            domain: domain.into(),
            balancer: record.owner(),
            asker,
            port_challenge: port_challenge.filter(|_| !domain.starts_with('*')),
            zone_record: self.zone_record(namespace, domain),
            policy: policy.cloned(),
            dns_key: key_secret.as_ref().and_then(|name| self.password(name)).filter(|key| !key.0.is_empty()).cloned(),
            obstacle: None,
        };
        let can_be_proved = wanted.port_challenge.is_some() || wanted.zone_record.is_some() || updates.is_some();
        wanted.obstacle = if self.options().acme == Acme::Off {
            Some(("acme_off", "the operator has not named a directory with --acme-directory".into()))
        } else if policy.is_none() && !is_operators(namespace) && self.has_certificate_policies() {
            Some(("acme_not_permitted", format!("no valid CertificatePolicy lets namespace {namespace} order it")))
        } else if let Some(name) = key_secret.filter(|_| wanted.dns_key.is_none()) {
            Some((
                "acme_unreachable",
                format!(
                    "its CertificatePolicy needs the Secret {name} to exist, to be of the type kubernetes.io/basic-auth, and to have the TSIG key as its password"
                ),
            ))
        } else if can_be_proved {
            None
        } else if domain.starts_with('*') {
            Some((
                "acme_unreachable",
                "a wildcard needs DNS-01, which takes --dns-zone or a CertificatePolicy with rfc2136".into(),
            ))
        } else if record.intent.listeners.iter().any(|listener| listener.terminates_tls()) {
            Some(("acme_unreachable", "the CA needs port 80 as plain http, or TLS terminated on 443".into()))
        } else {
            Some(("acme_unreachable", "the CA needs port 80 to be plain HTTP, or unused".into()))
        };
        wanted
    }

    pub(crate) fn want_asked(&self, record: &Record, ask: &Ask<'_>) -> WantedCertificate {
        let is_free = tcp_listener(&record.intent, HTTP_PORT).is_none_or(|listener| listener.http.is_some());
        let asker = (ask.asker.name.namespace.as_str(), ask.asker.to_string());
        self.want(record, asker, &ask.domain, is_free.then_some(ChallengeKind::Http01))
    }

    /// Of the policies that cover the name, that with the longest domain wins, and then one that lists namespaces.
    fn policy_for(&self, namespace: &str, domain: &str) -> Option<&CertificatePolicy> {
        let is_for_it = |policy: &&CertificatePolicy| {
            policy.namespaces.is_empty()
                || is_operators(namespace)
                || policy.namespaces.iter().any(|listed| listed == namespace)
        };
        let ranked = self.certificate_policies().values().rev().filter(is_for_it).filter_map(|policy| {
            let longest = policy.domains.iter().filter(|listed| is_within(domain, listed)).map(String::len).max();
            Some(((longest.or(policy.domains.is_empty().then_some(0))?, !policy.namespaces.is_empty()), policy))
        });
        ranked.max_by_key(|(rank, _)| *rank).map(|(_, policy)| policy)
    }

    /// The name has the namespace in it, so a delegation lets no other namespace prove the domain. Within the zone, a
    /// namespace owns the names under its label, and needs no delegation.
    fn zone_record(&self, namespace: &str, domain: &str) -> Option<String> {
        let zone = self.options().dns_zone.as_ref()?;
        if is_within(domain, &if is_operators(namespace) { zone.clone() } else { format!("{namespace}.{zone}") }) {
            return Some(challenge_record(domain));
        }
        Some(format!("{}.{namespace}.{ACME_LABEL}.{zone}", domain.trim_start_matches("*.")))
    }

    /// What the asker should know. `meanwhile` says what clients get, if the name has no ordered certificate yet.
    pub(crate) fn diagnose_order(
        &self,
        record: &Record,
        wanted: &WantedCertificate,
        key: &str,
        meanwhile: &str,
    ) -> Option<Diagnostic> {
        let (order, domain) = (self.order_named(&wanted.entry), &wanted.domain);
        let has_certificate = order.is_some_and(|order| order.certificate.is_some());
        let meanwhile = if has_certificate { "its last certificate is served" } else { meanwhile };
        let warn = |code, why: &str| {
            Some(Diagnostic::warning(code, key, format!("{domain} gets no new certificate, and {meanwhile}: {why}")))
        };
        let addresses = &self.home(record).addresses;
        let is_private = !addresses.is_empty() && addresses.iter().all(|assigned| assigned.scope == Scope::Private);
        let is_reachable = wanted.port_challenge.is_some() && !(is_private && self.options().acme == Acme::Public);
        let pending = format!("a certificate for {domain} is being ordered; {meanwhile} until then");
        let note = |message: String| Some(Diagnostic::note("certificate_pending", key, message));
        match (&wanted.obstacle, order.and_then(|order| order.failure.as_ref())) {
            (Some((code, why)), _) => warn(code, why),
            (_, Some(failure)) if failure.count == 0 => warn("acme_limit", &failure.message),
            (_, Some(failure)) => {
                warn("acme_failed", &format!("try {} failed, and another follows: {}", failure.count, failure.message))
            }
            _ if has_certificate => None,
            _ if is_reachable || wanted.has_dns_updates() => note(pending),
            _ if wanted.zone_record.is_none() => warn("acme_unreachable", "a public CA can't reach a private address"),
            _ => note(
                wanted
                    .delegation()
                    .into_iter()
                    .fold(pending, |text, record| format!("{text}. It needs this DNS record: {record}")),
            ),
        }
    }

    /// Like [`diagnose_order`](Self::diagnose_order). While a Secret serves the name, only a fault is worth telling.
    pub(crate) fn diagnose_ask(
        &self,
        record: &Record,
        ask: &Ask<'_>,
        key: &str,
        meanwhile: &str,
    ) -> Option<Diagnostic> {
        let meanwhile = if ask.of_secret.is_some() { "its Secret's certificate is served" } else { meanwhile };
        let found = self.diagnose_order(record, &self.want_asked(record, ask), key, meanwhile);
        found.filter(|found| ask.of_secret.is_none() || found.code != "certificate_pending")
    }
}
