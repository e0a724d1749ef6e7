//! A connection to a member that can stream a request's body: hyper's for HTTP/1.1, or one of HTTP/2.

use std::io;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use futures_util::future::Either;
use hyper::client::conn::{TrySendError, http1};
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use loadline_members::MemberStream;
use tokio::task::spawn_local;

use super::direct::MemberConnection;
use super::http2::Http2Connection;
use super::pool::{IdleConnections, Pool, PoolKey, Pooled};
use super::upload::Upload;
use crate::http::MAX_BUFFER;
use crate::http::request_body::BodyStream;

pub(super) enum Sender {
    Http1(http1::SendRequest<Upload>),
    Http2(Http2Connection),
}

/// Why a request got no response.
pub(super) enum SendError {
    /// The connection had closed before any of this request was written.
    Unwritten(Box<Request<Upload>>),
    /// The member says that it has not acted on the request.
    TurnedAway,
    Malformed,
    Closed,
}

impl From<TrySendError<Request<Upload>>> for SendError {
    fn from(mut error: TrySendError<Request<Upload>>) -> Self {
        match error.take_message() {
            Some(request) => Self::Unwritten(Box::new(request)),
            None if error.error().is_parse() => Self::Malformed,
            None => Self::Closed,
        }
    }
}

impl Pooled for Sender {
    async fn begin(stream: MemberStream, key: PoolKey) -> io::Result<Self> {
        if key.http2 {
            return Http2Connection::begin(stream).await.map(Self::Http2);
        }
        let mut builder = http1::Builder::new();
        builder.writev(false).max_buf_size(MAX_BUFFER).allow_spaces_after_header_name_in_responses(true);
        let handshake = builder.handshake(TokioIo::new(stream));
        let (sender, connection) = handshake.await.map_err(io::Error::other)?;
        spawn_local(connection.with_upgrades());
        Ok(Self::Http1(sender))
    }

    fn idle_in(pool: &Pool) -> &IdleConnections<Self> {
        &pool.senders
    }

    fn is_closed(&mut self) -> bool {
        match self {
            Self::Http1(sender) => sender.is_closed(),
            Self::Http2(connection) => connection.is_closed(),
        }
    }

    fn take_convertible(pool: &Pool, key: PoolKey) -> Option<MemberStream> {
        pool.take(key).map(|MemberConnection(stream)| stream)
    }

    fn share(&self) -> Option<Self> {
        let Self::Http2(connection) = self else { return None };
        Some(Self::Http2(connection.clone()))
    }

    fn streams(&self) -> usize {
        if let Self::Http2(connection) = self { connection.streams() } else { 0 }
    }

    fn has_room(&self) -> bool {
        matches!(self, Self::Http2(connection) if connection.has_room())
    }
}

impl Sender {
    /// This is ready too if the connection has closed, which the next send then reports.
    pub(super) fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if let Self::Http1(sender) = self { sender.poll_ready(cx).map(drop) } else { Poll::Ready(()) }
    }

    pub(super) fn send(
        &mut self,
        request: Request<Upload>,
    ) -> impl Future<Output = Result<Response<BodyStream>, SendError>> + use<> {
        match self {
            Self::Http1(sender) => {
                Either::Left(sender.try_send_request(request).map(|response| Ok(response?.map(BodyStream::Http1))))
            }
            Self::Http2(connection) => Either::Right(connection.send(request)),
        }
    }
}
