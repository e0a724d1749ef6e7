//! List, then watch, for one kind. A watch that breaks goes on from its version, so only an expired one costs a list.

use std::time::Duration;

use futures_util::TryStreamExt;
use kube::Api;
use kube::api::{DynamicObject, ListParams, WatchEvent, WatchParams};
use loadline_objects::{Kind, Presence};
use tokio::sync::mpsc::Sender;
use tokio::sync::watch::Receiver;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::backoff::{Backoff, jittered};
use super::seen::{Seen, version_number};
use super::{Message, RequestError, request};

/// The server ends each watch after five to ten minutes, as it does client-go's.
pub(super) const MIN_WATCH: Duration = Duration::from_secs(300);
/// The server sends a bookmark each minute. This notices a silence that the connection's pings don't.
pub(super) const MAX_SILENCE: Duration = Duration::from_secs(90);
/// A watch that lasts this long ends a series of failures.
pub(super) const HEALTHY_WATCH: Duration = Duration::from_secs(10);
/// A server refuses an expired version at once, but in the body of its answer.
const REFUSED_WITHIN: Duration = Duration::from_millis(500);
const PAGE: u32 = 500;
/// A ConfigMap or an Opaque Secret may hold a megabyte, and a whole page is in memory at once.
const SMALL_PAGE: u32 = 50;
const DEFINITION_POLL: Duration = Duration::from_secs(5);

pub(super) struct Watcher {
    pub api: Api<DynamicObject>,
    pub kind: Kind,
    /// The label and field selectors.
    pub selection: ListParams,
    pub messages: Sender<Message>,
    pub read: fn(DynamicObject, Kind) -> Seen,
    /// Signals that etcd was restored from a backup. Versions then mean nothing, and the server doesn't say so.
    /// With `None`, the watcher lists again after each failure.
    pub restores: Option<Receiver<()>>,
}

impl Watcher {
    pub async fn run(self) {
        self.run_from(None, false).await;
    }

    /// Goes on from a list of this version, and ends when the kind is gone or forbidden.
    pub async fn run_while_served(self, version: String) {
        self.run_from(Some(version), true).await;
    }

    async fn run_from(mut self, mut version: Option<String>, may_end: bool) {
        let (mut backoff, mut restores) = (Backoff::default(), self.restores.take());
        while !self.messages.is_closed() {
            let began = Instant::now();
            let outcome = tokio::select! {
                biased;
                Some(()) = async { restores.as_mut()?.changed().await.ok() } => {
                    version = None;
                    Ok(())
                }
                outcome = self.follow(&mut version) => outcome,
            };
            if began.elapsed() >= HEALTHY_WATCH && version.is_some() {
                backoff = Backoff::default();
            }
            match outcome {
                Ok(()) if began.elapsed() >= HEALTHY_WATCH && version.is_some() => continue,
                Ok(()) => {}
                Err(error) if may_end && error.code() == Some(404) => return,
                Err(error) if may_end && error.is_forbidden() => return self.report(&error).await,
                Err(error) if error.is_forbidden() && self.kind.watch().is_for_ingresses => {
                    self.send(Message::IngressesRefused(self.kind, error.to_string())).await;
                }
                Err(error) if error.code() == Some(404) && self.is_optional() => {
                    version = None;
                    self.send(Message::Listed(self.kind, 0, Vec::new())).await;
                    sleep(jittered(DEFINITION_POLL)).await;
                    continue;
                }
                Err(error) => {
                    version.take_if(|_| restores.is_none() || !error.is_resumable());
                    self.report(&error).await;
                }
            }
            sleep(backoff.next_pause()).await;
        }
    }

    fn is_optional(&self) -> bool {
        self.kind.watch().presence == Presence::Optional
    }

    async fn report(&self, error: &RequestError) {
        let advice = match error.code() {
            Some(410) => return tracing::debug!("{} is listed anew, since its version has expired", self.kind),
            Some(404) if self.kind.watch().presence == Presence::Required => {
                "; install the definitions with `loadline crds | kubectl apply -f -`"
            }
            Some(401) => "; its credentials have expired or were revoked, so replace them",
            _ => "",
        };
        self.send(Message::Failed(self.kind, format!("{error}{advice}"))).await;
    }

    async fn follow(&self, version: &mut Option<String>) -> Result<(), RequestError> {
        let version = match version {
            Some(version) => version,
            None => {
                let (listed, objects) = self.list().await?;
                self.send(Message::Listed(self.kind, version_number(Some(&listed)), objects)).await;
                version.insert(listed)
            }
        };
        self.watch(version).await
    }

    /// Returns the list's version, and its objects.
    pub async fn list(&self) -> Result<(String, Vec<Seen>), RequestError> {
        let may_be_large = matches!(self.kind, Kind::ConfigMap | Kind::OpaqueSecret);
        let mut params = self.selection.clone().limit(if may_be_large { SMALL_PAGE } else { PAGE });
        let mut objects: Vec<Seen> = Vec::new();
        loop {
            let page = request(self.api.list(&params)).await?;
            objects.extend(page.items.into_iter().map(|object| (self.read)(object, self.kind)));
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok((page.metadata.resource_version.unwrap_or_default(), objects));
            }
        }
    }

    async fn watch(&self, version: &mut String) -> Result<(), RequestError> {
        let params = WatchParams {
            label_selector: self.selection.label_selector.clone(),
            field_selector: self.selection.field_selector.clone(),
            ..WatchParams::default().timeout(jittered(MIN_WATCH).as_secs() as u32)
        };
        let mut events = std::pin::pin!(request(self.api.watch(&params, version)).await?);
        let mut accepted_at = Some(Instant::now() + REFUSED_WITHIN);
        loop {
            let next = tokio::select! {
                biased;
                // By now the events that were missed have come too.
                () = sleep_until(accepted_at.unwrap_or_else(Instant::now)), if accepted_at.is_some() => {
                    accepted_at = None;
                    self.send(Message::Watching(self.kind)).await;
                    continue;
                }
                next = timeout(MAX_SILENCE, events.try_next()) => next,
            };
            let Some(event) = next.unwrap_or(Ok(None))? else { return Ok(()) };
            let (object, message): (_, fn(Seen) -> Message) = match event {
                WatchEvent::Added(object) | WatchEvent::Modified(object) => (object, Message::Changed),
                WatchEvent::Deleted(object) => (object, Message::Deleted),
                WatchEvent::Bookmark(bookmark) => {
                    *version = bookmark.metadata.resource_version;
                    continue;
                }
                WatchEvent::Error(status) => return Err(kube::Error::Api(status).into()),
            };
            *version = object.metadata.resource_version.clone().unwrap_or_default();
            self.send(message((self.read)(object, self.kind))).await;
        }
    }

    async fn send(&self, message: Message) {
        let _ = self.messages.send(message).await;
    }
}
