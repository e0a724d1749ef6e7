//! Judges each balancer, listener and route, as this machine sees it. Nothing else decides whether one is serving.

mod errors;
mod groups;
mod listener;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

pub(super) use errors::ErrorRuns;
pub(super) use listener::ListenerJudge;
use loadline_model::{Diagnostic, ListenerPlan, Owner, ResourceId, ResourceKind, Serving};
use loadline_planner::Judgement;

use super::data_plane::{Bound, Running};
use super::faults::Faults;
use super::names::Names;
use super::node::Node;
use super::source::SourceState;
use crate::admin::asker::{Holders, Judged};
use crate::admin::view::{Health, State};

pub(super) struct Judge<'a> {
    pub node: &'a Node,
    pub source: &'a SourceState,
    pub names: Names<'a>,
    pub faults: Faults<'a>,
}

fn failing(cause: &str, message: impl AsRef<str>) -> Health {
    Health::new(State::Failing, cause, message)
}

impl Node {
    /// What admission makes of each owner. There is nothing while the inputs are incomplete, since it could be wrong.
    pub(super) fn admitted(&mut self, owners: Vec<Owner>) -> Vec<(Owner, Option<Judgement>)> {
        let with_judgement = |owner: Owner| {
            let judgement = self.is_plan_complete.then(|| self.planner.verdict(&owner).cloned()).flatten();
            (owner, judgement)
        };
        owners.into_iter().map(with_judgement).collect()
    }

    pub fn judge_balancers(&mut self, owners: Vec<Owner>, source: &SourceState) -> Vec<Judged> {
        let admitted = self.admitted(owners);
        let judge = Judge::new(self, source);
        let judged = |(owner, judgement): (Owner, Option<Judgement>)| {
            let running = judge.node.running_of(&owner);
            let health = judge.balancer(&owner, running, judge.rejection(&owner, judgement.as_ref()).as_ref())?;
            Some(Judged { owner, health, holders: judge.holders(running), balancer: None })
        };
        admitted.into_iter().filter_map(judged).collect()
    }

    pub fn judge_routes(&self, source: &SourceState) -> Vec<Judged> {
        Judge::new(self, source).routes()
    }
}

impl<'a> Judge<'a> {
    pub fn new(node: &'a Node, source: &'a SourceState) -> Self {
        Self { node, source, names: Names::new(node, source), faults: Faults::of(&node.name, &node.data_plane) }
    }

    pub fn holders(&self, running: Option<&Running>) -> Holders {
        let addresses = running.iter().flat_map(|running| &running.spec.plan.addresses);
        let holders = addresses.filter_map(|address| self.node.addresses.holder(address.assigned.ip));
        if holders.clone().any(|holder| *holder == self.node.name) {
            return Holders::default();
        }
        holders.cloned().collect()
    }

    /// The error that keeps the owner's present form from being served.
    pub fn rejection(&self, owner: &Owner, judgement: Option<&Judgement>) -> Option<Diagnostic> {
        let unread = self.source.owner_problems.get(owner).into_iter().flatten().find(|found| found.is_error());
        let judged = || judgement?.diagnostics.iter().find(|found| found.is_error());
        unread.cloned().or_else(|| judged().map(|error| self.source.locate_in(owner, error.clone())))
    }

    /// `None` for an owner that is accepted, and that Loadline forwards nothing for.
    pub fn balancer(&self, owner: &Owner, running: Option<&Running>, rejection: Option<&Diagnostic>) -> Option<Health> {
        let Some(running) = running.filter(|running| !running.spec.plan.addresses.is_empty()) else {
            return rejection.map(|error| failing("rejected", error.to_string()));
        };
        let runs = ErrorRuns::of(running);
        let of_port = |(plan, bound): (&ListenerPlan, &Bound)| {
            let port = || Some(format!("port {}/{}", plan.socket.address.port(), plan.socket.protocol));
            Some(self.listener(running, plan, bound, &runs).whole(owner)?.within(port))
        };
        // A listener of Gateway API that can't be served has no port in the plan.
        let unserved = self.names.gateway(owner).filter(|_| rejection.is_none()).and_then(|id| self.error_of(id));
        let unserved = unserved.map(|error| failing("invalid_listener", error));
        let parts = running.listeners_of(&owner.stored_name()).filter_map(of_port).chain(unserved).collect::<Vec<_>>();
        let unheld = || running.spec.plan.addresses.iter().find_map(|address| self.unheld(address.assigned.ip));
        Some(with_rejection(Health::of_parts(parts).or_else(unheld).unwrap_or_default(), rejection))
    }

    pub fn listener<'b>(
        &self,
        running: &Running,
        plan: &'b ListenerPlan,
        bound: &Bound,
        runs: &ErrorRuns,
    ) -> ListenerJudge<'b> {
        let unbound = || bound.error.as_ref().map(|error| failing("not_bound", error));
        let firewall = || self.faults.rejection(plan).map(|warning| failing("firewall", warning.message));
        let fault = unbound().or_else(|| self.unheld(plan.socket.address.ip())).or_else(firewall);
        ListenerJudge::new(plan, bound.listener.config(), Owner::of(&running.spec.plan.service), fault, runs)
    }

    fn unheld(&self, ip: IpAddr) -> Option<Health> {
        let state = self.node.addresses.states.get(&ip);
        match (state.and_then(|state| state.serving.as_ref()), self.node.addresses.holder(ip)) {
            (Some(Serving::No(why)), _) => Some(failing("not_served", format!("{ip} is not served: {why}"))),
            (Some(_), Some(_)) => None,
            _ => Some(failing("not_served", format!("no machine holds {ip}"))),
        }
    }

    /// The first error in the report on an object of Gateway API or an Ingress.
    fn error_of(&self, id: &ResourceId) -> Option<String> {
        let error = self.node.planner.reported().get(id)?.as_ref().filter(|found| found.is_error())?;
        Some(self.source.locate(id, error.clone()).to_string())
    }

    /// A verdict for each route's part in each balancer, and for each route that has a part in none.
    fn routes(&self) -> Vec<Judged> {
        let (mut verdicts, mut served) = (Vec::new(), BTreeSet::new());
        for running in self.node.data_plane.balancers.values().filter(|running| running.takes_routes()) {
            let (balancer, holders) = (Arc::new(Owner::of(&running.spec.plan.service)), self.holders(Some(running)));
            let (mut parts, runs) = (BTreeMap::<Arc<Owner>, Vec<Health>>::new(), ErrorRuns::of(running));
            for (plan, bound) in running.listeners_of(&running.spec.plan.service) {
                self.listener(running, plan, bound, &runs).add_routes(&mut parts);
            }
            for (owner, parts) in parts {
                let Owner::Attached(id) = &*owner else { continue };
                let health = self.route(id, Health::of_parts(parts).unwrap_or_default());
                let (holders, balancer) = (holders.clone(), Some(Arc::clone(&balancer)));
                verdicts.push(Judged { owner: Owner::clone(&owner), health, holders, balancer });
                served.insert(owner);
            }
        }
        for (id, diagnostic) in self.node.planner.reported().iter().filter(|(id, _)| is_route(id.kind)) {
            let owner = Owner::Attached(id.clone());
            let why = match diagnostic {
                _ if served.contains(&owner) => continue,
                Some(found) if found.is_error() => self.source.locate(id, found.clone()).to_string(),
                // A canary's backend is a part of another Ingress's route.
                _ if id.kind == ResourceKind::Ingress => continue,
                Some(warning) => format!("no listener serves it; {}", self.source.locate(id, warning.clone())),
                None => "no listener serves it; see the status of its Gateway".into(),
            };
            verdicts.push(Judged {
                owner,
                health: failing("not_attached", why),
                holders: Holders::default(),
                balancer: None,
            });
        }
        verdicts
    }

    /// A route's report knows why a rule is invalid, and of rules that were dropped.
    fn route(&self, id: &ResourceId, of_rules: Health) -> Health {
        let health = match self.error_of(id) {
            Some(error) if of_rules.is_serving() => Health::new(State::Degraded, listener::INVALID_RULE, error),
            Some(error) if [listener::INVALID_RULE, listener::INVALID_BACKEND].contains(&of_rules.cause.as_str()) => {
                Health::new(of_rules.state, &of_rules.cause, error)
            }
            _ => of_rules,
        };
        with_rejection(health, self.source.resource_problems.get(id))
    }
}

/// A fault in what is served matters more than an edit that is not.
pub(super) fn with_rejection(health: Health, rejection: Option<&Diagnostic>) -> Health {
    rejection
        .map(|error| Health::new(State::LastGood, "rejected", error.to_string()))
        .into_iter()
        .fold(health, Health::or_worse)
}

fn is_route(kind: ResourceKind) -> bool {
    use ResourceKind::*;
    matches!(kind, HttpRoute | GrpcRoute | TlsRoute | TcpRoute | UdpRoute | Ingress)
}
