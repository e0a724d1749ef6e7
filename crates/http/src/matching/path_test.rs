//! A route's condition on the path, brought into the form that requests are compared in.

use loadline_model::{PathMatch, Pattern, Semantics};

use super::input::NormalInput;
use crate::{path, percent};

#[derive(Debug)]
pub(super) enum PathTest {
    Exact(Box<str>),
    /// The prefix has no final slash.
    Under(Box<str>),
    StartsWith(Box<str>),
    /// This alone reads the path as the client has sent it.
    StartsAsSentWith(Box<str>),
    Pattern(Pattern),
}

impl PathTest {
    /// The condition holds if any one of these tests does.
    pub fn any_of(wanted: &PathMatch, semantics: Semantics) -> impl Iterator<Item = Self> {
        // nginx compares a decoded path with the configured text as it is written.
        let is_literal = semantics == Semantics::Nginx;
        let tests = match wanted {
            PathMatch::Exact(exact) if is_literal => [Some(Self::Exact(exact.as_str().into())), None],
            PathMatch::SegmentPrefix(prefix) if is_literal => {
                [Some(Self::Under(prefix.trim_end_matches('/').into())), None]
            }
            PathMatch::PlainPrefix(prefix) if is_literal => [Some(Self::StartsWith(prefix.as_str().into())), None],
            PathMatch::Exact(exact) => [Some(Self::Exact(path::normal(exact).into())), None],
            PathMatch::SegmentPrefix(prefix) => [Some(Self::Under(path::normal_prefix(prefix).into())), None],
            PathMatch::PlainPrefix(prefix) => Self::of_plain_prefix(prefix),
            PathMatch::Pattern(pattern) => [Some(Self::Pattern(pattern.clone())), None],
            _ => [None, None],
        };
        tests.into_iter().flatten()
    }

    /// A plain prefix is no whole path, so its normal form would match too much: that of `/.` is `/`. Only its
    /// characters are respelled. If it asks for something that normal paths lack, it also matches the path as sent.
    fn of_plain_prefix(prefix: &str) -> [Option<Self>; 2] {
        let mut respelled = String::with_capacity(prefix.len());
        for decoded in percent::bytes(prefix) {
            match decoded.spelling {
                b"/" => respelled.push('/'),
                _ => percent::push(&mut respelled, decoded.byte),
            }
        }
        let is_unusual = path::normal(prefix) != respelled || percent::bytes(prefix).any(|it| it.is_stray_percent());
        [Some(Self::StartsWith(respelled.into())), is_unusual.then(|| Self::StartsAsSentWith(prefix.into()))]
    }

    pub fn holds(&self, input: &NormalInput<'_>) -> bool {
        let (Some(normal), Some(as_sent)) = (input.path.as_deref(), input.path_as_sent) else { return false };
        match self {
            Self::Exact(exact) => normal == &**exact,
            Self::Under(prefix) => path::is_under(normal, prefix),
            Self::StartsWith(prefix) => normal.starts_with(&**prefix),
            Self::StartsAsSentWith(prefix) => as_sent.starts_with(&**prefix),
            Self::Pattern(pattern) => pattern.matches(normal),
        }
    }
}
