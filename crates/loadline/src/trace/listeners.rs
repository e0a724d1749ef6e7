//! Finds the listeners that a request may reach.

use std::sync::Arc;

use loadline_model::{BalancerSpec, ListenerPlan, ObjectRef, Owner, RouteTable};

use super::Subject;
use super::query::{Scheme, TracedRequest};
use crate::output::some_of;
use crate::route_words::{class_named, expects_tls, mode};

pub(super) struct Listener<'a> {
    pub balancer: Owner,
    pub spec: &'a BalancerSpec,
    pub plan: &'a ListenerPlan,
    pub table: &'a Arc<RouteTable>,
}

/// Returns one listener of each balancer that fits the request. If there is none, the notes say why.
pub(super) fn find<'a>(subject: &'a impl Subject, request: &TracedRequest) -> (Vec<Listener<'a>>, Vec<String>) {
    let (mut fitting, mut others) = (Vec::new(), Vec::new());
    for spec in subject.specs() {
        let listeners = spec.listeners().map(|(plan, table)| Listener {
            balancer: Owner::of(&spec.plan.service),
            spec,
            plan,
            table,
        });
        let (fit, unfit): (Vec<_>, Vec<_>) =
            listeners.filter(|listener| listener.is_addressed(request)).partition(|listener| listener.fits(request));
        // A balancer's addresses all have the same routes.
        fitting
            .extend(fit.into_iter().min_by_key(|listener| Some(listener.plan.socket.address.ip()) != request.address));
        others.extend(unfit);
    }
    let notes = if fitting.is_empty() { vec![why_none(&others, request)] } else { Vec::new() };
    (fitting, notes)
}

impl Listener<'_> {
    /// A name overrides the URL's address, since files may give a balancer another address than it has when it runs.
    fn is_addressed(&self, request: &TracedRequest) -> bool {
        match (&request.balancer, request.address) {
            (Some(name), _) => {
                goes_by(&self.balancer, name) || self.plan.guest.iter().any(|guest| goes_by(&Owner::of(guest), name))
            }
            (None, Some(address)) => self.plan.socket.address.ip() == address,
            (None, None) => true,
        }
    }

    fn has_port(&self, request: &TracedRequest) -> bool {
        self.plan.socket.protocol == request.scheme.protocol() && self.plan.ports().contains(&request.port)
    }

    /// A listener that only relays bytes takes any scheme of its protocol.
    fn fits(&self, request: &TracedRequest) -> bool {
        self.has_port(request)
            && match expects_tls(self.plan, self.table) {
                true => request.scheme.has_tls(),
                false => self.plan.http.is_none() || request.scheme == Scheme::Http,
            }
    }
}

fn goes_by(owner: &Owner, name: &ObjectRef) -> bool {
    (owner.shown_namespace() == name.namespace && owner.name() == name.name)
        || owner.stored_name() == *name
        || *owner == Owner::gateway(name)
        || class_named(name).is_some_and(|class| class == *owner)
}

/// `others` are the listeners that have the right address or balancer, and the wrong port or scheme.
fn why_none(others: &[Listener<'_>], request: &TracedRequest) -> String {
    let port = format!("{}/{}", request.port, request.scheme.protocol());
    if let Some(Listener { balancer, plan, table, .. }) = others.iter().find(|other| other.has_port(request)) {
        let mode = mode(plan, table);
        return format!("{balancer} serves {mode} on {port}; start the URL with {mode}://");
    }
    let advice = "`loadline status` lists the balancers, and `loadline check` says why one is rejected";
    let mut ports: Vec<_> =
        others.iter().map(|other| (*other.plan.ports().start(), other.plan.socket.protocol)).collect();
    ports.sort_unstable();
    ports.dedup();
    let ports = some_of(ports.iter().map(|(port, protocol)| format!("{port}/{protocol}")));
    match (&request.balancer, request.address) {
        (Some(name), _) if others.is_empty() => format!("{name} has no balancer with a listener; {advice}"),
        (None, Some(address)) if others.is_empty() => {
            format!("no balancer listens on {address}; use a host name in the URL, or name one with --balancer")
        }
        (None, None) if others.is_empty() => format!("no balancer has a listener; {advice}"),
        (Some(name), _) => format!("{name} doesn't listen on {port}, only on {ports}"),
        (None, Some(address)) => format!("{address} doesn't listen on {port}, only on {ports}"),
        (None, None) => format!("no balancer listens on {port}, only on {ports}"),
    }
}
