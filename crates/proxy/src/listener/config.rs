//! A listener's settings, as the workers read them.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::sync::Arc;

use ipnet::IpNet;
use loadline_http::{MatchInput, without_port};
use loadline_members::{Flow, Group, Moment, Prober, proxy_header_with};
use loadline_model::{
    Allow, Backend, CertificatePlan, Challenge, GroupPlan, HttpPlan, ListenerPlan, ObjectRef, RouteTable, Seconds,
    Semantics, TlsMode, TlsPlan, Tlv,
};

use super::{TlsHost, TlsHosts};
use crate::guard::{Guard, has_same_hosts};
use crate::router::Router;

/// An immutable snapshot of a listener's settings. An edit replaces it as a whole.
#[derive(Debug)]
pub struct Config {
    pub allow: Allow,
    pub idle_timeout: Seconds,
    pub http: Option<HttpPlan>,
    pub certificates: Vec<CertificatePlan>,
    pub router: Router,
    pub range: Option<RangeInclusive<u16>>,
    pub rate: Option<u32>,
    pub(crate) guard: Arc<Guard>,
    pub(crate) challenges: Vec<Challenge>,
    /// If the listener has certificates and neither this nor `tls_hosts` is set, rustls could not be set up, and no
    /// client is served.
    pub(crate) tls: Option<loadline_tls::Server>,
    /// This serves in place of `tls`, where each virtual host has TLS settings.
    pub(crate) tls_hosts: Option<Box<TlsHosts>>,
    /// This serves in place of `tls`, where the plan needs OpenSSL.
    #[cfg(feature = "legacy-tls")]
    pub(crate) legacy: Option<crate::legacy::Server>,
    pub tls_plan: TlsPlan,
    tlvs: Vec<(IpNet, Vec<Tlv>)>,
    /// The stored name of the owner that the access log names, if the listener keeps one.
    pub access_log: Option<ObjectRef>,
}

impl Config {
    pub(super) fn new(plan: &ListenerPlan, table: &Arc<RouteTable>, previous: Option<&Self>, prober: &Prober) -> Self {
        let groups = groups(plan, table, previous, prober);
        let has_same_hosts = previous.is_some_and(|previous| has_same_hosts(previous.router.table(), table));
        let tls_hosts = TlsHosts::new(plan, table, previous.and_then(|previous| previous.tls_hosts.as_deref()));
        Self {
            allow: plan.allow.clone(),
            idle_timeout: plan.idle_timeout,
            http: plan.http,
            certificates: plan.certificates.clone(),
            router: Router::new(groups, plan, table, previous.map(|previous| &previous.router)),
            range: plan.range.clone(),
            rate: plan.rate,
            guard: Guard::new(plan, previous.map(|previous| &previous.guard), has_same_hosts),
            challenges: plan.challenges.clone(),
            tls: if tls_hosts.is_some() { None } else { Self::tls(plan, previous) },
            tls_hosts: tls_hosts.map(Box::new),
            #[cfg(feature = "legacy-tls")]
            legacy: Self::legacy(plan, previous),
            tls_plan: plan.tls.clone(),
            tlvs: plan.tlvs.clone(),
            access_log: plan.access_log.clone(),
        }
    }

    fn has_tls_of(&self, plan: &ListenerPlan) -> bool {
        (&self.certificates, &self.challenges, &self.tls_plan, self.http.is_some())
            == (&plan.certificates, &plan.challenges, &plan.tls, plan.http.is_some())
    }

    /// Keys are loaded again only if they have changed.
    fn tls(plan: &ListenerPlan, previous: Option<&Self>) -> Option<loadline_tls::Server> {
        let former = previous.and_then(|previous| previous.tls.as_ref());
        let is_unchanged = previous.is_some_and(|previous| previous.has_tls_of(plan));
        if is_unchanged || plan.certificates.is_empty() {
            return former.filter(|_| is_unchanged).cloned();
        }
        let server = loadline_tls::Server::with_plan(
            &plan.tls,
            &plan.certificates,
            &plan.challenges,
            plan.http.is_some(),
            former,
        );
        if let Some(error) = server.as_ref().err().filter(|_| !plan.tls.is_legacy) {
            tracing::error!(listener = %plan.socket, "cannot set up TLS: {error}");
        }
        server.ok()
    }

    #[cfg(feature = "legacy-tls")]
    fn legacy(plan: &ListenerPlan, previous: Option<&Self>) -> Option<crate::legacy::Server> {
        if let Some(previous) = previous.filter(|previous| previous.has_tls_of(plan)) {
            return previous.legacy.clone();
        }
        let server = (plan.tls.is_legacy && !plan.certificates.is_empty()).then(|| crate::legacy::Server::new(plan))?;
        server.inspect_err(|error| tracing::error!(listener = %plan.socket, "cannot set up OpenSSL: {error}")).ok()
    }

    /// The PROXY header for a connection to one of the group's members. It is empty if they get none.
    pub(crate) fn proxy_header(&self, group: &Group, flow: Flow) -> Vec<u8> {
        let Some(version) = group.policy.proxy_protocol else { return Vec::new() };
        let link = self.tlvs.iter().find(|(network, _)| network.contains(&flow.client.ip()));
        proxy_header_with(version, flow, link.map_or(&[], |(_, tlvs)| tlvs))
    }

    /// Where to connect for `member`. With a range of ports, that is the port that the client connected to.
    pub(crate) fn target(&self, member: SocketAddr, listener: SocketAddr) -> SocketAddr {
        if self.range.is_some() { SocketAddr::new(member.ip(), listener.port()) } else { member }
    }

    /// The virtual host for a server name, on a listener whose hosts have TLS settings.
    pub(crate) fn tls_host(&self, sni: Option<&str>) -> Option<&TlsHost> {
        let hosts = self.tls_hosts.as_ref()?;
        hosts.get(self.router.table().hosts.element_offset(self.router.index.host(sni)?)?)
    }

    /// Like [`tls_host`](Self::tls_host), but `None` also if the host relays bytes, and has no backend for the name.
    pub(crate) fn serving_tls_host(&self, sni: Option<&str>) -> Option<&TlsHost> {
        let route = || self.router.index.route(self.router.index.find(MatchInput::connection(sni))?);
        let can_serve = |backend: &Backend| backend.group.is_some() && backend.weight > 0;
        let has_backend = || route().is_some_and(|route| route.backends.iter().any(can_serve));
        self.tls_host(sni).filter(|host| host.settings.mode == TlsMode::Https || has_backend())
    }

    /// Whether the client must make this request on another connection.
    pub(crate) fn is_misdirected(&self, input: MatchInput<'_>, is_http2: bool) -> bool {
        match &self.tls_hosts {
            Some(hosts) if self.router.table().semantics == Semantics::Nginx => {
                (hosts.has_passthrough || hosts.has_client_ca) && self.needs_another_handshake(input)
            }
            Some(_) => self.is_for_another_host(input),
            None => is_http2 && self.evades_sni_rules(input),
        }
    }

    /// nginx serves any host on any connection, except one that passes through or has its own check of clients.
    fn needs_another_handshake(&self, MatchInput { sni, host, .. }: MatchInput<'_>) -> bool {
        let Some(wanted) = self.tls_host(host.or(sni)) else { return false };
        let is_chosen = || self.tls_host(sni).is_some_and(|chosen| std::ptr::eq(chosen, wanted));
        wanted.settings.mode != TlsMode::Https || (wanted.settings.client_ca.is_some() && !is_chosen())
    }

    /// A handshake has passed the checks of only one virtual host, so its requests may reach no other.
    fn is_for_another_host(&self, MatchInput { sni, host, .. }: MatchInput<'_>) -> bool {
        if host.is_none() || host.map(without_port) == sni {
            return false;
        }
        let index = &self.router.index;
        index.host(host).is_some_and(|wanted| index.host(sni).is_none_or(|chosen| !std::ptr::eq(chosen, wanted)))
    }

    /// A browser uses one connection of HTTP/2 for every name in its certificate, which would get past `sni` rules.
    /// This says whether the request would have met another route on a connection of its own.
    fn evades_sni_rules(&self, request: MatchInput<'_>) -> bool {
        let (Some(sni), Some(host)) = (request.sni, request.host.map(without_port)) else { return false };
        let (mut certificates, mut on_its_own) = (self.certificates.iter().flat_map(|plan| &plan.certificate), request);
        on_its_own.sni = Some(host);
        sni != host
            && self.router.tells_apart(request, on_its_own)
            && certificates.any(|certificate| certificate.is_for(sni) && certificate.is_for(host))
    }

    /// Whether every client must begin with a TLS handshake. A virtual host may still pass that on to a member.
    pub(crate) fn terminates_tls(&self) -> bool {
        !self.certificates.is_empty() || self.tls_hosts.is_some()
    }

    /// Whether some connections only carry bytes.
    pub(crate) fn has_relays(&self) -> bool {
        self.tls_hosts.as_ref().map_or(self.http.is_none(), |hosts| hosts.has_relays)
    }
}

/// Each group takes over the members of its predecessor. The groups that the plan lacks start to drain.
fn groups(plan: &ListenerPlan, table: &RouteTable, previous: Option<&Config>, prober: &Prober) -> Vec<Group> {
    let now = Moment::now();
    let mut former: HashMap<_, _> =
        previous.iter().flat_map(|previous| &previous.router.groups).map(|group| (&group.service, group)).collect();
    let build = |(number, group): (usize, &GroupPlan)| {
        Group::with_tls_details(group, table.member_tls.get(&number), former.remove(&group.service), prober, now)
    };
    let groups = plan.groups.iter().enumerate().map(build).collect();
    former.values().for_each(|group| group.close(now));
    groups
}
