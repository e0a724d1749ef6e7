//! What a Service asks for, in no provider's words. The ledger stores it, so a new field needs a serde default
//! and an old one keeps its name.

use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::{Family, Policy, Protocol, Scope, Seconds};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Intent {
    pub dialect: String,
    pub placement: Placement,
    pub access: Access,
    /// Sorted by port, then protocol.
    pub listeners: Vec<Listener>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Placement {
    pub scope: Scope,
    /// The Service named the scope. A default one yields to a named pool or address, and to a private past.
    pub scope_stated: bool,
    pub pool: Option<Stated<String>>,
    /// One for each family, in the Service's order.
    pub addresses: Vec<AddressWish>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AddressWish {
    pub family: Family,
    pub fixed: Option<Stated<IpAddr>>,
    pub required: bool,
}

/// A value with the key that gave it, for diagnostics that only the planner can raise.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stated<T> {
    pub key: String,
    pub value: T,
}

/// A client must pass each part that is present.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Access {
    pub source_ranges: Option<Vec<IpNet>>,
    /// A client passes if any of them lets it in.
    pub security_groups: Option<Stated<Vec<String>>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Listener {
    pub port: u16,
    pub protocol: Protocol,
    /// Pairs the listener with its endpoints' port.
    pub port_name: String,
    pub idle_timeout: Seconds,
    pub members: MemberKind,
    pub policy: Policy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum MemberKind {
    Pods,
    NodePorts,
}
