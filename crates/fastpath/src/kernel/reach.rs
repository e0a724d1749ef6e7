//! Which way each member is reached, as routes and the other machines come and go.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::net::IpAddr;

use loadline_members::Candidate;
use loadline_model::Machines;

use super::{Direct, Kernel, Stage};
use crate::layout::{Member, Route, WAY_LOCAL, WAY_NAT, WAY_OWN, WAY_PEER, WAY_PROXY};
use crate::listener::Reach;
use crate::loader::Tables;

/// How many members' routes are looked up in one tick, so that a change of routes doesn't stall the control loop.
const LOOKUPS_A_TICK: usize = 2000;
/// How many machines' routes are looked up again in one tick, though no notice has reported a change.
const MACHINES_A_TICK: usize = 32;

/// What is in the map of routes. A host may be both a member and a machine.
#[derive(Default)]
pub(super) struct Routes {
    members: HashMap<IpAddr, Option<Route>>,
    /// The route to each other machine, as the routing table has it.
    machines: HashMap<IpAddr, Route>,
    /// The machines that get every packet through the tunnel, though their MAC address is known.
    tunnelled: BTreeSet<IpAddr>,
    stale: BTreeSet<IpAddr>,
    ticks: usize,
}

impl Routes {
    /// Returns whether the map has a route to `host` now.
    fn write(&self, tables: &Tables, host: IpAddr) -> bool {
        let route = self.machines.get(&host).or_else(|| self.members.get(&host)?.as_ref());
        let usable =
            |route: &Route| Route { has_macs: route.has_macs * u8::from(!self.tunnelled.contains(&host)), ..*route };
        let is_written = route.is_some_and(|route| tables.routes.put(&host.into(), usable(route)).is_ok());
        if !is_written {
            tables.routes.remove(&host.into());
        }
        is_written
    }

    fn set_member(&mut self, tables: &Tables, host: IpAddr, route: Option<Route>) {
        if self.members.insert(host, route) != Some(route) && !self.write(tables, host) {
            self.members.insert(host, None);
        }
    }

    pub fn to_machine(&self, host: IpAddr) -> Option<Route> {
        self.machines.get(&host).copied()
    }

    pub fn forget_member(&mut self, tables: &Tables, host: IpAddr) {
        if self.members.remove(&host).is_some() {
            self.write(tables, host);
        }
    }
}

impl Kernel {
    /// Whether other machines may hand this one the traffic for its pods.
    pub fn takes_direct(&self) -> bool {
        self.is_forwarding() && self.network.can_take_direct()
    }

    /// Sets the other machines. `cookie` is a secret that is the same on every machine.
    pub fn set_machines(&mut self, machines: Machines, cookie: Option<[u8; 6]>) {
        let former = std::mem::replace(&mut self.machines, machines);
        let is_rekeyed = std::mem::replace(&mut self.cookie, cookie) != cookie;
        let _ = self.tables.settings.put(&0, self.network.settings(cookie));
        self.follow_machines();
        let has_changed = |name: &String| is_rekeyed || former.get(name) != self.machines.get(name);
        let affected = self.listeners.iter().filter(|(_, listener)| {
            listener.candidates.iter().any(|candidate| candidate.node.as_ref().is_some_and(has_changed))
        });
        affected.map(|(key, _)| *key).collect::<Vec<_>>().into_iter().for_each(|key| self.write(key));
        self.take_over_if_due();
    }

    pub(super) fn reach(
        &mut self,
        balancer: IpAddr,
        candidate: &Candidate,
        hides_client: bool,
        former: Option<&Member>,
    ) -> Reach {
        let host = candidate.address.ip();
        if self.network.is_own(host) {
            return (WAY_OWN, None);
        }
        // A machine whose process is down still delivers to the pods that it knew, but learns of no others.
        let was_direct = former.is_some_and(|former| former.way == WAY_PEER);
        if let Some(machine) = candidate.node.as_ref().and_then(|node| self.machines.get(node))
            && machine.takes_direct == Some(true)
            && (machine.is_alive || was_direct)
            && !hides_client
            && self.cookie.is_some()
            && !self.paths.is_broken(machine.address, balancer)
            && self.routes.machines.contains_key(&machine.address)
        {
            return (WAY_PEER, Some(machine.address));
        }
        if !self.routes.members.contains_key(&host) {
            self.routes.set_member(&self.tables, host, self.network.route(host));
        }
        let can_nat = self.network.can_nat() && self.routes.members.get(&host).is_some_and(Option::is_some);
        match candidate.node.as_ref() == Some(&self.options.machine) {
            // The source is replaced as the packet leaves for the pod.
            true if !hides_client || (can_nat && !self.network.has_cilium()) => (WAY_LOCAL, None),
            false if can_nat => (WAY_NAT, None),
            _ => (WAY_PROXY, None),
        }
    }

    /// Looks up the routes to the other machines, and returns whether one has become reachable.
    pub(super) fn follow_machines(&mut self) -> bool {
        self.follow_every_nth_machine(1)
    }

    /// A route stays while its machine is known, since flows need it as soon as a link is back.
    fn follow_every_nth_machine(&mut self, turns: usize) -> bool {
        let addresses = self.machines.values().map(|machine| machine.address);
        let wanted: BTreeSet<IpAddr> =
            addresses.filter(|_| self.options.forwards && self.network.tunnel().is_some()).collect();
        for (host, _) in self.routes.machines.extract_if(|host, _| !wanted.contains(host)).collect::<Vec<_>>() {
            self.routes.tunnelled.remove(&host);
            self.routes.write(&self.tables, host);
        }
        let mut is_news = false;
        for host in wanted.into_iter().skip(self.routes.ticks % turns).step_by(turns) {
            let Some(route) = self.network.route_to_machine(host, self.options.direct == Direct::Auto) else {
                continue;
            };
            let former = self.routes.machines.insert(host, route);
            is_news |= former.is_none();
            let has_turned = match self.paths.needs_tunnel(host) {
                true => self.routes.tunnelled.insert(host),
                false => self.routes.tunnelled.remove(&host),
            };
            if has_turned || former != Some(route) {
                self.routes.write(&self.tables, host);
            }
        }
        is_news
    }

    pub(super) fn follow_network(&mut self) -> io::Result<()> {
        let changes = self.notices.take();
        let mut affects_all = self.network.read_ports();
        if changes.links {
            let local_hosts = |kernel: &Self| -> Vec<IpAddr> {
                kernel
                    .users
                    .iter()
                    .map(|(host, _)| host)
                    .chain(&kernel.addresses)
                    .copied()
                    .filter(|ip| kernel.network.is_own(*ip))
                    .collect()
            };
            let before = local_hosts(self);
            self.network.read_links()?;
            if local_hosts(self) != before {
                affects_all = true;
                self.addresses.clone().into_iter().for_each(|ip| self.set_address(ip, true));
            }
        }
        if changes.routes {
            self.paths.sides = None;
            self.routes.stale.extend(self.routes.members.keys());
        }
        // No notice reports a change of a path's MTU.
        let turns = if changes.routes || changes.links { 1 } else { self.machines.len().div_ceil(MACHINES_A_TICK) };
        self.routes.ticks += 1;
        affects_all |= self.follow_every_nth_machine(turns.max(1));

        let mut turned = Vec::new();
        for host in std::iter::from_fn(|| self.routes.stale.pop_first()).take(LOOKUPS_A_TICK).collect::<Vec<_>>() {
            if let Some(former) = self.routes.members.get(&host).copied() {
                let route = self.network.route(host);
                turned.extend((route.is_some() != former.is_some()).then_some(host));
                self.routes.set_member(&self.tables, host, route);
            }
        }
        let affected = if affects_all { self.listeners.keys().copied().collect() } else { self.listeners_with(turned) };
        affected.into_iter().for_each(|key| self.write(key));

        self.tables.settings.put(&0, self.network.settings(self.cookie))?;
        if changes.routes && self.options.forwards && matches!(self.stage, Stage::Serving) {
            self.attach_forwarders()?;
        }
        Ok(())
    }
}
