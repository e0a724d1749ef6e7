//! The status of the listeners of a Gateway or a ListenerSet.

use loadline_model::gateway::{GROUP, GroupKind};
use loadline_model::{ACME_KEY, Diagnostic, ListenerReport, ResourceKind};

use super::unread_options;
use crate::acme::routes::malformed;
use crate::gateway::Fault;
use crate::gateway::attachment::{Parent, overlap};
use crate::gateway::fault::{condition, messages, unless};
use crate::gateway::listeners::{Listener, Mode, supported_kinds};
use crate::gateway::rules::Rules;
use crate::world::View;

#[derive(Default)]
pub(super) struct Listeners {
    pub reports: Vec<ListenerReport>,
    pub diagnostics: Vec<Diagnostic>,
    /// The names of the listeners that are not accepted.
    pub rejected: Vec<String>,
    /// The names of the listeners that are rejected, or have no certificate.
    pub unserved: Vec<String>,
    /// A listener has no certificate yet, and has asked for one.
    pub awaits_order: bool,
}

impl Listeners {
    /// `merged` has the listeners of the whole Gateway, and `is_served` says whether machines serve its record.
    pub fn of(view: &View<'_>, parent: Parent<'_>, merged: &[Listener<'_>], is_served: bool) -> Self {
        let mut listeners = Self::default();
        for listener in merged.iter().filter(|listener| listener.parent == parent.id) {
            listeners.add(view, parent, listener, is_served);
            let overlapping = listeners.reports.last_mut().filter(|_| overlaps_another(listener, merged));
            let message = "Another listener on this port has an overlapping hostname. A misdirected request gets 421.";
            let warning = condition("OverlappingTLSConfig", true, "OverlappingHostnames", message);
            overlapping.into_iter().for_each(|report| report.conditions.push(warning.clone()));
        }
        let routes = parent.routes(view);
        let accepted = routes.iter().filter(|route| Rules::of(view, route.id, route.spec).is_accepted());
        for place in accepted.flat_map(|route| &route.listeners) {
            listeners.reports.get_mut(*place).into_iter().for_each(|report| report.attached_routes += 1);
        }
        listeners
    }

    pub fn has_programmed(&self) -> bool {
        let mut conditions = self.reports.iter().flat_map(|report| &report.conditions);
        conditions.any(|condition| condition.kind == "Programmed" && condition.holds)
    }

    fn add(&mut self, view: &View<'_>, parent: Parent<'_>, listener: &Listener<'_>, is_served: bool) {
        let (tls, spec) = (parent.gateway.listener_tls(view, listener), listener.spec);
        let rejection = listener.mode.as_ref().err().or(tls.rejection.as_ref());
        let unresolved: Vec<Fault> = tls.unresolved.iter().cloned().chain(wrong_kinds(listener)).collect();
        let conflict = rejection.filter(|fault| fault.reason.ends_with("Conflict"));
        let of_order = order_diagnostic(view, parent, listener);
        let programmed = match conflict {
            Some(conflict) => unless("Programmed", [conflict]),
            None if tls.awaits_order && rejection.is_none() => {
                condition("Programmed", false, "Pending", of_order.as_ref().map_or("", |found| &found.message))
            }
            None if !tls.is_served => {
                condition("Programmed", false, "Invalid", &messages(rejection.into_iter().chain(&unresolved)))
            }
            // A cluster shows only what changes a condition, and a renewal that fails must show.
            None if is_served && is_recorded(view, parent, listener) => {
                condition("Programmed", true, "Programmed", of_order.as_ref().map_or("", |found| &found.message))
            }
            None => condition("Programmed", false, "Pending", "The Gateway doesn't serve this port yet."),
        };
        let conflicted = match conflict {
            Some(conflict) => condition("Conflicted", true, conflict.reason, &conflict.message),
            None => condition("Conflicted", false, "NoConflicts", ""),
        };
        let mut report = ListenerReport::default();
        (report.name, report.supported_kinds) = (spec.name.clone(), supported_kinds(spec).collect());
        report.conditions =
            vec![unless("Accepted", rejection), programmed, unless("ResolvedRefs", &unresolved), conflicted];
        self.reports.push(report);
        self.rejected.extend(rejection.map(|_| spec.name.clone()));
        self.unserved.extend((!tls.is_served).then(|| spec.name.clone()));
        self.diagnostics.extend(rejection.into_iter().chain(&unresolved).map(Fault::diagnostic));
        self.diagnostics.extend(of_order);
        self.awaits_order |= tls.awaits_order;
        let options = spec.tls.iter().flat_map(|tls| tls.options.keys()).filter(|key| *key != ACME_KEY);
        self.diagnostics.extend(unread_options(options, listener.field("tls.options")));
    }
}

fn order_diagnostic(view: &View<'_>, parent: Parent<'_>, listener: &Listener<'_>) -> Option<Diagnostic> {
    let field = listener.field("hostname");
    if let Some(ask) = listener.ask(view) {
        return view.diagnose_ask(view.record(&parent.gateway.owner().id())?, &ask, &field, "its handshakes fail");
    }
    if listener.wants_acme(view) {
        let message = format!("{field} is not set, so {ACME_KEY} orders no certificate for this listener; set it");
        return Some(Diagnostic::warning("unused_key", &field, message));
    }
    let annotation = || view.resource(listener.parent)?.1.acme.as_ref();
    malformed(listener.acme_option(), &listener.field("tls.options")).or_else(|| malformed(annotation(), ACME_KEY))
}

/// A port is opened only once the Gateway's record has it, with the right protocol.
fn is_recorded(view: &View<'_>, parent: Parent<'_>, listener: &Listener<'_>) -> bool {
    let record = view.record(&parent.gateway.owner().id());
    record.zip(listener.mode.as_ref().ok()).is_some_and(|(record, mode)| {
        mode.recorded(record, listener.spec.port).is_some_and(|port| port.http.is_some() || !mode.is_http())
    })
}

fn wrong_kinds(listener: &Listener<'_>) -> Option<Fault> {
    let is_supported = |kind: &&GroupKind| {
        kind.group == GROUP && supported_kinds(listener.spec).any(|known| ResourceKind::name(known) == kind.kind)
    };
    let wrong = listener.spec.allowed_routes.kinds.iter().find(|kind| !is_supported(kind))?;
    let problem = format!("has {}, which a listener for {} can't serve; remove it", wrong.kind, listener.spec.protocol);
    Some(Fault::at("InvalidRouteKinds", listener.field("allowedRoutes.kinds"), problem))
}

fn overlaps_another(listener: &Listener<'_>, merged: &[Listener<'_>]) -> bool {
    let has_tls = |listener: &Listener<'_>| listener.mode.as_ref().is_ok_and(|mode| Mode::has_tls(*mode));
    let overlaps = |other: &Listener<'_>| match (&listener.spec.hostname, &other.spec.hostname) {
        (Some(one), Some(other)) => one != other && overlap(one, other),
        (one, other) => one != other,
    };
    has_tls(listener)
        && merged.iter().any(|other| other.spec.port == listener.spec.port && has_tls(other) && overlaps(other))
}
