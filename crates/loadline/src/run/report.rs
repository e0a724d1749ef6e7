//! Answers the admin port's questions.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use loadline_members::{Health, Member, Moment};
use loadline_model::{Allow, Assigned, BalancerId, Diagnostic, ObjectRef, Serving, Standing, Verdict};
use loadline_sources::manifest::Origin;

use super::instance::Instance;
use super::machine::Bound;
use crate::admin::view::{AddressView, BalancerView, ListenerView, MemberView, ProbeView, StatusView};
use crate::admin::{Question, Subject};

/// What only the source knows.
#[derive(Default)]
pub struct SourceState {
    pub leader: bool,
    pub age: Option<Duration>,
    pub problems: Vec<Diagnostic>,
    /// Those of the problems that keep a Service's present form from being read.
    pub service_problems: BTreeMap<ObjectRef, Vec<Diagnostic>>,
    pub origins: BTreeMap<ObjectRef, Origin>,
    /// The planner's inputs are incomplete, so its judgement is worth nothing.
    pub unsynced: bool,
}

impl Instance {
    pub fn answer(&self, question: Question, source: &SourceState) {
        let (services, in_detail): (BTreeSet<&ObjectRef>, _) = match &question.about {
            Subject::Machine => (BTreeSet::new(), false),
            Subject::One(service) => ([service].into(), true),
            Subject::Everything => {
                let running = self.machine.balancers.values().map(|running| &running.plan.service);
                (
                    self.planner
                        .inputs()
                        .services
                        .keys()
                        .chain(running)
                        .chain(source.service_problems.keys())
                        .collect(),
                    false,
                )
            }
        };
        let _ = question.answer.send(StatusView {
            machine: self.name.clone(),
            region: self.region.clone(),
            ready: self.ready,
            leader: source.leader,
            config_age_seconds: source.age.map(|age| age.as_secs_f64()),
            balancers: services.into_iter().filter_map(|service| self.balancer(service, source, in_detail)).collect(),
            problems: source.problems.clone(),
        });
    }

    fn balancer(&self, service: &ObjectRef, source: &SourceState, in_detail: bool) -> Option<BalancerView> {
        let running = self.machine.balancers.get(&BalancerId::of(service));
        let judgement = self.planner.judge(service).filter(|_| !source.unsynced);
        let unread = source.service_problems.get(service);
        if running.is_none() && judgement.is_none() && unread.is_none() {
            return None;
        }
        let judged = judgement.iter().flat_map(|judgement| &judgement.diagnostics);
        let locate = |diagnostic: &Diagnostic| match source.origins.get(service) {
            Some(origin) => origin.locate(diagnostic.clone()),
            None => diagnostic.clone(),
        };
        let own = judged.chain(running.iter().flat_map(|running| &running.plan.diagnostics)).map(locate);
        let diagnostics: Vec<Diagnostic> = unread.into_iter().flatten().cloned().chain(own).collect();
        let planned = running.iter().flat_map(|running| &running.plan.addresses);
        let addresses: Vec<AddressView> = planned.map(|address| self.address(&address.assigned)).collect();
        Some(BalancerView {
            namespace: service.namespace.clone(),
            name: service.name.clone(),
            addresses: addresses.iter().map(|address| address.ip).collect(),
            ready: !addresses.is_empty() && addresses.iter().all(|address| address.served),
            dialect: judgement.as_ref().map_or("unknown", |judgement| judgement.dialect).into(),
            verdict: Verdict::of(&diagnostics),
            diagnostics,
            address_details: addresses,
            listeners: running
                .iter()
                .flat_map(|running| running.listeners.values())
                .map(|bound| listener(bound, in_detail))
                .collect(),
        })
    }

    fn address(&self, assigned: &Assigned) -> AddressView {
        let state = self.addresses.get(&assigned.ip).cloned().unwrap_or_default();
        AddressView {
            ip: assigned.ip,
            pool: assigned.pool.clone(),
            scope: assigned.scope.to_string(),
            zone: assigned.zone.clone(),
            served: state.serving == Some(Serving::Yes) && state.holder.is_some(),
            holder: state.holder,
            problem: if let Some(Serving::No(why)) = state.serving { Some(why) } else { None },
        }
    }
}

fn listener(bound: &Bound, in_detail: bool) -> ListenerView {
    let (key, counters, config) = (bound.listener.key, &bound.listener.counters, bound.listener.config());
    let slots = config.group.slots();
    let serving = slots.iter().map(|slot| {
        let state = match (slot.member.health(), slot.standing) {
            (Health::Up, Standing::Terminating) => "terminating".into(),
            (health, _) => health.to_string(),
        };
        MemberView { node: slot.node.clone(), weight: slot.weight, ..member(&slot.member, state) }
    });
    let members = serving.chain(config.group.draining().map(|draining| member(draining, "draining".into())));
    ListenerView {
        address: key.address.ip(),
        port: key.address.port(),
        protocol: key.protocol,
        error: bound.error.clone(),
        scheduler: config.group.policy.scheduler,
        affinity: config.group.policy.affinity.is_some(),
        allow: match &config.allow {
            Allow::Anyone => None,
            Allow::Only(networks) => Some(networks.iter().map(ToString::to_string).collect()),
        },
        open: counters.open.load(Relaxed),
        accepted: counters.accepted.load(Relaxed),
        refused_by_access: counters.refused_by_access.load(Relaxed),
        refused_for_no_member: counters.refused_for_no_member.load(Relaxed),
        refused_at_limit: counters.refused_at_limit.load(Relaxed),
        bytes_from_clients: counters.bytes_from_clients.load(Relaxed),
        bytes_to_clients: counters.bytes_to_clients.load(Relaxed),
        members_up: slots.iter().filter(|slot| slot.member.health() == Health::Up).count(),
        members_total: slots.len(),
        members: if in_detail { members.collect() } else { Vec::new() },
    }
}

fn member(member: &Member, state: String) -> MemberView {
    MemberView {
        address: member.address,
        node: None,
        state,
        weight: 0,
        open: member.open(),
        opened: member.opened(),
        failures: member.failures(),
        last_probe: member.last_probe().map(|probe| ProbeView {
            passed: probe.passed,
            seconds_ago: Moment::now().since(probe.at).as_secs(),
            detail: probe.detail,
        }),
    }
}
