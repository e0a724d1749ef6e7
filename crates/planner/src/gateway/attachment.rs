//! Which listeners a route attaches to. A listener's own faults have no bearing on that.

use loadline_model::gateway::{FromNamespaces, ListenerSpec, Namespaces, ParentRef, RouteSpec};
use loadline_model::{ResourceId, ResourceKind, Spec};

use super::fault::choices;
use super::listeners::{Mode, supported_kinds};
use super::{Fault, Gateway, seniority};
use crate::options::Site;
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
            return refuse("NoMatchingParent", self.no_such_listener(view, reference, namespace));
        }
        listeners.retain(|(_, listener)| supported_kinds(listener).any(|kind| kind == route.kind));
        if listeners.is_empty() {
            return refuse("NotAllowedByListeners", format!("names no listener that takes {}s", route.kind.name()));
        }
        let selects = listeners.iter().any(|(_, listener)| has_selector(&listener.allowed_routes.namespaces));
        listeners.retain(|(_, listener)| self.is_open(view, listener, namespace));
        if listeners.is_empty() {
            let why = why_not_admitted(view, selects, namespace);
            let problem = format!("names no listener whose allowedRoutes admits the namespace {namespace}: {why}");
            return refuse("NotAllowedByListeners", problem);
        }
        listeners.retain(|(_, listener)| hostnames(spec, listener).next().is_some());
        if listeners.is_empty() {
            return refuse("NoMatchingListenerHostname", "names no listener for any of spec.hostnames".into());
        }
        Ok(listeners.into_iter().map(|(place, _)| place).collect())
    }

    fn is_open(&self, view: &View<'_>, listener: &ListenerSpec, namespace: &str) -> bool {
        admits(view, &listener.allowed_routes.namespaces, FromNamespaces::Same, self.id, namespace)
    }

    /// The choices are only the listeners that admit the namespace, since the others may be another team's.
    fn no_such_listener(&self, view: &View<'_>, reference: &ParentRef, namespace: &str) -> String {
        let name = reference.section_name.as_ref().map(|name| format!(" named {name}")).unwrap_or_default();
        let port = reference.port.map(|port| format!(" on port {port}")).unwrap_or_default();
        let open = self.listeners.iter().filter(|listener| self.is_open(view, listener, namespace));
        let advice = match choices(open.map(|listener| format!("{} on {}", listener.name, listener.port))) {
            none if none.is_empty() => format!(", and none that admits the namespace {namespace}"),
            some => format!("; choose among {some}"),
        };
        format!("names {}, which has no listener{name}{port}{advice}", self.id)
    }

    /// The routes that attach to any listener, the oldest first.
    pub fn routes(&self, view: &View<'a>) -> Vec<Attached<'a>> {
        let mut routes: Vec<_> = view.linked(&Link::Routes(self.id.clone())).collect();
        routes.sort_by_key(seniority);
        let attached = routes.into_iter().filter_map(|(id, route)| {
            let Spec::Route(spec) = &route.spec else { return None };
            // A route with one reference is linked to this parent by that one.
            let is_ours = |(_, reference): &(_, &ParentRef)| {
                spec.parent_refs.len() == 1 || reference.target(&id.name.namespace).as_ref() == Some(self.id)
            };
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

pub(super) fn has_selector(allowed: &Namespaces) -> bool {
    allowed.from == Some(FromNamespaces::Selector)
}

/// Why [`admits`] has refused a namespace, and the way out.
pub(super) fn why_not_admitted(view: &View<'_>, has_selector: bool, namespace: &str) -> String {
    if !has_selector {
        return "that needs namespaces.from to be All or Selector".into();
    }
    let is_undeclared = view.options().site == Site::Folder && view.namespace_labels(namespace).is_none();
    let advice = match is_undeclared {
        true => format!("add a Namespace object named {namespace} with those labels, since no file has one"),
        false => "label it, or change the selector".into(),
    };
    format!("the Namespace's labels don't match the selector; {advice}")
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
