//! Loadline's own answers. Each failure says why in a `Proxy-Status` header (RFC 9209).

use std::io;

use hyper::header::{self, HeaderName, HeaderValue};
use hyper::{Response, StatusCode};
use loadline_members::is_own_fault;

use super::body::Reply;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Refusal {
    Malformed(&'static str),
    Connect,
    ClientSilent,
    NoMember,
    OutOfResources,
    ConnectRefused,
    ConnectUnroutable,
    ConnectTimeout,
    BadCertificate,
    TlsFailed,
    MemberClosed,
    BadReply,
    MemberSilent,
}

impl Refusal {
    pub fn of_connect(error: &io::Error) -> Self {
        match (error.kind(), error.get_ref().and_then(|cause| cause.downcast_ref())) {
            (_, Some(rustls::Error::InvalidCertificate(_))) => Self::BadCertificate,
            (_, Some(_)) => Self::TlsFailed,
            _ if is_own_fault(error) => Self::OutOfResources,
            (io::ErrorKind::ConnectionRefused, _) => Self::ConnectRefused,
            (io::ErrorKind::TimedOut, _) => Self::ConnectTimeout,
            (io::ErrorKind::HostUnreachable | io::ErrorKind::NetworkUnreachable, _) => Self::ConnectUnroutable,
            _ => Self::MemberClosed,
        }
    }

    /// The status, RFC 9209's name for the error, and words for people.
    pub fn describe(self) -> (StatusCode, &'static str, &'static str) {
        let (bad_gateway, unavailable, timeout) =
            (StatusCode::BAD_GATEWAY, StatusCode::SERVICE_UNAVAILABLE, StatusCode::GATEWAY_TIMEOUT);
        match self {
            Self::Malformed(why) => (StatusCode::BAD_REQUEST, "http_request_error", why),
            Self::Connect => (StatusCode::NOT_IMPLEMENTED, "http_request_denied", "CONNECT is not served"),
            Self::ClientSilent => (StatusCode::REQUEST_TIMEOUT, "http_request_error", "the request's body stalled"),
            Self::NoMember => (unavailable, "destination_unavailable", "no member is healthy and has a weight"),
            Self::OutOfResources => (unavailable, "connection_limit_reached", "the balancer is out of files or memory"),
            Self::ConnectRefused => (bad_gateway, "connection_refused", "the member refused the connection"),
            Self::ConnectUnroutable => (bad_gateway, "destination_ip_unroutable", "there is no route to the member"),
            Self::ConnectTimeout => {
                (timeout, "connection_timeout", "the member did not accept within the connect timeout")
            }
            Self::BadCertificate => (bad_gateway, "tls_certificate_error", "the member's certificate did not verify"),
            Self::TlsFailed => (bad_gateway, "tls_protocol_error", "the TLS handshake with the member failed"),
            Self::MemberClosed => {
                (bad_gateway, "connection_terminated", "the member closed the connection before it answered")
            }
            Self::BadReply => (bad_gateway, "http_protocol_error", "the member's answer is not valid HTTP"),
            Self::MemberSilent => (timeout, "http_response_timeout", "the member was silent for the server timeout"),
        }
    }

    pub fn response(self) -> Response<Reply> {
        let (status, error, details) = self.describe();
        let mut response = own_response(status, format!("{status}: {details}\n"));
        let explanation = HeaderValue::try_from(format!("loadline; error={error}; details=\"{details}\""));
        response.headers_mut().extend(explanation.map(|value| (HeaderName::from_static("proxy-status"), value)));
        response
    }
}

pub(super) fn own_response(status: StatusCode, text: String) -> Response<Reply> {
    let mut response = Response::new(Reply::own(text));
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    response
}
