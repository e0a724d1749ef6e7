use std::collections::BTreeMap;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::{Announce, BalancerId, Change, Intent, Limits, ObjectRef, Scope};

/// The version of the ledger's stored form, in a folder and in a cluster.
pub const LEDGER_FORMAT: u32 = 1;

/// What must be remembered across restarts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ledger {
    pub balancers: BTreeMap<BalancerId, Record>,
    /// An address is claimed before any record uses it. Where the two disagree, the claim is right.
    pub claims: BTreeMap<IpAddr, BalancerId>,
}

impl Ledger {
    /// The changes that turn `self` into `other`.
    pub fn changes_to(&self, other: &Self) -> Vec<Change> {
        let records = differences(&self.balancers, &other.balancers);
        let claims = differences(&self.claims, &other.claims);
        records
            .map(|(id, record)| Change::Record(id, record.map(Box::new)))
            .chain(claims.map(|(address, owner)| Change::Claim(address, owner)))
            .collect()
    }
}

fn differences<K: Ord + Clone, V: PartialEq + Clone>(
    old: &BTreeMap<K, V>,
    new: &BTreeMap<K, V>,
) -> impl Iterator<Item = (K, Option<V>)> {
    let gone = old.keys().filter(|key| !new.contains_key(key)).map(|key| (key.clone(), None));
    let changed = new.iter().filter(|(key, value)| old.get(key) != Some(value));
    gone.chain(changed.map(|(key, value)| (key.clone(), Some(value.clone()))))
}

/// One balancer: its addresses, and the last intent that was accepted for it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub service: ObjectRef,
    pub addresses: Vec<Assigned>,
    pub intent: Intent,
    /// Its plan's, so that they outlast the plan.
    #[serde(default)]
    pub limits: Limits,
}

/// An address with what it needs of its pool, so that it is still served if the pool goes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Assigned {
    pub ip: IpAddr,
    pub pool: String,
    pub scope: Scope,
    pub announce: Announce,
    pub interface: Option<String>,
    pub zone: Option<String>,
}
