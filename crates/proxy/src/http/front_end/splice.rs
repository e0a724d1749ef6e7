//! Moves a large body from the member's socket to the client's through a pipe, so that it is never copied.

use std::future::poll_fn;
use std::io;
use std::task::{Poll, ready};

use loadline_members::{Direction, MemberStream};
use rustix::pipe::{SpliceFlags, splice};
use tokio::io::Interest;
use tokio::net::TcpStream;

use crate::http::Client;
use crate::http::member::direct::MemberResponse;
use crate::tcp::{PIPE_SIZE, Pipe};
use crate::worker::Worker;

/// Below this many bytes, copying is cheaper.
const MIN_SPLICE: u64 = 32 * 1024;
const FLAGS: SpliceFlags = SpliceFlags::NONBLOCK.union(SpliceFlags::MOVE);

/// One of the worker's pipes, with the number of bytes in it. It is returned even if the connection is cut off.
struct BorrowedPipe<'a> {
    worker: &'a Worker,
    pipe: Option<Pipe>,
    held: usize,
}

impl Drop for BorrowedPipe<'_> {
    fn drop(&mut self) {
        self.pipe.take().into_iter().for_each(|pipe| self.worker.tcp.borrow_mut().return_pipe(pipe, self.held == 0));
    }
}

/// Splices what it can, and adds those bytes to `total`. The caller copies the rest, and so also finds any fault
/// on the member's side.
pub(super) async fn body(
    client: &Client,
    response: &mut MemberResponse,
    to: &TcpStream,
    total: &mut u64,
) -> io::Result<()> {
    let MemberResponse { chosen: Some(chosen), in_flight, body, .. } = response else { return Ok(()) };
    let MemberStream::Plain(from) = &chosen.connection.0 else { return Ok(()) };
    let listener = &client.session.listener;
    while let Some(left) = body.left().filter(|left| *left > 0 && !listener.has_bandwidth_limit()) {
        poll_fn(|cx| {
            let readable = from.poll_read_ready(cx);
            in_flight.watch(cx, &chosen.member, readable)
        })
        .await??;
        let pipe = (left >= MIN_SPLICE).then(|| client.worker.tcp.borrow_mut().take_pipe()).flatten();
        let mut borrowed = BorrowedPipe { worker: &client.worker, pipe, held: 0 };
        let Some(pipe) = &borrowed.pipe else { break };
        let most = left.min(PIPE_SIZE as u64) as usize;
        borrowed.held =
            match from.try_io(Interest::READABLE, || Ok(splice(from, None, &pipe.writer, None, most, FLAGS)?)) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => continue,
                Ok(0) | Err(_) => break,
                Ok(length) => length,
            };
        body.skip(borrowed.held as u64);
        *total += borrowed.held as u64;
        poll_fn(|cx| {
            while borrowed.held > 0 {
                ready!(to.poll_write_ready(cx))?;
                match to.try_io(Interest::WRITABLE, || Ok(splice(&pipe.reader, None, to, None, borrowed.held, FLAGS)?))
                {
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                    moved => {
                        let moved = moved?;
                        borrowed.held -= moved;
                        client.session.count(Direction::ToClient, moved);
                        client.session.touch();
                    }
                }
            }
            Poll::Ready(io::Result::Ok(()))
        })
        .await?;
    }
    Ok(())
}
