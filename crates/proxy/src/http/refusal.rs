//! Why Loadline refuses or fails a request. Its response says why in a `Proxy-Status` header (RFC 9209).

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use hyper::StatusCode;
use loadline_http::{BadRequest, LocalResponse};
use loadline_members::{Moment, is_own_fault};

use super::certificate_fault::CertificateFault;
use crate::listener::{Listener, count};

/// A listener logs at most one failure in this time, and counts them all.
const LOG_EVERY: Duration = Duration::from_secs(1);
const GRPC_UNIMPLEMENTED: u8 = 12;
const GRPC_UNAVAILABLE: u8 = 14;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Refusal {
    BadRequest(BadRequest),
    BadTarget,
    BadBody,
    Misdirected,
    ClientSilent,
    NoRoute,
    BrokenFilter,
    BodyTooLarge,
    /// This and the next have the status that the rate limit asks for.
    TooFast(u16),
    TooManyAtOnce(u16),
    Forbidden,
    Unauthorized,
    MustSignIn,
    PasswordsBusy,
    AuthUnanswered,
    AuthBadStatus,
    AuthBadUrl,
    AuthNoRoute,
    AuthIsGuarded,
    NoBackend,
    InvalidBackend,
    NoMember,
    OutOfResources,
    ConnectRefused,
    ConnectUnroutable,
    ConnectTimeout,
    BadCertificate(CertificateFault),
    TlsFailed,
    MemberClosed,
    BadReply,
    MemberSilent,
    TryTimeout,
    RequestTimeout,
}

impl Refusal {
    pub fn of_connect(error: &io::Error) -> Self {
        match (error.kind(), error.get_ref().and_then(|cause| cause.downcast_ref())) {
            (_, Some(rustls::Error::InvalidCertificate(fault))) => Self::BadCertificate(CertificateFault::of(fault)),
            (_, Some(_)) => Self::TlsFailed,
            _ if is_own_fault(error) => Self::OutOfResources,
            (io::ErrorKind::ConnectionRefused, _) => Self::ConnectRefused,
            (io::ErrorKind::TimedOut, _) => Self::ConnectTimeout,
            (io::ErrorKind::HostUnreachable | io::ErrorKind::NetworkUnreachable, _) => Self::ConnectUnroutable,
            _ => Self::MemberClosed,
        }
    }

    /// Whether this can only come from a connection that was never set up.
    pub fn is_failed_connect(self) -> bool {
        matches!(
            self,
            Self::ConnectRefused
                | Self::ConnectUnroutable
                | Self::ConnectTimeout
                | Self::BadCertificate(_)
                | Self::TlsFailed
        )
    }

    /// The status, the error's name in RFC 9209, and an explanation for people.
    pub fn describe(self) -> (StatusCode, &'static str, &'static str) {
        let (bad_gateway, unavailable, timeout) =
            (StatusCode::BAD_GATEWAY, StatusCode::SERVICE_UNAVAILABLE, StatusCode::GATEWAY_TIMEOUT);
        let misconfigured = |why| (StatusCode::INTERNAL_SERVER_ERROR, "proxy_configuration_error", why);
        let denied = |status, why| (StatusCode::from_u16(status).unwrap_or(unavailable), "http_request_denied", why);
        let auth_failed = |why| (StatusCode::INTERNAL_SERVER_ERROR, "proxy_internal_error", why);
        match self {
            Self::BadRequest(bad) => (
                StatusCode::from_u16(bad.status()).unwrap_or(StatusCode::BAD_REQUEST),
                if bad == BadRequest::Connect { "http_request_denied" } else { "http_request_error" },
                bad.details(),
            ),
            Self::BadTarget => (StatusCode::BAD_REQUEST, "http_request_error", "its target or Host is malformed"),
            Self::BadBody => (StatusCode::BAD_REQUEST, "http_request_error", "its body is malformed or cut short"),
            Self::NoRoute => (StatusCode::NOT_FOUND, "destination_not_found", "no route matches the request"),
            Self::BrokenFilter => misconfigured("a filter of its route can't be applied"),
            Self::BodyTooLarge => denied(413, "its body is over the route's limit"),
            Self::TooFast(status) => denied(status, "the client is over the route's rate limit"),
            Self::TooManyAtOnce(status) => denied(status, "the client has too many requests under way"),
            Self::Forbidden => denied(403, "the route's access rules bar this request"),
            Self::Unauthorized => denied(401, "the route needs valid credentials"),
            Self::MustSignIn => denied(302, "the route needs the client to sign in"),
            Self::PasswordsBusy => (unavailable, "proxy_internal_error", "too many passwords wait to be checked"),
            Self::AuthUnanswered => auth_failed("the authentication server did not answer"),
            Self::AuthBadStatus => auth_failed("the authentication server's status is not 2xx, 401 or 403"),
            Self::AuthBadUrl => auth_failed("the request gives the authentication URL a malformed host or path"),
            Self::AuthNoRoute => misconfigured("no HTTP route of this listener takes the authentication URL"),
            Self::AuthIsGuarded => misconfigured(
                "the authentication URL's route needs authentication or a certificate, or trusts other proxies",
            ),
            Self::NoBackend => misconfigured("its route has no backend with a weight"),
            Self::InvalidBackend => misconfigured("its backend is invalid, and the route's status says why"),
            Self::Misdirected => {
                (StatusCode::MISDIRECTED_REQUEST, "http_request_denied", "this host needs a connection of its own")
            }
            Self::ClientSilent => (StatusCode::REQUEST_TIMEOUT, "http_request_error", "the request's body stalled"),
            Self::NoMember => (unavailable, "destination_unavailable", "no member is healthy and has a weight"),
            Self::OutOfResources => (unavailable, "connection_limit_reached", "the balancer is out of files or memory"),
            Self::ConnectRefused => (bad_gateway, "connection_refused", "the member refused the connection"),
            Self::ConnectUnroutable => (bad_gateway, "destination_ip_unroutable", "there is no route to the member"),
            Self::ConnectTimeout => {
                (timeout, "connection_timeout", "the member did not accept within the connect timeout")
            }
            Self::BadCertificate(fault) => (bad_gateway, "tls_certificate_error", fault.details()),
            Self::TlsFailed => (bad_gateway, "tls_protocol_error", "the TLS handshake with the member failed"),
            Self::MemberClosed => {
                (bad_gateway, "connection_terminated", "the member closed the connection before it answered")
            }
            Self::BadReply => {
                (bad_gateway, "http_protocol_error", "the member's answer is not valid HTTP, or its head is too large")
            }
            Self::MemberSilent => (timeout, "http_response_timeout", "the member was silent for the server timeout"),
            Self::TryTimeout => {
                (timeout, "http_response_timeout", "the member did not answer within the route's backend timeout")
            }
            Self::RequestTimeout => {
                (timeout, "http_response_timeout", "no answer came within the route's request timeout")
            }
        }
    }

    /// Counts the refusal, and logs it if it is a failure on the side of Loadline or a member.
    pub fn report(self, listener: &Listener, member: Option<SocketAddr>) {
        let (status, error, details) = self.describe();
        if self == Self::NoMember {
            count(&listener.counters.refused_for_no_member);
        }
        if status.is_server_error() && !matches!(self, Self::TooFast(_) | Self::TooManyAtOnce(_)) && may_warn(listener)
        {
            let member = member.map(tracing::field::display);
            tracing::warn!(listener = %listener.key, member, error, "answered {}: {details}", status.as_u16());
        }
    }

    /// Whether the refusal is what the route's configuration or its members' health calls for, and so no news.
    pub fn is_foreseen(self) -> bool {
        use Refusal::*;
        matches!(self, TooFast(_) | TooManyAtOnce(_) | BrokenFilter | NoBackend | InvalidBackend | NoMember)
    }

    /// Whether one of the route's guards has refused the request, or has failed to check it.
    pub fn is_by_guard(self) -> bool {
        use Refusal::*;
        matches!(self, BodyTooLarge | TooFast(_) | TooManyAtOnce(_) | Forbidden | Unauthorized | MustSignIn)
            || matches!(self, PasswordsBusy | AuthUnanswered | AuthBadStatus | AuthBadUrl | AuthNoRoute | AuthIsGuarded)
    }

    /// After a bad request, it is in doubt where the next one starts.
    pub fn ends_the_connection(self) -> bool {
        self.describe().0.is_client_error() && !matches!(self, Self::Misdirected | Self::NoRoute) && !self.is_by_guard()
    }

    pub fn response(self) -> LocalResponse {
        let (status, _, details) = self.describe();
        LocalResponse::text(status.as_u16(), format!("{status}: {details}\n"))
            .with_field("proxy-status", self.proxy_status())
    }

    /// The response for a client of gRPC, if Gateway API gives this refusal a gRPC status. It is only a head.
    pub fn grpc_response(self) -> Option<LocalResponse> {
        let code = match self {
            Self::NoRoute => GRPC_UNIMPLEMENTED,
            Self::NoBackend | Self::InvalidBackend | Self::NoMember => GRPC_UNAVAILABLE,
            _ => return None,
        };
        let mut response = LocalResponse::text(200, "");
        response.fields.set("content-type", &b"application/grpc"[..]);
        let response = response.with_field("grpc-status", code.to_string());
        Some(
            response
                .with_field("grpc-message", self.describe().2.into())
                .with_field("proxy-status", self.proxy_status()),
        )
    }

    fn proxy_status(self) -> String {
        let (_, error, details) = self.describe();
        format!("loadline; error={error}; details=\"{details}\"")
    }
}

/// Whether the listener may log a failure now. If so, it then stays quiet for a while.
pub(super) fn may_warn(listener: &Listener) -> bool {
    let now = Moment::now();
    (listener.quiet_until.get() <= now).then(|| listener.quiet_until.set(now + LOG_EVERY)).is_some()
}
