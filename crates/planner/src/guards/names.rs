//! The DNS names of authentication servers. The caller asks each second, so only objects that have a server are read.

use std::collections::BTreeSet;

use loadline_model::ingress::IngressSpec;
use loadline_model::{ConfigEntries, Host, ResourceId};

use super::server::Source;
use super::url::AuthUrl;
use crate::gateway::route_policy::Policy;
use crate::world::{IndexKey, Link, View};

const INGRESS_KEY: &str = "nginx.ingress.kubernetes.io/auth-url";
const CONFIG_MAP_KEY: &str = "global-auth-url";

/// An Ingress that Loadline serves, with its class's ConfigMap.
pub(crate) type ServedIngress<'a> = (&'a ResourceId, &'a IngressSpec, Option<&'a ConfigEntries>);

impl<'a> View<'a> {
    /// The names in the authentication URLs of records, of RoutePolicies that are in use, and of `ingresses`.
    pub fn auth_names_to_resolve(&self, ingresses: impl IntoIterator<Item = ServedIngress<'a>>) -> BTreeSet<String> {
        let mut names = BTreeSet::new();
        for intent in self.records_with(&IndexKey::WithAuthServer).map(|record| &record.intent) {
            let servers = intent.guarded_ports().filter_map(|port| intent.guards(port)?.external_auth);
            names.extend(servers.filter_map(|server| self.auth_name(&server.url, &[])));
        }
        for policy in self.linked(&Link::PoliciesWithAuthServer).filter_map(Policy::new) {
            let name = policy.spec.guards.external_auth.as_ref().and_then(|server| self.auth_name(&server.url, &[]));
            names.extend(name.filter(|name| !names.contains(name) && policy.is_in_use(self)));
        }
        let mut seen = BTreeSet::new();
        for (id, spec, config) in ingresses {
            let annotated = spec.annotations.get(INGRESS_KEY).filter(|url| !url.trim().is_empty());
            let Some(url) = annotated.or_else(|| config?.get(CONFIG_MAP_KEY)?.as_ref()) else { continue };
            let constants = [("namespace", id.name.namespace.as_str()), ("ingress_name", id.name.name.as_str())];
            if seen.insert(url) || constants.iter().any(|(variable, _)| url.contains(variable)) {
                names.extend(self.auth_name(url, &constants));
            }
        }
        names
    }

    fn auth_name(&self, url: &str, constants: &[(&str, &str)]) -> Option<String> {
        let host = AuthUrl::parse(url, constants).ok()?.host?;
        if let Source::Host(Host::Name(name)) = Source::of(self, &host) { Some(name) } else { None }
    }
}
