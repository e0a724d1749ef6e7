//! The filters that decide who a client is, and whether its request may pass.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Allow, Private, Template};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TrustedProxies {
    pub proxies: Allow,
    /// The header that lists the client and the proxies on its way, in lower case. The client is its last entry that
    /// is no trusted proxy.
    pub header: String,
    /// X-Forwarded-Proto, -Host and -Port are believed too, and not only the client's address.
    pub believes_scheme: bool,
}

impl TrustedProxies {
    pub fn new(proxies: Allow) -> Self {
        Self { proxies, header: "x-forwarded-for".into(), believes_scheme: true }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Identity {
    /// The peer's address is appended to a trusted proxy's X-Forwarded-For. Otherwise the client's replaces it.
    pub appends_forwarded_for: bool,
    /// Headers with an underscore in their name are passed on.
    pub keeps_underscores: bool,
}

/// What a route asks of the client's certificate. The member is told of it in the `ssl-client-` headers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ClientCertificateRule {
    pub check: CertificateCheck,
    /// The most intermediate CAs that a valid chain may have.
    pub depth: u8,
    pub passes_certificate: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum CertificateCheck {
    /// A request over TLS without a valid certificate gets 400, and one without TLS too.
    #[default]
    Required,
    /// A client may show no certificate, but an invalid one gets 400.
    Optional,
    /// Any certificate passes, and the member is told whether it is valid.
    Reported,
}

/// Limits for each client address, on each machine.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RateLimit {
    /// Routes with the same zone share their counts, on every listener and across edits.
    pub zone: u64,
    /// A request must pass each of these.
    pub rates: Vec<Rate>,
    /// The most requests that a client may have under way.
    pub at_once: Option<u32>,
    /// Clients that are not limited.
    pub exempt: Option<Allow>,
    pub status: u16,
}

/// `requests` in each `seconds`, and `burst` more at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Rate {
    pub requests: u32,
    pub seconds: u32,
    pub burst: u32,
}

impl Rate {
    pub fn new(requests: u32, seconds: u32, burst: u32) -> Self {
        Self { requests, seconds, burst }
    }
}

/// Checks that are made in this order. All that are set must pass, or with `any_suffices` one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct AccessRule {
    /// Other clients get 403.
    pub clients: Option<Allow>,
    pub basic: Option<Arc<BasicAuth>>,
    pub external: Option<ExternalAuth>,
    pub any_suffices: bool,
}

/// The member doesn't get the Authorization header.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct BasicAuth {
    pub realm: String,
    /// Each user's name and password hash as in an htpasswd file, sorted by name.
    pub users: Vec<(String, Private)>,
}

/// Asks another server whether the request may pass, as nginx's `auth_request` does.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ExternalAuth {
    /// An index into the listener's groups. With `None`, the listener's own routes take the question, by `host` and
    /// `target`, as if it had come over TLS.
    pub group: Option<usize>,
    pub host: Template,
    /// The path and the query.
    pub target: Template,
    /// `None` means GET.
    pub method: Option<String>,
    /// Further headers for the question, each by its name in lower case.
    pub request_headers: Vec<(String, Template)>,
    /// Where to send a client that the server answers with 401. The URL to return to is part of it.
    pub signin: Option<Template>,
    /// The headers that are copied from the answer to the request, in lower case. The client's own never pass.
    pub response_headers: Vec<String>,
    /// The answer's Set-Cookie reaches the client with an error response too.
    pub always_sets_cookie: bool,
}
