//! The Gateway for a class, with the ListenerSets and ReferenceGrants that it needs.

use std::collections::{BTreeMap, BTreeSet};

use loadline_model::gateway::{DEFAULT_CLASS, GROUP};
use loadline_model::{ACME_KEY, ObjectRef};
use loadline_objects::Kind;
use serde_json::{Value, json};

use super::hosts::Host;
use super::known::shortened_name;
use super::{Class, Hosts, Names, Source};

/// The most listeners of one Gateway or ListenerSet.
const MAX_LISTENERS: usize = 64;
const MAX_GRANTED: usize = 16;
const HTTP_LISTENER: &str = "http";

pub struct Gateway {
    pub name: ObjectRef,
    pub objects: Vec<Value>,
    /// The reference to each listener, by the listener's name.
    parents: BTreeMap<String, Value>,
}

impl Gateway {
    pub fn new(class: &Class<'_>, sources: &[&Source<'_>], hosts: &Hosts<'_>, names: &mut Names) -> Self {
        let namespaces: BTreeSet<_> = sources.iter().map(|source| source.namespace()).collect();
        let sole_namespace = namespaces.first().copied().filter(|_| namespaces.len() == 1);
        let namespace = sole_namespace.unwrap_or(class.operator_namespace);
        let mut listeners = listeners(class, hosts);
        for listener in listeners.iter_mut().filter(|_| sole_namespace.is_none()) {
            listener["allowedRoutes"] = json!({"namespaces": {"from": "All"}});
        }
        let mut chunks = listeners.chunks(MAX_LISTENERS);
        let spec = json!({"gatewayClassName": DEFAULT_CLASS, "listeners": chunks.next()});
        let mut object = names.object(Kind::Gateway, namespace, class.name, spec);
        if !class.annotations.is_empty() {
            object["metadata"]["annotations"] = json!(class.annotations);
        }
        if chunks.len() > 0 {
            object["spec"]["allowedListeners"] = json!({"namespaces": {"from": "Same"}});
        }
        let name = ObjectRef::new(namespace, object["metadata"]["name"].as_str().unwrap_or_default());
        let set = |listeners| {
            let spec = json!({"parentRef": {"name": name.name}, "listeners": listeners});
            names.object(Kind::ListenerSet, namespace, &name.name, spec)
        };
        let mut objects: Vec<_> = std::iter::once(object).chain(chunks.map(set)).collect();
        let parents = objects.iter().flat_map(parents).collect();
        objects.extend(grants(&name, objects.len() > 1, hosts, names));
        Self { name, objects, parents }
    }

    pub fn http(&self) -> Option<&Value> {
        self.parents.get(HTTP_LISTENER)
    }

    pub fn tls(&self, host: &str) -> Option<&Value> {
        self.parents.get(&tls_listener(host))
    }
}

fn tls_listener(host: &str) -> String {
    shortened_name(&match host.strip_prefix("*.") {
        Some(domain) => format!("tls-wildcard.{domain}"),
        None if host.is_empty() => "tls".into(),
        None => format!("tls.{host}"),
    })
}

fn listeners(class: &Class<'_>, hosts: &Hosts<'_>) -> Vec<Value> {
    let [http_port, https_port] = class.keys.ports;
    let secure = |(name, host): (&&str, &Host<'_>)| {
        let mut listener = match &host.certificate {
            _ if host.is_passthrough => json!({"protocol": "TLS", "tls": {"mode": "Passthrough"}}),
            Some(secret) => {
                let reference = json!({"name": secret.name, "namespace": secret.namespace});
                json!({"protocol": "HTTPS", "tls": {"certificateRefs": [reference]}})
            }
            None if host.is_ordered => json!({"protocol": "HTTPS"}),
            None => return None,
        };
        if host.is_ordered && !host.is_passthrough {
            listener["tls"]["options"] = json!({ACME_KEY: "true"});
        }
        (listener["name"], listener["port"]) = (tls_listener(name).into(), https_port.into());
        if !name.is_empty() {
            listener["hostname"] = json!(name);
        }
        Some(listener)
    };
    let plain = json!({"name": HTTP_LISTENER, "protocol": "HTTP", "port": http_port});
    std::iter::once(plain).chain(hosts.0.iter().filter_map(secure)).collect()
}

fn parents(object: &Value) -> impl Iterator<Item = (String, Value)> {
    object["spec"]["listeners"].as_array().into_iter().flatten().filter_map(|listener| {
        let mut reference = json!({"kind": object["kind"], "sectionName": listener["name"]});
        ["name", "namespace"].iter().for_each(|field| reference[field] = object["metadata"][field].clone());
        Some((listener["name"].as_str()?.into(), reference))
    })
}

/// Each grant names only the Secrets that the listeners use.
fn grants(gateway: &ObjectRef, has_sets: bool, hosts: &Hosts<'_>, names: &mut Names) -> Vec<Value> {
    let mut secrets: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
    let used = hosts.0.values().filter(|host| !host.is_passthrough).flat_map(|host| &host.certificate);
    for secret in used.filter(|secret| secret.namespace != gateway.namespace) {
        secrets.entry(&secret.namespace).or_default().insert(&secret.name);
    }
    let kinds = std::iter::once(Kind::Gateway).chain(has_sets.then_some(Kind::ListenerSet));
    let from: Value =
        kinds.map(|kind| json!({"group": GROUP, "kind": kind.name(), "namespace": gateway.namespace})).collect();
    let mut grants = Vec::new();
    for (namespace, secrets) in secrets {
        let to: Vec<_> = secrets.iter().map(|name| json!({"group": "", "kind": "Secret", "name": name})).collect();
        let grant = |to| names.object(Kind::ReferenceGrant, namespace, &gateway.name, json!({"from": from, "to": to}));
        grants.extend(to.chunks(MAX_GRANTED).map(grant));
    }
    grants
}
