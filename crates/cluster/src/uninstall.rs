//! Takes Loadline out of a cluster.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1 as core;
use kube::api::{DeleteParams, ListParams, Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use loadline_model::{ACCEPTED_CONDITION, FINALIZERS, IN_USE_FINALIZER, ObjectRef, ServiceStatus};
use loadline_objects::kinds::installation::{MACHINE_LABEL, PEER_SECRET_NAME, VAULT_TYPE};
use loadline_objects::kinds::load_balancer::CONDITIONS_KEY;
use loadline_objects::kinds::secret::TLS_TYPE;
use loadline_objects::kinds::service::{self, status_patch};
use loadline_objects::{Kind, ObjectId};
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::api::api_in;
use super::leader::LEADER_LEASE;
use super::roster::{RETIRE_KEY, Roster};
use super::writer::{mark_secret, patch};
use super::{Connection, RequestError, gateway, request, webhook};

const RETIRE_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Debug, Default)]
pub struct Uninstalled {
    pub services: usize,
    /// Machines that didn't answer, and may still have routes.
    pub silent_machines: Vec<String>,
}

/// Removes Loadline from the cluster, including the ledger and the vault.
pub async fn uninstall(namespace: &str, own_secrets_only: bool) -> Result<Uninstalled, RequestError> {
    let done = uninstall_keeping_ledger(namespace, own_secrets_only).await?;
    let (client, all) = (Connection::infer().await?.client, DeleteParams::default());
    let vault = Api::<core::Secret>::namespaced(client.clone(), namespace);
    request(vault.delete_collection(&all, &of_type(VAULT_TYPE))).await?;
    for kind in [Kind::Balancer, Kind::AddressClaim] {
        match request(api_in(&client, kind, "").delete_collection(&all, &ListParams::default())).await {
            Err(error) if error.code() != Some(404) => return Err(error),
            _ => {}
        }
    }
    Ok(done)
}

fn of_type(kind: &str) -> ListParams {
    ListParams::default().fields(&format!("type={kind}"))
}

/// Stops every machine first, or the leader would put back what this removes. The inventory, the ledger and the vault
/// stay, so that a later install gives each Service its addresses and certificates again.
pub async fn uninstall_keeping_ledger(namespace: &str, own_secrets_only: bool) -> Result<Uninstalled, RequestError> {
    let client = Connection::infer().await?.client;
    let roster = Roster { client: client.clone(), namespace: namespace.into() };
    refuse_wrong_namespace(&roster).await?;
    let silent_machines = retire_machines(&roster).await?;
    let mut services = 0;
    for service in request(Api::<core::Service>::all(client.clone()).list(&ListParams::default())).await? {
        services += usize::from(release(&client, service).await?);
    }
    clear_custom_statuses(&client).await?;
    gateway::release_all(&client).await?;
    let secrets = if own_secrets_only { roster.secrets() } else { Api::all(client.clone()) };
    for secret in request(secrets.list_metadata(&of_type(TLS_TYPE))).await? {
        if secret.finalizers().iter().any(|finalizer| finalizer == IN_USE_FINALIZER) {
            mark_secret(&client, &ObjectRef::new(secret.namespace().unwrap_or_default(), secret.name_any()), false)
                .await?;
        }
    }
    request(roster.leases().delete_opt(LEADER_LEASE, &DeleteParams::default())).await?;
    request(roster.secrets().delete_opt(PEER_SECRET_NAME, &DeleteParams::default())).await?;
    request(roster.secrets().delete_collection(&DeleteParams::default(), &of_type(webhook::SECRET_TYPE))).await?;
    Ok(Uninstalled { services, silent_machines })
}

/// Fails if Loadline runs in another namespace, since its machines would go on and restore everything.
async fn refuse_wrong_namespace(roster: &Roster) -> Result<(), RequestError> {
    let machines = ListParams::default().labels(MACHINE_LABEL);
    let leases = match request(Api::<Lease>::all(roster.client.clone()).list_metadata(&machines)).await {
        // The chart's own account sees only its namespace, which is the right one.
        Err(error) if error.is_forbidden() => return Ok(()),
        leases => leases?,
    };
    let namespaces: Vec<String> = leases.iter().filter_map(ResourceExt::namespace).collect();
    match namespaces.first() {
        Some(other) if !namespaces.contains(&roster.namespace) => Err(RequestError::Refused(format!(
            "Loadline is not in the namespace {}; give --namespace {other}",
            roster.namespace.escape_debug()
        ))),
        _ => Ok(()),
    }
}

async fn retire_machines(roster: &Roster) -> Result<Vec<String>, RequestError> {
    let (leases, machines) = (roster.leases(), ListParams::default().labels(MACHINE_LABEL));
    let deadline = Instant::now() + RETIRE_TIMEOUT;
    loop {
        let left = request(leases.list(&machines)).await?.items;
        if left.is_empty() || Instant::now() >= deadline {
            for lease in &left {
                request(leases.delete_opt(&lease.name_any(), &DeleteParams::default())).await?;
            }
            return Ok(left.into_iter().filter_map(|lease| lease.spec?.holder_identity).collect());
        }
        for lease in left.iter().filter(|lease| !lease.annotations().contains_key(RETIRE_KEY)) {
            let retire = Patch::Merge(json!({"metadata": {"annotations": {RETIRE_KEY: "true"}}}));
            request(leases.patch(&lease.name_any(), &PatchParams::default(), &retire)).await?;
        }
        sleep(Duration::from_millis(200)).await;
    }
}

/// Neither kind need be defined, and the operator may have kept KubeLB's from Loadline.
async fn clear_custom_statuses(client: &Client) -> Result<(), RequestError> {
    for kind in [Kind::SharedBalancer, Kind::LoadBalancer] {
        let objects = match request(api_in(client, kind, "").list(&ListParams::default())).await {
            Err(error) if matches!(error.code(), Some(403 | 404)) => continue,
            objects => objects?,
        };
        for object in objects {
            if kind == Kind::LoadBalancer && !object.annotations().contains_key(CONDITIONS_KEY) {
                continue;
            }
            let id = ObjectId::new(kind, object.namespace().unwrap_or_default(), object.name_any());
            // The conditions mark a LoadBalancer as Loadline's, so they go last.
            for mut part in kind.status_patches(None, &ServiceStatus::default()).into_iter().rev() {
                patch(client, &id, part.body.take(), Some(&part)).await?;
            }
        }
    }
    Ok(())
}

/// Returns whether the Service was Loadline's.
async fn release(client: &Client, object: core::Service) -> Result<bool, RequestError> {
    let api: Api<core::Service> = Api::namespaced(client.clone(), &object.namespace().unwrap_or_default());
    let name = object.name_any();
    let Ok(service) = service::convert(object) else { return Ok(false) };
    if !service.has_own_finalizer() && (service.status.condition(ACCEPTED_CONDITION).is_none() || service.is_mirrored())
    {
        return Ok(false);
    }
    // Without the finalizer, Loadline never gave it an address.
    let ingress = if service.has_own_finalizer() { Vec::new() } else { service.status.ingress.clone() };
    let status = status_patch(&service.status, &ServiceStatus { ingress, ..ServiceStatus::default() });
    request(api.patch_status(&name, &PatchParams::default(), &Patch::Strategic(status))).await?;
    if service.has_own_finalizer() {
        let finalizers = json!({"metadata": {"$deleteFromPrimitiveList/finalizers": FINALIZERS}});
        request(api.patch(&name, &PatchParams::default(), &Patch::Strategic(finalizers))).await?;
    }
    Ok(true)
}
