//! Read-only queries about the inputs. Each answer is computed anew.

use loadline_dialects::InForce;
use loadline_model::{BalancerId, BalancerPlan, BalancerSpec, Intent, ObjectRef, Owner, Service};

use super::Planner;
use crate::admit::{Judgement, admit, as_admitted, preview};
use crate::gateway::Gateway;
use crate::missing::{Missing, missing};
use crate::resolve::resolve;
use crate::world::View;

impl Planner {
    /// Like [`verdict`](Self::verdict), by the owner's stored name and with no cache.
    pub fn judge(&self, service: &ObjectRef) -> Option<Judgement> {
        admit(&View::new(&self.world), &Owner::of(service)).judgement
    }

    /// What admission would make of a form of an object that has not been applied.
    pub fn preview(&self, name: &ObjectRef, service: &Service) -> Option<Judgement> {
        preview(&View::new(&self.world), &Owner::of(name), service)
    }

    pub fn plan(&self, id: &BalancerId) -> Option<BalancerPlan> {
        self.spec(id).map(|spec| spec.plan)
    }

    pub fn spec(&self, id: &BalancerId) -> Option<BalancerSpec> {
        resolve(&View::new(&self.world), id)
    }

    /// An object's settings, each with where it came from. There are none if its keys can't be read.
    pub fn settings(&self, name: &ObjectRef) -> Vec<InForce> {
        let view = View::new(&self.world);
        let previous = view.record(&BalancerId::of(name)).filter(|record| !record.is_left).map(|record| &record.intent);
        let in_force = |service| loadline_dialects::in_force(name, &service, previous, &view.options().dialects);
        with_admitted_keys(&view, name).map(in_force).unwrap_or_default()
    }

    /// What an object's keys ask for, whatever the inventory has.
    pub fn wish(&self, name: &ObjectRef) -> Option<Intent> {
        let view = View::new(&self.world);
        let service = with_admitted_keys(&view, name)?;
        let mut intent = loadline_dialects::read(name, &service, None, &view.options().dialects).intent?;
        Gateway::of(&view, &Owner::of(name)).inspect(|gateway| gateway.name_addresses(&mut intent.placement));
        Some(intent)
    }

    /// The entries that `wish` needs and the inventory lacks.
    pub fn missing(&self, name: &ObjectRef, wish: &Intent) -> Vec<Missing> {
        missing(&View::new(&self.world), name, wish)
    }
}

fn with_admitted_keys(view: &View<'_>, name: &ObjectRef) -> Option<Service> {
    let service = view.service(name)?;
    Some(as_admitted(view, &Owner::of(name), service).map_or_else(|| service.clone(), |(admitted, _)| admitted))
}
