use serde_json::{Value, json};

use super::*;
use crate::testing::{Exchange, head, index_with, under};

/// The route with these conditions is the last, after `others` that take nothing.
fn index(conditions: &Value, others: usize) -> RouteIndex {
    let others = (0..others).map(|number| json!([under(&format!("/other{number}"))]));
    index_with(Semantics::Nginx, &[(&[], others.chain([json!([conditions])]).collect())])
}

#[track_caller]
fn assert_paths(path: Value, taken: &[&str], left: &[&str]) {
    // A few routes are scanned, and more are looked up in tables.
    for index in [0, 10].map(|others| index(&json!({"path": path}), others)) {
        for target in taken.iter().chain(left) {
            let found = index.find(MatchInput::of(None, &head("GET", target, &[])));
            assert_eq!(found.is_some(), taken.contains(target), "{path} {target}");
        }
    }
}

#[test]
fn every_kind_of_match_sees_the_decoded_path() {
    assert_paths(json!({"exact": "/a/b"}), &["//%61%2Fb", "/x/../a/./b?q"], &["/a/b/", "/a/b;v", "/a\\b"]);
    assert_paths(json!({"segmentPrefix": "/a/"}), &["/a", "/a%2fb", "/a/..;/b"], &["/ab", "/a;v/b", "/a/%2e%2e"]);
    assert_paths(json!({"plainPrefix": "/a b"}), &["/a%20b", "/a%20bc%ff"], &["/a+b", "/a%2520b"]);
    assert_paths(json!({"pattern": "(?is)(?:/é/[0-9]).*"}), &["/%C3%A9/1", "/é//2%0a%ff"], &["/x/é/1"]);
}

#[test]
fn a_configured_path_is_literal() {
    assert_paths(json!({"exact": "/%61"}), &["/%2561"], &["/a", "/%61"]);
    assert_paths(json!({"plainPrefix": "/a//"}), &[], &["/a/", "/a//"]);
    assert_paths(json!({"segmentPrefix": "/a;v"}), &["/a;v/b", "/a%3Bv"], &["/a"]);
}

#[test]
fn a_path_that_nginx_refuses_still_finds_the_route_that_will_refuse_it() {
    assert_paths(json!({"segmentPrefix": "/"}), &["/..", "/%", "/%00", "*"], &[]);
    assert_paths(json!({"segmentPrefix": "/a"}), &["/../a", "/a/%zz"], &[]);
}

#[test]
fn the_first_cookie_of_a_name_decides() {
    let index = index(&json!({"cookies": [["c", {"exact": "always"}]]}), 0);
    let takes = |line| {
        let head = head("GET", "/", &[("cookie", "x=1"), ("cookie", line)]);
        index.find(MatchInput::of(None, &head)).is_some()
    };
    assert_eq!(["c=always", "cc=1; C = always;d", "y=1, c=always"].map(takes), [true; 3]);
    assert_eq!(["c=never; c=always", "xc=always", "c=always,1", "c", ""].map(takes), [false; 5]);
}

#[test]
fn an_explanation_names_the_cookie_and_shows_the_decoded_path_as_text() {
    let routes = vec![json!([under("/a")]), json!([{"cookies": [["c", {"exact": "always"}]]}])];
    let head = head("GET", "/%61;v/%1b%ff%20é", &[("cookie", "c=never")]);
    let explanation = index_with(Semantics::Nginx, &[(&[], routes)]).explain(MatchInput::of(None, &head));
    assert_eq!(explanation.normal_path.as_deref(), Some("/a;v/%1B%FF é"));
    let expected = [
        r#"it needs the cookie "c" to be "always", but the request has "never""#,
        r#"it needs a path under "/a", but the request has "/a;v/%1B%FF é""#,
    ];
    assert_eq!(Vec::from_iter(explanation.misses.iter().map(|miss| &miss.why)), expected);
}

#[test]
fn the_groups_of_a_routes_pattern_become_variables() {
    let (index, mut exchange) =
        (index(&json!({"path": {"pattern": "/(a)/(.*)"}}), 0), Exchange::get("/%61/b%20c", &[]));
    assert_eq!(exchange.expand("/$2/$1"), "//");
    index.note_captures(index.find(MatchInput::of(None, &exchange.head)).unwrap(), &mut exchange.head);
    assert_eq!(exchange.expand("/$2/$1$3"), "/b%20c/a");
}
