//! Works out what a request would meet. There is no I/O here, so files and a running instance get the same answer.

mod backends;
mod filtering;
mod listeners;
mod misses;
mod nginx;
mod orphans;
mod query;
mod routing;
pub mod view;

use std::collections::BTreeMap;
use std::net::SocketAddr;

use loadline_members::Health;
use loadline_model::{BalancerSpec, ListenerKey, Owner};
use loadline_objects::manifest::Origin;
use loadline_planner::Planner;
pub use query::{Query, TracedRequest};
use view::{BalancerTrace, ObjectTrace, TraceView};

/// The most balancers in one answer. A name fits every balancer that listens on its port, and there may be thousands.
const MAX_BALANCERS: usize = 10;

/// What a trace reads: some files, or a running instance.
pub trait Subject {
    fn specs(&self) -> impl Iterator<Item = &BalancerSpec>;

    /// `None` while the planner lacks inputs, since its reports could then be wrong.
    fn planner(&self) -> Option<&Planner>;

    fn origin(&self, owner: &Owner) -> Option<&Origin>;

    /// The health of the members of one of a listener's groups. It is empty if they are not probed here.
    fn health(&self, balancer: &Owner, listener: ListenerKey, group: usize) -> BTreeMap<SocketAddr, Health>;

    /// Whether a certificate that is missing counts as present.
    fn assumes_certificates(&self) -> bool;
}

pub fn trace(subject: &impl Subject, request: &TracedRequest) -> TraceView {
    let (listeners, mut notes) = listeners::find(subject, request);
    let orphans = orphans::find(subject, request);
    if listeners.is_empty() {
        notes.extend(orphans::notes(&orphans));
    }
    let mut traces: Vec<_> =
        listeners.iter().map(|listener| (routing::follow(subject, listener, request), listener)).collect();
    traces.sort_by_key(|(trace, _)| rank(trace));
    let more_balancers = traces.len().saturating_sub(MAX_BALANCERS);
    traces.truncate(MAX_BALANCERS);
    for (trace, listener) in &mut traces {
        misses::add_from_reports(subject, listener, request, &orphans, trace);
        misses::trim_after_match(trace);
    }
    let balancers: Vec<BalancerTrace> = traces.into_iter().map(|(trace, _)| trace).collect();
    TraceView { routed: balancers.iter().any(|trace| trace.route.is_some()), balancers, more_balancers, notes }
}

/// A route that asks for something of the request says more than one that takes everything, and so comes first.
fn rank(trace: &BalancerTrace) -> (bool, bool) {
    (trace.route.is_none(), trace.route.as_ref().is_none_or(|route| route.matcher.is_none()))
}

fn object(subject: &impl Subject, owner: &Owner) -> ObjectTrace {
    let origin = subject.origin(owner);
    ObjectTrace {
        kind: owner.kind().into(),
        namespace: owner.shown_namespace().into(),
        name: owner.name().into(),
        file: origin.map(|origin| origin.file.clone()),
        line: origin.map(Origin::line),
    }
}
