//! Header modifiers, redirects, rewrites and CORS.

use loadline_lab::client::{Reply, connect};
use loadline_lab::gateway::{Edit, all_to, backend, filter, http_gateway, http_route, path, prefix_to};
use loadline_lab::recorder::Recorder;
use macro_rules_attribute::apply;
use serde_json::{Value, json};

use super::{assert_outcomes, exchange, fetch, member, outcome, put_service, serve};
use crate::parser::http_test;
use crate::site::Site;

fn filtered(prefix: &str, kind: &str, settings: Value) -> Value {
    prefix_to(prefix, "app").with("filters", json!([filter(kind, settings)]))
}

fn new_prefix(prefix: &str) -> Value {
    json!({"path": {"type": "ReplacePrefixMatch", "replacePrefixMatch": prefix}})
}

fn new_path(path: &str) -> Value {
    json!({"path": {"type": "ReplaceFullPath", "replaceFullPath": path}})
}

#[apply(http_test)]
fn headers_are_set_added_and_removed_in_both_directions() {
    let mut site = Site::empty();
    let script = |_: &_, _| "200 OK\r\nX-Set: old\r\nX-Set: older\r\nX-Add: old\r\nX-Remove: old\r\nX-Keep: old";
    let app = Recorder::start_scripted("app", site.ip(250), script);
    put_service(&site, "app", &[app.address]);
    let edits = json!({
        "set": [{"name": "x-SET", "value": "new"}, {"name": "X-Set-Absent", "value": "new"}],
        "add": [{"name": "x-ADD", "value": "new"}, {"name": "X-Add-Absent", "value": "new"}],
        "remove": ["x-REMOVE", "X-Remove-Absent"],
    });
    let filters = json!([filter("RequestHeaderModifier", edits.clone()), filter("ResponseHeaderModifier", edits)]);
    let rules = [all_to("app").with("filters", filters), prefix_to("/plain", "app")];
    let web = serve(&mut site, &[http_gateway(), http_route("shop", "", &rules)]);

    let headers = "X-Set: old | X-Set: older | X-Add: old | X-Remove: old | X-Keep: old";
    let reply = fetch(web, &format!("GET shop.test:8080/ | {headers}"));
    let request = app.last();
    for (header, expected) in [
        ("x-set", &["new"][..]),
        ("x-set-absent", &["new"]),
        ("x-add", &["old", "new"]),
        ("x-add-absent", &["new"]),
        ("x-remove", &[]),
        ("x-keep", &["old"]),
    ] {
        assert_eq!(request.values(header), expected, "{header} of {request:?}");
        assert_eq!(reply.values(header), expected, "{header} of {reply:?}");
    }
    assert_eq!([request.values("host"), request.values("x-forwarded-proto")], [["shop.test:8080"], ["http"]]);

    let reply = fetch(web, &format!("GET shop.test/plain | {headers}"));
    assert_eq!([app.last().values("x-remove"), reply.values("x-remove")], [["old"]; 2], "another rule has no edits");
}

#[apply(http_test)]
fn a_redirect_changes_the_parts_that_it_names_and_keeps_the_others() {
    let cases = [
        ("/host", json!({"hostname": "new.test"}), 302, "http://new.test:8080/host/a?q=1"),
        ("/https", json!({"scheme": "https", "statusCode": 301}), 301, "https://shop.test/https/a?q=1"),
        ("/http", json!({"scheme": "http", "statusCode": 303}), 303, "http://shop.test/http/a?q=1"),
        ("/port", json!({"port": 81, "statusCode": 307}), 307, "http://shop.test:81/port/a?q=1"),
        ("/usual", json!({"port": 80, "statusCode": 308}), 308, "http://shop.test/usual/a?q=1"),
        ("/both", json!({"scheme": "https", "port": 8443}), 302, "https://shop.test:8443/both/a?q=1"),
        ("/whole", new_path("/new"), 302, "http://shop.test:8080/new?q=1"),
        ("/prefix", new_prefix("/new"), 302, "http://shop.test:8080/new/a?q=1"),
    ];
    let rules = cases.each_ref().map(|(prefix, settings, ..)| {
        json!({"matches": [path("PathPrefix", prefix)], "filters": [filter("RequestRedirect", settings.clone())]})
    });
    let mut site = Site::empty();
    let web = serve(&mut site, &[http_gateway(), http_route("shop", "", &rules)]);
    for (prefix, settings, status, location) in cases {
        // The port in the Host header is not the listener's, and must not show in the redirect.
        let reply = fetch(web, &format!("GET shop.test:1234{prefix}/a?q=1"));
        assert_eq!((reply.status, reply.header("location")), (status, Some(location)), "{settings}");
    }
}

#[apply(http_test)]
fn a_rewrite_changes_the_host_or_the_path_and_keeps_the_query_and_the_body() {
    let mut site = Site::empty();
    let app = member(&site, "app");
    let rules = [
        filtered("/host", "URLRewrite", json!({"hostname": "inner.test"})),
        filtered("/whole", "URLRewrite", new_path("/new")),
        filtered("/old", "URLRewrite", new_prefix("/new")),
        filtered("/slashes/", "URLRewrite", new_prefix("/new/")),
        filtered("/strip", "URLRewrite", new_prefix("/")),
        filtered("/empty", "URLRewrite", new_prefix("")),
        filtered("/", "URLRewrite", new_prefix("/root")),
    ];
    let mut client = connect(serve(&mut site, &[http_gateway(), http_route("shop", "", &rules)])).unwrap();
    for (sent, received) in [
        ("/host/a?q=1", "inner.test/host/a?q=1"),
        ("/whole/a/b?q=1", "shop.test/new?q=1"),
        ("/old/a%20b?q=1", "shop.test/new/a%20b?q=1"),
        ("/old", "shop.test/new"),
        ("/old/", "shop.test/new/"),
        ("/slashes/a", "shop.test/new/a"),
        ("/strip/a", "shop.test/a"),
        ("/strip?q=1", "shop.test/?q=1"),
        ("/empty/a", "shop.test/a"),
        ("/empty", "shop.test/"),
        ("/older", "shop.test/root/older"),
    ] {
        assert_eq!(outcome(&exchange(&mut client, &format!("POST shop.test{sent}"), "body")), "app", "{sent}");
        let request = app.last();
        let url = request.values("host").concat() + &request.target;
        assert_eq!((url.as_str(), request.body.as_str()), (received, "body"), "what the member gets for {sent}");
    }
}

#[apply(http_test)]
fn a_backends_filters_follow_the_rules_and_apply_only_to_its_share() {
    let mut site = Site::empty();
    let (blue, green) = (member(&site, "blue"), member(&site, "green"));
    let mark = |kind, value| filter(kind, json!({"add": [{"name": "X-Via", "value": value}]}));
    let filters = json!([
        mark("RequestHeaderModifier", "backend"),
        mark("ResponseHeaderModifier", "backend"),
        filter("URLRewrite", new_path("/blue")),
    ]);
    let backends = [backend("blue").with("filters", filters), backend("green")];
    let rule = json!({"filters": [mark("RequestHeaderModifier", "rule")], "backendRefs": backends});
    let mut client = connect(serve(&mut site, &[http_gateway(), http_route("shop", "", &[rule])])).unwrap();
    for _ in 0..10 {
        let reply = exchange(&mut client, "GET shop.test/page", "");
        assert_eq!(reply.header("x-via"), (outcome(&reply) == "blue").then_some("backend"), "{reply:?}");
    }
    let (blue, green) = (blue.last(), green.last());
    assert_eq!((blue.target.as_str(), blue.values("x-via")), ("/blue", vec!["rule", "backend"]));
    assert_eq!((green.target.as_str(), green.values("x-via")), ("/page", vec!["rule"]));
}

/// One of a reply's `Access-Control-` headers, in lower case and with no spaces.
fn access(reply: &Reply, name: &str) -> String {
    reply.values(&format!("access-control-{name}")).join(",").to_lowercase()
}

#[apply(http_test)]
fn cors_answers_preflights_itself_and_admits_only_the_listed_origins() {
    let mut site = Site::empty();
    let app = member(&site, "app");
    let listed = json!({
        "allowOrigins": ["https://shop.test", "https://*.partner.test"], "allowMethods": ["GET", "PUT"],
        "allowHeaders": ["X-Token"], "exposeHeaders": ["X-Total"], "maxAge": 600,
    });
    let open = json!({"allowOrigins": ["*"], "allowMethods": ["*"], "allowHeaders": ["*"], "allowCredentials": true});
    let rules = [filtered("/listed", "CORS", listed), filtered("/open", "CORS", open)];
    let web = serve(&mut site, &[http_gateway(), http_route("api", "", &rules)]);
    let preflight = |path: &str, origin: &str| {
        let wishes = "Access-Control-Request-Method: PUT | Access-Control-Request-Headers: x-token";
        fetch(web, &format!("OPTIONS api.test{path} | Origin: {origin} | {wishes}"))
    };

    let names = ["allow-origin", "allow-methods", "allow-headers", "allow-credentials", "max-age"];
    for (path, expected) in [
        ("/listed", ["https://shop.test", "get,put", "x-token", "", "600"]),
        ("/listed", ["https://a.b.partner.test", "get,put", "x-token", "", "600"]),
        // With credentials a browser takes `*` literally, so the answer must repeat the request.
        ("/open", ["http://any.test:3000", "put", "x-token", "true", "5"]),
    ] {
        let reply = preflight(path, expected[0]);
        assert!([200, 204].contains(&reply.status), "{reply:?}");
        assert_eq!(names.map(|name| access(&reply, name)), expected, "{names:?} of {reply:?}");
    }
    for origin in ["http://shop.test", "https://shop.test:8443", "https://shop.test.other.test", "https://partner.test"]
    {
        let reply = preflight("/listed", origin);
        assert!([200, 204, 403].contains(&reply.status) && access(&reply, "allow-origin").is_empty(), "{reply:?}");
    }
    assert!(app.requests().is_empty(), "preflights have reached the member: {:#?}", app.requests());

    for (origin, expected) in
        [("https://shop.test", ["https://shop.test", "x-total"]), ("https://other.test", ["", ""])]
    {
        let reply = fetch(web, &format!("GET api.test/listed | Origin: {origin}"));
        assert_eq!(outcome(&reply), "app", "{reply:?}");
        assert_eq!(["allow-origin", "expose-headers"].map(|name| access(&reply, name)), expected, "{reply:?}");
    }
    assert_outcomes(web, &[("OPTIONS api.test/listed", "app")]);
}
