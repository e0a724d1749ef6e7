//! Asking another server whether a request may pass.

use loadline_lab::ingress::{EditIngress, Keys, PREFIX, authorization, config_map, ingress};
use loadline_lab::recorder::Request;
use macro_rules_attribute::apply;

use super::client::{assert_headers, assert_received, outcome};
use super::{BASIC_AUTH, Edge, PASSWORD, configured_class, host, host_to, users};
use crate::parser::http_test;

/// The server decides by the client's X-Token.
fn judge(request: &Request, _: usize) -> &'static str {
    match request.values("x-token")[..] {
        ["ann"] => "200 OK\r\nX-User: ann\r\nX-Private: unlisted\r\nSet-Cookie: session=renewed",
        ["nameless"] => "202 Accepted",
        ["banned"] => "403 Forbidden",
        ["odd"] => "302 Found\r\nLocation: /elsewhere",
        _ => "401 Unauthorized\r\nWWW-Authenticate: Bearer",
    }
}

#[apply(http_test)]
fn an_external_server_admits_refuses_or_sends_to_sign_in() {
    let mut edge = Edge::new();
    let auth = edge.scripted_member("auth", judge);
    edge.scripted_member("failing", |_, _| "500 Internal Server Error");
    let url = format!("http://{}/check?host=$host", auth.address);
    let asking = |name, keys: Keys<'_>| host(name, keys).annotated(&[("auth-url", &url)]);
    let to_failing = |name, keys: Keys<'_>| host_to(name, "failing", keys).annotated(&[("auth-url", &url)]);
    let signin = ("auth-signin", "https://login.test/start");
    let tailored = [
        ("auth-method", "POST"),
        ("auth-proxy-set-headers", "default/question"),
        ("auth-request-redirect", "https://return.test/"),
    ];
    edge.add(configured_class("global", &[("global-auth-url", &url)]));
    edge.add([
        asking("plain", &[("auth-response-headers", "X-User, X-Groups")]),
        asking("signin", &[signin]),
        asking("parameter", &[signin, ("auth-signin-redirect-param", "next")]),
        config_map("question", &[("X-Realm", "staff")]),
        asking("tailored", &tailored),
        to_failing("failing", &[]),
        to_failing("always", &[("auth-always-set-cookie", "true")]),
        host("dead", &[("auth-url", &format!("http://{}/", edge.site.dead_member()))]),
        host("covered", &[]).of_class("global"),
        host("exempt", &[("enable-global-auth", "false")]).of_class("global"),
    ]);
    let client = edge.start();

    assert_headers(&client.expect("GET plain.test/", "401"), &[("www-authenticate", "Bearer")]);
    client.expect_all(&[
        ("GET plain.test/ | X-Token: banned", "403"),
        ("GET plain.test/ | X-Token: odd", "500"),
        ("GET dead.test/ | X-Token: ann", "500"),
        ("GET signin.test/ | X-Token: banned", "403"),
    ]);
    for (name, parameter) in [("signin", "rd"), ("parameter", "next")] {
        let found = outcome(&client.fetch(&format!("GET {name}.test/cart?a=1&b=2")));
        let expected = format!("302 https://login.test/start?{parameter}=http://{name}.test%2Fcart%3Fa%3D1%26b%3D2");
        assert_eq!(found, expected);
    }
    assert!(edge.app.requests().is_empty(), "these were never admitted: {:#?}", edge.app.requests());

    let forged = "X-User: root | x_user: root | X-Groups: admins | X-Original-URL: /open | X-Original-Method: GET";
    let reply =
        client.upload(&format!("PUT plain.test/cart?a=1 | X-Token: ann | Connection: x-user | {forged}"), "toy");
    assert_headers(&reply, &[("set-cookie", "session=renewed")]);
    assert_eq!((auth.last().line(), &*auth.last().body), ("GET /check?host=plain.test HTTP/1.1", ""));
    assert_received(&auth, &[("x-original-url", "http://plain.test/cart?a=1"), ("x-original-method", "PUT")]);
    assert_received(&auth, &[("x-auth-request-redirect", "/cart?a=1"), ("x-real-ip", &edge.client_ip().to_string())]);
    assert_eq!((edge.app.last().line(), &*edge.app.last().body), ("PUT /cart?a=1 HTTP/1.1", "toy"));
    assert_received(&edge.app, &[("x-user", "ann"), ("x_user", ""), ("x-groups", ""), ("x-private", "")]);
    client.expect(&format!("GET plain.test/ | X-Token: nameless | {forged}"), "app");
    assert_received(&edge.app, &[("x-user", ""), ("x_user", ""), ("x-groups", "")]);

    client.expect("GET tailored.test/ | X-Token: ann | X-Realm: forged", "app");
    assert_eq!(auth.last().method, "POST");
    assert_received(&auth, &[("x-realm", "staff"), ("x-auth-request-redirect", "https://return.test/")]);
    assert_headers(&client.expect("GET failing.test/ | X-Token: ann", "500"), &[("set-cookie", "")]);
    assert_headers(&client.expect("GET always.test/ | X-Token: ann", "500"), &[("set-cookie", "session=renewed")]);

    edge.client_of("global").expect_all(&[
        ("GET covered.test/", "401"),
        ("GET covered.test/ | X-Token: ann", "app"),
        ("GET exempt.test/", "app"),
    ]);
}

#[apply(http_test)]
fn an_auth_url_on_the_requests_own_host_asks_its_route_and_gets_around_no_guard() {
    let mut edge = Edge::new();
    let (auth, vault) = (edge.scripted_member("auth", judge), edge.member("vault"));
    let oauth = [
        ("auth-url", "https://$host/oauth2/auth"),
        ("auth-signin", "https://$host/oauth2/start?rd=$escaped_request_uri"),
        ("auth-response-headers", "X-User"),
    ];
    let beside = |name: &str, service, keys: Keys<'_>| {
        ingress(&format!("{name}-oauth"), &format!("{name}.test"), &[(PREFIX, "/oauth2", service)]).annotated(keys)
    };
    edge.add(["shop", "ranged", "locked", "refused", "circular"].map(|name| host(name, &oauth)));
    // The member `vault` admits everyone, so only its route's guard stands in the way.
    edge.add([
        users(),
        beside("shop", "auth", &[]),
        beside("ranged", "vault", &[("allowlist-source-range", "192.0.2.0/24")]),
        beside("locked", "vault", BASIC_AUTH),
        beside("refused", "vault", &[("configuration-snippet", "deny all;")]),
    ]);
    let client = edge.start();

    client.expect("GET shop.test/cart", "302 https://shop.test/oauth2/start?rd=%2Fcart");
    for name in ["ranged", "locked", "refused", "circular"] {
        let reply = client.fetch(&format!("GET {name}.test/ | X-Token: ann | {}", authorization("bob", PASSWORD)));
        assert!([302, 401, 403, 500].contains(&reply.status), "{name}.test gave {reply:?}");
    }
    assert!(vault.requests().is_empty(), "these got around a guard: {:#?}", vault.requests());
    assert!(edge.app.requests().is_empty(), "these were never admitted: {:#?}", edge.app.requests());

    client.expect("GET shop.test/cart | X-Token: ann", "app");
    assert_eq!(auth.last().target, "/oauth2/auth");
    assert_received(&auth, &[("host", "shop.test"), ("x-original-url", "http://shop.test/cart")]);
    assert_received(&edge.app, &[("x-user", "ann")]);
}
