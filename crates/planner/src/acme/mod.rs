//! Which certificates are to be ordered, and how the CA can check each.

pub(crate) mod routes;
mod wanted;

use loadline_model::{CertificateSource, ChallengeKind, HostRoute, Inputs, Intent, Listener, Order, Protocol};
pub use wanted::WantedCertificate;

/// The CA connects to these ports, whatever ports the Service has.
pub(crate) const HTTP_PORT: u16 = 80;
pub(crate) const TLS_PORT: u16 = 443;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WantedOrder {
    /// The order's name in the vault.
    pub name: String,
    pub namespace: String,
    pub domain: String,
    pub challenge: ChallengeKind,
}

pub(crate) fn tcp_listener(intent: &Intent, port: u16) -> Option<&Listener> {
    intent.listeners.iter().find(|listener| (listener.port, listener.protocol) == (port, Protocol::Tcp))
}

/// Chooses the challenge type. Port 80 is opened for the challenge only if no declared port can answer it.
pub(crate) fn challenge_kind(intent: &Intent) -> Option<ChallengeKind> {
    match (tcp_listener(intent, HTTP_PORT), tcp_listener(intent, TLS_PORT)) {
        (Some(plain), _) if plain.http.is_some() && !plain.terminates_tls() => Some(ChallengeKind::Http01),
        (_, Some(secure)) if secure.terminates_tls() => Some(ChallengeKind::TlsAlpn01),
        (None, _) => Some(ChallengeKind::Http01),
        (Some(_), _) => None,
    }
}

pub(crate) fn domains(intent: &Intent) -> impl Iterator<Item = &String> {
    intent
        .listeners
        .iter()
        .flat_map(Listener::all_certificates)
        .filter_map(|source| if let CertificateSource::Acme(domain) = &source.value { Some(domain) } else { None })
}

pub(crate) fn ordered_domain(route: &HostRoute) -> Option<&String> {
    if let CertificateSource::Acme(domain) = &route.listener.certificates.first()?.value { Some(domain) } else { None }
}

/// The names that an intent's keys ask for, each with how the CA can check it at the balancer's address.
pub(crate) fn names_of(intent: &Intent) -> impl Iterator<Item = (&String, Option<ChallengeKind>)> {
    let of_route =
        intent.route.as_deref().and_then(ordered_domain).map(|domain| (domain, Some(ChallengeKind::TlsAlpn01)));
    of_route.into_iter().chain(domains(intent).map(|domain| (domain, challenge_kind(intent))))
}

/// Lists the orders that keys ask for and a port can prove, one for each domain of each namespace.
/// [`Planner::wanted_certificates`](crate::Planner::wanted_certificates) has every order.
pub fn wanted_orders(inputs: &Inputs) -> Vec<WantedOrder> {
    let mut orders = Vec::new();
    for record in inputs.ledger.balancers.values() {
        orders.extend(names_of(&record.intent).filter_map(|(domain, challenge)| {
            Some(WantedOrder {
                name: Order::name(&record.service.namespace, domain),
                namespace: Order::owner(&record.service.namespace).into(),
                domain: domain.clone(),
                challenge: challenge.filter(|_| !domain.starts_with('*'))?,
            })
        }));
    }
    orders.sort_by(|left, right| left.name.cmp(&right.name));
    orders.dedup_by(|left, right| left.name == right.name);
    orders
}
