//! A summary of what is needed to move these manifests to Loadline.

use std::collections::{BTreeMap, BTreeSet};

use loadline_model::{
    FINALIZERS, Family, Intent, KUBELB_FINALIZER, ObjectRef, Scope, TENANT_FINALIZER, Verdict, Zones, printable,
};
use loadline_objects::manifest::{Gate, Object};
use loadline_planner::{Missing, Planner};
use serde::Serialize;

use super::cluster::AddressChange;
use super::ingress;
use crate::output::table;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    verdicts: Verdicts,
    pub ingresses: ingress::Counts,
    /// The addresses needed by the Services whose keys can be read.
    pub addresses: Vec<Needed>,
    /// The addresses that exported Services show in their status, and would lose.
    pub address_changes: Vec<AddressChange>,
    foreign_finalizers: Vec<Finding>,
    /// The readiness gates that no Service here opens, so that their pods never become ready.
    readiness_gates: Vec<Finding>,
    #[serde(rename = "missingInventory", serialize_with = "count")]
    pub missing: Vec<Missing>,
    /// The entries of `missing` as text, so that each is added once.
    #[serde(skip)]
    found_missing: BTreeSet<String>,
    /// The readiness gates that Services open, each with its namespace.
    #[serde(skip)]
    opened_gates: BTreeSet<(String, String)>,
    /// The sharing keys seen so far, each with its address, so that a shared address counts once.
    #[serde(skip)]
    shared: BTreeSet<String>,
}

#[derive(Default, Serialize)]
struct Verdicts {
    accept: usize,
    warn: usize,
    reject: usize,
}

#[derive(Serialize)]
pub struct Needed {
    pub scope: Scope,
    pub family: Family,
    pub count: usize,
}

#[derive(Serialize)]
struct Finding {
    object: String,
    name: String,
}

fn count<S: serde::Serializer>(missing: &[Missing], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_u64(missing.len() as u64)
}

impl Summary {
    pub fn add(&mut self, planner: &Planner, object: &Object, is_ours: bool, verdict: Verdict) {
        match verdict {
            Verdict::Accept => self.verdicts.accept += 1,
            Verdict::Warn => self.verdicts.warn += 1,
            Verdict::Reject => self.verdicts.reject += 1,
        }
        let (Some((name, service)), true) = (object.service(), is_ours) else { return };
        let is_tended = |finalizer: &str| {
            FINALIZERS.contains(&finalizer) || [TENANT_FINALIZER, KUBELB_FINALIZER].contains(&finalizer)
        };
        let foreign = service.finalizers.iter().filter(|finalizer| !is_tended(finalizer));
        self.foreign_finalizers
            .extend(foreign.map(|finalizer| Finding { object: object.id.to_string(), name: printable(finalizer) }));
        self.add_needs(planner, name);
    }

    /// Adds the addresses and the inventory that the balancer of this stored name needs.
    pub fn add_needs(&mut self, planner: &Planner, name: &ObjectRef) {
        let Some(wish) = planner.wish(name) else { return };
        self.opened_gates.extend(wish.readiness_gate.clone().map(|gate| (name.namespace.clone(), gate)));
        self.count_addresses(planner, &wish);
        for missing in planner.missing(name, &wish) {
            if self.found_missing.insert(format!("{missing:?}")) {
                self.missing.push(missing);
            }
        }
    }

    fn count_addresses(&mut self, planner: &Planner, wish: &Intent) {
        let (placement, pools) = (&wish.placement, &planner.inputs().pools);
        for address in placement.addresses.iter().filter(|_| wish.sharing.is_none()) {
            let fixed = address.fixed.as_ref().map(|fixed| fixed.value);
            let named = placement.pool.as_ref().map(|pool| &pool.value);
            let decides = pools.iter().find(|(name, pool)| {
                named.is_some_and(|id| id == *name || pool.grant.ids.contains(id))
                    || fixed.is_some_and(|ip| pool.contains(ip))
            });
            let stated = address.scope.or(placement.scope_stated.then_some(placement.scope));
            let (scope, family) =
                (stated.or(decides.map(|(_, pool)| pool.scope)).unwrap_or(placement.scope), address.family);
            let sharing = placement.sharing_key.as_ref().map(|key| format!("{scope} {family} {fixed:?} {}", key.value));
            if sharing.is_some_and(|sharing| !self.shared.insert(sharing)) {
                continue;
            }
            let zones =
                pools.values().filter(|pool| pool.auto_assign && pool.scope == scope).flat_map(|pool| &pool.zone);
            let count = match placement.zones.as_ref().map(|zones| &zones.value) {
                Some(Zones::Listed(listed)) => listed.len(),
                Some(Zones::All(_)) => zones.collect::<BTreeSet<_>>().len().max(1),
                None => 1,
            };
            match self.addresses.iter_mut().find(|needed| (needed.scope, needed.family) == (scope, family)) {
                Some(needed) => needed.count += count,
                None => self.addresses.push(Needed { scope, family, count }),
            }
        }
    }

    /// Records the gates that no Service opens. Call this after adding every Service.
    pub fn add_gates<'a>(&mut self, gates: impl Iterator<Item = &'a Gate>) {
        let shut = gates.filter(|gate| !self.opened_gates.contains(&(gate.namespace.clone(), gate.condition.clone())));
        self.readiness_gates.extend(shut.map(|gate| Finding {
            object: printable(&gate.workload.replacen(' ', &format!(" {}/", gate.namespace), 1)),
            name: printable(&gate.condition),
        }));
    }

    pub fn as_text(&self) -> String {
        let Verdicts { accept, warn, reject } = self.verdicts;
        let needed: BTreeMap<_, _> =
            self.addresses.iter().map(|entry| ((entry.scope == Scope::Private, entry.family), entry)).collect();
        let needed: Vec<_> =
            needed.values().map(|entry| format!("{} {} {}", entry.count, entry.scope, entry.family)).collect();
        let mut rows = vec![
            ["Verdicts".into(), format!("{accept} accepted, {warn} with warnings, {reject} rejected")],
            ["Addresses".into(), if needed.is_empty() { "none".into() } else { needed.join(", ") }],
        ];
        rows.extend((!self.missing.is_empty()).then(|| {
            ["Inventory".into(), format!("{} missing; --write-inventory FILE writes a skeleton", self.missing.len())]
        }));
        rows.extend(self.address_changes.iter().map(|change| ["Address change".into(), change.in_words()]));
        for (title, findings, advice) in [
            ("Finalizer", &self.foreign_finalizers, "blocks deletion unless its controller comes along"),
            ("Readiness gate", &self.readiness_gates, "keeps pods unready unless its controller comes along"),
        ] {
            rows.extend(
                findings
                    .iter()
                    .map(|finding| [title.into(), format!("{} of {} {advice}", finding.name, finding.object)]),
            );
        }
        rows.extend(self.ingresses.rows());
        table("", &rows.into_iter().map(Vec::from).collect::<Vec<_>>())
    }
}
