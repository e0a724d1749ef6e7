//! The addresses that no user may have traffic sent to. Each function says why an address is barred, if it is.

use std::net::IpAddr;
use std::ops::RangeInclusive;

use loadline_model::{BalancerId, Protocol, is_host_address, is_tenant_address};

use crate::options::Site;
use crate::world::{AddressUse, IndexKey, View};

/// Kubernetes' default range of node ports. Every node offers these ports to the network anyway.
const NODE_PORTS: RangeInclusive<u16> = 30_000..=32_767;

impl View<'_> {
    /// The bars on every member.
    pub fn member_bar(&self, ip: IpAddr, ports: &RangeInclusive<u16>, protocol: Protocol) -> Option<&'static str> {
        if !is_host_address(ip) {
            Some("it is not a host's address")
        } else if ip.is_loopback() && self.options().site == Site::Cluster {
            Some("loopback is allowed only in a folder")
        } else if self.is_listener(ip, ports, protocol) {
            Some("it is one of Loadline's own listeners, and traffic could go round for ever")
        } else {
            None
        }
    }

    /// The bars on the LoadBalancers of a KubeLB tenant's namespace.
    pub fn tenant_bar(&self, ip: IpAddr, namespace: &str) -> Option<&'static str> {
        let networks = self.tenancy(namespace).and_then(|tenancy| tenancy.member_networks.as_ref());
        if !is_tenant_address(ip) {
            Some("it is loopback, link-local or no host's address")
        } else if networks.is_some_and(|networks| !networks.iter().any(|network| network.contains(&ip))) {
            Some("it is outside loadline.io/member-networks of its Namespace")
        } else {
            None
        }
    }

    /// The bars that keep a cluster's users off the balancers' own machines and addresses.
    pub fn machine_bar(&self, ip: IpAddr, mut ports: impl Iterator<Item = u16>) -> Option<&'static str> {
        if self.options().site != Site::Cluster {
            None
        } else if !ports.all(|port| NODE_PORTS.contains(&port)) && self.is_machine(ip) {
            Some("it is one of the balancers' own machines, of which traffic and probes may reach only the node ports")
        } else if self.pools().values().any(|pool| pool.contains(ip)) && !self.is_machine(ip) {
            Some("it is in an AddressPool, and so for balancers")
        } else {
            None
        }
    }

    fn is_machine(&self, ip: IpAddr) -> bool {
        self.machine_addresses().contains(&ip)
            || self.uses_of(ip).any(|user| matches!(user, AddressUse::Node(_)))
            || self.nodes().values().any(|node| node.pod_gateways.contains(&ip))
    }

    fn is_listener(&self, ip: IpAddr, ports: &RangeInclusive<u16>, protocol: Protocol) -> bool {
        let records = self.uses_of(ip).filter_map(|user| match user {
            AddressUse::Record(id) => self.record(id),
            _ => None,
        });
        records
            .flat_map(|record| self.records_with(&IndexKey::GuestOf(BalancerId::of(&record.service))).chain([record]))
            .flat_map(|record| record.intent.open_listeners())
            .filter(|listener| listener.protocol == protocol)
            .any(|listener| listener.ports().start() <= ports.end() && ports.start() <= listener.ports().end())
    }
}
