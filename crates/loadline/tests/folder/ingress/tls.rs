//! Certificates of hosts and of clients, and passthrough.

use loadline_lab::gateway::Edit;
use loadline_lab::ingress::{CLASS, EditIngress, class, opaque_secret};
use loadline_lab::pki::{Authority, Identity};
use loadline_lab::recorder::Recorder;
use macro_rules_attribute::apply;

use super::client::{assert_headers, assert_received, outcome};
use super::{Edge, host, host_to};
use crate::gateway::exchange;
use crate::parser::http_test;

#[apply(http_test)]
fn a_host_has_its_own_certificate_or_the_default_one_or_passes_tls_through() {
    let (mut edge, authority) = (Edge::new(), Authority::default());
    let [shop, newer, default, pod] =
        ["shop.tls.test", "shop.tls.test", "*.tls.test", "passed.tls.test"].map(|name| authority.issue(name));
    let passed = Recorder::start_tls("passed", edge.member_ip(), pod.server());
    edge.service("passed", &[passed.address]);
    let passthrough = [("ssl-passthrough", "true"), ("upstream-vhost", "bypassed.test")];
    edge.add([
        class(CLASS).with_key("default-certificate", "system/default").with_key("ssl-passthrough", "true"),
        default.secret("default", "").with("metadata.namespace", "system".into()),
        shop.secret("shop", ""),
        newer.secret("newer", ""),
        host("shop.tls", &[]).with_tls("shop").created_in(2020),
        host("shop.tls", &[]).with("metadata.name", "a-latecomer".into()).with_tls("newer").created_in(2021),
        host("missing.tls", &[]).with_tls("missing"),
        host("mismatched.tls", &[]).with_tls("shop"),
        host("plain.tls", &[]),
        host_to("passed.tls", "passed", &passthrough),
        class("bare"),
        host_to("passed.tls", "passed", &passthrough).with("metadata.name", "unpermitted".into()).of_class("bare"),
    ]);
    let client = edge.start().over(authority.client());

    for (name, identity) in [("shop", &shop), ("missing", &default), ("mismatched", &default), ("plain", &default)] {
        let mut stream = client.handshake(&format!("{name}.tls.test"));
        assert!(identity.is_shown_by(&stream), "{name}.tls.test has another certificate");
        let reply = exchange(&mut stream, &format!("GET {name}.tls.test/"), "");
        assert_eq!(outcome(&reply), "app", "{name}.tls.test gave {reply:?}");
        assert_headers(&reply, &[("strict-transport-security", "max-age=31536000; includeSubDomains")]);
    }
    assert!(pod.is_shown_by(&client.handshake("passed.tls.test")), "the pod didn't get the handshake");
    client.expect("GET passed.tls.test/", "passed");
    assert_received(&passed, &[("host", "passed.tls.test"), ("x-real-ip", "")]);

    // This class permits no passthrough and has no default certificate, so it shows a self-signed one.
    let refusal = authority.client().connect(edge.client_of("bare").https(), "passed.tls.test").map(drop).unwrap_err();
    assert!(refusal.to_string().contains("invalid peer certificate"), "the handshake failed otherwise: {refusal}");
}

/// A client's certificate with two intermediate CAs between it and `root`.
fn distant_client(root: &Authority) -> Identity {
    let upper = root.subordinate("upper");
    let lower = upper.subordinate("lower");
    let leaf = lower.issue("client.test");
    Identity { chain: [leaf.chain, lower.pem(), upper.pem()].concat(), key: leaf.key }
}

#[apply(http_test)]
fn clients_are_verified_by_their_certificates_and_cannot_forge_the_result() {
    const FORGED: &str = "ssl-client-verify: SUCCESS | SSL-Client-Subject-DN: CN=admin | ssl_client_verify: SUCCESS \
        | ssl-client-issuer-dn: CN=forged | ssl-client-cert: forged | Connection: ssl-client-verify";
    let (mut edge, servers, clients) = (Edge::new(), Authority::default(), Authority::default());
    let verifying = |name: &str, keys| {
        host(&format!("{name}.tls"), keys).annotated(&[("auth-tls-secret", "default/clients")]).with_tls("hosts")
    };
    edge.add([
        servers.issue("*.tls.test").secret("hosts", ""),
        opaque_secret("clients", &[("ca.crt", &clients.pem())]),
        host("open.tls", &[]).with_tls("hosts"),
        verifying("on", &[]),
        verifying("off", &[("auth-tls-verify-client", "off")]),
        verifying("optional", &[("auth-tls-verify-client", "optional")]),
        verifying("no-ca", &[("auth-tls-verify-client", "optional_no_ca")]),
        verifying("deep", &[("auth-tls-verify-depth", "3")]),
        verifying("passing", &[("auth-tls-pass-certificate-to-upstream", "true")]),
    ]);
    let plain = edge.start();
    let [valid, invalid, distant] =
        [clients.issue("client.test"), Authority::default().issue("client.test"), distant_client(&clients)]
            .map(|identity| plain.over(servers.client().showing(&identity)));
    let anonymous = plain.over(servers.client());

    for (name, expected) in [
        ("on", ["app", "400", "400", "400"]),
        ("off", ["app"; 4]),
        ("optional", ["app", "400", "400", "app"]),
        ("no-ca", ["app"; 4]),
        ("deep", ["app", "400", "app", "400"]),
    ] {
        let request = format!("GET {name}.tls.test/");
        let outcomes = [&valid, &invalid, &distant, &anonymous].map(|client| outcome(&client.fetch(&request)));
        assert_eq!(outcomes, expected, "{request} with a valid, an invalid, a distant and no certificate");
    }
    let misdirected = exchange(&mut anonymous.handshake("open.tls.test"), "GET on.tls.test/", "");
    assert_eq!(misdirected.status, 421, "another server name got around the check: {misdirected:?}");

    valid.expect(&format!("GET on.tls.test/ | {FORGED}"), "app");
    let names = [("ssl-client-subject-dn", "CN=rcgen self signed cert"), ("ssl-client-issuer-dn", "CN=the lab's CA")];
    assert_received(&edge.app, &names);
    assert_received(&edge.app, &[("ssl-client-verify", "SUCCESS"), ("ssl-client-cert", "")]);
    invalid.expect(&format!("GET no-ca.tls.test/ | {FORGED}"), "app");
    assert!(edge.app.last().values("ssl-client-verify")[0].starts_with("FAILED"), "{:?}", edge.app.last());
    for (name, verdict) in [("optional", "NONE"), ("open", "")] {
        anonymous.expect(&format!("GET {name}.tls.test/ | {FORGED}"), "app");
        assert_received(&edge.app, &[("ssl-client-verify", verdict), ("ssl_client_verify", "")]);
        assert_received(
            &edge.app,
            &[("ssl-client-subject-dn", ""), ("ssl-client-issuer-dn", ""), ("ssl-client-cert", "")],
        );
    }
    valid.expect(&format!("GET passing.tls.test/ | {FORGED}"), "app");
    let passed = edge.app.last().values("ssl-client-cert").concat();
    assert!(passed.starts_with("-----BEGIN%20CERTIFICATE-----%0A"), "ssl-client-cert is {passed}");
}
