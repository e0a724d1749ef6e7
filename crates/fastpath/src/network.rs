//! What the programs must know of this machine's network. They can't query the routing table, so this module does.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use loadline_model::Family;
use zerocopy::FromZeros;

use crate::layout::{Interface, Route, Settings};
use crate::netlink::{Link, Netlink, OwnAddress, TUNNEL};
use crate::path_test::Side;

/// Documentation addresses, which only a default route leads to. Nothing is sent to them.
pub const FAR_AWAY: [IpAddr; 2] =
    [IpAddr::V4(Ipv4Addr::new(192, 0, 2, 255)), IpAddr::V6(Ipv6Addr::new(0x3fff, 0, 0, 0, 0, 0, 0, 1))];
const FIRST_UNPRIVILEGED_PORT: u16 = 1024;
/// With fewer source ports than this, NAT would soon run out, so the proxy serves instead.
const MIN_PORTS: u16 = 512;

pub struct Network {
    pub netlink: Netlink,
    pub links: BTreeMap<u32, Link>,
    /// True if the kernel has no tcx.
    pub uses_clsact: bool,
    /// Interfaces with an ingress qdisc, which leaves no room for clsact.
    blocked: BTreeSet<u32>,
    pub is_bypass_forbidden: bool,
    /// Interfaces with another program's qdisc for arriving packets, which may limit a pod's bandwidth.
    shaped: BTreeSet<u32>,
    addresses: Vec<OwnAddress>,
    /// The index of the interface that has each of this machine's addresses.
    interface_by_address: HashMap<IpAddr, u32>,
    /// Each interface's first IPv4 network and its mask.
    segments: HashMap<u32, (u32, u32)>,
    /// The address at which the other machines reach this one.
    peer_address: Option<IpAddr>,
    spare_ports: ([u16; 2], [u16; 2]),
}

impl Network {
    pub fn read(peer_address: Option<IpAddr>) -> io::Result<Self> {
        let mut network = Self {
            netlink: Netlink::open()?,
            links: BTreeMap::new(),
            uses_clsact: crate::clsact::is_needed(),
            blocked: BTreeSet::new(),
            is_bypass_forbidden: false,
            shaped: BTreeSet::new(),
            addresses: Vec::new(),
            interface_by_address: HashMap::new(),
            segments: HashMap::new(),
            peer_address,
            spare_ports: Default::default(),
        };
        network.read_links()?;
        network.read_ports();
        Ok(network)
    }

    pub fn read_links(&mut self) -> io::Result<()> {
        self.links = self.netlink.links()?.into_iter().map(|link| (link.index, link)).collect();
        let addresses = self.netlink.addresses()?;
        let segment = |address: &OwnAddress| {
            let (IpAddr::V4(ip), mask) =
                (address.ip, u32::MAX.unbounded_shl(32_u32.saturating_sub(address.prefix.into())))
            else {
                return None;
            };
            Some((address.interface, (ip.to_bits() & mask, mask)))
        };
        self.segments = addresses.iter().rev().filter_map(segment).collect();
        self.interface_by_address = addresses.iter().map(|address| (address.ip, address.interface)).collect();
        self.addresses = addresses;
        let qdiscs = self.netlink.ingress_qdiscs()?.into_iter();
        self.shaped = qdiscs.filter(|(_, is_clsact)| !(*is_clsact && self.uses_clsact)).map(|(link, _)| link).collect();
        if self.uses_clsact {
            self.blocked = self.shaped.clone();
        }
        Ok(())
    }

    /// Reads which source ports NAT can use. Returns whether NAT has become possible or impossible.
    pub fn read_ports(&mut self) -> bool {
        let could = self.can_nat();
        let text = std::fs::read_to_string("/proc/sys/net/ipv4/ip_local_port_range").unwrap_or_default();
        let ephemeral: Vec<u16> = text.split_whitespace().filter_map(|number| number.parse().ok()).collect();
        self.spare_ports = if let [low, high] = ephemeral[..] { ports_around(low, high) } else { Default::default() };
        could != self.can_nat()
    }

    pub fn can_nat(&self) -> bool {
        self.spare_ports.1.iter().sum::<u16>() >= MIN_PORTS
    }

    pub fn is_own(&self, ip: IpAddr) -> bool {
        self.interface_by_address.contains_key(&ip)
    }

    pub fn own_ipv4(&self) -> Option<Ipv4Addr> {
        self.addresses.iter().find_map(|address| match address.ip {
            IpAddr::V4(ip) if !ip.is_loopback() => Some(ip),
            _ => None,
        })
    }

    pub fn tunnel(&self) -> Option<&Link> {
        self.links.values().find(|link| link.name == TUNNEL)
    }

    /// The interface that the other machines' packets arrive on. If the peer address is not on an Ethernet interface,
    /// as on loopback, this is the default route's interface.
    pub fn uplink(&self) -> Option<&Link> {
        let ip = self.peer_address?;
        let by_default = || Some(self.netlink.path_to(FAR_AWAY[usize::from(ip.is_ipv6())])?.interface);
        let ethernet = |index| self.links.get(&index).filter(|link| link.mac.is_some());
        self.interface_by_address
            .get(&ip)
            .copied()
            .and_then(ethernet)
            .or_else(|| ethernet(by_default()?))
            .filter(|link| !self.blocked.contains(&link.index))
    }

    /// The interfaces that need the programs. The ports of a bridge or bond don't, since it sees their packets.
    fn usable(&self) -> impl Iterator<Item = &Link> {
        let is_usable = |link: &&Link| (link.mac.is_some() || link.is_bare) && link.part_of.is_none();
        self.links.values().filter(is_usable).filter(|link| link.name != TUNNEL)
    }

    pub fn hooked(&self) -> impl Iterator<Item = &Link> {
        self.usable().filter(|link| !self.blocked.contains(&link.index))
    }

    pub fn unhooked(&self) -> impl Iterator<Item = &Link> {
        self.usable().filter(|link| self.blocked.contains(&link.index))
    }

    /// Whether Cilium is present. Its host routing delivers into a pod without passing the interface's egress hook.
    pub fn has_cilium(&self) -> bool {
        self.links.values().any(|link| link.name == "cilium_host")
    }

    /// Cilium keeps its own table of connections, which Loadline can't edit.
    pub fn allows_bypass(&self) -> bool {
        !self.is_bypass_forbidden && !self.has_cilium()
    }

    /// The side of this machine that the clients of each of these addresses come from.
    pub fn sides(&self, balancers: &BTreeSet<IpAddr>) -> BTreeMap<IpAddr, Side> {
        let defaults = FAR_AWAY.map(|ip| self.netlink.path_to(ip));
        let side = |balancer: IpAddr| {
            let default = defaults[usize::from(balancer.is_ipv6())];
            let holds_it =
                |address: &&OwnAddress| IpNet::new(address.ip, address.prefix).is_ok_and(|net| net.contains(&balancer));
            if let Some(address) = self.addresses.iter().find(holds_it) {
                let has_far_clients = default.is_some_and(|path| path.interface == address.interface);
                return Some(Side { client: address.ip, balancer, has_far_clients });
            }
            let is_usable = |ip: &IpAddr| match ip {
                IpAddr::V4(_) => balancer.is_ipv4(),
                IpAddr::V6(ip) => balancer.is_ipv6() && !ip.is_unicast_link_local(),
            };
            let client = default.and_then(|path| path.source).into_iter().chain(self.peer_address).find(is_usable)?;
            Some(Side { client, balancer, has_far_clients: default.is_some() })
        };
        balancers.iter().filter_map(|balancer| Some((*balancer, side(*balancer)?))).collect()
    }

    pub fn leads_to_pods(&self, link: &Link) -> bool {
        let mut ports = self.links.values().filter(|port| port.part_of == Some(link.index));
        link.is_virtual_cable || (link.is_bridge && ports.all(|port| port.is_virtual_cable))
    }

    /// The entries for the map of interfaces. A standalone machine forwards nothing to other machines, so it need not
    /// tell its pods from other clients.
    pub fn interfaces(&self) -> HashMap<u32, Interface> {
        let defaults = FAR_AWAY.iter().filter_map(|ip| Some(self.netlink.path_to(*ip)?.interface));
        let outward: BTreeSet<u32> = defaults.chain(self.uplink().map(|link| link.index)).collect();
        let segment = |link: &Link| self.segments.get(&link.index).copied().unwrap_or_default();
        let (has_cilium, allows_bypass) = (self.has_cilium(), self.allows_bypass());
        let describe = |link: &Link| Interface {
            network: segment(link).0.to_be_bytes(),
            mask: segment(link).1.to_be_bytes(),
            mtu: link.mtu,
            is_bridge: link.is_bridge.into(),
            is_inside: (self.peer_address.is_some() && !outward.contains(&link.index) && self.leads_to_pods(link))
                .into(),
            skips_egress: (has_cilium && link.name.starts_with("lxc")).into(),
            allows_bypass: (allows_bypass && link.is_plain && !self.shaped.contains(&link.index)).into(),
        };
        self.hooked().filter(|link| link.mac.is_some()).map(|link| (link.index, describe(link))).collect()
    }

    /// The route to a member; `None` unless it uses an Ethernet interface, since only those see the replies to NAT.
    pub fn route(&self, ip: IpAddr) -> Option<Route> {
        let sees_replies = |link: &Link| link.mac.is_some() && !self.blocked.contains(&link.index);
        self.any_route(ip).filter(|route| self.links.get(&route.interface).is_some_and(sees_replies))
    }

    fn any_route(&self, ip: IpAddr) -> Option<Route> {
        let path = self.netlink.path_to(ip)?;
        let link = self.links.get(&path.interface)?;
        Some(Route {
            next_hop: path.gateway.unwrap_or(ip).into(),
            source: path.source.filter(|source| Family::of(*source) == Family::of(ip))?.into(),
            interface: link.index,
            mtu: path.mtu.map_or(link.mtu, |mtu| mtu.min(link.mtu)),
            ..Route::new_zeroed()
        })
    }

    /// The route to another machine. Heartbeats keep that machine's neighbour entry fresh.
    pub fn route_to_machine(&self, ip: IpAddr, may_skip_tunnel: bool) -> Option<Route> {
        let route = self.any_route(ip)?;
        let local_mac =
            self.links.get(&route.interface)?.mac.filter(|_| may_skip_tunnel && route.next_hop == ip.into());
        let macs = local_mac.and_then(|local_mac| Some([self.netlink.neighbour(ip, route.interface)?, local_mac]));
        Some(Route { macs: macs.unwrap_or_default(), has_macs: macs.is_some().into(), ..route })
    }

    /// The programs' settings. With no cookie the uplink is unset, and the tunnel accepts nothing.
    pub fn settings(&self, cookie: Option<[u8; 6]>) -> Settings {
        let uplink = self.uplink().filter(|_| cookie.is_some());
        Settings {
            tunnel: self.tunnel().map_or(0, |link| link.index),
            uplink: uplink.map_or(0, |link| link.index),
            first_port: self.spare_ports.0,
            port_count: self.spare_ports.1,
            uplink_mac: uplink.and_then(|link| link.mac).unwrap_or_default(),
            cookie: cookie.unwrap_or_default(),
        }
    }

    pub fn can_take_direct(&self) -> bool {
        self.tunnel().is_some() && self.uplink().is_some()
    }
}

/// The first ports and the sizes of the two ranges below and above the ephemeral ports.
fn ports_around(low: u16, high: u16) -> ([u16; 2], [u16; 2]) {
    ([FIRST_UNPRIVILEGED_PORT, high.saturating_add(1)], [low.saturating_sub(FIRST_UNPRIVILEGED_PORT), u16::MAX - high])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn source_ports_lie_around_the_ephemeral_ones() {
        assert_eq!(ports_around(32_768, 60_999), ([1024, 61_000], [31_744, 4536]));
        assert_eq!(ports_around(1024, 65_535).1, [0, 0]);
    }
}
