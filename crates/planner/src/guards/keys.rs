//! The guards that native keys put on the HTTP ports of a balancer or a guest.

use loadline_model::{Assigned, Diagnostic, Filter, GroupPlan, Record, Service};

use super::{GuardFault, Guards, Part, Scope, refusal};
use crate::world::View;

/// The filters for every route of a record's port.
pub(crate) fn filters(
    view: &View<'_>,
    record: &Record,
    port: u16,
    address: &Assigned,
    groups: &mut Vec<GroupPlan>,
) -> Vec<Filter> {
    if record.intent.guarded_ports().all(|guarded| guarded != port) {
        return Vec::new();
    }
    match check(view, record, port) {
        Some(Ok(guards)) => guards.filters(view, address, groups),
        Some(Err(_)) | None => vec![refusal()],
    }
}

/// What is wrong with the guards in force. These are all warnings: an error would reject the edit, and the last good
/// configuration may lack the guard.
pub(crate) fn diagnostics(view: &View<'_>, service: &Service, record: &Record) -> Vec<Diagnostic> {
    let mut diagnostics = Vec::new();
    for port in record.intent.guarded_ports() {
        let warning = |code, outcome: &str, fault: &GuardFault| {
            let key = key_of(fault.part, port, service);
            Diagnostic::warning(code, &key, format!("{outcome}{key} {}", fault.problem))
        };
        let outcome = format!("port {port} answers 503, since ");
        match check(view, record, port) {
            Some(Ok(guards)) => {
                diagnostics.extend(guards.warnings.iter().map(|fault| warning("guard_fault", "", fault)))
            }
            Some(Err(fault)) => diagnostics.push(warning("guard_refused", &outcome, &fault)),
            None => {
                let message = format!("{outcome}its stored guards can't be read; apply valid keys again");
                diagnostics.push(Diagnostic::warning("guard_refused", "metadata.annotations", message));
            }
        }
    }
    diagnostics
}

/// `None` if the stored guards can't be read.
fn check(view: &View<'_>, record: &Record, port: u16) -> Option<Result<Guards, GuardFault>> {
    let (settings, owner) = (record.intent.guards(port)?, record.owner());
    // A SharedBalancer has no namespace, and is the operator's.
    let scope = Scope::native(&owner, owner.namespace().unwrap_or(&view.options().namespace));
    Some(Guards::check(view, &settings, &scope).and_then(Guards::for_every_route))
}

fn key_of(part: Part, port: u16, service: &Service) -> String {
    let name = match part {
        Part::TrustedProxies => "trusted-proxies",
        Part::Allow | Part::Deny => "request-source-ranges",
        Part::BasicSecret => "auth-secret",
        Part::AuthUrl | Part::AuthMethod | Part::AuthRequestHeaders => "auth-url",
        Part::SigninUrl => "auth-signin",
        Part::AuthResponseHeaders => "auth-response-headers",
        Part::RateLimit => "requests-per-second",
    };
    let of_port = format!("loadline.io/port-{port}-{name}");
    if service.annotations.contains_key(&of_port) { of_port } else { format!("loadline.io/{name}") }
}
