//! Holds the inputs, and makes each decision again when something that it read has changed.

mod dependencies;
mod orders;
mod pools;
mod questions;
mod reports;
#[cfg(test)]
mod tests;
mod upkeep;

use std::collections::{BTreeMap, BTreeSet};

use dependencies::Dependencies;
use loadline_model::{
    BalancerId, Change, Condition, Diagnostic, Event, Input, Inputs, Job, ObjectRef, Owner, ResourceId, Service,
    SpecChanges, VaultEntry, Write,
};

pub use self::pools::PoolUsage;
use crate::admit::{Judgement, admit};
use crate::options::Options;
use crate::queue::Queue;
use crate::resolve::resolve;
use crate::world::{Stale, View, World};

/// Holds the inputs, and tracks which decisions are stale.
///
/// Feed it with [`take`](Self::take). Once it has *every* input, the leader takes jobs from
/// [`next_job`](Self::next_job), applies the result of each write, and calls [`finish`](Self::finish). Every machine
/// takes what it must serve from [`spec_changes`](Self::spec_changes).
#[derive(Debug)]
pub struct Planner {
    world: World,
    /// Owners that may need writes. A machine that doesn't lead keeps each here for as long as the owner exists.
    to_admit: Queue,
    /// Owners with a job under way.
    running: BTreeSet<Owner>,
    admission_reads: Dependencies<Owner>,
    /// The results of the admissions that are still fresh. `None` is for an object that is another controller's.
    verdicts: BTreeMap<Owner, Option<Judgement>>,
    admissions: u64,
    /// Balancers whose own record has changed. `plan_reads` knows which others are stale.
    to_resolve: BTreeSet<BalancerId>,
    plan_reads: Dependencies<BalancerId>,
    /// Objects of Gateway API that have changed themselves. `report_reads` knows which other reports are stale.
    to_report: BTreeSet<ResourceId>,
    report_reads: Dependencies<ResourceId>,
    /// Objects whose report has changed since a caller last took it.
    unsent_reports: BTreeSet<ResourceId>,
    /// Each object that has a report, with its first error or else its first warning.
    reported: BTreeMap<ResourceId, Option<Diagnostic>>,
}

#[derive(Debug, Default)]
pub struct Settled {
    pub wrote_ledger: bool,
    /// The entries of the vault that were written, as they were before.
    pub vault_before: BTreeMap<String, Option<VaultEntry>>,
    pub events: Vec<(ObjectRef, Event)>,
}

impl Planner {
    pub fn new(options: Options) -> Self {
        Self {
            world: World::new(options),
            to_admit: Queue::default(),
            running: BTreeSet::new(),
            admission_reads: Dependencies::default(),
            verdicts: BTreeMap::new(),
            admissions: 0,
            to_resolve: BTreeSet::new(),
            plan_reads: Dependencies::default(),
            to_report: BTreeSet::new(),
            report_reads: Dependencies::default(),
            unsent_reports: BTreeSet::new(),
            reported: BTreeMap::new(),
        }
    }

    /// Like [`new`](Self::new), and serves these IngressClasses of other controllers, with or without their objects.
    /// Every machine of a cluster must name the same ones.
    pub fn with_ingress_classes(options: Options, classes: Vec<String>) -> Self {
        let mut planner = Self::new(options);
        planner.world.take_over_classes(classes);
        planner
    }

    pub fn inputs(&self) -> &Inputs {
        self.world.inputs()
    }

    pub fn take(&mut self, input: Input) {
        self.change_world(|world, stale| world.take(input, stale));
    }

    pub fn apply(&mut self, change: Change) {
        self.take(change.into());
    }

    /// Sets the time, in seconds since 1970. Only the expiry of a certificate depends on it.
    pub fn set_time(&mut self, now: i64) {
        self.change_world(|world, stale| world.set_time(now, stale));
    }

    /// Notes that this machine has turned out to have no kernel path, and why.
    pub fn lose_kernel(&mut self, why: String) {
        self.change_world(|world, stale| world.lose_kernel(why, stale));
    }

    /// Sets the condition of health that a balancer's or a route's status gets. With `None`, it keeps the one it has.
    pub fn set_health(&mut self, owner: &Owner, condition: Option<Condition>) {
        self.change_world(|world, stale| world.set_health(owner, condition, stale));
    }

    /// Makes a change, and wakes every decision that has read what it touches.
    fn change_world(&mut self, change: impl FnOnce(&mut World, &mut Stale)) {
        let mut stale = Stale::default();
        change(&mut self.world, &mut stale);
        for key in stale.changed.iter().chain(&stale.grown) {
            self.plan_reads.defer(*key);
            self.report_reads.defer(*key);
        }
        stale.resources.into_iter().for_each(|id| self.queue_report(id));
        self.to_resolve.extend(stale.balancers);
        stale.grown.iter().for_each(|key| self.admission_reads.defer(*key));
        let readers = stale.changed.iter().flat_map(|key| self.admission_reads.readers_of(*key)).cloned();
        readers.chain(stale.owners).collect::<BTreeSet<_>>().into_iter().for_each(|owner| self.wake(owner));
    }

    fn wake(&mut self, owner: Owner) {
        self.verdicts.remove(&owner);
        if !self.world.has_trace_of(&owner) {
            self.to_admit.remove(&owner);
            self.admission_reads.set(&owner, BTreeSet::new());
        } else if !self.running.contains(&owner) {
            self.to_admit.push(owner);
        }
    }

    fn wake_deferred(&mut self) {
        self.admission_reads.take_deferred().into_iter().for_each(|owner| self.wake(owner));
    }

    /// Admits one owner, and remembers the verdict with what it was made from.
    fn admit(&mut self, owner: &Owner) -> Job {
        let view = View::new(&self.world);
        let admission = admit(&view, owner);
        // Most of a cluster's Services ask for no balancer, and only their own edits can change that.
        if admission.judgement.is_some() || may_have_balancer(&view, owner) {
            self.admission_reads.set(owner, view.into_reads());
            self.verdicts.insert(owner.clone(), admission.judgement);
        } else {
            self.admission_reads.set(owner, BTreeSet::new());
        }
        self.admissions += 1;
        admission.job
    }

    /// What admission makes of an owner as things stand, or `None` if its object is not Loadline's to serve. It is
    /// admitted again only if something that it depends on has changed.
    pub fn verdict(&mut self, owner: &Owner) -> Option<&Judgement> {
        self.wake_deferred();
        if !self.verdicts.contains_key(owner) && may_have_balancer(&View::new(&self.world), owner) {
            self.admit(owner);
        }
        self.verdicts.get(owner)?.as_ref()
    }

    /// How many admissions this planner has run for its jobs and verdicts.
    pub fn admissions(&self) -> u64 {
        self.admissions
    }

    /// The next owner's writes. That owner gets no other job until [`finish`](Self::finish), and nobody else gets the
    /// addresses that the job claims.
    pub fn next_job(&mut self) -> Option<Job> {
        loop {
            if self.to_admit.is_empty() {
                self.wake_deferred();
            }
            let owner = self.to_admit.pop(&View::new(&self.world))?;
            let job = self.admit(&owner);
            if !job.writes.is_empty() {
                self.running.insert(owner);
                self.change_world(|world, stale| world.start_job(&job, stale));
                return Some(job);
            }
        }
    }

    /// Ends a job, done or failed. Its owner is admitted again, so a failed job comes back.
    pub fn finish(&mut self, service: &ObjectRef) {
        let owner = Owner::of(service);
        self.running.remove(&owner);
        self.change_world(|world, stale| world.finish_job(owner.id(), stale));
        self.wake(owner);
    }

    /// Runs every job against the planner's own inputs, for a caller that has no other copy of them to keep.
    pub fn settle(&mut self) -> Settled {
        let mut settled = Settled::default();
        while let Some(job) = self.next_job() {
            for write in job.writes {
                settled.wrote_ledger |= !matches!(write, Write::Finalizers(_) | Write::Status(_));
                if let Write::Keep(name, _) = &write {
                    settled.vault_before.entry(name.clone()).or_insert_with(|| self.inputs().vault.get(name).cloned());
                }
                let service = self.inputs().services.get(&job.service);
                self.apply(effect(&job.service, service, write));
            }
            self.finish(&job.service);
            settled.events.extend(job.events.into_iter().map(|event| (job.service.clone(), event)));
        }
        settled
    }

    /// The specs that may have changed since the last call.
    pub fn spec_changes(&mut self) -> SpecChanges {
        let mut stale = self.plan_reads.take_deferred();
        stale.append(&mut self.to_resolve);
        let resolve_one = |id: BalancerId| {
            let view = View::new(&self.world);
            let spec = resolve(&view, &id);
            // Only a change of its own record can give a plan to a balancer that has none.
            self.plan_reads.set(&id, if spec.is_some() { view.into_reads() } else { BTreeSet::new() });
            (id, spec)
        };
        stale.into_iter().map(resolve_one).collect()
    }
}

fn may_have_balancer(view: &View<'_>, owner: &Owner) -> bool {
    view.service(&owner.stored_name()).is_some_and(|service| service.is_load_balancer)
        || view.record(&owner.id()).is_some()
}

/// What a write, made for the Service `name`, does to the inputs.
pub fn effect(name: &ObjectRef, service: Option<&Service>, write: Write) -> Change {
    let edited = |edit: &dyn Fn(&mut Service)| {
        let mut service = service.cloned().map(Box::new);
        service.as_deref_mut().map(edit);
        Change::Service(name.clone(), service.filter(|service| !service.deleting || !service.finalizers.is_empty()))
    };
    match write {
        Write::Finalizers(finalizers) => edited(&|service| service.finalizers.clone_from(&finalizers)),
        Write::Status(status) => edited(&|service| service.status.clone_from(&status)),
        Write::Claim(ip) => Change::Claim(ip, Some(BalancerId::of(name))),
        Write::Release(ip) => Change::Claim(ip, None),
        Write::Keep(name, kept) => Change::Kept(name, kept),
        Write::Record(record) => Change::Record(BalancerId::of(name), Some(record)),
        Write::Generate(made, generated) => {
            let marked =
                generated.map(|(mark, _)| Box::new(Service { mark: Some(Box::new(mark)), ..Service::default() }));
            Change::Service(ObjectRef::new(&name.namespace, made), marked)
        }
        Write::DeleteRecord => Change::Record(BalancerId::of(name), None),
    }
}
