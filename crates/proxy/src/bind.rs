//! Opens a listener's sockets.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::os::fd::OwnedFd;

use loadline_model::{ListenerKey, Protocol};
use socket2::{Domain, SockRef, Socket, Type};

/// The kernel caps the backlog at `somaxconn`, and the UDP receive buffer at `rmem_max`.
const BACKLOG: i32 = 65_535;
const UDP_RECEIVE_BUFFER: usize = 4 << 20;

/// Binds `count` sockets. An error says what to do about it.
pub(crate) fn bind(key: ListenerKey, count: usize) -> io::Result<Vec<OwnedFd>> {
    let all = || {
        // SO_REUSEPORT would quietly share the port with another process of this user, so look first without it.
        socket(key, false)?;
        (0..count).map(|_| socket(key, true)).collect::<io::Result<_>>()
    };
    all().map_err(|error| {
        let advice = match error.kind() {
            ErrorKind::AddrInUse => "another program on this machine listens there, or on that port of every address",
            ErrorKind::PermissionDenied => "ports below 1024 need root or CAP_NET_BIND_SERVICE",
            ErrorKind::AddrNotAvailable => "an address that is not this machine's own needs root or CAP_NET_RAW",
            _ => return io::Error::new(error.kind(), format!("cannot listen on {key}: {error}")),
        };
        io::Error::new(error.kind(), format!("cannot listen on {key}: {advice}"))
    })
}

/// Adds to the sockets inherited from another process, until there are `count`.
pub(crate) fn extend(mut sockets: Vec<OwnedFd>, key: ListenerKey, count: usize) -> io::Result<Vec<OwnedFd>> {
    let address = address_of(&sockets).ok_or(ErrorKind::InvalidData)?;
    while sockets.len() < count {
        sockets.push(socket(ListenerKey { address, ..key }, true)?);
    }
    Ok(sockets)
}

pub(crate) fn address_of(sockets: &[OwnedFd]) -> Option<SocketAddr> {
    SockRef::from(sockets.first()?).local_addr().ok()?.as_socket()
}

/// Like [`bind`], on a port that the kernel picks.
pub(crate) fn bind_anywhere(mut key: ListenerKey, count: usize) -> io::Result<Vec<OwnedFd>> {
    key.address.set_port(0);
    let trial = Socket::from(socket(key, false)?);
    key.address = trial.local_addr()?.as_socket().ok_or(ErrorKind::InvalidData)?;
    drop(trial);
    bind(key, count)
}

/// Lets a socket send from an address that is on no interface.
pub(crate) fn make_transparent(socket: SockRef<'_>, address: SocketAddr) -> io::Result<()> {
    if address.is_ipv4() { socket.set_ip_transparent_v4(true) } else { socket.set_ip_transparent_v6(true) }
}

fn socket(key: ListenerKey, shared: bool) -> io::Result<OwnedFd> {
    let is_tcp = key.protocol == Protocol::Tcp;
    let kind = if is_tcp { Type::STREAM } else { Type::DGRAM };
    let socket = Socket::new(Domain::for_address(key.address), kind.nonblocking(), None)?;
    // Without the privilege, the bind still works for the machine's own addresses and fails clearly for others.
    if !key.address.ip().is_loopback() {
        let _ = make_transparent(SockRef::from(&socket), key.address);
    }
    socket.set_reuse_port(shared)?;
    if is_tcp {
        socket.set_reuse_address(true)?;
        // Accepted sockets inherit TCP_NODELAY, which saves a system call for each.
        socket.set_tcp_nodelay(true)?;
    } else {
        socket.set_recv_buffer_size(UDP_RECEIVE_BUFFER)?;
    }
    socket.bind(&key.address.into())?;
    if is_tcp && shared {
        socket.listen(BACKLOG)?;
    }
    Ok(socket.into())
}
