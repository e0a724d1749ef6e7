//! The addresses that this machine gives up on purpose, while it keeps their connections.
//!
//! The other machines hear of such an address no later than they hear that it is free. So its next holder passes the
//! first packet on already.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use loadline_model::{AddressFilter, Protocol};

use super::Election;

const BOTH_PROTOCOLS: &[Protocol] = &[Protocol::Tcp, Protocol::Udp];
/// How long a machine stays a leaver of an address that it has taken back. This outlasts its burst of announcements.
const RETURN_GRACE: Duration = Duration::from_secs(5);

impl Election {
    /// Call this before the address is given up.
    pub fn leave(&mut self, ip: IpAddr) {
        self.returned.remove(&ip);
        self.change_leaving(|leaving| leaving.insert((ip, Protocol::Tcp)) | leaving.insert((ip, Protocol::Udp)));
    }

    /// Call this when the address is taken back. The machine stays its leaver for [`RETURN_GRACE`], since clients and
    /// routers still send to the last holder, which must go on passing their packets.
    pub fn serve_again(&mut self, ip: IpAddr) {
        if BOTH_PROTOCOLS.iter().any(|protocol| self.leaving.contains(&(ip, *protocol))) {
            self.returned.entry(ip).or_insert(self.last_poll + RETURN_GRACE);
        }
    }

    pub(super) fn end_graces(&mut self, now: Instant) {
        let ended: Vec<_> = self.returned.extract_if(.., |_, until| *until <= now).collect();
        ended.into_iter().for_each(|(ip, _)| self.keep_nothing(ip));
    }

    pub fn keep_nothing(&mut self, ip: IpAddr) {
        self.stop_keeping(ip, BOTH_PROTOCOLS);
    }

    /// The machine keeps no connection of these protocols on `ip`.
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
