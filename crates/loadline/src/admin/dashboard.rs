//! The dashboard's pages. They work without their script, which only refreshes them and turns counts into rates.

use askama::Template;
use loadline_model::{Diagnostic, Severity, Verdict};
use loadline_proxy::LATENCY_BOUNDS;

use super::view::{
    AttachedView, BalancerView, CertificateView, GatewayListenerView, GatewayView, IngressState, IngressView,
    ListenerView, MemberView, RuleView, ShareView, StatusView,
};

const ROWS_A_PAGE: usize = 100;
/// A diagram of more listeners would be unreadable. The JSON of `status` lists them all.
pub const MAX_LISTENERS: usize = 40;
pub const MAX_RULES: usize = 30;
const MAX_MEMBERS: usize = 12;
const MAX_DIAGNOSTICS: usize = 5;

#[derive(Template)]
#[template(path = "list.html")]
struct List<'a> {
    status: &'a StatusView,
    filter: String,
    only_troubled: bool,
    troubled: usize,
    matching: usize,
    rows: &'a [&'a BalancerView],
    /// The page number, from 1.
    page: usize,
}

#[derive(Template)]
#[template(path = "balancer.html")]
struct Detail<'a> {
    status: &'a StatusView,
    balancer: &'a BalancerView,
}

/// Renders the list of balancers. Balancers that need attention come first.
pub fn list(status: &StatusView, query: &str) -> askama::Result<String> {
    let field = |name| form_urlencoded::parse(query.as_bytes()).find(|(key, _)| key == name).map(|(_, value)| value);
    let (filter, only_troubled) = (field("q").unwrap_or_default().into_owned(), field("troubled").is_some());
    let words = filter.to_lowercase();
    let fits = |balancer: &&BalancerView| {
        (words.is_empty() || words.split_whitespace().all(|word| balancer.searchable().contains(word)))
            && (!only_troubled || balancer.state().0 != "good")
    };
    let mut rows: Vec<&BalancerView> = status.balancers.iter().filter(fits).collect();
    rows.sort_by_cached_key(|balancer| ["bad", "warn"].map(|class| balancer.state().0 != class));
    let last = rows.len().div_ceil(ROWS_A_PAGE).max(1);
    let page = field("page").and_then(|page| page.parse().ok()).unwrap_or(1).clamp(1, last);
    let troubled = status.balancers.iter().filter(|balancer| balancer.state().0 != "good").count();
    let shown = rows.chunks(ROWS_A_PAGE).nth(page - 1).unwrap_or_default();
    List { status, filter, only_troubled, troubled, matching: rows.len(), rows: shown, page }.render()
}

/// Renders the first balancer. A Gateway of the same name has its page under its alias.
pub fn balancer(status: &StatusView) -> askama::Result<String> {
    status.balancers.iter().take(1).map(|balancer| Detail { status, balancer }.render()).collect()
}

impl List<'_> {
    fn pages(&self) -> usize {
        self.matching.div_ceil(ROWS_A_PAGE)
    }

    fn link(&self, page: usize) -> String {
        let mut query = form_urlencoded::Serializer::new(String::new());
        query.append_pair("q", &self.filter).append_pair("page", &page.to_string());
        query.extend_pairs(self.only_troubled.then_some(("troubled", "on")));
        format!("/?{}", query.finish())
    }
}

/// The summed counters of several listeners.
#[derive(Default)]
struct Traffic {
    open: u64,
    /// Responses on HTTP listeners, plus connections on the other listeners.
    served: u64,
    /// 5xx responses, refusals for lack of a member, for a name or at a limit, and failed handshakes.
    errors: u64,
    bytes: u64,
    latencies: [u64; 10],
}

impl Traffic {
    fn of<'a>(listeners: impl IntoIterator<Item = &'a ListenerView>) -> Self {
        let mut sum = Self::default();
        for listener in listeners {
            let (served, unserved) = match listener.mode.starts_with("http") {
                true => (listener.responses.iter().sum(), listener.responses[4]),
                false => (listener.accepted, listener.refused_for_no_member),
            };
            sum.open += listener.open;
            sum.served += served;
            sum.errors +=
                unserved + listener.refused_for_unknown_name + listener.refused_at_limit + listener.failed_handshakes;
            sum.bytes += listener.bytes_from_clients + listener.bytes_to_clients;
            sum.latencies.iter_mut().zip(listener.latencies).for_each(|(sum, count)| *sum += count);
        }
        sum
    }

    /// Each bucket's bound in milliseconds, and its count.
    fn buckets(&self) -> String {
        let bounds = LATENCY_BOUNDS.iter().map(|micros| (micros / 1000).to_string()).chain(["Infinity".into()]);
        bounds.zip(self.latencies).map(|(bound, count)| format!("{bound}:{count}")).collect::<Vec<_>>().join(" ")
    }
}

impl BalancerView {
    /// The CSS class and the label of the balancer's worst condition.
    fn state(&self) -> (&'static str, &'static str) {
        let serving = || {
            self.listeners.iter().filter(|listener| listener.redirect_port.is_none() && listener.scheduler.is_some())
        };
        let certificates =
            || self.listeners.iter().flat_map(|listener| &listener.certificates).map(CertificateView::class);
        match () {
            () if self.verdict == Verdict::Reject => ("bad", "rejected"),
            () if !self.ready => ("bad", "not served"),
            () if serving().any(|listener| listener.members_up == 0) => ("bad", "no member up"),
            () if certificates().any(|class| class == "bad") => ("bad", "no valid certificate"),
            () if serving().any(|listener| listener.members_up < listener.members_total) => ("warn", "members down"),
            () if certificates().any(|class| class == "warn") => ("warn", "certificate expires"),
            () if self.gateway.as_ref().is_some_and(GatewayView::has_faults) => {
                ("warn", "listeners or routes at fault")
            }
            () if self.ingresses.iter().flatten().any(|ingress| ingress.class() == "bad") => {
                ("warn", "Ingresses refused")
            }
            () if self.verdict == Verdict::Warn => ("warn", "warnings"),
            () => ("good", "serving"),
        }
    }

    fn searchable(&self) -> String {
        let names = self.display_name.iter().chain(&self.hostname).chain([&self.dialect, &self.project]);
        let names =
            names.chain(Some(&self.kind).filter(|kind| ["Gateway", "IngressClass"].contains(&kind.as_str()))).cloned();
        let tags = self.tags.iter().map(|(key, value)| format!("{key}={value}"));
        let identity = [format!("{}/{}", self.namespace, self.name), self.address_list(), self.port_list()];
        identity.into_iter().chain(names).chain(tags).collect::<Vec<_>>().join(" ").to_lowercase()
    }

    fn traffic(&self) -> Traffic {
        Traffic::of(self.own_listeners())
    }

    fn listeners_on(&self, ip: &std::net::IpAddr) -> (Vec<&ListenerView>, usize) {
        first_of(self.listeners.iter().filter(|listener| listener.address == *ip).collect(), MAX_LISTENERS)
    }
}

impl ListenerView {
    fn traffic(&self) -> Traffic {
        Traffic::of([self])
    }

    /// The rules to show, and how many are left out. If there are too many, rules that fail come first.
    fn shown_rules(&self) -> (Vec<&RuleView>, usize) {
        let mut rules: Vec<&RuleView> = self.rules.iter().filter(|_| self.redirect_port.is_none()).collect();
        if rules.len() > MAX_RULES {
            rules.sort_by_cached_key(|rule| match rule.owner {
                Some(_) => self.route_faults(rule).is_empty(),
                None => rule.shares.iter().flat_map(|share| self.members_of(share)).any(|member| member.state == "up"),
            });
        }
        first_of(rules, MAX_RULES)
    }

    fn shown_members(&self, share: &ShareView) -> (Vec<&MemberView>, usize) {
        let mut members: Vec<&MemberView> = self.members_of(share).iter().collect();
        members.sort_by_key(|member| member.state == "up");
        first_of(members, MAX_MEMBERS)
    }

    fn served_by(&self, share: &ShareView) -> u64 {
        self.members_of(share).iter().map(|member| member.opened).sum()
    }
}

impl GatewayView {
    fn has_faults(&self) -> bool {
        self.listeners.iter().any(|listener| !listener.faults().is_empty())
            || self.attached.iter().any(|object| object.class() == "bad")
    }

    pub fn shown_listeners(&self) -> (Vec<&GatewayListenerView>, usize) {
        let mut listeners: Vec<_> = self.listeners.iter().collect();
        listeners.sort_by_cached_key(|listener| listener.faults().is_empty());
        first_of(listeners, ROWS_A_PAGE)
    }

    pub fn shown_attached(&self) -> (Vec<&AttachedView>, usize) {
        let mut objects: Vec<_> = self.attached.iter().collect();
        objects.sort_by_key(|object| ["bad", "warn"].map(|class| object.class() != class));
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
    ingresses.sort_by_key(|ingress| ingress.state);
    first_of(ingresses, ROWS_A_PAGE)
}

impl MemberView {
    fn class(&self) -> &'static str {
        match self.state.as_str() {
            "up" => "good",
            "down" => "bad",
            _ => "warn",
        }
    }
}

impl CertificateView {
    pub fn class(&self) -> &'static str {
        let has_passed = |time: Option<i64>| time.map(|time| time < crate::run::unix_time());
        match (has_passed(self.not_after), has_passed(self.alert_at)) {
            (None | Some(true), _) => "bad",
            (_, Some(true)) => "warn",
            _ => "good",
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

/// Returns the first `most` items, and how many are left out.
fn first_of<T>(mut items: Vec<T>, most: usize) -> (Vec<T>, usize) {
    let rest = items.len().saturating_sub(most);
    items.truncate(most);
    (items, rest)
}
