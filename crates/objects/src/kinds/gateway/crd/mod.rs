//! The checks and the defaults of the standard channel's definitions, for manifests, which meet no API server.

mod filters;
mod gateways;
mod policies;
mod routes;
mod rules;
mod schema;
mod values;

use loadline_model::Diagnostic;
pub(super) use schema::EXPERIMENTAL_CODE;
use serde_json::Value;
pub(crate) use values::{is_dns_name, is_hostname, is_token};

use crate::Kind;
use crate::fields::invalid;

/// The object as an API server would store it, or all that the server would refuse in it.
pub(super) fn admit(kind: Kind, object: &Value) -> Result<Value, Vec<Diagnostic>> {
    let is_first_version = object["apiVersion"] == super::V1_ALPHA2;
    let schema = match kind {
        Kind::GatewayClass => gateways::CLASS,
        Kind::Gateway => gateways::GATEWAY,
        Kind::ListenerSet => gateways::LISTENER_SET,
        Kind::HttpRoute => routes::HTTP_ROUTE,
        Kind::GrpcRoute => routes::GRPC_ROUTE,
        Kind::TlsRoute if is_first_version => routes::FIRST_TLS_ROUTE,
        Kind::TlsRoute => routes::TLS_ROUTE,
        Kind::TcpRoute | Kind::UdpRoute if is_first_version => routes::FIRST_PORT_ROUTE,
        Kind::TcpRoute | Kind::UdpRoute => routes::PORT_ROUTE,
        Kind::ReferenceGrant => policies::GRANT,
        Kind::BackendTlsPolicy => policies::BACKEND_TLS,
        _ => schema::ANY,
    };
    let (mut object, mut faults) = (object.clone(), Vec::new());
    match object.get_mut("spec").filter(|spec| !spec.is_null()) {
        Some(spec) => schema.apply("spec", spec, &mut faults),
        None => faults.push(*invalid("spec", "is missing")),
    }
    if faults.is_empty() { Ok(object) } else { Err(faults) }
}
