//! What the old process does in a handover. Each step can be undone until the last.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use loadline_proxy::{FlowState, RelayState};
use serde_json::json;
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;
use tokio::time::timeout;

use super::message::HandoverMessage;
use super::sockets::listener_name;
use super::{KERNEL_LOCK, READY, READY_FOR_RELAYS_AND_FLOWS, READY_TIMEOUT, Turn, flows, relays};
use crate::run::node::Node;
use crate::run::source::SourceState;

/// How long a successor that is ready has to read this process's state.
const STATE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a successor must live before the handover is final.
const TRIAL: Duration = Duration::from_secs(1);

impl Node {
    /// Returns whether `successor` has taken over. If so, all that is left to do is to [`linger`](Self::linger).
    pub async fn hand_over(&mut self, successor: &mut UnixStream, source: &SourceState) -> bool {
        tracing::info!("another process is getting ready to take over");
        let asking = async {
            self.send_sockets(successor).await?;
            self.next_byte(successor, source).await
        };
        let outcome = match within(READY_TIMEOUT, asking).await {
            Ok(readiness) => self.yield_to(successor, readiness, source).await,
            Err(error) => Err(error),
        };
        outcome
            .inspect_err(|error| tracing::warn!("the other process did not take over, so this one goes on: {error}"))
            .is_ok()
    }

    async fn send_sockets(&self, successor: &mut UnixStream) -> io::Result<()> {
        let facts = json!({"machine": self.name, "relays": RelayState::VERSION, "flows": FlowState::VERSION});
        let listeners = self.data_plane.proxy.shared_sockets();
        let control = self.handover.sockets.copies.iter().map(|(name, socket)| (name.as_str(), socket));
        let kernel_lock = self.data_plane.kernel_path.kernel.iter().map(|kernel| (KERNEL_LOCK, kernel.lock()));
        let mut sockets: BTreeMap<String, Vec<BorrowedFd<'_>>> =
            control.chain(kernel_lock).map(|(name, socket)| (name.into(), vec![socket.as_fd()])).collect();
        sockets.extend(listeners.iter().map(|(key, all)| (listener_name(*key), all.iter().map(Arc::as_fd).collect())));
        HandoverMessage { facts, sockets }.send(successor).await
    }

    async fn next_byte(&mut self, successor: &mut UnixStream, source: &SourceState) -> io::Result<u8> {
        loop {
            tokio::select! {
                byte = successor.read_u8() => return byte,
                Some(question) = self.admin.questions.recv() => question(self, source),
            }
        }
    }

    /// Lets the successor serve. After an error this process serves again.
    async fn yield_to(&mut self, successor: &mut UnixStream, readiness: u8, source: &SourceState) -> io::Result<()> {
        self.handover.sockets.turn.send_replace(Turn::Waiting);
        self.data_plane.yield_clients();
        let mut announcing = None;
        let mut outcome = within(STATE_TIMEOUT, self.send_state(successor, readiness, &mut announcing)).await;
        if outcome.is_ok() {
            if readiness != READY
                && let Err(error) = relays::send(&self.data_plane, successor).await
            {
                tracing::warn!("cannot hand every connection over, so the rest go on here: {error}");
            }
            outcome = timeout(TRIAL, self.next_byte(successor, source)).await.map_or(Ok(()), |byte| byte.map(drop));
        }
        if outcome.is_ok() {
            self.handover.sockets.turn.send_replace(Turn::Over);
            self.handover.sockets.copies.clear();
            self.handover.listener = None;
            self.data_plane.leave_to_successor().await;
        } else {
            if let Some(HandoverMessage { facts, sockets }) = announcing {
                self.data_plane.announcer.take_over(serde_json::from_value(facts).ok(), sockets);
            }
            self.data_plane.reclaim_clients();
            self.handover.sockets.turn.send_replace(Turn::Active);
            self.handover.listen();
        }
        outcome
    }

    /// Leaves the announcer's state in `announcing`. That comes last, since no heartbeat is sent until it has arrived.
    async fn send_state(
        &self,
        successor: &mut UnixStream,
        readiness: u8,
        announcing: &mut Option<HandoverMessage<OwnedFd>>,
    ) -> io::Result<()> {
        if readiness == READY_FOR_RELAYS_AND_FLOWS {
            flows::send(&self.data_plane.proxy, successor).await?;
        }
        let (state, sockets) = self.data_plane.announcer.pause().await.unzip();
        let message = HandoverMessage { facts: json!(state), sockets: sockets.unwrap_or_default() };
        announcing.insert(message).send(successor).await
    }
}

async fn within<T>(limit: Duration, step: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    timeout(limit, step).await?
}
