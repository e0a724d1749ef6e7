//! What RFC 9110 and 9112 ask of a proxy, with and without hyper on the member's side, and how rules match a request.

use std::io::{ErrorKind, Read, Write};

use loadline_lab::client::{connect, read_head, send};
use loadline_lab::wait::until_equal;
use macro_rules_attribute::apply;
use serde_json::{Value, json};

use crate::headers::ledger_format;
use crate::http::{GET, http, next_request, sent};
use crate::parser::http_test;
use crate::routing::{three, to, who_for};
use crate::site::{PORT, Site};

const UPLOAD: &str = "POST / HTTP/1.1\r\nHost: lab\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n";

#[apply(http_test)]
fn a_response_reaches_the_client_with_one_plain_length_or_not_at_all() {
    let (_site, web, member) = Site::bare(http(&[]));
    for (response, expected) in [
        ("200 OK\r\nContent-Length: 2, 2\r\n\r\nok", &["HTTP/1.1 200 OK", "content-length: 2"][..]),
        ("200 OK\r\nContent-Length : 2\r\n\r\nok", &["HTTP/1.1 200 OK", "content-length: 2"]),
        ("204 No Content\r\nContent-Length: 2\r\n\r\n", &["HTTP/1.1 204 No Content"]),
        (
            "200 OK\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n",
            &["HTTP/1.1 200 OK", "transfer-encoding: chunked"],
        ),
        ("200 OK\r\nTransfer-Encoding: gzip\r\n\r\nok", &["HTTP/1.1 502 Bad Gateway"]),
    ] {
        for request in [GET, UPLOAD] {
            let (mut client, (mut stream, _)) = (sent(web, request), next_request(&member));
            let response = response.replacen("\r\n", "\r\nConnection: close\r\n", 1);
            stream.write_all(format!("HTTP/1.1 {response}").as_bytes()).unwrap();
            let mut head = read_head(&mut client).unwrap();
            head.truncate(if head[0].contains("502") { 1 } else { head.len() });
            assert_eq!(head, expected, "{request}");
        }
    }
}

#[apply(http_test)]
fn a_body_that_is_cut_short_reaches_a_client_of_http_1_0_as_a_reset() {
    let (_site, web, member) = Site::bare(http(&[]));
    let (mut client, (mut stream, _)) = (sent(web, "GET / HTTP/1.0\r\n\r\n"), next_request(&member));
    stream.write_all(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n").unwrap();
    read_head(&mut client).unwrap();
    drop(stream);
    assert_eq!(client.read_to_end(&mut Vec::new()).unwrap_err().kind(), ErrorKind::ConnectionReset);
}

#[apply(http_test)]
fn a_connection_that_a_client_has_logged_in_to_serves_that_client_and_no_other() {
    let mut site = Site::empty();
    site.start_with(&mut site.command_with_workers(1));
    let (a, b) = (site.backend("a"), site.backend("b"));
    let web = site.serve(&http(&[("scheduler", "round-robin")]).members(&[a.address, b.address]));
    let port = |client: &mut _, fields: &str| {
        let seen = send(client, &format!("GET /head HTTP/1.1\r\nHost: lab\r\n{fields}\r\n")).unwrap().body;
        seen.lines().last().unwrap().to_owned()
    };
    for scheme in ["NTLM", "negotiate"] {
        let [mut logged_in, mut other] = [(); 2].map(|()| connect(web).unwrap());
        let private = port(&mut logged_in, &format!("Authorization: {scheme} dG9rZW4=\r\n"));
        for _ in 0..4 {
            assert_ne!(port(&mut other, ""), private);
            assert_eq!(port(&mut logged_in, ""), private);
        }
    }
}

#[apply(http_test)]
fn an_inserted_cookie_is_kept_from_shared_caches() {
    let mut site = Site::empty();
    let a = site.backend("a");
    let web = site.serve(&http(&[("sticky-cookie", "insert")]).members(&[a.address]));
    let reply = send(&mut connect(web).unwrap(), GET).unwrap();
    assert_eq!(reply.header("cache-control"), Some("private=\"set-cookie\""));
}

#[apply(http_test)]
fn a_rule_matches_a_host_with_a_path_or_whole_segments_and_needs_the_later_ledger_format() {
    let mut site = Site::empty();
    let [parent, _blue, _green] = three(&site);
    let service = |rules: Value| http(&[("rules", &rules.to_string())]).members(&[parent.address]);
    // A plain HTTP port skips the first rule, which must not shift the conditions of the others.
    let web = site.serve(&service(json!([
        {"port": PORT, "match": "sni", "value": "a.test"},
        {"port": PORT, "match": "path", "value": "/api", "host": "*.a.test", "backends": to("blue")},
        {"port": PORT, "match": "segments", "value": "/api/", "backends": to("green")},
    ])));
    let asked = [("x.a.test", "/apiary"), ("x.a.test", "/"), ("b.test", "/api"), ("b.test", "/apiary")];
    assert_eq!(asked.map(|(host, path)| who_for(web, host, path)), ["blue", "own", "green", "own"]);
    assert_eq!(ledger_format(&site), 2);

    site.apply(&service(json!([{"port": PORT, "match": "path", "value": "/api", "backends": to("green")}])));
    until_equal(|| who_for(web, "b.test", "/apiary"), "green");
    until_equal(|| ledger_format(&site), 1);
}

const SPELLINGS_OF_ADMIN: [&str; 5] = ["/%61dmin", "//admin", "/x/../admin", "/x/..%2Fadmin", "/;v=1/admin"];

#[apply(http_test)]
fn a_rule_takes_each_spelling_of_its_path() {
    let mut site = Site::empty();
    let [parent, _blue, _green] = three(&site);
    let rules = json!([{"port": PORT, "match": "path", "value": "/admin", "backends": to("blue")}]).to_string();
    let web = site.serve(&http(&[("rules", &rules)]).members(&[parent.address]));
    assert_eq!(SPELLINGS_OF_ADMIN.map(|path| who_for(web, "lab", path)), ["blue"; 5]);
    assert_eq!(who_for(web, "lab", "/admin/../x"), "own");
}

#[apply(http_test)]
fn a_rule_forwards_a_path_as_it_was_sent() {
    let rules = json!([{"port": PORT, "match": "path", "value": "/admin"}]).to_string();
    let (_site, web, member) = Site::bare(http(&[("rules", &rules)]));
    for path in SPELLINGS_OF_ADMIN {
        let mut client = sent(web, &format!("GET {path} HTTP/1.1\r\nHost: lab\r\n\r\n"));
        let (mut stream, head) = next_request(&member);
        assert_eq!(head[0], format!("GET {path} HTTP/1.1"));
        stream.write_all(b"HTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n").unwrap();
        read_head(&mut client).unwrap();
    }
}
