//! Routes change through the API server while three connections carry traffic.

use std::io;
use std::net::{IpAddr, SocketAddr, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use loadline_lab::backend::Backend;
use loadline_lab::client::{Reply, connect, send, who};
use loadline_lab::cluster::api;
use loadline_lab::gateway::{Edit, GROUP, all_to, filter, gateway, http_route, https_listener, listener, prefix_to};
use loadline_lab::load::Load;
use loadline_lab::pki::Authority;
use loadline_lab::wait::{until, until_ok};
use loadline_lab::{http2, websocket};
use serde_json::{Value, json};

use super::{CLIENT, add_service, arrive, await_address, install_crds};

const CHANGES: usize = 1000;
/// A round creates one route, edits another, deletes a third, and edits the route that carries the traffic.
const CHANGES_IN_A_ROUND: usize = 4;
/// The rounds before this one only make the routes that it edits and deletes.
const FIRST_ROUND: usize = 2;
const LAST_ROUND: usize = FIRST_ROUND + CHANGES / CHANGES_IN_A_ROUND - 1;
const COLOURS: [&str; 2] = ["blue", "green"];
const HOST: &str = "lab";

fn colour(round: usize) -> &'static str {
    COLOURS[round % 2]
}

/// The route that carries the traffic. Each round has other backends and filters than the one before.
fn busy_route(round: usize) -> Value {
    let header = json!({"set": [{"name": "x-round", "value": round.to_string()}]});
    let mut filters = vec![filter("ResponseHeaderModifier", header.clone())];
    filters.extend(round.is_multiple_of(3).then(|| filter("RequestHeaderModifier", header)));
    let rules = [all_to(colour(round)), prefix_to("/chat", &format!("chat-{}", colour(round)))];
    http_route("busy", HOST, &rules.map(|rule| rule.with("filters", json!(filters))))
}

fn other_route(number: usize, service: &str) -> Value {
    http_route(&format!("other{number}"), &format!("other{number}.test"), &[all_to(service)])
}

fn get(stream: &mut TcpStream, host: &str) -> io::Result<Reply> {
    send(stream, &format!("GET / HTTP/1.1\r\nHost: {host}\r\n\r\n"))
}

/// The latest round that one connection's responses have shown.
#[derive(Clone, Default)]
struct Seen(Arc<AtomicUsize>);

impl Seen {
    /// Fails unless the response is a success, with the filter and the backend of one and the same round.
    fn note(&self, status: u16, round: Option<&str>, body: &str) -> io::Result<()> {
        let number = round.and_then(|round| round.parse().ok());
        let number = number.filter(|number| status == 200 && body.starts_with(colour(*number)));
        let number = number.ok_or_else(|| io::Error::other(format!("status {status}, round {round:?}: {body}")))?;
        self.0.store(number, Relaxed);
        Ok(())
    }

    fn round(&self) -> usize {
        self.0.load(Relaxed)
    }
}

/// Three loads, each on one connection. None reconnects, so a closed connection fails every later request.
struct Traffic {
    loads: [(&'static str, Load); 3],
    seen: [Seen; 2],
}

impl Traffic {
    fn start(ip: IpAddr, authority: &Authority) -> Self {
        let seen = [Seen::default(), Seen::default()];
        let [by_http1, by_http2] = seen.clone();
        let mut stream = connect((ip, 80).into()).unwrap();
        let http1 = Load::start(move || {
            let reply = send(&mut stream, &format!("POST / HTTP/1.1\r\nHost: {HOST}\r\nContent-Length: 2\r\n\r\nhi"))?;
            by_http1.note(reply.status, reply.header("x-round"), &reply.body)
        });
        let mut client = http2::Client::secure((ip, 443).into(), &authority.client(), HOST).unwrap();
        let http2 = Load::start(move || {
            let reply = client.send("GET", &format!("https://{HOST}/"), &[])?;
            by_http2.note(reply.status, reply.field("x-round"), &reply.body)
        });
        let mut socket = websocket::Client::open(connect((ip, 80).into()).unwrap());
        let chat = Load::start(move || socket.echo(100));
        Self { loads: [("HTTP/1.1", http1), ("HTTP/2", http2), ("the WebSocket", chat)], seen }
    }

    fn assert_no_failure(self) {
        let outcomes = self.loads.map(|(name, load)| (name, load.finish()));
        for (name, (sent, failures)) in &outcomes {
            println!("{name}: {} of {sent} requests failed; the first: {:?}", failures.len(), failures.first());
        }
        let failed: Vec<_> = outcomes.iter().filter(|(_, (_, failures))| !failures.is_empty()).collect();
        assert!(failed.is_empty(), "requests failed on {:?}", failed.iter().map(|(name, _)| name).collect::<Vec<_>>());
    }
}

fn make_changes(routes: &str, round: usize) {
    api::call("POST", routes, &other_route(round, "blue"));
    api::call("PATCH", &format!("{routes}/other{}", round - 1), &other_route(round - 1, "green"));
    api::delete(&format!("{routes}/other{}", round - 2));
    api::call("PATCH", &format!("{routes}/busy"), &busy_route(round));
}

/// Waits until all four changes show on the wire, so that no later change can hide one that was never applied.
fn await_changes(probe: &mut TcpStream, round: usize) {
    let observe = || {
        let [created, edited, deleted] = [round, round - 1, round - 2].map(|number| {
            let reply = get(probe, &format!("other{number}.test")).expect("the probing connection must stay open");
            if reply.status == 200 { reply.body.split(' ').next().unwrap().into() } else { reply.status.to_string() }
        });
        let busy = get(probe, HOST).expect("the probing connection must stay open");
        [created, edited, deleted, busy.header("x-round").unwrap_or_default().into()]
    };
    let expected = ["blue", "green", "404", &round.to_string()];
    until(&format!("the created, edited, deleted and busy routes as {expected:?}"), observe, |seen| *seen == expected);
}

#[test]
fn a_thousand_route_changes_under_steady_traffic_fail_no_request_and_close_no_connection() {
    let (tenant, authority) = (arrive(), Authority::default());
    let (_crds, _proxy) = (install_crds(), api::open());
    let members = COLOURS.map(|colour| Backend::start(colour, CLIENT));
    for (colour, member) in COLOURS.into_iter().zip(&members) {
        add_service(&tenant, colour, member.address);
        add_service(&tenant, &format!("chat-{colour}"), websocket::echo_server(CLIENT));
    }
    tenant.apply(authority.issue(HOST).secret("lab", ""));
    tenant.apply(gateway(&[listener("http", "HTTP", 80, ""), https_listener("https", 443, "", "lab")]));
    let routes = format!("/apis/{GROUP}/v1/namespaces/{}/httproutes", tenant.namespace);
    for route in [other_route(0, "green"), other_route(1, "blue"), busy_route(1)] {
        api::call("POST", &routes, &route);
    }
    let web = SocketAddr::new(await_address(&tenant), 80);
    until_ok("an answer", || who(web));

    let (traffic, mut probe, start) = (Traffic::start(web.ip(), &authority), connect(web).unwrap(), Instant::now());
    for round in FIRST_ROUND..=LAST_ROUND {
        make_changes(&routes, round);
        await_changes(&mut probe, round);
    }
    println!("\nFIGURE {CHANGES} route changes took effect in {:.1?}", start.elapsed());
    let seen = traffic.seen.clone();
    traffic.assert_no_failure();
    assert_eq!(seen.map(|seen| seen.round()), [LAST_ROUND; 2], "the open connections must follow the changes");
}
