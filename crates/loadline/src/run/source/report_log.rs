//! Logs the faults of Gateway API's objects, since a folder has no status to write them to.

use std::collections::BTreeMap;

use loadline_model::gateway::ResourceId;
use loadline_model::{Diagnostic, Severity};
use loadline_planner::Planner;

use super::SourceState;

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
}

fn log(object: &ResourceId, fault: &Diagnostic) {
    if fault.is_error() {
        tracing::error!(object = object.to_string(), "{fault}");
    } else {
        tracing::warn!(object = object.to_string(), "{fault}");
    }
}
