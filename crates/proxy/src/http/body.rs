//! Bodies on their way through. Each frame is read only when the other side can take it, so memory stays flat.

use std::cell::Cell;
use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use hyper::body::{Body, Bytes, Frame, Incoming, SizeHint};
use loadline_members::{InUse, Member, Moment};

use super::pool::{Key, Pool, Sender};
use super::refusal::Refusal;
use crate::session::Requests;

/// How late a silent stream may notice that its member's time to drain is over.
const LONGEST_NAP: Duration = Duration::from_secs(2);

/// What both directions of one exchange know of each other.
pub(super) struct Progress {
    last: Cell<Moment>,
    awaits_client: Cell<bool>,
    is_uploaded: Cell<bool>,
    pub upload_failed: Cell<bool>,
}

/// A request's body.
pub(crate) struct Upload(Option<(Incoming, Rc<Progress>)>);

impl Upload {
    pub(super) fn new(body: Incoming, progress: &Rc<Progress>) -> Self {
        progress.is_uploaded.set(body.is_end_stream());
        Self((!body.is_end_stream()).then(|| (body, Rc::clone(progress))))
    }

    pub(super) fn empty() -> Self {
        Self(None)
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let Some((body, progress)) = &mut self.0 else { return Poll::Ready(None) };
        let frame = Pin::new(&mut *body).poll_frame(cx);
        progress.upload_failed.set(matches!(frame, Poll::Ready(Some(Err(_)))));
        let was_waiting = progress.awaits_client.replace(frame.is_pending());
        if frame.is_ready() || !was_waiting {
            progress.last.set(Moment::now());
        }
        progress.is_uploaded.set(matches!(frame, Poll::Ready(None)) || body.is_end_stream());
        frame
    }

    fn is_end_stream(&self) -> bool {
        self.0.as_ref().is_none_or(|(body, _)| body.is_end_stream())
    }

    fn size_hint(&self) -> SizeHint {
        self.0.as_ref().map_or(SizeHint::with_exact(0), |(body, _)| body.size_hint())
    }
}

/// One request from its head to the end of its response, and the timeouts over it.
pub(super) struct Exchange {
    requests: Rc<Requests>,
    pub progress: Rc<Progress>,
    server_timeout: Duration,
    client_timeout: Duration,
    pub is_answered: bool,
    /// Its place among the connection's waiters.
    waiter: Option<usize>,
}

impl Exchange {
    pub fn new(requests: Rc<Requests>, server_timeout: Duration, client_timeout: Duration) -> Self {
        requests.in_flight.set(requests.in_flight.get() + 1);
        let progress = Rc::new(Progress {
            last: Cell::new(Moment::now()),
            awaits_client: Cell::new(false),
            is_uploaded: Cell::new(true),
            upload_failed: Cell::new(false),
        });
        Self { requests, progress, server_timeout, client_timeout, is_answered: false, waiter: None }
    }

    /// Starts or ends a wait for the member, during which the connection doesn't count as idle.
    pub fn set_waiting(&mut self, is_waiting: bool) {
        match self.waiter {
            None if is_waiting => {
                self.waiter = Some(self.requests.waiting.borrow_mut().insert((Moment::NEVER, None)));
                self.restart_clock();
            }
            Some(place) if !is_waiting => {
                self.requests.waiting.borrow_mut().remove(place);
                self.waiter = None;
            }
            _ => {}
        }
    }

    pub fn restart_clock(&self) {
        self.progress.last.set(Moment::now());
    }

    /// Waits for `step`, unless a side falls silent first.
    pub fn in_time<F: Future + Unpin>(
        &self,
        member: &Member,
        mut step: F,
    ) -> impl Future<Output = Result<F::Output, Refusal>> {
        poll_fn(move |cx| match Pin::new(&mut step).poll(cx) {
            Poll::Ready(output) => Poll::Ready(Ok(output)),
            Poll::Pending => self.poll_silence(cx, member).map(Err),
        })
    }

    /// Ready once whichever side is to act has been silent for too long. The worker's sweep is its timer.
    fn poll_silence(&self, cx: &mut Context<'_>, member: &Member) -> Poll<Refusal> {
        // Once the answer has begun, as in a gRPC stream, either side may be next, so the longer limit holds.
        let is_clients_turn =
            self.progress.awaits_client.get() && !(self.is_answered && self.server_timeout > self.client_timeout);
        let (limit, refusal) = if is_clients_turn {
            (self.client_timeout, Refusal::ClientSilent)
        } else {
            (self.server_timeout, Refusal::MemberSilent)
        };
        let (now, deadline) = (Moment::now(), self.progress.last.get() + limit);
        if deadline <= now || member.is_cut_off(now) {
            return Poll::Ready(if deadline <= now { refusal } else { Refusal::MemberClosed });
        }
        let mut waiters = self.requests.waiting.borrow_mut();
        if let Some((wake_at, waker)) = self.waiter.and_then(|place| waiters.get_mut(place)) {
            *wake_at = deadline.min(now + LONGEST_NAP);
            waker.get_or_insert_with(|| cx.waker().clone()).clone_from(cx.waker());
        }
        Poll::Pending
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        self.set_waiting(false);
        self.requests.in_flight.set(self.requests.in_flight.get() - 1);
    }
}

/// A response's body.
pub(super) enum Reply {
    Own(Option<Bytes>),
    Member(Download),
}

pub(super) struct Download {
    pub body: Incoming,
    pub exchange: Exchange,
    pub member: InUse,
    /// Goes back to its pool if both bodies came to their ends.
    pub connection: Option<(Rc<Pool>, Key, Sender)>,
    pub has_ended: bool,
}

impl Reply {
    pub fn own(text: String) -> Self {
        Self::Own((!text.is_empty()).then(|| text.into()))
    }
}

impl Body for Reply {
    type Data = Bytes;
    type Error = Box<dyn std::error::Error + Send + Sync>;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        let Download { body, exchange, member, has_ended, .. } = match &mut *self {
            Self::Own(text) => return Poll::Ready(text.take().map(|text| Ok(Frame::data(text)))),
            Self::Member(download) => download,
        };
        let frame = Pin::new(body).poll_frame(cx);
        exchange.set_waiting(frame.is_pending());
        let Poll::Ready(frame) = frame else {
            if ready!(exchange.poll_silence(cx, member)) == Refusal::MemberSilent {
                member.report_answer(false);
            }
            return Poll::Ready(Some(Err(io::Error::from(io::ErrorKind::TimedOut).into())));
        };
        if member.is_cut_off(Moment::now()) {
            return Poll::Ready(Some(Err(io::Error::from(io::ErrorKind::ConnectionAborted).into())));
        }
        match &frame {
            Some(Ok(frame)) => *has_ended = frame.is_trailers(),
            Some(Err(_)) if !exchange.progress.upload_failed.get() => member.report_answer(false),
            Some(Err(_)) => {}
            None => *has_ended = true,
        }
        Poll::Ready(frame.map(|frame| frame.map_err(Into::into)))
    }

    /// True from the start for a reply that is only headers, which gRPC needs to stay so.
    fn is_end_stream(&self) -> bool {
        match self {
            Self::Own(text) => text.is_none(),
            Self::Member(download) => download.body.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Own(text) => SizeHint::with_exact(text.as_ref().map_or(0, |text| text.len() as u64)),
            Self::Member(download) => download.body.size_hint(),
        }
    }
}

impl Drop for Download {
    fn drop(&mut self) {
        let is_clean = (self.has_ended || self.body.is_end_stream()) && self.exchange.progress.is_uploaded.get();
        if let Some((pool, key, sender)) =
            self.connection.take().filter(|(_, key, _)| is_clean && !key.http2 && !self.member.is_removed())
        {
            pool.put(key, sender);
        }
    }
}
