//! Sends a request to a member through hyper or `h2`: one whose body streams, one that asks for an upgrade, one on a
//! connection with an NTLM or Negotiate login, or any request to a member of HTTP/2.

use std::borrow::Borrow;
use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use hyper::body::{Body, Bytes, Frame};
use hyper::ext::ReasonPhrase;
use hyper::header::{CONTENT_LENGTH, HOST, HeaderValue, TRANSFER_ENCODING};
use hyper::http::response::Parts;
use hyper::http::uri::PathAndQuery;
use hyper::{Request, StatusCode, Uri, Version};
use loadline_http::{MAX_FIELDS, RequestHead, ResponseHead};

use super::attempt::MAX_REPEATS;
use super::chosen::ChosenMember;
use super::connection::{SendError, Sender};
use super::interim::Interims;
use super::upload::{Rewind, Upload};
use crate::http::MAX_HEAD;
use crate::http::front_end::{FrontEnd, fields_of, header_map};
use crate::http::in_flight::InFlight;
use crate::http::pipeline::{Exchange, Response};
use crate::http::refusal::Refusal;
use crate::http::request_body::{BodyStream, RequestBody};
use crate::http::response_body::ResponseBody;

/// A response's body as hyper or `h2` reads it. To drop it returns its connection to the pool, if the exchange has ended.
pub(in crate::http) struct Download {
    pub body: BodyStream,
    in_flight: InFlight,
    /// This is `None` only during the drop.
    chosen: Option<ChosenMember<Sender>>,
    has_ended: bool,
}

/// Sends a request whose route has no retries or timeouts. Its body is kept only if a repeat may need it.
pub(in crate::http) fn forward<F: FrontEnd>(
    exchange: &mut Exchange<'_, F>,
    body: RequestBody<'_>,
    in_flight: InFlight,
    is_upgrade: bool,
) -> impl Future<Output = Result<Response<F::Head>, Refusal>> {
    let upload = Upload::new(body.into_stream(), &in_flight.progress);
    let may_repeat = upload.is_end_stream() || exchange.is_idempotent() || exchange.attempt.has_http2_members();
    let rewind = may_repeat.then(|| upload.keep());
    send(exchange, upload, rewind, in_flight, is_upgrade)
}

/// A request is sent again if the member can't have acted on it. An idempotent one is also sent again if the member
/// closes the connection before it answers.
pub(in crate::http) async fn send<F: FrontEnd>(
    exchange: &mut Exchange<'_, F>,
    mut upload: Upload,
    rewind: Option<impl Borrow<Rewind>>,
    mut in_flight: InFlight,
    is_upgrade: bool,
) -> Result<Response<F::Head>, Refusal> {
    let (client, front_end) = (exchange.client, exchange.front_end);
    let (has_retries, mut repeats) = (exchange.attempt.has_retries(), 0..MAX_REPEATS);
    let may_repeat = exchange.is_idempotent() && !has_retries;
    in_flight.set_waiting(true);
    loop {
        let mut chosen: ChosenMember<Sender> = exchange.attempt.choose(client, &exchange.context, !is_upgrade).await?;
        let mut request =
            member_request(&exchange.head, upload, chosen.key.http2, chosen.scheme).ok_or(Refusal::BadTarget)?;
        let interims = (!chosen.key.http2).then(|| Interims::of(&mut request));
        in_flight.restart_clock();
        let ready = in_flight.in_time(&chosen.member, poll_fn(|cx| chosen.connection.poll_ready(cx))).await;
        ready.map_err(|refusal| chosen.blame(refusal))?;
        exchange.attempt.is_unprocessed = false;
        let mut sending = pin!(chosen.connection.send(request));
        let answering = poll_fn(|cx| {
            let answer = sending.as_mut().poll(cx);
            interims.iter().for_each(|interims| interims.pass_on(front_end, cx));
            answer
        });
        let error = match in_flight.in_time(&chosen.member, answering).await.map_err(|refusal| chosen.blame(refusal))? {
            Ok(response) => {
                exchange.attempt.is_unprocessed = has_retries && is_grpc_unavailable(&response);
                return respond(exchange, in_flight, chosen, response, is_upgrade);
            }
            Err(_) if in_flight.progress.is_too_large.get() => return Err(Refusal::BodyTooLarge),
            Err(_) if in_flight.progress.upload_failed.get() => return Err(Refusal::BadBody),
            Err(error) => error,
        };
        let failure = if matches!(error, SendError::Malformed) { Refusal::BadReply } else { Refusal::MemberClosed };
        exchange.attempt.note_failure(client, &chosen, failure);
        exchange.attempt.is_unprocessed = matches!(error, SendError::Unwritten(_) | SendError::TurnedAway);
        let is_safe = matches!(error, SendError::TurnedAway) || (failure == Refusal::MemberClosed && may_repeat);
        upload = match error {
            SendError::Unwritten(request) if chosen.is_reused => request.into_body(),
            _ => {
                let rewind = rewind.as_ref().filter(|_| is_safe && repeats.next().is_some());
                rewind.and_then(|rewind| rewind.borrow().upload(&in_flight.progress)).ok_or(failure)?
            }
        };
    }
}

/// Whether a member of gRPC has refused the call with `UNAVAILABLE`, before any message of its own.
fn is_grpc_unavailable(response: &hyper::Response<BodyStream>) -> bool {
    response.headers().get("grpc-status").is_some_and(|status| status == "14")
}

/// Puts the target and the host where the member's protocol has them. `None` if hyper refuses either.
pub(in crate::http) fn member_request(
    head: &RequestHead<'_>,
    body: Upload,
    is_http2: bool,
    scheme: &str,
) -> Option<Request<Upload>> {
    let target = PathAndQuery::try_from(&*loadline_http1::request::escape(head.target.as_bytes())).ok()?;
    let (mut headers, has_body, mut request) = (header_map(&head.fields)?, !body.is_end_stream(), Request::new(body));
    if is_http2 {
        let host = headers.remove(HOST)?;
        *request.uri_mut() =
            Uri::builder().scheme(scheme).authority(host.as_bytes()).path_and_query(target).build().ok()?;
        *request.version_mut() = Version::HTTP_2;
    } else {
        *request.uri_mut() = target.into();
        // Without this, hyper would take a GET to have no body.
        if has_body && !headers.contains_key(CONTENT_LENGTH) {
            headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
        }
    }
    (*request.method_mut(), *request.headers_mut()) = (head.method.parse().ok()?, headers);
    Some(request)
}

fn respond<F: FrontEnd>(
    exchange: &Exchange<'_, F>,
    mut in_flight: InFlight,
    chosen: ChosenMember<Sender>,
    mut response: hyper::Response<BodyStream>,
    is_upgrade: bool,
) -> Result<Response<F::Head>, Refusal> {
    in_flight.note_answer();
    let upgrade = (response.status() == StatusCode::SWITCHING_PROTOCOLS).then(|| hyper::upgrade::on(&mut response));
    let (parts, body) = response.into_parts();
    let head = response_head(&parts, !body.is_end_stream()).filter(|_| is_upgrade || upgrade.is_none());
    let head = head.and_then(|head| exchange.encode(head, Some(chosen.member.mark())));
    let (head, status) = (head.ok_or_else(|| chosen.blame(Refusal::BadReply))?, parts.status.as_u16());
    chosen.credit(status);
    let body = match upgrade {
        Some(upgrade) => {
            exchange.client.session.idle_timeout.set(exchange.attempt.route().and_then(|route| route.upgrade_timeout));
            exchange.client.upgrade.replace(Some((upgrade, chosen.member)));
            ResponseBody::Local(None)
        }
        None => ResponseBody::Streamed(Box::new(Download { body, in_flight, chosen: Some(chosen), has_ended: false })),
    };
    Ok(Response { head, status, body })
}

/// Holds a head to the same rules as a direct connection does. `None` if it breaks one.
fn response_head(parts: &Parts, has_body: bool) -> Option<ResponseHead<'_>> {
    let mut fields = fields_of(&parts.headers);
    let size: usize = fields.iter().map(|(name, value)| name.len() + value.len() + ": \r\n".len()).sum();
    if fields.iter().len() > MAX_FIELDS || size > MAX_HEAD || fields.has_other_coding() {
        return None;
    }
    // hyper has made sure that several lengths agree.
    let is_sized = fields.first("transfer-encoding").is_none() && parts.status != StatusCode::NO_CONTENT;
    let stated = fields.items("content-length").next().filter(|_| is_sized);
    let length = stated.and_then(|digits| str::from_utf8(digits).ok()?.parse().ok());
    fields.remove("content-length");
    let protocols = fields.remove_hop_by_hop();
    if parts.status == StatusCode::SWITCHING_PROTOCOLS {
        fields.add_upgrade(protocols?);
    }
    let reason = parts.extensions.get::<ReasonPhrase>().and_then(|reason| str::from_utf8(reason.as_bytes()).ok());
    let mut head = ResponseHead::new(
        parts.status.as_u16(),
        reason.or(parts.status.canonical_reason()).unwrap_or_default(),
        fields,
    );
    (head.length, head.has_body) = (length, has_body);
    Some(head)
}

impl Download {
    pub fn has_ended(&self) -> bool {
        self.has_ended || self.body.is_end_stream()
    }

    pub fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let Self { body, in_flight, chosen: Some(ChosenMember { member, .. }), has_ended } = self else {
            return Poll::Ready(None);
        };
        let frame = Pin::new(body).poll_frame(cx);
        let frame = ready!(in_flight.watch(cx, member, frame))?;
        match &frame {
            Some(Ok(frame)) => *has_ended = frame.is_trailers(),
            Some(Err(_)) if !in_flight.progress.upload_failed.get() => super::blame_for_cut_body(member),
            Some(Err(_)) => {}
            None => *has_ended = true,
        }
        Poll::Ready(frame.map(|frame| frame.map_err(|error| io::Error::new(io::ErrorKind::UnexpectedEof, error))))
    }
}

impl Drop for Download {
    fn drop(&mut self) {
        let is_clean = self.has_ended() && self.in_flight.progress.is_uploaded.get();
        self.chosen.take().filter(|_| is_clean).into_iter().for_each(ChosenMember::release);
    }
}
