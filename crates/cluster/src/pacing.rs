//! When a Service may have its next job: at once, unless its writes keep failing or another controller keeps
//! overwriting them.

use std::collections::BTreeMap;
use std::time::Duration;

use loadline_model::{Ingress, ObjectRef, Service, ServiceStatus};
use tokio::time::Instant;

/// Most failures are a conflict with an edit that the watch is about to deliver.
const FIRST_RETRY: Duration = Duration::from_millis(20);
const MAX_RETRY: Duration = Duration::from_secs(30);
/// How many overwrites by another controller are corrected at once, before the pauses begin.
const TOLERATED_OVERWRITES: u32 = 2;
const FIRST_OVERWRITE_PAUSE: Duration = Duration::from_secs(5);
const MAX_OVERWRITE_PAUSE: Duration = Duration::from_secs(300);

#[derive(Default)]
pub(super) struct Pacing {
    histories: BTreeMap<ObjectRef, History>,
    /// When each pause ends, with the Service as it was then, without its status.
    pauses: BTreeMap<ObjectRef, (Instant, Option<Service>)>,
}

#[derive(Default)]
struct History {
    failures: u32,
    /// The addresses last written, and when.
    published: Option<(Vec<Ingress>, Instant)>,
    overwrites: u32,
}

/// What a job set out to do.
pub(super) struct Attempt {
    pub name: ObjectRef,
    pub service: Option<Service>,
    /// The addresses that the job writes, if they differ from the status that it found.
    pub publishes: Option<Vec<Ingress>>,
}

fn without_status(service: &Service) -> Service {
    Service { status: ServiceStatus::default(), ..service.clone() }
}

impl Pacing {
    /// Whether another controller has overwritten `ingress` too often already.
    pub fn is_contested(&self, name: &ObjectRef, ingress: &[Ingress]) -> bool {
        self.histories
            .get(name)
            .is_some_and(|history| history.repeats(ingress) && history.overwrites >= TOLERATED_OVERWRITES)
    }

    /// Records the end of a job. [`resumed`](Self::resumed) returns the Service when its pause, if any, is over.
    pub fn ended(&mut self, attempt: Attempt, succeeded: bool) {
        let history = self.histories.entry(attempt.name.clone()).or_default();
        history.failures = if succeeded { 0 } else { history.failures + 1 };
        let mut pause = doubling(FIRST_RETRY, history.failures, MAX_RETRY);
        if let Some(ingress) = attempt.publishes.filter(|_| succeeded) {
            history.overwrites = if history.repeats(&ingress) { history.overwrites + 1 } else { 0 };
            history.published = Some((ingress, Instant::now()));
            pause = doubling(
                FIRST_OVERWRITE_PAUSE,
                history.overwrites.saturating_sub(TOLERATED_OVERWRITES),
                MAX_OVERWRITE_PAUSE,
            );
        }
        if succeeded && attempt.service.as_ref().is_none_or(|service| service.deleting || !service.is_load_balancer) {
            self.histories.remove(&attempt.name);
        }
        self.pauses.insert(attempt.name, (Instant::now() + pause, attempt.service.as_ref().map(without_status)));
    }

    /// Ends the Service's pause if anything but its status has changed.
    pub fn edited(&mut self, name: &ObjectRef, service: Option<&Service>) {
        if let Some((until, _)) = self.pauses.get_mut(name).filter(|(_, former)| *former != service.map(without_status))
        {
            *until = Instant::now();
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.pauses.values().map(|(until, _)| *until).min()
    }

    pub fn resumed(&mut self) -> Vec<ObjectRef> {
        let now = Instant::now();
        self.pauses.extract_if(.., |_, (until, _)| *until <= now).map(|(name, _)| name).collect()
    }
}

impl History {
    fn repeats(&self, ingress: &[Ingress]) -> bool {
        self.published
            .as_ref()
            .is_some_and(|(published, at)| published == ingress && at.elapsed() < 2 * MAX_OVERWRITE_PAUSE)
    }
}

/// Zero if `times` is 0, `first` if it is 1, and twice as long for each further time, up to `longest`.
pub(super) fn doubling(first: Duration, times: u32, longest: Duration) -> Duration {
    times.checked_sub(1).map_or(Duration::ZERO, |doublings| longest.min(first * (1 << doublings.min(16))))
}
