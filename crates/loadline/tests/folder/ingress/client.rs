//! A client of one class, and the assertions about what it and the members see.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr, TcpStream};
use std::time::Duration;

use loadline_lab::client::{Reply, connect_from, tally};
use loadline_lab::ingress::{HTTPS_PORT, Keys};
use loadline_lab::pki::{TlsClient, TlsStream};
use loadline_lab::recorder::Recorder;
use loadline_lab::wait::until;

use crate::gateway::exchange;
use crate::site::PORT;

/// Only a failure takes this long.
const PATIENCE: Duration = Duration::from_secs(20);

/// It opens a connection for each request.
#[derive(Clone)]
pub struct Client {
    source: IpAddr,
    pub address: IpAddr,
    tls: Option<TlsClient>,
}

impl Client {
    pub fn new(source: IpAddr, address: IpAddr) -> Self {
        Self { source, address, tls: None }
    }

    pub fn at(&self, source: IpAddr) -> Self {
        Self { source, ..self.clone() }
    }

    /// It sends each request's host as the server name. The system chooses its source address.
    pub fn over(&self, tls: TlsClient) -> Self {
        Self { tls: Some(tls), ..self.clone() }
    }

    pub fn http(&self) -> SocketAddr {
        SocketAddr::new(self.address, PORT)
    }

    pub fn https(&self) -> SocketAddr {
        SocketAddr::new(self.address, HTTPS_PORT)
    }

    pub fn connect(&self) -> TcpStream {
        connect_from(Some(self.source), self.http(), PATIENCE).unwrap()
    }

    #[track_caller]
    pub fn handshake(&self, name: &str) -> TlsStream {
        match self.tls.as_ref().unwrap().connect(self.https(), name) {
            Ok(stream) => stream,
            Err(error) => panic!("the handshake for {name} failed: {error}"),
        }
    }

    #[track_caller]
    pub fn fetch(&self, request: &str) -> Reply {
        self.upload(request, "")
    }

    #[track_caller]
    pub fn upload(&self, request: &str, body: &str) -> Reply {
        match self.tls {
            Some(_) => exchange(&mut self.handshake(request.split([' ', '/']).nth(1).unwrap()), request, body),
            None => exchange(&mut self.connect(), request, body),
        }
    }

    /// Returns the reply, which must have this outcome.
    #[track_caller]
    pub fn expect(&self, request: &str, expected: &str) -> Reply {
        let reply = self.fetch(request);
        assert_eq!(outcome(&reply), expected, "{request} got {reply:?}");
        reply
    }

    /// Reports all requests that have another outcome than the one beside them.
    #[track_caller]
    pub fn expect_all(&self, cases: &[(&str, &str)]) {
        let fault = |(request, expected): &(&str, &str)| {
            let reply = self.fetch(request);
            (outcome(&reply) != *expected).then(|| format!("{request}: expected {expected}, got {reply:?}"))
        };
        let faults: Vec<String> = cases.iter().filter_map(fault).collect();
        assert!(faults.is_empty(), "{}", faults.join("\n"));
    }

    #[track_caller]
    pub fn await_outcome(&self, request: &str, expected: &str) {
        until(&format!("{expected} for {request}"), || self.fetch(request), |reply| outcome(reply) == expected);
    }

    /// How often each outcome occurs when the request is sent `count` times.
    pub fn tally(&self, request: &str, count: usize) -> BTreeMap<String, usize> {
        tally((0..count).map(|_| outcome(&self.fetch(request))))
    }

    /// The same outcomes, sorted and without their counts.
    pub fn outcomes(&self, request: &str, count: usize) -> Vec<String> {
        self.tally(request, count).into_keys().collect()
    }
}

pub fn outcome(reply: &Reply) -> String {
    match (reply.status, reply.header("location")) {
        (200, _) => reply.body.split(' ').next().unwrap().into(),
        (status, Some(location)) => format!("{status} {location}"),
        (status, None) => status.to_string(),
    }
}

/// Checks the headers of the member's last request. An empty value means that the header must be absent.
#[track_caller]
pub fn assert_received(member: &Recorder, headers: Keys<'_>) {
    let request = member.last();
    for (name, expected) in headers {
        assert_eq!(request.values(name).join(", "), *expected, "{name} in {request:#?}");
    }
}

/// The same for the headers of a reply.
#[track_caller]
pub fn assert_headers(reply: &Reply, headers: Keys<'_>) {
    for (name, expected) in headers {
        assert_eq!(reply.values(name).join(", "), *expected, "{name} in {reply:#?}");
    }
}
