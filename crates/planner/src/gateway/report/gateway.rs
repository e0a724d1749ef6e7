//! The status of a Gateway and of a ListenerSet.

use std::collections::BTreeSet;

use loadline_model::{ACCEPTED_CONDITION, Condition, Diagnostic, READY_CONDITION, Report, ServiceStatus};

use super::listeners::Listeners;
use crate::admit::gateway_status;
use crate::gateway::attachment::{Parent, has_selector, why_not_admitted};
use crate::gateway::fault::{condition, unless};
use crate::gateway::listeners::Listener;
use crate::gateway::{Fault, Gateway};
use crate::world::View;

const NOT_VALID: &str = "ListenersNotValid";

/// What admission and the machines say of a Gateway's balancer.
struct Balancer {
    status: ServiceStatus,
    diagnostics: Vec<Diagnostic>,
    /// Why the Gateway is not accepted, apart from its listeners.
    rejection: Option<Fault>,
    programmed: Condition,
    /// Machines serve the Gateway's record, which may be its last good one.
    is_served: bool,
}

impl Balancer {
    /// `None` while the Gateway is being deleted.
    fn of(view: &View<'_>, gateway: Gateway<'_>) -> Option<Self> {
        let (diagnostics, status) = gateway_status(view, &gateway.owner())?;
        let errors = || diagnostics.iter().filter(|diagnostic| diagnostic.is_error());
        let as_fault = |reason, error: &Diagnostic| Fault::new(reason, error.key.clone(), error.message.clone());
        let of_keys = || errors().find(|error| address_reason(error).is_none()).map(|error| as_fault("Invalid", error));
        let rejection = gateway.fault().or_else(of_keys);
        let failure = errors().find_map(|error| Some(as_fault(address_reason(error)?, error)));
        let failure = rejection.clone().map(|fault| Fault { reason: "Invalid", ..fault }).or(failure);
        let ready = status.condition(READY_CONDITION);
        let is_served = ready.is_some_and(|ready| ready.holds);
        let programmed = match failure {
            Some(Fault { reason, message, .. }) if is_served => {
                let message = format!("{message}. The Gateway keeps its last addresses, ports and keys");
                condition("Programmed", false, reason, &message)
            }
            None if !is_served => condition("Programmed", false, "Pending", ready.map_or("", |ready| &ready.message)),
            failure => unless("Programmed", &failure),
        };
        Some(Self { status, diagnostics, rejection, programmed, is_served })
    }
}

/// Gateway API accepts a Gateway that gets no address, and says in `Programmed` why it has none.
fn address_reason(error: &Diagnostic) -> Option<&'static str> {
    match error.code.as_str() {
        "no_pool" | "pool_exhausted" => Some("AddressNotAssigned"),
        code if code.starts_with("address_") => Some("AddressNotUsable"),
        _ => None,
    }
}

pub(super) fn report(view: &View<'_>, gateway: Gateway<'_>) -> Option<Report> {
    let (balancer, merged) = (Balancer::of(view, gateway)?, gateway.listeners(view));
    let parent = Parent { id: gateway.id, gateway, listeners: &gateway.spec.listeners };
    let listeners = Listeners::of(view, parent, &merged, balancer.is_served);
    let sets = accepted_sets(view, gateway, &merged);
    let accepted = match &balancer.rejection {
        Some(fault) => unless("Accepted", [fault]),
        None => by_listeners(&listeners.rejected, listeners.reports.len()),
    };
    let programmed = match balancer.programmed {
        Condition { holds: true, .. } if listeners.unserved.len() == listeners.reports.len() && sets == 0 => {
            match listeners.awaits_order {
                true => condition("Programmed", false, "Pending", "No listener has its certificate yet."),
                false => condition("Programmed", false, "Invalid", "No listener can be served."),
            }
        }
        programmed => programmed,
    };
    let client_certificate = gateway.client_certificate(view).err();

    let mut report = Report::default();
    report.conditions = vec![accepted, programmed, resolved_refs(client_certificate.as_ref(), &listeners)];
    if gateway.admits_unverified_clients() {
        let message = "Clients without a valid certificate are let in.";
        report.conditions.push(condition("InsecureFrontendValidationMode", true, "ConfigurationChanged", message));
    }
    report.addresses = balancer.status.addresses().collect();
    report.conditions.extend(balancer.status.conditions);
    report.attached_listener_sets = sets as u32;
    let infrastructure = &gateway.spec.infrastructure;
    let asks = !infrastructure.labels.is_empty() || !infrastructure.annotations.is_empty();
    report.infrastructure = asks.then(|| infrastructure.clone());
    report.diagnostics = [balancer.diagnostics, listeners.diagnostics].concat();
    report.diagnostics.extend(client_certificate.iter().map(Fault::diagnostic));
    report.listeners = listeners.reports;
    Some(report)
}

/// A ListenerSet counts if it has a listener that can be served.
fn accepted_sets(view: &View<'_>, gateway: Gateway<'_>, merged: &[Listener<'_>]) -> usize {
    let of_sets = merged.iter().filter(|listener| listener.parent != gateway.id);
    let served = of_sets.filter(|listener| gateway.listener_tls(view, listener).is_served);
    served.map(|listener| listener.parent).collect::<BTreeSet<_>>().len()
}

/// An object is accepted if any of its listeners is valid.
fn by_listeners(invalid: &[String], all: usize) -> Condition {
    match invalid {
        [] => unless("Accepted", []),
        _ => condition("Accepted", invalid.len() < all, NOT_VALID, &format!("Not valid: {}.", invalid.join(", "))),
    }
}

fn resolved_refs(client_certificate: Option<&Fault>, listeners: &Listeners) -> Condition {
    let is_unresolved = |condition: &Condition| condition.kind == "ResolvedRefs" && !condition.holds;
    let unresolved = listeners.reports.iter().filter(|listener| listener.conditions.iter().any(is_unresolved));
    let names: Vec<&str> = unresolved.map(|listener| listener.name.as_str()).collect();
    if client_certificate.is_some() || names.is_empty() {
        return unless("ResolvedRefs", client_certificate);
    }
    condition("ResolvedRefs", false, "ListenersNotResolved", &format!("Not resolved: {}.", names.join(", ")))
}

/// A ListenerSet's status names no controller. So it has a condition of Loadline's, by which it is recognised and reset
/// once its Gateway has gone.
pub(super) fn report_set(view: &View<'_>, set: Parent<'_>) -> Report {
    let mut report = judge_set(view, set);
    let marker =
        report.conditions.first().map(|accepted| Condition { kind: ACCEPTED_CONDITION.into(), ..accepted.clone() });
    report.conditions.extend(marker);
    report
}

fn judge_set(view: &View<'_>, set: Parent<'_>) -> Report {
    let (mut report, gateway) = (Report::default(), set.gateway.id);
    let refuse = |mut report: Report, reason, problem: String| {
        let fault = Fault::at(reason, "spec.parentRef", problem);
        report.conditions = vec![unless("Accepted", [&fault]), unless("Programmed", [&fault])];
        report.diagnostics.push(fault.diagnostic());
        report
    };
    if !set.is_allowed(view) {
        let (allowed, namespace) = (&set.gateway.spec.allowed_listeners.namespaces, &set.id.name.namespace);
        let why = why_not_admitted(view, has_selector(allowed), namespace);
        let problem = format!("names {gateway}, whose allowedListeners doesn't admit the namespace {namespace}: {why}");
        return refuse(report, "NotAllowed", problem);
    }
    // A rejected Gateway that has a record goes on serving its ListenerSets.
    let has_record = view.record(&set.gateway.owner().id()).is_some_and(|record| !record.is_left);
    let balancer = Balancer::of(view, set.gateway).filter(|balancer| balancer.rejection.is_none() || has_record);
    let Some(balancer) = balancer else {
        return refuse(report, "ParentNotAccepted", format!("names {gateway}, which is not accepted"));
    };
    let listeners = Listeners::of(view, set, &set.gateway.listeners(view), balancer.is_served);
    let accepted = by_listeners(&listeners.unserved, listeners.reports.len());
    let programmed = match (accepted.holds, balancer.is_served) {
        (false, _) => condition("Programmed", false, NOT_VALID, &accepted.message),
        (true, false) => condition("Programmed", false, "ParentNotProgrammed", "The Gateway is not programmed."),
        (true, true) if listeners.has_programmed() => unless("Programmed", []),
        (true, true) => condition("Programmed", false, "Pending", "The Gateway doesn't serve these ports yet."),
    };
    report.conditions = vec![accepted, programmed];
    (report.listeners, report.diagnostics) = (listeners.reports, listeners.diagnostics);
    report
}
