//! Source ranges and passwords.

use std::io::{ErrorKind, Write};
use std::time::{Duration, Instant};

use loadline_lab::ingress::{CLASS, EditIngress, PREFIX, authorization, ingress, opaque_secret};
use macro_rules_attribute::apply;

use super::client::{assert_headers, assert_received, outcome};
use super::{BASIC_AUTH, BCRYPT, Edge, PASSWORD, host};
use crate::gateway::{exchange, head};
use crate::parser::http_test;

/// These are further hashes of [`PASSWORD`].
const APR1: &str = "$apr1$saltsalt$1wcO0UXrrrYuRqru5simD1";
const SHA1: &str = "{SHA}CEo1Ae3vaEXy8eQZjsOiuBz1xrw=";
const COSTLY_BCRYPT: &str = "$2y$10$abcdefghijklmnopqrstuuYoA/Ig5dOcHJ1Uzls.zCgSC7r9v4W76";

#[apply(http_test)]
fn source_ranges_and_passwords_guard_a_path_in_every_spelling() {
    let mut edge = Edge::new();
    let (known, stranger) = (format!("192.0.2.0/24, {}", edge.client_ip()), edge.stranger_ip().to_string());
    let allowed = ("allowlist-source-range", known.as_str());
    edge.add([
        opaque_secret("users", &[("auth", &format!("ann:{BCRYPT}\nbob:{APR1}\ncat:{SHA1}\n"))]),
        opaque_secret("map", &[("dan", APR1)]),
        host("allow", &[allowed]),
        host("white", &[("whitelist-source-range", &known)]),
        host("deny", &[("denylist-source-range", &stranger), ("allowlist-source-range", "127.0.0.0/8")]),
        host("basic", BASIC_AUTH).annotated(&[("auth-realm", "Staff only")]),
        host("map", &[("auth-type", "basic"), ("auth-secret", "map"), ("auth-secret-type", "auth-map")]),
        host("all", BASIC_AUTH).annotated(&[allowed]),
        host("any", BASIC_AUTH).annotated(&[allowed, ("satisfy", "any")]),
        host("moved", BASIC_AUTH).annotated(&[allowed, ("permanent-redirect", "https://new.test/")]),
        host("partly", &[]),
        ingress("admin", "partly.test", &[(PREFIX, "/admin", "app")]).annotated(BASIC_AUTH),
    ]);
    let client = edge.start();
    let (stranger, ann) = (client.at(edge.stranger_ip()), authorization("ann", PASSWORD));

    for (name, expected) in [
        ("allow", ["app", "app", "403", "403"]),
        ("white", ["app", "app", "403", "403"]),
        ("deny", ["app", "app", "403", "403"]),
        ("basic", ["401", "app", "401", "app"]),
        ("all", ["401", "app", "403", "403"]),
        ("any", ["app", "app", "401", "app"]),
        ("moved", ["301 https://new.test/"; 4]),
    ] {
        let (without, with) = (format!("GET {name}.test/"), format!("GET {name}.test/ | {ann}"));
        let replies = [client.fetch(&without), client.fetch(&with), stranger.fetch(&without), stranger.fetch(&with)];
        let outcomes = replies.each_ref().map(outcome);
        assert_eq!(outcomes, expected, "{name}.test for a known client and a stranger, without and with a password");
    }
    for (name, user, password, expected) in [
        ("basic", "ann", "wrong", "401"),
        ("basic", "ann", "", "401"),
        ("basic", "ann", BCRYPT, "401"),
        ("basic", "dan", PASSWORD, "401"),
        ("basic", "bob", PASSWORD, "app"),
        ("basic", "cat", PASSWORD, "app"),
        ("map", "ann", PASSWORD, "401"),
        ("map", "dan", PASSWORD, "app"),
    ] {
        client.expect(&format!("GET {name}.test/{user} | {}", authorization(user, password)), expected);
    }
    assert_received(&edge.app, &[("authorization", "")]);
    assert_headers(&client.fetch("GET basic.test/"), &[("www-authenticate", r#"Basic realm="Staff only""#)]);

    client.expect("GET partly.test/", "app");
    for path in ["/admin", "/%61dmin", "//admin", "/./admin/", "/x/../admin", "/x/%2e%2e/admin", "/x%2F..%2Fadmin"] {
        client.expect(&format!("GET partly.test{path}"), "401");
    }
    let shown = format!("{}{}", edge.site.status(), edge.site.process().log());
    assert!([BCRYPT, APR1, SHA1].iter().all(|hash| !shown.contains(hash)), "a hash is in the status or the log");
}

#[apply(http_test)]
fn other_hosts_are_served_promptly_while_passwords_are_checked() {
    let mut edge = Edge::new();
    let users = opaque_secret("users", &[("auth", &format!("ann:{COSTLY_BCRYPT}"))]);
    edge.add([users, host("guarded", BASIC_AUTH), host("open", &[])]);
    edge.save();
    // The only worker has all connections, so none could be served if it computed a hash itself.
    edge.site.start_with(&mut edge.site.command_with_workers(1));
    let client = edge.client_of(CLASS);
    client.expect("GET guarded.test/", "401");

    let guess = |index: u32| {
        let mut stream = client.connect();
        let request = format!("GET guarded.test/ | {}", authorization("ann", &format!("guess {index}")));
        stream.write_all(head(&request).as_bytes()).unwrap();
        stream.set_nonblocking(true).unwrap();
        stream
    };
    let guesses: Vec<_> = (0..24).map(guess).collect();
    let (mut stream, start) = (client.connect(), Instant::now());
    for _ in 0..30 {
        assert_eq!(outcome(&exchange(&mut stream, "GET open.test/", "")), "app");
    }
    let elapsed = start.elapsed();
    let is_waiting =
        guesses.iter().any(|guess| guess.peek(&mut [0]).is_err_and(|error| error.kind() == ErrorKind::WouldBlock));
    assert!(is_waiting, "every password was checked before the other host was served, which took {elapsed:?}");
    assert!(elapsed < Duration::from_secs(3), "30 requests to another host took {elapsed:?}");
}
