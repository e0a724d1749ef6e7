//! BackendTLSPolicy, and the certificate that a Gateway shows to members.

use loadline_lab::gateway::{Edit, all_to, http_gateway, http_route, named, object};
use loadline_lab::pki::Authority;
use loadline_lab::recorder::Recorder;
use macro_rules_attribute::apply;
use serde_json::{Value, json};

use super::{assert_outcomes, await_outcome, fetch, put_service, serve};
use crate::parser::http_test;
use crate::site::Site;

const MEMBER_NAME: &str = "app.internal";
const MEMBER_URI: &str = "spiffe://shop.test/app";

fn trusting(config_map: &str, hostname: &str) -> Value {
    json!({"caCertificateRefs": [{"group": "", "kind": "ConfigMap", "name": config_map}], "hostname": hostname})
}

/// Gives `member` a Service with a policy, and a route for the host `NAME.test`.
fn put_app(site: &Site, name: &str, member: &Recorder, validation: Value) {
    let targets = json!([{"group": "", "kind": "Service", "name": name}]);
    let policy = object("BackendTLSPolicy", name, json!({"targetRefs": targets, "validation": validation}));
    put_service(site, name, &[member.address]);
    site.put(name, &[policy, http_route(name, &format!("{name}.test"), &[all_to(name)])]);
}

#[apply(http_test)]
fn a_member_is_verified_by_the_policys_ca_and_its_hostname_or_else_its_alternative_names() {
    let (mut site, authority) = (Site::empty(), Authority::default());
    let app = Recorder::start_tls("app", site.ip(250), authority.issue_with_uri(MEMBER_NAME, MEMBER_URI).server());
    let by_dns = |name| json!({"type": "Hostname", "hostname": name});
    let by_uri = |uri| json!({"type": "URI", "uri": uri});
    let with_names = |hostname, names: &[Value]| trusting("ca", hostname).with("subjectAltNames", json!(names));
    // All share one member, so a connection that one policy has verified must not serve another.
    let cases = [
        ("right", trusting("ca", MEMBER_NAME), "app"),
        ("wrong-name", trusting("ca", "other.internal"), "502"),
        ("wrong-ca", trusting("other-ca", MEMBER_NAME), "502"),
        ("system", json!({"wellKnownCACertificates": "System", "hostname": MEMBER_NAME}), "502"),
        ("wrong-dns", with_names(MEMBER_NAME, &[by_dns("other.internal")]), "502"),
        ("wrong-uri", with_names(MEMBER_NAME, &[by_uri("spiffe://shop.test/other")]), "502"),
        ("dns", with_names("dns.internal", &[by_dns("other.internal"), by_dns(MEMBER_NAME)]), "app"),
        ("uri", with_names("uri.internal", &[by_uri(MEMBER_URI)]), "app"),
    ];
    for (name, validation, _) in &cases {
        put_app(&site, name, &app, validation.clone());
    }
    let objects = [http_gateway(), authority.config_map("ca"), Authority::default().config_map("other-ca")];
    let web = serve(&mut site, &objects);
    for (name, validation, expected) in cases {
        assert_outcomes(web, &[(&format!("GET {name}.test/"), expected)]);
        if expected == "app" {
            assert_eq!(app.last().server_name.as_deref(), validation["hostname"].as_str(), "the server name of {name}");
        }
    }

    site.put("gateway", &[http_gateway(), Authority::default().config_map("ca"), authority.config_map("other-ca")]);
    await_outcome(web, "GET wrong-ca.test/", "app");
    await_outcome(web, "GET right.test/", "502");
}

#[apply(http_test)]
fn an_invalid_policy_fails_its_requests_and_sends_nothing_in_plain_text() {
    let mut site = Site::empty();
    let plain = Recorder::start("plain", site.ip(250));
    let bucket = json!([{"group": "example.com", "kind": "Bucket", "name": "ca"}]);
    let cases = [
        ("missing", trusting("missing", MEMBER_NAME)),
        ("garbled", trusting("garbled", MEMBER_NAME)),
        ("kind", trusting("ca", MEMBER_NAME).with("caCertificateRefs", bucket)),
        ("unknown", json!({"wellKnownCACertificates": "example.com/other", "hostname": MEMBER_NAME})),
    ];
    for (name, validation) in &cases {
        put_app(&site, name, &plain, validation.clone());
    }
    let garbled = Authority::default().config_map("garbled").with("data", json!({"ca.crt": "no certificate"}));
    let web = serve(&mut site, &[http_gateway(), Authority::default().config_map("ca"), garbled]);
    for (name, validation) in cases {
        let reply = fetch(web, &format!("GET {name}.test/"));
        assert!((500..600).contains(&reply.status), "{validation} gave {reply:?}");
    }
    assert!(plain.requests().is_empty(), "these went out in plain text: {:#?}", plain.requests());
}

#[apply(http_test)]
fn the_gateway_shows_its_client_certificate_to_a_member_that_asks() {
    let (mut site, servers, clients) = (Site::empty(), Authority::default(), Authority::default());
    let app = Recorder::start_tls("app", site.ip(250), servers.issue(MEMBER_NAME).server_verifying(&clients));
    put_app(&site, "app", &app, trusting("ca", MEMBER_NAME));
    site.put("trust", &[servers.config_map("ca"), clients.issue("edge.internal").secret("edge", "")]);
    let web = serve(&mut site, &[http_gateway()]);
    assert_outcomes(web, &[("GET app.test/", "502")]);
    site.put("gateway", &[http_gateway().with("spec.tls.backend.clientCertificateRef", named("edge"))]);
    await_outcome(web, "GET app.test/", "app");
}
