//! Running from a folder. The planner's own inputs are the truth, and the ledger is saved before it is acted on.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use loadline_announce::Peers;
use loadline_model::{Diagnostic, Ledger, ObjectRef};
use loadline_planner::Site;
use loadline_sources::folder::{Folder, Problem, Update};
use loadline_sources::log_event;
use loadline_sources::manifest::{Kind, ObjectId};
use loadline_sources::state::StateDir;
use tokio::sync::mpsc;

use super::instance::{Instance, Wake};
use super::peer_socket;
use super::report::SourceState;
use crate::cli::RunArgs;

const SHORTEST_PEER_KEY: usize = 16;

struct Driver {
    instance: Instance,
    state: StateDir,
    /// The ledger as it is on the disk.
    saved: Ledger,
    /// Why it can't be saved. Nothing is admitted until the next try.
    save_failure: Option<Diagnostic>,
    problems: Vec<Problem>,
    source: SourceState,
}

pub async fn run(dir: &Path, args: &RunArgs) -> Result<()> {
    ensure!(dir.is_dir(), "{} is not a folder; --dir names the one that holds the manifests", dir.display());
    let state = StateDir::open(&args.state)?;
    ensure!(dir.canonicalize()? != args.state.canonicalize()?, "--dir and --state must be two folders");
    let saved = state.load_ledger()?;
    let peers = peers(args)?;
    let socket = args.peer.first().map(|(_, neighbour)| peer_socket(args, neighbour)).transpose()?;
    let mut instance = Instance::start(args, Site::Folder, socket).await?;
    instance.machine.announcer.set_peers(peers);
    Ledger::default().changes_to(&saved).into_iter().for_each(|change| instance.planner.apply(change));

    let (mut folder, first) = Folder::open(dir, &state)?;
    let (sender, mut updates) = mpsc::channel(1);
    let reader = std::thread::Builder::new().name("folder".into()).spawn(move || {
        while !sender.is_closed() {
            folder.next_update().map(|update| sender.blocking_send(update));
        }
    })?;
    let source = SourceState { leader: true, ..SourceState::default() };
    let mut driver = Driver { instance, state, saved, save_failure: None, problems: Vec::new(), source };
    driver.take(first);
    driver.settle(true);
    driver.instance.machine.announcer.sweep();
    driver.instance.ready = true;
    tracing::info!("serving {}", dir.display());
    loop {
        let wake = tokio::select! {
            update = updates.recv() => {
                driver.take(update.context("the folder's reader has stopped")?);
                Wake::Inputs
            }
            wake = driver.instance.next_wake() => wake?,
        };
        match wake {
            Wake::Inputs => driver.settle(false),
            Wake::Retry => driver.settle(true),
            Wake::Asked(question) => driver.instance.answer(question, &driver.source),
            Wake::Stop => break,
        }
    }
    drop(updates);
    driver.instance.stop(true).await?;
    // It finishes writing the last good objects.
    let _ = reader.join();
    Ok(())
}

fn peers(args: &RunArgs) -> Result<Peers> {
    let Some(path) = &args.peer_key_file else { return Ok(Peers::default()) };
    let secret = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?.trim_ascii().to_vec();
    ensure!(
        secret.len() >= SHORTEST_PEER_KEY,
        "{} is too short for a key; fill it with `openssl rand -hex 32`",
        path.display()
    );
    Ok(Peers { secret, machines: args.peer.iter().cloned().collect() })
}

fn service(id: &ObjectId) -> Option<ObjectRef> {
    (id.kind == Kind::Service).then(|| ObjectRef::new(&id.namespace, &id.name))
}

impl Driver {
    fn take(&mut self, update: Update) {
        update.changes.into_iter().for_each(|change| self.instance.planner.apply(change));
        for (name, origin) in update.origins.into_iter().filter_map(|(id, origin)| Some((service(&id)?, origin))) {
            match origin {
                Some(origin) => self.source.origins.insert(name, origin),
                None => self.source.origins.remove(&name),
            };
        }
        if let Some(problems) = update.problems {
            for problem in problems.iter().filter(|problem| !self.problems.contains(problem)) {
                tracing::error!("{}", problem.diagnostic);
            }
            self.problems = problems;
            self.publish_problems();
        }
    }

    fn publish_problems(&mut self) {
        let diagnostics = self.problems.iter().map(|problem| &problem.diagnostic);
        self.source.problems = diagnostics.chain(&self.save_failure).cloned().collect();
        self.source.service_problems.clear();
        for problem in &self.problems {
            for name in problem.balancers.iter().filter_map(service) {
                self.source.service_problems.entry(name).or_default().push(problem.diagnostic.clone());
            }
        }
    }

    fn settle(&mut self, may_retry: bool) {
        if may_retry || self.save_failure.is_none() {
            self.admit();
        }
        let changes = self.instance.plan_changes();
        self.instance.machine.apply(changes);
    }

    fn admit(&mut self) {
        let planner = &mut self.instance.planner;
        let settled = planner.settle();
        let ledger = &planner.inputs().ledger;
        let result = if settled.wrote_ledger { self.state.save_ledger(ledger) } else { Ok(()) };
        let failure = result.err().map(|error| {
            let message =
                format!("cannot save the ledger in {}, so Services can't change: {error}", self.state.path().display());
            Diagnostic::error("unwritable_state", "", message)
        });
        match &failure {
            // An address that wasn't saved must not be served: a restart could give it to another.
            Some(_) => ledger.changes_to(&self.saved).into_iter().for_each(|change| planner.apply(change)),
            None => {
                if settled.wrote_ledger {
                    self.saved.clone_from(ledger);
                }
                for (name, mut event) in settled.events {
                    if let Some((origin, diagnostic)) = self.source.origins.get(&name).zip(event.diagnostic.take()) {
                        event.message = origin.locate(diagnostic).to_string();
                    }
                    log_event(&name, &event);
                }
            }
        }
        if failure != self.save_failure {
            failure.iter().for_each(|failure| tracing::error!("{failure}"));
            self.save_failure = failure;
            self.publish_problems();
        }
    }
}
