//! The fields of the filters of HTTPRoute and GRPCRoute.

use serde_json::Value;

use super::super::items;
use super::rules::Rule::{Distinct, Exclusive, Other, Set, Union};
use super::rules::{Breach, breach, first_clash, is_set};
use super::schema::*;
use super::values::*;

pub(super) const HTTP_FILTERS: Schema = list(&HTTP_FILTER, 0, 16).with(&[Other(filters_are_compatible)]);
pub(super) const GRPC_FILTERS: Schema = list(&GRPC_FILTER, 0, 16).with(&[Other(filters_are_compatible)]);

/// Each type of filter, with the field that configures it.
const TYPES: &[(&str, &str)] = &[
    ("RequestHeaderModifier", "requestHeaderModifier"),
    ("ResponseHeaderModifier", "responseHeaderModifier"),
    ("RequestMirror", "requestMirror"),
    ("ExtensionRef", "extensionRef"),
    ("RequestRedirect", "requestRedirect"),
    ("URLRewrite", "urlRewrite"),
    ("CORS", "cors"),
];
const GRPC_TYPES: &[&str] = &[TYPES[0].0, TYPES[1].0, TYPES[2].0, TYPES[3].0];
const HTTP_TYPES: &[&str] = &[TYPES[0].0, TYPES[1].0, TYPES[2].0, TYPES[3].0, TYPES[4].0, TYPES[5].0, TYPES[6].0];

const FILTER: &[Field] = &[
    optional("requestHeaderModifier", HEADER_MODIFIER),
    optional("responseHeaderModifier", HEADER_MODIFIER),
    optional("requestMirror", MIRROR),
    optional("extensionRef", LOCAL_REFERENCE),
];
const ONLY_HTTP_FIELDS: &[Field] = &[
    required("type", word(HTTP_TYPES)),
    optional("requestRedirect", REDIRECT),
    optional("urlRewrite", object(HOST_AND_PATH)),
    optional("cors", CORS),
    experimental("externalAuth"),
];
const ONLY_GRPC_FIELDS: &[Field] = &[
    required("type", word(GRPC_TYPES)),
    only_in("requestRedirect", "HTTPRoute"),
    only_in("urlRewrite", "HTTPRoute"),
    only_in("cors", "HTTPRoute"),
];
const HTTP_FILTER: Schema = extended(FILTER, ONLY_HTTP_FIELDS).with(&[Union(TYPES)]);
const GRPC_FILTER: Schema = extended(FILTER, ONLY_GRPC_FIELDS).with(&[Union(TYPES)]);

const HEADER: Schema = object(&[required("name", HEADER_NAME), required("value", filled(4096))]);
const HEADERS: Schema = list(&HEADER, 0, 16).with(&[Distinct(&["name"])]);
const HEADER_MODIFIER: Schema = object(&[
    optional("set", HEADERS),
    optional("add", HEADERS),
    optional("remove", list(&any_text(usize::MAX), 0, 16).with(&[Set])),
]);

const FRACTION: Schema =
    object(&[required("numerator", number(0, MAX_INTEGER)), defaulted("denominator", number(1, MAX_INTEGER), "100")])
        .with(&[Other(fraction_is_proper)]);
const MIRROR: Schema = object(&[
    required("backendRef", backend(&[])),
    optional("percent", number(0, 100)),
    optional("fraction", FRACTION),
])
.with(&[Exclusive("percent", "fraction")]);

const PATH_MODIFIER: Schema = object(&[
    required("type", word(&["ReplaceFullPath", "ReplacePrefixMatch"])),
    optional("replaceFullPath", any_text(1024)),
    optional("replacePrefixMatch", any_text(1024)),
])
.with(&[Union(&[("ReplaceFullPath", "replaceFullPath"), ("ReplacePrefixMatch", "replacePrefixMatch")])]);
const HOST_AND_PATH: &[Field] = &[optional("hostname", DNS_NAME), optional("path", PATH_MODIFIER)];
const REDIRECT: Schema = extended(
    HOST_AND_PATH,
    &[
        optional("scheme", word(&["http", "https"])),
        optional("port", PORT),
        optional("statusCode", ANY.with(&[Other(is_redirect_status)])),
    ],
);

const ORIGIN: Schema = text(253, is_origin, "* or an origin with no path, such as https://*.example.com:8443");
const METHOD: Schema = word(&["GET", "HEAD", "POST", "PUT", "DELETE", "CONNECT", "OPTIONS", "TRACE", "PATCH", "*"]);
const CORS: Schema = object(&[
    optional("allowOrigins", list(&ORIGIN, 0, 64).with(&[Set, Other(wildcard_is_alone)])),
    optional("allowMethods", list(&METHOD, 0, 9).with(&[Set, Other(wildcard_is_alone)])),
    optional("allowHeaders", list(&HEADER_NAME, 0, 64).with(&[Set, Other(wildcard_is_alone)])),
    optional("exposeHeaders", list(&HEADER_NAME, 0, 64).with(&[Set])),
    optional("allowCredentials", ANY),
    optional("maxAge", number(1, MAX_INTEGER)),
]);

fn filters_are_compatible(filters: &Value) -> Breach {
    let may_repeat = |filter: &Value| filter["type"] == "RequestMirror" || filter["type"] == "ExtensionRef";
    let changes_url = |filter: &Value| filter["type"] == "RequestRedirect" || filter["type"] == "URLRewrite";
    let (later, earlier) = first_clash(filters, |left, right| {
        (left["type"] == right["type"] && !may_repeat(left)) || (changes_url(left) && changes_url(right))
    })?;
    let (kind, other) = (filters[later]["type"].as_str()?, filters[earlier]["type"].as_str()?);
    breach(
        format!("[{later}].type"),
        format!("is {kind}, which can't follow another filter of type {other}; remove one"),
    )
}

/// Holds an HTTPRoute's filters against the rest of their rule.
pub(super) fn filters_fit_rule(rule: &Value) -> Breach {
    let redirect = items(&rule["filters"]).iter().position(|filter| filter["type"] == "RequestRedirect");
    if let Some(index) = redirect.filter(|_| is_set(&rule["backendRefs"])) {
        return breach(format!(".filters[{index}]"), "redirects, so its rule can't have backendRefs; remove one");
    }
    let replaces_prefix = |filter: &Value| {
        ["requestRedirect", "urlRewrite"].iter().any(|field| filter[field]["path"]["type"] == "ReplacePrefixMatch")
    };
    let mut filters = items(&rule["backendRefs"]).iter().chain([rule]).flat_map(|holder| items(&holder["filters"]));
    let has_one_prefix = matches!(items(&rule["matches"]), [only] if only["path"]["type"] == "PathPrefix");
    if has_one_prefix || !filters.any(replaces_prefix) {
        return None;
    }
    breach(".matches", "must be exactly one PathPrefix match, since a filter has ReplacePrefixMatch; split the rule")
}

fn fraction_is_proper(fraction: &Value) -> Breach {
    let (numerator, denominator) = (fraction["numerator"].as_i64()?, fraction["denominator"].as_i64()?);
    let problem = || format!("is {numerator}, but must be at most the denominator, {denominator}");
    (numerator > denominator).then(|| (".numerator".into(), problem()))
}

fn is_redirect_status(status: &Value) -> Breach {
    match status.as_i64() {
        Some(301..=303 | 307 | 308) => None,
        _ => breach("", format!("is {}, but must be one of 301, 302, 303, 307, 308", shown(status))),
    }
}

fn wildcard_is_alone(list: &Value) -> Breach {
    let index = items(list).iter().position(|item| item == "*").filter(|_| items(list).len() > 1)?;
    breach(format!("[{index}]"), "is *, which must be the only entry; remove it or the others")
}

fn is_origin(origin: &str) -> bool {
    let Some(authority) = origin.strip_prefix("https://").or(origin.strip_prefix("http://")) else {
        return origin == "*";
    };
    let (host, port) = authority.split_once(':').unwrap_or((authority, "0"));
    let is_label = |label: &str| !label.is_empty() && is_made_of(label, |character| character == '-');
    (host == "*" || host.strip_prefix("*.").unwrap_or(host).split('.').all(is_label))
        && (1..=5).contains(&port.len())
        && port.bytes().all(|byte| byte.is_ascii_digit())
}
