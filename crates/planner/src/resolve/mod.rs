//! Turns one balancer's record into what this machine must do for it.

mod access;
mod challenges;
mod gateway;
mod guards;
mod hostnames;
mod ingress;
mod kubelb;
mod listener;
mod members;
mod rule_conditions;
mod sharing;

pub(crate) use hostnames::route_certificate;
pub(crate) use kubelb::kubelb_members;

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::gateway::Gateway;
use crate::ingress::Class;
use crate::world::View;
use loadline_model::{
    AddressPlan, Assigned, BalancerId, BalancerPlan, BalancerSpec, Diagnostic, LastMembers, Listener, ListenerPlan,
    MemberTier, Owner, Record, VirtualHost,
};

/// The limit on one plan's diagnostics. More would add nothing new.
const MAX_DIAGNOSTICS: usize = 20;

struct Resolver<'a> {
    view: &'a View<'a>,
    /// The record whose listeners and members are being resolved: the balancer's or a guest's.
    record: &'a Record,
    /// The balancer's record, even while a guest's is being resolved.
    home: &'a Record,
    diagnostics: Vec<Diagnostic>,
}

pub(crate) fn resolve(view: &View<'_>, id: &BalancerId) -> Option<BalancerSpec> {
    let record = view.record(id).filter(|record| record.is_served() && record.host.is_none())?;
    let mut resolver = Resolver::new(view, record);
    let served = record.addresses.iter().filter(|assigned| view.may_serve(id, assigned.ip));
    let addresses: Vec<_> = served.map(|assigned| resolver.address(assigned)).collect();
    if record.is_left && !record.intent.listeners.is_empty() {
        resolver.report(
            "stale_members",
            "its Service has gone, so its members are the last that it had, whose addresses may be others' by now"
                .into(),
        );
    }
    let has_attached_routes = matches!(record.owner(), Owner::Gateway(_) | Owner::IngressClass(_));
    let listeners = addresses
        .iter()
        .filter(|_| !has_attached_routes)
        .flat_map(|address| resolver.listeners_with_guests(&address.assigned))
        .collect();
    // A balancer with no address still has its members checked, so that their diagnostics are reported.
    for listener in record.intent.all_listeners().filter(|_| addresses.is_empty()) {
        resolver.tenant_members(listener, None);
    }
    let aliases = resolver.aliases();
    let access_groups = resolver.access_groups(id);
    let plan = BalancerPlan {
        service: record.service.clone(),
        addresses,
        listeners,
        limits: record.limits,
        access_groups,
        aliases,
        hostname: view.hostname(record),
        diagnostics: resolver.diagnostics.clone(),
    };
    let mut spec = BalancerSpec::from(plan);
    if has_attached_routes {
        Class::of(view, &record.owner()).into_iter().for_each(|class| resolver.add_ingress_class(class, &mut spec));
        Gateway::of(view, &record.owner()).into_iter().for_each(|gateway| resolver.add_gateway(gateway, &mut spec));
        resolver.add_asked_challenges(&mut spec);
        return Some(spec);
    }
    resolver.add_guards(&mut spec);
    for (listener, table) in
        spec.plan.listeners.iter().zip(&mut spec.tables).filter(|(listener, _)| listener.http.is_some())
    {
        Arc::make_mut(table).hosts.iter_mut().for_each(|host| add_owners_policy(view, host, listener));
    }
    Some(spec)
}

/// Adds the rule conditions, filters and access logging that a virtual host's owner asks for to its routes. A
/// [`ListenerPlan`] can't hold those.
fn add_owners_policy(view: &View<'_>, host: &mut VirtualHost, listener: &ListenerPlan) {
    let Some(Record { intent, .. }) = view.record(&host.owner.id()) else { return };
    rule_conditions::narrow(&mut host.routes, intent, listener.socket.address.port());
    let filters = intent.filters(listener.socket.address.port());
    let tenants_listener = intent.route.as_ref().filter(|_| !host.names.is_empty()).map(|route| &route.listener);
    for route in &mut host.routes {
        route.filters.extend(filters.iter().cloned());
        route.is_logged |= tenants_listener.is_some_and(|listener| listener.access_log);
    }
}

/// Each listener's ready members over all addresses, as every machine finds them.
pub(crate) fn present_members(view: &View<'_>, record: &Record) -> Vec<LastMembers> {
    let mut resolver = Resolver::new(view, record);
    let of_listener = |listener: &Listener| {
        let found = record.addresses.iter().flat_map(|address| resolver.own_members(listener, address));
        let ready = found.filter(|member| member.standing != MemberTier::Terminating);
        let members: BTreeSet<_> = ready.map(|member| (member.address, member.weight, member.node)).collect();
        LastMembers { port: listener.port, protocol: listener.protocol, members: members.into_iter().collect() }
    };
    record.intent.listeners.iter().map(of_listener).collect()
}

fn barred(view: &View<'_>) -> Option<String> {
    let node = view.own_node()?;
    (node.excluded && !view.options().ignore_exclude_label).then(|| members::NO_ELIGIBLE_NODE.into())
}

impl<'a> Resolver<'a> {
    fn new(view: &'a View<'a>, record: &'a Record) -> Self {
        Self { view, record, home: record, diagnostics: Vec::new() }
    }

    /// Plans one address. A machine with no zone may serve a zone that no Node is in, so that a site needs no zone
    /// labels.
    fn address(&mut self, assigned: &Assigned) -> AddressPlan {
        let zone = assigned.zone.as_ref().filter(|_| self.record.intent.placement.zones.is_some());
        let is_elsewhere = |zone: &&String| match self.view.own_zone() {
            Some(machine_zone) => machine_zone != *zone,
            None => self.view.nodes().values().any(|node| node.zone.as_ref() == Some(zone)),
        };
        let elsewhere = zone.filter(is_elsewhere).map(|zone| format!("no machine of zone {zone} holds it"));
        let selectors = self.view.pool_node_selectors(&assigned.pool);
        let unselected = (!self.view.is_selected(selectors))
            .then(|| format!("no machine that matches the nodeSelectors of the pool {} holds it", assigned.pool));
        AddressPlan {
            assigned: assigned.clone(),
            barred: elsewhere.or(unselected).or_else(|| barred(self.view)),
            is_zonal: zone.is_some(),
            is_reluctant: self.view.own_node().is_some_and(|node| node.cordoned || node.leaving),
        }
    }

    fn report(&mut self, code: &str, message: String) {
        let field = if matches!(self.record.owner(), Owner::Gateway(_)) { "spec.listeners" } else { "spec.ports" };
        self.warn(Diagnostic::warning(code, field, message));
    }

    fn warn(&mut self, diagnostic: Diagnostic) {
        if self.diagnostics.len() < MAX_DIAGNOSTICS && !self.diagnostics.contains(&diagnostic) {
            self.diagnostics.push(diagnostic);
        }
    }
}
