//! Keeps connections when their address moves to another machine, and ends those that can't be kept. `bpf/leavers.h`
//! has the way of their packets.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use aya::programs::SchedClassifier;
use loadline_model::{AddressFilter, OtherMachine};
use zerocopy::FromZeros;

use super::{Kernel, Listener};
use crate::layout::{
    ACTION_HAND, ACTION_SEND, Expiry, Flow, Leaver, MAX_LEAVERS, OUTSIDE, RESET, Tuple, WAY_LOCAL, WAY_OWN, WAY_PEER,
};
use crate::listener::listener_id;
use crate::loader::{self, EXPIRE};
use crate::sender::{IpPacket, Sendable, Sender};
use crate::sweeper;
use crate::table::Table;

const TCP: u8 = libc::IPPROTO_TCP as u8;
const UDP: u8 = libc::IPPROTO_UDP as u8;

/// The list of machines that get the packets of connections which this one doesn't know. Any thread may set it.
#[derive(Debug)]
pub struct Leavers(Arc<Table<u32, [Leaver; MAX_LEAVERS]>>);

impl Leavers {
    /// Each machine comes with the addresses on which it may have connections.
    pub fn set(&self, machines: &[(IpAddr, AddressFilter)]) {
        if machines.is_empty() {
            return self.0.remove(&0);
        }
        if machines.len() > MAX_LEAVERS {
            tracing::warn!("over {MAX_LEAVERS} machines have given addresses up, so the rest lose their connections");
        }
        let leaver =
            |(machine, kept): &(IpAddr, AddressFilter)| Leaver { machine: (*machine).into(), kept: kept.bits() };
        let list = std::array::from_fn(|place| machines.get(place).map_or(Leaver::new_zeroed(), leaver));
        if let Err(error) = self.0.put(&0, list) {
            tracing::error!("cannot pass connections on to the machines that have them: {error}");
        }
    }
}

/// A TCP reset, with the sequence number that its receiver expects.
struct Reset(Tuple, u32);

impl Sendable for Reset {
    fn encode(&self, _: IpAddr, _: u16) -> IpPacket {
        let Self(tuple, sequence) = self;
        let ports = [tuple.source_port, tuple.destination_port].map(|port| port.get().to_be_bytes());
        let tcp = [ports.as_flattened(), &sequence.to_be_bytes(), &[0; 4], &[5 << 4, 0x04], &[0; 6]].concat();
        IpPacket::new(tuple.source.into(), tuple.destination.into(), TCP, tcp, 16)
    }
}

impl Kernel {
    pub fn leavers(&self) -> Leavers {
        Leavers(Arc::clone(&self.tables.leavers))
    }

    /// Whether this machine can take the packets that `holder` passes on, and answer them.
    pub fn can_keep_connections(&self, address: IpAddr, holder: &str) -> bool {
        let is_reachable = |holder: &OtherMachine| !self.paths.is_broken(holder.address, address);
        self.takes_direct() && self.machines.get(holder).is_some_and(is_reachable)
    }

    /// Sets the proxy's UDP flows that the new holders' packets may belong to, each as its client and its listener.
    pub fn set_proxied_flows(&mut self, flows: impl Iterator<Item = (SocketAddr, SocketAddr)>) {
        let wanted: HashMap<_, _> = flows.map(|(client, local)| (Tuple::inbound(client, local, UDP), 1)).collect();
        self.tables.proxied_flows.remove_others(&mut self.proxied_flows, &wanted);
        // A flow that doesn't fit starts again on the new holder.
        let _ = self.tables.proxied_flows.put_changed(&mut self.proxied_flows, &wanted);
    }

    /// Ends the flows that came to these addresses while this machine held them, and resets both of their sides. A flow
    /// that the new holder finds by itself goes on.
    pub fn end_flows(&mut self, new_holders: &BTreeMap<IpAddr, String>) -> io::Result<()> {
        let (Some(ebpf), Some(own_address)) = (&self.ebpf, self.options.peer_address) else { return Ok(()) };
        if !self.options.forwards {
            return Ok(());
        }
        let flows = loader::table::<Tuple, Flow>(ebpf, "flows")?;
        let listeners: HashMap<u64, &Listener> =
            self.listeners.iter().map(|(key, one)| (listener_id(*key), one)).collect();
        let is_lost = |(key, flow): &(Tuple, Flow)| {
            let Some(holder) = new_holders.get(&key.destination.into()) else { return false };
            let is_found = |holder| self.is_found_by(holder, listeners.get(&flow.listener).copied(), key, flow);
            flow.role == 0 && flow.state & OUTSIDE != 0 && !self.machines.get(holder).is_some_and(is_found)
        };
        let mut lost = Vec::new();
        flows.scan(|batch| lost.extend(batch.filter(is_lost)))?;
        let sender = Sender::open(own_address, self.options.tunnel_port)?;
        for (key, flow) in lost.iter().filter(|(key, flow)| key.protocol == TCP && flow.state & RESET == 0) {
            let to_client = if flow.action == ACTION_HAND {
                let cookie = self.cookie.unwrap_or_default();
                sender.through_tunnel(&Reset(*key, flow.sequence), flow.to.destination.into(), cookie);
                Some(flow.acknowledged)
            } else {
                sender.routed(&Reset(flow.to, flow.sequence));
                flows.get(&flow.to.reversed()).pop().map(|reply| reply.sequence)
            };
            to_client.into_iter().for_each(|sequence| sender.routed(&Reset(key.reversed(), sequence)));
        }
        let due: Vec<_> =
            lost.iter().map(|(key, flow)| Expiry { key: *key, member: flow.member, silence: 0 }).collect();
        sweeper::run_on_list(loader::program::<SchedClassifier>(Self::programs(&mut self.ebpf)?, EXPIRE)?, &due)
    }

    /// Whether `holder` has the flow's pod, or finds the pod's machine by a hash.
    fn is_found_by(&self, holder: &OtherMachine, listener: Option<&Listener>, key: &Tuple, flow: &Flow) -> bool {
        if flow.action == ACTION_HAND && flow.to.destination == holder.address.into() {
            return true;
        }
        let hashed = listener.and_then(|Listener { spec, written, .. }| {
            let config = spec.config.as_ref().filter(|config| config.hides_client == 0)?;
            written.hashed_member(&self.tables, flow.listener, config, key)
        });
        let is_direct = holder.takes_direct == Some(true) && self.takes_direct();
        hashed.filter(|_| is_direct).is_some_and(|member| match flow.action {
            ACTION_HAND => member.way == WAY_PEER && member.machine == flow.to.destination,
            ACTION_SEND => false,
            _ => member.way == WAY_LOCAL || member.way == WAY_OWN,
        })
    }
}
