//! One listener's entries in the maps.

use std::collections::HashMap;
use std::hash::BuildHasher;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;
use std::time::Duration;

use ipnet::IpNet;
use loadline_members::{Candidate, Health};
use loadline_model::{
    Allow, ClientAddress, DataPath, ListenerKey, ListenerPlan, Protocol, Scheduler, hash_socket, mix,
};
use zerocopy::transmute;

use crate::layout::{
    self, Address, Chunk, ChunkKey, Member, MemberKey, Port, PortKey, SLOTS_A_CHUNK, SourceKey, Tuple,
};
use crate::loader::Tables;
use crate::slots::{self, Choice};

const ADDRESS_BITS: u32 = 128;

/// A listener's ID, which is never 0. IDs appear in pinned flows and in other machines' packets, so they must be the
/// same in every release.
pub fn listener_id(key: ListenerKey) -> u64 {
    mix(hash_socket(key.address) ^ u64::from(protocol_number(key.protocol))).max(1)
}

/// A member's ID. Among groups of a thousand members, about one in ten thousand has two members with the same ID, and
/// one of those two then gets no traffic.
pub fn member_id(address: SocketAddr) -> u32 {
    (hash_socket(address) as u32).max(1)
}

fn protocol_number(protocol: Protocol) -> u16 {
    (if protocol == Protocol::Tcp { libc::IPPROTO_TCP } else { libc::IPPROTO_UDP }) as u16
}

/// The entry that closes every port of `ip` that has no entry of its own.
pub fn whole_address(ip: IpAddr) -> PortKey {
    PortKey { prefix: ADDRESS_BITS, address: ip.into(), protocol: 0, port: 0.into() }
}

/// Splits a port range into at most 30 aligned blocks, each as its first port and the number of low bits that vary.
fn port_blocks(ports: &RangeInclusive<u16>) -> impl Iterator<Item = (u16, u32)> + use<> {
    let (mut next, end) = (u32::from(*ports.start()), u32::from(*ports.end()) + 1);
    std::iter::from_fn(move || {
        let (first, bits) = (next, next.trailing_zeros().min((end - next).checked_ilog2()?));
        next += 1 << bits;
        Some((first as u16, bits))
    })
}

/// What the kernel needs of a [`ListenerPlan`].
#[derive(Clone, Debug)]
pub struct ListenerSpec {
    pub ports: RangeInclusive<u16>,
    pub idle: Duration,
    pub drain: Duration,
    /// The clients whose open flows may continue; `None` allows all.
    pub allow: Option<Allow>,
    /// `None` leaves every new connection to the proxy.
    pub config: Option<layout::Listener>,
    sources: Vec<IpNet>,
}

impl ListenerSpec {
    pub fn new(plan: &ListenerPlan, most_open: u32) -> Self {
        // The kernel has one table for all of a listener's groups, so the first group's policy applies to them all.
        let policy = plan.groups.first().map(|group| &group.policy);
        let config = match (&plan.path, policy) {
            (DataPath::Kernel(client), Some(policy)) => Some(layout::Listener {
                slots: 0,
                most_open,
                spacing: plan.rate.map_or(0, |rate| 1_000_000_000 / rate.max(1)),
                affinity: policy.affinity.map_or(0, |timeout| timeout.0.clamp(1, 86_400) * 1000),
                scheduler: match policy.scheduler {
                    Scheduler::FlowHash => layout::FLOW_HASH,
                    Scheduler::SourceHash => layout::SOURCE_HASH,
                    Scheduler::RoundRobin => layout::ROUND_ROBIN,
                    // Least connections would give idle members equal turns, whatever their groups' shares are.
                    Scheduler::LeastConnections if plan.groups.len() > 1 => layout::ROUND_ROBIN,
                    Scheduler::LeastConnections => layout::LEAST_CONNECTIONS,
                },
                is_restricted: (plan.allow != Allow::Anyone).into(),
                hides_client: (*client == ClientAddress::Hidden).into(),
                keeps_port: plan.range.is_some().into(),
            }),
            _ => None,
        };
        // The maps hold IPv4 addresses as mapped IPv6, so a network such as ::/0 would also admit IPv4 clients.
        let is_own_family = |network: &&IpNet| network.addr().is_ipv4() == plan.socket.address.is_ipv4();
        Self {
            ports: plan.ports(),
            idle: plan.idle_timeout.into(),
            drain: policy.map(|policy| policy.drain_timeout.into()).unwrap_or_default(),
            // A flow that began before the listener required client certificates has presented none, so it must end.
            allow: plan
                .tls
                .client_ca
                .as_ref()
                .map(|_| Allow::only([]))
                .or_else(|| (plan.allow != Allow::Anyone).then(|| plan.allow.clone())),
            sources: match &plan.allow {
                Allow::Only(networks) if config.is_some() => networks.iter().filter(is_own_family).copied().collect(),
                Allow::Only(_) | Allow::Anyone => Vec::new(),
            },
            config,
        }
    }
}

/// How a member is reached, as a `layout::WAY_*` value, and its machine's address if that is `WAY_PEER`.
pub type Reach = (u8, Option<IpAddr>);

/// What is in the maps for one listener.
#[derive(Debug, Default)]
pub struct Written {
    ports: HashMap<PortKey, Port>,
    sources: HashMap<SourceKey, u8>,
    /// Only a hash of each chunk is kept, since the chunks would be most of a listener's memory.
    chunks: HashMap<ChunkKey, u64>,
    pub members: HashMap<MemberKey, Member>,
}

impl Written {
    /// Opens the listener's ports, or closes them if `ports` is `None`.
    pub fn open_ports(
        &mut self,
        tables: &Tables,
        key: ListenerKey,
        ports: Option<&RangeInclusive<u16>>,
        is_steered: bool,
    ) -> io::Result<()> {
        let (address, protocol) = (key.address.ip().into(), protocol_number(key.protocol));
        let port = Port { listener: listener_id(key), is_steered: is_steered.into() };
        let entry = |(first, bits): (u16, u32)| {
            (PortKey { prefix: ADDRESS_BITS + 32 - bits, address, protocol, port: first.into() }, port)
        };
        let wanted: HashMap<_, _> = ports.into_iter().flat_map(port_blocks).map(entry).collect();
        tables.ports.put_changed(&mut self.ports, &wanted)?;
        // Another listener may have taken over this block in the same change.
        for (block, _) in self.ports.extract_if(|block, _| !wanted.contains_key(block)) {
            if tables.ports.get(&block).first().is_some_and(|now| now.listener == port.listener) {
                tables.ports.remove(&block);
            }
        }
        Ok(())
    }

    /// Writes the listener's entries, and returns the members that were removed. Entries are added before the listener
    /// refers to them, and removed only after it has stopped doing so.
    pub fn forward(
        &mut self,
        tables: &Tables,
        id: u64,
        spec: &ListenerSpec,
        members: &[(&Candidate, Reach)],
    ) -> io::Result<Vec<(MemberKey, Member)>> {
        let Some(config) = spec.config else { return Ok(self.stop_forwarding(tables, id)) };
        let slots = lay_out(&config, members);
        let (chunks, sources) =
            (chunks(id, &slots), spec.sources.iter().map(|network| (source(id, network), 1)).collect());
        let entry = |(candidate, reach): &(&Candidate, Reach)| {
            (MemberKey::new(id, member_id(candidate.address)), member(candidate, *reach, config.is_restricted))
        };
        let members: HashMap<_, _> = members.iter().map(entry).collect();

        tables.traffic.ensure(&id)?;
        let uncounted = members.keys().copied().filter(|key| !self.members.contains_key(key));
        uncounted.chain([MemberKey::new(id, 0)]).try_for_each(|key| tables.counters.ensure(&key))?;
        tables.sources.put_changed(&mut self.sources, &sources)?;
        tables.members.put_changed(&mut self.members, &members)?;
        for (key, chunk) in &chunks {
            let hash = self.chunks.hasher().hash_one(chunk);
            if self.chunks.get(key) != Some(&hash) {
                tables.chunks.put(key, *chunk)?;
                self.chunks.insert(*key, hash);
            }
        }
        tables.listeners.put(&id, layout::Listener { slots: slots.len() as u32, ..config })?;
        tables.chunks.remove_others(&mut self.chunks, &chunks);
        tables.sources.remove_others(&mut self.sources, &sources);
        Ok(tables.members.remove_others(&mut self.members, &members))
    }

    /// The member that every machine chooses for this client, as `choose` in `bpf/choose.h` does, if that is by a hash.
    pub fn hashed_member(&self, tables: &Tables, id: u64, config: &layout::Listener, key: &Tuple) -> Option<&Member> {
        let hash = match config.scheduler {
            _ if config.affinity > 0 => hash_address(key.source, 0),
            layout::SOURCE_HASH => hash_address(key.source, 0),
            layout::FLOW_HASH => {
                let ports: u32 = transmute!([key.source_port, key.destination_port]);
                hash_address(key.source, hash_address(key.destination, ports.into()))
            }
            _ => return None,
        };
        let slots = self.chunks.keys().next()?.slots;
        let slot = hash.checked_rem(slots.into())? as usize;
        let chunk = tables.chunks.get(&ChunkKey { listener: id, slots, index: (slot / SLOTS_A_CHUNK) as u32 }).pop()?;
        self.members.get(&MemberKey::new(id, chunk.0[slot % SLOTS_A_CHUNK]))
    }

    pub fn stop_forwarding(&mut self, tables: &Tables, id: u64) -> Vec<(MemberKey, Member)> {
        tables.listeners.remove(&id);
        tables.chunks.remove_others(&mut self.chunks, &HashMap::new());
        tables.sources.remove_others(&mut self.sources, &HashMap::new());
        tables.members.remove_others(&mut self.members, &HashMap::new())
    }
}

fn hash_address(address: Address, seed: u64) -> u64 {
    let words: [[u32; 2]; 2] = transmute!(address);
    words.iter().fold(seed, |seed, [high, low]| mix(seed ^ (u64::from(*high) << 32 | u64::from(*low))))
}

fn lay_out(config: &layout::Listener, members: &[(&Candidate, Reach)]) -> Vec<u32> {
    let choice = |(member, _): &(&Candidate, Reach)| Choice {
        id: member_id(member.address),
        weight: member.weight,
        is_eligible: member.is_eligible,
    };
    let choices: Vec<Choice> = members.iter().map(choice).collect();
    match config.scheduler {
        layout::ROUND_ROBIN if config.affinity == 0 => slots::in_turn(&choices),
        layout::LEAST_CONNECTIONS if config.affinity == 0 => slots::each_once(&choices),
        _ => slots::maglev(&choices),
    }
}

fn chunks(listener: u64, slots: &[u32]) -> HashMap<ChunkKey, Chunk> {
    let chunk = |(index, part): (u32, &[u32])| {
        let filled = std::array::from_fn(|slot| part.get(slot).copied().unwrap_or(0));
        (ChunkKey { listener, slots: slots.len() as u32, index }, Chunk(filled))
    };
    (0..).zip(slots.chunks(SLOTS_A_CHUNK)).map(chunk).collect()
}

fn source(listener: u64, network: &IpNet) -> SourceKey {
    SourceKey {
        prefix: u64::BITS + ADDRESS_BITS - u32::from(network.max_prefix_len() - network.prefix_len()),
        listener: [listener as u32, (listener >> 32) as u32],
        address: network.network().into(),
    }
}

fn member(candidate: &Candidate, (way, machine): Reach, is_restricted: u8) -> Member {
    Member {
        address: candidate.address.ip().into(),
        machine: machine.map_or(Address([0; 16]), Address::from),
        weight: candidate.weight.max(1),
        port: candidate.address.port().into(),
        way,
        is_alive: (candidate.health != Health::Down).into(),
        is_eligible: candidate.is_eligible.into(),
        is_restricted,
        padding: 0,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_few_blocks_cover_exactly_any_range() {
        for range in [80..=80, 1..=65_535, 1..=65_534, 10_000..=19_999, 65_535..=65_535] {
            let blocks: Vec<_> = port_blocks(&range).collect();
            let ports = blocks.iter().flat_map(|(first, bits)| (0..1u32 << bits).map(move |low| first | low as u16));
            assert!(ports.eq(range.clone()) && blocks.len() <= 30, "{range:?}: {blocks:?}");
        }
    }
}
