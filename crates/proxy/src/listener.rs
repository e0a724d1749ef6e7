use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arc_swap::ArcSwap;
use loadline_members::{Group, Moment, Prober};
use loadline_model::{Allow, ListenerKey, ListenerPlan, Seconds};

/// One address, protocol and port. It lasts as long as its sockets, through any edit.
#[derive(Debug)]
pub struct Listener {
    pub key: ListenerKey,
    pub counters: Counters,
    pub(crate) config: ArcSwap<Config>,
}

#[derive(Debug)]
pub struct Config {
    pub allow: Allow,
    pub idle_timeout: Seconds,
    pub group: Group,
}

/// A UDP flow counts as a connection, and each of its refused datagrams as a refusal. Bytes lag by up to a sweep.
#[derive(Debug, Default)]
pub struct Counters {
    pub open: AtomicU64,
    pub accepted: AtomicU64,
    pub refused_by_access: AtomicU64,
    pub refused_for_no_member: AtomicU64,
    pub refused_at_limit: AtomicU64,
    pub bytes_from_clients: AtomicU64,
    pub bytes_to_clients: AtomicU64,
}

pub(crate) fn count(counter: &AtomicU64) {
    counter.fetch_add(1, Relaxed);
}

impl Listener {
    pub fn new(plan: &ListenerPlan, prober: &Prober) -> Self {
        Self {
            key: plan.socket,
            counters: Counters::default(),
            config: ArcSwap::from_pointee(Config::new(plan, None, prober)),
        }
    }

    /// Takes effect on every worker at once, and disturbs no connection.
    pub fn update(&self, plan: &ListenerPlan, prober: &Prober) {
        self.config.store(Arc::new(Config::new(plan, Some(&self.config()), prober)));
    }

    /// Stops its probes, and gives its connections their time to drain.
    pub fn retire(&self) {
        self.config().group.close(Moment::now());
    }

    pub fn config(&self) -> Arc<Config> {
        self.config.load_full()
    }
}

impl Config {
    fn new(plan: &ListenerPlan, previous: Option<&Self>, prober: &Prober) -> Self {
        let group = Group::new(&plan.group, previous.map(|previous| &previous.group), prober, Moment::now());
        Self { allow: plan.allow.clone(), idle_timeout: plan.idle_timeout, group }
    }
}
