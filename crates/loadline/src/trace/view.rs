//! What a trace has found. This is the JSON of `trace`, so fields are only ever added.

use std::net::{IpAddr, SocketAddr};

use loadline_model::{Diagnostic, Protocol};
use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TraceView {
    /// True if a route of any balancer takes the request.
    pub routed: bool,
    /// The balancers that were tried, with those that have a route for the request first.
    pub balancers: Vec<BalancerTrace>,
    pub more_balancers: usize,
    /// Why no balancer was tried, if none was.
    pub notes: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BalancerTrace {
    #[serde(flatten)]
    pub object: ObjectTrace,
    pub listener: ListenerTrace,
    /// The path that routes were matched by, if it differs from the request's.
    pub normal_path: Option<String>,
    /// The route that takes the request, if any does.
    pub route: Option<RouteTrace>,
    /// The route's backends. There are none if one of its filters answers the request.
    pub backends: Vec<BackendTrace>,
    /// What happens to the request. With several backends, this is the outcome of the largest share.
    pub outcome: Outcome,
    pub misses: Vec<MissTrace>,
    /// How many more routes are for this host and not on this port, or, after a match, came near.
    pub more_misses: usize,
    /// What else decides the request's fate, and a trace can't know.
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ObjectTrace {
    pub kind: String,
    pub namespace: String,
    pub name: String,
    /// Where the object starts, if it comes from a file.
    pub file: Option<String>,
    pub line: Option<u32>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ListenerTrace {
    pub address: IpAddr,
    pub port: u16,
    pub protocol: Protocol,
    /// `tcp`, `udp`, `tls`, `http` or `https`.
    pub mode: String,
    /// The name of the Gateway API listener that the request reaches.
    pub name: Option<String>,
    /// The ListenerSet or the guest that has the listener, if the balancer's own object doesn't.
    pub owner: Option<String>,
    pub hostnames: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct RouteTrace {
    #[serde(flatten)]
    pub object: ObjectTrace,
    /// The rule's name or number. A Service's rules have neither.
    pub rule: Option<String>,
    /// What the rule matches; `None` for everything that reaches it.
    pub matcher: Option<String>,
    pub filters: Vec<String>,
    /// The rule's timeouts and retries in words, if it states any.
    pub timeouts: Option<String>,
    pub retries: Option<String>,
    /// The errors and warnings of a Gateway API route or an Ingress.
    pub diagnostics: Vec<Diagnostic>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BackendTrace {
    /// `None` for a reference that is invalid.
    pub service: Option<String>,
    pub weight: u32,
    /// The share of the route's requests that the backend gets as things stand.
    pub percent: f64,
    pub filters: Vec<String>,
    /// How TLS to the members is set up, in words; `None` if Loadline starts none.
    pub tls: Option<String>,
    pub members: Vec<MemberTrace>,
    pub more_members: usize,
    pub outcome: Outcome,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct MemberTrace {
    pub address: SocketAddr,
    pub weight: u32,
    /// `up`, `down` or `unprobed`. It is `None` in a trace of files.
    pub state: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "action", rename_all = "camelCase")]
pub enum Outcome {
    /// A member gets this request.
    Forward { method: String, target: String, headers: Headers },
    /// Loadline answers the request itself.
    Respond { status: u16, headers: Headers, reason: String },
    /// A member gets the connection's bytes, or the datagrams.
    Relay,
    /// The connection is closed, or the datagrams are dropped.
    Refuse { reason: String },
}

/// Names in lower case and values, in their order.
pub type Headers = Vec<(String, String)>;

/// A route that came close to taking the request.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MissTrace {
    #[serde(flatten)]
    pub object: ObjectTrace,
    pub rule: Option<String>,
    pub why: String,
}

impl Outcome {
    pub(super) fn respond(status: u16, reason: impl Into<String>) -> Self {
        Self::Respond { status, headers: Vec::new(), reason: reason.into() }
    }

    pub(super) fn refuse(reason: impl Into<String>) -> Self {
        Self::Refuse { reason: reason.into() }
    }
}
