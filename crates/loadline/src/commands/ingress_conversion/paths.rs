//! Finds the match, and the rewrite, that stand for an Ingress's path.

use loadline_model::ingress::PathType;
use loadline_model::{Pattern, quoted};
use serde_json::{Value, json};

/// The endings that make a pattern a prefix. Each has the capture that holds the rest of the path, with whether that
/// capture includes the slash.
const PREFIX_ENDINGS: [(&str, Option<(&str, bool)>); 10] = [
    ("(/|$)(.*)", Some(("$2", false))),
    ("(?:/|$)(.*)", Some(("$1", false))),
    ("($|/)(.*)", Some(("$2", false))),
    ("/?(.*)", Some(("$1", false))),
    ("/(.*)", Some(("$1", false))),
    ("(/.*)", Some(("$1", true))),
    ("(/.*)?", Some(("$1", true))),
    ("(/|$)", None),
    ("/.*", None),
    ("", None),
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PathMatch {
    Exact(String),
    /// This has no final slash, so the root is empty.
    Prefix(String),
    Pattern(String),
}

/// How the requests that a match takes compare with those that its path took.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fit {
    Same,
    /// The text says which requests it no longer takes.
    Fewer(&'static str),
    /// The text says how they differ.
    Other(&'static str),
}

pub struct Path {
    pub matched: PathMatch,
    pub fit: Fit,
    rest: Option<(&'static str, bool)>,
}

impl Path {
    pub fn of(text: &str, kind: PathType, is_pattern: bool) -> Self {
        let prefix = |text: &str| PathMatch::Prefix(text.trim_end_matches('/').into());
        let (matched, fit, rest) = match kind {
            _ if ["", "/"].contains(&text) && (is_pattern || kind != PathType::Exact) => (prefix(""), Fit::Same, None),
            _ if is_pattern => match as_prefix(text) {
                Some((start, rest)) => (prefix(start), Fit::Other("respects case, and compares whole segments"), rest),
                None => {
                    (PathMatch::Pattern(format!("(?i)(?:{text}).*")), Fit::Other("is tried before every prefix"), None)
                }
            },
            PathType::Exact => (PathMatch::Exact(text.into()), Fit::Same, None),
            PathType::Prefix => (prefix(text), Fit::Same, None),
            _ if text.ends_with('/') => (prefix(text), Fit::Other("also takes the path without its last slash"), None),
            _ => (prefix(text), Fit::Fewer("compares whole segments"), None),
        };
        Self { matched, fit, rest }
    }

    /// The `path` of a URLRewrite that does what `target` does, if there is one.
    pub fn rewrite(&self, target: &str) -> Option<Value> {
        let is_plain = |text: &str| text.starts_with('/') && !text.contains(['$', '?', '#']);
        if is_plain(target) {
            return Some(json!({"type": "ReplaceFullPath", "replaceFullPath": target}));
        }
        let (capture, has_slash) = self.rest?;
        let start = target.strip_suffix(capture)?;
        let start = if has_slash { start } else { start.strip_suffix('/')? };
        let start = if start.is_empty() { "/" } else { start };
        is_plain(start).then(|| json!({"type": "ReplacePrefixMatch", "replacePrefixMatch": start}))
    }

    /// The error says what is wrong with the path.
    pub fn http_match(&self) -> Result<Value, String> {
        let (kind, value) = match &self.matched {
            PathMatch::Exact(path) => ("Exact", path.as_str()),
            PathMatch::Prefix(path) => ("PathPrefix", if path.is_empty() { "/" } else { path }),
            PathMatch::Pattern(pattern) => {
                Pattern::from(pattern.clone()).check().map_err(|why| format!("is no usable pattern: {why}"))?;
                ("RegularExpression", pattern.as_str())
            }
        };
        Ok(json!({"path": {"type": kind, "value": value}}))
    }

    /// The error says what is wrong with the path.
    pub fn grpc_match(&self) -> Result<Value, String> {
        let (PathMatch::Exact(path) | PathMatch::Prefix(path) | PathMatch::Pattern(path)) = &self.matched;
        match (&self.matched, &path.split('/').collect::<Vec<_>>()[..]) {
            (PathMatch::Prefix(_), [""]) => Ok(json!({})),
            (PathMatch::Prefix(_), ["", service]) => Ok(json!({"method": {"service": service}})),
            (_, ["", service, method]) => Ok(json!({"method": {"service": service, "method": method}})),
            _ => Err(format!("is {}, but a GRPCRoute needs /, a service's prefix or a method", quoted(path))),
        }
    }
}

fn as_prefix(pattern: &str) -> Option<(&str, Option<(&'static str, bool)>)> {
    let pattern = pattern.strip_suffix(".*)$").map_or(pattern, |start| &pattern[..start.len() + 3]);
    let is_plain = |start: &str| start.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/-_.~".contains(&byte));
    PREFIX_ENDINGS
        .iter()
        .find_map(|(ending, rest)| Some((pattern.strip_suffix(ending).filter(|start| is_plain(start))?, *rest)))
}
