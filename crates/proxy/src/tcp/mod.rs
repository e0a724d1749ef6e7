//! Accepts TCP clients. Each goes on to TLS and HTTP, or is connected to a member and relayed.

mod buffers;
mod connect;
pub(crate) mod hello;
mod passthrough;
pub(crate) mod proxied;
mod secure;

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

pub(crate) use buffers::{Buffers, PIPE_SIZE, Pipe};
pub(crate) use connect::{connect, into_stream};
use loadline_members::{Direction, Flow, is_own_fault};
use rustix::io::Errno;
use rustix::net::{SocketFlags, acceptfrom_with, sockopt};
use tokio::io::Interest;

use crate::listener::{Config, Listener, count};
use crate::relay::SocketRelay;
use crate::session::{CloseReason, OpenSession, Session};
use crate::socket::{ListenerSocket, Socket, register};
use crate::worker::Worker;

pub(crate) const BOTH_WAYS: Interest = Interest::READABLE.add(Interest::WRITABLE);

/// How many clients to accept in one go, so that a flood on one listener leaves time for the others.
const ACCEPTS_A_TURN: usize = 64;
/// With no file descriptor left, `accept` fails at once each time. This pause keeps the worker from spinning.
const PAUSE_WHEN_SHORT: Duration = Duration::from_millis(100);
const AT_LIMIT: &str = "a limit on connections or files is reached";

pub(crate) async fn serve(
    worker: Rc<Worker>,
    listener: Arc<Listener>,
    socket: ListenerSocket,
    spreads: bool,
) -> io::Result<Infallible> {
    let take = |stream, client| match spreads {
        true => worker.spread(&listener, stream, client),
        false => admit(&worker, &listener, stream, client),
    };
    accept_all(&socket, async || listener.unless_closed().await, take).await
}

/// `is_open` waits for as long as this process takes no clients.
pub(crate) async fn accept_all(
    socket: &ListenerSocket,
    mut is_open: impl AsyncFnMut(),
    take: impl Fn(OwnedFd, SocketAddr),
) -> io::Result<Infallible> {
    'waiting: loop {
        let mut ready = socket.readable().await?;
        is_open().await;
        for _ in 0..ACCEPTS_A_TURN {
            match acceptfrom_with(socket, SocketFlags::NONBLOCK | SocketFlags::CLOEXEC) {
                Ok((stream, peer)) => {
                    if let Some(client) = peer.and_then(|peer| SocketAddr::try_from(peer).ok()) {
                        take(stream, client);
                    }
                }
                Err(Errno::AGAIN) => {
                    ready.clear_ready();
                    continue 'waiting;
                }
                Err(error) if is_own_fault(&error.into()) => tokio::time::sleep(PAUSE_WHEN_SHORT).await,
                // Any other error affects only one client, so keep accepting.
                Err(_) => {}
            }
        }
        tokio::task::yield_now().await;
    }
}

pub(crate) fn admit(worker: &Rc<Worker>, listener: &Arc<Listener>, stream: OwnedFd, client: SocketAddr) {
    let config = listener.config.load();
    let asked_for = config.range.as_ref().and_then(|_| rustix::net::getsockname(&stream).ok()?.try_into().ok());
    let flow = Flow { client, listener: asked_for.unwrap_or(listener.key.address) };
    match &config.router.table().proxy_header_from {
        Some(proxies) if proxies.admits(client.ip()) => proxied::admit(worker, listener, stream, flow),
        _ => admit_client(worker, listener, &config, stream, flow),
    }
}

fn admit_client(worker: &Rc<Worker>, listener: &Arc<Listener>, config: &Config, stream: OwnedFd, flow: Flow) {
    // While a challenge is open, a barred client is let in far enough to show whether it is the CA.
    let may_be_ca = || !config.challenges.is_empty() && config.tls_hosts.is_none();
    let (refusals, reason) = if !config.allow.admits(flow.client.ip()) && !may_be_ca() {
        (&listener.counters.refused_by_access, "the listener's access rules bar the client")
    } else if let Some(permit) = worker.sessions.take_permit(listener, config.rate) {
        let (sessions, worker, descriptor) = (&worker.sessions, Rc::clone(worker), stream.as_raw_fd());
        let session = match config.http.is_some() || config.terminates_tls() {
            true if config.tls_hosts.as_ref().is_some_and(|hosts| hosts.has_passthrough) => {
                sessions
                    .start(permit, listener, config, flow, |session| passthrough::serve(worker, session, stream, flow))
            }
            true => {
                sessions.start(permit, listener, config, flow, |session| secure::serve(worker, session, stream, flow))
            }
            false => sessions.start(permit, listener, config, flow, |session| forward(worker, session, stream, flow)),
        };
        return session.note_socket(descriptor);
    } else {
        (&listener.counters.refused_at_limit, AT_LIMIT)
    };
    refuse(&stream, flow, refusals, reason);
}

fn refuse(stream: impl AsFd, flow: Flow, refusals: &AtomicU64, reason: &str) {
    tracing::debug!(listener = %flow.listener, client = %flow.client, reason, "refused a connection");
    count(refusals);
    reset_on_close(stream);
}

async fn forward(worker: Rc<Worker>, session: OpenSession, client: OwnedFd, flow: Flow) {
    // A client that speaks first has usually done so by now.
    let mut opening = Vec::new();
    let early = worker.tcp.borrow_mut().read_early(&client, &mut opening);
    let (Ok(_), Ok(client)) = (early, register(client, BOTH_WAYS)) else {
        return session.note_close(CloseReason::Reset);
    };
    // The first steps are boxed, so that an idle connection doesn't carry their state.
    let routes_by_name = routes_by_name(&session.listener.config.load());
    let sni = if routes_by_name { Box::pin(hello::server_name(&worker, &client, &mut opening)).await } else { None };
    let from_client = opening.len();
    let connected = Box::pin(open_member(&session, sni.as_deref(), flow, &mut opening)).await;
    let Some(member) = connected else { return reset_on_close(&client) };
    SocketRelay::new(&worker, &session, [client, member], opening, from_client).run().await;
}

/// A listener with no route refuses its clients at once, instead of waiting for a name.
fn routes_by_name(config: &Config) -> bool {
    config.router.index.has_choices() && config.router.table().routes().next().is_some()
}

/// Connects to a member for a plain relay. `opening` has the client's first bytes, and gains any PROXY header.
async fn open_member(session: &Session, sni: Option<&str>, flow: Flow, opening: &mut Vec<u8>) -> Option<Socket> {
    session.charge(Direction::FromClient, opening.len());
    let with_header = async |socket, connect::Opening { header, .. }| Ok((socket, header));
    let (member, header) = connect::to_member(session, sni, flow, !opening.is_empty(), with_header).await?;
    session.touch();
    opening.splice(..0, header);
    Some(member)
}

/// Makes the peer see an error, where an orderly close would look like a complete answer.
pub(crate) fn reset_on_close(stream: impl AsFd) {
    let _ = sockopt::set_socket_linger(stream, Some(Duration::ZERO));
}
