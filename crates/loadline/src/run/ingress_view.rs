//! The Ingresses of a class, as their reports describe them.

use loadline_model::{Owner, Resource, ResourceId, Spec};
use loadline_planner::Planner;

use super::source::SourceState;
use crate::admin::view::{IngressState, IngressView};

/// `None` unless `owner` is a class. This makes a report for every Ingress of the class, so it is only for a question
/// about one balancer.
pub(super) fn ingresses(planner: &Planner, source: &SourceState, owner: &Owner) -> Option<Vec<IngressView>> {
    let Owner::IngressClass(name) = owner else { return None };
    let is_default = planner.resources().any(|(id, resource)| {
        matches!(&resource.spec, Spec::IngressClass(class) if class.is_default && id.name.name == *name)
    });
    let is_of_class = |(_, resource): &(&ResourceId, &Resource)| match &resource.spec {
        Spec::Ingress(ingress) => ingress.class.as_ref().map_or(is_default, |class| class == name),
        _ => false,
    };
    let view = |(id, _): (&ResourceId, &Resource)| {
        let diagnostics = planner.report(id)?.diagnostics;
        Some(IngressView {
            namespace: id.name.namespace.clone(),
            name: id.name.name.clone(),
            health: None,
            state: IngressState::of(&diagnostics),
            diagnostics: diagnostics.into_iter().map(|found| source.locate(id, found)).collect(),
        })
    };
    Some(planner.resources().filter(is_of_class).filter_map(view).collect())
}
