//! Counts of traffic, which add up over listeners and over machines.

use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

/// A listener's counts, since it was opened.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Figures {
    pub open: u64,
    pub accepted: u64,
    pub refused_by_access: u64,
    pub refused_for_no_member: u64,
    /// TLS clients whose server name no listener or route of a Gateway serves.
    pub refused_for_unknown_name: u64,
    pub refused_at_limit: u64,
    pub failed_handshakes: u64,
    /// Response counts by the first digit of the status, from 1 to 5.
    pub responses: [u64; 5],
    /// Response counts by the time until they began. The buckets are not cumulative, and end at 1, 5, 10, 25, 100, 250,
    /// 1000, 2500 and 10000 ms. The last bucket holds the rest.
    pub latencies: [u64; 10],
    pub latency_sum_seconds: f64,
    pub bytes_from_clients: u64,
    pub bytes_to_clients: u64,
}

/// What the figures come to, whatever the protocol is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Traffic {
    pub open: u64,
    /// Responses below 500 on HTTP listeners, plus connections that have reached a member on the others.
    pub served: u64,
    /// 5xx responses, refusals for lack of a member, for a name or at a limit, and failed handshakes.
    pub errors: u64,
    /// Clients that an access rule has barred.
    pub refused: u64,
    pub bytes: u64,
}

/// The traffic of the last fifteen minutes, in steps of [`History::STEP_SECONDS`]. The last step is still under way.
/// The lists are empty if there was none.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct History {
    pub served: Vec<u64>,
    pub errors: Vec<u64>,
    pub bytes: Vec<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct MemberFigures {
    pub open: u64,
    pub opened: u64,
    /// How many of those could not connect.
    pub failures: u64,
}

fn add_each(sums: &mut [u64], counts: &[u64]) {
    sums.iter_mut().zip(counts).for_each(|(sum, count)| *sum += count);
}

impl Figures {
    pub fn traffic(&self, is_http: bool) -> Traffic {
        let (served, unserved) = match is_http {
            true => (self.responses[..4].iter().sum(), self.responses[4]),
            false => {
                let failed = self.refused_for_no_member + self.refused_for_unknown_name + self.failed_handshakes;
                (self.accepted.saturating_sub(failed), self.refused_for_no_member)
            }
        };
        Traffic {
            open: self.open,
            served,
            errors: unserved + self.refused_for_unknown_name + self.refused_at_limit + self.failed_handshakes,
            refused: self.refused_by_access,
            bytes: self.bytes_from_clients + self.bytes_to_clients,
        }
    }
}

impl AddAssign for Figures {
    fn add_assign(&mut self, other: Self) {
        self.open += other.open;
        self.accepted += other.accepted;
        self.refused_by_access += other.refused_by_access;
        self.refused_for_no_member += other.refused_for_no_member;
        self.refused_for_unknown_name += other.refused_for_unknown_name;
        self.refused_at_limit += other.refused_at_limit;
        self.failed_handshakes += other.failed_handshakes;
        add_each(&mut self.responses, &other.responses);
        add_each(&mut self.latencies, &other.latencies);
        self.latency_sum_seconds += other.latency_sum_seconds;
        self.bytes_from_clients += other.bytes_from_clients;
        self.bytes_to_clients += other.bytes_to_clients;
    }
}

impl AddAssign for Traffic {
    fn add_assign(&mut self, other: Self) {
        self.open += other.open;
        self.served += other.served;
        self.errors += other.errors;
        self.refused += other.refused;
        self.bytes += other.bytes;
    }
}

impl std::iter::Sum for Traffic {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        let mut sum = Self::default();
        parts.for_each(|part| sum += part);
        sum
    }
}

impl AddAssign for MemberFigures {
    fn add_assign(&mut self, other: Self) {
        self.open += other.open;
        self.opened += other.opened;
        self.failures += other.failures;
    }
}

impl MemberFigures {
    pub fn served(&self) -> u64 {
        self.opened.saturating_sub(self.failures)
    }
}

impl History {
    pub const STEP_SECONDS: u64 = 10;
    pub const STEPS: usize = 90;

    pub fn is_empty(&self) -> bool {
        self.served.is_empty()
    }
}

impl AddAssign<&Self> for History {
    fn add_assign(&mut self, other: &Self) {
        let pairs =
            [(&mut self.served, &other.served), (&mut self.errors, &other.errors), (&mut self.bytes, &other.bytes)];
        for (sums, counts) in pairs.into_iter().filter(|_| !other.is_empty()) {
            sums.resize(Self::STEPS, 0);
            add_each(sums, counts);
        }
    }
}
