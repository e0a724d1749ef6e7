//! The conditions of a rule that its [`Matcher`] can't hold. They are stored in the ledger, so a field keeps its name.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{HostMatch, Intent, Match, Matcher, PathMatch};

/// The start of the keys under which [`Intent::remembered`] holds each port's conditions, as JSON.
const KEY_PREFIX: &str = "rules/";

/// Narrows a rule that matches a path. An unknown field is an error, since ignoring it would widen the rule.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
#[non_exhaustive]
pub struct RuleConditions {
    /// The request must also have this host. It is in lower case, and `*.` at the start stands for one label.
    #[serde(skip_serializing_if = "crate::is_default")]
    pub host: Option<String>,
    /// The prefix must end where a segment of the path does.
    #[serde(skip_serializing_if = "crate::is_default")]
    pub has_whole_segments: bool,
}

/// Maps a rule's place among its listener's rules to its conditions. A rule that has none is left out.
pub type ConditionsByRule = BTreeMap<usize, RuleConditions>;

impl RuleConditions {
    /// `None` if these would narrow nothing.
    pub fn new(host: Option<String>, has_whole_segments: bool) -> Option<Self> {
        (host.is_some() || has_whole_segments).then_some(Self { host, has_whole_segments })
    }

    /// All that a rule with these conditions and `matcher` asks of a request.
    pub fn with(&self, matcher: &Matcher) -> Match {
        let mut all = Match::from(matcher);
        all.host = self.host.as_deref().map(HostMatch::of).or(all.host);
        if let (Matcher::Path(prefix), true) = (matcher, self.has_whole_segments) {
            all.path = Some(PathMatch::SegmentPrefix(prefix.clone()));
        }
        all
    }
}

impl Intent {
    /// The conditions of a TCP port's rules. `None` if what is stored can't be read.
    pub fn rule_conditions(&self, port: u16) -> Option<ConditionsByRule> {
        match self.remembered.get(&format!("{KEY_PREFIX}{port}")) {
            Some(json) => serde_json::from_str(json).ok(),
            None => Some(ConditionsByRule::new()),
        }
    }

    pub fn set_rule_conditions(&mut self, port: u16, conditions: &ConditionsByRule) {
        let key = format!("{KEY_PREFIX}{port}");
        if conditions.is_empty() {
            self.remembered.remove(&key);
        } else {
            self.remembered.insert(key, serde_json::json!(conditions).to_string());
        }
    }

    pub(crate) fn has_rule_conditions(&self) -> bool {
        self.remembered.keys().any(|key| key.starts_with(KEY_PREFIX))
    }
}
