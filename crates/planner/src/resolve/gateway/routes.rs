//! Lays out the routes of one listener of Gateway API, in order of precedence.

use std::cmp::Reverse;
use std::sync::Arc;

use loadline_model::{Assigned, Backend, Filter, HostMatch, Listener, Match, Mirror, ResourceKind, Route, Split};

use super::groups::{Groups, Use};
use super::guarding::Guarding;
use super::{Accepted, Section};
use crate::gateway::attachment::hostnames;
use crate::gateway::rules::{Rule, Step};
use crate::resolve::Resolver;

impl<'a> Resolver<'a> {
    /// There is one route for each hostname and match, since each pair has its own precedence.
    pub(super) fn section_routes(
        &mut self,
        section: &Section<'a>,
        listener: &Listener,
        address: &Assigned,
        groups: &mut Groups,
    ) -> Vec<Route> {
        let (mode, common) = (section.mode, self.common_filters(section, listener));
        let mut guarding = Guarding::new(self.view, self.record, section, address, &mut groups.plans);
        if guarding.closes_listener() {
            return Vec::new();
        }
        // Without names, nothing tells one route's clients from another's.
        let accepted = section.routes.iter().take(if mode.has_hostnames() { usize::MAX } else { 1 });
        let mut ranked = Vec::with_capacity(section.routes.len());
        for (accepted, rule) in accepted.flat_map(|route| route.rules.valid.iter().map(move |rule| (route, rule))) {
            let usage = Use { mode, address, is_grpc: accepted.id.kind == ResourceKind::GrpcRoute };
            let mut template = self.route(accepted, rule, usage, groups);
            if mode.is_http() {
                template.filters = guarding.filters((accepted, rule), &common, template.filters, &mut groups.plans);
            }
            template.server_timeout = listener.http.as_ref().map(|http| http.server_timeout);
            template.is_logged = listener.access_log;
            for hostname in hostnames(accepted.spec, section.listener.spec) {
                for (conditions, rank) in &rule.matches {
                    let mut conditions = conditions.clone();
                    *(if mode.is_http() { &mut conditions.host } else { &mut conditions.sni }) =
                        hostname.map(HostMatch::at_any_depth);
                    let mut route = template.clone();
                    route.matches = Vec::from_iter((conditions != Match::default()).then_some(conditions));
                    ranked.push((Reverse((hostname_rank(hostname), *rank)), route));
                }
            }
        }
        // The sort is stable, so ties go to the oldest route, and then to its first rule.
        ranked.sort_by_cached_key(|(rank, _)| *rank);
        ranked.into_iter().map(|(_, route)| route).collect()
    }

    /// The filters that come first on every route of an HTTP listener.
    fn common_filters(&self, section: &Section<'_>, listener: &Listener) -> Vec<Filter> {
        let Some(http) = listener.http.as_ref().filter(|_| section.mode.is_http()) else { return Vec::new() };
        let of_keys = self.record.intent.filters(listener.port);
        [Filter::NormalPath, Filter::Forwarded(http.forwarded)].into_iter().chain(of_keys).collect()
    }

    fn route(&mut self, accepted: &Accepted<'a>, rule: &Rule<'a>, usage: Use<'_>, groups: &mut Groups) -> Route {
        let mut route = Route::new(Arc::clone(&accepted.owner));
        (route.rule, route.split, route.tries) = (Some(Arc::clone(&rule.name)), Split::Strict, rule.tries.clone());
        for share in &rule.backends {
            let group = share.target.as_ref().and_then(|target| self.backend_group(target, usage, groups));
            let mut backend = Backend::new(group, share.weight);
            backend.filters = self.filters(&share.steps, usage, groups);
            route.backends.push(backend);
        }
        let cookie = route.backends.iter().find_map(|backend| groups.plans[backend.group?].policy.cookie.clone());
        route.filters.extend(cookie.filter(|_| usage.mode.is_http()).map(Filter::Sticky));
        route.filters.extend(self.filters(&rule.steps, usage, groups));
        route
    }

    fn filters(&mut self, steps: &[Step<'a>], usage: Use<'_>, groups: &mut Groups) -> Vec<Filter> {
        let filter = |step: &Step<'a>| match step {
            Step::Filter(filter) => Some(filter.clone()),
            Step::Mirror(target, [numerator, denominator]) => {
                Some(Filter::Mirror(Mirror::new(self.backend_group(target, usage, groups)?, *numerator, *denominator)))
            }
        };
        steps.iter().filter_map(filter).collect()
    }
}

/// An exact name comes before any wildcard, and a longer wildcard before a shorter one.
fn hostname_rank(hostname: Option<&str>) -> (bool, usize) {
    hostname.map_or((false, 0), |name| (!name.starts_with('*'), name.len()))
}
