//! The book that a worker keeps of its connections and flows, to bound them, time them out and count their bytes.

use std::cell::{Cell, OnceCell, RefCell};
use std::ops::Deref;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use loadline_members::{InUse, Moment};
use slab::Slab;
use tokio::task::{AbortHandle, spawn_local};

use crate::listener::{Listener, count};

pub(crate) struct Sessions {
    open: Rc<RefCell<Slab<Rc<Session>>>>,
    room: usize,
}

pub(crate) struct Session {
    pub listener: Arc<Listener>,
    /// Set once a member has taken the connection.
    pub member: OnceCell<InUse>,
    task: OnceCell<AbortHandle>,
    last_active: Cell<Moment>,
    // Bytes not yet added to the listener's counters, which other workers share.
    from_client: Cell<u64>,
    to_client: Cell<u64>,
}

/// Keeps a session in the book.
pub(crate) struct Entry {
    session: Rc<Session>,
    book: Rc<RefCell<Slab<Rc<Session>>>>,
    index: usize,
}

impl Sessions {
    pub fn new(room: usize) -> Self {
        Self { open: Rc::default(), room }
    }

    pub fn is_full(&self) -> bool {
        self.open.borrow().len() >= self.room
    }

    pub fn is_half_full(&self) -> bool {
        self.open.borrow().len() >= self.room / 2
    }

    /// Runs `serve` until it returns, or until a sweep finds that its time is up.
    pub fn start<F>(&self, listener: &Arc<Listener>, serve: impl FnOnce(Entry) -> F) -> Rc<Session>
    where
        F: Future<Output = ()> + 'static,
    {
        count(&listener.counters.accepted);
        count(&listener.counters.open);
        let session = Rc::new(Session {
            listener: Arc::clone(listener),
            member: OnceCell::new(),
            task: OnceCell::new(),
            last_active: Cell::new(Moment::now()),
            from_client: Cell::new(0),
            to_client: Cell::new(0),
        });
        let index = self.open.borrow_mut().insert(Rc::clone(&session));
        let entry = Entry { session: Rc::clone(&session), book: Rc::clone(&self.open), index };
        session.task.get_or_init(|| spawn_local(serve(entry)).abort_handle());
        session
    }

    /// Returns how many of them are still open.
    pub fn end_those(&self, chosen: impl Fn(&Session) -> bool) -> usize {
        self.open.borrow().iter().filter(|(_, session)| chosen(session)).inspect(|(_, session)| session.end()).count()
    }

    pub fn sweep(&self, now: Moment) {
        for (_, session) in self.open.borrow().iter() {
            session.report_bytes();
            // Until it has a member, the connect timeout governs it.
            let Some(member) = session.member.get() else { continue };
            if member.is_cut_off(now) || session.last_active.get() + session.listener.config.load().idle_timeout <= now
            {
                session.end();
            }
        }
    }
}

impl Session {
    pub fn moved(&self, from_client: usize, to_client: usize) {
        self.from_client.set(self.from_client.get() + from_client as u64);
        self.to_client.set(self.to_client.get() + to_client as u64);
        self.last_active.set(Moment::now());
    }

    /// Its sockets close when the worker next runs its tasks.
    pub fn end(&self) {
        self.task.get().map(AbortHandle::abort);
    }

    fn report_bytes(&self) {
        let counters = &self.listener.counters;
        for (own, shared) in
            [(&self.from_client, &counters.bytes_from_clients), (&self.to_client, &counters.bytes_to_clients)]
        {
            if own.get() > 0 {
                shared.fetch_add(own.take(), Relaxed);
            }
        }
    }
}

impl Deref for Entry {
    type Target = Session;

    fn deref(&self) -> &Session {
        &self.session
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        self.report_bytes();
        self.listener.counters.open.fetch_sub(1, Relaxed);
        self.book.borrow_mut().remove(self.index);
    }
}
