use std::net::SocketAddr;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use arc_swap::ArcSwapOption;

use crate::clock::{Moment, SharedMoment};
use crate::health::Health;
use crate::probe::{LastProbe, Monitor};

/// How long a member that failed a connect is passed over, so that clients don't each wait for it until the probes
/// notice.
const SHUN: Duration = Duration::from_secs(5);
/// How long a failed connect counts against a member that has had no client or probe since.
const FAILURE_LASTS: Duration = Duration::from_secs(15);

/// One address of one group.
#[derive(Debug)]
pub struct Member {
    pub address: SocketAddr,
    pub(crate) monitor: ArcSwapOption<Monitor>,
    /// When the member's connections must end. This is [`Moment::NEVER`] while the member is in the group.
    pub(crate) cut_off: SharedMoment,
    failed_at: SharedMoment,
    /// When a client last failed to reach the member, unless one has had a good answer since.
    unreached_at: SharedMoment,
    is_deleted: AtomicBool,
    open: AtomicU64,
    opened: AtomicU64,
    failures: AtomicU64,
}

impl Member {
    pub(crate) fn new(address: SocketAddr) -> Self {
        Self {
            address,
            monitor: ArcSwapOption::empty(),
            cut_off: SharedMoment::new(Moment::NEVER),
            failed_at: SharedMoment::new(Moment::NEVER),
            unreached_at: SharedMoment::new(Moment::NEVER),
            is_deleted: AtomicBool::new(false),
            open: AtomicU64::new(0),
            opened: AtomicU64::new(0),
            failures: AtomicU64::new(0),
        }
    }

    /// Identifies the member in a cookie. The value is the same on every machine and in every release.
    pub fn mark(&self) -> u64 {
        loadline_model::hash_socket(self.address)
    }

    pub fn health(&self) -> Health {
        self.monitor.load().as_ref().map_or(Health::Up, |monitor| monitor.health())
    }

    pub fn last_probe(&self) -> Option<LastProbe> {
        self.monitor.load().as_ref()?.last_probe()
    }

    /// Why the member is down, or why its clients fail although it is not.
    pub fn trouble(&self, now: Moment) -> Option<String> {
        let (monitor, unreached_at) = (self.monitor.load(), self.unreached_at.get());
        if let Some(monitor) = monitor.as_ref().filter(|monitor| monitor.health() == Health::Down) {
            return Some(monitor.why_down());
        }
        let is_unreached = unreached_at != Moment::NEVER
            && now < unreached_at + FAILURE_LASTS
            && !monitor.as_ref().is_some_and(|monitor| monitor.passed_since(unreached_at));
        is_unreached.then(|| "its last client could not connect".into())
    }

    pub fn is_removed(&self) -> bool {
        self.cut_off.get() != Moment::NEVER
    }

    /// Whether the member was removed and its drain timeout has passed.
    pub fn is_cut_off(&self, now: Moment) -> bool {
        self.cut_off.get() <= now
    }

    /// Says whether the member's pod is being deleted, which the plan may not show yet. Returns whether that is news.
    pub fn set_deleted(&self, is_deleted: bool) -> bool {
        self.is_deleted() != is_deleted && self.is_deleted.swap(is_deleted, Relaxed) != is_deleted
    }

    pub(crate) fn is_deleted(&self) -> bool {
        self.is_deleted.load(Relaxed)
    }

    /// Has this machine probe the member until then, even if other machines probe it for all.
    pub fn keep_probing(&self, until: Moment) {
        self.monitor.load().iter().for_each(|monitor| monitor.keep_probing(until));
    }

    /// Records that real traffic could not reach the member. If passive checks are on, only they act on the failure.
    pub fn report_failure(&self, now: Moment) {
        self.failures.fetch_add(1, Relaxed);
        self.unreached_at.set(now);
        self.keep_probing(now + FAILURE_LASTS);
        if !self.monitor.load().as_ref().is_some_and(|monitor| monitor.observe(false)) {
            self.failed_at.set(now);
        }
    }

    /// Records that real traffic reached the member, and whether its answer was good.
    pub fn report_answer(&self, is_good: bool) {
        // Most answers are good, and a read leaves the cache line shared.
        if is_good && self.unreached_at.get() != Moment::NEVER {
            self.unreached_at.set(Moment::NEVER);
        }
        if let Some(monitor) = &*self.monitor.load() {
            monitor.observe(is_good);
        }
    }

    pub(crate) fn is_shunned(&self, now: Moment) -> bool {
        let failed_at = self.failed_at.get();
        failed_at != Moment::NEVER
            && now < failed_at + SHUN
            && !self.monitor.load().as_ref().is_some_and(|monitor| monitor.passed_since(failed_at))
    }

    /// The number of connections and flows that the member has now.
    pub fn open(&self) -> u64 {
        self.open.load(Relaxed)
    }

    /// The total number of connections and flows that the member has been given.
    pub fn opened(&self) -> u64 {
        self.opened.load(Relaxed)
    }

    pub fn failures(&self) -> u64 {
        self.failures.load(Relaxed)
    }
}

/// Counts as one of the member's open connections until it is dropped.
#[derive(Debug)]
pub struct InUse(Arc<Member>);

impl InUse {
    pub(crate) fn new(member: &Arc<Member>) -> Self {
        member.open.fetch_add(1, Relaxed);
        member.opened.fetch_add(1, Relaxed);
        Self(Arc::clone(member))
    }

    /// Tracks a connection to a member that is no longer in any group. The connection may last until `cut_off`.
    pub fn draining(address: SocketAddr, cut_off: Moment) -> Self {
        let member = Member::new(address);
        member.cut_off.set(cut_off);
        Self::new(&Arc::new(member))
    }
}

impl Deref for InUse {
    type Target = Member;

    fn deref(&self) -> &Member {
        &self.0
    }
}

impl Drop for InUse {
    fn drop(&mut self) {
        self.0.open.fetch_sub(1, Relaxed);
    }
}

/// Whether a socket failed because this machine ran out of something, so that the member is not to blame.
pub fn is_own_fault(error: &std::io::Error) -> bool {
    use rustix::io::Errno;
    let errno = Errno::from_io_error(error);
    matches!(errno, Some(Errno::MFILE | Errno::NFILE | Errno::NOMEM | Errno::NOBUFS))
}
