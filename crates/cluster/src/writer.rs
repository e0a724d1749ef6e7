//! Makes one job's writes. Each is conditional on the version that the decision was made from.

use std::collections::BTreeMap;
use std::net::IpAddr;

use k8s_openapi::api::core::v1 as core;
use kube::api::{DeleteParams, DynamicObject, Patch, PatchParams, PostParams, Preconditions};
use kube::{Api, Client, ResourceExt};
use loadline_model::{Event, IN_USE_FINALIZER, ObjectRef, Owner, Record, ServiceStatus, Write};
use loadline_objects::kinds::ledger::{balancer_object, claim_name, claim_object};
use loadline_objects::{Kind, ObjectId, StatusPatch};
use serde_json::{Value, json};
use tokio::sync::mpsc::Sender;

use super::api::api_in;
use super::seen::{Revision, Seen};
use super::vault::Vault;
use super::{FIELD_MANAGER, Message, RequestError, events, request};

pub(super) struct Writer {
    pub client: Client,
    pub machine: String,
    pub messages: Sender<Message>,
    pub vault: Vault,
    pub owner: Owner,
    /// The owner's object.
    pub id: ObjectId,
    /// The version of the owner's object, if that exists.
    pub object: Option<Revision>,
    pub status: ServiceStatus,
    pub record: Option<Revision>,
    pub claims: BTreeMap<IpAddr, Revision>,
}

impl Writer {
    pub async fn write_all(&mut self, writes: Vec<Write>) -> Result<(), RequestError> {
        let balancer = self.owner.id();
        for write in writes {
            match write {
                Write::Finalizers(finalizers) => {
                    self.patch_owner(json!({"metadata": {"finalizers": finalizers}}), None).await?
                }
                Write::Status(status) => {
                    for mut patch in self.id.kind.status_patches(Some(&self.status), &status) {
                        self.patch_owner(patch.body.take(), Some(&patch)).await?;
                    }
                }
                Write::Generate(name, generated) => self.generate(&name, generated).await?,
                Write::Claim(ip) => self.store(Kind::AddressClaim, claim_object(ip, &balancer), None).await?,
                Write::Keep(name, kept) => self.vault.put(&name, kept.as_ref()).await?,
                Write::Record(record) => self.put_record(&record).await?,
                Write::DeleteRecord => self.delete(Kind::Balancer, balancer.0.clone(), self.record.as_ref()).await?,
                Write::Release(ip) => self.delete(Kind::AddressClaim, claim_name(ip), self.claims.get(&ip)).await?,
            }
        }
        Ok(())
    }

    /// Without `status_patch`, the body is a JSON merge patch of the object itself.
    async fn patch_owner(&mut self, mut body: Value, status_patch: Option<&StatusPatch>) -> Result<(), RequestError> {
        let (Some(revision), id) = (&mut self.object, self.id.clone()) else { return Ok(()) };
        body["metadata"]["resourceVersion"] = revision.version.to_string().into();
        let is_deleted =
            |object: &DynamicObject| object.metadata.deletion_timestamp.is_some() && object.finalizers().is_empty();
        let (message, result) = match patch(&self.client, &id, body, status_patch).await {
            Ok(object) if is_deleted(&object) => (Message::FoundGone(id, revision.uid.clone()), Ok(())),
            Ok(object) => {
                let seen = Seen::decoded(object, id.kind);
                revision.version = seen.revision.version;
                (Message::Wrote(seen), Ok(()))
            }
            // A custom resource also answers 404 if its definition has no status, although the object still exists.
            Err(error) if error.code() == Some(404) && id.kind == Kind::Service => {
                (Message::FoundGone(id, revision.uid.clone()), Err(error))
            }
            Err(error) => return Err(error),
        };
        self.tell(message).await;
        result
    }

    async fn put_record(&self, record: &Record) -> Result<(), RequestError> {
        self.store(Kind::Balancer, balancer_object(&self.owner.id(), record), self.record.as_ref()).await
    }

    /// Replaces the version `former`, or with `None` creates the object.
    async fn store(&self, kind: Kind, mut object: Value, former: Option<&Revision>) -> Result<(), RequestError> {
        (object["apiVersion"], object["kind"]) = (kind.api_version().into(), kind.name().into());
        let mut object: DynamicObject = serde_json::from_value(object).map_err(kube::Error::SerdeError)?;
        object.metadata.resource_version = former.map(|revision| revision.version.to_string());
        let api = api_in(&self.client, kind, "");
        let stored = match former {
            Some(_) => request(api.replace(&object.name_any(), &post(), &object)).await?,
            None => request(api.create(&post(), &object)).await?,
        };
        self.tell(Message::Wrote(Seen::decoded(stored, kind))).await;
        Ok(())
    }

    async fn delete(&self, kind: Kind, name: String, revision: Option<&Revision>) -> Result<(), RequestError> {
        let Some(Revision { uid, version, .. }) = revision else { return Ok(()) };
        let unchanged = Preconditions { uid: Some(uid.clone()), resource_version: Some(version.to_string()) };
        let params = DeleteParams { preconditions: Some(unchanged), ..DeleteParams::default() };
        request(api_in(&self.client, kind, "").delete_opt(&name, &params)).await?;
        self.tell(Message::FoundGone(ObjectId::new(kind, "", name), uid.clone())).await;
        Ok(())
    }

    pub async fn tell(&self, message: Message) {
        let _ = self.messages.send(message).await;
    }

    pub async fn publish(&self, event: Event) {
        events::log_event(&self.owner.stored_name(), &event);
        if let Some(object) = &self.object {
            events::publish(&self.client, &self.id, &object.uid, &self.machine, event).await;
        }
    }
}

/// Without `status_patch`, the body is a JSON merge patch of the object itself.
pub(super) async fn patch(
    client: &Client,
    id: &ObjectId,
    body: Value,
    status_patch: Option<&StatusPatch>,
) -> Result<DynamicObject, RequestError> {
    let api = api_in(client, id.kind, &id.namespace);
    let params = PatchParams { field_manager: Some(FIELD_MANAGER.into()), ..PatchParams::default() };
    let patch = if status_patch.is_some_and(|status_patch| status_patch.is_strategic) {
        Patch::Strategic(body)
    } else {
        Patch::Merge(body)
    };
    if status_patch.is_some_and(|status_patch| status_patch.is_of_status) {
        request(api.patch_status(&id.name, &params, &patch)).await
    } else {
        request(api.patch(&id.name, &params, &patch)).await
    }
}

/// Adds or removes the finalizer of a Secret in use, whatever others it has.
pub(super) async fn mark_secret(
    client: &Client,
    name: &ObjectRef,
    is_used: bool,
) -> Result<core::Secret, RequestError> {
    let field = if is_used { "finalizers" } else { "$deleteFromPrimitiveList/finalizers" };
    let patch = Patch::Strategic(json!({"metadata": {field: [IN_USE_FINALIZER]}}));
    request(Api::namespaced(client.clone(), &name.namespace).patch(&name.name, &PatchParams::default(), &patch)).await
}

pub(super) fn post() -> PostParams {
    PostParams { field_manager: Some(FIELD_MANAGER.into()), ..PostParams::default() }
}
