//! Which listener, route and rule take a request.

use loadline_lab::gateway::{
    Edit, all_to, gateway, http_gateway, http_route, listener, match_to, on_listener, path, prefix_to,
};
use macro_rules_attribute::apply;
use serde_json::{Value, json};

use super::{assert_outcomes, fetch, member, members, outcome, serve};
use crate::parser::http_test;
use crate::site::{PORT, Site};

fn conditions(pairs: &[(&str, &str)]) -> Value {
    pairs.iter().map(|(name, value)| json!({"name": name, "value": value})).collect()
}

#[apply(http_test)]
fn the_most_specific_hostname_wins_and_then_the_most_specific_path() {
    let mut site = Site::empty();
    members(&site, &["any", "wild", "deep", "named", "short", "long", "exact"]);
    // In each list the rule that must lose comes first.
    let paths = [prefix_to("/api", "short"), prefix_to("/api/v1/", "long"), match_to(path("Exact", "/api"), "exact")];
    let objects = [
        http_gateway(),
        http_route("a-any", "", &[prefix_to("/shop/cart", "any"), prefix_to("/status", "any")]),
        http_route("b-wild", "*.shop.test", &[prefix_to("/shop/cart", "wild")]),
        http_route("c-deep", "*.eu.shop.test", &[prefix_to("/shop", "deep")]),
        http_route("d-named", "www.eu.shop.test", &[prefix_to("/shop", "named")]),
        http_route("paths", "paths.test", &paths),
    ];
    let web = serve(&mut site, &objects);
    let cases = [
        ("GET www.eu.shop.test/shop/cart", "named"),
        ("GET WWW.EU.Shop.Test:8080/shop/cart", "named"),
        ("GET m.eu.shop.test/shop/cart", "deep"),
        ("GET eu.shop.test/shop/cart", "wild"),
        ("GET a.b.c.shop.test/shop/cart", "wild"),
        ("GET shop.test/shop/cart", "any"),
        ("GET workshop.test/shop/cart", "any"),
        // A route for a less specific hostname takes what the others have no rule for.
        ("GET www.eu.shop.test/status", "any"),
        ("GET www.eu.shop.test/nothing", "404"),
        ("GET paths.test/api", "exact"),
        ("GET paths.test/api?page=2", "exact"),
        ("GET paths.test/api/", "short"),
        ("GET paths.test/api/v10", "short"),
        ("GET paths.test/api/v1", "long"),
        ("GET paths.test/api/v1/users", "long"),
        ("GET paths.test/apiary", "404"),
        ("GET paths.test/API", "404"),
    ];
    assert_outcomes(web, &cases);
}

#[apply(http_test)]
fn a_method_outranks_headers_and_headers_outrank_the_query() {
    let mut site = Site::empty();
    members(&site, &["rest", "query", "queries", "header", "headers", "method", "path", "either"]);
    let rules = [
        all_to("rest"),
        match_to(json!({"queryParams": conditions(&[("size", "xl")])}), "query"),
        match_to(json!({"queryParams": conditions(&[("size", "xl"), ("fit", "slim")])}), "queries"),
        match_to(json!({"headers": conditions(&[("X-Plan", "gold")])}), "header"),
        match_to(json!({"headers": conditions(&[("X-Plan", "gold"), ("x-zone", "eu")])}), "headers"),
        match_to(json!({"method": "DELETE"}), "method"),
        prefix_to("/files", "path"),
        all_to("either")
            .with("matches", json!([path("Exact", "/a"), path("Exact", "/b").with("method", json!("PUT"))])),
    ];
    let web = serve(&mut site, &[http_gateway(), http_route("shop", "", &rules)]);
    let cases = [
        ("GET shop.test/", "rest"),
        ("GET shop.test/?page=1&size=xl", "query"),
        ("GET shop.test/?fit=slim&size=xl", "queries"),
        ("GET shop.test/?fit=slim", "rest"),
        ("GET shop.test/?Size=xl", "rest"),
        ("GET shop.test/?size=xxl", "rest"),
        ("GET shop.test/?fit=slim&size=xl | x-plan: gold", "header"),
        ("GET shop.test/ | X-PLAN: gold | X-Zone: eu", "headers"),
        ("GET shop.test/ | X-Plan: Gold", "rest"),
        ("GET shop.test/ | X-Zone: eu", "rest"),
        ("DELETE shop.test/ | X-Plan: gold | X-Zone: eu", "method"),
        ("DELETE shop.test/files/1 | X-Plan: gold", "path"),
        ("GET shop.test/a", "either"),
        ("PUT shop.test/b", "either"),
        ("GET shop.test/b", "rest"),
    ];
    assert_outcomes(web, &cases);
}

#[apply(http_test)]
fn a_tie_goes_to_the_older_route_then_to_the_first_name_and_then_to_the_first_rule() {
    let mut site = Site::empty();
    members(&site, &["winner", "loser"]);
    let route = |name, hostname, year: u32, service| {
        let created = json!(format!("{year}-01-01T00:00:00Z"));
        http_route(name, hostname, &[all_to(service)]).with("metadata.creationTimestamp", created)
    };
    let objects = [
        http_gateway(),
        route("a-newer", "age.test", 2024, "loser"),
        route("b-older", "age.test", 2020, "winner"),
        route("d-second", "name.test", 2020, "loser"),
        route("c-first", "name.test", 2020, "winner"),
        http_route("rules", "rule.test", &[all_to("winner"), all_to("loser")]),
    ];
    let web = serve(&mut site, &objects);
    assert_outcomes(web, &[("GET age.test/", "winner"), ("GET name.test/", "winner"), ("GET rule.test/", "winner")]);
}

#[apply(http_test)]
fn a_pattern_must_match_the_whole_path_header_or_parameter_and_never_backtracks() {
    let mut site = Site::empty();
    members(&site, &["path", "header", "query"]);
    let like = |name, pattern| json!([{"type": "RegularExpression", "name": name, "value": pattern}]);
    let rules = [
        match_to(path("RegularExpression", "/users/[0-9]+"), "path"),
        match_to(path("RegularExpression", "/(a+)+b"), "path"),
        match_to(json!({"headers": like("X-Version", "v[12]")}), "header"),
        match_to(json!({"queryParams": like("lang", "de|fr")}), "query"),
    ];
    let web = serve(&mut site, &[http_gateway(), http_route("shop", "", &rules)]);
    let cases = [
        ("GET shop.test/users/42", "path"),
        ("GET shop.test/users/42?tab=posts", "path"),
        ("GET shop.test/users/42/posts", "404"),
        ("GET shop.test/old/users/42", "404"),
        ("GET shop.test/aaab", "path"),
        // A matcher that backtracks would never finish with this one.
        (&format!("GET shop.test/{}", "a".repeat(200)), "404"),
        ("GET shop.test/ | X-Version: v2", "header"),
        ("GET shop.test/ | X-Version: v22", "404"),
        ("GET shop.test/?lang=fr", "query"),
        ("GET shop.test/?lang=french", "404"),
    ];
    assert_outcomes(web, &cases);
}

#[apply(http_test)]
fn a_request_meets_only_the_routes_of_its_most_specific_listener() {
    let mut site = Site::empty();
    members(&site, &["any", "wild", "named"]);
    let listeners = [("any", ""), ("wild", "*.shop.test"), ("named", "www.shop.test"), ("empty", "new.shop.test")];
    let objects = [
        gateway(&listeners.map(|(name, hostname)| listener(name, "HTTP", PORT, hostname))),
        on_listener("any", http_route("any", "", &[all_to("any")])),
        on_listener("any", http_route("intruder", "www.shop.test", &[prefix_to("/named/page", "any")])),
        on_listener("wild", http_route("wild", "", &[prefix_to("/wild", "wild")])),
        on_listener("wild", http_route("outside", "blog.test", &[prefix_to("/outside", "wild")])),
        on_listener("named", http_route("named", "*.shop.test", &[prefix_to("/named", "named")])),
    ];
    let web = serve(&mut site, &objects);
    let cases = [
        ("GET www.shop.test/named/page", "named"),
        ("GET www.shop.test/wild", "404"),
        ("GET www.shop.test/", "404"),
        ("GET a.b.shop.test/wild", "wild"),
        ("GET a.shop.test/named", "404"),
        ("GET new.shop.test/wild", "404"),
        ("GET shop.test/wild", "any"),
        ("GET blog.test/outside", "any"),
    ];
    assert_outcomes(web, &cases);
}

#[apply(http_test)]
fn no_spelling_of_a_path_sidesteps_its_route_and_the_member_gets_the_path_that_was_matched() {
    let mut site = Site::empty();
    let (admin, public) = (member(&site, "admin"), member(&site, "public"));
    let rules = [all_to("public"), prefix_to("/admin", "admin")];
    let web = serve(&mut site, &[http_gateway(), http_route("shop", "", &rules)]);

    for spelling in ["/./admin", "/%61dmin", "/x/../admin", "/x/%2e%2E/admin"] {
        assert_outcomes(web, &[(&format!("GET shop.test{spelling}?next=/a/../b"), "admin")]);
        assert_eq!(admin.last().target, "/admin?next=/a/../b", "what the member gets for {spelling}");
    }
    // Some members need these spellings, so they get them as they are.
    for spelling in ["//admin", "/admin%2Fx", "/admin;x"] {
        assert_outcomes(web, &[(&format!("GET shop.test{spelling}"), "admin")]);
        assert_eq!(admin.last().target, spelling);
    }
    let hidden_dots = outcome(&fetch(web, "GET shop.test/x/..%2Fadmin"));
    assert!(["400", "admin"].contains(&hidden_dots.as_str()), "/x/..%2Fadmin gave {hidden_dots}");
    assert!(public.requests().is_empty(), "these have passed the admin route by: {:#?}", public.requests());

    assert_outcomes(web, &[("GET shop.test/administrator", "public"), ("GET shop.test/admin/../a%20b", "public")]);
    assert_eq!(public.last().target, "/a%20b");
}
