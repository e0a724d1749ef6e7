//! Finding a group's members among a Service's endpoints or the cluster's nodes.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use loadline_model::{
    Allow, Assigned, Check, Endpoint, EndpointState, Family, Listener, Locality, MemberKind, MemberPlan, MemberTier,
    Node, ObjectRef, Policy, Protocol, Service, ServicePort, is_tenant_address,
};

use super::Resolver;
use crate::options::Site;
use crate::world::AddressUse;

pub(super) const NO_ELIGIBLE_NODE: &str = "no eligible node: remove the label \
    node.kubernetes.io/exclude-from-external-load-balancers from one, or run with --ignore-exclude-label";

/// An endpoint that serves one listener's port.
struct Serving<'a> {
    endpoint: &'a Endpoint,
    port: u16,
    weight: u32,
}

impl<'a> Resolver<'a> {
    pub fn own_port(&self, listener: &Listener) -> Option<&'a ServicePort> {
        let ports = &self.view.service_in_force(&self.record.service)?.ports;
        ports.iter().find(|port| (port.port, port.protocol) == (listener.port, listener.protocol))
    }

    pub fn own_members(&mut self, listener: &Listener, address: &Assigned) -> Vec<MemberPlan> {
        self.members(&self.record.service, self.own_port(listener), listener, address).1
    }

    /// The members that the Service `name` has for a listener, and the policy as it applies to them.
    pub fn members(
        &mut self,
        name: &ObjectRef,
        port: Option<&ServicePort>,
        listener: &Listener,
        address: &Assigned,
    ) -> (Policy, Vec<MemberPlan>) {
        if listener.targets.is_some() && *name == self.record.service {
            return (listener.policy.clone(), self.tenant_members(listener, Some(Family::of(address.ip))));
        }
        let (rules, is_left) = (&self.record.intent.member_rules, self.record.is_left && *name == self.record.service);
        let (service, family) =
            (self.view.service_in_force(name).filter(|_| !is_left), rules.family.unwrap_or(Family::of(address.ip)));
        let port_name = port.map_or(listener.port_name.as_str(), |port| self.name_in_slices(name, port));
        let mut endpoints = self.endpoints(name, port_name, listener.protocol, family);
        endpoints.retain(|serving| rules.family.is_none_or(|wanted| Family::of(serving.endpoint.address) == wanted));
        // On a cluster, the control plane writes the slices, and they lag behind the Service for a moment.
        if endpoints.is_empty() && self.view.options().site == Site::Folder {
            self.report_unpaired(name, port_name, listener.protocol);
        }
        let node_port = port.and_then(|port| port.node_port).filter(|_| listener.members == MemberKind::NodePorts);
        let on_nodes = service.zip(node_port).filter(|_| !self.view.nodes().is_empty());

        let mut policy = listener.policy.clone();
        if let Some(probe) = policy.probe.as_mut().filter(|probe| probe.asks_the_node) {
            // Pods have no node health port, and neither does a child with the Cluster traffic policy.
            probe.port = on_nodes.and_then(|(service, _)| service.health_node_port.or(probe.node_port));
            if probe.port.is_none() {
                probe.asks_the_node = false;
                if !probe.suits_pods {
                    probe.check = Check::Tcp;
                }
                policy.probe.take_if(|_| listener.protocol == Protocol::Udp);
            }
        }
        let zone = address.zone.as_ref().filter(|_| self.home.intent.placement.stays_in_zone);
        let mut members = match on_nodes {
            _ if is_left => self.last_members(listener, family, zone),
            Some((_, node_port)) if self.is_anothers(name, node_port) => Vec::new(),
            Some((service, node_port)) => {
                let mut nodes = self.nodes(service, &endpoints, node_port, family);
                nodes.retain(|member| self.is_chosen(member.node.as_ref(), None, zone));
                nodes
            }
            None => {
                endpoints.retain(|Serving { endpoint, .. }| {
                    self.is_chosen(endpoint.node.as_ref(), endpoint.zone.as_ref(), zone)
                });
                endpoints.retain(|serving| !rules.only_known || self.is_known(serving.endpoint));
                endpoints.iter().map(|serving| self.pod(service, serving)).collect()
            }
        };
        members.retain_mut(|member| {
            member.admits = self.admission(member, listener);
            member.weight = if rules.equal_weights { member.weight.min(1) } else { member.weight };
            let admits_nobody = member.admits.as_deref() == Some(&Allow::only([]));
            if admits_nobody {
                self.report(
                    "member_skipped",
                    format!("{} is left out: its node's security groups admit nobody to it", member.address),
                );
            }
            !admits_nobody && self.may_forward_to(member.address, listener)
        });
        // An endpoint can appear in two slices while it moves between them.
        members.sort_by_key(|member| (member.address, member.standing));
        members.dedup_by_key(|member| member.address);
        (policy, members)
    }

    /// The port's name in the EndpointSlices. Slices follow even a rejected edit, so if they no longer have the
    /// accepted name, this returns the name that the edit gave the port.
    fn name_in_slices<'p>(&self, service: &ObjectRef, port: &'p ServicePort) -> &'p str
    where
        'a: 'p,
    {
        let slices = || self.view.slices(service);
        let is_named = |name: &str| {
            slices()
                .flat_map(|slice| &slice.ports)
                .any(|slice_port| slice_port.name == name && slice_port.protocol == port.protocol)
        };
        if is_named(&port.name) {
            return &port.name;
        }
        let likeness = |new: &ServicePort| {
            let is_shared = |old: Option<u16>, new| old.is_some() && old == new;
            [
                is_shared(port.node_port, new.node_port),
                is_shared(port.target_port, new.target_port),
                port.port == new.port,
            ]
        };
        let edited = self.view.service(service).into_iter().flat_map(|service| &service.ports);
        let renamed = edited.filter(|new| likeness(new).contains(&true) && is_named(&new.name));
        renamed.max_by_key(|new| likeness(new)).map_or(&port.name, |new| &new.name)
    }

    /// Whether another Service now has the node port. A cluster may reassign a node port that a rejected edit gave up.
    fn is_anothers(&mut self, service: &ObjectRef, node_port: u16) -> bool {
        let owners = || self.view.node_port_users(node_port);
        let is_lost = self.view.options().site == Site::Cluster
            && owners().next().is_some()
            && owners().all(|user| user != service);
        if is_lost {
            let message =
                format!("node port {node_port} is left out: {service} gave it up, and another Service has it");
            self.report("member_skipped", message);
        }
        is_lost
    }

    /// The pods that a readiness gate may be keeping from becoming members.
    pub fn waiting_pods(&self, listener: &Listener, address: &Assigned) -> Vec<SocketAddr> {
        let is_gated = self.record.intent.readiness_gate.is_some() && listener.members != MemberKind::NodePorts;
        let Some(service_port) = self.own_port(listener).filter(|_| is_gated) else { return Vec::new() };
        let family = self.record.intent.member_rules.family.unwrap_or(Family::of(address.ip));
        let mut waiting = Vec::new();
        for slice in self.view.slices(&self.record.service) {
            let port = slice
                .ports
                .iter()
                .find(|port| port.name == service_port.name && port.protocol == service_port.protocol);
            let ips = slice
                .endpoints
                .iter()
                .filter(|endpoint| endpoint.waiting_pod.is_some())
                .map(|endpoint| endpoint.address);
            let fitting = ips.filter(|ip| Family::of(*ip) == family && is_tenant_address(*ip));
            waiting.extend(fitting.filter_map(|ip| Some(SocketAddr::new(ip, port?.port))));
        }
        waiting
    }

    fn last_members(&self, listener: &Listener, family: Family, zone: Option<&String>) -> Vec<MemberPlan> {
        let of_listener = self
            .record
            .last_members
            .iter()
            .filter(|last| (last.port, last.protocol) == (listener.port, listener.protocol));
        let all =
            of_listener.flat_map(|last| &last.members).filter(|(_, _, node)| self.is_chosen(node.as_ref(), None, zone));
        let has_family = all.clone().any(|(address, ..)| Family::of(address.ip()) == family);
        let fitting = all.filter(|(address, ..)| !has_family || Family::of(address.ip()) == family);
        fitting
            .map(|(address, weight, node)| MemberPlan::new(*address, *weight, MemberTier::Ready, node.clone()))
            .collect()
    }

    fn is_known(&mut self, Endpoint { address, node, .. }: &Endpoint) -> bool {
        let is_known = node.is_some() || self.view.uses_of(*address).any(|user| matches!(user, AddressUse::Node(_)));
        if !is_known {
            self.report(
                "member_skipped",
                format!("{address} is left out: the Service takes only pods and nodes, and it names no node"),
            );
        }
        is_known
    }

    /// Whether a member passes the cordon check, the node selector and the zone. The selector is ignored if there are
    /// no Nodes, and a member with no zone belongs to every zone.
    fn is_chosen(&self, node: Option<&String>, its_zone: Option<&String>, zone: Option<&String>) -> bool {
        let node = || self.view.node(node?);
        let selector = self.record.intent.node_selector.as_ref().filter(|_| !self.view.nodes().is_empty());
        let is_in_zone = |zone| its_zone.or_else(|| node()?.zone.as_ref()).is_none_or(|its_zone| its_zone == zone);
        !(self.record.intent.member_rules.skips_cordoned && node().is_some_and(|node| node.cordoned))
            && selector.is_none_or(|selector| node().is_some_and(|node| node.has_labels(&selector.value)))
            && zone.is_none_or(is_in_zone)
    }

    fn report_unpaired(&mut self, service: &ObjectRef, port_name: &str, protocol: Protocol) {
        let slices = self.view.slices(service);
        let ports: Vec<_> = slices.flat_map(|slice| &slice.ports).collect();
        if !ports.is_empty() && !ports.iter().any(|port| port.name == port_name && port.protocol == protocol) {
            let message = format!(
                "no EndpointSlice of {service} has a {protocol} port named {port_name:?}, so that port has no members; give both the same name"
            );
            self.report("unpaired_port", message);
        }
    }

    /// The serving endpoints of `family`, or else those of the other family, since the proxy can translate between
    /// them.
    fn endpoints(&self, service: &ObjectRef, port_name: &str, protocol: Protocol, family: Family) -> Vec<Serving<'a>> {
        let view = self.view;
        let mut found = Vec::new();
        for slice in view.slices(service) {
            if let Some(port) = slice.ports.iter().find(|port| port.name == port_name && port.protocol == protocol) {
                let serving = slice.endpoints.iter().filter(|endpoint| endpoint.state != EndpointState::NotServing);
                found.extend(serving.map(|endpoint| Serving { endpoint, port: port.port, weight: slice.weight }));
            }
        }
        if found.iter().any(|serving| Family::of(serving.endpoint.address) == family) {
            found.retain(|serving| Family::of(serving.endpoint.address) == family);
        }
        found
    }

    fn pod(&self, service: Option<&Service>, serving: &Serving<'_>) -> MemberPlan {
        let Endpoint { address, state, node, zone, .. } = serving.endpoint;
        let machine = &self.view.options().machine;
        let own_zone = self.view.own_zone();
        // As in kube-proxy, the Local traffic policy overrides the locality hint.
        let locality = service.filter(|service| !service.local_traffic).and_then(|service| service.locality);
        let standing = match locality {
            _ if *state == EndpointState::Terminating => MemberTier::Terminating,
            Some(Locality::SameNode) if node.as_ref() == Some(machine) => MemberTier::SameNode,
            Some(_) if own_zone.is_some() && zone.as_ref() == own_zone => MemberTier::SameZone,
            _ => MemberTier::Ready,
        };
        MemberPlan::new(SocketAddr::new(*address, serving.port), serving.weight, standing, node.clone())
    }

    /// A Node's Ready condition is left to the probes: removing a node because it flapped would cut connections.
    fn nodes(&mut self, service: &Service, endpoints: &[Serving<'_>], port: u16, family: Family) -> Vec<MemberPlan> {
        let view = self.view;
        let eligible = |node: &Node| !node.excluded || view.options().ignore_exclude_label;
        if !view.nodes().values().any(eligible) {
            self.report("no_eligible_node", NO_ELIGIBLE_NODE.into());
        }
        let mut ready_pods: BTreeMap<&str, u32> = BTreeMap::new();
        for Serving { endpoint, .. } in endpoints {
            if let Some(node) = &endpoint.node {
                *ready_pods.entry(node).or_default() += u32::from(endpoint.state == EndpointState::Ready);
            }
        }
        // kube-proxy refuses traffic for a Service with no endpoints. A folder may simply not list them.
        if endpoints.is_empty() && view.options().site == Site::Cluster {
            return Vec::new();
        }
        // A node port answers only in the families that the Service has endpoints in.
        let family = endpoints.first().map_or(family, |serving| Family::of(serving.endpoint.address));
        let mut members = Vec::new();
        for (name, node) in view.nodes().iter().filter(|(_, node)| eligible(node)) {
            let (weight, terminating) = match ready_pods.get(name.as_str()) {
                _ if !service.local_traffic || endpoints.is_empty() => (1, node.leaving),
                Some(&pods) => (pods.max(1), pods == 0),
                None => continue,
            };
            let Some(ip) = node.addresses.iter().find(|ip| Family::of(**ip) == family) else {
                self.report("member_skipped", format!("node {name} is left out: it has no {family} address"));
                continue;
            };
            let standing = if terminating { MemberTier::Terminating } else { MemberTier::Ready };
            members.push(MemberPlan::new(SocketAddr::new(*ip, port), weight, standing, Some(name.clone())));
        }
        members
    }

    pub fn may_forward_to(&mut self, member: SocketAddr, listener: &Listener) -> bool {
        let ports = listener.range.clone().unwrap_or(member.port()..=member.port());
        let Some(why) = self.view.member_bar(member.ip(), &ports, listener.protocol) else { return true };
        self.report("member_skipped", format!("{member} is left out: {why}"));
        false
    }
}
