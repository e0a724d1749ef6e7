//! From one balancer's record to what this machine must do for it.

mod members;

use std::net::SocketAddr;

use loadline_model::{
    Access, AddressPlan, Allow, BalancerId, BalancerPlan, Family, Listener, ListenerKey, ListenerPlan, ObjectRef,
};

use crate::inventory::find;
use crate::world::World;

/// An input of a plan, besides the balancer's own record.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Need {
    /// A Service with its slices.
    Service(ObjectRef),
    Nodes,
}

pub(crate) fn resolve(world: &World, id: &BalancerId) -> Option<(BalancerPlan, Vec<Need>)> {
    let record = world.inputs.ledger.balancers.get(id)?;
    let mut finder = members::Finder::new(world);
    let addresses: Vec<AddressPlan> = record
        .addresses
        .iter()
        .filter(|assigned| world.may_serve(id, assigned.ip))
        .map(|assigned| AddressPlan { assigned: assigned.clone(), barred: barred(world) })
        .collect();
    let mut listeners = Vec::new();
    for ip in addresses.iter().map(|address| address.assigned.ip) {
        for listener in &record.intent.listeners {
            listeners.push(ListenerPlan {
                socket: ListenerKey { address: SocketAddr::new(ip, listener.port), protocol: listener.protocol },
                allow: allow(world, &record.service, &record.intent.access, listener),
                idle_timeout: listener.idle_timeout,
                group: finder.group(&record.service, listener, Family::of(ip)),
            });
        }
    }
    let (diagnostics, needs) = finder.finish();
    Some((BalancerPlan { service: record.service.clone(), addresses, listeners, diagnostics }, needs))
}

fn barred(world: &World) -> Option<String> {
    let node = world.inputs.nodes.get(&world.options.machine)?;
    (node.excluded && !world.options.ignore_exclude_label).then(|| members::NO_ELIGIBLE_NODE.into())
}

/// A group that has gone since the intent was accepted admits nobody.
fn allow(world: &World, service: &ObjectRef, access: &Access, listener: &Listener) -> Allow {
    let by_ranges = access.source_ranges.clone().map_or(Allow::Anyone, Allow::only);
    let by_groups = access.security_groups.as_ref().map_or(Allow::Anyone, |names| {
        let groups =
            names.value.iter().filter_map(|name| find(&world.inputs.security_groups, name, &service.namespace));
        let rules = groups.flat_map(|(_, group)| &group.allow);
        Allow::only(rules.filter(|rule| rule.covers(listener.protocol, listener.port)).map(|rule| rule.network))
    });
    by_ranges.and(by_groups)
}
