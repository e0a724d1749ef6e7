//! Sends a whole request to a member of HTTP/1.1 over a bare connection. That takes no task, channel or buffer.

use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::{Context, Poll, Waker, ready};

use hyper::HeaderMap;
use hyper::body::{Bytes, Frame};
use hyper::header::{HeaderName, HeaderValue};
use loadline_http1::response::{self, Head, Reading};
use loadline_http1::{Body, Malformed};
use loadline_members::MemberStream;
use tokio::io::{AsyncRead, AsyncWriteExt, ReadBuf};
use tokio::net::TcpStream;

use super::attempt::MAX_REPEATS;
use super::chosen::ChosenMember;
use super::pool::{IdleConnections, Pool, PoolKey, Pooled};
use crate::http::MAX_HEAD;
use crate::http::front_end::FrontEnd;
use crate::http::in_flight::InFlight;
use crate::http::pipeline::{Exchange, Response};
use crate::http::refusal::Refusal;
use crate::http::response_body::ResponseBody;
use crate::socket::unacknowledged;
use crate::stream::poll_read_with;
use crate::worker::Worker;

/// A larger body is not copied behind its head, though a write from two buffers costs a little more.
const MAX_COPIED: usize = 2048;

pub(in crate::http) struct MemberConnection(pub MemberStream);

impl Pooled for MemberConnection {
    async fn begin(stream: MemberStream, _: PoolKey) -> io::Result<Self> {
        Ok(Self(stream))
    }

    fn idle_in(pool: &Pool) -> &IdleConnections<Self> {
        &pool.direct
    }

    /// Bytes that nobody asked for also make it unusable. There is a system call only if epoll has reported an event.
    fn is_closed(&mut self) -> bool {
        match &mut self.0 {
            MemberStream::Plain(socket) => {
                !socket.try_read(&mut [0]).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
            }
            secure => Pin::new(secure)
                .poll_read(&mut Context::from_waker(Waker::noop()), &mut ReadBuf::new(&mut [0]))
                .is_ready(),
        }
    }
}

/// One try of a request.
struct MemberRequest<'a, F> {
    exchange: &'a Exchange<'a, F>,
    /// The request as the member gets it, but for a large body.
    bytes: &'a [u8],
    large_body: &'a [u8],
    /// The member's mark.
    member: u64,
}

struct Failure {
    refusal: Refusal,
    /// The member had closed the connection before the request arrived.
    is_unread: bool,
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self { refusal, is_unread: false }
    }
}

fn socket_of(stream: &MemberStream) -> &TcpStream {
    match stream {
        MemberStream::Plain(socket) => socket,
        MemberStream::Tls(secure) => secure.get_ref().0,
    }
}

/// A response's head, with the part of its body that came in the same read.
struct ResponseStart<H> {
    head: H,
    status: u16,
    body: Body,
    data: Vec<u8>,
    is_reusable: bool,
}

/// The rest of a response, once its head has come. To drop it returns its connection to the pool, if it has ended.
pub(in crate::http) struct MemberResponse {
    /// This is `None` only during the drop.
    pub chosen: Option<ChosenMember<MemberConnection>>,
    pub in_flight: InFlight,
    pub body: Body,
    /// Bytes of the body that were read, and not yet passed on.
    pub data: Vec<u8>,
    has_passed_trailers: bool,
    is_reusable: bool,
    worker: Rc<Worker>,
}

/// If a member closes the connection before it answers, a request is sent again if it is idempotent or never arrived.
pub(in crate::http) async fn forward<F: FrontEnd>(
    exchange: &mut Exchange<'_, F>,
    body: &[u8],
    mut in_flight: InFlight,
) -> Result<Response<F::Head>, Refusal> {
    let (small_body, large_body) = body.split_at(if body.len() > MAX_COPIED { 0 } else { body.len() });
    let (client, bytes) = (exchange.client, loadline_http1::request::write(&exchange.head, small_body));
    let mut repeats = 0..MAX_REPEATS;
    in_flight.set_waiting(true);
    loop {
        let mut chosen: ChosenMember<MemberConnection> =
            exchange.attempt.choose(client, &exchange.context, false).await?;
        exchange.attempt.is_unprocessed = false;
        in_flight.restart_clock();
        let request = MemberRequest { exchange, bytes: &bytes, large_body, member: chosen.member.mark() };
        let answered = in_flight.in_time(&chosen.member, pin!(request.send(&mut chosen.connection.0))).await;
        match answered.map_err(|refusal| chosen.blame(refusal))? {
            Ok(ResponseStart { head, status, body, data, is_reusable }) => {
                chosen.credit(status);
                in_flight.note_answer();
                let (chosen, worker) = (Some(chosen), Rc::clone(&client.worker));
                let rest =
                    MemberResponse { chosen, in_flight, body, data, has_passed_trailers: false, is_reusable, worker };
                return Ok(Response { head, status, body: ResponseBody::Direct(rest) });
            }
            Err(Failure { refusal, is_unread }) => {
                exchange.attempt.note_failure(client, &chosen, refusal);
                exchange.attempt.is_unprocessed = is_unread;
                let is_safe = refusal == Refusal::MemberClosed && (is_unread || exchange.is_idempotent());
                if !is_safe || exchange.attempt.has_retries() || repeats.next().is_none() {
                    return Err(refusal);
                }
            }
        }
    }
}

impl<F: FrontEnd> MemberRequest<'_, F> {
    /// Writes the request, and reads until the head of the final response has come.
    async fn send(&self, stream: &mut MemberStream) -> Result<ResponseStart<F::Head>, Failure> {
        self.write(stream).await.and(stream.flush().await).map_err(|_| Refusal::MemberClosed)?;
        let mut partial = Vec::new();
        loop {
            let mut take = |bytes: &[u8]| (!bytes.is_empty()).then(|| self.read_start(&mut partial, bytes));
            match poll_fn(|cx| poll_read_with(&self.exchange.client.worker, stream, cx, &mut take)).await {
                Ok(Some(Ok(Some(start)))) => return Ok(start),
                Ok(Some(Ok(None))) => {}
                Ok(Some(Err(Malformed))) => return Err(Refusal::BadReply.into()),
                // A FIN acknowledges all that its sender has received. A reset says nothing of the kind.
                Ok(None) => {
                    let is_unread = unacknowledged(socket_of(stream)) >= self.bytes.len() + self.large_body.len();
                    return Err(Failure { refusal: Refusal::MemberClosed, is_unread });
                }
                Err(_) => return Err(Refusal::MemberClosed.into()),
            }
        }
    }

    async fn write(&self, stream: &mut MemberStream) -> io::Result<()> {
        let parts = [self.bytes, self.large_body];
        let written = if parts[1].is_empty() { 0 } else { stream.write_vectored(&parts.map(io::IoSlice::new)).await? };
        let of_first = written.min(self.bytes.len());
        stream.write_all(&self.bytes[of_first..]).await?;
        stream.write_all(&self.large_body[written - of_first..]).await
    }

    /// `partial` keeps the start of a head from one read to the next.
    fn read_start(&self, partial: &mut Vec<u8>, bytes: &[u8]) -> Result<Option<ResponseStart<F::Head>>, Malformed> {
        let mut former = std::mem::take(partial);
        let mut rest = bytes;
        if !former.is_empty() {
            former.extend_from_slice(bytes);
            // A head can end only at a line's end. To parse it again for each byte would take quadratic time.
            if !bytes.contains(&b'\n') && former.len() <= MAX_HEAD {
                *partial = former;
                return Ok(None);
            }
            rest = &former;
        }
        let take = |head: Head<'_>| {
            let encoded = self.exchange.encode(head.to_response_head(), Some(self.member));
            (encoded, head.bytes.len(), head.status, head.keeps_alive, head.body)
        };
        loop {
            match response::read(rest, self.exchange.head.method == "HEAD", take)? {
                Reading::Interim(length) => {
                    response::read_interim(&rest[..length], |head| {
                        self.exchange.front_end.send_interim(&head.to_response_head())
                    });
                    rest = &rest[length..];
                }
                Reading::Final((_, length, ..)) if length > MAX_HEAD => return Err(Malformed),
                Reading::Partial if rest.len() > MAX_HEAD => return Err(Malformed),
                Reading::Partial => {
                    partial.extend_from_slice(rest);
                    return Ok(None);
                }
                Reading::Final((head, length, status, keeps_alive, mut body)) => {
                    let mut data = Vec::new();
                    let is_reusable = body.read(&rest[length..], &mut data)?.is_empty() && keeps_alive;
                    return Ok(Some(ResponseStart { head: head.ok_or(Malformed)?, status, body, data, is_reusable }));
                }
            }
        }
    }
}

impl MemberResponse {
    /// The next part of the body, and at last its trailers.
    pub fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        while self.data.is_empty() && !self.body.has_ended() {
            ready!(self.poll_read(cx))?;
        }
        let frame = match std::mem::take(&mut self.data) {
            data if !data.is_empty() => Some(Frame::data(data.into())),
            _ if self.body.has_trailers() && !std::mem::replace(&mut self.has_passed_trailers, true) => {
                Some(Frame::trailers(self.trailers()))
            }
            _ => None,
        };
        Poll::Ready(frame.map(Ok))
    }

    /// Reads once more, which may add to `data` or end the body.
    fn poll_read(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Self { chosen: Some(chosen), in_flight, body, data, is_reusable, worker, .. } = self else {
            return Poll::Ready(Err(io::ErrorKind::NotConnected.into()));
        };
        let take = |bytes: &[u8]| {
            *is_reusable &=
                if bytes.is_empty() { body.close().map(|()| false)? } else { body.read(bytes, data)?.is_empty() };
            Ok(())
        };
        let read = poll_read_with(worker, &mut chosen.connection.0, cx, take);
        let read = ready!(in_flight.watch(cx, &chosen.member, read))?;
        let read = read.and_then(|taken| taken.map_err(|Malformed| io::ErrorKind::InvalidData.into()));
        Poll::Ready(read.inspect_err(|_| super::blame_for_cut_body(&chosen.member)))
    }

    fn trailers(&self) -> HeaderMap {
        let mut fields = HeaderMap::new();
        let _ = self.body.trailers(|name, value| {
            if let (Ok(name), Ok(value)) = (HeaderName::try_from(name), HeaderValue::from_bytes(value)) {
                fields.append(name, value);
            }
        });
        fields
    }
}

impl Drop for MemberResponse {
    fn drop(&mut self) {
        self.chosen
            .take()
            .filter(|_| self.is_reusable && self.body.has_ended())
            .into_iter()
            .for_each(ChosenMember::release);
    }
}
