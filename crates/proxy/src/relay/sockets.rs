//! Drives a relay between two plain sockets. Small transfers are copied, and bulk ones are spliced through a pipe.

use std::future::poll_fn;
use std::os::fd::OwnedFd;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use loadline_members::Direction;
use rustix::io::{Errno, Result};
use rustix::net::{RecvFlags, SendFlags, Shutdown, recv, send, shutdown};
use rustix::pipe::{SpliceFlags, splice};
use tokio::time::{Sleep, sleep};

use super::handover;
use super::state::{self, Action, Half, Halves};
use crate::session::{CloseReason, Session};
use crate::socket::Socket;
use crate::tcp::{PIPE_SIZE, Pipe, reset_on_close};
use crate::worker::Worker;

/// After this many bytes in one go, the worker's other connections get a turn.
const BYTES_A_TURN: usize = 2 << 20;
/// A splice that moves less than this ends a bulk transfer, since copying is then cheaper.
const MIN_SPLICE: usize = 4096;
const SPLICE_FLAGS: SpliceFlags = SpliceFlags::NONBLOCK.union(SpliceFlags::MOVE);

pub(crate) struct SocketRelay<'a> {
    worker: &'a Worker,
    session: &'a Session,
    /// The client's socket, and then the member's. Each is the source of the half at the same index.
    sockets: [Socket; 2],
    halves: Halves,
    transfers: [Transfer; 2],
}

/// How one direction's bytes are being moved. None of this needs to pass to another process.
#[derive(Default)]
struct Transfer {
    /// The last read was large, so the next one is spliced.
    is_bulk: bool,
    /// A pipe with the number of bytes in it that the destination has not taken yet.
    piped: Option<(Pipe, usize)>,
    /// This runs until the balancer's bandwidth limit allows another read.
    pause: Option<Pin<Box<Sleep>>>,
}

/// Why a direction has stopped, other than to wait for a socket.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stop {
    Yield,
    Ended,
    Reset,
}

/// One direction, with all that it needs to make progress.
struct Pump<'a> {
    worker: &'a Worker,
    session: &'a Session,
    direction: Direction,
    from: &'a Socket,
    to: &'a Socket,
    half: &'a mut Half,
    transfer: &'a mut Transfer,
}

impl<'a> SocketRelay<'a> {
    /// The member first gets `opening`, whose last `from_client` bytes have come from the client.
    pub fn new(
        worker: &'a Worker,
        session: &'a Session,
        sockets: [Socket; 2],
        opening: Vec<u8>,
        from_client: usize,
    ) -> Self {
        Self::with_halves(worker, session, sockets, [Half::new(opening, from_client), Half::default()])
    }

    pub(super) fn with_halves(worker: &'a Worker, session: &'a Session, sockets: [Socket; 2], halves: Halves) -> Self {
        session.is_movable.set(true);
        Self { worker, session, sockets, halves, transfers: Default::default() }
    }

    /// Relays until both sides have ended. Each side's end of stream is passed on, and so is a reset.
    pub async fn run(&mut self) {
        while poll_fn(|cx| self.poll(cx)).await == Stop::Yield {
            tokio::task::yield_now().await;
        }
    }

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Stop> {
        let polls = [self.pump(0).poll(cx), self.pump(1).poll(cx)];
        let has = |stop| polls.contains(&Poll::Ready(stop));
        let reason = if has(Stop::Reset) { Some(CloseReason::Reset) } else { state::outcome(&self.halves) };
        if let Some(reason) = reason {
            // To close the sockets tells both peers, which saves the calls to shut each direction down.
            self.sockets.iter().filter(|_| reason == CloseReason::Reset).for_each(reset_on_close);
            self.session.note_close(reason);
            return Poll::Ready(Stop::Ended);
        }
        if has(Stop::Yield) {
            return Poll::Ready(Stop::Yield);
        }
        for (half, to) in self.halves.iter_mut().zip(self.sockets.iter().rev()) {
            if half.next() == Action::Shutdown {
                let _ = shutdown(to, Shutdown::Write);
                half.handle_shutdown();
            }
        }
        Poll::Pending
    }

    fn pump(&mut self, index: usize) -> Pump<'_> {
        Pump {
            worker: self.worker,
            session: self.session,
            direction: [Direction::FromClient, Direction::ToClient][index],
            from: &self.sockets[index],
            to: &self.sockets[1 - index],
            half: &mut self.halves[index],
            transfer: &mut self.transfers[index],
        }
    }

    /// Empties the pipes into the state, and returns that with copies of the sockets.
    fn freeze(&mut self) -> std::io::Result<(Halves, [OwnedFd; 2])> {
        for (half, transfer) in self.halves.iter_mut().zip(&mut self.transfers) {
            while let Some((pipe, left @ 1..)) = &mut transfer.piped {
                let scratch = &mut self.worker.tcp.borrow_mut().scratch;
                let length = rustix::io::read(&pipe.reader, &mut scratch[..])?;
                half.hold(&scratch[..length]);
                *left -= length;
            }
        }
        let [client, member] = &self.sockets;
        Ok((self.halves.clone(), [client.get_ref().try_clone()?, member.get_ref().try_clone()?]))
    }
}

/// To end a session aborts its task, so this is where a relay learns that it is cut off or handed over.
impl Drop for SocketRelay<'_> {
    fn drop(&mut self) {
        let is_cut_off = match self.session.close_reason() {
            Some(CloseReason::HandedOver) => self
                .freeze()
                .and_then(|(halves, sockets)| handover::keep(self.worker, self.session, halves, sockets))
                .is_err(),
            Some(CloseReason::Barred | CloseReason::OwnerChanged | CloseReason::ProtocolChanged) => true,
            Some(CloseReason::ClientUnreachable) => true,
            _ => self.session.member.get().is_some_and(|member| member.is_removed()),
        };
        for index in 0..2 {
            let mut pump = self.pump(index);
            // A stream that is cut off must not look as if it had come to its own end.
            if is_cut_off && pump.half.is_open() {
                reset_on_close(pump.to);
            }
            pump.return_pipe();
        }
    }
}

impl Pump<'_> {
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Stop> {
        let mut moved = 0;
        while self.half.is_open() {
            if moved >= BYTES_A_TURN {
                return Poll::Ready(Stop::Yield);
            }
            if self.half.next() == Action::Write || self.transfer.piped.is_some() {
                let Ok(mut writable) = ready!(self.to.poll_write_ready(cx)) else { return Poll::Ready(Stop::Reset) };
                match self.write_backlog() {
                    Ok(()) => {}
                    Err(Errno::AGAIN) => writable.clear_ready(),
                    Err(error) => self.fail_write(error),
                }
                continue;
            }
            if let Some(pause) = &mut self.transfer.pause {
                ready!(pause.as_mut().poll(cx));
                self.transfer.pause = None;
            }
            let Ok(mut readable) = ready!(self.from.poll_read_ready(cx)) else { return Poll::Ready(Stop::Reset) };
            let pipe = if self.transfer.is_bulk { self.worker.tcp.borrow_mut().take_pipe() } else { None };
            let most = self.session.listener.chunk();
            let is_ending = readable.ready().is_read_closed() && !self.is_source_reset(cx);
            match if let Some(pipe) = pipe { self.splice_in(pipe, most) } else { self.copy(most, is_ending) } {
                Ok((length, may_have_more)) => {
                    moved += length;
                    self.session.touch();
                    self.transfer.pause =
                        self.session.charge(self.direction, length).map(|pause| Box::pin(sleep(pause)));
                    if !may_have_more {
                        readable.clear_ready();
                    }
                }
                Err(Errno::AGAIN) => readable.clear_ready(),
                Err(_) => return Poll::Ready(Stop::Reset),
            }
        }
        Poll::Ready(Stop::Ended)
    }

    /// True if the source socket was reset or closed in both directions.
    fn is_source_reset(&self, cx: &mut Context<'_>) -> bool {
        !matches!(self.from.poll_write_ready(cx), Poll::Ready(Ok(guard)) if !guard.ready().is_write_closed())
    }

    /// Reads once, and writes what the destination takes. Returns the bytes read, and whether the source may have more.
    ///
    /// With `is_ending`, the source's end has come already. Its last bytes then wait to leave in one packet with that.
    fn copy(&mut self, most: usize, is_ending: bool) -> Result<(usize, bool)> {
        let scratch = &mut self.worker.tcp.borrow_mut().scratch;
        let most = most.min(scratch.len());
        let (length, _) = recv(self.from, &mut scratch[..most], RecvFlags::empty())?;
        self.half.handle_read(length);
        self.transfer.is_bulk = length == scratch.len();
        if length > 0 {
            let flags = if is_ending { SendFlags::NOSIGNAL | SendFlags::MORE } else { SendFlags::NOSIGNAL };
            match send(self.to, &scratch[..length], flags) {
                Ok(sent) => self.half.hold(&scratch[sent..length]),
                Err(Errno::AGAIN) => self.half.hold(&scratch[..length]),
                Err(error) => self.half.handle_write_error(error == Errno::CONNRESET),
            }
        }
        // A short read has emptied the socket, which saves the read that would say so.
        Ok((length, length == most))
    }

    /// Like [`copy`](Self::copy), but only fills the pipe.
    fn splice_in(&mut self, pipe: Pipe, most: usize) -> Result<(usize, bool)> {
        let spliced = splice(self.from, None, &pipe.writer, None, most.min(PIPE_SIZE), SPLICE_FLAGS);
        let length = spliced.unwrap_or(0);
        // A length of 0 may be the end of the stream, or only urgent data. The next plain read tells which.
        self.transfer.is_bulk = length >= MIN_SPLICE || spliced == Err(Errno::AGAIN);
        self.transfer.piped = Some((pipe, length));
        if length == 0 {
            self.return_pipe()
        } else {
            self.half.handle_read(length)
        }
        // A pipe can run out of slots before the socket runs out of bytes.
        spliced.map(|length| (length, true))
    }

    /// Writes what the destination takes of the bytes that wait in the pipe or in the state.
    fn write_backlog(&mut self) -> Result<()> {
        if let Some((pipe, left)) = &mut self.transfer.piped {
            *left -= splice(&pipe.reader, None, self.to, None, *left, SPLICE_FLAGS)?;
            if *left == 0 {
                self.return_pipe();
            }
        } else {
            self.half.handle_written(send(self.to, self.half.unsent(), SendFlags::NOSIGNAL)?);
        }
        // A slow reader is not an idle one.
        self.session.touch();
        Ok(())
    }

    fn fail_write(&mut self, error: Errno) {
        self.half.handle_write_error(error == Errno::CONNRESET);
        self.return_pipe();
    }

    fn return_pipe(&mut self) {
        if let Some((pipe, left)) = self.transfer.piped.take() {
            self.worker.tcp.borrow_mut().return_pipe(pipe, left == 0);
        }
    }
}
