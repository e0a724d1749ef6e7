//! Stores Gateway API's objects and Ingresses, and links each to what it names.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use loadline_model::gateway::{BackendRef, RouteSpec};
use loadline_model::{ObjectRef, Owner, Resource, ResourceId, Spec};

use super::Stale;
use super::keys::InputKey;
use crate::gateway::route_policy::Policy;
use crate::ingress::Parsed;
use crate::links::Links;

/// The limit on one namespace's routes and Ingresses. The oldest count, so no team can crowd another out or grow a plan
/// without end.
pub(crate) const MAX_ROUTES: usize = 10_000;

/// Finds the objects that name something.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Link {
    /// The Gateway that is this owner.
    Owner(Owner),
    /// The ListenerSets that name this Gateway.
    Sets(ResourceId),
    /// The routes that name this Gateway or ListenerSet.
    Routes(ResourceId),
    /// The routes that name this Service.
    RoutesTo(ObjectRef),
    /// The BackendTLSPolicies of this Service.
    TlsPolicies(ObjectRef),
    /// The RoutePolicies that name this Gateway or route.
    Policies(ResourceId),
    PoliciesWithAuthServer,
    /// The ReferenceGrants of this namespace.
    Grants(String),
    /// The Gateways and ListenerSets of this name, in any namespace.
    Parents(String),
    Classes,
    IngressClasses,
    /// The Ingresses that name this class, or none.
    Ingresses(Option<String>),
    /// The Ingresses of any class that have a rule for this host.
    Host(String),
    /// The Ingresses that have this `server-alias`.
    Alias(String),
    /// The Ingresses that name this Service.
    IngressesTo(ObjectRef),
}

type Age = (i64, ResourceId);

#[derive(Debug, Default)]
pub(super) struct Resources {
    pub all: BTreeMap<ResourceId, Arc<Resource>>,
    pub links: Links<ResourceId, Link>,
    pub ingresses: BTreeMap<ResourceId, Parsed>,
    /// Each namespace's routes, the oldest first.
    routes: BTreeMap<String, BTreeSet<Age>>,
    /// The first route beyond [`MAX_ROUTES`], for each namespace that has one.
    first_surplus: BTreeMap<String, Age>,
}

impl Resources {
    pub fn put(&mut self, id: ResourceId, resource: Option<Arc<Resource>>, stale: &mut Stale) {
        let former = self.all.get(&id).cloned();
        if !stale.store(&mut self.all, &id, resource.clone(), &[InputKey::Resource(&id)]) {
            return;
        }
        // Readers of a link see the content of its objects, so even the links that stay are touched.
        let links = match resource.as_ref().map(|resource| &resource.spec) {
            Some(Spec::Ingress(spec)) => {
                let parsed = Parsed::new(spec);
                let links = parsed.links(&id, spec);
                self.ingresses.insert(id.clone(), parsed);
                links
            }
            spec => {
                self.ingresses.remove(&id);
                spec.map(|spec| links(&id, spec)).unwrap_or_default()
            }
        };
        for link in self.links.set(&id, links.clone()).iter().chain(&links) {
            stale.touch(InputKey::Linked(link), false);
            stale.owners.extend(if let Link::Owner(owner) = link { Some(owner.clone()) } else { None });
        }
        self.count_route(&id, [former, resource], stale);
        stale.resources.push(id);
    }

    fn count_route(&mut self, id: &ResourceId, versions: [Option<Arc<Resource>>; 2], stale: &mut Stale) {
        let [former, current] = versions.map(|version| {
            version.filter(|route| matches!(route.spec, Spec::Route(_) | Spec::Ingress(_))).map(|route| age(id, &route))
        });
        if former == current {
            return;
        }
        let namespace = &id.name.namespace;
        let routes = self.routes.entry(namespace.clone()).or_default();
        former.iter().for_each(|age| _ = routes.remove(age));
        routes.extend(current);
        let first = (routes.len() > MAX_ROUTES).then(|| routes.iter().nth(MAX_ROUTES).cloned()).flatten();
        if routes.is_empty() {
            self.routes.remove(namespace);
        }
        stale.store(&mut self.first_surplus, namespace, first, &[InputKey::SurplusRoutes]);
    }

    pub fn is_surplus(&self, id: &ResourceId) -> bool {
        let first = self.first_surplus.get(&id.name.namespace);
        first.is_some_and(|first| self.all.get(id).is_some_and(|route| age(id, route) >= *first))
    }
}

fn age(id: &ResourceId, route: &Resource) -> Age {
    (route.created.unwrap_or(i64::MAX), id.clone())
}

fn links(id: &ResourceId, spec: &Spec) -> Vec<Link> {
    let namespace = &id.name.namespace;
    match spec {
        Spec::Class(_) => vec![Link::Classes],
        Spec::Gateway(_) => vec![Link::Owner(Owner::gateway(&id.name)), Link::Parents(id.name.name.clone())],
        Spec::ListenerSet(set) => {
            let gateway = set.parent_ref.target(namespace).map(Link::Sets);
            gateway.into_iter().chain([Link::Parents(id.name.name.clone())]).collect()
        }
        Spec::Route(route) => {
            let parents = route.parent_refs.iter().filter_map(|parent| parent.target(namespace)).map(Link::Routes);
            let service = |to: &BackendRef| ObjectRef::new(to.namespace.as_ref().unwrap_or(namespace), &to.name);
            parents.chain(backends(route).map(service).map(Link::RoutesTo)).collect()
        }
        Spec::RoutePolicy(spec) => {
            let server = spec.guards.external_auth.as_ref().map(|_| Link::PoliciesWithAuthServer);
            Policy { id, spec }.targets().map(Link::Policies).chain(server).collect()
        }
        Spec::BackendTls(policy) => {
            policy.target_refs.iter().map(|target| Link::TlsPolicies(ObjectRef::new(namespace, &target.name))).collect()
        }
        Spec::IngressClass(_) => vec![Link::IngressClasses],
        Spec::Grant(_) => vec![Link::Grants(namespace.clone())],
        _ => Vec::new(),
    }
}

/// A route's backends, and those of its mirrors.
fn backends(route: &RouteSpec) -> impl Iterator<Item = &BackendRef> {
    route.rules.iter().flat_map(|rule| {
        let filters = rule.filters.iter().chain(rule.backend_refs.iter().flat_map(|backend| &backend.filters));
        let mirrors = filters.filter_map(|filter| Some(&filter.request_mirror.as_ref()?.backend_ref));
        rule.backend_refs.iter().chain(mirrors)
    })
}
