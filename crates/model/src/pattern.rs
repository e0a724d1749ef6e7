//! A regular expression that is compiled once, when it is first used.

use std::fmt;
use std::sync::{Arc, OnceLock};

use regex_lite::{Regex, RegexBuilder};
use serde::{Deserialize, Serialize};

/// The limit on a compiled pattern, in bytes. The time to match grows with this size times the length of the text.
const MAX_COMPILED: usize = 64 * 1024;

/// A pattern that must match the whole of a text. Its copies share one compiled form.
#[derive(Clone, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct Pattern(Arc<(String, OnceLock<Result<Regex, BadPattern>>)>);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct BadPattern(String);

impl Pattern {
    pub fn as_str(&self) -> &str {
        &self.0.0
    }

    pub fn check(&self) -> Result<(), &BadPattern> {
        self.compiled().map(drop)
    }

    /// A pattern that can't be compiled matches nothing.
    pub fn matches(&self, text: &str) -> bool {
        self.compiled().is_ok_and(|regex| regex.is_match(text))
    }

    /// What the groups 1 to 9 have matched, if `text` matches. A group that took no part is empty.
    pub fn captures<'t>(&self, text: &'t str) -> Option<[&'t str; 9]> {
        let groups = self.compiled().ok()?.captures(text)?;
        Some(std::array::from_fn(|at| groups.get(at + 1).map_or("", |group| group.as_str())))
    }

    fn compiled(&self) -> Result<&Regex, &BadPattern> {
        let build = |source: &str| RegexBuilder::new(source).size_limit(MAX_COMPILED).build();
        // The source is compiled alone first, or `a)|(b` would escape the anchors.
        let compile = || build(self.as_str()).and_then(|_| build(&format!("^(?:{})$", self.as_str())));
        self.0.1.get_or_init(|| compile().map_err(|error| BadPattern(error.to_string()))).as_ref()
    }
}

impl From<String> for Pattern {
    fn from(source: String) -> Self {
        Self(Arc::new((source, OnceLock::new())))
    }
}

impl From<Pattern> for String {
    fn from(pattern: Pattern) -> Self {
        pattern.as_str().into()
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.as_str() == other.as_str()
    }
}

impl Eq for Pattern {}

impl fmt::Debug for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pattern(source: &str) -> Pattern {
        source.to_owned().into()
    }

    #[test]
    fn a_pattern_matches_only_a_whole_text() {
        assert_eq!(["/a", "/b", "/ab", "x/b"].map(|text| pattern("/a|/b").matches(text)), [true, true, false, false]);
    }

    #[test]
    fn groups_keep_their_numbers_and_an_unused_one_is_empty() {
        let pattern = pattern("/(a)(x)?/(.*)");
        assert_eq!(pattern.captures("/a/b/c").unwrap()[..4], ["a", "", "b/c", ""]);
        assert_eq!(pattern.captures("/b/a/c"), None);
    }

    #[test]
    fn a_pattern_that_is_unbalanced_or_huge_is_refused() {
        for source in ["a)|(b", "(a{100}){100}", r"(a)\1"] {
            assert!(pattern(source).check().is_err() && !pattern(source).matches("a"), "{source}");
        }
    }
}
