//! The front end for requests of HTTP/1.1 that have no body, or whose body has arrived once their head is complete. It
//! builds no header map, can splice a large response, and holds no buffer while the connection is idle.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::task::Poll;

use hyper::body::{Body, Bytes};
use loadline_http::ResponseHead;
use loadline_http1::request::{self, Parsed, WholeRequest};
use loadline_http1::response::{write_chunk, write_head};
use tokio::io::AsyncWriteExt;

use super::{FrontEnd, FrontEndKind, splice};
use crate::http::pipeline::{self, Response};
use crate::http::request_body::RequestBody;
use crate::http::response_body::ResponseBody;
use crate::http::{Client, MAX_HEAD};
use crate::proxy::Http1Parser;
use crate::stream::{ClientStream, poll_drain, poll_read_with};

/// Why the fast path has stopped serving a connection.
pub(super) enum Outcome {
    Close,
    /// The unread bytes start with a request that needs another parser.
    Unsupported,
}

struct FastPath<'a> {
    client: &'a Client,
    is_head_request: bool,
    /// The client has asked that this request be the last.
    wants_close: bool,
    /// Interim responses that are still to be written.
    interims: RefCell<Vec<u8>>,
}

struct WrittenHead {
    bytes: Vec<u8>,
    framing: Framing,
    /// The head tells the client that the connection will close.
    is_last: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Framing {
    Sized(u64),
    Chunked,
}

impl FrontEnd for FastPath<'_> {
    const KIND: FrontEndKind = FrontEndKind::Fast;
    type Head = WrittenHead;

    fn encode(&self, mut head: ResponseHead<'_>) -> Option<WrittenHead> {
        // A member of HTTP/2 can send a body where HTTP/1.1 has no place for one, or state no length for an empty one.
        let framing = if self.is_head_request || matches!(head.status, 204 | 304) {
            head.has_body = false;
            Framing::Sized(0)
        } else {
            head.length = head.length.or((!head.has_body).then_some(0));
            head.length.map_or(Framing::Chunked, Framing::Sized)
        };
        let Client { session, requests, .. } = self.client;
        if let Some(reason) = session.reason_to_leave() {
            session.finish(reason);
        }
        let (mut bytes, is_last) = (Vec::with_capacity(1024), self.wants_close || requests.must_finish());
        write_head(&mut bytes, &head, is_last);
        Some(WrittenHead { bytes, framing, is_last })
    }

    fn send_interim(&self, head: &ResponseHead<'_>) {
        let interims = &mut *self.interims.borrow_mut();
        if interims.len() < MAX_HEAD {
            write_head(interims, head, false);
        }
    }
}

/// Serves requests for as long as it can. `unread` holds the client's bytes that no request has taken yet.
pub(super) async fn serve(
    client: &Client,
    stream: &mut impl ClientStream,
    unread: &mut Vec<u8>,
) -> io::Result<Outcome> {
    let mut needs_more = unread.is_empty();
    loop {
        let goes_on = poll_fn(|cx| match () {
            () if client.requests.must_finish() => Poll::Ready(Ok(false)),
            () if !needs_more => Poll::Ready(Ok(true)),
            () => poll_read_with(&client.worker, stream, cx, |bytes| {
                unread.extend_from_slice(bytes);
                !bytes.is_empty()
            }),
        });
        if !goes_on.await? {
            return Ok(Outcome::Close);
        }
        // The future is boxed, so that an idle connection doesn't carry a request's state.
        let (length, responding) = match request::parse(unread) {
            Parsed::Partial => {
                needs_more = true;
                continue;
            }
            Parsed::Whole(request) if client.worker.http1_parser == Http1Parser::Fast => {
                (request.length, Box::pin(respond(client, stream, request)))
            }
            _ => return Ok(Outcome::Unsupported),
        };
        if responding.await? {
            return Ok(Outcome::Close);
        }
        *unread = unread[length..].to_vec();
        needs_more = unread.is_empty();
    }
}

/// Answers one request, and returns whether the client was told that the response is the last.
async fn respond(client: &Client, stream: &mut impl ClientStream, request: WholeRequest<'_>) -> io::Result<bool> {
    let WholeRequest { head, body, is_last, .. } = request;
    let front_end =
        FastPath { client, is_head_request: head.method == "HEAD", wants_close: is_last, interims: RefCell::default() };
    let response = {
        let mut handling = pin!(pipeline::handle(client, &front_end, head, RequestBody::Whole(body)));
        let mut is_unflushed = false;
        poll_fn(|cx| {
            let response = handling.as_mut().poll(cx);
            let interims = &mut *front_end.interims.borrow_mut();
            is_unflushed |= !interims.is_empty();
            if response.is_pending() && is_unflushed {
                // If the client has gone, writing the final response finds that out.
                is_unflushed =
                    poll_drain(stream, cx, interims).is_pending() || Pin::new(&mut *stream).poll_flush(cx).is_pending();
            }
            response
        })
        .await
    };
    let (Response { head, mut body, .. }, mut tally) = response.ok_or(io::ErrorKind::PermissionDenied)?;
    stream.write_all(&front_end.interims.take()).await?;
    write_body(client, stream, &mut body, head.bytes, head.framing, &mut tally.sent).await.map(|()| head.is_last)
}

/// `out` starts as the head. It leaves with whatever part of the body is there, so a small response takes one write.
async fn write_body(
    client: &Client,
    stream: &mut impl ClientStream,
    body: &mut ResponseBody,
    mut out: Vec<u8>,
    framing: Framing,
    sent: &mut u64,
) -> io::Result<()> {
    let mut data = body.take_buffered();
    loop {
        *sent += data.len() as u64;
        let has_ended = body.has_ended() || framing == Framing::Sized(0);
        match framing {
            Framing::Chunked => {
                if !data.is_empty() {
                    write_chunk(&mut out, &data);
                }
                if has_ended {
                    write_chunk(&mut out, &[]);
                }
            }
            // The client would take the surplus for the next response, or wait for what is missing.
            Framing::Sized(length) if *sent > length || (has_ended && *sent < length) => {
                return Err(io::ErrorKind::InvalidData.into());
            }
            Framing::Sized(_) if out.is_empty() => out = data,
            Framing::Sized(_) => out.extend_from_slice(&data),
        }
        stream.write_all(&std::mem::take(&mut out)).await?;
        stream.flush().await?;
        if has_ended {
            return Ok(());
        }
        if let (Some(response), Some(socket)) = (body.as_direct(), stream.bare()) {
            Box::pin(splice::body(client, response, socket, sent)).await?;
        }
        data = next_data(body).await?;
    }
}

/// Waits for more of the body. Trailers are dropped, since a client that wants them is served by hyper.
async fn next_data(body: &mut ResponseBody) -> io::Result<Vec<u8>> {
    let frame = poll_fn(|cx| Pin::new(&mut *body).poll_frame(cx)).await.transpose()?;
    Ok(frame.and_then(|frame| frame.into_data().ok()).unwrap_or_else(Bytes::new).into())
}
