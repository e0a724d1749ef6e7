//! The memory that a worker's connections borrow for the moment in which they move bytes.

use std::os::fd::{AsFd, OwnedFd};

use rustix::io::{Errno, Result};
use rustix::net::{RecvFlags, recv};
use rustix::pipe::{PipeFlags, fcntl_setpipe_size, pipe_with};

/// The size of the shared buffer. A read that fills it marks a bulk transfer, and no stalled connection holds more.
const SCRATCH: usize = 32 * 1024;
/// The size of the first read.
/// It is enough for a request's head or a ClientHello, and too small to count as a bulk transfer.
const EARLY_READ: usize = 8 * 1024;
/// This is the largest pipe that the kernel gives an unprivileged process by default.
pub(crate) const PIPE_SIZE: usize = 1 << 20;
/// The limit on a worker's pipes. A connection with a slow reader keeps its pipe.
/// When all pipes are taken, other connections copy through the buffer.
const MAX_PIPES: usize = 16;

pub(crate) struct Buffers {
    pub scratch: Box<[u8]>,
    spare_pipes: Vec<Pipe>,
    pipes: usize,
}

pub(crate) struct Pipe {
    pub reader: OwnedFd,
    pub writer: OwnedFd,
}

impl Default for Buffers {
    fn default() -> Self {
        Self { scratch: vec![0; SCRATCH].into(), spare_pipes: Vec::new(), pipes: 0 }
    }
}

impl Buffers {
    /// Appends what the client has sent so far to `opening`, and returns how much that was.
    pub(super) fn read_early(&mut self, client: impl AsFd, opening: &mut Vec<u8>) -> Result<usize> {
        let length = match recv(client, &mut self.scratch[..EARLY_READ], RecvFlags::empty()) {
            Ok((length, _)) => length,
            Err(Errno::AGAIN) => 0,
            Err(error) => return Err(error),
        };
        opening.extend_from_slice(&self.scratch[..length]);
        Ok(length)
    }

    /// What the client has sent so far, which stays in its socket.
    pub(super) fn peek(&mut self, client: impl AsFd) -> Result<&[u8]> {
        match recv(client, &mut self.scratch[..], RecvFlags::PEEK) {
            Ok((length, _)) => Ok(&self.scratch[..length]),
            Err(Errno::AGAIN) => Ok(&[]),
            Err(error) => Err(error),
        }
    }

    pub fn take_pipe(&mut self) -> Option<Pipe> {
        if self.spare_pipes.is_empty() && self.pipes < MAX_PIPES {
            let (reader, writer) = pipe_with(PipeFlags::NONBLOCK | PipeFlags::CLOEXEC).ok()?;
            // A failure counts against the limit, so that it isn't tried again for every read. A small pipe would
            // be slower than copying.
            self.pipes += 1;
            fcntl_setpipe_size(&writer, PIPE_SIZE).ok()?;
            return Some(Pipe { reader, writer });
        }
        self.spare_pipes.pop()
    }

    /// A pipe that still holds one connection's bytes must never reach another.
    pub fn return_pipe(&mut self, pipe: Pipe, is_empty: bool) {
        if is_empty {
            self.spare_pipes.push(pipe);
        } else {
            self.pipes -= 1;
        }
    }
}
