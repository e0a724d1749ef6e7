//! SharedBalancer, which the operator declares and Services use as guests. It asks for its addresses and listeners in
//! the terms of a Service, so that one admission serves both.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use loadline_model::{
    DeclaredGroup, Input, NATIVE_CLASS, Owner, Protocol, Service, ServicePort, SharedBalancer, is_label, quoted,
};
use schemars::JsonSchema;
use serde::Deserialize;

use super::service::{owner_inputs, read_status, whole_status};
use crate::definition::{Column, Definition};
use crate::document::{Decoded, Document};
use crate::fields::{Converted, grant, invalid, one_of, port};
use crate::row::{Row, StatusPatch};

pub(super) const ROW: Row = Row {
    owner: Some(|object| Owner::Shared(object.name)),
    status: Some(|_, new| vec![StatusPatch { body: whole_status(new), is_of_status: true, is_strategic: false }]),
    ..Row::custom("SharedBalancer", "sharedbalancers", decode, DEFINITION)
};
const DEFINITION: Definition = Definition {
    status: Some("Its addresses and conditions, as a Service has them."),
    ..Definition::of::<SharedSpec>(&[
        Column::text("Address", ".status.loadBalancer.ingress[0].ip"),
        Column::text("Accepted", r#".status.conditions[?(@.type=="loadline.io/Accepted")].status"#),
        Column::AGE,
        Column::text("Health", r#".status.conditions[?(@.type=="loadline.io/Healthy")].reason"#),
    ])
};
const MAX_WEIGHT: u32 = 100;

type Keys = BTreeMap<String, String>;

/// A balancer that Services use as guests, and that outlasts them.
#[derive(Deserialize, JsonSchema)]
struct SharedSpec {
    /// Native keys with no prefix, for its addresses, its access rules and its listeners.
    keys: Option<Keys>,
    listeners: Option<Vec<ListenerSpec>>,
    /// Server groups, which Services add their members to.
    groups: Option<Vec<GroupSpec>>,
    /// Further names that it answers to.
    ids: Option<Vec<String>>,
    /// The only namespaces that may use it. If empty, all may.
    namespaces: Option<Vec<String>>,
}

#[derive(Deserialize, JsonSchema)]
struct ListenerSpec {
    #[schemars(with = "u16", range(min = 1))]
    port: i32,
    /// The name of its group, whose protocol it has.
    group: String,
}

#[derive(Deserialize, JsonSchema)]
struct GroupSpec {
    #[schemars(pattern("^[a-z0-9-]{1,63}$"))]
    name: String,
    ids: Option<Vec<String>>,
    #[schemars(extend("enum" = ["TCP", "UDP"], "default" = "TCP"))]
    protocol: Option<String>,
    /// Native keys with no prefix, for its scheduler, probes and draining.
    keys: Option<Keys>,
    /// Hosts that no Service brings.
    members: Option<Vec<MemberSpec>>,
    /// Weights set by hand, for a member's IP or for NAMESPACE/NAME. They count if that Service keeps them.
    #[schemars(extend("additionalProperties" = {"type": "integer", "minimum": 0, "maximum": MAX_WEIGHT}))]
    weights: Option<BTreeMap<String, u32>>,
}

#[derive(Deserialize, JsonSchema)]
struct MemberSpec {
    /// The member, as IP:PORT.
    address: SocketAddr,
    #[schemars(range(max = MAX_WEIGHT), extend("default" = MAX_WEIGHT))]
    weight: Option<u32>,
}

fn decode(document: &Document<'_>) -> Decoded<Vec<Input>> {
    let status = read_status(Deserialize::deserialize(&document.json["status"]).unwrap_or_default());
    Ok(owner_inputs(document, Service { status, ..shared_balancer(&document.id.name, document.spec()?)? }))
}

fn native(keys: Option<Keys>) -> Keys {
    keys.into_iter()
        .flatten()
        .map(|(key, text)| (format!("loadline.io/{}", key.trim_start_matches("loadline.io/")), text))
        .collect()
}

fn shared_balancer(name: &str, spec: SharedSpec) -> Converted<Service> {
    if !is_label(name) {
        return Err(invalid("metadata.name", "must be up to 63 lower-case letters, digits and inner hyphens"));
    }
    let mut groups: Vec<(DeclaredGroup, Keys)> = Vec::new();
    for (index, spec) in spec.groups.into_iter().flatten().enumerate() {
        let field = |name: &str| format!("spec.groups[{index}].{name}");
        if !is_label(&spec.name) || groups.iter().any(|(other, _)| other.name == spec.name) {
            return Err(invalid(
                &field("name"),
                "must be lower-case letters, digits and inner hyphens, and differ from the other groups' names",
            ));
        }
        groups.push(group(spec, field)?);
    }
    let (mut ports, mut listeners) = (Vec::<ServicePort>::new(), Vec::new());
    for (index, listener) in spec.listeners.into_iter().flatten().enumerate() {
        let field = |name: &str| format!("spec.listeners[{index}].{name}");
        let unknown = || {
            invalid(
                &field("group"),
                format!("is {}, but must be the name of one of spec.groups", quoted(&listener.group)),
            )
        };
        let protocol = groups.iter().find(|(group, _)| group.name == listener.group).ok_or_else(unknown)?.0.protocol;
        let number = port(&field("port"), listener.port)?;
        if ports.iter().any(|other| (other.port, other.protocol) == (number, protocol)) {
            return Err(invalid(&field("port"), format!("repeats {protocol} {number}")));
        }
        ports.push(ServicePort::new("", protocol, number));
        listeners.push(listener.group);
    }
    Ok(Service {
        is_load_balancer: true,
        class: Some(NATIVE_CLASS.into()),
        annotations: native(spec.keys),
        ports,
        shared: Some(Box::new(SharedBalancer {
            is_implied: false,
            grant: grant(spec.ids, spec.namespaces),
            listeners,
            groups,
        })),
        ..Service::default()
    })
}

fn group(spec: GroupSpec, field: impl Fn(&str) -> String) -> Converted<(DeclaredGroup, Keys)> {
    let members: Vec<_> = spec
        .members
        .into_iter()
        .flatten()
        .map(|member| (member.address, member.weight.unwrap_or(MAX_WEIGHT)))
        .collect();
    if members.iter().any(|(address, weight)| *weight > MAX_WEIGHT || address.port() == 0) {
        return Err(invalid(&field("members"), format!("must each have a port, and a weight from 0 to {MAX_WEIGHT}")));
    }
    let weight = |(name, weight): (String, u32)| {
        let name =
            if name.contains('/') { Some(name) } else { name.parse().ok().map(|ip: std::net::IpAddr| ip.to_string()) };
        let problem = || {
            invalid(
                &field("weights"),
                format!("must map IP addresses and NAMESPACE/NAME to weights from 0 to {MAX_WEIGHT}"),
            )
        };
        Ok((name.filter(|_| weight <= MAX_WEIGHT).ok_or_else(problem)?, weight))
    };
    let protocol =
        one_of(&field("protocol"), spec.protocol.as_deref(), &[("TCP", Protocol::Tcp), ("UDP", Protocol::Udp)])?;
    let declared = DeclaredGroup {
        name: spec.name,
        ids: spec.ids.unwrap_or_default(),
        protocol: protocol.unwrap_or(Protocol::Tcp),
        members,
        weights: spec.weights.into_iter().flatten().map(weight).collect::<Converted<_>>()?,
    };
    Ok((declared, native(spec.keys)))
}
