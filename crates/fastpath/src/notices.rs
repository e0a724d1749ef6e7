//! The kernel's notices of changed interfaces, routes and filters.

use std::io;

use libc::{RTMGRP_IPV4_IFADDR, RTMGRP_IPV4_ROUTE, RTMGRP_IPV6_IFADDR, RTMGRP_IPV6_ROUTE, RTMGRP_LINK, RTMGRP_TC};
use rtnetlink::sys::protocols::NETLINK_ROUTE;
use rtnetlink::sys::{Socket, SocketAddr};
use socket2::{SockFilter, SockRef};

use crate::netlink::messages;

/// The offset of a message's type, in the netlink header.
const MESSAGE_TYPE: usize = 4;
/// The offset of a route's type: after the netlink header, in `struct rtmsg`.
const ROUTE_TYPE: usize = 16 + 7;

/// What has changed since the notices were last read.
#[derive(Clone, Copy, Debug, Default)]
pub struct Changes {
    /// True if an interface, or one of its addresses, qdiscs or filters, has changed.
    pub links: bool,
    pub routes: bool,
}

pub struct Notices(Socket);

impl Notices {
    pub fn open() -> io::Result<Self> {
        let groups = RTMGRP_LINK | RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR | RTMGRP_IPV4_ROUTE | RTMGRP_IPV6_ROUTE;
        let mut socket = Socket::new(NETLINK_ROUTE)?;
        SockRef::from(&socket).attach_filter(&without_local_routes())?;
        socket.bind(&SocketAddr::new(0, (groups | RTMGRP_TC) as u32))?;
        socket.set_non_blocking(true)?;
        Ok(Self(socket))
    }

    pub fn take(&self) -> Changes {
        let mut changes = Changes::default();
        loop {
            match self.0.recv_from_full() {
                Ok((datagram, _)) => {
                    for message in messages(&datagram).filter(|message| message.len() > ROUTE_TYPE) {
                        match u16::from_ne_bytes([message[MESSAGE_TYPE], message[MESSAGE_TYPE + 1]]) {
                            libc::RTM_NEWROUTE | libc::RTM_DELROUTE => changes.routes = true,
                            _ => changes = Changes { links: true, routes: true },
                        }
                    }
                }
                Err(error) if error.raw_os_error() == Some(libc::ENOBUFS) => {
                    changes = Changes { links: true, routes: true }
                }
                Err(_) => return changes,
            }
        }
    }
}

/// Each balancer's address has a local route, which leads to no member. Thousands of their notices would overflow the
/// socket, and then every member's route would be looked up again.
fn without_local_routes() -> [SockFilter; 7] {
    use libc::{BPF_ABS, BPF_B, BPF_H, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET};
    let load = |size: u32, offset: usize| SockFilter::new((BPF_LD | BPF_ABS | size) as u16, 0, 0, offset as u32);
    let skip =
        |value: u16, if_equal, or_else| SockFilter::new((BPF_JMP | BPF_JEQ) as u16, if_equal, or_else, value.into());
    let keep = |bytes| SockFilter::new(BPF_RET as u16, 0, 0, bytes);
    // The filter reads numbers in the network's byte order, and netlink has them in the machine's.
    [
        load(BPF_H, MESSAGE_TYPE),
        skip(libc::RTM_NEWROUTE.to_be(), 1, 0),
        skip(libc::RTM_DELROUTE.to_be(), 0, 3),
        load(BPF_B, ROUTE_TYPE),
        skip(libc::RTN_LOCAL.into(), 0, 1),
        keep(0),
        keep(u32::MAX),
    ]
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixDatagram;

    use super::*;

    #[test]
    fn only_the_notices_of_local_routes_are_dropped() {
        let (sender, receiver) = UnixDatagram::pair().unwrap();
        SockRef::from(&receiver).attach_filter(&without_local_routes()).unwrap();
        receiver.set_nonblocking(true).unwrap();
        let arrives = |kind: u16, route_type| {
            let mut notice = [0; 28];
            notice[MESSAGE_TYPE..][..2].copy_from_slice(&kind.to_ne_bytes());
            notice[ROUTE_TYPE] = route_type;
            sender.send(&notice).unwrap();
            receiver.recv(&mut notice).is_ok()
        };
        let kinds = [libc::RTM_NEWROUTE, libc::RTM_DELROUTE, libc::RTM_NEWLINK];
        assert_eq!(kinds.map(|kind| arrives(kind, libc::RTN_LOCAL)), [false, false, true]);
        assert_eq!(kinds.map(|kind| arrives(kind, libc::RTN_UNICAST)), [true; 3]);
    }
}
