//! The packets of a test, as `bpf/selftest.h` reads them.

use std::net::IpAddr;

use zerocopy::IntoBytes;

use crate::layout::Address;
use crate::sender::{IpPacket, Sendable};

const TEST_PORT: u16 = 7676;
const MAGIC: &[u8] = b"LLPT";

/// The kind of a test packet. Each value is an index into a test's arrival counts.
#[derive(Clone, Copy)]
pub enum Kind {
    Question,
    ByMac,
    Answer,
    Reply,
}

pub struct Packet {
    pub kind: Kind,
    pub token: u64,
    pub flags: u8,
    pub source: IpAddr,
    pub destination: IpAddr,
}

impl Sendable for Packet {
    fn encode(&self, machine: IpAddr, tunnel_port: u16) -> IpPacket {
        let head = [self.kind as u8, self.flags, 0, 0];
        let payload = [MAGIC, &head, self.token.as_bytes(), Address::from(machine).as_bytes()].concat();
        let udp = [TEST_PORT, tunnel_port, 8 + payload.len() as u16, 0].map(u16::to_be_bytes).concat();
        IpPacket::new(self.source, self.destination, libc::IPPROTO_UDP as u8, [udp, payload].concat(), 6)
    }
}
