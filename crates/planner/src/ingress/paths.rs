//! Turns a host's paths into matches, in the order in which nginx would choose among them.

use std::cmp::Reverse;
use std::collections::HashSet;

use loadline_model::ingress::{IngressBackend, PathType};
use loadline_model::{PathMatch, Pattern};

use super::Ingress;

/// One path of a host, with the Ingress that has won it.
#[derive(Clone, Copy)]
pub(crate) struct Location<'a> {
    pub ingress: Ingress<'a>,
    pub path: &'a str,
    pub kind: PathType,
    /// This is `None` for the requests that no path takes, if the Ingress has no `defaultBackend`.
    pub backend: Option<&'a IngressBackend>,
    /// The numbers of the rule and of its path.
    pub place: Option<(usize, usize)>,
    pub canary: Option<(Ingress<'a>, &'a IngressBackend)>,
}

impl<'a> Location<'a> {
    pub fn all_of(ingress: Ingress<'a>, host: &str) -> impl Iterator<Item = Self> {
        let rules = ingress.spec.rules.iter().enumerate();
        let of_host =
            rules.filter(move |(_, rule)| rule.host.as_deref().unwrap_or_default().eq_ignore_ascii_case(host));
        of_host.flat_map(move |(rule_number, rule)| {
            rule.paths.iter().enumerate().map(move |(number, path)| Self {
                path: if path.path.is_empty() { "/" } else { &path.path },
                // ingress-nginx takes this type for a prefix of whole segments. Only its redirect to a final slash differs.
                kind: match path.kind {
                    PathType::ImplementationSpecific if !path.path.ends_with('/') => PathType::Prefix,
                    kind => kind,
                },
                backend: Some(&path.backend),
                place: Some((rule_number, number)),
                ..Self::fallback(ingress)
            })
        })
    }

    pub fn fallback(ingress: Ingress<'a>) -> Self {
        let backend = ingress.spec.default_backend.as_ref();
        Self { ingress, path: "/", kind: PathType::Prefix, backend, place: None, canary: None }
    }

    pub fn field(&self) -> String {
        self.place.map_or("spec.defaultBackend".into(), |(rule, path)| format!("spec.rules[{rule}].http.paths[{path}]"))
    }

    /// Two locations of a host with the same identity take the same requests.
    pub fn identity(&self, are_patterns: bool) -> (&'a str, u8) {
        match self.kind {
            PathType::Exact => (self.path, 0),
            PathType::Prefix if !are_patterns && self.path != "/" => (self.path.trim_end_matches('/'), 1),
            _ => (self.path, 2),
        }
    }

    pub fn is_root(&self) -> bool {
        self.path == "/" && self.kind != PathType::Exact
    }
}

/// A pattern ignores case, and is anchored only at its start.
pub(super) fn pattern(path: &str) -> Pattern {
    format!("(?is)(?:{path}).*").into()
}

/// The text that every path that a pattern matches starts with.
pub(crate) fn literal_start(pattern: &str) -> &str {
    let mut depth = 0;
    let has_choice = pattern.bytes().any(|byte| {
        depth += i32::from(byte == b'(') - i32::from(byte == b')');
        byte == b'|' && depth <= 0
    });
    let end = pattern.find(|character: char| !character.is_ascii_alphanumeric() && !"/-_~".contains(character));
    let (start, rest) = pattern.split_at(end.unwrap_or(pattern.len()));
    let start = start.get(..start.len().saturating_sub(rest.starts_with(['?', '*', '{']).into())).unwrap_or_default();
    if has_choice || !start.starts_with('/') { "/" } else { start }
}

/// What a match leads to, by a location's index.
#[derive(Clone, Copy)]
pub(crate) enum Outcome {
    Serve(usize),
    /// Redirects to the location's path, which has one slash more.
    AddSlash(usize),
}

/// Exact paths come first, and then the longest prefix.
pub(crate) fn plain_matches(locations: &[Location<'_>]) -> Vec<(PathMatch, Outcome)> {
    let taken: HashSet<_> = locations.iter().map(|location| location.identity(false).0).collect();
    let mut ranked = Vec::new();
    for (index, location) in locations.iter().enumerate() {
        let (path, serve) = (location.identity(false).0, Outcome::Serve(index));
        ranked.push(match location.kind {
            PathType::Exact => (usize::MAX, PathMatch::Exact(path.into()), serve),
            PathType::Prefix if path.len() > 1 => (path.len() + 1, PathMatch::SegmentPrefix(path.into()), serve),
            _ => (path.len(), PathMatch::PlainPrefix(location.path.into()), serve),
        });
        // Ingress v1 says what `/app` means for the other two types.
        let bare = path.strip_suffix('/').filter(|_| location.kind == PathType::ImplementationSpecific);
        if let Some(bare) = bare.filter(|bare| !bare.is_empty() && !taken.contains(bare)) {
            ranked.push((usize::MAX, PathMatch::Exact(bare.into()), Outcome::AddSlash(index)));
        }
    }
    ranked.sort_by_key(|(length, ..)| Reverse(*length));
    ranked.into_iter().map(|(_, path, outcome)| (path, outcome)).collect()
}

/// The path that is longest as written comes first. `is_pattern` says whether a location's own Ingress asks for patterns.
pub(crate) fn pattern_matches<'a>(
    locations: &[Location<'a>],
    is_pattern: impl Fn(&Location<'a>) -> bool,
) -> Vec<(PathMatch, Outcome)> {
    let mut ranked = Vec::new();
    for (index, location) in locations.iter().enumerate() {
        // ingress-nginx gives a plain Prefix a second location, with a final slash.
        let has_two = location.kind == PathType::Prefix && !location.path.ends_with('/') && !is_pattern(location);
        for text in has_two.then(|| format!("{}/", location.path)).into_iter().chain([location.path.into()]) {
            // The requests of a pattern that can't be compiled must not fall to a shorter path.
            let usable = Some(location.ingress.pattern(&text)).filter(|pattern| pattern.check().is_ok());
            let path = PathMatch::Pattern(usable.unwrap_or_else(|| pattern(literal_start(&text))));
            let rank = (location.path.len(), location.path, text.len(), location.kind == PathType::Exact);
            ranked.push((rank, path, Outcome::Serve(index)));
        }
    }
    ranked.sort_by(|left, right| right.0.cmp(&left.0));
    ranked.into_iter().map(|(_, path, outcome)| (path, outcome)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_literal_start_covers_all_that_its_pattern_can_match() {
        let starts = ["/app(/|$)(.*)", "/apps?", "/a(?!x)|/b", "(?=/a)", "/?"].map(literal_start);
        assert_eq!(starts, ["/app", "/app", "/", "/", "/"]);
    }
}
