//! ingress-nginx's CORS.

use loadline_lab::ingress::EditIngress;
use macro_rules_attribute::apply;

use super::client::assert_headers;
use super::{BASIC_AUTH, Edge, host, users};
use crate::parser::http_test;

const ORIGIN: &str = "access-control-allow-origin";

#[apply(http_test)]
fn cors_headers_go_to_allowed_origins_and_a_preflight_needs_no_password() {
    let mut edge = Edge::new();
    let listed = [
        ("enable-cors", "true"),
        ("cors-allow-origin", "https://shop.test, https://*.blog.test"),
        ("cors-allow-methods", "GET, PUT"),
        ("cors-allow-headers", "X-Token"),
        ("cors-allow-credentials", "false"),
        ("cors-expose-headers", "X-Total"),
        ("cors-max-age", "600"),
    ];
    edge.add([users(), host("off", &[]), host("any", BASIC_AUTH).annotated(&listed[..1]), host("listed", &listed)]);
    let client = edge.start();

    assert_headers(&client.expect("OPTIONS off.test/ | Origin: https://shop.test", "app"), &[(ORIGIN, "")]);
    let headers = "DNT, Keep-Alive, User-Agent, X-Requested-With, If-Modified-Since, Cache-Control, Content-Type, \
        Range, Authorization";
    let defaults = [
        (ORIGIN, "*"),
        ("access-control-allow-methods", "GET, PUT, POST, DELETE, PATCH, OPTIONS"),
        ("access-control-allow-headers", headers),
        ("access-control-allow-credentials", "true"),
        ("access-control-expose-headers", ""),
        ("access-control-max-age", "1728000"),
    ];
    assert_headers(&client.expect("OPTIONS any.test/ | Origin: https://shop.test", "204"), &defaults);
    assert_headers(&client.expect("GET any.test/ | Origin: https://shop.test", "401"), &defaults);

    for (method, expected, origin) in [("OPTIONS", "204", "https://shop.test"), ("GET", "app", "https://a.blog.test")] {
        let chosen = [
            (ORIGIN, origin),
            ("access-control-allow-methods", "GET, PUT"),
            ("access-control-allow-headers", "X-Token"),
            ("access-control-allow-credentials", ""),
            ("access-control-expose-headers", "X-Total"),
            ("access-control-max-age", "600"),
        ];
        assert_headers(&client.expect(&format!("{method} listed.test/ | Origin: {origin}"), expected), &chosen);
    }
    for origin in ["http://shop.test", "https://shop.test.other.test", "https://b.a.blog.test", "https://blog.test"] {
        assert_headers(&client.expect(&format!("OPTIONS listed.test/ | Origin: {origin}"), "app"), &[(ORIGIN, "")]);
    }
}
