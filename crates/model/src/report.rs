//! What Loadline has to say of one object.

use std::net::IpAddr;

use crate::gateway::{Infrastructure, ParentRef};
use crate::{Condition, Diagnostic, ResourceKind};

/// Loadline's part of an object's status. Each kind uses some of the fields, and leaves the others empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// The generation of the object that this is about.
    pub generation: i64,
    /// The conditions of a GatewayClass, a Gateway or a ListenerSet.
    pub conditions: Vec<Condition>,
    /// A GatewayClass's supported features, sorted.
    pub features: &'static [&'static str],
    /// The addresses of a Gateway, or of an Ingress's class.
    pub addresses: Vec<IpAddr>,
    /// The listeners of a Gateway or a ListenerSet.
    pub listeners: Vec<ListenerReport>,
    pub attached_listener_sets: u32,
    /// A route's parents or a policy's ancestors, as far as they are Loadline's.
    pub parents: Vec<ParentReport>,
    /// The labels and annotations that a Gateway asks for on the objects that are made for it, if it asks for any.
    pub infrastructure: Option<Infrastructure>,
    /// All that the conditions find at fault, and any warnings. Each has the field that it is about as its key.
    pub diagnostics: Vec<Diagnostic>,
}

impl Report {
    /// Whether a diagnostic says that the files lack an object's parent, or a Gateway's class.
    pub fn is_about_missing_parent(diagnostic: &Diagnostic) -> bool {
        ["parent_not_found", "class_not_found"].contains(&diagnostic.code.as_str())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ListenerReport {
    pub name: String,
    pub supported_kinds: Vec<ResourceKind>,
    pub attached_routes: u32,
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ParentReport {
    /// A route's reference is as the route has it.
    pub reference: ParentRef,
    pub conditions: Vec<Condition>,
}

impl ParentReport {
    pub fn new(reference: ParentRef, conditions: Vec<Condition>) -> Self {
        Self { reference, conditions }
    }
}
