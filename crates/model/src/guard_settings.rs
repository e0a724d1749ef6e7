//! Guards as a user asks for them. A Service's keys, an Ingress's annotations and a RoutePolicy all come to this form,
//! and the planner turns it into filters. The ledger stores it, so a field keeps its name.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::HeaderEdits;

/// Guards and headers for the routes of Gateway API that it targets.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RoutePolicySpec {
    pub targets: Vec<crate::gateway::TargetRef>,
    pub guards: GuardSettings,
    pub request_headers: HeaderEdits,
    pub response_headers: HeaderEdits,
    /// Why the object can't be read. It then has only its targets, and an entry in `allow` that is no address.
    #[serde(default)]
    pub faults: Vec<crate::Diagnostic>,
}

/// Values are as the user wrote them. One that can't be read makes its routes answer 503.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct GuardSettings {
    /// Addresses or CIDRs of proxies whose X-Forwarded-For and X-Forwarded-Proto name the client.
    #[serde(skip_serializing_if = "crate::is_default")]
    pub trusted_proxies: Vec<String>,
    /// Addresses or CIDRs. If there are any, other clients get 403.
    #[serde(skip_serializing_if = "crate::is_default")]
    pub allow: Vec<String>,
    /// Addresses or CIDRs of clients that get 403, even if `allow` has them.
    #[serde(skip_serializing_if = "crate::is_default")]
    pub deny: Vec<String>,
    #[serde(skip_serializing_if = "crate::is_default")]
    pub basic_auth: Option<BasicAuthSettings>,
    #[serde(skip_serializing_if = "crate::is_default")]
    pub external_auth: Option<ExternalAuthSettings>,
    /// A request passes if its address, its password or the external server admits it, and needs no more.
    #[serde(skip_serializing_if = "crate::is_default")]
    pub satisfy_any: bool,
    #[serde(skip_serializing_if = "crate::is_default")]
    pub rate_limit: Option<RateLimitSettings>,
    /// The most bytes that a request's body may have. A larger one gets 413.
    #[serde(skip_serializing_if = "crate::is_default")]
    pub body_limit: Option<u64>,
}

/// Asks for a user's name and password.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct BasicAuthSettings {
    /// An Opaque Secret that has an htpasswd file under the key `auth`.
    pub secret: String,
    /// The Secret instead has a key for each user, with that user's password hash.
    pub key_for_each_user: bool,
    /// The text that a browser shows with its prompt.
    pub realm: String,
}

/// Asks another server about each request. A 2xx lets the request pass.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct ExternalAuthSettings {
    /// The URL to ask. It may have variables such as `$host`.
    pub url: String,
    /// The method to ask with. The default is GET.
    pub method: Option<String>,
    /// Further headers to ask with. Their values may have variables.
    pub request_headers: std::collections::BTreeMap<String, String>,
    /// The URL that a client is sent to after a 401.
    pub signin_url: Option<String>,
    /// The query parameter of `signinUrl` that gets the original URL. The default is `rd`.
    pub signin_parameter: Option<String>,
    /// The headers to copy from the answer to the request.
    pub response_headers: Vec<String>,
    /// Passes the answer's Set-Cookie on with error responses too.
    pub always_set_cookie: bool,
}

/// Limits for each client address, on each machine.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct RateLimitSettings {
    pub per_second: Option<u32>,
    pub per_minute: Option<u32>,
    /// A client may send this many times its limit at once. The default is 5.
    pub burst_multiplier: Option<u32>,
    /// The most requests that a client may have under way.
    pub at_once: Option<u32>,
    /// Addresses or CIDRs of clients that are not limited.
    pub exempt: Vec<String>,
    /// The status for a request beyond a limit. The default is 429.
    pub status: Option<u16>,
}
