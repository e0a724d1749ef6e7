use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::{IpAddr, Ipv4Addr, UdpSocket};
use std::os::fd::OwnedFd;
use std::time::Duration;

use loadline_model::{AddressFilter, AddressPlan, BgpPlans, Machines, ProbeReport, ProbeReports, Protocol, Serving};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::{oneshot, watch};

use crate::bgp::{PeerStates, SessionState};
use crate::election::{DeletedPods, ElectionState, Peers};
use crate::task::Task;

const NICENESS: i32 = -10;

#[derive(Debug)]
pub struct Options {
    pub machine: String,
    /// The socket for heartbeats between machines; `None` on a standalone machine.
    pub socket: Option<UdpSocket>,
    /// The interface for addresses that are in no interface's subnet, and whose pool names no interface.
    pub interface: Option<String>,
    /// How long a machine may be silent before it counts as dead.
    pub dead_after: Duration,
    /// True if this process is taking over from one that still announces for this machine. The announcer then only
    /// prepares its addresses, until [`Announcer::take_over`] is called.
    pub is_heir: bool,
}

/// The state that an announcer hands to the next process, along with the sockets of its BGP sessions. No address moves
/// to another machine, so neither the other machines nor the routers notice the handover.
#[derive(Debug, Serialize, Deserialize)]
pub struct AnnouncerState {
    pub(crate) seat: ElectionState,
    pub(crate) sessions: BTreeMap<String, SessionState>,
}

/// The sockets of each BGP session, by the BgpPeer's name.
pub(crate) type Sockets = BTreeMap<String, Vec<OwnedFd>>;

/// The state that the announcer's thread publishes to its handle.
#[derive(Clone, Debug, Default)]
pub(crate) struct Published {
    pub machines: watch::Sender<Machines>,
    pub answering: watch::Sender<BTreeSet<String>>,
    pub bgp: watch::Sender<PeerStates>,
    pub vouched: watch::Sender<BTreeSet<u32>>,
    pub leaving: watch::Sender<BTreeSet<IpAddr>>,
    pub passing: watch::Sender<BTreeSet<String>>,
    pub deleted_pods: watch::Sender<DeletedPods>,
    pub probe_reports: watch::Sender<ProbeReports>,
}

pub(crate) type LeaversHook = Box<dyn Fn(&[(IpAddr, AddressFilter)]) + Send + Sync>;

/// An address that the data path is ready for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Offer {
    pub plan: AddressPlan,
    pub listening: Listening,
}

/// How many of an address's listeners are bound on this machine, and why not all.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Listening {
    All,
    Some(String),
    None(String),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AddressState {
    pub holder: Option<String>,
    /// `None` until the machines have had time to elect a holder.
    pub serving: Option<Serving>,
}

/// An address's new state; `None` once it is no longer offered.
pub type Report = (IpAddr, Option<AddressState>);

pub(crate) enum Command {
    Offer(Vec<(IpAddr, Option<Offer>)>),
    Peers(Peers),
    BgpPeers(BgpPlans, BTreeMap<String, Ipv4Addr>),
    Vouch(Vec<u32>),
    Direct {
        takes: bool,
        answers_tests: bool,
    },
    /// The sender is dropped once every offer has been set up.
    Settle(oneshot::Sender<()>),
    TakeOver(Option<AnnouncerState>, Sockets),
    HandOver(oneshot::Sender<(AnnouncerState, Sockets)>),
    Pause(oneshot::Sender<(AnnouncerState, Sockets)>),
    FollowLeavers(LeaversHook),
    StopKeeping(Vec<IpAddr>, &'static [Protocol]),
    DeletedPods(Vec<IpAddr>),
    ShareProbes(watch::Receiver<ProbeReport>),
    Sweep,
    Withdraw,
    Stop(oneshot::Sender<()>),
}

/// The handle to the announcer's thread. The thread is dedicated, so that no other work can delay a heartbeat. The size
/// of the plan bounds the queues of commands and reports.
#[derive(Debug)]
pub struct Announcer {
    commands: UnboundedSender<Command>,
    published: Published,
}

impl Announcer {
    pub fn start(options: Options) -> io::Result<(Self, UnboundedReceiver<Vec<Report>>)> {
        let (commands, inbox) = unbounded_channel();
        let (reporter, reports) = unbounded_channel();
        let published = Published::default();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let task = {
            let _context = runtime.enter();
            Task::new(options, reporter, published.clone())
        };
        let task = match task {
            Ok(task) => task,
            Err(error) => {
                runtime.shutdown_background();
                return Err(error);
            }
        };
        std::thread::Builder::new().name("announcer".into()).spawn(move || {
            // On Linux the priority applies to this thread alone. Without CAP_SYS_NICE the call fails, and the thread
            // relies on the scheduler's preference for threads that mostly sleep.
            let _ = rustix::process::setpriority_process(None, NICENESS);
            runtime.block_on(task.run(inbox))
        })?;
        Ok((Self { commands, published }, reports))
    }

    /// Adds or updates addresses. An offer of `None` removes its address.
    pub fn offer(&self, offers: Vec<(IpAddr, Option<Offer>)>) {
        self.send(Command::Offer(offers));
    }

    /// Sets the other machines. Call it before the first offer, or this machine assumes that it is alone.
    pub fn set_peers(&self, peers: Peers) {
        self.send(Command::Peers(peers));
    }

    /// Tells the other machines that this one accepts direct traffic for its pods.
    pub fn take_direct(&self) {
        self.set_direct(true, false);
    }

    /// Tells the other machines whether this one accepts direct traffic, and whether it answers their path tests.
    pub fn set_direct(&self, takes: bool, answers_tests: bool) {
        self.send(Command::Direct { takes, answers_tests });
    }

    /// The live machines that answer path tests.
    pub fn answering_machines(&self) -> BTreeSet<String> {
        self.published.answering.borrow().clone()
    }

    pub fn machines(&self) -> watch::Receiver<Machines> {
        self.published.machines.subscribe()
    }

    /// Sets the BGP peers. Call it only after every address of the plan has been offered.
    pub fn set_bgp_peers(&self, plans: BgpPlans) {
        self.set_bgp_peers_with(plans, BTreeMap::new());
    }

    /// Sets the BGP peers, and the BGP identifier to use with each peer that `identifiers` names.
    pub fn set_bgp_peers_with(&self, plans: BgpPlans, identifiers: BTreeMap<String, Ipv4Addr>) {
        self.send(Command::BgpPeers(plans, identifiers));
    }

    pub fn bgp_peers(&self) -> PeerStates {
        self.published.bgp.borrow().clone()
    }

    /// Tells the other machines which waiting pods this one could use, each identified by a hash. Returns the pods that
    /// every live machine could use at the last count.
    pub fn vouch(&self, pods: BTreeSet<u32>) -> BTreeSet<u32> {
        self.send(Command::Vouch(pods.into_iter().collect()));
        self.published.vouched.borrow().clone()
    }

    /// Has `hook` told of the machines that have given addresses up and kept their connections. It runs on the
    /// announcer's thread, before this machine announces any of those addresses.
    pub fn follow_leavers(&self, hook: impl Fn(&[(IpAddr, AddressFilter)]) + Send + Sync + 'static) {
        self.send(Command::FollowLeavers(Box::new(hook)));
    }

    /// The addresses that this machine is giving up on purpose, or has given up, and whose connections it keeps.
    pub fn leaving(&self) -> BTreeSet<IpAddr> {
        self.published.leaving.borrow().clone()
    }

    /// Whether `machine` would pass this one the packets of the connections that it has kept.
    pub fn passes_on(&self, machine: &str) -> bool {
        self.published.passing.borrow().contains(machine)
    }

    /// Tells the other machines that this one keeps no connection of these protocols on these addresses.
    pub fn stop_keeping(&self, addresses: Vec<IpAddr>, protocols: &'static [Protocol]) {
        if !addresses.is_empty() {
            self.send(Command::StopKeeping(addresses, protocols));
        }
    }

    /// Tells every machine that the pods at these addresses are being deleted.
    pub fn tell_deleted(&self, pods: Vec<IpAddr>) {
        if !pods.is_empty() {
            self.send(Command::DeletedPods(pods));
        }
    }

    pub fn deleted_pods(&self) -> watch::Receiver<DeletedPods> {
        self.published.deleted_pods.subscribe()
    }

    /// Has the heartbeats carry this machine's report on its probes, and returns the other machines' reports. Call it
    /// once the machine probes every member of its plan.
    pub fn share_probes(&self, own: watch::Receiver<ProbeReport>) -> watch::Receiver<ProbeReports> {
        self.send(Command::ShareProbes(own));
        self.published.probe_reports.subscribe()
    }

    /// Waits until every offer has been set up.
    pub async fn settle(&self) {
        let (done, settled) = oneshot::channel();
        self.send(Command::Settle(done));
        let _ = settled.await;
    }

    /// Ends the thread and returns its state for the next process. The routes and BGP sessions stay in place.
    pub async fn hand_over(&self) -> Option<(AnnouncerState, Sockets)> {
        let (sender, state) = oneshot::channel();
        self.send(Command::HandOver(sender));
        state.await.ok()
    }

    /// Like [`hand_over`](Self::hand_over), but the thread only waits. [`take_over`](Self::take_over) with the same
    /// state has it go on, and [`stop`](Self::stop) ends it and leaves the routes in place.
    pub async fn pause(&self) -> Option<(AnnouncerState, Sockets)> {
        let (sender, state) = oneshot::channel();
        self.send(Command::Pause(sender));
        state.await.ok()
    }

    /// Starts announcing, from the state that the previous process handed over. With no state, the announcer starts as
    /// it does after a crash.
    pub fn take_over(&self, state: Option<AnnouncerState>, sockets: Sockets) {
        self.send(Command::TakeOver(state, sockets));
    }

    /// Removes the routes that an earlier process left for addresses that are no longer offered. Call it after every
    /// address has been offered.
    pub fn sweep(&self) {
        self.send(Command::Sweep);
    }

    /// Permanently gives up every address to the other machines. The routes stay, so that connections can finish.
    pub fn withdraw(&self) {
        self.send(Command::Withdraw);
    }

    /// Removes the routes, and ends the thread.
    pub async fn stop(&self) {
        let (done, stopped) = oneshot::channel();
        self.send(Command::Stop(done));
        let _ = stopped.await;
    }

    fn send(&self, command: Command) {
        // If the thread has ended, the channel of reports is closed too, and the caller watches that.
        let _ = self.commands.send(command);
    }
}
