//! What Loadline needs to know of Kubernetes' own objects.

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::{Family, KubeLbSpec, ListedStatus, Mark, Protocol, Seconds, SharedBalancer};

/// Marks a Service as Loadline's. The standard finalizer can't: other controllers use it too.
pub const OWN_FINALIZER: &str = "loadline.io/cleanup";
/// The finalizers that Loadline puts on a Service. Both are added in one write, and removed in one write.
pub const FINALIZERS: [&str; 2] = ["service.kubernetes.io/load-balancer-cleanup", OWN_FINALIZER];

/// Marks a Service that `loadline tenant` mirrors. Such a Service gets no balancer in its own cluster.
pub const TENANT_FINALIZER: &str = "loadline.io/tenant-cleanup";

/// KubeLB's own controller puts this on a LoadBalancer.
pub const KUBELB_FINALIZER: &str = "kubelb.k8c.io/cleanup";

/// By this annotation, any Service lists the namespaces whose rules and splits may send it traffic.
pub const SPLITS_FROM_KEY: &str = "loadline.io/allow-splits-from";

pub const ACCEPTED_CONDITION: &str = "loadline.io/Accepted";
pub const READY_CONDITION: &str = "loadline.io/Ready";
/// This holds while a balancer or a route serves all its clients as its present form asks.
pub const HEALTHY_CONDITION: &str = "loadline.io/Healthy";
pub const PORTS_ERROR_CONDITION: &str = "LoadBalancerPortsError";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Service {
    /// The creation time, in seconds since 1970. When two Services conflict, the older one wins.
    pub created: Option<i64>,
    pub deleting: bool,
    pub is_load_balancer: bool,
    pub class: Option<String>,
    pub annotations: BTreeMap<String, String>,
    pub finalizers: Vec<String>,
    pub ports: Vec<ServicePort>,
    pub families: Vec<Family>,
    pub dual_stack: Option<DualStack>,
    /// True if the Service has `externalTrafficPolicy: Local`.
    pub local_traffic: bool,
    pub health_node_port: Option<u16>,
    pub affinity: Option<Seconds>,
    pub locality: Option<Locality>,
    pub source_ranges: Vec<String>,
    pub load_balancer_ip: Option<String>,
    pub status: ServiceStatus,
    /// Set if this value represents a SharedBalancer, and not a real Service.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shared: Option<Box<SharedBalancer>>,
    /// Set if this value represents a KubeLB LoadBalancer, and not a real Service.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub listed: Option<Box<KubeLbSpec>>,
    /// Set if Loadline generated this Service.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mark: Option<Box<Mark>>,
}

impl Service {
    pub fn is_mirrored(&self) -> bool {
        self.finalizers.iter().any(|finalizer| finalizer == TENANT_FINALIZER)
    }

    pub fn has_own_finalizer(&self) -> bool {
        self.finalizers.iter().any(|finalizer| finalizer == OWN_FINALIZER)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ServicePort {
    /// The port's name. It is empty for a Service's single unnamed port.
    pub name: String,
    pub protocol: Protocol,
    pub port: u16,
    pub node_port: Option<u16>,
    /// The `targetPort`, if it is a number and not a name.
    #[serde(default)]
    pub target_port: Option<u16>,
    #[serde(default)]
    pub has_named_target: bool,
    /// True if the port's `appProtocol` says that the pods speak HTTP/2.
    #[serde(default)]
    pub http2: bool,
}

impl ServicePort {
    pub fn new(name: impl Into<String>, protocol: Protocol, port: u16) -> Self {
        Self {
            name: name.into(),
            protocol,
            port,
            node_port: None,
            target_port: None,
            has_named_target: false,
            http2: false,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DualStack {
    Prefer,
    Require,
}

/// `spec.trafficDistribution`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Locality {
    SameZone,
    SameNode,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ServiceStatus {
    pub ingress: Vec<Ingress>,
    /// Only the conditions that Loadline writes, sorted by kind.
    pub conditions: Vec<Condition>,
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub listed: ListedStatus,
}

impl ServiceStatus {
    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.kind == kind)
    }

    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.ingress.iter().filter_map(|ingress| ingress.ip)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ingress {
    pub ip: Option<IpAddr>,
    pub hostname: Option<String>,
    /// True for `ipMode: Proxy`. Without that, kube-proxy intercepts traffic to the address.
    pub proxied: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Condition {
    pub kind: String,
    pub holds: bool,
    pub reason: String,
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EndpointSlice {
    /// The name of the slice's Service, which is in the same namespace.
    pub service: String,
    pub ports: Vec<EndpointPort>,
    pub endpoints: Vec<Endpoint>,
    /// The weight of each endpoint in this slice, relative to the Service's other endpoints.
    pub weight: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EndpointPort {
    pub name: String,
    pub protocol: Protocol,
    pub port: u16,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Endpoint {
    pub address: IpAddr,
    pub state: EndpointState,
    pub node: Option<String>,
    pub zone: Option<String>,
    /// The endpoint's pod, if it is not ready yet and so may be waiting for a readiness gate.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waiting_pod: Option<Box<PodRef>>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PodRef {
    pub name: String,
    pub uid: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum EndpointState {
    Ready,
    /// The endpoint is shutting down, but still serves traffic.
    Terminating,
    NotServing,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Node {
    /// The Node's addresses, with the internal ones first.
    pub addresses: Vec<IpAddr>,
    pub zone: Option<String>,
    /// True if the Node has the label that excludes it from external load balancers.
    pub excluded: bool,
    /// True if the Node is about to be deleted.
    pub leaving: bool,
    pub labels: BTreeMap<String, String>,
    pub cordoned: bool,
    /// The first two addresses of each of the Node's pod networks. Network plugins give one of them to the node itself.
    pub pod_gateways: Vec<IpAddr>,
    /// The security groups that restrict access to the members on this Node.
    pub security_groups: Vec<String>,
}

impl Node {
    /// Whether the Node has every label in `wanted`. A wanted label with no value matches any value.
    pub fn has_labels(&self, wanted: &BTreeMap<String, Option<String>>) -> bool {
        wanted.iter().all(|(key, value)| {
            self.labels.get(key).is_some_and(|label| value.as_ref().is_none_or(|value| value == label))
        })
    }
}

/// Which Services without a `spec.loadBalancerClass` to serve.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Classless {
    /// Serve only the Services for which no other controller has published an address.
    Unserved,
    All,
    None,
}
