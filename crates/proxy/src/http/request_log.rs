//! The pipeline's last step, which counts a request and writes it to the logs.

use std::time::Duration;

use loadline_http::without_port;
use loadline_model::Owner;

use super::front_end::FrontEnd;
use super::pipeline::Exchange;
use super::refusal::Refusal;
use crate::access_log::{self, Entry, bounded};

impl<F: FrontEnd> Exchange<'_, F> {
    /// The query is left out of both logs, since it often holds secrets.
    pub(super) fn log(&self, status: u16, refusal: Option<Refusal>, took: Duration) {
        let (Self { client, head, attempt, .. }, config) = (self, &self.attempt.config);
        let error = || refusal.map(|refusal| refusal.describe().1);
        let host = || {
            bounded(
                head.authority
                    .map(without_port)
                    .or_else(|| head.host().filter(|_| !self.lacked_host))
                    .unwrap_or_default(),
            )
        };
        client.requests.count(F::KIND, status, took);
        tracing::debug!(
            listener = %client.flow.listener,
            client = %client.flow.client,
            front_end = F::KIND.name(),
            method = bounded(head.method),
            host = host(),
            path = bounded(head.path()),
            route = attempt.route_id.map(|id| config.router.describe(id)),
            member = attempt.last_member.map(tracing::field::display),
            retries = attempt.retries(),
            status,
            error = error(),
            "answered a request"
        );
        let write = |owner: &Owner| {
            let (method, path, version) = (bounded(head.method), bounded(head.path()), head.version.as_str());
            let entry = Entry::Request { method, host: host(), path, version, status, error: error() };
            access_log::write(owner, client.flow, attempt.last_member, entry, took);
        };
        match attempt.route() {
            Some(route) if route.is_logged => write(&route.owner),
            Some(_) => {}
            None => config.access_log.iter().for_each(|name| write(&Owner::of(name))),
        }
    }
}
