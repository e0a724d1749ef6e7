//! Adds the other machines' figures to this one's, and settles on one verdict for each thing.
//!
//! The verdict is the worst among the machines that have the balancer's clients. This machine's own stands in for a
//! holder that doesn't answer.

use std::collections::{BTreeMap, HashMap};

use loadline_model::{ObjectRef, Owner, ResourceId, ResourceKind};

use super::Answers;
use super::share::{ListenerShare, Share};
use crate::admin::asker::{Judged, Local};
use crate::admin::view::{BalancerView, DisagreementView, Health, ListenerView, MachineView, RouteView, StatusView};

/// Takes another machine's verdict if that is worse.
fn absorb(own: &mut Option<Health>, machine: &str, theirs: Option<&Health>) {
    if let Some(theirs) = theirs.filter(|theirs| own.as_ref().is_none_or(|own| theirs.state > own.state)) {
        *own = Some(Health { machine: Some(machine.into()), ..theirs.clone() });
    }
}

impl Answers {
    fn shares(&self) -> impl Iterator<Item = (&String, &Share)> {
        self.0.iter().filter_map(|(name, answer)| Some((name, answer.as_ref().ok()?)))
    }

    fn has_any(&self, holders: &[String]) -> bool {
        holders.iter().any(|holder| self.0.get(holder).is_some_and(Result::is_ok))
    }

    /// The fleet's verdict on each owner that this machine has judged.
    pub fn agree(&self, own: impl IntoIterator<Item = Judged>) -> BTreeMap<Owner, Health> {
        let mut verdicts = BTreeMap::<Owner, Health>::new();
        for Judged { owner, health, holders, .. } in own {
            let verdict = verdicts.entry(owner).or_default();
            if health.state > verdict.state && !self.has_any(&holders) {
                *verdict = health;
            }
        }
        for (machine, share) in self.shares() {
            for (owner, theirs) in &share.troubles {
                if let Some(verdict) = verdicts.get_mut(owner).filter(|verdict| theirs.state > verdict.state) {
                    *verdict = Health { machine: Some(machine.clone()), ..theirs.clone() };
                }
            }
        }
        verdicts
    }

    pub fn merge(&self, Local { mut status, routes }: Local) -> StatusView {
        status.machines = self.machines(&status);
        self.shares().for_each(|(_, share)| status.history += &share.history);
        self.merge_routes(&mut status, routes);
        let mut by_owner = HashMap::new();
        for balancer in &mut status.balancers {
            if self.has_any(&balancer.holders) {
                balancer.forget_verdicts();
            }
            by_owner.extend(balancer.owner.clone().map(|owner| (owner, balancer)));
        }
        for (machine, share) in self.shares() {
            for (owner, theirs) in &share.troubles {
                by_owner.get_mut(owner).into_iter().for_each(|view| absorb(&mut view.health, machine, Some(theirs)));
            }
            for (owner, listeners) in &share.balancers {
                by_owner.get_mut(owner).into_iter().for_each(|view| view.add(machine, listeners));
            }
        }
        status
    }

    fn machines(&self, status: &StatusView) -> Vec<MachineView> {
        let other = |(name, answer): (&String, &Result<Share, String>)| MachineView {
            name: name.clone(),
            problem: answer.as_ref().err().cloned(),
            answer: answer.as_ref().ok().map(|share| share.machine),
        };
        let own = MachineView { name: status.machine.clone(), problem: None, answer: Some(status.own_answer()) };
        let mut machines: Vec<_> = self.0.iter().map(other).chain([own]).collect();
        machines.sort_by(|left, right| left.name.cmp(&right.name));
        machines
    }

    fn merge_routes(&self, status: &mut StatusView, routes: Vec<Judged>) {
        let balancers: HashMap<_, _> =
            routes.iter().filter_map(|route| Some((route.owner.clone(), route.balancer.clone()?))).collect();
        let verdicts = self.agree(routes);
        let find = |kind: Option<ResourceKind>, namespace: &str, name: &str| {
            verdicts.get(&Owner::Attached(ResourceId::new(kind?, ObjectRef::new(namespace, name)))).cloned()
        };
        for balancer in &mut status.balancers {
            for route in balancer.gateway.iter_mut().flat_map(|gateway| &mut gateway.attached) {
                route.health = find(ResourceKind::named(&route.kind), &route.namespace, &route.name);
            }
            for ingress in balancer.ingresses.iter_mut().flatten() {
                ingress.health = find(Some(ResourceKind::Ingress), &ingress.namespace, &ingress.name);
            }
        }
        let view = |(owner, health): (Owner, Health)| RouteView {
            kind: owner.kind().into(),
            namespace: owner.shown_namespace().into(),
            name: owner.name().into(),
            balancer: balancers.get(&owner).map(|balancer| balancer.stored_name().to_string()),
            health,
        };
        let is_listed = |(_, health): &(Owner, Health)| status.lists_everything && !health.is_serving();
        status.routes = verdicts.into_iter().filter(is_listed).map(view).collect();
    }
}

impl BalancerView {
    /// A holder tells only of what is not serving.
    fn forget_verdicts(&mut self) {
        let forget = |health: &mut Option<Health>| *health = health.take().map(|_| Health::default());
        forget(&mut self.health);
        for listener in &mut self.listeners {
            forget(&mut listener.health);
            listener.rules.iter_mut().for_each(|rule| forget(&mut rule.health));
        }
    }

    fn add(&mut self, machine: &str, shares: &[ListenerShare]) {
        let shares: HashMap<_, _> = shares.iter().map(|share| (share.key, share)).collect();
        for listener in &mut self.listeners {
            shares.get(&listener.key()).into_iter().for_each(|share| listener.add(machine, share));
        }
        self.traffic = self.own_listeners().map(ListenerView::traffic).sum();
    }
}

impl ListenerView {
    fn add(&mut self, machine: &str, share: &ListenerShare) {
        absorb(&mut self.health, machine, share.trouble.as_ref());
        *self.fleet.get_or_insert(self.own) += share.figures;

        let members: HashMap<_, _> =
            share.members.iter().map(|found| ((&found.service, found.address), found)).collect();
        for member in &mut self.members {
            let Some(theirs) = members.get(&(&member.service, member.address)).copied() else { continue };
            *member.fleet.get_or_insert(member.own) += theirs.figures;
            if theirs.state != member.state || (theirs.trouble.is_some() && member.trouble.is_none()) {
                let (state, trouble) = (theirs.state.clone(), theirs.trouble.clone());
                member.disagreements.push(DisagreementView { machine: machine.into(), state, trouble });
            }
        }

        let rules: HashMap<_, _> = share.rules.iter().map(|rule| (&rule.key, rule)).collect();
        for rule in self.rules.iter_mut().filter(|_| !rules.is_empty()) {
            let Some(theirs) = rules.get(&rule.key()).copied() else { continue };
            absorb(&mut rule.health, machine, theirs.trouble.as_ref());
            for own in &mut rule.shares {
                own.given += theirs.given.iter().find(|(name, _)| *name == own.service).map_or(0, |(_, count)| *count);
            }
        }
    }
}
