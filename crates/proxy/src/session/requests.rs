//! The part of a session that only an HTTP connection has.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::atomic::AtomicU64;
use std::task::Waker;
use std::time::Duration;

use loadline_members::Moment;
use slab::Slab;

use super::add;
use crate::budget::ConnectionBudget;
use crate::http::{FrontEndKind, Places, Pool};
use crate::listener::{LATENCY_BOUNDS, Listener, latency_bucket};

pub(crate) struct Requests {
    pub in_flight: Cell<u32>,
    /// The requests that wait for a member, each with the time at which the sweep must wake it. The server timeout
    /// governs them, so the connection is not idle meanwhile.
    pub waiting: RefCell<Slab<(Moment, Option<Waker>)>>,
    /// The last request has a body that may not have been read to its end.
    pub may_be_uploading: Cell<bool>,
    /// A guard has refused that request, and the client may send all of its body before it reads the answer.
    pub has_refused_upload: Cell<bool>,
    /// A request that has switched protocols counts towards its client's limits until the connection ends.
    pub upgrade_places: Cell<Option<Box<Places>>>,
    /// Connections to members that carry this client's PROXY header or login. They end with the client's connection.
    pub private_pool: Rc<Pool>,
    must_finish: Cell<bool>,
    task: Waker,
    // These counts have not been added to the listener's yet, which other workers share.
    responses: [Cell<u32>; 5],
    latencies: [Cell<u32>; LATENCY_BOUNDS.len() + 1],
    by_front_end: [Cell<u32>; FrontEndKind::ALL.len()],
    waited: Cell<u64>,
}

impl Requests {
    /// `task` wakes the task that serves the connection.
    pub fn new(budget: &ConnectionBudget, task: Waker) -> Self {
        Self {
            in_flight: Cell::new(0),
            waiting: RefCell::default(),
            may_be_uploading: Cell::new(false),
            has_refused_upload: Cell::new(false),
            upgrade_places: Cell::new(None),
            private_pool: Rc::new(Pool::new(budget)),
            must_finish: Cell::new(false),
            task,
            responses: Default::default(),
            latencies: Default::default(),
            by_front_end: Default::default(),
            waited: Cell::new(0),
        }
    }

    /// Whether the connection is to take no further request, and to close when its last one is done.
    pub fn must_finish(&self) -> bool {
        self.must_finish.get()
    }

    pub(super) fn finish(&self) {
        if !self.must_finish.replace(true) {
            self.task.wake_by_ref();
        }
    }

    pub fn count(&self, front_end: FrontEndKind, status: u16, took: Duration) {
        let micros = took.as_micros() as u64;
        let bucket = latency_bucket(micros);
        let class = self.responses.get(usize::from(status / 100) - 1);
        let counts = class.into_iter().chain([&self.latencies[bucket], &self.by_front_end[front_end as usize]]);
        counts.for_each(|count| count.set(count.get() + 1));
        self.waited.set(self.waited.get() + micros);
    }

    pub(super) fn report_counts(&self, Listener { counters, requests_by_front_end, .. }: &Listener) {
        let report = |local: &[Cell<u32>], shared: &[AtomicU64]| {
            local.iter().zip(shared).for_each(|(local, shared)| add(local.take().into(), shared));
        };
        report(&self.by_front_end, requests_by_front_end);
        report(&self.responses, &counters.responses);
        report(&self.latencies, &counters.latencies);
        add(self.waited.take(), &counters.waited);
    }

    pub(super) fn sweep(&self, now: Moment) {
        self.private_pool.sweep(now);
        self.private_pool.shrink_to_one_permit();
        let waiting = self.waiting.borrow();
        let due = waiting.iter().filter(|(_, (wake_at, _))| *wake_at <= now);
        due.flat_map(|(_, (_, waker))| waker).for_each(Waker::wake_by_ref);
    }
}
