//! Gateway API from a folder, as clients and members see it.
//!
//! A request is written as `METHOD HOST/PATH`, and then each header after ` | `. Its outcome is the name of the member
//! that answered with 200, or else the status.

mod age;
mod attachment;
mod backend_tls;
mod backends;
mod diagnostics;
mod filters;
mod keys;
mod matching;
mod mirrors;
mod policies;
mod protocols;
mod status;
mod tls;
mod traces;

use std::io::{Read, Write};
use std::net::SocketAddr;

use loadline_lab::client::{Reply, connect, send};
use loadline_lab::gateway::{EDGE, service};
use loadline_lab::recorder::Recorder;
use loadline_lab::wait::until;
use serde_json::Value;

use crate::site::Site;

/// Starts Loadline with these objects in the file `gateway`, and returns the Gateway's address with the usual port.
#[track_caller]
fn serve(site: &mut Site, objects: &[Value]) -> SocketAddr {
    site.put("gateway", objects);
    site.start();
    site.address_of(EDGE)
}

fn put_service(site: &Site, name: &str, members: &[SocketAddr]) {
    site.put(&format!("service-{}", name.replace('/', "-")), &service(name, members));
}

/// Starts a member, and gives it a Service of the same name.
fn member(site: &Site, name: &str) -> Recorder {
    let member = Recorder::start(name, site.ip(250));
    put_service(site, name, &[member.address]);
    member
}

fn members(site: &Site, names: &[&str]) {
    names.iter().for_each(|name| drop(member(site, name)));
}

/// The head of a request, up to and including its empty line.
pub fn head(request: &str) -> String {
    let mut parts = request.split(" | ");
    let (method, url) = parts.next().unwrap().split_once(' ').unwrap();
    let (host, target) = url.split_at(url.find('/').unwrap());
    let headers: String = parts.map(|header| format!("{header}\r\n")).collect();
    format!("{method} {target} HTTP/1.1\r\nHost: {host}\r\n{headers}\r\n")
}

#[track_caller]
pub fn exchange(stream: &mut (impl Read + Write), request: &str, body: &str) -> Reply {
    let length = if body.is_empty() { String::new() } else { format!(" | Content-Length: {}", body.len()) };
    match send(stream, &(head(&format!("{request}{length}")) + body)) {
        Ok(reply) => reply,
        Err(error) => panic!("{request} got no answer: {error}"),
    }
}

#[track_caller]
fn fetch(web: SocketAddr, request: &str) -> Reply {
    exchange(&mut connect(web).unwrap(), request, "")
}

fn outcome(reply: &Reply) -> String {
    if reply.status == 200 { reply.body.split(' ').next().unwrap().into() } else { reply.status.to_string() }
}

/// Sends each request on a new connection, and reports all that have another outcome than the one beside them.
#[track_caller]
fn assert_outcomes(web: SocketAddr, cases: &[(&str, &str)]) {
    let fault = |(request, expected): &(&str, &str)| {
        let reply = fetch(web, request);
        (outcome(&reply) != *expected).then(|| format!("{request}: expected {expected}, got {reply:?}"))
    };
    let faults: Vec<String> = cases.iter().filter_map(fault).collect();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[track_caller]
fn await_outcome(web: SocketAddr, request: &str, expected: &str) {
    until(&format!("{expected} for {request}"), || fetch(web, request), |reply| outcome(reply) == expected);
}
