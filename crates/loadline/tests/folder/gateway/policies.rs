//! RoutePolicy, and the guard keys of a Gateway.

use loadline_lab::gateway::{EDGE, Edit, all_to, filter, gateway, http_gateway, http_route, listener, prefix_to};
use loadline_lab::recorder::Recorder;
use macro_rules_attribute::apply;
use serde_json::{Value, json};

use super::{assert_outcomes, await_outcome, fetch, member, put_service, serve};
use crate::commands::check;
use crate::parser::http_test;
use crate::request_guards::{AS_ANN, HASH, judge, users};
use crate::site::{PORT, Site, documents, inventory};

/// `target` is a kind, a name and perhaps a section.
fn policy(name: &str, target: &[&str], spec: Value) -> Value {
    let target: Value = ["kind", "name", "sectionName"].into_iter().zip(target.iter().copied()).collect();
    inventory("RoutePolicy", name, spec.with("targetRefs", json!([target])))
}

fn password() -> Value {
    json!({"basicAuth": {"secret": "users"}})
}

fn ann() -> Value {
    users(json!({"auth": format!("ann:{HASH}")}))
}

fn shop() -> Value {
    http_route("shop", "shop.test", &[all_to("app"), prefix_to("/admin", "app").with("name", "admin".into())])
}

fn headers(name: &str, value: &str) -> Value {
    json!({"set": [{"name": name, "value": value}]})
}

#[apply(http_test)]
fn a_policy_guards_one_rule_and_one_that_cannot_be_served_closes_what_it_may_mean() {
    let mut site = Site::empty();
    member(&site, "app");
    let on_rule = |rule| policy("staff", &["HTTPRoute", "shop", rule], password());
    site.put("policy", &[on_rule("admin"), ann()]);
    let web = serve(&mut site, &[http_gateway(), shop(), http_route("blog", "blog.test", &[all_to("app")])]);
    let as_ann = format!("GET shop.test/admin | {AS_ANN}");
    assert_outcomes(web, &[("GET shop.test/", "app"), ("GET shop.test/x/../admin", "401"), (&as_ann, "app")]);

    site.put("policy", &[on_rule("admin")]);
    await_outcome(web, &as_ann, "503");
    assert_outcomes(web, &[("GET shop.test/", "app")]);
    site.put("policy", &[on_rule("amdin"), ann()]);
    await_outcome(web, "GET shop.test/", "503");
    assert_outcomes(web, &[(&as_ann, "503"), ("GET blog.test/", "app")]);
}

#[apply(http_test)]
fn a_routes_policy_lifts_neither_a_guard_nor_a_header_of_the_gateways() {
    let mut site = Site::empty();
    let app = member(&site, "app");
    let listeners = [listener("open", "HTTP", PORT, "shop.test"), listener("office", "HTTP", PORT, "office.test")];
    let operators = json!({"requestHeaders": headers("x-by", "operator"), "responseHeaders": headers("x-edge", "1")});
    let teams = json!({"trustedProxies": ["0.0.0.0/0"], "allow": ["192.0.2.0/24"]});
    let objects = [
        gateway(&listeners),
        http_route("shop", "", &[all_to("app")]),
        policy("all", &["Gateway", EDGE], operators),
        policy("office", &["Gateway", EDGE, "office"], json!({"allow": ["192.0.2.0/24"]})),
        policy("team", &["HTTPRoute", "shop"], teams.with("requestHeaders", headers("x-by", "team"))),
    ];
    let web = serve(&mut site, &objects);
    let stated = |host| format!("GET {host}/ | X-Forwarded-For: 192.0.2.7");
    assert_outcomes(web, &[(&stated("shop.test"), "app"), (&stated("office.test"), "403")]);
    assert_eq!(app.last().values("x-by"), ["operator"]);
    let refused = fetch(web, "GET shop.test/");
    assert_eq!((refused.status, refused.header("x-edge")), (403, Some("1")));
}

#[apply(http_test)]
fn a_gateways_key_asks_a_server_about_all_but_preflight_requests() {
    let mut site = Site::empty();
    let app = member(&site, "app");
    let login = Recorder::start_scripted("login", site.ip(250), judge);
    put_service(&site, "auth/login", &[login.address]);
    let cors = filter("CORS", json!({"allowOrigins": ["https://page.test"], "allowMethods": ["PUT"]}));
    let edge = http_gateway().with_key("auth-url", &format!("http://login.auth:{PORT}/check"));
    let web = serve(&mut site, &[edge, http_route("shop", "", &[all_to("app").with("filters", json!([cors]))])]);

    for (request, status) in [("OPTIONS shop.test/ | Access-Control-Request-Method: PUT", 200), ("PUT shop.test/", 401)]
    {
        let reply = fetch(web, &format!("{request} | Origin: https://page.test"));
        assert_eq!((reply.status, reply.header("access-control-allow-origin")), (status, Some("https://page.test")));
    }
    assert_eq!((login.requests().len(), app.requests().len()), (1, 0));
    assert_outcomes(web, &[("PUT shop.test/ | X-Token: good", "app")]);
}

#[apply(http_test)]
fn a_second_policy_applies_too_if_it_guards_and_a_denied_client_has_no_other_way_in() {
    let mut site = Site::empty();
    member(&site, "app");
    let on_shop = |name, spec| policy(name, &["HTTPRoute", "shop"], spec);
    let objects = [
        http_gateway(),
        shop(),
        ann(),
        on_shop("a", json!({"trustedProxies": ["127.0.0.0/8"]})),
        on_shop("b", password().with("deny", json!(["192.0.2.7"])).with("satisfyAny", true.into())),
        on_shop("c", json!({"responseHeaders": headers("x-late", "1")})),
    ];
    let web = serve(&mut site, &objects);
    let as_ann = format!("GET shop.test/ | {AS_ANN}");
    let denied = format!("{as_ann} | X-Forwarded-For: 192.0.2.7");
    assert_outcomes(web, &[("GET shop.test/", "401"), (&as_ann, "app"), (&denied, "403")]);
    assert_eq!(fetch(web, &as_ann).header("x-late"), None);
}

#[test]
fn check_names_a_policys_field_and_tells_the_route() {
    let objects = [
        http_gateway(),
        shop(),
        policy("a", &["HTTPRoute", "shop"], password()),
        policy("b", &["HTTPRoute", "shop"], json!({"bodyLimit": 1})),
        policy("c", &["HTTPRoute", "shop"], json!({"responseHeaders": headers("x-late", "1")})),
        policy("d", &["HTTPRoute", "gone"], json!({"bodyLimit": 1})),
    ];
    let (_, report) = check(&[], documents(&objects));
    for (name, code, key) in [
        ("a", "invalid", "spec.basicAuth.secret"),
        ("b", "policies_combined", "spec.targetRefs[0]"),
        ("c", "conflicted", "spec.targetRefs[0]"),
        ("d", "target_not_found", "spec.targetRefs[0]"),
        ("shop", "policy_refused", "metadata.name"),
    ] {
        let object = report["objects"].as_array().unwrap().iter().find(|object| object["name"] == name).unwrap();
        let mut diagnostics = object["diagnostics"].as_array().unwrap().iter();
        assert!(diagnostics.any(|found| found["code"] == code && found["key"] == key), "{object}");
    }
}
