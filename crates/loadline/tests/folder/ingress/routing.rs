//! Patterns, rewrites, redirects and error pages. The lab's peers suite compares many more paths with nginx.

use loadline_lab::gateway::Edit;
use loadline_lab::ingress::{CLASS, EXACT, EditIngress, PREFIX, SPECIFIC, class, ingress};
use loadline_lab::pki::Authority;
use macro_rules_attribute::apply;

use super::client::{Client, assert_received, outcome};
use super::{Edge, host, host_to};
use crate::parser::http_test;
use crate::site::PORT;

#[apply(http_test)]
fn paths_are_matched_rewritten_and_redirected_as_the_annotations_say() {
    let (mut edge, authority) = (Edge::new(), Authority::default());
    for name in ["other", "blog/app"] {
        edge.member(name);
    }
    let new = "https://new.test/start";
    edge.add([
        ingress("regex", "regex.test", &[(SPECIFIC, "/item/[0-9]+$", "app")]).annotated(&[("use-regex", "true")]),
        ingress("neighbour", "regex.test", &[(EXACT, "/exact", "other")]),
        ingress("strip", "strip.test", &[(SPECIFIC, "/api(/|$)(.*)", "app")])
            .annotated(&[("rewrite-target", "/v2/$2"), ("x-forwarded-prefix", "/api")]),
        ingress("away", "away.test", &[(SPECIFIC, "/(.*)", "app")])
            .annotated(&[("rewrite-target", "https://new.test/$1")]),
        host("unrewritten", &[("x-forwarded-prefix", "/api")]),
        host("root", &[("app-root", "/home")]),
        host("aliased", &[("server-alias", "alias.test,real.test")]),
        host_to("real", "other", &[]),
        host("merged", &[]).created_in(2020),
        ingress("blog/merged", "merged.test", &[(PREFIX, "/", "app"), (PREFIX, "/blog", "app")]).created_in(2021),
        host("moved", &[("permanent-redirect", new)]),
        host("moved-308", &[("permanent-redirect", new), ("permanent-redirect-code", "308")]),
        host("found", &[("temporal-redirect", new), ("permanent-redirect", "https://never.test/")]),
        host("found-307", &[("temporal-redirect", new), ("temporal-redirect-code", "307")]),
        host("www.twin", &[("from-to-www-redirect", "true")]),
        host("bare", &[("from-to-www-redirect", "true")]),
        authority.issue("tls.test").secret("tls", ""),
        host("tls", &[]).with_tls("tls"),
        host("both", &[("ssl-redirect", "false")]).with_tls("tls"),
        host("slash", &[("preserve-trailing-slash", "true")]).with_tls("tls"),
        host("forced", &[("force-ssl-redirect", "true")]),
    ]);
    let client = edge.start();

    client.expect_all(&[
        ("GET regex.test/ITEM/12", "app"),
        ("GET regex.test/item/twelve", "404"),
        ("GET regex.test/Exactly", "other"),
        ("GET away.test/page?x=1", "302 https://new.test/page?x=1"),
        ("GET root.test/", "302 http://root.test/home"),
        ("GET root.test/home", "app"),
        ("GET alias.test/", "app"),
        ("GET real.test/", "other"),
        ("GET merged.test/", "app"),
        ("GET merged.test/blog", "blog/app"),
        ("GET moved.test/page", "301 https://new.test/start"),
        ("GET moved-308.test/page", "308 https://new.test/start"),
        ("GET found.test/page", "302 https://new.test/start"),
        ("GET found-307.test/page", "307 https://new.test/start"),
        ("GET tls.test/page/", "308 https://tls.test/page"),
        ("GET tls.test/page?x=1", "308 https://tls.test/page?x=1"),
        ("GET both.test/page", "app"),
        ("GET slash.test/page/", "308 https://slash.test/page/"),
        ("GET forced.test/page", "308 https://forced.test/page"),
    ]);
    client.over(authority.client()).expect("GET tls.test/page", "app");
    assert_redirects_to_twin(&client, "twin.test", "www.twin.test");
    assert_redirects_to_twin(&client, "www.bare.test", "bare.test");

    client.expect("GET strip.test/api/users?page=2", "app");
    assert_eq!(edge.app.last().target, "/v2/users?page=2");
    assert_received(&edge.app, &[("x-forwarded-prefix", "/api")]);
    client.expect("GET unrewritten.test/a//%62", "app");
    assert_eq!(edge.app.last().target, "/a//%62");
    assert_received(&edge.app, &[("x-forwarded-prefix", "")]);
}

/// The Location may name the listener's port, which stands for 80 here.
#[track_caller]
fn assert_redirects_to_twin(client: &Client, from: &str, to: &str) {
    let found = outcome(&client.fetch(&format!("GET {from}/page?x=1"))).replace(&format!(":{PORT}"), "");
    assert_eq!(found, format!("308 http://{to}/page?x=1"));
    client.expect(&format!("GET {to}/page"), "app");
}

#[apply(http_test)]
fn default_backends_serve_error_pages_and_services_without_pods() {
    let mut edge = Edge::new();
    edge.service("empty", &[]);
    edge.member("spare");
    edge.member("system/fallback");
    let pages = edge.scripted_member("pages", |request, _| match request.values("x-code")[..] {
        ["404"] => "404 Not Found",
        _ => "503 Service Unavailable",
    });
    edge.scripted_member("failing", |request, _| match &request.target[..] {
        "/missing" => "404 Not Found",
        _ => "500 Internal Server Error",
    });
    let with_pages = [("default-backend", "pages"), ("custom-http-errors", "404,503")];
    edge.add([
        class(CLASS).with_key("default-backend", &format!("system/fallback:{PORT}")),
        host_to("empty", "empty", &[]),
        host_to("absent", "absent", &[]),
        host_to("spare", "empty", &[("default-backend", "spare")]),
        host("healthy", &[("default-backend", "spare")]),
        host_to("pages", "failing", &with_pages),
        host_to("shared-pages", "failing", &[("custom-http-errors", "404")]),
    ]);
    let client = edge.start();

    client.expect_all(&[
        ("GET empty.test/", "503"),
        ("GET absent.test/", "503"),
        ("GET spare.test/", "spare"),
        ("GET healthy.test/", "app"),
        ("GET unknown.test/", "system/fallback"),
    ]);
    assert_eq!(client.expect("GET pages.test/missing | Accept: application/json", "404").body, "pages");
    assert_eq!(pages.last().target, "/");
    assert_received(&pages, &[("x-code", "404"), ("x-format", "application/json"), ("x-original-uri", "/missing")]);
    assert_eq!(client.expect("GET pages.test/broken", "500").body, "failing", "500 is not among the statuses");
    assert_eq!(client.fetch("GET shared-pages.test/missing").body, "system/fallback");
}
