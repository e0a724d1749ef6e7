//! Runs probes. Members with the same address and the same probe share one [`Monitor`].

mod check;
mod fleet;
pub(crate) mod http;
mod monitor;
mod ping;
mod schedule;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::io::ErrorKind;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use arc_swap::ArcSwap;
use fleet::{Fleet, machine_id};
use loadline_model::{
    Check, Passive, PassiveAction, Policy, Probe, ProbeReport, ProbeReports, Protocol, ProxyProtocol, hash_bytes,
    hash_socket, mix,
};
pub(crate) use monitor::Monitor;
use schedule::Schedule;
use tokio::sync::{Notify, watch};
use tokio::task::AbortHandle;

use crate::clock::Moment;
use crate::health::Health;
use crate::member::Member;
use crate::transport::Connector;

/// The limit on concurrent probes, since each holds a file descriptor. Further probes wait.
pub const MAX_PROBES_AT_ONCE: usize = 1024;

/// How long a member has to answer a connect after its machine has stopped responding.
const SIGN_OF_LIFE: Duration = Duration::from_millis(150);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Target {
    address: SocketAddr,
    probe: Arc<Probe>,
    proxy_protocol: Option<ProxyProtocol>,
    connector: Arc<Connector>,
    passive: Option<Passive>,
    /// Names the target in reports. It must be the same on every machine and in every release.
    id: u32,
}

/// A group's probe, with what its members' targets have in common.
pub(crate) struct GroupProbe<'a> {
    policy: &'a Policy,
    probe: Option<Arc<Probe>>,
    connector: &'a Arc<Connector>,
    hash: u64,
}

impl<'a> GroupProbe<'a> {
    pub fn new(policy: &'a Policy, connector: &'a Arc<Connector>) -> Self {
        let settings = (&policy.probe, policy.proxy_protocol, connector.has_tls(), connector.http2);
        let hash = hash_bytes(&serde_json::to_vec(&settings).unwrap_or_default());
        Self { policy, probe: policy.probe.clone().map(Arc::new), connector, hash }
    }
}

#[derive(Clone, Debug)]
pub struct LastProbe {
    pub passed: bool,
    /// The probe's result, as text for the user.
    pub detail: String,
    pub at: Moment,
}

#[derive(Debug)]
pub struct Prober {
    runtime: tokio::runtime::Handle,
    shared: Arc<Shared>,
}

/// Each monitor with its target's ID, so that a search by ID reads only this table.
type Monitors = HashMap<Arc<Target>, (u32, Weak<Monitor>)>;

/// What the prober and its monitors share. The schedule's task ends with the last of them.
#[derive(Debug)]
struct Shared {
    monitors: Mutex<Monitors>,
    schedule: Arc<Schedule>,
    task: AbortHandle,
    fleet: ArcSwap<Fleet>,
    /// The hosts where a member's health has changed since the last call to [`Prober::next_changes`].
    changed_hosts: Mutex<HashSet<IpAddr>>,
    has_changes: Notify,
    /// The ID and the address in memory of each monitor that this machine reports as down.
    down: Mutex<BTreeSet<(u32, usize)>>,
    report: watch::Sender<ProbeReport>,
}

impl Shared {
    fn note_change(&self, host: IpAddr) {
        locked(&self.changed_hosts).insert(host);
        self.has_changes.notify_one();
    }

    fn report(&self, monitor: &Monitor, is_down: bool) {
        let (mut down, entry) = (locked(&self.down), (monitor.target.id, std::ptr::from_ref(monitor).addr()));
        let _ = if is_down { down.insert(entry) } else { down.remove(&entry) };
        self.report.send_replace(ProbeReport::of(down.iter().map(|(id, _)| *id)));
    }

    fn forget(&self, target: &Target) {
        let mut monitors = locked(&self.monitors);
        // A newer monitor for the same target may already have replaced this entry.
        if monitors.get(target).is_some_and(|(_, entry)| entry.strong_count() == 0) {
            monitors.remove(target);
        }
    }

    fn set_fleet(&self, fleet: Fleet) {
        let changes = fleet.changes_since(&self.fleet.load());
        self.fleet.store(Arc::new(fleet));
        let is_affected = |(id, _): &&(u32, _)| changes.as_ref().is_none_or(|changes| changes.contains(id));
        let affected: Vec<_> = locked(&self.monitors).values().filter(is_affected).cloned().collect();
        affected.iter().filter_map(|(_, monitor)| monitor.upgrade()).for_each(|monitor| monitor.follow_fleet());
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Prober {
    pub fn new(runtime: tokio::runtime::Handle) -> Self {
        let schedule = Arc::new(Schedule::new());
        let shared = Shared {
            task: runtime.spawn(Arc::clone(&schedule).run()).abort_handle(),
            schedule,
            monitors: Mutex::default(),
            fleet: ArcSwap::default(),
            changed_hosts: Mutex::default(),
            has_changes: Notify::new(),
            down: Mutex::default(),
            report: watch::Sender::default(),
        };
        Self { runtime, shared: Arc::new(shared) }
    }

    /// Each member's address and probe counts as one task.
    pub fn tasks(&self) -> usize {
        locked(&self.shared.monitors).len()
    }

    /// Waits for a change of health, and returns the hosts that have had one. Cancel safe.
    pub async fn next_changes(&self) -> HashSet<IpAddr> {
        self.shared.has_changes.notified().await;
        std::mem::take(&mut locked(&self.shared.changed_hosts))
    }

    /// What this machine finds of the members that it probes for the others.
    pub fn report(&self) -> watch::Receiver<ProbeReport> {
        self.shared.report.subscribe()
    }

    /// Shares the probes with the machines in `reports`, for as long as their sender lasts. `machine` is this one.
    pub fn follow(&self, machine: String, mut reports: watch::Receiver<ProbeReports>) {
        let shared = Arc::clone(&self.shared);
        reports.mark_changed();
        self.runtime.spawn(async move {
            while reports.changed().await.is_ok() {
                let fleet = Fleet::new(&machine, &reports.borrow_and_update());
                shared.set_fleet(fleet);
            }
            shared.set_fleet(Fleet::default());
        });
    }

    /// Whether this machine may be leaving some members' probes to other machines.
    pub fn is_sharing(&self) -> bool {
        self.shared.fleet.load().is_sharing()
    }

    /// Checks members whose machine has stopped responding. A member that doesn't answer a connect at once, even with a
    /// reset, is down until its probes pass again. Waiting for the probes to fail would lose its share of new
    /// connections for many seconds.
    pub fn suspect<'a>(&self, members: impl Iterator<Item = &'a Member>) {
        let monitors: HashMap<_, _> = members
            .filter_map(|member| member.monitor.load_full())
            .map(|monitor| (Arc::as_ptr(&monitor), monitor))
            .collect();
        for monitor in
            monitors.into_values().filter(|monitor| monitor.target.probe.check.protocol() == Some(Protocol::Tcp))
        {
            let permits = Arc::clone(&self.shared.schedule.permits);
            self.runtime.spawn(async move {
                let _permit = permits.acquire().await;
                let answer =
                    tokio::time::timeout(SIGN_OF_LIFE, tokio::net::TcpStream::connect(monitor.target.address)).await;
                if answer.map_or(true, |answer| answer.is_err_and(|error| error.kind() == ErrorKind::HostUnreachable)) {
                    monitor.doubt(PassiveAction::MarkDown, "it is as silent as its machine");
                }
            });
        }
    }

    /// Probes `member`, which is on the machine `node`. If the probe has changed, the member keeps its health until the
    /// new probe has run.
    pub(crate) fn watch(&self, member: &Member, node: Option<&str>, group: &GroupProbe<'_>) {
        let GroupProbe { policy, probe, connector, hash } = group;
        let former = member.monitor.load_full();
        let Some(probe) = probe else { return member.monitor.store(None) };
        // Only the port that takes the traffic expects the header, TLS or HTTP/2.
        let is_traffic_port = probe.port.is_none_or(|port| port == member.address.port());
        // One ping serves all of a host's members.
        let port = if probe.check == Check::Ping { 0 } else { probe.port.unwrap_or(member.address.port()) };
        let address = SocketAddr::new(member.address.ip(), port);
        let target = Target {
            address,
            id: mix(hash_socket(address) ^ hash) as u32,
            proxy_protocol: policy.proxy_protocol.filter(|_| is_traffic_port),
            connector: match is_traffic_port {
                _ if probe.check.needs_tls() && !(is_traffic_port && connector.has_tls()) => {
                    Connector::unverified_tls()
                }
                true => Arc::clone(connector),
                false => Arc::default(),
            },
            passive: policy.passive,
            probe: Arc::clone(probe),
        };
        let health = match &former {
            _ if probe.check == Check::Trial => Health::Up,
            Some(former) => former.health(),
            None => Health::Unprobed,
        };
        let monitor = former.filter(|former| *former.target == target).unwrap_or_else(|| {
            let monitor = self.monitor(target, health);
            member.monitor.store(Some(Arc::clone(&monitor)));
            monitor
        });
        node.into_iter().for_each(|node| monitor.set_node(machine_id(node)));
    }

    fn monitor(&self, target: Target, health: Health) -> Arc<Monitor> {
        let mut monitors = locked(&self.shared.monitors);
        if let Some(shared) = monitors.get(&target).and_then(|(_, monitor)| monitor.upgrade()) {
            return shared;
        }
        let monitor = Monitor::start(Arc::new(target), health, &self.shared);
        monitors.insert(Arc::clone(&monitor.target), (monitor.target.id, Arc::downgrade(&monitor)));
        monitor
    }
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
