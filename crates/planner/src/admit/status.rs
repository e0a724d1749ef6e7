//! What a Service's owner gets to see: its status and its Events.

use std::net::IpAddr;

use crate::world::View;
use loadline_model::{
    ACCEPTED_CONDITION, Condition, Diagnostic, Event, HEALTHY_CONDITION, Ingress, Owner, PORTS_ERROR_CONDITION,
    Protocol, READY_CONDITION, Record, Service, ServiceStatus, Serving, Severity, shortened,
};

/// The limit on a condition's message. It is far below what the API server allows, and more than anyone reads.
const MAX_MESSAGE: usize = 4000;
const MAX_EVENTS: usize = 10;

pub(super) fn has_own_conditions(service: &Service) -> bool {
    service.status.condition(ACCEPTED_CONDITION).is_some()
}

pub(super) fn status(
    view: &View<'_>,
    owner: &Owner,
    service: &Service,
    record: Option<&Record>,
    diagnostics: &[Diagnostic],
) -> ServiceStatus {
    let home = record.map(|record| view.home(record));
    let mut published = home.map(|home| published(view, home)).unwrap_or_default();
    // A hostname is published only once it resolves, and then stays through a restart or an outage.
    let resolves = |name: &String| {
        published.iter().any(|ip| matches!(view.serving(*ip), Some(Serving::Yes | Serving::WithoutMembers)))
            || service.status.ingress.iter().any(|ingress| ingress.hostname.as_ref() == Some(name))
    };
    let hostname = home.and_then(|home| view.hostname(home)).filter(resolves);
    let entry = |ip: &IpAddr| Ingress { ip: Some(*ip), hostname: hostname.clone(), proxied: true };
    let mut ingress: Vec<_> = published.iter().map(entry).collect();
    if let Some((route, balancer)) = record.and_then(|record| view.route(record)).zip(view.hostname_balancer()) {
        let shared = self::published(view, balancer);
        ingress.extend(shared.iter().map(|ip| Ingress {
            ip: Some(*ip),
            hostname: Some(route.hostname.clone()),
            proxied: true,
        }));
        published.extend(shared);
    }
    if record.is_none() {
        // Another controller's address is left alone until there is one to put in its place, and one of ours
        // whose record was lost waits there to be adopted again.
        let unclaimed = |ingress: &&Ingress| ingress.ip.is_none_or(|ip| view.claim(ip).is_none());
        ingress.extend(service.status.ingress.iter().filter(unclaimed).cloned());
    }
    let mut conditions = Vec::new();
    if service.ports.iter().any(|port| port.protocol == Protocol::Sctp) {
        let message = "SCTP is not supported";
        conditions.push(condition(PORTS_ERROR_CONDITION, true, "LoadBalancerMixedProtocolNotSupported", message));
    }
    conditions.push(accepted(record.is_some(), diagnostics));
    // A new leader has observed nothing yet, so the previous condition stays.
    conditions.extend(view.health(owner).or(service.status.condition(HEALTHY_CONDITION)).cloned());
    let has_only_a_front = published.is_empty() && record.is_some_and(|record| record.intent.front.is_some());
    conditions.extend((!has_only_a_front).then(|| ready(view, service, published)));
    ServiceStatus { ingress, conditions, ..ServiceStatus::default() }
}

/// The addresses to publish. A balancer in several zones publishes the healthiest addresses of each family, so the
/// status always shows some.
pub(crate) fn published(view: &View<'_>, record: &Record) -> Vec<IpAddr> {
    let trouble = |ip: &IpAddr| match view.serving(*ip).filter(|_| record.intent.placement.zones.is_some()) {
        Some(Serving::No(_)) => 2,
        Some(Serving::WithoutMembers) => 1,
        Some(Serving::Yes) | None => 0,
    };
    let all = || record.addresses.iter().map(|assigned| assigned.ip);
    let is_best = |ip: &IpAddr| all().all(|other| other.is_ipv4() != ip.is_ipv4() || trouble(ip) <= trouble(&other));
    all().filter(is_best).collect()
}

fn condition(kind: &str, holds: bool, reason: &str, message: &str) -> Condition {
    Condition { kind: kind.into(), holds, reason: reason.into(), message: shortened(message, MAX_MESSAGE) }
}

fn accepted(has_record: bool, diagnostics: &[Diagnostic]) -> Condition {
    let mut lines: Vec<String> = diagnostics.iter().map(Diagnostic::to_string).collect();
    let (holds, reason) = match diagnostics.first().map(|worst| worst.severity) {
        Some(Severity::Error) => (false, "Rejected"),
        Some(Severity::Warning) => (true, "AcceptedWithWarnings"),
        Some(Severity::Note) | None => (true, "Accepted"),
    };
    if !holds && has_record {
        lines.push("The balancer keeps its last good configuration.".into());
    }
    condition(ACCEPTED_CONDITION, holds, reason, &lines.join("\n"))
}

fn ready(view: &View<'_>, service: &Service, addresses: Vec<IpAddr>) -> Condition {
    if addresses.is_empty() {
        return condition(READY_CONDITION, false, "NoAddress", "The balancer has no address.");
    }
    let mut judged = true;
    for ip in &addresses {
        match view.serving(*ip) {
            Some(Serving::No(why)) => {
                return condition(READY_CONDITION, false, "NotServed", &format!("{ip} is not served: {why}"));
            }
            Some(Serving::Yes | Serving::WithoutMembers) => {}
            None => judged = false,
        }
    }
    if judged {
        return condition(READY_CONDITION, true, "Served", "");
    }
    // Just after a start nothing has been observed yet, so the previous condition stays.
    let former = service.status.condition(READY_CONDITION).filter(|_| service.status.addresses().eq(addresses));
    former
        .cloned()
        .unwrap_or_else(|| condition(READY_CONDITION, false, "Starting", "No machine serves the address yet."))
}

/// A condition of `status`, if the Service doesn't show it yet. Events report only changes, so a steady state has none.
fn changed<'a>(service: &Service, status: &'a ServiceStatus, kind: &str) -> Option<&'a Condition> {
    status.condition(kind).filter(|new| service.status.condition(kind) != Some(new))
}

pub(super) fn events(
    service: &Service,
    status: &ServiceStatus,
    stored: Option<&Record>,
    record: Option<&Record>,
) -> Vec<Event> {
    let mut events = Vec::new();
    let is_unchanged = match (stored, record) {
        (Some(old), Some(new)) => old.addresses == new.addresses && crate::accepted::is_same(&old.intent, &new.intent),
        (old, new) => old.is_none() && new.is_none(),
    };
    let addresses = || status.addresses().map(|ip| ip.to_string()).collect::<Vec<_>>().join(" and ");
    if record.is_some() && !status.addresses().eq(service.status.addresses()) && !status.ingress.is_empty() {
        events.extend(stored.is_none().then(|| Event::normal("EnsuringLoadBalancer", "Creating a balancer")));
        events.push(Event::normal("EnsuredLoadBalancer", format!("The balancer has {}", addresses())));
        let lost =
            service.status.addresses().filter(|old| stored.is_none() && status.addresses().all(|new| new != *old));
        events.extend(lost.map(|old| {
            let message = format!(
                "The Service had {old}, and now has {}. To get it back, put it in an AddressPool, and name it in \
                 loadline.io/addresses",
                addresses()
            );
            Event::warning("AddressChanged", message)
        }));
    } else if !is_unchanged {
        events.push(Event::normal("UpdatedLoadBalancer", "The balancer follows its new configuration"));
    }
    if let Some(ready) = changed(service, status, READY_CONDITION).filter(|ready| ready.reason == "NotServed") {
        events.push(Event::warning("UnAvailableLoadBalancer", &ready.message));
    }
    events
}

pub(super) fn complaints(
    service: &Service,
    status: &ServiceStatus,
    diagnostics: &[Diagnostic],
    failure_reason: &'static str,
) -> Vec<Event> {
    let complaint = |diagnostic: &Diagnostic| {
        let reason = match (diagnostic.severity, diagnostic.code.as_str()) {
            (Severity::Error, _) => failure_reason,
            (_, "preserved_on_delete") => "PreservedOnDelete",
            (_, "feature_not_supported") => "FeatureNotSupported",
            (Severity::Warning, _) => "LoadBalancerWarning",
            (Severity::Note, _) => return None,
        };
        Some(Event { diagnostic: Some(diagnostic.clone()), ..Event::warning(reason, diagnostic.to_string()) })
    };
    let is_news = changed(service, status, ACCEPTED_CONDITION).is_some();
    diagnostics.iter().filter(|_| is_news).take(MAX_EVENTS).filter_map(complaint).collect()
}
