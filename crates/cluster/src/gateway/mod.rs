//! Gateway API on a cluster. Its definitions may come and go, and an older installation may lack the right to read it.
//! The writer of its reports writes those of Ingresses too.

mod class;
mod cleanup;
mod complaints;
mod detail;
mod discovery;
mod infrastructure;
mod ingress_status;
mod reports;
mod schedule;
mod watches;
mod writer;

use std::collections::BTreeSet;

pub(super) use cleanup::release_all;
pub(super) use detail::Detail;
pub(super) use discovery::{Served, discover};
use loadline_model::{BalancerId, Owner};
use loadline_objects::Kind;
pub(super) use reports::Reports;
pub(super) use schedule::{Outcome, Task};
pub(super) use watches::Lists;
use watches::Watches;

use super::Cluster;
use super::mirror::Effect;

/// What is known of the watches of Gateway API.
#[derive(Default)]
pub(super) struct GatewayApi {
    /// Its kinds, and the others that only it needs. There are none if it is turned off.
    kinds: Vec<Kind>,
    served: Served,
    is_listed: bool,
    /// Why the objects can't be read, while the API server refuses them.
    refusal: Option<String>,
    /// The Gateways that the ledger has records of.
    records: BTreeSet<BalancerId>,
}

impl GatewayApi {
    /// A refusal counts as no objects, unless that would give up a Gateway's addresses.
    pub fn is_synced(&self) -> bool {
        self.kinds.is_empty() || self.is_listed || (self.refusal.is_some() && self.records.is_empty())
    }

    pub fn is_failing(&self) -> bool {
        self.refusal.is_some() && !self.records.is_empty()
    }

    pub fn has_records(&self) -> bool {
        !self.kinds.is_empty() && !self.records.is_empty()
    }

    pub fn problem(&self) -> Option<String> {
        let effect = if self.is_failing() { "so nothing is changed" } else { "so no Gateway is served" };
        Some(format!(
            "cannot watch the objects of Gateway API, {effect}: {}; upgrade the chart, which grants the right, or \
             give --disable-gateway-api",
            self.refusal.as_ref()?
        ))
    }

    pub fn note_record(&mut self, id: &BalancerId, exists: bool) {
        if !exists {
            self.records.remove(id);
        } else if matches!(id.owner(), Some(Owner::Gateway(_))) {
            self.records.insert(id.clone());
        }
    }
}

impl Cluster {
    /// Serves Gateway API whenever the cluster has it. Call this before the first batch, and after
    /// [`watch_kubelb`](Self::watch_kubelb) and [`watch_ingresses`](Self::watch_ingresses).
    pub fn watch_gateways(&mut self) {
        let is_watched =
            |kind: &Kind| self.watched.contains(kind) || (self.ingresses.is_enabled() && kind.watch().is_for_ingresses);
        let is_needed = |kind: &Kind| kind.watch().is_for_gateways && !is_watched(kind);
        self.gateways.kinds = Kind::ALL.iter().copied().filter(is_needed).collect();
        let watches = Watches {
            client: self.roster.client.clone(),
            kinds: self.gateways.kinds.clone(),
            messages: self.sender.clone(),
            restores: self.restores.subscribe(),
        };
        self.tasks.spawn(watches.run());
    }

    pub(super) fn gateways_listed(&mut self, lists: Lists) -> Vec<Effect> {
        match (self.gateways.served.is_empty(), lists.served.is_empty()) {
            (true, false) => tracing::info!("the cluster has Gateway API, and its objects are served"),
            (false, true) => tracing::info!("the cluster no longer has Gateway API"),
            _ => {}
        }
        (self.gateways.is_listed, self.gateways.refusal) = (true, None);
        self.replace_gateway_objects(lists)
    }

    pub(super) fn gateways_refused(&mut self, why: String) -> Vec<Effect> {
        if self.gateways.refusal.replace(why).is_none() {
            self.gateways.problem().inspect(|problem| tracing::warn!("{problem}"));
        }
        if self.gateways.is_failing() {
            return Vec::new();
        }
        self.gateways.is_listed = false;
        self.replace_gateway_objects(Lists::default())
    }

    fn replace_gateway_objects(&mut self, Lists { served, mut objects }: Lists) -> Vec<Effect> {
        self.reports.class.was_seen &= served.contains_key(&Kind::GatewayClass);
        self.gateways.served = served;
        self.reports.review_all();
        let mut effects = Vec::new();
        for kind in self.gateways.kinds.clone() {
            let (version, objects) = objects.remove(&kind).unwrap_or_default();
            self.recover(kind);
            effects.extend(self.mirror.listed(kind, version, objects));
        }
        effects
    }
}

#[cfg(test)]
mod tests {
    use loadline_model::ObjectRef;

    use super::*;

    #[test]
    fn a_refusal_holds_everything_up_only_while_the_ledger_has_a_gateway() {
        let mut api = GatewayApi { kinds: vec![Kind::Gateway], ..GatewayApi::default() };
        let name = ObjectRef::new("shop", "edge");
        assert!(!api.is_synced());
        api.refusal = Some("forbidden".into());
        api.note_record(&Owner::Service(name.clone()).id(), true);
        assert!(api.is_synced() && !api.is_failing());
        api.note_record(&Owner::gateway(&name).id(), true);
        assert!(!api.is_synced() && api.is_failing());
        api.note_record(&Owner::gateway(&name).id(), false);
        assert!(api.is_synced() && !api.is_failing());
    }
}
