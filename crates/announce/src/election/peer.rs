//! What this machine knows about one other machine.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use loadline_model::{AddressFilter, ProbeReport, hash_bytes, hash_ip};

use super::message::{Message, Probing, Stamp};
use super::neighbours::Contact;

const VOUCHED_FOR: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub(super) struct Peer {
    pub address: SocketAddr,
    pub hash: u64,
    /// True if the peer is in the roster, and not known only by its packets.
    pub listed: bool,
    /// When the peer counts as dead, unless a valid message arrives first.
    pub due: Instant,
    pub contact: Contact,
    /// The peer's latest stamp, which this machine echoes.
    pub stamp: Option<Stamp>,
    /// `None` unless the peer is alive.
    pub live: Option<LiveState>,
    pub wants_pages: bool,
    /// Whether the peer last said that it accepts direct traffic; `None` until it has been heard. The value is kept
    /// when the peer's process stops, since its kernel path keeps forwarding.
    pub takes_direct: Option<bool>,
}

#[derive(Debug)]
pub(super) struct LiveState {
    run: u64,
    sequence: u64,
    /// The time in this machine's stamp that the peer last echoed.
    echoed: u64,
    pub standing_by: bool,
    pub held: BTreeSet<IpAddr>,
    own_digest: u64,
    stated_digest: u64,
    /// True if `held` has been complete at least once.
    pub known: bool,
    is_waking: bool,
    pub answers_path_tests: bool,
    pub kept: Option<AddressFilter>,
    pub passes_on: bool,
    /// The pods that the peer vouches for, each with when it last did.
    pub vouched: BTreeMap<u32, Instant>,
    /// `None` unless the peer shares its probes.
    pub probe_report: Option<ProbeReport>,
}

/// What a message changed.
pub(super) struct Changes {
    pub joined: bool,
    pub changed: bool,
    pub has_new_report: bool,
}

pub(super) fn digest<'a>(addresses: impl IntoIterator<Item = &'a IpAddr>) -> u64 {
    addresses.into_iter().fold(0, |digest, ip| digest ^ hash_ip(*ip))
}

impl Peer {
    pub fn new(name: &str, address: SocketAddr, listed: bool, due: Instant) -> Self {
        Self {
            address,
            hash: hash_bytes(name.as_bytes()),
            listed,
            due,
            contact: Contact::default(),
            stamp: None,
            live: None,
            wants_pages: false,
            takes_direct: None,
        }
    }

    pub fn is_silent(&self, now: Instant) -> bool {
        now >= self.due
    }

    /// Whether this peer's addresses are known, and it is not about to take any back.
    pub fn is_accounted_for(&self, now: Instant) -> bool {
        self.is_known(now) && self.live.as_ref().is_none_or(|live| !live.is_waking)
    }

    /// Whether it is known what this peer holds. A dead peer holds nothing.
    pub fn is_known(&self, now: Instant) -> bool {
        self.live.as_ref().map_or(self.is_silent(now), |live| live.known)
    }

    pub fn is_alive_in(&self, run: u64) -> bool {
        self.live.as_ref().is_some_and(|live| live.run == run)
    }

    pub fn lacks_pages(&self) -> bool {
        self.live.as_ref().is_some_and(|live| live.own_digest != live.stated_digest)
    }

    /// Applies a message that echoes this machine's stamp of `echoed` milliseconds, unless a later one has arrived.
    pub fn hear(&mut self, message: &Message, echoed: u64, now: Instant, due: Instant) -> Option<Changes> {
        let run = message.stamp.run;
        let is_later =
            |live: &LiveState| if live.run == run { message.sequence > live.sequence } else { echoed > live.echoed };
        if !self.live.as_ref().is_none_or(is_later) {
            return None;
        }
        (self.due, self.stamp) = (due, Some(message.stamp));
        self.wants_pages |= message.wants_pages;
        let has_turned = self.takes_direct.replace(message.takes_direct) != Some(message.takes_direct);
        self.live.take_if(|live| live.run != run);
        let joined = self.live.is_none();
        let live = self.live.get_or_insert_with(|| LiveState {
            run,
            sequence: 0,
            echoed: 0,
            standing_by: false,
            held: BTreeSet::new(),
            own_digest: 0,
            stated_digest: 0,
            known: false,
            is_waking: false,
            answers_path_tests: false,
            kept: None,
            passes_on: false,
            vouched: BTreeMap::new(),
            probe_report: None,
        });
        let before = (live.standing_by, live.own_digest, live.known, live.is_waking);
        (live.sequence, live.echoed) = (message.sequence, echoed);
        (live.standing_by, live.stated_digest) = (message.standing_by, message.digest);
        live.is_waking = message.is_waking;
        let former = (live.answers_path_tests, live.kept, live.passes_on);
        (live.answers_path_tests, live.kept, live.passes_on) =
            (message.answers_path_tests, message.kept, message.passes_on);
        let has_turned = has_turned || former != (live.answers_path_tests, live.kept, live.passes_on);
        live.vouched.retain(|_, at| now < *at + VOUCHED_FOR);
        live.vouched.extend(message.vouched.iter().map(|pod| (*pod, now)));
        if let Some(page) = &message.page {
            let start = page.from.map_or(std::ops::Bound::Unbounded, std::ops::Bound::Included);
            let covered = live.held.range((start, std::ops::Bound::Unbounded)).take_while(|ip| page.covers(**ip));
            let former: Vec<IpAddr> = covered.copied().collect();
            live.own_digest ^= digest(former.iter().filter(|ip| live.held.remove(ip)));
            live.own_digest ^= digest(page.held.iter().filter(|ip| live.held.insert(**ip)));
        }
        live.known |= live.own_digest == live.stated_digest;
        let report = match &message.probing {
            Probing::Unsaid => live.probe_report.as_ref(),
            Probing::Alone => None,
            Probing::Shared(report) => Some(report),
        };
        let has_new_report = report != live.probe_report.as_ref();
        if has_new_report {
            live.probe_report = report.cloned();
        }
        Some(Changes {
            joined,
            changed: joined || has_turned || before != (live.standing_by, live.own_digest, live.known, live.is_waking),
            has_new_report,
        })
    }
}
