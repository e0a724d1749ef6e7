//! Finds the listener's own route for a question. The question made no handshake with that route's host, and so may
//! reach only what the client could have reached itself.

use loadline_http::{MatchInput, RequestHead, RouteId, without_port};
use loadline_model::{CertificateCheck, Filter, Route, TlsMode, TrustedProxies, VirtualHost};

use crate::http::pipeline::Exchange;
use crate::http::refusal::Refusal;

pub(super) struct Found {
    pub route: RouteId,
    /// The client has made its handshake with the route's host. Another host's CAs count for nothing there.
    pub has_verified_the_client: bool,
}

pub(super) fn find<F>(exchange: &Exchange<'_, F>, question: &RequestHead<'_>) -> Result<Found, Refusal> {
    let (client, index) = (exchange.client, &exchange.attempt.config.router.index);
    let id = index.find(MatchInput::of(question.host().map(without_port), question)).ok_or(Refusal::AuthNoRoute)?;
    let (host, route) = index.table().hosts.get(id.host).zip(index.route(id)).ok_or(Refusal::AuthNoRoute)?;
    if host.tls.as_ref().is_some_and(|tls| tls.mode != TlsMode::Https) {
        return Err(Refusal::AuthNoRoute);
    }
    let has_verified_the_client =
        client.info.has_tls && index.host(client.sni.as_deref()).is_some_and(|chosen| std::ptr::eq(chosen, host));
    // The question carries the client that the first route has settled on, which the second must agree with.
    let is_same_client = exchange.attempt.route().is_some_and(|first| trusted(first).eq(trusted(route)));
    if !is_same_client || (needs_certificate(host, route) && !has_verified_the_client) {
        return Err(Refusal::AuthIsGuarded);
    }
    Ok(Found { route: id, has_verified_the_client })
}

fn needs_certificate(host: &VirtualHost, route: &Route) -> bool {
    let requires =
        |filter: &Filter| matches!(filter, Filter::ClientCertificate(rule) if rule.check == CertificateCheck::Required);
    host.tls.as_ref().is_some_and(|tls| tls.client_ca.is_some() && !tls.admits_unverified)
        || route.filters.iter().any(requires)
}

fn trusted(route: &Route) -> impl Iterator<Item = &TrustedProxies> {
    route.filters.iter().filter_map(|filter| match filter {
        Filter::TrustedProxies(proxies) => Some(&**proxies),
        _ => None,
    })
}
