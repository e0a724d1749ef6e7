//! Reading manifests.

use std::collections::BTreeMap;
use std::{fmt, io};

use loadline_model::{Change, Diagnostic, Input, ObjectRef, Owner, Service};
use loadline_objects as objects;
pub use loadline_objects::manifest::{Gate, Origin, Rewrite, read_text};
use serde::{Deserialize, Serialize};

macro_rules! kinds {
    ($($kind:ident)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        pub enum Kind {
            $($kind,)*
        }

        impl Kind {
            fn of(kind: objects::Kind) -> Option<Self> {
                match kind {
                    $(objects::Kind::$kind => Some(Self::$kind),)*
                    _ => None,
                }
            }

            fn current(self) -> objects::Kind {
                match self {
                    $(Self::$kind => objects::Kind::$kind,)*
                }
            }
        }
    };
}

kinds! {
    Service EndpointSlice Node AddressPool SecurityGroup Plan Secret LoadBalancer Project TlsPolicy PrivateLink
    SharedBalancer Addresses Namespace BgpPeer
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ObjectId {
    pub kind: Kind,
    /// This is empty for a kind that has no namespaces.
    pub namespace: String,
    pub name: String,
}

impl ObjectId {
    /// The name under which the planner knows an object that can have a balancer.
    pub fn as_service(&self) -> Option<ObjectRef> {
        self.current().owner().map(|owner| owner.stored_name())
    }

    pub(crate) fn of(id: &objects::ObjectId) -> Option<Self> {
        Some(Self { kind: Kind::of(id.kind)?, namespace: id.namespace.clone(), name: id.name.clone() })
    }

    fn current(&self) -> objects::ObjectId {
        objects::ObjectId::new(self.kind.current(), &self.namespace, &self.name)
    }
}

impl fmt::Display for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.current().fmt(f)
    }
}

#[derive(Clone, Debug)]
pub struct Object {
    pub id: ObjectId,
    pub origin: Origin,
    /// The object asks for a balancer, as far as can be told if it is invalid.
    pub wants_balancer: bool,
    pub content: Result<Change, Vec<Diagnostic>>,
    /// The class and the keys of an invalid Service.
    pub outline: Option<Box<Service>>,
}

/// The content of one file.
#[derive(Clone, Debug, Default)]
pub struct Manifest {
    pub objects: Vec<Object>,
    /// What kept part of the file from being read.
    pub faults: Vec<Diagnostic>,
    pub gates: Vec<Gate>,
}

impl Manifest {
    pub fn parse(file: &str, text: &str) -> Self {
        Self::of(objects::manifest::Manifest::parse(file, text))
    }

    pub fn unreadable(file: &str, error: &io::Error) -> Self {
        Self::of(objects::manifest::Manifest::unreadable(file, error))
    }

    fn of(manifest: objects::manifest::Manifest) -> Self {
        let object = |objects::manifest::Object { id, origin, wants_balancer, content, outline, .. }| {
            let content = content.map(|inputs| first_release_changes(&inputs).next()).transpose()?;
            // The first release passed over a Namespace that has only labels.
            if matches!(content, Ok(Change::Tenancy(_, None))) {
                return None;
            }
            Some(Object { id: ObjectId::of(&id)?, origin, wants_balancer, content, outline })
        };
        let objects = manifest.objects.into_iter().filter_map(object).collect();
        Self { objects, faults: manifest.faults, gates: manifest.gates }
    }
}

/// Leaves out the balancer of a Gateway or an IngressClass, which means nothing without the inputs that a [`Change`]
/// can't hold.
pub(crate) fn first_release_changes(inputs: &[Input]) -> impl Iterator<Item = Change> {
    let is_later = |change: &Change| match change {
        Change::Service(name, _) => matches!(Owner::of(name), Owner::Gateway(_) | Owner::IngressClass(_)),
        _ => false,
    };
    inputs.iter().filter_map(Input::change).filter(move |change| !is_later(change)).cloned()
}

/// Changes Services' annotations in a file's text. Returns `None` if the file's form can't be followed.
pub fn rewrite(text: &str, rewrites: &BTreeMap<ObjectId, Rewrite>) -> Option<String> {
    objects::manifest::rewrite(text, &rewrites.iter().map(|(id, rewrite)| (id.current(), rewrite.clone())).collect())
}

/// The one valid definition among all that an object has. Copies that agree count as one.
pub fn sole_definition<'a>(definitions: &[&'a Object]) -> Result<(&'a Object, &'a Change), Vec<Diagnostic>> {
    let errors: Vec<Diagnostic> =
        definitions.iter().filter_map(|object| object.content.clone().err()).flatten().collect();
    let valid = definitions
        .first()
        .filter(|_| errors.is_empty())
        .and_then(|first| Some((*first, first.content.as_ref().ok()?)));
    let (first, change) = valid.ok_or(errors)?;
    match definitions.iter().find(|other| other.content != first.content) {
        None => Ok((first, change)),
        Some(other) => {
            let message = format!(
                "{} is also defined, differently, at {}:{}; remove one",
                first.id,
                first.origin.file,
                first.origin.line()
            );
            Err(vec![other.origin.locate(Diagnostic::error("duplicate_object", "metadata.name", message))])
        }
    }
}

/// Every object's definitions, in the order of the manifests.
pub fn definitions<'a>(manifests: impl IntoIterator<Item = &'a Manifest>) -> BTreeMap<&'a ObjectId, Vec<&'a Object>> {
    let mut by_id: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for object in manifests.into_iter().flat_map(|manifest| &manifest.objects) {
        by_id.entry(&object.id).or_default().push(object);
    }
    by_id
}
