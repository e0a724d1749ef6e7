//! The counters and faults that the kernel path reports.

use std::collections::{BTreeMap, HashSet};
use std::net::SocketAddr;
use std::sync::atomic::Ordering::Relaxed;

use loadline_members::Moment;
use loadline_model::ListenerKey;
use zerocopy::FromZeros;

use super::{Kernel, address};
use crate::counts::{Counts, MemberCounts, Way};
use crate::layout::{Counters, MemberKey, WAY_LOCAL, WAY_NAT, WAY_PROXY};
use crate::listener::listener_id;
use crate::path_test::PathFault;

/// How long a firewall's rejection is reported for.
const REJECTION_MILLIS: u32 = 60_000;

impl Kernel {
    /// A listener's counts; `None` if the kernel path doesn't know the listener.
    pub fn counts(&self, key: ListenerKey, with_members: bool) -> Option<Counts> {
        let (listener, id) = (self.listeners.get(&key)?, listener_id(key));
        let counters =
            |member| self.tables.counters.get(&MemberKey::new(id, member)).pop().unwrap_or(Counters::new_zeroed());
        let of_member = |member, way| {
            let counted = if with_members { counters(member) } else { Counters::new_zeroed() };
            MemberCounts { way, open: counted.open.try_into().unwrap_or(0), opened: counted.opened }
        };
        let hides_client = listener.spec.config.is_some_and(|config| config.hides_client != 0);
        let is_waiting = self.is_loading() && !self.is_forwarding();
        let serving = listener.written.members.iter().map(|(key, member)| {
            let way = match member.way {
                WAY_PROXY => Way::Proxy,
                WAY_NAT => Way::Nat,
                WAY_LOCAL if hides_client => Way::Nat,
                _ => Way::Direct,
            };
            (address(member), of_member(key.member, Some(way).filter(|_| !is_waiting)))
        });
        let removed = self.leftovers.range((id, 1)..=(id, u32::MAX));
        let draining = removed.filter_map(|((_, member), (address, _))| Some(((*address)?, of_member(*member, None))));
        let (totals, traffic) = (counters(0), self.tables.traffic.get(&id));
        Some(Counts {
            fault: listener
                .fault
                .clone()
                .or_else(|| is_waiting.then(|| "the kernel is still checking its programs".into())),
            open: totals.open.try_into().unwrap_or(0),
            accepted: totals.opened,
            refused_at_limit: totals.refused,
            overflowed: totals.overflowed,
            bytes_from_clients: traffic.iter().map(|core| core.from_client).sum(),
            bytes_to_clients: traffic.iter().map(|core| core.to_client).sum(),
            members: serving.chain(draining).collect(),
        })
    }

    /// How many flows the last sweep found, and how many there is room for; `None` if the kernel path doesn't forward.
    pub fn flows(&self) -> Option<(u64, u64)> {
        self.options.forwards.then(|| (self.shared.flows.load(Relaxed), self.options.flows.into()))
    }

    /// The members that have left a SYN unanswered at the last sweep, each with its listener.
    pub fn take_unanswered(&self) -> Vec<(ListenerKey, SocketAddr)> {
        let unanswered = std::mem::take(&mut *self.shared.unanswered());
        let ids: HashSet<u64> = unanswered.iter().map(|(listener, _)| *listener).collect();
        let listeners = self.listeners.iter().take_while(|_| !ids.is_empty());
        let affected = listeners.filter(|(key, _)| ids.contains(&listener_id(**key)));
        let members = affected.flat_map(|(key, listener)| listener.written.members.iter().map(move |one| (*key, one)));
        let silent = members.filter(|(_, (id, _))| unanswered.contains(&(id.listener, id.member)));
        silent.map(|(key, (_, member))| (key, address(member))).collect()
    }

    /// For each machine, the fault that keeps a listener's clients from being forwarded directly to its pods.
    pub fn broken_paths(&self, key: ListenerKey) -> BTreeMap<&str, PathFault> {
        let candidates = self.listeners.get(&key).into_iter().flat_map(|listener| &listener.candidates);
        let nodes = candidates.filter_map(|candidate| candidate.node.as_deref());
        let faults = nodes.filter_map(|node| Some((node, self.path_fault(node, key.address.ip())?)));
        faults.filter(|(_, fault)| !fault.leaves_tunnel()).collect()
    }

    /// The listeners of which this machine's firewall has rejected a client within the last minute.
    pub fn rejected_listeners(&self) -> Vec<ListenerKey> {
        let (mut ids, now) = (Vec::new(), Moment::now().millis() as u32);
        let _ = self.tables.rejections.scan(|batch| {
            let is_recent = |latest: u32| now.wrapping_sub(latest).cast_signed() < REJECTION_MILLIS.cast_signed();
            batch.for_each(
                |(id, latest)| if is_recent(latest) { ids.push(id) } else { self.tables.rejections.remove(&id) },
            );
        });
        ids.sort_unstable();
        let keys = self.listeners.keys().take_while(|_| !ids.is_empty());
        let mut rejected: Vec<_> = keys.filter(|key| ids.binary_search(&listener_id(**key)).is_ok()).copied().collect();
        rejected.sort();
        rejected
    }

    /// The interfaces that can have no program, since an ingress qdisc prevents adding clsact.
    pub fn unhooked_interfaces(&self) -> Vec<String> {
        self.network.unhooked().filter(|_| self.options.forwards).map(|link| link.name.clone()).collect()
    }
}
