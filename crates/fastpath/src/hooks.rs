//! Attaches the programs, or replaces those of the previous process. Either way they outlast this process.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;

use aya::Ebpf;
use aya::programs::links::{FdLink, PinnedLink};
use aya::programs::tc::{SchedClassifierLink, TcAttachOptions};
use aya::programs::{LinkOrder, SchedClassifier, SkLookup, TcAttachType};

use crate::clsact::Hook;
use crate::failure::{explain, failed};
use crate::loader::{BARE_EGRESS, EGRESS, GUARD, GUEST, INGRESS, program};
use crate::netlink::{Link, Netlink};
use crate::network::Network;
use crate::pins::Pins;

const GUARD_LINK: &str = "guard";

#[derive(Default)]
pub struct Hooks {
    /// The hooks that have this process's programs.
    current: BTreeSet<Hook>,
    /// The guard's link, if it can't be pinned. The guard stays attached until this is dropped.
    unpinned_guard: Option<FdLink>,
}

pub fn has_guard(pins: &Pins) -> bool {
    pins.link(GUARD_LINK).exists()
}

pub fn has_forwarders(pins: &Pins, netlink: &Netlink) -> bool {
    pins.link_names().iter().any(|name| name != GUARD_LINK) || netlink.filters().is_ok_and(|found| !found.is_empty())
}

pub fn detach_forwarders(pins: &Pins, netlink: &Netlink) -> io::Result<()> {
    unpin_others(pins, &BTreeSet::new());
    netlink.filters()?.into_iter().for_each(|(hook, priority)| netlink.remove_filter(hook, priority));
    Ok(())
}

fn unpin_others(pins: &Pins, kept: &BTreeSet<String>) {
    for name in pins.link_names().iter().filter(|name| *name != GUARD_LINK && !kept.contains(*name)) {
        let _ = fs::remove_file(pins.link(name));
    }
}

fn link_name(hook: &Hook) -> String {
    format!("{}-{}", if hook.is_ingress { "ingress" } else { "egress" }, hook.interface)
}

/// Each hook with its interface and the name of its program.
fn wanted_hooks<'a>(network: &'a Network) -> BTreeMap<Hook, (&'a Link, &'static str)> {
    let entry = |link: &'a Link, is_ingress, program| (Hook { interface: link.index, is_ingress }, (link, program));
    let mut wanted = BTreeMap::new();
    for link in network.hooked() {
        wanted.extend([entry(link, false, if link.is_bare { BARE_EGRESS } else { EGRESS })]);
        wanted.extend((!link.is_bare).then(|| entry(link, true, INGRESS)));
    }
    wanted.extend(network.tunnel().map(|link| entry(link, true, GUEST)));
    wanted
}

pub fn guard_link(ebpf: &mut Ebpf) -> io::Result<FdLink> {
    let guard: &mut SkLookup = program(ebpf, GUARD)?;
    let id = guard.attach(File::open("/proc/thread-self/ns/net")?).map_err(failed(format!("attach {GUARD}")))?;
    Ok(guard.take_link(id).map_err(explain)?.into())
}

/// Attaches `program` by tcx, ahead of the programs that are already on the hook.
pub fn tcx_link(program: &mut SchedClassifier, interface: &str, hook: Hook) -> io::Result<FdLink> {
    let side = if hook.is_ingress { TcAttachType::Ingress } else { TcAttachType::Egress };
    let id = program.attach_with_options(interface, side, TcAttachOptions::TcxOrder(LinkOrder::first()));
    FdLink::try_from(program.take_link(id.map_err(explain)?).map_err(explain)?).map_err(explain)
}

impl Hooks {
    /// The last process's guard stays until this one is attached, so that no port is ever left open.
    pub fn attach_guard(&mut self, ebpf: &mut Ebpf, pins: &Pins) -> io::Result<()> {
        let link = guard_link(ebpf)?;
        if pins.fault.is_some() {
            self.unpinned_guard = Some(link);
            return Ok(());
        }
        pins.replace(&pins.link(GUARD_LINK), |path| link.pin(path).map(drop).map_err(failed("pin its guard")))
    }

    /// Has the next [`follow`](Self::follow) attach the programs to every hook again.
    pub fn forget_forwarders(&mut self) {
        self.current.clear();
    }

    /// Attaches the programs to every interface that needs them. It tries all, and returns the first failure.
    pub fn follow(&mut self, ebpf: &mut Ebpf, pins: &Pins, network: &Network) -> io::Result<()> {
        let (wanted, netlink) = (wanted_hooks(network), &network.netlink);
        let mut filters = if network.uses_clsact { netlink.filters()? } else { BTreeMap::new() };
        // Any program can remove a filter, and replacing the qdisc removes all of them.
        self.current.retain(|hook| wanted.contains_key(hook) && (!network.uses_clsact || filters.contains_key(hook)));
        unpin_others(pins, &wanted.keys().map(link_name).collect());
        for (hook, priority) in filters.extract_if(.., |hook, _| !wanted.contains_key(hook)) {
            netlink.remove_filter(hook, priority);
        }

        let mut missing: Vec<_> = wanted.into_iter().filter(|(hook, _)| !self.current.contains(hook)).collect();
        // Egress comes first, so that no flow starts before its replies can be translated. The tunnel comes last, since
        // its packets arrive again on the uplink, whose program must find their flows.
        missing.sort_by_key(|(hook, (_, name))| (hook.is_ingress, *name == GUEST));
        let mut outcome = Ok(());
        for (hook, (link, name)) in missing {
            let program: &mut SchedClassifier = program(ebpf, name)?;
            let attached = match network.uses_clsact {
                true => {
                    netlink.put_filter(hook, filters.get(&hook).copied(), program.fd().map_err(explain)?.as_fd(), name)
                }
                false => pin_tcx_link(program, pins, link, hook),
            };
            match attached {
                Ok(()) => drop(self.current.insert(hook)),
                // The interface has just been removed, as happens often with pods.
                Err(error) if error.raw_os_error() == Some(libc::ENODEV) => {}
                Err(error) => outcome = outcome.and(Err(failed(format!("attach {name} to {}", link.name))(error))),
            }
        }
        outcome
    }
}

fn pin_tcx_link(program: &mut SchedClassifier, pins: &Pins, link: &Link, hook: Hook) -> io::Result<()> {
    let path = pins.link(&link_name(&hook));
    let pinned =
        PinnedLink::from_pin(&path).ok().and_then(|pinned| SchedClassifierLink::try_from(FdLink::from(pinned)).ok());
    // An update is atomic. It fails if the link's interface has gone, and another has its index.
    if let Some(id) = pinned.and_then(|pinned| program.attach_to_link(pinned).ok()) {
        return program.take_link(id).map(drop).map_err(explain);
    }
    let attached = tcx_link(program, &link.name, hook)?;
    pins.replace(&path, |draft| attached.pin(draft).map(drop).map_err(explain))
}
