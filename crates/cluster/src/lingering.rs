//! Lets a pod that has handed over finish its connections, without holding up a rollout or a drain.
//!
//! A DaemonSet counts a node as not updated for as long as its old pod is terminating, and knows its pods by its own
//! UID in their owner. `kubectl drain` passes over a pod whose owner has the name of a DaemonSet, and refuses one that
//! has no owner. So the pod keeps its owner's name, and loses the UID.

use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::{Patch, PatchParams};
use serde_json::json;

use super::{Cluster, FIELD_MANAGER, RequestError, request};

const NOBODY: &str = "00000000-0000-0000-0000-000000000000";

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
        let metadata = request(self.pods.get(&self.name)).await?.metadata;
        if metadata.deletion_timestamp.is_none() {
            return Err(RequestError::Refused("the pod is not being deleted".into()));
        }
        let mut owners = metadata.owner_references.unwrap_or_default();
        for owner in owners.iter_mut().filter(|owner| owner.kind == "DaemonSet") {
            (owner.uid, owner.block_owner_deletion) = (NOBODY.into(), None);
        }
        let patch = json!({"metadata": {"ownerReferences": owners, "labels": {"loadline.io/lingering": "true"}}});
        let params = PatchParams { field_manager: Some(FIELD_MANAGER.into()), ..PatchParams::default() };
        request(self.pods.patch(&self.name, &params, &Patch::Merge(patch))).await.map(drop)
    }
}
