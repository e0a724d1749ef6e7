//! Turns a Gateway's listeners into ports, and each listener into a virtual host with its routes.

mod groups;
mod guarding;
mod routes;

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use groups::Groups;
use loadline_model::gateway::RouteSpec;
use loadline_model::{
    Assigned, BalancerSpec, HostMatch, Listener, ListenerPlan, Owner, Protocol, ResourceId, ResourceKind, RouteTable,
    VirtualHost,
};

use super::Resolver;
use crate::gateway::Gateway;
use crate::gateway::attachment::Parent;
use crate::gateway::listener_tls::ListenerTls;
use crate::gateway::listeners::{self, Mode};
use crate::gateway::rules::Rules;

/// A listener of Gateway API that has a part of a port.
struct Section<'a> {
    listener: listeners::Listener<'a>,
    mode: Mode,
    tls: ListenerTls,
    /// The accepted routes, the oldest first.
    routes: Vec<Rc<Accepted<'a>>>,
}

struct Accepted<'a> {
    id: &'a ResourceId,
    owner: Arc<Owner>,
    spec: &'a RouteSpec,
    rules: Rules<'a>,
}

impl<'a> Resolver<'a> {
    /// Gives the spec its listeners, on each of its addresses.
    pub fn add_gateway(&mut self, gateway: Gateway<'a>, spec: &mut BalancerSpec) {
        let mut ports: BTreeMap<(u16, Protocol), Vec<Section<'a>>> = BTreeMap::new();
        for section in self.sections(gateway) {
            ports.entry((section.listener.spec.port, section.mode.protocol())).or_default().push(section);
        }
        ports.retain(|_, sections| sections.iter().any(|section| section.tls.is_served));
        for address in &spec.plan.addresses {
            for (plan, table) in ports.values().filter_map(|sections| self.port(gateway, sections, &address.assigned)) {
                spec.plan.listeners.push(plan);
                spec.tables.push(Arc::new(table));
            }
        }
        spec.plan.diagnostics.clone_from(&self.diagnostics);
    }

    fn sections(&self, gateway: Gateway<'a>) -> Vec<Section<'a>> {
        let view = self.view;
        let (mut sections, mut routes) = (Vec::new(), Vec::new());
        for listener in gateway.listeners(view) {
            if listener.number == 0 {
                routes = Parent::find(view, listener.parent)
                    .map(|parent| self.routes_by_listener(parent))
                    .unwrap_or_default();
            }
            let Ok(&mode) = listener.mode.as_ref() else { continue };
            let tls = gateway.listener_tls(view, &listener);
            // A listener that is not served keeps its hostname, so that no other listener gets its clients.
            let routes = routes.get_mut(listener.number).filter(|_| tls.is_served).map(std::mem::take);
            sections.push(Section { listener, mode, tls, routes: routes.unwrap_or_default() });
        }
        sections
    }

    fn routes_by_listener(&self, parent: Parent<'a>) -> Vec<Vec<Rc<Accepted<'a>>>> {
        let mut routes = vec![Vec::new(); parent.listeners.len()];
        for attached in parent.routes(self.view) {
            let (id, spec) = (attached.id, attached.spec);
            let owner = Arc::new(Owner::Attached(id.clone()));
            let route = Rc::new(Accepted { id, owner, spec, rules: Rules::of(self.view, id, spec) });
            let places = attached.listeners.iter().filter(|_| route.rules.is_accepted());
            places.for_each(|place| routes[*place].push(Rc::clone(&route)));
        }
        routes
    }

    /// `None` until the record has the port. A port that gains or loses HTTPS beside TLS goes on serving meanwhile.
    fn port(
        &mut self,
        gateway: Gateway<'a>,
        sections: &[Section<'a>],
        address: &Assigned,
    ) -> Option<(ListenerPlan, RouteTable)> {
        let first = sections.first()?;
        let mut listener = first.mode.recorded(self.record, first.listener.spec.port)?.clone();
        let mut groups = Groups::new(gateway.client_certificate(self.view).ok().flatten());
        let mut table = RouteTable::default();
        for section in sections.iter().filter(|section| !section.mode.is_http() || listener.http.is_some()) {
            let mut host = virtual_host(gateway, section);
            host.routes = self.section_routes(section, &listener, address, &mut groups);
            table.hosts.push(host);
        }
        choose_path(&mut listener, first.mode, &table, &groups);
        table.member_tls = std::mem::take(&mut groups.member_tls);
        let mut plan = self.plan(address, &listener, groups.plans, Vec::new());
        plan.tls.is_legacy = false;
        plan.certificates =
            table.hosts.iter().flat_map(|host| &host.tls).flat_map(|tls| tls.certificates.clone()).collect();
        Some((plan, table))
    }
}

fn virtual_host(gateway: Gateway<'_>, Section { listener, mode, tls, .. }: &Section<'_>) -> VirtualHost {
    let owner = match listener.parent.kind {
        ResourceKind::Gateway => gateway.owner(),
        _ => Owner::Attached(listener.parent.clone()),
    };
    let mut host = VirtualHost::new(Arc::new(owner));
    host.section = Some(listener.spec.name.clone());
    host.names.extend(listener.spec.hostname.as_deref().filter(|_| mode.has_hostnames()).map(HostMatch::at_any_depth));
    host.tls = tls.host.clone().map(Box::new);
    host
}

/// Gives the listener whatever reason for the proxy its routes and backends have.
fn choose_path(listener: &mut Listener, mode: Mode, table: &RouteTable, groups: &Groups) {
    let shares = || table.routes().flat_map(|(_, route)| &route.backends).filter(|backend| backend.weight > 0);
    let has_members = |group: Option<usize>| group.is_some_and(|group| !groups.plans[group].members.is_empty());
    let usable = shares().filter(|backend| has_members(backend.group)).count();
    let why = if mode.has_tls() {
        Some("it routes by SNI".into())
    } else if usable > 0 && usable < shares().count() {
        Some("it refuses the share of a backend that is invalid or has no endpoints".into())
    } else if !groups.can_be_merged() {
        Some("its backends have different schedulers, or count connections".into())
    } else {
        groups.proxied_because.clone()
    };
    listener.proxied_because = listener.proxied_because.take().or(why);
    listener.members = groups.members;
    listener.keeps_client = listener.keeps_client.take().or_else(|| groups.keeps_client.clone());
}
