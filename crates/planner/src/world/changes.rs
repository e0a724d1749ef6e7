//! Stores each change of input, keeps the indexes in step, and reports the keys that the change touches.

use std::collections::BTreeMap;
use std::net::IpAddr;

use loadline_model::{
    AddressRange, BalancerId, Certificate, Change, Condition, EndpointSlice, Input, NATIVE_CLASS, Node, ObjectRef,
    Owner, Record, ResourceId, Service, SharedBalancer, TlsSecret, VaultEntry,
};

use super::World;
use super::keys::{AddressUse, IndexKey, InputKey, KeyHash};

/// What some changes have made stale.
#[derive(Debug, Default)]
pub(crate) struct Stale {
    pub changed: Vec<KeyHash>,
    /// Keys that have only gained an entry. That frees nothing, so their readers can wait until other work is done.
    /// To admit them all again after each of many newcomers would take quadratic time.
    pub grown: Vec<KeyHash>,
    /// Owners whose own object or part of the ledger has changed. A new owner has read nothing yet.
    pub owners: Vec<Owner>,
    /// Balancers whose own record has changed.
    pub balancers: Vec<BalancerId>,
    /// Objects of Gateway API that have changed.
    pub resources: Vec<ResourceId>,
}

impl Stale {
    pub(super) fn touch(&mut self, key: InputKey<'_>, has_only_grown: bool) {
        if has_only_grown { &mut self.grown } else { &mut self.changed }.push(key.into());
    }

    /// Stores `value` under `name`. If that changes the map, this marks `keys` and returns true.
    pub(super) fn store<K: Ord + Clone, V: PartialEq>(
        &mut self,
        map: &mut BTreeMap<K, V>,
        name: &K,
        value: Option<V>,
        keys: &[InputKey<'_>],
    ) -> bool {
        if map.get(name) == value.as_ref() {
            return false;
        }
        match value {
            Some(value) => map.insert(name.clone(), value),
            None => map.remove(name),
        };
        keys.iter().for_each(|key| self.touch(*key, false));
        true
    }
}

impl World {
    pub fn take(&mut self, input: Input, stale: &mut Stale) {
        let may_imply = matches!(input, Input::Resource(..) | Input::Change(Change::Service(..) | Change::Record(..)));
        match input {
            Input::Change(change) => self.apply(change, stale),
            Input::PoolDetails(name, details) => {
                stale.store(&mut self.pool_details, &name, details, &[InputKey::Pools]);
                self.index_pool(&name);
            }
            Input::PeerDetails(name, details) => {
                _ = stale.store(&mut self.peer_details, &name, details, &[InputKey::Bgp])
            }
            Input::InvalidOwner(owner, why) => {
                if stale.store(&mut self.invalid_owners, &owner, why, &[InputKey::Service(&owner.stored_name())]) {
                    stale.owners.push(owner);
                }
            }
            Input::InvalidGroup(name, why) => {
                stale.store(&mut self.invalid_groups, &name, why, &[InputKey::SecurityGroups]);
            }
            Input::Resource(id, resource) => self.resources.put(id, resource, stale),
            Input::NamespaceLabels(name, labels) => {
                stale.store(&mut self.namespace_labels, &name, labels, &[InputKey::NamespaceLabels]);
            }
            Input::CaBundle(name, pem) => {
                _ = stale.store(&mut self.ca_bundles, &name, pem, &[InputKey::CaBundle(&name)])
            }
            Input::ConfigMap(name, entries) => {
                match entries {
                    Some(_) => self.nginx_configs.insert(name.clone(), Default::default()),
                    None => self.nginx_configs.remove(&name),
                };
                stale.store(&mut self.config_maps, &name, entries, &[InputKey::ConfigMap(&name)]);
            }
            Input::OpaqueSecret(name, secret) => {
                stale.store(&mut self.opaque_secrets, &name, secret, &[InputKey::OpaqueSecret(&name)]);
            }
            Input::RevocationList(name, has_one) => {
                stale.store(&mut self.revocation_lists, &name, has_one.then_some(()), &[InputKey::Secret(&name)]);
            }
            Input::ExternalName(name, host) => {
                stale.store(&mut self.external_names, &name, host, &[InputKey::ExternalName(&name)]);
            }
            Input::CertificatePolicy(name, policy) => {
                stale.store(&mut self.certificate_policies, &name, policy, &[InputKey::CertificatePolicies]);
            }
            Input::InvalidCertificatePolicy(name, why) => {
                stale.store(&mut self.invalid_certificate_policies, &name, why, &[InputKey::CertificatePolicies]);
            }
            Input::OrderDetails(name, details) => {
                let record = details.as_ref().and_then(|details| details.txt.clone());
                stale.store(&mut self.challenge_records, &name, record, &[]);
                stale.store(&mut self.order_details, &name, details.map(|details| *details), &[]);
            }
            _ => debug_assert!(false, "the planner has no place for {input:?}"),
        }
        if may_imply {
            self.imply_classes(stale);
        }
    }

    fn apply(&mut self, change: Change, stale: &mut Stale) {
        use InputKey as Key;
        if matches!(&change, Change::Service(name, None) if self.is_implied_class(name)) {
            return;
        }
        let inputs = &mut self.inputs;
        match change {
            Change::Service(name, service) => self.put_service(name, service.map(|service| *service), stale),
            Change::Slice(name, slice) => self.put_slice(name, slice, stale),
            Change::Node(name, node) => self.put_node(name, node, stale),
            Change::Secret(name, secret) => self.put_secret(name, secret, stale),
            Change::Kept(name, entry) => self.put_vault_entry(name, entry, stale),
            Change::Record(id, record) => self.put_record(id, record.map(|record| *record), stale),
            Change::Claim(ip, id) => self.put_claim(ip, id, stale),
            Change::Pool(name, pool) => {
                stale.store(&mut inputs.pools, &name, pool, &[Key::Pools]);
                self.index_pool(&name);
            }
            Change::SecurityGroup(name, group) => {
                stale.store(&mut inputs.security_groups, &name, group, &[Key::SecurityGroups]);
            }
            Change::Plan(name, plan) => _ = stale.store(&mut inputs.plans, &name, plan, &[Key::Plans]),
            Change::Project(name, project) => _ = stale.store(&mut inputs.projects, &name, project, &[Key::Projects]),
            Change::TlsPolicy(name, policy) => {
                stale.store(&mut inputs.tls_policies, &name, policy, &[Key::TlsPolicies]);
            }
            Change::PrivateLink(name, link) => {
                stale.store(&mut inputs.private_links, &name, link, &[Key::PrivateLinks]);
            }
            Change::BgpPeer(name, peer) => {
                stale.store(&mut inputs.bgp_peers, &name, peer.map(|peer| *peer), &[Key::Bgp]);
            }
            Change::Password(name, password) => _ = stale.store(&mut inputs.passwords, &name, password, &[Key::Bgp]),
            Change::HostList(name, hosts) => {
                stale.store(&mut inputs.host_lists, &name, hosts, &[Key::HostList(&name)]);
            }
            Change::Tenancy(name, tenancy) => {
                stale.store(&mut inputs.tenancies, &name, tenancy, &[Key::Tenancy(&name), Key::Tenancies]);
            }
            Change::Resolved(name, ips) => _ = stale.store(&mut inputs.resolved, &name, ips, &[Key::Resolved(&name)]),
            Change::Serving(ip, serving) => _ = stale.store(&mut inputs.serving, &ip, serving, &[Key::Serving(ip)]),
            Change::MachineAddresses(addresses) => {
                if std::mem::replace(&mut inputs.machine_addresses, addresses) != inputs.machine_addresses {
                    stale.touch(Key::MachineAddresses, false);
                }
            }
        }
    }

    pub fn set_time(&mut self, now: i64, stale: &mut Stale) {
        let before = std::mem::replace(&mut self.inputs.now, now);
        let in_vault = self.inputs.vault.values().filter_map(|entry| match entry {
            VaultEntry::Inline { certificate, .. } => Some(certificate),
            VaultEntry::Order(order) => order.certificate.as_ref(),
            VaultEntry::Account(_) => None,
        });
        let in_secrets = self.inputs.secrets.values().filter_map(|secret| secret.certificate.as_ref());
        let has_crossed = |certificate: &Certificate| (certificate.not_after < before) != (certificate.not_after < now);
        if in_secrets.chain(in_vault).any(|certificate| has_crossed(certificate)) {
            stale.touch(InputKey::Clock, false);
        }
    }

    pub fn set_health(&mut self, owner: &Owner, condition: Option<Condition>, stale: &mut Stale) {
        stale.store(&mut self.health, owner, condition, &[InputKey::Health(owner)]);
    }

    pub fn lose_kernel(&mut self, why: String, stale: &mut Stale) {
        self.no_kernel = Some(why);
        stale.touch(InputKey::KernelPath, false);
    }

    pub(super) fn put_service(&mut self, name: ObjectRef, service: Option<Service>, stale: &mut Stale) {
        let published = service.iter().flat_map(|service| service.status.addresses()).collect();
        let node_ports: Vec<u16> =
            service.iter().flat_map(|service| &service.ports).filter_map(|port| port.node_port).collect();
        if !stale.store(&mut self.inputs.services, &name, service, &[InputKey::Service(&name)]) {
            return;
        }
        let owner = Owner::of(&name);
        self.node_ports
            .set(&name, node_ports)
            .into_iter()
            .for_each(|port| stale.touch(InputKey::NodePort(port), false));
        self.set_addresses(&AddressUse::Status(owner.id()), published, stale);
        if owner.namespace().is_none() {
            stale.touch(InputKey::SharedBalancers, false);
        }
        stale.owners.push(owner);
        self.imply_hostname_balancer(stale);
    }

    fn put_slice(&mut self, name: ObjectRef, slice: Option<EndpointSlice>, stale: &mut Stale) {
        let service = slice.as_ref().map(|slice| ObjectRef::new(&name.namespace, &slice.service));
        if stale.store(&mut self.inputs.slices, &name, slice, &[]) {
            for service in self.slices.set(&name, service.clone()).into_iter().chain(service) {
                stale.touch(InputKey::Slices(&service), false);
            }
        }
    }

    fn put_node(&mut self, name: String, node: Option<Node>, stale: &mut Stale) {
        let addresses = node.as_ref().map(|node| node.addresses.clone()).unwrap_or_default();
        if stale.store(&mut self.inputs.nodes, &name, node, &[InputKey::Node(&name), InputKey::Nodes]) {
            self.set_addresses(&AddressUse::Node(name), addresses, stale);
        }
    }

    fn put_secret(&mut self, name: ObjectRef, mut secret: Option<TlsSecret>, stale: &mut Stale) {
        // If a rotated Secret has no valid certificate, the last working certificate stays.
        let broken = secret.as_mut().filter(|secret| secret.certificate.is_none());
        if let Some((broken, former)) = broken.zip(self.inputs.secrets.get(&name)) {
            broken.certificate.clone_from(&former.certificate);
        }
        let keys = [InputKey::Secret(&name), InputKey::Secrets(&name.namespace)];
        if stale.store(&mut self.inputs.secrets, &name, secret, &keys) {
            self.unsettle(name);
        }
    }

    /// Queues a Secret for a check of its finalizer. Only a leader drains the queue, so deleted Secrets are removed
    /// here, or their names would pile up on other machines.
    fn unsettle(&mut self, secret: ObjectRef) {
        match self.inputs.secrets.contains_key(&secret) {
            true => self.unsettled_secrets.insert(secret),
            false => self.unsettled_secrets.remove(&secret),
        };
    }

    fn put_vault_entry(&mut self, name: String, entry: Option<VaultEntry>, stale: &mut Stale) {
        let balancer = if let Some(VaultEntry::Inline { owner, .. }) = &entry { Some(owner.clone()) } else { None };
        if stale.store(&mut self.inputs.vault, &name, entry, &[InputKey::Vault(&name)]) {
            for id in self.inline.set(&name, balancer) {
                stale.touch(InputKey::InlineCertificates(&id), false);
                stale.owners.extend(id.owner());
            }
        }
    }

    fn put_record(&mut self, id: BalancerId, record: Option<Record>, stale: &mut Stale) {
        let secrets: Vec<ObjectRef> = record.iter().flat_map(|record| record.intent.secrets()).cloned().collect();
        let addresses = record.iter().flat_map(Record::all_addresses).map(|assigned| assigned.ip).collect();
        let index_keys = record.as_ref().map(IndexKey::all_of).unwrap_or_default();
        let accepted = record.as_ref().and_then(crate::accepted::recall);
        let is_new = !self.inputs.ledger.balancers.contains_key(&id);
        if !stale.store(&mut self.inputs.ledger.balancers, &id, record, &[InputKey::Record(&id)]) {
            return;
        }
        self.secret_users.set(&id, secrets).into_iter().for_each(|secret| self.unsettle(secret));
        if let Some(name) = id.service()
            && stale.store(&mut self.accepted, &name, accepted, &[InputKey::Accepted(&name)])
            && matches!(Owner::of(&name), Owner::Shared(_))
        {
            stale.touch(InputKey::SharedBalancers, false);
        }
        self.set_addresses(&AddressUse::Record(id.clone()), addresses, stale);
        self.set_index_keys(&AddressUse::Record(id.clone()), index_keys, is_new, stale);
        stale.owners.extend(id.owner());
        stale.balancers.push(id);
        self.imply_hostname_balancer(stale);
    }

    fn put_claim(&mut self, ip: IpAddr, claimant: Option<BalancerId>, stale: &mut Stale) {
        let former = self.inputs.ledger.claims.get(&ip).cloned();
        if !stale.store(&mut self.inputs.ledger.claims, &ip, claimant.clone(), &[InputKey::Claim(ip)]) {
            return;
        }
        for (id, has_it) in former.map(|id| (id, false)).into_iter().chain(claimant.map(|id| (id, true))) {
            stale.owners.extend(id.owner());
            let user = AddressUse::Claim(id);
            let others = self.address_uses.targets(&user).iter().copied().filter(|other| *other != ip);
            self.set_addresses(&user, others.chain(has_it.then_some(ip)).collect(), stale);
        }
    }

    pub(super) fn set_addresses(&mut self, user: &AddressUse, addresses: Vec<IpAddr>, stale: &mut Stale) {
        for ip in self.address_uses.set(user, addresses.iter().copied()) {
            let is_still_used = self.address_uses.sources(&ip).next().is_some();
            stale.touch(InputKey::AddressesOf(user), false);
            stale.touch(InputKey::UsesOf(ip), addresses.contains(&ip));
            stale.touch(InputKey::UsedAddresses, is_still_used);
        }
    }

    /// Readers of an index key see the content of its records, so even the keys that stay are touched.
    pub(super) fn set_index_keys(
        &mut self,
        user: &AddressUse,
        keys: Vec<IndexKey>,
        has_only_grown: bool,
        stale: &mut Stale,
    ) {
        for key in self.index.set(user, keys.clone()).into_iter().chain(keys) {
            stale.touch(InputKey::Index(&key), has_only_grown);
        }
    }

    fn index_pool(&mut self, name: &str) {
        let Some(mut pool) = self.inputs.pools.get(name).cloned() else { return drop(self.whole_pools.remove(name)) };
        let networks = self.pool_details.get(name).into_iter().flat_map(|details| &details.networks);
        pool.ranges.extend(networks.map(|cidr| AddressRange { first: cidr.network(), last: cidr.broadcast() }));
        self.whole_pools.insert(name.into(), pool);
    }

    /// While any record has a hostname and the operator declares no SharedBalancer for them, a default one stands in.
    fn imply_hostname_balancer(&mut self, stale: &mut Stale) {
        let name = Owner::hostnames().stored_name();
        let is_wanted = self.index.sources(&IndexKey::WithHostname).any(|user| matches!(user, AddressUse::Record(_)));
        match self.inputs.services.get(&name).and_then(|service| service.shared.as_ref()) {
            None if is_wanted => {
                let shared = Some(Box::new(SharedBalancer { is_implied: true, ..SharedBalancer::default() }));
                let class = Some(NATIVE_CLASS.into());
                self.put_service(
                    name,
                    Some(Service { is_load_balancer: true, class, shared, ..Service::default() }),
                    stale,
                );
            }
            Some(shared) if shared.is_implied && !is_wanted => self.put_service(name, None, stale),
            _ => {}
        }
    }
}
