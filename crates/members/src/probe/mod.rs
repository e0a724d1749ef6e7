//! Runs probes. Members with the same address and the same probe share one [`Monitor`].

mod check;
pub(crate) mod http;
mod ping;

use std::collections::{HashMap, HashSet};
use std::io::ErrorKind;
use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::{AtomicU8, AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak};
use std::time::Duration;

use loadline_model::{Check, Passive, PassiveAction, Policy, Probe, Protocol, ProxyProtocol, hash_socket};
use tokio::sync::{Notify, Semaphore};
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep, timeout_at};

use crate::clock::{Moment, SharedMoment};
use crate::health::{Health, Tracker};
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
}

#[derive(Clone, Debug)]
pub struct LastProbe {
    pub passed: bool,
    /// The probe's result, as text for the user.
    pub detail: String,
    pub at: Moment,
}

type Monitors = Mutex<HashMap<Arc<Target>, Weak<Monitor>>>;

#[derive(Debug)]
pub struct Prober {
    runtime: tokio::runtime::Handle,
    monitors: Arc<Monitors>,
    permits: Arc<Semaphore>,
    news: Arc<News>,
}

/// The hosts where a member's health has changed since the last call to [`Prober::next_changes`].
#[derive(Debug, Default)]
struct News {
    hosts: Mutex<HashSet<IpAddr>>,
    arrived: Notify,
}

impl Prober {
    pub fn new(runtime: tokio::runtime::Handle) -> Self {
        Self {
            runtime,
            monitors: Arc::default(),
            news: Arc::default(),
            permits: Arc::new(Semaphore::new(MAX_PROBES_AT_ONCE)),
        }
    }

    pub fn tasks(&self) -> usize {
        self.runtime.metrics().num_alive_tasks()
    }

    /// Waits for a change of health, and returns the hosts that have had one. Cancel safe.
    pub async fn next_changes(&self) -> HashSet<IpAddr> {
        self.news.arrived.notified().await;
        std::mem::take(&mut locked(&self.news.hosts))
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
            let permits = Arc::clone(&self.permits);
            self.runtime.spawn(async move {
                let _permit = permits.acquire().await;
                let answer =
                    tokio::time::timeout(SIGN_OF_LIFE, tokio::net::TcpStream::connect(monitor.target.address)).await;
                if answer.map_or(true, |answer| answer.is_err_and(|error| error.kind() == ErrorKind::HostUnreachable)) {
                    monitor.update("it is as silent as its machine", |tracker| {
                        tracker.doubt(PassiveAction::MarkDown, &monitor.target.probe)
                    });
                    monitor.doubted.notify_one();
                }
            });
        }
    }

    /// Probes `member` as `policy` says. `probe` is the policy's probe, shared by the group's members.
    /// If the probe has changed, the member keeps its health until the new probe has run.
    pub(crate) fn watch(
        &self,
        member: &Member,
        policy: &Policy,
        probe: Option<&Arc<Probe>>,
        connector: &Arc<Connector>,
    ) {
        let former = member.monitor.load_full();
        let Some(probe) = probe else { return member.monitor.store(None) };
        // Only the port that takes the traffic expects the header, TLS or HTTP/2.
        let is_traffic_port = probe.port.is_none_or(|port| port == member.address.port());
        // One ping serves all of a host's members.
        let port = if probe.check == Check::Ping { 0 } else { probe.port.unwrap_or(member.address.port()) };
        let target = Target {
            address: SocketAddr::new(member.address.ip(), port),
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
        if former.as_ref().is_none_or(|former| *former.target != target) {
            let health = if probe.check == Check::Trial {
                Health::Up
            } else {
                former.as_ref().map_or(Health::Unprobed, |former| former.health())
            };
            member.monitor.store(Some(self.monitor(target, health)));
        }
    }

    fn monitor(&self, target: Target, health: Health) -> Arc<Monitor> {
        let mut monitors = locked(&self.monitors);
        if let Some(shared) = monitors.get(&target).and_then(Weak::upgrade) {
            return shared;
        }
        let monitor = Arc::new(Monitor {
            target: Arc::new(target),
            health: AtomicU8::new(health as u8),
            passed_at: SharedMoment::new(Moment::ZERO),
            state: Mutex::new(State { tracker: Tracker::new(health), last_probe: None, down_because: None }),
            errors: AtomicU32::new(0),
            doubted: Arc::default(),
            task: OnceLock::new(),
            registry: Arc::clone(&self.monitors),
            news: Arc::clone(&self.news),
        });
        monitors.insert(Arc::clone(&monitor.target), Arc::downgrade(&monitor));
        let probing = run(
            Arc::downgrade(&monitor),
            Arc::clone(&monitor.target),
            Arc::clone(&monitor.doubted),
            Arc::clone(&self.permits),
        );
        monitor.task.get_or_init(|| self.runtime.spawn(probing).abort_handle());
        monitor
    }
}

/// Probes one target for as long as any member refers to it.
#[derive(Debug)]
pub(crate) struct Monitor {
    target: Arc<Target>,
    /// A copy of the tracker's health, which workers read without a lock.
    health: AtomicU8,
    passed_at: SharedMoment,
    state: Mutex<State>,
    /// The number of consecutive errors in real traffic.
    errors: AtomicU32,
    doubted: Arc<Notify>,
    task: OnceLock<AbortHandle>,
    registry: Arc<Monitors>,
    news: Arc<News>,
}

#[derive(Debug)]
struct State {
    tracker: Tracker,
    last_probe: Option<LastProbe>,
    /// What last took the member down.
    down_because: Option<Box<str>>,
}

impl Monitor {
    pub fn health(&self) -> Health {
        [Health::Up, Health::Unprobed, Health::Down][usize::from(self.health.load(Relaxed))]
    }

    /// Whether a probe that began after `moment` has passed.
    pub fn passed_since(&self, moment: Moment) -> bool {
        self.passed_at.get() > moment
    }

    pub fn last_probe(&self) -> Option<LastProbe> {
        locked(&self.state).last_probe.clone()
    }

    pub fn why_down(&self) -> String {
        let state = locked(&self.state);
        let failed = state.last_probe.as_ref().filter(|probe| !probe.passed).map(|probe| probe.detail.as_str());
        failed.or(state.down_because.as_deref()).unwrap_or("it was down before its probe changed").into()
    }

    /// Records a result of real traffic, and returns whether passive checks are on.
    pub fn observe(&self, is_good: bool) -> bool {
        let Some(passive) = self.target.passive else { return false };
        if is_good {
            // Most traffic is good, and a read leaves the cache line shared.
            if self.errors.load(Relaxed) > 0 {
                self.errors.store(0, Relaxed);
            }
        } else if self.errors.fetch_add(1, Relaxed) + 1 >= passive.error_limit {
            self.errors.store(0, Relaxed);
            let why = format!("{} errors in a row in real traffic", passive.error_limit);
            self.update(&why, |tracker| tracker.doubt(passive.action, &self.target.probe));
            self.doubted.notify_one();
        }
        true
    }

    /// Records a probe's result, and returns the pause before the next probe.
    fn record(&self, result: LastProbe) -> Duration {
        if result.passed {
            self.passed_at.set(result.at);
            self.errors.store(0, Relaxed);
        }
        locked(&self.state).last_probe = Some(result.clone());
        self.update(&result.detail, |tracker| tracker.record(result.passed, &self.target.probe))
    }

    fn update(&self, why: &str, change: impl FnOnce(&mut Tracker)) -> Duration {
        let State { tracker, down_because, .. } = &mut *locked(&self.state);
        let before = tracker.health();
        change(tracker);
        self.health.store(tracker.health() as u8, Relaxed);
        if before != tracker.health() {
            locked(&self.news.hosts).insert(self.target.address.ip());
            self.news.arrived.notify_one();
        }
        match (before, tracker.health()) {
            (Health::Down, Health::Up) => tracing::info!(member = %self.target.address, "member is up: {why}"),
            (Health::Up | Health::Unprobed, Health::Down) => {
                *down_because = Some(why.into());
                tracing::warn!(member = %self.target.address, "member is down: {why}")
            }
            _ => {}
        }
        tracker.pause(&self.target.probe)
    }
}

impl Drop for Monitor {
    fn drop(&mut self) {
        self.task.get().map(AbortHandle::abort);
        let mut monitors = locked(&self.registry);
        // A newer monitor for the same target may already have replaced this entry.
        if monitors.get(&self.target).is_some_and(|entry| entry.strong_count() == 0) {
            monitors.remove(&self.target);
        }
    }
}

async fn run(monitor: Weak<Monitor>, target: Arc<Target>, doubted: Arc<Notify>, permits: Arc<Semaphore>) {
    // Members that arrive together are all probed at once the first time, and spread over the interval after it.
    let mut phase = Some((hash_socket(target.address) % 1000 + 1) as f64 / 1000.0);
    loop {
        if target.probe.check == Check::Trial {
            doubted.notified().await;
            sleep(target.probe.interval.into()).await;
        }
        let permit = permits.acquire().await;
        let (started, at) = (Instant::now(), Moment::now());
        // The check is boxed, so that a sleeping monitor's task is small.
        let outcome = Box::pin(check::run(&target)).await;
        drop(permit);
        let Some(monitor) = monitor.upgrade() else { return };
        let pause = match outcome {
            check::Outcome::Passed(detail) => monitor.record(LastProbe { passed: true, detail, at }),
            check::Outcome::Failed(detail) => monitor.record(LastProbe { passed: false, detail, at }),
            check::Outcome::NotRun => target.probe.interval.into(),
        };
        drop(monitor);
        if target.probe.check != Check::Trial {
            let _ = timeout_at(started + pause.mul_f64(phase.take().unwrap_or(1.0)), doubted.notified()).await;
        }
    }
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
