//! Lets a pod that has handed over finish its connections, without holding up a rollout or a drain.
//!
//! A DaemonSet counts a node as not updated for as long as its old pod is terminating, and knows its pods by its own
//! UID in their owner. `kubectl drain` passes over a pod whose owner has the name of a DaemonSet, and refuses one that
//! has no owner. So the pod keeps its owner's name, and loses the UID.

use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::api::{ListParams, Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{Cluster, FIELD_MANAGER, RequestError, request};

const NOBODY: &str = "00000000-0000-0000-0000-000000000000";
/// A pod that fails to leave cuts its connections, so it waits out a slow webhook or a restart of the API server.
const RETRY_FOR: Duration = Duration::from_secs(60);
const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// The pod that this process runs in.
pub struct OwnPod {
    pods: Api<Pod>,
    name: String,
}

impl Cluster {
    pub fn own_pod(&self, name: &str) -> OwnPod {
        OwnPod { pods: Api::namespaced(self.roster.client.clone(), &self.roster.namespace), name: name.into() }
    }
}

impl OwnPod {
    /// This fails unless the pod is terminating, since nothing else would ever delete it.
    pub async fn leave_daemon_set(&self) -> Result<(), RequestError> {
        let deadline = Instant::now() + RETRY_FOR;
        loop {
            match self.try_to_leave().await {
                Err(error) if error.is_temporary() && Instant::now() < deadline => {
                    tracing::warn!("could not leave its DaemonSet, and tries again: {error}");
                    sleep(RETRY_PAUSE).await;
                }
                outcome => return outcome,
            }
        }
    }

    async fn try_to_leave(&self) -> Result<(), RequestError> {
        let Pod { metadata, spec, .. } = request(self.pods.get(&self.name)).await?;
        if metadata.deletion_timestamp.is_none() {
            return Err(RequestError::Refused("the pod is not being deleted".into()));
        }
        let mut owners = metadata.owner_references.unwrap_or_default();
        for owner in owners.iter_mut().filter(|owner| owner.kind == "DaemonSet") {
            (owner.uid, owner.block_owner_deletion) = (NOBODY.into(), None);
        }
        self.patch(&self.name, json!({"ownerReferences": owners, "labels": {"loadline.io/lingering": "true"}})).await?;

        // The DaemonSet's controller ignores a terminating pod's change of owner. A change to another of its pods has it
        // count again, and it would otherwise report the rollout as unfinished until this pod ends.
        let node = spec.and_then(|spec| spec.node_name).unwrap_or_default();
        let neighbours =
            request(self.pods.list(&ListParams::default().fields(&format!("spec.nodeName={node}")))).await?;
        let is_successor = |pod: &&Pod| {
            let mut theirs = pod.owner_references().iter();
            pod.metadata.deletion_timestamp.is_none()
                && theirs.any(|theirs| owners.iter().any(|own| (&own.kind, &own.name) == (&theirs.kind, &theirs.name)))
        };
        for successor in neighbours.iter().filter(is_successor) {
            self.patch(&successor.name_any(), json!({"annotations": {"loadline.io/replaces": self.name}})).await?;
        }
        Ok(())
    }

    async fn patch(&self, pod: &str, metadata: Value) -> Result<(), RequestError> {
        let params = PatchParams { field_manager: Some(FIELD_MANAGER.into()), ..PatchParams::default() };
        request(self.pods.patch(pod, &params, &Patch::Merge(json!({"metadata": metadata})))).await.map(drop)
    }
}
