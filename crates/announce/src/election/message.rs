//! The datagram that machines exchange: a version byte, the message in postcard's form, and an HMAC-SHA256 of both.
//!
//! Machines of two releases talk during an upgrade. A reader ignores bytes after the fields that it knows, so new
//! ones go at the end.

use std::net::IpAddr;

use aws_lc_rs::hmac;
use loadline_model::{AddressFilter, ProbeReport};
use serde::{Deserialize, Serialize};

const VERSION: u8 = 1;
const TAG_LENGTH: usize = 32;
/// This many IPv6 addresses, with the longest machine name, keep a datagram within IPv6's minimum MTU.
pub(super) const ADDRESSES_A_PAGE: usize = 48;

/// These many pods keep a datagram with no page within IPv6's minimum MTU.
pub(super) const PODS_A_BEAT: usize = 128;
pub(super) const DELETED_PODS_A_BEAT: usize = 32;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Message {
    pub from: String,
    pub stamp: Stamp,
    /// The sequence number, which rises with each message of a run.
    pub sequence: u64,
    /// The last stamp heard from the receiver. It proves that the message is recent with no shared clock, so replayed
    /// messages can't keep a dead machine alive.
    pub echo: Option<Stamp>,
    /// True if the sender could take an address that has no holder.
    pub standing_by: bool,
    /// A digest of all the addresses that the sender holds.
    pub digest: u64,
    /// The sender's copy of what the receiver holds doesn't match the receiver's digest.
    pub wants_pages: bool,
    pub page: Option<Page>,
    /// True if the sender accepts direct traffic for its pods.
    pub takes_direct: bool,
    /// True if the sender has lost contact, and will take back those of its addresses that no other machine has taken.
    pub is_waking: bool,
    /// Some of the pods that have passed the sender's probes while they wait for a readiness gate.
    pub vouched: Vec<u32>,
    /// True if the sender answers path tests, so that a missing answer means a broken path.
    pub answers_path_tests: bool,
    /// The addresses that the sender is giving up or has given up, and on which it may still have connections.
    pub kept: Option<AddressFilter>,
    /// True if the sender passes other machines the packets of the connections that they have kept.
    pub passes_on: bool,
    /// The sender's pods whose deletion has just begun, each as a hash of its address.
    pub deleted_pods: Vec<u32>,
    /// True if the sender needs only slow heartbeats from the receiver.
    pub is_distant: bool,
    /// The sender's neighbours that have missed several heartbeats, each as a hash of its name.
    pub suspects: Vec<u32>,
    pub probing: Probing,
}

/// Whether the sender probes members for the other machines.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Probing {
    /// This datagram doesn't say.
    Unsaid,
    Alone,
    Shared(ProbeReport),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Stamp {
    /// A random number, chosen when the process starts.
    pub run: u64,
    /// Milliseconds since the process started.
    pub millis: u64,
}

/// All the addresses that the sender holds in one range. Pages need no reassembly, and repeating one does no harm.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Page {
    pub from: Option<IpAddr>,
    pub before: Option<IpAddr>,
    pub held: Vec<IpAddr>,
}

impl Page {
    pub fn covers(&self, ip: IpAddr) -> bool {
        self.from.is_none_or(|from| from <= ip) && self.before.is_none_or(|before| ip < before)
    }
}

pub(super) fn key(secret: &[u8]) -> hmac::Key {
    hmac::Key::new(hmac::HMAC_SHA256, secret)
}

impl Message {
    pub fn seal(&self, key: &hmac::Key) -> Option<Vec<u8>> {
        let mut datagram = postcard::to_extend(self, vec![VERSION]).ok()?;
        datagram.extend_from_slice(hmac::sign(key, &datagram).as_ref());
        Some(datagram)
    }

    /// Verifies the datagram's HMAC, and only then parses it.
    pub fn open(datagram: &[u8], key: &hmac::Key) -> Option<Self> {
        let (signed, tag) = datagram.split_last_chunk::<TAG_LENGTH>()?;
        hmac::verify(key, signed, tag).ok()?;
        // The zeroes stand in for the last fields, which earlier releases lack.
        postcard::from_bytes(&[signed.strip_prefix(&[VERSION])?, &[0; 10]].concat()).ok()
    }
}
