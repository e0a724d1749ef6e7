//! Electing the machine that writes. It saves conflicts and is no safeguard: every write is conditional, so two
//! leaders can't do harm.

use std::time::Duration;

use kube_lease_manager::{LeaseManager, LeaseManagerBuilder};
use tokio::sync::mpsc::Sender;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use super::roster::Roster;
use super::{FIELD_MANAGER, Message};

pub(super) const LEADER_LEASE: &str = "loadline-leader";
/// Also the longest that new Services wait after a leader dies.
const LEASE_SECONDS: u64 = 8;
const RENEW_WITH_SECONDS_LEFT: u64 = 3;
const PAUSE: Duration = Duration::from_secs(1);
/// The library's requests have no deadline, so each wait for a change is cut off and begun again.
const LONGEST_WAIT: Duration = Duration::from_secs(30);

/// Gives the Lease up when `stop`'s sender is dropped.
pub(super) async fn campaign(roster: Roster, machine: String, messages: Sender<Message>, stop: oneshot::Receiver<()>) {
    let mut manager = None;
    let contend = async {
        loop {
            match timeout(LONGEST_WAIT, next_change(&mut manager, &roster, &machine)).await {
                Ok(Ok(leading)) => drop(messages.send(Message::Leading(leading)).await),
                Ok(Err(error)) => {
                    tracing::debug!("cannot use the Lease {LEADER_LEASE}: {error}");
                    // A new manager starts as a follower, and makes the Lease again if it was deleted.
                    manager = None;
                    let _ = messages.send(Message::Leading(false)).await;
                    sleep(PAUSE).await;
                }
                Err(_) => {}
            }
        }
    };
    tokio::select! {
        () = contend => {}
        _ = stop => {}
    }
    if let Some(manager) = manager {
        let _ = timeout(PAUSE, manager.release()).await;
    }
}

async fn next_change(
    manager: &mut Option<LeaseManager>,
    roster: &Roster,
    machine: &str,
) -> kube_lease_manager::Result<bool> {
    let manager = match manager {
        Some(manager) => manager,
        None => manager.insert(
            LeaseManagerBuilder::new(roster.client.clone(), LEADER_LEASE)
                .with_namespace(&roster.namespace)
                .with_identity(machine)
                .with_field_manager(FIELD_MANAGER)
                .with_grace(RENEW_WITH_SECONDS_LEFT)
                .with_duration(LEASE_SECONDS)
                .build()
                .await?,
        ),
    };
    manager.changed().await
}
