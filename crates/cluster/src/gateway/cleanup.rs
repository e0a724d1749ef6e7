//! Takes Loadline's status off Ingresses and the objects of Gateway API, and deletes the objects that it made for them.

use std::collections::BTreeSet;

use kube::api::{DeleteParams, DynamicObject, ListParams};
use kube::{Client, ResourceExt};
use loadline_model::ObjectRef;
use loadline_model::gateway::{CONTROLLER, ParentRef};
use loadline_model::{ResourceId, ResourceKind};
use loadline_objects::Kind;
use loadline_objects::kinds::gateway::{StatusUpdate, status_reset, status_update};

use super::class::CREATED_KEY;
use super::detail::{Made, address_writer};
use super::discovery::discover;
use super::infrastructure::GATEWAY_LABEL;
use super::writer::{now, patch_status};
use crate::api::api_at;
use crate::seen::version_number;
use crate::{FIELD_MANAGER, RequestError, request};

/// How often a write is tried if another controller changes the object in between.
const MAX_TRIES: usize = 5;

/// One kind, in the version that the cluster serves.
#[derive(Clone, Copy)]
struct Objects<'a> {
    client: &'a Client,
    kind: Kind,
    api_version: &'static str,
}

/// Call this once every machine has stopped.
pub(crate) async fn release_all(client: &Client) -> Result<(), RequestError> {
    let served = unless_out_of_reach(discover(client).await)?;
    let mut gateways = BTreeSet::new();
    // The order of the kinds puts Gateways before their ListenerSets.
    for (&kind, &api_version) in served.iter().chain([(&Kind::Ingress, &Kind::Ingress.api_version())]) {
        let objects = Objects { client, kind, api_version };
        for object in objects.list(&ListParams::default()).await? {
            let name = ObjectRef::new(object.namespace().unwrap_or_default(), object.name_any());
            let is_made = kind == Kind::GatewayClass && object.annotations().contains_key(CREATED_KEY);
            if objects.clear_status(object, &gateways).await? && kind == Kind::Gateway {
                gateways.insert(ResourceId::new(ResourceKind::Gateway, name.clone()));
            }
            if is_made {
                objects.delete(&name).await?;
            }
        }
    }
    for kind in [Kind::EndpointSlice, Kind::Service].into_iter().filter(|_| !served.is_empty()) {
        let objects = Objects { client, kind, api_version: kind.api_version() };
        for object in objects.list(&ListParams::default().labels(GATEWAY_LABEL)).await? {
            if let Some(made) = Made::of(&object) {
                objects.delete(&ObjectRef::new(made.gateway.namespace, object.name_any())).await?;
            }
        }
    }
    Ok(())
}

/// What is gone needs no cleaning, and an account that may not touch a kind never served it.
fn unless_out_of_reach<T: Default>(answer: Result<T, RequestError>) -> Result<T, RequestError> {
    match answer {
        Err(error) if matches!(error.code(), Some(403 | 404)) => Ok(T::default()),
        answer => answer,
    }
}

impl Objects<'_> {
    fn api(self, namespace: &str) -> kube::Api<DynamicObject> {
        api_at(self.client, self.kind, self.api_version, namespace)
    }

    async fn list(self, selection: &ListParams) -> Result<Vec<DynamicObject>, RequestError> {
        unless_out_of_reach(request(self.api("").list(selection)).await.map(|list| list.items))
    }

    async fn delete(self, name: &ObjectRef) -> Result<(), RequestError> {
        let deleted = request(self.api(&name.namespace).delete(&name.name, &DeleteParams::default())).await;
        unless_out_of_reach(deleted.map(drop))
    }

    /// Returns whether the object had a status of Loadline's.
    async fn clear_status(
        self,
        mut object: DynamicObject,
        gateways: &BTreeSet<ResourceId>,
    ) -> Result<bool, RequestError> {
        let (api, name) = (self.api(&object.namespace().unwrap_or_default()), object.name_any());
        let mut tries = 0;
        while let Some(update) = self.removal(&object, gateways) {
            tries += 1;
            match patch_status(&api, &name, version_number(object.resource_version().as_deref()), &update).await {
                Err(error) if error.code() == Some(409) && tries < MAX_TRIES => {}
                Err(error) if error.code() != Some(404) => return Err(error),
                _ => break,
            }
            let same_name = ListParams::default().fields(&format!("metadata.name={name}"));
            let Some(newer) = request(api.list(&same_name)).await?.items.pop() else { break };
            object = newer;
        }
        Ok(tries > 0)
    }

    fn removal(self, object: &DynamicObject, gateways: &BTreeSet<ResourceId>) -> Option<StatusUpdate> {
        let (kind, spec, status) = (self.kind.resource()?, &object.data["spec"], &object.data["status"]);
        let parent =
            || serde_json::from_value::<ParentRef>(spec["parentRef"].clone()).ok()?.target(&object.namespace()?);
        match kind {
            ResourceKind::GatewayClass if spec["controllerName"] == CONTROLLER => status_reset(kind, status, &now()),
            ResourceKind::ListenerSet if gateways.contains(&parent()?) => status_reset(kind, status, &now()),
            ResourceKind::Ingress if address_writer(object) == Some(FIELD_MANAGER) => {
                status_reset(kind, status, &now())
            }
            _ => status_update(kind, status, None, &now()),
        }
    }
}
