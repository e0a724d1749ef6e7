//! Adds the guests' listeners to a shared balancer's plan, and the guests' members to its server groups.

use std::sync::Arc;

use loadline_model::{
    Assigned, BalancerId, DeclaredGroup, GroupPlan, Listener, ListenerPlan, MemberKind, MemberPlan, MemberTier,
    ObjectRef, Owner, Policy, Record, Sharing, gcd,
};

use super::Resolver;
use crate::world::IndexKey;

/// Weights are multiplied by up to this to make them whole. Past it they are rounded, by under a millionth of a
/// weight of 1.
const MAX_SCALE: u64 = 1 << 22;

/// A member whose weight is to be a fraction.
struct Share {
    member: MemberPlan,
    numerator: u64,
    denominator: u64,
}

impl<'a> Resolver<'a> {
    /// The balancer's guests. Each grant is checked again, since revoking it must also affect stored configurations.
    fn guests(&mut self) -> Vec<&'a Record> {
        if !matches!(self.home.owner(), Owner::Shared(_))
            && !self.home.is_left
            && self.home.intent.placement.sharing_key.is_none()
        {
            return Vec::new();
        }
        let (view, id) = (self.view, BalancerId::of(&self.home.service));
        let index_key = IndexKey::GuestOf(id.clone());
        let guests: Vec<_> = view.records_with(&index_key).filter(|guest| view.host_of(guest).is_some()).collect();
        guests
    }

    pub fn as_record<T>(&mut self, record: &'a Record, work: impl FnOnce(&mut Self) -> T) -> T {
        let former = std::mem::replace(&mut self.record, record);
        let result = work(self);
        self.record = former;
        result
    }

    /// All listeners on an address. If two want the same port, a guest wins over the balancer itself, and any listener
    /// wins over one that only answers ACME challenges.
    pub fn listeners_with_guests(&mut self, address: &Assigned) -> Vec<ListenerPlan> {
        let guests = self.guests();
        let mut wanted = self.hostname_listeners(address);
        if guests.is_empty() && wanted.is_empty() {
            return self.listeners(address);
        }
        for guest in guests {
            for mut plan in self.as_record(guest, |resolver| resolver.listeners(address)) {
                if self.would_lift_guards(&plan) {
                    continue;
                }
                let same = guest.intent.open_listeners().find(|listener| {
                    (listener.port, listener.protocol) == (plan.socket.address.port(), plan.socket.protocol)
                });
                // A guest that only shares the address is not subject to the host's access rules.
                if let Some(listener) = same.filter(|_| guest.intent.sharing.is_some()) {
                    plan.allow = plan.allow.and(self.allow(listener));
                }
                wanted.push(ListenerPlan { guest: Some(guest.service.clone()), ..plan });
            }
        }
        wanted.extend(self.listeners(address));
        wanted.sort_by_key(|plan| plan.routes.is_empty() && !plan.challenges.is_empty());
        let mut plans: Vec<ListenerPlan> = Vec::new();
        for plan in wanted {
            let overlaps = |other: &ListenerPlan| {
                other.ports().start() <= plan.ports().end() && plan.ports().start() <= other.ports().end()
            };
            // A listener with a port range is identified by the Service port that it replaces, so sockets are compared
            // too.
            if !plans.iter().any(|other| {
                other.socket.protocol == plan.socket.protocol && (other.socket == plan.socket || overlaps(other))
            }) {
                plans.push(plan);
            }
        }
        plans.sort_by_key(|plan| plan.socket);
        plans
    }

    /// The listener with its group's settings in place of its own, and that group. `None` if the group has gone.
    pub fn server_group(
        &mut self,
        listener: &Listener,
        name: &str,
        address: &Assigned,
    ) -> Option<(Listener, GroupPlan)> {
        let group = self
            .home
            .intent
            .groups
            .iter()
            .find(|group| group.declared.name == name && group.declared.protocol == listener.protocol)?;
        let mut kind = MemberKind::Pods;
        let fixed = group.declared.members.iter().filter(|(member, _)| self.may_forward_to(*member, listener));
        let mut shares: Vec<Share> = fixed
            .map(|&(member, weight)| whole(MemberPlan::new(member, weight, MemberTier::Ready, None), weight.into()))
            .collect();
        for guest in self.guests() {
            let joins = |feeding: &&Listener| {
                feeding.protocol == listener.protocol
                    && feeding.group.as_ref().is_some_and(|joined| joined.value == name)
            };
            for (feeding, sharing) in guest
                .intent
                .listeners
                .iter()
                .filter(joins)
                .filter_map(|feeding| Some((feeding, guest.intent.sharing.as_ref()?)))
            {
                let members = self.as_record(guest, |resolver| resolver.own_members(feeding, address));
                if feeding.members == MemberKind::NodePorts && !members.is_empty() {
                    kind = MemberKind::NodePorts;
                }
                shares.extend(divide(members, &guest.service, sharing, &group.declared));
            }
        }
        let policy = Policy {
            proxy_protocol: listener.policy.proxy_protocol,
            cookie: listener.policy.cookie.clone(),
            ..group.policy.clone()
        };
        let merged = Listener {
            policy: policy.clone(),
            members: kind,
            keeps_client: group.keeps_client.clone(),
            proxied_because: group.proxied_because.clone(),
            ..listener.clone()
        };
        let service = ObjectRef::new(&self.home.service.namespace, format!("{}:{name}", self.home.service.name));
        let plan = GroupPlan {
            service,
            policy,
            transport: self.transport(listener, None),
            members: whole_weights(shares),
            waiting: Vec::new(),
        };
        Some((merged, plan))
    }
}

fn whole(member: MemberPlan, weight: u64) -> Share {
    Share { member, numerator: weight, denominator: 1 }
}

/// Divides a Service's weight among its members, in proportion to their weights.
fn divide(members: Vec<MemberPlan>, service: &ObjectRef, sharing: &Sharing, group: &DeclaredGroup) -> Vec<Share> {
    let set_by_hand = |name: String| group.weights.get(&name).copied().filter(|_| sharing.keeps_set_weights);
    let total = set_by_hand(service.to_string()).or(sharing.weight);
    let sum = |is_terminating| {
        members
            .iter()
            .filter(|member| (member.standing == MemberTier::Terminating) == is_terminating)
            .map(|member| u64::from(member.weight))
            .sum()
    };
    let (of_ready, of_terminating, service): (u64, u64, _) = (sum(false), sum(true), Arc::new(service.clone()));
    let share = |member: MemberPlan| {
        // One Service's preference for nearby pods must not take traffic from the other Services.
        let member = MemberPlan {
            standing: member.standing.max(MemberTier::Ready),
            service: Some(Arc::clone(&service)),
            ..member
        };
        let endpoint_weight = u64::from(member.weight);
        match (set_by_hand(member.address.ip().to_string()), total) {
            (Some(weight), _) => whole(member, weight.into()),
            (None, Some(total)) => Share {
                member,
                numerator: endpoint_weight * u64::from(total),
                denominator: if of_ready > 0 { of_ready } else { of_terminating.max(1) },
            },
            (None, None) => whole(member, endpoint_weight * u64::from(sharing.member_weight)),
        }
    };
    members.into_iter().map(share).collect()
}

/// The smallest whole weights in the same proportions, by address.
fn whole_weights(mut shares: Vec<Share>) -> Vec<MemberPlan> {
    let scale =
        shares.iter().fold(1, |scale, share| MAX_SCALE.min(scale / gcd(scale, share.denominator) * share.denominator));
    let scaled = |share: &Share| (share.numerator * scale / share.denominator).max(share.numerator.min(1));
    let divisor = shares.iter().map(scaled).fold(0, gcd).max(1);
    let divisor = divisor.max(shares.iter().map(scaled).max().unwrap_or(0).div_ceil(1 << 30));
    shares.sort_by_key(|share| (share.member.address, share.member.standing));
    let mut members: Vec<MemberPlan> = shares
        .into_iter()
        .map(|share| MemberPlan { weight: scaled(&share).div_ceil(divisor) as u32, ..share.member })
        .collect();
    // Two Services may select one pod.
    members.dedup_by(|later, first| {
        let is_same = later.address == first.address;
        first.weight = first.weight.saturating_add(if is_same { later.weight } else { 0 });
        is_same
    });
    members
}
