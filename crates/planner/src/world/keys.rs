//! Names for the parts of the world that a decision can read.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::net::IpAddr;

use loadline_model::{BalancerId, DEFAULT_PROJECT, ObjectRef, Owner, Record, ResourceId};

use super::Link;

/// One input, one entry of an index, or one whole collection. A getter records it, and a change wakes its readers.
#[derive(Clone, Copy, Debug, Hash)]
pub(super) enum InputKey<'a> {
    /// An owner's object as it is now, by its stored name.
    Service(&'a ObjectRef),
    /// The same object as it was last accepted.
    Accepted(&'a ObjectRef),
    SharedBalancers,
    /// All EndpointSlices of one Service.
    Slices(&'a ObjectRef),
    Node(&'a str),
    Nodes,
    /// The Services that have this node port.
    NodePort(u16),
    Pools,
    SecurityGroups,
    Plans,
    Projects,
    TlsPolicies,
    PrivateLinks,
    CertificatePolicies,
    /// The BgpPeers, and all passwords.
    Bgp,
    Secret(&'a ObjectRef),
    /// All Secrets of one namespace.
    Secrets(&'a str),
    Resource(&'a ResourceId),
    /// The objects of Gateway API under this link, with their content.
    Linked(&'a Link),
    /// Which routes are beyond their namespace's limit.
    SurplusRoutes,
    /// The labels of all Namespaces.
    NamespaceLabels,
    CaBundle(&'a ObjectRef),
    ConfigMap(&'a ObjectRef),
    OpaqueSecret(&'a ObjectRef),
    ExternalName(&'a ObjectRef),
    HostList(&'a ObjectRef),
    Tenancy(&'a str),
    Tenancies,
    Resolved(&'a str),
    MachineAddresses,
    Vault(&'a str),
    InlineCertificates(&'a BalancerId),
    Record(&'a BalancerId),
    Claim(IpAddr),
    UsesOf(IpAddr),
    AddressesOf(&'a AddressUse),
    /// Which addresses have any use at all.
    UsedAddresses,
    /// The records under this key, with their content.
    Index(&'a IndexKey),
    Serving(IpAddr),
    Health(&'a Owner),
    /// Which certificates have expired.
    Clock,
    KernelPath,
}

/// The hash of an [`InputKey`], which takes a tenth of the key's memory. A collision only wakes a reader for nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct KeyHash(u64);

impl From<InputKey<'_>> for KeyHash {
    fn from(key: InputKey<'_>) -> Self {
        Self(BuildHasherDefault::<DefaultHasher>::new().hash_one(key))
    }
}

/// A reason why an address is not free.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum AddressUse {
    Claim(BalancerId),
    Record(BalancerId),
    /// A running job is about to claim the address.
    Job(BalancerId),
    /// An owner's status shows the address, which another controller may have written there.
    Status(BalancerId),
    Node(String),
}

impl AddressUse {
    pub fn balancer(&self) -> Option<&BalancerId> {
        match self {
            Self::Claim(id) | Self::Record(id) | Self::Job(id) | Self::Status(id) => Some(id),
            Self::Node(_) => None,
        }
    }
}

/// Finds records by something that they compete for, or have in common.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum IndexKey {
    DnsName(String),
    GuestOf(BalancerId),
    /// Records whose addresses other Services with this sharing key may use.
    SharingKey(String),
    Project(String),
    WithReadinessGate,
    WithAuthServer,
    Hostname(String),
    WithHostname,
    KubeLb,
}

impl IndexKey {
    pub(super) fn all_of(record: &Record) -> Vec<Self> {
        let intent = &record.intent;
        let place = match &record.host {
            Some(host) => Self::GuestOf(host.clone()),
            None => Self::Project(record.project.as_deref().unwrap_or(DEFAULT_PROJECT).into()),
        };
        let name =
            intent.dns_name.as_ref().filter(|_| record.is_served()).map(|name| Self::DnsName(name.value.clone()));
        let gate = intent.readiness_gate.as_ref().filter(|_| !record.is_left).map(|_| Self::WithReadinessGate);
        let kubelb = matches!(record.owner(), Owner::KubeLb(_)).then_some(Self::KubeLb);
        let sharing = intent.placement.sharing_key.as_ref().filter(|_| record.host.is_none());
        let sharing = sharing.map(|key| Self::SharingKey(key.value.clone()));
        let hostname =
            intent.route.iter().flat_map(|route| [Self::WithHostname, Self::Hostname(route.hostname.clone())]);
        let server = intent.guarded_ports().find_map(|port| intent.guards(port)?.external_auth);
        let server = server.map(|_| Self::WithAuthServer);
        [Some(place), name, gate, kubelb, sharing, server].into_iter().flatten().chain(hostname).collect()
    }
}
