//! Traces a request through the plans that this machine serves.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use loadline_members::Health;
use loadline_model::{BalancerSpec, ListenerKey, Owner};
use loadline_objects::manifest::Origin;
use loadline_planner::Planner;

use super::node::Node;
use super::source::SourceState;
use crate::trace::view::TraceView;
use crate::trace::{Subject, TracedRequest, trace};

struct Instance<'a> {
    node: &'a Node,
    source: &'a SourceState,
}

impl Node {
    pub fn trace(&self, request: &TracedRequest, source: &SourceState) -> TraceView {
        let mut view = trace(&Instance { node: self, source }, request);
        for balancer in &mut view.balancers {
            let address = SocketAddr::new(balancer.listener.address, balancer.listener.port);
            let key = ListenerKey { address, protocol: balancer.listener.protocol };
            let bound = self.data_plane.balancers.values().find_map(|running| running.listeners.get(&key));
            let error = bound.and_then(|bound| bound.error.as_ref());
            balancer.notes.extend(error.map(|error| format!("the listener is not open on this machine: {error}")));
        }
        view
    }
}

impl Subject for Instance<'_> {
    fn specs(&self) -> impl Iterator<Item = &BalancerSpec> {
        self.node.data_plane.balancers.values().map(|running| &running.spec)
    }

    fn planner(&self) -> Option<&Planner> {
        self.node.is_plan_complete.then_some(&self.node.planner)
    }

    fn origin(&self, owner: &Owner) -> Option<&Origin> {
        match owner {
            Owner::Attached(id) => self.source.resource_origins.get(id),
            _ => self.source.origins.get(owner),
        }
    }

    fn health(&self, balancer: &Owner, listener: ListenerKey, group: usize) -> BTreeMap<SocketAddr, Health> {
        let bound =
            self.node.data_plane.balancers.get(&balancer.id()).and_then(|running| running.listeners.get(&listener));
        let config = bound.map(|bound| bound.listener.config());
        let slots = config.iter().filter_map(|config| config.router.groups.get(group)).flat_map(|group| group.slots());
        slots.map(|slot| (slot.member.address, slot.member.health())).collect()
    }

    fn assumes_certificates(&self) -> bool {
        false
    }
}
