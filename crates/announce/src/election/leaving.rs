//! The addresses that this machine gives up on purpose, while it keeps their connections.
//!
//! The other machines hear of such an address no later than they hear that it is free. So its next holder passes the
//! first packet on already.

use std::collections::BTreeSet;
use std::net::IpAddr;

use loadline_model::{AddressFilter, Protocol};

use super::Election;

impl Election {
    /// Call this before the address is given up.
    pub fn leave(&mut self, ip: IpAddr) {
        self.change_leaving(|leaving| leaving.insert((ip, Protocol::Tcp)) | leaving.insert((ip, Protocol::Udp)));
    }

    /// The machine keeps no connection of these protocols on `ip`, or serves that address again.
    pub fn stop_keeping(&mut self, ip: IpAddr, protocols: &[Protocol]) {
        self.change_leaving(|leaving| {
            protocols.iter().filter(|protocol| leaving.remove(&(ip, **protocol))).count() > 0
        });
    }

    fn change_leaving(&mut self, change: impl FnOnce(&mut BTreeSet<(IpAddr, Protocol)>) -> bool) {
        if change(&mut self.leaving) {
            (self.next_beat, self.output.changed) = (self.last_poll, true);
        }
    }

    pub fn leaving(&self) -> BTreeSet<IpAddr> {
        self.leaving.iter().map(|(ip, _)| *ip).collect()
    }

    /// The live machines that have kept connections, each with their addresses.
    pub fn leavers(&self) -> Vec<(IpAddr, AddressFilter)> {
        self.peers.values().filter_map(|peer| Some((peer.address.ip(), peer.live.as_ref()?.kept?))).collect()
    }

    /// The live machines that would pass this one the packets of its connections.
    pub fn passing_machines(&self) -> BTreeSet<String> {
        let passing = self.peers.iter().filter(|(_, peer)| peer.live.as_ref().is_some_and(|live| live.passes_on));
        passing.map(|(name, _)| name.clone()).collect()
    }
}
