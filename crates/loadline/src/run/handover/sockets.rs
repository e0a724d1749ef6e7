//! The sockets that pass from process to process.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::pin::pin;

use loadline_model::{ListenerKey, Protocol};
use tokio::sync::watch;

pub struct InheritedSockets {
    /// The predecessor's sockets that nothing here has asked for yet, by name.
    pub(super) unclaimed: BTreeMap<String, Vec<OwnedFd>>,
    /// Copies of the control plane's sockets, for a successor.
    pub(super) copies: BTreeMap<String, OwnedFd>,
    pub(super) turn: watch::Sender<Turn>,
}

/// Whether this process is the one that answers on the shared sockets.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Turn {
    Waiting,
    Active,
    Over,
}

#[derive(Clone)]
pub struct Activity(watch::Receiver<Turn>);

impl Activity {
    /// Runs `work` while this process is the active one, and drops it once another has taken over for good.
    pub async fn during(mut self, work: impl Future) {
        let mut work = pin!(work);
        while self.0.wait_for(|turn| *turn != Turn::Waiting).await.is_ok_and(|turn| *turn == Turn::Active) {
            tokio::select! {
                _ = &mut work => return,
                changed = self.0.changed() => if changed.is_err() { return },
            }
        }
    }
}

impl InheritedSockets {
    /// Whether a predecessor still answers on the shared sockets.
    pub fn is_taking_over(&self) -> bool {
        *self.turn.borrow() != Turn::Active
    }

    pub fn activity(&self) -> Activity {
        Activity(self.turn.subscribe())
    }

    pub fn take(&mut self, name: &str) -> Option<OwnedFd> {
        self.unclaimed.remove(name)?.pop()
    }

    /// The predecessor's socket of this name, or else a new one.
    pub fn socket<S: AsFd + From<OwnedFd>>(
        &mut self,
        name: String,
        bind: impl FnOnce() -> io::Result<S>,
    ) -> io::Result<S> {
        let socket = self.take(&name).map_or_else(bind, |socket| Ok(socket.into()))?;
        self.copies.insert(name, socket.as_fd().try_clone_to_owned()?);
        Ok(socket)
    }

    pub fn take_listeners(&mut self) -> loadline_proxy::Sockets {
        let listeners = self.unclaimed.extract_if(.., |name, _| listener_key(name).is_some());
        listeners.filter_map(|(name, sockets)| Some((listener_key(&name)?, sockets))).collect()
    }
}

pub(super) fn listener_name(key: ListenerKey) -> String {
    format!("listener {} {}", if key.protocol == Protocol::Tcp { "tcp" } else { "udp" }, key.address)
}

fn listener_key(name: &str) -> Option<ListenerKey> {
    let (protocol, address) = name.strip_prefix("listener ")?.split_once(' ')?;
    Some(ListenerKey {
        address: address.parse().ok()?,
        protocol: if protocol == "tcp" { Protocol::Tcp } else { Protocol::Udp },
    })
}
