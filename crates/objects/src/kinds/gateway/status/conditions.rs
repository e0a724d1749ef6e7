//! Merges one list of conditions.

use loadline_model::{Condition, HEALTHY_CONDITION, shortened};
use serde_json::{Value, json};

use super::items;

const MAX_CONDITIONS: usize = 8;
/// A message of this many characters fits into the 32,768 bytes that the definitions allow.
const MAX_MESSAGE: usize = 8000;
/// The types that Gateway API gives to the object's controller. A full list keeps the first of them.
const STANDARD_TYPES: [&str; 12] = [
    "Accepted",
    "Programmed",
    "ResolvedRefs",
    "Conflicted",
    "PartiallyInvalid",
    "InsecureFrontendValidationMode",
    "OverlappingTLSConfig",
    "AddressesAssigned",
    "SupportedVersion",
    "Ready",
    "Scheduled",
    "Detached",
];

/// One merge of a report into a status, and what it has come across.
#[derive(Clone, Copy)]
pub(super) struct Merge<'a> {
    generation: i64,
    now: &'a str,
    pub changes_conditions: bool,
    pub omitted: usize,
}

/// Whether only Loadline can have written the condition.
pub(super) fn is_marker(condition: &Value) -> bool {
    condition["type"].as_str().is_some_and(|kind| kind.starts_with("loadline.io/"))
}

fn is_health(condition: &Value) -> bool {
    condition["type"] == HEALTHY_CONDITION
}

fn is_standard(condition: &Value) -> bool {
    STANDARD_TYPES.iter().any(|kind| condition["type"] == *kind)
}

impl<'a> Merge<'a> {
    pub fn new(generation: i64, now: &'a str) -> Self {
        Self { generation, now, changes_conditions: false, omitted: 0 }
    }

    /// The first `max` entries. The others are counted as omitted.
    pub fn limited<'b, T>(&mut self, entries: &'b [T], max: usize) -> &'b [T] {
        self.omitted += entries.len().saturating_sub(max);
        &entries[..entries.len().min(max)]
    }

    /// Each condition keeps its place, and new ones go last.
    pub fn conditions(&mut self, former: &Value, reported: &[Condition]) -> Value {
        let former = items(former);
        // A new leader knows nothing of health at first, so that condition stays until it does.
        let is_foreign = |condition: &Value| {
            (is_health(condition) || !is_standard(condition) && !is_marker(condition))
                && reported.iter().all(|new| condition["type"] != new.kind)
        };
        let room = MAX_CONDITIONS.saturating_sub(former.iter().filter(|condition| is_foreign(condition)).count());
        let mut ranked: Vec<&Condition> = reported.iter().collect();
        ranked.sort_by_key(|new| STANDARD_TYPES.iter().position(|kind| *kind == new.kind).unwrap_or(usize::MAX));
        let mut unwritten = self.limited(&ranked, room).to_vec();

        let mut merged = Vec::new();
        for condition in former {
            match unwritten.iter().position(|new| condition["type"] == new.kind) {
                Some(index) => merged.push(self.condition(condition, unwritten.remove(index))),
                None if is_foreign(condition) => merged.push(condition.clone()),
                None => {}
            }
        }
        merged.extend(unwritten.into_iter().map(|new| self.condition(&Value::Null, new)));
        // Health has Events of its own, so its changes must not repeat those of the diagnostics.
        let counts = |condition: &&Value| !is_health(condition);
        self.changes_conditions |= merged.iter().filter(counts).ne(former.iter().filter(counts));
        merged.into()
    }

    fn condition(&self, former: &Value, new: &Condition) -> Value {
        let status = if new.holds { "True" } else { "False" };
        let since = former["lastTransitionTime"].as_str().filter(|_| former["status"] == status);
        json!({
            "type": new.kind,
            "status": status,
            "reason": new.reason,
            "message": shortened(&new.message, MAX_MESSAGE),
            "observedGeneration": self.generation,
            "lastTransitionTime": since.unwrap_or(self.now),
        })
    }

    /// Removes Loadline's conditions, except that the `awaited` ones become unknown. A standard condition counts as
    /// Loadline's only if `is_current` says so.
    pub fn pending(&self, former: &Value, awaited: &[&str], is_current: impl Fn(&Value) -> bool) -> Value {
        let kept = |condition: &Value| {
            if !is_standard(condition) || !is_current(condition) || condition["status"] == "Unknown" {
                return (!is_marker(condition)).then(|| condition.clone());
            }
            let kind = awaited.iter().find(|kind| condition["type"] == **kind)?;
            Some(json!({
                "type": kind,
                "status": "Unknown",
                "reason": "Pending",
                "message": "Loadline no longer serves this object",
                "lastTransitionTime": self.now,
            }))
        };
        items(former).iter().filter_map(kept).collect()
    }
}
