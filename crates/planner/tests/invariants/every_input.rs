//! Compares planners that have followed a history with a fresh planner that gets only the final inputs.

mod guards;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use loadline_model::{
    BalancerId, BalancerSpec, Change, Exposure, Input, ListenerPlan, ObjectRef, Owner, Report, ResourceId, RouteTable,
    Service, TlsSecret, WrittenHost,
};
use loadline_planner::{Acme, Options, Planner, Site, effect};

use crate::random_inputs::{self, Dice, START, Step};
use crate::{random_gateways, random_ingresses};

type Specs = BTreeMap<BalancerId, BalancerSpec>;

/// A planner with the specs and reports that it has given out so far.
struct Machine {
    planner: Planner,
    specs: Specs,
    reports: BTreeMap<ResourceId, Report>,
}

impl Machine {
    fn new() -> Self {
        let mut planner = Planner::with_ingress_classes(
            Options {
                machine: "n0".into(),
                namespace: "operator".into(),
                dns_zone: Some("lb.test".into()),
                acme: Acme::Private,
                ..Options::new(Site::Cluster)
            },
            vec![random_ingresses::TAKEN_CLASS.into()],
        );
        planner.set_time(START);
        Self { planner, specs: Specs::new(), reports: BTreeMap::new() }
    }

    fn follow(&mut self, step: &Step) {
        match step {
            Step::Input(input) => self.planner.take(input.clone()),
            Step::Time(now) => self.planner.set_time(*now),
            Step::LoseKernel => self.planner.lose_kernel("a test says so".into()),
        }
    }

    fn specs(&mut self) -> &Specs {
        for (id, spec) in self.planner.spec_changes() {
            self.specs.remove(&id);
            self.specs.extend(spec.map(|spec| (id, spec)));
        }
        &self.specs
    }

    fn reports(&mut self) -> &BTreeMap<ResourceId, Report> {
        for (id, report) in self.planner.report_changes() {
            self.reports.remove(&id);
            self.reports.extend(report.map(|report| (id, report)));
        }
        &self.reports
    }
}

/// A leader, and a machine that only follows.
struct Cluster {
    leader: Machine,
    follower: Machine,
    /// The last step for each input.
    outcome: Vec<Step>,
}

impl Cluster {
    fn new() -> Self {
        Self { leader: Machine::new(), follower: Machine::new(), outcome: Vec::new() }
    }

    fn step(&mut self, step: Step) {
        self.leader.follow(&step);
        self.follower.follow(&step);
        let subject = step.subject();
        self.outcome.retain(|earlier| earlier.subject() != subject);
        self.outcome.push(step);
    }

    fn put(&mut self, change: Change) {
        self.step(Step::Input(change.into()));
        self.settle();
    }

    fn settle(&mut self) {
        for _ in 0..200 {
            let Some(job) = self.leader.planner.next_job() else { return };
            for write in job.writes {
                let change = effect(&job.service, self.leader.planner.inputs().services.get(&job.service), write);
                self.step(Step::Input(change.into()));
            }
            self.leader.planner.finish(&job.service);
        }
        unreachable!("the leader never comes to rest");
    }

    fn assert_agrees_with_a_fresh_planner(&mut self, context: &str) {
        let mut fresh = Machine::new();
        self.outcome.iter().for_each(|step| fresh.follow(step));
        let names: Vec<ObjectRef> = fresh.planner.inputs().services.keys().cloned().collect();
        for machine in [&mut self.leader, &mut self.follower] {
            assert_eq!(machine.specs(), fresh.specs(), "{context}");
            assert_eq!(machine.reports(), fresh.reports(), "{context}");
            for name in &names {
                assert_eq!(machine.planner.verdict(&Owner::of(name)), fresh.planner.judge(name).as_ref(), "{context}");
            }
        }
    }

    fn assert_fresh_leader_writes_nothing(&self, context: &str) {
        let mut fresh = Machine::new();
        self.outcome.iter().for_each(|step| fresh.follow(step));
        assert_eq!(fresh.planner.next_job(), None, "{context}");
    }
}

/// `HISTORIES=5000` runs more of them.
#[test]
fn after_each_step_of_a_random_history_specs_and_verdicts_are_those_of_a_fresh_planner() {
    let histories = std::env::var("HISTORIES").map_or(40, |count| count.parse().unwrap());
    let (mut kinds, mut seen) = (BTreeSet::new(), BTreeSet::new());
    for seed in 0..histories {
        let (mut cluster, mut dice) = (Cluster::new(), Dice::new(seed));
        random_inputs::inventory().into_iter().for_each(|change| cluster.put(change));
        for turn in 0..60 {
            let step = random_inputs::step(&mut dice, cluster.leader.planner.inputs());
            let context = format!("seed {seed}, turn {turn}: {step:?}");
            kinds.insert(step.kind());
            cluster.step(step);
            // Machines see an edit before the leader has acted on it.
            cluster.assert_agrees_with_a_fresh_planner(&context);
            cluster.settle();
            cluster.assert_agrees_with_a_fresh_planner(&context);
            cluster.assert_fresh_leader_writes_nothing(&context);
            seen.extend(features(&cluster.leader.specs));
        }
    }
    assert_eq!(kinds.len(), random_inputs::KINDS, "{kinds:?}");
    assert_eq!(Vec::from_iter(seen), ["certificate", "filter", "guest", "hostname", "member", "server group", "split"]);
}

#[test]
fn after_each_step_of_a_history_of_gateways_specs_and_reports_are_those_of_a_fresh_planner() {
    let histories = std::env::var("HISTORIES").map_or(12, |count| count.parse().unwrap());
    let mut reasons = BTreeSet::new();
    for seed in 0..histories {
        let (mut cluster, mut dice) = (Cluster::new(), Dice::new(seed));
        random_inputs::inventory().into_iter().for_each(|change| cluster.put(change));
        cluster.step(Step::Input(random_gateways::class()));
        for turn in 0..80 {
            let steps = random_gateways::steps(&mut dice, cluster.leader.planner.inputs());
            let context = format!("seed {seed}, turn {turn}: {steps:?}");
            steps.into_iter().for_each(|step| cluster.step(step));
            cluster.assert_agrees_with_a_fresh_planner(&context);
            cluster.settle();
            cluster.assert_agrees_with_a_fresh_planner(&context);
            cluster.assert_fresh_leader_writes_nothing(&context);
            for report in cluster.leader.reports.values() {
                let of_parents = report.parents.iter().flat_map(|parent| &parent.conditions);
                let of_listeners = report.listeners.iter().flat_map(|listener| &listener.conditions);
                reasons.extend(of_parents.chain(of_listeners).map(|condition| condition.reason.clone()));
            }
        }
    }
    // The histories must reach these, or the comparison would show little.
    for reason in ["Accepted", "HostnameConflict", "NotAllowedByListeners", "RefNotPermitted", "NoValidCACertificate"] {
        assert!(reasons.contains(reason), "{reason} is not among {reasons:?}");
    }
}

#[test]
fn after_each_step_of_a_history_of_ingresses_specs_and_reports_are_those_of_a_fresh_planner() {
    let histories = std::env::var("HISTORIES").map_or(6, |count| count.parse().unwrap());
    let mut codes = BTreeSet::new();
    for seed in 0..histories {
        let (mut cluster, mut dice) = (Cluster::new(), Dice::new(seed));
        random_inputs::inventory().into_iter().for_each(|change| cluster.put(change));
        for turn in 0..80 {
            let steps = random_ingresses::steps(&mut dice, cluster.leader.planner.inputs());
            let context = format!("seed {seed}, turn {turn}: {steps:?}");
            steps.into_iter().for_each(|step| cluster.step(step));
            cluster.assert_agrees_with_a_fresh_planner(&context);
            cluster.settle();
            cluster.assert_agrees_with_a_fresh_planner(&context);
            cluster.assert_fresh_leader_writes_nothing(&context);
            let diagnostics = cluster.leader.reports.values().flat_map(|report| &report.diagnostics);
            codes.extend(diagnostics.map(|diagnostic| diagnostic.code.clone()));
        }
    }
    // The histories must reach these, or the comparison would show little.
    for code in ["path_conflict", "host_refused", "canary_unused", "backend_not_found", "certificate_fallback"] {
        assert!(codes.contains(code), "{code} is not among {codes:?}");
    }
}

/// The features that the specs use. The histories must reach these, or the comparison would show little.
fn features(specs: &Specs) -> Vec<&'static str> {
    let of_listener = |(listener, table): (&ListenerPlan, &Arc<RouteTable>)| {
        let mut members = listener.groups.iter().flat_map(|group| &group.members);
        [
            ("certificate", listener.certificates.iter().any(|plan| plan.certificate.is_some())),
            ("filter", table.routes().any(|(_, route)| route.filters.len() > 1)),
            ("guest", listener.guest.is_some()),
            ("hostname", table.hosts.len() > 1),
            ("member", members.clone().next().is_some()),
            ("server group", members.any(|member| member.service.is_some())),
            ("split", table.routes().any(|(_, route)| route.backends.len() > 1)),
        ]
    };
    let all = specs.values().flat_map(BalancerSpec::listeners).flat_map(of_listener);
    all.filter_map(|(name, is_there)| is_there.then_some(name)).collect()
}

fn members(cluster: &mut Cluster, owner: &Owner) -> usize {
    cluster.follower.specs()[&owner.id()].plan.listeners[0].groups[0].members.len()
}

#[test]
fn a_member_is_dropped_while_it_lies_in_a_pool_or_on_a_listener_and_then_restored() {
    let mut cluster = Cluster::new();
    random_inputs::inventory().into_iter().for_each(|change| cluster.put(change));
    let (tenant, web) = (Owner::KubeLb(ObjectRef::new("a", "app")), Owner::Service(ObjectRef::new("a", "web")));
    let host = WrittenHost { ip: "203.0.113.1".into(), ..WrittenHost::default() };
    let load_balancer = random_inputs::load_balancer(Exposure::LoadBalancer, vec![host], None, None);
    cluster.put(Change::Service(tenant.stored_name(), Some(Box::new(load_balancer))));
    cluster.put(Change::Service(web.stored_name(), Some(Box::new(random_inputs::service(81)))));
    cluster.put(Change::Slice(web.stored_name(), Some(random_inputs::slice("web", &["203.0.113.1"], 80))));
    let both = |cluster: &mut Cluster| [&tenant, &web].map(|owner| members(cluster, owner));
    assert_eq!(both(&mut cluster), [1, 1]);

    cluster.put(Change::Pool("z".into(), Some(random_inputs::pool("203.0.113.1", None))));
    assert_eq!(both(&mut cluster), [0, 1]);
    let on_it = Service { load_balancer_ip: Some("203.0.113.1".into()), ..random_inputs::service(80) };
    cluster.put(Change::Service(ObjectRef::new("b", "new"), Some(Box::new(on_it))));
    cluster.put(Change::Pool("z".into(), None));
    assert_eq!(both(&mut cluster), [0, 0]);
    cluster.put(Change::Service(ObjectRef::new("b", "new"), None));
    assert_eq!(both(&mut cluster), [1, 1]);
}

#[test]
fn an_input_that_nobody_has_read_wakes_nobody() {
    let mut cluster = Cluster::new();
    random_inputs::inventory().into_iter().for_each(|change| cluster.put(change));
    cluster.put(Change::Service(ObjectRef::new("a", "web"), Some(Box::new(random_inputs::service(80)))));
    let before = (cluster.leader.specs().len(), cluster.leader.planner.admissions());
    cluster.put(Change::Secret(ObjectRef::new("a", "tls"), Some(TlsSecret::default())));
    cluster.put(Change::Node("n7".into(), Some(Default::default())));
    cluster.put(Change::SecurityGroup("open".into(), None));
    cluster.put(Change::Slice(ObjectRef::new("a", "other"), Some(random_inputs::slice("other", &["10.1.0.1"], 80))));
    cluster.step(Step::Input(Input::InvalidGroup("broken".into(), Some("a slip".into()))));
    assert_eq!(cluster.leader.planner.spec_changes(), []);
    assert_eq!((1, cluster.leader.planner.admissions()), before);
}
