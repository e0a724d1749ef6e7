//! A worker is a thread with its own runtime, which serves its share of every listener.

use std::cell::{Cell, LazyCell, RefCell};
use std::collections::{BTreeSet, HashMap};
use std::convert::Infallible;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use loadline_members::Moment;
use loadline_model::{ListenerKey, Protocol};
use tokio::io::Interest;
use tokio::runtime::{Builder, LocalOptions, RuntimeMetrics};
use tokio::sync::mpsc::{UnboundedReceiver, WeakUnboundedSender};
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::{MissedTickBehavior, interval};

use crate::budget::OpenFile;
use crate::common::Common;
use crate::http::MirrorBudget;
use crate::listener::Listener;
use crate::proxy::Http1Parser;
use crate::relay::{self, FrozenRelay};
use crate::session::{CloseReason, Session, Sessions};
use crate::socket::{ListenerSocket, register};
use crate::udp::FlowState;
use crate::{tcp, udp};

/// How late an idle or drain timeout may fire. One sweep replaces a timer for each connection.
const SWEEP: Duration = Duration::from_millis(500);

pub(crate) enum Command {
    Open(Opening),
    OpenCommon(Arc<Common>, ListenerKey, Arc<OwnedFd>),
    Close(Vec<ListenerKey>, Done),
    /// Serves a client that another worker has accepted.
    Admit(Arc<Listener>, OwnedFd, SocketAddr),
    Disconnect(BTreeSet<IpAddr>, Done),
    SendAway(BTreeSet<IpAddr>),
    TestClients(BTreeSet<IpAddr>),
    ListFlows(mpsc::Sender<Vec<(FlowState, Arc<OwnedFd>)>>),
    PauseReplies(bool, Done),
    Freeze(mpsc::Sender<Vec<FrozenRelay>>),
    Resume(Arc<Listener>, Box<FrozenRelay>),
}

/// One socket of a listener.
pub(crate) struct Opening {
    pub listener: Arc<Listener>,
    pub socket: Arc<OwnedFd>,
    pub sender: Option<Arc<udp::RawSender>>,
    /// Not every worker has a socket of the listener, so this one spreads its TCP clients.
    pub spreads: bool,
    /// The last process's UDP flows on this socket.
    pub flows: Vec<(FlowState, OwnedFd)>,
}

/// The worker drops this when the command has been carried out.
pub(crate) type Done = mpsc::Sender<Infallible>;

/// What the connections of one thread share. No borrow of it is held across an await.
pub(crate) struct Worker {
    pub sessions: Sessions,
    pub tcp: RefCell<tcp::Buffers>,
    /// This takes a megabyte, so it is made only at the first datagram.
    pub udp: LazyCell<RefCell<udp::Batch>>,
    pub replies: udp::Replies,
    pub http1_parser: Http1Parser,
    pub mirrors: Rc<MirrorBudget>,
    /// Relays that have stopped for a handover, and wait to be collected.
    pub frozen: RefCell<Vec<FrozenRelay>>,
    /// Every worker's queue. The references are weak, so that the workers end with the proxy's handle.
    workers: Vec<WeakUnboundedSender<Command>>,
    turn: Cell<usize>,
}

impl Worker {
    /// Gives a client to each worker in turn.
    pub fn spread(&self, listener: &Arc<Listener>, stream: OwnedFd, client: SocketAddr) {
        self.turn.update(|turn| (turn + 1) % self.workers.len());
        if let Some(worker) = self.workers[self.turn.get()].upgrade() {
            let _ = worker.send(Command::Admit(Arc::clone(listener), stream, client));
        }
    }
}

/// `capacity` is how many connections and flows the worker may have.
pub(crate) fn spawn(
    index: usize,
    capacity: usize,
    http1_parser: Http1Parser,
    inbox: UnboundedReceiver<Command>,
    workers: Vec<WeakUnboundedSender<Command>>,
) -> io::Result<RuntimeMetrics> {
    let (started, has_started) = mpsc::channel();
    std::thread::Builder::new().name(format!("worker-{index}")).spawn(move || {
        let runtime = Builder::new_current_thread().enable_all().build_local(LocalOptions::default());
        match runtime.and_then(|runtime| Ok((runtime.block_on(async { udp::Replies::new() })?, runtime))) {
            Ok((replies, runtime)) => {
                let _ = started.send(Ok(runtime.metrics()));
                let (sessions, udp) = (Sessions::new(capacity), LazyCell::new(RefCell::default as fn() -> _));
                let (tcp, mirrors, frozen, turn) = Default::default();
                let worker = Worker { sessions, tcp, udp, replies, http1_parser, mirrors, frozen, workers, turn };
                runtime.block_on(run(Rc::new(worker), inbox));
            }
            Err(error) => drop(started.send(Err(error))),
        }
    })?;
    has_started.recv().map_err(io::Error::other)?
}

struct Listening {
    /// A common socket has none.
    listener: Option<Arc<Listener>>,
    task: JoinHandle<()>,
    _file: OpenFile,
}

async fn run(worker: Rc<Worker>, mut inbox: UnboundedReceiver<Command>) {
    let replier = Rc::clone(&worker);
    spawn_local(async move { replier.replies.run().await });
    let mut listeners: HashMap<ListenerKey, Vec<Listening>> = HashMap::new();
    let mut sweep = interval(SWEEP);
    sweep.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        let command = tokio::select! {
            command = inbox.recv() => command,
            _ = sweep.tick() => {
                worker.sessions.sweep(Moment::now());
                continue;
            }
        };
        match command {
            Some(Command::Open(opening)) => {
                let (listener, _file) = (Arc::clone(&opening.listener), worker.sessions.budget.files().for_listener());
                let task = spawn_local(serve(Rc::clone(&worker), opening));
                listeners.entry(listener.key).or_default().push(Listening { listener: Some(listener), task, _file });
            }
            Some(Command::OpenCommon(common, key, socket)) => {
                let serving = common.serve(Rc::clone(&worker), socket);
                let task = spawn_local(async move { log_end(key, serving.await) });
                let _file = worker.sessions.budget.files().for_listener();
                listeners.entry(key).or_default().push(Listening { listener: None, task, _file });
            }
            Some(Command::Admit(listener, stream, client)) => tcp::admit(&worker, &listener, stream, client),
            Some(Command::Close(keys, _done)) => {
                for Listening { listener, task, .. } in keys.iter().filter_map(|key| listeners.remove(key)).flatten() {
                    listener.iter().for_each(|listener| listener.note_closed());
                    task.abort();
                    let _ = task.await;
                }
            }
            Some(Command::Disconnect(addresses, _done)) => {
                while worker.sessions.end_where(CloseReason::AddressRemoved, is_on(&addresses)) > 0 {
                    tokio::task::yield_now().await;
                }
            }
            Some(Command::SendAway(addresses)) => worker.sessions.send_away(is_on(&addresses)),
            Some(Command::TestClients(addresses)) => worker.sessions.test_clients(is_on(&addresses)),
            Some(Command::ListFlows(flows)) => drop(flows.send(worker.replies.flows())),
            Some(Command::PauseReplies(is_paused, _done)) => worker.replies.pause(is_paused),
            Some(Command::Freeze(relays)) => drop(relays.send(relay::freeze_all(&worker).await)),
            Some(Command::Resume(listener, frozen)) => relay::resume(&worker, &listener, *frozen),
            None => return,
        }
    }
}

fn is_on(addresses: &BTreeSet<IpAddr>) -> impl Fn(&Session) -> bool {
    |session| addresses.contains(&session.listener.key.address.ip())
}

async fn serve(worker: Rc<Worker>, Opening { listener, socket, sender, spreads, flows }: Opening) {
    let key = listener.key;
    let serving = async {
        let socket: ListenerSocket = register(socket, Interest::READABLE)?;
        match key.protocol {
            Protocol::Tcp => tcp::serve(worker, listener, socket, spreads).await,
            Protocol::Udp | Protocol::Sctp => udp::serve(worker, listener, socket, sender, flows).await,
        }
    };
    log_end(key, serving.await);
}

fn log_end(key: ListenerKey, Err(error): io::Result<Infallible>) {
    tracing::error!(listener = %key, "a worker stopped listening: {error}");
}
