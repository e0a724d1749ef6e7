use std::collections::BTreeMap;
use std::net::IpAddr;

use loadline_model::{AddressPool, BalancerId, Inputs, ObjectRef};

use crate::inventory::loopback_pools;
use crate::links::Links;
use crate::options::{Options, Site};

/// The inputs, with the indexes that let a decision look at one balancer only.
#[derive(Debug)]
pub(crate) struct World {
    pub options: Options,
    pub inputs: Inputs,
    /// From each slice to its Service.
    pub slices: Links<ObjectRef, ObjectRef>,
    /// From everything that has a hold on an address to that address.
    pub holds: Links<Hold, IpAddr>,
    /// From each inline certificate of the vault to its balancer.
    pub inline: Links<String, BalancerId>,
    loopback_pools: BTreeMap<String, AddressPool>,
}

/// A reason why an address is not free.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Hold {
    Claim(BalancerId),
    Record(BalancerId),
    /// A running job is about to claim it.
    Job(BalancerId),
    /// A Service's status shows it, perhaps on another controller's word.
    Status(BalancerId),
    Node(String),
}

impl Hold {
    pub fn balancer(&self) -> Option<&BalancerId> {
        match self {
            Self::Claim(id) | Self::Record(id) | Self::Job(id) | Self::Status(id) => Some(id),
            Self::Node(_) => None,
        }
    }
}

impl World {
    pub fn new(options: Options) -> Self {
        let (slices, holds, inline) = Default::default();
        Self { options, inputs: Inputs::default(), slices, holds, inline, loopback_pools: loopback_pools() }
    }

    pub fn pools(&self) -> &BTreeMap<String, AddressPool> {
        if self.inputs.pools.is_empty() && self.options.site == Site::Folder {
            &self.loopback_pools
        } else {
            &self.inputs.pools
        }
    }

    /// Whether `id` may serve an address that its record lists. The claim decides. A record whose claim was lost
    /// goes on serving, unless another record lists the address too.
    pub fn may_serve(&self, id: &BalancerId, ip: IpAddr) -> bool {
        match self.inputs.ledger.claims.get(&ip) {
            Some(owner) => owner == id,
            None => !self.holds.sources(&ip).any(|hold| matches!(hold, Hold::Record(other) if other != id)),
        }
    }
}
