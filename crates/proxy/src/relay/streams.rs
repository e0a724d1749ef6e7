//! Drives a relay between two streams that pass through Loadline's memory, since one of them has TLS.

use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use loadline_members::MemberStream;
use tokio::net::TcpStream;

use super::SocketRelay;
use super::state::{Action, Half};
use crate::session::{CloseReason, Session};
use crate::socket::{Socket, register};
use crate::stream::{ClientStream, Stream, poll_read_with};
use crate::tcp::{BOTH_WAYS, reset_on_close};
use crate::worker::Worker;

/// Relays a connection that HTTP has upgraded. With no TLS on either side it is plain TCP from here on, and so can move
/// to another process.
pub(crate) async fn relay_upgraded(
    worker: &Worker,
    session: &Session,
    client: impl ClientStream,
    member: MemberStream,
    first: [Vec<u8>; 2],
) {
    let MemberStream::Plain(member) = member else {
        return relay_streams(worker, session, client, member, first).await;
    };
    match client.into_bare() {
        Ok(client) => {
            let [Ok(client), Ok(member)] = [client, member].map(into_socket) else { return };
            let halves = first.map(|bytes| Half::new(bytes, 0));
            SocketRelay::with_halves(worker, session, [client, member], halves).run().await;
        }
        Err(client) => relay_streams(worker, session, client, MemberStream::Plain(member), first).await,
    }
}

fn into_socket(stream: TcpStream) -> io::Result<Socket> {
    register(stream.into_std()?.into(), BOTH_WAYS)
}

/// Relays until both sides have ended. `first` has bytes that were read already, from the client and from the member.
pub(crate) async fn relay_streams(
    worker: &Worker,
    session: &Session,
    mut client: impl Stream,
    member: MemberStream,
    first: [Vec<u8>; 2],
) {
    // A `MemberStream` hides a failed write, and here such a failure must end that direction.
    let outcome = match member {
        // A client with TLS learns of a broken stream from its missing close_notify. A plain member needs a reset.
        MemberStream::Plain(mut socket) => {
            run(worker, session, &mut client, &mut socket, first).await.inspect_err(|_| reset_on_close(&socket))
        }
        MemberStream::Tls(mut stream) => run(worker, session, &mut client, &mut stream, first).await,
    };
    if let Err(error) = outcome {
        session.end(CloseReason::Failed(error.kind()));
    }
}

async fn run(
    worker: &Worker,
    session: &Session,
    client: &mut impl Stream,
    member: &mut impl Stream,
    first: [Vec<u8>; 2],
) -> io::Result<()> {
    let [mut up, mut down] = first.map(|bytes| Direction { half: Half::new(bytes, 0), must_flush: false });
    poll_fn(|cx| {
        let polls = [up.poll(worker, client, member, cx)?, down.poll(worker, member, client, cx)?];
        match polls {
            [Poll::Ready(()), _] => session.note_close(CloseReason::ClientClosed),
            [_, Poll::Ready(())] => session.note_close(CloseReason::MemberClosed),
            _ => {}
        }
        if polls.iter().all(Poll::is_ready) { Poll::Ready(Ok(())) } else { Poll::Pending }
    })
    .await
}

struct Direction {
    half: Half,
    /// TLS may hold written bytes back until it is flushed.
    must_flush: bool,
}

impl Direction {
    /// This is ready once the direction is done. Only a failed read is an error, which ends the whole relay.
    fn poll(
        &mut self,
        worker: &Worker,
        from: &mut impl Stream,
        to: &mut impl Stream,
        cx: &mut Context<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { half, must_flush } = self;
        loop {
            match half.next() {
                Action::Write => match ready!(Pin::new(&mut *to).poll_write(cx, half.unsent())) {
                    Ok(0) | Err(_) => half.handle_write_error(false),
                    Ok(length) => {
                        half.handle_written(length);
                        *must_flush = true;
                    }
                },
                Action::Read if *must_flush => match ready!(Pin::new(&mut *to).poll_flush(cx)) {
                    Ok(()) => *must_flush = false,
                    Err(_) => half.handle_write_error(false),
                },
                Action::Read => {
                    let take = |bytes: &[u8]| {
                        half.handle_read(bytes.len());
                        half.hold(bytes);
                    };
                    match ready!(poll_read_with(worker, from, cx, take)) {
                        // Many TLS peers close with no close_notify.
                        Err(error) if error.kind() == ErrorKind::UnexpectedEof => half.handle_read(0),
                        read => read?,
                    }
                }
                Action::Shutdown => {
                    let _ = ready!(Pin::new(&mut *to).poll_shutdown(cx));
                    half.handle_shutdown();
                }
                Action::Done => return Poll::Ready(Ok(())),
            }
        }
    }
}
