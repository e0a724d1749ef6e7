//! A Gateway's listeners and routes in words, for `status` and the dashboard alike.

use loadline_model::Verdict;

use super::view::{AttachedView, ConditionView, GatewayListenerView, ListenerView, MemberView, RuleView, ShareView};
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
        Some(self.faults().join(", ")).filter(|faults| !faults.is_empty()).unwrap_or_else(|| "serving".into())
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

impl ListenerView {
    /// Why clients of a Gateway's rule fail. Each backend that can't serve fails its own share.
    pub fn route_faults(&self, rule: &RuleView) -> Vec<String> {
        let source = rule.source_in_words().unwrap_or_default();
        let outcome = |status| match self.mode.starts_with("http") && !source.starts_with("TLSRoute") {
            true => format!("gets {status}"),
            false => "is refused".into(),
        };
        let fault = |share: &ShareView| {
            let (status, why) = match self.members_of(share) {
                _ if share.invalid => (500, "its backend is invalid".into()),
                members if members.iter().any(|member| member.is_usable()) => return None,
                _ => (503, format!("{} has no usable member", share.service)),
            };
            Some(format!("{}% of {source} {}: {why}", rule.percent(share), outcome(status)))
        };
        let weighted: Vec<&ShareView> = rule.shares.iter().filter(|share| share.weight > 0).collect();
        match rule.local_status {
            Some(500) => vec![format!("{source} gets 500: one of its filters can't be applied")],
            Some(503) => vec![format!("{source} gets 503: it is refused, as its diagnostics explain")],
            Some(_) => Vec::new(),
            // An Ingress's backend that can't serve leaves its share to the others.
            None if rule.is_of_ingress() => {
                let is_served = weighted.iter().flat_map(|share| self.members_of(share)).any(MemberView::is_usable);
                Vec::from_iter((!is_served).then(|| format!("{source} gets 503: no backend has a usable member")))
            }
            None if weighted.is_empty() => vec![format!("{source} {}: it has no backend with a weight", outcome(500))],
            None => weighted.into_iter().filter_map(fault).collect(),
        }
    }
}
