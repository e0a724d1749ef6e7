//! A balancer's plan together with its listeners' routes, and how a plan's rules compile to those.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{
    Backend, BalancerId, BalancerPlan, Filter, HostMatch, ListenerPlan, Match, Matcher, Owner, PathMatch, Route,
    RoutePlan, RouteTable, Split, VirtualHost,
};

/// Everything that one machine needs to serve a balancer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct BalancerSpec {
    pub plan: BalancerPlan,
    /// One table for each of the plan's listeners, in the same order.
    pub tables: Vec<Arc<RouteTable>>,
}

/// New specs for some balancers, with `None` for one that is gone. A batch is applied as a whole, since an address may
/// pass from one of its balancers to another.
pub type SpecChanges = Vec<(BalancerId, Option<BalancerSpec>)>;

impl BalancerSpec {
    pub fn listeners(&self) -> impl Iterator<Item = (&ListenerPlan, &Arc<RouteTable>)> {
        self.plan.listeners.iter().zip(&self.tables)
    }
}

impl From<BalancerPlan> for BalancerSpec {
    fn from(plan: BalancerPlan) -> Self {
        let balancer = Owner::of(&plan.service);
        let tables = plan.listeners.iter().map(|listener| Arc::new(RouteTable::of(listener, &balancer))).collect();
        Self { plan, tables }
    }
}

impl RouteTable {
    /// Compiles the rules of one of `balancer`'s listeners.
    pub fn of(listener: &ListenerPlan, balancer: &Owner) -> Self {
        let owner = Arc::new(listener.guest.as_ref().map_or_else(|| balancer.clone(), Owner::of));
        let (mut hosts, mut routes) = (Vec::new(), Vec::new());
        for rule in &listener.routes {
            match tenant_host(listener, rule).filter(|_| *owner == Owner::hostnames()) {
                Some(host) => hosts.push(host),
                None => routes.push(Route {
                    matches: rule.matcher.iter().map(Match::from).collect(),
                    ..route(listener, &rule.shares, &owner)
                }),
            }
        }
        // A listener that only redirects has no rule, and its filters still need a route.
        if routes.last().is_none_or(|last| !last.matches.is_empty()) {
            routes.push(route(listener, &[], &owner));
        }
        // A table lasts as long as its listener, and spare capacity would be most of its size.
        routes.shrink_to_fit();
        hosts.push(VirtualHost { routes, ..VirtualHost::new(owner) });
        hosts.shrink_to_fit();
        Self { hosts, ..Self::default() }
    }
}

/// On the hostnames balancer, each host rule sends one tenant's name to that tenant's group.
fn tenant_host(listener: &ListenerPlan, rule: &RoutePlan) -> Option<VirtualHost> {
    let (Some(Matcher::Host(name)), [(group, _)]) = (&rule.matcher, &rule.shares[..]) else { return None };
    let owner = Arc::new(Owner::of(&listener.groups.get(*group)?.service));
    let routes = vec![route(listener, &rule.shares, &owner)];
    Some(VirtualHost { names: vec![HostMatch::of(name)], routes, ..VirtualHost::new(owner) })
}

/// Builds a route that matches everything. Its cookie and its affinity come only from the groups in `shares`.
fn route(listener: &ListenerPlan, shares: &[(usize, u32)], owner: &Arc<Owner>) -> Route {
    let policies = || shares.iter().filter_map(|(group, _)| listener.groups.get(*group)).map(|group| &group.policy);
    let redirect = listener.http.and_then(|http| http.redirect).map(Filter::RedirectToHttps);
    let forwarded = listener.http.map(|http| Filter::Forwarded(http.forwarded));
    let sticky = policies().find_map(|policy| policy.cookie.clone()).map(Filter::Sticky);
    Route {
        filters: [redirect, forwarded, sticky].into_iter().flatten().collect(),
        backends: shares.iter().map(|&(group, weight)| Backend::new(Some(group), weight)).collect(),
        split: if policies().any(|policy| policy.affinity.is_some()) { Split::ByClient } else { Split::InTurn },
        server_timeout: listener.http.map(|http| http.server_timeout),
        is_logged: listener.access_log.is_some(),
        ..Route::new(Arc::clone(owner))
    }
}

impl From<&Matcher> for Match {
    fn from(matcher: &Matcher) -> Self {
        match matcher {
            Matcher::Sni(name) => Self { sni: Some(HostMatch::of(name)), ..Self::default() },
            Matcher::Host(name) => Self { host: Some(HostMatch::of(name)), ..Self::default() },
            Matcher::Path(prefix) => Self { path: Some(PathMatch::PlainPrefix(prefix.clone())), ..Self::default() },
        }
    }
}
