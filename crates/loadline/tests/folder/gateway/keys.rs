//! A Gateway as a balancer like any other: its native keys, its address and its status.

use loadline_lab::client::{connect, counts, tally, who, who_from};
use loadline_lab::gateway::{EDGE, Edit, all_to, http_gateway, http_route, object, prefix_to};
use loadline_lab::process::output;
use loadline_lab::wait::{until, until_equal};
use macro_rules_attribute::apply;
use serde_json::{Value, json};

use super::{assert_outcomes, exchange, fetch, member, outcome, serve};
use crate::parser::http_test;
use crate::site::{PORT, Service, Site, loadline};

#[apply(http_test)]
fn a_gateways_keys_limit_its_clients_and_log_its_requests() {
    let mut site = Site::empty();
    let app = member(&site, "app");
    site.put("route", &[http_route("shop", "", &[all_to("app")])]);
    let clients = [site.ip(201), site.ip(202)];
    let web = serve(&mut site, &[http_gateway().with_key("source-ranges", &format!("{}/32", clients[0]))]);
    let admitted = || clients.map(|client| who_from(client, web).is_ok());
    assert_eq!(admitted(), [true, false]);

    site.put("gateway", &[http_gateway().with_key("access-log", "true")]);
    until_equal(admitted, [true, true]);
    assert_outcomes(web, &[("PUT shop.test/logged", "app")]);
    let find = || {
        let log = site.process().log();
        log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok()).find(|line| line["path"] == "/logged")
    };
    let line = until("a line in the access log", find, Option::is_some).unwrap();
    let fields = ["listener", "member", "method", "host", "status"].map(|field| &line[field]);
    assert_eq!(json!(fields), json!([web, app.address, "PUT", "shop.test", 200]), "{line}");
}

#[apply(http_test)]
fn a_services_keys_probe_its_members_and_keep_a_client_with_one() {
    let mut site = Site::empty();
    let [well, sick] = ["well", "sick"].map(|name| site.backend(name));
    sick.set_healthy(false);
    let service = |name| Service::child(name, &[well.address, sick.address]);
    let probe = [("probe", "http"), ("probe-path", "/healthz"), ("probe-unhealthy-threshold", "1")];
    site.apply(&service("probed").keys("loadline.io/", &probe));
    site.apply(&service("sticky").key("sticky-cookie", "insert"));
    site.apply(&service("plain"));
    let rules = ["probed", "sticky", "plain"].map(|name| prefix_to(&format!("/{name}"), name));
    let web = serve(&mut site, &[http_gateway(), http_route("shop", "", &rules)]);
    let mut client = connect(web).unwrap();
    let mut shares = |request: &str| tally((0..10).map(|_| outcome(&exchange(&mut client, request, ""))));

    until("a probe of the sick member", || sick.probes(), |probes| !probes.is_empty());
    assert_eq!(shares("GET shop.test/probed"), counts([("well", 10)]));
    assert_eq!(shares("GET shop.test/plain"), counts([("well", 5), ("sick", 5)]));
    assert_eq!(fetch(web, "GET shop.test/plain").header("set-cookie"), None);

    let first = fetch(web, "GET shop.test/sticky");
    let Some(line) = first.header("set-cookie") else { panic!("no cookie was set: {first:?}") };
    let cookie = line.split(';').next().unwrap();
    assert_eq!(shares(&format!("GET shop.test/sticky | Cookie: {cookie}")), counts([(&outcome(&first), 10)]));
}

/// A Gateway whose routes don't matter.
fn other_gateway(name: &str) -> Value {
    http_gateway().with("metadata.name", name.into())
}

#[apply(http_test)]
fn a_restart_keeps_a_gateways_address_though_a_lower_one_has_become_free() {
    let mut site = Site::empty();
    member(&site, "app");
    site.put("early", &[other_gateway("early")]);
    site.start();
    assert_eq!(site.address_of("early").ip(), site.ip(1));
    site.put("gateway", &[http_gateway(), http_route("shop", "", &[all_to("app")])]);
    let web = site.address_of(EDGE);
    assert_eq!(web, (site.ip(2), PORT).into());

    site.kill();
    site.remove("early");
    site.start();
    assert_eq!((site.address_of(EDGE), who(web).unwrap()), (web, "app".into()));
}

#[test]
fn status_lists_the_gateways_of_loadlines_classes_with_the_addresses_that_they_ask_for() {
    let mut site = Site::empty();
    let of_class = |name: &str| other_gateway(name).with("spec.gatewayClassName", name.into());
    let objects = [
        http_gateway().with("spec.addresses", json!([{"type": "IPAddress", "value": site.ip(42)}])),
        other_gateway("inner").with_key("scope", "private"),
        object("GatewayClass", "ours", json!({"controllerName": "loadline.io/gateway"})),
        object("GatewayClass", "theirs", json!({"controllerName": "example.com/other"})),
        of_class("ours"),
        of_class("theirs"),
        of_class("undeclared"),
    ];
    serve(&mut site, &objects);
    let listed = || {
        let printed = output(loadline().args(["status", "--output=json", &format!("--admin={}", site.admin())]), "");
        let status: Value = serde_json::from_str(&printed.unwrap()).unwrap();
        let row =
            |balancer: &Value| json!(["name", "namespace", "kind", "ready", "addresses"].map(|key| &balancer[key]));
        let mut rows: Vec<Value> = status["balancers"].as_array().unwrap().iter().map(row).collect();
        rows.sort_by_key(Value::to_string);
        rows
    };
    let row = |(name, last)| json!([name, "default", "Gateway", true, [site.ip(last)]]);
    until_equal(listed, [(EDGE, 42), ("inner", 100), ("ours", 1)].map(row));
}
