//! Carries members' datagrams back to their clients, for all of a worker's flows.
//!
//! The flows' sockets have their own level-triggered epoll. One read for each socket is therefore enough, with no
//! second read to find it empty, and the replies of many flows are sent in one call.

use std::cell::{Cell, RefCell};
use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::rc::{Rc, Weak};
use std::sync::Arc;

use loadline_members::{Direction, Moment};
use rustix::event::{Timespec, epoll};
use rustix::net::{MMsgHdr, RecvFlags, SendAncillaryBuffer, SendFlags, SocketAddrAny, recv, sendmmsg};
use slab::Slab;
use tokio::io::Interest;
use tokio::sync::Notify;
use tokio::task::yield_now;

use super::batch::DATAGRAM_SIZE;
use super::{Ends, FlowState, Port, is_unreachable};
use crate::session::{CloseReason, Session};
use crate::socket::{Socket, register};

const FLOWS_A_ROUND: usize = 64;
const ROUNDS_A_TURN: usize = 4;
/// How many datagrams to take at once from a flow that is ready round after round.
const DATAGRAMS_OF_A_STREAM: usize = 16;

pub(crate) struct Replies {
    epoll: Socket,
    flows: RefCell<Slab<Return>>,
    is_paused: Cell<bool>,
    resumed: Notify,
}

/// The state that is needed to send one flow's replies to its client.
pub(super) struct Return {
    /// The reference is weak, so that closing the listener frees its port at once.
    pub port: Weak<Port>,
    pub session: Rc<Session>,
    pub upstream: Arc<OwnedFd>,
    pub ends: Ends,
    pub last_round: Cell<u64>,
}

/// Replies that are queued to be sent from one port.
struct Outbox {
    port: Option<Rc<Port>>,
    bytes: Box<[u8]>,
    datagrams: Vec<(SocketAddrAny, Range<usize>)>,
}

impl Replies {
    pub fn new() -> io::Result<Self> {
        let epoll = register(epoll::create(epoll::CreateFlags::CLOEXEC)?, Interest::READABLE)?;
        Ok(Self { epoll, flows: RefCell::default(), is_paused: Cell::new(false), resumed: Notify::new() })
    }

    pub fn flows(&self) -> Vec<(FlowState, Arc<OwnedFd>)> {
        let flows = self.flows.borrow();
        flows.iter().filter_map(|(_, flow)| Some((FlowState::of(flow)?, Arc::clone(&flow.upstream)))).collect()
    }

    pub fn pause(&self, is_paused: bool) {
        self.is_paused.set(is_paused);
        self.resumed.notify_one();
    }

    /// Starts to watch a flow, and returns the number to [`forget`](Self::forget) it by.
    pub(super) fn watch(&self, flow: Return) -> io::Result<usize> {
        let flows = &mut *self.flows.borrow_mut();
        let data = epoll::EventData::new_u64(flows.vacant_key() as u64);
        epoll::add(self.epoll.get_ref(), &*flow.upstream, data, epoll::EventFlags::IN)?;
        Ok(flows.insert(flow))
    }

    pub(super) fn forget(&self, place: usize) -> Return {
        let flow = self.flows.borrow_mut().remove(place);
        let _ = epoll::delete(self.epoll.get_ref(), &*flow.upstream);
        flow
    }

    pub async fn run(&self) {
        let mut outbox = Outbox { port: None, bytes: vec![0; 2 * DATAGRAM_SIZE].into(), datagrams: Vec::new() };
        let mut rounds = 2..;
        while let Ok(mut ready) = self.epoll.readable().await {
            while self.is_paused.get() {
                self.resumed.notified().await;
            }
            if rounds.by_ref().take(ROUNDS_A_TURN).all(|round| self.serve_round(round, &mut outbox)) {
                yield_now().await;
            } else {
                ready.clear_ready();
            }
        }
    }

    /// Returns whether any flow was ready.
    fn serve_round(&self, round: u64, outbox: &mut Outbox) -> bool {
        let mut events = [MaybeUninit::uninit(); FLOWS_A_ROUND];
        let Ok((events, _)) = epoll::wait(self.epoll.get_ref(), &mut events, Some(&Timespec::default())) else {
            return true;
        };
        let flows = self.flows.borrow();
        for flow in events.iter().filter_map(|event| flows.get(event.data.u64() as usize)) {
            let most = if flow.last_round.replace(round) + 1 == round { DATAGRAMS_OF_A_STREAM } else { 1 };
            (0..most).all(|_| outbox.take_one(flow));
        }
        outbox.send();
        outbox.port = None;
        !events.is_empty()
    }
}

impl Outbox {
    /// Takes one of the flow's replies, and returns whether there was one.
    fn take_one(&mut self, flow: &Return) -> bool {
        let is_same_port = self.port.as_ref().is_some_and(|port| Rc::as_ptr(port) == flow.port.as_ptr());
        if !is_same_port || self.end() > DATAGRAM_SIZE {
            self.send();
            self.port = flow.port.upgrade();
        }
        let start = self.end();
        let length = match recv(&*flow.upstream, &mut self.bytes[start..], RecvFlags::empty()) {
            Ok((length, _)) => length,
            Err(error) => {
                if is_unreachable(error) {
                    flow.session.member.get().iter().for_each(|member| member.report_failure(Moment::now()));
                    flow.session.end(CloseReason::MemberUnreachable);
                }
                return false;
            }
        };
        flow.session.touch();
        if let Some(port) = self.port.as_ref().filter(|port| port.listener.try_charge(Direction::ToClient, length)) {
            let ((client, listener_port), place) = (flow.ends, start..start + length);
            flow.session.count(Direction::ToClient, length);
            match &port.sender {
                Some(sender) => drop(sender.send(listener_port, client, &self.bytes[place])),
                None => self.datagrams.push((client.into(), place)),
            }
        }
        true
    }

    fn end(&self) -> usize {
        self.datagrams.last().map_or(0, |(_, place)| place.end)
    }

    /// Sends the waiting replies. One that can't be sent is dropped, as a network would drop it.
    fn send(&mut self) {
        if let Some(port) = self.port.as_ref().filter(|_| !self.datagrams.is_empty()) {
            let part = |(_, place): &(_, Range<usize>)| {
                ([IoSlice::new(&self.bytes[place.clone()])], SendAncillaryBuffer::default())
            };
            let mut parts: Vec<_> = self.datagrams.iter().map(part).collect();
            let headers = self.datagrams.iter().zip(&mut parts);
            let mut headers: Vec<_> = headers
                .map(|((client, _), (payload, control))| MMsgHdr::new_with_addr(client, payload, control))
                .collect();
            let mut rest = &mut headers[..];
            while !rest.is_empty() {
                let sent = sendmmsg(port.socket.get_ref(), rest, SendFlags::empty()).unwrap_or(1);
                rest = &mut rest[sent.max(1)..];
            }
        }
        self.datagrams.clear();
    }
}
