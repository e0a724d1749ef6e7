use std::io::Read;
use std::net::{SocketAddr, TcpListener};

use loadline_lab::backend::Backend;
use loadline_lab::client::{ask, connect, counts, request, send, spread, tally, who};
use loadline_lab::load::Load;
use loadline_lab::pki::Authority;
use loadline_lab::wait::{until, until_equal};
use macro_rules_attribute::apply;
use serde_json::{Value, json};

use crate::commands::check;
use crate::parser::http_test;
use crate::site::{MANAGED, PORT, Service, Site, documents};

pub fn to(service: &str) -> Value {
    json!([{"service": service, "weight": 1}])
}

fn split(blue: u32, green: u32) -> String {
    json!([{"service": "blue", "weight": blue}, {"service": "green", "weight": green}]).to_string()
}

/// `own`, and the children `blue` and `green`.
pub fn three(site: &Site) -> [Backend; 3] {
    let backends = ["own", "blue", "green"].map(|name| site.backend(name));
    site.apply(&Service::child("blue", &[backends[1].address]));
    site.apply(&Service::child("green", &[backends[2].address]));
    backends
}

pub fn who_for(web: SocketAddr, host: &str, path: &str) -> String {
    let reply = send(&mut connect(web).unwrap(), &format!("GET {path} HTTP/1.1\r\nHost: {host}\r\n\r\n")).unwrap();
    reply.body.split(' ').next().unwrap().into()
}

#[apply(http_test)]
fn rules_route_by_host_and_path_in_their_order() {
    let mut site = Site::empty();
    let [parent, _blue, _green] = three(&site);
    let rules = json!([
        {"port": PORT, "match": "host", "value": "own.test"},
        {"port": PORT, "match": "path", "value": "/api", "backends": to("green")},
        {"port": PORT, "match": "host", "value": "*.own.test"},
    ]);
    let service =
        Service::new("web", &[("protocol", "http"), ("rules", &rules.to_string()), ("split", &to("blue").to_string())]);
    let web = site.serve(&service.members(&[parent.address]));
    let asked = [("OWN.test:8080", "/api"), ("a.own.test", "/apiary"), ("a.own.test", "/"), ("other.test", "/x/api")];
    assert_eq!(asked.map(|(host, path)| who_for(web, host, path)), ["own", "green", "own", "blue"]);
    assert_eq!(site.listener("web")["routes"][1], "path /api goes to default/green (1)");
}

#[apply(http_test)]
fn sni_routes_a_tcp_port_without_decrypting_and_adds_certificates_to_a_terminating_one() {
    let (mut site, ca) = (Site::empty(), Authority::default());
    let [parent, blue] =
        ["own", "blue"].map(|name| Backend::start_tls(name, site.ip(250), &ca.issue(&format!("{name}.test"))));
    site.apply(&Service::child("blue", &[blue.address]));
    let rules = json!([{"port": PORT, "match": "sni", "value": "blue.test", "backends": to("blue")}]).to_string();
    let web = site.serve(&Service::managed("web", &[("routing-rules", &rules)]).members(&[parent.address]));
    let through = |web, name| ask(&mut ca.client().connect(web, name).unwrap()).unwrap();
    assert_eq!([through(web, "blue.test"), through(web, "own.test")], ["blue", "own"]);

    let greeter = TcpListener::bind((site.ip(250), 0)).unwrap();
    let mail = site.serve(
        &Service::new("mail", &[("rules", &rules), ("probe", "none")]).members(&[greeter.local_addr().unwrap()]),
    );
    let mut silent = connect(mail).unwrap();
    drop(greeter.accept().unwrap());
    assert_eq!(silent.read(&mut [0]).unwrap(), 0, "a client that says nothing takes the default route");

    let (plain, green) = (site.backend("plain"), site.backend("green"));
    site.apply(&Service::child("green", &[green.address]));
    site.put("secrets", &[ca.issue("own.test").secret("own", ""), ca.issue("green.test").secret("green", "cert-7")]);
    let rules = json!([{"port": PORT, "match": "sni", "value": "green.test", "certificate_id": "cert-7", "backends": to("green")}]).to_string();
    let keys =
        [("backend-protocol", "http"), ("ssl-mode", "secret"), ("ssl-secret-name", "own"), ("routing-rules", &rules)];
    let secure = site.serve(&Service::managed("secure", &keys).members(&[plain.address]));
    assert_eq!([through(secure, "green.test"), through(secure, "own.test")], ["green", "plain"]);
}

#[apply(http_test)]
fn managed_rules_outlive_their_key_until_they_are_replaced_or_cleared() {
    let mut site = Site::empty();
    let [parent, _blue, _green] = three(&site);
    let rule = |port, service| json!({"port": port, "match": "path", "value": "/", "backends": to(service)});
    let service = |rules: &str| {
        Service::managed("web", &[("backend-protocol", "http"), ("routing-rules", rules)])
            .ports(&[8080, 8081])
            .members(&[parent.address])
    };
    let ip = site.serve(&service(&json!([rule(8080, "blue"), rule(8081, "blue")]).to_string())).ip();
    let answers = || [8080, 8081].map(|port| who(SocketAddr::new(ip, port)).unwrap());
    assert_eq!(answers(), ["blue", "blue"]);
    site.apply(&service(&json!([rule(8081, "green")]).to_string()));
    until_equal(answers, ["blue", "green"]);
    site.apply(&service(""));
    let retained = || site.await_diagnostic("web", "retained_rules")["message"].as_str().unwrap().to_owned();
    until("both rules named", retained, |message| message.contains("path / on port 8080, path / on port 8081"));
    site.start();
    site.address_of("web");
    assert_eq!(answers(), ["blue", "green"]);
    site.apply(&service("[]"));
    until_equal(answers, ["own", "own"]);
}

#[apply(http_test)]
fn a_split_is_by_request_whatever_the_pod_counts() {
    let mut site = Site::empty();
    let [parent, _blue, green] = three(&site);
    let more = [(); 2].map(|()| site.backend("green"));
    site.apply(&Service::child("green", &[green.address, more[0].address, more[1].address]));
    let embedded = json!([{"port": PORT, "match": "path", "value": "/canary", "backends": [{"service": "web", "weight": 95}, {"service": "green", "weight": 5}]}]);
    let keys =
        [("backend-protocol", "http"), ("traffic-split", &split(80, 20)), ("routing-rules", &embedded.to_string())];
    let web = site.serve(&Service::managed("web", &keys).members(&[parent.address]));
    let mut client = connect(web).unwrap();
    assert_eq!(tally((0..10_000).map(|_| ask(&mut client).unwrap())), counts([("blue", 8000), ("green", 2000)]));
    assert_eq!(tally((0..100).map(|_| who_for(web, "a", "/canary"))), counts([("own", 95), ("green", 5)]));
}

#[apply(http_test)]
fn a_blue_green_flip_under_load_fails_no_request() {
    let mut site = Site::empty();
    let [parent, _blue, _green] = three(&site);
    let service = |split: &str| {
        Service::managed("web", &[("backend-protocol", "http"), ("traffic-split", split)]).members(&[parent.address])
    };
    let web = site.serve(&service(&split(100, 0)));
    let mut held = connect(web).unwrap();
    let loads = [Load::start(move || who(web)), Load::start(move || ask(&mut held))];
    for (split, only) in
        [(split(0, 100), "green"), (split(100, 0), "blue"), ("[]".into(), "own"), (split(0, 1), "green")]
    {
        site.apply(&service(&split));
        until_equal(|| spread(web, 10), counts([(only, 10)]));
    }
    site.apply(&service(&to("typo").to_string()));
    site.await_diagnostic("web", "unresolved_service");
    assert_eq!(who(web).unwrap(), "green", "with no usable child, the last split stays");
    loads.into_iter().for_each(Load::assert_no_failure);
    site.apply(&service(&split(0, 0)));
    until_equal(|| request(&mut connect(web).unwrap(), "/").unwrap().0, 503);
}

#[test]
fn on_tcp_a_split_is_by_connection_and_weight_zero_drains() {
    let mut site = Site::empty();
    let [parent, _blue, _green] = three(&site);
    let service =
        |split: &str| Service::new("web", &[("split", split), ("drain-timeout", "0")]).members(&[parent.address]);
    let web = site.serve(&service(&split(1, 0)));
    let mut held = connect(web).unwrap();
    assert_eq!(ask(&mut held).unwrap(), "blue");
    site.apply(&service(&split(3, 1)));
    until_equal(|| spread(web, 40), counts([("blue", 30), ("green", 10)]));
    site.apply(&service(
        r#"[{"service": "blue", "weight": 0}, {"service": "green", "weight": 9}, {"service": "absent", "weight": 1}]"#,
    ));
    assert!(site.await_diagnostic("web", "unresolved_service")["message"].as_str().unwrap().contains("default/absent"));
    assert_eq!((spread(web, 10), ask(&mut held).unwrap()), (counts([("green", 10)]), "blue".into()));
}

#[test]
fn each_bad_field_of_a_rule_or_a_child_is_refused_by_name() {
    let complaint = |flags: &[&str], key: &str, value: Value| {
        let service = Service::managed("web", &[("backend-protocol", "http"), (key, &value.to_string())]);
        let diagnostic = check(flags, documents(&service.objects())).1["objects"][0]["diagnostics"][0].clone();
        assert_eq!(diagnostic["key"], format!("{MANAGED}{key}"));
        format!("{} {}", diagnostic["severity"].as_str().unwrap(), diagnostic["message"].as_str().unwrap())
    };
    let with = |mut base: Value, field: &str, value: &Value| {
        base[field] = value.clone();
        base.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        json!([base])
    };
    let rule = json!({"port": PORT, "match": "sni", "value": "a.test", "ssl_domain": "a.test"});
    for (field, value, words) in [
        ("port", json!(81), "no such TCP port"),
        ("port", Value::Null, "missing field `port`"),
        ("match", json!("header"), "sni, host or path"),
        ("match", json!("host"), "only a rule that matches sni"),
        ("value", json!("a b"), "a host name"),
        ("ssl_domain", json!("*.a.test"), "a domain name"),
        ("certificate_id", json!("cert-1"), "both ssl_domain and certificate_id"),
        ("backends", json!("blue"), "invalid type"),
        ("weigth", json!(1), "unknown field `weigth`"),
    ] {
        let said = complaint(&[], "routing-rules", with(rule.clone(), field, &value));
        assert!(said.starts_with("error") && said.contains(words), "{said}");
    }
    let said = complaint(&[], "routing-rules", json!([{"port": PORT, "match": "segments", "value": "/api"}]));
    assert!(said.starts_with("error") && said.contains("only loadline.io/rules takes"), "{said}");
    let child = json!({"service": "blue", "weight": 1});
    for (field, value, words) in [
        ("service", json!(""), "not the name of a Service"),
        ("namespace", json!("other"), "loadline.io/allow-splits-from"),
        ("weight", json!(1001), "0 to 1000"),
        ("weight", Value::Null, "missing field `weight`"),
    ] {
        let children = with(child.clone(), field, &value);
        let embedded = json!([{"port": PORT, "match": "path", "value": "/", "backends": children}]);
        for said in [complaint(&[], "traffic-split", children), complaint(&[], "routing-rules", embedded)] {
            assert!(said.starts_with("error") && said.contains(words), "{said}");
        }
    }
    let allowed = complaint(&["--cross-namespace-splits"], "traffic-split", with(child, "namespace", &json!("other")));
    assert!(allowed.starts_with("warning") && allowed.contains("other/blue"), "{allowed}");
}

#[apply(http_test)]
fn a_child_of_another_namespace_serves_once_the_operator_allows_it() {
    let mut site = Site::empty();
    let far = site.backend("far");
    let mut objects = Service::child("far", &[far.address]).objects();
    objects.iter_mut().for_each(|object| object["metadata"]["namespace"] = "other".into());
    site.put("far", &objects);
    let child = json!([{"service": "far", "namespace": "other", "weight": 1}]);
    let rules = json!([{"port": PORT, "match": "path", "value": "/rule", "backends": child}]);
    site.apply(&Service::managed(
        "web",
        &[("backend-protocol", "http"), ("traffic-split", &child.to_string()), ("routing-rules", &rules.to_string())],
    ));
    site.start_with(site.command().arg("--cross-namespace-splits"));
    assert_eq!(["/", "/rule"].map(|path| who_for(site.address_of("web"), "a", path)), ["far"; 2]);
}
