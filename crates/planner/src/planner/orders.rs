//! What the ACME client, the name server and `status` need to know of orders.

use std::collections::BTreeMap;

use loadline_model::{OrderDetails, Owner, Record, TxtRecord};

use super::Planner;
use crate::acme::routes::asks_through;
use crate::acme::{WantedCertificate, names_of};
use crate::world::View;

impl Planner {
    /// Each name of each namespace once, however many objects ask for it, in the order of their entries.
    pub fn wanted_certificates(&self) -> Vec<WantedCertificate> {
        self.wanted_by(self.inputs().ledger.balancers.values())
    }

    /// The names that one balancer serves.
    pub fn wanted_certificates_of(&self, owner: &Owner) -> Vec<WantedCertificate> {
        self.wanted_by(self.inputs().ledger.balancers.get(&owner.id()).into_iter())
    }

    fn wanted_by<'r>(&self, records: impl Iterator<Item = &'r Record>) -> Vec<WantedCertificate> {
        let (view, mut all) = (View::new(&self.world), Vec::new());
        for record in records {
            let asker = || (record.service.namespace.as_str(), record.service.to_string());
            all.extend(names_of(&record.intent).map(|(domain, kind)| view.want(record, asker(), domain, kind)));
            let asks = asks_through(&view, &record.owner());
            let needed = asks.iter().filter(|ask| ask.needs_order(self.inputs().now));
            all.extend(needed.map(|ask| view.want_asked(record, ask)));
        }
        let rank = |wanted: &WantedCertificate| (wanted.obstacle.is_some(), wanted.port_challenge.is_none());
        all.sort_by(|left, right| (&left.entry, rank(left)).cmp(&(&right.entry, rank(right))));
        all.dedup_by(|left, right| left.entry == right.entry);
        all
    }

    /// The answers to the open DNS-01 challenges, by the names of their entries.
    pub fn challenge_records(&self) -> &BTreeMap<String, TxtRecord> {
        self.world.challenge_records()
    }

    /// The details of the vault's orders, by the names of their entries.
    pub fn order_details(&self) -> &BTreeMap<String, OrderDetails> {
        self.world.order_details()
    }
}
