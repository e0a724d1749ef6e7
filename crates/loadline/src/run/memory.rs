//! A cluster's last plan and peers, for a start while the API server is away.

use std::io;

use anyhow::Result;
use loadline_announce::Peers;
use loadline_model::{BalancerId, BalancerPlan, NodePlan, PlanChanges};
use loadline_sources::state::{Shelf, StateDir};

const PLAN_SHELF: &str = "plan";
const PEERS_SHELF: &str = "peers";

pub struct Memory {
    plans: Shelf<(BalancerId, BalancerPlan)>,
    peers_shelf: Shelf<Peers>,
    pub peers: Option<Peers>,
    /// The plan of the last process, until the cluster has told a newer one.
    pub recalled: NodePlan,
}

impl Memory {
    pub fn open(state: &StateDir) -> Result<Self> {
        let (plans, recalled) = state.shelf(PLAN_SHELF)?;
        let (peers_shelf, mut peers) = state.shelf(PEERS_SHELF)?;
        Ok(Self { plans, peers_shelf, peers: peers.pop(), recalled: recalled.into_iter().collect() })
    }

    pub fn keep_peers(&mut self, peers: &Peers) {
        if self.peers.as_ref() != Some(peers) {
            self.peers_shelf.put("peers", Some(peers));
            self.peers = Some(peers.clone());
        }
    }

    pub fn keep_plans(&mut self, changes: &PlanChanges) {
        for (id, plan) in changes.iter().filter(|(id, plan)| plan.is_none() || self.recalled.get(id) != plan.as_ref()) {
            self.plans.put(&id.0, plan.clone().map(|plan| (id.clone(), plan)).as_ref());
        }
        self.recalled.clear();
    }
}

pub fn forget(state: &StateDir) -> io::Result<()> {
    [PLAN_SHELF, PEERS_SHELF].into_iter().try_for_each(|shelf| state.remove_shelf(shelf))
}
