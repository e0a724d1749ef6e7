//! Takes the connections of a proxy in front of Loadline, which names each client in a PROXY header.

pub(crate) mod header;

use std::io;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use header::{Header, Parsed};
use loadline_members::Flow;
use rustix::net::{RecvFlags, recv};
use tokio::io::Interest;
use tokio::task::spawn_local;
use tokio::time::timeout;

use super::{AT_LIMIT, admit_client, refuse};
use crate::budget::Permit;
use crate::listener::{Listener, count};
use crate::socket::{Socket, register};
use crate::worker::Worker;

/// A proxy sends its header at once. This leaves time for a few lost packets.
const HEADER_TIMEOUT: Duration = Duration::from_secs(5);
const NO_HEADER: &str = "the peer must begin with a PROXY header, and has sent no valid one in time";

/// A connection whose client is not known yet, so that it has no session. It takes its share of the worker's files, and
/// counts as open, so that a process that is stopping waits for it.
struct Waiting(Arc<Listener>);

impl Waiting {
    fn new(listener: &Arc<Listener>) -> Self {
        count(&listener.counters.open);
        Self(Arc::clone(listener))
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        self.0.counters.open.fetch_sub(1, Relaxed);
    }
}

/// Reads the header, and then admits the client that it names as any other. `peer` is the proxy's own connection.
pub(super) fn admit(worker: &Rc<Worker>, listener: &Arc<Listener>, stream: OwnedFd, peer: Flow) {
    worker.sessions.pool.free_files();
    match worker.sessions.budget.take(&listener.limiter) {
        Some(permit) => drop(spawn_local(serve(Rc::clone(worker), Waiting::new(listener), permit, stream, peer))),
        None => refuse(&stream, peer, &listener.counters.refused_at_limit, AT_LIMIT),
    }
}

async fn serve(worker: Rc<Worker>, waiting: Waiting, permit: Permit, stream: OwnedFd, peer: Flow) {
    let (Ok(socket), listener) = (register(stream, Interest::READABLE), &waiting.0) else { return };
    let header = timeout(HEADER_TIMEOUT, read_header(&worker, &socket)).await;
    drop(permit);
    match header {
        Ok(Ok(Some(Header { flow, .. }))) => {
            admit_client(&worker, listener, &listener.config.load(), socket.into_inner(), flow.unwrap_or(peer));
        }
        // A proxy's health check may connect and leave, which is no refusal.
        Ok(Err(_)) => {}
        Ok(Ok(None)) | Err(_) => refuse(&socket, peer, &listener.counters.refused_by_access, NO_HEADER),
    }
}

/// Takes the header from the socket, and leaves all that follows it. Returns `None` if there is no valid header.
async fn read_header(worker: &Worker, socket: &Socket) -> io::Result<Option<Header>> {
    loop {
        let mut ready = socket.readable().await?;
        let buffers = &mut *worker.tcp.borrow_mut();
        match header::parse(buffers.peek(socket)?) {
            Parsed::Complete(header) => {
                let (taken, _) = recv(socket, &mut buffers.scratch[..header.length], RecvFlags::empty())?;
                return Ok((taken == header.length).then_some(header));
            }
            Parsed::Invalid => return Ok(None),
            Parsed::Partial if ready.ready().is_read_closed() => return Err(io::ErrorKind::UnexpectedEof.into()),
            Parsed::Partial => ready.clear_ready(),
        }
    }
}
