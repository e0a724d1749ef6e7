//! The identity of an object.

use std::fmt;

use loadline_model::{Input, ObjectRef, Owner, ResourceId};
use serde::{Deserialize, Serialize};

use crate::Kind;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ObjectId {
    pub kind: Kind,
    /// This is empty for a kind that has no namespaces.
    pub namespace: String,
    pub name: String,
}

impl ObjectId {
    pub fn new(kind: Kind, namespace: impl Into<String>, name: impl Into<String>) -> Self {
        Self { kind, namespace: namespace.into(), name: name.into() }
    }

    /// The inverse of [`ObjectId::owner`], except for a Gateway whose name is too long for its owner to hold.
    pub fn of(owner: &Owner) -> Self {
        Self::new(kind_named(owner.kind()), owner.namespace().unwrap_or_default(), owner.name())
    }

    /// The object as the planner names it, if it describes routes.
    pub fn resource(&self) -> Option<ResourceId> {
        Some(ResourceId::new(self.kind.resource()?, self.to_ref()))
    }

    /// The object as an owner, if its kind can have a balancer.
    pub fn owner(&self) -> Option<Owner> {
        self.kind.row().owner.map(|owner| owner(self.to_ref()))
    }

    pub fn to_ref(&self) -> ObjectRef {
        ObjectRef::new(&self.namespace, &self.name)
    }

    /// The input that says why this object can't be read, or with `None` that it can be again. Only kinds whose absence
    /// would free an address or open a port have one.
    pub fn invalid(&self, why: Option<String>) -> Option<Input> {
        match self.owner() {
            Some(owner) => Some(Input::InvalidOwner(owner, why)),
            None => self.kind.row().invalid.map(|invalid| invalid(self.name.clone(), why)),
        }
    }
}

impl From<&ResourceId> for ObjectId {
    fn from(id: &ResourceId) -> Self {
        Self::new(kind_named(id.kind.name()), &id.name.namespace, &id.name.name)
    }
}

fn kind_named(name: &str) -> Kind {
    Kind::ALL.iter().copied().find(|kind| kind.name() == name).unwrap_or(Kind::Service)
}

impl fmt::Display for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let slash = if self.namespace.is_empty() { "" } else { "/" };
        write!(f, "{} {}{slash}{}", self.kind, self.namespace.escape_debug(), self.name.escape_debug())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_of_owner_finds_its_object_again() {
        let ids =
            Kind::ALL.iter().map(|kind| ObjectId::new(*kind, if kind.row().is_namespaced { "a" } else { "" }, "b"));
        let owners: Vec<_> = ids.filter_map(|id| Some((id.owner()?, id))).collect();
        assert_eq!(owners.len(), 5);
        owners.iter().for_each(|(owner, id)| assert_eq!(ObjectId::of(owner), *id));
    }

    #[test]
    fn every_kind_that_describes_routes_has_a_row() {
        for kind in loadline_model::ResourceKind::ALL {
            let id = ResourceId::new(*kind, ObjectRef::new("a", "b"));
            assert_eq!(ObjectId::from(&id).resource(), Some(id));
        }
    }
}
