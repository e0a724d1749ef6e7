//! Takes over from the programs that the previous process left.
//!
//! The old programs keep forwarding by their plan while this process fills its own maps; the flows are shared. Only
//! then does each hook get the new program.

use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use aya::Ebpf;
use aya::programs::SchedClassifier;
use loadline_members::Health;

use super::Kernel;
use crate::bypass::Bypasses;
use crate::failure::explain;
use crate::layout::MemberKey;
use crate::loader::{self, ALLOW, EXPIRE, FLOWS, OutdatedMap};
use crate::sweeper;
use crate::table::RawTable;

/// The longest wait for first probes and first heartbeats. Without them, the new maps know less than the old.
const MAX_WAIT: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug)]
pub(super) enum Stage {
    /// The plan may be incomplete.
    Filling,
    Waiting {
        since: Instant,
    },
    Serving,
}

impl Kernel {
    /// Call this once every listener and address has been set.
    pub fn plan_is_complete(&mut self) {
        self.is_plan_complete = true;
        let Some(ebpf) = &mut self.ebpf else { return };
        if let Err(error) = self.hooks.attach_guard(ebpf, &self.pins) {
            tracing::error!("cannot guard the ports of this machine's addresses: {error}");
        }
        if !self.options.forwards {
            if let Err(error) = self.leave_only_guard() {
                tracing::error!("cannot remove the last process's forwarding programs: {error}");
            }
            return;
        }
        if matches!(self.stage, Stage::Filling) {
            self.stage = Stage::Waiting { since: Instant::now() };
        }
        self.tick();
    }

    /// Whether new connections follow this process's plan.
    pub fn is_in_charge(&self) -> bool {
        !self.options.forwards || matches!(self.stage, Stage::Serving)
    }

    pub fn take_over_if_due(&mut self) {
        let Stage::Waiting { since } = self.stage else { return };
        let mut candidates = self.listeners.values().flat_map(|listener| &listener.candidates);
        let knows_all = self.machines.values().all(|machine| machine.takes_direct.is_some())
            && candidates.all(|candidate| candidate.health != Health::Unprobed);
        if (knows_all || since.elapsed() >= MAX_WAIT)
            && let Err(error) = self.take_over()
        {
            tracing::error!("cannot take the kernel path over from the last process: {error}");
        }
    }

    /// Leaves the flows to another process, until [`reclaim`](Self::reclaim) or the drop.
    pub fn pause(&self) {
        self.shared.is_paused.store(true, Relaxed);
    }

    /// Attaches the programs again, since the other process may have put its own in their place, and its own maps.
    pub fn reclaim(&mut self) -> io::Result<()> {
        self.shared.is_paused.store(false, Relaxed);
        let Some(ebpf) = &mut self.ebpf else { return Ok(()) };
        self.hooks.forget_forwarders();
        self.hooks.attach_guard(ebpf, &self.pins)?;
        if !matches!(self.stage, Stage::Serving) {
            return Ok(());
        }
        let replacements = loader::replacements(ebpf, &self.pins)?;
        self.attach_with_copies(&replacements)?
    }

    pub(super) fn programs(ebpf: &mut Option<Ebpf>) -> io::Result<&mut Ebpf> {
        ebpf.as_mut().ok_or_else(|| io::Error::other("the programs are not loaded yet"))
    }

    pub(super) fn take_over(&mut self) -> io::Result<()> {
        self.stage = Stage::Serving;
        let (former_flows, others): (Vec<_>, _) =
            std::mem::take(&mut self.outdated_maps).into_iter().partition(|map| map.0 == FLOWS);
        let attached = self.attach_with_copies(&others)?;
        // Until its copy is made, the programs find a flow in the former table: see `bpf/former.h`.
        for former in &former_flows {
            self.finish_move(former)?;
            // The programs keep that table, and must not bring a flow back from it once the flow has ended.
            former.1.clear()?;
        }
        self.drop_foreign_counters()?;
        let (expire, allow) = (self.handle_on(EXPIRE)?, self.handle_on(ALLOW)?);
        let flows = loader::table(Self::programs(&mut self.ebpf)?, FLOWS)?;
        sweeper::start(flows, expire, Bypasses::new(allow, self.network.allows_bypass()), &self.shared)?;
        attached.inspect(|()| self.start_path_tester())
    }

    /// Attaches the programs, with the entries of these maps in their own. The inner result is that of attaching.
    fn attach_with_copies(&mut self, maps: &[OutdatedMap]) -> io::Result<io::Result<()>> {
        for OutdatedMap(name, old) in maps {
            RawTable::new(loader::map(Self::programs(&mut self.ebpf)?, name)?)?.copy_from(old, true)?;
        }
        let attached = self.attach_forwarders();
        maps.iter().try_for_each(|map| self.finish_move(map)).map(|()| attached)
    }

    /// Copies the entries that this process's map still lacks, and pins it in the other's place.
    fn finish_move(&mut self, OutdatedMap(name, old): &OutdatedMap) -> io::Result<()> {
        let map = loader::map(Self::programs(&mut self.ebpf)?, name)?;
        let lost = RawTable::new(map)?.copy_from(old, false)?;
        self.pins.replace(&self.pins.map(name), |path| map.pin(path).map_err(explain))?;
        match lost {
            0 => tracing::info!("moved the kernel's map of {name} to a new layout, and lost 0 entries"),
            _ => tracing::error!("the kernel's new map of {name} had no room for {lost} entries, which are lost"),
        }
        Ok(())
    }

    /// The sweeper's thread needs handles of its own, and aya makes one only from a pin.
    fn handle_on(&mut self, name: &str) -> io::Result<SchedClassifier> {
        let program = loader::program::<SchedClassifier>(Self::programs(&mut self.ebpf)?, name)?;
        let path = self.pins.map(name);
        self.pins.replace(&path, |draft| program.pin(draft).map_err(explain))?;
        let handle = SchedClassifier::from_pin(&path).map_err(explain)?;
        std::fs::remove_file(path).map(|()| handle)
    }

    pub(super) fn attach_forwarders(&mut self) -> io::Result<()> {
        let interfaces = self.network.interfaces();
        self.tables.interfaces.remove_others(&mut self.interfaces, &interfaces);
        self.tables.interfaces.put_changed(&mut self.interfaces, &interfaces)?;
        self.hooks.follow(Self::programs(&mut self.ebpf)?, &self.pins, &self.network)?;
        // Start the tunnel last: with no program on it, it would accept anyone's packets.
        if self.network.tunnel().is_some_and(|tunnel| !tunnel.is_up) {
            self.network.netlink.start_tunnel()?;
        }
        Ok(())
    }

    /// Removes the counters of the listeners and members that were removed while no process ran.
    fn drop_foreign_counters(&self) -> io::Result<()> {
        let lifetimes = self.shared.lifetimes();
        let is_known = |key: &MemberKey| {
            self.leftovers.contains_key(&(key.listener, key.member))
                || lifetimes
                    .get(&key.listener)
                    .is_some_and(|lifetime| key.member == 0 || lifetime.members.contains(&key.member))
        };
        self.tables.counters.scan(|batch| {
            for (key, _) in batch.filter(|(key, _)| !is_known(key)) {
                self.tables.counters.remove(&key);
                if key.member == 0 {
                    self.tables.traffic.remove(&key.listener);
                }
            }
        })
    }
}
