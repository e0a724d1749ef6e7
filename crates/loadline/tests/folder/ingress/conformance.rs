//! Ingress v1 itself. The first two tests cover the scenarios of Kubernetes' ingress-controller-conformance.

use loadline_lab::gateway::Edit;
use loadline_lab::ingress::{
    EXACT, EditIngress, PREFIX, SPECIFIC, authorization, backend, catch_all, class, class_of, ingress,
};
use loadline_lab::pki::Authority;
use loadline_lab::wait::until_ok;
use macro_rules_attribute::apply;
use serde_json::{Value, json};

use super::client::{assert_headers, assert_received};
use super::{BASIC_AUTH, Edge, PASSWORD, host, host_to, users};
use crate::parser::http_test;

#[apply(http_test)]
fn an_ingress_of_our_class_routes_by_host_and_path() {
    let (mut edge, authority) = (Edge::new(), Authority::default());
    let [exact, _, _] = ["exact", "short", "long"].map(|name| edge.member(name));
    let mut by_port_name = host("named", &[("ssl-redirect", "false")]).with_tls("named");
    by_port_name["spec"]["rules"][0]["http"]["paths"][0]["backend"]["service"]["port"] = json!({"name": "main"});
    let mut by_annotation = host("annotated", &[]).with("spec.ingressClassName", Value::Null);
    by_annotation["metadata"]["annotations"]["kubernetes.io/ingress.class"] = "loadline".into();
    edge.add([
        ingress("exact", "exact.test", &[(EXACT, "/cart", "exact")]),
        ingress("prefix", "prefix.test", &[(PREFIX, "/shop", "short"), (PREFIX, "/shop/toys", "long")]),
        ingress("mixed", "mixed.test", &[(PREFIX, "/cart", "short"), (EXACT, "/cart", "exact")]),
        ingress("slash", "slash.test", &[(PREFIX, "/shop/toys/", "long"), (EXACT, "/cart/", "exact")]),
        ingress("wild", "*.wild.test", &[(PREFIX, "/", "app")]),
        host_to("special.wild", "long", &[]),
        authority.issue("named.test").secret("named", ""),
        by_port_name,
        by_annotation,
        class_of("example.com/other", "other"),
        host("foreign", &[]).of_class("other"),
        host("unknown", &[]).of_class("no-such-class"),
        host("classless", &[]).with("spec.ingressClassName", Value::Null),
    ]);
    let client = edge.start();

    client.expect_all(&[
        ("GET exact.test/cart", "exact"),
        ("GET exact.test/cart/", "404"),
        ("GET exact.test/CART", "404"),
        ("GET exact.test/other", "404"),
        ("GET prefix.test/shop", "short"),
        ("GET prefix.test/shop/", "short"),
        ("GET prefix.test/SHOP", "404"),
        ("GET prefix.test/shop/toys", "long"),
        ("GET prefix.test/shop/toys/kites", "long"),
        ("GET prefix.test/shop/books", "short"),
        ("GET prefix.test/shopping", "404"),
        ("GET mixed.test/cart", "exact"),
        ("GET mixed.test/cart/items", "short"),
        ("GET slash.test/shop/toys", "long"),
        ("GET slash.test/shop/toys/", "long"),
        ("GET slash.test/cart", "404"),
        ("GET slash.test/cart/", "exact"),
        ("GET sub.named.test/", "404"),
        ("GET two.one.wild.test/", "404"),
        ("GET wild.test/", "404"),
        ("GET special.wild.test/", "long"),
        ("GET annotated.test/", "app"),
        ("GET foreign.test/", "404"),
        ("GET unknown.test/", "404"),
        ("GET classless.test/", "404"),
    ]);
    assert_eq!(exact.last().target, "/cart/");
    let secure = client.over(authority.client());
    for (client, name) in [(&client, "one.wild.test"), (&client, "named.test"), (&secure, "named.test")] {
        client.expect(&format!("GET {name}/"), "app");
        assert_received(&edge.app, &[("host", name)]);
    }
    assert_eq!(["other", "no-such-class"].map(|class| edge.balancer(class)), [Value::Null, Value::Null]);
}

#[apply(http_test)]
fn a_default_backend_takes_every_other_request_and_uses_all_its_pods() {
    const DATE: &str = "Sat, 01 Jan 2000 00:00:00 GMT";
    let mut edge = Edge::new();
    let echo = edge.scripted_member(
        "echo",
        |_, _| "200 OK\r\nContent-Type: text/plain\r\nServer: echo\r\nDate: Sat, 01 Jan 2000 00:00:00 GMT",
    );
    edge.service("pods", &edge.pods(10));
    let mut default_class = class("default");
    default_class["metadata"]["annotations"]["ingressclass.kubernetes.io/is-default-class"] = "true".into();
    edge.add([
        catch_all("rest", "echo"),
        ingress("partial", "partial.test", &[(PREFIX, "/own", "echo")]).with("spec.defaultBackend", backend("app")),
        default_class,
        catch_all("classless", "pods").with("spec.ingressClassName", Value::Null),
    ]);
    let client = edge.start();

    let address = client.address.to_string();
    for (method, host, path) in [
        ("GET", "any.test", "/"),
        ("GET", "any.test", "/deep/page"),
        ("POST", "other.test", "/"),
        ("PUT", &address, "/thing"),
        ("DELETE", "other.test", "/thing"),
        ("PATCH", "any.test", "/thing"),
    ] {
        let reply = client.expect(&format!("{method} {host}{path} | User-Agent: visitor/1"), "echo");
        assert_headers(&reply, &[("content-length", "4"), ("content-type", "text/plain"), ("date", DATE)]);
        assert!(reply.header("server").is_some(), "{reply:?} has no Server");
        assert_eq!(echo.last().line(), format!("{method} {path} HTTP/1.1"));
        assert_received(&echo, &[("user-agent", "visitor/1")]);
    }
    client.expect_all(&[("GET partial.test/own", "echo"), ("GET partial.test/other", "app")]);

    let pods: Vec<String> = (0..10).map(|index| format!("pod{index}")).collect();
    assert_eq!(edge.client_of("default").outcomes("GET any.test/", 100), pods);
}

#[apply(http_test)]
fn a_solver_of_cert_manager_answers_beside_a_guarded_host_that_redirects() {
    const CHALLENGE: &str = "/.well-known/acme-challenge/Zm9v-YmFy_0";
    let (mut edge, authority) = (Edge::new(), Authority::default());
    edge.member("solver");
    // The certificate's Secret doesn't exist until the challenge is met.
    let guarded = |name| host(name, BASIC_AUTH).annotated(&[("force-ssl-redirect", "true")]).with_tls(name);
    let solver = |name: &str, kind| {
        ingress(&format!("cm-acme-http-solver-{name}"), &format!("{name}.test"), &[(kind, CHALLENGE, "solver")])
            .annotated(&[("whitelist-source-range", "0.0.0.0/0,::/0")])
            .with("metadata.labels", json!({"acme.cert-manager.io/http01-solver": "true"}))
    };
    // With `http01-edit-in-place`, the solver's path joins the guarded Ingress itself.
    let in_place = ingress("in-place", "in-place.test", &[(SPECIFIC, CHALLENGE, "solver"), (PREFIX, "/", "app")])
        .annotated(BASIC_AUTH)
        .annotated(&[("denylist-source-range", &edge.stranger_ip().to_string())])
        .with_tls("in-place");
    edge.add([users(), guarded("shop"), guarded("blog").annotated(&[("rewrite-target", "/index")]), in_place]);
    let client = edge.start();
    client.expect(&format!("GET shop.test{CHALLENGE}"), &format!("308 https://shop.test{CHALLENGE}"));

    edge.add([solver("shop", EXACT), solver("blog", SPECIFIC)]);
    edge.save();
    for name in ["shop", "blog", "in-place"] {
        client.await_outcome(&format!("GET {name}.test{CHALLENGE}"), "solver");
        client.expect(&format!("GET {name}.test/admin"), &format!("308 https://{name}.test/admin"));
        let escape = format!("{name}.test{CHALLENGE}/../../../admin");
        client.expect(&format!("GET {escape}"), &format!("308 https://{escape}"));
    }
    client.at(edge.stranger_ip()).expect(&format!("GET in-place.test{CHALLENGE}"), "403");

    edge.add([authority.issue("shop.test").secret("shop", "")]);
    edge.save();
    let handshake = || authority.client().connect(client.https(), "shop.test").map(drop);
    until_ok("the issued certificate", handshake);
    let with_password = format!("GET shop.test/ | {}", authorization("ann", PASSWORD));
    client.over(authority.client()).expect_all(&[("GET shop.test/", "401"), (&with_password, "app")]);
}
