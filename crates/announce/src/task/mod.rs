//! The announcer's loop: joins the election to routes, interfaces and sockets.

mod addresses;
mod table;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::unix::net::UnixDatagram;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::stream::BoxStream;
use futures_util::{FutureExt, StreamExt};
use loadline_model::{AddressFilter, AddressPlan, ProbeReport};
use rtnetlink::MulticastGroup;
use tokio::net::UdpSocket;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};
use tokio::sync::{oneshot, watch};

use self::addresses::SetupError;
use crate::announcer::{
    AddressState, AnnouncerState, Command, LeaversHook, Offer, Options, Published, Report, Sockets,
};
use crate::bgp::{PeerStates, Speaker};
use crate::election::Election;
use crate::interfaces::Interfaces;
use crate::layer2::Responder;
use crate::routes::{Routes, lock_table};

/// How long an address may lack a holder, beyond a machine's silence, before that is reported.
const UNHELD_GRACE: Duration = Duration::from_millis(2600);
/// How often routes and rules that another program removed are put back.
const REPAIR: Duration = Duration::from_secs(10);
/// How many queued heartbeats are read before the election is polled. A poll may review every address.
const DATAGRAMS_A_TURN: usize = 1024;
/// The kernel caps this at `rmem_max`. A fleet of hundreds may answer all at once.
const RECEIVE_BUFFER: usize = 4 << 20;
const MAX_DATAGRAM: usize = 1500;

pub(crate) struct Task {
    machine: String,
    fallback_interface: Option<String>,
    socket: Option<UdpSocket>,
    routes: Routes,
    table_lock: Option<UnixDatagram>,
    /// An item for each change of a link or its addresses.
    link_changes: BoxStream<'static, ()>,
    interfaces: Arc<Interfaces>,
    election: Election,
    own_report: Option<watch::Receiver<ProbeReport>>,
    responder: Responder,
    speaker: Speaker,
    sessions: watch::Receiver<PeerStates>,
    /// True if the addresses to announce by BGP may have changed.
    is_speaker_stale: bool,
    /// The addresses that the routers have been told of.
    announced: BTreeSet<IpAddr>,
    /// The hook, with what it was last told.
    leavers: Option<(LeaversHook, Vec<(IpAddr, AddressFilter)>)>,
    /// True while another process announces for this machine.
    is_taking_over: bool,
    settling: Vec<oneshot::Sender<()>>,
    unheld_grace: Duration,
    addresses: BTreeMap<IpAddr, Address>,
    to_set_up: BTreeSet<IpAddr>,
    withdrawn: bool,
    next_repair: Instant,
    /// When the addresses' states must next be checked and reported.
    next_report: Option<Instant>,
    reporter: UnboundedSender<Vec<Report>>,
    published: Published,
}

struct Address {
    /// `None` from the removal of the offer until the address's route is removed.
    offer: Option<Offer>,
    /// The source address of the installed route; the outer `None` means that no route is installed.
    route: Option<Option<IpAddr>>,
    /// This machine's role for the address, or why it can't serve it; `None` until the address is set up.
    role: Option<Result<Role, SetupError>>,
    /// True if the address is announced by BGP and is set up, whether or not a session is up.
    is_routable: bool,
    unheld_since: Option<Instant>,
    reported: AddressState,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    /// The address needs no election: it is on loopback, is the machine's own, or is routed by the operator.
    Direct,
    Candidate,
}

impl Task {
    pub fn new(options: Options, reporter: UnboundedSender<Vec<Report>>, published: Published) -> io::Result<Self> {
        // Notifications can overflow a netlink socket, so requests use a separate one.
        let (connection, netlink, _) = rtnetlink::new_connection()?;
        tokio::spawn(connection);
        let groups = [MulticastGroup::Link, MulticastGroup::Ipv4Ifaddr, MulticastGroup::Ipv6Ifaddr];
        let (connection, _, notices) = rtnetlink::new_multicast_connection(&groups)?;
        tokio::spawn(connection);
        let register = |socket: std::net::UdpSocket| {
            socket2::SockRef::from(&socket).set_recv_buffer_size(RECEIVE_BUFFER)?;
            socket.set_nonblocking(true).and_then(|()| UdpSocket::from_std(socket))
        };
        let mut run = [0; 8];
        aws_lc_rs::rand::fill(&mut run).map_err(|_| io::Error::other("no random numbers"))?;
        let now = Instant::now();
        Ok(Self {
            election: Election::new(options.machine.clone(), u64::from_ne_bytes(run), options.dead_after, now),
            own_report: None,
            speaker: Speaker::new(options.machine.clone(), published.bgp.clone()),
            sessions: published.bgp.subscribe(),
            is_speaker_stale: false,
            announced: BTreeSet::new(),
            leavers: None,
            is_taking_over: options.is_heir,
            settling: Vec::new(),
            unheld_grace: UNHELD_GRACE + options.dead_after,
            machine: options.machine,
            fallback_interface: options.interface,
            socket: options.socket.map(register).transpose()?,
            routes: Routes(netlink),
            table_lock: None,
            link_changes: notices.map(drop).chain(futures_util::stream::pending()).boxed(),
            interfaces: Arc::default(),
            responder: Responder::default(),
            addresses: BTreeMap::new(),
            to_set_up: BTreeSet::new(),
            withdrawn: false,
            next_repair: now + REPAIR,
            next_report: None,
            reporter,
            published,
        })
    }

    pub async fn run(mut self, mut commands: UnboundedReceiver<Command>) {
        self.read_interfaces().await;
        let mut datagram = [0; MAX_DATAGRAM];
        loop {
            let deadline = [self.responder.deadline(), self.next_report]
                .into_iter()
                .flatten()
                .fold(self.election.deadline(), Instant::min);
            tokio::select! {
                command = commands.recv() => match command {
                    Some(Command::Stop(_done)) if self.is_taking_over => return,
                    Some(Command::Stop(_done)) => {
                        self.tell_leavers(Vec::new());
                        return self.remove_routes().await;
                    }
                    Some(Command::HandOver(reply)) => return drop(reply.send(self.hand_over().await)),
                    Some(command) => self.handle_command(command).await,
                    None => return,
                },
                Ok((length, source)) = receive(self.socket.as_ref(), &mut datagram), if !self.is_taking_over => {
                    self.election.handle_datagram(source, &datagram[..length], Instant::now());
                }
                asked = self.responder.next_question() => {
                    // Advance the election first, in case the request was queued while this process was frozen.
                    self.advance();
                    if self.election.holds(asked.target()) {
                        self.responder.answer(&asked);
                    }
                }
                _ = self.sessions.changed() => self.review_bgp(),
                _ = self.link_changes.next() => self.read_interfaces().await,
                () = tokio::task::yield_now(), if !self.to_set_up.is_empty() => self.set_up_some().await,
                () = tokio::time::sleep_until(deadline.into()), if !self.is_taking_over => {}
            }
            if Instant::now() >= self.next_repair {
                self.repair().await;
            }
            self.advance();
            if self.to_set_up.is_empty() {
                self.settling.clear();
                self.update_bgp().await;
            }
        }
    }

    async fn handle_command(&mut self, command: Command) {
        match command {
            Command::Offer(offers) => {
                for (ip, offer) in offers {
                    let blank = || Address {
                        offer: None,
                        route: None,
                        role: None,
                        is_routable: false,
                        unheld_since: None,
                        reported: AddressState::default(),
                    };
                    let address = self.addresses.entry(ip).or_insert_with(blank);
                    if offer.is_none() || address.offer != offer {
                        address.offer = offer;
                        self.to_set_up.insert(ip);
                    }
                }
            }
            Command::Peers(peers) => self.election.set_peers(&peers, Instant::now()),
            Command::BgpPeers(plans, identifiers) => {
                self.speaker.identifiers = identifiers;
                (self.speaker.plans, self.is_speaker_stale) = (Some(plans), true);
                self.review_bgp();
            }
            Command::Vouch(pods) => self.election.vouched = pods,
            Command::Settle(done) => self.settling.push(done),
            Command::TakeOver(state, mut sockets) => {
                self.is_taking_over = false;
                self.table_lock = self
                    .addresses
                    .values()
                    .any(|address| address.route.is_some())
                    .then(lock_table)
                    .and_then(Result::ok);
                if let Some(AnnouncerState { seat, sessions }) = state {
                    self.election.take_over(seat, Instant::now());
                    let with_sockets =
                        |(name, session)| Some((String::clone(&name), (session, sockets.remove(&name)?)));
                    self.speaker.inherited = sessions.into_iter().filter_map(with_sockets).collect();
                }
            }
            Command::Direct { takes, answers_tests } => {
                (self.election.takes_direct, self.election.answers_path_tests) = (takes, answers_tests)
            }
            Command::Pause(reply) => {
                self.is_taking_over = true;
                drop(reply.send(self.hand_over().await));
            }
            Command::FollowLeavers(hook) => {
                self.leavers = Some((hook, Vec::new()));
                self.tell_leavers(self.election.leavers());
            }
            Command::StopKeeping(addresses, protocols) => {
                addresses.into_iter().for_each(|ip| self.election.stop_keeping(ip, protocols));
            }
            Command::DeletedPods(pods) => self.election.note_deleted(pods, Instant::now()),
            Command::ShareProbes(mut own) => {
                own.mark_changed();
                self.own_report = Some(own);
            }
            Command::Sweep => self.sweep().await,
            Command::Withdraw | Command::Stop(_) | Command::HandOver(_) => {
                (self.withdrawn, self.is_speaker_stale) = (true, true);
                (self.own_report, self.election.probe_report) = (None, None);
                self.addresses
                    .keys()
                    .copied()
                    .collect::<Vec<_>>()
                    .into_iter()
                    .for_each(|ip| self.set_fitness(ip, None));
            }
        }
    }

    fn tell_leavers(&mut self, leavers: Vec<(IpAddr, AddressFilter)>) {
        if let Some((hook, told)) = self.leavers.as_mut().filter(|(_, told)| *told != leavers) {
            hook(&leavers);
            *told = leavers;
        }
    }

    async fn hand_over(&mut self) -> (AnnouncerState, Sockets) {
        let left = self.speaker.leave(true).await.into_iter();
        let (sessions, sockets) =
            left.map(|(name, (session, sockets))| ((name.clone(), session), (name, sockets))).unzip();
        self.table_lock = None;
        (AnnouncerState { seat: self.election.state(Instant::now()), sessions }, sockets)
    }

    fn review_bgp(&mut self) {
        self.to_set_up.extend(self.addresses.iter().filter(|(_, address)| address.is_routable).map(|(ip, _)| ip));
    }

    /// Updates the addresses that are announced by BGP. Every machine announces such an address. It still has an
    /// election, to learn whether any machine announces it, and so that a draining machine stops only if another
    /// continues.
    async fn update_bgp(&mut self) {
        if self.is_taking_over || !std::mem::take(&mut self.is_speaker_stale) {
            return;
        }
        let plans = self
            .addresses
            .values()
            .filter(|address| address.is_routable && !self.withdrawn)
            .filter_map(|address| Some(&address.offer.as_ref()?.plan));
        let wanted: Vec<_> = plans
            .filter(|plan| should_announce(plan, &self.election, &self.machine))
            .map(|plan| &plan.assigned)
            .collect();
        self.announced = wanted.iter().map(|address| address.ip).collect();
        self.speaker.follow(&wanted, &self.interfaces, &self.routes).await;
    }

    fn advance(&mut self) {
        if self.is_taking_over {
            return;
        }
        self.read_queued();
        if let Some(own) = self.own_report.as_mut().filter(|own| own.has_changed().unwrap_or(false)) {
            self.election.probe_report = Some(own.borrow_and_update().clone());
        }
        let now = Instant::now();
        let output = self.election.poll(now);
        for (peer, datagram) in output.datagrams {
            // Send errors are ignored, since the protocol tolerates lost heartbeats.
            let _ = self.socket.as_ref().map(|socket| socket2::SockRef::from(socket).send_to(&datagram, &peer.into()));
        }
        if output.changed {
            self.tell_leavers(self.election.leavers());
        }
        output.deleted_pods.into_iter().for_each(|pods| drop(self.published.deleted_pods.send_replace(pods)));
        output.to_announce.into_iter().for_each(|ip| self.responder.announce(ip, now));
        self.responder.poll(now, self.election.held());
        self.is_speaker_stale |= output.changed;
        if output.changed || output.has_new_report {
            let reports = self.election.probe_reports();
            if *self.published.probe_reports.borrow() != reports {
                self.published.probe_reports.send_replace(reports);
            }
        }
        if output.is_beat && !self.election.vouched.is_empty() {
            self.published.vouched.send_replace(self.election.vouched_by_all());
        }
        if output.changed || self.next_report.is_some_and(|due| due <= now) {
            self.report(now);
        }
    }

    fn read_queued(&mut self) {
        let (Some(socket), mut datagram) = (&self.socket, [0; MAX_DATAGRAM]) else { return };
        for _ in 0..DATAGRAMS_A_TURN {
            let Ok((length, source)) = socket.try_recv_from(&mut datagram) else { return };
            self.election.handle_datagram(source, &datagram[..length], Instant::now());
        }
    }

    async fn read_interfaces(&mut self) {
        while self.link_changes.next().now_or_never().is_some() {}
        match Interfaces::read(&self.routes.0).await {
            Ok(interfaces) if interfaces == *self.interfaces => {}
            Ok(interfaces) => {
                self.interfaces = interfaces.into();
                self.to_set_up.extend(self.addresses.keys());
            }
            Err(error) => tracing::warn!("cannot read the network interfaces: {error}"),
        }
    }
}

fn should_announce(plan: &AddressPlan, election: &Election, machine: &str) -> bool {
    !plan.is_reluctant || election.holder(plan.assigned.ip).is_none_or(|holder| holder == machine)
}

async fn receive(socket: Option<&UdpSocket>, buffer: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
    match socket {
        Some(socket) => socket.recv_from(buffer).await,
        None => std::future::pending().await,
    }
}
