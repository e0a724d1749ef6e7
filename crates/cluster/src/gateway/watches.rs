//! Starts and stops the watches of Gateway API as its definitions come and go. All kinds are listed before any is
//! delivered, so the planner never has a route without its grants and policies.

use std::collections::BTreeMap;
use std::time::Duration;

use kube::Client;
use loadline_objects::Kind;
use tokio::sync::mpsc::Sender;
use tokio::sync::watch::Receiver;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::discovery::{Served, discover, is_complete};
use crate::api::{api_at, selection};
use crate::backoff::{Backoff, jittered};
use crate::seen::{Seen, version_number};
use crate::watch::{HEALTHY_WATCH, Watcher};
use crate::{Message, RequestError};

/// How often a cluster without Gateway API is asked for it.
const ABSENT_POLL: Duration = Duration::from_secs(2);
/// How often a cluster with a part of it is asked for the rest. That takes a request for each version.
const PARTIAL_POLL: Duration = Duration::from_secs(5);
/// Definitions are installed one by one, so they count once they have stayed the same for this long.
const SETTLE_TIME: Duration = Duration::from_secs(1);

/// Every object, with the version of each kind's list.
#[derive(Default)]
pub(crate) struct Lists {
    pub(super) served: Served,
    pub(super) objects: BTreeMap<Kind, (u128, Vec<Seen>)>,
}

pub(super) struct Watches {
    pub client: Client,
    pub kinds: Vec<Kind>,
    pub messages: Sender<Message>,
    pub restores: Receiver<()>,
}

impl Watches {
    pub async fn run(mut self) {
        let (mut watchers, mut backoff) = (JoinSet::new(), Backoff::default());
        let mut discovered = discover(&self.client).await;
        while !self.messages.is_closed() {
            watchers.shutdown().await;
            let began = Instant::now();
            let outcome = match discovered {
                Ok(served) => self.follow(served, &mut watchers).await,
                Err(error) => Err((Kind::Gateway, error)),
            };
            match outcome {
                Ok(()) if began.elapsed() >= HEALTHY_WATCH => backoff = Backoff::default(),
                Ok(()) => {}
                Err((_, error)) if error.is_forbidden() => self.send(Message::GatewaysRefused(error.to_string())).await,
                Err((kind, error)) => self.send(Message::Failed(kind, error.to_string())).await,
            }
            sleep(backoff.next_pause()).await;
            discovered = self.settled().await;
        }
    }

    /// Lists and watches the kinds, until one of them goes or another comes.
    async fn follow(&mut self, served: Served, watchers: &mut JoinSet<()>) -> Result<(), (Kind, RequestError)> {
        self.restores.mark_unchanged();
        let (mut objects, mut listed) = (BTreeMap::new(), Vec::new());
        for watcher in self.watchers(&served) {
            let (version, seen) = watcher.list().await.map_err(|error| (watcher.kind, error))?;
            objects.insert(watcher.kind, (version_number(Some(&version)), seen));
            listed.push((watcher, version));
        }
        self.send(Message::GatewaysListed(Lists { served: served.clone(), objects })).await;
        for (watcher, version) in listed {
            watchers.spawn(watcher.run_while_served(version));
        }
        tokio::select! {
            Some(_) = watchers.join_next() => {}
            () = self.additions(&served) => {}
        }
        Ok(())
    }

    fn watchers(&self, served: &Served) -> Vec<Watcher> {
        let watcher = |kind: &Kind| {
            let is_needed = kind.resource().is_none() && !served.is_empty();
            let version = served.get(kind).copied().or(is_needed.then(|| kind.api_version()))?;
            Some(Watcher {
                api: api_at(&self.client, *kind, version, ""),
                kind: *kind,
                selection: selection(kind.watch()),
                messages: self.messages.clone(),
                read: Seen::decoded,
                restores: Some(self.restores.clone()),
            })
        };
        self.kinds.iter().filter_map(watcher).collect()
    }

    /// Returns when the cluster serves a further kind or version. Only its watch can tell that a kind has gone.
    async fn additions(&self, served: &Served) {
        while !is_complete(served) {
            sleep(jittered(if served.is_empty() { ABSENT_POLL } else { PARTIAL_POLL })).await;
            // The other watches report an API server that is away.
            let found = discover(&self.client).await.unwrap_or_default();
            if found.iter().any(|(kind, version)| served.get(kind) != Some(version)) {
                return;
            }
        }
        std::future::pending().await
    }

    async fn settled(&self) -> Result<Served, RequestError> {
        let mut former = discover(&self.client).await?;
        loop {
            sleep(SETTLE_TIME).await;
            let served = discover(&self.client).await?;
            if served == former {
                return Ok(served);
            }
            former = served;
        }
    }

    async fn send(&self, message: Message) {
        let _ = self.messages.send(message).await;
    }
}
