//! What the files define, and the names that new objects may have.

use std::collections::{BTreeMap, BTreeSet};

use loadline_model::ingress::IngressClassSpec;
use loadline_model::{Change, ConfigEntries, Diagnostic, Input, ObjectRef, Service, Spec, hash_bytes};
use loadline_objects::manifest::{Manifest, Object, definitions, sole_definition};
use loadline_objects::{Kind, ObjectId};
use serde_json::{Value, json};

use super::Source;

/// This leaves room for a suffix within the 253 bytes of a name.
const MAX_STEM: usize = 200;

pub struct Known<'a>(BTreeMap<&'a ObjectId, (&'a Object, &'a [Input])>);

impl<'a> Known<'a> {
    /// Fails if an Ingress or a class may be unreadable, since it could guard any host.
    pub fn of(manifests: &'a [Manifest]) -> Result<Self, Vec<Diagnostic>> {
        let (mut known, mut errors, defined) = (BTreeMap::new(), Vec::new(), definitions(manifests));
        for (&id, objects) in &defined {
            match sole_definition(objects) {
                Ok(found) => _ = known.insert(id, found),
                Err(faults) if matches!(id.kind, Kind::Ingress | Kind::IngressClass) => errors.extend(faults),
                Err(_) => {}
            }
        }
        if errors.is_empty() && manifests.iter().all(|manifest| manifest.faults.is_empty()) {
            return Ok(Self(known));
        }
        let message = "no Ingress is converted while a file, an Ingress or a class can't be read; mend that first";
        let Some(first) = defined.values().flatten().find(|object| object.id.kind == Kind::Ingress) else {
            return Err(Vec::new());
        };
        errors.push(first.origin.locate(Diagnostic::error("not_convertible", "kind", message)));
        Err(errors)
    }

    /// The oldest comes first, since it wins a contested path or certificate.
    pub fn ingresses(&self) -> Vec<Source<'a>> {
        let mut sources: Vec<_> = self.0.values().filter_map(|(object, _)| Source::of(object)).collect();
        sources.sort_by_key(|source| source.created.unwrap_or(i64::MAX));
        sources
    }

    pub fn classes(&self) -> impl Iterator<Item = (&'a Object, &'a IngressClassSpec)> {
        self.0.values().filter_map(|&(object, inputs)| match inputs.last()? {
            Input::Resource(_, Some(resource)) => match &resource.spec {
                Spec::IngressClass(spec) => Some((object, spec)),
                _ => None,
            },
            _ => None,
        })
    }

    fn inputs(&self, kind: Kind, name: &ObjectRef) -> impl Iterator<Item = &'a Input> + use<'a> {
        self.0.get(&ObjectId::new(kind, &name.namespace, &name.name)).map_or(&[][..], |(_, inputs)| inputs).iter()
    }

    pub fn config_map(&self, name: &ObjectRef) -> Option<&'a ConfigEntries> {
        self.inputs(Kind::ConfigMap, name).find_map(|input| match input {
            Input::ConfigMap(_, entries) => entries.as_deref(),
            _ => None,
        })
    }

    pub fn service(&self, name: &ObjectRef) -> Option<&'a Service> {
        self.inputs(Kind::Service, name).find_map(|input| match input.change()? {
            Change::Service(_, service) => service.as_deref(),
            _ => None,
        })
    }

    pub fn is_external_name(&self, name: &ObjectRef) -> bool {
        self.inputs(Kind::Service, name).any(|input| matches!(input, Input::ExternalName(_, Some(_))))
    }

    pub fn is_opaque_secret(&self, name: &ObjectRef) -> bool {
        self.inputs(Kind::OpaqueSecret, name).next().is_some()
    }
}

#[derive(Clone)]
pub struct Names {
    taken: BTreeSet<ObjectId>,
    /// The validation in the BackendTLSPolicy that each Service has been given.
    pub backend_tls: BTreeMap<ObjectRef, Value>,
}

impl Names {
    pub fn of(manifests: &[Manifest]) -> Self {
        let taken = manifests.iter().flat_map(|manifest| &manifest.objects).map(|object| object.id.clone()).collect();
        Self { taken, backend_tls: BTreeMap::new() }
    }

    /// An object that is called `stem`, with a number after that if the name is taken.
    pub fn object(&mut self, kind: Kind, namespace: &str, stem: &str, spec: Value) -> Value {
        let stem = shortened_name(stem);
        let (mut name, mut number) = (stem.clone(), 1);
        while !self.taken.insert(ObjectId::new(kind, namespace, &name)) {
            number += 1;
            name = format!("{stem}-{number}");
        }
        let metadata = json!({"name": name, "namespace": namespace});
        json!({"apiVersion": kind.api_version(), "kind": kind.name(), "metadata": metadata, "spec": spec})
    }
}

/// A name that is too long ends in its hash instead.
pub fn shortened_name(name: &str) -> String {
    let start = name.get(..MAX_STEM).filter(|_| name.len() > MAX_STEM);
    start.map_or_else(|| name.into(), |start| format!("{start}{:016x}", hash_bytes(name.as_bytes())))
}
