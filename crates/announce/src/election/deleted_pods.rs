//! The pods whose deletion has just begun. A pod's own machine learns of that first, and tells the others.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::IpAddr;
use std::time::{Duration, Instant};

use loadline_model::hash_ip;

use super::message::DELETED_PODS_A_BEAT;

/// How long a machine repeats the news, since a heartbeat may be lost.
const TOLD_FOR: Duration = Duration::from_secs(1);
/// By this time after the last telling, the pod's EndpointSlice says the same.
const KNOWN_FOR: Duration = Duration::from_secs(4);

/// The addresses of the pods whose deletion began in the last few seconds.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeletedPods(BTreeSet<u32>);

impl DeletedPods {
    pub fn contains(&self, ip: IpAddr) -> bool {
        self.0.contains(&mark(ip))
    }
}

fn mark(ip: IpAddr) -> u32 {
    hash_ip(ip) as u32
}

#[derive(Debug, Default)]
pub(super) struct Deletions {
    /// Each pod with the time at which it is forgotten.
    known: BTreeMap<u32, Instant>,
    /// This machine's pods with the end of their telling, the newest first.
    own: VecDeque<(u32, Instant)>,
    has_changed: bool,
}

impl Deletions {
    pub fn add_own(&mut self, ip: IpAddr, now: Instant) {
        self.own.push_front((mark(ip), now + TOLD_FOR));
        self.own.truncate(DELETED_PODS_A_BEAT);
        self.hear(&[mark(ip)], now);
    }

    pub fn hear(&mut self, pods: &[u32], now: Instant) {
        pods.iter().for_each(|pod| self.has_changed |= self.known.insert(*pod, now + KNOWN_FOR).is_none());
    }

    pub fn to_tell(&self) -> Vec<u32> {
        self.own.iter().map(|(pod, _)| *pod).collect()
    }

    /// Returns all the pods, if they have changed since the last call.
    pub fn poll(&mut self, now: Instant) -> Option<DeletedPods> {
        self.own.retain(|(_, until)| now < *until);
        self.has_changed |= self.known.extract_if(.., |_, until| *until <= now).count() > 0;
        std::mem::take(&mut self.has_changed).then(|| DeletedPods(self.known.keys().copied().collect()))
    }
}
