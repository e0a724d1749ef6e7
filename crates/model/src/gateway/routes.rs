//! HTTPRoute, GRPCRoute, TLSRoute, TCPRoute and UDPRoute.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{ParentRef, Reference};
use crate::{Cors, HeaderModifier, Pattern};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct RouteSpec {
    #[serde(default)]
    pub parent_refs: Vec<ParentRef>,
    #[serde(default)]
    pub hostnames: Vec<String>,
    #[serde(default)]
    pub rules: Vec<RouteRule>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct RouteRule {
    pub name: Option<String>,
    pub matches: Vec<RuleMatch>,
    pub filters: Vec<RuleFilter>,
    pub backend_refs: Vec<BackendRef>,
    pub timeouts: Option<Timeouts>,
    pub retry: Option<Retry>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct RuleMatch {
    pub path: Option<PathCondition>,
    pub headers: Vec<NamedCondition>,
    pub query_params: Vec<NamedCondition>,
    pub method: Option<MethodCondition>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PathCondition {
    /// `None` means `PathPrefix`.
    #[serde(rename = "type")]
    pub kind: Option<String>,
    /// `None` means `/`. The text is compiled only if `kind` says that it is a pattern.
    pub value: Option<Pattern>,
}

/// A condition on a header or on a query parameter.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct NamedCondition {
    /// `None` means `Exact`.
    #[serde(rename = "type")]
    pub kind: Option<String>,
    pub name: String,
    /// The text is compiled only if `kind` says that it is a pattern.
    pub value: Pattern,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged, expecting = "an HTTP method, or for gRPC only the fields type, service and method")]
#[non_exhaustive]
pub enum MethodCondition {
    Http(String),
    Grpc(GrpcMethod),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct GrpcMethod {
    /// `None` means `Exact`.
    #[serde(rename = "type")]
    pub kind: Option<String>,
    pub service: Option<String>,
    pub method: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct BackendRef {
    #[serde(default)]
    pub group: String,
    /// `None` means `Service`.
    pub kind: Option<String>,
    pub name: String,
    pub namespace: Option<String>,
    pub port: Option<u16>,
    /// `None` means 1.
    pub weight: Option<u32>,
    #[serde(default)]
    pub filters: Vec<RuleFilter>,
}

/// One filter. Its `kind` says which of the other fields is set.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct RuleFilter {
    #[serde(rename = "type")]
    pub kind: String,
    pub request_header_modifier: Option<Arc<HeaderModifier>>,
    pub response_header_modifier: Option<Arc<HeaderModifier>>,
    pub request_mirror: Option<Box<RequestMirror>>,
    pub request_redirect: Option<Box<RequestRedirect>>,
    pub url_rewrite: Option<Box<UrlRewrite>>,
    pub cors: Option<Arc<Cors>>,
    pub extension_ref: Option<Box<Reference>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct RequestMirror {
    pub backend_ref: BackendRef,
    pub percent: Option<u32>,
    pub fraction: Option<Fraction>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Fraction {
    pub numerator: u32,
    /// `None` means 100.
    pub denominator: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct RequestRedirect {
    pub scheme: Option<String>,
    pub hostname: Option<String>,
    pub path: Option<PathModifier>,
    pub port: Option<u16>,
    /// `None` means 302.
    pub status_code: Option<u16>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct UrlRewrite {
    pub hostname: Option<String>,
    pub path: Option<PathModifier>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct PathModifier {
    #[serde(rename = "type")]
    pub kind: String,
    pub replace_full_path: Option<String>,
    pub replace_prefix_match: Option<String>,
}

/// Each limit is in the form that [`parse_duration`] reads.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Timeouts {
    pub request: Option<String>,
    pub backend_request: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Retry {
    #[serde(default)]
    pub codes: Vec<u16>,
    /// `None` means 1.
    pub attempts: Option<u32>,
    pub backoff: Option<String>,
}

/// Reads a duration such as `1h30m` or `500ms`: one to four numbers of up to five digits, each with its unit.
pub fn parse_duration(text: &str) -> Option<std::time::Duration> {
    let (mut rest, mut millis) = (text, 0);
    for _ in 0..4 {
        let digits = rest.find(|character: char| !character.is_ascii_digit()).filter(|digits| *digits <= 5)?;
        let (number, tail) = rest.split_at(digits);
        let units = [("ms", 1), ("s", 1000), ("m", 60_000), ("h", 3_600_000)];
        let (tail, unit) = units.into_iter().find_map(|(name, unit)| Some((tail.strip_prefix(name)?, unit)))?;
        (rest, millis) = (tail, millis + number.parse::<u64>().ok()? * unit);
        if rest.is_empty() {
            return Some(std::time::Duration::from_millis(millis));
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_has_whole_numbers_with_units() {
        let millis = |text| parse_duration(text).map(|duration| duration.as_millis());
        assert_eq!(["0s", "500ms", "1h2m3s4ms"].map(millis), [Some(0), Some(500), Some(3_723_004)]);
        assert_eq!(["", "5", "1.5s", "s", "1d", "100000s", "1s1s1s1s1s"].map(millis), [None; 7]);
    }
}
