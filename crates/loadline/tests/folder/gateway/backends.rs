//! Weights, invalid backends, timeouts and retries.

use std::thread::sleep;
use std::time::{Duration, Instant};

use loadline_lab::client::{connect, counts, send, tally};
use loadline_lab::gateway::{Edit, all_to, backend, http_gateway, http_route, path, prefix_to, weighted};
use loadline_lab::recorder::{Recorder, Script};
use macro_rules_attribute::apply;
use serde_json::{Value, json};

use super::{assert_outcomes, await_outcome, exchange, head, member, members, outcome, put_service, serve};
use crate::parser::http_test;
use crate::site::{Service, Site};

/// Longer than any test waits for an answer.
const STALL: Duration = Duration::from_secs(30);

fn scripted_app(site: &Site, script: Script) -> Recorder {
    let app = Recorder::start_scripted("app", site.ip(250), script);
    put_service(site, "app", &[app.address]);
    app
}

#[apply(http_test)]
fn backends_share_by_weight_and_the_share_of_one_that_cannot_serve_fails() {
    let mut site = Site::empty();
    members(&site, &["blue", "green", "idle"]);
    put_service(&site, "empty", &[]);
    let split = weighted(&[("blue", 4), ("green", 3), ("idle", 0), ("missing", 2), ("empty", 1)]);
    let web = serve(&mut site, &[http_gateway(), http_route("shop", "", &[split])]);
    let mut client = connect(web).unwrap();
    let outcomes = tally((0..100).map(|_| outcome(&exchange(&mut client, "GET shop.test/", ""))));
    assert_eq!(outcomes, counts([("blue", 40), ("green", 30), ("500", 20), ("503", 10)]));
}

#[apply(http_test)]
fn an_invalid_backend_gives_500_and_one_with_no_endpoints_503_until_they_are_mended() {
    let mut site = Site::empty();
    let app = member(&site, "app");
    put_service(&site, "empty", &[]);
    let to = |prefix, backends: &[Value]| json!({"matches": [path("PathPrefix", prefix)], "backendRefs": backends});
    let rules = [
        all_to("app"),
        prefix_to("/missing", "missing"),
        prefix_to("/empty", "empty"),
        to("/none", &[]),
        to("/port", &[backend("app").with("port", json!(81))]),
        to("/kind", &[backend("app").with("group", json!("example.com")).with("kind", json!("Bucket"))]),
    ];
    let web = serve(&mut site, &[http_gateway(), http_route("shop", "", &rules)]);
    let cases = [
        ("GET shop.test/", "app"),
        ("GET shop.test/missing", "500"),
        ("GET shop.test/empty", "503"),
        ("GET shop.test/none", "500"),
        ("GET shop.test/port", "500"),
        ("GET shop.test/kind", "500"),
    ];
    assert_outcomes(web, &cases);

    put_service(&site, "missing", &[app.address]);
    put_service(&site, "empty", &[app.address]);
    await_outcome(web, "GET shop.test/missing", "app");
    await_outcome(web, "GET shop.test/empty", "app");
}

#[apply(http_test)]
fn a_timeout_gives_504_and_a_try_that_times_out_is_retried() {
    let mut site = Site::empty();
    let app = scripted_app(&site, |request, earlier| {
        match request.target.as_str() {
            "/request" | "/try" => sleep(STALL),
            "/retried" if earlier == 0 => sleep(STALL),
            "/unlimited" => sleep(Duration::from_millis(150)),
            _ => {}
        }
        "200 OK"
    });
    let limited = |prefix, timeouts| prefix_to(prefix, "app").with("timeouts", timeouts);
    let rules = [
        limited("/request", json!({"request": "100ms"})),
        limited("/try", json!({"request": "1m", "backendRequest": "100ms"})),
        limited("/retried", json!({"backendRequest": "200ms"})).with("retry", json!({"attempts": 5})),
        limited("/unlimited", json!({"request": "0s", "backendRequest": "0s"})),
        limited("/prompt", json!({"request": "10s", "backendRequest": "10s"})),
    ];
    let web = serve(&mut site, &[http_gateway(), http_route("shop", "", &rules)]);
    for request in ["GET shop.test/request", "GET shop.test/try"] {
        let start = Instant::now();
        assert_outcomes(web, &[(request, "504")]);
        assert!(start.elapsed() >= Duration::from_millis(100), "{request} timed out after {:?}", start.elapsed());
    }
    let cases = [("GET shop.test/retried", "app"), ("GET shop.test/unlimited", "app"), ("GET shop.test/prompt", "app")];
    assert_outcomes(web, &cases);
    assert!(app.requests_for("/try").len() <= 1, "a rule with no retry must not repeat a try that timed out");
}

/// A target that ends in a digit fails so many times with 503, and then passes.
const FLAKY: Script = |request, earlier| {
    let failures = request.target.chars().last().and_then(|digit| digit.to_digit(10)).unwrap_or(0);
    if earlier < failures as usize { "503 Busy" } else { "200 OK" }
};

#[apply(http_test)]
fn a_listed_status_is_retried_as_often_as_the_rule_says_after_its_backoff() {
    let mut site = Site::empty();
    let app = scripted_app(&site, FLAKY);
    let retried = |prefix, retry| prefix_to(prefix, "app").with("retry", retry);
    let rules = [
        prefix_to("/plain", "app"),
        retried("/twice", json!({"codes": [500, 503], "attempts": 2})),
        retried("/never", json!({"codes": [503], "attempts": 0})),
        retried("/unlisted", json!({"codes": [500], "attempts": 2})),
        retried("/backoff", json!({"codes": [503], "attempts": 1, "backoff": "100ms"})),
    ];
    let web = serve(&mut site, &[http_gateway(), http_route("shop", "", &rules)]);
    for (target, expected, tries) in [
        ("/plain/1", "503", 1),
        ("/twice/0", "app", 1),
        ("/twice/2", "app", 3),
        ("/twice/3", "503", 3),
        ("/never/1", "503", 1),
        ("/unlisted/1", "503", 1),
    ] {
        assert_outcomes(web, &[(&format!("GET shop.test{target}"), expected)]);
        assert_eq!(app.requests_for(target).len(), tries, "the tries of {target}");
    }
    let start = Instant::now();
    assert_outcomes(web, &[("GET shop.test/backoff/1", "app")]);
    assert!(start.elapsed() >= Duration::from_millis(100), "the retry came after only {:?}", start.elapsed());
}

#[apply(http_test)]
fn a_retry_sends_a_posts_body_again_also_after_a_refused_connection() {
    let mut site = Site::empty();
    let app = Recorder::start_scripted("app", site.ip(250), FLAKY);
    site.apply(&Service::child("app", &[site.dead_member(), app.address]).key("probe", "none"));
    let rule = all_to("app").with("retry", json!({"codes": [503], "attempts": 6}));
    let mut client = connect(serve(&mut site, &[http_gateway(), http_route("shop", "", &[rule])])).unwrap();

    let long = "0123456789".repeat(4000);
    for (target, body) in [("/short/2", "hello"), ("/long/2", &long)] {
        assert_eq!(outcome(&exchange(&mut client, &format!("POST shop.test{target}"), body)), "app", "{target}");
    }
    let chunked = head("POST shop.test/chunked/2 | Transfer-Encoding: chunked") + "2\r\nhe\r\n3\r\nllo\r\n0\r\n\r\n";
    assert_eq!(outcome(&send(&mut client, &chunked).unwrap()), "app");
    for (target, body) in [("/short/2", "hello"), ("/long/2", &long), ("/chunked/2", "hello")] {
        let is_whole: Vec<bool> = app.requests_for(target).iter().map(|request| request.body == body).collect();
        assert_eq!(is_whole, [true; 3], "which tries of {target} had the whole body");
    }
}
