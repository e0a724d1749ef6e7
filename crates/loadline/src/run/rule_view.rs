//! A listener's routes, as the admin port shows them.

use loadline_model::{Backend, Filter, ListenerPlan, Owner, Route, RouteTable, VirtualHost};

use crate::admin::view::{RuleView, ShareView};
use crate::route_words;

/// The listener's rules. `ends` holds each group's range within the list of all members.
pub(super) fn rules(plan: &ListenerPlan, table: &RouteTable, ends: &[[usize; 2]]) -> Vec<RuleView> {
    let share = |backend: &Backend| {
        let group = backend.group.and_then(|index| plan.groups.get(index).zip(ends.get(index)));
        ShareView {
            service: group.map(|(group, _)| group.service.to_string()).unwrap_or_default(),
            weight: backend.weight,
            members: group.map(|(_, ends)| *ends).unwrap_or_default(),
            invalid: group.is_none(),
            filters: route_words::filters(&backend.filters, plan),
        }
    };
    let rule = |(host, route): (&VirtualHost, &Route)| RuleView {
        matcher: host.describe(route),
        shares: route.backends.iter().map(share).collect(),
        owner: is_attached(route).then(|| route.owner.to_string()),
        rule: route.rule.as_deref().map(String::from),
        listener: host.section.clone(),
        filters: route_words::filters(&route.filters, plan),
        local_status: route.filters.iter().find_map(local_status),
    };
    // A Service's table may end in a route that no rule asked for, which only answers that nothing matched.
    let asked_for = table.routes().enumerate().filter(|(at, (_, route))| is_attached(route) || *at < plan.routes.len());
    asked_for.map(|(_, route)| rule(route)).collect()
}

fn is_attached(route: &Route) -> bool {
    matches!(*route.owner, Owner::Attached(_))
}

/// The status with which a filter answers every request, if it does.
fn local_status(filter: &Filter) -> Option<u16> {
    match filter {
        Filter::Redirect(redirect) => Some(redirect.status),
        Filter::Respond(respond) => Some(respond.status),
        Filter::Unreadable => Some(500),
        _ => None,
    }
}

/// Describes each rule in a sentence. The result is empty for a Service's listener with one route to one group.
pub(super) fn in_words(rules: &[RuleView]) -> Vec<String> {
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
