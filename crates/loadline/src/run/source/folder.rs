//! Running from a folder. The planner's own inputs are the truth, and the ledger is saved before it is acted on.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::sync::PoisonError;
use std::thread::JoinHandle;

use anyhow::{Context, Result, ensure};
use loadline_announce::Peers;
use loadline_cluster::log_event;
use loadline_folder::{Batch, Folder, InUse, Problem};
use loadline_model::{Change, Diagnostic, Event, Input, Inputs, Ledger, ObjectRef, Owner, Record};
use loadline_objects::ObjectId;
use loadline_planner::{Planner, Settled, Site};
use loadline_state::vault_entry::{self, Whole};
use loadline_state::{StateDir, VaultDir};
use tokio::sync::mpsc;

use super::report_log::ReportLog;
use super::{Ending, Source, SourceState};
use crate::acme::{self, Acme};
use crate::cli::RunArgs;
use crate::run::node::Node;
use crate::run::node_loop::NodeLoop;
use crate::run::{open_state, peers};

pub struct FolderSource {
    dir: PathBuf,
    batches: mpsc::Receiver<Batch>,
    reader: JoinHandle<()>,
    acme: Option<Acme<Vault>>,
    state_dir: StateDir,
    vault: VaultDir,
    in_use: InUse,
    /// The ledger as it is on the disk.
    saved: Ledger,
    /// Why the ledger can't be saved. Nothing is admitted until the next tick.
    save_failure: Option<Diagnostic>,
    problems: Vec<Problem>,
    /// The ledger's owners that have no last good form, and that a broken file may hold.
    unaccounted: BTreeSet<Owner>,
    report_log: ReportLog,
    /// The faults of the objects whose parent or class no file has.
    orphans: Vec<Diagnostic>,
    state: SourceState,
}

/// Stores an entry, and then tells the planner.
#[derive(Clone)]
struct Vault(VaultDir, mpsc::Sender<Batch>);

impl acme::Vault for Vault {
    async fn edit(
        &self,
        name: &str,
        edit: impl FnOnce(Option<Whole>) -> Option<Whole> + Send,
    ) -> Result<Option<Whole>> {
        // With the room taken first, a task that is ended can't have stored what the planner never learns.
        let room = self.1.reserve().await?;
        let former = self.0.get(name)?;
        let edited = edit(former.clone());
        if edited != former {
            self.0.put_whole(name, edited.as_ref())?;
        }
        let mut batch = Batch::default();
        batch.inputs = vault_entry::inputs(name, edited.clone());
        room.send(batch);
        Ok(edited)
    }
}

pub async fn open(dir: &Path, args: &RunArgs) -> Result<NodeLoop<FolderSource>> {
    ensure!(dir.is_dir(), "{} is not a folder; --dir names the one that holds the manifests", dir.display());
    let (mut handover, state_dir) = open_state(args).await?;
    ensure!(dir.canonicalize()? != args.state.canonicalize()?, "--dir and --state must be two folders");
    let saved = state_dir.load_ledger()?;
    let (vault, kept) = state_dir.whole_vault()?;
    let (sender, batches) = mpsc::channel(1);
    let acme = Acme::new(&args.acme, Vault(vault.clone(), sender.clone()))?;
    let peers = peers::from_flags(args)?;
    let open_socket = |(_, neighbour): &(_, _)| peers::open_socket(args, neighbour, &mut handover.sockets);
    let socket = args.peer.first().map(open_socket).transpose()?;
    let mut node = Node::start(args, Site::Folder, socket, handover).await?;
    // The last process may have left programs for addresses that have gone since.
    if saved.claims.keys().any(|ip| !ip.is_loopback()) {
        node.start_kernel(None);
    }
    node.set_peers(peers);
    Ledger::default()
        .changes_to(&saved)
        .into_iter()
        .map(Input::from)
        .chain(kept)
        .for_each(|input| node.planner.take(input));

    let in_use = InUse::new(secrets_in_use(&saved).into());
    let (mut folder, first) = Folder::open(dir, &state_dir, InUse::clone(&in_use))?;
    let reader = std::thread::Builder::new().name("folder".into()).spawn(move || {
        while !sender.is_closed() {
            folder.next_batch().map(|batch| sender.blocking_send(batch));
        }
    })?;
    let mut source = FolderSource {
        unaccounted: saved.balancers.values().filter(|record| !record.is_left).map(Record::owner).collect(),
        dir: dir.into(),
        batches,
        reader,
        acme,
        state_dir,
        vault,
        in_use,
        saved,
        save_failure: None,
        problems: Vec::new(),
        report_log: ReportLog::default(),
        orphans: Vec::new(),
        state: SourceState { leader: true, ..SourceState::default() },
    };
    source.apply(first, &mut node.planner);
    // The records say which names must be resolved before the first plan.
    source.admit(&mut node.planner);
    Ok(NodeLoop { source, node })
}

fn secrets_in_use(ledger: &Ledger) -> BTreeSet<ObjectRef> {
    ledger.balancers.values().flat_map(|record| record.intent.secrets()).cloned().collect()
}

impl Source for FolderSource {
    type Update = Batch;

    fn name(&self) -> String {
        self.dir.display().to_string()
    }

    async fn next(&mut self) -> Result<Batch> {
        self.batches.recv().await.context("the folder's reader has stopped")
    }

    fn apply(&mut self, batch: Batch, planner: &mut Planner) -> Option<Peers> {
        batch.inputs.into_iter().for_each(|input| planner.take(input));
        for (id, origin) in batch.origins.iter().filter_map(|(id, origin)| Some((id.resource()?, origin))) {
            match origin {
                Some(origin) => self.state.resource_origins.insert(id, origin.clone()),
                None => self.state.resource_origins.remove(&id),
            };
        }
        for (owner, origin) in batch.origins.into_iter().filter_map(|(id, origin)| Some((id.owner()?, origin))) {
            if origin.is_none() && self.unaccounted.remove(&owner) {
                planner.take(Input::InvalidOwner(owner.clone(), None));
            }
            match origin {
                Some(origin) => self.state.origins.insert(owner, origin),
                None => self.state.origins.remove(&owner),
            };
        }
        if let Some(problems) = batch.problems {
            let line = |problem: &Problem| problem.diagnostic.to_string();
            let logged: HashSet<String> = self.problems.iter().map(line).collect();
            problems.iter().map(line).filter(|line| !logged.contains(line)).for_each(|line| tracing::error!("{line}"));
            self.problems = problems;
            self.publish_problems();
        }
        self.hold_unaccounted(planner);
        None
    }

    fn is_synced(&self) -> bool {
        true
    }

    fn commit(&mut self, planner: &mut Planner) {
        if self.save_failure.is_none() {
            self.admit(planner);
        }
    }

    fn tick(&mut self, node: &mut Node) -> Result<()> {
        ensure!(!self.reader.is_finished(), "the folder's reader has stopped");
        if node.is_plan_complete {
            self.admit(&mut node.planner);
            self.release(&mut node.planner);
            self.acme.iter_mut().for_each(|acme| acme.reconcile(&node.planner));
        }
        Ok(())
    }

    fn restore_state(&mut self, node: &mut Node) -> Result<()> {
        node.handover.restore_state(&mut self.state_dir)?;
        self.vault.restore(&node.planner.inputs().vault, node.planner.order_details())?;
        if !self.state_dir.has_ledger() && self.saved != Ledger::default() {
            self.state_dir.save_ledger(&self.saved)?;
        }
        Ok(())
    }

    fn state(&mut self) -> &SourceState {
        &self.state
    }

    fn yield_orders(&mut self) {
        self.acme.iter_mut().for_each(Acme::yield_orders);
    }

    async fn leave(self, ending: Ending, drain: impl Future<Output = ()>) -> Result<()> {
        drop(self.batches);
        // After a plain stop, keep the state folder locked until the addresses are withdrawn.
        let _state_dir = Some(self.state_dir).filter(|_| ending == Ending::Stopped);
        drain.await;
        // The reader finishes writing the last good objects.
        let _ = self.reader.join();
        Ok(())
    }
}

impl FolderSource {
    /// While anything in the folder can't be read, an unaccounted owner is not treated as deleted.
    fn hold_unaccounted(&mut self, planner: &mut Planner) {
        let fault = self.problems.iter().map(|problem| &problem.diagnostic).find(|diagnostic| diagnostic.is_error());
        self.unaccounted.retain(|owner| {
            let fault = fault.filter(|_| !planner.inputs().services.contains_key(&owner.stored_name()));
            let why = fault.map(|fault| format!("no file that can be read has it, and a broken one may: {fault}"));
            planner.take(Input::InvalidOwner(owner.clone(), why));
            fault.is_some()
        });
    }

    fn publish_problems(&mut self) {
        let diagnostics = self.problems.iter().map(|problem| &problem.diagnostic);
        self.state.problems = diagnostics.chain(&self.save_failure).chain(&self.orphans).cloned().collect();
        self.state.owner_problems.clear();
        self.state.resource_problems.clear();
        for problem in &self.problems {
            for id in &problem.resources {
                self.state.resource_problems.entry(id.clone()).or_insert_with(|| problem.diagnostic.clone());
            }
            for owner in problem.balancers.iter().filter_map(ObjectId::owner) {
                self.state.owner_problems.entry(owner).or_default().push(problem.diagnostic.clone());
            }
        }
    }

    /// A request to free an address stays until the ledger without that address is saved.
    fn release(&mut self, planner: &mut Planner) {
        for request in self.state_dir.release_requests() {
            if Record::leaver_of(self.saved.balancers.values(), request.ip).is_ok() {
                planner.apply(Change::Claim(request.ip, None));
                self.admit(planner);
            }
            if self.save_failure.is_none() {
                request.close();
            }
        }
    }

    fn admit(&mut self, planner: &mut Planner) {
        let settled = planner.settle();
        let failure = self.save(planner.inputs(), &settled).err().map(|error| {
            let folder = self.state_dir.path().display();
            let message = format!("cannot save the ledger in {folder}, so Services can't change: {error}");
            Diagnostic::error("unwritable_state", "", message)
        });
        if failure.is_some() {
            // An address that wasn't saved must not be served, since a restart could give it to another.
            let vault = settled.vault_before.into_iter().map(|(name, kept)| Change::Kept(name, kept));
            let undone = planner.inputs().ledger.changes_to(&self.saved);
            undone.into_iter().chain(vault).for_each(|change| planner.apply(change));
        } else {
            settled.events.into_iter().for_each(|(name, event)| self.log(&name, event));
            self.follow_reports(planner);
        }
        if failure != self.save_failure {
            failure.iter().for_each(|failure| tracing::error!("{failure}"));
            self.save_failure = failure;
            self.publish_problems();
        }
    }

    fn follow_reports(&mut self, planner: &mut Planner) {
        self.report_log.update(planner, &self.state);
        let orphans = self.report_log.orphans(&self.state);
        if orphans != self.orphans {
            self.orphans = orphans;
            self.publish_problems();
        }
    }

    /// Saves new vault entries, then the ledger, and then removes old entries, so that no record names a missing entry.
    fn save(&mut self, Inputs { ledger, vault, .. }: &Inputs, settled: &Settled) -> std::io::Result<()> {
        let put_entries = |are_present: bool| {
            let mut written = settled.vault_before.keys().filter(|name| vault.contains_key(*name) == are_present);
            written.try_for_each(|name| self.vault.put(name, vault.get(name)))
        };
        if settled.wrote_ledger {
            put_entries(true)?;
            self.state_dir.save_ledger(ledger)?;
            self.saved.clone_from(ledger);
            *self.in_use.lock().unwrap_or_else(PoisonError::into_inner) = secrets_in_use(ledger);
        }
        if let Err(error) = put_entries(false) {
            tracing::warn!("cannot remove an unused key from the vault: {error}");
        }
        Ok(())
    }

    fn log(&self, name: &ObjectRef, mut event: Event) {
        let owner = Owner::of(name);
        // A Gateway's diagnostics are logged from its report.
        if matches!(owner, Owner::Gateway(_)) && event.diagnostic.is_some() {
            return;
        }
        if let Some((origin, diagnostic)) = self.state.origins.get(&owner).zip(event.diagnostic.take()) {
            event.message = origin.locate(diagnostic).to_string();
        }
        log_event(name, &event);
    }
}
