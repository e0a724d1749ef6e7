//! One version of one object, and what it means to Loadline.
//!
//! Objects stay untyped until here, so that one bad object can't fail a whole list.

use std::net::SocketAddr;
use std::sync::Arc;

use kube::api::{DynamicObject, ObjectMeta};
use loadline_model::{Change, Diagnostic, Input, ObjectRef, Service};
use loadline_objects::{Kind, ObjectId};
use loadline_state::vault_entry::DecodeError;
use serde_json::json;

use super::gateway::Detail;
use super::{FIELD_MANAGER, roster, vault};

pub(super) struct Seen {
    pub id: ObjectId,
    pub revision: Revision,
    pub item: Result<Item, ReadError>,
}

#[derive(Clone, Debug)]
pub(super) struct Revision {
    pub uid: String,
    /// Within one kind, a later version is a larger number.
    pub version: u128,
    /// The other controller that last wrote a Service's addresses.
    pub status_writer: Option<String>,
    /// Only the objects that describe routes have this, those that were made for a Gateway, and those with a summary.
    pub detail: Option<Arc<Detail>>,
}

#[derive(Clone)]
pub(super) enum Item {
    Inputs(Vec<Input>),
    Machine {
        name: String,
        address: SocketAddr,
        retired: bool,
    },
    PeerSecret(Vec<u8>),
    /// The object as it is, for the tenant's agent.
    Object(Box<DynamicObject>),
}

#[derive(Debug, thiserror::Error)]
pub(super) enum ReadError {
    #[error("{}", .0.iter().map(|fault| fault.message.as_str()).collect::<Vec<_>>().join("; "))]
    Invalid(Vec<Diagnostic>),
    #[error("it lacks a machine's name or address")]
    NoMachine,
    #[error("its `key` is missing or too short; delete it, and a new one is made")]
    ShortKey,
    #[error("its name is not one of Loadline's")]
    ForeignName,
    #[error(transparent)]
    VaultEntry(#[from] DecodeError),
}

impl Seen {
    pub fn decoded(object: DynamicObject, kind: Kind) -> Self {
        Self::with(object, kind, |mut object, id| match kind {
            Kind::Machine => roster::machine(object).ok_or(ReadError::NoMachine),
            Kind::PeerSecret => roster::secret(object).ok_or(ReadError::ShortKey),
            Kind::VaultEntry => vault::item(object, &id.name),
            _ => {
                object.data["metadata"] = json!(ObjectMeta { managed_fields: None, ..object.metadata });
                id.decode(&object.data).map(Item::Inputs).map_err(ReadError::Invalid)
            }
        })
    }

    pub fn untyped(object: DynamicObject, kind: Kind) -> Self {
        Self::with(object, kind, |object, _| Ok(Item::Object(Box::new(object))))
    }

    fn with(
        object: DynamicObject,
        kind: Kind,
        read: impl FnOnce(DynamicObject, &ObjectId) -> Result<Item, ReadError>,
    ) -> Self {
        let meta = &object.metadata;
        let id = ObjectId::new(kind, meta.namespace.clone().unwrap_or_default(), meta.name.clone().unwrap_or_default());
        let revision = Revision {
            uid: meta.uid.clone().unwrap_or_default(),
            version: version_number(meta.resource_version.as_deref()),
            status_writer: (kind == Kind::Service).then(|| status_writer(meta)).flatten(),
            detail: Detail::of(&object, kind).map(Arc::new),
        };
        Self { item: read(object, &id), id, revision }
    }

    /// The changes among the object's inputs.
    pub fn into_changes(self) -> impl Iterator<Item = Change> {
        let inputs = if let Ok(Item::Inputs(inputs)) = self.item { inputs } else { Vec::new() };
        inputs.into_iter().filter_map(|input| if let Input::Change(change) = input { Some(change) } else { None })
    }

    /// What a valid owner asks for, with its stored name.
    pub fn into_service(self) -> Option<(ObjectRef, Box<Service>)> {
        self.into_changes().find_map(|change| match change {
            Change::Service(name, service) => Some((name, service?)),
            _ => None,
        })
    }
}

pub(super) fn version_number(version: Option<&str>) -> u128 {
    version.and_then(|version| version.parse().ok()).unwrap_or(0)
}

fn status_writer(meta: &ObjectMeta) -> Option<String> {
    let writers = meta.managed_fields.iter().flatten().filter(|entry| {
        entry.manager.as_deref() != Some(FIELD_MANAGER)
            && entry.fields_v1.as_ref().is_some_and(|fields| fields.0["f:status"].get("f:loadBalancer").is_some())
    });
    writers.max_by_key(|entry| entry.time.clone())?.manager.clone()
}
