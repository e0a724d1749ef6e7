//! A member's health, as a state machine over probe results.

use std::fmt;
use std::time::Duration;

use loadline_model::{PassiveAction, Probe};

/// A member that has never passed is probed again after this delay, with exponential backoff.
/// A pod that starts a moment late must not wait a whole interval.
const FIRST_RETRY: Duration = Duration::from_millis(100);
const WHILE_DOUBTED: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Health {
    /// The member is healthy. A member with no probe is always up.
    Up,
    /// The member has no probe result yet. It gets traffic only while no member is up.
    Unprobed,
    Down,
}

impl fmt::Display for Health {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Up => "up",
            Self::Unprobed => "unprobed",
            Self::Down => "down",
        })
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Tracker {
    health: Health,
    has_passed: bool,
    /// The number of consecutive results that contradict the current health.
    /// Before the first pass, it counts the failures so far.
    streak: u32,
    /// True after real traffic has failed. The member is then probed often, until a result confirms its health.
    is_doubted: bool,
}

impl Tracker {
    pub fn new(health: Health) -> Self {
        Self { health, has_passed: health == Health::Up, streak: 0, is_doubted: false }
    }

    pub fn health(&self) -> Health {
        self.health
    }

    pub fn record(&mut self, passed: bool, probe: &Probe) {
        let (target, threshold) =
            if passed { (Health::Up, probe.healthy_threshold) } else { (Health::Down, probe.unhealthy_threshold) };
        if !self.has_passed {
            *self = Self {
                health: target,
                has_passed: passed,
                streak: if passed { 0 } else { self.streak.saturating_add(1) },
                is_doubted: false,
            };
        } else if self.health == target {
            (self.streak, self.is_doubted) = (0, false);
        } else if self.streak + 1 >= threshold {
            (self.health, self.streak) = (target, 0);
        } else {
            self.streak += 1;
        }
    }

    /// Takes a result that other machines' probes have had often enough.
    pub fn confirm(&mut self, passed: bool) {
        let health = if passed { Health::Up } else { Health::Down };
        *self = Self { health, has_passed: self.has_passed || passed, streak: 0, is_doubted: false };
    }

    /// Whether the last result agrees with the health, and nothing has cast doubt on it since.
    pub fn is_settled(&self) -> bool {
        !self.is_doubted && (self.streak == 0 || !self.has_passed)
    }

    /// Applies `action` after too many consecutive failures of real traffic.
    pub fn doubt(&mut self, action: PassiveAction, probe: &Probe) {
        let is_on_the_brink = self.health == Health::Down || self.streak + 1 >= probe.unhealthy_threshold;
        match action {
            PassiveAction::ProbeSooner => {}
            PassiveAction::FailProbe => self.record(false, probe),
            PassiveAction::SuddenDeath if !is_on_the_brink => self.streak = probe.unhealthy_threshold - 1,
            PassiveAction::SuddenDeath | PassiveAction::MarkDown => (self.health, self.streak) = (Health::Down, 0),
        }
        self.is_doubted = true;
    }

    /// How long after the start of the last probe the next is due.
    pub fn pause(&self, probe: &Probe) -> Duration {
        let interval = if self.is_doubted { WHILE_DOUBTED } else { probe.interval.into() };
        if self.has_passed {
            interval
        } else {
            interval.min(FIRST_RETRY * (1 << self.streak.saturating_sub(1).min(16)))
        }
    }
}

#[cfg(test)]
mod tests {
    use loadline_model::{Check, Seconds};

    use super::*;

    const PROBE: Probe = Probe {
        check: Check::Tcp,
        port: None,
        asks_the_node: false,
        node_port: None,
        suits_pods: false,
        interval: Seconds(10),
        timeout: Seconds(1),
        healthy_threshold: 2,
        unhealthy_threshold: 3,
    };

    /// `+` passes, `-` fails, and `m`, `f`, `s` and `p` are the passive actions; gives `U` or `D` after each.
    fn run(results: &str) -> String {
        let mut tracker = Tracker::new(Health::Unprobed);
        let step = |result| {
            match result {
                'm' => tracker.doubt(PassiveAction::MarkDown, &PROBE),
                'f' => tracker.doubt(PassiveAction::FailProbe, &PROBE),
                's' => tracker.doubt(PassiveAction::SuddenDeath, &PROBE),
                'p' => tracker.doubt(PassiveAction::ProbeSooner, &PROBE),
                _ => tracker.record(result == '+', &PROBE),
            }
            if tracker.health() == Health::Up { 'U' } else { 'D' }
        };
        results.chars().map(step).collect()
    }

    #[test]
    fn a_new_member_is_admitted_on_its_first_pass() {
        assert_eq!(run("+"), "U");
        assert_eq!(run("---+"), "DDDU");
    }

    #[test]
    fn thresholds_count_results_in_a_row() {
        assert_eq!(run("+--+---+-++"), "UUUUUUDDDDU");
    }

    #[test]
    fn each_passive_action_does_what_haproxys_does() {
        assert_eq!(run("+m++"), "UDDU");
        assert_eq!(run("+ff+fff"), "UUUUUUD");
        assert_eq!([run("+s-"), run("+ss"), run("+s+-")], ["UUD", "UUD", "UUUU"]);
        assert_eq!(run("+ppppp"), "UUUUUU");
    }

    #[test]
    fn a_member_that_never_passed_is_retried_soon_and_then_at_the_interval() {
        let mut tracker = Tracker::new(Health::Unprobed);
        let mut fail = || {
            tracker.record(false, &PROBE);
            tracker.pause(&PROBE).as_millis()
        };
        assert_eq!([fail(), fail(), fail()], [100, 200, 400]);
        assert_eq!((0..50).map(|_| fail()).last(), Some(10_000));
    }
}
