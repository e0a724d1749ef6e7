//! The fields of the five kinds of route.

use std::net::IpAddr;

use loadline_model::gateway::parse_duration;
use loadline_model::quoted;
use serde_json::Value;

use super::super::items;
use super::filters::{GRPC_FILTERS, HTTP_FILTERS, filters_fit_rule};
use super::rules::Rule::{self, Distinct, Other, Set};
use super::rules::{Breach, breach, distinct_sections, is_set};
use super::schema::*;
use super::values::*;
use crate::Kind;

const MAX_MATCHES: usize = 128;
const HTTP_AND_GRPC: &str = "HTTPRoute and GRPCRoute";

const PARENT: Schema = extended(PARENT_FIELDS, &[optional("sectionName", DNS_NAME), optional("port", PORT)])
    .with(&[Other(|parent| parent_is_among(parent, &[Kind::Gateway, Kind::ListenerSet]))]);
const ROUTE: &[Field] = &[
    optional("parentRefs", list(&PARENT, 0, 32).with(&[Other(distinct_sections)])),
    experimental("useDefaultGateways"),
];
const HOSTNAMES: Field = optional("hostnames", list(&HOSTNAME, 0, 16));
const NO_HOSTNAMES: Field = only_in("hostnames", "HTTPRoute, GRPCRoute and TLSRoute");
const RULES: &[Rule] = &[Distinct(&["name"]), Other(has_few_matches)];

pub(super) const HTTP_ROUTE: Schema =
    extended(ROUTE, &[HOSTNAMES, defaulted("rules", list(&HTTP_RULE, 1, 16).with(RULES), "[{}]")]);
pub(super) const GRPC_ROUTE: Schema =
    extended(ROUTE, &[HOSTNAMES, optional("rules", list(&GRPC_RULE, 0, 16).with(RULES))]);
pub(super) const TLS_ROUTE: Schema =
    extended(ROUTE, &[required("hostnames", list(&SERVER_NAME, 1, 1024)), required("rules", list(&PLAIN_RULE, 1, 1))]);
/// TCPRoute and UDPRoute have the same fields.
pub(super) const PORT_ROUTE: Schema = extended(ROUTE, &[NO_HOSTNAMES, required("rules", list(&PLAIN_RULE, 1, 1))]);
/// In `v1alpha2`, a route may have several rules, and a TLSRoute needs no hostname.
pub(super) const FIRST_TLS_ROUTE: Schema =
    extended(ROUTE, &[optional("hostnames", list(&HOSTNAME, 0, 1024)), FIRST_RULES]);
pub(super) const FIRST_PORT_ROUTE: Schema = extended(ROUTE, &[NO_HOSTNAMES, FIRST_RULES]);
const FIRST_RULES: Field = required("rules", list(&PLAIN_RULE, 1, 16));

const HTTP_RULE: Schema = object(&[
    optional("name", DNS_NAME),
    defaulted("matches", list(&HTTP_MATCH, 0, 64), "[{}]"),
    optional("filters", HTTP_FILTERS),
    optional("backendRefs", list(&backend(&[WEIGHT, optional("filters", HTTP_FILTERS)]), 0, 16)),
    optional("timeouts", TIMEOUTS),
    optional("retry", RETRY),
    experimental("sessionPersistence"),
])
.with(&[Other(filters_fit_rule)]);
const GRPC_RULE: Schema = object(&[
    optional("name", DNS_NAME),
    optional("matches", list(&GRPC_MATCH, 0, 64)),
    optional("filters", GRPC_FILTERS),
    optional("backendRefs", list(&backend(&[WEIGHT, optional("filters", GRPC_FILTERS)]), 0, 16)),
    only_in("timeouts", "HTTPRoute"),
    only_in("retry", "HTTPRoute"),
    experimental("sessionPersistence"),
]);
const PLAIN_RULE: Schema = object(&[
    optional("name", DNS_NAME),
    required("backendRefs", list(&backend(&[WEIGHT, only_in("filters", HTTP_AND_GRPC)]), 1, 16)),
    only_in("matches", HTTP_AND_GRPC),
    only_in("filters", HTTP_AND_GRPC),
    only_in("timeouts", "HTTPRoute"),
    only_in("retry", "HTTPRoute"),
]);

const WEIGHT: Field = defaulted("weight", number(0, 1_000_000), "1");
const SERVER_NAME: Schema = text(
    253,
    |name| is_hostname(name) && name.parse::<IpAddr>().is_err(),
    "a host name in lower case, such as example.com or *.example.com, and no IP address",
);
const TIMEOUTS: Schema = object(&[optional("request", DURATION), optional("backendRequest", DURATION)])
    .with(&[Other(timeouts_are_in_order)]);
const RETRY: Schema = object(&[
    optional("codes", list(&number(400, 599), 0, 200).with(&[Set])),
    optional("attempts", number(0, MAX_INTEGER)),
    optional("backoff", DURATION),
]);

const MATCH_TYPE: Field = defaulted("type", word(&["Exact", "RegularExpression"]), r#""Exact""#);
const NAMED: &[Field] = &[MATCH_TYPE, required("name", HEADER_NAME)];
const HEADERS: Schema = list(&extended(NAMED, &[required("value", filled(4096))]), 0, 16).with(&[Distinct(&["name"])]);
const QUERY: Schema = list(&extended(NAMED, &[required("value", filled(1024))]), 0, 16).with(&[Distinct(&["name"])]);
const PATH: Schema = object(&[
    defaulted("type", word(&["Exact", "PathPrefix", "RegularExpression"]), r#""PathPrefix""#),
    defaulted("value", any_text(1024), r#""/""#),
])
.with(&[Other(path_is_normal)]);
const HTTP_MATCH: Schema = object(&[
    defaulted("path", PATH, "{}"),
    optional("headers", HEADERS),
    optional("queryParams", QUERY),
    optional("method", word(&["GET", "HEAD", "POST", "PUT", "DELETE", "CONNECT", "OPTIONS", "TRACE", "PATCH"])),
]);
const GRPC_METHOD: Schema =
    object(&[MATCH_TYPE, optional("service", any_text(1024)), optional("method", any_text(1024))])
        .with(&[Other(grpc_method_is_named)]);
const GRPC_MATCH: Schema = object(&[
    optional("method", GRPC_METHOD),
    optional("headers", HEADERS),
    only_in("path", "HTTPRoute"),
    only_in("queryParams", "HTTPRoute"),
]);

fn has_few_matches(rules: &Value) -> Breach {
    let total: usize = items(rules).iter().map(|rule| items(&rule["matches"]).len()).sum();
    let problem = || format!("has {total} matches in all, but may have at most {MAX_MATCHES}; split the route");
    (total > MAX_MATCHES).then(|| (String::new(), problem()))
}

fn timeouts_are_in_order(timeouts: &Value) -> Breach {
    let limit = |field: &str| parse_duration(timeouts[field].as_str()?);
    let (request, backend) = (limit("request")?, limit("backendRequest")?);
    if request.is_zero() || backend <= request {
        return None;
    }
    breach(".backendRequest", "is longer than the timeout of the whole request; shorten it, or lengthen that")
}

fn path_is_normal(path: &Value) -> Breach {
    let value = path["value"].as_str().filter(|_| path["type"] != "RegularExpression")?;
    let is_escape = |rest: &str| rest.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
    let rule = if !value.starts_with('/') {
        "start with /"
    } else if value.contains("//") || value.split('/').any(|segment| segment == "." || segment == "..") {
        "have no segment that is empty, . or .."
    } else if value.contains("%2f") || value.contains("%2F") {
        "have no encoded slash"
    } else if !is_made_of(value, |character| "-/._~!$&'()*+,;=:@%".contains(character))
        || !value.split('%').skip(1).all(is_escape)
    {
        "have only letters, digits, any of -/._~!$&'()*+,;=:@ and escapes such as %20"
    } else {
        return None;
    };
    breach(".value", format!("is {}, but must {rule}", quoted(value)))
}

fn grpc_method_is_named(method: &Value) -> Breach {
    if !is_set(&method["service"]) && !is_set(&method["method"]) {
        return breach("", "must have a service, a method or both");
    }
    let is_name = |name: &str| {
        name.starts_with(|first: char| !first.is_ascii_digit()) && is_made_of(name, |character| character == '_')
    };
    let exact = |field: &str| method[field].as_str().filter(|_| method["type"] == "Exact");
    match (exact("service"), exact("method")) {
        (Some(service), _) if !service.strip_prefix('.').unwrap_or(service).split('.').all(is_name) => {
            breach(".service", format!("is {}, but must be a service's name, such as shop.v1.Cart", quoted(service)))
        }
        (_, Some(name)) if !is_name(name) => {
            breach(".method", format!("is {}, but must be a method's name, such as AddItem", quoted(name)))
        }
        _ => None,
    }
}
