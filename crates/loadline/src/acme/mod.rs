//! Orders and renews certificates. The leader runs it, and all that it learns goes into the vault, from where every
//! machine gets the challenge to answer and the certificate to serve.

mod authority;
mod batches;
mod challenges;
mod checks;
mod dns;
mod http;
mod order;
mod rfc2136;
mod schedule;
mod tasks;
mod vault;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Result;
use authority::Authority;
use batches::{Hold, Name, Usage, batches};
use loadline_model::{Order, OrderFailure, VaultEntry, hash_bytes};
use loadline_planner::{Planner, WantedCertificate};
use schedule::WEEK;
pub use schedule::alert_time;
use tasks::{Check, Tasks};
use vault::edit;
pub use vault::{State, Vault};

use crate::cli::AcmeArgs;

pub struct Acme<V> {
    authority: Arc<Authority>,
    vault: V,
    tasks: Tasks,
}

/// The namespace in the name of an order's entry.
fn namespace_of(entry: &str) -> Option<&str> {
    Some(entry.strip_prefix("acme.")?.rsplit_once('.')?.0)
}

impl<V: Vault> Acme<V> {
    /// `None` unless the operator has named a directory.
    pub fn new(args: &AcmeArgs, vault: V) -> Result<Option<Self>> {
        let Some(directory) = &args.acme_directory else { return Ok(None) };
        Ok(Some(Self { authority: Arc::new(Authority::new(directory, args)?), vault, tasks: Tasks::default() }))
    }

    /// Starts whatever is due, and removes the entries that are no longer wanted.
    pub fn reconcile(&mut self, planner: &Planner) {
        let now = planner.inputs().now;
        self.tasks.reap(now);
        let named = |wanted: WantedCertificate| Name { state: State::of(planner, &wanted.entry), wanted };
        let mut names: Vec<Name> = planner.wanted_certificates().into_iter().map(named).collect();
        self.remove_unwanted(planner, &names);
        let (usage, in_open_orders) = (usage(planner, &names), self.finish_open_orders(planner));
        names.retain(|name| name.wanted.obstacle.is_none() && !in_open_orders.contains(&name.wanted.entry));
        let is_due = |name: &Name| name.state.next_attempt(&self.authority.directory, now) <= now;
        let (due, waiting): (Vec<_>, Vec<_>) = names.into_iter().partition(is_due);
        for batch in batches(due) {
            self.start_order(batch, &usage);
        }
        self.start_checks(waiting, now);
    }

    /// Gives up the running tasks. Another machine leads now, and goes on from what they have stored.
    pub fn yield_orders(&mut self) {
        self.tasks = Tasks::default();
    }

    fn remove_unwanted(&mut self, planner: &Planner, names: &[Name]) {
        let (inputs, wanted) = (planner.inputs(), BTreeSet::from_iter(names.iter().map(|name| &name.wanted.entry)));
        let orders = inputs.vault.iter().filter(|(_, kept)| matches!(kept, VaultEntry::Order(_)));
        for (entry, _) in orders.filter(|(entry, _)| !wanted.contains(entry)) {
            let known = State::of(planner, entry);
            // A CA limits how often it issues the same certificate, and a policy counts a week's orders.
            let is_of_use = known.order.certificate.as_ref().is_some_and(|issued| issued.not_after >= inputs.now)
                || known.details.first_order.is_some_and(|(at, _)| at + WEEK > inputs.now)
                || known.details.open.is_some();
            if !is_of_use {
                let remove = move |state: &mut State| _ = (*state == known).then(|| std::mem::take(state));
                self.start_edit(entry, remove);
            }
        }
    }

    fn start_edit(&mut self, entry: &str, change: impl Fn(&mut State) + Send + Sync + 'static) {
        let (vault, name) = (self.vault.clone(), entry.to_owned());
        self.tasks.start(vec![entry.into()], None, async move { _ = edit(&vault, &name, change).await });
    }

    /// Returns the entries of their names. An order is finished even if they are no longer wanted.
    fn finish_open_orders(&mut self, planner: &Planner) -> BTreeSet<String> {
        let (now, mut all) = (planner.inputs().now, BTreeSet::new());
        for (first, open) in
            planner.order_details().iter().filter_map(|(entry, details)| Some((entry, details.open.clone()?)))
        {
            let entries: Vec<_> = open.domains.iter().map(|domain| Order::name(&open.namespace, domain)).collect();
            all.extend(entries.iter().cloned());
            if State::of(planner, first).paused_until(now) <= now {
                let (authority, vault) = (Arc::clone(&self.authority), self.vault.clone());
                self.tasks
                    .start(entries, Some(open.namespace.clone()), async move { authority.finish(&vault, &open).await });
            }
        }
        all
    }

    fn start_order(&mut self, mut batch: Vec<Name>, usage: &BTreeMap<String, Usage>) {
        let namespace = batch[0].wanted.namespace.clone();
        if let Some((room, hold)) = usage.get(&namespace).unwrap_or(&Usage::default()).room(&batch[0]) {
            // An order that is under way doesn't count yet.
            if self.tasks.is_ordering(&namespace) {
                return;
            }
            batch.split_off(room.min(batch.len())).iter().for_each(|name| self.hold(name, &hold));
        }
        if !batch.is_empty() {
            let (authority, vault) = (Arc::clone(&self.authority), self.vault.clone());
            self.tasks.start(entries(&batch), Some(namespace), async move { authority.order(&vault, &batch).await });
        }
    }

    fn hold(&mut self, name: &Name, (message, until): &Hold) {
        let failure = Some(OrderFailure { message: message.clone(), count: 0, retry_at: until.unwrap_or(0) });
        if name.state.order.failure != failure {
            self.start_edit(&name.wanted.entry, move |state| state.order.failure.clone_from(&failure));
        }
    }

    fn start_checks(&mut self, waiting: Vec<Name>, now: i64) {
        let mut checks = BTreeMap::<Check, Vec<Name>>::new();
        for name in waiting {
            let State { order, details } = &name.state;
            let check = match &order.certificate {
                _ if details.throttled_until.is_some_and(|until| until > now) => continue,
                _ if order.failure.is_some() && details.setup_at_failure.is_some() => {
                    Check::Setup(name.wanted.entry.clone())
                }
                Some(certificate) if order.failure.is_none() => {
                    Check::Renewal(hash_bytes(certificate.chain.as_bytes()))
                }
                _ => continue,
            };
            checks.entry(check).or_default().push(name);
        }
        for (check, names) in self.tasks.due(checks, now) {
            let (authority, vault, is_renewal) =
                (Arc::clone(&self.authority), self.vault.clone(), matches!(check, Check::Renewal(_)));
            self.tasks.start_check(check, entries(&names), async move {
                if is_renewal {
                    authority.check_renewal(&vault, &names).await
                } else {
                    authority.check_setup(&vault, &names[0]).await
                }
            });
        }
    }
}

fn entries(names: &[Name]) -> Vec<String> {
    names.iter().map(|name| name.wanted.entry.clone()).collect()
}

fn usage(planner: &Planner, names: &[Name]) -> BTreeMap<String, Usage> {
    let mut usage = BTreeMap::<String, Usage>::new();
    for name in names.iter().filter(|name| name.state.order.certificate.is_some()) {
        usage.entry(name.wanted.namespace.clone()).or_default().names += 1;
    }
    for (entry, details) in planner.order_details() {
        let recent = details.first_order.filter(|(at, _)| at + WEEK > planner.inputs().now);
        if let Some((namespace, order)) = namespace_of(entry).zip(recent) {
            usage.entry(namespace.into()).or_default().orders.insert(order);
        }
    }
    usage
}
