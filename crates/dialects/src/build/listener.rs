use loadline_model::{
    Diagnostic, Forwarded, Http, LinkFields, Listener, MemberKind, ObjectRef, Policy, Protocol, ProxyProtocol,
    Scheduler, Seconds, Service, ServicePort, Stated, StickyCookie, TlsWish,
};

use super::{forwarding, probe, tls};
use crate::grammar::{Mode, Sticky, Value};
use crate::setting::Setting;
use crate::settings::Settings;

const INSERTED_COOKIE: &str = "loadline";
/// The limit on a Service's ports. Each port costs a socket for each address and worker.
const MAX_PORTS: usize = 1024;
/// The limit on certificates over all ports. Each takes more than 50 bytes to store, so a record can't hold more.
const MAX_CERTIFICATES: usize = 28_000;

pub(super) fn listeners(name: &ObjectRef, service: &Service, settings: &mut Settings<'_>) -> Option<Vec<Listener>> {
    let may_have_none = settings.is_for_a_gateway
        || service.shared.is_some()
        || service.listed.as_ref().is_some_and(|listed| listed.hostname.is_some());
    if !(usize::from(!may_have_none)..=MAX_PORTS).contains(&service.ports.len()) {
        let message = format!("spec.ports has {} ports, but must have 1 to {MAX_PORTS}", service.ports.len());
        settings.report(Diagnostic::error("invalid_ports", "spec.ports", message));
        return None;
    }
    let (mut built, mut certificates) = (Vec::new(), 0);
    for (index, port) in service.ports.iter().enumerate() {
        let field = format!("spec.ports[{index}].protocol");
        match (port.protocol, settings.stated::<bool>(Setting::SkipsUdp, None)) {
            (Protocol::Sctp, _) => {
                let message = format!(
                    "port {} is SCTP, which Loadline does not forward; remove it, or use TCP or UDP",
                    port.port
                );
                settings.report(Diagnostic::error("unsupported_protocol", &field, message));
            }
            (Protocol::Udp, Some(Stated { key: switch, .. })) => {
                let message = format!(
                    "UDP port {} is skipped, as this dialect has it; the operator can serve it with {switch}",
                    port.port
                );
                settings.report(Diagnostic::warning("skipped_port", &field, message));
            }
            _ => {
                let listener = listener(name, service, port, settings);
                certificates += listener.as_ref().map_or(0, |listener| listener.certificates.len());
                built.push(listener);
            }
        }
        if certificates > MAX_CERTIFICATES {
            let message = format!(
                "the ports have more than {MAX_CERTIFICATES} certificates in all, which is too many to store; give the \
                 list only to the ports that need it, or divide the ports among Services"
            );
            settings.report(Diagnostic::error("too_large", "spec.ports", message));
            return None;
        }
    }
    let mut listeners: Vec<Listener> = built.into_iter().collect::<Option<_>>()?;
    listeners.sort_by_key(|listener| (listener.port, listener.protocol));
    add_redirects(&mut listeners, settings);
    forwarding::refuse_overlaps(&listeners, settings);
    warn_of_hidden_affinity(service, &listeners, settings);
    Some(listeners)
}

pub(super) fn listener(
    name: &ObjectRef,
    service: &Service,
    port: &ServicePort,
    settings: &mut Settings<'_>,
) -> Option<Listener> {
    let number = Some(port.port);
    let (range, members) = forwarding::range_and_members(port.port, settings)?;
    let mut listener = Listener {
        port: port.port,
        protocol: port.protocol,
        port_name: port.name.clone(),
        members,
        policy: Policy {
            scheduler: settings.get(Setting::Scheduler, number)?,
            affinity: settings.get(Setting::Affinity, number).filter(|time| *time > Seconds(0)).or(service.affinity),
            probe: probe::probe(service, port, members, settings)?,
            // UDP has no connections, so the remaining fields don't apply.
            connect_timeout: Seconds(0),
            connect_retries: 0,
            drain_timeout: Seconds(0),
            proxy_protocol: None,
            passive: None,
            cookie: None,
        },
        idle_timeout: Seconds(0),
        http: None,
        certificates: Vec::new(),
        rules: Vec::new(),
        range,
        rate: settings.get(Setting::Rate, number).filter(|rate| *rate > 0),
        proxied_because: forwarding::proxied_because(port, settings),
        tls: TlsWish::default(),
        link_fields: None,
        group: None,
        is_closed: false,
        targets: None,
        access_log: settings.get(Setting::AccessLog, number)?,
        keeps_client: settings.stated(Setting::KeepsClient, number),
    };
    if port.protocol == Protocol::Udp {
        listener.idle_timeout = settings.get(Setting::UdpIdleTimeout, number)?;
        return Some(listener);
    }
    let policy = &mut listener.policy;
    policy.connect_timeout = settings.get(Setting::ConnectTimeout, number)?;
    policy.connect_retries = settings.get(Setting::ConnectRetries, number)?;
    policy.drain_timeout = settings.get(Setting::DrainTimeout, number)?;
    policy.proxy_protocol = settings.get(Setting::ProxyProtocol, number)?;
    probe::add_passive(policy, port.port, settings)?;
    if policy.proxy_protocol == Some(ProxyProtocol::V2) {
        listener.link_fields = link_fields(port.port, settings);
    }
    listener.certificates = tls::certificates(name, port.port, settings)?;

    let mode = settings.get(Setting::Mode, number)?;
    // A Gateway's certificates are in its listeners, and not in keys.
    if listener.terminates_tls() || settings.is_for_a_gateway {
        listener.tls = tls::wish(mode, port.port, settings);
    }
    let stated_idle = settings.stated(Setting::IdleTimeout, number).map(|stated| stated.value);
    listener.idle_timeout = stated_idle.or_else(|| {
        settings.get(if mode == Mode::Tcp { Setting::IdleTimeout } else { Setting::HttpIdleTimeout }, number)
    })?;
    if mode == Mode::Tcp {
        return Some(listener);
    }
    // A hash of the connection would send all its requests to one member.
    if listener.policy.scheduler == Scheduler::FlowHash
        && settings.stated::<Value>(Setting::Scheduler, number).is_none()
    {
        listener.policy.scheduler = Scheduler::RoundRobin;
    }
    listener.policy.cookie = cookie(port.port, settings);
    listener.http = Some(Http {
        forwarded: Forwarded {
            client: settings.get(Setting::ForwardedFor, number)?,
            port: settings.get(Setting::ForwardedPort, number)?,
            proto: settings.get(Setting::ForwardedProto, number)?,
        },
        server_timeout: settings.get(Setting::ServerTimeout, number).unwrap_or(listener.idle_timeout),
        redirect: None,
        reencrypt: tls::reencrypt(mode, port.port, settings),
    });
    Some(listener)
}

fn cookie(port: u16, settings: &mut Settings<'_>) -> Option<StickyCookie> {
    let port = Some(port);
    let Stated { key, value: way } = settings.stated(Setting::Sticky, port)?;
    match way {
        Sticky::Off => None,
        Sticky::Insert => Some(StickyCookie::Inserted {
            name: settings.get(Setting::CookieName, port).unwrap_or_else(|| INSERTED_COOKIE.into()),
            lifetime: settings.get(Setting::CookieLifetime, port),
        }),
        Sticky::Mark => {
            let name = settings.get(Setting::CookieName, port);
            if !settings.is_mentioned(Setting::CookieName, "loadline.io/cookie-name") {
                let message = format!("{key} marks a cookie of the members'; name it with loadline.io/cookie-name");
                settings.report(Diagnostic::error("missing_annotation", &key, message));
            }
            Some(StickyCookie::Marked { name: name? })
        }
    }
}

fn link_fields(port: u16, settings: &mut Settings<'_>) -> Option<Stated<LinkFields>> {
    let Stated { key, value: names } = settings.stated::<Vec<String>>(Setting::LinkFields, Some(port))?;
    let [vpc, endpoint, service] = ["vpc", "endpoint", "service"].map(|field| names.iter().any(|name| name == field));
    let service_id = service.then(|| settings.get(Setting::LinkService, None)).flatten();
    Some(Stated { key, value: LinkFields { vpc, endpoint, service, service_id } })
}

fn add_redirects(listeners: &mut [Listener], settings: &mut Settings<'_>) {
    let secure: Vec<u16> =
        listeners.iter().filter(|listener| listener.terminates_tls()).map(|listener| listener.port).collect();
    let target = secure.iter().find(|port| **port == 443).or(secure.first()).copied();
    for listener in listeners.iter_mut().filter(|listener| !listener.terminates_tls()) {
        let Some(http) = &mut listener.http else { continue };
        if let Some(Stated { key, value: true }) = settings.stated(Setting::Redirect, Some(listener.port)) {
            http.redirect = settings.get(Setting::RedirectPort, Some(listener.port)).or(target);
            if http.redirect.is_none() {
                settings.report(Diagnostic::warning(
                    "unused_key",
                    &key,
                    format!("{key} has no effect: no port terminates TLS"),
                ));
            }
        }
    }
}

fn warn_of_hidden_affinity(service: &Service, listeners: &[Listener], settings: &mut Settings<'_>) {
    if service.affinity.is_some()
        && settings.is_for_a_service
        && listeners.iter().any(|listener| listener.members == MemberKind::NodePorts)
    {
        let message = "with NodePorts as members, kube-proxy takes the balancer for the only client and sends each \
                       node's share to one pod; set loadline.io/members to pods";
        settings.report(Diagnostic::warning("affinity_via_node_ports", "spec.sessionAffinity", message));
    }
}
