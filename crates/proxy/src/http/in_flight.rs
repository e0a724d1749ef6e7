//! Times one request, from its head to the end of its response.

use std::cell::Cell;
use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use loadline_members::{Member, Moment};
use loadline_model::{Seconds, Tries};
use tokio::time::{Instant, Sleep, sleep_until};

use super::Client;
use super::member::Attempt;
use super::refusal::Refusal;
use crate::budget::Permit;
use crate::session::Requests;

/// How late a silent stream may notice that its member's time to drain is over.
const MAX_SLEEP: Duration = Duration::from_secs(2);

/// How far a request has come. Its upload and its response both read and write this.
pub(super) struct Progress {
    /// When a byte last moved, or the turn passed from one side to the other.
    pub last: Cell<Moment>,
    /// The member waits for more of the request's body.
    pub awaits_client: Cell<bool>,
    pub is_uploaded: Cell<bool>,
    pub upload_failed: Cell<bool>,
    /// The upload has failed at its route's limit.
    pub is_too_large: Cell<bool>,
}

impl Progress {
    pub fn new() -> Rc<Self> {
        Rc::new(Self {
            last: Cell::new(Moment::now()),
            awaits_client: Cell::new(false),
            is_uploaded: Cell::new(true),
            upload_failed: Cell::new(false),
            is_too_large: Cell::new(false),
        })
    }
}

/// A request that is being forwarded. Its connection counts it until this is dropped.
pub(super) struct InFlight {
    requests: Rc<Requests>,
    pub progress: Rc<Progress>,
    server_timeout: Seconds,
    client_timeout: Seconds,
    /// The end of the time that the route's timeouts leave for this try.
    deadline: Option<Pin<Box<Sleep>>>,
    is_answered: bool,
    is_subrequest: bool,
    _permit: Option<Permit>,
    /// The request's key among the connection's waiting requests, while it waits.
    waiter: Option<usize>,
}

impl InFlight {
    pub fn begin(client: &Client, attempt: &Attempt) -> Result<Self, Refusal> {
        let (requests, idle_timeout) = (Rc::clone(&client.requests), attempt.config.idle_timeout);
        // Each further stream of HTTP/2 may need a further connection to a member.
        let another = || client.session.permit.another().ok_or(Refusal::OutOfResources);
        let _permit = (requests.in_flight.get() > 0).then(another).transpose()?;
        let server_timeout = attempt.route().and_then(|route| route.server_timeout).unwrap_or(idle_timeout);
        requests.in_flight.set(requests.in_flight.get() + 1);
        Ok(Self {
            requests,
            progress: Progress::new(),
            server_timeout,
            client_timeout: idle_timeout,
            deadline: None,
            is_answered: false,
            is_subrequest: attempt.is_subrequest,
            _permit,
            waiter: None,
        })
    }

    /// Ends the try at `deadline`. A timeout that is zero, or longer than the limit on a member's silence, lifts that
    /// limit.
    pub fn limit(&mut self, tries: &Tries, deadline: Option<Instant>) {
        let mut timeouts = tries.request_timeout.into_iter().chain(tries.try_timeout);
        if timeouts.any(|timeout| timeout.is_zero() || timeout > Duration::from(self.server_timeout)) {
            self.server_timeout = Seconds(u32::MAX);
        }
        self.deadline = deadline.map(|deadline| Box::pin(sleep_until(deadline)));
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

    /// Notes that the response's head has come.
    pub fn note_answer(&mut self) {
        self.set_waiting(false);
        self.is_answered = true;
    }

    /// Passes on a `step` of the response's body, unless a side has fallen silent, or the deadline or the member's
    /// drain is over.
    pub fn watch<T>(&mut self, cx: &mut Context<'_>, member: &Member, step: Poll<T>) -> Poll<io::Result<T>> {
        self.set_waiting(step.is_pending());
        if self.deadline.as_mut().is_some_and(|deadline| deadline.as_mut().poll(cx).is_ready()) {
            tracing::debug!(member = %member.address, "a route's timeout cut a response's body short");
            return Poll::Ready(Err(io::ErrorKind::TimedOut.into()));
        }
        let Poll::Ready(step) = step else {
            if ready!(self.poll_silence(cx, member)) == Refusal::MemberSilent {
                member.report_answer(false);
            }
            return Poll::Ready(Err(io::ErrorKind::TimedOut.into()));
        };
        Poll::Ready(if member.is_cut_off(Moment::now()) {
            Err(io::ErrorKind::ConnectionAborted.into())
        } else {
            Ok(step)
        })
    }

    pub fn restart_clock(&self) {
        self.progress.last.set(Moment::now());
    }

    /// Waits for `step`, unless a side falls silent first. The caller's timer must wake the task at the deadline.
    pub fn in_time<F: Future + Unpin>(
        &self,
        member: &Member,
        mut step: F,
    ) -> impl Future<Output = Result<F::Output, Refusal>> {
        poll_fn(move |cx| match Pin::new(&mut step).poll(cx) {
            Poll::Ready(output) => Poll::Ready(Ok(output)),
            Poll::Pending if self.deadline.as_ref().is_some_and(|timer| timer.deadline() <= Instant::now()) => {
                Poll::Ready(Err(Refusal::TryTimeout))
            }
            Poll::Pending => self.poll_silence(cx, member).map(Err),
        })
    }

    /// This is ready once the side whose turn it is has been silent for too long. The worker's sweep is its timer.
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
            *wake_at = deadline.min(now + MAX_SLEEP);
            waker.get_or_insert_with(|| cx.waker().clone()).clone_from(cx.waker());
        }
        Poll::Pending
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        self.set_waiting(false);
        self.requests.in_flight.set(self.requests.in_flight.get() - 1);
        // A subrequest leaves the client's body unread, and that body must not be taken for the next request.
        if self.progress.is_uploaded.get() && !self.is_subrequest {
            self.requests.may_be_uploading.set(false);
        }
    }
}
