//! Writes the Services that are made beside a LoadBalancer. It owns them, so they go when it does.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use kube::api::{DeleteParams, ListParams, Patch, PatchParams};
use loadline_model::{EndpointPort, Family, Generated, Mark, hash_bytes};
use loadline_objects::kinds::endpoint_slice::SERVICE_LABEL;
use loadline_objects::kinds::load_balancer::{FINGERPRINT_KEY, ORIGIN_NAME, ORIGIN_NAMESPACE, OWNER_KEY};
use loadline_objects::{Kind, ObjectId};
use serde_json::{Value, json};

use super::api::api_in;
use super::request::{RequestError, request};
use super::seen::Seen;
use super::writer::Writer;
use super::{FIELD_MANAGER, Message};

pub(super) const MANAGED_BY: &str = "endpointslice.kubernetes.io/managed-by";
/// The API server's limit for one EndpointSlice.
const MAX_ENDPOINTS_A_SLICE: usize = 1000;
/// external-dns reads the second prefix from its release 0.22 on.
const DNS_PREFIXES: [&str; 2] = ["external-dns.alpha.kubernetes.io/", "external-dns.kubernetes.io/"];

impl Writer {
    /// Writes the generated objects. The Service is written last, since its mark means that the rest is done.
    pub async fn generate(&self, name: &str, wanted: Option<(Mark, Generated)>) -> Result<(), RequestError> {
        let (namespace, params) = (self.owner.shown_namespace(), PatchParams::apply(FIELD_MANAGER).force());
        let (services, slices) =
            (api_in(&self.client, Kind::Service, namespace), api_in(&self.client, Kind::EndpointSlice, namespace));
        let own_slices = format!("{SERVICE_LABEL}={name},{MANAGED_BY}={FIELD_MANAGER}");
        let Some((mark, generated)) = wanted else {
            request(slices.delete_collection(&DeleteParams::default(), &ListParams::default().labels(&own_slices)))
                .await?;
            let deleted = request(services.delete_opt(name, &DeleteParams::default())).await?;
            let uid = deleted
                .and_then(|deleted| deleted.either(|service| service.metadata.uid, |status| Some(status.details?.uid)));
            self.tell(Message::FoundGone(ObjectId::new(Kind::Service, namespace, name), uid.unwrap_or_default())).await;
            return Ok(());
        };
        let Some(revision) = &self.object else { return Ok(()) };
        let owner = json!([{"apiVersion": Kind::LoadBalancer.api_version(), "kind": "LoadBalancer", "name": mark.owner, "uid": revision.uid}]);
        if let Generated::Front { ports, .. } = &generated {
            for (suffix, mut slice) in ports.iter().flat_map(|(port, members)| slices_of(port, members)) {
                let labels = json!({SERVICE_LABEL: name, MANAGED_BY: FIELD_MANAGER, FINGERPRINT_KEY: mark.fingerprint});
                let name = format!("{name}-{suffix}");
                slice["metadata"] = json!({"name": name, "labels": labels, "ownerReferences": owner});
                request(slices.patch(&name, &params, &Patch::Apply(slice))).await?;
            }
            let stale = ListParams::default().labels(&format!("{own_slices},{FINGERPRINT_KEY}!={}", mark.fingerprint));
            request(slices.delete_collection(&DeleteParams::default(), &stale)).await?;
        }
        let mut service = service(&mark, &generated, namespace);
        (service["metadata"]["name"], service["metadata"]["ownerReferences"]) = (name.into(), owner);
        let written = request(services.patch(name, &params, &Patch::Apply(service))).await?;
        self.tell(Message::Wrote(Seen::decoded(written, Kind::Service))).await;
        Ok(())
    }
}

fn service(mark: &Mark, generated: &Generated, namespace: &str) -> Value {
    let mut metadata = json!({"annotations": {OWNER_KEY: mark.owner, FINGERPRINT_KEY: mark.fingerprint}, "labels": {"kubelb.k8c.io/lb-namespace": namespace}});
    if mark.owner.len() <= 63 {
        metadata["labels"]["kubelb.k8c.io/lb-name"] = json!(mark.owner);
    }
    let spec = match generated {
        Generated::Front { exposure, origin, ports } => {
            if let Some(origin) = origin {
                (metadata["labels"][ORIGIN_NAMESPACE], metadata["labels"][ORIGIN_NAME]) =
                    (json!(origin.namespace), json!(origin.name));
            }
            let port = |(port, members): &(EndpointPort, Vec<SocketAddr>)| json!({"name": port.name, "protocol": port.protocol, "port": port.port, "targetPort": members.first().map_or(port.port, SocketAddr::port)});
            json!({"type": exposure, "ipFamilyPolicy": "PreferDualStack", "ports": ports.iter().map(port).collect::<Vec<_>>()})
        }
        Generated::Record { hostname, addresses } => {
            for prefix in DNS_PREFIXES {
                metadata["annotations"][format!("{prefix}hostname")] = json!(hostname);
                metadata["annotations"][format!("{prefix}target")] =
                    json!(addresses.iter().map(ToString::to_string).collect::<Vec<_>>().join(","));
            }
            json!({"type": "ExternalName", "externalName": hostname})
        }
    };
    json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec})
}

/// The EndpointSlices for one port, each with the suffix of its name. A slice has one address family and one port
/// number.
fn slices_of(port: &EndpointPort, members: &[SocketAddr]) -> Vec<(String, Value)> {
    let mut alike: BTreeMap<(Family, u16), Vec<Value>> = BTreeMap::new();
    for member in members {
        alike
            .entry((Family::of(member.ip()), member.port()))
            .or_default()
            .push(json!({"addresses": [member.ip()], "conditions": {"ready": true}}));
    }
    let mut slices = Vec::new();
    for ((family, number), endpoints) in alike {
        for (index, endpoints) in endpoints.chunks(MAX_ENDPOINTS_A_SLICE).enumerate() {
            let ports = json!([{"name": port.name, "protocol": port.protocol, "port": number}]);
            let suffix = format!("{:016x}", hash_bytes(format!("{ports} {family} {index}").as_bytes()));
            slices.push((suffix, json!({"apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "addressType": family, "ports": ports, "endpoints": endpoints})));
        }
    }
    slices
}
