//! The pipeline's steps that pass a request through its route's filters, and then through its backend's.

use std::sync::Arc;

use loadline_http::{Context, LocalResponse, RequestHead, Step, on_request};
use loadline_model::{AccessRule, Filter, Split};

use super::guards::{self, access, body_limit};
use super::mirror;
use super::pipeline::Exchange;
use super::refusal::Refusal;
use super::request_body::RequestBody;

#[derive(Clone, Copy, PartialEq, Eq)]
enum FiltersOf {
    Route,
    Backend,
}

/// The next filter that a request must pass.
#[derive(Clone, Copy)]
pub(super) struct Position {
    list: FiltersOf,
    index: usize,
}

impl Position {
    pub const START: Self = Self { list: FiltersOf::Route, index: 0 };
}

pub(super) enum Filtered {
    /// This has the response of a filter that answers the request itself.
    Done(Option<LocalResponse>),
    /// The request must wait for this rule's checks, and then goes on from this position.
    Waits(Arc<AccessRule>, Position),
}

impl<F> Exchange<'_, F> {
    /// Runs the request's filters, up to the first that must wait.
    pub(super) fn filter(
        &mut self,
        from: Position,
        body: &mut RequestBody<'_>,
        is_upgrade: bool,
    ) -> Result<Filtered, Refusal> {
        if self.attempt.has_fixed_group() {
            return Ok(Filtered::Done(None));
        }
        let filtered = self.apply(from, body, is_upgrade)?;
        let has_passed_route = from.list == FiltersOf::Route && matches!(filtered, Filtered::Done(None));
        if !has_passed_route || self.attempt.route().is_none_or(|route| route.split != Split::Strict) {
            return Ok(filtered);
        }
        self.attempt.choose_backend(self.client, self.context.requested_member)?;
        self.apply(Position { list: FiltersOf::Backend, index: 0 }, body, is_upgrade)
    }

    /// Runs all the filters that are left, and returns the response of one that answers the request itself.
    pub(super) async fn finish_filters(
        &mut self,
        mut filtered: Filtered,
        body: &mut RequestBody<'_>,
        is_upgrade: bool,
    ) -> Result<Option<LocalResponse>, Refusal> {
        loop {
            match filtered {
                Filtered::Done(answer) => return Ok(answer),
                Filtered::Waits(rule, next) => {
                    access::authenticate(self, &rule).await?;
                    filtered = self.filter(next, body, is_upgrade)?;
                }
            }
        }
    }

    fn apply(&mut self, from: Position, body: &mut RequestBody<'_>, is_upgrade: bool) -> Result<Filtered, Refusal> {
        let filters = match from.list {
            FiltersOf::Route => self.attempt.route_filters(),
            FiltersOf::Backend => self.attempt.backend_filters(),
        };
        for (index, filter) in filters.iter().enumerate().skip(from.index) {
            match filter {
                Filter::Mirror(_) if is_upgrade => {}
                Filter::Mirror(target) => mirror::send(self.client, &self.attempt, target, &self.head, body),
                Filter::BodyLimit(limit) => body_limit::apply(*limit, body)?,
                Filter::RateLimit(limit) => {
                    let client = self.context.client_ip().unwrap_or(self.client.flow.client.ip());
                    guards::limit_rate(limit, client.to_canonical(), &mut self.guarded)?;
                }
                Filter::Access(rule) if access::must_wait(rule) => {
                    return Ok(Filtered::Waits(Arc::clone(rule), Position { index: index + 1, ..from }));
                }
                Filter::Access(rule) if access::is_in_range(rule, &self.context) => {}
                Filter::Access(_) => return Err(Refusal::Forbidden),
                Filter::ErrorPages(_) => _ = self.guarded.get_or_insert_default(),
                _ => match apply_pure(filter, &mut self.head, &mut self.context, self.attempt.is_subrequest) {
                    Step::Continue => {}
                    Step::Respond(response) => return Ok(Filtered::Done(Some(response))),
                    _ => return Err(Refusal::BrokenFilter),
                },
            }
        }
        Ok(Filtered::Done(None))
    }

    /// Lets the filters that a refused request has not reached note what they need for its response, such as the
    /// Origin for CORS. `on_request` does that for any filter that ends a request.
    pub(super) fn end_filters(&mut self) {
        on_request(&Filter::Unreadable, &mut self.head, &mut self.context);
    }
}

/// A subrequest's context hides the client's certificate. A question has one only if it goes to the host that has
/// verified it, though, so there the certificate counts.
fn apply_pure<'a>(filter: &Filter, head: &mut RequestHead<'a>, context: &mut Context<'a>, is_subrequest: bool) -> Step {
    if matches!(filter, Filter::ClientCertificate(_)) && is_subrequest && context.client.certificate.is_some() {
        return on_request(filter, head, &mut Context::new(context.client));
    }
    on_request(filter, head, context)
}
