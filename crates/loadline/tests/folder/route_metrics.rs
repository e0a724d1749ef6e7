//! The metrics by route and backend, by which a canary is judged.

use std::net::SocketAddr;

use loadline_lab::client::{connect, request, send};
use loadline_lab::gateway::{EDGE, all_to, http_gateway, http_route, service, weighted};
use loadline_lab::wait::until_equal;
use macro_rules_attribute::apply;
use serde_json::json;

use crate::parser::http_test;
use crate::site::{PORT, Service, Site};

/// The values of the series that have all of `parts`.
fn values(site: &Site, parts: &[&str]) -> Vec<u64> {
    let metrics = site.get("/metrics").unwrap().1;
    let lines = metrics.lines().filter(|line| !line.starts_with('#') && parts.iter().all(|part| line.contains(part)));
    lines.map(|line| line.rsplit_once(' ').unwrap().1.parse::<f64>().unwrap() as u64).collect()
}

fn post(web: SocketAddr, host: &str) -> u16 {
    let request = format!(
        "POST /sink HTTP/1.1\r\nHost: {host}\r\nTransfer-Encoding: chunked\r\n\r\na\r\n0123456789\r\n0\r\n\r\n"
    );
    send(&mut connect(web).unwrap(), &request).unwrap().status
}

#[apply(http_test)]
fn a_canarys_responses_are_counted_apart_through_edits_until_it_is_removed() {
    let mut site = Site::empty();
    let a = site.backend("a");
    let put_route = |site: &Site, rule| site.put("route", &[http_route("shop", "shop.test", &[rule])]);
    site.put("gateway", &[vec![http_gateway()], service("stable", &[a.address]), service("canary", &[])].concat());
    put_route(&site, weighted(&[("stable", 3), ("canary", 1)]));
    site.start();
    let web = site.address_of(EDGE);
    assert_eq!((0..8).filter(|_| post(web, "shop.test") == 503).count(), 2);
    let labels =
        r#"name="edge",route_kind="HTTPRoute",route_namespace="default",route="shop",rule="0",backend="default/"#;
    let (stable, canary) = (format!("{labels}stable:8080"), format!("{labels}canary:8080"));
    let classes = |backend: &str| values(&site, &["route_responses_total", backend]);
    assert_eq!([classes(&stable), classes(&canary)], [[0, 6, 0, 0, 0], [0, 0, 0, 0, 2]]);
    assert_eq!(values(&site, &["route_response_duration_seconds_count", &stable]), [6]);
    until_equal(|| values(&site, &["route_body_bytes_total", &stable]), [60, 12]);

    put_route(&site, all_to("stable"));
    until_equal(|| classes(&canary).len(), 0);
    post(web, "shop.test");
    assert_eq!(classes(&stable), [0, 7, 0, 0, 0]);
}

#[apply(http_test)]
fn beyond_the_limit_a_backend_has_no_series_and_is_counted() {
    let mut site = Site::empty();
    let a = site.backend("a");
    let routes = ["z", "y", "a"].map(|name| http_route(name, &format!("{name}.test"), &[all_to("app")]));
    site.put("gateway", &[vec![http_gateway()], service("app", &[a.address]), routes.into()].concat());
    site.start_with(site.command().arg("--max-route-series=2"));
    let web = site.address_of(EDGE);
    let counts = || ["z", "y", "a"].map(|name| values(&site, &["loadline_route_", &format!("route=\"{name}\"")]).len());
    assert_eq!([post(web, "z.test"), post(web, "y.test")], [200; 2]);
    assert_eq!(counts(), [19, 19, 0]);
    assert_eq!(post(web, "a.test"), 200);
    assert_eq!((counts(), values(&site, &["loadline_route_series_omitted"])), ([19, 19, 0], vec![1]));
}

#[apply(http_test)]
fn a_services_share_of_a_split_leaves_out_what_a_rule_sends_it() {
    let mut site = Site::empty();
    let [a, b] = ["a", "b"].map(|name| site.backend(name));
    site.put("children", &[service("one", &[a.address]), service("two", &[b.address])].concat());
    let rules =
        json!([{"port": PORT, "match": "path", "value": "/api", "backends": [{"service": "one", "weight": 1}]}]);
    let split = json!([{"service": "one", "weight": 1}, {"service": "two", "weight": 1}]);
    let web = site.serve(&Service::new(
        "web",
        &[("protocol", "http"), ("rules", &rules.to_string()), ("split", &split.to_string())],
    ));
    for path in ["/api", "/api", "/api", "/api", "/", "/"] {
        request(&mut connect(web).unwrap(), path).unwrap();
    }
    let rules = site.listener("web")["rules"].take();
    assert_eq!(
        [&rules[0]["shares"][0]["given"], &rules[1]["shares"][0]["given"], &rules[1]["shares"][1]["given"]],
        [4, 1, 1]
    );
    assert_eq!(values(&site, &["route_responses_total", r#"rule="path /api",backend="default/one",class="2xx""#]), [4]);
}
