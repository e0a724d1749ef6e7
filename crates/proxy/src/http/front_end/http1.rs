//! The front end for the requests of HTTP/1 that the fast path leaves, such as uploads and upgrades. hyper reads them.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use hyper::body::Incoming;
use hyper::header::{CONNECTION, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, Version};
use hyper_util::rt::TokioIo;
use loadline_http::ResponseHead;
use loadline_members::MemberStream;
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;

use super::framing::{Observed, ObservedStream};
use super::{FrontEnd, FrontEndKind, convert};
use crate::http::request_body::RequestBody;
use crate::http::tally::TalliedBody;
use crate::http::{Client, MAX_BUFFER, MAX_HEAD, pipeline};
use crate::relay::relay_upgraded;
use crate::session::CloseReason;
use crate::stream::{ClientStream, poll_read_with};
use crate::tcp::reset_on_close;

/// How long to go on reading an upload that was answered early.
const LINGER: Duration = Duration::from_secs(2);
/// The same after a guard's refusal, and the longest silence in that time. Many clients read nothing until they have
/// sent all, and nginx waits this long for them.
const LONG_LINGER: Duration = Duration::from_secs(30);
const LONG_LINGER_SILENCE: Duration = Duration::from_secs(5);

struct Hyper<'a> {
    client: &'a Client,
    observed: &'a Observed,
    /// A client of HTTP/1.0 doesn't know interim responses.
    takes_interims: bool,
}

impl FrontEnd for Hyper<'_> {
    const KIND: FrontEndKind = FrontEndKind::Hyper;
    type Head = Response<()>;

    fn encode(&self, head: ResponseHead<'_>) -> Option<Response<()>> {
        let mut response = convert::response(&head)?;
        if self.client.requests.must_finish() && head.status != 101 {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        Some(response)
    }

    fn send_interim(&self, head: &ResponseHead<'_>) {
        if self.takes_interims {
            self.observed.queue_interim(head);
        }
    }
}

/// An error closes the connection with no answer.
async fn respond(
    client: Rc<Client>,
    observed: Rc<Observed>,
    request: Request<Incoming>,
) -> io::Result<Response<TalliedBody>> {
    let (parts, body) = request.into_parts();
    let front_end = Hyper { client: &client, observed: &observed, takes_interims: parts.version == Version::HTTP_11 };
    let mut head = convert::request_head(&parts);
    head.has_two_lengths = observed.has_two_lengths.get();
    observed.is_responding.set(true);
    let response = pipeline::handle(&client, &front_end, head, RequestBody::of_http1(body)).await;
    // hyper knows nothing of the interim responses, so the final one must wait until they are written.
    poll_fn(|cx| observed.poll_interims_written(cx)).await;
    observed.is_responding.set(false);
    let (pipeline::Response { head, body, .. }, tally) = response.ok_or(io::ErrorKind::PermissionDenied)?;
    Ok(head.map(|()| TalliedBody(body, tally)))
}

/// Lends the connection to hyper. Once it is idle between two requests, this returns it with its unread bytes.
pub(super) async fn serve<S: ClientStream + 'static>(
    client: &Rc<Client>,
    stream: S,
    mut unread: Vec<u8>,
) -> Option<(S, Vec<u8>)> {
    loadline_http1::request::escape_target(&mut unread);
    let (observed, requests) = (Rc::<Observed>::default(), &client.requests);
    let service = service_fn(|request| Box::pin(respond(Rc::clone(client), Rc::clone(&observed), request)));
    let mut builder = http1::Builder::new();
    // One copy into one buffer is cheaper than a vectored write, for all but large bodies.
    builder.writev(false).auto_date_header(false).max_header_size(MAX_HEAD).max_buf_size(MAX_BUFFER);
    // A client may end its side and still wait for the answer.
    builder.half_close(true);
    let stream = TokioIo::new(ObservedStream::new(stream, unread, Some(Rc::clone(&observed))));
    let (mut connection, mut is_finishing) = (builder.serve_connection(stream, service), false);
    // hyper has then read the last body to its end, so whatever follows is a request.
    let is_idle = || {
        observed.is_flushed.get()
            && !observed.is_responding.get()
            && requests.in_flight.get() == 0
            && !requests.may_be_uploading.get()
            && client.upgrade.borrow().is_none()
    };
    let became_idle = poll_fn(|cx| {
        if client.starts_to_finish(&mut is_finishing) {
            Pin::new(&mut connection).graceful_shutdown();
        }
        match connection.poll_without_shutdown(cx) {
            Poll::Pending if is_idle() => Poll::Ready(Ok(true)),
            polled => polled.map_ok(|()| false),
        }
    })
    .await;
    let http1::Parts { io, read_buf, .. } = connection.into_parts();
    let (stream, early) = io.into_inner().into_parts();
    let unread = [&read_buf[..], &early].concat();
    drop((read_buf, early));
    match became_idle {
        Ok(true) => return Some((stream, unread)),
        Ok(false) => finish(client, stream, unread).await,
        Err(error) => {
            client.session.note_close(close_reason(&error));
            // To a client of HTTP/1.0, an orderly close would make a body that is cut short look whole.
            stream.bare().filter(|_| error.is_user()).into_iter().for_each(reset_on_close);
        }
    }
    None
}

/// Relays a connection that has switched protocols, and closes any other.
async fn finish(client: &Client, mut stream: impl ClientStream, unread: Vec<u8>) {
    if let Some((upgrade, member)) = client.upgrade.take() {
        let _ = client.session.member.set(member);
        let Some(member) = upgrade.await.ok().and_then(|member| member.downcast::<TokioIo<MemberStream>>().ok()) else {
            return client.session.note_close(CloseReason::MemberClosed);
        };
        let first = [unread, member.read_buf.into()];
        return relay_upgraded(&client.worker, &client.session, stream, member.io.into_inner(), first).await;
    }
    client.session.note_close(CloseReason::ClientClosed);
    if stream.shutdown().await.is_ok() && client.requests.may_be_uploading.get() {
        // To close on an upload that was answered early would send a reset, which can overtake the answer.
        let limit = if client.requests.has_refused_upload.get() { LONG_LINGER } else { LINGER };
        let _ = timeout(limit, Box::pin(discard(client, &mut stream))).await;
    }
}

/// Reads until the client closes, or falls silent.
async fn discard(client: &Client, stream: &mut impl ClientStream) {
    loop {
        let read = poll_fn(|cx| poll_read_with(&client.worker, stream, cx, <[u8]>::len));
        let Ok(Ok(1..)) = timeout(LONG_LINGER_SILENCE, read).await else { return };
    }
}

fn close_reason(error: &hyper::Error) -> CloseReason {
    let cause = std::error::Error::source(error).and_then(|cause| cause.downcast_ref::<io::Error>());
    match cause {
        Some(cause) => CloseReason::Failed(cause.kind()),
        None if error.is_parse() => CloseReason::BadRequest,
        None => CloseReason::Failed(io::ErrorKind::UnexpectedEof),
    }
}
