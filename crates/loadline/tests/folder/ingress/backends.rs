//! How Loadline speaks to pods, and what it changes in their answers.

use loadline_lab::backend::Backend;
use loadline_lab::gateway::Edit;
use loadline_lab::http2;
use loadline_lab::ingress::{CLASS, EditIngress, Keys, config_map, opaque_secret};
use loadline_lab::pki::Authority;
use loadline_lab::recorder::Recorder;
use macro_rules_attribute::apply;

use super::client::{assert_headers, assert_received};
use super::{Edge, configured_class, host, host_to};
use crate::commands::check;
use crate::parser::http_test;
use crate::site::documents;

#[apply(http_test)]
fn pods_are_reached_by_the_protocol_and_with_the_certificates_that_the_annotations_name() {
    let (mut edge, authority, others) = (Edge::new(), Authority::default(), Authority::default());
    let (pod, proxy, ip) = (authority.issue("pod.internal"), authority.issue("proxy.internal"), edge.member_ip());
    let secure = Recorder::start_tls("secure", ip, pod.server());
    let strict = Recorder::start_tls("strict", ip, pod.server_verifying(&authority));
    let (grpc, grpcs) = (Backend::start("grpc", ip), Backend::start_tls("grpcs", ip, &pod));
    for (name, member) in
        [("secure", secure.address), ("strict", strict.address), ("grpc", grpc.address), ("grpcs", grpcs.address)]
    {
        edge.service(name, &[member]);
    }
    let trust = |name, ca: &Authority| {
        opaque_secret(name, &[("ca.crt", &ca.pem()), ("tls.crt", &proxy.chain), ("tls.key", &proxy.key)])
    };
    let https =
        |name, service, keys: Keys<'_>| host_to(name, service, keys).annotated(&[("backend-protocol", "HTTPS")]);
    let verified = |name, secret, pod_name| {
        https(name, "secure", &[("proxy-ssl-secret", secret), ("proxy-ssl-verify", "on"), ("proxy-ssl-name", pod_name)])
    };
    let by_protocol = |name, service, protocol| {
        host_to(name, service, &[("backend-protocol", protocol), ("ssl-redirect", "false")]).with_tls("hosts")
    };
    edge.add([
        authority.issue("*.tls.test").secret("hosts", ""),
        trust("trust", &authority),
        trust("other", &others),
        https("unverified", "secure", &[]),
        verified("verified", "default/trust", "pod.internal"),
        verified("sni", "default/trust", "pod.internal").annotated(&[("proxy-ssl-server-name", "on")]),
        verified("wrong-name", "default/trust", "other.internal"),
        verified("wrong-ca", "default/other", "pod.internal"),
        https("anonymous", "strict", &[]),
        https("known", "strict", &[("proxy-ssl-secret", "default/trust")]),
        by_protocol("http.tls", "app", "HTTP"),
        by_protocol("auto-plain.tls", "app", "AUTO_HTTP"),
        by_protocol("auto-secure.tls", "secure", "AUTO_HTTP"),
        by_protocol("grpc.tls", "grpc", "GRPC"),
        by_protocol("grpcs.tls", "grpcs", "GRPCS"),
    ]);
    let client = edge.start();

    for (name, server_name) in [("unverified", None), ("verified", None), ("sni", Some("pod.internal"))] {
        client.expect(&format!("GET {name}.test/"), "secure");
        assert_eq!(secure.last().server_name.as_deref(), server_name, "the server name of {name}.test");
    }
    client.expect_all(&[
        ("GET wrong-name.test/", "502"),
        ("GET wrong-ca.test/", "502"),
        ("GET known.test/", "strict"),
        ("GET anonymous.test/", "502"),
        ("GET auto-plain.tls.test/", "app"),
    ]);
    client
        .over(authority.client())
        .expect_all(&[("GET http.tls.test/", "app"), ("GET auto-secure.tls.test/", "secure")]);
    for name in ["grpc", "grpcs"] {
        let host = format!("{name}.tls.test");
        let mut caller = http2::Client::secure(client.https(), &authority.client(), &host).unwrap();
        let headers = [("content-type", "application/grpc"), ("te", "trailers")];
        let reply = caller.send("POST", &format!("https://{host}/shop.Cart/Add"), &headers).unwrap();
        assert_eq!((&reply.body, reply.field("grpc-status")), (&format!("{name} HTTP/2.0"), Some("0")), "{reply:?}");
    }
}

/// Loadline has no counterpart to these, so each gets a diagnostic.
const ONLY_DIAGNOSED: [(&str, &str); 7] = [
    ("service-upstream", "true"),
    ("proxy-buffering", "on"),
    ("proxy-request-buffering", "on"),
    ("proxy-buffer-size", "16k"),
    ("proxy-http-version", "1.0"),
    ("load-balance", "ewma"),
    ("stream-snippet", "# nothing"),
];

#[apply(http_test)]
fn headers_are_edited_both_ways_and_tuning_that_is_not_served_stops_no_traffic() {
    let mut edge = Edge::new();
    edge.scripted_member(
        "mover",
        |_, _| "302 Found\r\nLocation: http://pod.internal/login\r\nRefresh: 5; url=http://pod.internal/later",
    );
    let replacement = [("proxy-redirect-from", "http://pod.internal/"), ("proxy-redirect-to", "https://$host/app/")];
    let tuning = [("use-gzip", "true"), ("large-client-header-buffers", "4 16k")];
    edge.add(configured_class(CLASS, &[("global-allowed-response-headers", "X-Team"), tuning[0], tuning[1]]));
    edge.add([
        host("vhost", &[("upstream-vhost", "pod.internal")]),
        host_to("unreplaced", "mover", &[]),
        host_to("replaced", "mover", &replacement),
        config_map("allowed", &[("X-Team", "shop")]),
        config_map("forbidden", &[("X-Other", "shop")]),
        host("custom", &[("custom-headers", "default/allowed")]),
        host("overreaching", &[("custom-headers", "default/forbidden")]),
        host("tuned", &ONLY_DIAGNOSED),
    ]);
    let client = edge.start();

    client.expect("GET vhost.test/", "app");
    assert_received(&edge.app, &[("host", "pod.internal"), ("x-forwarded-host", "vhost.test")]);
    client.expect("GET unreplaced.test/", "302 http://pod.internal/login");
    let replaced = client.expect("GET replaced.test/", "302 https://replaced.test/app/login");
    assert_headers(&replaced, &[("refresh", "5; url=https://replaced.test/app/later")]);
    assert_headers(&client.expect("GET custom.test/", "app"), &[("x-team", "shop")]);
    assert_headers(&client.fetch("GET overreaching.test/"), &[("x-other", "")]);

    let large = format!("POST tuned.test/ | Accept-Encoding: gzip | Cookie: {}", "x".repeat(12 << 10));
    assert_eq!(client.upload(&large, "order").body, "app");
    assert_eq!(edge.app.last().body, "order");
    let tuned = host("tuned", &ONLY_DIAGNOSED).with("metadata.namespace", "shop".into());
    let (code, report) = check(&["--assume-ids"], documents(&[tuned]));
    let diagnostics = report["objects"][0]["diagnostics"].to_string();
    let silent: Vec<_> = ONLY_DIAGNOSED.iter().filter(|(key, _)| !diagnostics.contains(key)).collect();
    assert!(code == 0 && silent.is_empty(), "check exits {code}, and is silent on {silent:?}: {report:#}");
}
