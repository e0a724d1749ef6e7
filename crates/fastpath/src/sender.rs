//! Sends packets that user space has made, the ways that the programs send a client's.

use std::io;
use std::net::{IpAddr, SocketAddr, UdpSocket};

use socket2::{Domain, Protocol, SockAddr, SockAddrStorage, Socket, Type};

use crate::layout::Route;

/// A VXLAN header with a network identifier of 0, and only the flag that marks the identifier as valid.
const VXLAN_HEADER: [u8; 8] = [8, 0, 0, 0, 0, 0, 0, 0];
const TTL: u8 = 64;

pub trait Sendable {
    /// `machine` is the sender's own address.
    fn encode(&self, machine: IpAddr, tunnel_port: u16) -> IpPacket;
}

/// A packet from its IP header on.
pub struct IpPacket {
    destination: IpAddr,
    bytes: Vec<u8>,
}

fn checksum(bytes: &[u8]) -> [u8; 2] {
    let words = bytes.as_chunks().0.iter().map(|pair| u32::from(u16::from_be_bytes(*pair)));
    // A sum of all ones stays so, since zero means "none" in UDP.
    (0xffff - (words.sum::<u32>() % 0xffff) as u16).to_be_bytes()
}

fn octets(ip: IpAddr) -> Vec<u8> {
    match ip {
        IpAddr::V4(ip) => ip.octets().into(),
        IpAddr::V6(ip) => ip.octets().into(),
    }
}

impl IpPacket {
    /// `transport` has an even length, and zeroes for its checksum at `checksum_at`.
    pub fn new(source: IpAddr, destination: IpAddr, protocol: u8, mut transport: Vec<u8>, checksum_at: usize) -> Self {
        let (length, addresses) = (transport.len() as u16, [octets(source), octets(destination)].concat());
        let sum = checksum(&[&addresses, &[0, protocol][..], &length.to_be_bytes(), &transport].concat());
        transport[checksum_at..][..2].copy_from_slice(&sum);
        let ip = if source.is_ipv4() {
            let mut ip = [&[0x45, 0][..], &(20 + length).to_be_bytes(), &[0, 0, 0x40, 0, TTL, protocol, 0, 0]].concat();
            let sum = checksum(&[&ip[..], &addresses].concat());
            ip[10..].copy_from_slice(&sum);
            ip
        } else {
            [&[0x60, 0, 0, 0][..], &length.to_be_bytes(), &[protocol, TTL]].concat()
        };
        Self { destination, bytes: [ip, addresses, transport].concat() }
    }

    fn ether_type(&self) -> u16 {
        (if self.destination.is_ipv4() { libc::ETH_P_IP } else { libc::ETH_P_IPV6 }) as u16
    }
}

/// None of these sockets blocks or receives, and a packet that can't be sent counts as lost.
pub struct Sender {
    machine: IpAddr,
    tunnel_port: u16,
    tunnel: UdpSocket,
    link: Socket,
    /// For IPv4, and for IPv6 if the machine has it.
    raw: [Option<Socket>; 2],
}

impl Sender {
    pub fn open(machine: IpAddr, tunnel_port: u16) -> io::Result<Self> {
        let raw = |domain| Socket::new(domain, Type::RAW.nonblocking(), Some(Protocol::from(libc::IPPROTO_RAW)));
        let family = Domain::for_address(SocketAddr::new(machine, 0));
        Ok(Self {
            machine,
            tunnel_port,
            tunnel: Socket::new(family, Type::DGRAM.nonblocking(), None)?.into(),
            link: Socket::new(Domain::PACKET, Type::RAW.nonblocking(), None)?,
            raw: [Some(raw(Domain::IPV4)?), raw(Domain::IPV6).ok()],
        })
    }

    /// Sends a packet through the tunnel. The field that names the member in a client's packet is zero.
    pub fn through_tunnel(&self, packet: &impl Sendable, to: IpAddr, cookie: [u8; 6]) {
        let packet = packet.encode(self.machine, self.tunnel_port);
        let datagram =
            [&VXLAN_HEADER[..], &[0; 6], &cookie, &packet.ether_type().to_be_bytes(), &packet.bytes].concat();
        let _ = self.tunnel.send_to(&datagram, (to, self.tunnel_port));
    }

    pub fn by_mac(&self, packet: &impl Sendable, route: &Route) {
        let packet = packet.encode(self.machine, self.tunnel_port);
        let frame = [route.macs.as_flattened(), &packet.ether_type().to_be_bytes(), &packet.bytes].concat();
        let _ = self.link.send_to(&frame, &link_address(route.interface, packet.ether_type()));
    }

    /// Sends a packet by this machine's routes, whatever its source address.
    pub fn routed(&self, packet: &impl Sendable) {
        let packet = packet.encode(self.machine, self.tunnel_port);
        if let Some(socket) = &self.raw[usize::from(packet.destination.is_ipv6())] {
            let to = SocketAddr::new(packet.destination, 0);
            let _ = socket.send_to(&packet.bytes, &to.into());
        }
    }
}

#[expect(unsafe_code, reason = "no safe wrapper has sendto's sockaddr_ll")]
fn link_address(interface: u32, ether_type: u16) -> SockAddr {
    let mut storage = SockAddrStorage::zeroed();
    // SAFETY: sockaddr_ll is one of the platform's address types, and zeroes are valid in all of its fields.
    let address = unsafe { storage.view_as::<libc::sockaddr_ll>() };
    address.sll_family = libc::AF_PACKET as u16;
    (address.sll_protocol, address.sll_ifindex) = (ether_type.to_be(), interface.cast_signed());
    // SAFETY: the storage holds an address of the family that it names, and of this length.
    unsafe { SockAddr::new(storage, size_of::<libc::sockaddr_ll>() as libc::socklen_t) }
}
