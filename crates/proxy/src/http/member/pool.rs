//! Keeps connections to members open between requests. Each worker has a pool. Each client has one too, for the
//! connections that only it may use.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use hashlink::DefaultHashBuilder;
use loadline_members::{Flow, Group, MemberStream, Moment};

use super::connection::Sender;
use super::direct::MemberConnection;
use crate::budget::{ConnectionBudget, Files, OpenFile};
use crate::listener::Config;

const MAX_IDLE: Duration = Duration::from_secs(30);
const MAX_IDLE_FOR_A_MEMBER: usize = 512;

/// Connections with the same key can stand in for each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct PoolKey {
    pub member: SocketAddr,
    /// A hash of the TLS settings and the PROXY protocol version.
    pub connector: u64,
    pub http2: bool,
}

impl PoolKey {
    pub fn new(config: &Config, group: &Group, member: SocketAddr, flow: Flow, may_use_http2: bool) -> Self {
        Self {
            member: config.target(member, flow.listener),
            connector: group.connector.id ^ group.policy.proxy_protocol.map_or(0, |version| 1 + version as u64),
            http2: group.connector.http2 && may_use_http2,
        }
    }
}

/// A kind of connection to a member.
pub(super) trait Pooled: Sized {
    /// Makes the HTTP handshake, if the protocol has one.
    async fn begin(stream: MemberStream, key: PoolKey) -> io::Result<Self>;

    fn idle_in(pool: &Pool) -> &IdleConnections<Self>;

    fn is_closed(&mut self) -> bool;

    /// Takes an idle connection of the other kind, if one can become this kind.
    fn take_convertible(_: &Pool, _: PoolKey) -> Option<MemberStream> {
        None
    }

    /// Another handle, if the connection can carry several requests at once.
    fn share(&self) -> Option<Self> {
        None
    }

    /// How many requests are under way on a shared connection.
    fn streams(&self) -> usize {
        0
    }

    /// Whether the member would take one more request on this connection at once.
    fn has_room(&self) -> bool {
        true
    }
}

/// Lists each connection with the time of its last use. A connection of HTTP/1.1 is here only while it is idle, and
/// the newest comes last. A connection of HTTP/2 stays here while requests share it.
pub(super) type IdleConnections<C> = RefCell<HashMap<PoolKey, Vec<(C, Moment, OpenFile)>, DefaultHashBuilder>>;

pub(crate) struct Pool {
    files: Rc<Files>,
    pub(super) direct: IdleConnections<MemberConnection>,
    pub(super) senders: IdleConnections<Sender>,
}

impl Pool {
    pub fn new(budget: &ConnectionBudget) -> Self {
        Self {
            files: Rc::clone(budget.files()),
            direct: IdleConnections::default(),
            senders: IdleConnections::default(),
        }
    }

    /// While the worker is short of files, this closes the quarter of its connections that were used longest ago.
    pub fn free_files(&self) {
        if !self.files.has_too_many_idle() {
            return;
        }
        let mut times = last_uses(&self.direct);
        times.extend(last_uses(&self.senders));
        if !times.is_empty() {
            let quarter = times.len() / 4;
            let oldest = *times.select_nth_unstable(quarter).1;
            retain(&self.direct, |_, used| used > oldest);
            retain(&self.senders, |_, used| used > oldest);
        }
    }

    pub(super) fn take<C: Pooled>(&self, key: PoolKey) -> Option<C> {
        let members = &mut *C::idle_in(self).borrow_mut();
        let connections = members.get_mut(&key)?;
        if !key.http2 {
            return std::iter::from_fn(|| connections.pop())
                .find_map(|(mut connection, ..)| (!connection.is_closed()).then_some(connection));
        }
        connections.iter_mut().find_map(|(connection, used, _)| {
            (!connection.is_closed() && connection.has_room()).then(|| *used = Moment::now())?;
            connection.share()
        })
    }

    pub(super) fn put<C: Pooled>(&self, key: PoolKey, connection: C) {
        self.free_files();
        let members = &mut *C::idle_in(self).borrow_mut();
        let connections = members.entry(key).or_default();
        if connections.len() < MAX_IDLE_FOR_A_MEMBER {
            connections.push((connection, Moment::now(), self.files.for_idle_connection()));
        }
    }

    /// Drops the pooled connections with this key. Requests that are under way on them go on.
    pub(super) fn forget(&self, key: PoolKey) {
        self.direct.borrow_mut().remove(&key);
        self.senders.borrow_mut().remove(&key);
    }

    pub(crate) fn sweep(&self, now: Moment) {
        retain(&self.direct, |connection, used| is_worth_keeping(connection, used, now));
        retain(&self.senders, |connection, used| is_worth_keeping(connection, used, now));
    }

    /// Closes idle connections of a client's own pool while files are short, since only one is counted for the client.
    pub(crate) fn shrink_to_one_permit(&self) {
        if self.files.has_too_many_idle() && last_uses(&self.direct).len() + last_uses(&self.senders).len() > 1 {
            self.free_files();
        }
    }
}

fn is_worth_keeping<C: Pooled>(connection: &mut C, used: Moment, now: Moment) -> bool {
    !connection.is_closed() && (connection.streams() > 0 || now < used + MAX_IDLE)
}

fn last_uses<C>(idle: &IdleConnections<C>) -> Vec<Moment> {
    idle.borrow().values().flatten().map(|(_, used, _)| *used).collect()
}

fn retain<C>(idle: &IdleConnections<C>, is_kept: impl Fn(&mut C, Moment) -> bool) {
    idle.borrow_mut().retain(|_, connections| {
        connections.retain_mut(|(connection, used, _)| is_kept(connection, *used));
        !connections.is_empty()
    });
}
