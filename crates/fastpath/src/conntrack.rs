//! Edits conntrack's entries of TCP connections, most of whose packets it will not see.

use std::io;
use std::net::IpAddr;

use rtnetlink::packet_core::{NLA_F_NESTED, NLM_F_ACK, NLM_F_REQUEST};
use rtnetlink::sys::protocols::NETLINK_NETFILTER;
use rtnetlink::sys::{Socket, SocketAddr};

use crate::layout::Tuple;

/// Without `NLM_F_CREATE`, this message changes the entry that has its tuple.
const NEW_ENTRY: u16 = (libc::NFNL_SUBSYS_CTNETLINK as u16) << 8;
const HEADER: usize = size_of::<libc::nlmsghdr>();

// These are from the kernel's nfnetlink_conntrack.h.
const TUPLE_ORIG: u16 = 1 | NLA_F_NESTED;
const TUPLE_IP: u16 = 1 | NLA_F_NESTED;
const TUPLE_PROTO: u16 = 2 | NLA_F_NESTED;
const IP_V4: [u16; 2] = [1, 2];
const IP_V6: [u16; 2] = [3, 4];
const PROTO_NUM: u16 = 1;
const PROTO_PORTS: [u16; 2] = [2, 3];
const PROTOINFO: u16 = 4 | NLA_F_NESTED;
const PROTOINFO_TCP: u16 = 1 | NLA_F_NESTED;
const TCP_FLAGS: [u16; 2] = [4, 5];
const TIMEOUT: u16 = 7;

// These are from nf_conntrack_tcp.h.
const BE_LIBERAL: u8 = 0x08;
const DATA_UNACKNOWLEDGED: u8 = 0x10;
const MAXACK_SET: u8 = 0x20;

pub struct Conntrack {
    socket: Socket,
    /// The seconds for which this machine keeps an established connection, and one that is half closed.
    timeouts: [u32; 2],
}

fn setting(name: &str) -> io::Result<u32> {
    let text = std::fs::read_to_string(format!("/proc/sys/net/netfilter/nf_conntrack_{name}"))?;
    text.trim().parse().map_err(io::Error::other)
}

impl Conntrack {
    /// `None` if the machine tracks no connection. A request would then only load kernel modules.
    pub fn open() -> io::Result<Option<Self>> {
        match setting("count") {
            Ok(0) => return Ok(None),
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            count => count?,
        };
        let socket = Socket::new(NETLINK_NETFILTER)?;
        socket.connect(&SocketAddr::new(0, 0))?;
        Ok(Some(Self { socket, timeouts: [setting("tcp_timeout_established")?, setting("tcp_timeout_close_wait")?] }))
    }

    /// Has the entry accept packets outside the window that it last saw. Returns whether there is such an entry.
    pub fn ignore_windows(&self, tuple: &Tuple) -> io::Result<bool> {
        self.edit(tuple, &liberal_flags())
    }

    /// Gives the entry its full timeout. One that has missed an acknowledgement would otherwise last five minutes, and
    /// the pod's next packet would then count as a new connection.
    pub fn restore_timeout(&self, tuple: &Tuple, is_half_closed: bool) -> io::Result<()> {
        let timeout = attribute(TIMEOUT, &self.timeouts[usize::from(is_half_closed)].to_be_bytes());
        self.edit(tuple, &[liberal_flags(), timeout].concat()).map(drop)
    }

    fn edit(&self, tuple: &Tuple, change: &[u8]) -> io::Result<bool> {
        let ends = [tuple.source, tuple.destination].map(IpAddr::from);
        let address = |end: usize| match ends[end] {
            IpAddr::V4(ip) => attribute(IP_V4[end], &ip.octets()),
            IpAddr::V6(ip) => attribute(IP_V6[end], &ip.octets()),
        };
        let port =
            |end: usize| attribute(PROTO_PORTS[end], &[tuple.source_port, tuple.destination_port][end].to_bytes());
        let addresses = attribute(TUPLE_IP, &[address(0), address(1)].concat());
        let ports = attribute(TUPLE_PROTO, &[attribute(PROTO_NUM, &[tuple.protocol]), port(0), port(1)].concat());
        let family = if ends[0].is_ipv4() { libc::AF_INET } else { libc::AF_INET6 } as u8;
        let body = [&[family, 0, 0, 0][..], &attribute(TUPLE_ORIG, &[addresses, ports].concat()), change].concat();

        let length = ((HEADER + body.len()) as u32).to_ne_bytes();
        let flags = (NLM_F_REQUEST | NLM_F_ACK).to_ne_bytes();
        self.socket.send(&[&length[..], &NEW_ENTRY.to_ne_bytes(), &flags, &[0; 8], &body].concat(), 0)?;
        // The error's number follows the header. The rest of the answer is cut off.
        let mut answer = [0; HEADER + 4];
        self.socket.recv(&mut &mut answer[..], 0)?;
        let [.., a, b, c, d] = answer;
        match -i32::from_ne_bytes([a, b, c, d]) {
            0 => Ok(true),
            libc::ENOENT => Ok(false),
            error => Err(io::Error::from_raw_os_error(error)),
        }
    }
}

/// These also have the entry forget data that it saw no acknowledgement of, and the number that it checks resets by.
fn liberal_flags() -> Vec<u8> {
    let value_and_mask = [BE_LIBERAL, BE_LIBERAL | DATA_UNACKNOWLEDGED | MAXACK_SET];
    let flags = TCP_FLAGS.map(|direction| attribute(direction, &value_and_mask));
    attribute(PROTOINFO, &attribute(PROTOINFO_TCP, &flags.concat()))
}

fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let mut bytes = [&(4 + value.len() as u16).to_ne_bytes(), &kind.to_ne_bytes(), value].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}
