use loadline_model::Filter;
use serde_json::{Value, json};

use crate::testing::{Exchange, filter};

const ORIGIN: (&str, &str) = ("Origin", "https://a.test");
const OTHER_ORIGIN: (&str, &str) = ("Origin", "https://b.test");
const ASKS_FOR_PUT: (&str, &str) = ("Access-Control-Request-Method", "PUT");
const PREFLIGHT_VARY: &str = "vary: Origin, Access-Control-Request-Method, Access-Control-Request-Headers";

fn cors(mut settings: Value) -> Filter {
    settings["allowOrigins"] = json!([ORIGIN.1]);
    filter(json!({"cors": settings}))
}

/// The response's lines, without the start that most of their names share.
fn answer(filters: &[Filter], method: &str, fields: &[(&str, &str)], of_member: &[(&str, &str)]) -> Vec<String> {
    let mut exchange = Exchange::get("/", fields);
    exchange.head.method = method;
    let (_, lines) = exchange.response(filters, of_member);
    lines.iter().map(|line| line.trim_start_matches("access-control-").into()).collect()
}

#[test]
fn a_preflight_request_is_answered_with_what_is_allowed() {
    let settings = json!({
        "allowMethods": ["GET", "POST"], "allowHeaders": ["x-a", "x-b", "bad\r\n"], "exposeHeaders": ["x-c"],
        "allowCredentials": true, "maxAge": 60,
    });
    let expected = [
        "allow-credentials: true",
        "allow-headers: x-a, x-b",
        "allow-methods: GET, POST",
        "allow-origin: https://a.test",
        "expose-headers: x-c",
        "max-age: 60",
        PREFLIGHT_VARY,
    ];
    assert_eq!(answer(&[cors(settings)], "OPTIONS", &[ORIGIN, ASKS_FOR_PUT], &[("x-member", "1")]), expected);
}

#[test]
fn a_preflight_request_from_another_origin_is_answered_with_no_permission() {
    let filters = [cors(json!({"allowMethods": ["PUT"]}))];
    assert_eq!(answer(&filters, "OPTIONS", &[OTHER_ORIGIN, ASKS_FOR_PUT], &[("x-member", "1")]), [PREFLIGHT_VARY]);
}

#[test]
fn a_wildcard_repeats_the_method_and_the_headers_that_are_asked_for() {
    let filters = [cors(json!({"allowMethods": ["*"], "allowHeaders": ["*"]}))];
    let expected =
        ["allow-headers: x-a, x-b", "allow-methods: PUT", "allow-origin: https://a.test", "max-age: 5", PREFLIGHT_VARY];
    let asks_for_headers = ("access-control-request-headers", "x-a,x-b");
    assert_eq!(answer(&filters, "OPTIONS", &[ORIGIN, ASKS_FOR_PUT, asks_for_headers], &[]), expected);
    assert_eq!(answer(&filters, "OPTIONS", &[ORIGIN, ASKS_FOR_PUT], &[]), expected[1..]);
}

#[test]
fn any_other_request_goes_to_the_member() {
    for (method, fields) in [("OPTIONS", &[ORIGIN][..]), ("GET", &[ORIGIN, ASKS_FOR_PUT])] {
        let lines = answer(&[cors(json!({}))], method, fields, &[("vary", "Accept")]);
        assert_eq!(lines, ["allow-origin: https://a.test", "vary: Accept", "vary: Origin"]);
    }
    assert_eq!(answer(&[cors(json!({}))], "OPTIONS", &[ASKS_FOR_PUT], &[("x", "1")]), ["vary: Origin", "x: 1"]);
}

#[test]
fn a_member_cannot_allow_more_than_the_route_does() {
    let of_member =
        [("Access-Control-Allow-Origin", "*"), ("Access-Control-Allow-Credentials", "true"), ("vary", "a, origin")];
    let lines = |origin| answer(&[cors(json!({}))], "GET", &[origin], &of_member);
    assert_eq!(lines(ORIGIN), ["allow-origin: https://a.test", "vary: a, origin"]);
    assert_eq!(lines(OTHER_ORIGIN), ["vary: a, origin"]);
}

#[test]
fn with_credentials_a_wildcard_exposes_the_responses_headers_by_name() {
    let lines = |allows_credentials| {
        let filters = [cors(json!({"exposeHeaders": ["*"], "allowCredentials": allows_credentials}))];
        answer(&filters, "GET", &[ORIGIN], &[("X-A", "1"), ("x-a", "2"), ("set-cookie", "a=b")])
    };
    assert!(lines(false).contains(&"expose-headers: *".into()));
    assert!(lines(true).contains(&"expose-headers: vary, x-a".into()));
}

#[test]
fn the_clients_origin_counts_when_an_earlier_filter_edits_it_or_answers() {
    let edit = json!({"modifyRequestHeaders": {"set": [{"name": "origin", "value": OTHER_ORIGIN.1}]}});
    for earlier in [edit, json!({"redirect": {"status": 302}}), json!("unreadable")] {
        let lines = answer(&[filter(earlier), cors(json!({}))], "GET", &[ORIGIN], &[]);
        assert_eq!(lines[0], "allow-origin: https://a.test");
    }
}
