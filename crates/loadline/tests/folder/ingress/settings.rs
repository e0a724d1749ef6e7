//! The keys of ingress-nginx's ConfigMap. Each class has its own, so one instance serves them all.

use std::io::Read;
use std::time::{Duration, Instant};

use loadline_lab::gateway::Edit;
use loadline_lab::http2;
use loadline_lab::ingress::{CLASS, EditIngress, Keys, authorization, class, config_map, opaque_secret};
use loadline_lab::pki::Authority;
use loadline_lab::wait::until;
use macro_rules_attribute::apply;

use super::client::{assert_headers, assert_received};
use super::{BCRYPT, Edge, PASSWORD, configured_class, host};
use crate::gateway::exchange;
use crate::parser::http_test;

const HSTS: &str = "strict-transport-security";

/// Adds a class with these keys, and its host `CLASS.tls.test`.
fn add_class(edge: &mut Edge, name: &str, keys: Keys<'_>) {
    edge.add(configured_class(name, keys));
    edge.add([host(&format!("{name}.tls"), &[]).with_tls("hosts").of_class(name), host(name, &[]).of_class(name)]);
}

#[apply(http_test)]
fn the_config_map_sets_tls_headers_logging_and_the_defaults_of_annotations() {
    let (mut edge, authority) = (Edge::new(), Authority::default());
    let tuned = [
        ("hsts-max-age", "600"),
        ("hsts-include-subdomains", "false"),
        ("ssl-protocols", "TLSv1.3"),
        ("http-redirect-code", "301"),
        ("proxy-set-headers", "system/requests"),
        ("add-headers", "system/responses"),
        ("proxy-body-size", "1k"),
        ("allow-cross-namespace-resources", "true"),
    ];
    add_class(&mut edge, CLASS, &[]);
    add_class(&mut edge, "tuned", &tuned);
    add_class(&mut edge, "plain", &[("hsts", "false"), ("use-http2", "false"), ("keep-alive", "1")]);
    edge.add([
        authority.issue("*.tls.test").secret("hosts", ""),
        config_map("system/requests", &[("X-Edge", "one"), ("X-Asked-For", "$host")]),
        config_map("system/responses", &[("X-Served-By", "edge")]),
        opaque_secret("blog/users", &[("auth", &format!("ann:{BCRYPT}"))]),
        host("shared", &[("auth-type", "basic"), ("auth-secret", "blog/users")]).of_class("tuned"),
        host("roomy", &[("proxy-body-size", "2k")]).of_class("tuned"),
        host("logged", &[("enable-access-log", "true")]),
        host("unlogged", &[("enable-access-log", "false")]),
    ]);
    let (usual, tuned, plain) = (edge.start(), edge.client_of("tuned"), edge.client_of("plain"));
    let (mut idle, idle_since) = (plain.connect(), Instant::now());
    exchange(&mut idle, "GET plain.test/", "");

    for (client, name, hsts, has_tls12, has_http2) in [
        (&usual, "loadline.tls.test", "max-age=31536000; includeSubDomains", true, true),
        (&tuned, "tuned.tls.test", "max-age=600", false, true),
        (&plain, "plain.tls.test", "", true, false),
    ] {
        assert_headers(&client.over(authority.client()).expect(&format!("GET {name}/"), "app"), &[(HSTS, hsts)]);
        let by_tls12 = authority.client().only_tls12().connect(client.https(), name).map(drop);
        assert_eq!(by_tls12.is_ok(), has_tls12, "TLS 1.2 for {name} gave {by_tls12:?}");
        let by_http2 = http2::Client::secure(client.https(), &authority.client(), name)
            .and_then(|mut client| client.send("GET", &format!("https://{name}/"), &[]));
        assert_eq!(by_http2.is_ok(), has_http2, "HTTP/2 for {name} gave {by_http2:?}");
    }
    let reply = tuned.expect("GET tuned.test/ | X-Edge: forged", "app");
    assert_headers(&reply, &[("x-served-by", "edge"), (HSTS, "")]);
    assert_received(&edge.app, &[("x-edge", "one"), ("x-asked-for", "tuned.test")]);
    tuned.expect_all(&[
        ("GET tuned.tls.test/page", "301 https://tuned.tls.test/page"),
        ("POST tuned.test/ | Content-Length: 1025", "413"),
        ("GET shared.test/", "401"),
        (&format!("GET shared.test/ | {}", authorization("ann", PASSWORD)), "app"),
    ]);
    assert_eq!(tuned.upload("POST roomy.test/", &"x".repeat(2048)).status, 200);

    // One connection has one worker, whose lines stay in order.
    let mut stream = usual.connect();
    for request in ["GET unlogged.test/unlogged-page", "GET logged.test/logged-page"] {
        assert_eq!(exchange(&mut stream, request, "").status, 200, "{request}");
    }
    let log = until("a line for the request", || edge.site.process().log(), |log| log.contains("/logged-page"));
    assert!(!log.contains("/unlogged-page"), "{log}");

    let end = idle.read(&mut [0]);
    let is_closed = matches!(end, Ok(0)) && idle_since.elapsed() > Duration::from_millis(900);
    assert!(is_closed, "an idle connection gave {end:?} after {:?}", idle_since.elapsed());
}

#[apply(http_test)]
fn a_guard_in_the_config_map_is_never_ignored() {
    const UNSERVED: [(&str, &str); 6] = [
        ("enable-modsecurity", "true"),
        ("http-snippet", "deny all;"),
        ("server-snippet", "deny all;"),
        ("location-snippet", "deny all;"),
        ("block-cidrs", "no range"),
        ("global-auth-url", "no URL"),
    ];
    let mut edge = Edge::new();
    let (known, stranger) = (edge.client_ip().to_string(), edge.stranger_ip().to_string());
    add_class(&mut edge, CLASS, &[("whitelist-source-range", &known)]);
    add_class(&mut edge, "blocking", &[("block-cidrs", &stranger)]);
    add_class(&mut edge, "agents", &[("block-user-agents", "crawler")]);
    UNSERVED.iter().for_each(|key| add_class(&mut edge, key.0, &[*key]));
    edge.add([
        host("replaced", &[("whitelist-source-range", &stranger)]),
        class("lost").with_key("nginx-config-map", "system/missing"),
        host("lost", &[]).of_class("lost"),
    ]);
    let (usual, blocking) = (edge.start(), edge.client_of("blocking"));

    usual.expect_all(&[("GET loadline.test/", "app"), ("GET replaced.test/", "403")]);
    usual.at(edge.stranger_ip()).expect_all(&[("GET loadline.test/", "403"), ("GET replaced.test/", "app")]);
    blocking.expect("GET blocking.test/", "app");
    blocking.at(edge.stranger_ip()).expect("GET blocking.test/", "403");
    let crawled = edge.client_of("agents").fetch("GET agents.test/ | User-Agent: crawler");
    assert!([403, 503].contains(&crawled.status), "a blocked agent got {crawled:?}");
    for name in UNSERVED.map(|(key, _)| key).into_iter().chain(["lost"]) {
        edge.client_of(name).expect(&format!("GET {name}.test/"), "503");
    }
}
