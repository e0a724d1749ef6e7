//! One target's health, and when it is probed next.

use std::sync::atomic::{AtomicU8, AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use loadline_model::{Check, PassiveAction, hash_socket};
use tokio::time::Instant;

use super::check::{self, Outcome};
use super::fleet::{Duty, MachineId};
use super::schedule::Due;
use super::{LastProbe, Shared, Target, locked};
use crate::clock::{Moment, SharedMoment};
use crate::health::{Health, Tracker};

/// Probes one target for as long as any member refers to it.
#[derive(Debug)]
pub(crate) struct Monitor {
    pub(super) target: Arc<Target>,
    /// A copy of the tracker's health, which workers read without a lock.
    health: AtomicU8,
    passed_at: SharedMoment,
    state: Mutex<State>,
    /// The number of consecutive errors in real traffic.
    errors: AtomicU32,
    shared: Arc<Shared>,
}

#[derive(Debug)]
struct State {
    tracker: Tracker,
    last_probe: Option<LastProbe>,
    /// What last took the member down.
    down_because: Option<Box<str>>,
    next: Next,
    node: Option<MachineId>,
    duty: Duty,
    /// What another machine has just found. If the next probe agrees, that one probe is enough.
    news: Option<Health>,
    /// Until then this machine probes, whatever its duty is.
    needed_until: Moment,
    is_reported: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Next {
    /// No probe is due: other machines probe the member, or only real traffic judges it.
    Rest,
    At(Due),
    /// The probe that is under way began too early to count, so another follows it at once.
    Again,
}

impl State {
    fn may_rest(&self) -> bool {
        self.duty.agrees_with(self.tracker.health()) && self.tracker.is_settled() && self.needed_until <= Moment::now()
    }
}

impl Monitor {
    pub(super) fn start(target: Arc<Target>, health: Health, shared: &Arc<Shared>) -> Arc<Self> {
        let state = State {
            tracker: Tracker::new(health),
            last_probe: None,
            down_because: None,
            next: Next::Rest,
            node: None,
            duty: Duty::Alone,
            news: None,
            needed_until: Moment::ZERO,
            is_reported: false,
        };
        let monitor = Arc::new(Self {
            target,
            health: AtomicU8::new(health as u8),
            passed_at: SharedMoment::new(Moment::ZERO),
            state: Mutex::new(state),
            errors: AtomicU32::new(0),
            shared: Arc::clone(shared),
        });
        if !monitor.is_on_trial() {
            monitor.probe_now(&mut locked(&monitor.state));
        }
        monitor
    }

    fn is_on_trial(&self) -> bool {
        self.target.probe.check == Check::Trial
    }

    pub fn health(&self) -> Health {
        [Health::Up, Health::Unprobed, Health::Down][usize::from(self.health.load(Relaxed))]
    }

    /// Whether a probe that began after `moment` has passed.
    pub fn passed_since(&self, moment: Moment) -> bool {
        self.passed_at.get() > moment
    }

    pub fn last_probe(&self) -> Option<LastProbe> {
        let (state, fleet) = (locked(&self.state), self.shared.fleet.load());
        let mut probe = state.last_probe.clone()?;
        let is_left_to_others = state.next == Next::Rest && matches!(state.duty, Duty::Follows(_));
        if let Some([own, other]) = fleet.names_of_probers(state.node).filter(|_| is_left_to_others) {
            probe.detail = format!("{}, as {own} and {other} have found since", probe.detail);
        }
        Some(probe)
    }

    pub fn why_down(&self) -> String {
        let state = locked(&self.state);
        let failed = state.last_probe.as_ref().filter(|probe| !probe.passed).map(|probe| probe.detail.as_str());
        failed.or(state.down_because.as_deref()).unwrap_or("it was down before its probe changed").into()
    }

    /// Records a result of real traffic, and returns whether passive checks are on.
    pub fn observe(self: &Arc<Self>, is_good: bool) -> bool {
        let Some(passive) = self.target.passive else { return false };
        if is_good {
            // Most traffic is good, and a read leaves the cache line shared.
            if self.errors.load(Relaxed) > 0 {
                self.errors.store(0, Relaxed);
            }
        } else if self.errors.fetch_add(1, Relaxed) + 1 >= passive.error_limit {
            self.errors.store(0, Relaxed);
            self.doubt(passive.action, &format!("{} errors in a row in real traffic", passive.error_limit));
        }
        true
    }

    pub(super) fn doubt(self: &Arc<Self>, action: PassiveAction, why: &str) {
        let state = &mut *locked(&self.state);
        self.update(state, why, |tracker| tracker.doubt(action, &self.target.probe));
        if !self.is_on_trial() {
            self.probe_now(state);
        } else if state.next == Next::Rest {
            self.probe_at(state, Instant::now() + self.target.probe.interval.into());
        }
    }

    /// Has this machine probe the member until then, even if other machines do.
    pub fn keep_probing(self: &Arc<Self>, until: Moment) {
        let state = &mut *locked(&self.state);
        state.needed_until = state.needed_until.max(until);
        if state.next == Next::Rest && !self.is_on_trial() {
            self.probe_now(state);
        }
    }

    pub(super) fn set_node(self: &Arc<Self>, node: MachineId) {
        if locked(&self.state).node.replace(node) != Some(node) {
            self.follow_fleet();
        }
    }

    pub(super) fn follow_fleet(self: &Arc<Self>) {
        let state = &mut *locked(&self.state);
        let duty = self.shared.fleet.load().duty(state.node.filter(|_| !self.is_on_trial()), self.target.id);
        let former = std::mem::replace(&mut state.duty, duty);
        if former == duty {
            return;
        }
        self.report(state);
        state.news = duty.news_since(former).filter(|health| *health != state.tracker.health());
        if state.news.is_some() || (state.next == Next::Rest && !state.may_rest()) {
            self.probe_now(state);
        } else if let Next::At(due) = state.next
            && state.last_probe.is_some()
            && state.may_rest()
            && self.shared.schedule.remove(self, due)
        {
            state.next = Next::Rest;
        }
    }

    fn probe_at(self: &Arc<Self>, state: &mut State, at: Instant) {
        state.next = Next::At(self.shared.schedule.add(self, at));
    }

    fn probe_now(self: &Arc<Self>, state: &mut State) {
        match state.next {
            Next::At(due) if !self.shared.schedule.remove(self, due) => state.next = Next::Again,
            Next::At(_) | Next::Rest => self.probe_at(state, Instant::now()),
            Next::Again => {}
        }
    }

    pub(super) async fn probe(monitor: Weak<Self>) {
        let Some(target) = monitor.upgrade().map(|monitor| Arc::clone(&monitor.target)) else { return };
        let (started, at) = (Instant::now(), Moment::now());
        let outcome = check::run(&target).await;
        let Some(monitor) = monitor.upgrade() else { return };
        let state = &mut *locked(&monitor.state);
        // Members that arrive together are all probed at once the first time, and spread over the interval after it.
        let phase = if state.last_probe.is_none() { (hash_socket(target.address) % 1000 + 1) as u32 } else { 1000 };
        let has_run = !matches!(outcome, Outcome::NotRun);
        let pause = match outcome {
            Outcome::Passed(detail) => monitor.record(state, LastProbe { passed: true, detail, at }),
            Outcome::Failed(detail) => monitor.record(state, LastProbe { passed: false, detail, at }),
            Outcome::NotRun => target.probe.interval.into(),
        };
        match state.next {
            Next::Again => monitor.probe_at(state, Instant::now()),
            _ if monitor.is_on_trial() && monitor.health() == Health::Up => state.next = Next::Rest,
            _ if monitor.is_on_trial() => monitor.probe_at(state, started + pause),
            _ if has_run && state.may_rest() => state.next = Next::Rest,
            _ => monitor.probe_at(state, started + pause * phase / 1000),
        }
    }

    /// Records a probe's result, and returns the pause before the next probe.
    fn record(&self, state: &mut State, result: LastProbe) -> Duration {
        if result.passed {
            self.passed_at.set(result.at);
            self.errors.store(0, Relaxed);
        }
        let found = if result.passed { Health::Up } else { Health::Down };
        let is_confirmed = state.news == Some(found);
        if is_confirmed || state.next != Next::Again {
            state.news = None;
        }
        self.update(state, &result.detail, |tracker| match is_confirmed {
            true => tracker.confirm(result.passed),
            false => tracker.record(result.passed, &self.target.probe),
        });
        state.last_probe = Some(result);
        state.tracker.pause(&self.target.probe)
    }

    fn update(&self, state: &mut State, why: &str, change: impl FnOnce(&mut Tracker)) {
        let before = state.tracker.health();
        change(&mut state.tracker);
        let after = state.tracker.health();
        if before == after {
            return;
        }
        self.health.store(after as u8, Relaxed);
        self.shared.note_change(self.target.address.ip());
        self.report(state);
        match (before, after) {
            (Health::Down, Health::Up) => tracing::info!(member = %self.target.address, "member is up: {why}"),
            (_, Health::Down) => {
                state.down_because = Some(why.into());
                tracing::warn!(member = %self.target.address, "member is down: {why}")
            }
            _ => {}
        }
    }

    fn report(&self, state: &mut State) {
        let is_reported = state.duty == Duty::Reports && state.tracker.health() == Health::Down;
        if std::mem::replace(&mut state.is_reported, is_reported) != is_reported {
            self.shared.report(self, is_reported);
        }
    }
}

impl Drop for Monitor {
    fn drop(&mut self) {
        let State { next, is_reported, .. } = *locked(&self.state);
        if let Next::At(due) = next {
            self.shared.schedule.remove(self, due);
        }
        if is_reported {
            self.shared.report(self, false);
        }
        self.shared.forget(&self.target);
    }
}
