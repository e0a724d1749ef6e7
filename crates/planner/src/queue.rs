//! The owners to admit, in an order that depends on the inputs and not on how they arrived.

use std::collections::{BTreeMap, BTreeSet};

use loadline_model::{ObjectRef, Owner};

use crate::gateway::Gateway;
use crate::world::{AddressUse, View};

#[derive(Debug, Default)]
pub(crate) struct Queue {
    /// The owners that have no rank yet. They are ranked at the next `pop`, when all the inputs of a batch are in.
    arrived: BTreeSet<Owner>,
    ranks: BTreeMap<Owner, Rank>,
    order: BTreeMap<Rank, Owner>,
}

/// Precedence counts first, then age, then the stored name. An object of unknown age comes last.
type Rank = (Precedence, i64, ObjectRef);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Precedence {
    /// The owner is leaving, and may free an address.
    Leaving,
    Holder,
    /// The owner's status shows an address that the ledger doesn't know.
    Published,
    /// The owner names its address, which must not go to a Service that would take any.
    Particular,
    Indifferent,
}

impl Queue {
    pub fn push(&mut self, owner: Owner) {
        self.arrived.insert(owner);
    }

    pub fn remove(&mut self, owner: &Owner) {
        self.arrived.remove(owner);
        self.ranks.remove(owner).and_then(|rank| self.order.remove(&rank));
    }

    pub fn is_empty(&self) -> bool {
        self.arrived.is_empty() && self.order.is_empty()
    }

    pub fn pop(&mut self, view: &View<'_>) -> Option<Owner> {
        for owner in std::mem::take(&mut self.arrived) {
            let rank = rank(view, &owner);
            self.ranks.insert(owner.clone(), rank.clone()).and_then(|former| self.order.remove(&former));
            self.order.insert(rank, owner);
        }
        let (_, owner) = self.order.pop_first()?;
        self.ranks.remove(&owner);
        Some(owner)
    }
}

fn rank(view: &View<'_>, owner: &Owner) -> Rank {
    let (name, id) = (owner.stored_name(), owner.id());
    let wanted = view.service(&name).filter(|service| service.is_load_balancer && !service.deleting);
    let Some(service) = wanted else { return (Precedence::Leaving, 0, name) };
    let names_address = || {
        let intent = loadline_dialects::read(&name, service, None, &view.options().dialects).intent;
        let of_gateway = || Gateway::of(view, owner).is_some_and(|gateway| !gateway.spec.addresses.is_empty());
        intent.is_some_and(|intent| intent.placement.names_an_address()) || of_gateway()
    };
    let precedence = if view.record(&id).is_some() || !view.addresses_of(&AddressUse::Claim(id)).is_empty() {
        Precedence::Holder
    } else if service.status.addresses().next().is_some() {
        Precedence::Published
    } else if names_address() {
        Precedence::Particular
    } else {
        Precedence::Indifferent
    };
    (precedence, service.created.unwrap_or(i64::MAX), name)
}
