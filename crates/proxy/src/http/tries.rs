//! Forwards the requests of a route that has timeouts or retries.

use std::time::Duration;

use hyper::body::Body;
use loadline_model::Tries;
use tokio::time::{Instant, sleep, timeout_at};

use super::front_end::FrontEnd;
use super::in_flight::InFlight;
use super::member::upload::{MAX_KEPT, Rewind, Upload};
use super::member::{direct, sender};
use super::pipeline::{Exchange, Needs, Response};
use super::refusal::Refusal;
use super::request_body::RequestBody;

/// The body for one try, in the form that its kind of member connection takes.
enum TryBody<'a> {
    Direct(&'a [u8]),
    Hyper(Upload),
}

/// Gives each further try its body.
enum KeptBody<'a> {
    Direct(&'a [u8]),
    Hyper(Rewind),
}

/// Sends the request until a try has an outcome that is not retried, or the request's time is over.
pub(super) async fn forward<F: FrontEnd>(
    exchange: &mut Exchange<'_, F>,
    body: RequestBody<'_>,
    mut in_flight: InFlight,
    needs: Needs,
) -> Result<Response<F::Head>, Refusal> {
    let tries = exchange.attempt.tries().cloned().unwrap_or_default();
    let request_deadline = deadline_after(tries.request_timeout);
    let (mut body, kept) = TryBody::new(body, &in_flight, needs);
    let (is_large, mut retries_left) = (body.length() > MAX_KEPT as u64, tries.retries.min(Tries::MAX_RETRIES));
    loop {
        let deadline = request_deadline.into_iter().chain(deadline_after(tries.try_timeout)).min();
        in_flight.limit(&tries, deadline);
        let outcome = match until(deadline, send(exchange, body, &kept, in_flight, needs)).await {
            Some(Err(Refusal::TryTimeout)) | None if deadline == request_deadline => {
                return Err(Refusal::RequestTimeout);
            }
            outcome => outcome.unwrap_or(Err(Refusal::TryTimeout)),
        };
        let may_resend = retries_left > 0 && kept.is_whole() && (!is_large || exchange.attempt.is_unprocessed);
        if !may_resend || !is_retried(&tries, exchange, &outcome) {
            return outcome;
        }
        log_retry(exchange, outcome);
        retries_left -= 1;
        in_flight = InFlight::begin(exchange.client, &exchange.attempt)?;
        in_flight.set_waiting(true);
        body = kept.rewind(&in_flight).ok_or(Refusal::BadBody)?;
        until(request_deadline, sleep(with_jitter(tries.backoff))).await.ok_or(Refusal::RequestTimeout)?;
        exchange.attempt.prepare_retry(exchange.client);
    }
}

async fn send<F: FrontEnd>(
    exchange: &mut Exchange<'_, F>,
    body: TryBody<'_>,
    kept: &KeptBody<'_>,
    in_flight: InFlight,
    needs: Needs,
) -> Result<Response<F::Head>, Refusal> {
    let rewind = if let KeptBody::Hyper(rewind) = kept { Some(rewind) } else { None };
    match body {
        TryBody::Direct(body) => direct::forward(exchange, body, in_flight).await,
        TryBody::Hyper(upload) => sender::send(exchange, upload, rewind, in_flight, needs.upgrade).await,
    }
}

/// A member that breaks off or falls silent may have acted on the request, so the method must allow a second one.
fn is_retried<F, H>(tries: &Tries, exchange: &Exchange<'_, F>, outcome: &Result<Response<H>, Refusal>) -> bool {
    let is_unprocessed = exchange.attempt.is_unprocessed;
    match outcome {
        Ok(response) => is_unprocessed || tries.retry_statuses.contains(&response.status),
        Err(Refusal::MemberClosed | Refusal::MemberSilent) => is_unprocessed || exchange.head.is_idempotent(),
        Err(refusal) => *refusal == Refusal::TryTimeout || refusal.is_failed_connect(),
    }
}

/// This drops the try's response, and so frees its connection before the pause.
fn log_retry<F, H>(exchange: &Exchange<'_, F>, outcome: Result<Response<H>, Refusal>) {
    tracing::debug!(
        listener = %exchange.client.flow.listener,
        client = %exchange.client.flow.client,
        member = exchange.attempt.last_member.map(tracing::field::display),
        status = outcome.as_ref().ok().map(|response| response.status),
        error = outcome.as_ref().err().map(|refusal| refusal.describe().1),
        "a request will be retried"
    );
}

/// A timeout of zero sets no deadline.
fn deadline_after(timeout: Option<Duration>) -> Option<Instant> {
    Instant::now().checked_add(timeout.filter(|timeout| !timeout.is_zero())?)
}

/// `None` if the deadline comes first.
async fn until<T>(deadline: Option<Instant>, step: impl Future<Output = T>) -> Option<T> {
    match deadline {
        Some(deadline) if deadline <= Instant::now() => None,
        Some(deadline) => timeout_at(deadline, step).await.ok(),
        None => Some(step.await),
    }
}

/// Adds up to a quarter, so that requests that failed together don't all come back together.
fn with_jitter(backoff: Duration) -> Duration {
    backoff.saturating_add((backoff / 4).mul_f64(fastrand::f64()))
}

impl<'a> TryBody<'a> {
    fn new(body: RequestBody<'a>, in_flight: &InFlight, needs: Needs) -> (Self, KeptBody<'a>) {
        match body {
            RequestBody::Whole(bytes) if !needs.hyper => (Self::Direct(bytes), KeptBody::Direct(bytes)),
            body => {
                let upload = Upload::new(body.into_stream(), &in_flight.progress);
                let kept = KeptBody::Hyper(upload.keep());
                (Self::Hyper(upload), kept)
            }
        }
    }

    /// The length that the client has stated, or else 0.
    fn length(&self) -> u64 {
        match self {
            Self::Direct(bytes) => bytes.len() as u64,
            Self::Hyper(upload) => upload.size_hint().lower(),
        }
    }
}

impl<'a> KeptBody<'a> {
    /// Whether all that earlier tries have sent of the body is still there.
    fn is_whole(&self) -> bool {
        match self {
            Self::Direct(_) => true,
            Self::Hyper(rewind) => rewind.is_whole(),
        }
    }

    fn rewind(&self, in_flight: &InFlight) -> Option<TryBody<'a>> {
        match self {
            Self::Direct(bytes) => Some(TryBody::Direct(bytes)),
            Self::Hyper(rewind) => rewind.upload(&in_flight.progress).map(TryBody::Hyper),
        }
    }
}
