//! A cluster's vault: a Secret for each entry, in Loadline's namespace.

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use kube::api::{DeleteParams, DynamicObject, ListParams, ObjectMeta, Patch, PatchParams, PostParams, Preconditions};
use loadline_model::{OrderDetails, VaultEntry};
use loadline_objects::kinds::installation::VAULT_TYPE;
use loadline_objects::{Kind, ObjectId};
use loadline_state::vault_entry::{self, DecodeError, Whole};
use tokio::sync::mpsc::Sender;

use super::seen::{Item, ReadError, Seen};
use super::{FIELD_MANAGER, Message, RequestError, request};

const PREFIX: &str = "loadline-";
const DATA_KEY: &str = "kept.json";

#[derive(Clone)]
pub struct Vault {
    pub(super) secrets: Api<DynamicObject>,
    pub(super) messages: Sender<Message>,
}

pub(super) fn item(object: DynamicObject, name: &str) -> Result<Item, ReadError> {
    let name = name.strip_prefix(PREFIX).ok_or(ReadError::ForeignName)?;
    Ok(Item::Inputs(vault_entry::inputs(name, Some(decode(object)?))))
}

fn decode(object: DynamicObject) -> Result<Whole, DecodeError> {
    let bytes = object.try_parse::<Secret>().ok().and_then(|secret| secret.data?.remove(DATA_KEY)).unwrap_or_default();
    vault_entry::decode(&bytes.0)
}

fn secret(name: &str, (kept, details): &Whole, resource_version: Option<String>) -> Secret {
    Secret {
        metadata: ObjectMeta { name: Some(name.into()), resource_version, ..ObjectMeta::default() },
        type_: Some(VAULT_TYPE.into()),
        data: Some([(DATA_KEY.into(), ByteString(vault_entry::encode(kept, details)))].into()),
        ..Secret::default()
    }
}

impl Vault {
    /// `None` removes the entry. The change comes back in a [`Batch`](super::Batch).
    pub async fn put(&self, name: &str, kept: Option<&VaultEntry>) -> Result<(), RequestError> {
        let whole = kept.map(|kept| (kept.clone(), OrderDetails::default()));
        self.write(&format!("{PREFIX}{name}"), whole.as_ref(), None).await
    }

    /// Changes the entry as the API server has it now, and returns the result. It fails if another machine writes in
    /// between, so a former leader can't undo the present one's work.
    pub async fn edit(
        &self,
        name: &str,
        edit: impl FnOnce(Option<Whole>) -> Option<Whole>,
    ) -> Result<Option<Whole>, RequestError> {
        let name = format!("{PREFIX}{name}");
        // The account may list Secrets, but not get one.
        let found = request(self.secrets.list(&ListParams::default().fields(&format!("metadata.name={name}")))).await?;
        let found = found.items.into_iter().next();
        let version = found.as_ref().and_then(|object| object.metadata.resource_version.clone());
        let unreadable = |error| RequestError::Refused(format!("the Secret {name} can't be read, since {error}"));
        let former = found.map(decode).transpose().map_err(unreadable)?;
        let edited = edit(former.clone());
        match &edited {
            _ if edited == former => {}
            Some(whole) if former.is_none() => {
                let object = serde_json::to_value(secret(&name, whole, None)).and_then(serde_json::from_value);
                let params = PostParams { field_manager: Some(FIELD_MANAGER.into()), ..PostParams::default() };
                let written = request(self.secrets.create(&params, &object.map_err(kube::Error::SerdeError)?)).await?;
                let _ = self.messages.send(Message::Wrote(Seen::decoded(written, Kind::VaultEntry))).await;
            }
            whole => self.write(&name, whole.as_ref(), version).await?,
        }
        Ok(edited)
    }

    async fn write(&self, name: &str, whole: Option<&Whole>, version: Option<String>) -> Result<(), RequestError> {
        let message = match whole {
            Some(whole) => {
                let (params, patch) =
                    (PatchParams::apply(FIELD_MANAGER).force(), Patch::Apply(secret(name, whole, version)));
                let written = request(self.secrets.patch(name, &params, &patch)).await?;
                Message::Wrote(Seen::decoded(written, Kind::VaultEntry))
            }
            None => {
                let params =
                    DeleteParams::default().preconditions(Preconditions { resource_version: version, uid: None });
                let deleted = request(self.secrets.delete_opt(name, &params)).await?;
                let uid = deleted.and_then(|deleted| {
                    deleted.either(|secret| secret.metadata.uid, |status| Some(status.details?.uid))
                });
                let id = ObjectId::new(Kind::VaultEntry, self.secrets.namespace().unwrap_or_default(), name);
                Message::FoundGone(id, uid.unwrap_or_default())
            }
        };
        let _ = self.messages.send(message).await;
        Ok(())
    }
}
