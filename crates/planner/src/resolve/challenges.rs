//! The listeners that answer HTTP-01 challenges.

use std::net::{IpAddr, SocketAddr};

use loadline_model::{
    Allow, BalancerSpec, Challenge, ChallengeKind, DataPath, Forwarded, HttpPlan, ListenerKey, ListenerPlan, Protocol,
    Seconds, TlsPlan,
};

use super::Resolver;
use crate::acme::HTTP_PORT;
use crate::acme::routes::asks_through;

const TIMEOUT: Seconds = Seconds(10);

fn socket(ip: IpAddr) -> ListenerKey {
    ListenerKey { address: SocketAddr::new(ip, HTTP_PORT), protocol: Protocol::Tcp }
}

/// A port 80 that serves nothing else.
pub(super) fn listener_for(ip: IpAddr, challenges: Vec<Challenge>) -> ListenerPlan {
    ListenerPlan {
        socket: socket(ip),
        allow: Allow::only([]),
        idle_timeout: TIMEOUT,
        http: Some(HttpPlan { server_timeout: TIMEOUT, redirect: None, forwarded: Forwarded::default() }),
        certificates: Vec::new(),
        challenges,
        groups: Vec::new(),
        routes: Vec::new(),
        tls: TlsPlan::default(),
        guest: None,
        budget: None,
        tlvs: Vec::new(),
        access_log: None,
        range: None,
        rate: None,
        path: DataPath::Proxy("it answers an ACME challenge".into()),
    }
}

impl Resolver<'_> {
    /// Every plain HTTP port of a Gateway or a class answers, since a router may map port 80 to any of them.
    pub fn add_asked_challenges(&self, spec: &mut BalancerSpec) {
        let asks = asks_through(self.view, &self.record.owner());
        let open =
            asks.iter().filter_map(|ask| self.view.order(&ask.asker.name.namespace, &ask.domain)?.challenge.clone());
        let challenges: Vec<_> = open.filter(|challenge| challenge.kind == ChallengeKind::Http01).collect();
        if challenges.is_empty() {
            return;
        }
        for (plan, table) in spec.plan.listeners.iter_mut().zip(&spec.tables) {
            if plan.http.is_some() && table.hosts.iter().all(|host| host.tls.is_none()) {
                plan.challenges.clone_from(&challenges);
            }
        }
        for ip in spec.plan.addresses.iter().map(|address| address.assigned.ip) {
            if spec.plan.listeners.iter().all(|plan| plan.socket != socket(ip)) {
                spec.plan.listeners.push(listener_for(ip, challenges.clone()));
                spec.tables.push(Default::default());
            }
        }
    }
}
