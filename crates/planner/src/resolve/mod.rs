//! From one balancer's record to what this machine must do for it.

mod access;
mod listener;
mod members;

use loadline_model::{AddressPlan, BalancerId, BalancerPlan, Diagnostic, Record};

use crate::need::Need;
use crate::world::World;

/// More would say nothing new.
const MOST_DIAGNOSTICS: usize = 20;

struct Resolver<'a> {
    world: &'a World,
    record: &'a Record,
    diagnostics: Vec<Diagnostic>,
    needs: Vec<Need>,
}

pub(crate) fn resolve(world: &World, id: &BalancerId) -> Option<(BalancerPlan, Vec<Need>)> {
    let record = world.inputs.ledger.balancers.get(id)?;
    let mut resolver =
        Resolver { world, record, diagnostics: Vec::new(), needs: vec![Need::Service(record.service.clone())] };
    let served = record.addresses.iter().filter(|assigned| world.may_serve(id, assigned.ip));
    let addresses: Vec<_> =
        served.map(|assigned| AddressPlan { assigned: assigned.clone(), barred: barred(world) }).collect();
    let listeners = addresses.iter().flat_map(|address| resolver.listeners(address.assigned.ip)).collect();
    let access_groups = resolver.access_groups(id);
    let plan = BalancerPlan {
        service: record.service.clone(),
        addresses,
        listeners,
        limits: record.limits,
        access_groups,
        diagnostics: resolver.diagnostics,
    };
    Some((plan, resolver.needs))
}

fn barred(world: &World) -> Option<String> {
    let node = world.inputs.nodes.get(&world.options.machine)?;
    (node.excluded && !world.options.ignore_exclude_label).then(|| members::NO_ELIGIBLE_NODE.into())
}

impl Resolver<'_> {
    fn report(&mut self, code: &str, message: String) {
        let diagnostic = Diagnostic::warning(code, "spec.ports", message);
        if self.diagnostics.len() < MOST_DIAGNOSTICS && !self.diagnostics.contains(&diagnostic) {
            self.diagnostics.push(diagnostic);
        }
    }
}
