//! A guard that can't be served or read closes its paths.

use loadline_lab::ingress::{CLASS, EditIngress, Keys, NGINX_PREFIX, PREFIX, SPECIFIC, ingress, opaque_secret};
use loadline_lab::pki::Authority;
use macro_rules_attribute::apply;
use serde_json::Value;

use super::client::Client;
use super::{BCRYPT, Edge, host, users};
use crate::commands::check;
use crate::parser::http_test;
use crate::site::documents;

const BASIC: (&str, &str) = ("auth-type", "basic");
const HTTPS: (&str, &str) = ("backend-protocol", "HTTPS");

/// Each of these closes the paths of its own Ingress. `$host` keeps every URL inside the instance under test.
const REFUSED: &[(&str, Keys<'static>)] = &[
    ("snippet", &[("configuration-snippet", "deny all;")]),
    ("auth-snippet", &[("auth-url", "https://$host/"), ("auth-snippet", "return 403;")]),
    ("modsecurity", &[("enable-modsecurity", "true")]),
    ("owasp", &[("enable-owasp-core-rules", "true")]),
    ("rules", &[("enable-modsecurity", "true"), ("modsecurity-snippet", "SecRuleEngine On")]),
    ("digest", &[("auth-type", "digest"), ("auth-secret", "users")]),
    ("auth-type", &[("auth-type", "basci"), ("auth-secret", "users")]),
    ("no-secret", &[BASIC]),
    ("missing-secret", &[BASIC, ("auth-secret", "missing")]),
    ("foreign-secret", &[BASIC, ("auth-secret", "blog/users")]),
    ("wrong-key", &[BASIC, ("auth-secret", "clients")]),
    ("secret-type", &[BASIC, ("auth-secret", "users"), ("auth-secret-type", "auth-list")]),
    ("url", &[("auth-url", "no URL")]),
    ("variable", &[("auth-url", "https://$host/$no_such_variable")]),
    ("unknown", &[("auth-by-fingerprint", "true")]),
    ("allowlist", &[("allowlist-source-range", "127.0.0.0/8, office")]),
    ("whitelist", &[("whitelist-source-range", "127.0.0.0/33")]),
    ("denylist", &[("denylist-source-range", "192.0.2")]),
    ("verify", &[HTTPS, ("proxy-ssl-secret", "default/clients"), ("proxy-ssl-verify", "yes please")]),
    ("missing-trust", &[HTTPS, ("proxy-ssl-secret", "default/missing"), ("proxy-ssl-verify", "on")]),
    ("fcgi", &[("backend-protocol", "FCGI")]),
];

/// Each of these guards the whole host.
const REFUSED_FOR_HOSTS: &[(&str, Keys<'static>)] = &[
    ("server-snippet", &[("server-snippet", "deny all;")]),
    ("missing-ca", &[("auth-tls-secret", "default/missing")]),
    ("match-cn", &[("auth-tls-secret", "default/clients"), ("auth-tls-match-cn", "CN=admin")]),
    ("verify-client", &[("auth-tls-secret", "default/clients"), ("auth-tls-verify-client", "sometimes")]),
];

const REFUSED_PATTERNS: [(&str, &str); 2] = [("lookahead", "/admin(?!/open)"), ("backreference", r"/admin/(x)\1?")];

fn admin(name: &str, path: &str, keys: Keys<'_>) -> Value {
    ingress(&format!("{name}-admin"), &format!("{name}.test"), &[(SPECIFIC, path, "admin")]).annotated(keys)
}

fn refused_ingresses() -> Vec<Value> {
    let guarded = REFUSED.iter().chain(REFUSED_FOR_HOSTS).map(|(name, keys)| admin(name, "/admin", keys));
    guarded.chain(REFUSED_PATTERNS.map(|(name, path)| admin(name, path, &[("use-regex", "true")]))).collect()
}

#[apply(http_test)]
fn a_refused_guard_gives_503_from_the_start_or_once_it_is_added_and_no_shorter_path_takes_over() {
    let mut edge = Edge::new();
    edge.member("admin");
    let guards = REFUSED.iter().chain(REFUSED_FOR_HOSTS).map(|(name, _)| *name);
    let names: Vec<&str> = guards.chain(REFUSED_PATTERNS.map(|(name, _)| name)).collect();
    let expect_everywhere = |client: &Client, names: &[&str], path: &str, expected: &str| {
        let requests: Vec<String> = names.iter().map(|name| format!("GET {name}.test{path}")).collect();
        client.expect_all(&requests.iter().map(|request| (request.as_str(), expected)).collect::<Vec<_>>());
    };
    edge.add(names.iter().map(|name| host(name, &[])));
    edge.add(refused_ingresses());
    edge.add([
        users(),
        opaque_secret("blog/users", &[("auth", &format!("ann:{BCRYPT}"))]),
        opaque_secret("clients", &[("ca.crt", &Authority::default().pem())]),
        host("harmless", &[("enable-modsecurity", "false"), ("enable-owasp-core-rules", "false")]),
    ]);
    let client = edge.start();
    let assert_closed = || {
        expect_everywhere(&client, &names, "/admin/x", "503");
        expect_everywhere(&client, &names[..REFUSED.len()], "/", "app");
        expect_everywhere(&client, &names[REFUSED.len()..][..REFUSED_FOR_HOSTS.len()], "/", "503");
        client.expect("GET harmless.test/", "app");
    };
    assert_closed();

    edge.add(names.iter().map(|name| admin(name, "/admin", &[])));
    edge.save();
    client.await_outcome("GET snippet.test/admin/x", "admin");
    expect_everywhere(&client, &names, "/admin/x", "admin");

    edge.add(refused_ingresses());
    edge.save();
    client.await_outcome("GET snippet.test/admin/x", "503");
    assert_closed();
}

#[apply(http_test)]
fn a_fault_beside_readable_rules_gives_503_for_a_new_ingress_and_for_an_edited_one() {
    let unquoted = |name: &str| {
        let mut ingress = admin(name, "/admin", &[]);
        ingress["metadata"]["annotations"][format!("{NGINX_PREFIX}limit-rps")] = 5.into();
        ingress
    };
    let mut edge = Edge::new();
    edge.member("admin");
    edge.add([host("new", &[]), unquoted("new"), host("edited", &[]), admin("edited", "/admin", &[])]);
    let client = edge.start();
    client.expect_all(&[("GET new.test/admin", "503"), ("GET new.test/", "app"), ("GET edited.test/admin", "admin")]);

    edge.add([unquoted("edited")]);
    edge.save();
    client.await_outcome("GET edited.test/admin", "503");
    let class = edge.site.balancer(CLASS);
    let shown = class["ingresses"].as_array().unwrap().iter().find(|shown| shown["name"] == "edited-admin").unwrap();
    assert_eq!([&shown["state"], &shown["diagnostics"][0]["code"]], ["refused", "unquoted_value"], "{shown:#}");
}

/// `check` opens no connection, so these addresses are never contacted.
#[test]
fn check_refuses_an_auth_url_with_a_link_local_address() {
    for (url, expected) in [
        ("http://169.254.7.7/check", 1),
        ("http://[fe80::7]/check", 1),
        ("http://[::ffff:169.254.7.7]/check", 1),
        ("http://192.0.2.7/check", 0),
    ] {
        let shop = ingress("shop", "shop.test", &[(PREFIX, "/", "app")]).annotated(&[("auth-url", url)]);
        let (code, report) = check(&["--assume-ids"], documents(&[shop]));
        let mut diagnostics = report["objects"][0]["diagnostics"].as_array().into_iter().flatten();
        let names_it = diagnostics.any(|found| found["severity"] == "error" && found.to_string().contains("auth-url"));
        assert_eq!((code, names_it), (expected, expected == 1), "{url} gave {report:#}");
    }
}
