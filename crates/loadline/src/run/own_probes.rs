//! The members that this machine probes although other machines do, because it sends them traffic and must know if it
//! can't reach them.

use std::time::Duration;

use loadline_members::{Group, Moment};
use loadline_model::{Announce, ListenerKey, Protocol};

use super::addresses::Addresses;
use super::data_plane::DataPlane;

/// This is several ticks, and several of the kernel path's sweeps.
const LASTS: Duration = Duration::from_secs(15);

impl DataPlane {
    /// Call this once a second. A failed connect of the proxy has the same effect by itself.
    pub fn keep_own_probes(&self, machine: &String, addresses: &Addresses) {
        if !self.prober.is_sharing() {
            return;
        }
        let until = Moment::now() + LASTS;
        let keep = |key: &ListenerKey, is_wanted: &dyn Fn(_) -> bool| {
            let Some(config) = self.listener(key).map(|listener| listener.config()) else { return };
            let members = config.router.groups.iter().flat_map(Group::slots).map(|slot| &slot.member);
            members.filter(|member| is_wanted(member.address)).for_each(|member| member.keep_probing(until));
        };
        for running in self.balancers.values() {
            for address in running.spec.plan.addresses.iter().map(|address| &address.assigned) {
                // Any machine may carry a routed address, and lost datagrams leave no sign.
                let is_needed = |key: &&ListenerKey| match address.announce {
                    Announce::L2 => addresses.holder(address.ip) == Some(machine),
                    _ => key.protocol != Protocol::Tcp,
                };
                let listeners = running.listeners.keys().filter(|key| key.address.ip() == address.ip);
                listeners.filter(is_needed).for_each(|key| keep(key, &|_| true));
            }
        }
        for (key, member) in self.kernel_path.kernel.iter().flat_map(|kernel| kernel.take_unanswered()) {
            keep(&key, &|address| address == member);
        }
    }
}
