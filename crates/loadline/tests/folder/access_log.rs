use std::io::Read;
use std::process::{Command, Stdio};

use loadline_lab::client::{UdpClient, ask, connect, request, send, who};
use loadline_lab::process::output;
use loadline_lab::wait::{until, until_ok};
use macro_rules_attribute::apply;
use serde_json::{Value, json};

use crate::parser::http_test;
use crate::site::{Service, Site};

pub fn lines(site: &Site, name: &str) -> Vec<Value> {
    let all =
        site.process().log().lines().filter_map(|line| serde_json::from_str::<Value>(line).ok()).collect::<Vec<_>>();
    all.into_iter().filter(|line| line["name"] == name).collect()
}

#[apply(http_test)]
fn an_access_log_is_switched_on_live_and_keeps_a_clients_text_text() {
    let mut site = Site::empty();
    let a = site.backend("a");
    let service = Service::new("web", &[("protocol", "http")]).members(&[a.address]);
    let (web, quiet) = (site.serve(&service), site.serve(&service.clone().named("quiet")));
    let mut stream = connect(web).unwrap();
    request(&mut stream, "/before").unwrap();
    site.apply(&service.clone().key("access-log", "true"));
    until("a line", || (ask(&mut stream).ok(), who(quiet).ok(), lines(&site, "web")), |(.., lines)| !lines.is_empty());
    send(&mut stream, "GET /status/404/\"}\\n?token=secret HTTP/1.1\r\nHost: shop.test\r\n\r\n").unwrap();
    let is_it = |line: &Value| line["host"] == "shop.test";
    let line = until("its line", || lines(&site, "web").into_iter().find(is_it), Option::is_some).unwrap();
    let fields =
        ["namespace", "client", "listener", "member", "method", "path", "status"].map(|field| line[field].clone());
    assert_eq!(
        json!(fields),
        json!(["default", stream.local_addr().unwrap(), web, a.address, "GET", "/status/404/\"}\\n", 200])
    );
    assert!(line["time"].as_str().unwrap().ends_with('Z') && line["milliseconds"].is_f64());
    site.apply(&service.members(&[]).key("access-log", "true"));
    let explains = |line: &Value| line["status"] == 503 && line["error"] == "destination_unavailable";
    until("a 503", || (ask(&mut stream).ok(), lines(&site, "web")), |(_, lines)| lines.iter().any(explains));
    let log = site.process().log();
    assert!(lines(&site, "quiet").is_empty() && !log.contains("/before") && !log.contains("secret"));
}

#[apply(http_test)]
fn a_line_has_the_sizes_the_route_and_the_ids_that_the_member_gets() {
    const PARENT: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
    let mut site = Site::empty();
    let a = site.backend("a");
    let rules = json!([{"port": 8080, "match": "path", "value": "/", "backends": [{"service": "app", "weight": 1}]}]);
    site.apply(&Service::child("app", &[a.address]));
    let keys = [("protocol", "http"), ("access-log", "true"), ("rules", &rules.to_string())];
    let web = site.serve(&Service::new("web", &keys));
    let line_of = |agent: &str| {
        let find = || lines(&site, "web").into_iter().find(|line| line["userAgent"] == agent);
        until("its line", find, Option::is_some).unwrap()
    };
    let curl = |agent: &str, flags: &[&str], path: &str, input: &str| {
        output(Command::new("curl").args(["-fsS", "-A", agent]).args(flags).arg(format!("http://{web}{path}")), input)
            .unwrap()
    };
    for version in ["--http1.1", "--http2-prior-knowledge"] {
        let traced = [version, "-H", &format!("traceparent: {PARENT}"), "-H", "tracestate: a=1"];
        let seen = curl(&format!("\"{version}"), &traced, "/head", "");
        let line = line_of(&format!("\"{version}"));
        let id = line["requestId"].as_str().unwrap();
        assert!(id.len() == 32 && [id, PARENT, "a=1"].iter().all(|value| seen.contains(value)), "{line}: {seen}");
        let fields =
            ["route", "rule", "backend", "traceId", "bytesFromClient", "bytesToClient"].map(|name| &line[name]);
        assert_eq!(
            json!(fields),
            json!(["Service default/web", "path /", "default/app", &PARENT[3..35], 0, seen.len()])
        );

        curl(
            &format!("up{version}"),
            &[version, "--data-binary", "@-", "-H", "x-request-id: mine"],
            "/sink",
            &"x".repeat(300_000),
        );
        let line = line_of(&format!("up{version}"));
        assert_eq!(json!([line["requestId"], line["bytesFromClient"]]), json!(["mine", 300_000]));
        let size =
            curl(&format!("down{version}"), &[version, "-o", "/dev/null", "-w", "%{size_download}"], "/source/64", "");
        assert_eq!(line_of(&format!("down{version}"))["bytesToClient"].to_string(), size);
    }
}

#[test]
fn a_connection_or_a_flow_gets_one_line_at_its_end() {
    let mut site = Site::empty();
    let a = site.backend("a");
    let logged = |name| Service::new(name, &[("access-log", "true")]).members(&[a.address]);
    let (tcp, udp) = (site.serve(&logged("tcp")), site.serve(&logged("udp").udp().key("udp-idle-timeout", "1")));
    who(tcp).unwrap();
    UdpClient::new(udp).exchange(b"ping", std::time::Duration::from_secs(20)).unwrap();
    for (name, protocol, sent) in [("tcp", "TCP", 29), ("udp", "UDP", 4)] {
        let lines = until("a line", || lines(&site, name), |lines| !lines.is_empty());
        assert_eq!(json!([lines.len(), lines[0]["protocol"], lines[0]["bytesFromClient"]]), json!([1, protocol, sent]));
        assert_eq!(lines[0]["backend"], format!("default/{name}"));
    }
}

#[apply(http_test)]
fn a_log_that_nobody_reads_costs_lines_and_no_request() {
    let site = Site::empty();
    let a = site.backend("a");
    site.apply(&Service::new("web", &[("protocol", "http"), ("access-log", "true")]).members(&[a.address]));
    let mut child = site.command().stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        until_ok("a start", || site.get("/readyz"));
        let mut stream = connect(site.address_of("web")).unwrap();
        (0..9000).for_each(|_| drop(ask(&mut stream).unwrap()));
        site.status()["droppedLogLines"].as_u64().unwrap()
    }));
    let mut text = String::new();
    child
        .kill()
        .and_then(|()| child.wait())
        .and_then(|_| child.stdout.take().unwrap().read_to_string(&mut text))
        .unwrap();
    assert!(outcome.unwrap() > 0 && text.lines().all(|line| serde_json::from_str::<Value>(line).is_ok()));
}
