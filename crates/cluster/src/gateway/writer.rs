//! Makes the writes for one object's report. Each is conditional on the version that it was decided from.

use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use kube::api::{DeleteParams, DynamicObject, Patch, PatchParams, Preconditions};
use kube::{Api, Client};
use loadline_model::{Diagnostic, Event, FAILURE_REASON, Report, printable};
use loadline_objects::ObjectId;
use loadline_objects::kinds::gateway::{StatusUpdate, experimental_fields};
use serde_json::{Value, json};
use tokio::sync::mpsc::Sender;

use super::complaints::{self, Complaint};
use super::ingress_status::Contest;
use super::schedule::{Outcome, Task};
use crate::api::api_at;
use crate::seen::{Revision, Seen};
use crate::writer::post;
use crate::{FIELD_MANAGER, Message, RequestError, events, request};

/// The most Events for one write. The conditions and `loadline status` have the rest.
const MAX_EVENTS: usize = 3;

pub(super) enum Work {
    Status {
        update: StatusUpdate,
        version: u128,
        report: Option<Arc<Report>>,
        contest: Option<Contest>,
    },
    Complaints(Vec<Complaint>),
    /// The steps are taken in order, and the first failure ends them.
    Steps(Vec<Step>),
}

#[derive(Debug)]
pub(super) enum Step {
    Create(ObjectId, Value),
    /// This is a JSON merge patch, with the version that it applies to.
    Patch(ObjectId, Value),
    Delete(ObjectId, Revision),
    /// The rest can't be done, and the text says why.
    Fail(String),
}

pub(super) struct TaskWriter {
    pub client: Client,
    pub machine: String,
    pub messages: Sender<Message>,
    /// The object that the task is for, with its `apiVersion` and, if it exists, its UID.
    pub id: ObjectId,
    pub api_version: &'static str,
    pub uid: Option<String>,
    /// A failure is reported only when it is not this one again.
    pub last_failure: Option<String>,
}

/// The time, as precise as the API server stores it.
pub(super) fn now() -> String {
    format!("{:.0}", Timestamp::now())
}

pub(super) async fn patch_status(
    api: &Api<DynamicObject>,
    name: &str,
    version: u128,
    update: &StatusUpdate,
) -> Result<DynamicObject, RequestError> {
    let body = json!({"metadata": {"resourceVersion": version.to_string()}, "status": update.patch});
    request(api.patch_status(name, &patch_params(), &Patch::Merge(body))).await
}

fn patch_params() -> PatchParams {
    PatchParams { field_manager: Some(FIELD_MANAGER.into()), ..PatchParams::default() }
}

impl TaskWriter {
    pub async fn run(self, task: Task, work: Work) {
        let written = match work {
            Work::Status { update, version, report, contest } => {
                match self.write_status(&update, version, report).await {
                    Ok(version) => Ok(self.written(version, contest).await),
                    Err(error) => Err(error),
                }
            }
            Work::Complaints(complaints) => Ok(self.complain(complaints).await),
            Work::Steps(steps) => self.take_steps(steps).await.map(|()| Outcome::Written(None)),
        };
        let outcome = match written {
            Ok(outcome) => outcome,
            Err(error) if matches!(error.code(), Some(404 | 409)) => Outcome::Conflict,
            Err(error) => self.fail(&task, &error).await,
        };
        self.tell(Message::TaskEnded(task, outcome)).await;
    }

    async fn fail(&self, task: &Task, error: &RequestError) -> Outcome {
        let action = match task {
            Task::Status(_) => "write the status of",
            Task::Infrastructure(_) => "keep the Service for",
            Task::Complaints(_) => "publish Events about",
            Task::Class => "create",
        };
        let failure = printable(&format!("cannot {action} {}: {error}", self.id));
        if self.last_failure.as_ref() != Some(&failure) {
            self.publish(Event::warning(FAILURE_REASON, &failure)).await;
        }
        Outcome::Failed(failure)
    }

    /// Returns the object's version after the write.
    async fn write_status(
        &self,
        update: &StatusUpdate,
        version: u128,
        report: Option<Arc<Report>>,
    ) -> Result<u128, RequestError> {
        let object = patch_status(&self.api(&self.id), &self.id.name, version, update).await?;
        let report = report.filter(|_| update.changes_conditions);
        let events = report.map(|report| self.events(&report, update, &object)).unwrap_or_default();
        let seen = Seen::decoded(object, self.id.kind);
        let written = seen.revision.version;
        self.tell(Message::Wrote(seen)).await;
        for event in events.into_iter().filter(|_| written != version) {
            self.publish(event).await;
        }
        Ok(written)
    }

    fn events(&self, report: &Report, update: &StatusUpdate, object: &DynamicObject) -> Vec<Event> {
        let experimental = experimental_fields(self.id.kind, &object.data);
        let omitted = (update.omitted > 0).then(|| {
            let message = format!("the status is full, so {} of Loadline's entries are left out", update.omitted);
            Diagnostic::warning("status_full", "status", message)
        });
        let all = experimental.iter().chain(&omitted).chain(&report.diagnostics);
        complaints::events(all).into_iter().take(MAX_EVENTS).collect()
    }

    async fn written(&self, version: u128, contest: Option<Contest>) -> Outcome {
        let Some(Contest { message, is_new }) = contest else { return Outcome::Written(Some(version)) };
        if is_new {
            self.publish(Event::warning(FAILURE_REASON, &message)).await;
        }
        Outcome::Contested(version, message)
    }

    async fn complain(&self, complaints: Vec<Complaint>) -> Outcome {
        for Complaint { event, key, is_change } in complaints {
            let object = (&self.id, self.uid.as_deref().unwrap_or_default());
            match events::create(&self.client, object, &self.machine, event.clone(), Some(key)).await {
                Err(error) if error.code() == Some(409) && is_change => self.publish(event).await,
                _ => self.log(&event),
            }
        }
        Outcome::Written(None)
    }

    async fn take_steps(&self, steps: Vec<Step>) -> Result<(), RequestError> {
        for step in steps {
            self.tell(self.take_step(step).await?).await;
        }
        Ok(())
    }

    async fn take_step(&self, step: Step) -> Result<Message, RequestError> {
        let wrote = |object, id: &ObjectId| Message::Wrote(Seen::decoded(object, id.kind));
        match step {
            Step::Create(id, mut body) => {
                (body["apiVersion"], body["kind"]) = (self.version_of(&id).into(), id.kind.name().into());
                body["metadata"]["name"] = id.name.as_str().into();
                let object = serde_json::from_value(body).map_err(kube::Error::SerdeError)?;
                Ok(wrote(request(self.api(&id).create(&post(), &object)).await?, &id))
            }
            Step::Patch(id, body) => {
                Ok(wrote(request(self.api(&id).patch(&id.name, &patch_params(), &Patch::Merge(body))).await?, &id))
            }
            Step::Delete(id, Revision { uid, version, .. }) => {
                let unchanged = Preconditions { uid: Some(uid.clone()), resource_version: Some(version.to_string()) };
                let params = DeleteParams { preconditions: Some(unchanged), ..DeleteParams::default() };
                request(self.api(&id).delete_opt(&id.name, &params)).await?;
                Ok(Message::FoundGone(id, uid))
            }
            Step::Fail(why) => Err(RequestError::Refused(why)),
        }
    }

    fn version_of(&self, id: &ObjectId) -> &'static str {
        if id.kind == self.id.kind { self.api_version } else { id.kind.api_version() }
    }

    fn api(&self, id: &ObjectId) -> Api<DynamicObject> {
        api_at(&self.client, id.kind, self.version_of(id), &id.namespace)
    }

    fn log(&self, event: &Event) {
        tracing::warn!(object = %self.id, reason = event.reason, "{}", event.message);
    }

    async fn publish(&self, event: Event) {
        self.log(&event);
        if let Some(uid) = &self.uid {
            events::publish(&self.client, &self.id, uid, &self.machine, event).await;
        }
    }

    async fn tell(&self, message: Message) {
        let _ = self.messages.send(message).await;
    }
}
