//! Explains what a route table can't: the routes for a request's host that its port doesn't serve.

use std::collections::{BTreeMap, BTreeSet};

use loadline_model::gateway::RouteSpec;
use loadline_model::{Diagnostic, ObjectRef, Owner, ResourceId, ResourceKind, Severity, Spec};
use loadline_planner::Planner;

use super::listeners::Listener;
use super::orphans::Orphans;
use super::query::{Scheme, TracedRequest};
use super::view::{BalancerTrace, MissTrace, ObjectTrace};
use super::{Subject, object};
use crate::output::some_of;

/// The most routes to list that the port doesn't serve. Each takes a report.
const MAX_MISSES: usize = 10;
/// Once a route has won, the others matter little.
const MAX_MISSES_AFTER_MATCH: usize = 3;

/// The Gateway API listeners that serve a route, each with its port.
type Served<'a> = BTreeSet<(u16, &'a str)>;

/// Adds a route of the port's table. A rule that has lost twice for one reason is listed once.
pub(super) fn add(trace: &mut BalancerTrace, object: ObjectTrace, rule: Option<&str>, why: String) {
    let miss = MissTrace { object, rule: rule.map(String::from), why };
    if !trace.misses.contains(&miss) {
        trace.misses.push(miss);
    }
}

/// Adds the faults of the route that has won, and the routes that the request's port doesn't serve.
pub(super) fn add_from_reports(
    subject: &impl Subject,
    listener: &Listener<'_>,
    request: &TracedRequest,
    orphans: &Orphans<'_>,
    trace: &mut BalancerTrace,
) {
    let (Some(planner), Owner::Gateway(_) | Owner::IngressClass(_)) = (subject.planner(), &listener.balancer) else {
        return;
    };
    if let Some(route) = &mut trace.route
        && let Some(kind) = ResourceKind::named(&route.object.kind)
    {
        let id = ResourceId::new(kind, ObjectRef::new(&route.object.namespace, &route.object.name));
        route.diagnostics = faults(subject, planner, &id);
    }
    let attached: BTreeSet<ResourceId> = planner.attached_to(&listener.balancer).into_iter().collect();
    let orphans: Vec<_> = orphans.iter().filter(|(id, _)| !attached.contains(id)).map(|(_, miss)| miss).collect();
    let absent = absent_routes(planner, listener, &attached, request, trace);
    trace.more_misses = (orphans.len() + absent.len()).saturating_sub(MAX_MISSES);
    // These come first, since their owners expect them to take the request.
    let absent = absent.iter().map(|(id, served)| why_absent(subject, planner, id, served));
    trace.misses.splice(..0, orphans.into_iter().cloned().chain(absent).take(MAX_MISSES));
}

pub(super) fn trim_after_match(trace: &mut BalancerTrace) {
    if trace.route.is_some() {
        trace.more_misses += trace.misses.len().saturating_sub(MAX_MISSES_AFTER_MATCH);
        trace.misses.truncate(MAX_MISSES_AFTER_MATCH);
    }
}

/// The routes for the request's host that its port doesn't serve. Those that no port serves come first.
fn absent_routes<'a>(
    planner: &'a Planner,
    listener: &Listener<'a>,
    attached: &BTreeSet<ResourceId>,
    request: &TracedRequest,
    trace: &BalancerTrace,
) -> Vec<(&'a ResourceId, Served<'a>)> {
    let (mut listeners, name) = (listeners_by_route(listener), request.host_name());
    let mut absent = Vec::new();
    for (id, resource) in planner.resources().filter(|(id, _)| attached.contains(id) && suits(id.kind, request.scheme))
    {
        let Spec::Route(route) = &resource.spec else { continue };
        let served = listeners.remove(id).unwrap_or_default();
        // A route with no hostnames that another listener serves is of interest only if no route has won.
        let is_near = !route.hostnames.is_empty() || served.is_empty() || trace.route.is_none();
        if is_near && is_for(route, name.as_deref()) && served.iter().all(|(port, _)| *port != request.port) {
            absent.push((id, served));
        }
    }
    absent.sort_by_key(|(_, served)| !served.is_empty());
    absent
}

fn listeners_by_route<'a>(listener: &Listener<'a>) -> BTreeMap<&'a ResourceId, Served<'a>> {
    let mut by_route: BTreeMap<_, Served<'_>> = BTreeMap::new();
    for (plan, table) in listener.spec.listeners() {
        for (host, route) in table.routes() {
            if let (Owner::Attached(id), Some(section)) = (&*route.owner, &host.section) {
                by_route.entry(id).or_default().insert((plan.socket.address.port(), section));
            }
        }
    }
    by_route
}

pub(super) fn suits(kind: ResourceKind, scheme: Scheme) -> bool {
    match kind {
        ResourceKind::HttpRoute | ResourceKind::GrpcRoute => scheme.is_http(),
        ResourceKind::TlsRoute => scheme.has_tls(),
        ResourceKind::TcpRoute => scheme == Scheme::Tcp,
        ResourceKind::UdpRoute => scheme == Scheme::Udp,
        _ => false,
    }
}

pub(super) fn is_for(route: &RouteSpec, name: Option<&str>) -> bool {
    let covers = |hostname: &String, name: &str| match hostname.strip_prefix('*') {
        Some(suffix) => name.len() > suffix.len() && name.ends_with(suffix),
        None => hostname == name,
    };
    route.hostnames.is_empty() || name.is_some_and(|name| route.hostnames.iter().any(|hostname| covers(hostname, name)))
}

fn why_absent(subject: &impl Subject, planner: &Planner, id: &ResourceId, served: &Served<'_>) -> MissTrace {
    let mut object = object(subject, &Owner::Attached(id.clone()));
    let fault = served.is_empty().then(|| faults(subject, planner, id).into_iter().min_by_key(|fault| fault.severity));
    let why = match fault {
        Some(Some(fault)) => {
            object.line = fault.line;
            format!("it is not accepted: {}", fault.message)
        }
        Some(None) => "no listener serves it; `loadline status` shows the Gateway's listeners".into(),
        None => {
            let listeners = served.iter().map(|(port, section)| format!("{section} on {port}"));
            format!("it is attached only to other listeners: {}", some_of(listeners))
        }
    };
    MissTrace { object, rule: None, why }
}

/// A route's errors and warnings.
pub(super) fn faults(subject: &impl Subject, planner: &Planner, id: &ResourceId) -> Vec<Diagnostic> {
    let origin = subject.origin(&Owner::Attached(id.clone()));
    let locate = |fault: Diagnostic| match origin {
        Some(origin) => origin.locate(fault),
        None => fault,
    };
    let found = planner.report(id).into_iter().flat_map(|report| report.diagnostics);
    found.filter(|found| found.severity != Severity::Note).map(locate).collect()
}
