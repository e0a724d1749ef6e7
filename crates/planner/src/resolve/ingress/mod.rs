//! Turns the Ingresses of a class into its two ports, with a virtual host for each name.

mod filters;
mod groups;
mod routes;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use groups::Groups;
use loadline_dialects::nginx::ClassKeys;
use loadline_model::{
    Assigned, BalancerSpec, CertificatePlan, Filter, HostMatch, HostTls, Listener, ListenerPlan, Owner, ResourceId,
    Route, RouteTable, Semantics, TlsMode, TlsVersion, VirtualHost,
};

use super::Resolver;
use crate::ingress::certificates::default_certificate;
use crate::ingress::checked::Checked;
use crate::ingress::headers::ClassHeaders;
use crate::ingress::host::Host;
use crate::ingress::{ANY_HOST, Class, Ingress};
use crate::world::View;

/// What a class's Ingresses come to, on every address and port.
struct Layout<'a> {
    class: Class<'a>,
    owner: Arc<Owner>,
    hosts: BTreeMap<String, Host<'a>>,
    /// The names that no rule has, each with the host that it stands for.
    aliases: BTreeMap<String, String>,
    /// The Ingresses that are no canaries and are not refused.
    checked: BTreeMap<&'a ResourceId, Checked<'a>>,
    headers: ClassHeaders<'a>,
    identity: Vec<Filter>,
    hsts: Option<Filter>,
    default_certificate: Option<CertificatePlan>,
}

/// One port on one address, while its routes are made.
struct Port<'p, 'a> {
    resolver: &'p mut Resolver<'a>,
    layout: &'p Layout<'a>,
    address: &'p Assigned,
    is_tls: bool,
    groups: Groups,
}

impl<'a> Layout<'a> {
    fn new(view: &View<'a>, class: Class<'a>) -> Self {
        let mut mains: Vec<_> = class.ingresses(view).filter(|ingress| !ingress.is_canary()).collect();
        mains.sort_by_key(Ingress::seniority);
        let names: BTreeSet<&str> =
            mains.iter().flat_map(|ingress| &ingress.parsed.hosts).map(String::as_str).chain([ANY_HOST]).collect();
        let mut aliases = BTreeMap::new();
        for (ingress, host) in mains.iter().filter_map(|ingress| Some((ingress, ingress.parsed.hosts.first()?))) {
            for alias in ingress.parsed.aliases().iter().filter(|alias| !names.contains(alias.as_str())) {
                aliases.entry(alias.clone()).or_insert_with(|| host.clone());
            }
        }
        Self {
            owner: Arc::new(class.owner()),
            hosts: names.into_iter().map(|name| (name.into(), Host::of(view, &class, name))).collect(),
            aliases,
            checked: mains
                .iter()
                .filter_map(|ingress| Some((ingress.id, Checked::of(view, &class, *ingress).ok()?)))
                .collect(),
            headers: ClassHeaders::of(view, &class),
            identity: class.global_settings().identity(),
            hsts: class.global_settings().hsts(),
            default_certificate: default_certificate(view, &class).ok().flatten(),
            class,
        }
    }

    /// `None` if the Ingress's paths on this host answer 503.
    fn served(&self, host: &Host<'a>, ingress: Ingress<'a>) -> Option<&Checked<'a>> {
        self.checked.get(ingress.id).filter(|_| host.refused_by.is_none() && !host.refused.contains(ingress.id))
    }
}

impl<'a> Resolver<'a> {
    /// Gives the spec its listeners, on each of its addresses.
    pub fn add_ingress_class(&mut self, class: Class<'a>, spec: &mut BalancerSpec) {
        let (layout, record) = (Layout::new(self.view, class), self.record);
        for address in &spec.plan.addresses {
            for listener in &record.intent.listeners {
                let (address, is_tls) = (&address.assigned, listener.port_name == ClassKeys::PORT_NAMES[1]);
                let port = Port { resolver: self, layout: &layout, address, is_tls, groups: Groups::default() };
                let (plan, table) = port.finish(listener);
                spec.plan.listeners.push(plan);
                spec.tables.push(Arc::new(table));
            }
        }
        spec.plan.diagnostics.clone_from(&self.diagnostics);
    }
}

impl<'a> Port<'_, 'a> {
    fn finish(mut self, listener: &Listener) -> (ListenerPlan, RouteTable) {
        let mut table = RouteTable::default();
        table.hosts = self.virtual_hosts();
        table.semantics = Semantics::Nginx;
        table.proxy_header_from = self.layout.class.global_settings().proxy_header_from();
        table.member_tls = std::mem::take(&mut self.groups.member_tls);
        let groups = std::mem::take(&mut self.groups.plans);
        let mut plan = self.resolver.plan(self.address, listener, groups, Vec::new());
        plan.certificates =
            table.hosts.iter().flat_map(|host| &host.tls).flat_map(|tls| tls.certificates.clone()).collect();
        self.apply_config_map(&mut plan);
        (plan, table)
    }

    /// The ConfigMap can only narrow the TLS versions of the class's native keys, and yields to their idle timeout.
    fn apply_config_map(&self, plan: &mut ListenerPlan) {
        let settings = self.layout.class.global_settings();
        let lists = |version: &str| settings.list("ssl-protocols").iter().any(|listed| listed == version);
        let ciphers = &mut plan.tls.ciphers;
        match (lists("TLSv1.2"), lists("TLSv1.3")) {
            (false, true) => ciphers.oldest = ciphers.newest.min(TlsVersion::V1_3),
            (true, false) => ciphers.newest = ciphers.oldest.max(TlsVersion::V1_2),
            _ => {}
        }
        plan.tls.is_legacy = false;
        let class = self.resolver.view.service(&self.layout.owner.stored_name());
        let mut keys = class.into_iter().flat_map(|class| class.annotations.keys());
        if !keys.any(|key| key.starts_with("loadline.io/") && key.ends_with("idle-timeout")) {
            plan.idle_timeout = settings.seconds("keep-alive").unwrap_or(plan.idle_timeout);
        }
    }

    fn virtual_hosts(&mut self) -> Vec<VirtualHost> {
        let layout = self.layout;
        let mut hosts: BTreeMap<String, VirtualHost> = BTreeMap::new();
        for (name, host) in &layout.hosts {
            hosts.insert(name.clone(), self.virtual_host(host, name));
        }
        for (alias, host) in layout.aliases.iter().filter_map(|(alias, name)| Some((alias, layout.hosts.get(name)?))) {
            hosts.insert(alias.clone(), self.virtual_host(host, alias));
        }
        for (host, (ingress, twin)) in layout.hosts.values().filter_map(|host| Some((host, host.twin(&layout.class)?)))
        {
            hosts.entry(twin).or_insert_with_key(|twin| {
                self.named(twin, self.https(host, twin), vec![self.twin_route(host, ingress)])
            });
        }
        hosts.into_values().collect()
    }

    fn virtual_host(&mut self, host: &Host<'a>, name: &str) -> VirtualHost {
        let passthrough =
            host.passthrough.filter(|root| self.is_tls && self.layout.served(host, root.ingress).is_some());
        if let Some(root) = passthrough {
            let route = self.passthrough_route(&root);
            return self.named(name, HostTls::default(), vec![route]);
        }
        let mut tls = self.https(host, name);
        tls.client_ca = host.client_auth.as_ref().map(|auth| Arc::clone(&auth.ca));
        tls.admits_unverified = tls.client_ca.is_some();
        let routes = self.host_routes(host);
        self.named(name, tls, routes)
    }

    fn https(&self, host: &Host<'a>, name: &str) -> HostTls {
        let mut tls = HostTls::default();
        (tls.mode, tls.falls_back_to_self_signed) = (TlsMode::Https, true);
        tls.certificates.extend(
            host.certificate.for_name(self.resolver.view, name).or_else(|| self.layout.default_certificate.clone()),
        );
        tls.refuses_http2 = !self.layout.class.global_settings().flag("use-http2");
        tls
    }

    fn named(&self, name: &str, tls: HostTls, routes: Vec<Route>) -> VirtualHost {
        let mut host = VirtualHost::new(Arc::clone(&self.layout.owner));
        host.names.extend((name != ANY_HOST).then(|| HostMatch::of(name)));
        (host.tls, host.routes) = (self.is_tls.then(|| Box::new(tls)), routes);
        host
    }
}
