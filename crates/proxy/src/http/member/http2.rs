//! A connection to a member of HTTP/2. A request's own task drives the `h2` crate, which saves hyper's channels and
//! its task for each request.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker, ready};

use h2::client::{Builder, ResponseFuture, SendRequest};
use h2::{Reason, SendStream};
use hyper::body::{Body, Bytes};
use hyper::header::{CONNECTION, CONTENT_LENGTH, HeaderName, TE, TRANSFER_ENCODING, UPGRADE};
use hyper::{Method, Request, Response};
use loadline_members::MemberStream;
use tokio::task::spawn_local;

use super::connection::SendError;
use super::upload::Upload;
use crate::http::MAX_HEAD;
use crate::http::request_body::{BodyStream, stated_length};

const STREAM_WINDOW: u32 = 256 * 1024;
/// A connection carries this many requests at once, or fewer if the member says so. Further ones get another.
const STREAMS_A_CONNECTION: usize = 100;
/// How many bytes of an upload may wait for a member that doesn't read.
const MAX_BACKLOG: usize = 1024 * 1024;

/// RFC 9113 forbids these in section 8.2.2. A client's are gone by now, but a filter may have set one.
static CONNECTION_FIELDS: [HeaderName; 5] = [
    CONNECTION,
    TRANSFER_ENCODING,
    UPGRADE,
    HeaderName::from_static("keep-alive"),
    HeaderName::from_static("proxy-connection"),
];

/// A handle on a connection. The pool has one, and so has each request that is under way.
#[derive(Clone)]
pub(super) struct Http2Connection {
    sender: SendRequest<Bytes>,
    handles: Rc<()>,
}

impl Http2Connection {
    pub async fn begin(stream: MemberStream) -> io::Result<Self> {
        let mut builder = Builder::new();
        builder.enable_push(false).max_header_list_size(MAX_HEAD as u32).max_send_buffer_size(MAX_BACKLOG);
        // With room for every stream's window, clients that stall can't stall those who share the connection.
        builder
            .initial_max_send_streams(STREAMS_A_CONNECTION)
            .initial_window_size(STREAM_WINDOW)
            .initial_connection_window_size(STREAM_WINDOW * STREAMS_A_CONNECTION as u32);
        let (sender, connection) = builder.handshake(stream).await.map_err(io::Error::other)?;
        spawn_local(connection);
        Ok(Self { sender, handles: Rc::default() })
    }

    /// Whether the connection has ended, or the member has said that it takes no more requests.
    pub fn is_closed(&mut self) -> bool {
        matches!(self.sender.poll_ready(&mut Context::from_waker(Waker::noop())), Poll::Ready(Err(_)))
    }

    pub fn streams(&self) -> usize {
        Rc::strong_count(&self.handles) - 1
    }

    pub fn has_room(&self) -> bool {
        self.streams() < self.sender.current_max_send_streams().min(STREAMS_A_CONNECTION)
    }

    /// Sends the request, and waits for the response's head. To drop the future resets the stream.
    pub fn send(
        &mut self,
        request: Request<Upload>,
    ) -> impl Future<Output = Result<Response<BodyStream>, SendError>> + use<> {
        let is_head = request.method() == Method::HEAD;
        let started = self.start(request);
        async move {
            let (mut response, mut upload) = started?;
            let answering = poll_fn(|cx| {
                upload.take_if(|upload| upload.poll(cx).is_ready());
                Pin::new(&mut response).poll(cx)
            });
            let (head, body) = answering.await.map_err(failure)?.into_parts();
            // In a gRPC stream the upload goes on beside the response.
            if let Some(mut upload) = upload {
                spawn_local(poll_fn(move |cx| upload.poll(cx)));
            }
            let length = if is_head || body.is_end_stream() { Some(0) } else { stated_length(&head.headers) };
            Ok(Response::from_parts(head, BodyStream::Http2(body, length)))
        }
    }

    fn start(&mut self, request: Request<Upload>) -> Result<(ResponseFuture, Option<Uploading>), SendError> {
        if self.is_closed() {
            return Err(SendError::Unwritten(Box::new(request)));
        }
        let (mut head, body) = request.into_parts();
        CONNECTION_FIELDS.iter().for_each(|name| drop(head.headers.remove(name)));
        if head.headers.get(TE).is_some_and(|codings| codings != "trailers") {
            head.headers.remove(TE);
        }
        let expects_body = matches!(head.method, Method::POST | Method::PUT | Method::PATCH);
        if let Some(length) = body.size_hint().exact().filter(|length| *length > 0 || expects_body) {
            head.headers.entry(CONTENT_LENGTH).or_insert_with(|| length.into());
        }
        let is_empty = body.is_end_stream();
        let (response, stream) = self.sender.send_request(Request::from_parts(head, ()), is_empty).map_err(failure)?;
        Ok((response, (!is_empty).then(|| Uploading { body, stream, unsent: None })))
    }
}

/// By these two errors a member says that it has not acted on the stream (RFC 9113, section 8.7).
fn failure(error: h2::Error) -> SendError {
    let refusal = if error.is_go_away() { Reason::NO_ERROR } else { Reason::REFUSED_STREAM };
    if error.is_remote() && error.reason() == Some(refusal) { SendError::TurnedAway } else { SendError::Closed }
}

/// A request's body on its way into its stream. Its buffers pass on as they are.
struct Uploading {
    body: Upload,
    stream: SendStream<Bytes>,
    /// Data that waits for the member's window. No window is reserved before there is data, or a silent client could
    /// hold the last of the connection's.
    unsent: Option<Bytes>,
}

impl Uploading {
    /// This is ready once the body has ended, or either side has broken off. The response reports a failure.
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        while self.stream.poll_reset(cx).is_pending() && ready!(self.poll_step(cx)) {}
        Poll::Ready(())
    }

    /// Reads or sends one frame, and returns whether more may follow.
    fn poll_step(&mut self, cx: &mut Context<'_>) -> Poll<bool> {
        let Self { body, stream, unsent } = self;
        if let Some(data) = unsent {
            while !data.is_empty() && stream.capacity() == 0 {
                if !matches!(ready!(stream.poll_capacity(cx)), Some(Ok(_))) {
                    return Poll::Ready(false);
                }
            }
            let is_last = body.is_end_stream();
            return Poll::Ready(stream.send_data(unsent.take().unwrap_or_default(), is_last).is_ok() && !is_last);
        }
        match ready!(Pin::new(body).poll_frame(cx)).map(|frame| frame.map(|frame| frame.into_data())) {
            Some(Ok(Ok(data))) => {
                stream.reserve_capacity(data.len().min(1));
                *unsent = Some(data);
            }
            Some(Ok(Err(other))) => drop(stream.send_trailers(other.into_trailers().unwrap_or_default())),
            Some(Err(error)) => {
                let reason = error.downcast_ref().and_then(h2::Error::reason);
                stream.send_reset(reason.unwrap_or(Reason::INTERNAL_ERROR));
            }
            None => drop(stream.send_data(Bytes::new(), true)),
        }
        Poll::Ready(unsent.is_some())
    }
}
