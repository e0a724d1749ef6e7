//! Netlink requests for interfaces, routes and neighbours. The kernel answers at once, so these calls just block.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use rtnetlink::RouteMessageBuilder;
use rtnetlink::packet_core::{
    NLM_F_ACK, NLM_F_CREATE, NLM_F_DUMP, NLM_F_EXCL, NLM_F_REQUEST, NetlinkMessage, NetlinkPayload,
};
use rtnetlink::packet_route::address::AddressAttribute;
use rtnetlink::packet_route::link::{
    InfoData, InfoKind, InfoVxlan, LinkAttribute, LinkFlags, LinkInfo, LinkLayerType, LinkMessage,
};
use rtnetlink::packet_route::neighbour::{NeighbourAddress, NeighbourAttribute, NeighbourMessage};
use rtnetlink::packet_route::route::{RouteAddress, RouteAttribute, RouteMetric, RouteType, RouteVia};
use rtnetlink::packet_route::{AddressFamily, RouteNetlinkMessage as Message};
use rtnetlink::sys::protocols::NETLINK_ROUTE;
use rtnetlink::sys::{Socket, SocketAddr};

/// Each source port is a connection for conntrack on both machines, which a SYN would otherwise add anew. This many
/// still spread over a network's paths and a card's queues.
const TUNNEL_SOURCE_PORTS: (u16, u16) = (49_152, 49_216);
pub const TUNNEL: &str = "loadline0";

pub type Mac = [u8; 6];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Link {
    pub index: u32,
    pub name: String,
    pub mtu: u16,
    /// The MAC address; `None` unless this is an Ethernet interface.
    pub mac: Option<Mac>,
    /// True if the interface has no link-layer header, so that packets start with their IP header.
    pub is_bare: bool,
    pub is_up: bool,
    pub is_bridge: bool,
    /// True for a veth, netkit or tun interface, which leads to a container or a virtual machine.
    pub is_virtual_cable: bool,
    /// True if a frame's MAC addresses are all that the interface needs to send it. A tunnel may need its route too.
    pub is_plain: bool,
    /// The index of the bridge or bond that the interface is part of.
    pub part_of: Option<u32>,
    /// The UDP port of a VXLAN interface.
    pub port: Option<u16>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Path {
    pub interface: u32,
    pub gateway: Option<IpAddr>,
    pub source: Option<IpAddr>,
    /// The path's MTU, if the route sets one or ICMP has reported one.
    pub mtu: Option<u16>,
}

#[derive(Clone, Copy, Debug)]
pub struct OwnAddress {
    pub ip: IpAddr,
    pub prefix: u8,
    pub interface: u32,
}

pub struct Netlink(Socket);

impl Netlink {
    pub fn open() -> io::Result<Self> {
        let socket = Socket::new(NETLINK_ROUTE)?;
        socket.connect(&SocketAddr::new(0, 0))?;
        Ok(Self(socket))
    }

    /// With no flags, the kernel sends one answer and no acknowledgement.
    pub fn ask(&self, question: Message, flags: u16) -> io::Result<Vec<Message>> {
        let mut request = NetlinkMessage::from(question);
        request.header.flags = NLM_F_REQUEST | flags;
        request.finalize();
        let mut bytes = vec![0; request.buffer_len()];
        request.serialize(&mut bytes);
        self.0.send(&bytes, 0)?;
        let mut answers = Vec::new();
        loop {
            for bytes in messages(&self.0.recv_from_full()?.0) {
                // Skip a message that can't be parsed, as from a newer kernel, so that it doesn't hide the others.
                match NetlinkMessage::<Message>::deserialize(bytes).map(|message| message.payload) {
                    Ok(NetlinkPayload::InnerMessage(answer)) => answers.push(answer),
                    Ok(NetlinkPayload::Error(error)) if error.code.is_some() => return Err(error.to_io()),
                    Ok(NetlinkPayload::Error(_) | NetlinkPayload::Done(_)) => return Ok(answers),
                    Ok(_) | Err(_) => {}
                }
            }
            if flags == 0 {
                return Ok(answers);
            }
        }
    }

    pub fn links(&self) -> io::Result<Vec<Link>> {
        let answers = self.ask(Message::GetLink(LinkMessage::default()), NLM_F_DUMP)?.into_iter();
        Ok(answers
            .filter_map(|answer| if let Message::NewLink(found) = answer { Some(link(found)) } else { None })
            .collect())
    }

    pub fn addresses(&self) -> io::Result<Vec<OwnAddress>> {
        let parse = |answer| {
            let Message::NewAddress(found) = answer else { return None };
            // On a point-to-point link the peer's address comes first, and the local address follows it.
            found.attributes.iter().rev().find_map(|attribute| match attribute {
                AddressAttribute::Address(ip) | AddressAttribute::Local(ip) => {
                    Some(OwnAddress { ip: *ip, prefix: found.header.prefix_len, interface: found.header.index })
                }
                _ => None,
            })
        };
        Ok(self.ask(Message::GetAddress(Default::default()), NLM_F_DUMP)?.into_iter().filter_map(parse).collect())
    }

    /// Looks up the route to `ip`; `None` if `ip` is this machine's own, or can't be reached.
    pub fn path_to(&self, ip: IpAddr) -> Option<Path> {
        let question = match ip {
            IpAddr::V4(ip) => RouteMessageBuilder::<Ipv4Addr>::new().destination_prefix(ip, 32).build(),
            IpAddr::V6(ip) => RouteMessageBuilder::<Ipv6Addr>::new().destination_prefix(ip, 128).build(),
        };
        let Message::NewRoute(route) = self.ask(Message::GetRoute(question), 0).ok()?.pop()? else {
            return None;
        };
        let plain = |address| match address {
            RouteAddress::Inet(ip) => Some(IpAddr::from(ip)),
            RouteAddress::Inet6(ip) => Some(IpAddr::from(ip)),
            _ => None,
        };
        let mut path = Path { interface: 0, gateway: None, source: None, mtu: None };
        for attribute in route.attributes {
            match attribute {
                RouteAttribute::Oif(index) => path.interface = index,
                RouteAttribute::Gateway(address) => path.gateway = plain(address),
                RouteAttribute::Via(RouteVia::Inet6(ip)) => path.gateway = Some(ip.into()),
                RouteAttribute::PrefSource(address) => path.source = plain(address),
                RouteAttribute::Metrics(metrics) => {
                    path.mtu = metrics.into_iter().find_map(|metric| match metric {
                        RouteMetric::Mtu(mtu) if mtu > 0 => mtu.try_into().ok(),
                        _ => None,
                    });
                }
                _ => {}
            }
        }
        (route.header.kind == RouteType::Unicast).then_some(path)
    }

    /// Whether the reverse-path filter lets a packet from `source` in by `interface`. The kernel runs its real check.
    pub fn accepts(&self, source: Ipv4Addr, destination: Ipv4Addr, interface: u32) -> bool {
        let question =
            RouteMessageBuilder::<Ipv4Addr>::new().destination_prefix(destination, 32).source_prefix(source, 32);
        self.ask(Message::GetRoute(question.input_interface(interface).build()), NLM_F_ACK).is_ok()
    }

    pub fn neighbour(&self, ip: IpAddr, interface: u32) -> Option<Mac> {
        let mut question = NeighbourMessage::default();
        let (family, address) = match ip {
            IpAddr::V4(ip) => (AddressFamily::Inet, NeighbourAddress::Inet(ip)),
            IpAddr::V6(ip) => (AddressFamily::Inet6, NeighbourAddress::Inet6(ip)),
        };
        (question.header.family, question.header.ifindex) = (family, interface);
        question.attributes.push(NeighbourAttribute::Destination(address));
        let Message::NewNeighbour(found) = self.ask(Message::GetNeighbour(question), NLM_F_ACK).ok()?.pop()? else {
            return None;
        };
        found.attributes.into_iter().find_map(|attribute| match attribute {
            NeighbourAttribute::LinkLayerAddress(mac) => mac.try_into().ok(),
            _ => None,
        })
    }

    /// Creates a VXLAN interface, which starts down. The program that sends a packet sets its remote endpoint.
    pub fn add_tunnel(&self, name: &str, port: u16) -> io::Result<()> {
        let vxlan = vec![
            InfoVxlan::CollectMetadata(true),
            InfoVxlan::Learning(false),
            InfoVxlan::Port(port),
            InfoVxlan::PortRange(TUNNEL_SOURCE_PORTS),
        ];
        let mut tunnel = named(name);
        tunnel.attributes.push(LinkAttribute::LinkInfo(vec![
            LinkInfo::Kind(InfoKind::Vxlan),
            LinkInfo::Data(InfoData::Vxlan(vxlan)),
        ]));
        self.ask(Message::NewLink(tunnel), NLM_F_ACK | NLM_F_CREATE | NLM_F_EXCL).map(drop)
    }

    pub fn start_tunnel(&self) -> io::Result<()> {
        let mut tunnel = named(TUNNEL);
        (tunnel.header.flags, tunnel.header.change_mask) = (LinkFlags::Up, LinkFlags::Up);
        self.ask(Message::SetLink(tunnel), NLM_F_ACK).map(drop)
    }

    pub fn remove_link(&self, name: &str) -> io::Result<()> {
        match self.ask(Message::DelLink(named(name)), NLM_F_ACK) {
            Err(error) if error.raw_os_error() != Some(libc::ENODEV) => Err(error),
            _ => Ok(()),
        }
    }
}

fn named(name: &str) -> LinkMessage {
    let mut link = LinkMessage::default();
    link.attributes.push(LinkAttribute::IfName(name.into()));
    link
}

pub fn messages(mut datagram: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let length = (u32::from_ne_bytes(*datagram.first_chunk()?) as usize).max(4);
        let message = datagram.get(..length)?;
        datagram = datagram.get(length.next_multiple_of(4)..).unwrap_or_default();
        Some(message)
    })
}

fn link(message: LinkMessage) -> Link {
    use LinkLayerType::{Ether, Sit, Tunnel, Tunnel6};
    let layer = message.header.link_layer_type;
    let is_bare = matches!(layer, LinkLayerType::None | Tunnel | Tunnel6 | Sit);
    let mut link = Link {
        index: message.header.index,
        is_bare,
        is_plain: true,
        is_up: message.header.flags.contains(LinkFlags::Up),
        ..Link::default()
    };
    let (mut controller, mut is_in_vrf) = (None, false);
    for attribute in message.attributes {
        match attribute {
            LinkAttribute::IfName(name) => link.name = name,
            LinkAttribute::Mtu(mtu) => link.mtu = mtu.try_into().unwrap_or(u16::MAX),
            LinkAttribute::Address(mac) if layer == Ether => link.mac = mac.try_into().ok(),
            LinkAttribute::Controller(index) => controller = Some(index),
            LinkAttribute::LinkInfo(details) => {
                for detail in details {
                    if let LinkInfo::Kind(kind) = &detail {
                        use InfoKind::{Bond, Bridge, MacVlan, Veth, Vlan};
                        link.is_plain = matches!(kind, Bond | Bridge | MacVlan | Veth | Vlan);
                    }
                    match detail {
                        LinkInfo::Kind(InfoKind::Bridge) => link.is_bridge = true,
                        LinkInfo::Kind(InfoKind::Veth | InfoKind::Netkit | InfoKind::Tun) => {
                            link.is_virtual_cable = true
                        }
                        LinkInfo::PortKind(kind) => is_in_vrf = kind.to_string() == "vrf",
                        LinkInfo::Data(InfoData::Vxlan(settings)) => {
                            link.port = settings.iter().find_map(|setting| match setting {
                                InfoVxlan::Port(port) => Some(*port),
                                _ => None,
                            });
                        }
                        _ => {}
                    }
                }
            }
            _ => {}
        }
    }
    Link { part_of: controller.filter(|_| !is_in_vrf), ..link }
}

/// The addresses of every interface of this machine. Reading them needs no privilege.
pub fn own_addresses() -> io::Result<Vec<IpAddr>> {
    Ok(Netlink::open()?.addresses()?.into_iter().map(|address| address.ip).collect())
}
