//! What pods are told about the client, and whom Loadline believes.

use std::io::Write;

use loadline_lab::client::send;
use loadline_lab::ingress::EditIngress;
use macro_rules_attribute::apply;

use super::client::{assert_received, outcome};
use super::{Edge, configured_class, host};
use crate::gateway::{exchange, head};
use crate::parser::http_test;
use crate::site::PORT;

const CLAIMED: &str = "192.0.2.9";
const CLAIMS: &str = "X-Forwarded-For: 192.0.2.9 | X-Real-IP: 192.0.2.9 | X-Forwarded-Proto: https \
    | X-Forwarded-Scheme: https | X-Forwarded-Host: claimed.test | X-Forwarded-Port: 443";
/// Many servers read an underscore in a header's name as a hyphen.
const RESPELLED: &str = "X_Real_IP: 192.0.2.9 | x-real_ip: 192.0.2.9 | X_Forwarded_For: 192.0.2.9 | X_Team: shop";

#[apply(http_test)]
fn only_a_trusted_proxy_can_say_who_the_client_is() {
    let mut edge = Edge::new();
    let (peer, stranger) = (edge.client_ip().to_string(), edge.stranger_ip().to_string());
    let trust = [("use-forwarded-headers", "true"), ("proxy-real-ip-cidr", &format!("{peer}/32"))];
    edge.add(configured_class("trusting", &trust));
    edge.add(configured_class("appending", &[trust[0], trust[1], ("compute-full-forwarded-for", "true")]));
    edge.add(configured_class("proxied", &[("use-proxy-protocol", "true")]));
    edge.add(configured_class("underscores", &[("enable-underscores-in-headers", "true")]));
    for class in ["loadline", "trusting", "appending", "proxied", "underscores"] {
        edge.add([
            host(class, &[]).of_class(class),
            host(&format!("ranged.{class}"), &[("allowlist-source-range", CLAIMED)]).of_class(class),
            host(&format!("forced.{class}"), &[("force-ssl-redirect", "true")]).of_class(class),
        ]);
    }
    let client = edge.start();

    for hops in ["keep-alive", "x-real-ip, X-Forwarded-For, x-forwarded-proto, x-forwarded-host, x-request-id"] {
        client.expect(&format!("GET loadline.test/ | {CLAIMS} | {RESPELLED} | Connection: {hops}"), "app");
        assert_received(&edge.app, &[("x-real-ip", &peer), ("x-forwarded-for", &peer)]);
        assert_received(&edge.app, &[("x-forwarded-proto", "http"), ("x-forwarded-scheme", "http")]);
        assert_received(&edge.app, &[("x-forwarded-host", "loadline.test"), ("x-forwarded-port", &PORT.to_string())]);
        assert_received(&edge.app, &[("x_real_ip", ""), ("x-real_ip", ""), ("x_forwarded_for", ""), ("x_team", "")]);
        assert_eq!(edge.app.last().values("x-request-id").concat().len(), 32, "{:?}", edge.app.last());
    }
    client.expect(&format!("GET loadline.test/ | {CLAIMS} | X-Original-Forwarded-For: 192.0.2.1"), "app");
    assert_received(&edge.app, &[("x-original-forwarded-for", CLAIMED)]);
    edge.client_of("underscores").expect(&format!("GET underscores.test/ | {RESPELLED}"), "app");
    assert_received(&edge.app, &[("x_team", "shop"), ("x_real_ip", ""), ("x-real_ip", ""), ("x_forwarded_for", "")]);

    let proxy = edge.client_of("trusting");
    let untrusted = proxy.at(edge.stranger_ip());
    for (client, class) in [(&client, "loadline"), (&untrusted, "trusting")] {
        client.expect(&format!("GET ranged.{class}.test/ | {CLAIMS}"), "403");
        client.expect(&format!("GET forced.{class}.test/a | {CLAIMS}"), &format!("308 https://forced.{class}.test/a"));
    }
    untrusted.expect(&format!("GET trusting.test/ | {CLAIMS}"), "app");
    assert_received(&edge.app, &[("x-real-ip", &stranger), ("x-forwarded-proto", "http")]);
    proxy.expect("GET ranged.trusting.test/ | X-Forwarded-For: 192.0.2.9, 192.0.2.10", "403");
    for name in ["ranged", "forced"] {
        proxy.expect(&format!("GET {name}.trusting.test/ | {CLAIMS}"), "app");
        assert_received(&edge.app, &[("x-real-ip", CLAIMED), ("x-forwarded-for", CLAIMED)]);
        assert_received(&edge.app, &[("x-forwarded-proto", "https"), ("x-forwarded-host", "claimed.test")]);
    }
    edge.client_of("appending").expect(&format!("GET appending.test/ | {CLAIMS}"), "app");
    assert_received(&edge.app, &[("x-real-ip", CLAIMED), ("x-forwarded-for", &format!("{CLAIMED}, {peer}"))]);

    let proxied = edge.client_of("proxied");
    let mut stream = proxied.connect();
    stream.write_all(format!("PROXY TCP4 {CLAIMED} {} 40000 {PORT}\r\n", proxied.address).as_bytes()).unwrap();
    assert_eq!(outcome(&exchange(&mut stream, "GET ranged.proxied.test/", "")), "app");
    assert_received(&edge.app, &[("x-real-ip", CLAIMED)]);
    let bare = send(&mut proxied.connect(), &head("GET proxied.test/"));
    assert!(!bare.as_ref().is_ok_and(|reply| reply.status == 200), "no PROXY header was needed: {bare:?}");
}
