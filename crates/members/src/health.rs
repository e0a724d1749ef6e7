//! A member's health, as a state machine over probe results.

use std::fmt;
use std::time::Duration;

use loadline_model::Probe;

/// A member that has never passed is asked again after this, then ever less often. A pod that is a moment late
/// must not wait out a whole interval.
const FIRST_RETRY: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Health {
    /// Also that of a member with no probe.
    Up,
    /// Gets traffic only while no member is up.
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
    /// Results in a row that speak against the present health; before the first pass, the failures so far.
    streak: u32,
}

impl Tracker {
    pub fn new(health: Health) -> Self {
        Self { health, has_passed: health == Health::Up, streak: 0 }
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
            };
        } else if self.health == target {
            self.streak = 0;
        } else if self.streak + 1 >= threshold {
            (self.health, self.streak) = (target, 0);
        } else {
            self.streak += 1;
        }
    }

    /// How long after the start of the last probe the next is due.
    pub fn pause(&self, probe: &Probe) -> Duration {
        let interval = probe.interval.into();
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
        interval: Seconds(10),
        timeout: Seconds(1),
        healthy_threshold: 2,
        unhealthy_threshold: 3,
    };

    /// `+` passes and `-` fails; gives `U` or `D` after each.
    fn run(results: &str) -> String {
        let mut tracker = Tracker::new(Health::Unprobed);
        let step = |result| {
            tracker.record(result == '+', &PROBE);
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
