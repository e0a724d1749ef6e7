//! Divides a traced request among its route's backends.

use loadline_members::Health;
use loadline_model::{Backend, MemberPlan, Route, Split};

use super::Subject;
use super::filtering::Exchange;
use super::listeners::Listener;
use super::view::{BackendTrace, MemberTrace, Outcome};
use crate::route_words::{self, percent};

const MAX_MEMBERS: usize = 20;

/// `exchange` is the request after the route's filters, or `None` for a connection.
pub(super) fn of(
    subject: &impl Subject,
    listener: &Listener<'_>,
    route: &Route,
    exchange: Option<&Exchange<'_>>,
) -> Vec<BackendTrace> {
    let mut backends: Vec<_> = route.backends.iter().map(|next| backend(subject, listener, next, exchange)).collect();
    // Unless the split is strict, a backend that can't serve leaves its share to the others.
    let weight = |backend: &BackendTrace| match backend.outcome {
        Outcome::Respond { .. } | Outcome::Refuse { .. } if route.split != Split::Strict => 0,
        _ => backend.weight,
    };
    let total = backends.iter().map(|backend| u64::from(weight(backend))).sum();
    backends.iter_mut().for_each(|backend| backend.percent = percent(weight(backend), total));
    backends
}

/// The outcome of the largest share.
pub(super) fn main_outcome(backends: &[BackendTrace], route: &Route, is_http: bool) -> Outcome {
    let largest = backends.iter().filter(|backend| backend.percent > 0.0).rev().max_by_key(|backend| backend.weight);
    match (largest, route.split) {
        (Some(backend), _) => backend.outcome.clone(),
        (None, Split::Strict) => failure(is_http, 500, "the route has no backend with a weight"),
        (None, _) => failure(is_http, 503, "no member is healthy and has a weight"),
    }
}

fn backend(
    subject: &impl Subject,
    listener: &Listener<'_>,
    backend: &Backend,
    exchange: Option<&Exchange<'_>>,
) -> BackendTrace {
    let group = backend.group.and_then(|index| Some((index, listener.plan.groups.get(index)?)));
    let health = group.map(|(index, _)| subject.health(&listener.balancer, listener.plan.socket, index));
    let health_of = |member: &MemberPlan| health.as_ref()?.get(&member.address).copied();
    let is_usable = |member: &MemberPlan| member.weight > 0 && health_of(member) != Some(Health::Down);
    let members = group.map_or(&[][..], |(_, group)| &group.members);
    let member = |member: &MemberPlan| MemberTrace {
        address: member.address,
        weight: member.weight,
        state: health_of(member).map(|health| health.to_string()),
    };
    BackendTrace {
        service: group.map(|(_, group)| group.service.to_string()),
        weight: backend.weight,
        percent: 0.0,
        filters: route_words::filters(&backend.filters, listener.plan),
        tls: group.and_then(|(index, group)| {
            Some(route_words::member_tls(group.transport.tls.as_ref()?, listener.table.member_tls.get(&index)))
        }),
        members: members.iter().take(MAX_MEMBERS).map(member).collect(),
        more_members: members.len().saturating_sub(MAX_MEMBERS),
        outcome: match group {
            Some(_) => outcome(backend, members.iter().any(is_usable), exchange.cloned()),
            None => failure(exchange.is_some(), 500, "the backend is invalid"),
        },
    }
}

fn outcome<'a>(backend: &'a Backend, has_member: bool, mut exchange: Option<Exchange<'a>>) -> Outcome {
    if let Some(answer) = exchange.as_mut().and_then(|exchange| exchange.pass(&backend.filters)) {
        return answer;
    }
    match exchange {
        _ if !has_member => failure(exchange.is_some(), 503, "no member is healthy and has a weight"),
        Some(exchange) => exchange.forwarded(),
        None => Outcome::Relay,
    }
}

fn failure(is_http: bool, status: u16, reason: &str) -> Outcome {
    if is_http { Outcome::respond(status, reason) } else { Outcome::refuse(reason) }
}
