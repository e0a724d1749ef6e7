//! What the table of kinds says of each kind.

use std::fmt;

use loadline_model::{Input, ObjectRef, Owner, ResourceKind, ServiceStatus};
use serde_json::Value;

use crate::Kind;
use crate::definition::Definition;
use crate::document::{Decoded, Document};

pub(crate) const OWN_API: &str = "loadline.io/v1alpha1";
pub(crate) const KUBELB_API: &str = "kubelb.k8c.io/v1alpha1";

/// Makes the patches from an old status, if that is known, to a new one.
type StatusWriter = fn(Option<&ServiceStatus>, &ServiceStatus) -> Vec<StatusPatch>;

pub(crate) struct Row {
    /// The object's `kind`.
    pub name: &'static str,
    pub plural: &'static str,
    pub api_version: &'static str,
    /// Earlier values of `apiVersion` that have the same fields, newest first.
    pub older_versions: &'static [&'static str],
    pub is_namespaced: bool,
    pub in_folder: InFolder,
    /// Whether the object is probably another program's. A folder reads what it can of such a one, and finds no error.
    pub is_incidental: fn(&Value) -> bool,
    pub watch: Watch,
    pub decode: fn(&Document<'_>) -> Decoded<Vec<Input>>,
    /// A kind that can have a balancer names its variant of [`Owner`] here.
    pub owner: Option<fn(ObjectRef) -> Owner>,
    /// Tells the planner that an object of another kind than an owner's exists and can't be read.
    pub invalid: Option<fn(String, Option<String>) -> Input>,
    pub status: Option<StatusWriter>,
    pub definition: Option<Definition>,
}

impl Row {
    /// A namespaced kind of Kubernetes' own, which is read wherever it is found.
    pub const fn built_in(
        name: &'static str,
        plural: &'static str,
        decode: fn(&Document<'_>) -> Decoded<Vec<Input>>,
    ) -> Self {
        Self {
            name,
            plural,
            api_version: "v1",
            older_versions: &[],
            is_namespaced: true,
            in_folder: InFolder::Always,
            is_incidental: |_| false,
            watch: Watch::ALL,
            decode,
            owner: None,
            invalid: None,
            status: None,
            definition: None,
        }
    }

    /// A kind of Loadline's own, which has no namespaces.
    pub const fn custom(
        name: &'static str,
        plural: &'static str,
        decode: fn(&Document<'_>) -> Decoded<Vec<Input>>,
        definition: Definition,
    ) -> Self {
        Self {
            api_version: OWN_API,
            is_namespaced: false,
            watch: Watch { presence: Presence::Optional, ..Watch::ALL },
            definition: Some(definition),
            ..Self::built_in(name, plural, decode)
        }
    }
}

/// Which objects of a kind are read from a folder. The others are passed over.
#[derive(Clone, Copy)]
pub(crate) enum InFolder {
    Always,
    If(fn(&Value) -> bool),
    Never,
}

/// Which objects of a kind are watched on a cluster.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Watch {
    pub presence: Presence,
    pub scope: WatchScope,
    /// Only objects that have this label are watched.
    pub label: Option<&'static str>,
    /// Only objects in which this field has this value are watched.
    pub field: Option<(&'static str, &'static str)>,
    /// KubeLB's objects need the kind. It is watched only if they are served, or if Gateways need it too.
    pub is_for_kubelb: bool,
    /// Gateways need the kind. It is watched only while the cluster has Gateway API, or if KubeLB's need it too.
    pub is_for_gateways: bool,
    /// Ingresses need the kind. An older installation may lack the right to read it.
    pub is_for_ingresses: bool,
}

impl Watch {
    pub(crate) const ALL: Self = Self {
        presence: Presence::BuiltIn,
        scope: WatchScope::Everywhere,
        label: None,
        field: None,
        is_for_kubelb: false,
        is_for_gateways: false,
        is_for_ingresses: false,
    };
    pub(crate) const REQUIRED: Self = Self { presence: Presence::Required, ..Self::ALL };
    pub(crate) const KUBELB: Self = Self { presence: Presence::Optional, is_for_kubelb: true, ..Self::ALL };
    pub(crate) const GATEWAY_API: Self = Self { presence: Presence::Optional, is_for_gateways: true, ..Self::ALL };
    pub(crate) const INGRESS: Self = Self { is_for_ingresses: true, ..Self::ALL };
    pub(crate) const OWN_NAMESPACE: Self = Self { scope: WatchScope::OwnNamespace, ..Self::ALL };
}

/// Whether a cluster may lack the kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Presence {
    BuiltIn,
    /// Loadline decides nothing until the kind's definition is installed.
    Required,
    /// Without its definition, the kind has no objects. Every new kind is optional, since a Helm upgrade installs none.
    Optional,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum WatchScope {
    Everywhere,
    OwnNamespace,
    /// The scope is every namespace, or with `--own-secrets-only` Loadline's own.
    Secrets,
}

/// One request that writes a part of an owner's status.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StatusPatch {
    pub body: Value,
    /// The patch goes to the `status` subresource, and not to the object.
    pub is_of_status: bool,
    /// It is a strategic merge patch, which only built-in kinds take, and not a JSON merge patch.
    pub is_strategic: bool,
}

impl Kind {
    /// The `kind` of this kind's objects.
    pub fn name(self) -> &'static str {
        self.row().name
    }

    pub fn plural(self) -> &'static str {
        self.row().plural
    }

    pub fn api_version(self) -> &'static str {
        self.row().api_version
    }

    /// Every `apiVersion` that Loadline reads, newest first.
    pub fn api_versions(self) -> impl Iterator<Item = &'static str> {
        std::iter::once(self.api_version()).chain(self.row().older_versions.iter().copied())
    }

    /// The kind as the model names it, if it describes routes.
    pub fn resource(self) -> Option<ResourceKind> {
        ResourceKind::named(self.name())
    }

    pub fn is_of_gateway_api(self) -> bool {
        self.group_and_version().0 == loadline_model::gateway::GROUP
    }

    /// The API group, which is empty for the core group, and the version.
    pub fn group_and_version(self) -> (&'static str, &'static str) {
        self.api_version().split_once('/').unwrap_or(("", self.api_version()))
    }

    pub fn watch(self) -> Watch {
        self.row().watch
    }

    /// The patches, in order, that take an object's status from `old` to `new`. Without `old`, all of it is written.
    pub fn status_patches(self, old: Option<&ServiceStatus>, new: &ServiceStatus) -> Vec<StatusPatch> {
        self.row().status.map(|patches| patches(old, new)).unwrap_or_default()
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
