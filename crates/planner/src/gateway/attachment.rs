//! Which listeners a route attaches to. A listener's own faults have no bearing on that.

use loadline_model::gateway::{
    FromNamespaces, ListenerSpec, Namespaces, ParentRef, ResourceId, ResourceKind, RouteSpec, Spec,
};

use super::listeners::{Mode, supported_kinds};
use super::{Fault, Gateway, seniority};
use crate::world::{Link, MAX_ROUTES, View};

/// A Gateway of Loadline's, or a ListenerSet that names one.
#[derive(Clone, Copy)]
pub(crate) struct Parent<'a> {
    pub id: &'a ResourceId,
    pub gateway: Gateway<'a>,
    pub listeners: &'a [ListenerSpec],
}

/// A route with the places of the listeners that it attaches to, within one parent.
pub(crate) struct Attached<'a> {
    pub id: &'a ResourceId,
    pub spec: &'a RouteSpec,
    pub listeners: Vec<usize>,
}

impl<'a> Parent<'a> {
    pub fn find(view: &View<'a>, id: &ResourceId) -> Option<Self> {
        let (id, resource) = view.resource(id)?;
        match &resource.spec {
            Spec::ListenerSet(set) => {
                let gateway = Gateway::find(view, &set.parent_ref.target(&id.name.namespace)?)?;
                Some(Self { id, gateway, listeners: &set.listeners })
            }
            _ => Gateway::find(view, id).map(|gateway| Self { id, gateway, listeners: &gateway.spec.listeners }),
        }
    }

    pub fn is_allowed(&self, view: &View<'_>) -> bool {
        self.id.kind == ResourceKind::Gateway || self.gateway.allows_sets_from(view, &self.id.name.namespace)
    }

    /// The places of the listeners that the route's reference with this number attaches it to.
    pub fn attach(
        &self,
        view: &View<'_>,
        (route, spec): (&ResourceId, &RouteSpec),
        (number, reference): (usize, &ParentRef),
    ) -> Result<Vec<usize>, Fault> {
        let refuse = |reason, problem: String| Err(Fault::at(reason, format!("spec.parentRefs[{number}]"), problem));
        let (parent, namespace) = (self.id, &route.name.namespace);
        if view.is_surplus(route) {
            return refuse("TooManyRoutes", format!("is not served, since {namespace} has {MAX_ROUTES} older routes"));
        }
        if !self.is_allowed(view) {
            return refuse("NoMatchingParent", format!("names {parent}, which its Gateway doesn't allow"));
        }
        let is_named = |(_, listener): &(usize, &ListenerSpec)| {
            reference.section_name.iter().all(|name| *name == listener.name)
                && reference.port.is_none_or(|port| port == listener.port)
        };
        let mut listeners: Vec<_> = self.listeners.iter().enumerate().filter(is_named).collect();
        if listeners.is_empty() {
            let problem = format!("names {parent}, which has no listener with that sectionName and port");
            return refuse("NoMatchingParent", problem);
        }
        listeners.retain(|(_, listener)| supported_kinds(listener).any(|kind| kind == route.kind));
        if listeners.is_empty() {
            return refuse("NotAllowedByListeners", format!("names no listener that takes a {}", route.kind.name()));
        }
        let is_open = |allowed: &Namespaces| admits(view, allowed, FromNamespaces::Same, parent, namespace);
        listeners.retain(|(_, listener)| is_open(&listener.allowed_routes.namespaces));
        if listeners.is_empty() {
            let problem = format!("names no listener whose allowedRoutes admits the namespace {namespace}");
            return refuse("NotAllowedByListeners", problem);
        }
        listeners.retain(|(_, listener)| hostnames(spec, listener).next().is_some());
        if listeners.is_empty() {
            return refuse("NoMatchingListenerHostname", "names no listener for any of spec.hostnames".into());
        }
        Ok(listeners.into_iter().map(|(place, _)| place).collect())
    }

    /// The routes that attach to any listener, the oldest first.
    pub fn routes(&self, view: &View<'a>) -> Vec<Attached<'a>> {
        let mut routes: Vec<_> = view.linked(&Link::Routes(self.id.clone())).collect();
        routes.sort_by_key(seniority);
        let attached = routes.into_iter().filter_map(|(id, route)| {
            let Spec::Route(spec) = &route.spec else { return None };
            let is_ours =
                |(_, reference): &(_, &ParentRef)| reference.target(&id.name.namespace).as_ref() == Some(self.id);
            let references = spec.parent_refs.iter().enumerate().filter(is_ours);
            let mut listeners: Vec<usize> =
                references.filter_map(|reference| self.attach(view, (id, spec), reference).ok()).flatten().collect();
            listeners.sort_unstable();
            listeners.dedup();
            (!listeners.is_empty()).then_some(Attached { id, spec, listeners })
        });
        attached.collect()
    }
}

/// Whether objects of `namespace` may attach to `parent`.
pub(super) fn admits(
    view: &View<'_>,
    allowed: &Namespaces,
    default: FromNamespaces,
    parent: &ResourceId,
    namespace: &str,
) -> bool {
    match allowed.from.unwrap_or(default) {
        FromNamespaces::All => true,
        FromNamespaces::Same => parent.name.namespace == namespace,
        FromNamespaces::Selector => {
            let declared = view.namespace_labels(namespace);
            let mut labels = declared.cloned().unwrap_or_default();
            // An API server gives every Namespace this label, and a folder may declare no Namespace at all.
            labels.insert("kubernetes.io/metadata.name".into(), namespace.into());
            let is_assumed = declared.is_none() && view.options().assume_ids;
            allowed.selector.as_ref().is_some_and(|selector| is_assumed || selector.matches(&labels))
        }
        _ => false,
    }
}

/// The route's hostnames that a listener can get requests for. A route that has none takes any, which is `None`.
pub(crate) fn hostnames<'r>(route: &'r RouteSpec, listener: &ListenerSpec) -> impl Iterator<Item = Option<&'r str>> {
    let limit = listener.hostname.as_deref().filter(|_| Mode::of(listener).is_ok_and(Mode::has_hostnames));
    let fitting = route.hostnames.iter().filter(move |name| limit.is_none_or(|limit| overlap(name, limit)));
    fitting.map(|name| Some(name.as_str())).chain(route.hostnames.is_empty().then_some(None))
}

/// Whether some name matches both hostnames.
pub(super) fn overlap(one: &str, other: &str) -> bool {
    let covers = |wide: &str, narrow: &str| wide.strip_prefix('*').is_some_and(|suffix| narrow.ends_with(suffix));
    one == other || covers(one, other) || covers(other, one)
}
