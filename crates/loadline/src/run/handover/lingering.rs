//! A process that has handed over, and still has connections that could not move.
//!
//! It follows no plan. The process that serves tells it which addresses no longer reach this machine, through a socket
//! in the state folder, so that it doesn't keep members' sessions for clients that are gone.

use std::collections::BTreeSet;
use std::io;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use loadline_cluster::OwnPod;
use tokio::io::AsyncReadExt;
use tokio::net::{UnixDatagram, UnixStream};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::with_socket_path;
use crate::run::node::Node;

const SOCKET_PREFIX: &str = "lingering-";
/// A notice is a JSON list of addresses, and this many fit its largest size.
const ADDRESSES_A_NOTICE: usize = 1000;
const MAX_NOTICE: usize = 64 * 1024;
const POLL: Duration = Duration::from_millis(100);

/// Tells every lingering process that clients of these addresses may no longer reach this machine.
pub fn tell_lingering(state: &Path, addresses: &BTreeSet<IpAddr>) {
    if addresses.is_empty() {
        return;
    }
    let addresses = Vec::from_iter(addresses);
    let names = state.read_dir().into_iter().flatten().filter_map(|entry| entry.ok()?.file_name().into_string().ok());
    for name in names.filter(|name| name.starts_with(SOCKET_PREFIX)) {
        let tell = |path: &str| {
            let socket = std::os::unix::net::UnixDatagram::unbound()?;
            socket.set_nonblocking(true)?;
            let send = |some: &[&IpAddr]| socket.send_to(&serde_json::to_vec(some)?, path).map(drop);
            addresses.chunks(ADDRESSES_A_NOTICE).try_for_each(send)
        };
        if with_socket_path(state, &name, tell).is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused) {
            // Its process was killed.
            let _ = std::fs::remove_file(state.join(name));
        }
    }
}

struct Notices {
    socket: UnixDatagram,
    path: PathBuf,
    buffer: Vec<u8>,
}

impl Notices {
    fn open(state: &Path) -> io::Result<Self> {
        // Each container's process has the ID 1, so the time tells them apart.
        let name = format!("{SOCKET_PREFIX}{}.sock", SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros());
        let socket = with_socket_path(state, &name, |path| UnixDatagram::bind(path))?;
        Ok(Self { socket, path: state.join(name), buffer: vec![0; MAX_NOTICE] })
    }

    /// This is cancel safe.
    async fn next(&mut self) -> Option<BTreeSet<IpAddr>> {
        let length = self.socket.recv(&mut self.buffer).await.ok()?;
        serde_json::from_slice(&self.buffer[..length]).ok()
    }
}

impl Drop for Notices {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.path);
    }
}

impl Node {
    /// Serves the open connections until they end, or until the timeout or a second signal, since a supervisor always
    /// sends a first one. In a container it then waits for that first signal, or the container would be restarted and
    /// take over again.
    pub async fn linger(&mut self, mut successor: UnixStream, mut pod: Option<OwnPod>) {
        let (pid, connections, seconds) =
            (std::process::id(), self.data_plane.open_connections(), self.linger_timeout.as_secs());
        tracing::info!(pid, connections, "has handed over, and lets its connections finish for at most {seconds} s");
        let (mut deadline, mut signals) = (Instant::now() + self.linger_timeout, 0);
        let warn = |error: &io::Error| tracing::warn!("will not learn when an address leaves this machine: {error}");
        let mut notices = Notices::open(&self.handover.state_path).inspect_err(warn).ok();
        let mut leaving = JoinSet::new();
        while signals < 2 && self.data_plane.has_connections() && Instant::now() < deadline {
            tokio::select! {
                () = self.stop_signals.next() => {
                    signals += 1;
                    if signals == 1 {
                        tracing::info!("lingers on, and a second stop signal would end its connections");
                    }
                    if let Some(pod) = pod.take() {
                        leaving.spawn(async move { pod.leave_daemon_set().await });
                    }
                }
                Some(Ok(Err(error))) = leaving.join_next() => {
                    tracing::warn!(
                        "a rollout would wait for this pod, so its connections get only the stop timeout: {error}"
                    );
                    deadline = deadline.min(Instant::now() + self.stop_timeout);
                }
                Some(addresses) = async { notices.as_mut()?.next().await } => {
                    self.data_plane.proxy.drop_unreachable_clients(&addresses);
                }
                () = sleep(POLL) => {}
            }
        }
        drop(notices);
        tracing::info!(cut_connections = self.data_plane.open_connections(), "has stopped lingering");
        self.data_plane.clear();
        if signals == 1 {
            // If the process ended between the two writes of leaving, the DaemonSet might not count its pods again.
            tokio::select! {
                _ = leaving.join_next() => {}
                () = self.stop_signals.next() => {}
            }
        }
        if signals == 0 && self.admin.instance.is_some() {
            tokio::select! {
                () = self.stop_signals.next() => {}
                _ = successor.read_u8() => tracing::warn!("the successor has ended"),
            }
        }
    }
}
