//! The watches that Ingresses need. An older installation may lack the right to read them, and must go on serving its
//! Services.

use std::collections::BTreeMap;
use std::net::IpAddr;

use loadline_model::{BalancerId, Owner, Record};
use loadline_objects::Kind;

use super::Cluster;

/// Each kind is watched once the one before it is listed, so the planner never has an Ingress without the guards in
/// its class's ConfigMap.
const KINDS: [Kind; 3] = [Kind::ConfigMap, Kind::IngressClass, Kind::Ingress];

#[derive(Default)]
pub(super) struct Ingresses {
    /// How many of [`KINDS`] are watched. None are if Ingresses are turned off.
    started: usize,
    /// Why a kind can't be read, while the API server refuses it.
    refusals: BTreeMap<Kind, String>,
    was_refused: bool,
    /// The addresses of each class that the ledger has a record of.
    records: BTreeMap<BalancerId, Vec<IpAddr>>,
}

impl Ingresses {
    pub fn is_enabled(&self) -> bool {
        self.started > 0
    }

    pub fn note_record(&mut self, id: &BalancerId, record: Option<&Record>) {
        match record.filter(|_| matches!(id.owner(), Some(Owner::IngressClass(_)))) {
            Some(record) => self.records.insert(id.clone(), record.addresses.iter().map(|found| found.ip).collect()),
            None => self.records.remove(id),
        };
    }

    pub fn has_address(&self, ip: IpAddr) -> bool {
        self.records.values().any(|addresses| addresses.contains(&ip))
    }

    pub fn recover(&mut self, kind: Kind) {
        self.refusals.remove(&kind);
    }

    /// Whether going on without the kind would harm a balancer that exists. Gateways take their CAs from ConfigMaps.
    fn is_needed(&self, kind: Kind, has_gateways: bool) -> bool {
        !self.records.is_empty() || (kind == Kind::ConfigMap && has_gateways)
    }

    /// A refusal counts as no objects, unless they are needed.
    pub fn is_synced(&self, is_listed: impl Fn(Kind) -> bool, has_gateways: bool) -> bool {
        let is_known = |kind| is_listed(kind) || (self.was_refused && !self.is_needed(kind, has_gateways));
        !self.is_enabled() || KINDS.into_iter().all(is_known)
    }

    pub fn is_failing(&self, has_gateways: bool) -> bool {
        self.refusals.keys().any(|kind| self.is_needed(*kind, has_gateways))
    }

    pub fn problem(&self, has_gateways: bool) -> Option<String> {
        let (kind, why) = self.refusals.first_key_value()?;
        let effect = if self.is_failing(has_gateways) { "so nothing is changed" } else { "so no Ingress is served" };
        Some(format!(
            "cannot watch {kind} objects, {effect}: {why}; upgrade the chart, which grants the right, or give \
             --disable-ingress"
        ))
    }
}

impl Cluster {
    /// Serves Ingresses too. Call this before the first batch, and before [`watch_gateways`](Self::watch_gateways).
    pub fn watch_ingresses(&mut self) {
        self.watch_next_for_ingresses();
    }

    fn watch_next_for_ingresses(&mut self) {
        if let Some(kind) = KINDS.get(self.ingresses.started) {
            self.ingresses.started += 1;
            self.start_watcher(*kind);
        }
    }

    pub(super) fn note_list_for_ingresses(&mut self, kind: Kind) {
        if KINDS[..self.ingresses.started].last() == Some(&kind) {
            self.watch_next_for_ingresses();
        }
    }

    /// What is known of the kind stays in force.
    pub(super) fn ingresses_refused(&mut self, kind: Kind, why: String) {
        self.failing.remove(&kind);
        self.ingresses.was_refused = true;
        if self.ingresses.refusals.insert(kind, why).is_none() {
            self.ingresses.problem(self.gateways.has_records()).inspect(|problem| tracing::warn!("{problem}"));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_holds_everything_up_only_while_a_balancer_needs_the_kind() {
        let mut ingresses = Ingresses { started: 1, ..Ingresses::default() };
        let state = |ingresses: &Ingresses, has_gateways| {
            (ingresses.is_synced(|_| false, has_gateways), ingresses.is_failing(has_gateways))
        };
        assert_eq!(state(&ingresses, false), (false, false));
        (ingresses.was_refused, ingresses.refusals) = (true, [(Kind::ConfigMap, "forbidden".into())].into());
        assert_eq!([state(&ingresses, false), state(&ingresses, true)], [(true, false), (false, true)]);
        ingresses.records.insert(Owner::IngressClass("nginx".into()).id(), Vec::new());
        assert_eq!(state(&ingresses, false), (false, true));
    }
}
