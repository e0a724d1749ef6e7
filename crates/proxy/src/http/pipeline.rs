//! The one way that every HTTP request takes: check, route, filter, forward and log.

use std::time::Instant;

use hyper::StatusCode;
use loadline_http::{
    ACME_CHALLENGE_PATH, ConnectionOptions, Context, Fields, LocalResponse, MatchInput, RequestHead, ResponseHead,
    Version, on_response,
};
use loadline_model::{ChallengeKind, Split};

use super::Client;
use super::front_end::FrontEnd;
use super::in_flight::InFlight;
use super::member::{Attempt, direct, sender};
use super::refusal::Refusal;
use super::request_body::RequestBody;
use super::response_body::ResponseBody;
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
    body: RequestBody<'a>,
) -> Option<Response<F::Head>> {
    let began = Instant::now();
    client.session.touch();
    client.is_fresh.set(false);
    client.requests.may_be_uploading.set(body.is_streaming());
    let attempt = Attempt::new(client.session.listener.config());
    let mut exchange = Exchange {
        client,
        front_end,
        head,
        context: Context::new(&client.info),
        attempt,
        is_pending: false,
        lacked_host: false,
    };

    // The CA gets its answer even where the listener's access rules bar it.
    if let Some(answer) = challenge_answer(&exchange.attempt.config, exchange.head.path()) {
        return exchange.respond_locally(answer);
    }
    if !exchange.recheck_client() {
        return None;
    }
    exchange.is_pending = true;
    let outcome = exchange.serve(body).await;
    exchange.is_pending = false;
    let (response, refusal) = match outcome {
        Ok(response) => (response, None),
        Err(refusal) => (exchange.refuse(refusal)?, Some(refusal)),
    };
    exchange.log(response.status, refusal, began.elapsed());
    client.session.touch();
    Some(response)
}

impl<F: FrontEnd> Exchange<'_, F> {
    async fn serve(&mut self, mut body: RequestBody<'_>) -> Result<Response<F::Head>, Refusal> {
        self.head.check().map_err(Refusal::BadRequest)?;
        let options = self.head.take_connection_options();
        self.route()?;
        if let Some(local) = self.filter(&mut body, options.is_upgrade)? {
            return self.respond_locally(local).ok_or(Refusal::BrokenFilter);
        }

        let in_flight = InFlight::begin(self.client, &self.attempt)?;
        let needs = self.prepare(&body, options);
        // The rarer ways are boxed, so that other requests don't carry their state.
        match body {
            body if self.attempt.tries().is_some() => Box::pin(tries::forward(self, body, in_flight, needs)).await,
            RequestBody::Whole(body) if !needs.hyper => direct::forward(self, body, in_flight).await,
            body => Box::pin(sender::forward(self, body, in_flight, needs.upgrade)).await,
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
        if session.listener.is_closed() {
            session.finish(CloseReason::ListenerClosed);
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
        self.attempt.route_id = Some(config.router.index.find(input).ok_or(Refusal::NoRoute)?);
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
        context.answering_member = member;
        let filters = self.attempt.route_filters().iter().chain(self.attempt.backend_filters());
        filters.rev().for_each(|filter| on_response(filter, &mut head, &context));
        self.front_end.encode(head)
    }

    fn respond_locally(&self, LocalResponse { status, fields, body, .. }: LocalResponse) -> Option<Response<F::Head>> {
        let reason = StatusCode::from_u16(status).ok()?.canonical_reason().unwrap_or_default();
        let mut head = ResponseHead::new(status, reason, fields);
        (head.length, head.has_body) = (Some(body.len() as u64), !body.is_empty() && self.head.method != "HEAD");
        let body = ResponseBody::Local(head.has_body.then(|| body.into()));
        Some(Response { head: self.encode(head, None)?, status, body })
    }

    fn refuse(&self, refusal: Refusal) -> Option<Response<F::Head>> {
        refusal.report(&self.client.session.listener, self.attempt.last_member);
        if refusal.ends_the_connection() {
            self.client.session.finish(CloseReason::BadRequest);
        }
        // Only Gateway API's routes, which are strict, answer in gRPC's terms.
        let is_grpc = is_grpc(&self.head) && self.attempt.route().is_none_or(|route| route.split == Split::Strict);
        self.respond_locally(is_grpc.then(|| refusal.grpc_response()).flatten().unwrap_or_else(|| refusal.response()))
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

fn is_grpc(head: &RequestHead<'_>) -> bool {
    const GRPC: &[u8] = b"application/grpc";
    let start = head.fields.first("content-type").and_then(|value| value.get(..GRPC.len()));
    start.is_some_and(|start| start.eq_ignore_ascii_case(GRPC))
}

fn challenge_answer(config: &Config, path: &str) -> Option<LocalResponse> {
    let mut open = config.challenges.iter().filter(|challenge| challenge.kind == ChallengeKind::Http01);
    let challenge = open.find(|challenge| path.strip_prefix(ACME_CHALLENGE_PATH) == Some(&challenge.token))?;
    Some(LocalResponse::text(200, &challenge.key_authorization))
}
