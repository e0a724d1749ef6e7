//! What running from a folder and running on a cluster have in common.

use std::collections::BTreeMap;
use std::net::{IpAddr, UdpSocket};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use loadline_announce::{AddressState, Announcer, Report};
use loadline_model::{Change, PlanChanges};
use loadline_planner::{Acme, Classless, Options, Planner, Site};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::mpsc;
use tokio::time::{Instant, Interval, MissedTickBehavior, interval, sleep};

use super::machine::Machine;
use super::report::SourceState;
use super::unix_time;
use crate::admin::{self, Question};
use crate::cli::{self, RunArgs};

const RETRY_EVERY: Duration = Duration::from_secs(1);
/// After handing its addresses over, a machine serves on until the neighbours have heard of the new holder.
const HANDOVER: Duration = Duration::from_millis(300);

pub struct Instance {
    pub name: String,
    pub region: Option<String>,
    pub planner: Planner,
    pub machine: Machine,
    pub addresses: BTreeMap<IpAddr, AddressState>,
    /// It has a plan, and isn't stopping.
    pub ready: bool,
    has_peers: bool,
    stop_timeout: Duration,
    reports: mpsc::UnboundedReceiver<Vec<Report>>,
    questions: mpsc::Receiver<Question>,
    retry: Interval,
    stop_signals: [Signal; 2],
}

pub enum Wake {
    /// The planner may have new work.
    Inputs,
    /// Time to try again whatever failed.
    Retry,
    Asked(Question),
    Stop,
}

/// It is a Lease's name too, and goes into every packet between machines.
fn machine_name(args: &RunArgs) -> Result<String> {
    let name = args.node.clone().unwrap_or_else(|| rustix::system::uname().nodename().to_string_lossy().to_lowercase());
    let fits = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"-.".contains(&byte);
    let is_valid = (1..=230).contains(&name.len()) && (name.bytes().all(fits) || !args.kube);
    ensure!(
        is_valid,
        "{name:?} can't name a machine; give --node up to 230 lower-case letters, digits, hyphens and dots"
    );
    Ok(name)
}

impl Instance {
    pub async fn start(args: &RunArgs, site: Site, peer_socket: Option<UdpSocket>) -> Result<Self> {
        let name = machine_name(args)?;
        let options = Options {
            classless: match (site, args.classless) {
                (Site::Folder, _) | (_, cli::Classless::All) => Classless::All,
                (_, cli::Classless::Unserved) => Classless::Unserved,
                (_, cli::Classless::None) => Classless::None,
            },
            machine: name.clone(),
            left_classes: args
                .disable_dialect
                .iter()
                .flat_map(|dialect| dialect.classes)
                .map(|&class| class.into())
                .collect(),
            acme: match (&args.acme.acme_directory, &args.acme.acme_ca) {
                (None, _) => Acme::Off,
                (Some(_), None) => Acme::Public,
                (Some(_), Some(_)) => Acme::Private,
            },
            ignore_exclude_label: args.ignore_exclude_label,
            ..args.rules.options(site)
        };
        let mut planner = Planner::new(options);
        planner.set_time(unix_time());
        let stop_signals = [signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?];
        let questions = admin::serve(&args.admin).await?;
        let has_peers = peer_socket.is_some();
        let announcing = loadline_announce::Options {
            machine: name.clone(),
            socket: peer_socket,
            interface: args.interface.clone(),
        };
        let (announcer, reports) = Announcer::start(announcing).context("cannot watch this machine's network")?;
        let workers = args.workers.map_or_else(std::thread::available_parallelism, Ok)?;
        let mut retry = interval(RETRY_EVERY);
        retry.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Ok(Self {
            name,
            region: args.rules.region.clone(),
            planner,
            machine: Machine::start(workers, announcer).context("cannot start the workers")?,
            addresses: BTreeMap::new(),
            ready: false,
            has_peers,
            stop_timeout: Duration::from_secs(args.stop_timeout.into()),
            reports,
            questions,
            retry,
            stop_signals,
        })
    }

    /// Cancel safe.
    pub async fn next_wake(&mut self) -> Result<Wake> {
        let [terminate, interrupt] = &mut self.stop_signals;
        Ok(tokio::select! {
            reports = self.reports.recv() => {
                self.observe(reports.context("the announcer has stopped")?);
                Wake::Inputs
            }
            Some(question) = self.questions.recv() => Wake::Asked(question),
            _ = self.retry.tick() => {
                self.machine.retry_binds();
                self.planner.set_time(unix_time());
                Wake::Retry
            }
            _ = terminate.recv() => Wake::Stop,
            _ = interrupt.recv() => Wake::Stop,
        })
    }

    fn observe(&mut self, reports: Vec<Report>) {
        for (ip, state) in reports {
            self.planner.apply(Change::Serving(ip, state.as_ref().and_then(|state| state.serving.clone())));
            let holder = state.as_ref().and_then(|state| state.holder.clone());
            let former = match state {
                Some(state) => self.addresses.insert(ip, state),
                None => self.addresses.remove(&ip),
            };
            if self.has_peers
                && holder.as_ref() == Some(&self.name)
                && former.and_then(|former| former.holder) != holder
            {
                tracing::info!(address = %ip, "this machine holds an address");
            }
        }
    }

    /// The planner's new plans that differ from those in force.
    pub fn plan_changes(&mut self) -> PlanChanges {
        let mut changes = self.planner.plan_changes();
        changes.retain(|(id, plan)| self.machine.plan(id) != plan.as_ref());
        changes
    }

    /// Hands over, lets connections `drain` until the timeout or a second signal, and removes the routes.
    pub async fn stop(&mut self, drain: bool) -> Result<()> {
        tracing::info!("stopping");
        self.ready = false;
        if self.has_peers {
            self.machine.announcer.withdraw();
            sleep(HANDOVER).await;
        }
        self.machine.stop_listening();
        let deadline = Instant::now() + self.stop_timeout;
        while drain && self.machine.has_connections() && Instant::now() < deadline {
            tokio::select! {
                wake = self.next_wake() => match wake? {
                    Wake::Asked(question) => self.answer(question, &SourceState::default()),
                    Wake::Stop => break,
                    Wake::Inputs | Wake::Retry => {}
                },
                () = sleep(Duration::from_millis(50)) => {}
            }
        }
        self.machine.clear();
        self.machine.announcer.stop().await;
        Ok(())
    }

    /// After [`stop`](Self::stop): stays alive, so that nothing restarts it, until it is told to go.
    pub async fn idle(&mut self) {
        let [terminate, interrupt] = &mut self.stop_signals;
        loop {
            tokio::select! {
                Some(question) = self.questions.recv() => drop(question.answer.send(Default::default())),
                _ = terminate.recv() => return,
                _ = interrupt.recv() => return,
            }
        }
    }
}
