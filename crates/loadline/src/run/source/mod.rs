//! Where a machine's inputs come from, and where its decisions are stored.

pub mod cluster;
pub mod folder;
mod report_log;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use anyhow::Result;
use loadline_announce::Peers;
use loadline_cluster::OwnPod;
use loadline_model::{Diagnostic, Event, ObjectRef, Owner, ResourceId};
use loadline_objects::manifest::Origin;
use loadline_planner::Planner;

use super::data_plane::PlanUpdate;
use super::node::Node;
use crate::admin::verdicts::News;

pub trait Source {
    type Update;

    /// Names the source for the log.
    fn name(&self) -> String;

    /// Waits for the next update. This must be cancel safe.
    async fn next(&mut self) -> Result<Self::Update>;

    /// Gives the update to the planner. Returns the other machines, if those have changed.
    fn apply(&mut self, update: Self::Update, planner: &mut Planner) -> Option<Peers>;

    /// Whether the planner has every input. Nothing is decided before then.
    fn is_synced(&self) -> bool;

    /// Runs the planner's jobs, if this machine leads, and stores their results.
    fn commit(&mut self, planner: &mut Planner);

    /// Stores the status of routes. That takes long for a Gateway with many, so it follows their serving.
    fn report(&mut self, _: &mut Planner) {}

    /// Runs once a second, for whatever is retried or polled.
    fn tick(&mut self, node: &mut Node) -> Result<()>;

    /// Writes the state folder again if it has been deleted.
    fn restore_state(&mut self, node: &mut Node) -> Result<()>;

    fn state(&mut self) -> &SourceState;

    /// Gives up the certificate orders that are under way, so that another process can place them.
    fn yield_orders(&mut self);

    /// Ends the source while `drain` lets the connections finish.
    async fn leave(self, ending: Ending, drain: impl Future<Output = ()>) -> Result<()>;

    /// Keeps a copy of the plan, if the source may be away at the next start. It adds removals for balancers that only
    /// the last process had.
    fn store_plan(&mut self, _: &mut PlanUpdate, _: &Planner) {}

    /// The last process's plan, once it is clear that the source is away or slow.
    fn stored_plan(&self) -> Option<(Peers, PlanUpdate)> {
        None
    }

    /// Stores an Event about an owner, or with `None` about this machine. The caller has logged it already.
    fn publish(&mut self, _: Option<&ObjectRef>, _: Event) {}

    /// Stores a verdict or its Event. The caller has logged the Event already.
    fn publish_health(&mut self, _: News, _: &mut Planner) {}

    /// The addresses of this machine's pods whose deletion has begun since the last call.
    fn take_deleted_pods(&mut self) -> Vec<IpAddr> {
        Vec::new()
    }

    fn own_pod(&self) -> Option<OwnPod> {
        None
    }

    fn is_uninstalled(&self) -> bool {
        false
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    /// Another process has the state folder now.
    HandedOver,
    Stopped,
}

/// The part of status that only the source knows.
#[derive(Default)]
pub struct SourceState {
    pub leader: bool,
    pub age: Option<Duration>,
    pub problems: Vec<Diagnostic>,
    /// The problems that keep an owner's present form from being read.
    pub owner_problems: BTreeMap<Owner, Vec<Diagnostic>>,
    /// The first problem of each route that keeps its last good form.
    pub resource_problems: BTreeMap<ResourceId, Diagnostic>,
    pub origins: BTreeMap<Owner, Origin>,
    /// Where each object of Gateway API is written.
    pub resource_origins: BTreeMap<ResourceId, Origin>,
}

impl SourceState {
    /// Gives a diagnostic of a balancer its file and line, if the owner's object comes from a file.
    pub fn locate_in(&self, owner: &Owner, diagnostic: Diagnostic) -> Diagnostic {
        match self.origins.get(owner) {
            Some(origin) => origin.locate(diagnostic),
            None => diagnostic,
        }
    }

    /// Gives a diagnostic of a Gateway API object its file and line, if the object comes from a file.
    pub fn locate(&self, id: &ResourceId, diagnostic: Diagnostic) -> Diagnostic {
        match self.resource_origins.get(id) {
            Some(origin) => origin.locate(diagnostic),
            None => diagnostic,
        }
    }
}
