use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use loadline_model::{
    Allow, GroupPlan, MemberTier, MemberTlsDetails, ObjectRef, Policy, Scheduler, hash_ip, hash_socket, mix,
};

use crate::affinity::Affinity;
use crate::clock::Moment;
use crate::health::Health;
use crate::member::{InUse, Member};
use crate::probe::{GroupProbe, Prober};
use crate::scheduler::{Rotation, Winners, by_load};
use crate::transport::Connector;

/// A connection or a UDP flow, as the client sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Flow {
    pub client: SocketAddr,
    pub listener: SocketAddr,
}

/// A member's place in one snapshot of its group.
#[derive(Debug)]
pub struct Slot {
    pub member: Arc<Member>,
    pub weight: u32,
    pub standing: MemberTier,
    pub node: Option<String>,
    admits: Option<Arc<Allow>>,
    pub(crate) hash: u64,
}

impl Slot {
    /// The member's tier, which is the last one as soon as its pod is being deleted.
    pub fn tier(&self) -> MemberTier {
        if self.member.is_deleted() { MemberTier::Terminating } else { self.standing }
    }
}

/// A member's current state, for a data path that must be told in advance which members it may choose.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Candidate {
    pub address: SocketAddr,
    pub weight: u32,
    pub node: Option<String>,
    pub health: Health,
    /// True if the member may get new connections.
    pub is_eligible: bool,
}

/// A slot is chosen only among those of the lowest rank. The fields are in order of importance.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    shunned: bool,
    unprobed: bool,
    standing: MemberTier,
}

#[derive(Debug)]
pub struct Group {
    pub service: ObjectRef,
    pub policy: Policy,
    pub connector: Arc<Connector>,
    /// The current members, sorted by address.
    slots: Vec<Slot>,
    /// Removed members that may still have connections. A member that is added back keeps its connections.
    draining: Vec<Arc<Member>>,
    /// Pods that are probed but get no traffic. A pod that becomes a member shares that probe, and so is up at once.
    waiting: Vec<Member>,
    best_tier: MemberTier,
    rotation: Rotation,
    winners: Winners,
    affinity: Option<Arc<Affinity>>,
}

impl Group {
    /// Takes over the members of `previous`, and starts to drain those that `plan` lacks.
    pub fn new(plan: &GroupPlan, previous: Option<&Self>, prober: &Prober, now: Moment) -> Self {
        Self::with_tls_details(plan, None, previous, prober, now)
    }

    /// Like [`new`](Self::new), with further settings that apply if the plan's transport has TLS.
    pub fn with_tls_details(
        plan: &GroupPlan,
        details: Option<&MemberTlsDetails>,
        previous: Option<&Self>,
        prober: &Prober,
        now: Moment,
    ) -> Self {
        let mut former: HashMap<SocketAddr, &Arc<Member>> =
            previous.into_iter().flat_map(Self::members).map(|member| (member.address, member)).collect();
        let kept =
            previous.map(|previous| &previous.connector).filter(|connector| connector.is_for(&plan.transport, details));
        let connector = kept.map_or_else(|| Arc::new(Connector::new(&plan.transport, details)), Arc::clone);
        let probe = GroupProbe::new(&plan.policy, &connector);
        let mut slots = Vec::with_capacity(plan.members.len());
        for planned in &plan.members {
            let member =
                former.remove(&planned.address).map_or_else(|| Arc::new(Member::new(planned.address)), Arc::clone);
            member.cut_off.set(Moment::NEVER);
            prober.watch(&member, planned.node.as_deref(), &probe);
            let (weight, standing, node) = (planned.weight, planned.standing, planned.node.clone());
            slots.push(Slot {
                member,
                weight,
                standing,
                node,
                admits: planned.admits.clone(),
                hash: hash_socket(planned.address),
            });
        }
        slots.sort_by_key(|slot| slot.member.address);
        former.values().for_each(|member| drain(member, &plan.policy, now));

        let waiting: Vec<Member> = plan.waiting.iter().copied().map(Member::new).collect();
        waiting.iter().for_each(|member| prober.watch(member, None, &probe));
        let best_tier = slots.iter().filter(|slot| slot.weight > 0).map(|slot| slot.standing).min();
        let kept_affinity = previous.and_then(|previous| previous.affinity.clone());
        Self {
            service: plan.service.clone(),
            policy: plan.policy.clone(),
            connector,
            draining: former.into_values().filter(|member| member.open() > 0).cloned().collect(),
            waiting,
            best_tier: best_tier.unwrap_or(MemberTier::Ready),
            rotation: Rotation::new(slots.iter().map(|slot| slot.weight), previous.map(|previous| &previous.rotation)),
            winners: Winners::new(slots.len()),
            affinity: plan.policy.affinity.map(|_| kept_affinity.unwrap_or_else(|| Arc::new(Affinity::new()))),
            slots,
        }
    }

    /// Starts to drain every member. Call this when the group is removed.
    pub fn close(&self, now: Moment) {
        self.members().for_each(|member| drain(member, &self.policy, now));
    }

    /// The hosts of the waiting pods that have not passed their probe.
    pub fn unproven_hosts(&self) -> impl Iterator<Item = IpAddr> {
        self.waiting.iter().filter(|member| member.health() != Health::Up).map(|member| member.address.ip())
    }

    pub fn slots(&self) -> &[Slot] {
        &self.slots
    }

    /// The current state of each member, sorted by address.
    pub fn candidates(&self) -> Vec<Candidate> {
        let healths: Vec<Health> = self.slots.iter().map(|slot| slot.member.health()).collect();
        let rank = |(slot, health): (&Slot, &Health)| {
            (slot.weight > 0 && *health != Health::Down).then_some((*health == Health::Unprobed, slot.tier()))
        };
        let best = self.slots.iter().zip(&healths).filter_map(rank).min();
        let candidate = |(slot, health): (&Slot, &Health)| Candidate {
            address: slot.member.address,
            weight: slot.weight,
            node: slot.node.clone(),
            health: *health,
            is_eligible: best.is_some() && rank((slot, health)) == best,
        };
        self.slots.iter().zip(&healths).map(candidate).collect()
    }

    pub fn draining(&self) -> impl Iterator<Item = &Arc<Member>> {
        self.draining.iter().filter(|member| member.open() > 0)
    }

    fn members(&self) -> impl Iterator<Item = &Arc<Member>> {
        self.slots.iter().map(|slot| &slot.member).chain(&self.draining)
    }

    /// The member for a new flow, leaving out those already `tried` for it.
    pub fn pick(&self, flow: Flow, tried: &[SocketAddr], now: Moment) -> Option<InUse> {
        self.pick_best(None, flow, tried, now)
    }

    /// Like [`pick`](Self::pick), but by a consistent hash of `key`, whatever the scheduler is.
    pub fn pick_by_hash(&self, key: u64, flow: Flow, tried: &[SocketAddr], now: Moment) -> Option<InUse> {
        self.pick_best(Some(mix(key)), flow, tried, now)
    }

    fn pick_best(&self, key: Option<u64>, flow: Flow, tried: &[SocketAddr], now: Moment) -> Option<InUse> {
        let rank = |slot: &Slot| {
            let health = slot.member.health();
            let is_admitted = slot.admits.as_ref().is_none_or(|allow| allow.admits(flow.client.ip()));
            (slot.weight > 0 && health != Health::Down && is_admitted && !tried.contains(&slot.member.address)).then(
                || Rank {
                    shunned: slot.member.is_shunned(now),
                    unprobed: health == Health::Unprobed,
                    standing: slot.tier(),
                },
            )
        };
        let from = |wanted: Rank| {
            let usable = |slot: &Slot| rank(slot) == Some(wanted);
            match key {
                Some(key) => self.winners.pick(&self.slots, key, usable),
                None => self.choose(flow, now, usable),
            }
        };
        let slot = from(Rank { shunned: false, unprobed: false, standing: self.best_tier })
            .or_else(|| from(self.slots.iter().filter_map(rank).min()?))?;
        Some(InUse::new(&slot.member))
    }

    /// The member that has this [`Member::mark`], if a new request may go to it.
    pub fn pick_marked(&self, mark: u64, flow: Flow, tried: &[SocketAddr]) -> Option<InUse> {
        let slot @ Slot { member, weight, admits, .. } = self.slots.iter().find(|slot| slot.hash == mark)?;
        let is_admitted = admits.as_ref().is_none_or(|allow| allow.admits(flow.client.ip()));
        let is_usable = *weight > 0 && slot.tier() != MemberTier::Terminating && member.health() != Health::Down;
        (is_admitted && is_usable && !tried.contains(&member.address)).then(|| InUse::new(member))
    }

    /// The member at `address`, whatever its health, for a connection that is open to it already.
    pub fn adopt(&self, address: SocketAddr) -> Option<InUse> {
        self.slot_at(address).map(|slot| InUse::new(&slot.member))
    }

    pub fn has_member(&self, address: SocketAddr) -> bool {
        self.slot_at(address).is_some()
    }

    fn slot_at(&self, address: SocketAddr) -> Option<&Slot> {
        self.slots.get(self.slots.binary_search_by_key(&address, |slot| slot.member.address).ok()?)
    }

    fn choose(&self, flow: Flow, now: Moment, usable: impl Fn(&Slot) -> bool) -> Option<&Slot> {
        let client = flow.client.ip();
        if let Some((affinity, timeout)) = self.affinity.as_ref().zip(self.policy.affinity) {
            let remembered = affinity.recall(client, timeout, now).and_then(|address| self.slot_at(address));
            // Choose by hash, whatever the scheduler is, so that a machine that takes over makes the same choice.
            let slot = remembered
                .filter(|slot| usable(slot))
                .or_else(|| self.winners.pick(&self.slots, hash_ip(client), &usable))?;
            affinity.remember(client, slot.member.address, timeout, now);
            return Some(slot);
        }
        match self.policy.scheduler {
            Scheduler::RoundRobin => self.rotation.pick(&self.slots, usable),
            Scheduler::LeastConnections => by_load(&self.slots, self.rotation.take_turn(), usable),
            Scheduler::SourceHash => self.winners.pick(&self.slots, hash_ip(client), usable),
            Scheduler::FlowHash => {
                self.winners.pick(&self.slots, mix(hash_socket(flow.client)) ^ hash_socket(flow.listener), usable)
            }
        }
    }
}

fn drain(member: &Member, policy: &Policy, now: Moment) {
    if !member.is_removed() {
        member.cut_off.set(now + policy.drain_timeout);
        member.monitor.store(None);
    }
}

#[cfg(test)]
mod tests;
