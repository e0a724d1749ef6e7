use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use serde::{Deserialize, Serialize};

use crate::{Announce, BalancerId, Change, Intent, Limits, ObjectRef, Owner, Protocol, Scope};

/// The first version of the ledger's stored form, in a folder and in a cluster.
/// It is used for all data that it can represent.
pub const LEDGER_FORMAT: u32 = 1;
/// The newest version that this release reads. Format 2 is for Gateways, and for records with filters or rule
/// conditions. A release that doesn't know those refuses it, and so never serves a route without its guards.
pub const MAX_LEDGER_FORMAT: u32 = 2;

/// What must be remembered across restarts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ledger {
    pub balancers: BTreeMap<BalancerId, Record>,
    /// An address is claimed before any record uses it. Where the two disagree, the claim is right.
    pub claims: BTreeMap<IpAddr, BalancerId>,
}

impl Ledger {
    /// The oldest format that holds every record.
    pub fn format(&self) -> u32 {
        self.balancers.values().map(Record::format).max().unwrap_or(LEDGER_FORMAT)
    }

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
    /// A copy of the plan's limits, so that they still apply if the plan is deleted.
    #[serde(default)]
    pub limits: Limits,
    /// Addresses that an earlier Service of this name left. They are not served, and no other Service gets them.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub reserved: Vec<Assigned>,
    /// True if the Service was deleted, and the record remains for what the Service asked to keep.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub is_left: bool,
    /// The balancer that this Service is a guest of.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host: Option<BalancerId>,
    /// The balancer's project. `None` means the default project.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub project: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub budget: Option<Budget>,
    /// The last known members of each listener.
    /// They are stored for a balancer that outlasts its Service, because the endpoints are deleted with the Service.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub last_members: Vec<LastMembers>,
}

/// A rate that several balancers share.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Budget {
    pub name: String,
    pub bytes_a_second: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LastMembers {
    pub port: u16,
    pub protocol: Protocol,
    /// Each member's address, weight and node.
    pub members: Vec<(SocketAddr, u32, Option<String>)>,
}

impl Record {
    /// The oldest format that holds this record.
    pub fn format(&self) -> u32 {
        let intent = &self.intent;
        let has_guards =
            intent.has_filters() || intent.has_rule_conditions() || intent.guarded_ports().next().is_some();
        if has_guards || matches!(self.owner(), Owner::Gateway(_) | Owner::IngressClass(_)) { 2 } else { LEDGER_FORMAT }
    }

    /// False if the Service was deleted and the record holds only reserved addresses.
    pub fn is_served(&self) -> bool {
        !self.is_left || !self.addresses.is_empty()
    }

    /// The addresses that the balancer serves, followed by the reserved ones.
    pub fn all_addresses(&self) -> impl Iterator<Item = &Assigned> {
        self.addresses.iter().chain(&self.reserved)
    }

    /// The addresses that the record holds only because a deleted Service left them.
    pub fn left_addresses(&self) -> impl Iterator<Item = &Assigned> {
        self.addresses.iter().filter(|_| self.is_left).chain(&self.reserved)
    }

    /// Returns the deleted Service that left `ip`. The error says why the address can't be released.
    pub fn leaver_of<'a>(records: impl IntoIterator<Item = &'a Self>, ip: IpAddr) -> Result<&'a ObjectRef, String> {
        match records.into_iter().find(|record| record.all_addresses().any(|assigned| assigned.ip == ip)) {
            Some(record) if record.left_addresses().any(|assigned| assigned.ip == ip) => Ok(&record.service),
            Some(record) => Err(match record.owner() {
                crate::Owner::Gateway(name) => format!("{ip} is in use by {name}; delete that Gateway first"),
                owner => format!("{ip} is in use by {}; delete that {} first", record.service, owner.noun()),
            }),
            None => Err(format!("{ip} is not reserved; `loadline status` lists those that are")),
        }
    }
}

/// An address with a copy of its pool's settings, so that it is still served if the pool is deleted.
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
