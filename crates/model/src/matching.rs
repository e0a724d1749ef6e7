//! The conditions that a route sets for a request or a connection.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Pattern;

/// Conditions that must all hold.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Match {
    /// The server name of the client's TLS handshake.
    pub sni: Option<HostMatch>,
    pub host: Option<HostMatch>,
    pub path: Option<PathMatch>,
    pub method: Option<String>,
    /// Each name is in lower case.
    pub headers: Vec<(String, ValueMatch)>,
    pub query: Vec<(String, ValueMatch)>,
    pub cookies: Vec<(String, ValueMatch)>,
}

/// A host name in lower case, with no final dot.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum HostMatch {
    Exact(String),
    /// Matches one label in front of this name, as `*.` does in a certificate.
    OneLabelBelow(String),
    /// Matches one or more labels in front of this name, as `*.` does in Gateway API.
    Below(String),
}

/// A condition on a path in its normal form.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum PathMatch {
    /// Compares bytes, so `/api` also matches `/apiary`.
    PlainPrefix(String),
    /// Compares whole segments, so `/api` matches `/api` and `/api/v1`. A final slash makes no difference.
    SegmentPrefix(String),
    Exact(String),
    Pattern(Pattern),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum ValueMatch {
    Exact(String),
    Pattern(Pattern),
}

impl HostMatch {
    /// Reads a name, in which `*.` at the start stands for one label.
    pub fn of(pattern: &str) -> Self {
        let pattern = pattern.to_ascii_lowercase();
        match pattern.strip_prefix("*.") {
            Some(parent) => Self::OneLabelBelow(parent.into()),
            None => Self::Exact(pattern),
        }
    }

    /// Reads a name, in which `*.` at the start stands for one or more labels.
    pub fn at_any_depth(pattern: &str) -> Self {
        match Self::of(pattern) {
            Self::OneLabelBelow(parent) => Self::Below(parent),
            exact => exact,
        }
    }
}

impl fmt::Display for HostMatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exact(name) => f.write_str(name),
            Self::OneLabelBelow(parent) | Self::Below(parent) => write!(f, "*.{parent}"),
        }
    }
}

impl fmt::Display for PathMatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::PlainPrefix(prefix) => write!(f, "path {prefix}"),
            Self::SegmentPrefix(prefix) => write!(f, "path under {prefix}"),
            Self::Exact(path) => write!(f, "path exactly {path}"),
            Self::Pattern(pattern) => write!(f, "path like {}", pattern.as_str()),
        }
    }
}

impl fmt::Display for ValueMatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exact(value) => write!(f, "is {value}"),
            Self::Pattern(pattern) => write!(f, "like {}", pattern.as_str()),
        }
    }
}

impl fmt::Display for Match {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut conditions: Vec<String> = Vec::new();
        conditions.extend(self.sni.iter().map(|name| format!("sni {name}")));
        conditions.extend(self.host.iter().map(|name| format!("host {name}")));
        conditions.extend(self.path.iter().map(PathMatch::to_string));
        conditions.extend(self.method.iter().map(|method| format!("method {method}")));
        conditions.extend(self.headers.iter().map(|(name, value)| format!("header {name} {value}")));
        conditions.extend(self.query.iter().map(|(name, value)| format!("query {name} {value}")));
        conditions.extend(self.cookies.iter().map(|(name, value)| format!("cookie {name} {value}")));
        f.write_str(&conditions.join(" and "))
    }
}
