//! Finds the routes for a request's host that reach no Gateway, because the files lack a parent or a class.

use std::collections::{BTreeMap, BTreeSet};

use loadline_model::{Diagnostic, Owner, Report, ResourceId, ResourceKind, Spec};
use loadline_planner::Planner;

use super::misses::{faults, is_for, suits};
use super::query::TracedRequest;
use super::view::MissTrace;
use super::{Subject, object};

const MAX_NOTES: usize = 3;

pub(super) type Orphans<'a> = BTreeMap<&'a ResourceId, MissTrace>;

pub(super) fn find<'a>(subject: &'a impl Subject, request: &TracedRequest) -> Orphans<'a> {
    let Some(planner) = subject.planner() else { return Orphans::new() };
    let (mut orphans, name) = (Orphans::new(), request.host_name());
    let (parents, lost) = parents(subject, planner);
    for (id, resource) in planner.resources().filter(|(id, _)| suits(id.kind, request.scheme)) {
        let Spec::Route(route) = &resource.spec else { continue };
        if !is_for(route, name.as_deref()) {
            continue;
        }
        let mut targets = route.parent_refs.iter().filter_map(|parent| parent.target(&id.name.namespace));
        let why = targets.find_map(|parent| match parents.contains(&parent) {
            true => lost.get(&parent).map(|why| format!("its parent is not served: {why}")),
            false => missing_parent(subject, planner, id).map(|fault| format!("it has no parent: {}", fault.message)),
        });
        let miss = |why| MissTrace { object: object(subject, &Owner::Attached(id.clone())), rule: None, why };
        orphans.extend(why.map(|why| (id, miss(why))));
    }
    orphans
}

/// What to say of the orphans if no listener takes the request.
pub(super) fn notes(orphans: &Orphans<'_>) -> Vec<String> {
    orphans.iter().take(MAX_NOTES).map(|(id, miss)| format!("{id} would, but {}", miss.why)).collect()
}

/// All Gateways and ListenerSets, and why some of them are not served.
fn parents<'a>(
    subject: &impl Subject,
    planner: &'a Planner,
) -> (BTreeSet<&'a ResourceId>, BTreeMap<&'a ResourceId, String>) {
    let of_kind = |kind| planner.resources().filter(move |(id, _)| id.kind == kind);
    let why = |id| missing_parent(subject, planner, id).map(|fault| format!("on the {id}, {}", fault.message));
    let (mut all, mut lost) = (BTreeSet::new(), BTreeMap::new());
    for (id, _) in of_kind(ResourceKind::Gateway) {
        all.insert(id);
        // The report of a Gateway that is served reads all of its routes, and isn't needed here.
        if !planner.inputs().ledger.balancers.contains_key(&Owner::gateway(&id.name).id()) {
            lost.extend(why(id).map(|why| (id, why)));
        }
    }
    for (id, resource) in of_kind(ResourceKind::ListenerSet) {
        let Spec::ListenerSet(set) = &resource.spec else { continue };
        let gateway = set.parent_ref.target(&id.name.namespace).filter(|gateway| all.contains(gateway));
        let why = gateway.map_or_else(|| why(id), |gateway| lost.get(&gateway).cloned());
        lost.extend(why.map(|why| (id, why)));
        all.insert(id);
    }
    (all, lost)
}

fn missing_parent(subject: &impl Subject, planner: &Planner, id: &ResourceId) -> Option<Diagnostic> {
    faults(subject, planner, id).into_iter().find(Report::is_about_missing_parent)
}
