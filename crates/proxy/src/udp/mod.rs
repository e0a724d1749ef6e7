//! Forwards UDP. Each client address and port is a flow, with its own socket towards one member.

mod batch;
mod handover;
mod raw;
mod replies;

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::sync::Arc;

pub(crate) use batch::Batch;
pub use handover::FlowState;
use hashlink::LinkedHashMap;
use loadline_http::MatchInput;
use loadline_members::{Direction, Flow, Health, InUse, Moment, is_own_fault};
pub(crate) use raw::RawSender;
pub(crate) use replies::Replies;
use replies::Return;
use rustix::io::Errno;
use rustix::net::{SendFlags, SocketType, connect, send};
use tokio::task::yield_now;

use crate::budget::Permit;
use crate::listener::{Config, Listener, count};
use crate::session::{CloseReason, OpenSession, Session};
use crate::socket::{ListenerSocket, towards};
use crate::worker::Worker;

/// A listener may have this many flows on a worker however busy the worker is, so that a flood on one listener can't
/// starve the others.
const ASSURED_FLOWS: usize = 64;
/// How many full batches to take in a row, before the worker's other sockets get a turn.
const BATCHES_A_TURN: usize = 8;

/// One worker's side of a listener.
struct Port {
    worker: Rc<Worker>,
    listener: Arc<Listener>,
    /// The socket is bound to the listener's address, so replies come from the address that the client sent to.
    socket: ListenerSocket,
    /// Sends the replies instead of `socket`, if that socket is on another port and clients are steered to it.
    sender: Option<Arc<RawSender>>,
    /// The flow whose client has been silent for longest comes first.
    flows: RefCell<LinkedHashMap<Ends, OpenFlow>>,
}

/// A client, and the port that it sends to.
type Ends = (SocketAddr, u16);

struct OpenFlow {
    session: Rc<Session>,
    upstream: Arc<OwnedFd>,
}

impl Drop for OpenFlow {
    fn drop(&mut self) {
        self.session.end(self.session.close_reason().unwrap_or(CloseReason::Replaced));
    }
}

pub(crate) async fn serve(
    worker: Rc<Worker>,
    listener: Arc<Listener>,
    socket: ListenerSocket,
    sender: Option<Arc<RawSender>>,
    inherited: Vec<(FlowState, OwnedFd)>,
) -> io::Result<Infallible> {
    if sender.is_some() {
        batch::report_ports(socket.get_ref(), listener.key.address.is_ipv4())?;
    }
    let port = Rc::new(Port { worker, listener, socket, sender, flows: RefCell::default() });
    inherited.into_iter().for_each(|(state, upstream)| port.resume(&state, upstream));
    loop {
        let mut ready = port.socket.readable().await?;
        port.listener.unless_closed().await;
        if (0..BATCHES_A_TURN).all(|_| port.forward_batch()) {
            yield_now().await;
        } else {
            ready.clear_ready();
        }
    }
}

impl Port {
    /// Returns whether more may be queued.
    fn forward_batch(self: &Rc<Self>) -> bool {
        let batch = &mut *self.worker.udp.borrow_mut();
        if let Err(error) = batch.receive(&self.socket) {
            return error.kind() != io::ErrorKind::WouldBlock;
        }
        let config = self.listener.config.load();
        for (index, (client, payload)) in batch.senders().zip(batch.payloads()).enumerate() {
            let port = if self.sender.is_some() { batch.port(index) } else { self.listener.key.address.port() };
            match client.filter(|client| config.allow.admits(client.ip())) {
                Some(_) if !self.listener.try_charge(Direction::FromClient, payload.len()) => {
                    count(&self.listener.counters.refused_at_limit)
                }
                Some(client) => self.forward(&config, (client, port), payload),
                None => count(&self.listener.counters.refused_by_access),
            }
        }
        batch.is_full()
    }

    fn forward(self: &Rc<Self>, config: &Config, ends: Ends, payload: &[u8]) {
        let flows = &mut *self.flows.borrow_mut();
        if flows.to_back(&ends).is_some_and(|flow| flow.send(payload)) {
            return;
        }
        // A failure to find a member is not cached: the next datagram tries again.
        flows.remove(&ends);
        let Some(flow) = self.open(config, ends) else { return };
        // UDP gets at most half of a worker's permits, since a flow costs its sender nothing.
        if flows.len() >= ASSURED_FLOWS && self.worker.sessions.budget.is_half_full() {
            flows.pop_front();
        }
        flow.send(payload);
        flows.insert(ends, flow);
    }

    fn open(self: &Rc<Self>, config: &Config, ends: Ends) -> Option<OpenFlow> {
        let counters = &self.listener.counters;
        let flow = Flow { client: ends.0, listener: SocketAddr::new(self.listener.key.address.ip(), ends.1) };
        let route = config.router.index.find(MatchInput::default());
        let Some((route, (group, member))) = route.and_then(|id| Some((id, config.router.pick(id, None, flow, &[])?)))
        else {
            count(&counters.refused_for_no_member);
            return None;
        };
        let upstream = match connected_socket(config.target(member.address, flow.listener)) {
            Ok(socket) => socket,
            Err(error) if is_own_fault(&error) => {
                count(&counters.refused_at_limit);
                return None;
            }
            Err(_) => {
                member.report_failure(Moment::now());
                count(&counters.refused_for_no_member);
                return None;
            }
        };
        let Some(permit) = self.worker.sessions.take_permit(&self.listener, config.rate) else {
            count(&counters.refused_at_limit);
            return None;
        };
        let opened = self.start(config, flow, member, upstream, permit)?;
        opened.session.note_route(&config.router, route, group, false);
        Some(opened)
    }

    fn start(
        self: &Rc<Self>,
        config: &Config,
        flow: Flow,
        member: InUse,
        upstream: OwnedFd,
        permit: Permit,
    ) -> Option<OpenFlow> {
        let (upstream, ends, mut is_watched) = (Arc::new(upstream), (flow.client, flow.listener.port()), false);
        let session = self.worker.sessions.start(permit, &self.listener, config, flow, |session| {
            let (port, upstream, last_round) = (Rc::downgrade(self), Arc::clone(&upstream), Cell::new(0));
            let place = self.worker.replies.watch(Return {
                port,
                session: Rc::clone(&session.session),
                upstream,
                ends,
                last_round,
            });
            is_watched = place.is_ok();
            let guard = place.map(|place| FlowGuard { worker: Rc::clone(&self.worker), _session: session, place });
            async move {
                if let Ok(_guard) = guard {
                    std::future::pending::<()>().await;
                }
            }
        });
        tracing::debug!(listener = %flow.listener, client = %flow.client, member = %member.address, "routed a UDP flow");
        let _ = session.member.set(member);
        is_watched.then_some(OpenFlow { session, upstream })
    }
}

impl OpenFlow {
    /// Returns false, having sent nothing, if the flow must move to another member.
    fn send(&self, payload: &[u8]) -> bool {
        let Some(member) =
            self.session.member.get().filter(|member| !member.is_removed() && member.health() != Health::Down)
        else {
            return false;
        };
        // Any other error, a full buffer included, drops the datagram as a network would.
        if send(&*self.upstream, payload, SendFlags::empty()).is_err_and(is_unreachable) {
            member.report_failure(Moment::now());
            return false;
        }
        self.session.count(Direction::FromClient, payload.len());
        self.session.touch();
        true
    }
}

/// A flow's task holds this guard. Dropping it removes the flow from the worker's tables.
struct FlowGuard {
    worker: Rc<Worker>,
    _session: OpenSession,
    place: usize,
}

impl Drop for FlowGuard {
    fn drop(&mut self) {
        let Return { port, upstream, ends, .. } = self.worker.replies.forget(self.place);
        if let Some(port) = port.upgrade() {
            let mut flows = port.flows.borrow_mut();
            // The client may have a newer flow by now.
            if flows.get(&ends).is_some_and(|flow| Arc::ptr_eq(&flow.upstream, &upstream)) {
                flows.remove(&ends);
            }
        }
    }
}

fn connected_socket(member: SocketAddr) -> io::Result<OwnedFd> {
    let socket = towards(member, SocketType::DGRAM)?;
    connect(&socket, &member)?;
    Ok(socket)
}

fn is_unreachable(errno: Errno) -> bool {
    matches!(errno, Errno::CONNREFUSED | Errno::HOSTUNREACH | Errno::NETUNREACH | Errno::ACCESS)
}
