//! The keys and values of the maps, which `bpf/tables.h` defines and explains. Opening a map checks their sizes.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use zerocopy::network_endian::U16;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The derives refuse a struct with hidden padding.
macro_rules! shared {
    ($($item:item)*) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, FromBytes, IntoBytes, Immutable)]
        #[repr(C)]
        $item
    )*};
}

pub const SLOTS_A_CHUNK: usize = 128;

pub const MAX_LEAVERS: usize = 16;

pub const ACTION_PASS: u8 = 0;
pub const ACTION_SEND: u8 = 1;
pub const ACTION_HAND: u8 = 2;
pub const ROLE_REPLY: u8 = 1;
pub const ROLE_MASKING: u8 = 4;

pub const ESTABLISHED: u32 = 1;
pub const CLIENT_FIN: u32 = 2;
pub const MEMBER_FIN: u32 = 4;
pub const RESET: u32 = 8;
pub const OUTSIDE: u32 = 256;
pub const EXAMINED: u32 = 1024;
pub const HAS_BYPASSED: u32 = 2048;
pub const TO_OWN_SOCKET: u32 = 4096;

pub const FLOW_HASH: u8 = 0;
pub const SOURCE_HASH: u8 = 1;
pub const ROUND_ROBIN: u8 = 2;
pub const LEAST_CONNECTIONS: u8 = 3;

pub const WAY_PROXY: u8 = 0;
pub const WAY_NAT: u8 = 1;
pub const WAY_LOCAL: u8 = 2;
pub const WAY_OWN: u8 = 3;
pub const WAY_PEER: u8 = 4;

shared! {
    pub struct Address(pub [u8; 16]);

    pub struct Tuple {
        pub source: Address,
        pub destination: Address,
        pub source_port: U16,
        pub destination_port: U16,
        pub protocol: u8,
        pub hook: u8,
        pub padding: u16,
    }

    pub struct Flow {
        pub to: Tuple,
        pub listener: u64,
        pub member: u32,
        pub seen: u32,
        pub sequence: u32,
        pub state: u32,
        pub acknowledged: u32,
        pub limit: u16,
        pub action: u8,
        pub role: u8,
    }

    pub struct Expiry {
        pub key: Tuple,
        pub member: u32,
        pub silence: u32,
    }

    pub struct Finding {
        pub key: Tuple,
        pub member: u32,
        pub may_bypass: u32,
    }

    pub struct PortKey {
        pub prefix: u32,
        pub address: Address,
        pub protocol: u16,
        pub port: U16,
    }

    pub struct Port {
        pub listener: u64,
        pub is_steered: u64,
    }

    pub struct Listener {
        pub slots: u32,
        pub most_open: u32,
        pub spacing: u32,
        pub affinity: u32,
        pub scheduler: u8,
        pub is_restricted: u8,
        pub hides_client: u8,
        pub keeps_port: u8,
    }

    pub struct SourceKey {
        pub prefix: u32,
        pub listener: [u32; 2],
        pub address: Address,
    }

    pub struct ChunkKey {
        pub listener: u64,
        pub slots: u32,
        pub index: u32,
    }

    pub struct Chunk(pub [u32; SLOTS_A_CHUNK]);

    pub struct MemberKey {
        pub listener: u64,
        pub member: u32,
        pub padding: u32,
    }

    pub struct Member {
        pub address: Address,
        pub machine: Address,
        pub weight: u32,
        pub port: U16,
        pub way: u8,
        pub is_alive: u8,
        pub is_eligible: u8,
        pub is_restricted: u8,
        pub padding: u16,
    }

    pub struct Counters {
        pub open: i64,
        pub opened: u64,
        pub refused: u64,
        pub overflowed: u64,
        pub turn: u64,
        pub paid_until: u64,
    }

    pub struct Traffic {
        pub from_client: u64,
        pub to_client: u64,
    }

    pub struct ClientKey {
        pub listener: u64,
        pub address: Address,
    }

    pub struct Client {
        pub member: u32,
        pub seen: u32,
    }

    pub struct Route {
        pub next_hop: Address,
        pub source: Address,
        pub interface: u32,
        pub mtu: u16,
        pub macs: [[u8; 6]; 2],
        pub has_macs: u8,
        pub padding: u8,
    }

    pub struct Interface {
        pub mtu: u16,
        pub is_bridge: u8,
        pub is_inside: u8,
        pub network: [u8; 4],
        pub mask: [u8; 4],
        pub skips_egress: u16,
        pub allows_bypass: u16,
    }

    pub struct Test {
        pub client: Address,
        pub balancer: Address,
        pub machine: Address,
        pub arrived: [u32; 4],
        pub flags: u32,
    }

    pub struct Leaver {
        pub machine: Address,
        pub kept: [u8; 32],
    }

    pub struct Settings {
        pub tunnel: u32,
        pub uplink: u32,
        pub first_port: [u16; 2],
        pub port_count: [u16; 2],
        pub uplink_mac: [u8; 6],
        pub cookie: [u8; 6],
    }
}

impl From<IpAddr> for Address {
    fn from(ip: IpAddr) -> Self {
        Self(match ip {
            IpAddr::V4(ip) => ip.to_ipv6_mapped().octets(),
            IpAddr::V6(ip) => ip.octets(),
        })
    }
}

impl From<Address> for IpAddr {
    fn from(address: Address) -> Self {
        Ipv6Addr::from(address.0).to_canonical()
    }
}

impl Tuple {
    /// The key of a client's packets as they arrive.
    pub fn inbound(client: SocketAddr, local: SocketAddr, protocol: u8) -> Self {
        let (source, destination) = (client.ip().into(), local.ip().into());
        let (source_port, destination_port) = (client.port().into(), local.port().into());
        Self { source, destination, source_port, destination_port, protocol, hook: 0, padding: 0 }
    }

    pub fn reversed(self) -> Self {
        let Self { source, destination, source_port, destination_port, .. } = self;
        Self {
            source: destination,
            destination: source,
            source_port: destination_port,
            destination_port: source_port,
            ..self
        }
    }
}

impl MemberKey {
    /// Member 0 stands for the listener itself.
    pub fn new(listener: u64, member: u32) -> Self {
        Self { listener, member, padding: 0 }
    }
}
