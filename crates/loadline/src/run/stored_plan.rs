//! A cluster's last plan and peers, for a start while the API server is away.

use std::collections::BTreeMap;
use std::io;

use anyhow::Result;
use loadline_announce::Peers;
use loadline_model::{BalancerId, BalancerPlan, BalancerSpec, BgpPlans};
use loadline_state::{DiskCache, StateDir};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::data_plane::{PlanUpdate, RouterIds};

const PLAN_CACHE: &str = "plan";
const PEERS_CACHE: &str = "peers";
const BGP_CACHE: &str = "bgp";
const ROUTER_IDS_CACHE: &str = "router-ids";
/// The name of the only document in each cache but the plan's.
const SOLE_DOCUMENT: &str = "peers";

pub struct StoredPlan {
    balancers: DiskCache<StoredBalancer>,
    /// The last process's balancers, kept until the cluster supplies newer ones.
    pub recalled: BTreeMap<BalancerId, BalancerSpec>,
    peers: Stored<Peers>,
    bgp: Stored<BgpPlans>,
    router_ids: Stored<RouterIds>,
}

/// The first release reads only a pair. So it sets a balancer with filters aside, and never serves it without them.
#[derive(Serialize)]
#[serde(untagged)]
enum StoredBalancer {
    Plan(BalancerId, BalancerPlan),
    Spec { id: BalancerId, spec: BalancerSpec },
}

// An untagged enum would buffer its content, and then could not read the maps whose keys are numbers.
impl<'de> Deserialize<'de> for StoredBalancer {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = serde_json::Value::deserialize(deserializer)?;
        let balancer = if json.is_array() {
            Deserialize::deserialize(json).map(|(id, plan)| Self::Plan(id, plan))
        } else {
            let id = BalancerId::deserialize(&json["id"]);
            id.and_then(|id| Ok(Self::Spec { id, spec: Deserialize::deserialize(&json["spec"])? }))
        };
        balancer.map_err(serde::de::Error::custom)
    }
}

impl StoredBalancer {
    fn new(id: &BalancerId, spec: &BalancerSpec) -> Self {
        let implied = BalancerSpec::from(spec.plan.clone());
        if implied == *spec {
            Self::Plan(id.clone(), implied.plan)
        } else {
            Self::Spec { id: id.clone(), spec: spec.clone() }
        }
    }

    fn into_spec(self) -> (BalancerId, BalancerSpec) {
        match self {
            Self::Plan(id, plan) => (id, plan.into()),
            Self::Spec { id, spec } => (id, spec),
        }
    }
}

/// A value with its copy on the disk.
struct Stored<T> {
    cache: DiskCache<T>,
    value: Option<T>,
}

impl<T: Clone + PartialEq + Serialize + DeserializeOwned> Stored<T> {
    fn open(state: &StateDir, name: &str) -> Result<Self> {
        let (cache, mut documents) = state.open_cache(name)?;
        Ok(Self { cache, value: documents.pop() })
    }

    fn set(&mut self, value: &T) {
        if self.value.as_ref() != Some(value) {
            self.cache.put(SOLE_DOCUMENT, Some(value));
            self.value = Some(value.clone());
        }
    }

    fn restore(&self) {
        if self.cache.was_lost() {
            self.cache.put(SOLE_DOCUMENT, self.value.as_ref());
        }
    }
}

impl StoredPlan {
    pub fn open(state: &StateDir) -> Result<Self> {
        let (balancers, recalled) = state.open_cache(PLAN_CACHE)?;
        Ok(Self {
            balancers,
            recalled: recalled.into_iter().map(StoredBalancer::into_spec).collect(),
            peers: Stored::open(state, PEERS_CACHE)?,
            bgp: Stored::open(state, BGP_CACHE)?,
            router_ids: Stored::open(state, ROUTER_IDS_CACHE)?,
        })
    }

    /// The last process's peers and plan, if it had joined the cluster.
    pub fn recall(&self) -> Option<(Peers, PlanUpdate)> {
        let plan = PlanUpdate {
            balancers: self.recalled.iter().map(|(id, spec)| (id.clone(), Some(spec.clone()))).collect(),
            bgp: self.bgp.value.clone().unwrap_or_default(),
            router_ids: self.router_ids.value.clone().unwrap_or_default(),
        };
        Some((self.peers.value.clone()?, plan))
    }

    pub fn keep_peers(&mut self, peers: &Peers) {
        self.peers.set(peers);
    }

    pub fn keep(&mut self, plan: &PlanUpdate) {
        for (id, spec) in
            plan.balancers.iter().filter(|(id, spec)| spec.is_none() || self.recalled.get(id) != spec.as_ref())
        {
            match spec {
                Some(spec) => self.put(id, spec),
                None => self.balancers.put(&id.0, None),
            }
        }
        self.recalled.clear();
        self.bgp.set(&plan.bgp);
        self.router_ids.set(&plan.router_ids);
    }

    /// To write out thousands of routes takes as long as to plan them, and traffic must not wait for that.
    fn put(&self, id: &BalancerId, spec: &BalancerSpec) {
        let (own_id, spec) = (id.clone(), spec.clone());
        self.balancers.put_lazily(&id.0, move || StoredBalancer::new(&own_id, &spec));
    }

    /// Writes again whatever has been deleted.
    pub fn restore<'a>(&self, specs: impl Iterator<Item = (&'a BalancerId, &'a BalancerSpec)>) {
        if self.balancers.was_lost() {
            specs.for_each(|(id, spec)| self.put(id, spec));
        }
        self.peers.restore();
        self.bgp.restore();
        self.router_ids.restore();
    }
}

/// Removes all that a machine keeps of a cluster.
pub fn forget(state: &StateDir) -> io::Result<()> {
    super::handover::remove_socket(state);
    [PLAN_CACHE, PEERS_CACHE, BGP_CACHE, ROUTER_IDS_CACHE].into_iter().try_for_each(|name| state.remove_cache(name))
}
