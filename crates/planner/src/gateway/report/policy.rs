//! A BackendTLSPolicy's status, for each Gateway whose routes lead to one of its Services.

use std::collections::BTreeSet;

use loadline_model::ObjectRef;
use loadline_model::gateway::{BackendTlsSpec, ParentRef, TargetRef};
use loadline_model::{ParentReport, Report, ResourceId};

use super::unread_options;
use crate::gateway::backend_tls::TlsPolicy;
use crate::gateway::fault::unless;
use crate::gateway::{Fault, route_policy};
use crate::options::Site;
use crate::world::{Link, View};

pub(super) fn report(view: &View<'_>, id: &ResourceId, spec: &BackendTlsSpec) -> Option<Report> {
    let services = spec.target_refs.iter().filter(|target| target.is_service());
    let gateways: BTreeSet<&ResourceId> =
        services.flat_map(|target| gateways_of(view, ObjectRef::new(&id.name.namespace, &target.name))).collect();
    // A cluster's policy that no Gateway of Loadline's uses may be another controller's.
    if gateways.is_empty() && view.options().site == Site::Cluster && !view.options().assume_ids {
        return None;
    }
    let judged = TlsPolicy::new(id, spec).judge(view);
    let of_targets = spec.target_refs.iter().enumerate().filter_map(|target| target_fault(view, id, target));
    let faults: Vec<Fault> = of_targets.chain(judged.tls.err()).collect();
    let conditions = vec![unless("Accepted", &faults), unless("ResolvedRefs", &judged.unresolved)];

    let mut report = Report::default();
    let ancestor = |gateway| ParentReport::new(ParentRef::from(gateway), conditions.clone());
    report.parents = gateways.into_iter().map(ancestor).collect();
    report.diagnostics = faults.iter().chain(&judged.unresolved).map(Fault::diagnostic).collect();
    report.diagnostics.extend(unread_options(spec.options.keys(), "spec.options".into()));
    Some(report)
}

/// The Gateways that have an attached route that names the Service.
fn gateways_of<'a>(view: &View<'a>, service: ObjectRef) -> Vec<&'a ResourceId> {
    view.linked(&Link::RoutesTo(service)).flat_map(|(route, _)| route_policy::gateways_of(view, route)).collect()
}

fn target_fault(view: &View<'_>, id: &ResourceId, (number, target): (usize, &TargetRef)) -> Option<Fault> {
    let refuse = |reason, problem: &str| Some(Fault::at(reason, format_args!("spec.targetRefs[{number}]"), problem));
    if !target.is_service() {
        return refuse("Invalid", "must name a Service, of the core group");
    }
    let (name, section) = (ObjectRef::new(&id.name.namespace, &target.name), target.section_name.as_deref());
    let has_section =
        |section| view.service(&name).is_none_or(|service| service.ports.iter().any(|port| port.name == section));
    if view.service(&name).is_none() && !view.options().assume_ids {
        return refuse("TargetNotFound", "names a Service that doesn't exist");
    }
    if !section.is_none_or(has_section) {
        return refuse("TargetNotFound", "has a sectionName that is not the name of any of the Service's ports");
    }
    let winner = TlsPolicy::oldest(view, &name, section).filter(|winner| winner.id != id)?;
    refuse("Conflicted", &format!("is also the target of {}, which comes first", winner.id))
}
