//! Keeps the cluster in step with the planner's reports. An object is compared with its report whenever either has
//! changed, and written only if the two differ.

use std::collections::BTreeMap;
use std::sync::Arc;

use loadline_model::{Report, ResourceId, ResourceKind};
use loadline_objects::kinds::gateway::status_update;
use loadline_objects::{Kind, ObjectId};
use tokio::time::Instant;

use super::class::{self, DefaultClass};
use super::complaints::Complaints;
use super::detail::Observed;
use super::schedule::{Outcome, Schedule, Task};
use super::writer::{TaskWriter, Work, now};
use super::{infrastructure, ingress_status};
use crate::Cluster;
use crate::seen::{Revision, Seen};

/// How many failing writes `status` lists. A thousand routes usually fail for one reason.
const MAX_PROBLEMS: usize = 3;

#[derive(Default)]
pub(crate) struct Reports {
    /// The latest report of each object. A `None` stays only until the object has gone.
    latest: BTreeMap<ResourceId, Option<Arc<Report>>>,
    schedule: Schedule,
    complaints: Complaints,
    /// Every object has been queued since this machine began to lead, and since the last list.
    is_following: bool,
    pub(super) class: DefaultClass,
}

impl Reports {
    /// Has every object compared again before the next write.
    pub fn review_all(&mut self) {
        self.is_following = false;
    }

    /// Drops the queue and the pauses, when this machine begins or ceases to lead.
    pub fn start_over(&mut self) {
        self.is_following = false;
        self.schedule.clear();
    }

    /// Notes that an object has changed or gone.
    pub fn note(&mut self, seen: &Seen) {
        let Some(detail) = &seen.revision.detail else { return };
        self.class.note(&seen.id);
        let gateway = detail.made().map(|made| ResourceId::new(ResourceKind::Gateway, made.gateway.clone()));
        if let Some(id) = gateway.or_else(|| seen.id.resource()).filter(|_| self.is_following) {
            tasks(&id).for_each(|task| self.schedule.push(task));
        }
    }

    pub fn ended(&mut self, task: Task, outcome: Outcome) {
        self.schedule.ended(task, outcome, Instant::now());
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.schedule.deadline()
    }

    pub fn resume(&mut self) {
        self.schedule.resume(Instant::now());
    }

    pub fn problems(&self) -> impl Iterator<Item = String> {
        self.schedule.failures().take(MAX_PROBLEMS).cloned()
    }

    fn replace(&mut self, id: ResourceId, report: Option<Report>) {
        if self.latest.get(&id).map(Option::as_deref) == Some(report.as_ref()) {
            return;
        }
        for task in tasks(&id) {
            self.schedule.forget(&task);
            self.schedule.push(task);
        }
        self.latest.insert(id, report.map(Arc::new));
    }

    fn forget(&mut self, id: &ResourceId) {
        tasks(id).for_each(|task| self.schedule.forget(&task));
        self.complaints.forget(id);
        if self.latest.get(id).is_some_and(Option::is_none) {
            self.latest.remove(id);
        }
    }
}

/// A Gateway's Service comes first, so that it is usually there when the status says that the Gateway is ready.
fn tasks(id: &ResourceId) -> impl Iterator<Item = Task> {
    let infrastructure = (id.kind == ResourceKind::Gateway).then(|| Task::Infrastructure(id.clone()));
    let has_no_conditions = matches!(id.kind, ResourceKind::Ingress | ResourceKind::IngressClass);
    let complaints = has_no_conditions.then(|| Task::Complaints(id.clone()));
    infrastructure.into_iter().chain([Task::Status(id.clone())]).chain(complaints)
}

impl Cluster {
    /// Takes the reports that have changed, and starts the writes that are due. Call this after each batch while
    /// [`can_write`](Self::can_write) holds. `has_report` is asked before anything is removed from an object that
    /// `changes` has never named.
    pub fn write_reports(
        &mut self,
        changes: Vec<(ResourceId, Option<Report>)>,
        has_report: impl Fn(&ResourceId) -> bool,
    ) {
        changes.into_iter().for_each(|(id, report)| self.reports.replace(id, report));
        if !std::mem::replace(&mut self.reports.is_following, true) {
            self.queue_everything();
        }
        while let Some(task) = self.reports.schedule.pop() {
            let work = match &task {
                Task::Status(id) | Task::Infrastructure(id) | Task::Complaints(id) => {
                    self.work_for(&task, id).filter(|_| self.reports.latest.contains_key(id) || !has_report(id))
                }
                Task::Class => self.class_work(),
            };
            match work {
                Some(work) => self.start(task, work),
                None => self.reports.schedule.settled(&task),
            }
        }
    }

    fn queue_everything(&mut self) {
        let stored = self.gateways.served.keys().chain(&[Kind::Ingress]).flat_map(|kind| self.mirror.of_kind(*kind));
        let ids: Vec<_> =
            stored.filter_map(|(id, _)| id.resource()).chain(self.reports.latest.keys().cloned()).collect();
        self.reports.schedule.push(Task::Class);
        ids.iter().flat_map(tasks).for_each(|task| self.reports.schedule.push(task));
    }

    fn work_for(&mut self, task: &Task, id: &ResourceId) -> Option<Work> {
        let object = ObjectId::from(id);
        let Some(known) = self.mirror.get(&object) else {
            self.reports.forget(id);
            return None;
        };
        let observed = known.revision.detail.as_ref()?.observed().filter(|_| known.fault.is_none())?;
        let report = self.reports.latest.get(id).and_then(Option::as_ref);
        if report.is_some_and(|report| report.generation != observed.generation) {
            return None;
        }
        match task {
            Task::Status(_) => self.status_work(task, id, &known.revision, observed, report),
            _ if observed.is_deleting => None,
            Task::Complaints(_) => {
                let news = self.reports.complaints.news(id, &known.revision.uid, &report?.diagnostics);
                (!news.is_empty()).then_some(Work::Complaints(news))
            }
            _ => {
                let gateway = infrastructure::Gateway {
                    name: &id.name,
                    uid: &known.revision.uid,
                    api_version: self.gateways.served.get(&Kind::Gateway)?,
                    class: observed.class.as_deref()?,
                };
                gateway.work(report.map(Arc::as_ref), &self.mirror)
            }
        }
    }

    fn status_work(
        &self,
        task: &Task,
        id: &ResourceId,
        revision: &Revision,
        observed: &Observed,
        report: Option<&Arc<Report>>,
    ) -> Option<Work> {
        let history = self.reports.schedule.history(task);
        if history.and_then(|history| history.written_version) == Some(revision.version) {
            return None;
        }
        let (update, contest) = match id.kind {
            ResourceKind::Ingress => (
                ingress_status::update(observed, report.map(Arc::as_ref), &self.ingresses)?,
                ingress_status::contest(id, observed, history.map_or(0, |history| history.total_writes)),
            ),
            kind => (status_update(kind, &observed.status(), report.map(Arc::as_ref), &now())?, None),
        };
        Some(Work::Status { update, version: revision.version, report: report.cloned(), contest })
    }

    fn start(&mut self, task: Task, work: Work) {
        let id = match &task {
            Task::Status(id) | Task::Infrastructure(id) | Task::Complaints(id) => id.into(),
            Task::Class => class::id(),
        };
        let writer = TaskWriter {
            client: self.roster.client.clone(),
            machine: self.machine.clone(),
            messages: self.sender.clone(),
            api_version: self.gateways.served.get(&id.kind).copied().unwrap_or(id.kind.api_version()),
            uid: self.mirror.get(&id).map(|known| known.revision.uid.clone()),
            last_failure: self.reports.schedule.history(&task).and_then(|history| history.failure.clone()),
            id,
        };
        self.reports.schedule.started(task.clone());
        self.tasks.spawn(writer.run(task, work));
    }
}
