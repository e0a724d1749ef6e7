//! Turns the diagnostics of Ingresses and their classes into Events, since their status has no conditions.

use std::collections::BTreeMap;

use loadline_model::{Diagnostic, Event, FAILURE_REASON, ResourceId, Severity, hash_bytes};

/// The most diagnostics that one change of an object publishes. `loadline status` has the rest.
const MAX_COMPLAINTS: usize = 5;
/// A Service's warnings have the same reason.
const WARNING_REASON: &str = "LoadBalancerWarning";

pub(super) struct Complaint {
    pub event: Event,
    /// The Event is named by this, so that a restart repeats none that the API server still has.
    pub key: u64,
    /// This process has seen the object without the problem, so an Event of the same name is of an earlier time.
    pub is_change: bool,
}

/// The keys of the complaints that each object had when it was last looked at.
#[derive(Default)]
pub(super) struct Complaints(BTreeMap<ResourceId, Vec<u64>>);

impl Complaints {
    /// The complaints that have not been published yet.
    pub fn news(&mut self, id: &ResourceId, uid: &str, diagnostics: &[Diagnostic]) -> Vec<Complaint> {
        let mut events = events(diagnostics);
        let omitted = events.drain(events.len().min(MAX_COMPLAINTS)..).count();
        let rest = format!("{omitted} more problems are left out; `loadline status` lists them");
        events.extend((omitted > 0).then(|| Event::warning(WARNING_REASON, rest)));

        let key = |event: &Event| hash_bytes(format!("{uid} {}", event.message).as_bytes());
        let former = self.0.insert(id.clone(), events.iter().map(key).collect());
        events.retain(|event| former.iter().flatten().all(|told| *told != key(event)));
        events.into_iter().map(|event| Complaint { key: key(&event), is_change: former.is_some(), event }).collect()
    }

    pub fn forget(&mut self, id: &ResourceId) {
        self.0.remove(id);
    }
}

/// An Event for each error, and then for each warning.
pub(super) fn events<'a>(diagnostics: impl IntoIterator<Item = &'a Diagnostic>) -> Vec<Event> {
    let mut told: Vec<_> = diagnostics.into_iter().filter(|diagnostic| diagnostic.severity != Severity::Note).collect();
    told.sort_by_key(|diagnostic| diagnostic.severity);
    let event = |diagnostic: &Diagnostic| {
        Event::warning(if diagnostic.is_error() { FAILURE_REASON } else { WARNING_REASON }, diagnostic.to_string())
    };
    told.into_iter().map(event).collect()
}

#[cfg(test)]
mod tests {
    use loadline_model::{ObjectRef, ResourceKind};

    use super::*;

    #[test]
    fn a_diagnostic_is_published_when_it_appears_and_only_so_many_at_once() {
        let (mut complaints, id) =
            (Complaints::default(), ResourceId::new(ResourceKind::Ingress, ObjectRef::new("a", "b")));
        let all: Vec<_> = (0..9).map(|index| Diagnostic::warning("any", "", index.to_string())).collect();
        let published = [1, 1, 2, 0, 1, 0, 9].map(|count| complaints.news(&id, "uid", &all[..count]).len());
        assert_eq!(published, [1, 0, 1, 0, 1, 0, MAX_COMPLAINTS + 1]);
    }
}
