//! What a route does to its HTTP requests and responses. The `loadline-http` crate applies these.
//!
//! Filters that come from keys are stored in the ledger, so a variant or a field keeps its name.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{
    AccessRule, AffinityCookie, ClientCertificateRule, ErrorPages, FixedCors, Forwarded, Identity, Intent,
    PatternRewrite, RateLimit, ReplaceLocation, RequireHttps, Respond, StickyCookie, Template, TrustedProxies,
};

/// The start of the keys under which [`Intent::remembered`] holds each port's filters, as JSON.
const KEY_PREFIX: &str = "filters/";

/// A request passes a route's filters in order, and its response passes them in reverse.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum Filter {
    /// Sends clients without TLS to HTTPS on this port.
    RedirectToHttps(u16),
    /// Tells the member about the client, in the X-Forwarded headers.
    Forwarded(Forwarded),
    /// Keeps each client with one member.
    Sticky(StickyCookie),
    RequestHeaders(HeaderEdits),
    ResponseHeaders(HeaderEdits),
    /// Gives the member the path in the form that routes were matched by, so that it can't read another path in it.
    NormalPath,
    ModifyRequestHeaders(Arc<HeaderModifier>),
    ModifyResponseHeaders(Arc<HeaderModifier>),
    Redirect(Arc<Redirect>),
    Rewrite(Arc<Rewrite>),
    Cors(Arc<Cors>),
    /// The proxy applies this one itself, since it sends a request.
    Mirror(Mirror),
    /// Believes these proxies' X-Forwarded headers. Later filters then see the client that those name, and its scheme.
    TrustedProxies(Arc<TrustedProxies>),
    /// Tells the member about the client as ingress-nginx does, and removes whatever the client itself claims.
    Identity(Identity),
    ClientCertificate(ClientCertificateRule),
    /// Answers 413 to a request whose body has more bytes than this. The proxy applies this and the next three.
    BodyLimit(u64),
    RateLimit(Arc<RateLimit>),
    Access(Arc<AccessRule>),
    ErrorPages(Arc<ErrorPages>),
    Respond(Arc<Respond>),
    /// Sends clients whose scheme is not HTTPS there, as ingress-nginx does.
    RequireHttps(RequireHttps),
    PatternRewrite(Arc<PatternRewrite>),
    /// Sets headers of the request, each by its name in lower case. A value that turns out empty removes its header.
    RequestTemplates(Arc<Vec<(String, Template)>>),
    /// Sets headers of the response if the client's connection has TLS, whatever a trusted proxy says.
    HttpsResponseHeaders(Arc<HeaderEdits>),
    FixedCors(Arc<FixedCors>),
    ReplaceLocation(Arc<ReplaceLocation>),
    AffinityCookie(Arc<AffinityCookie>),
    /// Chooses the member by a consistent hash of this text.
    HashBy(Arc<Template>),
    /// Replaces filters that can't be read. One of them may restrict access, so every request is refused.
    Unreadable,
}

/// Maps header names, in lower case, to the value to set. `None` removes the header.
pub type HeaderEdits = BTreeMap<String, Option<String>>;

/// Header edits in Gateway API's form. Names may be in any case.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct HeaderModifier {
    pub set: Vec<Header>,
    /// Each of these values is added to those that its header has.
    pub add: Vec<Header>,
    pub remove: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Header {
    pub name: String,
    pub value: String,
}

/// Answers with a redirect. A part that is `None` stays as the request has it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Redirect {
    pub status: u16,
    /// This is `http` or `https`.
    pub scheme: Option<String>,
    pub host: Option<String>,
    /// `None` means the usual port of `scheme` if that is set, and otherwise the listener's port.
    pub port: Option<u16>,
    pub path: Option<PathChange>,
}

/// Changes the Host and the path that the member gets.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Rewrite {
    pub host: Option<String>,
    pub path: Option<PathChange>,
}

/// A change to a path. The query stays.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum PathChange {
    Whole(String),
    /// Replaces the segments that the route's prefix `from` has matched.
    Prefix {
        from: String,
        to: String,
    },
}

/// Answers browsers' preflight requests, and tells them which other origins may read a response.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct Cors {
    pub allow_origins: Vec<String>,
    pub allow_credentials: bool,
    pub allow_methods: Vec<String>,
    pub allow_headers: Vec<String>,
    pub expose_headers: Vec<String>,
    /// How many seconds a browser may keep the answer to a preflight request. `None` means 5.
    pub max_age: Option<u32>,
}

/// Sends a copy of `numerator` in `denominator` requests to a group of the listener, and drops the responses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Mirror {
    pub group: usize,
    pub numerator: u32,
    pub denominator: u32,
}

impl Mirror {
    pub fn new(group: usize, numerator: u32, denominator: u32) -> Self {
        Self { group, numerator, denominator }
    }
}

impl Intent {
    /// The filters that keys ask for on a TCP port, beyond those that the listener's own fields describe.
    pub fn filters(&self, port: u16) -> Vec<Filter> {
        let Some(json) = self.remembered.get(&format!("{KEY_PREFIX}{port}")) else { return Vec::new() };
        serde_json::from_str(json).unwrap_or_else(|_| vec![Filter::Unreadable])
    }

    pub fn set_filters(&mut self, port: u16, filters: &[Filter]) {
        let key = format!("{KEY_PREFIX}{port}");
        match filters {
            [] => self.remembered.remove(&key),
            _ => self.remembered.insert(key, serde_json::json!(filters).to_string()),
        };
    }

    pub(crate) fn has_filters(&self) -> bool {
        self.remembered.keys().any(|key| key.starts_with(KEY_PREFIX))
    }
}
