//! The front end for HTTP/2. It drives the `h2` crate itself, since hyper's server can send no interim response.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::io::ErrorKind;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use h2::server::SendResponse;
use h2::{Reason, RecvStream, SendStream};
use hyper::body::{Body, Bytes};
use hyper::{Request, Response};
use loadline_http::ResponseHead;
use tokio::task::spawn_local;

use super::framing::ObservedStream;
use super::{FrontEnd, FrontEndKind, convert};
use crate::http::request_body::RequestBody;
use crate::http::tally::TalliedBody;
use crate::http::{Client, MAX_HEAD, pipeline};
use crate::session::CloseReason;
use crate::stream::Stream;

const MAX_STREAMS: u32 = 128;
const STREAM_WINDOW: u32 = 256 * 1024;
/// How many bytes may wait to be sent on a stream whose client doesn't read.
const MAX_BACKLOG: usize = 400 * 1024;
/// Flow control doesn't cover heads, so only this limit bounds the interim responses that wait for a client.
const MAX_INTERIMS: u8 = 16;

struct Http2 {
    sender: RefCell<SendResponse<Bytes>>,
    interims: Cell<u8>,
}

impl FrontEnd for Http2 {
    const KIND: FrontEndKind = FrontEndKind::Http2;
    type Head = Response<()>;

    fn encode(&self, head: ResponseHead<'_>) -> Option<Response<()>> {
        convert::response(&head)
    }

    fn send_interim(&self, head: &ResponseHead<'_>) {
        if let Some(response) = convert::response(head).filter(|_| self.interims.get() < MAX_INTERIMS) {
            self.interims.update(|count| count + 1);
            let _ = self.sender.borrow_mut().send_informational(response);
        }
    }
}

pub(super) async fn serve(client: Rc<Client>, stream: impl Stream + 'static, unread: Vec<u8>) {
    let mut builder = h2::server::Builder::new();
    builder.max_concurrent_streams(MAX_STREAMS).max_header_list_size(MAX_HEAD as u32).max_send_buffer_size(MAX_BACKLOG);
    // With room for every stream's window, uploads that stall can't stall the client's other requests.
    builder.initial_window_size(STREAM_WINDOW).initial_connection_window_size(STREAM_WINDOW * MAX_STREAMS);
    let serving = async {
        let mut connection = builder.handshake(ObservedStream::new(stream, unread, None)).await?;
        let mut is_finishing = false;
        poll_fn(|cx| {
            if client.starts_to_finish(&mut is_finishing) {
                connection.graceful_shutdown();
            }
            while let Some((request, sender)) = ready!(connection.poll_accept(cx)).transpose()? {
                spawn_local(serve_stream(Rc::clone(&client), request, sender));
            }
            Poll::Ready(Ok::<_, h2::Error>(()))
        })
        .await
    };
    client.session.note_close(match serving.await {
        Ok(()) => CloseReason::ClientClosed,
        Err(error) => CloseReason::Failed(error.get_io().map_or(ErrorKind::InvalidData, std::io::Error::kind)),
    });
}

async fn serve_stream(client: Rc<Client>, request: Request<RecvStream>, sender: SendResponse<Bytes>) {
    let front_end = Http2 { sender: RefCell::new(sender), interims: Cell::new(0) };
    let response = {
        let (parts, body) = request.into_parts();
        let body = RequestBody::of_http2(body, &parts.headers);
        let mut handling = pin!(pipeline::handle(&client, &front_end, convert::request_head(&parts), body));
        // If the client resets the stream, the request is dropped wherever it is. That is checked first, or the cut
        // upload would count as a bad request and end the connection.
        poll_fn(|cx| {
            let is_reset = front_end.sender.borrow_mut().poll_reset(cx).is_ready();
            if is_reset { Poll::Ready(None) } else { handling.as_mut().poll(cx) }
        })
        .await
    };
    let mut sender = front_end.sender.into_inner();
    // No member has seen a request that gets no response, so the client may send it again on another connection.
    let Some((pipeline::Response { head, body, .. }, tally)) = response else {
        return sender.send_reset(Reason::REFUSED_STREAM);
    };
    let mut body = TalliedBody(body, tally);
    let is_empty = body.is_end_stream();
    match sender.send_response(head, is_empty) {
        Ok(_) if is_empty => {}
        Ok(mut stream) => {
            if poll_fn(|cx| poll_send(&mut body, &mut stream, cx)).await.is_none() {
                stream.send_reset(Reason::INTERNAL_ERROR);
            }
        }
        Err(_) => sender.send_reset(Reason::INTERNAL_ERROR),
    }
}

/// Passes the body on as fast as the client takes it. `None` if either side breaks off.
fn poll_send(body: &mut TalliedBody, stream: &mut SendStream<Bytes>, cx: &mut Context<'_>) -> Poll<Option<()>> {
    loop {
        stream.reserve_capacity(1);
        while stream.capacity() == 0 {
            if !matches!(ready!(stream.poll_capacity(cx)), Some(Ok(_))) {
                return Poll::Ready(None);
            }
        }
        if stream.poll_reset(cx).is_ready() {
            return Poll::Ready(None);
        }
        let sent = match ready!(Pin::new(&mut *body).poll_frame(cx)).map(|frame| frame.map(|frame| frame.into_data())) {
            Some(Ok(Ok(data))) if !body.is_end_stream() => match stream.send_data(data, false) {
                Ok(()) => continue,
                failed => failed,
            },
            Some(Ok(Ok(data))) => stream.send_data(data, true),
            Some(Ok(Err(other))) => stream.send_trailers(other.into_trailers().unwrap_or_default()),
            Some(Err(_)) => return Poll::Ready(None),
            None => stream.send_data(Bytes::new(), true),
        };
        return Poll::Ready(sent.ok());
    }
}
