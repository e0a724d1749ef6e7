//! A worker is a thread with its own runtime, which serves its share of every listener.

use std::cell::{LazyCell, RefCell};
use std::collections::{BTreeSet, HashMap};
use std::convert::Infallible;
use std::io;
use std::net::IpAddr;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use loadline_members::Moment;
use loadline_model::{ListenerKey, Protocol};
use tokio::io::Interest;
use tokio::runtime::{Builder, LocalOptions, RuntimeMetrics};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::{MissedTickBehavior, interval};

use crate::budget::OpenFile;
use crate::http::MirrorBudget;
use crate::listener::Listener;
use crate::proxy::Http1Parser;
use crate::relay::{self, FrozenRelay};
use crate::session::{CloseReason, Session, Sessions};
use crate::socket::{Socket, register};
use crate::{tcp, udp};

/// How late an idle or drain timeout may fire. One sweep replaces a timer for each connection.
const SWEEP: Duration = Duration::from_millis(500);

pub(crate) enum Command {
    Open(Arc<Listener>, OwnedFd, Option<Arc<udp::RawSender>>),
    Close(Vec<ListenerKey>, Done),
    Copy(mpsc::Sender<(ListenerKey, io::Result<OwnedFd>)>),
    Disconnect(BTreeSet<IpAddr>, Done),
    Freeze(mpsc::Sender<Vec<FrozenRelay>>),
    Resume(Arc<Listener>, Box<FrozenRelay>),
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
}

/// `capacity` is how many connections and flows the worker may have.
pub(crate) fn spawn(
    index: usize,
    capacity: usize,
    http1_parser: Http1Parser,
) -> io::Result<(UnboundedSender<Command>, RuntimeMetrics)> {
    let (commands, inbox) = unbounded_channel();
    let (started, has_started) = mpsc::channel();
    std::thread::Builder::new().name(format!("worker-{index}")).spawn(move || {
        let runtime = Builder::new_current_thread().enable_all().build_local(LocalOptions::default());
        match runtime.and_then(|runtime| Ok((runtime.block_on(async { udp::Replies::new() })?, runtime))) {
            Ok((replies, runtime)) => {
                let _ = started.send(Ok(runtime.metrics()));
                let (sessions, udp) = (Sessions::new(capacity), LazyCell::new(RefCell::default as fn() -> _));
                let (tcp, mirrors, frozen) = Default::default();
                let worker = Worker { sessions, tcp, udp, replies, http1_parser, mirrors, frozen };
                runtime.block_on(run(Rc::new(worker), inbox));
            }
            Err(error) => drop(started.send(Err(error))),
        }
    })?;
    Ok((commands, has_started.recv().map_err(io::Error::other)??))
}

struct Listening {
    listener: Arc<Listener>,
    socket: Rc<Socket>,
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
            Some(Command::Open(listener, socket, sender)) => match register(socket, Interest::READABLE).map(Rc::new) {
                Ok(socket) => {
                    let task =
                        spawn_local(serve(Rc::clone(&worker), Arc::clone(&listener), Rc::clone(&socket), sender));
                    let _file = worker.sessions.budget.files().for_listener();
                    listeners.entry(listener.key).or_default().push(Listening { listener, socket, task, _file });
                }
                Err(error) => tracing::error!(listener = %listener.key, "a worker cannot listen: {error}"),
            },
            Some(Command::Copy(copies)) => {
                listeners
                    .values()
                    .flatten()
                    .for_each(|open| drop(copies.send((open.listener.key, open.socket.get_ref().try_clone()))));
            }
            Some(Command::Close(keys, _done)) => {
                for Listening { listener, task, .. } in keys.iter().filter_map(|key| listeners.remove(key)).flatten() {
                    listener.closed_at.set(listener.closed_at.get().min(Moment::now()));
                    task.abort();
                    let _ = task.await;
                }
            }
            Some(Command::Disconnect(addresses, _done)) => {
                let is_on_them = |session: &Session| addresses.contains(&session.listener.key.address.ip());
                while worker.sessions.end_where(CloseReason::AddressRemoved, is_on_them) > 0 {
                    tokio::task::yield_now().await;
                }
            }
            Some(Command::Freeze(relays)) => drop(relays.send(relay::freeze_all(&worker).await)),
            Some(Command::Resume(listener, frozen)) => relay::resume(&worker, &listener, *frozen),
            None => return,
        }
    }
}

async fn serve(worker: Rc<Worker>, listener: Arc<Listener>, socket: Rc<Socket>, sender: Option<Arc<udp::RawSender>>) {
    let key = listener.key;
    let Err(error) = match key.protocol {
        Protocol::Tcp => tcp::serve(worker, listener, socket).await,
        Protocol::Udp | Protocol::Sctp => udp::serve(worker, listener, socket, sender).await,
    };
    tracing::error!(listener = %key, "a worker stopped listening: {error}");
}
