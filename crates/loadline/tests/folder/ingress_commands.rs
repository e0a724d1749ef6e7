//! Ingresses in `check`, `trace`, `status`, the metrics and the dashboard.

use std::net::SocketAddr;

use loadline_lab::process::output;
use loadline_lab::wait::until;
use loadline_model::ingress::{CONTROLLER, NGINX_PREFIX};
use serde_json::{Value, json};

use crate::commands::{check, check_text};
use crate::site::{PORT, Service, Site, documents, loadline};
use crate::trace::trace;

/// The snippet is on line 6.
const REFUSED: &str = "apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: refused
  annotations:
    nginx.ingress.kubernetes.io/configuration-snippet: deny all;
spec:
  ingressClassName: nginx
  rules:
    - host: refused.test
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {service: {name: app, port: {number: 8080}}}}
";
/// The password is `secret`.
const HASH: &str = "{SHA}5en6G6MezRroT3XKqkdPOmY/BfQ=";

/// An Ingress of the class `nginx`, for the host `NAME.test`.
fn ingress(name: &str, keys: &[(&str, &str)]) -> Value {
    let annotations: Value = keys.iter().map(|(key, value)| (format!("{NGINX_PREFIX}{key}"), *value)).collect();
    let backend = json!({"service": {"name": "app", "port": {"number": PORT}}});
    let paths = json!([{"path": "/", "pathType": "Prefix", "backend": backend}]);
    json!({
        "apiVersion": "networking.k8s.io/v1", "kind": "Ingress", "metadata": {"name": name, "annotations": annotations},
        "spec": {"ingressClassName": "nginx", "rules": [{"host": format!("{name}.test"), "http": {"paths": paths}}]},
    })
}

fn with_tls(mut ingress: Value) -> Value {
    ingress["spec"]["tls"] = json!([{"hosts": [ingress["spec"]["rules"][0]["host"]], "secretName": "certificate"}]);
    ingress
}

/// A class of Loadline's that has the name `nginx`, on ports that need no root.
fn class() -> Value {
    let ports = json!({"loadline.io/http-port": "8080", "loadline.io/https-port": "8443"});
    json!({
        "apiVersion": "networking.k8s.io/v1", "kind": "IngressClass",
        "metadata": {"name": "nginx", "annotations": ports}, "spec": {"controller": CONTROLLER},
    })
}

fn with_app(objects: &[Value]) -> Vec<Value> {
    [objects, &Service::child("app", &[SocketAddr::from(([192, 0, 2, 7], 3000))]).objects()].concat()
}

/// An Ingress with a password and limits, and its Secret.
fn guarded() -> Vec<Value> {
    let secret = json!({
        "apiVersion": "v1", "kind": "Secret", "metadata": {"name": "users"}, "type": "Opaque",
        "stringData": {"auth": format!("ada:{HASH}\n")},
    });
    vec![ingress("guarded", &[("auth-type", "basic"), ("auth-secret", "users"), ("limit-rps", "5")]), secret]
}

fn last_line(text: &str) -> String {
    text.lines().last().unwrap().split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
fn check_says_how_each_ingress_of_an_export_is_served_and_ends_with_a_count() {
    let items = with_app(&[ingress("plain", &[]), ingress("mirrored", &[("mirror-target", "http://a.test/")])]);
    let input = format!("{REFUSED}{}", documents(&[json!({"apiVersion": "v1", "kind": "List", "items": items})]));
    let (code, report) = check(&[], &input);
    let objects = report["objects"].as_array().unwrap().iter();
    let states: Value = objects.map(|object| json!([object["name"], object["dialect"], object["state"]])).collect();
    let expected = json!([
        ["refused", "ingress-nginx", "refused"],
        ["plain", "ingress-nginx", "unchanged"],
        ["mirrored", "ingress-nginx", "withDifferences"],
    ]);
    assert_eq!((code, states), (1, expected), "{report:#}");
    let fault = &report["objects"][0]["diagnostics"][0];
    assert_eq!(json!([fault["code"], fault["file"], fault["line"]]), json!(["refused_key", "<stdin>", 6]));
    assert_eq!(report["summary"]["addresses"][0]["count"], 1);
    let text = check_text(&[], &input).1;
    assert!(text.contains("--ingress-class nginx"), "{text}");
    assert_eq!(last_line(&text), "Ingresses 1 served unchanged, 1 with differences, 1 refused");
}

#[test]
fn check_assumes_the_class_nginx_only_if_nothing_says_whose_it_is() {
    let outcome = |flags: &[&str], objects: &[Value]| {
        let report = check(flags, documents(&with_app(&[&[ingress("plain", &[])], objects].concat()))).1;
        let is_noted = report["problems"].as_array().unwrap().iter().any(|note| note["code"] == "assumed_class");
        (report["objects"][0]["dialect"] == "ingress-nginx", is_noted)
    };
    assert_eq!(outcome(&[], &[]), (true, true));
    assert_eq!(outcome(&[], &[class()]), (true, false));
    assert_eq!(outcome(&["--ingress-class", "nginx"], &[]), (true, false));
    assert_eq!(outcome(&["--ingress-class", "other"], &[]), (false, false));
}

#[test]
fn check_shows_the_faults_of_an_assumed_classs_config_map_or_says_that_it_has_read_none() {
    let problems = |name: &str, entry: &str| {
        let metadata = format!("metadata: {{name: {name}, namespace: ingress-nginx}}");
        let config_map = format!("apiVersion: v1\nkind: ConfigMap\n{metadata}\ndata:\n  {entry}\n");
        let report = check(&["--assume-ids"], format!("{config_map}---\n{}\n", ingress("plain", &[]))).1;
        let found = report["problems"].as_array().unwrap().iter().filter(|found| found["severity"] != "note");
        found.map(|found| json!([found["code"], found["file"], found["line"]])).collect::<Value>()
    };
    assert_eq!(problems("ingress-nginx-controller", "http-snippet: x;"), json!([["refused_key", "<stdin>", 5]]));
    assert_eq!(problems("ingress-nginx-controller", "use-gzip: 'true'"), json!([["unserved_key", "<stdin>", 5]]));
    assert_eq!(problems("other", "http-snippet: x;"), json!([["config_map_not_read", null, null]]));
}

#[test]
fn check_promises_503_only_for_a_faulty_ingress_whose_rules_can_be_read() {
    let unquoted = REFUSED.replace("configuration-snippet: deny all;", "limit-rps: 5");
    let outcome = |input: &str| {
        let (code, report) = check(&["--assume-ids"], input);
        let ingress = &report["objects"][0];
        json!([code, ingress["state"], ingress["diagnostics"][0]["line"]])
    };
    assert_eq!(outcome(&unquoted), json!([1, "refused", 6]));
    assert_eq!(outcome(&unquoted.replace("- host:", "- hots:")), json!([1, "unreadable", 6]));
    assert_eq!(outcome(&unquoted.replace("Name: nginx", "Name: other")), json!([1, null, 6]));
}

#[test]
fn check_points_to_assume_ids_where_secrets_are_missing() {
    let input = documents(&with_app(&[with_tls(guarded().remove(0))]));
    let (code, text) = check_text(&[], &input);
    assert!(
        code == 1 && text.contains("default/certificate, default/users not among the files; --assume-ids"),
        "{text}"
    );
    let (code, text) = check_text(&["--assume-ids"], &input);
    assert!(code == 0 && !text.contains("--assume-ids"), "{text}");
    assert_eq!(check(&[], documents(&with_app(&guarded()))).1["summary"]["ingresses"]["missingSecrets"], json!([]));
}

#[test]
fn trace_runs_rewrites_and_redirects_and_notes_the_class_that_it_assumes() {
    let objects = with_app(&[ingress("moved", &[("rewrite-target", "/new")]), with_tls(ingress("secure", &[]))]);
    let (code, moved) = trace(&objects, &["http://moved.test/old?a=1", "--balancer", "nginx"]);
    assert_eq!(json!([code, moved["kind"], moved["outcome"]["target"]]), json!([0, "IngressClass", "/new?a=1"]));
    assert!(moved["notes"].to_string().contains("--ingress-class nginx"), "{moved:#}");
    assert_eq!(trace(&objects, &["http://secure.test/"]).1["outcome"]["status"], 308);
    let (code, unknown) = trace(&objects, &["http://unknown.test/"]);
    assert_eq!(json!([code, unknown["outcome"]["status"]]), json!([1, 404]), "{unknown:#}");
}

#[test]
fn trace_shows_a_deny_list_as_written_and_no_other_hosts_rule_after_a_match() {
    let objects = with_app(&[ingress("closed", &[("denylist-source-range", "192.0.2.0/24")]), ingress("other", &[])]);
    let traced = trace(&objects, &["http://closed.test/"]).1;
    assert!(traced["route"]["filters"].to_string().contains("source (anyone but 192.0.2.0/24)"), "{traced:#}");
    assert_eq!(traced["misses"], json!([]), "{traced:#}");
}

#[test]
fn trace_serves_any_host_on_a_self_signed_connection_but_one_that_passes_through() {
    let mut class = class();
    class["metadata"]["annotations"] = json!({"loadline.io/ssl-passthrough": "true"});
    let objects = with_app(&[class, ingress("plain", &[]), ingress("raw", &[("ssl-passthrough", "true")])]);
    let plain = trace(&objects, &["https://plain.test/", "--sni", "other.test"]).1;
    assert!(plain["outcome"]["action"] == "forward" && plain["notes"].to_string().contains("self-signed"), "{plain:#}");
    assert_eq!(trace(&objects, &["https://raw.test/"]).1["outcome"]["action"], "relay");
    assert_eq!(trace(&objects, &["https://raw.test/", "--sni", "plain.test"]).1["outcome"]["status"], 421);
}

#[test]
fn trace_describes_the_guards_that_it_cannot_run_and_shows_no_hash() {
    let traced = trace(&with_app(&guarded()), &["http://guarded.test/", "-H", "Authorization: Basic YTpi"]).1;
    assert_eq!(traced["outcome"]["action"], "forward", "{traced:#}");
    for expected in ["body of at most 1048576 bytes", "5 requests in 1 s", "admit by password (1 user)"] {
        assert!(traced["route"]["filters"].to_string().contains(expected), "{expected}: {traced:#}");
    }
    assert!(traced["notes"].to_string().contains("passes the body limit, the rate limit and the access rule"));
    assert!(!traced.to_string().contains(HASH) && !traced["outcome"].to_string().contains("authorization"));
}

#[test]
fn status_finds_a_class_by_its_name_and_a_refused_ingress_does_not_reject_it() {
    let mut site = Site::empty();
    site.put("shop", &[vec![class()], guarded(), Service::child("app", &[site.dead_member()]).objects()].concat());
    site.write("refused.yaml", REFUSED);
    site.start();
    let has_both = |class: &Value| class["ingresses"].as_array().is_some_and(|all| all.len() == 2);
    let class = until("the Ingresses", || site.balancer("nginx"), |class| class["ready"] == true && has_both(class));
    assert_eq!([&class["ingresses"][0]["state"], &class["ingresses"][1]["state"]], ["unchanged", "refused"]);
    let rules = class["listeners"][0]["rules"].as_array().unwrap();
    assert!(rules.iter().any(|rule| rule["owner"] == "Ingress default/refused" && rule["localStatus"] == 503));

    let text = output(loadline().args(["status", "nginx", "--admin", &site.admin().to_string()]), "").unwrap();
    let page = site.get("/balancers/_shared/nginx").unwrap().1;
    for expected in ["IngressClass", "Ingress default/guarded", "paths answer 503", "refused.yaml:6", "by password"] {
        assert!(text.contains(expected) && page.contains(expected), "{expected}: {text}\n{page}");
    }
    assert!([text, page, class.to_string()].iter().all(|shown| !shown.contains("5en6G6Mez")));

    let listed = &site.status()["balancers"][0];
    assert_eq!([&listed["name"], &listed["kind"]], ["nginx", "IngressClass"]);
    assert!(listed["verdict"] != "reject" && listed["ingresses"].is_null(), "{listed}");
    let metrics = site.get("/metrics").unwrap().1;
    assert!(metrics.contains("loadline_balancer_ready{namespace=\"_shared\",name=\"nginx\"} 1"), "{metrics}");
}
