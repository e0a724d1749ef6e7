//! Which object the leader looks at next. Each waits its turn once, and pauses if its writes keep failing or keep
//! being undone.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use loadline_model::ResourceId;
use tokio::time::Instant;

use crate::pacing::doubling;

/// These writes have a limit apart from the jobs', so neither can hold up the other.
const MAX_AT_ONCE: usize = 16;
/// Most failures are a conflict with an edit that the watch is about to deliver.
const FIRST_RETRY: Duration = Duration::from_millis(20);
const MAX_PAUSE: Duration = Duration::from_secs(30);
/// How often one report is written with no pause, if another writer keeps undoing it.
const TOLERATED_WRITES: u32 = 3;
const FIRST_REWRITE_PAUSE: Duration = Duration::from_secs(1);
/// ingress-nginx writes once a minute, so only a longer pause slows the exchange with it.
const CONTESTED_PAUSE: Duration = Duration::from_secs(120);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Task {
    Status(ResourceId),
    /// Keeps the objects that are made for this Gateway.
    Infrastructure(ResourceId),
    /// Publishes the diagnostics of an object whose status has no conditions.
    Complaints(ResourceId),
    /// Creates the chart's GatewayClass.
    Class,
}

#[derive(Debug)]
pub(crate) enum Outcome {
    /// After a write of status, this has the object's version.
    Written(Option<u128>),
    /// The status is written, but another controller keeps overwriting it. The text says so.
    Contested(u128, String),
    /// The object had changed or gone.
    Conflict,
    Failed(String),
}

/// What has happened to a task since its report last changed.
#[derive(Clone, Default)]
pub(super) struct History {
    /// The version that has the report. It may still differ from it, since an older definition drops newer fields.
    pub written_version: Option<u128>,
    pub failure: Option<String>,
    /// How often the report has been written, however long ago.
    pub total_writes: u32,
    failures: u32,
    writes: u32,
    written_at: Option<Instant>,
}

#[derive(Default)]
pub(super) struct Schedule {
    queue: VecDeque<Task>,
    queued: BTreeSet<Task>,
    running: BTreeSet<Task>,
    pauses: BTreeMap<Task, Instant>,
    histories: BTreeMap<Task, History>,
}

impl Schedule {
    pub fn push(&mut self, task: Task) {
        if self.queued.insert(task.clone()) {
            self.queue.push_back(task);
        }
    }

    /// Forgets the task's history and its pause. If it is running, its outcome won't count.
    pub fn forget(&mut self, task: &Task) {
        self.histories.remove(task);
        self.pauses.remove(task);
    }

    /// A task that is running or paused is passed over, since it is queued again afterwards.
    pub fn pop(&mut self) -> Option<Task> {
        while self.running.len() < MAX_AT_ONCE {
            let task = self.queue.pop_front()?;
            self.queued.remove(&task);
            if !self.running.contains(&task) && !self.pauses.contains_key(&task) {
                return Some(task);
            }
        }
        None
    }

    pub fn history(&self, task: &Task) -> Option<&History> {
        self.histories.get(task)
    }

    /// Notes that the task has nothing to write.
    pub fn settled(&mut self, task: &Task) {
        if let Some(history) = self.histories.get_mut(task) {
            (history.failure, history.failures) = (None, 0);
        }
    }

    pub fn started(&mut self, task: Task) {
        self.histories.entry(task.clone()).or_default();
        self.running.insert(task);
    }

    pub fn ended(&mut self, task: Task, outcome: Outcome, now: Instant) {
        self.running.remove(&task);
        let pause = self.histories.get_mut(&task).map_or(Duration::ZERO, |history| history.note(outcome, now));
        self.pauses.insert(task, now + pause);
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.pauses.values().min().copied()
    }

    /// Queues the tasks whose pause is over.
    pub fn resume(&mut self, now: Instant) {
        let resumed: Vec<_> = self.pauses.extract_if(.., |_, until| *until <= now).collect();
        resumed.into_iter().for_each(|(task, _)| self.push(task));
    }

    pub fn failures(&self) -> impl Iterator<Item = &String> {
        self.histories.values().filter_map(|history| history.failure.as_ref())
    }

    /// Forgets everything but the writes that are under way.
    pub fn clear(&mut self) {
        *self = Self { running: std::mem::take(&mut self.running), ..Self::default() };
    }
}

impl History {
    /// Returns the pause before the next write.
    fn note(&mut self, outcome: Outcome, now: Instant) -> Duration {
        match outcome {
            Outcome::Written(version) => {
                let is_recent = self.written_at.is_some_and(|at| now - at < 2 * MAX_PAUSE);
                let writes = if is_recent { self.writes + 1 } else { 1 };
                let total_writes = self.total_writes.saturating_add(1);
                *self =
                    Self { written_version: version, writes, total_writes, written_at: Some(now), ..Self::default() };
                return doubling(FIRST_REWRITE_PAUSE, writes.saturating_sub(TOLERATED_WRITES), MAX_PAUSE);
            }
            Outcome::Contested(version, why) => {
                self.note(Outcome::Written(Some(version)), now);
                self.failure = Some(why);
                return CONTESTED_PAUSE;
            }
            Outcome::Conflict => {}
            Outcome::Failed(why) => self.failure = Some(why),
        }
        self.failures += 1;
        doubling(FIRST_RETRY, self.failures, MAX_PAUSE)
    }
}

#[cfg(test)]
mod tests {
    use loadline_model::ObjectRef;
    use loadline_model::ResourceKind;

    use super::*;

    fn route(index: usize) -> Task {
        Task::Status(ResourceId::new(ResourceKind::HttpRoute, ObjectRef::new("shop", index.to_string())))
    }

    /// The pauses, in milliseconds, after each of six tries that end alike.
    fn pauses(outcome: fn() -> Outcome) -> [u128; 6] {
        let (mut schedule, mut now) = (Schedule::default(), Instant::now());
        schedule.push(route(0));
        [(); 6].map(|()| {
            let task = schedule.pop().unwrap();
            schedule.started(task.clone());
            schedule.ended(task.clone(), outcome(), now);
            schedule.push(task);
            assert_eq!(schedule.pop(), None);
            let ended = std::mem::replace(&mut now, schedule.deadline().unwrap());
            schedule.resume(now);
            (now - ended).as_millis()
        })
    }

    #[test]
    fn a_write_that_keeps_failing_or_being_undone_pauses_ever_longer() {
        assert_eq!(pauses(|| Outcome::Conflict), [20, 40, 80, 160, 320, 640]);
        assert_eq!(pauses(|| Outcome::Written(None)), [0, 0, 0, 1000, 2000, 4000]);
        assert_eq!(pauses(|| Outcome::Contested(1, String::new())), [120_000; 6]);
    }

    #[test]
    fn only_so_many_writes_run_at_once_and_each_object_waits_its_turn() {
        let mut schedule = Schedule::default();
        (0..20).chain(0..20).for_each(|index| schedule.push(route(index)));
        while let Some(task) = schedule.pop() {
            schedule.started(task);
        }
        assert_eq!(schedule.running.len(), MAX_AT_ONCE);
        let now = Instant::now();
        schedule.ended(route(0), Outcome::Written(None), now);
        schedule.resume(now);
        assert_eq!(std::iter::from_fn(|| schedule.pop()).collect::<Vec<_>>(), [16, 17, 18, 19, 0].map(route));
    }

    #[test]
    fn the_write_of_an_older_report_does_not_count_for_a_newer_one() {
        let (mut schedule, now) = (Schedule::default(), Instant::now());
        schedule.started(route(0));
        schedule.forget(&route(0));
        schedule.ended(route(0), Outcome::Written(Some(7)), now);
        schedule.resume(now);
        assert!(schedule.history(&route(0)).is_none() && schedule.pop() == Some(route(0)));
    }
}
