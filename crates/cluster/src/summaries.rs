//! The status of Balancers and AddressPools. Nothing is decided from it: it only fills the columns of `kubectl get`.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use kube::Client;
use kube::api::{Patch, PatchParams};
use loadline_objects::{Kind, ObjectId};
use serde_json::{Value, json};
use tokio::sync::mpsc::Sender;
use tokio::time::Instant;

use crate::api::api_in;
use crate::pacing::doubling;
use crate::seen::Seen;
use crate::{Cluster, FIELD_MANAGER, Message, RequestError, request};

const MAX_BATCH: usize = 500;
const MAX_AT_ONCE: usize = 8;
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const MAX_PAUSE: Duration = Duration::from_secs(60);
/// Fewer failures in a row may only have met objects that were being deleted.
const FAILURES_TO_WARN: u32 = 3;

#[derive(Default)]
pub(super) struct Summaries(BTreeMap<Kind, OfKind>);

#[derive(Default)]
struct OfKind {
    /// Each object's status as JSON, with its keys in order as the API server has them.
    wanted: BTreeMap<ObjectId, String>,
    /// The version of the kind at which every object had its status. Nothing needs comparing until either changes.
    settled_at: Option<u128>,
    is_writing: bool,
    failures: u32,
    paused_until: Option<Instant>,
}

impl Summaries {
    pub fn ended(&mut self, kind: Kind, failure: Option<String>) {
        let state = self.0.entry(kind).or_default();
        (state.is_writing, state.failures) = (false, if failure.is_some() { state.failures + 1 } else { 0 });
        state.paused_until = Some(Instant::now() + doubling(FIRST_PAUSE, state.failures, MAX_PAUSE));
        if let Some(why) = failure.filter(|_| state.failures == FAILURES_TO_WARN) {
            tracing::warn!(
                "cannot write the status of {kind} objects, so `kubectl get` lacks some columns; upgrade the chart, \
                 and apply `loadline crds`: {why}"
            );
        }
    }
}

impl Cluster {
    /// Sets the status that a Balancer or an AddressPool should have. With `None`, it keeps the one that it has.
    pub fn set_summary(&mut self, id: ObjectId, status: Option<Value>) {
        let OfKind { wanted, settled_at, .. } = self.summaries.0.entry(id.kind).or_default();
        *settled_at = None;
        match status {
            Some(mut status) => {
                status.sort_all_objects();
                wanted.insert(id, status.to_string())
            }
            None => wanted.remove(&id),
        };
    }

    /// Starts to write those that differ. Call this about once a second while [`can_write`](Self::can_write) holds.
    pub fn write_summaries(&mut self) {
        for (kind, state) in &mut self.summaries.0 {
            if *kind == Kind::AddressPool {
                state.wanted.retain(|id, _| self.mirror.get(id).is_some());
            }
            let (version, is_paused) = (self.mirror.version(*kind), state.paused_until > Some(Instant::now()));
            if state.is_writing || is_paused || state.settled_at == version {
                continue;
            }
            let differs = |(id, wanted): &(&ObjectId, &String)| {
                let stored = self.mirror.get(id).and_then(|known| known.revision.detail.as_ref()?.summary());
                stored.is_some_and(|stored| stored != *wanted)
            };
            let stale = state.wanted.iter().filter(differs).take(MAX_BATCH);
            let batch: Vec<_> = stale.map(|(id, status)| (id.name.clone(), status.clone())).collect();
            (state.is_writing, state.settled_at) = (!batch.is_empty(), version.filter(|_| batch.is_empty()));
            if state.is_writing {
                self.tasks.spawn(write_batch(self.roster.client.clone(), self.sender.clone(), *kind, batch));
            }
        }
    }
}

/// The first failure ends the batch, since without the right to write the rest would fail alike.
async fn write_batch(client: Client, messages: Sender<Message>, kind: Kind, batch: Vec<(String, String)>) {
    let writes = stream::iter(batch).map(|(name, status)| write(&client, kind, name, status));
    let mut writes = writes.buffer_unordered(MAX_AT_ONCE);
    let failure = loop {
        match writes.next().await {
            Some(Ok(seen)) => drop(messages.send(Message::Wrote(seen)).await),
            Some(Err(error)) => break Some(error.to_string()),
            None => break None,
        }
    };
    let _ = messages.send(Message::SummariesWritten(kind, failure)).await;
}

async fn write(client: &Client, kind: Kind, name: String, status: String) -> Result<Seen, RequestError> {
    let patch = Patch::Merge(json!({"status": status.parse::<Value>().unwrap_or_default()}));
    let params = PatchParams { field_manager: Some(FIELD_MANAGER.into()), ..PatchParams::default() };
    Ok(Seen::decoded(request(api_in(client, kind, "").patch_status(&name, &params, &patch)).await?, kind))
}
