//! Every surface gives the same verdict on a broken Service or route.

use std::net::SocketAddr;
use std::time::Instant;

use loadline_lab::alerts::{assert_firing, steady};
use loadline_lab::backend::Backend;
use loadline_lab::client::{connect, request};
use loadline_lab::cluster::{NODES, Tenant, admin, kubectl, status, try_apply};
use loadline_lab::gateway::{Edit, all_to, http_gateway, http_route, on_listener, service};
use loadline_lab::ingress::{PREFIX, ingress};
use loadline_lab::manifest::{PORT, Service};
use loadline_lab::wait::until;
use serde_json::{Value, json};

use super::{CLIENT, arrive, install_crds};

/// An object's kind and name, and then the state, the cause and some words of the message that it gets when broken.
const CASES: [[&str; 5]; 11] = [
    ["Service", "wrong-port", "failing", "members_down", "connection refused"],
    ["Service", "unready", "failing", "no_endpoints", "unready has no ready endpoint"],
    ["Service", "rule", "degraded", "no_endpoints", "path /api: "],
    ["Service", "split", "failing", "no_endpoints", "child has no ready endpoint"],
    ["Service", "rejected", "lastGood", "rejected", "fastest"],
    ["Service", "half", "degraded", "members_down", "1 of 2 members"],
    ["Service", "probe", "failing", "members_down", "gave 500"],
    ["Service", "errors", "failing", "server_errors", "got 503 from a member"],
    ["HTTPRoute", "lost", "failing", "invalid_backend", "absent"],
    ["HTTPRoute", "astray", "failing", "not_attached", "nowhere"],
    ["Ingress", "scaled", "failing", "no_endpoints", "has no ready endpoint"],
];

fn objects([a, b]: [SocketAddr; 2], is_broken: bool) -> Vec<Value> {
    fn either<T>(is_broken: bool, good: T, bad: T) -> T {
        if is_broken { bad } else { good }
    }
    let moved = |member| either(is_broken, member, SocketAddr::new(CLIENT, 9));
    let ready = || json!({"ready": !is_broken});
    let rules =
        json!([{"port": PORT, "match": "path", "value": "/api", "backends": [{"service": "child", "weight": 1}]}]);
    let split = json!([{"service": "child", "weight": 1}, {"service": "app", "weight": 0}]);
    let probe = [
        ("probe", "http"),
        ("probe-interval", "1"),
        ("probe-timeout", "1"),
        ("probe-path", either(is_broken, "/", "/status/500")),
    ];
    let services = [
        Service::new("wrong-port", &[]).members(&[moved(a)]),
        Service::new("unready", &[]).member(a, 1, ready()),
        Service::child("child", &[]).member(a, 1, ready()),
        Service::new("rule", &[("protocol", "http"), ("rules", &rules.to_string())]).members(&[a]),
        Service::new("split", &[("split", &split.to_string())]),
        Service::new("rejected", &[("scheduler", either(is_broken, "round-robin", "fastest"))]).members(&[a]),
        Service::new("half", &[]).members(&[a, moved(b)]),
        Service::new("probe", &probe).members(&[a]),
        Service::new("errors", &[("protocol", "http")]).members(&[a]),
    ];
    let routes = [
        http_gateway(),
        http_route("lost", "lost.test", &[all_to(either(is_broken, "app", "absent"))]),
        on_listener(either(is_broken, "http", "nowhere"), http_route("astray", "astray.test", &[all_to("app")])),
        ingress("scaled", "scaled.test", &[(PREFIX, "/", "child")]),
    ];
    services.iter().flat_map(Service::objects).chain(service("app", &[a])).chain(routes).collect()
}

/// All that an operator can look at, at one time.
struct Surfaces {
    objects: Value,
    events: Value,
    table: String,
    statuses: [Value; 3],
    pages: [String; 3],
    metrics: [String; 3],
}

impl Surfaces {
    fn read(tenant: &Tenant) -> Self {
        Self {
            objects: tenant.get("services,httproutes,gateways")["items"].take(),
            events: tenant.get("events")["items"].take(),
            table: kubectl("get balancers"),
            statuses: NODES.map(|node| status(node, "")),
            pages: NODES.map(|node| admin(node, "/").unwrap()),
            metrics: NODES.map(|node| admin(node, "/metrics").unwrap()),
        }
    }

    fn condition(&self, kind: &str, name: &str) -> Option<&Value> {
        let mut objects = self.objects.as_array()?.iter();
        let status = &objects.find(|object| object["kind"] == kind && object["metadata"]["name"] == name)?["status"];
        let conditions = status["parents"].get(0).unwrap_or(status)["conditions"].as_array()?;
        conditions.iter().find(|condition| condition["type"] == "loadline.io/Healthy")
    }

    fn warnings(&self, name: &str, reason: &str) -> Vec<&Value> {
        let is_it = |event: &&Value| event["involvedObject"]["name"] == name && event["reason"] == reason;
        self.events.as_array().unwrap().iter().filter(is_it).collect()
    }

    /// The surfaces that don't give a case's verdict. An Ingress has no conditions, and only a balancer has a row.
    fn dissenting(&self, namespace: &str, [kind, name, state, cause, words]: [&str; 5]) -> Vec<String> {
        let says = |view: &Value| view["message"].as_str().is_some_and(|message| message.contains(words));
        let (reason, is_service) = (reason_of(state), kind == "Service");
        let in_status = |status: &Value| {
            let mut views = status[if is_service { "balancers" } else { "routes" }].as_array().unwrap().iter();
            let health =
                views.find(|view| view["namespace"] == namespace && view["name"] == name).map(|view| &view["health"]);
            health.is_some_and(|health| health["state"] == state && health["cause"] == cause && says(health))
        };
        let on_page = |page: &String| {
            let row = page.split("<tr ").find(|row| row.contains(&format!("{namespace}/{name}\">")));
            let label = if state == "lastGood" { "serving its last good configuration" } else { state };
            row.is_some_and(|row| row.contains(&format!(">{label}<")) && row.contains(words))
        };
        let row = self.table.lines().find(|row| row.starts_with(&format!("{namespace}.{name} ")));
        let series = format!(
            r#"namespace="{namespace}",{}="{name}",state="{state}",cause="{cause}"}} 1"#,
            if is_service { "name" } else { "route" }
        );
        let condition = self.condition(kind, name);
        let checks = [
            (
                "condition",
                kind == "Ingress"
                    || condition
                        .is_some_and(|found| found["reason"] == reason && found["status"] == "False" && says(found)),
            ),
            ("Event", self.warnings(name, &reason).into_iter().any(says)),
            (
                "kubectl get",
                !is_service || row.is_some_and(|row| row.split_whitespace().rev().take(2).eq([cause, &reason])),
            ),
            ("status", self.statuses.iter().all(in_status)),
            ("dashboard", self.pages.iter().all(on_page)),
            ("metrics", self.metrics.iter().any(|metrics| metrics.contains(&series))),
        ];
        checks.into_iter().filter(|(_, agrees)| !agrees).map(|(surface, _)| format!("{name}: {surface}")).collect()
    }
}

fn reason_of(state: &str) -> String {
    state[..1].to_uppercase() + &state[1..]
}

fn alert_of(namespace: &str, [kind, name, state, cause, _]: [&str; 5]) -> (String, usize) {
    let selector = match (kind, state) {
        (_, "lastGood") => format!(r#"alertname="LoadlineBalancerRejected",namespace="{namespace}",name="{name}""#),
        ("Service", _) => format!(
            r#"alertname="LoadlineBalancer{}",namespace="{namespace}",name="{name}",cause="{cause}""#,
            reason_of(state)
        ),
        _ => {
            format!(r#"alertname="LoadlineRouteFailing",route_namespace="{namespace}",route="{name}",cause="{cause}""#)
        }
    };
    (selector, 1)
}

#[test]
fn conditions_events_kubectl_status_metrics_alerts_and_the_dashboard_agree_on_each_way_to_break() {
    let tenant = arrive();
    let (_crds, namespace) = (install_crds(), &tenant.namespace);
    let backends = ["a", "b"].map(|name| Backend::start(name, CLIENT));
    let apply = |is_broken| {
        let objects = objects(backends.each_ref().map(|backend| backend.address), is_broken).into_iter();
        try_apply(&Vec::from_iter(objects.map(|object| object.with("metadata.namespace", json!(namespace))))).unwrap();
    };
    let await_healthy = || {
        let others = || {
            let surfaces = Surfaces::read(&tenant);
            let conditions = CASES.iter().map(|[kind, name, ..]| (*kind, *name)).chain([("Gateway", "edge")]);
            let is_healthy = |kind, name| surfaces.condition(kind, name).is_some_and(|found| found["status"] == "True");
            Vec::from_iter(conditions.filter(|(kind, name)| *kind != "Ingress" && !is_healthy(kind, name)))
        };
        until("healthy objects", others, Vec::is_empty);
    };
    apply(false);
    await_healthy();
    let errors = SocketAddr::new(tenant.await_ready("errors"), PORT);
    let claims = kubectl("get addressclaims -o name").lines().count().to_string();
    let is_counted = |table: &String| {
        table.contains("USED") && table.lines().any(|row| row.split_whitespace().rev().nth(1) == Some(&claims))
    };
    until("the pool's usage", || kubectl("get addresspools"), is_counted);

    let start = Instant::now();
    apply(true);
    let dissenting = || {
        (0..10).for_each(|_| drop(request(&mut connect(errors).unwrap(), "/status/503")));
        let surfaces = Surfaces::read(&tenant);
        Vec::from_iter(CASES.into_iter().flat_map(|case| surfaces.dissenting(namespace, case)))
    };
    until("agreement", dissenting, Vec::is_empty);
    eprintln!("every surface agreed after {:.1?}", start.elapsed());
    let surfaces = Surfaces::read(&tenant);
    assert_eq!(surfaces.condition("Gateway", "edge").unwrap()["reason"], "Failing");
    assert_eq!(tenant.condition("wrong-port", "loadline.io/Ready")["status"], "True");
    let series: Vec<_> =
        NODES.iter().zip(&surfaces.metrics).flat_map(|(node, metrics)| steady(node, metrics)).collect();
    let no_member = (format!(r#"alertname="LoadlineListenerHasNoMember",namespace="{namespace}",name="unready""#), 1);
    assert_firing(&series, &[&CASES.map(|case| alert_of(namespace, case))[..], &[no_member]].concat());

    // A fault that returns has no second Event.
    apply(false);
    request(&mut connect(errors).unwrap(), "/").unwrap();
    await_healthy();
    apply(true);
    until("agreement", dissenting, Vec::is_empty);
    assert_eq!(Surfaces::read(&tenant).warnings("unready", "Failing").len(), 1);
    tenant.kubectl("delete ingress scaled");
}
