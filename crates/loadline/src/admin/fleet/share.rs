//! What one machine tells another. Whatever is idle and serving is left out. Machines of two releases exchange this
//! during an upgrade, so fields are only ever added, each with a default.

use std::net::SocketAddr;

use loadline_model::{ListenerKey, Owner};
use serde::{Deserialize, Serialize};

use crate::admin::asker::{Judged, Local};
use crate::admin::view::{
    BalancerView, Figures, Health, History, ListenerView, MachineAnswer, MemberFigures, MemberView, RuleView,
    StatusView,
};

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Share {
    pub machine: MachineAnswer,
    /// The balancers and routes that are not serving, among those that this machine has the say on.
    pub troubles: Vec<(Owner, Health)>,
    pub balancers: Vec<(Owner, Vec<ListenerShare>)>,
    pub history: History,
}

#[derive(Serialize, Deserialize)]
pub struct ListenerShare {
    pub key: ListenerKey,
    pub trouble: Option<Health>,
    pub figures: Figures,
    pub members: Vec<MemberShare>,
    pub rules: Vec<RuleShare>,
}

#[derive(Serialize, Deserialize)]
pub struct MemberShare {
    pub service: String,
    pub address: SocketAddr,
    pub state: String,
    pub trouble: Option<String>,
    pub figures: MemberFigures,
}

#[derive(Serialize, Deserialize)]
pub struct RuleShare {
    pub key: String,
    pub trouble: Option<Health>,
    /// Each backend's name, with how many requests or connections it has been given.
    pub given: Vec<(String, u64)>,
}

fn trouble(health: Option<Health>, has_say: bool) -> Option<Health> {
    health.filter(|health| has_say && !health.is_serving())
}

impl Share {
    pub fn of_verdicts(verdicts: Vec<Judged>) -> Self {
        let told = |judged: Judged| Some((judged.owner, trouble(Some(judged.health), judged.holders.is_empty())?));
        Self { troubles: verdicts.into_iter().filter_map(told).collect(), ..Self::default() }
    }

    pub fn of(Local { status, routes }: Local) -> Self {
        let mut share = Self { machine: status.own_answer(), history: status.history, ..Self::of_verdicts(routes) };
        for BalancerView { owner, health, holders, listeners, .. } in status.balancers {
            let Some(owner) = owner else { continue };
            let has_say = holders.is_empty();
            share.troubles.extend(trouble(health, has_say).map(|health| (owner.clone(), health)));
            let listeners: Vec<_> = listeners.into_iter().filter_map(|view| ListenerShare::of(view, has_say)).collect();
            share.balancers.extend((!listeners.is_empty()).then_some((owner, listeners)));
        }
        share
    }
}

impl ListenerShare {
    fn of(view: ListenerView, has_say: bool) -> Option<Self> {
        let member = |MemberView { service, address, state, trouble, own, .. }| MemberShare {
            service,
            address,
            state,
            trouble,
            figures: own,
        };
        let share = Self {
            key: view.key(),
            trouble: trouble(view.health, has_say),
            figures: view.own,
            members: view.members.into_iter().map(member).collect(),
            rules: view.rules.into_iter().filter_map(|rule| RuleShare::of(rule, has_say)).collect(),
        };
        (share.trouble.is_some() || share.figures != Figures::default() || !share.members.is_empty()).then_some(share)
    }
}

impl RuleShare {
    fn of(view: RuleView, has_say: bool) -> Option<Self> {
        let given =
            view.shares.iter().filter(|share| share.given > 0).map(|share| (share.service.clone(), share.given));
        let share = Self { key: view.key(), given: given.collect(), trouble: trouble(view.health, has_say) };
        (share.trouble.is_some() || !share.given.is_empty()).then_some(share)
    }
}

impl StatusView {
    /// This must be called before other machines' figures are added.
    pub(super) fn own_answer(&self) -> MachineAnswer {
        let opened = self.balancers.iter().filter(|balancer| balancer.host.is_none());
        let addresses = opened.flat_map(|balancer| &balancer.address_details);
        MachineAnswer {
            leader: self.leader,
            addresses_held: addresses.filter(|address| address.holder.as_ref() == Some(&self.machine)).count(),
            traffic: self.balancers.iter().map(|balancer| balancer.traffic).sum(),
        }
    }
}
