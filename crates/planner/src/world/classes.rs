//! Gives a Service to each IngressClass that is served although it has no object.

use loadline_model::ingress::DEFAULT_CLASS;
use loadline_model::{NATIVE_CLASS, ObjectRef, Owner, Service};

use super::{Link, Stale, World};
use crate::ingress::Class;

/// The annotation that marks an implied Service. No real annotation can have this name.
const IMPLIED: &str = "(implied)";

impl World {
    /// This comes before any input.
    pub fn take_over_classes(&mut self, names: Vec<String>) {
        self.taken_classes = names;
    }

    /// Whether this is a class's implied Service, which only the planner removes.
    pub(super) fn is_implied_class(&self, name: &ObjectRef) -> bool {
        self.inputs.services.get(name).is_some_and(|service| service.annotations.contains_key(IMPLIED))
    }

    /// A class is implied while it has a record or may have an Ingress.
    pub(super) fn imply_classes(&mut self, stale: &mut Stale) {
        let built_in = Class::is_built_in(&self.options, DEFAULT_CLASS).then(|| DEFAULT_CLASS.to_owned());
        for class in self.taken_classes.iter().cloned().chain(built_in).collect::<Vec<_>>() {
            let has_any = |class| self.resources.links.sources(&Link::Ingresses(class)).next().is_some();
            let has_ingress = has_any(Some(class.clone())) || (class == DEFAULT_CLASS && has_any(None));
            let owner = Owner::IngressClass(class);
            let is_wanted =
                has_ingress || self.inputs.ledger.balancers.get(&owner.id()).is_some_and(|record| !record.is_left);
            let name = owner.stored_name();
            if is_wanted && !self.inputs.services.contains_key(&name) {
                let (class, annotations) = (Some(NATIVE_CLASS.into()), [(IMPLIED.into(), String::new())].into());
                self.put_service(
                    name,
                    Some(Service { is_load_balancer: true, class, annotations, ..Service::default() }),
                    stale,
                );
            } else if !is_wanted && self.is_implied_class(&name) {
                self.put_service(name, None, stale);
            }
        }
    }
}
