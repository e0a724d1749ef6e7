//! Answers the admin port's questions. Verdicts come from the planner's cache, so a scrape repeats no admission.

use std::collections::BTreeSet;

use loadline_announce::PeerState;
use loadline_fastpath::{Counts, Kernel, PathFault, Way};
use loadline_model::{
    Announce, Assigned, BalancerId, ClientAddress, DEFAULT_PROJECT, DataPath, Diagnostic, ListenerPlan, ObjectRef,
    Owner, Record, Serving, Verdict,
};
use loadline_planner::Judgement;

use super::data_plane::Running;
use super::faults::Faults;
use super::gateway_view::{gateway, member_count};
use super::ingress_view::ingresses;
use super::listener_view::listener;
use super::names::Names;
use super::node::Node;
use super::order_view::order;
use super::source::SourceState;
use crate::admin::view::{
    AddressView, BalancerView, BgpPeerView, DirectFaultView, GatewayView, KernelView, ListenerView, ReservationView,
    SettingView, StatusView,
};
use crate::admin::{Question, Subject};

impl Node {
    pub fn answer(&mut self, question: Question, source: &SourceState) {
        match question {
            Question::Status(subject, answer) => drop(answer.send(self.status(&subject, source))),
            Question::Trace(request, answer) => drop(answer.send(self.trace(&request, source))),
        }
    }

    fn status(&mut self, subject: &Subject, source: &SourceState) -> StatusView {
        let owners = self.owners(subject, source);
        let wanted = match subject {
            Subject::Everything => self.planner.wanted_certificates(),
            _ => owners.iter().flat_map(|owner| self.planner.wanted_certificates_of(owner)).collect(),
        };
        // Give no verdict while the inputs are incomplete, since it could be wrong.
        let verdict =
            |owner: Owner| (self.is_plan_complete.then(|| self.planner.verdict(&owner).cloned()).flatten(), owner);
        let verdicts: Vec<_> = owners.into_iter().map(verdict).collect();
        let report = Report {
            node: self,
            source,
            names: Names::new(self, source),
            faults: Faults::of(&self.name, &self.data_plane),
            in_detail: matches!(subject, Subject::One(_)),
        };
        StatusView {
            balancers: verdicts.into_iter().filter_map(|(verdict, owner)| report.balancer(&owner, verdict)).collect(),
            reservations: if matches!(subject, Subject::Everything) { report.reservations() } else { Vec::new() },
            orders: wanted.into_iter().map(|wanted| order(&self.planner, &self.acme_directory, wanted)).collect(),
            ..report.machine()
        }
    }

    /// The owners that a question is about.
    fn owners(&self, subject: &Subject, source: &SourceState) -> Vec<Owner> {
        let inputs = self.planner.inputs();
        match subject {
            Subject::Machine => Vec::new(),
            Subject::One(name) => Names::new(self, source).owners_of(name),
            Subject::Everything => {
                let asking =
                    inputs.services.iter().filter(|(_, service)| service.is_load_balancer).map(|(name, _)| name);
                let recorded = inputs.ledger.balancers.values().map(|record| &record.service);
                let running = self.data_plane.balancers.values().map(|running| &running.spec.plan.service);
                let unread = source.owner_problems.keys().map(Owner::stored_name);
                let names: BTreeSet<ObjectRef> = asking.chain(recorded).chain(running).cloned().chain(unread).collect();
                names.iter().map(Owner::of).collect()
            }
        }
    }
}

struct Report<'a> {
    names: Names<'a>,
    node: &'a Node,
    source: &'a SourceState,
    faults: Faults<'a>,
    /// True if members, routes and settings are listed too.
    in_detail: bool,
}

impl Report<'_> {
    fn kernel(&self) -> Option<&Kernel> {
        self.node.data_plane.kernel_path.kernel.as_ref()
    }

    fn machine(&self) -> StatusView {
        let Node { admin, data_plane, .. } = self.node;
        let control_tasks = tokio::runtime::Handle::current().metrics().num_alive_tasks();
        StatusView {
            machine: self.node.name.clone(),
            instance: admin.instance.clone(),
            bgp_peers: data_plane.announcer.bgp_peers().into_iter().map(bgp_peer).collect(),
            region: admin.region.clone(),
            ready: self.node.is_ready && self.kernel().is_none_or(Kernel::is_in_charge),
            kernel: self.kernel().and_then(kernel_view),
            kernel_fault: data_plane.kernel_path.fault().map(String::from),
            dropped_log_lines: loadline_proxy::dropped_log_lines(),
            dropped_stderr_lines: crate::log::dropped_lines(),
            tasks: data_plane.proxy.tasks() + data_plane.prober.tasks() + control_tasks,
            admissions: self.node.planner.admissions(),
            leader: self.source.leader,
            config_age_seconds: self.source.age.map(|age| age.as_secs_f64()),
            balancers: Vec::new(),
            reservations: Vec::new(),
            orders: Vec::new(),
            problems: self.source.problems.iter().cloned().chain(self.faults.machine_warnings()).collect(),
        }
    }

    fn reservations(&self) -> Vec<ReservationView> {
        let records = self.node.planner.inputs().ledger.balancers.values();
        let left = records.flat_map(|record| record.left_addresses().map(move |assigned| (&record.service, assigned)));
        let view = |(service, assigned): (&ObjectRef, &Assigned)| ReservationView {
            address: assigned.ip,
            pool: assigned.pool.clone(),
            namespace: service.namespace.clone(),
            name: service.name.clone(),
        };
        left.map(view).collect()
    }

    fn balancer(&self, owner: &Owner, judgement: Option<Judgement>) -> Option<BalancerView> {
        let (inputs, id, name) = (self.node.planner.inputs(), owner.id(), owner.stored_name());
        let record = inputs.ledger.balancers.get(&id);
        let host = record.and_then(host_of);
        let running = self.node.data_plane.balancers.get(host.as_ref().unwrap_or(&id));
        let (plan, unread) = (running.map(|running| &running.spec.plan), self.source.owner_problems.get(owner));
        if running.is_none() && judgement.is_none() && unread.is_none() {
            return None;
        }

        let judged = judgement.iter().flat_map(|judgement| &judgement.diagnostics);
        let found = judged.chain(plan.iter().flat_map(|plan| &plan.diagnostics)).map(|found| self.locate(owner, found));
        let mut diagnostics: Vec<Diagnostic> = unread.into_iter().flatten().cloned().chain(found).collect();
        let listeners = running.map(|running| self.listeners(owner, running, &mut diagnostics)).unwrap_or_default();
        let planned = plan.iter().flat_map(|plan| &plan.addresses);
        let addresses: Vec<AddressView> = planned.map(|address| self.address(&address.assigned)).collect();
        let (intent, verdict) = (record.map(|record| &record.intent), Verdict::of(&diagnostics));
        let shows_settings = self.in_detail && judgement.is_some() && verdict != Verdict::Reject;
        // The verdict is settled by now, since a listener's fault doesn't reject its Gateway.
        let gateway = self.gateway(owner, &mut diagnostics);
        let settings = shows_settings.then(|| self.node.planner.settings(&name)).into_iter().flatten();
        let dialect = judgement.map(|judgement| judgement.dialect).or(intent.map(|intent| intent.dialect.as_str()));
        Some(BalancerView {
            namespace: owner.shown_namespace().into(),
            name: self.names.shown_name(owner),
            alias: self.names.alias(owner),
            kind: owner.kind().into(),
            settings: settings
                .map(|setting| SettingView { key: setting.key, value: setting.text, source: setting.source })
                .collect(),
            route: inputs.services.get(&name).and_then(|service| service.status.listed.hostname.clone()),
            addresses: addresses.iter().map(|address| address.ip).collect(),
            ready: !addresses.is_empty() && addresses.iter().all(|address| address.served),
            hostname: plan.and_then(|plan| plan.hostname.clone()),
            display_name: intent.and_then(|intent| {
                intent.labels.name.clone().or_else(|| Some(intent.dns_name.as_ref()?.value.clone()))
            }),
            tags: intent.map(|intent| intent.labels.tags.clone()).unwrap_or_default(),
            project: record.and_then(|record| record.project.as_deref()).unwrap_or(DEFAULT_PROJECT).into(),
            host: host.as_ref().map(ToString::to_string),
            dialect: dialect.unwrap_or("unknown").into(),
            verdict,
            diagnostics,
            limits: plan.map(|plan| plan.limits).unwrap_or_default(),
            security_groups: plan.map(|plan| plan.access_groups.clone()).unwrap_or_default(),
            address_details: addresses,
            listeners,
            gateway,
            members: running.filter(|_| matches!(owner, Owner::Gateway(_) | Owner::IngressClass(_))).map(member_count),
            ingresses: (self.in_detail && self.node.is_plan_complete)
                .then(|| ingresses(&self.node.planner, self.source, owner))
                .flatten(),
        })
    }

    /// A Gateway's listeners and routes. What its report adds to its judgement goes into `diagnostics`.
    fn gateway(&self, owner: &Owner, diagnostics: &mut Vec<Diagnostic>) -> Option<GatewayView> {
        let id = self.names.gateway(owner).filter(|_| self.in_detail && self.node.is_plan_complete)?;
        let (view, mut reported) = gateway(&self.node.planner, self.source, id)?;
        reported.retain(|found| !diagnostics.contains(found));
        diagnostics.append(&mut reported);
        Some(view)
    }

    /// The listeners of `running` that reach `owner`. What only this machine can say of them goes into `diagnostics`.
    fn listeners(&self, owner: &Owner, running: &Running, diagnostics: &mut Vec<Diagnostic>) -> Vec<ListenerView> {
        let name = owner.stored_name();
        let reaches_owner = |plan: &&ListenerPlan| {
            let mut members = plan.groups.iter().flat_map(|group| &group.members);
            running.spec.plan.service == name
                || plan.guest.as_ref() == Some(&name)
                || members.any(|member| member.service.as_deref() == Some(&name))
                || plan.groups.iter().any(|group| group.service == name)
        };
        let mut views = Vec::new();
        for plan in running.spec.plan.listeners.iter().filter(reaches_owner) {
            let Some(bound) = running.listeners.get(&plan.socket) else { continue };
            let counts = self.kernel().and_then(|kernel| kernel.counts(plan.socket, self.in_detail));
            let hidden = self.faults.broken_direct_way(plan).or_else(|| indirect_members(plan, counts.as_ref()?));
            for warning in hidden.iter().chain(&self.faults.rejection(plan)).map(|warning| self.locate(owner, warning))
            {
                // Keep one warning for each key. Every address and port would repeat it, each for another member.
                let is_alike = |known: &Diagnostic| {
                    if warning.key.is_empty() {
                        *known == warning
                    } else {
                        (&known.code, &known.key) == (&warning.code, &warning.key)
                    }
                };
                if !diagnostics.iter().any(is_alike) {
                    diagnostics.push(warning);
                }
            }
            let mut view =
                listener(bound, plan, self.path(plan, counts.as_ref()), &counts.unwrap_or_default(), self.in_detail);
            let guest = plan.guest.as_ref().map(Owner::of);
            view.guest = guest.map(|guest| format!("{}/{}", guest.shown_namespace(), self.names.shown_name(&guest)));
            views.push(view);
        }
        views.sort_by_key(|listener| (listener.address, listener.port, listener.protocol));
        views
    }

    fn locate(&self, owner: &Owner, diagnostic: &Diagnostic) -> Diagnostic {
        match self.source.origins.get(owner) {
            Some(origin) => origin.locate(diagnostic.clone()),
            None => diagnostic.clone(),
        }
    }

    /// The path that a listener actually takes, and why.
    fn path(&self, plan: &ListenerPlan, counts: Option<&Counts>) -> (&'static str, String) {
        let lack = || {
            self.node
                .data_plane
                .kernel_path
                .absence
                .clone()
                .or_else(|| counts.map_or(Some("it is not bound".into()), |counts| counts.fault.clone()))
        };
        match &plan.path {
            DataPath::Proxy(why) => ("proxy", why.clone()),
            DataPath::Kernel(_) => {
                lack().map_or_else(|| ("kernel", "it only forwards bytes".into()), |why| ("proxy", why))
            }
        }
    }

    fn address(&self, assigned: &Assigned) -> AddressView {
        let state = self.node.addresses.states.get(&assigned.ip).cloned().unwrap_or_default();
        AddressView {
            ip: assigned.ip,
            pool: assigned.pool.clone(),
            scope: assigned.scope.to_string(),
            zone: assigned.zone.clone(),
            announce: match assigned.announce {
                Announce::L2 => "L2",
                Announce::Bgp => "BGP",
                Announce::None => "None",
            }
            .into(),
            served: state.serving == Some(Serving::Yes) && state.holder.is_some(),
            lacks_members: self.node.planner.inputs().serving.get(&assigned.ip) == Some(&Serving::WithoutMembers),
            holder: state.holder,
            problem: if let Some(Serving::No(why)) = state.serving { Some(why) } else { None },
        }
    }
}

/// The balancer that serves a guest, or a LoadBalancer that has only a hostname.
fn host_of(record: &Record) -> Option<BalancerId> {
    let has_only_a_hostname = record.addresses.is_empty() && record.intent.route.is_some();
    record.host.clone().or_else(|| has_only_a_hostname.then(|| Owner::hostnames().id()))
}

fn kernel_view(kernel: &Kernel) -> Option<KernelView> {
    let (flows, most_flows) = kernel.flows()?;
    let fault = |(machine, fault): (String, PathFault)| DirectFaultView {
        machine,
        cause: fault.to_string(),
        way: if fault.leaves_tunnel() { "tunnel" } else { "nat" }.into(),
    };
    Some(KernelView { flows, most_flows, direct_faults: kernel.path_faults().into_iter().map(fault).collect() })
}

fn bgp_peer((name, state): (String, PeerState)) -> BgpPeerView {
    let PeerState { target, is_up, routes, is_bfd_up, problem, .. } = state;
    BgpPeerView { name, target, up: is_up, routes, bfd_up: is_bfd_up, problem }
}

/// Reports members that are not reached directly. Only the machine knows which those are.
fn indirect_members(plan: &ListenerPlan, counts: &Counts) -> Option<Diagnostic> {
    let DataPath::Kernel(ClientAddress::Kept(Some(key))) = &plan.path else { return None };
    let (address, _) = counts.members.iter().find(|(_, member)| member.way.is_some_and(|way| way != Way::Direct))?;
    let message = format!(
        "{key} asks for the client's address, but {address} sees the balancer's: it is no pod on a machine that runs \
         Loadline's kernel path; run Loadline on its node"
    );
    Some(Diagnostic::warning("client_address_hidden", key, message))
}
