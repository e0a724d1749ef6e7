//! What `check` says of mistakes in Gateway API's objects.

use loadline_lab::gateway::{
    EDGE, Edit, GROUP, all_to, filter, gateway, http_gateway, http_route, listener, object, on_listener, prefix_to,
    route, service, weighted,
};
use serde_json::{Value, json};

use crate::commands::check;
use crate::site::{PORT, documents};

/// The messages with this code, one to a line. The Service `app` is there too.
fn said(objects: &[Value], code: &str) -> String {
    let (_, report) = check(&[], documents(&[objects, &service("app", &[])].concat()));
    let diagnostics = report["objects"].as_array().unwrap().iter().flat_map(|it| it["diagnostics"].as_array().unwrap());
    let found = diagnostics.filter(|found| found["code"] == code);
    found.map(|found| format!("{}\n", found["message"].as_str().unwrap())).collect()
}

#[track_caller]
fn assert_says(objects: &[Value], code: &str, expected: &str) {
    let said = said(objects, code);
    assert!(said.contains(expected), "{code} lacks {expected:?}: {said}");
}

fn shop() -> Value {
    http_route("shop", "", &[all_to("app")])
}

fn set(name: &str) -> Value {
    let parent = json!({"namespace": "default", "name": EDGE});
    object("ListenerSet", name, json!({"parentRef": parent, "listeners": [listener("web", "HTTP", PORT, "a.test")]}))
}

#[test]
fn a_key_on_any_kind_but_a_gateway_gets_a_warning_with_the_way_out() {
    let targets = json!([{"group": "", "kind": "Service", "name": "app"}]);
    let validation = json!({"wellKnownCACertificates": "System", "hostname": "a.test"});
    let from = json!([{"group": GROUP, "kind": "HTTPRoute", "namespace": "a"}]);
    let class = object("GatewayClass", "ours", json!({"controllerName": "loadline.io/gateway"}));
    let policy = object("BackendTLSPolicy", "app", json!({"targetRefs": targets, "validation": validation}));
    let grant = object("ReferenceGrant", "grant", json!({"from": from, "to": [{"group": "", "kind": "Service"}]}));
    for (object, key, code, expected) in [
        (shop(), "source-ranges", "guard_not_read", "so the route is open to every client that its Gateway admits"),
        (shop(), "scheduler", "unread_key", "this HTTPRoute; put it on the backend's Service"),
        (set("team"), "client-ca", "guard_not_read", "use the Gateway's spec.tls.frontend"),
        (class.clone(), "pool", "unread_key", "this GatewayClass; put it on the Gateway"),
        (policy, "member-name", "unread_key", "this BackendTLSPolicy"),
        (grant, "nonsense", "unread_key", "this ReferenceGrant; remove it"),
    ] {
        assert_says(&[http_gateway(), object.with_key(key, "a")], code, expected);
    }
    assert_eq!(said(&[class.with_key("created-by-leader", "true")], "unread_key"), "");
}

#[test]
fn a_class_that_no_file_has_gets_a_warning_that_names_the_nearest() {
    let of_class = |name: &str| http_gateway().with("spec.gatewayClassName", name.into());
    let class = object("GatewayClass", "inner", json!({"controllerName": "loadline.io/gateway"}));
    assert_says(&[class.clone(), of_class("loadlin")], "class_not_found", "write loadline,");
    assert_says(&[class, of_class("iner")], "class_not_found", "write inner,");
    let input = documents(&[of_class("other")]);
    assert_eq!([check(&["--strict"], &input).0, check(&["--strict", "--assume-ids"], &input).0], [1, 0]);
}

#[test]
fn a_gateways_keys_are_judged_in_a_gateways_words() {
    for (key, value, code, expected) in [
        ("source-range", "192.0.2.0/24", "guard_not_read", "so the Gateway is open to everyone"),
        ("port-81-access-log", "true", "unused_key", "since no listener has the port 81"),
        ("tls-minimum", "1.0", "legacy_tls_off", "only 1.2 and later are served by a Gateway"),
        ("certificates", "shop", "key_not_for_gateway", "use a listener's tls.certificateRefs"),
        ("alpn", "h2", "key_not_for_gateway", "Gateway API has no field for it"),
    ] {
        assert_says(&[http_gateway().with_key(key, value)], code, expected);
    }
    let mismatched = http_gateway().with_key("addresses", "2001:db8::1").with_key("ip-families", "ipv4");
    assert_says(&[mismatched], "family_mismatch", "the Gateway has no IPv6; set loadline.io/ip-families");
}

#[test]
fn a_reference_that_leads_nowhere_shows_the_choices() {
    let closed = listener("closed", "HTTP", 81, "").with("allowedRoutes.namespaces", selector());
    let objects = [gateway(&[listener("http", "HTTP", PORT, ""), closed]), on_listener("htp", shop())];
    assert_says(&objects, "no_matching_parent", "no listener named htp; choose among http on 8080\n");
    let wrong_port = http_route("shop", "", &[json!({"backendRefs": [{"name": "app", "port": 23001}]})]);
    assert_says(&[http_gateway(), wrong_port], "backend_not_found", "has no port 23001, only 8080/TCP");
    let tcp = gateway(&[listener("tcp", "TCP", PORT, "")]);
    assert_says(&[tcp, shop()], "not_allowed_by_listeners", "no listener that takes HTTPRoutes");

    let child = |name: &str, parent: &str| {
        http_route(name, "", &[all_to("app")]).with("spec.parentRefs", json!([{"name": parent}]))
    };
    let objects = [http_gateway(), set("team"), child("a", "team"), child("other/b", EDGE)];
    assert_says(&objects, "parent_not_found", "if you mean ListenerSet default/team, set kind: ListenerSet");
    assert_says(&objects, "parent_not_found", "if you mean Gateway default/edge, set namespace: default");
}

fn selector() -> Value {
    json!({"from": "Selector", "selector": {"matchLabels": {"tier": "public"}}})
}

#[test]
fn a_refusal_by_a_selector_says_whether_the_namespace_is_missing_or_has_other_labels() {
    let listeners = [listener("http", "HTTP", PORT, "").with("allowedRoutes.namespaces", selector())];
    let edge = gateway(&listeners).with("spec.allowedListeners.namespaces", selector());
    let labelled = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "a", "labels": {"tier": "x"}}});
    for (child, code) in
        [(set("a/team"), "not_allowed"), (http_route("a/web", "", &[all_to("app")]), "not_allowed_by_listeners")]
    {
        let objects = [edge.clone(), child, labelled.clone()];
        assert_says(&objects[..2], code, "labels don't match the selector; add a Namespace object named a ");
        assert_says(&objects, code, "labels don't match the selector; label it");
    }
}

#[test]
fn a_rule_that_can_only_fail_and_a_path_that_matches_as_another_get_warnings() {
    let redirect = json!({"filters": [filter("RequestRedirect", json!({"scheme": "https"}))]});
    let rules = [json!({}), weighted(&[("app", 0)]), redirect, prefix_to("/a;v=1/b", "app"), prefix_to("/%61", "app")];
    let objects = [http_gateway(), http_route("shop", "", &rules)];
    let fields = |code| said(&objects, code).lines().map(|line| line.split(' ').next().unwrap().to_owned()).collect();
    let [failing, normalised]: [Vec<String>; 2] = ["no_backend", "path_normalised"].map(fields);
    assert_eq!(failing, ["spec.rules[0]", "spec.rules[1]"]);
    assert_eq!(normalised, ["spec.rules[3].matches[0].path.value"]);
    assert_says(&objects, "path_normalised", r#"matches as "/a/b""#);
    let tcp = [gateway(&[listener("tcp", "TCP", PORT, "")]), route("TCPRoute", "db", "", &[weighted(&[("app", 0)])])];
    assert_says(&tcp, "no_backend", "so its clients are refused");
}
