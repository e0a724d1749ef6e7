use loadline_model::{HostMatch, PathMatch, mix};
use serde_json::{Value, json};

use super::*;
use crate::testing::{head, index, under};

/// Whether a route with these conditions takes a request.
fn takes(conditions: &Value, method: &str, target: &str, fields: &[(&str, &str)]) -> bool {
    index(&[(&[], vec![json!([conditions])])]).find(MatchInput::of(None, &head(method, target, fields))).is_some()
}

#[track_caller]
fn assert_targets(conditions: Value, taken: &[&str], left: &[&str]) {
    for target in taken.iter().chain(left) {
        assert_eq!(takes(&conditions, "GET", target, &[]), taken.contains(target), "{conditions} {target}");
    }
}

#[test]
fn a_host_matches_in_any_case_and_with_a_port_or_a_final_dot() {
    let is_match = |pattern: &str, host| {
        let index = index(&[(&[], vec![json!([{"host": HostMatch::of(pattern)}])])]);
        index.find(MatchInput::request(None, Some(host), "/")).is_some()
    };
    assert!(["a.test", "A.Test:8080", "a.test."].into_iter().all(|host| is_match("a.test", host)));
    assert!(!is_match("a.test", "xa.test") && !is_match("a.test", "a.test.evil"));
    assert_eq!(
        ["x.a.test", "a.test", "y.x.a.test", ".a.test"].map(|host| is_match("*.a.test", host)),
        [true, false, false, false]
    );
    assert_eq!(["[::1]:80", "[::1]"].map(without_port), ["[::1]"; 2]);
}

#[test]
fn a_virtual_host_with_the_exact_name_comes_before_a_wildcard_and_the_default_comes_last() {
    let all = || vec![json!([])];
    let index = index(&[(&[], all()), (&["*.a.test"], all()), (&["x.a.test"], all())]);
    let host = |sni, host| index.find(MatchInput::request(sni, host, "/")).unwrap().host;
    assert_eq!(["X.a.test:443", "y.a.test", "a.test"].map(|name| host(Some("x.a.test"), Some(name))), [2, 1, 0]);
    assert_eq!([host(Some("x.a.test"), None), host(None, None)], [2, 0]);
}

#[test]
fn the_first_route_wins_whatever_its_conditions() {
    let text =
        |seed: u64| (0..mix(seed) % 4).map(|at| ["a", "b"][(mix(seed) >> (8 + at)) as usize & 1]).collect::<String>();
    for round in 0..300 {
        // Each route has a host, a path or both.
        let conditions = |seed| ((seed % 3 != 0).then(|| text(seed)), (seed % 3 != 1).then(|| text(seed << 40)));
        let routes: Vec<(Option<String>, Option<String>)> = (0..8).map(|place| conditions(round * 8 + place)).collect();
        let as_json = |(host, path): &(Option<String>, Option<String>)| json!([{"host": host.clone().map(HostMatch::Exact), "path": path.clone().map(PathMatch::PlainPrefix)}]);
        let index = index(&[(&[], routes.iter().map(as_json).collect())]);
        for [host, path] in (0..20).map(|seed| [text(seed << 20), text(seed << 30)]) {
            let expected = routes.iter().position(|(name, prefix)| {
                name.as_ref().is_none_or(|name| *name == host)
                    && prefix.as_ref().is_none_or(|prefix| path.starts_with(prefix))
            });
            let found = index.find(MatchInput::request(None, Some(&host), &path));
            assert_eq!(found.map(|id| id.route), expected, "{host} {path} {routes:?}");
        }
    }
}

#[test]
fn the_virtual_host_with_the_longest_wildcard_wins_and_nothing_falls_through_to_another() {
    let all = || vec![json!([])];
    let index = index(&[(&["**.test"], all()), (&["**.b.a.test"], vec![]), (&["**.a.test"], all())]);
    let host = |name| index.find(MatchInput::connection(Some(name))).map(|id| id.host);
    assert_eq!(["a.test", "b.a.test", "z.y.x.a.test"].map(host), [Some(0), Some(2), Some(2)]);
    assert_eq!(["x.b.a.test", "test", ".test", "atest"].map(host), [None; 4]);
    assert_eq!(index.host(Some("x.b.a.test")).map(|host| host.routes.len()), Some(0));
}

#[test]
fn a_single_virtual_host_with_a_name_is_a_choice() {
    assert!(index(&[(&["a.test"], vec![json!([])])]).has_choices());
    assert!(!index(&[(&[], vec![json!([])])]).has_choices());
}

#[test]
fn a_prefix_of_segments_ends_where_a_segment_does() {
    for prefix in ["/api", "/api/", "/%61pi"] {
        let taken = ["/api", "/api/", "/api/v1?x", "/api;v=1", "//api%2Fv1", "/x/%2e%2e/api"];
        assert_targets(under(prefix), &taken, &["/apiary", "/Api", "/", "/api/../x", "/x?/api"]);
    }
    assert_targets(under("/"), &["/", "/a/b"], &["*"]);
}

#[test]
fn an_exact_path_and_a_pattern_match_the_whole_normal_path() {
    assert_targets(json!({"path": {"exact": "/%7ea"}}), &["/~a", "/%7Ea?x", "/./~a;x"], &["/~a/", "/~ab", "/~A"]);
    assert_targets(json!({"path": {"pattern": "/v[0-9]+"}}), &["/v12", "//%761"], &["/v1/x", "/x/v1"]);
}

#[test]
fn a_plain_prefix_matches_any_spelling_of_a_path() {
    let plain = |prefix| json!({"path": {"plainPrefix": prefix}});
    assert_targets(plain("/api"), &["/apiary", "/%61pi", "//api", "/x/../api"], &["/api/../x", "/x/api"]);
    assert_targets(plain("/%7ea"), &["/%7eab", "/~a", "/%7Ea"], &["/%7ea/../b"]);
}

#[test]
fn a_plain_prefix_that_no_normal_path_has_matches_what_it_says_and_no_more() {
    let plain = |prefix| json!({"path": {"plainPrefix": prefix}});
    assert_targets(plain("/."), &["/.git", "/%2egit", "/./a", "/../a"], &["/", "/a"]);
    assert_targets(plain("/api;v=1"), &["/api;v=1", "/api;v=1/a"], &["/api", "/api;v=2"]);
    assert_targets(plain("/a//"), &["/a//", "/a//b"], &["/a/", "/a/b"]);
    assert_targets(plain("/a%2F"), &["/a%2Fb"], &["/a/b"]);
    assert_targets(plain("/a%2"), &["/a%20", "/a%2F"], &["/a", "/a/"]);
}

#[test]
fn the_method_and_every_header_must_match() {
    let conditions = json!({"method": "PUT", "headers": [["a", {"exact": "one"}], ["b", {"pattern": "[0-9]+"}]]});
    assert!(takes(&conditions, "PUT", "/", &[("A", "one"), ("b", "12"), ("c", "x")]));
    assert!(!takes(&conditions, "GET", "/", &[("a", "one"), ("b", "12")]));
    for fields in [&[("a", "One"), ("b", "1")][..], &[("a", "one"), ("b", "1x")], &[("a", "one")]] {
        assert!(!takes(&conditions, "PUT", "/", fields), "{fields:?}");
    }
}

#[test]
fn a_repeated_header_counts_as_one_list() {
    let is = |name, value| json!({"headers": [[name, {"exact": value}]]});
    let fields = [("a", "1"), ("cookie", "x=1"), ("A", "2"), ("cookie", "y=2")];
    assert_eq!(["1,2", "1", "2"].map(|value| takes(&is("a", value), "GET", "/", &fields)), [true, false, false]);
    assert!(takes(&is("cookie", "x=1; y=2"), "GET", "/", &fields));
}

#[test]
fn the_first_value_of_a_query_parameter_is_compared_decoded() {
    let is = |value| json!({"query": [["q", {"exact": value}]]});
    let left = ["/", "/?Q=a", "/?q=b&q=a", "/?qq=a", "/?q", "/?x=1%26q=a", "/?q=%2561"];
    assert_targets(is("a"), &["/?q=a", "/?x&q=a&q=b", "/?%71=%61"], &left);
    assert_targets(is("a b"), &["/?q=a%20b", "/?q=a+b"], &["/?q=a%2Bb"]);
    assert_targets(is("a+b="), &["/?q=a%2Bb%3D", "/?q=a+b="], &["/?q=a%20b="]);
}

#[test]
fn each_of_thousands_of_routes_is_found() {
    let host = |number| format!("h{number}.test");
    let conditions = |number| match number % 3 {
        0 => json!([{"host": {"exact": host(number)}, "path": {"segmentPrefix": "/"}}]),
        1 => json!([{"path": {"exact": format!("/p{number}/x")}}]),
        _ => json!([under(&format!("/p{number}"))]),
    };
    let index = index(&[(&[], (0..5000).map(conditions).collect())]);
    for number in 0..5000 {
        let found = index.find(MatchInput::request(None, Some(&host(number)), &format!("/p{number}/x")));
        assert_eq!(found.map(|id| id.route), Some(number));
    }
}
