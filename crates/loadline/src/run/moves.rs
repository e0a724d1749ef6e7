//! What becomes of this machine's connections when their address moves to another.
//!
//! After a planned move the new holder passes their packets on, until the drain timeout. Those that can't be kept are
//! reset on both sides, or a member would hold a dead session, and its locks, until an idle timeout.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use loadline_model::{Announce, BalancerSpec, Protocol};

use super::data_plane::{DataPlane, PlanUpdate};
use super::node::Node;

/// UDP ports have no drain timeout, so an address that has only those gets the default one.
const UDP_DRAIN: Duration = Duration::from_secs(300);

#[derive(Default)]
pub struct Moves {
    /// The addresses that this machine has lost or is about to lose, and on which it may have connections.
    under_way: BTreeMap<IpAddr, Move>,
    has_listed_flows: bool,
}

#[derive(Default)]
struct Move {
    /// When another machine was first seen to hold the address.
    since: Option<Instant>,
    is_udp_over: bool,
}

/// What a move needs to know of its address's listeners.
#[derive(Default)]
struct Ports {
    drain: Option<Duration>,
    has_proxied_flows: bool,
    has_kernel_flows: bool,
}

impl Moves {
    pub fn begin(&mut self, addresses: impl IntoIterator<Item = IpAddr>) {
        addresses.into_iter().for_each(|ip| _ = self.under_way.entry(ip).or_default());
    }
}

impl Node {
    /// Call this before `plan` is served, since the first datagram that is passed on must find its flow listed.
    pub fn prepare_moves(&mut self, plan: &PlanUpdate) {
        self.prepare_to_leave(unwanted(plan.balancers.iter().flat_map(|(_, spec)| spec)).collect());
    }

    pub fn prepare_to_leave(&mut self, mut addresses: Vec<IpAddr>) {
        addresses.retain(|ip| self.may_lose(*ip));
        if !addresses.is_empty() {
            self.moves.begin(addresses);
            self.list_proxied_flows(&ports(&self.data_plane, &self.moves));
        }
    }

    fn may_lose(&self, ip: IpAddr) -> bool {
        self.peers.are_expected && self.addresses.holder(ip) == Some(&self.name)
    }

    /// Call this each second, and when a holder has changed.
    pub fn follow_moves(&mut self) {
        self.review_moves(false);
    }

    /// Ends the connections that other machines pass on, since this process is about to end.
    pub fn end_moves(&mut self) {
        self.review_moves(true);
    }

    fn review_moves(&mut self, is_ending: bool) {
        let leaving = self.data_plane.announcer.leaving();
        // The announcer may give these up at any moment, so their flows must stay listed.
        let specs = self.data_plane.balancers.values().map(|running| &running.spec);
        let offered: BTreeSet<IpAddr> = unwanted(specs).filter(|ip| self.may_lose(*ip)).collect();
        self.moves.begin(leaving.union(&offered).copied());
        if self.moves.under_way.is_empty() && !self.moves.has_listed_flows {
            return;
        }
        let (ports, DataPlane { announcer, kernel_path, proxy, .. }) =
            (ports(&self.data_plane, &self.moves), &self.data_plane);
        let (mut moved, mut ended, mut without_flows) = (BTreeSet::new(), BTreeMap::new(), Vec::new());
        self.moves.under_way.retain(|ip, progress| {
            let Some(ports) = ports.get(ip) else { return false };
            let holder = match self.addresses.holder(*ip) {
                // Clients still reach this machine, if they reach any.
                None => return true,
                Some(holder) if *holder == self.name => {
                    *progress = Move::default();
                    return leaving.contains(ip) || offered.contains(ip);
                }
                Some(holder) => holder,
            };
            moved.extend(progress.since.is_none().then_some(*ip));
            let is_kept = !is_ending
                && leaving.contains(ip)
                && announcer.passes_on(holder)
                && kernel_path.kernel.as_ref().is_some_and(|kernel| kernel.can_keep_connections(*ip, holder))
                && progress.since.get_or_insert_with(Instant::now).elapsed() < ports.drain.unwrap_or(UDP_DRAIN);
            // Each new flow's first datagram asks this machine, which is wasted once it has no flow.
            if !ports.has_proxied_flows
                && !ports.has_kernel_flows
                && !std::mem::replace(&mut progress.is_udp_over, true)
            {
                without_flows.push(*ip);
            }
            ended.extend((!is_kept).then(|| (*ip, holder.clone())));
            is_kept
        });
        if !moved.is_empty() {
            let lost = moved.iter().filter(|ip| ended.contains_key(ip)).count();
            let (addresses, with_reset_connections) = (moved.len(), lost);
            tracing::info!(addresses, with_reset_connections, "addresses have moved to other machines");
            proxy.send_clients_away(&moved);
        }
        announcer.stop_keeping(without_flows, &[Protocol::Udp]);
        self.end_connections(&ended);
        self.list_proxied_flows(&ports);
    }

    fn end_connections(&mut self, new_holders: &BTreeMap<IpAddr, String>) {
        if new_holders.is_empty() {
            return;
        }
        let (addresses, data_plane) = (new_holders.keys().copied().collect(), &mut self.data_plane);
        data_plane.announcer.stop_keeping(new_holders.keys().copied().collect(), &[Protocol::Tcp, Protocol::Udp]);
        data_plane.proxy.drop_unreachable_clients(&addresses);
        data_plane.tell_lingering(&addresses);
        if let Some(Err(error)) = data_plane.kernel_path.kernel.as_mut().map(|kernel| kernel.end_flows(new_holders)) {
            tracing::warn!("cannot reset the kernel's flows of addresses that have moved away: {error}");
        }
    }

    /// Tells the kernel path which UDP flows the proxy has on the moving addresses.
    fn list_proxied_flows(&mut self, ports: &BTreeMap<IpAddr, Ports>) {
        let DataPlane { proxy, kernel_path, .. } = &mut self.data_plane;
        let has_any = ports.values().any(|ports| ports.has_proxied_flows);
        let flows = if has_any { proxy.flows() } else { Vec::new() };
        let moving =
            flows.iter().map(|(flow, _)| flow).filter(|flow| self.moves.under_way.contains_key(&flow.local.ip()));
        if let Some(kernel) = &mut kernel_path.kernel {
            kernel.set_proxied_flows(moving.map(|flow| (flow.client, flow.local)));
        }
        self.moves.has_listed_flows = has_any;
    }
}

/// The addresses that this machine would rather leave to another, or must.
fn unwanted<'a>(specs: impl Iterator<Item = &'a BalancerSpec>) -> impl Iterator<Item = IpAddr> {
    let planned = specs.flat_map(|spec| &spec.plan.addresses);
    planned.filter(|address| address.is_reluctant || address.barred.is_some()).map(|address| address.assigned.ip)
}

/// An address that Loadline doesn't announce is left out, since its holder says nothing of where its packets go.
fn ports(data_plane: &DataPlane, moves: &Moves) -> BTreeMap<IpAddr, Ports> {
    let mut found = BTreeMap::new();
    for running in data_plane.balancers.values() {
        let addresses = running.spec.plan.addresses.iter().map(|address| &address.assigned);
        for address in addresses.filter(|one| one.announce != Announce::None && moves.under_way.contains_key(&one.ip)) {
            let ports: &mut Ports = found.entry(address.ip).or_default();
            for (key, bound) in running.listeners.iter().filter(|(key, _)| key.address.ip() == address.ip) {
                if key.protocol == Protocol::Tcp {
                    let config = bound.listener.config();
                    let drains = config.router.groups.iter().map(|group| group.policy.drain_timeout.into());
                    ports.drain = drains.chain(ports.drain).max();
                } else {
                    let counts = data_plane.kernel_path.kernel.as_ref().and_then(|kernel| kernel.counts(*key, false));
                    ports.has_kernel_flows |= counts.is_some_and(|counts| counts.open > 0);
                    ports.has_proxied_flows |= bound.listener.counters.open.load(Relaxed) > 0;
                }
            }
        }
    }
    found
}
