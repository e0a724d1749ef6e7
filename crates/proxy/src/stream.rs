//! Connections that pass through Loadline's own memory: those with TLS or HTTP.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use loadline_members::Direction;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Sleep, sleep};

use crate::session::Session;
use crate::worker::Worker;

pub(crate) trait Stream: AsyncRead + AsyncWrite + Unpin {}

impl<S: AsyncRead + AsyncWrite + Unpin> Stream for S {}

pub(crate) trait ClientStream: Stream + Sized {
    /// Gives up the socket, if there is no TLS between it and the stream.
    fn into_bare(self) -> Result<TcpStream, Self> {
        Err(self)
    }

    /// The socket, if there is no TLS between it and the stream.
    fn bare(&self) -> Option<&TcpStream> {
        None
    }
}

impl ClientStream for Metered {
    fn into_bare(self) -> Result<TcpStream, Self> {
        Ok(self.socket)
    }

    fn bare(&self) -> Option<&TcpStream> {
        Some(&self.socket)
    }
}

impl ClientStream for Box<tokio_rustls::server::TlsStream<Metered>> {}

#[cfg(feature = "legacy-tls")]
impl ClientStream for Box<tokio_openssl::SslStream<Metered>> {}

/// Reads into the worker's buffer, and passes the bytes to `take`.
/// At the end of the stream, `take` gets an empty slice.
pub(crate) fn poll_read_with<T>(
    worker: &Worker,
    stream: &mut (impl AsyncRead + Unpin),
    cx: &mut Context<'_>,
    take: impl FnOnce(&[u8]) -> T,
) -> Poll<io::Result<T>> {
    let scratch = &mut worker.tcp.borrow_mut().scratch;
    let mut buffer = ReadBuf::new(scratch);
    Pin::new(stream).poll_read(cx, &mut buffer).map_ok(|()| take(buffer.filled()))
}

/// Writes all of `bytes`, and removes each part as it is written.
pub(crate) fn poll_drain(
    stream: &mut (impl AsyncWrite + Unpin),
    cx: &mut Context<'_>,
    bytes: &mut Vec<u8>,
) -> Poll<io::Result<()>> {
    while !bytes.is_empty() {
        match ready!(Pin::new(&mut *stream).poll_write(cx, bytes))? {
            0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
            written => drop(bytes.drain(..written)),
        }
    }
    Poll::Ready(Ok(()))
}

/// A client's socket, with its bytes counted and held to the balancer's bandwidth limit.
pub(crate) struct Metered {
    socket: TcpStream,
    session: Rc<Session>,
    /// For each direction, the wait until the bandwidth limit allows more.
    pauses: [Option<Pin<Box<Sleep>>>; 2],
}

impl Metered {
    pub fn new(socket: TcpStream, session: Rc<Session>) -> Self {
        Self { socket, session, pauses: [None, None] }
    }

    fn poll_pause(&mut self, cx: &mut Context<'_>, direction: Direction) -> Poll<()> {
        if let Some(pause) = &mut self.pauses[direction as usize] {
            // The bandwidth limit causes this wait, so it must not count towards the client's idle timeout.
            self.session.touch();
            ready!(pause.as_mut().poll(cx));
            self.pauses[direction as usize] = None;
        }
        Poll::Ready(())
    }

    fn moved(&mut self, direction: Direction, bytes: usize) {
        self.pauses[direction as usize] = self.session.charge(direction, bytes).map(|pause| Box::pin(sleep(pause)));
        // Bytes of a request's head don't count as activity, or a client could send one for ever.
        let is_between_requests =
            self.session.requests.borrow().as_ref().is_some_and(|requests| requests.in_flight.get() == 0);
        if !is_between_requests
            || self.session.member.get().is_some()
            || (matches!(direction, Direction::ToClient) && bytes > 1024)
        {
            self.session.touch();
        }
    }
}

impl AsFd for Metered {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl AsyncRead for Metered {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_pause(cx, Direction::FromClient));
        let before = buffer.filled().len();
        let most = self.session.listener.chunk();
        if most < buffer.remaining() {
            // Bytes are paid for after they move, so a large buffer would pass the limit in one read.
            let mut part = ReadBuf::new(buffer.initialize_unfilled_to(most));
            ready!(Pin::new(&mut self.socket).poll_read(cx, &mut part))?;
            let read = part.filled().len();
            buffer.advance(read);
        } else {
            ready!(Pin::new(&mut self.socket).poll_read(cx, buffer))?;
        }
        self.moved(Direction::FromClient, buffer.filled().len() - before);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Metered {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        ready!(self.poll_pause(cx, Direction::ToClient));
        let allowed = &bytes[..bytes.len().min(self.session.listener.chunk())];
        let written = ready!(Pin::new(&mut self.socket).poll_write(cx, allowed))?;
        self.moved(Direction::ToClient, written);
        Poll::Ready(Ok(written))
    }

    /// rustls hands over a flight of records as several slices.
    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let is_too_much = || slices.iter().map(|slice| slice.len()).sum::<usize>() > self.session.listener.chunk();
        if slices.len() == 1 || is_too_much() {
            let first = slices.iter().find(|slice| !slice.is_empty()).map_or(&[][..], |slice| slice);
            return self.poll_write(cx, first);
        }
        ready!(self.poll_pause(cx, Direction::ToClient));
        let written = ready!(Pin::new(&mut self.socket).poll_write_vectored(cx, slices))?;
        self.moved(Direction::ToClient, written);
        Poll::Ready(Ok(written))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}
