//! Serves the connections of listeners that terminate TLS or speak HTTP.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;
use std::time::Duration;

use loadline_members::Flow;
use loadline_model::TlsMode;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::LazyConfigAcceptor;
use tokio_rustls::server::TlsStream;

use super::connect::{self, Opening, into_stream};
use super::reset_on_close;
use crate::guard::Handshake;
use crate::http;
use crate::listener::count;
use crate::relay::relay_streams;
use crate::session::{CloseReason, OpenSession, Session};
use crate::stream::{ClientStream, Metered};
use crate::worker::Worker;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// The record of the fatal alert `unrecognized_name` (RFC 6066, section 3).
const UNRECOGNIZED_NAME: [u8; 7] = [21, 3, 3, 0, 2, 2, 112];

/// The steps that end before the connection goes idle are boxed, so that an idle connection doesn't carry their state.
pub(super) async fn serve(worker: Rc<Worker>, session: OpenSession, client: OwnedFd, flow: Flow) {
    let Ok(socket) = TcpStream::from_std(client.into()) else { return };
    let socket = Metered::new(socket, Rc::clone(&session.session));
    if !session.has_tls() {
        let client = http::Client::new(worker, Rc::clone(&session.session), flow).await;
        return http::serve(client, socket, false).await;
    }
    // Only rustls answers ACME challenges, so clients that need OpenSSL can't connect for the seconds that a challenge
    // takes.
    #[cfg(feature = "legacy-tls")]
    if let config = session.listener.config()
        && let Some(server) = config.legacy.clone()
        && !config.tls.as_ref().is_some_and(loadline_tls::Server::has_challenge)
        && config.allow.admits(flow.client.ip())
    {
        let Ok(Ok((stream, is_http2))) = Box::pin(timeout(HANDSHAKE_TIMEOUT, server.accept(socket))).await else {
            return fail_handshake(&session);
        };
        session.note_handshake(crate::legacy::handshake_of(stream.ssl()), &config);
        drop(config);
        return Box::pin(serve_decrypted(&worker, &session, stream, flow, is_http2)).await;
    }
    let stream = match Box::pin(timeout(HANDSHAKE_TIMEOUT, handshake(&session, socket, flow))).await {
        Ok(Ok(Some(stream))) => stream,
        Ok(Ok(None)) => return,
        Ok(Err(_)) | Err(_) => return fail_handshake(&session),
    };
    let is_http2 = stream.get_ref().1.alpn_protocol() == Some(loadline_tls::ALPN_HTTP2);
    serve_decrypted(&worker, &session, stream, flow, is_http2).await;
}

pub(super) fn fail_handshake(session: &Session) {
    count(&session.listener.counters.failed_handshakes);
    session.note_close(CloseReason::HandshakeFailed);
}

/// Refuses a client whose server name leads nowhere. Gateway API's conformance tests expect that a TLS listener rejects
/// the connection itself, and don't accept an alert. So only a port that has nothing but HTTPS sends one.
pub(super) fn refuse_name(session: &Session, client: impl AsFd) {
    if session.listener.config.load().has_relays() {
        reset_on_close(client);
    } else {
        let _ = rustix::net::send(client, &UNRECOGNIZED_NAME, rustix::net::SendFlags::NOSIGNAL);
    }
    if session.close_reason().is_none() {
        count(&session.listener.unknown_names);
        session.note_close(CloseReason::NoRoute);
    }
}

async fn serve_decrypted(
    worker: &Rc<Worker>,
    session: &OpenSession,
    stream: impl ClientStream + 'static,
    flow: Flow,
    is_http2: bool,
) {
    // The listener may have been edited during the handshake.
    if let Some(reason) = session.objection(&session.listener.config.load()) {
        return session.note_close(reason);
    }
    if session.tls_mode().map_or_else(|| session.listener.config.load().http.is_some(), |mode| mode == TlsMode::Https) {
        let client = http::Client::new(Rc::clone(worker), Rc::clone(&session.session), flow).await;
        return http::serve(client, stream, is_http2).await;
    }
    Box::pin(relay_decrypted(worker, session, stream, flow)).await;
}

async fn relay_decrypted(worker: &Worker, session: &Session, stream: impl ClientStream, flow: Flow) {
    let open = async |socket, Opening { header, connector, member }| {
        let mut stream = into_stream(socket)?;
        stream.write_all(&header).await?;
        match session.tls_mode() {
            Some(_) => connector.secure_unknown_protocol(stream, member).await,
            None => connector.secure(stream, member, false).await,
        }
    };
    let sni = session.server_name();
    if let Some(member) = Box::pin(connect::to_member(session, sni.as_deref(), flow, false, open)).await {
        Box::pin(relay_streams(worker, session, stream, member, Default::default())).await;
    }
}

/// Performs the TLS handshake. Returns `None` if the connection only validated an ACME challenge, came from a barred
/// client that was let in to check whether it was the CA, or has a server name that leads nowhere.
async fn handshake(session: &Session, socket: Metered, flow: Flow) -> io::Result<Option<Box<TlsStream<Metered>>>> {
    let start = LazyConfigAcceptor::new(rustls::server::Acceptor::default(), socket).await?;
    let config = session.listener.config();
    let server = if config.tls_hosts.is_some() {
        let Some(host) = config.serving_tls_host(start.client_hello().server_name()) else {
            refuse_name(session, &start.io);
            return Ok(None);
        };
        &host.server
    } else {
        &config.tls
    };
    let server = server.as_ref().ok_or(io::ErrorKind::Unsupported)?;
    if let Some(answer) = server.for_challenge(&start.client_hello()) {
        start.into_stream(answer).await?.shutdown().await?;
        session.note_close(CloseReason::AnsweredChallenge);
        return Ok(None);
    }
    if !config.allow.admits(flow.client.ip()) {
        count(&session.listener.counters.refused_by_access);
        session.note_close(CloseReason::Barred);
        return Ok(None);
    }
    let stream = Box::new(start.into_stream(server.config.clone()).await?);
    session.note_handshake(Handshake::of(stream.get_ref().1).ok_or(io::ErrorKind::InvalidData)?, &config);
    Ok(Some(stream))
}
