//! Stops a plain TCP relay in one process, and goes on with it in another.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::rc::Rc;
use std::sync::Arc;

use loadline_members::{Flow, InUse, Moment};
use loadline_model::Seconds;

use super::SocketRelay;
use super::state::{Half, Halves, RelayState};
use crate::listener::{Listener, count};
use crate::session::{CloseReason, Session};
use crate::socket::register;
use crate::tcp::{BOTH_WAYS, reset_on_close};
use crate::worker::Worker;

/// A relay's state, with the client's socket and the member's.
pub type FrozenRelay = (RelayState, [OwnedFd; 2]);

/// Stops the worker's plain TCP relays. Those to a removed member stay here, to drain by its deadline.
pub(crate) async fn freeze_all(worker: &Worker) -> Vec<FrozenRelay> {
    let can_move = |session: &Session| {
        session.is_movable.get()
            && session.close_reason().is_none_or(|reason| reason == CloseReason::HandedOver)
            && session.member.get().is_some_and(|member| !member.is_removed())
    };
    while worker.sessions.end_where(CloseReason::HandedOver, can_move) > 0 {
        tokio::task::yield_now().await;
    }
    worker.frozen.take()
}

/// Keeps a relay that has just stopped, for [`freeze_all`] to return.
pub(super) fn keep(worker: &Worker, session: &Session, halves: Halves, sockets: [OwnedFd; 2]) -> io::Result<()> {
    let member = session.member.get().ok_or(io::ErrorKind::NotConnected)?.address;
    let config = session.listener.config.load();
    let group = config.router.groups.iter().find(|group| group.has_member(member));
    let state = RelayState {
        version: RelayState::VERSION,
        listener: session.listener.key,
        client: session.client,
        local: rustix::net::getsockname(&sockets[0])?.try_into()?,
        member,
        drain_timeout: group.map_or(Seconds(0), |group| group.policy.drain_timeout),
        age: session.logged_age(),
        halves,
        idle_timeout: session.idle_timeout.get(),
    };
    worker.frozen.borrow_mut().push((state, sockets));
    Ok(())
}

/// Goes on with a relay. It is reset if this process can't read its state, bars its client, or has no files for it.
pub(crate) fn resume(worker: &Rc<Worker>, listener: &Arc<Listener>, (state, sockets): FrozenRelay) {
    let config = listener.config.load();
    let is_admitted = state.version == RelayState::VERSION && config.allow.admits(state.client.ip());
    let Some(permit) = is_admitted.then(|| worker.sessions.take_permit_for_inherited(listener)).flatten() else {
        count(if is_admitted { &listener.counters.refused_at_limit } else { &listener.counters.refused_by_access });
        return sockets.iter().for_each(reset_on_close);
    };
    let member = config.router.groups.iter().find_map(|group| group.adopt(state.member));
    let member = member.unwrap_or_else(|| InUse::draining(state.member, Moment::now() + state.drain_timeout));
    let (flow, history) =
        (Flow { client: state.client, listener: state.local }, state.halves.each_ref().map(Half::bytes));
    let (owned_worker, halves, descriptor) = (Rc::clone(worker), state.halves, sockets[0].as_raw_fd());
    let session = worker.sessions.start(permit, listener, &config, flow, |session| async move {
        let [Ok(client), Ok(member)] = sockets.map(|socket| register(socket, BOTH_WAYS)) else { return };
        SocketRelay::with_halves(&owned_worker, &session, [client, member], halves).run().await;
    });
    session.note_socket(descriptor);
    session.idle_timeout.set(state.idle_timeout);
    session.inherit_history(history, state.age);
    let _ = session.member.set(member);
}
