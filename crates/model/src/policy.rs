//! How a group treats its members. Part of the stored [`Intent`](crate::Intent), under the same rules.

use std::fmt;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use crate::Seconds;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Policy {
    pub scheduler: Scheduler,
    /// How long a client's address stays with its member after its last connection.
    pub affinity: Option<Seconds>,
    pub connect_timeout: Seconds,
    /// How many other members to try after a failed connect.
    pub connect_retries: u32,
    /// How long connections to a removed member may go on.
    pub drain_timeout: Seconds,
    pub proxy_protocol: Option<ProxyProtocol>,
    pub probe: Option<Probe>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Scheduler {
    RoundRobin,
    LeastConnections,
    SourceHash,
    /// Hashes both addresses and both ports.
    FlowHash,
}

impl fmt::Display for Scheduler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::RoundRobin => "round-robin",
            Self::LeastConnections => "least-connections",
            Self::SourceHash => "source-hash",
            Self::FlowHash => "flow-hash",
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ProxyProtocol {
    V1,
    V2,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Probe {
    pub check: Check,
    /// `None` probes the port that takes the traffic.
    pub port: Option<u16>,
    pub interval: Seconds,
    pub timeout: Seconds,
    pub healthy_threshold: u32,
    pub unhealthy_threshold: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum Check {
    Tcp,
    Http(HttpCheck),
    /// With nothing to expect, silence passes and only an ICMP error fails.
    Udp {
        send: String,
        expect: Option<String>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HttpCheck {
    pub path: String,
    /// `None` sends the member's address.
    pub host: Option<String>,
    pub statuses: Vec<RangeInclusive<u16>>,
    /// Text that the start of the body must contain.
    pub body: Option<String>,
}
