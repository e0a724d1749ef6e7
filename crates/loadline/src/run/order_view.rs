//! The ACME orders, as `status` shows them. Every machine has the vault, so any can answer.

use loadline_planner::{Planner, WantedCertificate};

use crate::acme::State;
use crate::admin::view::OrderView;

pub(super) fn order(planner: &Planner, directory: &str, wanted: WantedCertificate) -> OrderView {
    let (state, now) = (State::of(planner, &wanted.entry), planner.inputs().now);
    let (certificate, failure) = (state.order.certificate.as_ref(), state.order.failure.as_ref());
    let next_attempt = match failure.filter(|_| state.is_held()) {
        _ if wanted.obstacle.is_some() => None,
        Some(hold) => Some(hold.retry_at).filter(|until| *until > 0),
        None => Some(state.next_attempt(directory, now).max(now)),
    };
    OrderView {
        namespace: wanted.namespace,
        domain: wanted.domain,
        issuer: certificate.and_then(|certificate| loadline_tls::issuer(&certificate.chain)),
        not_after: certificate.map(|certificate| certificate.not_after),
        next_attempt,
        failures: failure.map_or(0, |failure| failure.count),
        last_error: wanted.obstacle.map(|(_, why)| why).or_else(|| Some(failure?.message.clone())),
    }
}
