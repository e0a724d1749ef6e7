//! Which machine holds each address: a state machine with no I/O and no clock.
//!
//! Every machine sends every other heartbeats that say what it holds. An address stays with its holder while that is
//! alive. For an address with no holder (an orphan), the machines are ranked by a hash: the
//! first takes it at once, and each later one only after a further wait, so they need not agree on which of them are
//! able to. If two machines hold one address, the hash decides which keeps it.

mod beats;
mod deleted_pods;
#[cfg(fuzzing)]
pub(crate) mod fuzz;
mod leaving;
mod message;
mod neighbours;
mod peer;
mod roster;
#[cfg(any(test, feature = "simulation"))]
pub(crate) mod simulation;

pub use deleted_pods::DeletedPods;
pub use roster::Peers;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use aws_lc_rs::hmac;
use beats::Summary;
use deleted_pods::Deletions;
use loadline_model::{Machines, OtherMachine, ProbeReport, ProbeReports, Protocol, hash_bytes, hash_ip, mix};
use message::{Message, Stamp};
use peer::Peer;
use serde::{Deserialize, Serialize};

/// The wait for each rank. It is long enough for a better-ranked machine to take an orphan and say so.
const RANK_WAIT: Duration = Duration::from_millis(100);
/// The minimum wait for the first heartbeat of a new peer.
const FIRST_HEARTBEAT_WAIT: Duration = Duration::from_secs(1);
/// Machines ranked lower than this all wait equally long, which bounds the time of a takeover.
const LAST_RANK: u32 = 3;
/// After a link returns, packets pass only once the kernel has resolved its neighbours again, which it tries each
/// second.
const LINK_SETTLING: Duration = Duration::from_secs(2);
const MAX_PEERS: usize = 1024;
/// More messages than a successor can have sent before it died. The others ignore a lower number than its last.
const SEQUENCE_GAP: u64 = 1 << 24;

/// How well this machine could serve an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fitness {
    Whole,
    /// Only some listeners are bound, so this machine takes the address only if no fitter one does.
    Partial,
    /// This machine ranks as for `Partial`. If it holds the address, it also offers it to the others, once.
    Reluctant,
}

/// What the next process needs to continue as the same machine. A later release must be able to read it.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct ElectionState {
    stamp: Stamp,
    sequence: u64,
    held: BTreeSet<IpAddr>,
    #[serde(default)]
    leaving: BTreeSet<(IpAddr, Protocol)>,
    #[serde(default)]
    returned: BTreeSet<IpAddr>,
}

#[derive(Debug, Default)]
pub(crate) struct Output {
    pub datagrams: Vec<(SocketAddr, Vec<u8>)>,
    /// Held addresses for which the neighbours may have a stale MAC address.
    pub to_announce: BTreeSet<IpAddr>,
    /// True if the holder of some address may have changed.
    pub changed: bool,
    /// True if another machine's report on its probes has changed.
    pub has_new_report: bool,
    /// True if a heartbeat was due.
    pub is_beat: bool,
    /// This is set if they have changed.
    pub deleted_pods: Option<DeletedPods>,
}

/// Call [`poll`](Self::poll) after any other method, and again by [`deadline`](Self::deadline).
#[derive(Debug)]
pub(crate) struct Election {
    name: String,
    hash: u64,
    run: u64,
    dead_after: Duration,
    started: Instant,
    key: Option<hmac::Key>,
    peers: BTreeMap<String, Peer>,
    /// For each address that other machines hold, the one with the best score, and that score.
    other_holders: HashMap<IpAddr, (Arc<str>, u64)>,
    /// True if a peer has come or gone since the last poll, or has said something new.
    have_peers_changed: bool,
    /// No peer is due before this time.
    next_silence: Instant,
    suspects: Vec<u32>,
    told: Summary,
    tells_all_until: Instant,
    fitness: BTreeMap<IpAddr, Fitness>,
    held: BTreeSet<IpAddr>,
    /// The addresses that this machine held when it lost contact. It takes them back unless another machine has them.
    suspended: BTreeSet<IpAddr>,
    to_yield: BTreeSet<IpAddr>,
    leaving: BTreeSet<(IpAddr, Protocol)>,
    /// The addresses in `leaving` that this machine serves again, and until when they stay there.
    returned: BTreeMap<IpAddr, Instant>,
    deletions: Deletions,
    /// Addresses that this machine could hold and nobody does, and since when.
    orphans: BTreeMap<IpAddr, Instant>,
    /// The addresses that were gained or given up since the last heartbeat.
    untold: BTreeSet<IpAddr>,
    pub takes_direct: bool,
    pub answers_path_tests: bool,
    /// The pods that this machine vouches for, sorted.
    pub vouched: Vec<u32>,
    /// `None` unless this machine probes members for the others.
    pub probe_report: Option<ProbeReport>,
    beats: usize,
    sequence: u64,
    awake_since: Instant,
    last_poll: Instant,
    next_beat: Instant,
    output: Output,
}

impl Election {
    /// `run` must differ from that of every earlier process.
    pub fn new(name: String, run: u64, dead_after: Duration, now: Instant) -> Self {
        Self {
            hash: hash_bytes(name.as_bytes()),
            name,
            run,
            dead_after,
            started: now,
            suspended: BTreeSet::new(),
            to_yield: BTreeSet::new(),
            leaving: BTreeSet::new(),
            returned: BTreeMap::new(),
            deletions: Deletions::default(),
            vouched: Vec::new(),
            probe_report: None,
            other_holders: HashMap::new(),
            have_peers_changed: false,
            next_silence: now,
            suspects: Vec::new(),
            told: Summary::default(),
            tells_all_until: now,
            beats: 0,
            key: None,
            peers: BTreeMap::new(),
            fitness: BTreeMap::new(),
            held: BTreeSet::new(),
            orphans: BTreeMap::new(),
            untold: BTreeSet::new(),
            takes_direct: false,
            answers_path_tests: false,
            sequence: 0,
            awake_since: now,
            last_poll: now,
            next_beat: now,
            output: Output::default(),
        }
    }

    pub fn set_peers(&mut self, peers: &Peers, now: Instant) {
        let due = now + self.dead_after.max(FIRST_HEARTBEAT_WAIT);
        self.key = (!peers.secret.is_empty()).then(|| message::key(&peers.secret));
        self.peers.iter_mut().for_each(|(name, peer)| peer.listed = peers.machines.contains_key(name));
        for (name, &address) in peers.machines.iter().filter(|(name, _)| **name != self.name).take(MAX_PEERS) {
            self.peers.entry(name.clone()).or_insert_with(|| Peer::new(name, address, true, due)).address = address;
        }
        (self.next_beat, self.have_peers_changed) = (now, true);
    }

    /// Sets how well this machine could serve `ip`. With `None` it can't hold the address, and gives it up.
    pub fn set_fitness(&mut self, ip: IpAddr, fitness: Option<Fitness>) {
        let former = match fitness {
            Some(fitness) => self.fitness.insert(ip, fitness),
            None => self.fitness.remove(&ip),
        };
        self.output.changed |= former != fitness;
        match fitness {
            Some(Fitness::Reluctant) => self.to_yield.extend((former != fitness).then_some(ip)),
            _ => _ = self.to_yield.remove(&ip),
        }
    }

    pub fn state(&self, now: Instant) -> ElectionState {
        ElectionState {
            stamp: self.stamp(now),
            sequence: self.sequence,
            held: &self.held | &self.suspended,
            leaving: self.leaving.clone(),
            returned: self.returned.keys().copied().collect(),
        }
    }

    /// Continues from the previous process's state, or from this one's own if its successor has died. Call it before
    /// the next poll. The other machines see no difference.
    pub fn take_over(&mut self, state: ElectionState, now: Instant) {
        if self.run == state.stamp.run {
            self.sequence += SEQUENCE_GAP;
        } else {
            self.started = now.checked_sub(Duration::from_millis(state.stamp.millis)).unwrap_or(now);
            (self.run, self.sequence) = (state.stamp.run, state.sequence);
        }
        (self.held, self.leaving) = (state.held, state.leaving);
        (self.awake_since, self.last_poll) = (self.started, now);
        state.returned.into_iter().for_each(|ip| self.serve_again(ip));
        self.peers.values_mut().for_each(|peer| peer.due = now + self.dead_after);
        self.output.to_announce.extend(&self.held);
        self.output.changed = true;
    }

    /// The pods that this machine and every other live one vouch for.
    pub fn vouched_by_all(&self) -> BTreeSet<u32> {
        let live_peers = || self.peers.values().filter_map(|peer| peer.live.as_ref());
        self.vouched.iter().copied().filter(|pod| live_peers().all(|live| live.vouched.contains_key(pod))).collect()
    }

    /// Tells the other machines at once that these pods of this machine are being deleted.
    pub fn note_deleted(&mut self, pods: Vec<IpAddr>, now: Instant) {
        pods.into_iter().for_each(|ip| self.deletions.add_own(ip, now));
        self.tell_all(now);
        self.next_beat = now;
    }

    /// Gives silent peers more time before they count as dead, since this machine may have been unable to receive.
    pub fn listen_first(&mut self, now: Instant) {
        self.peers
            .values_mut()
            .filter(|peer| peer.live.is_none())
            .for_each(|peer| peer.due = now + LINK_SETTLING + self.dead_after);
    }

    pub fn machines(&self) -> Machines {
        let known = |peer: &Peer| OtherMachine {
            address: peer.address.ip(),
            is_alive: peer.live.is_some(),
            takes_direct: peer.takes_direct,
        };
        self.peers.iter().map(|(name, peer)| (name.clone(), known(peer))).collect()
    }

    pub fn answering_machines(&self) -> BTreeSet<String> {
        let answers = |peer: &Peer| peer.live.as_ref().is_some_and(|live| live.answers_path_tests);
        self.peers.iter().filter(|(_, peer)| answers(peer)).map(|(name, _)| name.clone()).collect()
    }

    pub fn probe_reports(&self) -> ProbeReports {
        let report = |(name, peer): (&String, &Peer)| Some((name.clone(), peer.live.as_ref()?.probe_report.clone()?));
        self.peers.iter().filter_map(report).collect()
    }

    pub fn is_willing(&self, ip: IpAddr) -> bool {
        self.fitness.get(&ip).is_some_and(|fitness| *fitness != Fitness::Reluctant)
    }

    pub fn holds(&self, ip: IpAddr) -> bool {
        self.held.contains(&ip)
    }

    pub fn held(&self) -> &BTreeSet<IpAddr> {
        &self.held
    }

    pub fn holder(&self, ip: IpAddr) -> Option<&str> {
        if self.holds(ip) { Some(&self.name) } else { self.other_holders.get(&ip).map(|(name, _)| &**name) }
    }

    fn index_holders(&mut self) {
        self.other_holders.clear();
        for (name, peer) in &self.peers {
            let Some(live) = peer.live.as_ref().filter(|live| !live.held.is_empty()) else { continue };
            let name = Arc::<str>::from(name.as_str());
            for (ip, score) in live.held.iter().map(|ip| (*ip, score(peer.hash, *ip))) {
                if self.other_holders.get(&ip).is_none_or(|(_, best)| score > *best) {
                    self.other_holders.insert(ip, (Arc::clone(&name), score));
                }
            }
        }
    }

    pub fn handle_datagram(&mut self, source: SocketAddr, datagram: &[u8], now: Instant) {
        self.notice_freeze(now);
        let Some(message) = self.key.as_ref().and_then(|key| Message::open(datagram, key)) else { return };
        if message.from == self.name || (self.peers.len() >= MAX_PEERS && !self.peers.contains_key(&message.from)) {
            return;
        }
        let (millis, awake_since) = (self.stamp(now).millis, self.stamp(self.awake_since).millis);
        let (patience, due) = (self.patience(), now + self.dead_after);
        let was_alone = self.peers.values().all(|peer| peer.live.is_none() && peer.is_silent(now));
        // A sender that the roster lacks is answered too: this machine's roster may be stale, and a new machine that
        // heard nothing would take every address.
        let peer = self.peers.entry(message.from.clone()).or_insert_with(|| {
            self.have_peers_changed = true;
            Peer::new(&message.from, source, false, due)
        });
        // An echo may be delayed in each direction for as long as a live machine may be silent. Messages that were
        // queued during a freeze are stale.
        let delay = self.dead_after + if peer.is_alive_in(message.stamp.run) { patience } else { Duration::ZERO };
        let oldest = millis.saturating_sub(2 * delay.as_millis() as u64).max(awake_since);
        let Some(echo) = message.echo.filter(|echo| echo.run == self.run && echo.millis >= oldest) else {
            // The message may be a replay. Echo its stamp anyway, so that the sender can accept this machine's
            // messages.
            if peer.live.is_none() {
                peer.stamp = Some(message.stamp);
            }
            peer.contact.asks_until = Some(due);
            return peer.doubt(now, self.dead_after);
        };
        let next_due = if peer.contact.is_neighbour { due } else { due + patience };
        let Some(changes) = peer.hear(&message, echo.millis, now, next_due) else { return };
        peer.contact.asks_until = (!message.is_distant).then_some(due);
        self.have_peers_changed |= changes.changed;
        self.output.has_new_report |= changes.has_new_report;
        self.deletions.hear(&message.deleted_pods, now);
        if changes.joined {
            tracing::info!(machine = message.from, "a machine is up");
            (peer.address, peer.wants_pages, self.next_beat) = (source, true, now);
            // While the two were out of contact, the peer may have announced these addresses.
            self.output.to_announce.extend(&self.held);
            // This machine may have been the only one cut off, while the others kept running.
            if was_alone {
                self.suspend_addresses(now);
            }
        }
        self.hear_of_suspects(&message.suspects, now);
    }

    /// Releases every address until the other machines have been heard.
    fn suspend_addresses(&mut self, now: Instant) {
        self.untold.extend(&self.held);
        self.suspended.append(&mut self.held);
        self.peers.values_mut().for_each(|peer| peer.due = peer.due.max(now + self.dead_after));
        self.orphans.clear();
        self.output.changed = true;
    }

    fn resume_addresses(&mut self, now: Instant) {
        if !self.suspended.is_empty() && self.peers.values().all(|peer| peer.is_known(now)) {
            for ip in std::mem::take(&mut self.suspended) {
                if self.fitness.contains_key(&ip) && self.holder(ip).is_none() {
                    self.take(ip);
                }
            }
            (self.next_beat, self.output.changed) = (now, true);
        }
    }

    fn take(&mut self, ip: IpAddr) {
        if self.is_willing(ip) {
            self.serve_again(ip);
        }
        self.held.insert(ip);
        self.untold.insert(ip);
        self.output.to_announce.insert(ip);
        self.output.changed = true;
    }

    /// Detects a pause long enough for the others to count this machine as dead, and then suspends its addresses.
    fn notice_freeze(&mut self, now: Instant) {
        if now >= self.last_poll + self.dead_after && !self.peers.is_empty() {
            tracing::warn!(
                "this machine stood still for {:.1?}, and gives up the addresses that others have taken",
                now - self.last_poll
            );
            self.peers.values_mut().for_each(|peer| peer.live = None);
            self.suspend_addresses(now);
            (self.awake_since, self.have_peers_changed) = (now, true);
        }
        self.last_poll = now;
    }

    pub fn deadline(&self) -> Instant {
        let waiting = (!self.orphans.is_empty()).then(|| self.last_poll + RANK_WAIT / 5);
        waiting.into_iter().fold(self.next_beat.min(self.next_silence), Instant::min)
    }

    fn notice_silences(&mut self, now: Instant) {
        self.next_silence = now + self.dead_after;
        self.peers.retain(|name, peer| {
            if peer.live.is_some() && !peer.is_silent(now) {
                self.next_silence = self.next_silence.min(peer.due);
            } else if peer.live.take().is_some() {
                tracing::warn!(machine = name, "a machine has gone silent");
                self.have_peers_changed = true;
            }
            let is_kept = peer.listed || !peer.is_silent(now);
            self.have_peers_changed |= !is_kept;
            is_kept
        });
    }

    pub fn poll(&mut self, now: Instant) -> Output {
        self.notice_freeze(now);
        // No peer's time is ever set to less than `dead_after` from now, so a look at each heartbeat finds it in time.
        if now >= self.next_beat.min(self.next_silence) {
            self.notice_silences(now);
        }
        if std::mem::take(&mut self.have_peers_changed) {
            self.choose_neighbours(now);
            self.index_holders();
            self.output.changed = true;
        }
        self.resume_addresses(now);
        self.end_graces(now);
        if self.output.changed {
            self.review(now);
        }
        self.take_orphans(now);
        self.output.deleted_pods = self.deletions.poll(now);
        if now >= self.next_beat || !self.untold.is_empty() {
            self.send_beats(now);
        }
        std::mem::take(&mut self.output)
    }

    /// Gives up what this machine can't or shouldn't hold, and finds the orphans.
    fn review(&mut self, now: Instant) {
        let (contested, lost): (Vec<IpAddr>, Vec<IpAddr>) = self
            .held
            .iter()
            .filter(|ip| !self.fitness.contains_key(ip) || self.other_holders.contains_key(ip))
            .partition(|&&ip| {
                self.fitness.contains_key(&ip)
                    && self.other_holders.get(&ip).is_none_or(|(_, best)| *best < score(self.hash, ip))
            });
        self.output.to_announce.extend(contested);
        let has_standby = self.peers.values().any(|peer| peer.live.as_ref().is_some_and(|live| live.standing_by));
        let yielded: Vec<IpAddr> = self.to_yield.extract_if(.., |ip| has_standby && self.held.contains(ip)).collect();
        for ip in lost.into_iter().chain(yielded) {
            self.held.remove(&ip);
            self.untold.insert(ip);
        }
        let orphans = self.fitness.keys().filter(|ip| self.holder(**ip).is_none());
        self.orphans = orphans.map(|ip| (*ip, self.orphans.get(ip).copied().unwrap_or(now))).collect();
    }

    fn take_orphans(&mut self, now: Instant) {
        if self.orphans.is_empty() {
            return;
        }
        if !self.suspended.is_empty() || !self.peers.values().all(|peer| peer.is_accounted_for(now)) {
            return self.orphans.values_mut().for_each(|since| *since = now);
        }
        let rivals: Vec<u64> = self
            .peers
            .values()
            .filter(|peer| peer.live.as_ref().is_some_and(|live| live.standing_by))
            .map(|peer| peer.hash)
            .collect();
        let is_due = |ip: &IpAddr, since: &mut Instant| {
            let rank = match self.fitness.get(ip) {
                Some(Fitness::Partial | Fitness::Reluctant) if !rivals.is_empty() => LAST_RANK + 1,
                _ => rivals
                    .iter()
                    .filter(|rival| score(**rival, *ip) > score(self.hash, *ip))
                    .take(LAST_RANK as usize)
                    .count() as u32,
            };
            now >= *since + RANK_WAIT * rank
        };
        self.orphans.extract_if(.., is_due).collect::<Vec<_>>().into_iter().for_each(|(ip, _)| self.take(ip));
    }

    fn stamp(&self, now: Instant) -> Stamp {
        Stamp { run: self.run, millis: (now - self.started).as_millis() as u64 }
    }
}

fn score(machine: u64, ip: IpAddr) -> u64 {
    mix(machine ^ hash_ip(ip))
}

#[cfg(test)]
mod tests;
