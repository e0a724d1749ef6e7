//! Which machines watch each other closely, so that heartbeats don't grow with the square of a large fleet.
//!
//! The live machines form a ring, in the order of their hashes. Neighbours on it exchange fast heartbeats, and all other
//! pairs slow ones. A machine whose neighbour falls silent names that suspect to all. Each of them then asks the suspect
//! for fast heartbeats, and counts it as dead only if none arrives. So no machine takes another's word for a death.

use std::time::{Duration, Instant};

use loadline_model::mix;

use super::Election;
use super::peer::Peer;

/// Up to this many machines, all are neighbours.
const SMALL_FLEET: usize = 16;
const NEIGHBOURS_A_SIDE: usize = 3;
pub(super) const SLOW_BEAT: Duration = Duration::from_secs(2);

#[derive(Debug, Default)]
pub(super) struct Contact {
    pub is_neighbour: bool,
    /// Until when the peer has asked for fast heartbeats.
    pub asks_until: Option<Instant>,
    next_slow_beat: Option<Instant>,
}

impl Peer {
    /// Whether this machine needs the peer's fast heartbeats. A dead peer is asked for a while longer.
    pub fn is_watched(&self, now: Instant, dead_after: Duration) -> bool {
        self.contact.is_neighbour
            || match &self.live {
                Some(live) => now + dead_after >= self.due || !live.known || self.lacks_pages(),
                None => now < self.due + dead_after,
            }
    }

    pub fn asks(&self, now: Instant) -> bool {
        self.wants_pages || self.contact.asks_until.is_some_and(|until| now < until)
    }

    /// Each pair of machines has a phase of its own, so that no machine gets all slow heartbeats at once.
    pub fn take_slow_beat(&mut self, own_hash: u64, now: Instant) -> bool {
        let phase = || Duration::from_millis(mix(own_hash ^ mix(self.hash)) % SLOW_BEAT.as_millis() as u64);
        let next = *self.contact.next_slow_beat.get_or_insert_with(|| now + phase());
        if now >= next {
            self.contact.next_slow_beat = Some(next + SLOW_BEAT).filter(|next| *next > now);
        }
        now >= next
    }

    /// A live peer must now be heard within `dead_after`.
    pub fn doubt(&mut self, now: Instant, dead_after: Duration) {
        if self.live.is_some() {
            self.due = self.due.min(now + dead_after);
        }
    }
}

impl Election {
    fn is_small(&self) -> bool {
        self.peers.len() < SMALL_FLEET
    }

    /// How long a peer that is no neighbour may be silent before it is asked.
    pub(super) fn patience(&self) -> Duration {
        if self.is_small() { Duration::ZERO } else { SLOW_BEAT + self.dead_after / 2 }
    }

    pub(super) fn choose_neighbours(&mut self, now: Instant) {
        let (own, is_small) = (self.hash, self.is_small());
        let live = self.peers.values().filter(|peer| peer.live.is_some());
        let mut ring: Vec<u64> = live.map(|peer| peer.hash.wrapping_sub(own)).collect();
        ring.sort_unstable();
        if ring.len() > 2 * NEIGHBOURS_A_SIDE {
            ring.drain(NEIGHBOURS_A_SIDE..ring.len() - NEIGHBOURS_A_SIDE);
        }
        for peer in self.peers.values_mut() {
            peer.contact.is_neighbour = is_small || ring.contains(&peer.hash.wrapping_sub(own));
            if peer.contact.is_neighbour {
                peer.doubt(now, self.dead_after);
            }
        }
    }

    /// Several suspects at once may be the edge of a partition, whose far side has lost all of its neighbours too. This
    /// machine then asks every other.
    pub(super) fn find_suspects(&mut self, now: Instant) {
        let is_suspect =
            |peer: &&Peer| peer.contact.is_neighbour && peer.live.is_some() && now + self.dead_after / 2 >= peer.due;
        let suspects = self.peers.values().filter(is_suspect).filter(|_| !self.is_small());
        let suspects = suspects.map(|peer| peer.hash as u32).collect();
        let former = std::mem::replace(&mut self.suspects, suspects);
        if self.suspects.len() > 1 && former.len() <= 1 {
            self.peers.values_mut().for_each(|peer| peer.doubt(now, self.dead_after));
        }
    }

    pub(super) fn hear_of_suspects(&mut self, suspects: &[u32], now: Instant) {
        if !suspects.is_empty() {
            let named = self.peers.values_mut().filter(|peer| suspects.contains(&(peer.hash as u32)));
            named.for_each(|peer| peer.doubt(now, self.dead_after));
        }
    }
}
