//! What the leader must know of an object to keep it in step with a report, beyond what the planner reads.

use kube::ResourceExt;
use kube::api::DynamicObject;
use loadline_model::ObjectRef;
use loadline_model::ResourceKind;
use loadline_model::gateway::GROUP;
use loadline_objects::Kind;
use serde_json::{Value, json};

/// Marks an object that Loadline made for a Gateway. The value is a hash of what was asked for.
pub(super) const MADE_KEY: &str = "loadline.io/gateway-fingerprint";

#[derive(Debug)]
pub(crate) enum Detail {
    Resource(Observed),
    Made(Made),
    /// The status of a Balancer or an AddressPool, as JSON.
    Summary(Box<str>),
}

/// An object that describes routes.
#[derive(Debug)]
pub(crate) struct Observed {
    pub generation: i64,
    pub is_deleting: bool,
    /// A Gateway's class.
    pub class: Option<Box<str>>,
    /// The field manager that has written an Ingress's addresses.
    pub address_writer: Option<Box<str>>,
    /// Every machine keeps this for every route, and JSON text takes a tenth of the memory of its tree.
    status: Box<str>,
}

/// A Service or an EndpointSlice that Loadline made for a Gateway.
#[derive(Debug)]
pub(crate) struct Made {
    pub gateway: ObjectRef,
    pub gateway_uid: String,
    /// The fields that are kept in step, in their places in the object.
    pub content: Value,
}

impl Detail {
    pub fn of(object: &DynamicObject, kind: Kind) -> Option<Self> {
        match kind {
            Kind::Service | Kind::EndpointSlice => Made::of(object).map(Self::Made),
            Kind::Balancer | Kind::AddressPool => Some(Self::Summary(object.data["status"].to_string().into())),
            _ => kind.resource().map(|_| {
                Self::Resource(Observed {
                    generation: object.metadata.generation.unwrap_or_default(),
                    is_deleting: object.metadata.deletion_timestamp.is_some(),
                    class: object.data["spec"]["gatewayClassName"].as_str().map(Box::from),
                    address_writer: address_writer(object).map(Box::from),
                    status: object.data["status"].to_string().into(),
                })
            }),
        }
    }

    pub fn observed(&self) -> Option<&Observed> {
        if let Self::Resource(observed) = self { Some(observed) } else { None }
    }

    pub fn summary(&self) -> Option<&str> {
        if let Self::Summary(status) = self { Some(status) } else { None }
    }

    pub fn made(&self) -> Option<&Made> {
        if let Self::Made(made) = self { Some(made) } else { None }
    }
}

/// The list of addresses is atomic, so a manager that changes it takes it from the others.
pub(super) fn address_writer(object: &DynamicObject) -> Option<&str> {
    let has_addresses = |fields: &Value| fields["f:status"]["f:loadBalancer"].get("f:ingress").is_some();
    let writers = object.managed_fields().iter();
    let writers = writers.filter(|entry| entry.fields_v1.as_ref().is_some_and(|fields| has_addresses(&fields.0)));
    writers.max_by_key(|entry| entry.time.clone())?.manager.as_deref()
}

impl Observed {
    pub fn status(&self) -> Value {
        self.status.parse().unwrap_or_default()
    }
}

impl Made {
    pub fn of(object: &DynamicObject) -> Option<Self> {
        object.annotations().get(MADE_KEY)?;
        let mut owners = object.owner_references().iter();
        let owner =
            owners.find(|owner| owner.kind == ResourceKind::Gateway.name() && owner.api_version.starts_with(GROUP))?;
        Some(Self {
            gateway: ObjectRef::new(object.namespace()?, &owner.name),
            gateway_uid: owner.uid.clone(),
            content: json!({
                "metadata": {"labels": object.labels(), "annotations": object.annotations()},
                "endpoints": object.data["endpoints"],
            }),
        })
    }
}
