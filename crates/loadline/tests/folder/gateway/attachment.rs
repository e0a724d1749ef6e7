//! What one namespace may use of another's, and what its mistakes can't do to another.

use std::net::SocketAddr;

use loadline_lab::client::connect;
use loadline_lab::gateway::{
    Edit, GROUP, all_to, filter, gateway, http_gateway, http_route, https_listener, listener, match_to, object, path,
    prefix_to,
};
use loadline_lab::pki::Authority;
use loadline_lab::wait::until;
use macro_rules_attribute::apply;
use serde_json::{Value, json};

use super::tls::visit;
use super::{assert_outcomes, await_outcome, exchange, members, outcome, serve};
use crate::parser::http_test;
use crate::site::{PORT, Site};

/// Lets objects of the kind `from` in the namespace `default` use `to` in the namespace `store`.
fn grant(from: &str, to: Value) -> Value {
    let from = json!({"group": GROUP, "kind": from, "namespace": "default"});
    object("ReferenceGrant", "store/grant", json!({"from": [from], "to": [to.with("group", json!(""))]}))
}

fn namespace(name: &str, tier: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": {"tier": tier}}})
}

fn open_listener(name: &str, port: u16, namespaces: Value) -> Value {
    listener(name, "HTTP", port, "").with("allowedRoutes.namespaces", namespaces)
}

#[apply(http_test)]
fn a_service_of_another_namespace_is_reached_only_while_a_grant_covers_it() {
    let mut site = Site::empty();
    members(&site, &["store/cart", "store/stock"]);
    let rules = [prefix_to("/cart", "store/cart"), prefix_to("/stock", "store/stock")];
    site.put("grant", &[grant("GRPCRoute", json!({"kind": "Service"}))]);
    let web = serve(&mut site, &[http_gateway(), http_route("shop", "", &rules)]);
    assert_outcomes(web, &[("GET shop.test/cart", "500"), ("GET shop.test/stock", "500")]);

    site.put("grant", &[grant("HTTPRoute", json!({"kind": "Service", "name": "cart"}))]);
    await_outcome(web, "GET shop.test/cart", "store/cart");
    assert_outcomes(web, &[("GET shop.test/stock", "500")]);
    site.put("grant", &[grant("HTTPRoute", json!({"kind": "Service"}))]);
    await_outcome(web, "GET shop.test/stock", "store/stock");

    let mut kept = connect(web).unwrap();
    assert_eq!(outcome(&exchange(&mut kept, "GET shop.test/cart", "")), "store/cart");
    site.remove("grant");
    await_outcome(web, "GET shop.test/stock", "500");
    assert_eq!(outcome(&exchange(&mut kept, "GET shop.test/cart", "")), "500", "an open connection must lose it too");
}

#[apply(http_test)]
fn a_secret_of_another_namespace_is_served_only_while_a_grant_covers_it() {
    let (mut site, authority) = (Site::empty(), Authority::default());
    members(&site, &["app"]);
    let objects = [
        authority.issue("shop.test").secret("shop", "").with("metadata.namespace", json!("store")),
        gateway(&[listener("http", "HTTP", PORT, ""), https_listener("https", 8443, "shop.test", "store/shop")]),
        http_route("shop", "", &[all_to("app")]),
    ];
    let web = serve(&mut site, &objects);
    let visit = || visit(&authority.client(), (web.ip(), 8443).into(), "shop.test").ok();
    assert_eq!(visit(), None, "the Secret has no grant yet");
    assert_outcomes(web, &[("GET shop.test/", "app")]);

    site.put("grant", &[grant("Gateway", json!({"kind": "Secret", "name": "shop"}))]);
    until("an answer over TLS", visit, |answer| answer.as_deref() == Some("app"));
    site.put("grant", &[grant("Gateway", json!({"kind": "Secret", "name": "other"}))]);
    until("a failed handshake", visit, Option::is_none);
}

#[apply(http_test)]
fn a_listener_takes_routes_of_its_own_namespace_of_all_or_of_those_that_it_selects() {
    let mut site = Site::empty();
    members(&site, &["app", "shop/app", "blog/app"]);
    let selector = json!({"from": "Selector", "selector": {"matchLabels": {"tier": "public"}}});
    let listeners = [
        listener("same", "HTTP", PORT, ""),
        open_listener("all", 8081, json!({"from": "All"})),
        open_listener("selected", 8082, selector),
        listener("grpc", "HTTP", 8083, "").with("allowedRoutes.kinds", json!([{"kind": "GRPCRoute"}])),
    ];
    let routes = [("home", "home.test"), ("shop/web", "shop.test"), ("blog/web", "blog.test")];
    site.put("routes", &routes.map(|(name, hostname)| http_route(name, hostname, &[all_to("app")])));
    site.put("namespaces", &[namespace("shop", "public"), namespace("blog", "inner")]);
    let ip = serve(&mut site, &[gateway(&listeners)]).ip();
    for (port, [home, shop, blog]) in [
        (PORT, ["app", "404", "404"]),
        (8081, ["app", "shop/app", "blog/app"]),
        (8082, ["404", "shop/app", "404"]),
        (8083, ["404", "404", "404"]),
    ] {
        let requests = ["home", "shop", "blog"].map(|name| format!("GET {name}.test:{port}/"));
        assert_outcomes((ip, port).into(), &[(&requests[0], home), (&requests[1], shop), (&requests[2], blog)]);
    }

    site.put("namespaces", &[namespace("shop", "inner"), namespace("blog", "public")]);
    await_outcome(SocketAddr::new(ip, 8082), "GET blog.test/", "blog/app");
    await_outcome(SocketAddr::new(ip, 8082), "GET shop.test/", "404");
}

#[apply(http_test)]
fn one_teams_bad_route_stops_serving_and_leaves_the_other_teams_alone() {
    let mut site = Site::empty();
    members(&site, &["shop/app", "blog/app"]);
    let shop = |rules: &[Value]| http_route("shop/web", "shop.test", rules);
    let blog = |rules: &[Value]| http_route("blog/web", "blog.test", rules);
    site.put("shop", &[shop(&[all_to("app")])]);
    site.put("blog", &[blog(&[all_to("app")])]);
    let web = serve(&mut site, &[gateway(&[open_listener("http", PORT, json!({"from": "All"}))])]);
    let mut kept = connect(web).unwrap();
    assert_outcomes(web, &[("GET blog.test/", "blog/app")]);

    let extension = filter("ExtensionRef", json!({"group": "example.com", "kind": "Login", "name": "staff"}));
    let bad_pattern = match_to(path("RegularExpression", "/(unclosed"), "app");
    // Each outcome differs from the one before, so each edit is seen to be in force.
    for (rules, expected) in [
        (vec![all_to("app").with("filters", json!([extension]))], "500"),
        (vec![bad_pattern.clone(), all_to("app")], "blog/app"),
        (vec![bad_pattern], "404"),
        (vec![all_to("shop/app")], "500"),
    ] {
        site.put("blog", &[blog(&rules)]);
        await_outcome(web, "GET blog.test/", expected);
        assert_eq!(outcome(&exchange(&mut kept, "GET shop.test/", "")), "shop/app", "beside {}", json!(rules));
    }

    site.put("blog", &[blog(&[json!({"backendRefs": "not a list"})])]);
    site.put("shop", &[shop(&[prefix_to("/new", "app")])]);
    await_outcome(web, "GET shop.test/", "404");
    assert_eq!(outcome(&exchange(&mut kept, "GET shop.test/new", "")), "shop/app");
}
