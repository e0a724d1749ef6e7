//! A Gateway's listeners and routes, as their reports describe them.

use loadline_model::{Condition, Diagnostic, ListenerReport, Owner, Report, ResourceId, ResourceKind, Verdict};
use loadline_planner::Planner;

use super::source::SourceState;
use crate::admin::view::{AttachedView, ConditionView, GatewayListenerView, GatewayView};

const ACCEPTED: &str = "Accepted";

/// The view of a Gateway, and the diagnostics of its own report. This makes a report for every route, so it is only
/// for a question about one balancer.
pub(super) fn gateway(
    planner: &Planner,
    source: &SourceState,
    id: &ResourceId,
) -> Option<(GatewayView, Vec<Diagnostic>)> {
    let report = planner.report(id)?;
    let mut view = GatewayView {
        conditions: conditions(&report.conditions),
        listeners: report.listeners.iter().map(|report| listener(None, report)).collect(),
        attached: Vec::new(),
    };
    let children = planner.attached_to(&Owner::gateway(&id.name));
    let sets = children.iter().filter(|child| child.kind == ResourceKind::ListenerSet);
    let parents: Vec<&ResourceId> = sets.chain([id]).collect();
    for (child, report) in children.iter().filter_map(|child| Some((child, planner.report(child)?))) {
        view.listeners.extend(report.listeners.iter().map(|report| listener(Some(child), report)));
        view.attached.push(attached(source, child, report, &parents));
    }
    Some((view, report.diagnostics.into_iter().map(|found| source.locate(id, found)).collect()))
}

fn listener(set: Option<&ResourceId>, report: &ListenerReport) -> GatewayListenerView {
    GatewayListenerView {
        name: report.name.clone(),
        listener_set: set.map(|id| id.name.to_string()),
        supported_kinds: report.supported_kinds.iter().map(|kind| kind.name().into()).collect(),
        attached_routes: report.attached_routes,
        conditions: conditions(&report.conditions),
    }
}

/// `parents` are the Gateway and its ListenerSets. What another Gateway makes of a route doesn't count here.
fn attached(source: &SourceState, id: &ResourceId, report: Report, parents: &[&ResourceId]) -> AttachedView {
    let here = report
        .parents
        .iter()
        .filter(|parent| parent.reference.target(&id.name.namespace).is_some_and(|target| parents.contains(&&target)));
    let mut all_conditions = here.flat_map(|parent| &parent.conditions).chain(&report.conditions);
    AttachedView {
        kind: id.kind.name().into(),
        namespace: id.name.namespace.clone(),
        name: id.name.name.clone(),
        accepted: all_conditions.any(|condition| condition.kind == ACCEPTED && condition.holds),
        health: None,
        verdict: Verdict::of(&report.diagnostics),
        diagnostics: report.diagnostics.into_iter().map(|found| source.locate(id, found)).collect(),
    }
}

fn conditions(conditions: &[Condition]) -> Vec<ConditionView> {
    let view = |Condition { kind, holds, reason, message }| ConditionView { kind, status: holds, reason, message };
    conditions.iter().cloned().map(view).collect()
}
