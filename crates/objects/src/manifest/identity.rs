//! Which object a document is, if it is one that Loadline reads.

use std::collections::BTreeMap;

use loadline_model::{gateway, quoted};

use super::tree::Tree;
use crate::kinds::gateway::{EXPERIMENTAL_GROUP, meant_kind, resembles_own_group};
use crate::kinds::ingress::REMOVED_VERSIONS;
use crate::row::InFolder;
use crate::{GROUP, Kind, ObjectId};

/// These are the other kinds of `v1`. Any further one is a misspelling, perhaps of Service.
const CORE_KINDS: [&str; 12] = [
    "Binding",
    "ComponentStatus",
    "Endpoints",
    "Event",
    "LimitRange",
    "PersistentVolume",
    "PersistentVolumeClaim",
    "Pod",
    "PodTemplate",
    "ReplicationController",
    "ResourceQuota",
    "ServiceAccount",
];
/// These are the other kinds of `networking.k8s.io`. Any further one is a misspelling, perhaps of Ingress.
const NETWORKING_KINDS: [&str; 4] = ["ClusterCIDR", "IPAddress", "NetworkPolicy", "ServiceCIDR"];

#[derive(Debug, thiserror::Error)]
pub(super) enum IdentityError {
    #[error("this is not a Kubernetes object: it needs apiVersion and kind")]
    NotAnObject,
    #[error("this {} has nothing but its kind; is the file cut short?", quoted(.0))]
    Empty(String),
    #[error("Loadline has no kind {}; `loadline crds` prints the kinds that it has", quoted(.0))]
    UnknownOwnKind(String),
    #[error("apiVersion v1 has no kind {}; check its spelling", quoted(.0))]
    UnknownCoreKind(String),
    #[error("networking.k8s.io has no kind {}; check its spelling", quoted(.0))]
    UnknownNetworkingKind(String),
    #[error("Gateway API has no kind {}; check its spelling", quoted(.0))]
    UnknownGatewayKind(String),
    #[error("{} is of Gateway API's experimental channel, which Loadline doesn't support; remove it", quoted(.0))]
    ExperimentalKind(String),
    #[error("write this as kind: {0} with apiVersion: {version}", version = .0.api_version())]
    Misspelt(Kind),
    #[error(
        "Kubernetes 1.22 removed this version of Ingress; write apiVersion: networking.k8s.io/v1, give each path a \
         pathType, and rename serviceName to service.name, servicePort to service.port.number or .name, and \
         spec.backend to spec.defaultBackend"
    )]
    RemovedIngress,
    #[error("this {0} needs a metadata.name, as a string")]
    Nameless(Kind),
}

/// Returns `None` for a document that Loadline has no use for.
pub(super) fn identify(tree: &Tree) -> Result<Option<ObjectId>, IdentityError> {
    let (Tree::Map(fields), Some(version), Some(name)) = (tree, tree.text(&["apiVersion"]), tree.text(&["kind"]))
    else {
        let is_blank = matches!(tree, Tree::Scalar(serde_json::Value::Null));
        return if is_blank { Ok(None) } else { Err(IdentityError::NotAnObject) };
    };
    if name == Kind::Ingress.name() && REMOVED_VERSIONS.contains(&version) {
        return Err(IdentityError::RemovedIngress);
    }
    let group = version.split_once('/').map_or("", |(group, _)| group);
    let is_meant = |kind: &Kind| {
        kind.name().eq_ignore_ascii_case(name) && (group.is_empty() || group == kind.group_and_version().0)
    };
    let mut meant = Kind::ALL.iter().copied().filter(is_meant);
    let Some(kind) = meant.find(|kind| !matches!(kind.row().in_folder, InFolder::Never)) else {
        return match fields.len() {
            2 => Err(IdentityError::Empty(name.into())),
            _ if group == GROUP && !Kind::ALL.iter().any(is_meant) => Err(IdentityError::UnknownOwnKind(name.into())),
            _ if version == "v1" && !CORE_KINDS.contains(&name) && !name.ends_with("List") => {
                Err(IdentityError::UnknownCoreKind(name.into()))
            }
            _ => networking_slip(group, name).map_or(Ok(None), Err),
        };
    };
    if kind.name() != name || kind.api_versions().all(|known| known != version) {
        return Err(IdentityError::Misspelt(kind));
    }
    // A Secret's type decides which row reads it.
    let Some(kind) = std::iter::once(kind).chain(meant).find(|kind| is_read(*kind, tree)) else {
        let is_cut = kind == Kind::ConfigMap && fields.len() == 2;
        return if is_cut { Err(IdentityError::Empty(name.into())) } else { Ok(None) };
    };
    let metadata = |field| tree.text(&["metadata", field]).filter(|text| !text.is_empty());
    let namespace = if kind.row().is_namespaced { metadata("namespace").unwrap_or("default") } else { "" };
    match metadata("name") {
        Some(name) => Ok(Some(ObjectId::new(kind, namespace, name))),
        None if is_incidental(kind, tree) => Ok(None),
        None => Err(IdentityError::Nameless(kind)),
    }
}

fn is_read(kind: Kind, tree: &Tree) -> bool {
    match kind.row().in_folder {
        InFolder::Always => true,
        InFolder::If(is_read) => is_read(&tree.to_json("", &mut BTreeMap::new())),
        InFolder::Never => false,
    }
}

pub(super) fn is_incidental(kind: Kind, tree: &Tree) -> bool {
    (kind.row().is_incidental)(&tree.to_json("", &mut BTreeMap::new()))
}

/// What is wrong with a document of no known kind that was meant to be an Ingress or an object of Gateway API.
fn networking_slip(group: &str, name: &str) -> Option<IdentityError> {
    match meant_kind(name).filter(|_| resembles_own_group(group)) {
        Some(kind) => Some(IdentityError::Misspelt(kind)),
        None if name.ends_with("List") => None,
        None if group == gateway::GROUP => Some(IdentityError::UnknownGatewayKind(name.into())),
        None if group == "networking.k8s.io" && !NETWORKING_KINDS.contains(&name) => {
            Some(IdentityError::UnknownNetworkingKind(name.into()))
        }
        None => (group == EXPERIMENTAL_GROUP).then(|| IdentityError::ExperimentalKind(name.into())),
    }
}
