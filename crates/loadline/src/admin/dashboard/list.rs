//! The list of balancers, and its search.

use std::cmp::Reverse;
use std::fmt::Write;
use std::net::SocketAddr;

use askama::Template;
use loadline_model::Verdict;

use super::{ROWS_A_PAGE, field, now};
use crate::admin::view::{BalancerView, State, StatusView, Traffic};

pub struct Search {
    text: String,
    only_troubled: bool,
    /// The page's number, from 1.
    page: usize,
}

#[derive(Template)]
#[template(path = "list.html")]
struct List<'a> {
    status: &'a StatusView,
    search: &'a Search,
    troubled: usize,
    traffic: Traffic,
    matching: usize,
    rows: &'a [&'a BalancerView],
    page: usize,
}

impl Search {
    pub fn of(query: &str) -> Self {
        let field = |name| field(query.as_bytes(), name);
        let page = field("page").and_then(|page| page.parse().ok()).unwrap_or(1);
        Self { text: field("q").unwrap_or_default(), only_troubled: field("troubled").is_some(), page }
    }

    pub fn has_words(&self) -> bool {
        !self.text.trim().is_empty()
    }
}

/// An exact match comes first, and then the balancers that need attention.
pub fn list(status: &StatusView, search: &Search) -> askama::Result<String> {
    let words = search.text.trim().to_lowercase();
    let has_words = |text: String| words.split_whitespace().all(|word| text.contains(word));
    let fits = |balancer: &&BalancerView| {
        (words.is_empty() || has_words(balancer.searchable())) && (!search.only_troubled || balancer.needs_attention())
    };
    let mut rows: Vec<&BalancerView> = status.balancers.iter().filter(fits).collect();
    rows.sort_by_cached_key(|balancer| {
        Reverse((!words.is_empty() && balancer.is_named(&words), balancer.state(), balancer.needs_attention()))
    });
    let page = search.page.clamp(1, rows.len().div_ceil(ROWS_A_PAGE).max(1));
    List {
        status,
        search,
        troubled: status.balancers.iter().filter(|balancer| balancer.needs_attention()).count(),
        traffic: status.balancers.iter().map(|balancer| balancer.traffic).sum(),
        matching: rows.len(),
        rows: rows.chunks(ROWS_A_PAGE).nth(page - 1).unwrap_or_default(),
        page,
    }
    .render()
}

impl List<'_> {
    fn pages(&self) -> usize {
        self.matching.div_ceil(ROWS_A_PAGE)
    }

    fn link(&self, page: usize) -> String {
        let mut query = form_urlencoded::Serializer::new(String::new());
        query.append_pair("q", &self.search.text).append_pair("page", &page.to_string());
        query.extend_pairs(self.search.only_troubled.then_some(("troubled", "on")));
        format!("/?{}", query.finish())
    }
}

impl BalancerView {
    fn state(&self) -> Option<State> {
        self.health.as_ref().map(|health| health.state)
    }

    /// What calls for a look, and is no part of the verdict.
    pub(super) fn notices(&self) -> Vec<&'static str> {
        let mut certificates = self.listeners.iter().flat_map(|listener| &listener.certificates);
        let notices = [
            (
                self.verdict == Verdict::Reject
                    && self.health.as_ref().is_some_and(|health| health.cause != "rejected"),
                "edit rejected",
            ),
            (certificates.any(|certificate| certificate.class() == "warn"), "certificate expires"),
            (self.verdict == Verdict::Warn, "warnings"),
        ];
        notices.into_iter().filter_map(|(holds, words)| holds.then_some(words)).collect()
    }

    fn needs_attention(&self) -> bool {
        self.state() > Some(State::Serving) || !self.notices().is_empty()
    }

    fn sockets(&self) -> impl Iterator<Item = SocketAddr> {
        self.listeners.iter().map(|listener| listener.key().address)
    }

    /// Whether `text`, which is in lower case, is one of the balancer's names or addresses.
    fn is_named(&self, text: &str) -> bool {
        let mut names = [&self.name].into_iter().chain(&self.display_name).chain(&self.hostname);
        names.any(|name| name.eq_ignore_ascii_case(text))
            || text.split_once('/') == Some((&self.namespace, &self.name))
            || text.parse().is_ok_and(|ip| self.addresses.contains(&ip))
            || text.parse().is_ok_and(|socket: SocketAddr| self.sockets().any(|own| own == socket))
    }

    fn searchable(&self) -> String {
        let mut text =
            format!("{}/{} {} {}{}", self.namespace, self.name, self.address_list(), self.port_list(), self.keywords);
        let kind = Some(&self.kind).filter(|kind| ["Gateway", "IngressClass"].contains(&kind.as_str()));
        let names = self.display_name.iter().chain(&self.hostname).chain([&self.dialect, &self.project]).chain(kind);
        let verdict = self.health.iter().flat_map(|health| [health.state.name(), &health.cause, &health.message]);
        names.map(String::as_str).chain(verdict).chain(self.notices()).for_each(|word| _ = write!(text, " {word}"));
        self.tags.iter().for_each(|(key, value)| _ = write!(text, " {key}={value}"));
        self.sockets().for_each(|socket| _ = write!(text, " {socket}"));
        text.to_lowercase()
    }
}
