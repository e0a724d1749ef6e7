//! Hashing, affinity and canaries.

use std::collections::BTreeSet;

use loadline_lab::client::Reply;
use loadline_lab::gateway::Edit;
use loadline_lab::ingress::{EditIngress, Keys, PREFIX, ingress};
use loadline_lab::pki::Authority;
use macro_rules_attribute::apply;
use serde_json::Value;

use super::client::{Client, outcome};
use super::{Edge, host, host_to};
use crate::parser::http_test;

const AFFINITY: (&str, &str) = ("affinity", "cookie");

/// The cookie as `NAME=VALUE`, and its attributes in lower case.
#[track_caller]
fn cookie(reply: &Reply) -> (String, BTreeSet<String>) {
    let Some(line) = reply.header("set-cookie") else { panic!("{reply:?} sets no cookie") };
    let mut parts = line.split(';').map(str::trim);
    (parts.next().unwrap().into(), parts.map(str::to_lowercase).collect())
}

/// Returns the request with the cookie that it gets, and the member to which that keeps it.
#[track_caller]
fn stick(client: &Client, request: &str) -> (String, String) {
    let first = client.fetch(request);
    let (again, member) = (format!("{request} | Cookie: other=1; {}", cookie(&first).0), outcome(&first));
    assert_eq!(client.outcomes(&again, 6), [member.as_str()], "{again}");
    (again, member)
}

#[apply(http_test)]
fn a_hash_or_a_cookie_keeps_a_client_on_one_pod() {
    let (mut edge, authority) = (Edge::new(), Authority::default());
    let pods = edge.pods(6);
    for name in ["turns", "hashed", "sticky", "tailored", "persistent"] {
        edge.service(name, &pods[..3]);
    }
    let tailored = [
        AFFINITY,
        ("affinity-mode", "balanced"),
        ("session-cookie-name", "route"),
        ("session-cookie-path", "/shop"),
        ("session-cookie-domain", "tailored.test"),
        ("session-cookie-max-age", "600"),
        ("session-cookie-expires", "600"),
        ("session-cookie-samesite", "Strict"),
        ("session-cookie-secure", "true"),
    ];
    edge.add([
        authority.issue("sticky.test").secret("sticky", ""),
        host_to("turns", "turns", &[("load-balance", "round_robin")]),
        host_to("hashed", "hashed", &[("upstream-hash-by", "$http_x_user"), ("load-balance", "round_robin")]),
        ingress("sticky", "sticky.test", &[(PREFIX, "/cart", "sticky")])
            .annotated(&[AFFINITY, ("ssl-redirect", "false")])
            .with_tls("sticky"),
        host_to("tailored", "tailored", &tailored),
        host_to("persistent", "persistent", &[AFFINITY, ("affinity-mode", "persistent")]),
    ]);
    let client = edge.start();

    assert_eq!(client.outcomes("GET turns.test/", 12), ["pod0", "pod1", "pod2"]);
    let pods_of_user = |user| client.outcomes(&format!("GET hashed.test/ | X-User: user{user}"), 3);
    let chosen: BTreeSet<Vec<String>> = (0..20).map(pods_of_user).collect();
    assert!(chosen.len() > 1 && chosen.iter().all(|pods| pods.len() == 1), "the users' pods are {chosen:?}");

    stick(&client, "GET sticky.test/cart");
    let (pair, attributes) = cookie(&client.fetch("GET sticky.test/cart/items"));
    assert!(pair.starts_with("INGRESSCOOKIE="), "the cookie is {pair}");
    assert_eq!(Vec::from_iter(attributes), ["httponly", "path=/cart"]);
    let (_, attributes) = cookie(&client.over(authority.client()).fetch("GET sticky.test/cart"));
    assert_eq!(Vec::from_iter(attributes), ["httponly", "path=/cart", "secure"]);
    assert_eq!(client.fetch("GET sticky.test/cart | Cookie: INGRESSCOOKIE=of-the-old-controller").status, 200);

    stick(&client, "GET tailored.test/");
    let (pair, attributes) = cookie(&client.fetch("GET tailored.test/"));
    let (expiry, others): (Vec<_>, Vec<_>) = attributes.into_iter().partition(|text| text.starts_with("expires="));
    assert!(pair.starts_with("route=") && expiry.len() == 1, "the cookie is {pair}, with {expiry:?}");
    assert_eq!(others, ["domain=tailored.test", "httponly", "max-age=600", "path=/shop", "samesite=strict", "secure"]);

    let sessions: Vec<_> = (0..4).map(|_| stick(&client, "GET persistent.test/")).collect();
    edge.service("persistent", &pods);
    edge.save();
    client.await_outcome("GET persistent.test/", "pod5");
    sessions.iter().for_each(|(request, member)| drop(client.expect(request, member)));
}

/// The host `NAME.test` with `main_keys`, and its canary.
fn with_canary(name: &str, main_keys: Keys<'_>, keys: Keys<'_>) -> [Value; 2] {
    let canary = host_to(name, "canary", keys).annotated(&[("canary", "true")]);
    // The canary is the older one, and still must not take the path for itself.
    [
        host(name, main_keys).created_in(2021),
        canary.with("metadata.name", format!("{name}-canary").into()).created_in(2020),
    ]
}

#[apply(http_test)]
fn a_canary_is_chosen_by_header_then_cookie_then_weight_and_inherits_the_guards() {
    let mut edge = Edge::new();
    let canary = edge.member("canary");
    let (by_header, by_cookie) = (("canary-by-header", "X-Canary"), ("canary-by-cookie", "beta"));
    let stranger = edge.stranger_ip().to_string();
    let inherited = [("denylist-source-range", stranger.as_str()), ("rewrite-target", "/rewritten")];
    edge.add(with_canary("none", &[], &[by_header, by_cookie]));
    edge.add(with_canary("all", &[], &[by_header, by_cookie, ("canary-weight", "100")]));
    edge.add(with_canary("value", &[], &[by_header, ("canary-by-header-value", "blue")]));
    edge.add(with_canary("pattern", &[], &[by_header, ("canary-by-header-pattern", "team-[0-9]")]));
    edge.add(with_canary("quarter", &[], &[("canary-weight", "250"), ("canary-weight-total", "1000")]));
    edge.add(with_canary("guarded", &inherited, &[by_header]));
    edge.add(with_canary("sticky", &[AFFINITY], &[AFFINITY, ("canary-weight", "50")]));
    edge.add([host_to("orphan", "canary", &[("canary", "true"), ("canary-weight", "100")])]);
    let client = edge.start();

    client.expect_all(&[
        ("GET none.test/", "app"),
        ("GET none.test/ | X-Canary: always", "canary"),
        ("GET none.test/ | X-Canary: maybe", "app"),
        ("GET none.test/ | Cookie: other=1; beta=always", "canary"),
        ("GET none.test/ | X-Canary: never | Cookie: beta=always", "app"),
        ("GET none.test/ | X-Canary: maybe | Cookie: beta=always", "canary"),
        ("GET all.test/", "canary"),
        ("GET all.test/ | X-Canary: never", "app"),
        ("GET all.test/ | Cookie: beta=never", "app"),
        ("GET all.test/ | X-Canary: always | Cookie: beta=never", "canary"),
        ("GET value.test/ | X-Canary: blue", "canary"),
        ("GET value.test/ | X-Canary: always", "app"),
        ("GET pattern.test/ | X-Canary: our-team-7-only", "canary"),
        ("GET pattern.test/ | X-Canary: team-x", "app"),
        ("GET orphan.test/", "404"),
        ("GET guarded.test/page | X-Canary: always", "canary"),
    ]);
    assert_eq!(canary.last().target, "/rewritten");
    client.at(edge.stranger_ip()).expect("GET guarded.test/ | X-Canary: always", "403");

    let shares = client.tally("GET quarter.test/", 100);
    assert!(shares.len() == 2 && (5..=48).contains(&shares["canary"]), "a quarter of 100 requests gave {shares:?}");
    for _ in 0..4 {
        stick(&client, "GET sticky.test/");
    }
}
