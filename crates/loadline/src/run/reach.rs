//! Finds the listeners that an owner's clients use. A guest's are among its host's.

use std::collections::BTreeMap;

use loadline_members::Health;
use loadline_model::{BalancerId, ListenerPlan, ObjectRef, Owner, Record};

use super::data_plane::{Bound, Running};
use super::node::Node;
use crate::admin::view::MemberCountView;

/// The balancer that serves a guest, or a LoadBalancer that has only a hostname.
pub(super) fn host_of(record: &Record) -> Option<BalancerId> {
    let has_only_a_hostname = record.addresses.is_empty() && record.intent.route.is_some();
    record.host.clone().or_else(|| has_only_a_hostname.then(|| Owner::hostnames().id()))
}

impl Node {
    pub(super) fn running_of(&self, owner: &Owner) -> Option<&Running> {
        let (id, balancers) = (owner.id(), &self.data_plane.balancers);
        balancers.get(&id).filter(|running| !running.spec.plan.addresses.is_empty()).or_else(|| {
            let host = self.planner.inputs().ledger.balancers.get(&id).and_then(host_of);
            balancers.get(&host.unwrap_or(id))
        })
    }
}

impl Running {
    /// The listeners that reach the owner with this stored name.
    pub(super) fn listeners_of<'a>(
        &'a self,
        name: &'a ObjectRef,
    ) -> impl Iterator<Item = (&'a ListenerPlan, &'a Bound)> {
        let reaches_owner = move |plan: &&ListenerPlan| {
            let mut members = plan.groups.iter().flat_map(|group| &group.members);
            self.spec.plan.service == *name
                || plan.guest.as_ref() == Some(name)
                || plan.groups.iter().any(|group| group.service == *name)
                || members.any(|member| member.service.as_deref() == Some(name))
        };
        let plans = self.spec.plan.listeners.iter().filter(reaches_owner);
        plans.filter_map(|plan| Some((plan, self.listeners.get(&plan.socket)?)))
    }

    pub(super) fn takes_routes(&self) -> bool {
        matches!(Owner::of(&self.spec.plan.service), Owner::Gateway(_) | Owner::IngressClass(_))
    }

    /// Counts the members of an owner's distinct groups. A member is up only if every port that uses it finds it so.
    pub(super) fn member_count(&self, name: &ObjectRef) -> MemberCountView {
        let configs: Vec<_> =
            self.listeners_of(name).map(|(plan, bound)| (plan.socket.protocol, bound.listener.config())).collect();
        let mut members = BTreeMap::new();
        for (protocol, config) in &configs {
            for group in &config.router.groups {
                for slot in group.slots() {
                    *members.entry((slot.member.address, protocol, &group.service)).or_insert(true) &=
                        slot.member.health() == Health::Up;
                }
            }
        }
        MemberCountView { up: members.values().filter(|is_up| **is_up).count(), total: members.len() }
    }
}
