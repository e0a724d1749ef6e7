//! The keys that edit the headers of requests and responses.

use std::net::SocketAddr;
use std::process::Command;

use loadline_lab::process::output;
use loadline_lab::wait::until_equal;
use macro_rules_attribute::apply;
use serde_json::Value;

use crate::http::http;
use crate::parser::http_test;
use crate::site::Site;

const REQUEST_EDITS: (&str, &str) = ("request-headers", r#"{"X-Team": "shop", "X-Added": "yes", "X-Debug": null}"#);
const RESPONSE_EDITS: (&str, &str) = ("response-headers", r#"{"X-Served-By": "edge", "Set-Cookie": null}"#);

/// The sorted lines with one of `names`, of all that curl shows.
fn fields(web: SocketAddr, version: &str, path: &str, names: &[&str]) -> Vec<String> {
    let mut command = Command::new("curl");
    command.args(["-sS", "--include", "--noproxy", "*", "--max-time", "20", version]);
    command.args(["-HX-Team: forged", "-HX-Debug: 1", "-HX-Kept: 1", &format!("http://{web}{path}")]);
    let said = output(&mut command, "").unwrap().to_lowercase();
    let is_named = |line: &&str| line.split_once(':').is_some_and(|(name, _)| names.contains(&name));
    let mut lines: Vec<String> = said.lines().filter(is_named).map(String::from).collect();
    lines.sort();
    lines
}

/// The member repeats the request's headers in its body.
fn seen_by_member(web: SocketAddr, version: &str) -> Vec<String> {
    fields(web, version, "/head", &["x-added", "x-debug", "x-kept", "x-team"])
}

fn seen_by_client(web: SocketAddr, version: &str) -> Vec<String> {
    fields(web, version, "/cookie/a=b", &["set-cookie", "x-served-by"])
}

pub fn ledger_format(site: &Site) -> u64 {
    let ledger: Value = serde_json::from_slice(&std::fs::read(site.state().join("ledger.json")).unwrap()).unwrap();
    ledger["format"].as_u64().unwrap()
}

#[apply(http_test)]
fn keys_set_and_remove_headers_of_requests_and_responses() {
    let mut site = Site::empty();
    let a = site.backend("a");
    let service = |keys: &[(&str, &str)]| http(keys).members(&[a.address]);
    let web = site.serve(&service(&[REQUEST_EDITS, RESPONSE_EDITS]));
    for version in ["--http1.1", "--http2-prior-knowledge"] {
        assert_eq!(seen_by_member(web, version), ["x-added: yes", "x-kept: 1", "x-team: shop"], "{version}");
        assert_eq!(seen_by_client(web, version), ["x-served-by: edge"], "{version}");
    }
    assert_eq!(ledger_format(&site), 2);

    // Either key alone needs the later format.
    site.apply(&service(&[RESPONSE_EDITS]));
    until_equal(|| seen_by_member(web, "--http1.1"), ["x-debug: 1", "x-kept: 1", "x-team: forged"]);
    assert_eq!(ledger_format(&site), 2);
    site.apply(&service(&[REQUEST_EDITS]));
    until_equal(|| seen_by_client(web, "--http1.1"), ["set-cookie: a=b"]);
    assert_eq!(ledger_format(&site), 2);

    site.apply(&service(&[]));
    until_equal(|| seen_by_member(web, "--http1.1"), ["x-debug: 1", "x-kept: 1", "x-team: forged"]);
    until_equal(|| ledger_format(&site), 1);
}
