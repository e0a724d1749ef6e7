//! How one object names another. A field that is left out has a default that depends on where the reference stands.

use serde::{Deserialize, Serialize};

use super::GROUP;
use crate::{ObjectRef, ResourceId, ResourceKind};

/// A Secret, a ConfigMap or an object of parameters.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Reference {
    #[serde(default)]
    pub group: String,
    pub kind: Option<String>,
    pub name: String,
    pub namespace: Option<String>,
}

/// The Gateway or the ListenerSet that an object attaches to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ParentRef {
    #[serde(default = "group")]
    pub group: String,
    #[serde(default = "gateway")]
    pub kind: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    pub name: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub section_name: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
}

pub(super) fn group() -> String {
    GROUP.into()
}

fn gateway() -> String {
    ResourceKind::Gateway.name().into()
}

impl ParentRef {
    /// The object that this names from within `namespace`, if it is a Gateway or a ListenerSet.
    pub fn target(&self, namespace: &str) -> Option<ResourceId> {
        let kind = ResourceKind::named(&self.kind).filter(|_| self.group == GROUP)?;
        let name = ObjectRef::new(self.namespace.as_deref().unwrap_or(namespace), &self.name);
        matches!(kind, ResourceKind::Gateway | ResourceKind::ListenerSet).then(|| ResourceId::new(kind, name))
    }
}

impl From<&ResourceId> for ParentRef {
    fn from(ResourceId { kind, name }: &ResourceId) -> Self {
        let (kind, namespace) = (kind.name().into(), Some(name.namespace.clone()));
        Self { group: group(), kind, namespace, name: name.name.clone(), section_name: None, port: None }
    }
}
