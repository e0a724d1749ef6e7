//! A listener, with its settings and its counters.

mod config;
#[cfg(test)]
mod tests;
mod tls_hosts;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use arc_swap::{ArcSwap, ArcSwapOption};
pub use config::Config;
use loadline_members::{Direction, Limiter, Moment, Pace, Prober, SharedMoment};
use loadline_model::{ListenerKey, ListenerPlan, RouteTable};
pub(crate) use tls_hosts::{TlsHost, TlsHosts};
use tokio::sync::Notify;

use crate::http::FrontEndKind;

/// What serves one address, protocol and port. It lasts as long as its sockets, through any edit.
#[derive(Debug)]
pub struct Listener {
    pub key: ListenerKey,
    pub counters: Counters,
    pub(crate) config: ArcSwap<Config>,
    pub(crate) requests_by_front_end: [AtomicU64; FrontEndKind::ALL.len()],
    pub(crate) unknown_names: AtomicU64,
    /// Connection and bandwidth limits, shared by the balancer's listeners.
    pub(crate) limiter: Arc<Limiter>,
    /// A bandwidth limit that the balancer shares with other balancers.
    pub budget: ArcSwapOption<Limiter>,
    /// This enforces the limit on new connections a second.
    pace: Pace,
    /// When the listener stopped taking new clients, or [`Moment::NEVER`] while it takes them.
    pub(crate) closed_at: SharedMoment,
    reopened: Notify,
    /// Before this time, a further failure is counted and not logged.
    pub(crate) quiet_until: SharedMoment,
}

/// A UDP flow counts as a connection, and each of its refused datagrams as a refusal. Bytes and responses lag by
/// up to a sweep.
#[derive(Debug, Default)]
pub struct Counters {
    pub open: AtomicU64,
    pub accepted: AtomicU64,
    pub refused_by_access: AtomicU64,
    pub refused_for_no_member: AtomicU64,
    pub refused_at_limit: AtomicU64,
    pub failed_handshakes: AtomicU64,
    pub bytes_from_clients: AtomicU64,
    pub bytes_to_clients: AtomicU64,
    /// HTTP responses, by the first digit of their status from 1 to 5.
    pub responses: [AtomicU64; 5],
    /// HTTP responses, by the first of the [`LATENCY_BOUNDS`] that they came within. The last count is for slower ones.
    pub latencies: [AtomicU64; LATENCY_BOUNDS.len() + 1],
    /// The sum of all responses' latencies, in microseconds.
    pub waited: AtomicU64,
}

/// The bounds of the latency histogram, in microseconds from a request's head to its response's head.
pub const LATENCY_BOUNDS: [u64; 9] = [1_000, 5_000, 10_000, 25_000, 100_000, 250_000, 1_000_000, 2_500_000, 10_000_000];

pub(crate) fn latency_bucket(micros: u64) -> usize {
    LATENCY_BOUNDS.iter().take_while(|bound| **bound < micros).count()
}

pub(crate) fn count(counter: &AtomicU64) {
    counter.fetch_add(1, Relaxed);
}

impl Listener {
    pub fn with_routes(plan: &ListenerPlan, table: &Arc<RouteTable>, limiter: &Arc<Limiter>, prober: &Prober) -> Self {
        Self {
            key: plan.socket,
            counters: Counters::default(),
            requests_by_front_end: Default::default(),
            unknown_names: AtomicU64::new(0),
            config: ArcSwap::from_pointee(Config::new(plan, table, None, prober)),
            limiter: Arc::clone(limiter),
            budget: ArcSwapOption::empty(),
            pace: Pace::default(),
            closed_at: SharedMoment::new(Moment::NEVER),
            reopened: Notify::new(),
            quiet_until: SharedMoment::new(Moment::ZERO),
        }
    }

    /// Applies an edit on every worker at once. It ends only the connections that it bars, or whose host gets another
    /// owner or TLS mode.
    pub fn set_routes(&self, plan: &ListenerPlan, table: &Arc<RouteTable>, prober: &Prober) {
        self.config.store(Arc::new(Config::new(plan, table, Some(&self.config()), prober)));
    }

    /// Leaves new clients and datagrams to the process that shares the listener's sockets. Replies are still passed on.
    pub fn yield_clients(&self) {
        self.closed_at.set(Moment::now());
    }

    /// Undoes [`yield_clients`](Self::yield_clients).
    pub fn reclaim_clients(&self) {
        self.closed_at.set(Moment::NEVER);
        self.reopened.notify_waiters();
    }

    pub(crate) fn note_closed(&self) {
        self.closed_at.set(self.closed_at.get().min(Moment::now()));
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.closed_at.get() != Moment::NEVER
    }

    /// Waits for as long as the listener takes no clients.
    pub(crate) async fn unless_closed(&self) {
        while self.is_closed() {
            let reopened = Box::pin(self.reopened.notified());
            if self.is_closed() {
                reopened.await;
            }
        }
    }

    /// Stops the listener's probes, and gives its connections their time to drain.
    pub fn retire(&self) {
        self.config().router.groups.iter().for_each(|group| group.close(Moment::now()));
    }

    /// How many HTTP requests this front end has read. The count lags by up to a sweep.
    pub fn requests_by(&self, front_end: FrontEndKind) -> u64 {
        self.requests_by_front_end[front_end as usize].load(Relaxed)
    }

    /// How many TLS clients were refused because no host or route serves their server name.
    pub fn refused_for_unknown_name(&self) -> u64 {
        self.unknown_names.load(Relaxed)
    }

    /// Takes one of the balancer's connections, if its limit and `rate` allow that. The session gives it back.
    pub(crate) fn try_open(&self, rate: Option<u32>) -> bool {
        (rate.is_none() || self.pace.admits(rate, Moment::now())) && self.limiter.try_open()
    }

    pub(crate) fn has_bandwidth_limit(&self) -> bool {
        self.budget.load().is_some() || self.limiter.has_bandwidth_limit()
    }

    /// The most bytes to move in one go.
    pub(crate) fn chunk(&self) -> usize {
        self.budget.load().as_ref().map_or(usize::MAX, |budget| budget.chunk()).min(self.limiter.chunk())
    }

    /// Counts bytes against both rates, and returns how long the next transfer must wait.
    pub(crate) fn charge(&self, direction: Direction, bytes: usize) -> Option<Duration> {
        let now = Moment::now();
        self.budget
            .load()
            .as_ref()
            .and_then(|budget| budget.charge(direction, bytes, now))
            .max(self.limiter.charge(direction, bytes, now))
    }

    /// Counts a datagram, which can't wait. Returns false if it must be dropped.
    pub(crate) fn try_charge(&self, direction: Direction, bytes: usize) -> bool {
        let now = Moment::now();
        self.limiter.try_charge(direction, bytes, now)
            && self.budget.load().as_ref().is_none_or(|budget| budget.try_charge(direction, bytes, now))
    }

    pub fn config(&self) -> Arc<Config> {
        self.config.load_full()
    }
}
