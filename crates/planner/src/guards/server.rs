//! Finds the members of a server that a user names by its host, less those that the user must not reach.

use std::iter::once;
use std::net::SocketAddr;

use loadline_model::{
    Assigned, EndpointState, Family, GroupPlan, Host, MemberPlan, MemberTier, MemberTls, ObjectRef, Owner, Policy,
    Protocol, Scheduler, Seconds, Service, Transport, host_name, quoted,
};

use super::Scope;
use crate::world::View;

/// The namespace in the name of an authentication server's group. No real namespace can have this name.
const GROUP_NAMESPACE: &str = "_auth";
/// There is no probe, since each guarded balancer would send its own. A failed connect moves on to another member.
const POLICY: Policy = Policy {
    scheduler: Scheduler::RoundRobin,
    affinity: None,
    connect_timeout: Seconds(5),
    connect_retries: 3,
    drain_timeout: Seconds(300),
    proxy_protocol: None,
    probe: None,
    passive: None,
    cookie: None,
};

/// Where a host's addresses come from.
pub(super) enum Source<'a> {
    Endpoints(ObjectRef, &'a Service),
    Host(Host),
}

impl<'a> Source<'a> {
    pub fn of(view: &View<'a>, host: &Host) -> Self {
        let Host::Name(name) = host else { return Self::Host(host.clone()) };
        let of_service = |service: ObjectRef| match view.external_name(&service) {
            Some(alias) => parse_host(alias).map(Self::Host),
            None => view.service(&service).map(|found| Self::Endpoints(service, found)),
        };
        service_name(name).and_then(of_service).unwrap_or_else(|| Self::Host(host.clone()))
    }
}

/// Reads `SERVICE.NAMESPACE`, which `.svc` or `.svc.ANY.DOMAIN` may follow.
fn service_name(host: &str) -> Option<ObjectRef> {
    let mut labels = host.split('.');
    let (name, namespace) = (labels.next()?, labels.next()?);
    labels.next().is_none_or(|label| label == "svc").then(|| ObjectRef::new(namespace, name))
}

fn parse_host(text: &str) -> Option<Host> {
    text.parse().ok().map(Host::Ip).or_else(|| host_name(text).map(Host::Name))
}

/// An authentication server.
pub(super) struct Server {
    host: Host,
    port: u16,
    has_tls: bool,
    /// The namespace of the KubeLB tenant that names the server. A tenant has further bars.
    tenant: Option<String>,
}

impl Server {
    pub fn new(host: Host, port: u16, has_tls: bool, scope: &Scope<'_>) -> Self {
        Self { host, port, has_tls, tenant: matches!(scope.owner, Owner::KubeLb(_)).then(|| scope.namespace.into()) }
    }

    /// Says what is left out of the server's members. The error and that text follow the name of the key or field.
    pub fn check(&self, view: &View<'_>) -> Result<Option<String>, String> {
        let found = self.members(view)?;
        let Some(first) = found.skipped.first() else { return Ok(None) };
        let outcome = if found.members.is_empty() { "no usable address" } else { "an address that can't be used" };
        let advice = match Source::of(view, &self.host) {
            Source::Endpoints(..) => "run the server in a pod with an address of its own",
            Source::Host(_) => "name the server's Service as SERVICE.NAMESPACE.svc",
        };
        let problem = format!("names a server with {outcome}: {first}; {advice}");
        if matches!(self.host, Host::Ip(_)) { Err(problem) } else { Ok(Some(problem)) }
    }

    /// The index of the server's group, which is added if it is missing.
    pub fn group(&self, view: &View<'_>, address: &Assigned, groups: &mut Vec<GroupPlan>) -> usize {
        let service = self.group_name();
        if let Some(index) = groups.iter().position(|group| group.service == service) {
            return index;
        }
        let name = if let Host::Name(name) = &self.host { Some(name.clone()) } else { None };
        let transport = Transport { http2: false, tls: self.has_tls.then_some(MemberTls { ca: None, name }) };
        let members = self.members(view).map(|found| found.reached_from(address)).unwrap_or_default();
        groups.push(GroupPlan { service, policy: POLICY, transport, members, waiting: Vec::new() });
        groups.len() - 1
    }

    /// A group keeps its connections by this name, so the name says how its members are chosen and reached.
    fn group_name(&self) -> ObjectRef {
        let authority = match &self.host {
            Host::Ip(ip) => SocketAddr::new(*ip, self.port).to_string(),
            Host::Name(name) => format!("{name}:{}", self.port),
        };
        let scheme = if self.has_tls { "https" } else { "http" };
        ObjectRef::new(self.tenant.as_deref().unwrap_or(GROUP_NAMESPACE), format!("{scheme}://{authority}"))
    }

    fn members(&self, view: &View<'_>) -> Result<Found, String> {
        let mut found = match Source::of(view, &self.host) {
            Source::Endpoints(name, service) => Found::of_endpoints(view, &name, service, self.port)?,
            Source::Host(host) => Found::of_host(view, &host, self.port),
        };
        found.apply_bars(view, self.tenant.as_deref());
        Ok(found)
    }
}

/// The members of a host that a tenant has named by an address or a DNS name, less those that it must not reach. The
/// texts say what was left out, and why.
pub(crate) fn host_members(
    view: &View<'_>,
    host: &str,
    port: u16,
    address: &Assigned,
) -> (Vec<MemberPlan>, Vec<String>) {
    let Some(host) = parse_host(host) else {
        return (Vec::new(), vec![format!("{} is left out: it is no IP address or DNS name", quoted(host))]);
    };
    let mut found = Found::of_host(view, &host, port);
    found.apply_bars(view, None);
    let skipped = std::mem::take(&mut found.skipped);
    (found.reached_from(address), skipped)
}

#[derive(Default)]
struct Found {
    members: Vec<MemberPlan>,
    skipped: Vec<String>,
}

impl Found {
    fn of_host(view: &View<'_>, host: &Host, port: u16) -> Self {
        let mut found = Self::default();
        let addresses = match host {
            Host::Ip(ip) => vec![*ip],
            Host::Name(name) => {
                let answer = view.resolved(name);
                if answer.is_some_and(Vec::is_empty) {
                    found.skipped.push(format!("{name} is left out: it does not resolve"));
                }
                answer.cloned().unwrap_or_default()
            }
        };
        let member = |ip| MemberPlan::new(SocketAddr::new(ip, port), 1, MemberTier::Ready, None);
        found.members = addresses.into_iter().map(member).collect();
        found
    }

    fn of_endpoints(view: &View<'_>, name: &ObjectRef, service: &Service, port: u16) -> Result<Self, String> {
        let Some(declared) = service.ports.iter().find(|found| (found.port, found.protocol) == (port, Protocol::Tcp))
        else {
            return Err(format!("names the Service {name}, which has no TCP port {port}; name one of its ports"));
        };
        let mut found = Self::default();
        for slice in view.slices(name) {
            let mut ports = slice.ports.iter();
            let Some(port) = ports.find(|port| port.name == declared.name && port.protocol == Protocol::Tcp) else {
                continue;
            };
            for endpoint in &slice.endpoints {
                let tier = match endpoint.state {
                    EndpointState::Ready => MemberTier::Ready,
                    EndpointState::Terminating => MemberTier::Terminating,
                    EndpointState::NotServing => continue,
                };
                let address = SocketAddr::new(endpoint.address, port.port);
                found.members.push(MemberPlan::new(address, slice.weight, tier, endpoint.node.clone()));
            }
        }
        Ok(found)
    }

    /// Endpoints are checked too, since a user may write an EndpointSlice with any address.
    fn apply_bars(&mut self, view: &View<'_>, tenant: Option<&str>) {
        self.members.retain(|member| {
            let (ip, port) = (member.address.ip(), member.address.port());
            let bar = tenant
                .and_then(|namespace| view.tenant_bar(ip, namespace))
                .or_else(|| view.member_bar(ip, &(port..=port), Protocol::Tcp))
                .or_else(|| view.machine_bar(ip, once(port)));
            self.skipped.extend(bar.map(|why| format!("{} is left out: {why}", member.address)));
            bar.is_none()
        });
    }

    /// The members of the address's family, or else those of the other, sorted.
    fn reached_from(self, address: &Assigned) -> Vec<MemberPlan> {
        let mut members = self.members;
        let has_family = |member: &MemberPlan| Family::of(member.address.ip()) == Family::of(address.ip);
        if members.iter().any(has_family) {
            members.retain(has_family);
        }
        members.sort_by_key(|member| (member.address, member.standing));
        members.dedup_by_key(|member| member.address);
        members
    }
}
