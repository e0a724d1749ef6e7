//! Asks an authentication server whether a request may pass.

mod own_routes;
mod question;

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use hyper::body::Body;
use loadline_http::{Fields, ResponseHead, header_fault};
use loadline_model::ExternalAuth;
use tokio::time::timeout;

use super::access::Verdict;
use crate::http::front_end::{FrontEnd, FrontEndKind};
use crate::http::member::Attempt;
use crate::http::pipeline::{Exchange, Response};
use crate::http::refusal::Refusal;
use crate::http::request_body::RequestBody;
use crate::http::response_body::ResponseBody;
use crate::http::subrequest::{is_same_name, remove_every_spelling};

/// The limit on a question with all its tries. A route's server timeout may shorten it.
const MAX_TIME: Duration = Duration::from_secs(60);
/// An answer's body is read only to keep its connection, which is not worth more bytes or a longer wait than these.
const MAX_BODY: usize = 64 * 1024;
const MAX_BODY_TIME: Duration = Duration::from_millis(100);

/// The headers that the server's answer gives to the request.
pub(super) type Identity = Vec<(String, Vec<u8>)>;

/// Stands in for a front end, since no client gets the answer.
struct NoClient;

impl FrontEnd for NoClient {
    /// No question is counted or logged by its front end.
    const KIND: FrontEndKind = FrontEndKind::Fast;
    type Head = Fields<'static>;

    fn encode(&self, head: ResponseHead<'_>) -> Option<Fields<'static>> {
        let mut fields = Fields::default();
        head.fields.iter().for_each(|(name, value)| fields.append(name.to_owned(), value.to_owned()));
        Some(fields)
    }

    fn send_interim(&self, _: &ResponseHead<'_>) {}
}

/// The names of the headers that only the server may set. It has no say in those that frame or address the request.
pub(super) fn identity_names(auth: &ExternalAuth) -> impl Iterator<Item = &str> {
    auth.response_headers.iter().map(String::as_str).filter(|name| header_fault(name, None).is_none())
}

/// Removes the client's own identity headers. Its credentials stay until the checks have read them.
pub(super) fn remove_claims(auth: &ExternalAuth, fields: &mut Fields<'_>) {
    let is_credential = |name: &str| is_same_name(name, "authorization") || is_same_name(name, "cookie");
    identity_names(auth).filter(|name| !is_credential(name)).for_each(|name| remove_every_spelling(fields, name));
}

pub(super) async fn check<F>(
    exchange: &mut Exchange<'_, F>,
    auth: &ExternalAuth,
) -> Result<(Verdict, Identity), Refusal> {
    let server_timeout = exchange.attempt.route().and_then(|route| route.server_timeout);
    let limit = server_timeout.map_or(MAX_TIME, Duration::from).min(MAX_TIME);
    // The future is boxed, since it holds the whole pipeline once more.
    let answer = timeout(limit, Box::pin(ask(exchange, auth))).await.map_err(|_| Refusal::AuthUnanswered)?;
    let Response { head: fields, status, body } = answer?;
    let _ = timeout(MAX_BODY_TIME, discard(body)).await;

    let guarded = exchange.guarded.get_or_insert_default();
    guarded.cookies.extend(fields.all("set-cookie").map(|cookie| (cookie.into(), auth.always_sets_cookie)));
    match status {
        200..=299 => Ok((Verdict::Admitted, identity_in(&fields, auth))),
        401 => Ok((Verdict::Unauthorized(fields.all("www-authenticate").map(Vec::from).collect()), Vec::new())),
        403 => Ok((Verdict::Forbidden, Vec::new())),
        _ => Err(Refusal::AuthBadStatus),
    }
}

async fn ask<F>(exchange: &Exchange<'_, F>, auth: &ExternalAuth) -> Result<Response<Fields<'static>>, Refusal> {
    let head = question::head(exchange, auth)?;
    let mut attempt = Attempt::for_subrequest(Arc::clone(&exchange.attempt.config), auth.group);
    let (mut context, mut client_info) = (exchange.context.for_subrequest(), exchange.client.info.clone());
    (context.requested_member, context.hash) = (None, None);
    if auth.group.is_none() {
        let found = own_routes::find(exchange, &head)?;
        attempt.route_id = Some(found.route);
        client_info.certificate.take_if(|_| !found.has_verified_the_client);
    }
    context.client = &client_info;
    let mut question = Exchange::new(exchange.client, &NoClient, head, context, attempt);
    let outcome = question.serve(&mut RequestBody::Whole(&[])).await;
    log(&question, &outcome);
    match outcome {
        Err(refusal @ (Refusal::Unauthorized | Refusal::Forbidden)) => question.refuse(refusal).ok_or(refusal),
        Err(refusal @ Refusal::AuthIsGuarded) => Err(refusal),
        outcome => outcome.map_err(|_| Refusal::AuthUnanswered),
    }
}

fn log(question: &Exchange<'_, NoClient>, outcome: &Result<Response<Fields<'static>>, Refusal>) {
    tracing::debug!(
        listener = %question.client.flow.listener,
        client = %question.client.flow.client,
        member = question.attempt.last_member.map(tracing::field::display),
        status = outcome.as_ref().ok().map(|response| response.status),
        error = outcome.as_ref().err().map(|refusal| refusal.describe().2),
        "asked the authentication server"
    );
}

async fn discard(mut body: ResponseBody) {
    let mut length = 0;
    while length <= MAX_BODY
        && let Some(Ok(frame)) = poll_fn(|cx| Pin::new(&mut body).poll_frame(cx)).await
    {
        length += frame.data_ref().map_or(0, |data| data.len());
    }
}

fn identity_in(answer: &Fields<'_>, auth: &ExternalAuth) -> Identity {
    let field = |name: &str| {
        let lines = answer.iter().filter(|(other, value)| is_same_name(other, name) && !value.is_empty());
        let values: Vec<&[u8]> = lines.map(|(_, value)| value).collect();
        (!values.is_empty()).then(|| (name.to_owned(), values.join(&b", "[..])))
    };
    identity_names(auth).filter_map(field).collect()
}
