//! A cluster as a source: watchers feed one queue, and the leader's jobs run beside them.
#![forbid(unsafe_code)]

mod api;
mod backoff;
mod compat;
mod events;
mod gates;
mod gateway;
mod generate;
mod ingress;
mod installation;
mod jobs;
mod leader;
mod lingering;
mod mirror;
mod multiplexed;
mod own_pods;
mod pacing;
pub mod platform;
pub mod pods;
mod release;
mod request;
mod roster;
mod seen;
mod summaries;
pub mod survey;
pub mod tenant;
mod uninstall;
mod vault;
mod watch;
pub mod webhook;
mod writer;

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

pub use compat::Update;
pub use events::log_event;
pub use lingering::OwnPod;
use loadline_model::{Change, Input, ObjectRef, PodRef};
use loadline_objects::{Kind, ObjectId, WatchScope};
use mirror::{Effect, Mirror};
use pacing::{Attempt, Pacing};
pub use release::release;
use request::request;
pub use request::{Connection, RequestError};
use roster::Roster;
use seen::{Item, Seen};
use tokio::sync::{mpsc, oneshot};
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{Instant, sleep, sleep_until};
pub use uninstall::{Uninstalled, uninstall, uninstall_keeping_ledger};
pub use vault::Vault;
use watch::Watcher;

const FIELD_MANAGER: &str = "loadline";
const MAX_JOBS_AT_ONCE: usize = 16;
const QUEUE: usize = 1024;

enum Message {
    Listed(Kind, u128, Vec<Seen>),
    Changed(Seen),
    Deleted(Seen),
    /// The server has accepted a watch.
    Watching(Kind),
    /// The server has answered for the leader's Lease, which has this version.
    Heard(u128),
    Failed(Kind, String),
    Wrote(Seen),
    /// A write has found that the object with this UID is gone.
    FoundGone(ObjectId, String),
    JobEnded(Box<Attempt>, bool),
    /// An attempt to change this Secret's finalizer is over.
    Marked(ObjectRef),
    /// An attempt to join the roster is over.
    JoinEnded,
    Leading(bool),
    /// The deletion of a pod of this machine has begun, which has these addresses.
    PodDeleted(Vec<IpAddr>),
    GatewaysListed(gateway::Lists),
    /// The account may not read all that Gateway API needs.
    GatewaysRefused(String),
    /// The account may not read this kind, which Ingresses need.
    IngressesRefused(Kind, String),
    TaskEnded(gateway::Task, gateway::Outcome),
    /// A batch of this kind's summaries is over, with why it failed if it did.
    SummariesWritten(Kind, Option<String>),
}

/// What has happened on the cluster. Give the planner the inputs first, and then finish the jobs.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Batch {
    pub inputs: Vec<Input>,
    pub finished: Vec<ObjectRef>,
    pub peers_changed: bool,
    /// The addresses of this machine's pods whose deletion has begun.
    pub deleted_pods: Vec<IpAddr>,
}

pub struct Cluster {
    roster: Roster,
    machine: String,
    peer_address: SocketAddr,
    sender: mpsc::Sender<Message>,
    inbox: mpsc::Receiver<Message>,
    /// Watchers and jobs, which end when this is dropped.
    tasks: JoinSet<()>,
    campaign: (JoinHandle<()>, oneshot::Sender<()>),
    mirror: Mirror,
    own_secrets_only: bool,
    pacing: Pacing,
    gates: gates::Gates,
    gateways: gateway::GatewayApi,
    ingresses: ingress::Ingresses,
    reports: gateway::Reports,
    summaries: summaries::Summaries,
    /// The kinds that nothing is decided without.
    watched: Vec<Kind>,
    /// When the API server last answered, and the version that the leader's Lease had then.
    heard: (Instant, u128),
    restores: tokio::sync::watch::Sender<()>,
    /// Each kind whose watch is down, with the reason and the time of the API server's last answer before that.
    failing: BTreeMap<Kind, (String, Instant)>,
    machines: BTreeMap<String, SocketAddr>,
    secret: Option<Vec<u8>>,
    jobs: usize,
    marking: BTreeSet<ObjectRef>,
    joining_roster: bool,
    leading: bool,
    retired: bool,
}

impl Cluster {
    /// Starts the watchers and the leader election. Other machines reach this one at `peer_address`.
    pub fn join(
        connection: Connection,
        namespace: &str,
        machine: &str,
        peer_address: SocketAddr,
        own_secrets_only: bool,
    ) -> Self {
        let client = connection.multiplexed;
        let roster = Roster { client: client.clone(), namespace: namespace.into() };
        let (sender, inbox) = mpsc::channel(QUEUE);
        let (stop, stopped) = oneshot::channel();
        let campaign = tokio::spawn(leader::campaign(roster.clone(), machine.into(), sender.clone(), stopped));
        let mut cluster = Self {
            roster,
            machine: machine.into(),
            peer_address,
            sender,
            inbox,
            tasks: JoinSet::new(),
            campaign: (campaign, stop),
            mirror: Mirror::default(),
            own_secrets_only,
            pacing: Pacing::default(),
            gates: gates::Gates::new(client),
            gateways: Default::default(),
            ingresses: Default::default(),
            reports: Default::default(),
            summaries: Default::default(),
            watched: Vec::new(),
            heard: (Instant::now(), 0),
            restores: Default::default(),
            failing: BTreeMap::new(),
            machines: BTreeMap::new(),
            secret: None,
            jobs: 0,
            marking: BTreeSet::new(),
            joining_roster: false,
            leading: false,
            retired: false,
        };
        let is_always_needed = |kind: &&Kind| {
            let watch = kind.watch();
            !watch.is_for_kubelb && !watch.is_for_gateways && !watch.is_for_ingresses
        };
        Kind::ALL.iter().filter(is_always_needed).for_each(|kind| cluster.watch(*kind));
        cluster
    }

    /// Serves KubeLB's objects too. Call this before the first batch.
    pub fn watch_kubelb(&mut self) {
        Kind::ALL.iter().filter(|kind| kind.watch().is_for_kubelb).for_each(|kind| self.watch(*kind));
    }

    /// Has batches report the deletions of this machine's pods.
    pub fn watch_own_pods(&mut self) {
        self.tasks.spawn(own_pods::watch(self.roster.clone(), self.machine.clone(), self.sender.clone()));
    }

    fn watch(&mut self, kind: Kind) {
        self.watched.push(kind);
        self.start_watcher(kind);
    }

    fn start_watcher(&mut self, kind: Kind) {
        let watch = kind.watch();
        let is_in_own_namespace =
            watch.scope == WatchScope::OwnNamespace || (watch.scope == WatchScope::Secrets && self.own_secrets_only);
        let watcher = Watcher {
            api: api::api_in(&self.roster.client, kind, if is_in_own_namespace { &self.roster.namespace } else { "" }),
            kind,
            selection: api::selection(watch),
            messages: self.sender.clone(),
            read: Seen::decoded,
            restores: Some(self.restores.subscribe()),
        };
        self.tasks.spawn(watcher.run());
    }

    /// Whether every kind has been listed. Until then the inputs are incomplete, and nothing may be decided from them.
    pub fn is_synced(&self) -> bool {
        let is_listed = |kind| self.mirror.is_listed(kind);
        self.watched.iter().copied().all(is_listed)
            && self.gateways.is_synced()
            && self.ingresses.is_synced(is_listed, self.gateways.has_records())
    }

    pub fn is_failing(&self) -> bool {
        !self.failing.is_empty() || self.gateways.is_failing() || self.ingresses.is_failing(self.gateways.has_records())
    }

    pub fn is_leading(&self) -> bool {
        self.leading
    }

    /// Whether Loadline is being uninstalled.
    pub fn is_retired(&self) -> bool {
        self.retired
    }

    /// Whether this machine may write. It may not while a watch is down, since the inputs could be stale in ways that
    /// no conditional write would catch.
    pub fn can_write(&self) -> bool {
        self.leading && self.is_synced() && !self.is_failing()
    }

    pub fn can_start_job(&self) -> bool {
        self.can_write() && self.jobs < MAX_JOBS_AT_ONCE
    }

    /// The longest that any kind has gone with no sign of the API server.
    pub fn age(&self) -> Duration {
        self.failing.values().map(|(_, heard)| *heard).fold(self.heard.0, Instant::min).elapsed()
    }

    pub fn problems(&self) -> Vec<String> {
        self.failing
            .iter()
            .map(|(kind, (why, _))| format!("cannot watch {kind} objects: {why}"))
            .chain(self.gateways.problem())
            .chain(self.ingresses.problem(self.gateways.has_records()))
            .chain(self.mirror.faults())
            .chain(self.reports.problems())
            .collect()
    }

    /// The shared secret and every machine's address, once this machine is among them.
    pub fn peers(&self) -> Option<(&[u8], &BTreeMap<String, SocketAddr>)> {
        Some((self.secret.as_deref()?, &self.machines)).filter(|_| self.is_registered())
    }

    fn node(&self) -> ObjectId {
        ObjectId::new(Kind::Node, "", &self.machine)
    }

    fn is_registered(&self) -> bool {
        self.machines.get(&self.machine) == Some(&self.peer_address)
    }

    /// Waits for the next batch. This is cancel safe.
    pub async fn next_batch(&mut self) -> Batch {
        let mut messages = Vec::new();
        let deadline = self.pacing.deadline().into_iter().chain(self.reports.deadline()).min();
        tokio::select! {
            _ = self.inbox.recv_many(&mut messages, QUEUE) => {}
            () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => {}
        }
        let mut batch = Batch::default();
        for message in messages {
            if let Message::PodDeleted(addresses) = &message {
                batch.deleted_pods.extend(addresses);
            }
            self.handle(message).into_iter().for_each(|effect| self.take_effect(effect, &mut batch));
        }
        batch.finished = self.pacing.resumed();
        self.reports.resume();
        while self.tasks.try_join_next().is_some() {}
        self.join_roster();
        batch
    }

    fn handle(&mut self, message: Message) -> Vec<Effect> {
        if let Message::Changed(seen) | Message::Deleted(seen) | Message::Wrote(seen) = &message {
            self.reports.note(seen);
        }
        let mut effect = None;
        match message {
            Message::Listed(kind, version, objects) => {
                self.recover(kind);
                self.note_list_for_ingresses(kind);
                // A kind without its definition is listed as empty every few seconds.
                if version > 0 {
                    self.reports.review_all();
                }
                return self.mirror.listed(kind, version, objects);
            }
            Message::GatewaysListed(lists) => return self.gateways_listed(lists),
            Message::GatewaysRefused(why) => return self.gateways_refused(why),
            Message::IngressesRefused(kind, why) => self.ingresses_refused(kind, why),
            Message::TaskEnded(task, outcome) => self.reports.ended(task, outcome),
            Message::SummariesWritten(kind, failure) => self.summaries.ended(kind, failure),
            Message::Changed(seen) => effect = self.mirror.changed(seen),
            Message::Deleted(seen) => effect = self.mirror.deleted(&seen),
            Message::Wrote(seen) => effect = self.mirror.wrote(seen),
            Message::FoundGone(id, uid) => effect = self.mirror.found_gone(&id, &uid),
            Message::Watching(kind) => self.recover(kind),
            Message::Heard(version) => {
                if version < std::mem::replace(&mut self.heard, (Instant::now(), version)).1 {
                    tracing::warn!(
                        "the cluster's versions have gone back, as after a restore, so everything is read anew"
                    );
                    self.mirror.forget_own_writes();
                    self.restores.send_replace(());
                }
            }
            Message::Failed(kind, why) => {
                if !self.failing.values().any(|(known, _)| *known == why) {
                    tracing::warn!("cannot watch {kind} objects, and goes on with what is known: {why}");
                }
                self.failing.entry(kind).or_insert((String::new(), self.heard.0)).0 = why;
            }
            Message::JobEnded(attempt, succeeded) => {
                self.jobs -= 1;
                self.pacing.ended(*attempt, succeeded);
            }
            Message::Marked(name) => _ = self.marking.remove(&name),
            Message::PodDeleted(_) => {}
            Message::JoinEnded => self.joining_roster = false,
            Message::Leading(leading) if leading == self.leading => {}
            Message::Leading(leading) => {
                tracing::info!("this machine {} the one that writes", if leading { "is now" } else { "is no longer" });
                self.leading = leading;
                self.reports.start_over();
            }
        }
        effect.unwrap_or_default()
    }

    fn recover(&mut self, kind: Kind) {
        self.ingresses.recover(kind);
        if self.failing.remove(&kind).is_some() && self.failing.is_empty() {
            tracing::info!("the API server answers again");
        }
    }

    fn take_effect(&mut self, effect: Effect, batch: &mut Batch) {
        match effect {
            Effect::Put(Item::Inputs(inputs)) | Effect::Remove(Item::Inputs(inputs)) => {
                for input in &inputs {
                    match input.change() {
                        Some(Change::Service(name, service)) => self.pacing.edited(name, service.as_deref()),
                        Some(Change::Record(id, record)) => {
                            self.gateways.note_record(id, record.is_some());
                            self.ingresses.note_record(id, record.as_deref());
                        }
                        _ => {}
                    }
                }
                return batch.inputs.extend(inputs);
            }
            Effect::Put(Item::Machine { name, address, retired }) => {
                self.retired |= retired && name == self.machine;
                self.machines.insert(name, address);
            }
            Effect::Remove(Item::Machine { name, .. }) => _ = self.machines.remove(&name),
            Effect::Put(Item::PeerSecret(secret)) => self.secret = Some(secret),
            Effect::Remove(Item::PeerSecret(_)) => self.secret = None,
            Effect::Put(Item::Object(_)) | Effect::Remove(Item::Object(_)) => return,
        }
        batch.peers_changed = true;
    }

    /// Writes this machine's Lease and the shared Secret, if they are missing.
    fn join_roster(&mut self) {
        if self.joining_roster || self.retired || !self.is_synced() || self.peers().is_some() {
            return;
        }
        self.joining_roster = true;
        let node_uid = self.mirror.get(&self.node()).map(|node| node.revision.uid.clone());
        let (roster, machine, address, sender) =
            (self.roster.clone(), self.machine.clone(), self.peer_address, self.sender.clone());
        let needs_secret = self.secret.is_none();
        self.tasks.spawn(async move {
            let secret = if needs_secret { roster.create_secret().await } else { Ok(()) };
            if let Err(error) = secret.and(roster.register(&machine, address, node_uid).await) {
                tracing::error!("cannot join the other machines in namespace {}: {error}", roster.namespace);
            }
            sleep(Duration::from_secs(2)).await;
            let _ = sender.send(Message::JoinEnded).await;
        });
    }

    /// The registration for the ValidatingWebhookConfiguration and the Service of this name.
    pub fn webhook(&self, name: &str) -> webhook::Registration {
        webhook::Registration { roster: self.roster.clone(), name: name.into() }
    }

    pub fn vault(&self) -> Vault {
        let secrets = api::api_in(&self.roster.client, Kind::VaultEntry, &self.roster.namespace);
        Vault { secrets, messages: self.sender.clone() }
    }

    /// Opens the readiness gates of these pods once their containers are ready, and stops polling any others. Each pod
    /// comes with its namespace and gate.
    pub fn open_gates(&mut self, waiting: BTreeSet<(String, PodRef, String)>) {
        self.gates.set_waiting(waiting);
    }

    /// Stops writing, and lets another machine lead. The result tells an uninstall that this machine is done.
    pub async fn leave(mut self) -> Departure {
        self.tasks.shutdown().await;
        drop(self.campaign.1);
        let _ = self.campaign.0.await;
        Departure { roster: self.roster, machine: self.machine }
    }
}

pub struct Departure {
    roster: Roster,
    machine: String,
}

impl Departure {
    pub async fn deregister(self) -> Result<(), RequestError> {
        self.roster.deregister(&self.machine).await
    }
}
