//! Loadline's part of each object's status.

mod class;
mod gateway;
mod listeners;
mod policy;
mod route;

use std::collections::HashSet;

use loadline_model::gateway::{Report, ResourceId, Spec};
use loadline_model::{Diagnostic, Severity};

use super::Gateway;
use super::attachment::Parent;
use crate::world::View;

/// The limit on one object's diagnostics. Errors are kept first.
const MAX_DIAGNOSTICS: usize = 200;

/// `None` if the object is gone, or is not Loadline's concern.
pub(crate) fn report(view: &View<'_>, id: &ResourceId) -> Option<Report> {
    let (id, resource) = view.resource(id)?;
    let mut report = match &resource.spec {
        Spec::Class(spec) => class::report(spec)?,
        Spec::Gateway(_) => gateway::report(view, Gateway::find(view, id)?)?,
        Spec::ListenerSet(spec) => match Parent::find(view, id) {
            Some(set) => gateway::report_set(view, set),
            None => route::unjudged(view, id, std::slice::from_ref(&spec.parent_ref))?,
        },
        Spec::Route(spec) => route::report(view, id, spec)?,
        Spec::BackendTls(spec) => policy::report(view, id, spec)?,
        _ => return None,
    };
    report.generation = resource.generation;
    tidy(&mut report.diagnostics, view.options().strict);
    Some(report)
}

fn tidy(diagnostics: &mut Vec<Diagnostic>, is_strict: bool) {
    let mut seen = HashSet::new();
    diagnostics.retain(|diagnostic| seen.insert((diagnostic.key.clone(), diagnostic.message.clone())));
    let warnings = diagnostics.iter_mut().filter(|diagnostic| is_strict && diagnostic.severity == Severity::Warning);
    warnings.for_each(|warning| warning.severity = Severity::Error);
    diagnostics.sort_by_key(|diagnostic| diagnostic.severity);
    diagnostics.truncate(MAX_DIAGNOSTICS);
}

/// A warning for each entry of an `options` map, since Loadline reads none.
fn unread_options<'k>(keys: impl Iterator<Item = &'k String>, field: String) -> impl Iterator<Item = Diagnostic> {
    keys.map(move |key| Diagnostic::warning("unread_option", &field, format!("{field} has {key}, which is not read")))
}
