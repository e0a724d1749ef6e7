use loadline_model::{Diagnostic, Listener, MemberKind, Policy, Protocol, Seconds, Service, ServicePort, Stated};

use super::probe::probe;
use crate::grammar::Mode;
use crate::row::Setting;
use crate::settings::Settings;

/// Each port costs a socket for each address and worker.
const MOST_PORTS: usize = 1024;

pub(super) fn listeners(service: &Service, settings: &mut Settings) -> Option<Vec<Listener>> {
    if !(1..=MOST_PORTS).contains(&service.ports.len()) {
        let message = format!("spec.ports has {} ports, but must have 1 to {MOST_PORTS}", service.ports.len());
        settings.report(Diagnostic::error("invalid_ports", "spec.ports", message));
        return None;
    }
    let built: Vec<_> =
        (0..).zip(&service.ports).map(|(index, port)| listener(service, index, port, settings)).collect();
    let mut listeners: Vec<Listener> = built.into_iter().collect::<Option<_>>()?;
    listeners.sort_by_key(|listener| (listener.port, listener.protocol));
    note_hidden_client(service, &listeners, settings);
    Some(listeners)
}

fn listener(service: &Service, index: usize, port: &ServicePort, settings: &mut Settings) -> Option<Listener> {
    let number = Some(port.port);
    if port.protocol == Protocol::Sctp {
        let message =
            format!("port {} is SCTP, which Loadline does not forward; remove it, or use TCP or UDP", port.port);
        settings.report(Diagnostic::error("unsupported_protocol", &format!("spec.ports[{index}].protocol"), message));
        return None;
    }
    let members = settings.get(Setting::Members, None)?;
    let mut policy = Policy {
        scheduler: settings.get(Setting::Scheduler, number)?,
        affinity: service.affinity,
        probe: probe(service, port, members, settings)?,
        // UDP has no connections: these four mean nothing to it.
        connect_timeout: Seconds(0),
        connect_retries: 0,
        drain_timeout: Seconds(0),
        proxy_protocol: None,
    };
    let idle_timeout = if port.protocol == Protocol::Tcp {
        if let Some(Stated { key, value: Mode::Http }) = settings.stated(Setting::Mode, number) {
            let message = format!("{key} is http, which this version does not serve; tcp carries HTTP unchanged");
            settings.report(Diagnostic::error("unsupported_protocol", &key, message));
        }
        policy.connect_timeout = settings.get(Setting::ConnectTimeout, number)?;
        policy.connect_retries = settings.get(Setting::ConnectRetries, number)?;
        policy.drain_timeout = settings.get(Setting::DrainTimeout, number)?;
        policy.proxy_protocol = settings.get(Setting::ProxyProtocol, number)?;
        settings.get(Setting::IdleTimeout, number)?
    } else {
        settings.get(Setting::UdpIdleTimeout, number)?
    };
    Some(Listener {
        port: port.port,
        protocol: port.protocol,
        port_name: port.name.clone(),
        idle_timeout,
        members,
        policy,
    })
}

/// Two of the Service's fields rely on the client's address reaching a place that the proxy doesn't bring it to.
fn note_hidden_client(service: &Service, listeners: &[Listener], settings: &mut Settings) {
    if service.local_traffic && listeners.iter().any(|listener| listener.policy.proxy_protocol.is_none()) {
        let message = "externalTrafficPolicy is Local, but through the proxy members see the balancer's address; \
                       loadline.io/proxy-protocol passes the client's on";
        settings.report(Diagnostic::note("client_address_hidden", "spec.externalTrafficPolicy", message));
    }
    if service.affinity.is_some() && listeners.iter().any(|listener| listener.members == MemberKind::NodePorts) {
        let message = "with NodePorts as members, kube-proxy takes the balancer for the only client and sends each \
                       node's share to one pod; set loadline.io/members to pods";
        settings.report(Diagnostic::warning("affinity_via_node_ports", "spec.sessionAffinity", message));
    }
}
