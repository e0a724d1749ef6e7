//! One process taking over from another on the same machine.
//!
//! 1. The old one sends copies of its sockets. It goes on forwarding and announcing, but follows no change.
//! 2. The new one builds its plan and probes its members. If it dies, or is too slow, the old one resumes.
//! 3. The new one says that it is ready. The old one sends its UDP flows, its place in the election and its BGP
//!    sessions, and then its plain TCP connections. If the old one has died, the new one goes on without these.
//! 4. For a second the old one can still resume, and does so if the new one dies.
//! 5. The old one lingers, until the connections that could not move have ended.
//!
//! This module holds the Unix socket between the two. [`successor`] and [`predecessor`] have what each does in turn.

mod flows;
mod lingering;
mod message;
mod predecessor;
mod relays;
mod sockets;
mod successor;

use std::collections::BTreeMap;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
pub use lingering::tell_lingering;
use loadline_proxy::{FlowState, RelayState};
use loadline_state::{StateDir, StateError};
use message::HandoverMessage;
use serde_json::Value;
pub use sockets::InheritedSockets;
use sockets::Turn;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::watch;

const SOCKET_FILE: &str = "successor.sock";
/// The names under which the two locks are sent.
pub const KERNEL_LOCK: &str = "kernel";
const STATE_LOCK: &str = "state";
const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// How long a successor has to get ready.
const READY_TIMEOUT: Duration = Duration::from_secs(30);

/// The successor sends one of these bytes when it is ready. The first release sends and expects only the first.
const READY: u8 = 1;
const READY_FOR_RELAYS: u8 = 2;
const READY_FOR_RELAYS_AND_FLOWS: u8 = 3;
/// The successor has been told to stop, so its end is no reason to resume.
const STOPPING: u8 = 4;

pub struct Handover {
    pub sockets: InheritedSockets,
    predecessor: Option<Predecessor>,
    state_path: PathBuf,
    /// The socket that a successor connects to, with the inode of its file.
    listener: Option<(UnixListener, Option<u64>)>,
}

/// The process that serves until this one takes over. It watches the stream to see whether this one lives.
struct Predecessor {
    stream: UnixStream,
    /// The byte that asks for all that both processes can move.
    readiness: u8,
}

impl Predecessor {
    fn new(stream: UnixStream, facts: &Value) -> Self {
        let readiness = match (facts["relays"] == RelayState::VERSION, facts["flows"] == FlowState::VERSION) {
            (true, true) => READY_FOR_RELAYS_AND_FLOWS,
            (true, false) => READY_FOR_RELAYS,
            (false, _) => READY,
        };
        Self { stream, readiness }
    }
}

impl Handover {
    /// With `takes_over`, a process that has the state folder is asked for its sockets. One that can't hand them over,
    /// being too old or on its way out, is waited for.
    pub async fn open(path: &Path, machine: &str, takes_over: bool) -> Result<(Self, StateDir)> {
        loadline_proxy::raise_file_limit();
        let mut has_waited = false;
        let (state, predecessor, unclaimed) = loop {
            match StateDir::open(path) {
                Err(StateError::Locked(_)) if takes_over => {}
                opened => break (opened?, None, BTreeMap::new()),
            }
            let failure = || format!("cannot take over from the Loadline that uses {}", path.display());
            if let Some(mut stream) = connect(path).with_context(failure)? {
                match HandoverMessage::receive(&mut stream).await {
                    Ok(HandoverMessage { facts, mut sockets }) => {
                        ensure!(
                            facts["machine"] == machine,
                            "{}: its --node is {}; give this one the same",
                            failure(),
                            facts["machine"]
                        );
                        let lock = sockets.remove(STATE_LOCK).and_then(|mut lock| lock.pop()).with_context(failure)?;
                        break (StateDir::inherit(path, lock), Some(Predecessor::new(stream, &facts)), sockets);
                    }
                    Err(error)
                        if matches!(error.kind(), io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset) => {}
                    Err(error) => return Err(error).with_context(failure),
                }
            }
            if !std::mem::replace(&mut has_waited, true) {
                tracing::info!("waiting for the Loadline that uses {} to hand over or to end", path.display());
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        };
        let sockets = InheritedSockets {
            unclaimed,
            copies: [(STATE_LOCK.into(), state.lock().try_clone_to_owned()?)].into(),
            turn: watch::Sender::new(if predecessor.is_none() { Turn::Active } else { Turn::Waiting }),
        };
        Ok((Self { sockets, predecessor, state_path: path.into(), listener: None }, state))
    }

    /// Listens for successors, unless this process's socket file is in place.
    fn listen(&mut self) {
        let inode = || Some(self.state_path.join(SOCKET_FILE).metadata().ok()?.ino());
        if self.listener.as_ref().is_some_and(|(_, own)| *own == inode()) {
            return;
        }
        let _ = std::fs::remove_file(self.state_path.join(SOCKET_FILE));
        match with_socket_path(&self.state_path, SOCKET_FILE, |path| UnixListener::bind(path)) {
            Ok(listener) => self.listener = Some((listener, inode())),
            Err(error) => {
                tracing::warn!("no process can take over from this one, since {SOCKET_FILE} can't be made: {error}");
            }
        }
    }

    /// Makes the state folder anew if it has been deleted.
    pub fn restore_state(&mut self, state: &mut StateDir) -> Result<()> {
        if state.restore()? {
            tracing::warn!("{} was deleted, and is made anew", state.path().display());
            self.sockets.copies.insert(STATE_LOCK.into(), state.lock().try_clone_to_owned()?);
            if self.listener.is_some() {
                self.listen();
            }
        }
        Ok(())
    }

    /// Stops accepting successors. A process that starts now waits for the state folder.
    pub fn close(&mut self) {
        if let Some(predecessor) = self.predecessor.as_ref().filter(|_| !self.sockets.is_taking_over()) {
            let _ = predecessor.stream.try_write(&[STOPPING]);
        }
        if self.listener.take().is_some() {
            let _ = std::fs::remove_file(self.state_path.join(SOCKET_FILE));
        }
        self.sockets.copies.clear();
    }

    /// This is cancel safe.
    pub async fn next_successor(&self) -> UnixStream {
        let Some((listener, _)) = &self.listener else { return std::future::pending().await };
        loop {
            match listener.accept().await {
                Ok((stream, _)) if is_same_user(&stream) => return stream,
                Ok(_) => {}
                Err(_) => tokio::time::sleep(RETRY_PAUSE).await,
            }
        }
    }
}

/// Removes the socket file that a killed process has left.
pub fn remove_socket(state: &StateDir) {
    let _ = std::fs::remove_file(state.path().join(SOCKET_FILE));
}

/// A socket's path can't be long, so it is reached through the open folder.
fn with_socket_path<T>(state: &Path, name: &str, open: impl FnOnce(&str) -> io::Result<T>) -> io::Result<T> {
    let folder = std::fs::File::open(state)?;
    open(&format!("/proc/self/fd/{}/{name}", std::os::fd::AsRawFd::as_raw_fd(&folder)))
}

fn is_same_user(stream: &UnixStream) -> bool {
    stream.peer_cred().is_ok_and(|peer| peer.uid() == rustix::process::geteuid().as_raw())
}

fn connect(state: &Path) -> io::Result<Option<UnixStream>> {
    let Ok(stream) = with_socket_path(state, SOCKET_FILE, |path| std::os::unix::net::UnixStream::connect(path)) else {
        return Ok(None);
    };
    stream.set_nonblocking(true)?;
    let stream = UnixStream::from_std(stream)?;
    if is_same_user(&stream) { Ok(Some(stream)) } else { Err(io::Error::other("it runs as another user")) }
}
