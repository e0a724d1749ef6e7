//! The planner's inputs and their indexes.
//!
//! The fields are private to this module. So a decision can read them only through a [`View`], which records each
//! read, and every change reports the keys that it makes [`Stale`].

mod changes;
mod classes;
mod jobs;
mod keys;
mod resources;
mod view;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::{Arc, OnceLock};

pub(crate) use changes::Stale;
pub(crate) use keys::{AddressUse, IndexKey, KeyHash};
use loadline_dialects::nginx;
use loadline_model::{
    AddressPool, BalancerId, CertificatePolicy, Condition, ConfigEntries, Inputs, ObjectRef, OpaqueSecret,
    OrderDetails, Owner, PeerDetails, PoolDetails, Record, Resource, ResourceId, Service, TlsSecret, TxtRecord,
};
use resources::Resources;
pub(crate) use resources::{Link, MAX_ROUTES};
pub(crate) use view::View;

use crate::inventory::loopback_pools;
use crate::links::Links;
use crate::options::Options;

#[derive(Debug)]
pub(crate) struct World {
    /// The options never change, so reading them is not recorded.
    options: Options,
    /// Why this machine has no kernel path. It starts as the option of that name, which is then empty.
    no_kernel: Option<String>,
    /// Other controllers' IngressClasses that are served. Like the options, they never change.
    taken_classes: Vec<String>,
    inputs: Inputs,
    pool_details: BTreeMap<String, PoolDetails>,
    peer_details: BTreeMap<String, PeerDetails>,
    /// The objects that exist but can't be read, each with the reason.
    invalid_owners: BTreeMap<Owner, String>,
    invalid_groups: BTreeMap<String, String>,
    invalid_certificate_policies: BTreeMap<String, String>,
    certificate_policies: BTreeMap<String, CertificatePolicy>,
    /// No decision reads these, or the records that they have.
    order_details: BTreeMap<String, OrderDetails>,
    challenge_records: BTreeMap<String, TxtRecord>,

    /// The condition that the machines' observations give each balancer and route. Only the leader has these.
    health: BTreeMap<Owner, Condition>,

    resources: Resources,
    namespace_labels: BTreeMap<String, BTreeMap<String, String>>,
    ca_bundles: BTreeMap<ObjectRef, Arc<str>>,
    config_maps: BTreeMap<ObjectRef, Arc<ConfigEntries>>,
    /// Each ConfigMap as ingress-nginx's, once a class has asked for it.
    nginx_configs: BTreeMap<ObjectRef, OnceLock<nginx::Keys>>,
    opaque_secrets: BTreeMap<ObjectRef, Arc<OpaqueSecret>>,
    external_names: BTreeMap<ObjectRef, String>,
    /// The TLS Secrets that have a revocation list.
    revocation_lists: BTreeMap<ObjectRef, ()>,
    /// Links each EndpointSlice to its Service.
    slices: Links<ObjectRef, ObjectRef>,
    /// Links each Service to its node ports.
    node_ports: Links<ObjectRef, u16>,
    address_uses: Links<AddressUse, IpAddr>,
    /// Links each record, and each job that is about to write one, to its index keys.
    index: Links<AddressUse, IndexKey>,
    /// The records that running jobs are about to write.
    pending: BTreeMap<BalancerId, Record>,
    /// Links each inline certificate in the vault to its balancer.
    inline: Links<String, BalancerId>,
    /// Links each balancer to the Secrets in its record.
    secret_users: Links<BalancerId, ObjectRef>,
    /// Secrets whose finalizer may not match their use.
    unsettled_secrets: BTreeSet<ObjectRef>,
    /// What each record remembers of its owner's object.
    accepted: BTreeMap<ObjectRef, Service>,
    /// The declared pools, each with the first and last addresses of its CIDRs too.
    whole_pools: BTreeMap<String, AddressPool>,
    loopback_pools: BTreeMap<String, AddressPool>,
}

impl World {
    pub fn new(mut options: Options) -> Self {
        Self {
            no_kernel: options.no_kernel.take(),
            options,
            taken_classes: Vec::new(),
            inputs: Inputs::default(),
            pool_details: BTreeMap::new(),
            peer_details: BTreeMap::new(),
            invalid_owners: BTreeMap::new(),
            invalid_groups: BTreeMap::new(),
            invalid_certificate_policies: BTreeMap::new(),
            certificate_policies: BTreeMap::new(),
            order_details: BTreeMap::new(),
            challenge_records: BTreeMap::new(),
            health: BTreeMap::new(),
            resources: Resources::default(),
            namespace_labels: BTreeMap::new(),
            ca_bundles: BTreeMap::new(),
            config_maps: BTreeMap::new(),
            nginx_configs: BTreeMap::new(),
            opaque_secrets: BTreeMap::new(),
            external_names: BTreeMap::new(),
            revocation_lists: BTreeMap::new(),
            slices: Links::default(),
            node_ports: Links::default(),
            address_uses: Links::default(),
            index: Links::default(),
            pending: BTreeMap::new(),
            inline: Links::default(),
            secret_users: Links::default(),
            unsettled_secrets: BTreeSet::new(),
            accepted: BTreeMap::new(),
            whole_pools: BTreeMap::new(),
            loopback_pools: loopback_pools(),
        }
    }

    /// The inputs, for the planner's callers. `admit` and `resolve` have no `World` to call this on.
    pub fn inputs(&self) -> &Inputs {
        &self.inputs
    }

    pub fn order_details(&self) -> &BTreeMap<String, OrderDetails> {
        &self.order_details
    }

    pub fn challenge_records(&self) -> &BTreeMap<String, TxtRecord> {
        &self.challenge_records
    }

    pub fn resources(&self) -> impl Iterator<Item = (&ResourceId, &Resource)> {
        self.resources.all.iter().map(|(id, resource)| (id, &**resource))
    }

    /// Whether anything is left of `owner`: its object, its record, a claim or an entry of the vault.
    pub fn has_trace_of(&self, owner: &Owner) -> bool {
        let id = owner.id();
        self.inputs.services.contains_key(&owner.stored_name())
            || self.invalid_owners.contains_key(owner)
            || self.inputs.ledger.balancers.contains_key(&id)
            || self.inline.sources(&id).next().is_some()
            || !self.address_uses.targets(&AddressUse::Claim(id)).is_empty()
    }

    /// Lists the Secrets whose finalizer is wrong, each with whether it is in use.
    pub fn secrets_to_mark(&mut self) -> Vec<(ObjectRef, bool)> {
        let is_used = |name: &ObjectRef| self.secret_users.sources(name).next().is_some();
        // Kubernetes lets nothing be added to an object that is being deleted.
        let is_wrong = |name: &ObjectRef, secret: &TlsSecret| {
            secret.protected != is_used(name) && (secret.protected || !secret.deleting)
        };
        self.unsettled_secrets
            .retain(|name| self.inputs.secrets.get(name).is_some_and(|secret| is_wrong(name, secret)));
        self.unsettled_secrets.iter().map(|name| (name.clone(), is_used(name))).collect()
    }
}
