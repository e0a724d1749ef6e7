//! Copies of requests, which must never affect the original.

use std::net::TcpListener;

use loadline_lab::client::{connect, send};
use loadline_lab::gateway::{Edit, all_to, backend, filter, http_gateway, http_route};
use loadline_lab::recorder::Recorder;
use loadline_lab::wait::{until, until_ok};
use macro_rules_attribute::apply;
use serde_json::{Value, json};

use super::{exchange, head, member, outcome, put_service, serve};
use crate::parser::http_test;
use crate::site::{Service, Site};

/// `share` has the `percent` or the `fraction`, if there is one.
fn mirror(service: &str, share: Value) -> Value {
    filter("RequestMirror", share.with("backendRef", backend(service)))
}

fn mirrored_route(mirrors: &[Value]) -> Value {
    http_route("shop", "", &[all_to("app").with("filters", json!(mirrors))])
}

#[apply(http_test)]
fn a_mirror_gets_the_request_with_its_body_and_its_answer_is_dropped() {
    let mut site = Site::empty();
    let (app, copy) = (member(&site, "app"), Recorder::start_scripted("copy", site.ip(250), |_, _| "500 Broken"));
    put_service(&site, "copy", &[copy.address]);
    let web = serve(&mut site, &[http_gateway(), mirrored_route(&[mirror("copy", json!({}))])]);
    let (mut client, long) = (connect(web).unwrap(), "0123456789".repeat(4000));

    for (target, body) in [("/empty?q=1", ""), ("/short", "hello"), ("/long", &long)] {
        let reply = exchange(&mut client, &format!("PUT shop.test{target} | X-Team: shop"), body);
        assert_eq!(outcome(&reply), "app", "{target}");
    }
    let chunked = head("PUT shop.test/chunked | X-Team: shop | Transfer-Encoding: chunked");
    assert_eq!(outcome(&send(&mut client, &(chunked + "2\r\nhe\r\n3\r\nllo\r\n0\r\n\r\n")).unwrap()), "app");

    for (target, body) in [("/empty?q=1", ""), ("/short", "hello"), ("/long", &long), ("/chunked", "hello")] {
        let copies = until(&format!("a copy of {target}"), || copy.requests_for(target), |copies| !copies.is_empty());
        for (name, requests) in [("the member", app.requests_for(target)), ("the mirror", copies)] {
            let [request] = &requests[..] else { panic!("{name} got {target} {} times", requests.len()) };
            assert_eq!((request.method.as_str(), request.values("x-team")), ("PUT", vec!["shop"]), "{name}, {target}");
            assert!(request.body == body, "{name} got {} of {} bytes for {target}", request.body.len(), body.len());
        }
    }
}

#[apply(http_test)]
fn each_mirror_gets_its_own_fraction() {
    const REQUESTS: usize = 200;
    let mut site = Site::empty();
    let [_, all, half, quarter, none] = ["app", "all", "half", "quarter", "none"].map(|name| member(&site, name));
    let mirrors = [
        mirror("half", json!({"percent": 50})),
        mirror("quarter", json!({"fraction": {"numerator": 1, "denominator": 4}})),
        mirror("none", json!({"percent": 0})),
        mirror("all", json!({})),
    ];
    let mut client = connect(serve(&mut site, &[http_gateway(), mirrored_route(&mirrors)])).unwrap();
    for _ in 0..REQUESTS {
        assert_eq!(outcome(&exchange(&mut client, "GET shop.test/", "")), "app");
    }
    // The ranges leave room for a random choice, by more than four standard deviations.
    let due = [REQUESTS..=REQUESTS, 68..=132, 22..=78, 0..=0];
    until(
        &format!("counts of copies in {due:?}"),
        || [&all, &half, &quarter, &none].map(|mirror| mirror.requests().len()),
        |counts| due.iter().zip(counts).all(|(due, count)| due.contains(count)),
    );
}

#[apply(http_test)]
fn a_mirror_that_is_missing_dead_or_stalled_harms_no_request() {
    let mut site = Site::empty();
    // Nothing accepts this listener's connections, so its buffers fill and no answer ever comes.
    let (app, stalled) = (site.backend("app"), TcpListener::bind((site.ip(250), 0)).unwrap());
    put_service(&site, "app", &[app.address]);
    put_service(&site, "empty", &[]);
    for (name, member) in [("dead", site.dead_member()), ("stalled", stalled.local_addr().unwrap())] {
        site.apply(&Service::child(name, &[member]).key("probe", "none"));
    }
    let mirrors = ["missing", "empty", "dead", "stalled"].map(|name| mirror(name, json!({})));
    let mut client = connect(serve(&mut site, &[http_gateway(), mirrored_route(&mirrors)])).unwrap();

    // The largest body is more than the sockets to the stalled mirror can hold.
    for length in [0, 5, 100_000, 12_000_000].into_iter().chain([5; 30]) {
        let reply = exchange(&mut client, "PUT shop.test/sink", &"x".repeat(length));
        assert_eq!((reply.status, reply.body), (200, length.to_string()), "a body of {length} bytes");
    }
    stalled.set_nonblocking(true).unwrap();
    until_ok("a connection to the stalled mirror", || stalled.accept());
}
