//! Forwards the requests of a route that has timeouts or retries.

use std::time::Duration;

use hyper::body::Body;
use loadline_model::{RetryOn, Tries};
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

/// Whether a whole request needs nothing from this module until its first try has failed.
pub(super) fn can_start_plainly(tries: &Tries) -> bool {
    tries.retry_on.is_some() && tries.request_timeout.is_none() && tries.try_timeout.is_none()
}

/// Whether a request that has started plainly gets a second try.
pub(super) fn needs_second_try<F, H>(exchange: &Exchange<'_, F>, outcome: &Result<Response<H>, Refusal>) -> bool {
    exchange.attempt.tries().is_some_and(|tries| is_retried(tries, 0, exchange, outcome))
}

/// Goes on with a request that has started plainly, and whose first try had this `outcome`.
pub(super) async fn second_try<F: FrontEnd>(
    exchange: &mut Exchange<'_, F>,
    outcome: Result<Response<F::Head>, Refusal>,
    body: &[u8],
    needs: Needs,
) -> Result<Response<F::Head>, Refusal> {
    log_retry(exchange, outcome);
    let in_flight = InFlight::begin(exchange.client, &exchange.attempt)?;
    exchange.attempt.prepare_retry(exchange.client);
    forward(exchange, RequestBody::Whole(body), in_flight, needs, 1).await
}

/// Sends the request until a try has an outcome that is not retried, or the request's time is over. `retries` is how
/// many it has used up.
pub(super) async fn forward<F: FrontEnd>(
    exchange: &mut Exchange<'_, F>,
    body: RequestBody<'_>,
    mut in_flight: InFlight,
    needs: Needs,
    mut retries: u32,
) -> Result<Response<F::Head>, Refusal> {
    let tries = exchange.attempt.tries().cloned().unwrap_or_default();
    let request_deadline = deadline_after(tries.request_timeout);
    let (mut body, kept) = TryBody::new(body, &in_flight, needs);
    let is_large = body.length() > MAX_KEPT as u64;
    loop {
        let deadline = request_deadline.into_iter().chain(deadline_after(tries.try_timeout)).min();
        in_flight.limit(&tries, deadline);
        let outcome = match until(deadline, send(exchange, body, &kept, in_flight, needs)).await {
            Some(Err(Refusal::TryTimeout)) | None if deadline == request_deadline => {
                return Err(Refusal::RequestTimeout);
            }
            outcome => outcome.unwrap_or(Err(Refusal::TryTimeout)),
        };
        let may_resend = kept.is_whole() && (!is_large || exchange.attempt.is_unprocessed);
        if !may_resend || !is_retried(&tries, retries, exchange, &outcome) {
            return outcome;
        }
        log_retry(exchange, outcome);
        retries += 1;
        in_flight = InFlight::begin(exchange.client, &exchange.attempt)?;
        in_flight.set_waiting(true);
        body = kept.rewind(&in_flight).ok_or(Refusal::BadBody)?;
        if tries.retry_on.is_none() {
            until(request_deadline, sleep(with_jitter(tries.backoff))).await.ok_or(Refusal::RequestTimeout)?;
        }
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

fn is_retried<F, H>(
    tries: &Tries,
    retries: u32,
    exchange: &Exchange<'_, F>,
    outcome: &Result<Response<H>, Refusal>,
) -> bool {
    let has_retry = retries < tries.retries.min(Tries::MAX_RETRIES);
    let Some(retry_on) = tries.retry_on else { return has_retry && is_retried_by_gateway(tries, exchange, outcome) };
    // A stale pooled connection is nobody's fault, so even a route with one try gets another, as in nginx.
    let has_retry = has_retry || (retries == 0 && exchange.attempt.was_stale);
    let may_send_again = || {
        let is_idempotent =
            exchange.attempt.is_subrequest || !matches!(exchange.head.method, "POST" | "PATCH" | "LOCK");
        is_idempotent || retry_on.non_idempotent
    };
    match outcome {
        Ok(response) => has_retry && tries.retry_statuses.contains(&response.status) && may_send_again(),
        Err(refusal) => {
            has_retry && is_listed(retry_on, *refusal) && (exchange.attempt.is_unprocessed || may_send_again())
        }
    }
}

fn is_listed(retry_on: RetryOn, failure: Refusal) -> bool {
    match failure {
        Refusal::ConnectTimeout | Refusal::MemberSilent | Refusal::TryTimeout => retry_on.timeouts,
        Refusal::BadReply => retry_on.invalid_responses,
        _ => retry_on.errors && (failure == Refusal::MemberClosed || failure.is_failed_connect()),
    }
}

/// A member that breaks off or falls silent may have acted on the request, so the method must allow a second one.
fn is_retried_by_gateway<F, H>(
    tries: &Tries,
    exchange: &Exchange<'_, F>,
    outcome: &Result<Response<H>, Refusal>,
) -> bool {
    let is_unprocessed = exchange.attempt.is_unprocessed;
    match outcome {
        Ok(response) => is_unprocessed || tries.retry_statuses.contains(&response.status),
        Err(Refusal::MemberClosed | Refusal::MemberSilent) => is_unprocessed || exchange.is_idempotent(),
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
    timeout.filter(|timeout| !timeout.is_zero()).and_then(|timeout| Instant::now().checked_add(timeout))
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
