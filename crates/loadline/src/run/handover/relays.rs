//! Moving plain TCP connections to the successor.
//!
//! The successor first lists its listeners. Each connection is then one message, and a message with no sockets ends
//! the transfer.

use std::collections::BTreeSet;
use std::io;
use std::os::fd::AsFd;
use std::pin::pin;
use std::time::Duration;

use loadline_model::ListenerKey;
use loadline_proxy::FrozenRelay;
use rustix::net::{Shutdown, shutdown};
use serde_json::json;
use tokio::net::UnixStream;
use tokio::time::timeout;

use super::message::HandoverMessage;
use crate::run::data_plane::DataPlane;

const SOCKETS: &str = "relay";
/// A frozen connection carries nothing, so neither side waits long for the other.
const MESSAGE_TIMEOUT: Duration = Duration::from_secs(3);

/// Connections that can't be sent, or whose listener the successor lacks, drain in this process.
pub(super) async fn send(data_plane: &DataPlane, successor: &mut UnixStream) -> io::Result<()> {
    let listed = timeout(MESSAGE_TIMEOUT, HandoverMessage::receive(successor)).await??;
    let listeners: BTreeSet<ListenerKey> = serde_json::from_value(listed.facts)?;
    let mut relays = data_plane.proxy.freeze_relays();
    let unwanted = relays.extract_if(.., |(state, _)| !listeners.contains(&state.listener));
    unwanted.for_each(|relay| data_plane.resume_relay(relay));
    while let Some(relay) = relays.last() {
        if let Err(error) = send_one(relay, successor).await {
            relays.into_iter().for_each(|relay| data_plane.resume_relay(relay));
            return Err(error);
        }
        relays.pop();
    }
    timeout(MESSAGE_TIMEOUT, HandoverMessage::without_sockets(json!(null)).send(successor)).await?
}

async fn send_one((state, sockets): &FrozenRelay, successor: &mut UnixStream) -> io::Result<()> {
    let message = HandoverMessage { facts: json!(state), sockets: [(SOCKETS.into(), sockets.iter().collect())].into() };
    timeout(MESSAGE_TIMEOUT, message.send(successor)).await?
}

/// Returns how many connections have come.
pub(super) async fn receive(data_plane: &DataPlane, predecessor: &mut UnixStream) -> io::Result<usize> {
    let received = receive_all(data_plane, predecessor).await;
    if received.is_err() {
        // The shutdown makes the predecessor keep the connections that it has not sent. Those that are already queued
        // would hang, so the queue is read to its end, which closes them.
        shutdown(&*predecessor, Shutdown::Read)?;
        tokio::io::copy(predecessor, &mut tokio::io::sink()).await?;
    }
    received
}

async fn receive_all(data_plane: &DataPlane, predecessor: &mut UnixStream) -> io::Result<usize> {
    let listed = HandoverMessage::without_sockets(json!(data_plane.listener_keys()));
    timeout(MESSAGE_TIMEOUT, listed.send(predecessor)).await??;
    let (socket, mut count) = (predecessor.as_fd().try_clone_to_owned()?, 0);
    loop {
        let mut next = pin!(HandoverMessage::receive(predecessor));
        let mut message = match timeout(MESSAGE_TIMEOUT, &mut next).await {
            Ok(message) => message?,
            Err(_) => {
                // What has been sent can still be read, and any further send fails.
                shutdown(&socket, Shutdown::Read)?;
                next.await?
            }
        };
        let Some(Ok(sockets)) = message.sockets.remove(SOCKETS).map(TryInto::try_into) else { return Ok(count) };
        data_plane.resume_relay((serde_json::from_value(message.facts)?, sockets));
        count += 1;
    }
}
