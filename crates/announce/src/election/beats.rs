//! Writes this machine's heartbeats.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::Instant;

use loadline_model::{AddressFilter, ProbeReport};

use super::message::{ADDRESSES_A_PAGE, Message, PODS_A_BEAT, Page, Probing};
use super::peer::digest;
use super::{Election, Fitness};

/// This many heartbeats in a row must be lost for a machine to count as dead.
const MISSED_BEATS_UNTIL_DEAD: u32 = 8;

/// What every machine must hear at once when it changes.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Summary {
    standing_by: bool,
    digest: u64,
    takes_direct: bool,
    answers_path_tests: bool,
    is_waking: bool,
    kept: Option<AddressFilter>,
    probe_report: Option<ProbeReport>,
}

/// The lists of one datagram, which has room for only one long one.
#[derive(Clone, Copy)]
enum Part<'a> {
    Page(&'a Page),
    Vouched(&'a [u32]),
    Report,
}

impl Election {
    fn summary(&self) -> Summary {
        Summary {
            standing_by: self.fitness.values().any(|fitness| *fitness != Fitness::Reluctant),
            digest: digest(&self.held),
            takes_direct: self.takes_direct,
            answers_path_tests: self.answers_path_tests,
            is_waking: !self.suspended.is_empty(),
            kept: (!self.leaving.is_empty()).then(|| self.leaving.iter().copied().collect()),
            probe_report: self.probe_report.clone(),
        }
    }

    /// Has the next few heartbeats go to every machine, since one may be lost.
    pub(super) fn tell_all(&mut self, now: Instant) {
        self.tells_all_until = now + self.dead_after / 2;
    }

    pub(super) fn send_beats(&mut self, now: Instant) {
        (self.next_beat, self.beats) = (now + self.dead_after / MISSED_BEATS_UNTIL_DEAD, self.beats + 1);
        self.output.is_beat = true;
        let untold = std::mem::take(&mut self.untold);
        if self.peers.is_empty() {
            return;
        }
        self.find_suspects(now);
        let summary = self.summary();
        if summary != self.told || !self.suspects.is_empty() {
            self.told = summary;
            self.tell_all(now);
        }
        let Some(key) = &self.key else { return };
        let needs_pages = !untold.is_empty() || self.peers.values().any(|peer| peer.wants_pages);
        let pages = if needs_pages { pages(&self.held) } else { Vec::new() };
        let news = pages.iter().filter(|page| untold.iter().any(|ip| page.covers(*ip)));
        let news: Vec<Part<'_>> = news.map(Part::Page).collect();
        let (stamp, told, vouched) = (self.stamp(now), &self.told, || self.vouched.chunks(PODS_A_BEAT));
        for peer in self.peers.values_mut() {
            let (is_watched, is_slow) = (peer.is_watched(now, self.dead_after), peer.take_slow_beat(self.hash, now));
            if !(is_watched || is_slow || peer.asks(now) || now < self.tells_all_until) {
                continue;
            }
            let mut parts: Vec<Part<'_>> = match std::mem::take(&mut peer.wants_pages) {
                true => pages.iter().map(Part::Page).collect(),
                false => news.clone(),
            };
            if is_slow && !peer.contact.is_neighbour {
                parts.extend(vouched().map(Part::Vouched));
            } else if parts.is_empty() {
                parts.extend(vouched().nth(self.beats % vouched().len().max(1)).map(Part::Vouched));
            }
            let has_down = told.probe_report.as_ref().is_some_and(|report| !report.down.is_empty());
            parts.extend((parts.is_empty() || has_down).then_some(Part::Report));
            for part in parts {
                self.sequence += 1;
                let has_page = matches!(part, Part::Page(_));
                let message = Message {
                    from: self.name.clone(),
                    stamp,
                    sequence: self.sequence,
                    echo: peer.stamp,
                    standing_by: told.standing_by,
                    digest: told.digest,
                    wants_pages: peer.lacks_pages(),
                    page: if let Part::Page(page) = part { Some(page.clone()) } else { None },
                    takes_direct: told.takes_direct,
                    answers_path_tests: told.answers_path_tests,
                    is_waking: told.is_waking,
                    vouched: if let Part::Vouched(pods) = part { pods.to_vec() } else { Vec::new() },
                    kept: told.kept,
                    passes_on: told.takes_direct,
                    deleted_pods: if has_page { Vec::new() } else { self.deletions.to_tell() },
                    is_distant: !is_watched && peer.live.is_some(),
                    suspects: if has_page { Vec::new() } else { self.suspects.clone() },
                    probing: match &told.probe_report {
                        None => Probing::Alone,
                        Some(_) if has_down && !matches!(part, Part::Report) => Probing::Unsaid,
                        Some(report) => Probing::Shared(report.clone()),
                    },
                };
                self.output.datagrams.extend(message.seal(key).map(|datagram| (peer.address, datagram)));
            }
        }
    }
}

/// Splits the held addresses into pages whose ranges together cover every possible address.
fn pages(held: &BTreeSet<IpAddr>) -> Vec<Page> {
    let held: Vec<IpAddr> = held.iter().copied().collect();
    let page = |start: usize| Page {
        from: held.get(start).copied().filter(|_| start > 0),
        before: held.get(start + ADDRESSES_A_PAGE).copied(),
        held: held[start..].iter().copied().take(ADDRESSES_A_PAGE).collect(),
    };
    (0..held.len().max(1)).step_by(ADDRESSES_A_PAGE).map(page).collect()
}
