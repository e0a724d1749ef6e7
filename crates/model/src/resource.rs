//! The objects that describe routes: those of Gateway API, Ingresses and their classes, and RoutePolicies. The planner
//! reads each as it is now, and has a [`Report`](crate::Report) on it.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::gateway::{BackendTlsSpec, ClassSpec, GatewaySpec, GrantSpec, ListenerSetSpec, RouteSpec};
use crate::ingress::{IngressClassSpec, IngressSpec};
use crate::{ObjectRef, RoutePolicySpec};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ResourceKind {
    GatewayClass,
    Gateway,
    ListenerSet,
    HttpRoute,
    GrpcRoute,
    TlsRoute,
    TcpRoute,
    UdpRoute,
    ReferenceGrant,
    BackendTlsPolicy,
    IngressClass,
    Ingress,
    RoutePolicy,
}

impl ResourceKind {
    pub const ALL: &[Self] = &[
        Self::GatewayClass,
        Self::Gateway,
        Self::ListenerSet,
        Self::HttpRoute,
        Self::GrpcRoute,
        Self::TlsRoute,
        Self::TcpRoute,
        Self::UdpRoute,
        Self::ReferenceGrant,
        Self::BackendTlsPolicy,
        Self::IngressClass,
        Self::Ingress,
        Self::RoutePolicy,
    ];

    /// The `kind` in Kubernetes.
    pub const fn name(self) -> &'static str {
        match self {
            Self::GatewayClass => "GatewayClass",
            Self::Gateway => "Gateway",
            Self::ListenerSet => "ListenerSet",
            Self::HttpRoute => "HTTPRoute",
            Self::GrpcRoute => "GRPCRoute",
            Self::TlsRoute => "TLSRoute",
            Self::TcpRoute => "TCPRoute",
            Self::UdpRoute => "UDPRoute",
            Self::ReferenceGrant => "ReferenceGrant",
            Self::BackendTlsPolicy => "BackendTLSPolicy",
            Self::IngressClass => "IngressClass",
            Self::Ingress => "Ingress",
            Self::RoutePolicy => "RoutePolicy",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|kind| kind.name() == name)
    }
}

/// The identity of one object. A class has an empty namespace.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ResourceId {
    pub kind: ResourceKind,
    pub name: ObjectRef,
}

impl ResourceId {
    pub fn new(kind: ResourceKind, name: ObjectRef) -> Self {
        Self { kind, name }
    }
}

impl fmt::Display for ResourceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name.namespace.as_str() {
            "" => write!(f, "{} {}", self.kind.name(), self.name.name),
            _ => write!(f, "{} {}", self.kind.name(), self.name),
        }
    }
}

/// One object, without its status.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Resource {
    /// The creation time, in seconds since 1970. Of two objects that conflict, the older one wins.
    pub created: Option<i64>,
    pub generation: i64,
    pub spec: Spec,
    /// The annotations that are meant for Loadline, on a kind that reads none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unread_keys: Vec<String>,
    /// The value of [`ACME_KEY`](crate::ACME_KEY), on a Gateway or a ListenerSet.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub acme: Option<String>,
}

impl Resource {
    pub fn new(created: Option<i64>, generation: i64, spec: Spec) -> Arc<Self> {
        Arc::new(Self { created, generation, spec, unread_keys: Vec::new(), acme: None })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Spec {
    Class(ClassSpec),
    Gateway(Box<GatewaySpec>),
    ListenerSet(ListenerSetSpec),
    /// All five kinds of route have this form, and each uses a part of it.
    Route(RouteSpec),
    Grant(GrantSpec),
    BackendTls(BackendTlsSpec),
    IngressClass(IngressClassSpec),
    Ingress(IngressSpec),
    RoutePolicy(Box<RoutePolicySpec>),
}
