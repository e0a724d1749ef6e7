//! Logs the faults of Gateway API's objects, since a folder has no status to write them to.

use std::collections::BTreeMap;

use loadline_model::{Diagnostic, Report, ResourceId, Severity};
use loadline_planner::Planner;

use super::SourceState;

/// How many objects without a parent `status` lists. A thousand routes usually lack the same one.
const MAX_ORPHANS: usize = 20;

/// The errors and warnings that each object has now. They are kept without their places, so a fault that moves to
/// another line is not logged again.
#[derive(Default)]
pub(super) struct ReportLog(BTreeMap<ResourceId, Vec<Diagnostic>>);

impl ReportLog {
    /// Logs each error and warning that is new since the last call.
    pub fn update(&mut self, planner: &mut Planner, source: &SourceState) {
        for (id, report) in planner.report_changes() {
            let logged = self.0.remove(&id).unwrap_or_default();
            let mut faults = report.map(|report| report.diagnostics).unwrap_or_default();
            faults.retain(|fault| fault.severity != Severity::Note);
            for fault in faults.iter().filter(|fault| !logged.contains(fault)) {
                log(&id, &source.locate(&id, fault.clone()));
            }
            if !faults.is_empty() {
                self.0.insert(id, faults);
            }
        }
    }

    /// The faults of the objects whose parent or class is missing, which no Gateway's status would show.
    pub fn orphans(&self, source: &SourceState) -> Vec<Diagnostic> {
        let faults = self.0.iter().flat_map(|(id, faults)| faults.iter().map(move |fault| (id, fault)));
        let mut orphans = faults.filter(|(_, fault)| Report::is_about_missing_parent(fault));
        let named = |(id, fault): (&ResourceId, &Diagnostic)| {
            source.locate(id, Diagnostic { message: format!("on the {id}, {}", fault.message), ..fault.clone() })
        };
        let mut problems: Vec<Diagnostic> = orphans.by_ref().take(MAX_ORPHANS).map(named).collect();
        let more = orphans.count();
        let message = format!("{more} more parents or classes are missing; `loadline check` lists them all");
        problems.extend((more > 0).then(|| Diagnostic::warning("parent_not_found", "", message)));
        problems
    }
}

fn log(object: &ResourceId, fault: &Diagnostic) {
    if fault.is_error() {
        tracing::error!(object = object.to_string(), "{fault}");
    } else {
        tracing::warn!(object = object.to_string(), "{fault}");
    }
}
