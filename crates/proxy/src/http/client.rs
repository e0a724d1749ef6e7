//! What lasts for all the requests of one client's connection.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::rc::Rc;
use std::task::Poll;

use hyper::upgrade::OnUpgrade;
use loadline_http::ClientInfo;
use loadline_members::{Flow, InUse};

use crate::session::{Requests, Session};
use crate::worker::Worker;

pub(crate) struct Client {
    pub(super) worker: Rc<Worker>,
    pub(super) session: Rc<Session>,
    pub(super) requests: Rc<Requests>,
    pub(super) flow: Flow,
    pub(super) info: ClientInfo,
    /// The server name of the TLS handshake.
    pub(super) sni: Option<Rc<str>>,
    /// The client has made no request yet.
    pub(super) is_fresh: Cell<bool>,
    /// The client has logged in on a connection to a member, as NTLM does. From then on, its connections to members
    /// serve no other client.
    pub(super) is_logged_in: Cell<bool>,
    /// The mark of the member that the client has logged in to.
    pub(super) login_member: Cell<Option<u64>>,
    /// The member's side of the connection, once a request has switched protocols.
    pub(super) upgrade: RefCell<Option<(OnUpgrade, InUse)>>,
}

impl Client {
    /// Call this on the connection's own task, after any TLS handshake.
    pub async fn new(worker: Rc<Worker>, session: Rc<Session>, flow: Flow) -> Rc<Self> {
        let task = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
        let requests = Rc::new(Requests::new(&worker.sessions.budget, task));
        session.requests.replace(Some(Rc::clone(&requests)));
        let mut info = ClientInfo::new(flow.client.ip().to_string(), flow.listener, session.has_tls());
        info.certificate = session.take_certificate();
        Rc::new(Self {
            info,
            sni: session.server_name(),
            worker,
            session,
            requests,
            flow,
            is_fresh: Cell::new(true),
            is_logged_in: Cell::new(false),
            login_member: Cell::new(None),
            upgrade: RefCell::new(None),
        })
    }

    /// Returns true once, at the first call after the connection has been told to finish.
    pub(super) fn starts_to_finish(&self, has_started: &mut bool) -> bool {
        self.requests.must_finish() && !std::mem::replace(has_started, true)
    }
}
