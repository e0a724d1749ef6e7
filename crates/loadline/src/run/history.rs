//! Keeps the last fifteen minutes of each balancer's traffic on this machine.

use std::collections::{BTreeMap, VecDeque};

use loadline_model::ObjectRef;

use super::data_plane::DataPlane;
use super::listener_view::figures;
use crate::admin::view::{History, Traffic};

/// Reading the kernel's counters takes system calls, so more balancers than this are spread over several ticks.
const BALANCERS_A_TICK: usize = 500;

/// What was served, the errors and the bytes.
type Counts = [u64; 3];

/// The steps that have had traffic, each with its number, the oldest first.
#[derive(Default)]
struct Steps(VecDeque<(u64, Counts)>);

#[derive(Default)]
struct Track {
    totals: Counts,
    steps: Steps,
    /// The step in which the totals were last read.
    read_in: u64,
}

#[derive(Default)]
pub struct Recorder {
    /// Each owner that has had traffic, by its stored name.
    tracks: BTreeMap<ObjectRef, Track>,
    all: Steps,
    ticks: usize,
}

/// Steps are numbered by the time of day, so that those of all machines begin together.
fn step_at(unix_time: i64) -> u64 {
    unix_time.unsigned_abs() / History::STEP_SECONDS
}

impl Recorder {
    /// Call this once a second, from when the machine has its whole plan.
    pub fn tick(&mut self, data_plane: &DataPlane, unix_time: i64) {
        let turns = data_plane.balancers.len().div_ceil(BALANCERS_A_TICK).clamp(1, History::STEP_SECONDS as usize);
        for running in data_plane.balancers.values().skip(self.ticks % turns).step_by(turns) {
            let mut totals = BTreeMap::<&ObjectRef, Traffic>::new();
            for (plan, bound) in running.listeners_of(&running.spec.plan.service) {
                let in_kernel =
                    data_plane.kernel_path.kernel.as_ref().and_then(|kernel| kernel.counts(plan.socket, false));
                let traffic = figures(bound, &in_kernel.unwrap_or_default()).traffic(plan.http.is_some());
                *totals.entry(plan.guest.as_ref().unwrap_or(&running.spec.plan.service)).or_default() += traffic;
            }
            // The kernel's counters outlast a process, so what they have at first is of no known time.
            let is_baseline = self.ticks < turns;
            for (name, traffic) in totals {
                self.record(name, [traffic.served, traffic.errors, traffic.bytes], step_at(unix_time), is_baseline);
            }
        }
        self.ticks += 1;
        if self.ticks.is_multiple_of(60) {
            self.tracks.retain(|_, track| track.read_in.abs_diff(step_at(unix_time)) < History::STEPS as u64);
        }
    }

    fn record(&mut self, name: &ObjectRef, totals: Counts, step: u64, is_baseline: bool) {
        if totals == Counts::default() && !self.tracks.contains_key(name) {
            return;
        }
        let track = self.tracks.entry(name.clone()).or_default();
        let growth = std::array::from_fn(|index| totals[index].saturating_sub(track.totals[index]));
        (track.totals, track.read_in) = (totals, step);
        if growth != Counts::default() && !is_baseline {
            track.steps.add(step, growth);
            self.all.add(step, growth);
        }
    }

    /// The history of the owner with this stored name, or with `None` of all together.
    pub fn history(&self, name: Option<&ObjectRef>, unix_time: i64) -> History {
        let steps = name.map_or(Some(&self.all), |name| Some(&self.tracks.get(name)?.steps));
        steps.map(|steps| steps.until(step_at(unix_time))).unwrap_or_default()
    }
}

impl Steps {
    fn add(&mut self, step: u64, growth: Counts) {
        match self.0.back_mut().filter(|(last, _)| *last == step) {
            Some((_, counts)) => counts.iter_mut().zip(growth).for_each(|(count, more)| *count += more),
            None => self.0.push_back((step, growth)),
        }
        self.0.drain(..self.0.len().saturating_sub(History::STEPS));
    }

    fn until(&self, now: u64) -> History {
        let mut history = History::default();
        for (step, counts) in &self.0 {
            let Some(age) = now.checked_sub(*step).filter(|age| *age < History::STEPS as u64) else { continue };
            for (list, count) in [&mut history.served, &mut history.errors, &mut history.bytes].into_iter().zip(counts)
            {
                list.resize(History::STEPS, 0);
                list[History::STEPS - 1 - age as usize] += count;
            }
        }
        history
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn traffic_is_kept_in_its_step_for_fifteen_minutes() {
        let (mut recorder, web) = (Recorder::default(), ObjectRef::new("shop", "web"));
        recorder.record(&web, [500, 0, 0], 100, true);
        recorder.record(&web, [503, 0, 0], 100, false);
        recorder.record(&web, [504, 0, 0], 100, false);
        recorder.record(&web, [509, 0, 0], 102, false);
        let served = |unix_time| recorder.history(Some(&web), unix_time).served;
        assert_eq!((served(1029).len(), &served(1029)[86..]), (90, &[0, 4, 0, 5][..]));
        assert_eq!([1899, 1900, 1920].map(|time| served(time).iter().sum::<u64>()), [9, 5, 0]);
    }
}
