//! Plain sockets, as the TCP relay and UDP use them.

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::Arc;

use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// A socket whose readiness the proxy manages itself, to save the calls that would only return EAGAIN.
pub(crate) type Socket = AsyncFd<OwnedFd>;

/// A listener's socket. The proxy's handle shares it, so that a handover needs no second descriptor.
pub(crate) type ListenerSocket = AsyncFd<Arc<OwnedFd>>;

/// A descriptor that stays open and the same until it is dropped.
pub(crate) trait Owned: AsRawFd {}

impl Owned for OwnedFd {}

impl Owned for Arc<OwnedFd> {}

#[expect(unsafe_code, reason = "hands a descriptor to epoll")]
pub(crate) fn register<T: Owned>(socket: T, interest: Interest) -> io::Result<AsyncFd<T>> {
    // SAFETY: `Owned` promises what this needs, and nothing here replaces the descriptor.
    Ok(unsafe { AsyncFd::register_with_interest(socket, interest) }?)
}

/// A number that is the same for one socket in every process.
pub(crate) fn identity(socket: impl AsFd) -> Option<u64> {
    Some(rustix::fs::fstat(socket).ok()?.st_ino)
}

/// How many of the bytes that were written to a TCP socket its peer has not acknowledged.
#[expect(unsafe_code, reason = "no safe wrapper has SIOCOUTQ")]
pub(crate) fn unacknowledged(socket: impl AsFd) -> usize {
    let mut bytes: libc::c_int = 0;
    // SAFETY: this request writes one int, and leaves it alone on failure.
    unsafe { libc::ioctl(socket.as_fd().as_raw_fd(), libc::TIOCOUTQ, &raw mut bytes) };
    bytes.try_into().unwrap_or(0)
}

pub(crate) fn towards(member: SocketAddr, kind: SocketType) -> io::Result<OwnedFd> {
    let family = if member.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    Ok(socket_with(family, kind, SocketFlags::NONBLOCK | SocketFlags::CLOEXEC, None)?)
}
