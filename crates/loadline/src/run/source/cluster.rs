//! Running on a cluster. Every machine resolves and forwards, and the leader also admits.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, Result};
use loadline_announce::Peers;
use loadline_cluster::{Batch, Cluster, Connection, OwnPod, Vault};
use loadline_model::{Diagnostic, Event, KUBELB_NAME, ObjectRef, Owner};
use loadline_objects::{Kind, ObjectId};
use loadline_planner::{Planner, Site};
use loadline_state::StateDir;
use loadline_state::vault_entry::Whole;
use serde_json::json;
use tokio::time::Instant;

use super::{Ending, Source, SourceState};
use crate::acme::{self, Acme};
use crate::admin::verdicts::News;
use crate::admin::view::Health;
use crate::cli::RunArgs;
use crate::run::data_plane::PlanUpdate;
use crate::run::node::Node;
use crate::run::node_loop::NodeLoop;
use crate::run::stored_plan::{StoredPlan, forget};
use crate::run::{gates, open_state, peers};
use crate::webhook::{Preview, Webhook};

/// How long a start waits for an API server that neither answers nor refuses, before it trusts the stored plan.
const FIRST_ANSWER_TIMEOUT: Duration = Duration::from_secs(2);
/// The lists for this many balancers take longer than that anyway, so a start doesn't wait for them.
const LARGE_PLAN: usize = 2500;

pub struct ClusterSource {
    cluster: Cluster,
    webhook: Webhook,
    acme: Option<Acme<Vault>>,
    stored: StoredPlan,
    state_dir: StateDir,
    started: Instant,
    /// The planner has had every input at least once.
    has_committed: bool,
    state: SourceState,
    pod: Option<String>,
    deleted_pods: Vec<IpAddr>,
}

pub enum Update {
    Batch(Batch),
    Preview(Preview),
}

pub async fn open(args: &RunArgs) -> Result<NodeLoop<ClusterSource>> {
    let connection = Connection::infer().await?;
    let (mut handover, state_dir) = open_state(args).await?;
    let stored = StoredPlan::open(&state_dir)?;
    let socket = peers::open_socket(args, &connection.server, &mut handover.sockets)?;
    let peer_address = socket.local_addr()?;
    let mut node = Node::start(args, Site::Cluster, Some(socket), handover).await?;
    let mut cluster =
        Cluster::join(connection, &args.reading.namespace, &node.name, peer_address, args.own_secrets_only);
    cluster.watch_own_pods();
    if args.disable_dialect.iter().all(|dialect| dialect.name != KUBELB_NAME) {
        cluster.watch_kubelb();
    }
    if !args.disable_ingress {
        cluster.watch_ingresses();
    }
    if !args.disable_gateway_api {
        cluster.watch_gateways();
    }
    if let Some(release) = &args.create_gateway_class {
        cluster.create_gateway_class(release);
    }
    let source = ClusterSource {
        webhook: Webhook::start(&args.webhook, &cluster, &mut node.handover.sockets)?,
        acme: Acme::new(&args.acme, cluster.vault())?,
        cluster,
        stored,
        state_dir,
        started: Instant::now(),
        has_committed: false,
        state: SourceState::default(),
        pod: args.pod.clone(),
        deleted_pods: Vec::new(),
    };
    Ok(NodeLoop { source, node })
}

impl acme::Vault for Vault {
    async fn edit(
        &self,
        name: &str,
        edit: impl FnOnce(Option<Whole>) -> Option<Whole> + Send,
    ) -> Result<Option<Whole>> {
        Ok(Vault::edit(self, name, edit).await?)
    }
}

impl ClusterSource {
    fn is_fresh(&self) -> bool {
        self.has_committed && !self.cluster.is_failing()
    }

    fn write_summaries(&mut self, planner: &Planner) {
        for pool in planner.pool_usage() {
            let status = json!({"used": pool.used, "free": pool.free});
            self.cluster.set_summary(ObjectId::new(Kind::AddressPool, "", pool.name), Some(status));
        }
        self.cluster.write_summaries();
    }

    /// Judges a Service for the webhook. While the inputs are stale it is let through, since they could refuse a valid
    /// one.
    fn preview(&self, Preview { name, service, answer }: Preview, planner: &Planner) {
        let judgement = self.is_fresh().then(|| planner.preview(&name, &service)).flatten();
        let _ = answer.send(judgement.map(|judgement| judgement.diagnostics).unwrap_or_default());
    }
}

impl Source for ClusterSource {
    type Update = Update;

    fn name(&self) -> String {
        "the cluster".into()
    }

    async fn next(&mut self) -> Result<Update> {
        tokio::select! {
            batch = self.cluster.next_batch() => Ok(Update::Batch(batch)),
            Some(preview) = self.webhook.previews.recv() => Ok(Update::Preview(preview)),
        }
    }

    fn apply(&mut self, update: Update, planner: &mut Planner) -> Option<Peers> {
        let batch = match update {
            Update::Batch(batch) => batch,
            Update::Preview(preview) => {
                self.preview(preview, planner);
                return None;
            }
        };
        self.deleted_pods.extend(batch.deleted_pods);
        batch.inputs.into_iter().for_each(|input| planner.take(input));
        batch.finished.iter().for_each(|service| planner.finish(service));
        let (secret, machines) = self.cluster.peers().filter(|_| batch.peers_changed)?;
        let peers = Peers { secret: secret.into(), machines: machines.clone() };
        self.stored.keep_peers(&peers);
        Some(peers)
    }

    /// Also waits for the peers. Without them, a machine would assume that it is alone and take every address.
    fn is_synced(&self) -> bool {
        self.cluster.is_synced() && self.cluster.peers().is_some()
    }

    fn commit(&mut self, planner: &mut Planner) {
        self.has_committed = true;
        while self.cluster.can_start_job()
            && let Some(job) = planner.next_job()
        {
            let service = planner.inputs().services.get(&job.service);
            self.cluster.start_job(job, service);
        }
        if self.cluster.can_start_job() {
            planner.secrets_to_mark().into_iter().for_each(|(name, is_used)| self.cluster.mark_secret(name, is_used));
        }
    }

    fn report(&mut self, planner: &mut Planner) {
        if self.cluster.can_write() {
            self.cluster.write_reports(planner.report_changes(), |id| planner.report(id).is_some());
        }
    }

    fn tick(&mut self, node: &mut Node) -> Result<()> {
        if !self.cluster.is_leading() {
            self.yield_orders();
        } else if self.is_fresh() {
            self.acme.iter_mut().for_each(|acme| acme.reconcile(&node.planner));
        }
        if self.has_committed && self.cluster.can_write() {
            self.write_summaries(&node.planner);
        } else if self.has_committed {
            node.planner.review_reports();
        }
        let proven = gates::proven_pods(&node.planner, &node.data_plane);
        self.cluster.open_gates(if self.has_committed && self.cluster.is_leading() {
            proven
        } else {
            Default::default()
        });
        Ok(())
    }

    fn restore_state(&mut self, node: &mut Node) -> Result<()> {
        node.handover.restore_state(&mut self.state_dir)?;
        self.stored.restore(node.data_plane.balancers.iter().map(|(id, running)| (id, &running.spec)));
        Ok(())
    }

    fn state(&mut self) -> &SourceState {
        let diagnostic = |problem: &String| Diagnostic::error("cluster_fault", "", problem);
        self.state.problems = self.cluster.problems().iter().map(diagnostic).collect();
        (self.state.leader, self.state.age) = (self.cluster.is_leading(), Some(self.cluster.age()));
        &self.state
    }

    fn yield_orders(&mut self) {
        self.acme.iter_mut().for_each(Acme::yield_orders);
    }

    async fn leave(self, ending: Ending, drain: impl Future<Output = ()>) -> Result<()> {
        let is_uninstalled = self.is_uninstalled();
        drop((self.webhook, self.stored));
        // After a plain stop, keep the state folder locked until the addresses are withdrawn.
        let state_dir = Some(self.state_dir).filter(|_| ending == Ending::Stopped);
        let (departure, ()) = tokio::join!(self.cluster.leave(), drain);
        if let Some(state_dir) = state_dir.filter(|_| is_uninstalled) {
            forget(&state_dir).context("cannot clean the state folder")?;
            drop(state_dir);
            departure.deregister().await.context("cannot leave the cluster")?;
        }
        Ok(())
    }

    fn store_plan(&mut self, plan: &mut PlanUpdate, planner: &Planner) {
        let ledger = &planner.inputs().ledger;
        let gone = self.stored.recalled.keys().filter(|id| !ledger.balancers.contains_key(id));
        plan.balancers.extend(gone.map(|id| (id.clone(), None)));
        self.stored.keep(plan);
    }

    fn stored_plan(&self) -> Option<(Peers, PlanUpdate)> {
        let is_away = self.cluster.is_failing();
        let is_slow = self.started.elapsed() >= FIRST_ANSWER_TIMEOUT || self.stored.recalled.len() >= LARGE_PLAN;
        let (peers, plan) = (is_away || is_slow).then(|| self.stored.recall()).flatten()?;
        let why = if is_away { "the API server is away" } else { "the API server's lists have not all come yet" };
        tracing::warn!("{why}, so the last plan is served: {} balancers", plan.balancers.len());
        Some((peers, plan))
    }

    fn publish(&mut self, service: Option<&ObjectRef>, event: Event) {
        self.cluster.publish(service, event);
    }

    fn publish_health(&mut self, news: News, planner: &mut Planner) {
        match news {
            News::Event(owner, event, topic) => self.cluster.publish_on(&owner, event, topic.as_deref()),
            News::Health(owner, health) => {
                planner.set_health(&owner, health.as_ref().map(Health::condition));
                if !matches!(owner, Owner::Attached(_)) {
                    let status = |Health { state, cause, message, .. }| json!({"health": state.reason(), "cause": cause, "message": message});
                    self.cluster.set_summary(ObjectId::new(Kind::Balancer, "", owner.id().0), health.map(status));
                }
            }
        }
    }

    fn take_deleted_pods(&mut self) -> Vec<IpAddr> {
        std::mem::take(&mut self.deleted_pods)
    }

    fn own_pod(&self) -> Option<OwnPod> {
        self.pod.as_ref().map(|name| self.cluster.own_pod(name))
    }

    fn is_uninstalled(&self) -> bool {
        self.cluster.is_retired()
    }
}
