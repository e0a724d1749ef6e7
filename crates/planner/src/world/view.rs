//! The only way in which a decision reads the world.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use loadline_dialects::nginx;
use loadline_model::{
    AddressPool, AddressRange, BalancerId, BgpPeer, Certificate, CertificatePolicy, Condition, ConfigEntries,
    EndpointSlice, LabelSelector, Node, ObjectRef, OpaqueSecret, Order, Owner, Password, PeerDetails, Plan,
    PrivateLink, Project, Record, SecurityGroup, Service, Serving, Tenancy, TlsPolicy, TlsSecret, VaultEntry,
    WrittenHost,
};

use loadline_model::{Resource, ResourceId};

use super::keys::{AddressUse, IndexKey, InputKey, KeyHash};
use super::{Link, World};
use crate::ingress::Parsed;
use crate::options::{Options, Site};

/// Every getter records what it reads, even when it finds nothing: the missing input may come later.
pub(crate) struct View<'a> {
    world: &'a World,
    reads: RefCell<Vec<KeyHash>>,
}

impl<'a> View<'a> {
    pub fn new(world: &'a World) -> Self {
        Self { world, reads: RefCell::default() }
    }

    pub fn into_reads(self) -> BTreeSet<KeyHash> {
        self.reads.into_inner().into_iter().collect()
    }

    /// Makes a part of a decision that others may share, and returns it with what it has read.
    pub fn apart<T>(&self, decide: impl FnOnce(&Self) -> T) -> (T, BTreeSet<KeyHash>) {
        let view = Self::new(self.world);
        (decide(&view), view.into_reads())
    }

    /// Records the reads of a shared part as this decision's.
    pub fn read_again(&self, reads: &BTreeSet<KeyHash>) {
        self.reads.borrow_mut().extend(reads);
    }

    fn read(&self, key: InputKey<'_>) -> &'a World {
        self.reads.borrow_mut().push(key.into());
        self.world
    }
}

/// This machine's options and observations.
impl<'a> View<'a> {
    pub fn options(&self) -> &'a Options {
        &self.world.options
    }

    pub fn health(&self, owner: &Owner) -> Option<&'a Condition> {
        self.read(InputKey::Health(owner)).health.get(owner)
    }

    /// Why this machine has no kernel path, if it has none.
    pub fn no_kernel(&self) -> Option<&'a String> {
        self.read(InputKey::KernelPath).no_kernel.as_ref()
    }

    pub fn has_expired(&self, certificate: &Certificate) -> bool {
        certificate.not_after < self.read(InputKey::Clock).inputs.now
    }

    /// The addresses of this machine and of the other machines that run Loadline.
    pub fn machine_addresses(&self) -> &'a BTreeSet<IpAddr> {
        &self.read(InputKey::MachineAddresses).inputs.machine_addresses
    }

    pub fn resolved(&self, name: &str) -> Option<&'a Vec<IpAddr>> {
        self.read(InputKey::Resolved(name)).inputs.resolved.get(name)
    }

    pub fn serving(&self, ip: IpAddr) -> Option<&'a Serving> {
        self.read(InputKey::Serving(ip)).inputs.serving.get(&ip)
    }
}

/// The objects of a cluster or a folder.
impl<'a> View<'a> {
    /// An owner's object as it is now, by its stored name.
    pub fn service(&self, name: &ObjectRef) -> Option<&'a Service> {
        self.read(InputKey::Service(name)).inputs.services.get(name)
    }

    /// Why the owner's object can't be read, if it exists and is invalid.
    pub fn invalidity(&self, owner: &Owner) -> Option<&'a String> {
        self.read(InputKey::Service(&owner.stored_name())).invalid_owners.get(owner)
    }

    /// An owner's object as its record remembers it.
    pub fn accepted(&self, name: &ObjectRef) -> Option<&'a Service> {
        self.read(InputKey::Accepted(name)).accepted.get(name)
    }

    /// The stored names of the SharedBalancers that exist or were accepted. A name may come twice.
    pub fn shared_balancers(&self) -> impl Iterator<Item = &'a ObjectRef> + use<'a> {
        let world = self.read(InputKey::SharedBalancers);
        [&world.inputs.services, &world.accepted].into_iter().flat_map(|services| {
            let names = services.range(Owner::Shared(String::new()).stored_name()..).map(|(name, _)| name);
            names
                .take_while(|name| Owner::of(name).namespace().is_none())
                .filter(|name| matches!(Owner::of(name), Owner::Shared(_)))
        })
    }

    /// The owners of the IngressClasses that are declared, built in or taken over.
    pub fn class_owners(&self) -> impl Iterator<Item = Owner> + use<'a> {
        let services = &self.read(InputKey::SharedBalancers).inputs.services;
        let owners = services.range(Owner::Shared(String::new()).stored_name()..).map(|(name, _)| Owner::of(name));
        owners.take_while(|owner| owner.namespace().is_none()).filter(|owner| matches!(owner, Owner::IngressClass(_)))
    }

    pub fn slices(&self, service: &ObjectRef) -> impl Iterator<Item = &'a EndpointSlice> + use<'a> {
        let world = self.read(InputKey::Slices(service));
        world.slices.sources(service).filter_map(|name| world.inputs.slices.get(name))
    }

    pub fn node_port_users(&self, port: u16) -> impl Iterator<Item = &'a ObjectRef> + use<'a> {
        self.read(InputKey::NodePort(port)).node_ports.sources(&port)
    }

    pub fn node(&self, name: &str) -> Option<&'a Node> {
        self.read(InputKey::Node(name)).inputs.nodes.get(name)
    }

    pub fn nodes(&self) -> &'a BTreeMap<String, Node> {
        &self.read(InputKey::Nodes).inputs.nodes
    }

    pub fn secret(&self, name: &ObjectRef) -> Option<(&'a ObjectRef, &'a TlsSecret)> {
        self.read(InputKey::Secret(name)).inputs.secrets.get_key_value(name)
    }

    pub fn secrets_in(&self, namespace: &'a str) -> impl Iterator<Item = (&'a ObjectRef, &'a TlsSecret)> + use<'a> {
        let secrets = self.read(InputKey::Secrets(namespace)).inputs.secrets.range(ObjectRef::new(namespace, "")..);
        secrets.take_while(move |(name, _)| name.namespace == namespace)
    }

    pub fn host_list(&self, name: &ObjectRef) -> Option<&'a Vec<WrittenHost>> {
        self.read(InputKey::HostList(name)).inputs.host_lists.get(name)
    }

    pub fn tenancy(&self, namespace: &str) -> Option<&'a Tenancy> {
        self.read(InputKey::Tenancy(namespace)).inputs.tenancies.get(namespace)
    }

    pub fn tenancies(&self) -> &'a BTreeMap<String, Tenancy> {
        &self.read(InputKey::Tenancies).inputs.tenancies
    }
}

/// Gateway API's objects, and what only they name.
impl<'a> View<'a> {
    pub fn resource(&self, id: &ResourceId) -> Option<(&'a ResourceId, &'a Resource)> {
        self.read(InputKey::Resource(id)).resources.all.get_key_value(id).map(|(id, resource)| (id, &**resource))
    }

    pub fn linked(&self, link: &Link) -> impl Iterator<Item = (&'a ResourceId, &'a Resource)> + use<'a> {
        let resources = &self.read(InputKey::Linked(link)).resources;
        resources.links.sources(link).filter_map(|id| Some((id, &**resources.all.get(id)?)))
    }

    /// Whether a route is beyond its namespace's limit. The caller has read the route itself.
    pub fn is_surplus(&self, route: &ResourceId) -> bool {
        self.read(InputKey::SurplusRoutes).resources.is_surplus(route)
    }

    pub fn namespace_labels(&self, namespace: &str) -> Option<&'a BTreeMap<String, String>> {
        self.read(InputKey::NamespaceLabels).namespace_labels.get(namespace)
    }

    pub fn config_map(&self, name: &ObjectRef) -> Option<&'a ConfigEntries> {
        self.read(InputKey::ConfigMap(name)).config_maps.get(name).map(|entries| &**entries)
    }

    pub fn opaque_secret(&self, name: &ObjectRef) -> Option<&'a OpaqueSecret> {
        self.read(InputKey::OpaqueSecret(name)).opaque_secrets.get(name).map(|secret| &**secret)
    }

    pub fn has_revocation_list(&self, secret: &ObjectRef) -> bool {
        self.read(InputKey::Secret(secret)).revocation_lists.contains_key(secret)
            || self.opaque_secret(secret).is_some_and(|secret| secret.has_crl)
    }

    pub fn external_name(&self, service: &ObjectRef) -> Option<&'a String> {
        self.read(InputKey::ExternalName(service)).external_names.get(service)
    }

    pub fn ca_bundle(&self, name: &ObjectRef) -> Option<&'a str> {
        self.read(InputKey::CaBundle(name)).ca_bundles.get(name).map(|pem| &**pem)
    }
}

/// What only Ingresses need.
impl<'a> View<'a> {
    pub fn taken_classes(&self) -> &'a [String] {
        &self.world.taken_classes
    }

    /// The caller has read the Ingress itself, or a link to it.
    pub fn parsed(&self, ingress: &ResourceId) -> Option<&'a Parsed> {
        self.world.resources.ingresses.get(ingress)
    }

    pub fn nginx_config(&self, name: &ObjectRef) -> Option<&'a nginx::Keys> {
        let entries = self.config_map(name)?;
        Some(self.world.nginx_configs.get(name)?.get_or_init(|| nginx::Keys::of_config_map(entries)))
    }

    /// This read is not recorded, so only a question that is answered anew each time may make it.
    pub fn external_names(&self) -> &'a BTreeMap<ObjectRef, String> {
        &self.world.external_names
    }
}

/// The operator's inventory. Any entry may take an ID, so each kind is read as a whole.
impl<'a> View<'a> {
    /// The declared pools, or a folder's built-in ones while it declares none.
    pub fn pools(&self) -> &'a BTreeMap<String, AddressPool> {
        let world = self.read(InputKey::Pools);
        let is_built_in = world.whole_pools.is_empty() && world.options.site == Site::Folder;
        if is_built_in { &world.loopback_pools } else { &world.whole_pools }
    }

    pub fn declared_pools(&self) -> &'a BTreeMap<String, AddressPool> {
        &self.read(InputKey::Pools).whole_pools
    }

    /// The ranges from which a pool hands out addresses that nobody has named.
    pub fn free_ranges(&self, pool: &str) -> &'a [AddressRange] {
        let world = self.read(InputKey::Pools);
        world.inputs.pools.get(pool).or_else(|| world.loopback_pools.get(pool)).map_or(&[], |pool| &pool.ranges)
    }

    pub fn pool_node_selectors(&self, pool: &str) -> &'a [LabelSelector] {
        self.read(InputKey::Pools).pool_details.get(pool).map_or(&[], |details| &details.node_selectors)
    }

    pub fn security_groups(&self) -> &'a BTreeMap<String, SecurityGroup> {
        &self.read(InputKey::SecurityGroups).inputs.security_groups
    }

    /// Whether a SecurityGroup is invalid. It may be the one that a Service names, which then must not count as
    /// missing.
    pub fn has_invalid_group(&self) -> bool {
        let world = self.read(InputKey::SecurityGroups);
        world.invalid_groups.keys().any(|name| !world.inputs.security_groups.contains_key(name))
    }

    pub fn plans(&self) -> &'a BTreeMap<String, Plan> {
        &self.read(InputKey::Plans).inputs.plans
    }

    pub fn projects(&self) -> &'a BTreeMap<String, Project> {
        &self.read(InputKey::Projects).inputs.projects
    }

    pub fn tls_policies(&self) -> &'a BTreeMap<String, TlsPolicy> {
        &self.read(InputKey::TlsPolicies).inputs.tls_policies
    }

    pub fn private_links(&self) -> &'a BTreeMap<String, PrivateLink> {
        &self.read(InputKey::PrivateLinks).inputs.private_links
    }

    pub fn certificate_policies(&self) -> &'a BTreeMap<String, CertificatePolicy> {
        &self.read(InputKey::CertificatePolicies).certificate_policies
    }

    /// An invalid policy counts, so that it opens nothing.
    pub fn has_certificate_policies(&self) -> bool {
        let world = self.read(InputKey::CertificatePolicies);
        !world.certificate_policies.is_empty() || !world.invalid_certificate_policies.is_empty()
    }

    pub fn bgp_peers(&self) -> &'a BTreeMap<String, BgpPeer> {
        &self.read(InputKey::Bgp).inputs.bgp_peers
    }

    pub fn peer_details(&self) -> &'a BTreeMap<String, PeerDetails> {
        &self.read(InputKey::Bgp).peer_details
    }

    pub fn password(&self, name: &ObjectRef) -> Option<&'a Password> {
        self.read(InputKey::Bgp).inputs.passwords.get(name)
    }
}

/// The ledger and the vault.
impl<'a> View<'a> {
    pub fn record(&self, id: &BalancerId) -> Option<&'a Record> {
        self.read(InputKey::Record(id)).inputs.ledger.balancers.get(id)
    }

    pub fn claim(&self, ip: IpAddr) -> Option<&'a BalancerId> {
        self.read(InputKey::Claim(ip)).inputs.ledger.claims.get(&ip)
    }

    pub fn vault(&self, name: &str) -> Option<&'a VaultEntry> {
        self.read(InputKey::Vault(name)).inputs.vault.get(name)
    }

    pub fn order(&self, namespace: &str, domain: &str) -> Option<&'a Order> {
        self.order_named(&Order::name(namespace, domain))
    }

    pub fn order_named(&self, entry: &str) -> Option<&'a Order> {
        if let VaultEntry::Order(order) = self.vault(entry)? { Some(order) } else { None }
    }

    /// The names of a balancer's inline certificates in the vault.
    pub fn inline_certificates(&self, id: &BalancerId) -> impl Iterator<Item = &'a String> + use<'a> {
        self.read(InputKey::InlineCertificates(id)).inline.sources(id)
    }

    pub fn uses_of(&self, ip: IpAddr) -> impl Iterator<Item = &'a AddressUse> + use<'a> {
        self.read(InputKey::UsesOf(ip)).address_uses.sources(&ip)
    }

    pub fn addresses_of(&self, user: &AddressUse) -> &'a [IpAddr] {
        self.read(InputKey::AddressesOf(user)).address_uses.targets(user)
    }

    /// The addresses that have any use, in order, from `first` on.
    pub fn used_addresses_from(&self, first: IpAddr) -> impl Iterator<Item = IpAddr> + use<'a> {
        self.read(InputKey::UsedAddresses).address_uses.targets_from(first).copied()
    }

    /// The balancer that has a better right to `key` than `id`. If two leaders have given it out twice, the first by
    /// ID has it.
    pub fn rival_for(&self, id: &BalancerId, key: &IndexKey) -> Option<&'a BalancerId> {
        self.read(InputKey::Index(key)).index.sources(key).find_map(AddressUse::balancer).filter(|first| *first != id)
    }

    /// The records under `key`, in the order of their IDs.
    pub fn records_with(&self, key: &IndexKey) -> impl Iterator<Item = &'a Record> + use<'a> {
        let world = self.read(InputKey::Index(key));
        world.index.sources(key).filter_map(|user| match user {
            AddressUse::Record(id) => world.inputs.ledger.balancers.get(id),
            _ => None,
        })
    }

    /// The records of other owners than `asker` under `key`, with those that are about to be written. One may come
    /// twice.
    pub fn rivals_with(&self, key: &IndexKey, asker: &'a ObjectRef) -> impl Iterator<Item = &'a Record> + use<'a> {
        let world = self.read(InputKey::Index(key));
        let records = world.index.sources(key).filter_map(|user| match user {
            AddressUse::Job(id) => world.pending.get(id),
            user => world.inputs.ledger.balancers.get(user.balancer()?),
        });
        records.filter(move |record| record.service != *asker)
    }
}
