//! Timeouts, and when a request is sent again.

use std::io::Write;
use std::net::TcpListener;
use std::time::{Duration, Instant};

use loadline_lab::client::send;
use loadline_lab::scripted::Overloaded;
use macro_rules_attribute::apply;

use super::client::Client;
use super::{Edge, host_to};
use crate::gateway::head;
use crate::parser::http_test;

/// Sends a body that is larger than all buffers on its way, and returns the status that interrupts it.
fn upload_endlessly(client: &Client, host: &str) -> u16 {
    let mut stream = client.connect();
    stream.write_all(head(&format!("POST {host}/ | Content-Length: {}", 1 << 30)).as_bytes()).unwrap();
    let mut writer = stream.try_clone().unwrap();
    std::thread::spawn(move || while writer.write_all(&[b'x'; 1 << 16]).is_ok() {});
    send(&mut stream, "").unwrap_or_else(|error| panic!("the upload to {host} got no answer: {error}")).status
}

/// The shortest default is five seconds.
fn assert_times_out_after_a_second(what: &str, status: impl FnOnce() -> u16) {
    let start = Instant::now();
    let (status, elapsed) = (status(), start.elapsed());
    let is_on_time = (Duration::from_millis(900)..Duration::from_millis(4500)).contains(&elapsed);
    assert!(status == 504 && is_on_time, "the {what} timeout gave {status} after {elapsed:?}");
}

#[apply(http_test)]
fn a_request_times_out_and_is_retried_as_the_annotations_say() {
    let mut edge = Edge::new();
    let (overloaded, silent) = (Overloaded::start(edge.member_ip()), TcpListener::bind((edge.member_ip(), 0)).unwrap());
    let flaky = edge.scripted_member("flaky", |_, earlier| if earlier < 2 { "502 Bad Gateway" } else { "200 OK" });
    edge.service("overloaded", &[overloaded.address]);
    edge.service("silent", &[silent.local_addr().unwrap()]);
    for name in ["half-dead", "unretried"] {
        edge.service(name, &[edge.site.dead_member(), edge.app.address]);
    }
    let once = ("proxy-next-upstream-tries", "1");
    // Loadline limits the silence in both directions by the read timeout.
    let sending = [("proxy-send-timeout", "1"), ("proxy-read-timeout", "1"), ("proxy-body-size", "0"), once];
    edge.add([
        host_to("connect", "overloaded", &[("proxy-connect-timeout", "1"), once]),
        host_to("read", "silent", &[("proxy-read-timeout", "1"), once]),
        host_to("send", "silent", &sending),
        host_to("half-dead", "half-dead", &[]),
        host_to("unretried", "unretried", &[("proxy-next-upstream", "off")]),
        host_to("default", "flaky", &[]),
        host_to("status", "flaky", &[("proxy-next-upstream", "error http_502")]),
        host_to("twice", "flaky", &[("proxy-next-upstream", "http_502"), ("proxy-next-upstream-tries", "2")]),
        host_to("any-method", "flaky", &[("proxy-next-upstream", "http_502 non_idempotent")]),
    ]);
    let client = edge.start();

    std::thread::scope(|scope| {
        scope.spawn(|| assert_times_out_after_a_second("connect", || client.fetch("GET connect.test/").status));
        scope.spawn(|| assert_times_out_after_a_second("read", || client.fetch("GET read.test/").status));
        scope.spawn(|| assert_times_out_after_a_second("send", || upload_endlessly(&client, "send.test")));

        assert_eq!(client.outcomes("GET unretried.test/", 10), ["502", "app"]);
        assert_eq!(client.outcomes("POST half-dead.test/", 10), ["app"], "a request that was never sent is retried");
        for (method, name, expected, attempts) in [
            ("GET", "default", "502", 1),
            ("GET", "status", "flaky", 3),
            ("POST", "status", "502", 1),
            ("GET", "twice", "502", 2),
            ("POST", "any-method", "flaky", 3),
        ] {
            let target = format!("/{method}-{name}");
            client.expect(&format!("{method} {name}.test{target}"), expected);
            assert_eq!(flaky.requests_for(&target).len(), attempts, "the attempts for {target}");
        }
    });
}
