//! One balancer, drawn from its addresses to its members. Where a list is cut, its faults come first.

use std::cmp::Reverse;
use std::net::IpAddr;

use askama::Template;
use loadline_model::{Diagnostic, Severity, Verdict};
use loadline_proxy::LATENCY_BOUNDS;

use super::{ROWS_A_PAGE, field, first_of, now};
use crate::admin::view::{
    AttachedView, BalancerView, Figures, GatewayListenerView, GatewayView, Health, IngressState, IngressView,
    ListenerView, MemberView, RuleView, ShareView, State, StatusView,
};

/// A diagram of more listeners would be unreadable. The JSON of `status` lists them all.
pub const MAX_LISTENERS: usize = 40;
pub const MAX_RULES: usize = 30;
const MAX_MEMBERS: usize = 12;
const MAX_DIAGNOSTICS: usize = 5;

#[derive(Template)]
#[template(path = "balancer.html")]
struct Detail<'a> {
    status: &'a StatusView,
    balancer: &'a BalancerView,
    /// The one route whose rules are drawn, as in `HTTPRoute shop/web`.
    route: Option<String>,
}

pub fn balancer(status: &StatusView, balancer: &BalancerView, query: &str) -> askama::Result<String> {
    Detail { status, balancer, route: field(query.as_bytes(), "route") }.render()
}

fn worst_first(health: &Option<Health>) -> Reverse<State> {
    Reverse(health.as_ref().map_or(State::Serving, |health| health.state))
}

/// Returns at most `most` items and how many are left out. Those with the worst health are kept.
fn worst_of<T>(mut items: Vec<&T>, most: usize, health: impl Fn(&T) -> &Option<Health>) -> (Vec<&T>, usize) {
    if items.len() > most {
        items.sort_by_key(|item| worst_first(health(item)));
    }
    first_of(items, most)
}

impl Detail<'_> {
    fn listeners_on(&self, ip: &IpAddr) -> (Vec<&ListenerView>, usize) {
        let has_route = |listener: &ListenerView| {
            self.route.is_none() || listener.rules.iter().any(|rule| rule.owner == self.route)
        };
        let listeners =
            self.balancer.listeners.iter().filter(|listener| listener.address == *ip && has_route(listener));
        worst_of(listeners.collect(), MAX_LISTENERS, |listener| &listener.health)
    }

    fn rules_of<'a>(&self, listener: &'a ListenerView) -> (Vec<&'a RuleView>, usize) {
        let is_drawn =
            |rule: &&RuleView| listener.redirect_port.is_none() && (self.route.is_none() || rule.owner == self.route);
        worst_of(listener.rules.iter().filter(is_drawn).collect(), MAX_RULES, |rule| &rule.health)
    }

    /// Each bucket's bound in milliseconds, and its count.
    fn buckets(&self) -> String {
        let mut sum = Figures::default();
        self.balancer.own_listeners().for_each(|listener| sum += *listener.figures());
        let bounds = LATENCY_BOUNDS.iter().map(|micros| (micros / 1000).to_string()).chain(["Infinity".into()]);
        bounds.zip(sum.latencies).map(|(bound, count)| format!("{bound}:{count}")).collect::<Vec<_>>().join(" ")
    }
}

impl ListenerView {
    fn shown_members(&self, share: &ShareView) -> (Vec<&MemberView>, usize) {
        let mut members: Vec<&MemberView> = self.members_of(share).iter().collect();
        members.sort_by_key(|member| !member.is_troubled());
        first_of(members, MAX_MEMBERS)
    }
}

impl GatewayView {
    pub fn shown_listeners(&self) -> (Vec<&GatewayListenerView>, usize) {
        let mut listeners: Vec<_> = self.listeners.iter().collect();
        listeners.sort_by_cached_key(|listener| listener.faults().is_empty());
        first_of(listeners, ROWS_A_PAGE)
    }

    pub fn shown_attached(&self) -> (Vec<&AttachedView>, usize) {
        let mut objects: Vec<_> = self.attached.iter().collect();
        objects
            .sort_by_key(|object| (worst_first(&object.health), ["bad", "warn"].map(|class| object.class() != class)));
        first_of(objects, ROWS_A_PAGE)
    }
}

impl AttachedView {
    fn class(&self) -> &'static str {
        match (self.accepted, self.verdict) {
            (false, _) | (_, Verdict::Reject) => "bad",
            (true, Verdict::Warn) => "warn",
            (true, Verdict::Accept) => "good",
        }
    }

    pub fn shown_diagnostics(&self) -> (Vec<&Diagnostic>, usize) {
        first_of(self.diagnostics.iter().collect(), MAX_DIAGNOSTICS)
    }
}

impl IngressView {
    fn class(&self) -> &'static str {
        match self.state {
            IngressState::Unreadable | IngressState::Refused => "bad",
            IngressState::WithDifferences => "warn",
            IngressState::Unchanged => "good",
        }
    }

    fn shown_diagnostics(&self) -> (Vec<&Diagnostic>, usize) {
        first_of(self.diagnostics.iter().collect(), MAX_DIAGNOSTICS)
    }
}

fn shown_ingresses(ingresses: &[IngressView]) -> (Vec<&IngressView>, usize) {
    let mut ingresses: Vec<_> = ingresses.iter().collect();
    ingresses.sort_by_key(|ingress| (worst_first(&ingress.health), ingress.state));
    first_of(ingresses, ROWS_A_PAGE)
}

impl MemberView {
    fn class(&self) -> &'static str {
        match self.state_in_words() {
            "up" => "good",
            "down" | "unreachable" => "bad",
            "not probed" => "note",
            _ => "warn",
        }
    }
}

fn severity_class(severity: &Severity) -> &'static str {
    match severity {
        Severity::Error => "bad",
        Severity::Warning => "warn",
        Severity::Note => "note",
    }
}
