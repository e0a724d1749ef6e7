//! Moves bytes both ways between a client and its member.
//!
//! [`state`] is the relay's state machine, which is plain data and does no I/O. Two drivers run it: [`sockets`] for
//! two plain sockets, and [`streams`] where either side has TLS.

mod handover;
mod sockets;
mod state;
mod streams;

pub use handover::FrozenRelay;
pub(crate) use handover::{freeze_all, resume};
pub(crate) use sockets::SocketRelay;
pub use state::RelayState;
pub(crate) use streams::{relay_streams, relay_upgraded};
