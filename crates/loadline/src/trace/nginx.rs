//! Where a trace through an IngressClass's listener differs from any other.

use loadline_model::{Filter, Owner, Route, TlsMode, VirtualHost};

use super::view::Outcome;

/// The answer to a request for the host `wanted`, if it needs another connection than one made for `chosen`.
pub(super) fn misdirected(chosen: &VirtualHost, wanted: &VirtualHost) -> Option<Outcome> {
    let tls = wanted.tls.as_ref()?;
    if tls.mode == TlsMode::Passthrough {
        return Some(Outcome::respond(421, "the Host passes TLS through, so it must be the server name too"));
    }
    (tls.client_ca.is_some() && !std::ptr::eq(chosen, wanted))
        .then(|| Outcome::respond(421, "the Host verifies clients, so it must be the server name too"))
}

/// A class answers 404 itself to what none of its Ingresses takes.
pub(super) fn is_not_found(route: &Route) -> bool {
    matches!(*route.owner, Owner::IngressClass(_))
        && route.filters.iter().any(|filter| matches!(filter, Filter::Respond(respond) if respond.status == 404))
}
