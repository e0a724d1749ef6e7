//! Stopping with no successor.

use std::time::Duration;

use anyhow::{Context, Result};
use loadline_fastpath::Kernel;
use tokio::time::{Instant, sleep};

use super::node::{Node, Wake};
use super::source::SourceState;

/// After withdrawing its addresses, a machine serves on until the neighbours and routers have heard of that.
const WITHDRAWAL_GRACE: Duration = Duration::from_millis(300);

impl Node {
    /// Withdraws the addresses, lets connections drain until the timeout or a second signal, and removes the routes.
    /// The kernel path goes on for the next process, unless Loadline is being uninstalled.
    pub async fn stop(&mut self, is_uninstalled: bool) -> Result<()> {
        tracing::info!("stopping");
        self.is_ready = false;
        self.handover.close();
        if self.handover.sockets.is_taking_over() {
            return Ok(());
        }
        if self.peers.are_expected || self.data_plane.has_bgp_peers() {
            self.prepare_to_leave(self.addresses.states.keys().copied().collect());
            self.data_plane.announcer.withdraw();
            sleep(WITHDRAWAL_GRACE).await;
        }
        self.data_plane.stop_listening();
        let deadline = Instant::now() + self.stop_timeout;
        while !is_uninstalled && self.data_plane.has_connections() && Instant::now() < deadline {
            tokio::select! {
                wake = self.next_wake() => match wake? {
                    Wake::Asked(question) => question(self, &SourceState::default()),
                    Wake::Stop => break,
                    Wake::Inputs | Wake::Tick | Wake::Judged(_) | Wake::Successor(_) => {}
                },
                () = sleep(Duration::from_millis(50)) => {}
            }
        }
        while let Ok(reports) = self.addresses.reports.try_recv() {
            self.observe(reports);
        }
        if self.data_plane.has_connections() {
            tracing::warn!(
                connections = self.data_plane.open_connections(),
                "cuts the connections that are still open"
            );
        }
        self.end_moves();
        let removed =
            self.data_plane.kernel_path.kernel.take().filter(|_| is_uninstalled).map_or(Ok(()), Kernel::remove);
        self.data_plane.clear();
        self.data_plane.announcer.stop().await;
        removed.context("cannot remove the kernel path; run `loadline cleanup`")
    }

    /// Stays alive after [`stop`](Self::stop) until a signal comes, so that nothing restarts the process.
    pub async fn idle(&mut self) {
        loop {
            tokio::select! {
                Some(question) = self.admin.questions.recv() => question(self, &SourceState::default()),
                () = self.stop_signals.next() => return,
            }
        }
    }
}
