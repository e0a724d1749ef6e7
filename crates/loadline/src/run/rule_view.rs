//! A listener's routes, as the admin port shows them.

use std::collections::HashMap;
use std::fmt::Write;
use std::sync::atomic::Ordering::Relaxed;

use loadline_model::{Backend, Filter, ListenerPlan, ObjectRef, Owner, Route, VirtualHost};
use loadline_proxy::{BackendCounters, BackendKey, Router};

use super::data_plane::Running;
use super::health::ListenerJudge;
use crate::admin::view::{BackendSeries, Figures, ListenerView, RuleView, ShareView};
use crate::route_words;

/// Gives a listener's view its rules. `ends` holds each group's range within the view's members.
pub(super) fn add_rules(
    view: &mut ListenerView,
    plan: &ListenerPlan,
    router: &Router,
    ends: &[[usize; 2]],
    judge: &mut ListenerJudge<'_>,
) {
    let counters = router.counters(|_| true);
    // The kernel path counts only by member, and that is enough where a listener has one route.
    let is_alone = plan.http.is_none() && router.table().routes().nth(1).is_none();
    let share = |host, route, backend: &Backend| {
        let group = backend.group.and_then(|index| plan.groups.get(index).zip(ends.get(index)));
        let [start, end] = group.map(|(_, ends)| *ends).unwrap_or_default();
        let of_members = || view.members.get(start..end).into_iter().flatten().map(|member| member.own.served()).sum();
        let of_rule = || counters.get(&router.key_of(host, route, Some(backend))).map_or(0, |found| given(found));
        ShareView {
            service: group.map(|(group, _)| group.service.to_string()).unwrap_or_default(),
            weight: backend.weight,
            members: [start, end],
            given: if is_alone { of_members() } else { of_rule() },
            invalid: group.is_none(),
            filters: route_words::filters(&backend.filters, plan),
        }
    };
    let mut rules = Vec::new();
    // A Service's table may end in a route that no rule asked for, which only answers that nothing matched.
    let asked_for =
        router.table().routes().enumerate().filter(|(at, (_, route))| is_attached(route) || *at < plan.routes.len());
    for (_, (host, route)) in asked_for {
        rules.push(RuleView {
            matcher: host.describe(route),
            shares: route.backends.iter().map(|backend| share(host, route, backend)).collect(),
            owner: is_attached(route).then(|| route.owner.to_string()),
            rule: route.rule.as_deref().map(String::from),
            listener: host.section.clone(),
            filters: route_words::filters(&route.filters, plan),
            local_status: route.filters.iter().find_map(local_status),
            health: judge.rule(host, route),
        });
    }
    (view.routes, view.rules) = (in_words(&rules), rules);
}

fn given(counters: &BackendCounters) -> u64 {
    counters.responses.iter().chain([&counters.connections]).map(|count| count.load(Relaxed)).sum()
}

/// The counts of the HTTP listeners that the owner with this stored name has opened.
pub(super) fn series(running: &Running, name: &ObjectRef) -> Vec<BackendSeries> {
    let is_opened = |plan: &ListenerPlan| plan.guest.as_ref().unwrap_or(&running.spec.plan.service) == name;
    let mut sums = HashMap::<BackendKey, BackendSeries>::new();
    for (_, bound) in running.listeners_of(name).filter(|(plan, _)| plan.http.is_some() && is_opened(plan)) {
        for (key, counters) in bound.listener.config().router.counters(|_| true) {
            let order_of_use = counters.order_of_use;
            let sum =
                sums.entry(key.clone()).or_insert(BackendSeries { key, order_of_use, figures: Figures::default() });
            sum.order_of_use = sum.order_of_use.min(order_of_use);
            sum.figures += Figures {
                responses: counters.responses.each_ref().map(|count| count.load(Relaxed)),
                latencies: counters.latencies.each_ref().map(|count| count.load(Relaxed)),
                latency_sum_seconds: counters.waited.load(Relaxed) as f64 / 1e6,
                bytes_from_clients: counters.bytes_from_clients.load(Relaxed),
                bytes_to_clients: counters.bytes_to_clients.load(Relaxed),
                ..Figures::default()
            };
        }
    }
    let mut sums: Vec<_> = sums.into_values().collect();
    sums.sort_by(|left, right| left.key.cmp(&right.key));
    sums
}

/// The members, Services, routes and hosts that a search finds the owner with this stored name by.
pub(super) fn keywords(running: &Running, name: &ObjectRef) -> String {
    let mut words = String::new();
    for (plan, bound) in running.listeners_of(name) {
        for group in &plan.groups {
            let _ = write!(words, " {}", group.service);
            group.members.iter().for_each(|member| _ = write!(words, " {}", member.address));
        }
        let of_route = |(host, route): (&VirtualHost, &Route)| {
            let owner = is_attached(route).then(|| route.owner.to_string());
            owner.into_iter().chain(host.describe(route))
        };
        words.extend(bound.listener.config().router.table().routes().flat_map(of_route).map(|text| format!(" {text}")));
    }
    words
}

pub(super) fn is_attached(route: &Route) -> bool {
    matches!(*route.owner, Owner::Attached(_))
}

/// The status with which a filter answers every request, if it does.
pub(super) fn local_status(filter: &Filter) -> Option<u16> {
    match filter {
        Filter::Redirect(redirect) => Some(redirect.status),
        Filter::Respond(respond) => Some(respond.status),
        Filter::Unreadable => Some(500),
        _ => None,
    }
}

/// Describes each rule in a sentence. The result is empty for a Service's listener with one route to one group.
fn in_words(rules: &[RuleView]) -> Vec<String> {
    let sentence = |rule: &RuleView| match rule.source_in_words() {
        Some(source) => {
            format!(
                "{source}: {} {}{}",
                rule.matcher.as_deref().unwrap_or("everything"),
                action(rule),
                ingress_filters(rule)
            )
        }
        None => format!("{} goes to {}", rule.matcher.as_deref().unwrap_or("the rest"), rule.shares_in_words()),
    };
    let is_simple = matches!(rules, [only] if only.shares.len() == 1 && only.owner.is_none());
    rules.iter().filter(|_| !is_simple).map(sentence).collect()
}

fn action(rule: &RuleView) -> String {
    rule.local_status.map_or_else(|| format!("goes to {}", rule.shares_in_words()), |status| format!("gets {status}"))
}

/// An Ingress's filters come from annotations and defaults that are written elsewhere, so its sentence lists them.
fn ingress_filters(rule: &RuleView) -> String {
    if rule.is_of_ingress() && !rule.filters.is_empty() {
        format!(" [{}]", rule.filters.join("; "))
    } else {
        String::new()
    }
}
