//! Makes one group for each Service port and each way of reaching it.

use std::collections::{BTreeMap, HashMap};

use loadline_dialects::nginx::Settings;
use loadline_model::{
    GroupPlan, Listener, MemberTls, MemberTlsDetails, ObjectRef, Protocol, Scheduler, Seconds, Service, ServicePort,
    Transport,
};

use super::Port;
use crate::gateway::listeners::Mode;
use crate::guards::host_members;
use crate::ingress::backends::Destination;
use crate::ingress::checked::PodTls;

/// The groups of one port.
#[derive(Default)]
pub(super) struct Groups {
    pub plans: Vec<GroupPlan>,
    pub member_tls: BTreeMap<usize, MemberTlsDetails>,
    indexes: HashMap<ObjectRef, usize>,
    /// The settings of a Service without keys.
    defaults: Option<Listener>,
}

/// What an Ingress's annotations say about reaching a backend.
#[derive(Clone, Copy, Default)]
pub(super) struct Way<'w> {
    pub is_passthrough: bool,
    pub is_grpc: bool,
    pub tls: Option<&'w PodTls>,
    pub scheduler: Option<Scheduler>,
    pub connect_timeout: Option<Seconds>,
}

impl<'w> Way<'w> {
    pub fn plain(settings: Settings<'_>) -> Self {
        let connect_timeout = settings.seconds("proxy-connect-timeout");
        Self { scheduler: settings.scheduler(), connect_timeout, ..Self::default() }
    }

    /// `is_tls` is for the client's connection. The pods of a host that passes TLS through always speak TLS.
    pub fn of(settings: Settings<'_>, tls: &'w PodTls, is_tls: bool, passes_through: bool) -> Self {
        let protocol = settings.text("backend-protocol").unwrap_or_default();
        let encrypts = passes_through || matches!(protocol, "HTTPS" | "GRPCS") || (protocol == "AUTO_HTTP" && is_tls);
        Self { is_grpc: protocol.starts_with("GRPC"), tls: encrypts.then_some(tls), ..Self::plain(settings) }
    }

    /// A group keeps its members' health and connections by its name, so the name has all that can differ.
    fn suffix(&self) -> String {
        let tls = self.tls.map(|PodTls { secret, tls, details }| {
            let parts = [
                Some(if tls.ca.is_some() { "verified TLS" } else { "TLS" }.into()),
                tls.name.as_ref().map(|name| format!("to {name}")),
                details.omits_sni.then(|| "without SNI".into()),
                secret.as_ref().map(|secret| format!("by {secret}")),
            ];
            parts.into_iter().flatten().collect::<Vec<String>>().join(" ")
        });
        let parts = [
            self.is_passthrough.then(|| "passthrough".into()),
            self.is_grpc.then(|| "gRPC".into()),
            tls,
            self.scheduler.map(|scheduler| scheduler.to_string()),
            self.connect_timeout
                .filter(|timeout| *timeout != Seconds(5))
                .map(|timeout| format!("connect {}s", timeout.0)),
        ];
        let parts: Vec<String> = parts.into_iter().flatten().collect();
        if parts.is_empty() { String::new() } else { format!(" ({})", parts.join(", ")) }
    }
}

impl<'a> Port<'_, 'a> {
    /// The index of the destination's group, which is added if it is missing. A Service that is missing or whose keys
    /// can't be read gets a group without members, so that its requests pass their guards and then get 503.
    pub(super) fn group(&mut self, destination: &Destination<'a>, way: Way<'_>) -> Option<usize> {
        let (service, suffix) = match destination {
            Destination::Service(target) => (&target.name, format!(":{}{}", target.port.port, way.suffix())),
            Destination::External(name, _, port) => (name, format!(":{port}{}", way.suffix())),
            Destination::Missing(name, _) => (name, " (missing)".into()),
        };
        let name = ObjectRef::new(&service.namespace, format!("{}{suffix}", service.name));
        if let Some(index) = self.groups.indexes.get(&name) {
            return Some(*index);
        }
        let way = if matches!(destination, Destination::Missing(..)) { Way::default() } else { way };
        let (plan, index) = (self.group_plan(name.clone(), destination, way)?, self.groups.plans.len());
        if let Some(tls) = way.tls.filter(|tls| tls.details != MemberTlsDetails::default()) {
            let mut details = tls.details.clone();
            details.omits_sni &= plan.transport.tls.as_ref() == Some(&tls.tls);
            self.groups.member_tls.insert(index, details);
        }
        self.groups.plans.push(plan);
        self.groups.indexes.insert(name, index);
        Some(index)
    }

    /// The same, unless the group has no members.
    pub(super) fn usable_group(&mut self, destination: &Destination<'a>, way: Way<'_>) -> Option<usize> {
        self.group(destination, way)
            .filter(|index| self.groups.plans.get(*index).is_some_and(|plan| !plan.members.is_empty()))
    }

    fn group_plan(&mut self, service: ObjectRef, destination: &Destination<'a>, way: Way<'_>) -> Option<GroupPlan> {
        let (view, defaults) = (self.resolver.view, self.default_settings()?);
        let transport = Transport { http2: way.is_grpc, tls: way.tls.map(|tls| tls.tls.clone()) };
        let mut plan =
            GroupPlan { service, policy: defaults.policy.clone(), transport, members: Vec::new(), waiting: Vec::new() };
        match destination {
            Destination::Service(target) => {
                let mode = if way.is_passthrough { Mode::Passthrough } else { Mode::Http };
                let settings = if target.has_native_keys() || way.is_passthrough {
                    target.settings(view, mode).0
                } else {
                    Some(defaults)
                };
                let Some(settings) = settings else { return Some(plan) };
                (plan.policy, plan.members) =
                    self.resolver.members(&target.name, Some(target.port), &settings, self.address);
                // The Service's own TLS keys count, unless the Ingress verifies the pods or they don't.
                let verifies = |tls: &Option<MemberTls>| tls.as_ref().is_some_and(|tls| tls.ca.is_some());
                let by_keys = self.resolver.tls_by_keys(target, &settings).filter(|_| !way.is_passthrough);
                if plan.transport.tls.is_none() || (verifies(&by_keys) && !verifies(&plan.transport.tls)) {
                    plan.transport.tls = by_keys;
                }
            }
            Destination::External(name, host, port) => {
                let (members, skipped) =
                    host_members(view, &host.trim_end_matches('.').to_ascii_lowercase(), *port, self.address);
                skipped
                    .iter()
                    .for_each(|why| self.resolver.report("member_skipped", format!("for the Service {name}, {why}")));
                plan.members = members;
            }
            Destination::Missing(..) => {}
        }
        plan.policy.scheduler = way.scheduler.unwrap_or(plan.policy.scheduler);
        plan.policy.connect_timeout = way.connect_timeout.unwrap_or(plan.policy.connect_timeout);
        Some(plan)
    }

    fn default_settings(&mut self) -> Option<Listener> {
        let read = || {
            let (name, port) = (ObjectRef::new("default", "backend"), ServicePort::new("", Protocol::Tcp, 80));
            let options = &self.resolver.view.options().dialects;
            loadline_dialects::backend_listener(&name, &Service::default(), &port, true, options).0
        };
        self.groups.defaults = self.groups.defaults.take().or_else(read);
        self.groups.defaults.clone()
    }
}
