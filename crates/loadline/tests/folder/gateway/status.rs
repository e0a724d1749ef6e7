//! What `status` says of a running Gateway.

use std::net::SocketAddr;

use loadline_lab::gateway::{
    EDGE, Edit, all_to, gateway, http_gateway, http_route, https_listener, listener, named, object, on_listener,
};
use loadline_lab::pki::Authority;
use loadline_lab::process::output;
use loadline_lab::wait::{until, until_equal};
use serde_json::{Value, json};

use super::{members, put_service, serve};
use crate::site::{PORT, Site, loadline};

fn text(site: &Site, args: &[&str]) -> String {
    output(loadline().args(["status", &format!("--admin={}", site.admin())]).args(args), "").unwrap()
}

/// The reason of each listener's condition `Programmed`.
fn programmed(edge: &Value) -> Vec<Value> {
    let listeners = edge["gateway"]["listeners"].as_array().into_iter().flatten();
    let conditions = listeners.flat_map(|listener| listener["conditions"].as_array().unwrap());
    conditions.filter(|found| found["type"] == "Programmed").map(|found| found["reason"].clone()).collect()
}

#[test]
fn the_listeners_and_listener_sets_of_a_rejected_gateway_report_what_its_last_record_serves() {
    let mut site = Site::empty();
    let set = |name: &str, port: u16| {
        let listeners = [listener("web", "HTTP", port, "")];
        object("ListenerSet", name, json!({"parentRef": named(EDGE), "listeners": listeners}))
    };
    let edge = http_gateway().with("spec.allowedListeners.namespaces.from", json!("Same"));
    serve(&mut site, &[edge.clone(), set("old", 8081)]);
    site.put("gateway", &[edge.with_key("idle-timeout", "0"), set("old", 8081), set("new", 8082)]);
    // The Gateway's listener comes first, and then those of `new` and `old`.
    until_equal(|| programmed(&site.balancer(EDGE)), ["Programmed", "Pending", "Programmed"]);
    let edge = site.balancer(EDGE);
    assert_eq!(edge["verdict"], "reject");
    let attached = edge["gateway"]["attached"].as_array().unwrap();
    assert!(attached.iter().all(|set| set["accepted"] == true && set["diagnostics"] == json!([])), "{edge:#}");
}

#[test]
fn a_missing_parent_or_class_is_a_problem_until_it_is_there() {
    let mut site = Site::empty();
    members(&site, &["app"]);
    site.put("route", &[http_route("shop", "", &[all_to("app")])]);
    site.start();
    let problems = |code: &str| {
        let all = site.status()["problems"].as_array().unwrap().clone();
        all.into_iter().filter(|problem| problem["code"] == code).collect::<Vec<_>>()
    };
    let found = until("the route's problem", || problems("parent_not_found"), |found| found.len() == 1).remove(0);
    assert!(found["message"].as_str().unwrap().starts_with("on the HTTPRoute default/shop, "), "{found}");
    assert!(found["file"].as_str().unwrap().ends_with("route.yaml"), "{found}");

    let counts = || ["parent_not_found", "class_not_found"].map(|code| problems(code).len());
    site.put("gateway", &[http_gateway().with("spec.gatewayClassName", json!("loadlin"))]);
    until_equal(counts, [0, 1]);
    site.put("gateway", &[http_gateway()]);
    until_equal(counts, [0, 0]);
}

#[test]
fn the_list_counts_each_of_a_gateways_groups_once_and_its_settings_have_no_protocol() {
    let mut site = Site::empty();
    members(&site, &["both", "one"]);
    put_service(&site, "dead", &[site.dead_member()]);
    let objects = [
        gateway(&[listener("a", "HTTP", PORT, ""), listener("b", "HTTP", 8081, "")]).with_key("access-log", "true"),
        http_route("both", "both.test", &[all_to("both")]),
        on_listener("a", http_route("one", "one.test", &[all_to("one")])),
        on_listener("b", http_route("dead", "dead.test", &[all_to("dead")])),
    ];
    serve(&mut site, &objects);
    until("the sum", || text(&site, &[]), |list| list.contains(" 2/3 "));
    let settings = site.balancer(EDGE)["settings"].to_string();
    assert!(settings.contains("loadline.io/access-log") && !settings.contains("protocol"), "{settings}");
}

#[test]
fn the_text_lists_a_bounded_number_of_routes_with_the_faulty_ones_first() {
    let mut site = Site::empty();
    members(&site, &["app"]);
    let route = |name: &str, service| http_route(name, &format!("{name}.test"), &[all_to(service)]);
    let routes = (100..400).map(|number| route(&format!("r{number}"), "app")).chain([route("z", "absent")]);
    site.put("routes", &routes.collect::<Vec<_>>());
    serve(&mut site, &[http_gateway()]);
    let text = text(&site, &[EDGE]);
    let first_rule = text.lines().find(|line| line.contains("Route: ")).unwrap();
    assert!(first_rule.contains("HTTPRoute default/z") && text.lines().count() < 200, "{text}");
    for expected in ["and 271 more rules; --output json has them all", "and 201 more objects", "default/z:\n"] {
        assert!(text.contains(expected), "{expected}: {text}");
    }
    assert_eq!(site.balancer(EDGE)["gateway"]["attached"].as_array().unwrap().len(), 301);
}

#[test]
fn a_handshake_for_a_name_that_nothing_serves_has_a_count_of_its_own() {
    let (mut site, authority) = (Site::empty(), Authority::default());
    let secret = authority.issue("shop.test").secret("shop", "");
    let web: SocketAddr = serve(&mut site, &[secret, gateway(&[https_listener("https", PORT, "shop.test", "shop")])]);
    assert!(authority.client().connect(web, "other.test").is_err());
    let counts = || ["refusedForUnknownName", "refusedForNoMember"].map(|field| site.listener(EDGE)[field].clone());
    until_equal(counts, [1, 0]);
    assert!(text(&site, &[EDGE]).contains("1 refused for a server name that nothing serves"));
}
