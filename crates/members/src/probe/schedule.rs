//! Starts each probe when it is due. A monitor has no task between its probes, since there may be 200,000.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use tokio::sync::{Notify, Semaphore};
use tokio::time::{Instant, timeout_at};

use super::monitor::Monitor;
use super::{MAX_PROBES_AT_ONCE, locked};

/// Probes that are due within this many milliseconds start together, which saves the thread most of its wake-ups.
const GRAIN: u64 = 10;

/// Milliseconds since the schedule began.
pub(super) type Due = u64;

#[derive(Debug)]
pub(super) struct Schedule {
    began: Instant,
    /// The monitor's address in memory tells entries of one time apart.
    queue: Mutex<BTreeMap<(Due, usize), Weak<Monitor>>>,
    has_new_first: Notify,
    pub permits: Arc<Semaphore>,
}

impl Schedule {
    pub fn new() -> Self {
        let permits = Arc::new(Semaphore::new(MAX_PROBES_AT_ONCE));
        Self { began: Instant::now(), queue: Mutex::default(), has_new_first: Notify::new(), permits }
    }

    pub fn add(&self, monitor: &Arc<Monitor>, at: Instant) -> Due {
        let due = at.duration_since(self.began).as_millis() as u64 / GRAIN * GRAIN;
        let mut queue = locked(&self.queue);
        if queue.first_key_value().is_none_or(|((first, _), _)| due < *first) {
            self.has_new_first.notify_one();
        }
        queue.insert((due, Arc::as_ptr(monitor).addr()), Arc::downgrade(monitor));
        due
    }

    /// Returns false if the probe has begun already.
    pub fn remove(&self, monitor: &Monitor, due: Due) -> bool {
        locked(&self.queue).remove(&(due, std::ptr::from_ref(monitor).addr())).is_some()
    }

    pub async fn run(self: Arc<Self>) {
        while let Ok(permit) = Arc::clone(&self.permits).acquire_owned().await {
            let monitor = self.next_due().await;
            tokio::spawn(async move { (Monitor::probe(monitor).await, drop(permit)) });
        }
    }

    async fn next_due(&self) -> Weak<Monitor> {
        loop {
            let first = match locked(&self.queue).first_entry() {
                Some(first) if first.key().0 <= self.began.elapsed().as_millis() as u64 => return first.remove(),
                first => first.map(|first| self.began + Duration::from_millis(first.key().0)),
            };
            match first {
                Some(first) => drop(timeout_at(first, self.has_new_first.notified()).await),
                None => self.has_new_first.notified().await,
            }
        }
    }
}
