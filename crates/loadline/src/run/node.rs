//! The parts of one machine that are the same for every source, and the events that pass between them.

use std::collections::BTreeMap;
use std::net::UdpSocket;
use std::os::fd::OwnedFd;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use loadline_announce::{Announcer, DeletedPods, Peers, Report};
use loadline_fastpath::Kernel;
use loadline_model::Classless;
use loadline_planner::{Acme, Options, Planner, Site};
use tokio::net::UnixStream;
use tokio::sync::watch;
use tokio::time::{Interval, MissedTickBehavior, interval, sleep, timeout};

use super::addresses::Addresses;
use super::data_plane::{DataPlane, PlanUpdate};
use super::faults::{FaultEvents, Faults, Reported};
use super::handover::{self, Handover};
use super::history::Recorder;
use super::kernel_path::{self, KernelPath};
use super::moves::Moves;
use super::peers::OtherMachines;
use super::resolver::Resolver;
use super::signals::StopSignals;
use super::{machine_name, unix_time};
use crate::admin::asker::Question;
use crate::admin::verdicts::News;
use crate::admin::{self, Admin};
use crate::cli::{Forwarding, RunArgs};
use crate::dns::NameServer;

const TICK: Duration = Duration::from_secs(1);

pub struct Node {
    pub name: String,
    pub planner: Planner,
    pub data_plane: DataPlane,
    pub addresses: Addresses,
    pub peers: OtherMachines,
    pub admin: Admin,
    pub handover: Handover,
    pub moves: Moves,
    pub history: Recorder,
    deleted_pods: watch::Receiver<DeletedPods>,
    resolver: Resolver,
    name_server: Option<NameServer>,
    reported_faults: Reported,
    /// The machine serves a plan, which may be the stored one, and isn't stopping.
    pub is_ready: bool,
    /// The machine has had every balancer's plan from its source.
    pub is_plan_complete: bool,
    pub acme_directory: String,
    pub stop_timeout: Duration,
    pub linger_timeout: Duration,
    pub stop_signals: StopSignals,
    ticks: Interval,
}

pub enum Wake {
    /// The planner may have new work.
    Inputs,
    /// A second has passed, so whatever failed is tried again.
    Tick,
    Asked(Question),
    /// The verdicts on some balancers or routes are to be published.
    Judged(Vec<News>),
    /// Another process asks to take over.
    Successor(UnixStream),
    Stop,
}

fn planner_options(args: &RunArgs, site: Site, machine: &str) -> Options {
    Options {
        classless: if site == Site::Folder { Classless::All } else { args.classless.into() },
        machine: machine.into(),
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
        no_kernel: (args.kernel.forwarding == Forwarding::Proxy).then(|| kernel_path::TURNED_OFF.into()),
        zone: args.zone.clone(),
        ignore_exclude_label: args.ignore_exclude_label,
        ..args.reading.options(site)
    }
}

impl Node {
    pub async fn start(
        args: &RunArgs,
        site: Site,
        peer_socket: Option<UdpSocket>,
        mut handover: Handover,
    ) -> Result<Self> {
        let name = machine_name(args)?;
        let mut planner =
            Planner::with_ingress_classes(planner_options(args, site, &name), args.reading.ingress_class.clone());
        planner.set_time(unix_time());
        let stop_signals = StopSignals::catch()?;
        let peer_address = peer_socket.as_ref().map(UdpSocket::local_addr).transpose()?;
        let announcing = loadline_announce::Options {
            machine: name.clone(),
            socket: peer_socket,
            interface: args.interface.clone(),
            dead_after: Duration::from_millis(args.dead_after.into()),
            is_heir: handover.sockets.is_taking_over(),
        };
        let (announcer, reports) = Announcer::start(announcing).context("cannot watch this machine's network")?;
        let machine = admin::Machine { name: &name, peer_address, heard: announcer.machines() };
        let admin = Admin::start(args, machine, &mut handover.sockets)?;
        let name_server =
            |zone: &String| NameServer::start(zone, &args.dns_listen, &args.dns_server, &mut handover.sockets);
        let kernel_path = KernelPath::new(&args.kernel, &name, peer_address.map(|address| address.ip()));
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut node = Self {
            name_server: args.reading.dns_zone.as_ref().map(name_server).transpose()?,
            peers: OtherMachines::new(announcer.machines(), peer_address.is_some()),
            deleted_pods: announcer.deleted_pods(),
            moves: Moves::default(),
            history: Recorder::default(),
            data_plane: DataPlane::start(args, kernel_path, announcer).context("cannot start the workers")?,
            addresses: Addresses::new(reports),
            resolver: Resolver::default(),
            reported_faults: Reported::default(),
            is_ready: false,
            acme_directory: args.acme.acme_directory.clone().unwrap_or_default(),
            is_plan_complete: false,
            stop_timeout: args.stop_timeout(),
            linger_timeout: args.linger_timeout(),
            name,
            planner,
            admin,
            handover,
            stop_signals,
            ticks,
        };
        if node.handover.sockets.is_taking_over() {
            node.data_plane.proxy.inherit(node.handover.sockets.take_listeners());
        }
        let kernel_lock = node.handover.sockets.take(handover::KERNEL_LOCK);
        let (is_inherited, is_required) = (kernel_lock.is_some(), args.kernel.forwarding == Forwarding::Kernel);
        if is_required || site == Site::Cluster || is_inherited {
            node.start_kernel(kernel_lock);
        }
        if is_required || is_inherited {
            node.await_verifier().await?;
            node.data_plane.kernel_path.ensure_usable(is_inherited, is_required)?;
        }
        Ok(node)
    }

    /// This is cancel safe.
    pub async fn next_wake(&mut self) -> Result<Wake> {
        let is_loading = self.data_plane.kernel_path.is_loading();
        tokio::select! {
            Some(question) = self.admin.questions.recv() => return Ok(Wake::Asked(question)),
            Some(news) = self.admin.news.recv() => return Ok(Wake::Judged(news)),
            successor = self.handover.next_successor() => return Ok(Wake::Successor(successor)),
            () = self.stop_signals.next() => return Ok(Wake::Stop),
            _ = self.ticks.tick() => {
                self.tick();
                return Ok(Wake::Tick);
            }
            reports = self.addresses.reports.recv() => self.observe(reports.context("the announcer has stopped")?),
            Ok(()) = self.deleted_pods.changed() => {
                let pods = self.deleted_pods.borrow_and_update().clone();
                self.data_plane.avoid_deleted(&pods);
            }
            hosts = self.data_plane.prober.next_changes() => self.data_plane.follow_health(hosts),
            Some(answer) = self.resolver.answers.recv() => self.resolver.take_answer(answer, &mut self.planner),
            Some(()) = self.peers.changed() => self.follow_peers(),
            () = sleep(kernel_path::LOAD_POLL), if is_loading => self.drive_kernel(Kernel::poll_load),
        }
        Ok(Wake::Inputs)
    }

    pub fn observe(&mut self, reports: Vec<Report>) {
        let machine = Some(&self.name).filter(|_| self.peers.are_expected);
        self.moves.begin(self.addresses.observe(reports, machine, &mut self.planner));
        self.follow_moves();
        self.weigh_addresses();
    }

    fn tick(&mut self) {
        // Return freed memory now. The allocator would wait until it is next busy, which an idle process never is.
        mimalloc::collect(true);
        self.data_plane.retry_binds();
        self.drive_kernel(Kernel::tick);
        self.follow_moves();
        self.planner.set_time(unix_time());
        self.weigh_addresses();
        self.data_plane.budgets.divide(&self.data_plane.balancers, &self.addresses);
        if self.is_plan_complete {
            self.update_lookups();
            self.data_plane.keep_own_probes(&self.name, &self.addresses);
            self.history.tick(&self.data_plane, unix_time());
        }
    }

    /// What differs between the planner's plan and the one in force.
    pub fn plan_update(&mut self) -> PlanUpdate {
        if let Some(server) = &self.name_server {
            server.publish_texts(self.planner.challenge_records().values().cloned().collect());
        }
        let mut balancers = self.planner.spec_changes();
        let mut addresses = balancers.iter().flat_map(|(_, spec)| spec).flat_map(|spec| &spec.plan.addresses);
        // A folder starts the kernel path only for an address beyond loopback, so a trial leaves the machine as it was.
        if self.data_plane.kernel_path.is_untried() && addresses.any(|address| !address.assigned.ip.is_loopback()) {
            self.start_kernel(None);
            let newer = self.planner.spec_changes();
            balancers = balancers.into_iter().chain(newer).collect::<BTreeMap<_, _>>().into_iter().collect();
        }
        balancers.retain(|(id, spec)| self.data_plane.spec(id) != spec.as_ref());
        PlanUpdate { balancers, bgp: self.planner.bgp_plans(), router_ids: self.planner.router_ids() }
    }

    /// The machine has every balancer's plan, so whatever else the last process left can go.
    pub fn plan_is_complete(&mut self) {
        self.data_plane.plan_is_complete();
        let DataPlane { prober, announcer, .. } = &self.data_plane;
        prober.follow(self.name.clone(), announcer.share_probes(prober.report()));
        self.drive_kernel(Kernel::poll_load);
        (self.is_plan_complete, self.is_ready) = (true, true);
        self.weigh_addresses();
    }

    /// Sets the other machines. Call this before the first plan, or this machine assumes that it is alone.
    pub fn set_peers(&mut self, peers: Peers) {
        let listed = || peers.machines.iter().filter(|(name, _)| **name != self.name);
        self.name_server.iter().for_each(|server| server.set_other_machines(listed().map(|(_, address)| address.ip())));
        self.data_plane.kernel_path.set_peers(self.peers.with_unheard(listed()), peers.tunnel_cookie());
        self.admin.peers.send_replace(peers.clone());
        self.data_plane.announcer.set_peers(peers);
    }

    fn follow_peers(&mut self) {
        let (machines, dead) = self.peers.look();
        dead.iter().for_each(|machine| self.data_plane.suspect_members_on(machine));
        let cookie = self.data_plane.kernel_path.tunnel_cookie;
        self.drive_kernel(|kernel| kernel.set_machines(machines, cookie));
    }

    /// Updates the DNS lookups. Returns true once the first plan no longer has to wait for them.
    pub fn update_lookups(&mut self) -> bool {
        self.resolver.update(&mut self.planner, self.peers.addresses())
    }

    /// Chooses the addresses that status and DNS publish. Call this when the plan, a holder or a member's health may
    /// have changed.
    pub fn weigh_addresses(&mut self) {
        let hosts = self.addresses.weigh(&self.data_plane, &mut self.planner);
        if let Some(server) = self.name_server.as_ref().filter(|_| self.is_ready) {
            server.publish(hosts);
        }
    }

    /// Tries the kernel path, unless that was done before. `lock` is the predecessor's.
    pub fn start_kernel(&mut self, lock: Option<OwnedFd>) {
        if self.data_plane.kernel_path.begin(lock) {
            if let Some(leavers) = self.data_plane.kernel_path.kernel.as_ref().map(Kernel::leavers) {
                self.data_plane.announcer.follow_leavers(move |machines| leavers.set(machines));
            }
            self.follow_peers();
            if self.is_plan_complete {
                self.data_plane.plan_is_complete();
            }
        }
        self.drive_kernel(Kernel::poll_load);
    }

    /// Does `step`, and tells the planner if the kernel path has failed.
    fn drive_kernel(&mut self, step: impl FnOnce(&mut Kernel)) {
        if let Some(why) = self.data_plane.kernel_path.drive(&self.data_plane.announcer, step) {
            self.planner.lose_kernel(why);
        }
    }

    async fn await_verifier(&mut self) -> Result<()> {
        while self.data_plane.kernel_path.is_loading() {
            if timeout(kernel_path::LOAD_POLL, self.stop_signals.next()).await.is_ok() {
                bail!("stopped while the kernel was checking its programs");
            }
            self.drive_kernel(Kernel::poll_load);
        }
        Ok(())
    }

    pub fn new_fault_events(&mut self) -> FaultEvents {
        self.reported_faults.update(&Faults::of(&self.name, &self.data_plane), &self.addresses)
    }
}
