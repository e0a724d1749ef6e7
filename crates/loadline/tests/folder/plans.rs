use std::io::{Read, Write};
use std::time::{Duration, Instant};

use loadline_lab::client::{ask, connect, send, who};
use loadline_lab::wait::until_ok;
use macro_rules_attribute::apply;
use serde_json::json;

use crate::commands::check;
use crate::parser::http_test;
use crate::site::{MANAGED, Service, Site, documents, inventory};

#[apply(http_test)]
fn a_plan_caps_bandwidth_and_connections() {
    let mut site = Site::empty();
    let a = site.backend("a");
    site.put("plan", &[inventory("Plan", "small", json!({"megabitsPerSecond": 8, "connections": 3}))]);
    for service in [
        Service::new("bytes", &[("plan", "small")]),
        Service::managed("requests", &[("plan", "small"), ("backend-protocol", "http")]),
    ] {
        let web = site.serve(&service.members(&[a.address]));
        let mut held = [(); 3].map(|()| connect(web).unwrap());
        assert!(held.iter_mut().all(|stream| ask(stream).is_ok()) && who(web).is_err());

        // At a megabyte a second, with a tenth of one as a burst. A slow machine only makes it take longer.
        let start = Instant::now();
        for stream in &mut held[..2] {
            stream.write_all(b"GET /source/12 HTTP/1.1\r\nHost: a\r\n\r\n").unwrap();
        }
        held[..2].iter_mut().for_each(|stream| stream.read_exact(&mut vec![0; 750_000]).unwrap());
        assert!(start.elapsed() > Duration::from_millis(1200), "two downloads share the rate");
        let (start, body) = (Instant::now(), "x".repeat(1_000_000));
        assert_eq!(
            send(&mut held[2], &format!("POST /sink HTTP/1.1\r\nHost: a\r\nContent-Length: 1000000\r\n\r\n{body}"))
                .unwrap()
                .body,
            "1000000"
        );
        assert!(start.elapsed() > Duration::from_millis(850), "only the burst and one read pass ahead of the rate");
        drop(held);
        until_ok("room", || who(web));
    }
}

#[test]
fn a_missing_unknown_or_disabled_plan_and_one_of_another_region_are_told_apart() {
    let plans = [
        inventory("Plan", "retired", json!({"enabled": false})),
        inventory("Plan", "western", json!({"regions": ["west"]})),
    ];
    let first = |flags: &[&str], service: Service| {
        check(flags, documents(&[&service.objects()[..], &plans].concat())).1["objects"][0]["diagnostics"][0].clone()
    };
    let with_plan = |plan| Service::managed("web", &[("plan", plan), ("internal", "true")]);
    let missing = first(&[], with_plan(""));
    assert!(missing["message"].as_str().unwrap().starts_with(&format!("annotation '{MANAGED}plan' is required")));
    assert_eq!(first(&["--default-dialect", "managed"], Service::new("web", &[]))["code"], missing["code"]);
    let code = |plan, region| first(&["--region", region], with_plan(plan))["code"].clone();
    let expected = [json!("unknown_lb_plan"), json!("unknown_lb_plan"), json!("lb_plan_not_in_region"), json!(null)];
    assert_eq!(
        [code("huge", "west"), code("retired", "west"), code("western", "east"), code("western", "west")],
        expected
    );
}
