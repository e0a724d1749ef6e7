//! The names by which status and metrics show balancers. Objects of several kinds may have one name.

use std::collections::BTreeMap;

use loadline_model::{ObjectRef, Owner, ResourceId, ResourceKind};

use super::node::Node;
use super::source::SourceState;
use crate::route_words::class_named;

pub(super) struct Names<'a> {
    node: &'a Node,
    source: &'a SourceState,
    /// Each Gateway's object, by its owner, whose name may be shortened.
    gateways: BTreeMap<Owner, &'a ResourceId>,
}

impl<'a> Names<'a> {
    pub fn new(node: &'a Node, source: &'a SourceState) -> Self {
        let gateways = node.planner.resources().map(|(id, _)| id).filter(|id| id.kind == ResourceKind::Gateway);
        Self { node, source, gateways: gateways.map(|id| (Owner::gateway(&id.name), id)).collect() }
    }

    /// The object of a Gateway's owner.
    pub fn gateway(&self, owner: &Owner) -> Option<&'a ResourceId> {
        self.gateways.get(owner).copied()
    }

    /// The owners that go by `name`. A Gateway and a class come last, after any other balancer of their name.
    pub fn owners_of(&self, name: &ObjectRef) -> Vec<Owner> {
        let kubelb = Owner::KubeLb(name.clone());
        let is_kubelb = self.node.planner.inputs().services.contains_key(&kubelb.stored_name())
            && self.shown_name(&kubelb) == name.name;
        let gateway = Some(Owner::gateway(name)).filter(|gateway| Owner::of(&gateway.stored_name()) == *gateway);
        let class = class_named(name).filter(|class| self.may_be_listed(class));
        std::iter::once(if is_kubelb { kubelb } else { Owner::of(name) }).chain(gateway).chain(class).collect()
    }

    /// A LoadBalancer goes by its own name, unless a Service with a balancer has that name too.
    pub fn shown_name(&self, owner: &Owner) -> String {
        match owner {
            Owner::KubeLb(name) if self.may_be_listed(&Owner::of(name)) => owner.stored_name().name,
            _ => self.gateway(owner).map_or(owner.name(), |id| &id.name.name).into(),
        }
    }

    /// The name that tells a Gateway or a class apart, if its own name leads to another balancer too.
    pub fn alias(&self, owner: &Owner) -> Option<String> {
        let namesakes = match owner {
            Owner::Gateway(name) => vec![Owner::of(name), Owner::KubeLb(name.clone())],
            Owner::IngressClass(name) => vec![Owner::Shared(name.clone())],
            _ => return None,
        };
        namesakes.iter().any(|other| self.may_be_listed(other)).then(|| owner.stored_name().name)
    }

    fn may_be_listed(&self, owner: &Owner) -> bool {
        self.node.planner.inputs().services.get(&owner.stored_name()).is_some_and(|service| service.is_load_balancer)
            || self.node.data_plane.balancers.contains_key(&owner.id())
            || self.source.owner_problems.contains_key(owner)
    }
}
