//! Goes on with a UDP flow in another process. The flow keeps its socket, so its member sees the same port.

use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::rc::Rc;

use loadline_members::Flow;
use serde::{Deserialize, Serialize};

use super::Port;
use super::replies::Return;
use crate::socket::identity;

/// All that a process needs, besides the socket towards the member, to go on with a UDP flow.
///
/// A later release must be able to read this. A new field needs a default, and any other change a new version.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FlowState {
    pub client: SocketAddr,
    /// The address that the client sends to.
    pub local: SocketAddr,
    member: SocketAddr,
    /// The identity of the listener's socket that gets the client's datagrams.
    pub(crate) socket: u64,
}

impl FlowState {
    /// The version of the state that this release writes and reads.
    pub const VERSION: u32 = 1;

    pub(super) fn of(flow: &Return) -> Option<Self> {
        let (port, (client, local_port)) = (flow.port.upgrade()?, flow.ends);
        let local = SocketAddr::new(port.listener.key.address.ip(), local_port);
        Some(Self { client, local, member: flow.session.member.get()?.address, socket: identity(&port.socket)? })
    }
}

impl Port {
    /// A flow that can't go on here starts again with its next datagram.
    pub(super) fn resume(self: &Rc<Self>, state: &FlowState, upstream: OwnedFd) {
        let config = self.listener.config.load();
        if config.allow.admits(state.client.ip())
            && let Some(member) = config.router.groups.iter().find_map(|group| group.adopt(state.member))
            && let Some(permit) = self.worker.sessions.take_permit_for_inherited(&self.listener)
            && let flow = (Flow { client: state.client, listener: state.local })
            && let Some(open) = self.start(&config, flow, member, upstream, permit)
        {
            self.flows.borrow_mut().insert((state.client, state.local.port()), open);
        }
    }
}
