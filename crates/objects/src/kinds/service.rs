//! Service, which asks for a balancer or lends its pods to one.

use jiff::Timestamp;
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use loadline_model::{
    ACCEPTED_CONDITION, Change, Condition, Diagnostic, DualStack, Family, HEALTHY_CONDITION, Ingress, Input, Locality,
    Mark, Owner, PORTS_ERROR_CONDITION, READY_CONDITION, Seconds, Service, ServicePort, ServiceStatus,
};
use serde_json::{Value, json};

use super::load_balancer::{FINGERPRINT_KEY, OWNER_KEY};
use crate::document::{Decoded, Document};
use crate::fields::{Converted, invalid, one_of, port, protocol};
use crate::row::{Row, StatusPatch};

const OWN_CONDITIONS: [&str; 4] = [PORTS_ERROR_CONDITION, ACCEPTED_CONDITION, HEALTHY_CONDITION, READY_CONDITION];
/// kubectl keeps a second copy of the whole object in this annotation.
pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
/// The first of these is Kubernetes' own name, and service meshes brought the others.
const HTTP2_PROTOCOLS: [&str; 4] = ["kubernetes.io/h2c", "h2c", "grpc", "http2"];
pub(super) const DEFAULT_AFFINITY: i32 = 10_800;

pub(super) const ROW: Row = Row {
    owner: Some(Owner::Service),
    status: Some(|old, new| {
        let body = status_patch(old.unwrap_or(&ServiceStatus::default()), new);
        vec![StatusPatch { body, is_of_status: true, is_strategic: true }]
    }),
    ..Row::built_in("Service", "services", decode)
};

fn decode(document: &Document<'_>) -> Decoded<Vec<Input>> {
    let mut inputs = owner_inputs(document, convert(document.read()?)?);
    inputs.push(Input::ExternalName(document.id.to_ref(), external_name(&document.json["spec"])));
    Ok(inputs)
}

fn external_name(spec: &Value) -> Option<String> {
    let name = spec["externalName"].as_str().filter(|_| spec["type"] == "ExternalName")?;
    Some(name.trim_end_matches('.').to_ascii_lowercase())
}

/// The inputs for an object of any owner's kind, which asks for what `service` does.
pub(super) fn owner_inputs(document: &Document<'_>, mut service: Service) -> Vec<Input> {
    if document.is_manifest {
        (service.status, service.deleting) = (ServiceStatus::default(), false);
    }
    let change = |owner: Owner| Change::Service(owner.stored_name(), Some(Box::new(service))).into();
    document.id.owner().map(change).into_iter().collect()
}

/// Converts a Kubernetes Service to the model's. The error has the field at fault as its key.
pub fn convert(object: core::Service) -> Result<Service, Box<Diagnostic>> {
    let core::Service { metadata, spec, status } = object;
    let spec = spec.ok_or_else(|| invalid("spec", "is missing"))?;
    let types = [("LoadBalancer", true), ("ClusterIP", false), ("NodePort", false), ("ExternalName", false)];
    let is_load_balancer = one_of("spec.type", spec.type_.as_deref(), &types)? == Some(true);
    if spec.ports.as_ref().is_none_or(Vec::is_empty)
        && spec.external_name.is_none()
        && spec.cluster_ip.as_deref() != Some("None")
    {
        return Err(invalid("spec.ports", "is missing"));
    }
    let annotation = |key: &str| metadata.annotations.as_ref()?.get(key).cloned();
    let mark = annotation(OWNER_KEY)
        .zip(annotation(FINGERPRINT_KEY))
        .map(|(owner, fingerprint)| Box::new(Mark { owner, fingerprint }));
    let mut annotations = metadata.annotations.unwrap_or_default();
    // Any Service may be a backend, whose native keys count.
    annotations.retain(|key, _| if is_load_balancer { key != LAST_APPLIED } else { key.starts_with("loadline.io/") });
    let family =
        |text: &String| one_of("spec.ipFamilies", Some(text), &[("IPv4", Family::IPv4), ("IPv6", Family::IPv6)]);
    let stacks = [
        ("SingleStack", None),
        ("PreferDualStack", Some(DualStack::Prefer)),
        ("RequireDualStack", Some(DualStack::Require)),
    ];
    let policies = [("Cluster", false), ("Local", true)];
    Ok(Service {
        created: metadata.creation_timestamp.map(|time| time.0.as_second()),
        deleting: metadata.deletion_timestamp.is_some(),
        is_load_balancer,
        annotations,
        finalizers: metadata.finalizers.unwrap_or_default(),
        ports: ports(spec.ports.as_deref().unwrap_or_default())?,
        families: spec
            .ip_families
            .iter()
            .flatten()
            .filter_map(|text| family(text).transpose())
            .collect::<Converted<_>>()?,
        dual_stack: one_of("spec.ipFamilyPolicy", spec.ip_family_policy.as_deref(), &stacks)?.flatten(),
        local_traffic: one_of("spec.externalTrafficPolicy", spec.external_traffic_policy.as_deref(), &policies)?
            == Some(true),
        health_node_port: optional_port("spec.healthCheckNodePort", spec.health_check_node_port)?,
        affinity: affinity(&spec)?,
        // The field is only a hint, so a value from a later Kubernetes is no error.
        locality: match spec.traffic_distribution.as_deref() {
            Some("PreferSameZone" | "PreferClose") => Some(Locality::SameZone),
            Some("PreferSameNode") => Some(Locality::SameNode),
            _ => None,
        },
        class: spec.load_balancer_class.filter(|class| !class.is_empty()),
        source_ranges: spec.load_balancer_source_ranges.unwrap_or_default(),
        load_balancer_ip: spec.load_balancer_ip.filter(|ip| !ip.is_empty()),
        status: status.map(read_status).unwrap_or_default(),
        shared: None,
        listed: None,
        mark,
    })
}

fn optional_port(field: &str, number: Option<i32>) -> Converted<Option<u16>> {
    number.filter(|number| *number != 0).map(|number| port(field, number)).transpose()
}

fn ports(declared: &[core::ServicePort]) -> Converted<Vec<ServicePort>> {
    let mut ports: Vec<ServicePort> = Vec::new();
    for (index, entry) in declared.iter().enumerate() {
        let field = |name: &str| format!("spec.ports[{index}].{name}");
        let new = ServicePort {
            name: entry.name.clone().unwrap_or_default(),
            protocol: protocol(&field("protocol"), entry.protocol.as_deref())?,
            port: port(&field("port"), entry.port)?,
            node_port: optional_port(&field("nodePort"), entry.node_port)?,
            target_port: match entry.target_port {
                Some(IntOrString::Int(number)) => optional_port(&field("targetPort"), Some(number))?,
                _ => None,
            },
            has_named_target: matches!(&entry.target_port, Some(IntOrString::String(name)) if name.parse::<u16>().is_err()),
            http2: entry
                .app_protocol
                .as_deref()
                .is_some_and(|name| HTTP2_PROTOCOLS.iter().any(|known| known.eq_ignore_ascii_case(name))),
        };
        if ports.iter().any(|other| (other.port, other.protocol) == (new.port, new.protocol)) {
            return Err(invalid(&field("port"), format!("repeats {} {}", new.protocol, new.port)));
        }
        if (new.name.is_empty() && declared.len() > 1) || ports.iter().any(|other| other.name == new.name) {
            return Err(invalid(&field("name"), "must be given, and differ from the other ports' names"));
        }
        ports.push(new);
    }
    Ok(ports)
}

fn affinity(spec: &core::ServiceSpec) -> Converted<Option<Seconds>> {
    if one_of("spec.sessionAffinity", spec.session_affinity.as_deref(), &[("None", false), ("ClientIP", true)])?
        != Some(true)
    {
        return Ok(None);
    }
    let stated = spec.session_affinity_config.as_ref().and_then(|config| config.client_ip.as_ref()?.timeout_seconds);
    match stated.unwrap_or(DEFAULT_AFFINITY) {
        seconds @ 1..=86_400 => Ok(Some(Seconds(seconds.unsigned_abs()))),
        seconds => Err(invalid(
            "spec.sessionAffinityConfig.clientIP.timeoutSeconds",
            format!("is {seconds}, but must be 1 to 86400"),
        )),
    }
}

/// Leaves out what other writers add, such as `ports`, so that it causes no write.
pub(super) fn read_status(status: core::ServiceStatus) -> ServiceStatus {
    let ingress =
        status.load_balancer.and_then(|balancer| balancer.ingress).into_iter().flatten().map(|entry| Ingress {
            ip: entry.ip.and_then(|ip| ip.parse().ok()),
            hostname: entry.hostname,
            proxied: entry.ip_mode.as_deref() == Some("Proxy"),
        });
    let mut conditions: Vec<Condition> = status
        .conditions
        .into_iter()
        .flatten()
        .filter(|condition| OWN_CONDITIONS.contains(&condition.type_.as_str()))
        .map(|condition| Condition {
            kind: condition.type_,
            holds: condition.status == "True",
            reason: condition.reason,
            message: condition.message,
        })
        .collect();
    conditions.sort_by(|left, right| left.kind.cmp(&right.kind));
    // A copy has no spare capacity in its lists, which would be most of their size.
    ServiceStatus { ingress: ingress.collect(), conditions, ..ServiceStatus::default() }.clone()
}

/// Makes a strategic merge patch, which leaves other controllers' conditions alone.
pub fn status_patch(old: &ServiceStatus, new: &ServiceStatus) -> Value {
    let condition = |kind: &str| match (old.condition(kind), new.condition(kind)) {
        (old, Some(new)) => {
            let status = if new.holds { "True" } else { "False" };
            let mut entry = json!({"type": kind, "status": status, "reason": new.reason, "message": new.message});
            if old.is_none_or(|old| old.holds != new.holds) {
                entry["lastTransitionTime"] = json!(Time(Timestamp::now()));
            }
            Some(entry)
        }
        (Some(_), None) => Some(json!({"type": kind, "$patch": "delete"})),
        (None, None) => None,
    };
    let mut patch =
        json!({"status": {"conditions": OWN_CONDITIONS.into_iter().filter_map(condition).collect::<Vec<_>>()}});
    if old.ingress != new.ingress {
        let entries = new.ingress.iter().map(|entry| core::LoadBalancerIngress {
            ip: entry.ip.map(|ip| ip.to_string()),
            ip_mode: entry.proxied.then(|| "Proxy".into()),
            hostname: entry.hostname.clone(),
            ports: None,
        });
        patch["status"]["loadBalancer"] = json!({"ingress": entries.collect::<Vec<_>>()});
    }
    patch
}

/// Makes a JSON merge patch for a custom resource, whose status has no other writer.
pub(super) fn whole_status(status: &ServiceStatus) -> Value {
    let mut patch = status_patch(&ServiceStatus::default(), status);
    if status.ingress.is_empty() {
        patch["status"]["loadBalancer"] = Value::Null;
    }
    patch
}
