//! Open connections to members. A worker has a pool, and so has each client for those with its PROXY header.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::Either;
use hashlink::DefaultHashBuilder;
use hyper::body::Incoming;
use hyper::client::conn::{TrySendError, http1, http2};
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use loadline_members::{Connector, Moment};
use tokio::io::AsyncWriteExt;
use tokio::task::spawn_local;

use super::body::Upload;
use super::{LARGEST_BUFFER, LARGEST_HEAD, Local};
use crate::tcp::{connect, into_stream};

const LONGEST_IDLE: Duration = Duration::from_secs(30);
const MOST_IDLE_FOR_A_MEMBER: usize = 512;
/// RFC 9113 asks servers to allow at least this many. Further requests get another connection.
const STREAMS_A_CONNECTION: usize = 100;
const STREAM_WINDOW: u32 = 256 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Key {
    pub member: SocketAddr,
    pub connector: u64,
    pub http2: bool,
}

pub(super) enum Sender {
    Http1(http1::SendRequest<Upload>),
    /// Each request under way holds a clone of the `Rc`, which so counts them.
    Http2(http2::SendRequest<Upload>, Rc<()>),
}

/// Each with when it was last used.
type Senders = Vec<(Sender, Moment)>;

/// Connections of HTTP/1.1 are here while idle, the latest last. Those of HTTP/2 stay while they are shared.
#[derive(Default)]
pub(crate) struct Pool(RefCell<HashMap<Key, Senders, DefaultHashBuilder>>);

impl Pool {
    pub(super) fn take(&self, key: Key) -> Option<Sender> {
        let members = &mut *self.0.borrow_mut();
        let senders = members.get_mut(&key)?;
        if !key.http2 {
            return std::iter::from_fn(|| senders.pop()).map(|(sender, _)| sender).find(|sender| !sender.is_closed());
        }
        senders
            .iter_mut()
            .filter(|(sender, _)| !sender.is_closed() && sender.streams() < STREAMS_A_CONNECTION)
            .find_map(|(sender, used)| {
                *used = Moment::now();
                sender.share()
            })
    }

    pub(super) fn put(&self, key: Key, sender: Sender) {
        let members = &mut *self.0.borrow_mut();
        let senders = members.entry(key).or_default();
        if senders.len() < MOST_IDLE_FOR_A_MEMBER && !sender.is_closed() {
            senders.push((sender, Moment::now()));
        }
    }

    /// Requests under way go on.
    pub(super) fn forget(&self, key: Key) {
        self.0.borrow_mut().remove(&key);
    }

    pub(crate) fn sweep(&self, now: Moment) {
        self.0.borrow_mut().retain(|_, senders| {
            senders
                .retain(|(sender, used)| !sender.is_closed() && (sender.streams() > 0 || now < *used + LONGEST_IDLE));
            !senders.is_empty()
        });
    }
}

impl Sender {
    /// Connects, sends `header`, and makes the handshakes.
    pub async fn open(key: Key, connector: &Connector, header: Vec<u8>) -> io::Result<Self> {
        let mut stream = into_stream(connect(key.member, true).await?)?;
        stream.write_all(&header).await?;
        let stream = TokioIo::new(connector.secure(stream, key.member, key.http2).await?);
        if key.http2 {
            let mut builder = http2::Builder::new(Local);
            // With room for every stream's window, clients that stall can't stall those who share the connection.
            builder
                .initial_stream_window_size(STREAM_WINDOW)
                .initial_connection_window_size(STREAM_WINDOW * STREAMS_A_CONNECTION as u32);
            let handshake = builder.max_header_list_size(LARGEST_HEAD as u32).handshake(stream);
            let (sender, connection) = handshake.await.map_err(io::Error::other)?;
            spawn_local(connection);
            return Ok(Self::Http2(sender, Rc::default()));
        }
        let handshake = http1::Builder::new().writev(false).max_buf_size(LARGEST_BUFFER).handshake(stream);
        let (sender, connection) = handshake.await.map_err(io::Error::other)?;
        spawn_local(connection.with_upgrades());
        Ok(Self::Http1(sender))
    }

    /// Another handle, if the connection can carry several requests at once.
    pub fn share(&self) -> Option<Self> {
        if let Self::Http2(sender, streams) = self {
            Some(Self::Http2(sender.clone(), Rc::clone(streams)))
        } else {
            None
        }
    }

    fn streams(&self) -> usize {
        if let Self::Http2(_, streams) = self { Rc::strong_count(streams) - 1 } else { 0 }
    }

    fn is_closed(&self) -> bool {
        match self {
            Self::Http1(sender) => sender.is_closed(),
            Self::Http2(sender, _) => sender.is_closed(),
        }
    }

    /// Ready too if the connection has closed, which the send then tells.
    pub fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if let Self::Http1(sender) = self { sender.poll_ready(cx).map(drop) } else { Poll::Ready(()) }
    }

    /// The error gives the request back if none of it was written.
    pub fn send(
        &mut self,
        request: Request<Upload>,
    ) -> impl Future<Output = Result<Response<Incoming>, TrySendError<Request<Upload>>>> + use<> {
        match self {
            Self::Http1(sender) => Either::Left(sender.try_send_request(request)),
            Self::Http2(sender, _) => Either::Right(sender.try_send_request(request)),
        }
    }
}
