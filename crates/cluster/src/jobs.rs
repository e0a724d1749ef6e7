//! Starting the leader's writes, which then run beside the watchers.

use std::time::Duration;

use loadline_model::{BalancerId, Event, FAILURE_REASON, Job, ObjectRef, Owner, Service, Write, hash_bytes};
use loadline_objects::kinds::ledger::claim_name;
use loadline_objects::{Kind, ObjectId};
use tokio::time::sleep;

use super::pacing::Attempt;
use super::writer::{Writer, mark_secret};
use super::{Cluster, MAX_JOBS_AT_ONCE, Message, RequestError, events};

impl Cluster {
    /// Starts a job that was made from `service`. A later [`Batch`](crate::Batch) reports its end.
    pub fn start_job(&mut self, Job { service: name, writes, mut events }: Job, service: Option<&Service>) {
        let owner = Owner::of(&name);
        let id = self.mirror.object_of(&owner);
        let revision = |id: ObjectId| self.mirror.get(&id).map(|known| known.revision.clone());
        let record = self.mirror.get(&ObjectId::new(Kind::Balancer, "", owner.id().0));
        let claim = |write: &Write| match write {
            Write::Release(ip) => Some((*ip, revision(ObjectId::new(Kind::AddressClaim, "", claim_name(*ip)))?)),
            _ => None,
        };
        let mut writer = Writer {
            client: self.roster.client.clone(),
            machine: self.machine.clone(),
            messages: self.sender.clone(),
            vault: self.vault(),
            object: revision(id.clone()),
            id,
            status: service.map(|service| service.status.clone()).unwrap_or_default(),
            record: record.map(|known| known.revision.clone()),
            claims: writes.iter().filter_map(claim).collect(),
            owner,
        };
        let publishes = writes.iter().find_map(|write| match write {
            Write::Status(status) if status.ingress != writer.status.ingress => Some(status.ingress.clone()),
            _ => None,
        });
        if publishes.as_ref().is_some_and(|ingress| self.pacing.is_contested(&name, ingress)) {
            let rival = writer
                .object
                .as_ref()
                .and_then(|object| object.status_writer.as_deref())
                .unwrap_or("another controller");
            let message = format!(
                "{rival} keeps overwriting this Service's addresses; set spec.loadBalancerClass to choose one of us"
            );
            events = vec![Event::warning(FAILURE_REASON, loadline_model::printable(&message))];
        }
        // A record that can't be read is never replaced. Its Service can still be deleted.
        let is_wanted = service.is_some_and(|service| service.is_load_balancer && !service.deleting);
        let refusal = record.and_then(|known| known.fault.as_ref()).filter(|_| is_wanted).map(|fault| {
            RequestError::Refused(format!(
                "the Balancer {} can't be read ({fault}); mend or delete it",
                BalancerId::of(&name)
            ))
        });
        let attempt = Box::new(Attempt { name, service: service.cloned(), publishes });
        self.jobs += 1;
        self.tasks.spawn(async move {
            let result = match refusal {
                Some(refusal) => Err(refusal),
                None => writer.write_all(writes).await,
            };
            match &result {
                Ok(()) => {}
                Err(error) if matches!(error.code(), Some(404 | 409)) => events.clear(),
                Err(error) => {
                    events = vec![Event::warning(FAILURE_REASON, loadline_model::printable(&error.to_string()))]
                }
            }
            for event in events {
                writer.publish(event).await;
            }
            writer.tell(Message::JobEnded(attempt, result.is_ok())).await;
        });
    }

    /// Puts an Event on a Service, or with `None` on this machine's Node. Any machine may call this, not only the
    /// leader.
    pub fn publish(&mut self, service: Option<&ObjectRef>, event: Event) {
        let object = service.map_or_else(|| self.node(), |name| self.mirror.object_of(&Owner::of(name)));
        let Some(uid) = self.mirror.get(&object).map(|known| known.revision.uid.clone()) else { return };
        let (client, machine) = (self.roster.client.clone(), self.machine.clone());
        self.tasks.spawn(async move { events::publish(&client, &object, &uid, &machine, event).await });
    }

    /// Puts an Event on an owner's object. With a `topic`, it is left out if the API server still has one of that
    /// topic, as it may from an earlier leader.
    pub fn publish_on(&mut self, owner: &Owner, event: Event, topic: Option<&str>) {
        let object = self.mirror.object_of(owner);
        let Some(uid) = self.mirror.get(&object).map(|known| known.revision.uid.clone()) else { return };
        let (client, machine) = (self.roster.client.clone(), self.machine.clone());
        let key = topic.map(|topic| hash_bytes(format!("{uid} {topic}").as_bytes()));
        self.tasks.spawn(async move { drop(events::create(&client, (&object, &uid), &machine, event, key).await) });
    }

    /// Adds or removes a Secret's finalizer. A second call does nothing while the first is under way.
    pub fn mark_secret(&mut self, name: ObjectRef, is_used: bool) {
        if self.marking.len() >= MAX_JOBS_AT_ONCE || !self.marking.insert(name.clone()) {
            return;
        }
        let (client, sender) = (self.roster.client.clone(), self.sender.clone());
        self.tasks.spawn(async move {
            if let Some(error) =
                mark_secret(&client, &name, is_used).await.err().filter(|error| error.code() != Some(404))
            {
                tracing::warn!(secret = %name, "cannot change a Secret's finalizers: {error}");
                sleep(Duration::from_secs(10)).await;
            }
            // Give the watch time to deliver the change.
            sleep(Duration::from_millis(200)).await;
            let _ = sender.send(Message::Marked(name)).await;
        });
    }
}
