//! Judges the objects of Gateway API, by the reports that would be their status.

use loadline_model::{Diagnostic, Owner, ResourceId, ResourceKind};
use loadline_objects::manifest::Object;
use loadline_planner::Planner;

/// An object of Gateway API belongs to no provider.
pub const DIALECT: &str = "native";

/// Returns the object's dialect, which is `None` unless the object is Loadline's, and its diagnostics.
pub fn judge(planner: &Planner, id: &ResourceId, object: &Object) -> (Option<&'static str>, Vec<Diagnostic>) {
    let (dialect, diagnostics) = match planner.report(id) {
        Some(report) if report.diagnostics.iter().any(|found| found.code == "class_not_found") => {
            (None, report.diagnostics)
        }
        Some(report) => (Some(DIALECT), with_plan(planner, id, report.diagnostics)),
        None => (None, vec![foreign_class(id.kind)]),
    };
    (dialect, diagnostics.into_iter().map(|diagnostic| object.origin.locate(diagnostic)).collect())
}

/// Adds what only a Gateway's plan can tell, such as the members that were left out.
fn with_plan(planner: &Planner, id: &ResourceId, mut diagnostics: Vec<Diagnostic>) -> Vec<Diagnostic> {
    let plan = (id.kind == ResourceKind::Gateway).then(|| planner.plan(&Owner::gateway(&id.name).id())).flatten();
    for found in plan.into_iter().flat_map(|plan| plan.diagnostics) {
        if !diagnostics.contains(&found) {
            diagnostics.push(found);
        }
    }
    diagnostics
}

/// Explains why an object has no report.
fn foreign_class(kind: ResourceKind) -> Diagnostic {
    let (key, fact) = match kind {
        ResourceKind::GatewayClass => ("spec.controllerName", "names another controller"),
        ResourceKind::Gateway => ("spec.gatewayClassName", "names no GatewayClass of Loadline's among these files"),
        ResourceKind::ListenerSet => ("spec.parentRef", "names no Gateway of Loadline's"),
        ResourceKind::BackendTlsPolicy => ("spec.targetRefs", "names no backend of a Gateway of Loadline's"),
        ResourceKind::RoutePolicy => ("spec.targetRefs", "names no route of Loadline's"),
        _ => ("spec.parentRefs", "names no Gateway of Loadline's"),
    };
    Diagnostic::note("foreign_class", key, format!("{key} {fact}, so Loadline leaves this {} alone", kind.name()))
}
