//! Who holds each address, and which of a balancer's addresses its status and DNS send clients to.

use std::collections::BTreeMap;
use std::net::IpAddr;

use loadline_announce::{AddressState, Report};
use loadline_members::Health;
use loadline_model::{Change, Serving};
use loadline_planner::Planner;
use tokio::sync::mpsc::UnboundedReceiver;

use super::data_plane::{DataPlane, Running};
use crate::dns::Hosts;

pub struct Addresses {
    pub states: BTreeMap<IpAddr, AddressState>,
    pub reports: UnboundedReceiver<Vec<Report>>,
}

/// Whether a machine holds the address, and then how many of its listeners have a usable member. More is better.
type Fitness = (bool, usize);

impl Addresses {
    pub fn new(reports: UnboundedReceiver<Vec<Report>>) -> Self {
        Self { states: BTreeMap::new(), reports }
    }

    pub fn holder(&self, ip: IpAddr) -> Option<&String> {
        self.states.get(&ip)?.holder.as_ref()
    }

    /// Takes in the announcer's reports, and logs each address that `machine` has come to hold. Returns those that it
    /// no longer holds.
    pub fn observe(&mut self, reports: Vec<Report>, machine: Option<&String>, planner: &mut Planner) -> Vec<IpAddr> {
        let mut lost = Vec::new();
        for (ip, state) in reports {
            planner.apply(Change::Serving(ip, state.as_ref().and_then(|state| state.serving.clone())));
            let was_held = self.holder(ip) == machine;
            match state {
                Some(state) => self.states.insert(ip, state),
                None => self.states.remove(&ip),
            };
            match (was_held, self.holder(ip) == machine) {
                (false, true) if machine.is_some() => tracing::info!(address = %ip, "this machine holds an address"),
                (true, false) if machine.is_some() => lost.push(ip),
                _ => {}
            }
        }
        lost
    }

    /// Tells the planner which addresses lack members, and returns the best ones for each name in DNS.
    pub fn weigh(&self, data_plane: &DataPlane, planner: &mut Planner) -> Hosts {
        let mut hosts = Hosts::new();
        for running in data_plane.balancers.values() {
            if running.spec.plan.hostname.is_none()
                && running.spec.plan.addresses.iter().all(|address| !address.is_zonal)
            {
                continue;
            }
            let all = fitness(running, &self.states);
            let best: Vec<IpAddr> = all.iter().filter(|address| is_best(&all, address)).map(|(ip, _)| *ip).collect();
            hosts.extend(
                running
                    .spec
                    .plan
                    .hostname
                    .iter()
                    .chain(&running.spec.plan.aliases)
                    .map(|name| (name.clone(), best.clone())),
            );
            for address in all.iter().filter(|(_, (is_held, _))| *is_held) {
                if self.states.get(&address.0).is_some_and(|state| state.serving == Some(Serving::Yes)) {
                    let serving = if is_best(&all, address) { Serving::Yes } else { Serving::WithoutMembers };
                    planner.apply(Change::Serving(address.0, Some(serving)));
                }
            }
        }
        hosts
    }
}

fn fitness(running: &Running, states: &BTreeMap<IpAddr, AddressState>) -> Vec<(IpAddr, Fitness)> {
    let of_address = |ip: IpAddr| {
        let configs = running
            .listeners
            .iter()
            .filter(|(key, _)| key.address.ip() == ip)
            .map(|(_, bound)| bound.listener.config());
        let usable = configs.filter(|config| {
            let mut slots = config.router.groups.iter().flat_map(|group| group.slots());
            slots.any(|slot| slot.weight > 0 && slot.member.health() != Health::Down)
        });
        (ip, (states.get(&ip).is_some_and(|state| state.holder.is_some()), usable.count()))
    };
    running.spec.plan.addresses.iter().map(|address| of_address(address.assigned.ip)).collect()
}

/// Whether an address is among the fittest of its family. If none is healthy, all count, so a name always resolves.
fn is_best(all: &[(IpAddr, Fitness)], (ip, fitness): &(IpAddr, Fitness)) -> bool {
    all.iter().all(|(other, theirs)| other.is_ipv4() != ip.is_ipv4() || theirs <= fitness)
}
