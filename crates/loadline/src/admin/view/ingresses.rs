//! What an Ingress's report comes to, for `check` and `status` alike.

use loadline_model::{Diagnostic, Severity};
use serde::{Deserialize, Serialize};

use super::Health;

/// How an Ingress is served, compared with ingress-nginx. The worst state sorts first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum IngressState {
    /// Only `check` gives this state, to a manifest that never reaches the planner.
    Unreadable,
    Refused,
    WithDifferences,
    Unchanged,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct IngressView {
    pub namespace: String,
    pub name: String,
    pub state: IngressState,
    /// A canary has none, since it is a part of another Ingress's route.
    #[serde(default)]
    pub health: Option<Health>,
    pub diagnostics: Vec<Diagnostic>,
}

impl IngressState {
    pub fn of(diagnostics: &[Diagnostic]) -> Self {
        let state = |diagnostic: &Diagnostic| match (diagnostic.severity, diagnostic.code.as_str()) {
            (Severity::Error, _) => Self::Refused,
            (_, "inert_key") => Self::Unchanged,
            (Severity::Warning, _) | (_, "differs" | "unserved_key") => Self::WithDifferences,
            (Severity::Note, _) => Self::Unchanged,
        };
        diagnostics.iter().map(state).min().unwrap_or(Self::Unchanged)
    }

    pub fn in_words(self) -> &'static str {
        match self {
            Self::Unreadable => "unreadable: only a last good form is served",
            Self::Refused => "refused: paths answer 503",
            Self::WithDifferences => "served with differences",
            Self::Unchanged => "served unchanged",
        }
    }
}

impl IngressView {
    pub fn full_name(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }
}
