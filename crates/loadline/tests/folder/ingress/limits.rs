//! Limits on bodies, rates and concurrent requests.

use std::io::Write;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use loadline_lab::client::{counts, read_head, send};
use loadline_lab::ingress::EditIngress;
use loadline_lab::scripted;
use macro_rules_attribute::apply;

use super::{Edge, configured_class, host, host_to};
use crate::gateway::head;
use crate::parser::http_test;

const MIB: usize = 1 << 20;

#[apply(http_test)]
fn bodies_rates_and_concurrent_requests_are_limited() {
    let mut edge = Edge::new();
    let (arrivals, arrived) = mpsc::channel();
    let holding = scripted::member(edge.member_ip(), move |stream| {
        if read_head(stream).is_ok() {
            arrivals.send(stream.try_clone().unwrap()).unwrap();
        }
    });
    edge.service("holding", &[holding]);
    let exempt = format!("{}/32", edge.client_ip());
    edge.add(configured_class("polite", &[("limit-req-status-code", "429")]));
    edge.add([
        host("default", &[]),
        host("small", &[("proxy-body-size", "1k")]),
        host("unlimited", &[("proxy-body-size", "0")]),
        host("minute", &[("limit-rpm", "1")]),
        host("burst", &[("limit-rpm", "2"), ("limit-burst-multiplier", "1")]),
        host("second", &[("limit-rps", "1"), ("limit-burst-multiplier", "2")]),
        host("white", &[("limit-rpm", "1"), ("limit-whitelist", &exempt)]),
        host("allow", &[("limit-rpm", "1"), ("limit-allowlist", &exempt)]),
        host("polite", &[("limit-rpm", "1")]).of_class("polite"),
        host_to("single", "holding", &[("limit-connections", "1")]),
    ]);
    let client = edge.start();
    let stranger = client.at(edge.stranger_ip());

    for (name, length) in [("default", MIB), ("small", 1024), ("unlimited", MIB + 1)] {
        assert_eq!(client.upload(&format!("POST {name}.test/"), &"x".repeat(length)).status, 200, "{name}.test");
        assert_eq!(edge.app.last().body.len(), length);
    }
    client.expect(&format!("POST default.test/ | Content-Length: {}", MIB + 1), "413");
    client.expect("POST small.test/ | Content-Length: 1025", "413");
    let chunks = format!("401\r\n{}\r\n0\r\n\r\n", "x".repeat(0x401));
    let chunked = head("POST small.test/ | Transfer-Encoding: chunked") + &chunks;
    assert_eq!(send(&mut client.connect(), &chunked).unwrap().status, 413, "a chunked body got around the limit");

    // As in nginx, the first request passes, and then the burst.
    assert_eq!(client.tally("GET minute.test/", 8), counts([("app", 6), ("503", 2)]));
    client.expect("GET minute.test/ | X-Forwarded-For: 192.0.2.9", "503");
    stranger.expect("GET minute.test/", "app");
    assert_eq!(client.tally("GET burst.test/", 8), counts([("app", 3), ("503", 5)]));
    assert_eq!(edge.client_of("polite").tally("GET polite.test/", 8), counts([("app", 6), ("429", 2)]));
    let start = Instant::now();
    let admitted = client.tally("GET second.test/", 12)["app"] as u64;
    assert!((3..=3 + start.elapsed().as_secs()).contains(&admitted), "{admitted} passed in {:?}", start.elapsed());
    for request in ["GET white.test/", "GET allow.test/"] {
        assert_eq!(client.outcomes(request, 8), ["app"], "{request} from an exempt client");
        assert_eq!(stranger.outcomes(request, 8), ["503", "app"], "{request} from another client");
    }

    let held = [&client, &stranger].map(|client| {
        let mut stream = client.connect();
        stream.write_all(head("GET single.test/").as_bytes()).unwrap();
        (stream, arrived.recv_timeout(Duration::from_secs(20)).expect("each client's first request should pass"))
    });
    client.expect("GET single.test/", "503");
    for (mut stream, mut member) in held {
        member.write_all(b"HTTP/1.1 204 No Content\r\n\r\n").unwrap();
        assert_eq!(send(&mut stream, "").unwrap().status, 204);
    }
}
