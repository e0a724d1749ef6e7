//! A worker's table of open sessions, and the sweep that enforces their timeouts.

use std::cell::RefCell;
use std::ops::Deref;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use loadline_members::{Flow, Moment};
use slab::Slab;
use tokio::task::spawn_local;

use super::reachability::ClientTests;
use super::{CloseReason, Session};
use crate::budget::{ConnectionBudget, Permit};
use crate::http::Pool;
use crate::listener::{Config, Listener, count};

/// How long an idle HTTP connection has to close in good order, before it is cut.
const CLOSE_GRACE: Duration = Duration::from_secs(1);
/// Once a listener has closed, the next response tells each client to leave. To close an idle connection could cross a
/// request on the wire, so that waits until the connection has been quiet for this long.
const QUIET: Duration = Duration::from_secs(2);

pub(crate) struct Sessions {
    open: Rc<RefCell<Slab<Rc<Session>>>>,
    pub budget: ConnectionBudget,
    /// The worker's idle connections to members. They are closed when new clients need their files.
    pub pool: Rc<Pool>,
    tests: ClientTests,
}

/// Keeps a session in the table. The session's task holds it, so the session ends when the task does.
pub(crate) struct OpenSession {
    pub session: Rc<Session>,
    table: Rc<RefCell<Slab<Rc<Session>>>>,
    index: usize,
}

impl Sessions {
    /// `capacity` is how many connections and flows the worker may have.
    pub fn new(capacity: usize) -> Self {
        let budget = ConnectionBudget::new(capacity);
        Self { open: Rc::default(), pool: Rc::new(Pool::new(&budget)), budget, tests: ClientTests::default() }
    }

    /// Takes a permit, and one of the balancer's connections. The session that is started with them gives both back.
    /// `rate` is the most new connections that the listener may take in a second.
    pub fn take_permit(&self, listener: &Listener, rate: Option<u32>) -> Option<Permit> {
        self.pool.free_files();
        self.budget.take(&listener.limiter).filter(|_| listener.try_open(rate))
    }

    /// Takes a permit for a connection that another process has accepted. The balancer's limits don't apply to it.
    pub fn take_permit_for_inherited(&self, listener: &Listener) -> Option<Permit> {
        self.pool.free_files();
        self.budget.take(&listener.limiter).inspect(|_| listener.limiter.add_open())
    }

    /// Runs `serve` until it returns, or until the session is [ended](Session::end).
    pub fn start<F>(
        &self,
        permit: Permit,
        listener: &Arc<Listener>,
        config: &Config,
        flow: Flow,
        serve: impl FnOnce(OpenSession) -> F,
    ) -> Rc<Session>
    where
        F: Future<Output = ()> + 'static,
    {
        let session = Rc::new(Session::open(permit, listener, config, flow));
        let index = self.open.borrow_mut().insert(Rc::clone(&session));
        let open = OpenSession { session: Rc::clone(&session), table: Rc::clone(&self.open), index };
        session.task.get_or_init(|| spawn_local(serve(open)).abort_handle());
        session
    }

    /// Ends the chosen sessions, and returns how many of them are still open.
    pub fn end_where(&self, reason: CloseReason, is_chosen: impl Fn(&Session) -> bool) -> usize {
        let open = self.open.borrow();
        open.iter().filter(|(_, session)| is_chosen(session)).inspect(|(_, session)| session.end(reason)).count()
    }

    pub fn send_away(&self, is_chosen: impl Fn(&Session) -> bool) {
        let open = self.open.borrow();
        open.iter().filter(|(_, session)| is_chosen(session)).for_each(|(_, session)| session.is_sent_away.set(true));
    }

    pub fn test_clients(&self, is_chosen: impl Fn(&Session) -> bool) {
        let open = self.open.borrow();
        open.iter().filter(|(_, session)| is_chosen(session)).for_each(|(_, session)| self.tests.begin(session));
    }

    pub fn sweep(&self, now: Moment) {
        self.tests.conclude(now);
        self.budget.sweep();
        self.pool.sweep(now);
        for (_, session) in self.open.borrow().iter() {
            session.report_counts();
            session.requests.borrow().iter().for_each(|requests| requests.sweep(now));
            let config = session.listener.config.load();
            match session.objection(&config) {
                Some(CloseReason::Barred) => {
                    count(&session.listener.counters.refused_by_access);
                    session.end(CloseReason::Barred);
                    continue;
                }
                // A stream to one member has no last request to wait for, even if it began as HTTP.
                Some(reason) if session.member.get().is_some() => session.end(reason),
                // Requests that are under way have reached the former owner's members, and may finish.
                Some(reason) => session.finish(reason),
                None => {}
            }
            enforce_timeouts(session, &config, now);
        }
    }
}

fn enforce_timeouts(session: &Session, config: &Config, now: Moment) {
    let (last_active, is_closed) = (session.last_active.get(), session.listener.is_closed());
    let own_timeout = session.member.get().and(session.idle_timeout.get());
    let idle_from = last_active + own_timeout.unwrap_or(config.idle_timeout);
    let is_waiting = session.requests.borrow().as_ref().map(|requests| !requests.waiting.borrow().is_empty());
    match (session.member.get(), is_waiting) {
        (Some(member), _) if member.is_cut_off(now) => session.end(CloseReason::DrainOver),
        (Some(_), _) if idle_from <= now => session.end(CloseReason::Idle),
        (None, Some(true)) if !is_closed => session.touch(),
        (None, Some(false)) if idle_from + CLOSE_GRACE <= now => session.end(CloseReason::Idle),
        (None, Some(_)) if idle_from <= now => session.finish(CloseReason::Idle),
        (None, Some(_)) if is_closed && last_active + QUIET <= now => session.finish(CloseReason::ListenerClosed),
        // A connection that is still being set up has the timeouts of its handshakes.
        _ => {}
    }
}

impl Deref for OpenSession {
    type Target = Session;

    fn deref(&self) -> &Session {
        &self.session
    }
}

impl Drop for OpenSession {
    fn drop(&mut self) {
        self.session.close();
        self.table.borrow_mut().remove(self.index);
    }
}
