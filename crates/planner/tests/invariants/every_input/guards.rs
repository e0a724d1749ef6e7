//! Guard keys and RoutePolicies on a cluster: random histories of them, and the bars on authentication servers.

use std::collections::BTreeSet;
use std::sync::Arc;

use loadline_model::gateway::GROUP;
use loadline_model::{
    Change, Filter, Input, Inputs, NATIVE_CLASS, Node, ObjectRef, OpaqueSecret, Owner, Private, Resource, ResourceId,
    ResourceKind, RoutePolicySpec, Service, Spec,
};
use serde_json::{Value, from_value, json};

use super::Cluster;
use crate::random_gateways;
use crate::random_inputs::{self, Dice, Step};

const URLS: [&str; 5] =
    ["http://s1.a/in", "https://member.test/in", "http://10.0.0.1/in", "http://192.0.2.1/in", "http://$host/in"];

fn resource(kind: ResourceKind, name: &str, spec: Option<Spec>) -> Input {
    let id = ResourceId::new(kind, ObjectRef::new("a", name));
    Input::Resource(id, spec.map(|spec| Resource::new(Some(1), 1, spec)))
}

fn guarded(key: &str, value: &str) -> Service {
    let keys = [("protocol", "http"), (key, value)];
    let annotations = keys.map(|(key, value)| (format!("loadline.io/{key}"), value.into())).into();
    Service { annotations, ..random_inputs::service(80) }
}

fn route(rule: &str) -> Input {
    let rule = json!({"name": rule, "backendRefs": [{"name": "s1", "port": 80}]});
    let spec = from_value(json!({"parentRefs": [{"name": "edge"}], "rules": [rule]})).unwrap();
    resource(ResourceKind::HttpRoute, "web", Some(Spec::Route(spec)))
}

/// A cluster with the Gateway `a/edge`, and its route to the Service `a/s1`.
fn cluster() -> Cluster {
    let mut cluster = Cluster::new();
    random_inputs::inventory().into_iter().for_each(|change| cluster.put(change));
    let listeners = json!([{"name": "main", "protocol": "HTTP", "port": 80}]);
    let gateway = from_value(json!({"gatewayClassName": "class", "listeners": listeners})).unwrap();
    let gateway = resource(ResourceKind::Gateway, "edge", Some(Spec::Gateway(gateway)));
    [random_gateways::class(), gateway, route("main")].into_iter().for_each(|input| cluster.step(Step::Input(input)));
    let balancer = Service { is_load_balancer: true, class: Some(NATIVE_CLASS.into()), ..Service::default() };
    cluster.put(Change::Service(Owner::gateway(&ObjectRef::new("a", "edge")).stored_name(), Some(balancer.into())));
    let backend = Service { is_load_balancer: false, ..random_inputs::service(80) };
    cluster.put(Change::Service(ObjectRef::new("a", "s1"), Some(backend.into())));
    cluster
}

fn policy(dice: &mut Dice) -> Spec {
    let (kind, name) = dice.pick(&[("Gateway", "edge"), ("HTTPRoute", "web")]);
    let section = dice.pick(&[None, None, Some("main")]);
    let guards: [Value; 4] = [
        json!({"basicAuth": {"secret": "users"}}),
        json!({"externalAuth": {"url": dice.pick(&URLS)}}),
        json!({"rateLimit": {"perSecond": 1}}),
        json!({}),
    ];
    let mut spec = RoutePolicySpec::default();
    spec.targets =
        vec![from_value(json!({"group": GROUP, "kind": kind, "name": name, "sectionName": section})).unwrap()];
    spec.guards = from_value(dice.pick(&guards)).unwrap();
    Spec::RoutePolicy(Box::new(spec))
}

fn users(dice: &mut Dice) -> Arc<OpaqueSecret> {
    let mut secret = OpaqueSecret::default();
    secret.htpasswd = Some(Private(dice.pick(&["ann:{PLAIN}a", "ann:{PLAIN}b\nbob", "bob"]).into()));
    Arc::new(secret)
}

fn step(dice: &mut Dice, inputs: &Inputs) -> Step {
    let name = |name| ObjectRef::new("a", name);
    let address = dice.pick(&["10.1.0.1", "10.0.0.1", "192.0.2.1"]);
    Step::Input(match dice.below(12) {
        0..4 => resource(ResourceKind::RoutePolicy, dice.pick(&["one", "two", "three"]), dice.maybe(policy)),
        4 | 5 => {
            let url = dice.pick(&URLS);
            let (key, value) = dice.pick(&[("auth-secret", "users"), ("auth-url", url)]);
            random_inputs::edited(name("s0"), dice.maybe(|_| guarded(key, value)), inputs)
        }
        6 => Input::OpaqueSecret(name("users"), dice.maybe(users)),
        7 => route(dice.pick(&["main", "other"])),
        8 => Change::Resolved("member.test".into(), dice.maybe(|_| vec![address.parse().unwrap()])).into(),
        9 => Change::Slice(name("s1"), dice.maybe(|_| random_inputs::slice("s1", &[address], 80))).into(),
        10 => Input::ExternalName(name("s1"), dice.pick(&[None, Some("member.test".into())])),
        _ => return random_inputs::step(dice, inputs),
    })
}

#[test]
fn after_each_step_of_a_history_of_guards_specs_and_reports_are_those_of_a_fresh_planner() {
    let histories = std::env::var("HISTORIES").map_or(8, |count| count.parse().unwrap());
    let mut codes = BTreeSet::new();
    for seed in 0..histories {
        let (mut cluster, mut dice) = (cluster(), Dice::new(seed));
        for turn in 0..60 {
            let step = step(&mut dice, cluster.leader.planner.inputs());
            let context = format!("seed {seed}, turn {turn}: {step:?}");
            cluster.step(step);
            cluster.assert_agrees_with_a_fresh_planner(&context);
            cluster.settle();
            cluster.assert_agrees_with_a_fresh_planner(&context);
            cluster.assert_fresh_leader_writes_nothing(&context);
            let diagnostics = cluster.leader.reports.values().flat_map(|report| &report.diagnostics);
            codes.extend(diagnostics.map(|diagnostic| diagnostic.code.clone()));
        }
    }
    // The histories must reach these, or the comparison would show little.
    for code in ["policy_refused", "policies_combined", "conflicted", "target_not_found"] {
        assert!(codes.contains(code), "{code} is not among {codes:?}");
    }
}

/// How many members the server of a Service's `auth-url` has, or `None` if the port answers 503.
fn server_members(cluster: &mut Cluster, url: &str) -> Option<usize> {
    let name = ObjectRef::new("a", "s0");
    let edit = random_inputs::edited(name.clone(), Some(guarded("auth-url", url)), cluster.leader.planner.inputs());
    cluster.step(Step::Input(edit));
    cluster.settle();
    let (plan, table) = cluster.follower.specs()[&Owner::Service(name).id()].listeners().next().unwrap();
    match table.hosts[0].routes[0].filters.last().unwrap() {
        Filter::Access(rule) => Some(plan.groups[rule.external.as_ref().unwrap().group.unwrap()].members.len()),
        Filter::Respond(respond) if respond.status == 503 => None,
        other => unreachable!("the route ends in {other:?}"),
    }
}

#[test]
fn an_authentication_server_has_the_same_bars_by_its_address_its_name_and_its_endpoints() {
    let mut cluster = cluster();
    cluster.put(Change::Node("n1".into(), Some(Node { addresses: vec![[10, 0, 0, 1].into()], ..Node::default() })));
    for (address, port, is_allowed) in [
        ("10.1.0.1", 80, true),
        ("10.0.0.1", 30_000, true),
        ("10.0.0.1", 80, false),
        ("127.0.0.1", 80, false),
        ("169.254.7.7", 80, false),
        ("192.0.2.1", 80, false),
        ("192.0.2.6", 81, false),
    ] {
        cluster.put(Change::Resolved("login.test".into(), Some(vec![address.parse().unwrap()])));
        cluster.put(Change::Slice(ObjectRef::new("a", "s1"), Some(random_inputs::slice("s1", &[address], port))));
        let hosts = [format!("{address}:{port}"), format!("login.test:{port}"), "s1.a.svc.cluster.local".into()];
        let members = hosts.map(|host| server_members(&mut cluster, &format!("http://{host}/in")));
        let count = Some(usize::from(is_allowed));
        assert_eq!(members, [is_allowed.then_some(1), count, count], "{address}:{port}");
    }
}

#[test]
fn only_a_server_that_is_no_service_is_looked_up() {
    let mut cluster = cluster();
    for (host, names) in [("Login.test", &["login.test"][..]), ("s1.a", &[]), ("s1.a.svc", &[]), ("10.1.0.1", &[])] {
        server_members(&mut cluster, &format!("http://{host}/in"));
        assert_eq!(Vec::from_iter(cluster.follower.planner.names_to_resolve()), names, "{host}");
    }
}
