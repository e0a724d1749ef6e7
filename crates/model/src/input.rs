//! What a source tells the planner.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::sync::Arc;

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Certificate, CertificatePolicy, Change, ObjectRef, OrderDetails, Owner, Private, Resource, ResourceId};

/// The new state of one input, with `None` for one that is gone.
///
/// [`Change`] can't gain a variant without breaking released programs, so a new kind of input goes here.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Input {
    Change(Change),
    PoolDetails(String, Option<PoolDetails>),
    PeerDetails(String, Option<PeerDetails>),
    /// The owner's object exists, and the text says why it can't be read. An invalid object is not a deleted one.
    InvalidOwner(Owner, Option<String>),
    /// The SecurityGroup of this name exists, and the text says why it can't be read.
    InvalidGroup(String, Option<String>),
    /// A Gateway or an IngressClass also comes as the [`Change::Service`] of its [`Owner`], which has its annotations
    /// and any published addresses, and no ports.
    Resource(ResourceId, Option<Arc<Resource>>),
    NamespaceLabels(String, Option<BTreeMap<String, String>>),
    /// The CAs in a ConfigMap's `ca.crt`, as PEM. The text is empty if that is no bundle of certificates, and a
    /// ConfigMap without the key counts as gone.
    CaBundle(ObjectRef, Option<Arc<str>>),
    /// The text entries of a ConfigMap.
    ConfigMap(ObjectRef, Option<Arc<ConfigEntries>>),
    /// What Loadline can use of a Secret of the type Opaque. One that has nothing of the kind counts as gone.
    OpaqueSecret(ObjectRef, Option<Arc<OpaqueSecret>>),
    /// Whether a TLS Secret has a revocation list under `ca.crl`.
    RevocationList(ObjectRef, bool),
    /// The host name that a Service of the type ExternalName stands for.
    ExternalName(ObjectRef, Option<String>),
    CertificatePolicy(String, Option<CertificatePolicy>),
    /// The CertificatePolicy of this name exists, and the text says why it can't be read.
    InvalidCertificatePolicy(String, Option<String>),
    /// This comes with the [`Change::Kept`] of the same name.
    OrderDetails(String, Option<Box<OrderDetails>>),
}

impl Input {
    /// The input that removes what this one sets.
    pub fn removal(&self) -> Self {
        match self {
            Self::Change(change) => Self::Change(change.removal()),
            Self::PoolDetails(name, _) => Self::PoolDetails(name.clone(), None),
            Self::PeerDetails(name, _) => Self::PeerDetails(name.clone(), None),
            Self::InvalidOwner(owner, _) => Self::InvalidOwner(owner.clone(), None),
            Self::InvalidGroup(name, _) => Self::InvalidGroup(name.clone(), None),
            Self::Resource(id, _) => Self::Resource(id.clone(), None),
            Self::NamespaceLabels(name, _) => Self::NamespaceLabels(name.clone(), None),
            Self::CaBundle(name, _) => Self::CaBundle(name.clone(), None),
            Self::ConfigMap(name, _) => Self::ConfigMap(name.clone(), None),
            Self::OpaqueSecret(name, _) => Self::OpaqueSecret(name.clone(), None),
            Self::RevocationList(name, _) => Self::RevocationList(name.clone(), false),
            Self::ExternalName(name, _) => Self::ExternalName(name.clone(), None),
            Self::CertificatePolicy(name, _) => Self::CertificatePolicy(name.clone(), None),
            Self::InvalidCertificatePolicy(name, _) => Self::InvalidCertificatePolicy(name.clone(), None),
            Self::OrderDetails(name, _) => Self::OrderDetails(name.clone(), None),
        }
    }

    /// The change that this input wraps, if it wraps one.
    pub fn change(&self) -> Option<&Change> {
        if let Self::Change(change) = self { Some(change) } else { None }
    }
}

impl From<Change> for Input {
    fn from(change: Change) -> Self {
        Self::Change(change)
    }
}

/// A ConfigMap's `data`. A value is `None` if it is too long to be a setting, so that large files take no memory.
pub type ConfigEntries = BTreeMap<String, Option<String>>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct OpaqueSecret {
    /// The text under the key `auth`, which is meant to be an htpasswd file.
    pub htpasswd: Option<Private>,
    /// Every other entry whose value has the form of a password hash.
    pub hashes: BTreeMap<String, Private>,
    /// The CAs under `ca.crt`, as PEM.
    pub ca: Option<Arc<str>>,
    /// The certificate under `tls.crt` and `tls.key`.
    pub certificate: Option<Arc<Certificate>>,
    /// The Secret has a revocation list under `ca.crl`.
    pub has_crl: bool,
}

/// The fields of a pool that [`AddressPool`](crate::AddressPool) lacks.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct PoolDetails {
    /// The pool's CIDRs. Their first and last addresses are not handed out, but a Service may bring or name one.
    pub networks: Vec<IpNet>,
    /// A Node must match one of these selectors to announce the pool's addresses. Empty means every Node.
    pub node_selectors: Vec<LabelSelector>,
}

/// The fields of a peer that [`BgpPeer`](crate::BgpPeer) lacks.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct PeerDetails {
    pub router_id: Option<Ipv4Addr>,
    /// A Node must match one of these selectors to use the peer. Empty means every Node.
    pub node_selectors: Vec<LabelSelector>,
}

/// Kubernetes' label selector. All its parts must hold.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(description = "")]
#[non_exhaustive]
pub struct LabelSelector {
    #[serde(skip_serializing_if = "crate::is_default")]
    match_labels: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "crate::is_default")]
    match_expressions: Vec<Requirement>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
struct Requirement {
    key: String,
    operator: Operator,
    #[serde(default, skip_serializing_if = "crate::is_default")]
    values: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

impl LabelSelector {
    pub fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        let holds = |Requirement { key, operator, values }: &Requirement| match operator {
            Operator::In => labels.get(key).is_some_and(|value| values.contains(value)),
            Operator::NotIn => labels.get(key).is_none_or(|value| !values.contains(value)),
            Operator::Exists => labels.contains_key(key),
            Operator::DoesNotExist => !labels.contains_key(key),
        };
        self.match_labels.iter().all(|(key, value)| labels.get(key) == Some(value))
            && self.match_expressions.iter().all(holds)
    }
}
