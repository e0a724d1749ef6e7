//! Moving UDP flows to the successor, all in one message.
//!
//! The old process keeps its copies until the handover is final, so the flows go on there if the successor dies.

use std::io;
use std::os::fd::OwnedFd;

use loadline_proxy::{FlowState, Proxy};
use serde_json::json;
use tokio::net::UnixStream;

use super::message::HandoverMessage;

const SOCKETS: &str = "flows";

pub(super) async fn send(proxy: &Proxy, successor: &mut UnixStream) -> io::Result<()> {
    // Two processes that read one socket could swap its datagrams.
    proxy.pause_replies(true);
    let (states, sockets): (Vec<_>, Vec<_>) = proxy.flows().into_iter().unzip();
    HandoverMessage { facts: json!(states), sockets: [(SOCKETS.into(), sockets)].into() }.send(successor).await
}

pub(super) async fn receive(predecessor: &mut UnixStream) -> io::Result<Vec<(FlowState, OwnedFd)>> {
    let HandoverMessage { facts, mut sockets } = HandoverMessage::receive(predecessor).await?;
    let states: Vec<FlowState> = serde_json::from_value(facts)?;
    Ok(states.into_iter().zip(sockets.remove(SOCKETS).unwrap_or_default()).collect())
}
