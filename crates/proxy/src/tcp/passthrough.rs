//! Serves a listener on which some virtual hosts pass TLS through. Only here is a ClientHello read ahead of rustls,
//! which can't give the bytes back, and refuses versions that a member may accept.

use std::os::fd::OwnedFd;
use std::rc::Rc;

use loadline_members::Flow;
use loadline_model::TlsMode;

use super::{BOTH_WAYS, hello, open_member, reset_on_close, secure};
use crate::guard::ChosenHost;
use crate::relay::SocketRelay;
use crate::session::{CloseReason, OpenSession, Session};
use crate::socket::{Socket, register};
use crate::worker::Worker;

/// The steps are boxed, so that an idle relay doesn't carry their state, nor that of TLS and HTTP.
pub(super) async fn serve(worker: Rc<Worker>, session: OpenSession, client: OwnedFd, flow: Flow) {
    let Ok(client) = register(client, BOTH_WAYS) else { return session.note_close(CloseReason::Reset) };
    let Ok(sni) = Box::pin(hello::peek_server_name(&worker, &client)).await else {
        return secure::fail_handshake(&session);
    };
    match choose_host(&session, sni.as_deref()) {
        Some(TlsMode::Passthrough) => relay(&worker, &session, client, sni.as_deref(), flow).await,
        Some(_) => Box::pin(secure::serve(worker, session, client.into_inner(), flow)).await,
        None => secure::refuse_name(&session, &client),
    }
}

/// Returns the mode of the host that takes the server name. A host that terminates TLS is noted after its handshake.
fn choose_host(session: &Session, sni: Option<&str>) -> Option<TlsMode> {
    let config = session.listener.config.load();
    if let Some(reason) = session.objection(&config) {
        session.note_close(reason);
        return None;
    }
    let host = config.serving_tls_host(sni)?;
    if host.settings.mode == TlsMode::Passthrough {
        session.note_passthrough(ChosenHost::new(host, sni.map(Rc::from), None), &config);
    }
    Some(host.settings.mode)
}

async fn relay(worker: &Worker, session: &Session, client: Socket, sni: Option<&str>, flow: Flow) {
    let mut opening = Vec::new();
    let Ok(from_client) = worker.tcp.borrow_mut().read_early(&client, &mut opening) else {
        return session.note_close(CloseReason::Reset);
    };
    let connected = Box::pin(open_member(session, sni, flow, &mut opening)).await;
    let Some(member) = connected else { return reset_on_close(&client) };
    SocketRelay::new(worker, session, [client, member], opening, from_client).run().await;
}
