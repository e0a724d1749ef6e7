//! Connects to a member, for a connection that only carries bytes.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use loadline_http::{MatchInput, RouteId};
use loadline_members::{Connector, Flow, Group, InUse, Moment, is_own_fault};
use loadline_model::{Backend, ObjectRef, Split};
use rustix::io::Errno;
use rustix::net::{SocketType, sockopt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::BOTH_WAYS;
use crate::listener::count;
use crate::router::Router;
use crate::session::{CloseReason, Session};
use crate::socket::{Socket, register, towards};

/// What must happen on a connection to a member before the client's first byte.
pub(super) struct Opening {
    /// The PROXY header. It is empty if the member gets none.
    pub header: Vec<u8>,
    pub connector: Arc<Connector>,
    pub member: SocketAddr,
}

/// Tries members until one accepts and `open` succeeds, and makes that one the session's member. No member has had a
/// byte of the client's by then, so another try is always safe.
///
/// `speaks_first` says that the client has sent bytes already, which will follow the handshake at once.
pub(super) async fn to_member<T>(
    session: &Session,
    sni: Option<&str>,
    flow: Flow,
    speaks_first: bool,
    open: impl AsyncFn(Socket, Opening) -> io::Result<T>,
) -> Option<T> {
    let mut tried = Tried::default();
    while let Some(Try { member, opening, time_limit, retries }) = next_try(session, sni, flow, &mut tried) {
        let speaks_first = speaks_first || !opening.header.is_empty();
        let opened = timeout(time_limit, async { open(connect(opening.member, speaks_first).await?, opening).await });
        let error = match opened.await.unwrap_or_else(|elapsed| Err(elapsed.into())) {
            Ok(opened) => {
                member.report_answer(true);
                let _ = session.member.set(member);
                return Some(opened);
            }
            Err(error) => error,
        };
        tracing::debug!(listener = %flow.listener, client = %flow.client, member = %member.address, error = error.to_string(), "a try failed");
        if is_own_fault(&error) {
            break;
        }
        member.report_failure(Moment::now());
        tried.members.push(member.address);
        if tried.members.len() > retries as usize {
            break;
        }
    }
    if session.close_reason().is_none() {
        count(&session.listener.counters.refused_for_no_member);
        session.note_close(CloseReason::NoMember);
    }
    None
}

/// What a connection's earlier tries have used.
#[derive(Default)]
struct Tried {
    members: Vec<SocketAddr>,
    /// The group that a strict split has chosen. It is kept by name, since an edit between two tries may move it.
    group: Option<ObjectRef>,
}

impl Tried {
    /// Under a strict split, a retry stays with its backend for as long as the route has that.
    fn pick<'a>(&mut self, router: &'a Router, id: RouteId, flow: Flow) -> Option<(&'a Group, InUse)> {
        let route = router.index.route(id)?;
        if route.split != Split::Strict || route.backends.len() == 1 {
            return router.pick(id, None, flow, &self.members);
        }
        let is_chosen = |backend: &Backend| {
            let group = backend.group.and_then(|group| router.groups.get(group));
            backend.weight > 0 && group.is_some_and(|group| self.group.as_ref() == Some(&group.service))
        };
        let backend = route.backends.iter().position(is_chosen).or_else(|| router.choose_backend(id, flow))?;
        let (group, member) = router.pick_in(id, backend, None, flow, &self.members)?;
        self.group = Some(group.service.clone());
        Some((group, member))
    }
}

struct Try {
    member: InUse,
    opening: Opening,
    time_limit: Duration,
    /// How many members the group allows to be tried after the first.
    retries: u32,
}

/// The configuration is read again for each try, since it may have changed while the last one waited.
fn next_try(session: &Session, sni: Option<&str>, flow: Flow, tried: &mut Tried) -> Option<Try> {
    let config = session.listener.config.load();
    if let Some(reason) = session.objection(&config) {
        session.note_close(reason);
        return None;
    }
    let route = config.router.index.find(MatchInput::connection(sni))?;
    let (group, member) = tried.pick(&config.router, route, flow)?;
    session.note_route(&config.router, route, group, tried.members.is_empty());
    tracing::debug!(
        listener = %flow.listener,
        client = %flow.client,
        route = config.router.describe(route),
        member = %member.address,
        retries = tried.members.len(),
        "routed a connection"
    );
    let opening = Opening {
        header: config.proxy_header(group, flow),
        connector: Arc::clone(&group.connector),
        member: config.target(member.address, flow.listener),
    };
    Some(Try {
        member,
        opening,
        time_limit: group.policy.connect_timeout.into(),
        retries: group.policy.connect_retries,
    })
}

pub(crate) fn into_stream(socket: Socket) -> io::Result<TcpStream> {
    TcpStream::from_std(socket.into_inner().into())
}

pub(crate) async fn connect(member: SocketAddr, speaks_first: bool) -> io::Result<Socket> {
    let socket = towards(member, SocketType::STREAM)?;
    sockopt::set_tcp_nodelay(&socket, true)?;
    if speaks_first {
        // Delay the handshake's last ACK, so that it is sent with the data. With no data it would be 200 ms late.
        sockopt::set_tcp_quickack(&socket, false)?;
    }
    match rustix::net::connect(&socket, &member) {
        Ok(()) | Err(Errno::INPROGRESS) => {}
        Err(error) => return Err(error.into()),
    }
    let stream = register(socket, BOTH_WAYS)?;
    // A failed connect is reported as closed, so a successful one needs no call to read the socket's error.
    if stream.writable().await?.ready().is_write_closed() {
        sockopt::socket_error(&stream)??;
    }
    Ok(stream)
}
