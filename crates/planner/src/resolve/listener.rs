//! A listener's routes, groups and certificates.

use std::net::SocketAddr;

use loadline_model::{
    Assigned, CertificatePlan, CertificateSource, Challenge, ChallengeKind, Child, DataPath, Family, GroupPlan,
    HttpPlan, Listener, ListenerKey, ListenerPlan, Matcher, MemberTls, ObjectRef, Order, RoutePlan, Scope, ServicePort,
    TlsPlan, TlsSecret, TlsVersion, Transport, VaultEntry,
};
use loadline_tls::{Support, support};

use super::Resolver;
use super::access::lift_common_admission;
use crate::acme::{HTTP_PORT, TLS_PORT, domains, tcp_listener};
use crate::children::{Consent, child_name, child_port, consent, look_up};
use crate::inventory::client_authorities;

impl<'a> Resolver<'a> {
    pub fn listeners(&mut self, address: &Assigned) -> Vec<ListenerPlan> {
        let (intent, ip) = (&self.record.intent, address.ip);
        let mut plans: Vec<ListenerPlan> =
            intent.open_listeners().filter_map(|listener| self.listener(address, listener)).collect();
        let challenges = self.challenges(HTTP_PORT);
        if !challenges.is_empty() && tcp_listener(intent, HTTP_PORT).is_none() {
            plans.push(super::challenges::listener_for(ip, challenges));
        }
        plans
    }

    fn listener(&mut self, address: &Assigned, listener: &Listener) -> Option<ListenerPlan> {
        let Some(name) = &listener.group else {
            let (groups, routes) = self.routes(address, listener);
            return Some(self.plan(address, listener, groups, routes));
        };
        let (listener, group) = self.server_group(listener, &name.value, address)?;
        Some(self.plan(address, &listener, vec![group], vec![RoutePlan { matcher: None, shares: vec![(0, 1)] }]))
    }

    fn routes(&mut self, address: &Assigned, listener: &Listener) -> (Vec<GroupPlan>, Vec<RoutePlan>) {
        let rules = listener.rules.iter().filter(|rule| listener.can_apply(rule));
        let split = self.record.intent.split.as_ref().map_or(&[][..], |split| &split.value);
        let (mut groups, mut routes) = (Vec::new(), Vec::new());
        for (matcher, children) in
            rules.map(|rule| (Some(rule.matcher.clone()), &rule.split[..])).chain([(None, split)])
        {
            let itself = [Child { service: self.record.service.name.clone(), namespace: None, weight: 1 }];
            let children = if children.is_empty() { &itself[..] } else { children };
            let share = |child: &Child| Some((self.group_index(&mut groups, child, listener, address)?, child.weight));
            routes.push(RoutePlan { matcher, shares: children.iter().filter_map(share).collect() });
        }
        (groups, routes)
    }

    pub fn plan(
        &mut self,
        address: &Assigned,
        listener: &Listener,
        mut groups: Vec<GroupPlan>,
        routes: Vec<RoutePlan>,
    ) -> ListenerPlan {
        let ip = address.ip;
        let allow = self.allow(listener).and(lift_common_admission(&mut groups));
        // A passthrough listener can't answer a challenge, so opening it for one would only let blocked clients in.
        let can_answer = if listener.port == TLS_PORT {
            listener.terminates_tls()
        } else {
            listener.http.is_some() && !listener.terminates_tls()
        };
        let service = self.view.service_in_force(&self.record.service);
        let mut path = crate::path::choose(self.view, service, [self.record, self.home], listener, address);
        let members = || groups.iter().flat_map(|group| &group.members);
        let changes_family = members().any(|member| member.address.is_ipv4() != ip.is_ipv4());
        // If the intent chooses the members' family, admission has already given this warning.
        if changes_family && self.record.intent.member_rules.family.is_none() {
            let warning = crate::path::hidden_by_family(service, [self.record, self.home], listener, Family::of(ip));
            warning.into_iter().for_each(|warning| self.warn(warning));
        }
        if matches!(path, DataPath::Kernel(_)) && changes_family {
            path = DataPath::Proxy("its members have another IP family".into());
        } else if matches!(path, DataPath::Kernel(_)) && members().any(|member| member.admits.is_some()) {
            path = DataPath::Proxy("its members' security groups differ".into());
        }
        ListenerPlan {
            range: listener.range.clone(),
            rate: listener.rate,
            tls: self.tls(listener),
            path,
            socket: ListenerKey { address: SocketAddr::new(ip, listener.port), protocol: listener.protocol },
            allow,
            guest: None,
            budget: self.home.budget.clone().filter(|_| address.scope == Scope::Public),
            tlvs: self.tlvs(listener),
            access_log: listener.access_log.then(|| self.record.service.clone()),
            idle_timeout: listener.idle_timeout,
            http: listener.http.as_ref().map(|http| HttpPlan {
                server_timeout: http.server_timeout,
                redirect: http.redirect,
                forwarded: http.forwarded,
            }),
            certificates: self.certificates(listener),
            challenges: if can_answer { self.challenges(listener.port) } else { Vec::new() },
            groups,
            routes,
        }
    }

    /// Returns the index of the child's group, and adds the group if it is missing. `None` if the child can't take this
    /// listener's traffic.
    fn group_index(
        &mut self,
        groups: &mut Vec<GroupPlan>,
        child: &Child,
        listener: &Listener,
        address: &Assigned,
    ) -> Option<usize> {
        let name = child_name(&self.record.service, child);
        if consent(self.view, &self.record.service, &name) == Consent::Refused {
            return None;
        }
        if let Some(index) = groups.iter().position(|group| group.service == name) {
            return Some(index);
        }
        let own_port = self.own_port(listener);
        let port = if name == self.record.service {
            own_port
        } else {
            Some(child_port(look_up(self.view, &name, listener.members).ok()?, own_port, listener)?)
        };
        let (policy, members) = self.members(&name, port, listener, address);
        let waiting = if name == self.record.service { self.waiting_pods(listener, address) } else { Vec::new() };
        groups.push(GroupPlan { service: name, policy, transport: self.transport(listener, port), members, waiting });
        Some(groups.len() - 1)
    }

    pub fn transport(&mut self, listener: &Listener, port: Option<&ServicePort>) -> Transport {
        let tls = listener.reencrypt().map(|reencrypt| {
            let secret = reencrypt.ca.as_ref().map(|ca| ca.value.secret());
            let pem = |name| self.view.secret(name)?.1.ca.clone();
            MemberTls { ca: secret.map(|name| name.and_then(pem).unwrap_or_default()), name: reencrypt.name.clone() }
        });
        Transport { http2: listener.http.is_some() && port.is_some_and(|port| port.http2), tls }
    }

    fn tls(&mut self, listener: &Listener) -> TlsPlan {
        let (wish, ciphers) = (&listener.tls, listener.tls.effective_ciphers());
        let needs_openssl =
            ciphers.oldest < TlsVersion::V1_2 || ciphers.suites.iter().any(|suite| support(suite) == Support::Legacy);
        // If the CA's Secret is gone, no client certificate is trusted.
        let client_ca = wish.client_ca.as_ref().map(|ca| {
            ca.value
                .secret()
                .and_then(|name| client_authorities(self.secret(name)?, wish.client_ca_kind))
                .unwrap_or_default()
        });
        TlsPlan {
            ciphers,
            is_legacy: needs_openssl && self.view.options().allow_legacy_tls,
            client_ca,
            alpn: wish.alpn.clone(),
        }
    }

    /// Checks the grant again: revoking it must also affect stored configurations.
    fn secret(&mut self, name: &ObjectRef) -> Option<&'a TlsSecret> {
        let namespace = &self.record.service.namespace;
        self.view
            .secret(name)
            .map(|(_, secret)| secret)
            .filter(|found| name.namespace == *namespace || found.is_granted_to(namespace))
    }

    fn certificates(&mut self, listener: &Listener) -> Vec<CertificatePlan> {
        let of_rules =
            listener.rules.iter().filter(|_| listener.terminates_tls()).filter_map(|rule| match &rule.matcher {
                Matcher::Sni(name) => Some((Some(name), rule.certificate.as_ref()?)),
                Matcher::Host(_) | Matcher::Path(_) => None,
            });
        let all = listener.certificates.iter().map(|source| (None, source)).chain(of_rules);
        all.map(|(name, source)| self.certificate(name.cloned(), &source.value)).collect()
    }

    pub fn certificate(&mut self, name: Option<String>, source: &CertificateSource) -> CertificatePlan {
        match source {
            CertificateSource::Secret(secret) => {
                let certificate = self.secret(secret).and_then(|found| found.certificate.clone());
                CertificatePlan { name, certificate, source: format!("Secret {secret}") }
            }
            CertificateSource::Inline(entry) => {
                let certificate = if let Some(VaultEntry::Inline { certificate, .. }) = self.view.vault(entry) {
                    Some(certificate.clone())
                } else {
                    None
                };
                CertificatePlan { name, certificate, source: "inline".into() }
            }
            CertificateSource::Acme(domain) => {
                let certificate = self.order(domain).and_then(|order| order.certificate.clone());
                CertificatePlan {
                    name: name.or_else(|| Some(domain.clone())),
                    certificate,
                    source: format!("ACME for {domain}"),
                }
            }
            CertificateSource::Name(id) | CertificateSource::Id(id) => {
                CertificatePlan { name, certificate: None, source: id.clone() }
            }
        }
    }

    fn challenges(&mut self, port: u16) -> Vec<Challenge> {
        let port_of = |kind| if kind == ChallengeKind::Http01 { HTTP_PORT } else { TLS_PORT };
        let open = domains(&self.record.intent).filter_map(|domain| self.order(domain)?.challenge.clone());
        open.filter(|challenge| port_of(challenge.kind) == port).collect()
    }

    pub fn order(&mut self, domain: &str) -> Option<&'a Order> {
        self.view.order(&self.record.service.namespace, domain)
    }
}
