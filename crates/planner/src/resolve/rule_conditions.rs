//! Gives routes the conditions of their rules that a [`ListenerPlan`](loadline_model::ListenerPlan) can't hold.

use loadline_model::{Filter, Intent, Protocol, Route};

/// `routes` has one route for each rule that the port can apply, in the rules' order, and then the default route.
pub(super) fn narrow(routes: &mut [Route], intent: &Intent, port: u16) {
    let Some(conditions) = intent.rule_conditions(port) else {
        // Without its conditions, a rule would take requests that are meant for another.
        return routes.iter_mut().for_each(|route| route.filters.insert(0, Filter::Unreadable));
    };
    let listeners =
        intent.listeners.iter().filter(|listener| (listener.port, listener.protocol) == (port, Protocol::Tcp));
    let rules =
        listeners.flat_map(|listener| listener.rules.iter().enumerate().filter(|(_, rule)| listener.can_apply(rule)));
    for ((place, rule), route) in rules.zip(routes.iter_mut().filter(|route| !route.matches.is_empty())) {
        if let Some(conditions) = conditions.get(&place) {
            route.matches = vec![conditions.with(&rule.matcher)];
        }
    }
}
