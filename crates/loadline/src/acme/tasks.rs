//! The ACME client's running tasks. No two work on the same entry of the vault.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::task::{Id, JoinSet};

use super::schedule::WEEK;

/// This limit applies to orders, and again to all other tasks, so that neither can keep the other waiting.
const MAX_AT_ONCE: usize = 8;
/// One namespace's slow orders must leave room for the others'.
const MAX_FOR_A_NAMESPACE: usize = 4;
/// How long an entry stays taken after its task has written it, so that the planner has the result by then.
const LINGER: Duration = Duration::from_millis(500);

/// A question that is asked again and again. Its times are not stored, so a new leader asks each at once.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Check {
    /// When the certificate with this hash is to be renewed.
    Renewal(u64),
    /// Whether the setup of this failed entry has changed.
    Setup(String),
}

struct Running {
    entries: Vec<String>,
    /// Only an order has this.
    namespace: Option<String>,
}

/// Dropping this ends the tasks.
#[derive(Default)]
pub(super) struct Tasks {
    /// A check returns the time at which it is next due.
    set: JoinSet<Option<(Check, i64)>>,
    running: Vec<(Id, Running)>,
    next_checks: BTreeMap<Check, i64>,
}

impl Tasks {
    pub fn reap(&mut self, now: i64) {
        while let Some(ended) = self.set.try_join_next_with_id() {
            let (id, check) = ended.unwrap_or_else(|error| (error.id(), None));
            self.running.retain(|(running, _)| *running != id);
            self.next_checks.extend(check);
        }
        // This forgets the checks of what is gone, and those that a wrong clock has put off.
        self.next_checks.retain(|_, at| (now - WEEK..now + 2 * WEEK).contains(at));
    }

    fn orders_of(&self, namespace: &str) -> usize {
        self.running.iter().filter(|(_, running)| running.namespace.as_deref() == Some(namespace)).count()
    }

    pub fn is_ordering(&self, namespace: &str) -> bool {
        self.orders_of(namespace) > 0
    }

    /// The checks whose time has come, those that have waited longest first.
    pub fn due<T>(&self, checks: BTreeMap<Check, T>, now: i64) -> Vec<(Check, T)> {
        let time = |check: &Check| self.next_checks.get(check).copied().unwrap_or(0);
        let mut due: Vec<_> = checks.into_iter().filter(|(check, _)| time(check) <= now).collect();
        due.sort_by_key(|(check, _)| time(check));
        due
    }

    /// Does nothing if there is no room now. An order gives its `namespace`.
    pub fn start(
        &mut self,
        entries: Vec<String>,
        namespace: Option<String>,
        work: impl Future<Output = ()> + Send + 'static,
    ) {
        self.spawn(Running { entries, namespace }, async { (work.await, None).1 });
    }

    pub fn start_check(
        &mut self,
        check: Check,
        entries: Vec<String>,
        work: impl Future<Output = i64> + Send + 'static,
    ) {
        self.spawn(Running { entries, namespace: None }, async { Some((check, work.await)) });
    }

    fn spawn(&mut self, new: Running, work: impl Future<Output = Option<(Check, i64)>> + Send + 'static) {
        let others = || self.running.iter().map(|(_, running)| running);
        let has_room = others().filter(|other| other.namespace.is_some() == new.namespace.is_some()).count()
            < MAX_AT_ONCE
            && new.namespace.as_ref().is_none_or(|namespace| self.orders_of(namespace) < MAX_FOR_A_NAMESPACE);
        if has_room && !others().any(|other| other.entries.iter().any(|entry| new.entries.contains(entry))) {
            let task = self.set.spawn(async { (work.await, tokio::time::sleep(LINGER).await).0 });
            self.running.push((task.id(), new));
        }
    }
}
