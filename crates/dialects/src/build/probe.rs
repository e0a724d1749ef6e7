use loadline_model::{Check, Diagnostic, HttpCheck, MemberKind, Probe, Protocol, Service, ServicePort, Stated};

use crate::grammar::ProbeKind;
use crate::row::Setting;
use crate::settings::Settings;

/// The inner `None` is a port that is not probed.
pub(super) fn probe(
    service: &Service,
    port: &ServicePort,
    members: MemberKind,
    settings: &mut Settings,
) -> Option<Option<Probe>> {
    let number = Some(port.port);
    let mut kind = settings.get(Setting::Probe, number)?;
    if kind == ProbeKind::None {
        return Some(None);
    }
    let mut probe_port: Option<u16> = settings.get(Setting::ProbePort, number);
    if probe_port.is_none() && protocol_of(kind).is_some_and(|protocol| protocol != port.protocol) {
        warn_if_no_port_fits(service, port, settings);
        kind = ProbeKind::Auto;
    }
    // Under the Local policy, only kube-proxy's health port tells whether a node will take traffic.
    let node_health = service.health_node_port.filter(|_| members == MemberKind::NodePorts && probe_port.is_none());
    let check = match kind {
        ProbeKind::Auto if node_health.is_some() => {
            probe_port = node_health;
            Check::Http(HttpCheck { path: "/healthz".into(), host: None, statuses: vec![200..=200], body: None })
        }
        ProbeKind::Auto if port.protocol == Protocol::Udp && probe_port.is_none() => return Some(None),
        ProbeKind::None => return Some(None),
        ProbeKind::Auto | ProbeKind::Tcp => Check::Tcp,
        ProbeKind::Http => Check::Http(HttpCheck {
            path: settings.get(Setting::ProbePath, number)?,
            host: settings.get(Setting::ProbeHost, number),
            statuses: settings.get(Setting::ProbeStatuses, number)?,
            body: settings.get(Setting::ProbeExpect, number),
        }),
        ProbeKind::Udp => Check::Udp {
            send: settings.get(Setting::ProbeSend, number).unwrap_or_default(),
            expect: settings.get(Setting::ProbeExpect, number),
        },
    };
    Some(Some(Probe {
        check,
        port: probe_port,
        interval: settings.get(Setting::ProbeInterval, number)?,
        timeout: settings.get(Setting::ProbeTimeout, number)?,
        healthy_threshold: settings.get(Setting::ProbeHealthyThreshold, number)?,
        unhealthy_threshold: settings.get(Setting::ProbeUnhealthyThreshold, number)?,
    }))
}

fn protocol_of(kind: ProbeKind) -> Option<Protocol> {
    match kind {
        ProbeKind::Tcp | ProbeKind::Http => Some(Protocol::Tcp),
        ProbeKind::Udp => Some(Protocol::Udp),
        ProbeKind::Auto | ProbeKind::None => None,
    }
}

fn warn_if_no_port_fits(service: &Service, port: &ServicePort, settings: &mut Settings) {
    let Some(Stated { key, value: kind }) = settings.stated(Setting::Probe, Some(port.port)) else { return };
    let fits_another = service.ports.iter().filter(|other| Some(other.protocol) == protocol_of(kind)).any(|other| {
        settings.stated::<ProbeKind>(Setting::Probe, Some(other.port)).is_some_and(|stated| stated.key == key)
    });
    if !fits_another {
        let message = format!("{key} has no effect on a {} port, unless loadline.io/probe-port is set", port.protocol);
        settings.report(Diagnostic::warning("unused_key", &key, message));
    }
}
