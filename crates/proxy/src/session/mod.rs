//! A session is one client's connection or UDP flow. It has what the worker needs to bound it, time it out and count
//! its bytes.

mod admission;
mod close;
mod reachability;
mod requests;
mod table;

use std::cell::{Cell, OnceCell, RefCell};
use std::net::SocketAddr;
use std::os::fd::RawFd;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

pub(crate) use admission::Admission;
pub(crate) use close::CloseReason;
use loadline_http::{RouteId, ShownCertificate};
use loadline_members::{Direction, Flow, Group, InUse, Moment};
use loadline_model::{Owner, Seconds, TlsMode};
pub(crate) use requests::Requests;
pub(crate) use table::{OpenSession, Sessions};
use tokio::task::AbortHandle;

use crate::access_log::{self, Entry, Event};
use crate::budget::Permit;
use crate::guard::{ChosenHost, Handshake};
use crate::listener::{Config, Listener, count};
use crate::router::{BackendKey, Router};

pub(crate) struct Session {
    pub listener: Arc<Listener>,
    pub permit: Permit,
    pub client: SocketAddr,
    /// This is set once the session is a stream of bytes to one member.
    pub member: OnceCell<InUse>,
    /// This is set for a connection that speaks HTTP.
    pub requests: RefCell<Option<Rc<Requests>>>,
    /// The session is a relay between two plain sockets, which another process can take over.
    pub is_movable: Cell<bool>,
    /// This replaces the listener's idle timeout, once a request has switched protocols.
    pub idle_timeout: Cell<Option<Seconds>>,
    /// Another machine holds the address now.
    is_sent_away: Cell<bool>,
    /// The client's TCP socket, which the session's task owns. It is negative for a UDP flow.
    socket: Cell<RawFd>,
    admission: RefCell<Admission>,
    task: OnceCell<AbortHandle>,
    close_reason: Cell<Option<CloseReason>>,
    last_active: Cell<Moment>,
    // These bytes have not been added to the listener's counters yet, which other workers share.
    from_client: Cell<u64>,
    to_client: Cell<u64>,
    logged: Option<Box<Logged>>,
}

/// What the access log will say of a connection that only carries bytes.
struct Logged {
    owner: Owner,
    flow: Flow,
    route: RefCell<Option<BackendKey>>,
    opened: Cell<Instant>,
    /// The bytes from the client, and those to it.
    bytes: Cell<[u64; 2]>,
}

impl Session {
    fn open(permit: Permit, listener: &Arc<Listener>, config: &Config, flow: Flow) -> Self {
        count(&listener.counters.accepted);
        count(&listener.counters.open);
        let logged = config.access_log.as_ref().filter(|_| config.has_relays()).map(|name| {
            let (owner, opened) = (Owner::of(name), Cell::new(Instant::now()));
            Box::new(Logged { owner, flow, route: RefCell::default(), opened, bytes: Cell::default() })
        });
        Self {
            listener: Arc::clone(listener),
            permit,
            client: flow.client,
            member: OnceCell::new(),
            requests: RefCell::new(None),
            is_movable: Cell::new(false),
            idle_timeout: Cell::new(None),
            is_sent_away: Cell::new(false),
            socket: Cell::new(-1),
            admission: RefCell::new(Admission::new(config)),
            task: OnceCell::new(),
            close_reason: Cell::new(None),
            last_active: Cell::new(Moment::now()),
            from_client: Cell::new(0),
            to_client: Cell::new(0),
            logged,
        }
    }

    /// `config` must be the one that the handshake was made with. An edit during the handshake then still counts.
    pub fn note_handshake(&self, handshake: Handshake, config: &Config) {
        self.admission.replace(Admission::after_handshake(handshake, config));
    }

    /// Notes that the connection goes on to a member with its handshake. `chosen` must come from `config`.
    pub fn note_passthrough(&self, chosen: ChosenHost, config: &Config) {
        self.admission.replace(Admission::by_host(chosen, config));
    }

    /// Notes the route and the group that a connection or a flow is sent to. Only its first try counts as a share.
    pub fn note_route(&self, router: &Router, id: RouteId, group: &Group, is_first_try: bool) {
        let backend = || router.backend_with(id, group);
        if is_first_try && router.index.route(id).is_some_and(|route| route.backends.len() > 1) {
            router.counters_of(id, backend()).into_iter().for_each(|counters| count(&counters.connections));
        }
        self.logged.iter().for_each(|logged| drop(logged.route.replace(router.key_at(id, backend()))));
    }

    pub fn note_socket(&self, socket: RawFd) {
        self.socket.set(socket);
    }

    /// Why an HTTP client should make its next request on a new connection, if it should.
    pub fn reason_to_leave(&self) -> Option<CloseReason> {
        let moved = self.is_sent_away.get().then_some(CloseReason::AddressMoved);
        self.listener.is_closed().then_some(CloseReason::ListenerClosed).or(moved)
    }

    pub fn has_tls(&self) -> bool {
        self.admission.borrow().has_tls()
    }

    pub fn server_name(&self) -> Option<Rc<str>> {
        self.admission.borrow().server_name().cloned()
    }

    /// The client's certificate, as its handshake has found it. Only the first call gets it.
    pub fn take_certificate(&self) -> Option<Box<ShownCertificate>> {
        self.admission.borrow_mut().take_certificate()
    }

    /// The mode of the session's virtual host, if that has TLS settings.
    pub fn tls_mode(&self) -> Option<TlsMode> {
        self.admission.borrow().tls_mode()
    }

    /// Why an edit since the session was admitted means that it must end, if one does.
    pub fn objection(&self, config: &Config) -> Option<CloseReason> {
        self.admission.borrow_mut().objection(config, self.client.ip(), self.member.get().is_some())
    }

    /// Restarts the idle timeout.
    pub fn touch(&self) {
        self.last_active.set(Moment::now());
    }

    /// Counts bytes, and returns how long the balancer's bandwidth limit makes the next transfer wait.
    pub fn charge(&self, direction: Direction, bytes: usize) -> Option<Duration> {
        self.count(direction, bytes);
        self.listener.charge(direction, bytes)
    }

    pub fn count(&self, direction: Direction, bytes: usize) {
        let counter = match direction {
            Direction::FromClient => &self.from_client,
            Direction::ToClient => &self.to_client,
        };
        counter.set(counter.get() + bytes as u64);
    }

    /// How long the session has been open, if the access log needs to know.
    pub fn logged_age(&self) -> Option<Duration> {
        self.logged.as_ref().map(|logged| logged.opened.get().elapsed())
    }

    /// Has the access log include what the connection did in an earlier process.
    pub fn inherit_history(&self, bytes: [u64; 2], age: Option<Duration>) {
        if let Some(logged) = &self.logged {
            logged.bytes.set(bytes);
            logged.opened.update(|now| age.and_then(|age| now.checked_sub(age)).unwrap_or(now));
        }
    }

    /// Notes why the session is ending, unless an earlier cause is known.
    pub fn note_close(&self, reason: CloseReason) {
        self.close_reason.update(|earlier| earlier.or(Some(reason)));
    }

    pub fn close_reason(&self) -> Option<CloseReason> {
        self.close_reason.get()
    }

    /// Has an HTTP connection close after the requests that are under way. Any other session ends at once.
    pub fn finish(&self, reason: CloseReason) {
        self.note_close(reason);
        match &*self.requests.borrow() {
            Some(requests) => requests.finish(),
            None => self.end(reason),
        }
    }

    /// Aborts the session's task. Its sockets close when the worker next runs its tasks.
    pub fn end(&self, reason: CloseReason) {
        self.close_reason.set(Some(reason));
        self.task.get().map(AbortHandle::abort);
    }

    fn report_counts(&self) {
        let (from_client, to_client) = (self.from_client.take(), self.to_client.take());
        add(from_client, &self.listener.counters.bytes_from_clients);
        add(to_client, &self.listener.counters.bytes_to_clients);
        if let Some(logged) = &self.logged {
            logged.bytes.update(|[from, to]| [from + from_client, to + to_client]);
        }
        self.requests.borrow().iter().for_each(|requests| requests.report_counts(&self.listener));
    }

    fn close(&self) {
        self.socket.set(-1);
        self.report_counts();
        let (member, reason) = (self.member.get().map(|member| member.address), self.close_reason.get());
        tracing::debug!(
            listener = %self.listener.key.address,
            client = %self.client,
            member = member.map(tracing::field::display),
            reason = reason.map(|reason| reason.to_string()),
            "a connection closed"
        );
        // The next process writes the line for a connection that it has taken over.
        // Where a port has both relays and HTTPS, each request has had a line instead.
        let needs_line = || reason != Some(CloseReason::HandedOver) && self.tls_mode() != Some(TlsMode::Https);
        if let Some(logged) = self.logged.as_deref().filter(|_| needs_line()) {
            access_log::write(Event {
                owner: &logged.owner,
                flow: logged.flow,
                route: logged.route.borrow().as_ref(),
                member,
                entry: Entry::Connection { protocol: self.listener.key.protocol },
                bytes: logged.bytes.get(),
                took: logged.opened.get().elapsed(),
            });
        }
        self.listener.counters.open.fetch_sub(1, Relaxed);
        self.listener.limiter.close();
    }
}

/// Adds a worker's count to a shared one. Most counts are 0, and those need no atomic operation.
pub(crate) fn add(local: u64, shared: &AtomicU64) {
    if local > 0 {
        shared.fetch_add(local, Relaxed);
    }
}
