//! Judges one listener and its rules.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use loadline_model::{Allow, Backend, CertificatePlan, ListenerPlan, NO_DEFAULT, Owner, PathMatch, Route, VirtualHost};
use loadline_proxy::{BackendKey, Config};

use super::{ErrorRuns, failing, groups};
use crate::admin::view::Health;
use crate::run::rule_view::{is_attached, local_status};
use crate::run::unix_time;

pub(super) const INVALID_RULE: &str = "invalid_rule";
pub(super) const INVALID_BACKEND: &str = "invalid_backend";

pub struct ListenerJudge<'a> {
    plan: &'a ListenerPlan,
    config: Arc<Config>,
    balancer: Owner,
    /// What keeps every client from the listener.
    fault: Option<Health>,
    erring: HashMap<BackendKey, Health>,
    /// The verdicts on the groups, since thousands of routes may share one.
    groups: BTreeMap<usize, Health>,
}

impl<'a> ListenerJudge<'a> {
    pub(super) fn new(
        plan: &'a ListenerPlan,
        config: Arc<Config>,
        balancer: Owner,
        fault: Option<Health>,
        runs: &ErrorRuns,
    ) -> Self {
        let is_closed = matches!(&plan.allow, Allow::Only(networks) if networks.is_empty());
        let closed = || is_closed.then(|| failing("closed", "its access rules admit no client"));
        let erring = runs.verdicts(plan.socket, &config.router);
        Self { plan, config, balancer, fault: fault.or_else(closed), erring, groups: BTreeMap::new() }
    }

    /// The verdict for `owner`'s clients. `None` if the listener is sound, and is not meant to forward any.
    pub fn whole(&mut self, owner: &Owner) -> Option<Health> {
        if self.fault.is_some() {
            return self.fault.clone();
        }
        let config = Arc::clone(&self.config);
        let routes = || config.router.table().routes();
        // Where tenants share a listener by their hostnames, each has only its own routes.
        let is_tenant = *owner != self.balancer && routes().any(|(_, route)| *route.owner == *owner);
        let of_route = |(host, route): (&VirtualHost, &Route)| {
            let name = || if is_attached(route) { Some(route.owner.to_string()) } else { host.describe(route) };
            Some(self.rule(host, route)?.within(name))
        };
        let of_routes =
            Health::of_parts(routes().filter(|(_, route)| !is_tenant || *route.owner == *owner).filter_map(of_route));
        let of_certificates = self.certificates().filter(|health| !is_tenant && !health.is_serving());
        of_routes.into_iter().chain(of_certificates).reduce(Health::or_worse)
    }

    /// Adds the verdict on each rule to its owner's list.
    pub(super) fn add_routes(&mut self, parts: &mut BTreeMap<Arc<Owner>, Vec<Health>>) {
        let config = Arc::clone(&self.config);
        for (host, route) in config.router.table().routes().filter(|(_, route)| is_attached(route)) {
            parts.entry(Arc::clone(&route.owner)).or_default().extend(self.rule(host, route));
        }
    }

    /// `None` if the rule is meant to forward nothing, as with a redirect or a 404.
    pub fn rule(&mut self, host: &VirtualHost, route: &Route) -> Option<Health> {
        match route.filters.iter().find_map(local_status) {
            _ if self.fault.is_some() => return self.fault.clone(),
            Some(500) => return Some(failing(INVALID_RULE, "one of its filters can't be applied, so it answers 500")),
            Some(503) => return Some(failing(INVALID_RULE, "it answers 503, as its diagnostics explain")),
            Some(_) => return None,
            None if self.plan.http.is_some_and(|http| http.redirect.is_some()) => return None,
            None if route.backends.is_empty() && self.is_catch_all(host, route) => return None,
            None if !is_attached(route) && route.matches.is_empty() && host.routes.iter().any(takes_every_path) => {
                return None;
            }
            None => {}
        }
        let of_filters = self.errors(host, route, None);
        let weighted = route.backends.iter().filter(|backend| backend.weight > 0);
        let of_backends = Health::of_parts(weighted.map(|backend| self.backend(host, route, backend)));
        of_filters.or(of_backends).or_else(|| Some(failing("no_backend", "no backend has a weight")))
    }

    /// Beside rules, a last route that names nobody is meant to refuse, as for an unknown hostname.
    fn is_catch_all(&self, host: &VirtualHost, route: &Route) -> bool {
        !is_attached(route) && route.matches.is_empty() && host.names.is_empty() && self.plan.routes.len() != 1
    }

    fn backend(&mut self, host: &VirtualHost, route: &Route, backend: &Backend) -> Health {
        let Some((index, group)) = backend.group.and_then(|index| Some((index, self.config.router.groups.get(index)?)))
        else {
            return failing(INVALID_BACKEND, "it has an invalid backend");
        };
        let of_members = self.groups.entry(index).or_insert_with(|| groups::judge(group)).clone();
        self.errors(host, route, Some(backend)).into_iter().fold(of_members, Health::or_worse)
    }

    /// The verdict that a run of server errors gives a backend, or with `None` the rule's own filters.
    fn errors(&self, host: &VirtualHost, route: &Route, backend: Option<&Backend>) -> Option<Health> {
        let key = (!self.erring.is_empty()).then(|| self.config.router.key_of(host, route, backend))?;
        self.erring.get(&key).cloned()
    }

    fn certificates(&self) -> Option<Health> {
        let judge = |plan: &CertificatePlan| match &plan.certificate {
            None => failing("no_certificate", format!("the certificate from {} is not there", plan.source)),
            Some(certificate) if certificate.not_after < unix_time() => {
                failing("no_certificate", format!("the certificate from {} has expired", plan.source))
            }
            Some(_) => Health::default(),
        };
        Health::of_parts(self.config.certificates.iter().filter(|plan| plan.source != NO_DEFAULT).map(judge))
    }
}

/// Such a rule leaves nothing for its Service's own endpoints, so those need not exist.
fn takes_every_path(route: &Route) -> bool {
    let is_root =
        |path: &PathMatch| matches!(path, PathMatch::PlainPrefix(path) | PathMatch::SegmentPrefix(path) if path == "/");
    route
        .matches
        .iter()
        .any(|found| found.host.is_none() && found.sni.is_none() && found.path.as_ref().is_some_and(is_root))
}
