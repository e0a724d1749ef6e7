//! EndpointSlice, which lists a Service's pods.

use std::net::IpAddr;

use k8s_openapi::api::discovery::v1 as discovery;
use loadline_model::{Change, Endpoint, EndpointPort, EndpointSlice, EndpointState, Input, PodRef, quoted};

use crate::document::{Decoded, Document};
use crate::fields::{Converted, invalid, one_of, port, protocol};
use crate::row::{Row, Watch};

pub const SERVICE_LABEL: &str = "kubernetes.io/service-name";
const WEIGHT_KEY: &str = "loadline.io/weight";

pub(super) const ROW: Row = Row {
    api_version: "discovery.k8s.io/v1",
    watch: Watch { label: Some(SERVICE_LABEL), ..Watch::ALL },
    ..Row::built_in("EndpointSlice", "endpointslices", decode)
};

fn decode(document: &Document<'_>) -> Decoded<Vec<Input>> {
    // A cluster may have slices of names, which kube-proxy passes over too.
    let is_passed_over = !document.is_manifest && document.json["addressType"] == "FQDN";
    let slice = if is_passed_over { None } else { Some(slice(document.read()?)?) };
    Ok(vec![Change::Slice(document.id.to_ref(), slice).into()])
}

fn slice(object: discovery::EndpointSlice) -> Converted<EndpointSlice> {
    let service = object.metadata.labels.unwrap_or_default().remove(SERVICE_LABEL);
    let service = service
        .ok_or_else(|| invalid("metadata.labels", format!("must name the slice's Service in {SERVICE_LABEL}")))?;
    let weight = match object.metadata.annotations.unwrap_or_default().get(WEIGHT_KEY).map(|text| text.trim()) {
        None | Some("") => 1,
        Some(text) => text.parse().ok().filter(|weight| *weight <= 1000).ok_or_else(|| {
            invalid(WEIGHT_KEY, format!("is {}, but must be a whole number from 0 to 1000", quoted(text)))
        })?,
    };
    let is_ipv4 = one_of("addressType", Some(&object.address_type), &[("IPv4", true), ("IPv6", false)])?;
    let is_ipv4 = is_ipv4.ok_or_else(|| invalid("addressType", "is missing; it must be IPv4 or IPv6"))?;

    let mut ports = Vec::new();
    for (index, entry) in object.ports.into_iter().flatten().enumerate() {
        // A port with no number stands for every port, and can't be forwarded to.
        if let Some(number) = entry.port {
            ports.push(EndpointPort {
                name: entry.name.unwrap_or_default(),
                protocol: protocol(&format!("ports[{index}].protocol"), entry.protocol.as_deref())?,
                port: port(&format!("ports[{index}].port"), number)?,
            });
        }
    }
    let mut endpoints = Vec::with_capacity(object.endpoints.len());
    for (index, entry) in object.endpoints.into_iter().enumerate() {
        // Kubernetes gives further addresses no meaning.
        let text = entry.addresses.first().map_or("", String::as_str);
        let address = text.parse::<IpAddr>().ok().filter(|ip| ip.is_ipv4() == is_ipv4).ok_or_else(|| {
            invalid(
                &format!("endpoints[{index}].addresses"),
                format!("holds {}, which is not an {} address", quoted(text), object.address_type),
            )
        })?;
        let conditions = entry.conditions.unwrap_or_default();
        let is_waiting = conditions.ready == Some(false) && conditions.terminating != Some(true);
        let pod = entry.target_ref.filter(|target| is_waiting && target.kind.as_deref() == Some("Pod"));
        endpoints.push(Endpoint {
            address,
            waiting_pod: pod.and_then(|pod| Some(Box::new(PodRef { name: pod.name?, uid: pod.uid? }))),
            state: state(conditions),
            node: entry.node_name,
            zone: entry.zone,
        });
    }
    Ok(EndpointSlice { service, ports, endpoints, weight })
}

/// An unknown `ready` or `serving` counts as true. With `publishNotReadyAddresses`, `ready` stays true whatever the
/// others say.
fn state(conditions: discovery::EndpointConditions) -> EndpointState {
    match (conditions.ready, conditions.serving, conditions.terminating) {
        (Some(true), ..) | (None, _, None | Some(false)) => EndpointState::Ready,
        (_, None | Some(true), Some(true)) => EndpointState::Terminating,
        _ => EndpointState::NotServing,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_terminating_endpoint_serves_unless_it_says_otherwise() {
        let of =
            |serving| state(discovery::EndpointConditions { ready: Some(false), serving, terminating: Some(true) });
        assert_eq!(
            [None, Some(true), Some(false)].map(of),
            [EndpointState::Terminating, EndpointState::Terminating, EndpointState::NotServing]
        );
    }
}
