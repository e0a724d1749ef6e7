//! What the new process does in a handover.

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use loadline_members::{Group, Health};
use loadline_proxy::FlowState;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{Instant, sleep, timeout};

use super::message::HandoverMessage;
use super::{Predecessor, READY, READY_FOR_RELAYS_AND_FLOWS, READY_TIMEOUT, Turn, connect, flows, relays};
use crate::run::node::Node;

const FIRST_PROBES_TIMEOUT: Duration = Duration::from_secs(3);
const POLL: Duration = Duration::from_millis(20);

impl Node {
    /// Takes over from the predecessor, if there is one. Call this once the machine has a whole plan.
    pub async fn take_over(&mut self) -> Result<()> {
        if let Some(predecessor) = self.handover.predecessor.take_if(|_| self.handover.sockets.is_taking_over()) {
            self.await_first_probes().await;
            self.data_plane.announcer.settle().await;
            self.handover.predecessor = self.take_over_from(predecessor).await?;
            self.follow_moves();
        }
        self.handover.listen();
        Ok(())
    }

    async fn await_first_probes(&self) {
        let deadline = Instant::now() + FIRST_PROBES_TIMEOUT;
        let is_probing = |group: &Group| group.slots().iter().any(|slot| slot.member.health() == Health::Unprobed);
        while self.data_plane.groups(is_probing).any(|is_probing| is_probing) && Instant::now() < deadline {
            sleep(POLL).await;
        }
    }

    /// Returns the predecessor, unless it has died.
    async fn take_over_from(&mut self, mut predecessor: Predecessor) -> Result<Option<Predecessor>> {
        match predecessor.ask_for_state().await {
            Ok((flows, announcing)) => self.start_serving(flows, announcing)?,
            Err(error) => {
                drop(predecessor);
                ensure!(
                    !is_served(&self.handover.state_path).await,
                    "the running Loadline has given up waiting, and goes on; start this one again: {error}"
                );
                tracing::warn!(
                    "the last process has ended during the handover, so this one serves without its connections"
                );
                self.start_serving(Vec::new(), HandoverMessage::without_sockets(Default::default()))?;
                return Ok(None);
            }
        }
        let connections = match predecessor.readiness {
            READY => Ok(0),
            _ => relays::receive(&self.data_plane, &mut predecessor.stream).await,
        };
        match connections {
            Ok(connections) => tracing::info!(connections, "has taken over from the last process"),
            Err(error) => tracing::warn!("has taken over from the last process, but not all its connections: {error}"),
        }
        Ok(Some(predecessor))
    }

    fn start_serving(&mut self, flows: Vec<(FlowState, OwnedFd)>, announcing: HandoverMessage) -> io::Result<()> {
        self.data_plane.announcer.take_over(serde_json::from_value(announcing.facts).ok(), announcing.sockets);
        self.data_plane.proxy.take_over_with(flows)?;
        self.handover.sockets.unclaimed.clear();
        // The name server must have its names before it answers.
        self.is_ready = true;
        self.weigh_addresses();
        self.handover.sockets.turn.send_replace(Turn::Active);
        Ok(())
    }
}

impl Predecessor {
    /// Returns the UDP flows, and the announcer's state.
    async fn ask_for_state(&mut self) -> io::Result<(Vec<(FlowState, OwnedFd)>, HandoverMessage)> {
        self.stream.write_u8(self.readiness).await?;
        let has_flows = self.readiness == READY_FOR_RELAYS_AND_FLOWS;
        let flows = if has_flows { flows::receive(&mut self.stream).await? } else { Vec::new() };
        Ok((flows, HandoverMessage::receive(&mut self.stream).await?))
    }
}

/// Whether another process serves from the state folder. A closed stream doesn't tell, since one that has given up
/// waiting closes it too. But only a living one starts another handover.
async fn is_served(state: &Path) -> bool {
    let Ok(Some(mut stream)) = connect(state) else { return false };
    timeout(READY_TIMEOUT, stream.read_u8()).await.map_or(true, |first_byte| first_byte.is_ok())
}
