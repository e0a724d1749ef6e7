//! What Gateway API's objects mean together: which listeners a Gateway has, which routes attach to them, and where
//! their references lead. Admission, plans and [`report`]s all ask here, so status says what is served.

pub(crate) mod attachment;
pub(crate) mod backend_tls;
pub(crate) mod backends;
mod fault;
mod filters;
pub(crate) mod listener_tls;
pub(crate) mod listeners;
pub(crate) mod matches;
mod references;
mod report;
pub(crate) mod route_policy;
pub(crate) mod rules;

pub(crate) use fault::Fault;
use loadline_model::gateway::{CONTROLLER, ClassSpec, DEFAULT_CLASS, GatewaySpec};
use loadline_model::{ObjectRef, Owner, Resource, ResourceId, ResourceKind, Spec};
pub(crate) use report::{report, tidy};

use crate::options::Site;
use crate::world::{Link, View};

/// An object with its identity.
pub(crate) type Named<'a> = (&'a ResourceId, &'a Resource);

/// Sorts objects by their right to win a conflict: the oldest comes first, and then the first by name.
pub(crate) fn seniority<'a>((id, resource): &Named<'a>) -> (i64, &'a ObjectRef, ResourceKind) {
    (resource.created.unwrap_or(i64::MAX), &id.name, id.kind)
}

/// A Gateway that is Loadline's to serve.
#[derive(Clone, Copy)]
pub(crate) struct Gateway<'a> {
    pub id: &'a ResourceId,
    pub spec: &'a GatewaySpec,
    /// This is `None` for a folder's built-in class, and for a class that has been deleted.
    class: Option<&'a ClassSpec>,
}

impl<'a> Gateway<'a> {
    /// `None` for any other kind of owner too.
    pub fn of(view: &View<'a>, owner: &Owner) -> Option<Self> {
        let Owner::Gateway(_) = owner else { return None };
        Self::new(view, view.linked(&Link::Owner(owner.clone())).next()?)
    }

    pub fn find(view: &View<'a>, id: &ResourceId) -> Option<Self> {
        Self::new(view, view.resource(id)?)
    }

    fn new(view: &View<'a>, (id, resource): Named<'a>) -> Option<Self> {
        let Spec::Gateway(spec) = &resource.spec else { return None };
        let class_id = ResourceId::new(ResourceKind::GatewayClass, ObjectRef::new("", &spec.gateway_class_name));
        match view.resource(&class_id).map(|(_, class)| &class.spec) {
            Some(Spec::Class(class)) => {
                (class.controller_name == CONTROLLER).then_some(Self { id, spec, class: Some(class) })
            }
            // Deleting a class must not take its Gateways down.
            _ => {
                let gateway = Self { id, spec, class: None };
                (gateway.has_built_in_class(view) || view.record(&gateway.owner().id()).is_some()).then_some(gateway)
            }
        }
    }

    pub fn owner(&self) -> Owner {
        Owner::gateway(&self.id.name)
    }

    fn has_built_in_class(&self, view: &View<'_>) -> bool {
        let options = view.options();
        self.spec.gateway_class_name == DEFAULT_CLASS && (options.site == Site::Folder || options.assume_ids)
    }

    pub fn has_lost_its_class(&self, view: &View<'_>) -> bool {
        self.class.is_none() && !self.has_built_in_class(view)
    }

    /// Why the Gateway as a whole can't be accepted, apart from its listeners and its keys.
    pub fn fault(&self) -> Option<Fault> {
        let parameters = |field: &str, whose: &str| {
            let message = format!("{whose} has a parametersRef, but Loadline takes none; use annotations");
            Fault::new("InvalidParameters", field.into(), message)
        };
        if self.spec.infrastructure.parameters_ref.is_some() {
            return Some(parameters("spec.infrastructure.parametersRef", "the Gateway"));
        }
        if self.class.is_some_and(|class| class.parameters_ref.is_some()) {
            return Some(parameters("spec.gatewayClassName", "its GatewayClass"));
        }
        self.spec.addresses.iter().enumerate().find_map(|(number, address)| {
            let is_ip = address.kind.as_deref().is_none_or(|kind| kind == "IPAddress")
                && (address.value.is_empty() || address.value.parse::<std::net::IpAddr>().is_ok());
            let field = format!("spec.addresses[{number}]");
            let message = format!("{field} is no IP address, and only the type IPAddress is served; remove it");
            (!is_ip).then(|| Fault::new("UnsupportedAddress", field, message))
        })
    }
}
