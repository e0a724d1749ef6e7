//! One balancer, as the admin port shows it. Admission's verdicts come from the planner's cache, so a scrape repeats none.

use loadline_fastpath::{Counts, Way};
use loadline_model::{
    Announce, Assigned, ClientAddress, DEFAULT_PROJECT, DataPath, Diagnostic, ListenerPlan, Owner, Serving, Verdict,
};
use loadline_planner::Judgement;

use super::data_plane::Running;
use super::gateway_view::gateway;
use super::health::{ErrorRuns, Judge, with_rejection};
use super::ingress_view::ingresses;
use super::listener_view::listener;
use super::node::Node;
use super::reach::host_of;
use super::rule_view::{add_rules, keywords, series};
use super::settings_view::last_good;
use super::source::SourceState;
use crate::admin::asker::Detail;
use crate::admin::view::{AddressView, BalancerView, GatewayView, ListenerView, SettingView, Traffic};

impl Node {
    pub fn balancer_views(&mut self, owners: Vec<Owner>, detail: Detail, source: &SourceState) -> Vec<BalancerView> {
        let admitted = self.admitted(owners);
        let report = Report { node: self, source, judge: Judge::new(self, source), detail };
        admitted.into_iter().filter_map(|(owner, judgement)| report.balancer(owner, judgement)).collect()
    }
}

struct Report<'a> {
    node: &'a Node,
    source: &'a SourceState,
    judge: Judge<'a>,
    detail: Detail,
}

impl Report<'_> {
    fn balancer(&self, owner: Owner, judgement: Option<Judgement>) -> Option<BalancerView> {
        let (inputs, name, names) = (self.node.planner.inputs(), owner.stored_name(), &self.judge.names);
        let (record, running) = (inputs.ledger.balancers.get(&owner.id()), self.node.running_of(&owner));
        let (plan, unread) = (running.map(|running| &running.spec.plan), self.source.owner_problems.get(&owner));
        if running.is_none() && judgement.is_none() && unread.is_none() {
            return None;
        }

        let rejection = self.judge.rejection(&owner, judgement.as_ref());
        let judged = judgement.iter().flat_map(|judgement| &judgement.diagnostics);
        let found = judged.chain(plan.iter().flat_map(|plan| &plan.diagnostics));
        let found = found.map(|found| self.source.locate_in(&owner, found.clone()));
        let mut diagnostics: Vec<Diagnostic> = unread.into_iter().flatten().cloned().chain(found).collect();
        let listeners = running.map(|running| self.listeners(&owner, running, rejection.as_ref(), &mut diagnostics));
        let planned = plan.iter().flat_map(|plan| &plan.addresses);
        let addresses: Vec<AddressView> = planned.map(|address| self.address(&address.assigned)).collect();
        let (intent, verdict) = (record.map(|record| &record.intent), Verdict::of(&diagnostics));
        // The verdict is settled by now, since a listener's fault doesn't reject its Gateway.
        let gateway = self.gateway(&owner, &mut diagnostics);
        let (is_full, is_rejected) = (self.detail == Detail::Everything, verdict == Verdict::Reject);
        let settings = (is_full && judgement.is_some() && !is_rejected).then(|| self.node.planner.settings(&name));
        let dialect = judgement.map(|judgement| judgement.dialect).or(intent.map(|intent| intent.dialect.as_str()));
        let of_detail = |detail| running.filter(|_| self.detail == detail);
        let mut view = BalancerView {
            namespace: owner.shown_namespace().into(),
            name: names.shown_name(&owner),
            alias: names.alias(&owner),
            kind: owner.kind().into(),
            settings: settings
                .into_iter()
                .flatten()
                .map(|setting| SettingView { key: setting.key, value: setting.text, source: setting.source })
                .collect(),
            last_good_settings: intent
                .filter(|_| is_full && is_rejected && running.is_some())
                .map(last_good)
                .unwrap_or_default(),
            route: inputs.services.get(&name).and_then(|service| service.status.listed.hostname.clone()),
            addresses: addresses.iter().map(|address| address.ip).collect(),
            ready: !addresses.is_empty() && addresses.iter().all(|address| address.served),
            hostname: plan.and_then(|plan| plan.hostname.clone()),
            display_name: intent.and_then(|intent| {
                intent.labels.name.clone().or_else(|| Some(intent.dns_name.as_ref()?.value.clone()))
            }),
            tags: intent.map(|intent| intent.labels.tags.clone()).unwrap_or_default(),
            project: record.and_then(|record| record.project.as_deref()).unwrap_or(DEFAULT_PROJECT).into(),
            host: record.and_then(host_of).map(|host| host.to_string()),
            dialect: dialect.unwrap_or("unknown").into(),
            verdict,
            health: self.judge.balancer(&owner, running, rejection.as_ref()),
            traffic: Traffic::default(),
            diagnostics,
            limits: plan.map(|plan| plan.limits).unwrap_or_default(),
            security_groups: plan.map(|plan| plan.access_groups.clone()).unwrap_or_default(),
            address_details: addresses,
            listeners: listeners.unwrap_or_default(),
            gateway,
            members: running.map(|running| running.member_count(&name)),
            ingresses: (is_full && self.node.is_plan_complete)
                .then(|| ingresses(&self.node.planner, self.source, &owner))
                .flatten(),
            holders: self.judge.holders(running),
            keywords: of_detail(Detail::Keywords).map(|running| keywords(running, &name)).unwrap_or_default(),
            series: of_detail(Detail::Series).map(|running| series(running, &name)).unwrap_or_default(),
            owner: Some(owner),
        };
        view.traffic = view.own_listeners().map(ListenerView::traffic).sum();
        Some(view)
    }

    /// A Gateway's listeners and routes. What its report adds to its judgement goes into `diagnostics`.
    fn gateway(&self, owner: &Owner, diagnostics: &mut Vec<Diagnostic>) -> Option<GatewayView> {
        let id = self
            .judge
            .names
            .gateway(owner)
            .filter(|_| self.detail == Detail::Everything && self.node.is_plan_complete)?;
        let (view, mut reported) = gateway(&self.node.planner, self.source, id)?;
        reported.retain(|found| !diagnostics.contains(found));
        diagnostics.append(&mut reported);
        Some(view)
    }

    /// The listeners of `running` that reach `owner`. What only this machine can say of them goes into `diagnostics`.
    fn listeners(
        &self,
        owner: &Owner,
        running: &Running,
        rejection: Option<&Diagnostic>,
        diagnostics: &mut Vec<Diagnostic>,
    ) -> Vec<ListenerView> {
        let (name, runs, mut views) = (owner.stored_name(), ErrorRuns::of(running), Vec::new());
        let in_detail = matches!(self.detail, Detail::Members | Detail::Everything);
        for (plan, bound) in running.listeners_of(&name) {
            let kernel = self.node.data_plane.kernel_path.kernel.as_ref();
            let counts = kernel.and_then(|kernel| kernel.counts(plan.socket, in_detail));
            self.add_warnings(owner, plan, counts.as_ref(), diagnostics);
            let path = self.path(plan, counts.as_ref());
            let (mut view, ends) = listener(bound, plan, path, &counts.unwrap_or_default(), in_detail);
            let mut judge = self.judge.listener(running, plan, bound, &runs);
            view.health = judge.whole(owner).map(|health| with_rejection(health, rejection));
            if in_detail {
                add_rules(&mut view, plan, &bound.listener.config().router, &ends, &mut judge);
            }
            let guest = plan.guest.as_ref().map(Owner::of);
            view.guest =
                guest.map(|guest| format!("{}/{}", guest.shown_namespace(), self.judge.names.shown_name(&guest)));
            views.push(view);
        }
        views.sort_by_key(|listener| (listener.address, listener.port, listener.protocol));
        views
    }

    fn add_warnings(&self, owner: &Owner, plan: &ListenerPlan, counts: Option<&Counts>, known: &mut Vec<Diagnostic>) {
        let faults = &self.judge.faults;
        let hidden = faults.broken_direct_way(plan).or_else(|| indirect_members(plan, counts?));
        for warning in hidden.into_iter().chain(faults.rejection(plan)) {
            let warning = self.source.locate_in(owner, warning);
            // Keep one warning for each key. Every address and port would repeat it, each for another member.
            let is_alike = |known: &Diagnostic| match warning.key.is_empty() {
                true => *known == warning,
                false => (&known.code, &known.key) == (&warning.code, &warning.key),
            };
            if !known.iter().any(is_alike) {
                known.push(warning);
            }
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
