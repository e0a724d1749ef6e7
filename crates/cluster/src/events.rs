//! Events, on the cluster and in the log.

use k8s_openapi::api::core::v1 as core;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::api::ObjectMeta;
use kube::{Api, Client};
use loadline_model::{Event, ObjectRef, shortened};
use loadline_objects::ObjectId;

use super::writer::post;
use super::{FIELD_MANAGER, RequestError, request};

/// How much of an object's name starts an Event's. The longest names would leave no room for the rest.
const MAX_PREFIX: usize = 200;

/// Logs an Event about the owner with this stored name.
pub fn log_event(service: &ObjectRef, event: &Event) {
    if event.warning {
        tracing::warn!(%service, reason = event.reason, "{}", event.message);
    } else {
        tracing::info!(%service, reason = event.reason, "{}", event.message);
    }
}

/// An Event that can't be stored is dropped, since the log and the conditions say the same.
pub(super) async fn publish(client: &Client, object: &ObjectId, uid: &str, machine: &str, event: Event) {
    let _ = create(client, (object, uid), machine, event, None).await;
}

/// Events with the same `key` have the same name, so the API server answers 409 for as long as it keeps the first.
pub(super) async fn create(
    client: &Client,
    (object, uid): (&ObjectId, &str),
    machine: &str,
    event: Event,
    key: Option<u64>,
) -> Result<(), RequestError> {
    let now = Some(Time(Timestamp::now()));
    let namespace = Some(object.namespace.clone()).filter(|namespace| !namespace.is_empty());
    let prefix = object.name.get(..MAX_PREFIX).unwrap_or(&object.name).trim_end_matches(['-', '.']);
    let event = core::Event {
        metadata: ObjectMeta {
            name: key.map(|key| format!("{prefix}.{key:016x}")),
            generate_name: key.is_none().then(|| format!("{prefix}.e")),
            ..ObjectMeta::default()
        },
        involved_object: core::ObjectReference {
            api_version: Some(object.kind.api_version().into()),
            kind: Some(object.kind.name().into()),
            namespace: namespace.clone(),
            name: Some(object.name.clone()),
            uid: Some(uid.into()),
            ..core::ObjectReference::default()
        },
        type_: Some(if event.warning { "Warning" } else { "Normal" }.into()),
        reason: Some(event.reason.into()),
        message: Some(shortened(&event.message, 1000)),
        source: Some(core::EventSource { component: Some(FIELD_MANAGER.into()), host: Some(machine.into()) }),
        count: Some(1),
        first_timestamp: now.clone(),
        last_timestamp: now,
        ..core::Event::default()
    };
    let api = Api::namespaced(client.clone(), namespace.as_deref().unwrap_or("default"));
    request(api.create(&post(), &event)).await.map(drop)
}
