//! The forms of names, numbers and references that the kinds share.

use loadline_model::gateway::{self, parse_duration};
use loadline_model::quoted;
use serde_json::Value;

use super::super::{meant_kind, resembles_own_group};
use super::rules::{Breach, Rule, breach, is_set};
use super::schema::{Field, Schema, defaulted, extended, map, number, object, optional, required, text};
use crate::Kind;

pub(super) const MAX_INTEGER: i64 = i32::MAX as i64;
pub(super) const OWN_GROUP: &str = r#""gateway.networking.k8s.io""#;
pub(super) const CORE_GROUP: &str = r#""""#;

pub(super) const PORT: Schema = number(1, 65_535);
pub(super) const NAME: Schema = filled(253);
pub(super) const NAMESPACE: Schema = text(63, is_dns_label, "lower-case letters, digits and inner hyphens");
pub(super) const DNS_NAME: Schema = text(253, is_dns_name, "lower-case letters, digits, and inner hyphens and dots");
pub(super) const HOSTNAME: Schema =
    text(253, is_hostname, "a host name in lower case with no port, such as example.com or *.example.com");
pub(super) const GROUP: Schema =
    text(253, |group| group.is_empty() || is_dns_name(group), "an API group with no version, or empty");
pub(super) const KIND: Schema = text(63, is_kind, "a kind, such as Service");
pub(super) const HEADER_NAME: Schema = text(256, is_token, "letters, digits and any of !#$%&'*+-.^_`|~");
pub(super) const DURATION: Schema =
    text(28, |duration| parse_duration(duration).is_some(), "a duration in whole numbers, such as 500ms or 1m30s");
pub(super) const OPTIONS: Schema = map(&any_text(usize::MAX), &any_text(4096), 16);

/// A reference within one namespace, to an object of any kind.
pub(super) const LOCAL_FIELDS: &[Field] = &[required("group", GROUP), required("kind", KIND), required("name", NAME)];
pub(super) const LOCAL_REFERENCE: Schema = object(LOCAL_FIELDS);
pub(super) const PARENT_FIELDS: &[Field] = &[
    defaulted("group", GROUP, OWN_GROUP),
    defaulted("kind", KIND, r#""Gateway""#),
    required("name", NAME),
    optional("namespace", NAMESPACE),
];

const BACKEND_FIELDS: &[Field] = &[
    defaulted("group", GROUP, CORE_GROUP),
    defaulted("kind", KIND, r#""Service""#),
    required("name", NAME),
    optional("namespace", NAMESPACE),
    optional("port", PORT),
];

/// A reference to a backend, with some further fields.
pub(super) const fn backend(further: &'static [Field]) -> Schema {
    extended(BACKEND_FIELDS, further).with(&[Rule::Other(service_has_port)])
}

pub(super) const fn any_text(max: usize) -> Schema {
    text(max, |_| true, "text")
}

pub(super) const fn filled(max: usize) -> Schema {
    text(max, |text| !text.is_empty(), "at least one character long")
}

/// Whether `text` is letters and digits, with any of `inner` between them.
pub(super) fn is_word(text: &str, inner: &[char]) -> bool {
    !text.is_empty() && text.trim_matches(inner) == text && is_made_of(text, |character| inner.contains(&character))
}

/// Whether `text` has only letters, digits and the characters that `is_allowed` accepts.
pub(super) fn is_made_of(text: &str, is_allowed: impl Fn(char) -> bool) -> bool {
    text.chars().all(|character| character.is_ascii_alphanumeric() || is_allowed(character))
}

fn is_dns_label(text: &str) -> bool {
    is_word(text, &['-']) && !text.contains(|character: char| character.is_ascii_uppercase())
}

pub(crate) fn is_dns_name(text: &str) -> bool {
    text.split('.').all(is_dns_label)
}

pub(crate) fn is_hostname(text: &str) -> bool {
    is_dns_name(text.strip_prefix("*.").unwrap_or(text))
}

fn is_kind(text: &str) -> bool {
    is_word(text, &['-']) && text.starts_with(|first: char| first.is_ascii_alphabetic())
}

pub(crate) fn is_token(text: &str) -> bool {
    !text.is_empty() && is_made_of(text, |character| "!#$%&'*+-.^_`|~".contains(character))
}

/// Whether `text` is a domain, a slash, and a rest that `fits` accepts.
pub(super) fn has_domain(text: &str, fits: fn(&str) -> bool) -> bool {
    text.split_once('/').is_some_and(|(domain, rest)| domain.len() < 253 && is_dns_name(domain) && fits(rest))
}

pub(super) fn is_domain_and_path(text: &str) -> bool {
    has_domain(text, |path| !path.is_empty() && is_made_of(path, |character| "/-._~%!$&'()*+,;=:".contains(character)))
}

/// Whether `text` is a label's value, or its key without the domain.
pub(super) fn is_label_text(text: &str) -> bool {
    text.len() <= 63 && is_word(text, &['-', '_', '.'])
}

/// Refuses a parent that is meant to be one of `kinds`, and is misspelt. An API server would store it, but no
/// controller would ever report on it.
pub(super) fn parent_is_among(parent: &Value, kinds: &[Kind]) -> Breach {
    let (group, kind) = (parent["group"].as_str()?, parent["kind"].as_str()?);
    let meant = meant_kind(kind).filter(|meant| kinds.contains(meant));
    if group != gateway::GROUP {
        let problem = format!("is {}, but must be {}; leave it out", quoted(group), gateway::GROUP);
        return meant.filter(|_| resembles_own_group(group)).and_then(|_| breach(".group", problem));
    }
    let wanted: Vec<&str> = meant.as_ref().map_or(kinds, std::slice::from_ref).iter().map(|kind| kind.name()).collect();
    let problem = format!("is {}, but must be {} in the group {group}", quoted(kind), wanted.join(" or "));
    breach(".kind", problem).filter(|_| !wanted.contains(&kind))
}

fn service_has_port(backend: &Value) -> Breach {
    if backend["group"] != "" || backend["kind"] != "Service" || is_set(&backend["port"]) {
        return None;
    }
    breach(".port", "is missing; give the number of one of the Service's ports")
}
