//! A Gateway's listeners and routes in words, for `status` and the dashboard alike.

use loadline_model::Verdict;

use super::view::{AttachedView, ConditionView, GatewayListenerView, RuleView, ShareView};
use crate::route_words::percent;

/// These conditions report a fault when they hold. All others report one when they don't.
const NEGATIVE_CONDITIONS: [&str; 2] = ["Conflicted", "OverlappingTLSConfig"];

impl GatewayListenerView {
    pub fn full_name(&self) -> String {
        let set = self.listener_set.as_ref().map(|set| format!(" of ListenerSet {set}"));
        format!("{}{}", self.name, set.unwrap_or_default())
    }

    /// The reasons of the conditions that report a fault.
    pub fn faults(&self) -> Vec<&str> {
        let is_fault = |condition: &&ConditionView| condition.status == NEGATIVE_CONDITIONS.contains(&&*condition.kind);
        let mut reasons: Vec<&str> = self.conditions.iter().filter(is_fault).map(|fault| &*fault.reason).collect();
        reasons.dedup();
        reasons
    }

    pub fn in_words(&self) -> String {
        Some(self.faults().join(", ")).filter(|faults| !faults.is_empty()).unwrap_or_else(|| "open".into())
    }
}

impl AttachedView {
    pub fn full_name(&self) -> String {
        format!("{} {}/{}", self.kind, self.namespace, self.name)
    }

    pub fn in_words(&self) -> &'static str {
        match (self.accepted, self.verdict) {
            (false, _) => "refused",
            (true, Verdict::Reject) => "accepted, with errors",
            (true, Verdict::Warn) => "accepted, with warnings",
            (true, Verdict::Accept) => "accepted",
        }
    }
}

impl RuleView {
    /// Where a Gateway's rule comes from, as in `HTTPRoute shop/web rule api on https`.
    pub fn source_in_words(&self) -> Option<String> {
        let rule = self.rule.as_ref().map(|rule| format!(" rule {rule}")).unwrap_or_default();
        let listener = self.listener.as_ref().map(|listener| format!(" on {listener}")).unwrap_or_default();
        Some(format!("{}{rule}{listener}", self.owner.as_ref()?))
    }

    /// What tells the rule from the listener's others, on every machine.
    pub fn key(&self) -> String {
        format!("{} {}", self.source_in_words().unwrap_or_default(), self.matcher.as_deref().unwrap_or_default())
    }

    pub fn is_troubled(&self) -> bool {
        self.health.as_ref().is_some_and(|health| !health.is_serving())
    }

    pub fn is_of_ingress(&self) -> bool {
        self.owner.as_ref().is_some_and(|owner| owner.starts_with("Ingress "))
    }

    pub fn shares_in_words(&self) -> String {
        let shares: Vec<_> = self.shares.iter().map(|share| format!("{} ({})", share.name(), share.weight)).collect();
        if shares.is_empty() { "nobody".into() } else { shares.join(", ") }
    }

    pub fn percent(&self, share: &ShareView) -> f64 {
        percent(share.weight, self.shares.iter().map(|share| u64::from(share.weight)).sum())
    }
}

impl ShareView {
    pub fn name(&self) -> &str {
        if self.invalid { "an invalid backend" } else { &self.service }
    }
}
