//! Gateway API's objects in `check`, `convert`, `status`, the metrics, the dashboard and the log.

use loadline_lab::process::output;
use loadline_lab::wait::until;
use serde_json::{Value, json};

use crate::commands::{check, check_text};
use crate::site::{PORT, Service, Site, documents, loadline};

/// The route's backend is named on line 12.
const BROKEN_ROUTE: &str = "apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  name: broken
spec:
  parentRefs:
    - name: edge
  hostnames:
    - broken.test
  rules:
    - backendRefs:
        - {name: absent, port: 8080}
";

pub fn object(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "gateway.networking.k8s.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

/// The Gateway `edge`.
pub fn gateway(listeners: Value) -> Value {
    object("Gateway", "edge", json!({"gatewayClassName": "loadline", "listeners": listeners}))
}

pub fn http_gateway() -> Value {
    gateway(json!([{"name": "web", "protocol": "HTTP", "port": PORT}]))
}

/// An HTTPRoute of `edge`, for the host `NAME.test`.
pub fn route(name: &str, rules: Value) -> Value {
    let spec = json!({"parentRefs": [{"name": "edge"}], "hostnames": [format!("{name}.test")], "rules": rules});
    object("HTTPRoute", name, spec)
}

pub fn backends(name: &str) -> Value {
    json!([{"name": name, "port": PORT}])
}

/// An HTTPRoute that names a listener that `edge` lacks.
pub fn refused_route(name: &str) -> Value {
    let mut route = route(name, json!([{"backendRefs": backends("app")}]));
    route["spec"]["parentRefs"][0]["sectionName"] = "absent".into();
    route
}

/// A Gateway, the route `shop`, and its backend `app`.
fn shop(site: &Site) -> Vec<Value> {
    let rules = json!([{"name": "api", "matches": [{"path": {"value": "/api"}}], "backendRefs": backends("app")}]);
    [vec![http_gateway(), route("shop", rules)], Service::child("app", &[site.dead_member()]).objects()].concat()
}

fn verdicts(report: &Value) -> Value {
    let objects = report["objects"].as_array().unwrap().iter();
    objects.map(|object| json!([object["kind"], object["name"], object["verdict"]])).collect()
}

fn named<'a>(list: &'a Value, name: &str) -> &'a Value {
    list.as_array().unwrap().iter().find(|entry| entry["name"] == name).unwrap_or_else(|| panic!("no {name} in {list}"))
}

fn await_attached(site: &Site, count: usize) -> Value {
    let has_all = |edge: &Value| edge["gateway"]["attached"].as_array().is_some_and(|all| all.len() == count);
    until("the routes", || site.balancer("edge"), |edge| edge["ready"] == true && has_all(edge))
}

#[test]
fn check_lists_each_object_with_its_verdict_and_the_line_of_its_fault() {
    let grant = json!({
        "from": [{"group": "gateway.networking.k8s.io", "kind": "HTTPRoute", "namespace": "other"}],
        "to": [{"group": "", "kind": "Service"}],
    });
    let objects = [shop(&Site::empty()), vec![object("ReferenceGrant", "grant", grant)]].concat();
    let (code, report) = check(&[], format!("{BROKEN_ROUTE}{}", documents(&objects)));
    let expected = json!([
        ["HTTPRoute", "broken", "reject"],
        ["Gateway", "edge", "accept"],
        ["HTTPRoute", "shop", "accept"],
        ["ReferenceGrant", "grant", "accept"],
    ]);
    assert_eq!((code, verdicts(&report)), (1, expected), "{report:#}");
    let fault = &report["objects"][0]["diagnostics"][0];
    assert_eq!((&fault["file"], &fault["line"]), (&json!("<stdin>"), &json!(12)), "{fault}");
    assert_eq!(report["summary"]["verdicts"], json!({"accept": 3, "warn": 0, "reject": 1}));
}

#[test]
fn check_rejects_a_gateway_whose_listener_has_no_certificate_unless_it_may_assume_one() {
    let tls = json!({"certificateRefs": [{"name": "absent"}]});
    let input = documents(&[gateway(json!([{"name": "secure", "protocol": "HTTPS", "port": 443, "tls": tls}]))]);
    let (code, report) = check(&[], &input);
    assert_eq!((code, verdicts(&report)), (1, json!([["Gateway", "edge", "reject"]])));
    assert_eq!(check(&["--assume-ids"], &input).0, 0);
}

#[test]
fn check_leaves_another_controllers_objects_alone() {
    let mut foreign = http_gateway();
    foreign["spec"]["gatewayClassName"] = "other".into();
    let class = object("GatewayClass", "other", json!({"controllerName": "example.com/gateway"}));
    let input = format!("{BROKEN_ROUTE}{}", documents(&[class, foreign]));
    let (code, report) = check(&["--strict"], &input);
    assert_eq!((code, report["objects"].as_array().unwrap().len()), (0, 3), "{report:#}");
    for object in report["objects"].as_array().unwrap() {
        assert_eq!((&object["dialect"], &object["diagnostics"][0]["code"]), (&Value::Null, &json!("foreign_class")));
    }
    let text = check_text(&[], &input).1.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(text.contains("accept GatewayClass other not Loadline's"), "{text}");
}

#[test]
fn a_strict_check_rejects_a_route_whose_parent_no_file_defines() {
    let input = format!("{BROKEN_ROUTE}{}", documents(&Service::child("absent", &[]).objects()));
    assert_eq!(verdicts(&check(&[], &input).1), json!([["HTTPRoute", "broken", "warn"]]));
    assert_eq!([check(&["--strict"], &input).0, check(&["--strict", "--assume-ids"], BROKEN_ROUTE).0], [1, 0]);
}

#[test]
fn check_counts_a_gateways_address_and_writes_the_pool_that_it_names() {
    let (home, mut gateway) = (tempfile::tempdir().unwrap(), http_gateway());
    gateway["metadata"]["annotations"] = json!({"loadline.io/pool": "front"});
    let path = home.path().join("inventory.yaml");
    let (code, report) = check(&["--write-inventory", path.to_str().unwrap()], documents(&[gateway.clone()]));
    assert_eq!((code, &report["summary"]["addresses"][0]["count"]), (1, &json!(1)), "{report:#}");
    let inventory = std::fs::read_to_string(path).unwrap();
    assert_eq!(check(&[], format!("{inventory}{}", documents(&[gateway]))).0, 0, "{inventory}");
}

#[test]
fn convert_leaves_a_gateway_and_its_routes_as_they_are() {
    let mut gateway = http_gateway();
    gateway["metadata"]["annotations"] = json!({"metallb.io/address-pool": "front"});
    let input = format!("{BROKEN_ROUTE}{}", documents(&[gateway]));
    assert_eq!(output(loadline().args(["convert", "-"]), &input).unwrap(), input);
}

#[test]
fn status_shows_a_gateways_routes_and_a_broken_one_does_not_reject_it() {
    let mut site = Site::empty();
    site.put("shop", &[shop(&site), vec![refused_route("refused")]].concat());
    site.write("broken.yaml", BROKEN_ROUTE);
    site.start();
    let edge = await_attached(&site, 3);
    assert_eq!([&edge["kind"], &edge["verdict"], &edge["listeners"][0]["mode"]], ["Gateway", "accept", "http"]);
    assert_eq!(edge["gateway"]["listeners"][0]["name"], "web");
    let [shop, broken, refused] = ["shop", "broken", "refused"].map(|name| named(&edge["gateway"]["attached"], name));
    assert_eq!([&shop["accepted"], &broken["accepted"], &refused["accepted"]], [true, true, false]);
    let fault = &broken["diagnostics"][0];
    assert!(fault["file"].as_str().unwrap().ends_with("broken.yaml") && fault["line"] == 12, "{fault}");

    let rules = edge["listeners"][0]["rules"].as_array().unwrap();
    let rule = |owner: &str| rules.iter().find(|rule| rule["owner"] == owner).unwrap();
    assert_eq!(rule("HTTPRoute default/shop")["rule"], "api");
    assert_eq!(rule("HTTPRoute default/shop")["shares"][0]["service"], "default/app:8080");
    assert_eq!(rule("HTTPRoute default/broken")["shares"][0]["invalid"], true);

    let text = output(loadline().args(["status", "edge", "--admin", &site.admin().to_string()]), "").unwrap();
    let page = site.get("/balancers/default/edge").unwrap().1;
    for expected in ["HTTPRoute default/shop rule api on web", "path under /api", "invalid backend", "broken.yaml:12"] {
        assert!(text.contains(expected) && page.contains(expected), "{expected}: {text}\n{page}");
    }
    let listed = &site.status()["balancers"][0];
    assert_eq!([&listed["name"], &listed["kind"], &listed["verdict"]], ["edge", "Gateway", "accept"]);
    assert!(listed["gateway"].is_null() && listed["listeners"][0]["rules"] == json!([]), "{listed}");
}

#[test]
fn a_service_of_the_same_name_does_not_hide_a_gateway_or_share_its_series() {
    let mut site = Site::empty();
    site.put("gateway", &[http_gateway()]);
    site.serve(&Service::new("edge", &[]).members(&[site.dead_member()]));
    let kinds = |name: &str| {
        let status: Value = serde_json::from_str(&site.get(&format!("/api/v1/status/{name}")).unwrap().1).unwrap();
        status["balancers"].as_array().unwrap().iter().map(|found| json!([found["kind"], found["name"]])).collect()
    };
    let both = json!([["Service", "edge"], ["Gateway", "edge"]]);
    let answers: [Value; 3] = ["", "default/edge", "default/edge.gateway"].map(kinds);
    assert_eq!(answers, [both.clone(), both, json!([["Gateway", "edge"]])]);
    let metrics = site.get("/metrics").unwrap().1;
    for name in ["edge", "edge.gateway"] {
        let series = format!("loadline_balancer_ready{{namespace=\"default\",name=\"{name}\"}}");
        assert_eq!(metrics.matches(&series).count(), 1, "{metrics}");
    }
    assert!(site.get("/").unwrap().1.contains("href=\"/balancers/default/edge.gateway\""));
}

#[test]
fn a_ports_mode_follows_its_listeners_even_with_no_certificate() {
    let mut site = Site::empty();
    let listeners = json!([
        {"name": "secure", "protocol": "HTTPS", "port": 8443, "hostname": "a.test",
         "tls": {"certificateRefs": [{"name": "absent"}]}},
        {"name": "beside", "protocol": "TLS", "port": 8443, "hostname": "b.test", "tls": {"mode": "Passthrough"}},
        {"name": "through", "protocol": "TLS", "port": 8444, "tls": {"mode": "Passthrough"}},
    ]);
    site.put("gateway", &[gateway(listeners)]);
    site.start();
    let edge = await_attached(&site, 0);
    assert_eq!([&edge["listeners"][0]["mode"], &edge["listeners"][1]["mode"]], ["https", "tls"]);
    let diagnostics = edge["diagnostics"].as_array().unwrap();
    assert!(diagnostics.iter().any(|found| found["severity"] == "error") && edge["verdict"] != "reject", "{edge:#}");
}

#[test]
fn the_dashboard_lists_a_bounded_number_of_routes_with_the_faulty_ones_first() {
    let mut site = Site::empty();
    let routes = (0..300).map(|number| route(&format!("r{number}"), json!([{"backendRefs": backends("app")}])));
    site.put("shop", &[shop(&site), routes.collect(), vec![refused_route("z")]].concat());
    site.start();
    await_attached(&site, 302);
    let page = site.get("/balancers/default/edge").unwrap().1;
    for expected in ["HTTPRoute default/z", "and 202 more, which", "and 271 more rules"] {
        assert!(page.contains(expected), "{expected}: {page}");
    }
}

#[test]
fn a_folder_logs_a_routes_fault_once_with_its_line() {
    let mut site = Site::empty();
    site.put("shop", &shop(&site));
    site.write("broken.yaml", BROKEN_ROUTE);
    site.start();
    until("the fault", || site.process().log(), |log| log.contains("broken.yaml:12: "));
    site.write("broken.yaml", &BROKEN_ROUTE.replace("broken.test", "edited.test"));
    until("the edit", || site.balancer("edge").to_string(), |edge| edge.contains("edited.test"));
    // The log is in order, so a second line for the first fault would come before this one.
    site.put("refused", &[refused_route("refused")]);
    let log = until("the next fault", || site.process().log(), |log| log.contains("refused.yaml:"));
    assert_eq!(log.matches("broken.yaml:12: ").count(), 1, "{log}");
}
