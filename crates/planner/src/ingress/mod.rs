//! What Ingresses and their classes mean together, by ingress-nginx's rules. Admission, plans and [`Reports`] all ask
//! here, so diagnostics say what is served.

pub(crate) mod backends;
mod canaries;
pub(crate) mod certificates;
pub(crate) mod checked;
mod class;
mod client_auth;
pub(crate) mod headers;
pub(crate) mod host;
mod orders;
mod passthrough;
pub(crate) mod paths;
mod references;
mod report;
mod review;

use std::collections::{BTreeMap, BTreeSet};

pub(crate) use class::Class;
use loadline_dialects::nginx::{Keys, Settings};
use loadline_model::ingress::{IngressBackend, IngressSpec};
use loadline_model::{ObjectRef, Pattern, ResourceId, Spec};
pub(crate) use report::Reports;

use crate::gateway::Named;
use crate::world::{Link, View};

/// The name under which the rules that have no host are kept.
pub(crate) const ANY_HOST: &str = "";

/// What is worked out once for each version of an Ingress.
#[derive(Debug)]
pub(crate) struct Parsed {
    pub keys: Keys,
    /// The hosts of the rules, in lower case.
    pub hosts: BTreeSet<String>,
    /// Each path as a pattern, with and without a final slash. A pattern is compiled when it is first used.
    patterns: BTreeMap<String, Pattern>,
}

impl Parsed {
    pub fn new(spec: &IngressSpec) -> Self {
        let hosts = spec.rules.iter().map(|rule| rule.host.as_deref().unwrap_or(ANY_HOST).to_ascii_lowercase());
        let is_catch_all = spec.rules.is_empty() && spec.default_backend.is_some();
        let paths = spec
            .rules
            .iter()
            .flat_map(|rule| &rule.paths)
            .flat_map(|path| [path.path.clone(), format!("{}/", path.path)]);
        Self {
            keys: Keys::of_spec(spec),
            hosts: hosts.chain(is_catch_all.then(|| ANY_HOST.into())).collect(),
            patterns: paths.map(|path| (path.clone(), paths::pattern(&path))).collect(),
        }
    }

    pub fn aliases(&self) -> &[String] {
        Settings::of_class(&self.keys).list("server-alias")
    }

    pub fn links(&self, id: &ResourceId, spec: &IngressSpec) -> Vec<Link> {
        let backends =
            spec.rules.iter().flat_map(|rule| &rule.paths).map(|path| &path.backend).chain(&spec.default_backend);
        let services = backends.filter_map(|backend| match backend {
            IngressBackend::Service(name, _) => Some(name.as_str()),
            _ => None,
        });
        let services = services.chain(Settings::of_class(&self.keys).text("default-backend"));
        let mut links = vec![Link::Ingresses(spec.class.clone())];
        links.extend(self.hosts.iter().cloned().map(Link::Host));
        links.extend(self.aliases().iter().cloned().map(Link::Alias));
        links.extend(services.map(|name| Link::IngressesTo(ObjectRef::new(&id.name.namespace, name))));
        links
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Ingress<'a> {
    pub id: &'a ResourceId,
    pub spec: &'a IngressSpec,
    pub parsed: &'a Parsed,
    created: Option<i64>,
}

impl<'a> Ingress<'a> {
    /// `None` for any other kind of object.
    pub fn new(view: &View<'a>, (id, resource): Named<'a>) -> Option<Self> {
        let Spec::Ingress(spec) = &resource.spec else { return None };
        Some(Self { id, spec, parsed: view.parsed(id)?, created: resource.created })
    }

    /// Sorts Ingresses by their right to win a conflict: the oldest comes first, and then the first by name.
    pub fn seniority(&self) -> (i64, &'a ObjectRef) {
        (self.created.unwrap_or(i64::MAX), &self.id.name)
    }

    pub fn namespace(&self) -> &'a str {
        &self.id.name.namespace
    }

    pub fn is_canary(&self) -> bool {
        self.parsed.keys.is_canary
    }

    pub fn pattern(&self, path: &str) -> Pattern {
        self.parsed.patterns.get(path).cloned().unwrap_or_else(|| paths::pattern(path))
    }

    /// How a message to `reader` names this Ingress. A namespace doesn't learn the names of another's objects.
    pub fn as_seen_by(&self, reader: Ingress<'_>) -> String {
        if self.namespace() == reader.namespace() {
            format!("the Ingress {}", self.id.name.name)
        } else {
            "an Ingress of another namespace".into()
        }
    }
}
