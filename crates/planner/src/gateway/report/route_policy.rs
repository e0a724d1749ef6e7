//! A RoutePolicy's status for each Gateway that it affects, and what its targets' reports say of it.

use std::collections::BTreeMap;

use loadline_model::gateway::ParentRef;
use loadline_model::{Condition, Diagnostic, ParentReport, Report, ResourceId, ResourceKind, Severity};

use crate::gateway::fault::{condition, messages, unless};
use crate::gateway::route_policy::{Attachment, Policy, Standing, at_field, gateways_of, target_id};
use crate::gateway::{Fault, Gateway};
use crate::world::View;

/// What there is to say of a policy or of one of its targets.
#[derive(Clone, Default)]
struct Findings {
    /// Any of these keeps the policy from being accepted.
    faults: Vec<Fault>,
    remarks: Vec<Diagnostic>,
}

pub(super) fn report(view: &View<'_>, policy: Policy<'_>) -> Report {
    let mut report = Report::default();
    let of_spec = check_spec(view, policy);
    report.diagnostics.extend(of_spec.diagnostics().chain(policy.spec.faults.iter().skip(1).cloned()));
    let mut ancestors: BTreeMap<&ResourceId, Findings> = BTreeMap::new();
    for (number, entry) in policy.spec.targets.iter().enumerate() {
        let target = target_id(policy.id, entry);
        let gateways = target.as_ref().map(|target| gateways_of(view, target)).unwrap_or_default();
        let of_target = match target.as_ref().filter(|_| !gateways.is_empty()) {
            Some(target) => check_attachment(view, policy, number, target),
            None => check_unserved(view, number, target.as_ref()),
        };
        report.diagnostics.extend(of_target.diagnostics());
        for gateway in gateways {
            let findings = ancestors.entry(gateway).or_insert_with(|| of_spec.clone());
            findings.faults.extend(of_target.faults.iter().cloned());
            findings.remarks.extend(of_target.remarks.iter().cloned());
        }
    }
    let ancestor = |(gateway, findings): (&ResourceId, Findings)| {
        ParentReport::new(ParentRef::from(gateway), vec![findings.accepted()])
    };
    report.parents = ancestors.into_iter().map(ancestor).collect();
    report
}

/// An error for each policy that closes a Gateway or a route, or a part of it.
pub(super) fn closures(view: &View<'_>, target: &ResourceId) -> Vec<Diagnostic> {
    let closure = |attachment: Attachment<'_>| {
        let fault = match attachment.standing {
            Standing::Conflicted(_) => None,
            _ => attachment.fault(target).or_else(|| attachment.policy.check(view).err()),
        }?;
        let message = format!("{} refuses the requests that it covers: its {}", attachment.policy.id, fault.message);
        Some(Diagnostic::error("policy_refused", "metadata.name", message))
    };
    Attachment::all_of(view, target).into_iter().filter_map(closure).collect()
}

fn check_spec(view: &View<'_>, policy: Policy<'_>) -> Findings {
    let mut findings = Findings::default();
    match policy.check(view) {
        Ok(guards) => {
            let warnings = guards.warnings.iter().map(at_field);
            findings.remarks = warnings.map(|at| Diagnostic::warning("guard_fault", &at.field, at.message)).collect();
        }
        Err(fault) => {
            let message = format!("{}. Until then, the policy's targets answer 503", fault.message);
            findings.faults.push(Fault { message, ..fault });
        }
    }
    findings
}

fn check_attachment(view: &View<'_>, policy: Policy<'_>, number: usize, target: &ResourceId) -> Findings {
    let mut findings = Findings::default();
    let mut all = Attachment::all_of(view, target).into_iter();
    let Some(attachment) = all.find(|found| found.policy.id == policy.id && found.number == number) else {
        return findings;
    };
    let field = attachment.field();
    findings.faults.extend(attachment.fault(target));
    if let Standing::Beside(older) = attachment.standing {
        let message = format!("{field} is also the target of {older}; both apply, that one first");
        findings.remarks.push(Diagnostic::note("policies_combined", &field, message));
    }
    if attachment.standing == Standing::Oldest && attachment.covers(None) && has_other_protocols(view, target) {
        let message = format!("{field} has listeners that are not HTTP or HTTPS, which the policy doesn't guard");
        findings.remarks.push(Diagnostic::warning("listener_not_guarded", &field, message));
    }
    findings
}

fn has_other_protocols(view: &View<'_>, target: &ResourceId) -> bool {
    let gateway = Gateway::find(view, target).filter(|_| target.kind == ResourceKind::Gateway);
    let listeners = gateway.map(|gateway| gateway.listeners(view)).unwrap_or_default();
    listeners.iter().any(|listener| listener.mode.as_ref().is_ok_and(|mode| !mode.is_http()))
}

/// Judges an entry that leads to no Gateway of Loadline's.
fn check_unserved(view: &View<'_>, number: usize, target: Option<&ResourceId>) -> Findings {
    let (mut findings, field) = (Findings::default(), format!("spec.targetRefs[{number}]"));
    let mut remark = |severity, code, problem: String| {
        findings.remarks.push(Diagnostic::new(severity, code, &field, format!("{field} {problem}")));
    };
    match target {
        None => findings.faults.push(Fault::at("Invalid", &field, "must name an HTTPRoute, a GRPCRoute or a Gateway")),
        Some(target) if view.resource(target).is_some() && !view.options().assume_ids => {
            let problem = format!("names {target}, which Loadline doesn't serve, so the policy guards nothing there");
            remark(Severity::Warning, "target_not_served", problem);
        }
        Some(target) if view.options().assume_ids => {
            remark(Severity::Note, "target_assumed", format!("names {target}, which is assumed to be served"));
        }
        Some(target) => {
            let problem = format!("names {target}, which doesn't exist; create it, or correct the name");
            findings.faults.push(Fault::at("TargetNotFound", &field, problem));
        }
    }
    findings
}

impl Findings {
    fn diagnostics(&self) -> impl Iterator<Item = Diagnostic> {
        self.faults.iter().map(Fault::diagnostic).chain(self.remarks.iter().cloned())
    }

    /// The remarks go into the message, since a cluster shows only conditions.
    fn accepted(&self) -> Condition {
        let accepted = unless("Accepted", &self.faults);
        let faults = Some(messages(&self.faults)).filter(|text| !text.is_empty());
        let sentences: Vec<_> =
            faults.into_iter().chain(self.remarks.iter().map(|found| found.message.clone())).collect();
        condition("Accepted", accepted.holds, &accepted.reason, &sentences.join(". "))
    }
}
