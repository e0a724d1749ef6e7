//! The one way that every HTTP request takes: check, route, filter, forward and log.

use std::time::{Instant, SystemTime};

use loadline_http::{
    ACME_CHALLENGE_PATH, ConnectionOptions, Context, Fields, LocalResponse, MatchInput, RequestHead, ResponseHead,
    Version, on_response_to,
};
use loadline_model::ChallengeKind;

use super::Client;
use super::filtering::{Filtered, Position};
use super::front_end::FrontEnd;
use super::guards::Guarded;
use super::in_flight::InFlight;
use super::member::{Attempt, direct, sender};
use super::refusal::Refusal;
use super::request_body::RequestBody;
use super::response_body::ResponseBody;
use super::tally::Tally;
use super::tries;
use crate::access_log::bounded;
use crate::listener::{Config, count};
use crate::session::CloseReason;

/// A response whose head is in the form that its front end sends.
pub(super) struct Response<H> {
    pub head: H,
    pub status: u16,
    pub body: ResponseBody,
}

/// One request on its way through the pipeline.
pub(super) struct Exchange<'a, F> {
    pub client: &'a Client,
    pub front_end: &'a F,
    pub head: RequestHead<'a>,
    pub context: Context<'a>,
    pub attempt: Attempt,
    pub guarded: Option<Box<Guarded>>,
    /// The request is on its way to a response.
    is_pending: bool,
    /// The client sent no Host, so the one in `head` is Loadline's.
    pub lacked_host: bool,
}

/// What a request needs of its connection to a member.
#[derive(Clone, Copy)]
pub(super) struct Needs {
    /// A direct connection won't do, even if the body is whole.
    pub hyper: bool,
    pub upgrade: bool,
}

/// A client of HTTP/2 can cancel a request, and any connection can be closed under one.
impl<F> Drop for Exchange<'_, F> {
    fn drop(&mut self) {
        if self.is_pending {
            tracing::debug!(
                listener = %self.client.flow.listener,
                client = %self.client.flow.client,
                path = bounded(self.head.path()),
                member = self.attempt.last_member.map(tracing::field::display),
                "a request was abandoned"
            );
        }
    }
}

/// Answers one request. `None` means that the client may not use this connection any more, and gets no answer.
pub(super) async fn handle<'a, F: FrontEnd>(
    client: &'a Client,
    front_end: &'a F,
    head: RequestHead<'a>,
    mut body: RequestBody<'a>,
) -> Option<(Response<F::Head>, Tally)> {
    let (began, mut tally) = (Instant::now(), Tally::new(body.count()));
    client.session.touch();
    client.is_fresh.set(false);
    client.requests.may_be_uploading.set(body.is_streaming());
    let attempt = Attempt::new(client.session.listener.config());
    let mut exchange = Exchange::new(client, front_end, head, Context::new(&client.info), attempt);

    // The CA gets its answer even where the listener's access rules bar it.
    if let Some(answer) = challenge_answer(&exchange.attempt.config, exchange.head.path()) {
        return Some((exchange.respond_locally(answer)?, tally));
    }
    if !exchange.recheck_client() {
        return None;
    }
    // Outside this block, `outcome` would outlast the next await, and so add its size to every request's future.
    let (mut response, refusal) = {
        exchange.is_pending = true;
        let outcome = exchange.serve(&mut body).await;
        exchange.is_pending = false;
        match outcome {
            Ok(response) => (response, None),
            Err(refusal) => (exchange.refuse(refusal)?, Some(refusal)),
        }
    };
    let mut took = began.elapsed();
    tally.counters = exchange.count_for_backend(response.status, refusal, took);
    if exchange.guarded.is_some() {
        response = Box::pin(exchange.finish_guarded(response)).await;
        took = began.elapsed();
    }
    exchange.log(response.status, refusal, began, took, &mut tally);
    client.session.touch();
    Some((response, tally))
}

impl<'a, F> Exchange<'a, F> {
    pub fn new(
        client: &'a Client,
        front_end: &'a F,
        head: RequestHead<'a>,
        context: Context<'a>,
        attempt: Attempt,
    ) -> Self {
        Self { client, front_end, head, context, attempt, guarded: None, is_pending: false, lacked_host: false }
    }

    /// Whether the request may be sent twice. A subrequest only asks, whatever its method is.
    pub fn is_idempotent(&self) -> bool {
        self.head.is_idempotent() || self.attempt.is_subrequest
    }
}

impl<F: FrontEnd> Exchange<'_, F> {
    pub async fn serve(&mut self, body: &mut RequestBody<'_>) -> Result<Response<F::Head>, Refusal> {
        self.head.check().map_err(Refusal::BadRequest)?;
        let options = self.head.take_connection_options();
        if !self.attempt.is_subrequest {
            self.route()?;
        }
        if let Some(local) = match self.filter(Position::START, body, options.is_upgrade)? {
            Filtered::Done(answer) => answer,
            waiting => Box::pin(self.finish_filters(waiting, body, options.is_upgrade)).await?,
        } {
            return self.respond_locally(local).ok_or(Refusal::BrokenFilter);
        }

        let in_flight = InFlight::begin(self.client, &self.attempt)?;
        let needs = self.prepare(body, options);
        // The rarer ways are boxed, so that other requests don't carry their state.
        match *body {
            RequestBody::Whole(body)
                if !needs.hyper && self.attempt.tries().is_none_or(|tries| tries::can_start_plainly(tries)) =>
            {
                let second_try = match direct::forward(self, body, in_flight).await {
                    outcome if tries::needs_second_try(self, &outcome) => {
                        Box::pin(tries::second_try(self, outcome, body, needs))
                    }
                    outcome => return outcome,
                };
                second_try.await
            }
            _ if self.attempt.tries().is_some() => {
                Box::pin(tries::forward(self, body.take(), in_flight, needs, 0)).await
            }
            _ => Box::pin(sender::forward(self, body.take(), in_flight, needs.upgrade)).await,
        }
    }

    /// The last step for a request whose guards or error pages have left something to do.
    async fn finish_guarded(&mut self, mut response: Response<F::Head>) -> Response<F::Head> {
        if self.has_error_page(response.status) {
            response = Box::pin(self.error_page(response)).await;
        }
        match self.guarded.take() {
            Some(guarded) => guarded.hold_places(self.client, response),
            None => response,
        }
    }

    /// Checks the connection again, since it may be older than an edit. Returns whether it may make this request.
    fn recheck_client(&self) -> bool {
        let (Client { session, flow, info, .. }, config) = (self.client, &self.attempt.config);
        let barred = (!config.allow.admits(flow.client.ip())).then_some(CloseReason::Barred);
        if let Some(reason) = barred.or_else(|| session.objection(config)) {
            count(&session.listener.counters.refused_by_access);
            session.finish(reason);
            return false;
        }
        if let Some(reason) = session.reason_to_leave() {
            session.finish(reason);
        } else if config.http.is_none() || config.terminates_tls() != info.has_tls {
            session.finish(CloseReason::ProtocolChanged);
        }
        true
    }

    fn route(&mut self) -> Result<(), Refusal> {
        let config = &self.attempt.config;
        let input = MatchInput::of(self.client.sni.as_deref(), &self.head);
        if config.is_misdirected(input, self.head.version == Version::Http2) {
            return Err(Refusal::Misdirected);
        }
        let id = config.router.index.find(input).ok_or(Refusal::NoRoute)?;
        config.router.index.note_captures(id, &mut self.head);
        if config.router.index.route(id).is_some_and(|route| route.is_logged) {
            self.head.ensure_request_id();
        }
        self.attempt.route_id = Some(id);
        Ok(())
    }

    /// Makes a request that has passed its filters ready to be forwarded.
    fn prepare(&mut self, body: &RequestBody<'_>, options: ConnectionOptions) -> Needs {
        let client = self.client;
        self.lacked_host = complete_head(&mut self.head, client, body);
        // hyper sends this itself for HTTP/1.1, as soon as the body is first read.
        if options.expects_continue && body.is_streaming() && self.head.version == Version::Http2 {
            self.front_end.send_interim(&ResponseHead::new(100, "Continue", Fields::default()));
        }
        client.is_logged_in.set(client.is_logged_in.get() || options.is_login);
        // NTLM and Negotiate authenticate one member connection. It must be hyper's, which can carry any later request.
        let hyper = options.is_upgrade || client.is_logged_in.get() || self.attempt.has_http2_members();
        Needs { hyper, upgrade: options.is_upgrade }
    }

    /// Passes a response's head through the backend's and the route's filters to the front end. `member` is the mark of
    /// the member that answered, which is a hash of its address.
    pub fn encode(&self, mut head: ResponseHead<'_>, member: Option<u64>) -> Option<F::Head> {
        let mut context = self.context;
        // An error page's member must not get into the route's sticky cookie.
        context.answering_member = member.filter(|_| !self.attempt.has_fixed_group());
        if let Some(guarded) = &self.guarded {
            guarded.on_response(&mut head, self.attempt.has_fixed_group());
        }
        let filters = self.attempt.route_filters().iter().chain(self.attempt.backend_filters());
        filters.rev().for_each(|filter| on_response_to(&self.head, filter, &mut head, &context, SystemTime::now));
        self.front_end.encode(head)
    }
}

/// Adds what HTTP/1.1 requires, and other versions let a client leave out. Returns whether the head lacked a Host.
pub(super) fn complete_head(head: &mut RequestHead<'_>, client: &Client, body: &RequestBody<'_>) -> bool {
    let lacked_host = head.fields.first("host").is_none_or(<[u8]>::is_empty);
    if lacked_host {
        head.fields.set("host", client.flow.listener.to_string().into_bytes());
    }
    // Some servers answer 411 to such a request if it states no length.
    if head.version == Version::Http2 && !body.is_streaming() && matches!(head.method, "POST" | "PUT" | "PATCH") {
        head.fields.set("content-length", &b"0"[..]);
    }
    lacked_host
}

fn challenge_answer(config: &Config, path: &str) -> Option<LocalResponse> {
    let mut open = config.challenges.iter().filter(|challenge| challenge.kind == ChallengeKind::Http01);
    let challenge = open.find(|challenge| path.strip_prefix(ACME_CHALLENGE_PATH) == Some(&challenge.token))?;
    Some(LocalResponse::text(200, &challenge.key_authorization))
}
