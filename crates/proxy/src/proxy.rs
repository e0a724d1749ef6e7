//! Starts the workers, and gives them their sockets.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;
use std::net::IpAddr;
use std::num::NonZeroUsize;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};

use loadline_members::{MAX_PROBES_AT_ONCE, Moment};
use loadline_model::{ListenerKey, Protocol};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::runtime::RuntimeMetrics;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

use crate::bind::{address_of, bind, bind_anywhere, extend, make_transparent};
use crate::common::{self, Common};
use crate::listener::Listener;
use crate::listening::{Listening, SharedSockets};
use crate::quota::Quota;
use crate::relay::FrozenRelay;
use crate::socket::identity;
use crate::udp::{FlowState, RawSender};
use crate::worker::{self, Command, Done, Opening};

/// Where the limit on files is higher, this bounds memory instead.
const MAX_CONNECTIONS: u64 = 1 << 20;

/// The handle to the workers. They end, and their connections with them, when it is dropped.
#[derive(Debug)]
pub struct Proxy {
    /// A command follows from a plan's change or holds a client's socket, so the plan and the files bound the queues.
    workers: Vec<UnboundedSender<Command>>,
    runtimes: Vec<RuntimeMetrics>,
    quota: Mutex<Quota>,
    listening: Mutex<Listening>,
    common: Arc<Common>,
    /// How many relays it has resumed, so that the workers take turns with them.
    resumed: AtomicUsize,
    /// This is set while another process still serves the same sockets.
    inherited: Mutex<Option<Inherited>>,
}

/// Which parser reads the requests of HTTP/1.1 that both can read. Both give them to the same pipeline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Http1Parser {
    Fast,
    Hyper,
}

/// Each listener's sockets.
pub type Sockets = BTreeMap<ListenerKey, Vec<OwnedFd>>;

#[derive(Debug)]
struct Inherited {
    unclaimed: Sockets,
    /// How many listeners the other process has.
    listeners: usize,
    /// No client is accepted on these yet, so none is lost if this process fails to start.
    opened: BTreeMap<ListenerKey, Opened>,
}

type Opened = (Arc<Listener>, Vec<OwnedFd>, Option<Arc<RawSender>>);

/// UDP flows with their sockets towards members, by the identity of the listener's socket that gets their datagrams.
type FlowsBySocket = HashMap<u64, Vec<(FlowState, OwnedFd)>>;

impl Proxy {
    pub fn start(workers: NonZeroUsize) -> io::Result<Self> {
        Self::start_with(workers, Http1Parser::Fast)
    }

    pub fn start_with(workers: NonZeroUsize, parser: Http1Parser) -> io::Result<Self> {
        let capacity = (connection_limit() as usize / workers).max(1);
        let (senders, inboxes): (Vec<_>, Vec<_>) = (0..workers.get()).map(|_| unbounded_channel()).unzip();
        let spawn = |(index, inbox)| {
            worker::spawn(index, capacity, parser, inbox, senders.iter().map(UnboundedSender::downgrade).collect())
        };
        Ok(Self {
            runtimes: inboxes.into_iter().enumerate().map(spawn).collect::<io::Result<_>>()?,
            workers: senders,
            quota: Mutex::new(Quota::new(2 * capacity)),
            listening: Mutex::new(Listening::new(workers.get(), 2 * capacity * workers.get())),
            common: Arc::default(),
            inherited: Mutex::default(),
            resumed: AtomicUsize::new(0),
        })
    }

    pub fn tasks(&self) -> usize {
        self.runtimes.iter().map(RuntimeMetrics::num_alive_tasks).sum()
    }

    /// Copies of every listening socket. [`shared_sockets`](Self::shared_sockets) needs no further files.
    pub fn sockets(&self) -> io::Result<Sockets> {
        let copies = |sockets: Vec<Arc<OwnedFd>>| sockets.iter().map(|one| one.try_clone()).collect::<io::Result<_>>();
        self.shared_sockets().into_iter().map(|(key, sockets)| Ok((key, copies(sockets)?))).collect()
    }

    /// Every listening socket, for a successor. A listener's port is not free until these are dropped.
    pub fn shared_sockets(&self) -> SharedSockets {
        self.listening().sockets.clone()
    }

    /// Has listeners use these sockets in place of new ones. They take no client until [`take_over`](Self::take_over).
    pub fn inherit(&self, unclaimed: Sockets) {
        self.pause_common(true);
        *self.inherited() = Some(Inherited { listeners: unclaimed.len(), unclaimed, opened: BTreeMap::new() });
    }

    pub fn take_over(&self) -> io::Result<()> {
        self.take_over_with(Vec::new())
    }

    /// Like [`take_over`](Self::take_over), and goes on with the other process's [`flows`](Self::flows).
    pub fn take_over_with(&self, flows: Vec<(FlowState, OwnedFd)>) -> io::Result<()> {
        let mut by_socket = FlowsBySocket::new();
        flows.into_iter().for_each(|flow| by_socket.entry(flow.0.socket).or_default().push(flow));
        let opened = self.inherited().take().into_iter().flat_map(|inherited| inherited.opened.into_values());
        self.pause_common(false);
        opened.into_iter().try_for_each(|opened| self.hand_out(opened, &mut by_socket))
    }

    /// Every UDP flow, with its socket towards its member.
    pub fn flows(&self) -> Vec<(FlowState, Arc<OwnedFd>)> {
        self.collect(Command::ListFlows)
    }

    /// Stops or starts passing members' datagrams on. They queue meanwhile, for this process or another to read.
    pub fn pause_replies(&self, is_paused: bool) {
        self.on_every_worker(|done| Command::PauseReplies(is_paused, done));
    }

    /// Stops or starts accepting the clients of listeners that have no socket of their own. They queue meanwhile.
    pub fn pause_common(&self, is_paused: bool) {
        self.common.is_paused.send_replace(is_paused);
    }

    /// Stops every relay between plain sockets, for another process to [resume](Self::resume_relay). Connections with
    /// TLS or HTTP can't move, and go on here.
    pub fn freeze_relays(&self) -> Vec<FrozenRelay> {
        self.collect(Command::Freeze)
    }

    fn collect<T>(&self, command: impl Fn(mpsc::Sender<Vec<T>>) -> Command) -> Vec<T> {
        let (sender, parts) = mpsc::channel();
        self.workers.iter().for_each(|worker| drop(worker.send(command(sender.clone()))));
        drop(sender);
        parts.into_iter().flatten().collect()
    }

    /// Goes on with a relay that another process has frozen. `listener` must be the one that its state names.
    pub fn resume_relay(&self, listener: &Arc<Listener>, relay: FrozenRelay) {
        let worker = &self.workers[self.resumed.fetch_add(1, Relaxed) % self.workers.len()];
        let _ = worker.send(Command::Resume(Arc::clone(listener), Box::new(relay)));
    }

    fn inherited(&self) -> MutexGuard<'_, Option<Inherited>> {
        self.inherited.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn quota(&self) -> MutexGuard<'_, Quota> {
        self.quota.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn listening(&self) -> MutexGuard<'_, Listening> {
        self.listening.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn obtain(&self, listener: &Listener, is_steered: bool) -> io::Result<Vec<OwnedFd>> {
        self.quota().take(listener)?;
        self.inherit_or_bind(listener.key, is_steered).inspect_err(|_| self.quota().give_back(listener.key))
    }

    fn inherit_or_bind(&self, key: ListenerKey, is_steered: bool) -> io::Result<Vec<OwnedFd>> {
        let fits = |sockets: &Vec<OwnedFd>| (address_of(sockets) != Some(key.address)) == is_steered;
        let claimed = self
            .inherited()
            .as_mut()
            .and_then(|inherited| inherited.unclaimed.extract_if(key..=key, |_, sockets| fits(sockets)).next());
        let others = self.inherited().as_ref().map_or(0, |inherited| inherited.listeners + inherited.opened.len());
        let count = self.listening().width(others);
        match claimed {
            Some((_, sockets)) => extend(sockets, key, count),
            None if is_steered => bind_anywhere(key, count),
            None => bind(key, count),
        }
    }

    /// On return the sockets are bound, and clients queue on them.
    pub fn open(&self, listener: &Arc<Listener>) -> io::Result<()> {
        self.hand_out((Arc::clone(listener), self.obtain(listener, false)?, None), &mut FlowsBySocket::new())
    }

    /// Listens on any free port of the listener's address, and returns the socket that its clients must be steered to.
    pub fn open_steered(&self, listener: &Arc<Listener>) -> io::Result<OwnedFd> {
        let sockets = self.obtain(listener, true)?;
        let first = sockets.first().ok_or(io::ErrorKind::NotFound)?.try_clone()?;
        let is_udp = listener.key.protocol == Protocol::Udp;
        let sender = is_udp.then(|| RawSender::new(listener.key.address.ip()).map(Arc::new)).transpose()?;
        self.hand_out((Arc::clone(listener), sockets, sender), &mut FlowsBySocket::new()).map(|()| first)
    }

    /// If files are short, serves a TCP listener with no socket of its own, and returns the socket that its clients must
    /// be steered to. With `None` it has done nothing.
    pub fn open_without_socket(&self, listener: &Arc<Listener>) -> io::Result<Option<Arc<OwnedFd>>> {
        let key = common::KEYS[usize::from(listener.key.address.is_ipv6())];
        let is_open = self.listening().sockets.contains_key(&key);
        let is_due = match &*self.inherited() {
            Some(inherited) if inherited.unclaimed.contains_key(&listener.key) => false,
            // The other process may be steering this listener's clients to its common sockets.
            Some(inherited) if is_open || inherited.unclaimed.contains_key(&key) => true,
            other => self.listening().is_crowded(other.as_ref().map_or(0, |it| it.listeners.max(it.opened.len()))),
        };
        if !is_due || listener.key.protocol != Protocol::Tcp {
            return Ok(None);
        }
        if !is_open {
            self.open_common(key)?;
        }
        listener.closed_at.set(Moment::NEVER);
        self.common.add(listener);
        Ok(self.listening().sockets.get(&key).and_then(|sockets| sockets.first().cloned()))
    }

    fn open_common(&self, key: ListenerKey) -> io::Result<()> {
        let claimed = self.inherited().as_mut().and_then(|inherited| inherited.unclaimed.remove(&key));
        let count = self.workers.len();
        let sockets = claimed.map_or_else(|| bind_anywhere(key, count), |sockets| extend(sockets, key, count))?;
        sockets.iter().try_for_each(|socket| make_transparent(socket.into(), key.address))?;
        let sockets: Vec<_> = sockets.into_iter().map(Arc::new).collect();
        self.listening().add(key, &sockets);
        for (worker, socket) in self.workers.iter().cycle().zip(sockets) {
            let _ = worker.send(Command::OpenCommon(Arc::clone(&self.common), key, socket));
        }
        Ok(())
    }

    fn hand_out(&self, (listener, sockets, sender): Opened, flows: &mut FlowsBySocket) -> io::Result<()> {
        if let Some(inherited) = &mut *self.inherited() {
            inherited.opened.insert(listener.key, (listener, sockets, sender));
            return Ok(());
        }
        listener.closed_at.set(Moment::NEVER);
        let sockets: Vec<_> = sockets.into_iter().map(Arc::new).collect();
        let (first, spreads) = (self.listening().add(listener.key, &sockets), sockets.len() < self.workers.len());
        // A predecessor may have had more workers, and clients queue on each of its sockets.
        for (worker, socket) in self.workers.iter().cycle().skip(first).zip(sockets) {
            let flows = (!flows.is_empty()).then(|| flows.remove(&identity(&socket)?)).flatten().unwrap_or_default();
            let opening = Opening { listener: Arc::clone(&listener), socket, sender: sender.clone(), spreads, flows };
            worker.send(Command::Open(opening)).map_err(|_| io::Error::other("a worker has stopped"))?;
        }
        Ok(())
    }

    /// On return the sockets are closed, and can be bound again. TCP connections go on.
    pub fn close(&self, listeners: &[ListenerKey]) {
        let (without_sockets, were_the_last) = self.common.remove(listeners);
        without_sockets.iter().for_each(|listener| listener.note_closed());
        if were_the_last {
            common::KEYS.into_iter().for_each(|key| self.listening().remove(key));
            self.on_every_worker(|done| Command::Close(common::KEYS.into(), done));
        }
        for key in listeners {
            self.quota().give_back(*key);
            self.listening().remove(*key);
        }
        if let Some(inherited) = &mut *self.inherited() {
            listeners.iter().for_each(|key| drop(inherited.opened.remove(key)));
        } else if !listeners.is_empty() {
            self.on_every_worker(|done| Command::Close(listeners.to_vec(), done));
        }
    }

    /// Ends every connection to these addresses, while there is still a route by which clients can be told.
    pub fn disconnect(&self, addresses: &BTreeSet<IpAddr>) {
        if !addresses.is_empty() {
            self.on_every_worker(|done| Command::Disconnect(addresses.clone(), done));
        }
    }

    /// Has each HTTP connection to these addresses end with its next response, since another machine holds them now.
    pub fn send_clients_away(&self, addresses: &BTreeSet<IpAddr>) {
        self.workers.iter().for_each(|worker| drop(worker.send(Command::SendAway(addresses.clone()))));
    }

    /// Tests each TCP connection to these addresses, and within three seconds resets those whose client's packets no
    /// longer arrive. Clients on this machine reach an address whichever machine holds it, so theirs go on.
    pub fn drop_unreachable_clients(&self, addresses: &BTreeSet<IpAddr>) {
        self.workers.iter().for_each(|worker| drop(worker.send(Command::TestClients(addresses.clone()))));
    }

    fn on_every_worker(&self, command: impl Fn(Done) -> Command) {
        let (done, all_done) = mpsc::channel();
        for worker in &self.workers {
            let _ = worker.send(command(done.clone()));
        }
        drop(done);
        let _ = all_done.recv();
    }
}

/// Raises the soft limit on open files to the hard limit.
pub fn raise_file_limit() {
    let most = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });
}

/// How many connections the files allow, after some are left for probes and the control plane.
fn connection_limit() -> u64 {
    raise_file_limit();
    let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let reserved = (files / 16).max(MAX_PROBES_AT_ONCE as u64).min(files / 2);
    ((files - reserved) / 2).min(MAX_CONNECTIONS)
}
