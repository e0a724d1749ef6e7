//! Reading manifests: what `kubectl apply` would take, with the place of every field.

mod definitions;
mod identity;
pub mod metallb;
mod origin;
mod replace;
mod rewrite;
mod spans;
mod tree;

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read};
use std::net::IpAddr;

pub use definitions::{definitions, sole_definition};
use identity::{identify, is_incidental};
use loadline_model::{Change, Diagnostic, Input, ObjectRef, Service, quoted};
pub use origin::Origin;
pub use replace::{replace_objects, to_yaml};
pub use rewrite::{Rewrite, rewrite};
use serde_json::Value;
use serde_saphyr::Spanned;
use tree::Tree;

use crate::{Kind, ObjectId};

const MAX_FILE: u64 = 64 << 20;

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Object {
    pub id: ObjectId,
    pub origin: Origin,
    /// The object asks for a balancer, as far as can be told if it is invalid.
    pub wants_balancer: bool,
    pub content: Result<Vec<Input>, Vec<Diagnostic>>,
    /// The class and the keys of an invalid Service, which are enough to tell its dialect.
    pub outline: Option<Box<Service>>,
    /// The object is probably another program's, so nothing about it is an error.
    is_incidental: bool,
}

impl Object {
    /// What a valid owner asks for, with its stored name.
    pub fn service(&self) -> Option<(&ObjectRef, &Service)> {
        self.content.iter().flatten().find_map(|input| match input.change()? {
            Change::Service(name, service) => Some((name, service.as_deref()?)),
            _ => None,
        })
    }
}

/// The content of one file. Kinds that Loadline has no use for are passed over.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Manifest {
    pub objects: Vec<Object>,
    /// What kept part of the file from being read. If there is any fault, an object's absence doesn't mean that it was
    /// deleted.
    pub faults: Vec<Diagnostic>,
    pub gates: Vec<Gate>,
    /// The addresses in the status of each exported Service that has some.
    pub shown_addresses: BTreeMap<ObjectId, Vec<IpAddr>>,
    /// The Services to which a cluster would give no node ports.
    pub without_node_ports: BTreeSet<ObjectId>,
    pub metallb: Vec<metallb::Object>,
}

/// A readiness gate of a pod, or of a workload's pods.
#[derive(Clone, Debug)]
pub struct Gate {
    pub namespace: String,
    /// The workload's kind and name.
    pub workload: String,
    pub condition: String,
}

/// Reads UTF-8, or UTF-16 with a byte-order mark.
pub fn read_text(source: impl Read) -> io::Result<String> {
    let mut bytes = Vec::new();
    if source.take(MAX_FILE + 1).read_to_end(&mut bytes)? as u64 > MAX_FILE {
        return Err(io::Error::other(format!("it is larger than {} MiB; split it", MAX_FILE >> 20)));
    }
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) if !text.contains('\0') => Ok(text.into_owned()),
        _ => Err(io::Error::other("it is not UTF-8 text; save it as UTF-8")),
    }
}

impl Manifest {
    pub fn faulty(file: &str, code: &str, message: impl AsRef<str>) -> Self {
        Self {
            faults: vec![Diagnostic { file: Some(file.into()), ..Diagnostic::error(code, "", message) }],
            ..Self::default()
        }
    }

    pub fn unreadable(file: &str, error: &io::Error) -> Self {
        Self::faulty(file, "unreadable_file", format!("this can't be read: {error}"))
    }

    pub fn parse(file: &str, text: &str) -> Self {
        let mut parsed = Self::default();
        match tree::parse(text) {
            Ok(documents) => documents.iter().for_each(|document| parsed.add(file, document)),
            Err(fault) => parsed.faults.push(Diagnostic { file: Some(file.into()), ..*fault }),
        }
        parsed
    }

    fn add(&mut self, file: &str, document: &Spanned<Tree>) {
        let tree = &document.value;
        let mut origin =
            Origin { file: file.into(), start: tree::position(document.referenced), fields: BTreeMap::new() };
        if let Some(key) = repeated_key(tree) {
            let message = format!(
                "this is not valid YAML or JSON: it has the key {} twice; is a --- missing?",
                quoted(&key.value)
            );
            let origin = Origin { start: tree::position(key.referenced), ..origin };
            return self.faults.push(origin.locate(Diagnostic::error("invalid_yaml", "", message)));
        }
        if let Some(items) = tree.items() {
            return items.iter().for_each(|item| self.add(file, item));
        }
        let id = match identify(tree) {
            Ok(Some(id)) => id,
            Ok(None) => {
                self.metallb.extend(metallb::Object::of(tree, origin));
                return self.gates.extend(gates(tree));
            }
            Err(problem) => {
                return self.faults.push(origin.locate(Diagnostic::error("invalid_object", "", problem.to_string())));
            }
        };
        let object = tree.to_json("", &mut origin.fields);
        if id.kind == Kind::Service {
            self.note_cluster_facts(&id, &object);
        }
        let is_incidental = (id.kind.row().is_incidental)(&object);
        let content: Result<_, Vec<_>> =
            id.decode_manifest(object).map_err(|errors| errors.into_iter().map(|error| origin.locate(error)).collect());
        if is_incidental && content.is_err() {
            return;
        }
        let is_other_type =
            matches!(tree.text(&["spec", "type"]), None | Some("ClusterIP" | "NodePort" | "ExternalName"));
        let wants_balancer = matches!(id.kind, Kind::LoadBalancer | Kind::Gateway | Kind::IngressClass)
            || (id.kind == Kind::Service && !is_other_type);
        if !wants_balancer && id.kind.resource().is_none() && id.kind != Kind::ConfigMap && !has_native_keys(&content) {
            // No other object gets diagnostics later.
            origin.fields.clear();
        }
        let outline = (id.kind == Kind::Service && content.is_err()).then(|| Box::new(outline(tree)));
        self.objects.push(Object { id, origin, wants_balancer, content, outline, is_incidental });
    }

    /// Notes what an exported Service had, and would get, on a cluster.
    fn note_cluster_facts(&mut self, id: &ObjectId, object: &Value) {
        let spec = &object["spec"];
        let ingress = object["status"]["loadBalancer"]["ingress"].as_array().into_iter().flatten();
        let shown: Vec<IpAddr> = ingress.filter_map(|entry| entry["ip"].as_str()?.parse().ok()).collect();
        self.shown_addresses.extend((!shown.is_empty()).then(|| (id.clone(), shown)));
        let gets_node_ports = spec["type"] == "NodePort"
            || (spec["type"] == "LoadBalancer" && spec["allocateLoadBalancerNodePorts"] != false);
        self.without_node_ports.extend((!gets_node_ports).then(|| id.clone()));
    }
}

/// Whether the object is a Service with keys that count when it is a backend.
fn has_native_keys(content: &Result<Vec<Input>, Vec<Diagnostic>>) -> bool {
    let mut changes = content.iter().flatten().filter_map(Input::change);
    changes.any(|change| matches!(change, Change::Service(_, Some(service)) if !service.annotations.is_empty()))
}

/// In an object that is passed over or incidental, only a key of the document itself counts: two objects with no `---` between them
/// look like that, and the second may be a Service.
fn repeated_key(tree: &Tree) -> Option<&Spanned<String>> {
    let Tree::Map(entries) = tree else { return None };
    if let Ok(Some(id)) = identify(tree)
        && let Some(key) = tree.repeated_key().filter(|_| !is_incidental(id.kind, tree))
    {
        return Some(key);
    }
    let mut seen = BTreeSet::new();
    entries
        .iter()
        .map(|(key, _)| key)
        .find(|key| ["kind", "items"].contains(&key.value.as_str()) && !seen.insert(&key.value))
}

fn gates(tree: &Tree) -> Vec<Gate> {
    let lists = [&["spec", "readinessGates"][..], &["spec", "template", "spec", "readinessGates"]];
    let Some(Tree::List(gates)) = lists.into_iter().find_map(|path| Some(&tree.at(path)?.value)) else {
        return Vec::new();
    };
    let text = |path| tree.text(path).unwrap_or_default();
    let gate = |gate: &Spanned<Tree>| {
        Some(Gate {
            namespace: tree.text(&["metadata", "namespace"]).unwrap_or("default").into(),
            workload: format!("{} {}", text(&["kind"]), text(&["metadata", "name"])),
            condition: gate.value.text(&["conditionType"])?.into(),
        })
    };
    gates.iter().filter_map(gate).collect()
}

fn outline(tree: &Tree) -> Service {
    let mut service =
        Service { class: tree.text(&["spec", "loadBalancerClass"]).map(String::from), ..Service::default() };
    if let Some(Tree::Map(entries)) =
        tree.get("metadata").and_then(|metadata| metadata.value.get("annotations")).map(|map| &map.value)
    {
        service.annotations.extend(entries.iter().map(|(key, _)| (key.value.clone(), "?".into())));
    }
    service
}
