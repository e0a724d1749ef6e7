//! The pipeline's last step, which counts a request and writes it to the logs.

use std::sync::Arc;
use std::time::{Duration, Instant};

use loadline_http::without_port;
use loadline_model::{Owner, shortened};

use super::front_end::FrontEnd;
use super::pipeline::Exchange;
use super::refusal::Refusal;
use super::tally::{PendingLine, Tally};
use crate::access_log::{self, bounded};
use crate::router::BackendCounters;

/// The limit on a header's value in the access log, in characters.
const MAX_VALUE: usize = 256;

impl<F: FrontEnd> Exchange<'_, F> {
    /// The query is left out of both logs, since it often holds secrets.
    pub(super) fn log(&self, status: u16, refusal: Option<Refusal>, began: Instant, took: Duration, tally: &mut Tally) {
        let (Self { client, head, attempt, .. }, config) = (self, &self.attempt.config);
        client.requests.count(F::KIND, status, took);
        tracing::debug!(
            listener = %client.flow.listener,
            client = %client.flow.client,
            front_end = F::KIND.name(),
            method = bounded(head.method),
            host = self.logged_host(),
            path = bounded(head.path()),
            route = attempt.route_id.map(|id| config.router.describe(id)),
            member = attempt.last_member.map(tracing::field::display),
            retries = attempt.retries(),
            status,
            error = refusal.map(|refusal| refusal.describe().1),
            "answered a request"
        );
        let owner = match attempt.route() {
            Some(route) => route.is_logged.then(|| Arc::clone(&route.owner)),
            None => config.access_log.as_ref().map(|name| Arc::new(Owner::of(name))),
        };
        tally.line = owner.map(|owner| {
            let route = attempt.route_id.and_then(|id| config.router.key_at(id, attempt.counted_backend(refusal)));
            let (request, member) = (self.logged_request(status, refusal), attempt.last_member);
            Box::new(PendingLine { owner, flow: client.flow, route, member, request, began, took })
        });
    }

    /// Call this before an error page replaces the response, or the page would hide the backend's errors.
    pub(super) fn count_for_backend(
        &self,
        status: u16,
        refusal: Option<Refusal>,
        took: Duration,
    ) -> Option<Arc<BackendCounters>> {
        let (router, id) = (&self.attempt.config.router, self.attempt.route_id?);
        let backend = self.attempt.counted_backend(refusal);
        let counters = router.counters_of(id, backend)?;
        counters.count_response(status, took);
        if backend.is_some() {
            router.note_passed_filters(id);
        }
        match (status, backend) {
            (..500, Some(_)) => counters.note_served(),
            (..500, None) => counters.end_errors(),
            _ if refusal.map_or(backend.is_none(), Refusal::is_foreseen) => {}
            _ => counters.note_error((status, refusal.map(|refusal| refusal.describe().2))),
        }
        Some(Arc::clone(counters))
    }

    fn logged_host(&self) -> String {
        let stated = || self.head.host().filter(|_| !self.lacked_host);
        let without_user = self.head.authority.and_then(|authority| authority.rsplit('@').next());
        bounded(without_user.map(without_port).or_else(stated).unwrap_or_default())
    }

    fn logged_request(&self, status: u16, refusal: Option<Refusal>) -> access_log::Request {
        let head = &self.head;
        let field = |name| head.fields.first(name).map(|value| shortened(&String::from_utf8_lossy(value), MAX_VALUE));
        access_log::Request {
            method: bounded(head.method),
            host: self.logged_host(),
            path: bounded(head.path()),
            version: head.version.as_str(),
            status,
            error: refusal.map(|refusal| refusal.describe().1),
            user_agent: field("user-agent"),
            request_id: field("x-request-id"),
            trace_id: field("traceparent").and_then(|parent| trace_id(&parent)),
            total_milliseconds: 0.0,
        }
    }
}

/// The second part of a W3C `traceparent`, if that has the form of a trace's ID.
fn trace_id(parent: &str) -> Option<String> {
    let is_id = |id: &&str| id.len() == 32 && id.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
    parent.split('-').nth(1).filter(is_id).filter(|id| id.bytes().any(|digit| digit != b'0')).map(String::from)
}
