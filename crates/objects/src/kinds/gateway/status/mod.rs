//! Merges Loadline's report into the status that an object has. Other controllers write to the same status, so only
//! Loadline's own entries and conditions are ever changed.

mod conditions;
#[cfg(test)]
mod tests;

use std::net::IpAddr;

use conditions::{Merge, is_marker};
use loadline_model::gateway::{CONTROLLER, GROUP, ParentRef};
use loadline_model::{ListenerReport, ParentReport, Report, ResourceKind};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::items;

const MAX_FEATURES: usize = 64;
const MAX_ADDRESSES: usize = 16;
const MAX_LISTENERS: usize = 64;
const MAX_KINDS: usize = 8;

/// A list in which each controller keeps its own entries.
#[derive(Clone, Copy)]
struct SharedList {
    field: &'static str,
    reference: &'static str,
    max: usize,
}

const PARENTS: SharedList = SharedList { field: "parents", reference: "parentRef", max: 32 };
const ANCESTORS: SharedList = SharedList { field: "ancestors", reference: "ancestorRef", max: 16 };

/// A change to an object's status.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StatusUpdate {
    /// A JSON merge patch of `status`. It replaces whole lists, so it is right only for the version that it was made
    /// from.
    pub patch: Value,
    pub changes_conditions: bool,
    /// How many of the report's entries are left out, because their list is full.
    pub omitted: usize,
}

/// What to write so that `status` says what `report` does, or `None` if it already does. Without a report, Loadline's
/// part is removed as far as it can be recognised. `now` is a time in RFC 3339.
pub fn status_update(kind: ResourceKind, status: &Value, report: Option<&Report>, now: &str) -> Option<StatusUpdate> {
    let mut merge = Merge::new(report.map_or(0, |report| report.generation), now);
    let parents = report.map_or(&[][..], |report| &report.parents);
    let fields = match (kind, report) {
        (ResourceKind::ReferenceGrant | ResourceKind::IngressClass, _)
        | (ResourceKind::GatewayClass | ResourceKind::Ingress, None) => return None,
        (ResourceKind::Ingress, Some(report)) => ingress_fields(status, &report.addresses),
        (ResourceKind::Gateway | ResourceKind::ListenerSet, None) => {
            let marker = items(&status["conditions"]).iter().find(|condition| is_marker(condition))?;
            // A controller that has taken the Gateway over writes its conditions for a later generation.
            reset(kind, status, merge, |condition| condition["observedGeneration"] == marker["observedGeneration"])
        }
        (ResourceKind::GatewayClass, Some(report)) => class_fields(&mut merge, status, report),
        (ResourceKind::Gateway, Some(report)) => gateway_fields(&mut merge, status, report),
        (ResourceKind::ListenerSet, Some(report)) => listener_fields(&mut merge, status, report),
        (ResourceKind::BackendTlsPolicy | ResourceKind::RoutePolicy, _) => {
            ANCESTORS.fields(&mut merge, status, parents)
        }
        _ => PARENTS.fields(&mut merge, status, parents),
    };
    update(status, fields, merge)
}

/// What to write so that a GatewayClass, a Gateway, a ListenerSet or an Ingress that Loadline served waits for a
/// controller again.
pub fn status_reset(kind: ResourceKind, status: &Value, now: &str) -> Option<StatusUpdate> {
    let merge = Merge::new(0, now);
    let is_ingress = kind == ResourceKind::Ingress;
    update(status, if is_ingress { ingress_fields(status, &[]) } else { reset(kind, status, merge, |_| true) }, merge)
}

/// Some fields of a status, each with its new value. A null removes the field.
type Fields = Vec<(&'static str, Value)>;

fn update(status: &Value, fields: Fields, merge: Merge<'_>) -> Option<StatusUpdate> {
    let is_empty = |value: &Value| value.is_null() || value.as_array().is_some_and(Vec::is_empty);
    let differs = |old: &Value, new: &Value| old != new && !(is_empty(old) && is_empty(new));
    let changed = fields.into_iter().filter(|(field, new)| differs(&status[field], new));
    let patch: Map<_, _> = changed.map(|(field, new)| (field.into(), new)).collect();
    let Merge { changes_conditions, omitted, .. } = merge;
    (!patch.is_empty()).then(|| StatusUpdate { patch: patch.into(), changes_conditions, omitted })
}

fn reset(kind: ResourceKind, status: &Value, merge: Merge<'_>, is_current: impl Fn(&Value) -> bool) -> Fields {
    let removed = ["listeners", "addresses", "attachedListenerSets", "supportedFeatures"];
    let awaited = if kind == ResourceKind::GatewayClass { &["Accepted"][..] } else { &["Accepted", "Programmed"] };
    let conditions = ("conditions", merge.pending(&status["conditions"], awaited, is_current));
    removed.into_iter().map(|field| (field, Value::Null)).chain([conditions]).collect()
}

fn ingress_fields(status: &Value, addresses: &[IpAddr]) -> Fields {
    let entries: Vec<_> = addresses.iter().map(|ip| json!({"ip": ip})).collect();
    if items(&status["loadBalancer"]["ingress"]) == entries {
        return Vec::new();
    }
    vec![("loadBalancer", json!({"ingress": Some(entries).filter(|entries| !entries.is_empty())}))]
}

fn class_fields(merge: &mut Merge<'_>, status: &Value, report: &Report) -> Fields {
    let features = merge.limited(report.features, MAX_FEATURES).iter().map(|name| json!({"name": name})).collect();
    vec![("conditions", merge.conditions(&status["conditions"], &report.conditions)), ("supportedFeatures", features)]
}

fn gateway_fields(merge: &mut Merge<'_>, status: &Value, report: &Report) -> Fields {
    let addresses = merge.limited(&report.addresses, MAX_ADDRESSES).iter();
    let mut fields = listener_fields(merge, status, report);
    fields.push(("addresses", addresses.map(|ip| json!({"type": "IPAddress", "value": ip})).collect()));
    fields.push(("attachedListenerSets", report.attached_listener_sets.into()));
    fields
}

fn listener_fields(merge: &mut Merge<'_>, status: &Value, report: &Report) -> Fields {
    let listeners = merge.limited(&report.listeners, MAX_LISTENERS).iter();
    let listeners = listeners.map(|report| listener(merge, &status["listeners"], report)).collect();
    vec![("conditions", merge.conditions(&status["conditions"], &report.conditions)), ("listeners", listeners)]
}

fn listener(merge: &mut Merge<'_>, listeners: &Value, report: &ListenerReport) -> Value {
    let former = items(listeners).iter().find(|listener| listener["name"] == report.name).unwrap_or(&Value::Null);
    let kinds = merge.limited(&report.supported_kinds, MAX_KINDS).iter();
    let mut entry = json!({
        "name": report.name,
        "attachedRoutes": report.attached_routes,
        "supportedKinds": kinds.map(|kind| json!({"group": GROUP, "kind": kind.name()})).collect::<Value>(),
        "conditions": merge.conditions(&former["conditions"], &report.conditions),
    });
    // Another writer's client drops an empty list, and putting it back would be a write for nothing.
    if report.supported_kinds.is_empty() && former.is_object() && former.get("supportedKinds").is_none() {
        entry.as_object_mut().and_then(|entry| entry.remove("supportedKinds"));
    }
    entry
}

impl SharedList {
    /// Each entry keeps its place, and new ones go last, as long as there is room.
    fn fields(self, merge: &mut Merge<'_>, status: &Value, reports: &[ParentReport]) -> Fields {
        let mut unwritten: Vec<_> = reports.iter().filter(|report| !report.conditions.is_empty()).collect();
        let mut entries = Vec::new();
        for entry in items(&status[self.field]) {
            if entry["controllerName"] != CONTROLLER {
                entries.push(entry.clone());
                continue;
            }
            let reference = ParentRef::deserialize(&entry[self.reference]).ok();
            if let Some(index) = unwritten.iter().position(|report| Some(&report.reference) == reference.as_ref()) {
                entries.push(self.entry(merge, entry, unwritten.remove(index)));
            }
        }
        for report in merge.limited(&unwritten, self.max.saturating_sub(entries.len())) {
            entries.push(self.entry(merge, &Value::Null, report));
        }
        vec![(self.field, entries.into())]
    }

    fn entry(self, merge: &mut Merge<'_>, former: &Value, report: &ParentReport) -> Value {
        let conditions = merge.conditions(&former["conditions"], &report.conditions);
        json!({self.reference: report.reference, "controllerName": CONTROLLER, "conditions": conditions})
    }
}
