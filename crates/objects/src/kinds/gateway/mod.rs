//! The kinds of Gateway API. Their definitions are not Loadline's, and a cluster may lack them.

mod crd;
mod status;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub(super) use crd::{is_dns_name, is_hostname, is_token};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use loadline_model::gateway::{CREATED_KEY, GatewaySpec};
use loadline_model::{
    ACCEPTED_CONDITION, Condition, Diagnostic, HEALTHY_CONDITION, Ingress, Input, NATIVE_CLASS, Owner, RANGES_KEY,
    READY_CONDITION, Resource, Service, ServiceStatus, Spec,
};
use serde::de::DeserializeOwned;
use serde_json::Value;
pub use status::{StatusUpdate, status_reset, status_update};

use super::service::{LAST_APPLIED, owner_inputs};
use crate::Kind;
use crate::document::{Custom, Decoded, Document};
use crate::row::{Row, Watch};

const V1: &str = "gateway.networking.k8s.io/v1";
const V1_BETA1: &str = "gateway.networking.k8s.io/v1beta1";
const V1_ALPHA3: &str = "gateway.networking.k8s.io/v1alpha3";
const V1_ALPHA2: &str = "gateway.networking.k8s.io/v1alpha2";
/// The API group of the kinds that only the experimental channel has.
pub(crate) const EXPERIMENTAL_GROUP: &str = "gateway.networking.x-k8s.io";
/// The limit on the unread keys that one object is warned of.
const MAX_UNREAD_KEYS: usize = 100;

const fn row(
    name: &'static str,
    plural: &'static str,
    older_versions: &'static [&'static str],
    decode: fn(&Document<'_>) -> Decoded<Vec<Input>>,
) -> Row {
    Row { api_version: V1, older_versions, watch: Watch::GATEWAY_API, ..Row::built_in(name, plural, decode) }
}

pub(super) const CLASS_ROW: Row = Row {
    is_namespaced: false,
    ..row("GatewayClass", "gatewayclasses", &[V1_BETA1, V1_ALPHA2], |document| decode(document, Spec::Class))
};
pub(super) const GATEWAY_ROW: Row = Row {
    owner: Some(|name| Owner::gateway(&name)),
    ..row("Gateway", "gateways", &[V1_BETA1, V1_ALPHA2], decode_gateway)
};
pub(super) const LISTENER_SET_ROW: Row =
    row("ListenerSet", "listenersets", &[], |document| decode(document, Spec::ListenerSet));
pub(super) const HTTP_ROUTE_ROW: Row = row("HTTPRoute", "httproutes", &[V1_BETA1, V1_ALPHA2], decode_route);
pub(super) const GRPC_ROUTE_ROW: Row = row("GRPCRoute", "grpcroutes", &[V1_ALPHA2], decode_route);
pub(super) const TLS_ROUTE_ROW: Row = row("TLSRoute", "tlsroutes", &[V1_ALPHA3, V1_ALPHA2], decode_route);
pub(super) const TCP_ROUTE_ROW: Row = row("TCPRoute", "tcproutes", &[V1_ALPHA2], decode_route);
pub(super) const UDP_ROUTE_ROW: Row = row("UDPRoute", "udproutes", &[V1_ALPHA2], decode_route);
pub(super) const GRANT_ROW: Row =
    row("ReferenceGrant", "referencegrants", &[V1_BETA1, V1_ALPHA2], |document| decode(document, Spec::Grant));
pub(super) const BACKEND_TLS_ROW: Row =
    row("BackendTLSPolicy", "backendtlspolicies", &[V1_ALPHA3], |document| decode(document, Spec::BackendTls));

/// A warning for each field of the experimental channel in an object that a cluster has stored.
pub fn experimental_fields(kind: Kind, object: &Value) -> Vec<Diagnostic> {
    let faults = kind.is_of_gateway_api().then(|| crd::admit(kind, object).err()).flatten().into_iter().flatten();
    let warning = |Diagnostic { code, key, .. }| {
        let message = format!("{key} is of Gateway API's experimental channel, which Loadline doesn't support");
        Diagnostic::warning(&code, &key, message)
    };
    faults.filter(|fault| fault.code == crd::EXPERIMENTAL_CODE).map(warning).collect()
}

/// A manifest first gets the checks and the defaults that an API server would give it.
fn read<T: DeserializeOwned>(document: &Document<'_>) -> Decoded<Custom<T>> {
    if !document.is_manifest {
        return document.read();
    }
    Document { json: &crd::admit(document.id.kind, document.json)?, ..*document }.read()
}

pub(super) fn resource(document: &Document<'_>, metadata: &ObjectMeta, spec: Spec) -> Option<Input> {
    let mut resource = Resource::new(created(metadata), metadata.generation.unwrap_or_default(), spec);
    if ![Kind::Gateway, Kind::IngressClass, Kind::Ingress].contains(&document.id.kind) {
        Arc::make_mut(&mut resource).unread_keys = loadline_keys(metadata);
    }
    if [Kind::Gateway, Kind::ListenerSet].contains(&document.id.kind) {
        let resource = Arc::make_mut(&mut resource);
        resource.acme = metadata.annotations.as_ref().and_then(|all| all.get(loadline_model::ACME_KEY)).cloned();
        resource.unread_keys.retain(|key| key != loadline_model::ACME_KEY);
    }
    Some(Input::Resource(document.id.resource()?, Some(resource)))
}

fn loadline_keys(metadata: &ObjectMeta) -> Vec<String> {
    let is_native =
        |key: &str| key.split_once('/').is_some_and(|(prefix, _)| prefix.eq_ignore_ascii_case(crate::GROUP));
    let keys = metadata.annotations.iter().flatten().map(|(key, _)| key);
    let meant = keys.filter(|key| *key == RANGES_KEY || (is_native(key) && *key != CREATED_KEY));
    meant.take(MAX_UNREAD_KEYS).cloned().collect()
}

/// Whether a kind of Gateway API in this group can only be Gateway API's. Other projects have such kinds in theirs.
pub(crate) fn resembles_own_group(group: &str) -> bool {
    group.is_empty() || group.ends_with("k8s.io") || group.starts_with("gateway.networking.")
}

/// The kind that `name` stands for, in any case, in the plural, or with the X of the experimental channel.
pub(crate) fn meant_kind(name: &str) -> Option<Kind> {
    let is_meant = |kind: &Kind| {
        let spellings = [name, name.strip_prefix('X').unwrap_or(name)];
        spellings.iter().any(|name| name.eq_ignore_ascii_case(kind.name()) || name.eq_ignore_ascii_case(kind.plural()))
    };
    Kind::ALL.iter().copied().filter(|kind| kind.api_version() == V1).find(is_meant)
}

pub(super) fn created(metadata: &ObjectMeta) -> Option<i64> {
    metadata.creation_timestamp.as_ref().map(|time| time.0.as_second())
}

fn decode<T: DeserializeOwned>(document: &Document<'_>, wrap: fn(T) -> Spec) -> Decoded<Vec<Input>> {
    let Custom { metadata, spec, .. } = read(document)?;
    Ok(resource(document, &metadata, wrap(spec)).into_iter().collect())
}

fn decode_route(document: &Document<'_>) -> Decoded<Vec<Input>> {
    decode(document, Spec::Route)
}

fn decode_gateway(document: &Document<'_>) -> Decoded<Vec<Input>> {
    let Custom { metadata, spec, .. } = read::<Box<GatewaySpec>>(document)?;
    let mut annotations = spec.infrastructure.annotations.clone();
    annotations.extend(metadata.annotations.clone().unwrap_or_default());
    annotations.remove(LAST_APPLIED);
    let service = Service {
        created: created(&metadata),
        deleting: metadata.deletion_timestamp.is_some(),
        is_load_balancer: true,
        class: Some(NATIVE_CLASS.into()),
        annotations,
        finalizers: metadata.finalizers.clone().unwrap_or_default(),
        status: balancer_status(&document.json["status"]),
        ..Service::default()
    };
    let mut inputs = owner_inputs(document, service);
    inputs.extend(resource(document, &metadata, Spec::Gateway(spec)));
    Ok(inputs)
}

/// The part of a Gateway's status that any balancer has.
fn balancer_status(status: &Value) -> ServiceStatus {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let ingress = |address: &Value| {
        let ip = text(&address["value"]).parse().ok();
        let hostname = (address["type"] == "Hostname").then(|| text(&address["value"]));
        (ip.is_some() || hostname.is_some()).then_some(Ingress { ip, hostname, proxied: true })
    };
    let condition = |kind: &str| {
        let found = items(&status["conditions"]).iter().find(|condition| condition["type"] == kind)?;
        let (reason, message) = (text(&found["reason"]), text(&found["message"]));
        Some(Condition { kind: kind.into(), holds: found["status"] == "True", reason, message })
    };
    ServiceStatus {
        ingress: items(&status["addresses"]).iter().filter_map(ingress).collect(),
        conditions: [ACCEPTED_CONDITION, HEALTHY_CONDITION, READY_CONDITION]
            .into_iter()
            .filter_map(condition)
            .collect(),
        ..ServiceStatus::default()
    }
}

/// A list that is absent has no items.
fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}
