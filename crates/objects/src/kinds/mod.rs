//! The table of kinds. A new kind needs a module with a `ROW`, and a line here.

mod address_pool;
mod addresses;
mod bgp_peer;
mod certificate_policy;
mod config_map;
pub mod endpoint_slice;
pub mod gateway;
pub(crate) mod ingress;
pub mod installation;
pub mod ledger;
pub mod load_balancer;
mod namespace;
pub mod node;
mod opaque_secret;
mod plan;
mod private_link;
mod project;
pub(crate) mod route_policy;
pub mod secret;
mod security_group;
pub mod service;
mod shared_balancer;
mod tls_policy;

use serde::{Deserialize, Serialize};

use crate::row::Row;

macro_rules! kinds {
    ($($(#[$attribute:meta])* $kind:ident => $row:path,)*) => {
        /// A kind of object, or one use of a kind that has several. A state folder stores the variants' names.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        #[non_exhaustive]
        pub enum Kind {
            $($(#[$attribute])* $kind,)*
        }

        impl Kind {
            pub const ALL: &[Self] = &[$(Self::$kind,)*];

            pub(crate) fn row(self) -> &'static Row {
                match self {
                    $(Self::$kind => &$row,)*
                }
            }
        }
    };
}

kinds! {
    Service => service::ROW,
    EndpointSlice => endpoint_slice::ROW,
    Node => node::ROW,
    AddressPool => address_pool::ROW,
    SecurityGroup => security_group::ROW,
    Plan => plan::ROW,
    Secret => secret::ROW,
    LoadBalancer => load_balancer::ROW,
    Project => project::ROW,
    TlsPolicy => tls_policy::ROW,
    PrivateLink => private_link::ROW,
    SharedBalancer => shared_balancer::ROW,
    Addresses => addresses::ROW,
    Namespace => namespace::ROW,
    BgpPeer => bgp_peer::ROW,
    Password => secret::PASSWORD_ROW,
    Balancer => ledger::BALANCER_ROW,
    AddressClaim => ledger::CLAIM_ROW,
    VaultEntry => installation::VAULT_ROW,
    Machine => installation::MACHINE_ROW,
    PeerSecret => installation::PEER_SECRET_ROW,
    ConfigMap => config_map::ROW,
    GatewayClass => gateway::CLASS_ROW,
    Gateway => gateway::GATEWAY_ROW,
    ListenerSet => gateway::LISTENER_SET_ROW,
    #[serde(rename = "HTTPRoute")] HttpRoute => gateway::HTTP_ROUTE_ROW,
    #[serde(rename = "GRPCRoute")] GrpcRoute => gateway::GRPC_ROUTE_ROW,
    #[serde(rename = "TLSRoute")] TlsRoute => gateway::TLS_ROUTE_ROW,
    #[serde(rename = "TCPRoute")] TcpRoute => gateway::TCP_ROUTE_ROW,
    #[serde(rename = "UDPRoute")] UdpRoute => gateway::UDP_ROUTE_ROW,
    ReferenceGrant => gateway::GRANT_ROW,
    #[serde(rename = "BackendTLSPolicy")] BackendTlsPolicy => gateway::BACKEND_TLS_ROW,
    IngressClass => ingress::CLASS_ROW,
    Ingress => ingress::ROW,
    RoutePolicy => route_policy::ROW,
    OpaqueSecret => opaque_secret::ROW,
    CertificatePolicy => certificate_policy::ROW,
}
