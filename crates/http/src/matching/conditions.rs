//! The conditions of a match, one by one.

use loadline_model::{HostMatch, Match, PathMatch, ValueMatch};

use super::input::NormalInput;
use super::names;
use super::path_test::PathTest;
use crate::percent;

#[derive(Clone, Copy)]
pub(super) enum Condition<'a> {
    Sni(&'a HostMatch),
    Host(&'a HostMatch),
    Path(&'a PathMatch),
    Method(&'a str),
    Header(&'a str, &'a ValueMatch),
    Query(&'a str, &'a ValueMatch),
    Cookie(&'a str, &'a ValueMatch),
}

impl<'a> Condition<'a> {
    pub fn all(conditions: &'a Match) -> impl Iterator<Item = Self> {
        let name = conditions.host.as_ref().map(Self::Host).or(conditions.sni.as_ref().map(Self::Sni));
        name.into_iter().chain(conditions.path.as_ref().map(Self::Path)).chain(Self::unindexed(conditions))
    }

    /// The conditions that the index leaves open. It settles the path, and the host or else the server name.
    pub fn unindexed(conditions: &'a Match) -> impl Iterator<Item = Self> {
        let sni = conditions.sni.as_ref().filter(|_| conditions.host.is_some()).map(Self::Sni);
        let headers = conditions.headers.iter().map(|(name, value)| Self::Header(name, value));
        let query = conditions.query.iter().map(|(name, value)| Self::Query(name, value));
        let cookies = conditions.cookies.iter().map(|(name, value)| Self::Cookie(name, value));
        sni.into_iter().chain(conditions.method.as_deref().map(Self::Method)).chain(headers).chain(query).chain(cookies)
    }

    pub fn holds(self, input: &NormalInput<'_>) -> bool {
        match self {
            Self::Sni(wanted) => input.sni.as_ref().is_some_and(|name| names::matches(wanted, name)),
            Self::Host(wanted) => input.host.as_ref().is_some_and(|name| names::matches(wanted, name)),
            Self::Path(wanted) => PathTest::any_of(wanted, input.semantics).any(|test| test.holds(input)),
            Self::Method(wanted) => input.method() == Some(wanted),
            Self::Header(name, wanted) => input.header(name).is_some_and(|value| value_matches(wanted, &value)),
            Self::Query(name, wanted) => input.parameter(name).is_some_and(|value| parameter_matches(wanted, value)),
            Self::Cookie(name, wanted) => input.cookie(name).is_some_and(|value| value_matches(wanted, value)),
        }
    }
}

/// Members disagree on whether a plus sign stands for a space, so either reading matches.
fn parameter_matches(wanted: &ValueMatch, value: &str) -> bool {
    let matches = |value: &str| value_matches(wanted, &percent::decode(value));
    matches(value) || (value.contains('+') && matches(&value.replace('+', " ")))
}

fn value_matches(wanted: &ValueMatch, value: &[u8]) -> bool {
    match wanted {
        ValueMatch::Exact(exact) => exact.as_bytes() == value,
        ValueMatch::Pattern(pattern) => pattern.matches(&String::from_utf8_lossy(value)),
        _ => false,
    }
}
