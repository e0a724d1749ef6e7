//! Which machines probe a member, so that its probes don't grow with the fleet.
//!
//! The machines that share their probes form a ring, in the order of their hashes. A member's own machine and the next
//! one probe it, and report if it is down. Any other machine stops probing it while its own last result agrees with both
//! reports. So every change of health on a machine follows from that machine's own probe.

use std::collections::{BTreeMap, BTreeSet};

use loadline_model::{ProbeReport, ProbeReports, hash_bytes};

use crate::health::Health;

/// Up to this many machines, sharing would save too little.
const SMALL_FLEET: usize = 3;

pub(super) type MachineId = u64;

pub(super) fn machine_id(name: &str) -> MachineId {
    hash_bytes(name.as_bytes())
}

/// What this machine does for one member.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Duty {
    /// It probes for itself.
    #[default]
    Alone,
    /// It probes for all machines.
    Reports,
    /// Two other machines probe, of which this many report the member down.
    Follows(u8),
}

impl Duty {
    pub fn agrees_with(self, health: Health) -> bool {
        matches!((self, health), (Self::Follows(0), Health::Up) | (Self::Follows(2), Health::Down))
    }

    /// The health that another machine has just found, after as many probes as the threshold asks for.
    pub fn news_since(self, former: Self) -> Option<Health> {
        let (Self::Follows(former), Self::Follows(now)) = (former, self) else { return None };
        (now != former).then_some(if now > former { Health::Down } else { Health::Up })
    }
}

#[derive(Debug, Default)]
pub(super) struct Fleet {
    own: MachineId,
    /// This is empty in a small fleet.
    machines: BTreeMap<MachineId, (String, ProbeReport)>,
}

impl Fleet {
    pub fn new(own: &str, others: &ProbeReports) -> Self {
        let all = others.clone().into_iter().chain([(own.into(), ProbeReport::default())]);
        let shared = all.filter(|_| others.len() >= SMALL_FLEET);
        Self { own: machine_id(own), machines: shared.map(|machine| (machine_id(&machine.0), machine)).collect() }
    }

    pub fn is_sharing(&self) -> bool {
        !self.machines.is_empty()
    }

    fn probers(&self, node: Option<MachineId>) -> Option<[(&MachineId, &(String, ProbeReport)); 2]> {
        let node = node?;
        let mut ring = self.machines.range(node..).chain(&self.machines);
        Some([ring.next().filter(|(first, _)| **first == node)?, ring.next()?])
    }

    pub fn duty(&self, node: Option<MachineId>, member: u32) -> Duty {
        match self.probers(node) {
            Some(probers) if probers.iter().any(|(id, _)| **id == self.own) => Duty::Reports,
            Some(probers) if probers.iter().all(|(_, (_, report))| !report.is_partial) => {
                Duty::Follows(probers.iter().filter(|(_, (_, report))| report.down.contains(&member)).count() as u8)
            }
            _ => Duty::Alone,
        }
    }

    pub fn names_of_probers(&self, node: Option<MachineId>) -> Option<[&str; 2]> {
        Some(self.probers(node)?.map(|(_, (name, _))| name.as_str()))
    }

    /// The members for which this machine's duty may have changed; `None` if it may have for any.
    pub fn changes_since(&self, former: &Self) -> Option<BTreeSet<u32>> {
        let mut changes = BTreeSet::new();
        self.machines.keys().eq(former.machines.keys()).then_some(())?;
        for ((_, report), (_, former)) in self.machines.values().zip(former.machines.values()) {
            (report.is_partial == former.is_partial).then_some(())?;
            changes.extend(report.down.symmetric_difference(&former.down));
        }
        Some(changes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The duties of a fleet's machines for member 7 of machine m0, when each of them reports these members.
    fn duties(machines: usize, down: impl Iterator<Item = u32> + Clone) -> Vec<Duty> {
        let names = || (0..machines).map(|number| format!("m{number}"));
        let duty = |own: String| {
            let others = names().filter(|name| *name != own).map(|name| (name, ProbeReport::of(down.clone())));
            Fleet::new(&own, &others.collect()).duty(Some(machine_id("m0")), 7)
        };
        names().map(duty).collect()
    }

    #[test]
    fn a_members_own_machine_and_one_other_probe_it_however_many_there_are() {
        for machines in [4, 50] {
            let duties = duties(machines, 0..0);
            let count = |wanted| duties.iter().filter(|duty| **duty == wanted).count();
            assert_eq!((duties[0], count(Duty::Reports), count(Duty::Follows(0))), (Duty::Reports, 2, machines - 2));
        }
        assert!(duties(4, 7..8).contains(&Duty::Follows(2)));
    }

    #[test]
    fn all_probe_in_a_small_fleet_and_where_a_report_or_a_machine_is_lacking() {
        assert_eq!(duties(3, 0..0), [Duty::Alone; 3]);
        assert!(duties(5, 100..300).iter().all(|duty| matches!(duty, Duty::Alone | Duty::Reports)));
        let others = ["a", "b", "c"].map(|name| (name.into(), ProbeReport::default()));
        let fleet = Fleet::new("d", &others.into());
        assert_eq!([fleet.duty(None, 7), fleet.duty(Some(machine_id("gone")), 7)], [Duty::Alone; 2]);
    }
}
