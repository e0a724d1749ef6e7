//! The state of a relay. It holds no socket, timer or pointer, so it can be sent to another process.

use std::net::SocketAddr;
use std::time::Duration;

use loadline_model::{ListenerKey, Seconds};
use serde::{Deserialize, Serialize};

use crate::session::CloseReason;

/// All that a process needs, besides the two sockets, to go on with a plain TCP connection.
///
/// A later release must be able to read this. A new field needs a default, and any other change a new version.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct RelayState {
    pub(super) version: u32,
    pub listener: ListenerKey,
    pub(super) client: SocketAddr,
    /// The address that the client connected to. Its port differs from the listener's where that serves a range.
    pub(super) local: SocketAddr,
    pub(super) member: SocketAddr,
    /// How long the connection may go on if the next process no longer has its member.
    pub(super) drain_timeout: Seconds,
    /// How long the connection has been open, if its listener keeps an access log.
    pub(super) age: Option<Duration>,
    pub(super) halves: Halves,
    /// The idle timeout of the route that has upgraded the connection, if that has its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) idle_timeout: Option<Seconds>,
}

impl RelayState {
    /// The version of the state that this release writes and reads.
    pub const VERSION: u32 = 1;
}

/// The direction from the client to the member, and then the other.
pub(super) type Halves = [Half; 2];

/// One direction of a relay, from its source to its destination.
///
/// A driver asks for the [`next`](Self::next) action, does it, and reports the result to a `handle_` method.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Half {
    phase: Phase,
    /// Bytes that were read, and that the destination has not taken yet. Nothing more is read until it has.
    unsent: Vec<u8>,
    /// How many bytes were read from the source.
    bytes: u64,
    /// A write found the destination reset. The other direction's read then sees only an end of stream.
    saw_reset: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Phase {
    #[default]
    Open,
    /// The source has ended, and the destination has not been told.
    Ending,
    Ended,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Action {
    /// Write the [`unsent`](Half::unsent) bytes to the destination.
    Write,
    Read,
    /// Tell the destination that no more will come.
    Shutdown,
    Done,
}

impl Half {
    /// A direction that starts with `unsent` to write, of which `bytes` came from its source.
    pub fn new(unsent: Vec<u8>, bytes: usize) -> Self {
        Self { unsent, bytes: bytes as u64, ..Self::default() }
    }

    pub fn next(&self) -> Action {
        match self.phase {
            Phase::Open | Phase::Ending if !self.unsent.is_empty() => Action::Write,
            Phase::Open => Action::Read,
            Phase::Ending => Action::Shutdown,
            Phase::Ended => Action::Done,
        }
    }

    /// Whether more data may still pass.
    pub fn is_open(&self) -> bool {
        matches!(self.next(), Action::Read | Action::Write)
    }

    pub fn unsent(&self) -> &[u8] {
        &self.unsent
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// A read gave `length` bytes, or with 0 the end of the stream. The driver passes any that it can't send at once
    /// to [`hold`](Self::hold).
    pub fn handle_read(&mut self, length: usize) {
        self.bytes += length as u64;
        if length == 0 {
            self.phase = Phase::Ending;
        }
    }

    pub fn hold(&mut self, bytes: &[u8]) {
        self.unsent.extend_from_slice(bytes);
    }

    pub fn handle_written(&mut self, length: usize) {
        // An idle relay holds no buffer.
        if length == self.unsent.len() { self.unsent = Vec::new() } else { drop(self.unsent.drain(..length)) }
    }

    /// The destination takes no more. What it sent before may still be unread, so the other direction goes on.
    pub fn handle_write_error(&mut self, is_reset: bool) {
        (self.phase, self.unsent, self.saw_reset) = (Phase::Ended, Vec::new(), is_reset);
    }

    pub fn handle_shutdown(&mut self) {
        self.phase = Phase::Ended;
    }
}

/// How the relay ends, once no more data can pass in either direction.
pub(super) fn outcome([up, down]: &Halves) -> Option<CloseReason> {
    (!up.is_open() && !down.is_open()).then_some(match (up.phase, down.phase) {
        _ if up.saw_reset || down.saw_reset => CloseReason::Reset,
        // The side whose end has been passed on already is the one that closed first.
        (Phase::Ending, Phase::Ended) => CloseReason::MemberClosed,
        _ => CloseReason::ClientClosed,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_half_reads_only_when_all_is_written_and_passes_the_end_on_last() {
        let mut half = Half::new(b"header".into(), 0);
        half.handle_written(4);
        assert_eq!((half.next(), half.unsent()), (Action::Write, &b"er"[..]));
        half.handle_written(2);
        assert_eq!((half.next(), half.unsent.capacity()), (Action::Read, 0));
        half.handle_read(0);
        assert_eq!(half.next(), Action::Shutdown);
        half.handle_shutdown();
        assert_eq!(half.next(), Action::Done);
    }

    #[test]
    fn a_reset_that_a_write_finds_is_passed_on_after_the_other_direction_has_ended() {
        let mut halves = Halves::default();
        halves[0].handle_write_error(true);
        assert_eq!(outcome(&halves), None);
        halves[1].handle_read(0);
        assert_eq!(outcome(&halves), Some(CloseReason::Reset));
    }

    #[test]
    fn a_state_of_the_first_version_is_read_and_written_alike() {
        let stored = serde_json::json!({
            "version": 1,
            "listener": {"address": "192.0.2.1:80", "protocol": "TCP"},
            "client": "198.51.100.1:40000",
            "local": "192.0.2.1:80",
            "member": "10.0.0.1:8080",
            "drainTimeout": 30,
            "age": {"secs": 2, "nanos": 0},
            "halves": [
                {"phase": "ending", "unsent": [], "bytes": 7, "sawReset": false},
                {"phase": "open", "unsent": [1, 2], "bytes": 9, "sawReset": false},
            ],
        });
        let state: RelayState = serde_json::from_value(stored.clone()).unwrap();
        assert_eq!(state.halves.each_ref().map(Half::next), [Action::Shutdown, Action::Write]);
        assert_eq!(serde_json::json!(state), stored);
    }
}
