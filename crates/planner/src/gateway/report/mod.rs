//! Loadline's part of each object's status.

mod class;
mod gateway;
mod listeners;
mod policy;
mod route;
mod route_policy;

use std::collections::HashSet;

use loadline_model::gateway::GatewaySpec;
use loadline_model::{Diagnostic, Report, ResourceId, Severity, Spec};

use super::Gateway;
use super::attachment::Parent;
use super::fault::condition;
use super::route_policy::Policy;
use crate::options::Site;
use crate::world::View;

/// The limit on one object's diagnostics. Errors are kept first.
const MAX_DIAGNOSTICS: usize = 200;

/// `None` if the object is gone, or is not Loadline's concern.
pub(crate) fn report(view: &View<'_>, id: &ResourceId) -> Option<Report> {
    let (id, resource) = view.resource(id)?;
    let mut report = match &resource.spec {
        Spec::Class(spec) => class::report(spec)?,
        Spec::Gateway(spec) => of_gateway(view, id, spec)?,
        Spec::ListenerSet(spec) => match Parent::find(view, id) {
            Some(set) => gateway::report_set(view, set),
            None => route::unjudged(view, id, std::slice::from_ref(&spec.parent_ref))?,
        },
        Spec::RoutePolicy(spec) => route_policy::report(view, Policy { id, spec }),
        Spec::Route(spec) => route::report(view, id, spec)?,
        Spec::BackendTls(spec) => policy::report(view, id, spec)?,
        // A grant has no status, so only files can show its warnings.
        Spec::Grant(_) if view.options().site == Site::Folder => Report::default(),
        _ => return None,
    };
    add_unread_keys(&mut report, id, &resource.unread_keys);
    report.generation = resource.generation;
    report.diagnostics.extend(route_policy::closures(view, id));
    tidy(&mut report.diagnostics, view.options().strict);
    Some(report)
}

/// A Gateway that is not served has a report only if the files lack its class.
fn of_gateway(view: &View<'_>, id: &ResourceId, spec: &GatewaySpec) -> Option<Report> {
    let warning = class::not_found(view, spec);
    let mut report = match Gateway::find(view, id) {
        Some(gateway) => gateway::report(view, gateway)?,
        None => warning.is_some().then(Report::default)?,
    };
    report.diagnostics.extend(warning);
    Some(report)
}

/// The warnings also go into the message of `Accepted`, since a cluster shows only what changes a condition.
fn add_unread_keys(report: &mut Report, id: &ResourceId, keys: &[String]) {
    let warnings: Vec<_> = keys.iter().map(|key| loadline_dialects::unread_on_resource(id.kind, key)).collect();
    let of_parents = report.parents.iter_mut().flat_map(|parent| &mut parent.conditions);
    let conditions = report.conditions.iter_mut().chain(of_parents);
    for accepted in conditions.filter(|found| found.kind == "Accepted" && !warnings.is_empty()) {
        let former = Some(accepted.message.trim_end_matches('.')).filter(|message| !message.is_empty());
        let sentences: Vec<&str> = former.into_iter().chain(warnings.iter().map(|found| &*found.message)).collect();
        *accepted = condition(&accepted.kind, accepted.holds, &accepted.reason, &sentences.join(". "));
    }
    report.diagnostics.extend(warnings);
}

pub(crate) fn tidy(diagnostics: &mut Vec<Diagnostic>, is_strict: bool) {
    let mut seen = HashSet::new();
    diagnostics.retain(|diagnostic| seen.insert((diagnostic.key.clone(), diagnostic.message.clone())));
    let warnings = diagnostics.iter_mut().filter(|diagnostic| is_strict && diagnostic.severity == Severity::Warning);
    warnings.for_each(|warning| warning.severity = Severity::Error);
    diagnostics.sort_by_key(|diagnostic| diagnostic.severity);
    diagnostics.truncate(MAX_DIAGNOSTICS);
}

/// A warning for each of these entries of an `options` map.
fn unread_options<'k>(keys: impl Iterator<Item = &'k String>, field: String) -> impl Iterator<Item = Diagnostic> {
    keys.map(move |key| Diagnostic::warning("unread_option", &field, format!("{field} has {key}, which is not read")))
}

#[cfg(test)]
mod tests {
    use loadline_model::ObjectRef;
    use loadline_model::gateway::ParentRef;
    use loadline_model::{ParentReport, ResourceKind};

    use super::*;

    #[test]
    fn an_unread_key_changes_the_message_of_accepted_and_nothing_else_of_a_condition() {
        let id = |kind| ResourceId::new(kind, ObjectRef::new("shop", "web"));
        let conditions = ["Accepted", "ResolvedRefs"].map(|kind| condition(kind, true, kind, ""));
        let mut report = Report::default();
        report.parents.push(ParentReport::new(ParentRef::from(&id(ResourceKind::Gateway)), conditions.to_vec()));
        add_unread_keys(&mut report, &id(ResourceKind::HttpRoute), &["loadline.io/source-ranges".into()]);
        let [_, resolved] = conditions;
        let accepted = condition("Accepted", true, "Accepted", &report.diagnostics[0].message);
        assert_eq!(report.parents[0].conditions, [accepted, resolved]);
    }
}
