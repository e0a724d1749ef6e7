//! What a machine tells the others of the members that it probes for them.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

/// The members that a machine finds down, each as a hash of its address and its probe.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ProbeReport {
    pub down: BTreeSet<u32>,
    /// More members are down than a report can list.
    pub is_partial: bool,
}

/// The report of each live machine that shares its probes, by name.
pub type ProbeReports = BTreeMap<String, ProbeReport>;

impl ProbeReport {
    /// This many fit in one heartbeat.
    const MAX_LISTED: usize = 128;

    pub fn of(down: impl IntoIterator<Item = u32>) -> Self {
        let mut down = down.into_iter();
        Self { down: down.by_ref().take(Self::MAX_LISTED).collect(), is_partial: down.next().is_some() }
    }
}
