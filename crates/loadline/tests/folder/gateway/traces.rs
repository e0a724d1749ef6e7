//! What a trace says of a Gateway's routes, beyond which one wins.

use loadline_lab::gateway::{
    EDGE, Edit, all_to, gateway, http_gateway, http_route, listener, match_to, named, object, prefix_to, route, service,
};
use serde_json::{Value, json};

use crate::site::{PORT, documents};
use crate::trace::{run, trace};

fn text(objects: &[Value], url: &str) -> String {
    run(&[url, "-f", "-"], &documents(&[objects, &service("app", &[])].concat())).1
}

fn missed(trace: &Value, field: &str) -> Vec<Value> {
    trace["misses"].as_array().unwrap().iter().map(|miss| miss[field].clone()).collect()
}

#[test]
fn a_trace_shows_timeouts_retries_and_tls_to_the_backend() {
    let rule = all_to("app")
        .with("timeouts", json!({"request": "10s", "backendRequest": "500ms"}))
        .with("retry", json!({"codes": [503], "attempts": 2}));
    let targets = json!([{"group": "", "kind": "Service", "name": "app"}]);
    let validation = json!({"wellKnownCACertificates": "System", "hostname": "app.internal"});
    let policy = object("BackendTLSPolicy", "app", json!({"targetRefs": targets, "validation": validation}));
    let text = text(&[http_gateway(), http_route("shop", "", &[rule]), policy], "http://shop.test:8080/");
    for line in [
        "Timeouts  10 s for the request, 500 ms for each try",
        "Retries   up to 2, 25 ms apart, after 503 or a try's timeout or a failed connection",
        "TLS for app.internal, verified by the machine's CAs",
    ] {
        assert!(text.contains(line), "{line}: {text}");
    }
}

#[test]
fn after_a_match_only_three_near_misses_are_listed() {
    let by_method = |method| match_to(json!({"path": {"value": "/api"}, "method": method}), "app");
    let mut rules = ["/api", "/admin", "/api/v2"].map(|prefix| prefix_to(prefix, "app")).to_vec();
    let traced = |rules: &[Value], url| trace(&[http_gateway(), http_route("shop", "", rules)], &[url]).1;
    assert_eq!(missed(&traced(&rules, "http://a.test:8080/api"), "rule"), ["2"]);
    assert_eq!(missed(&traced(&rules, "http://a.test:8080/other"), "rule").len(), 3);
    rules.extend(["POST", "PUT", "PATCH"].map(by_method));
    let found = traced(&rules, "http://a.test:8080/api");
    assert_eq!(json!([missed(&found, "rule"), found["moreMisses"]]), json!([["3", "4", "5"], 1]));
}

#[test]
fn the_match_of_a_connections_route_says_no_more_than_it_must() {
    let through = listener("tls", "TLS", 443, "db.test").with("tls.mode", json!("Passthrough"));
    let objects = [
        gateway(&[listener("tcp", "TCP", 53, ""), through]),
        route("TCPRoute", "tcp", "", &[all_to("app")]),
        route("TLSRoute", "tls", "db.test", &[all_to("app")]),
    ];
    for (url, line) in [("tcp://a.test:53", "Match     everything\n"), ("tls://db.test", "Match     sni db.test\n")] {
        let text = text(&objects, url);
        assert!(text.contains(line), "{line}: {text}");
    }
}

#[test]
fn a_route_whose_parent_is_missing_is_a_miss_for_its_host() {
    let child =
        |name, hostname, parent| http_route(name, hostname, &[all_to("app")]).with("spec.parentRefs", json!([parent]));
    let set = json!({"parentRef": named("egde"), "listeners": [listener("web", "HTTP", PORT, "")]});
    let objects = [
        child("direct", "shop.test", named("egde")),
        child("elsewhere", "blog.test", named("egde")),
        child("indirect", "shop.test", json!({"kind": "ListenerSet", "name": "team"})),
        object("ListenerSet", "team", set),
        http_gateway(),
    ];
    let (_, found) = trace(&objects, &["http://shop.test:8080/"]);
    assert_eq!(missed(&found, "name"), ["direct", "indirect"], "{found:#}");
    assert!(missed(&found, "why").iter().all(|why| why.to_string().contains("Gateway default/egde")), "{found:#}");

    let misspelt = [http_gateway().with("spec.gatewayClassName", json!("loadlin")), child("shop", "", named(EDGE))];
    let text = text(&misspelt, "http://shop.test:8080/");
    assert!(text.contains("HTTPRoute default/shop would, but") && text.contains("\"loadlin\""), "{text}");
}
