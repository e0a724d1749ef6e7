//! The pipeline's steps that pass a request through its route's filters, and then through its backend's.

use loadline_http::{LocalResponse, Step, on_request};
use loadline_model::{Filter, Split};

use super::mirror;
use super::pipeline::Exchange;
use super::refusal::Refusal;
use super::request_body::RequestBody;

#[derive(Clone, Copy)]
enum FiltersOf {
    Route,
    Backend,
}

impl<F> Exchange<'_, F> {
    /// Runs all of the request's filters, and returns the response of one that answers the request itself.
    pub(super) fn filter(
        &mut self,
        body: &mut RequestBody<'_>,
        is_upgrade: bool,
    ) -> Result<Option<LocalResponse>, Refusal> {
        let answer = self.apply(FiltersOf::Route, body, is_upgrade)?;
        if answer.is_some() || self.attempt.route().is_none_or(|route| route.split != Split::Strict) {
            return Ok(answer);
        }
        self.attempt.choose_backend(self.client, self.context.requested_member)?;
        self.apply(FiltersOf::Backend, body, is_upgrade)
    }

    fn apply(
        &mut self,
        list: FiltersOf,
        body: &mut RequestBody<'_>,
        is_upgrade: bool,
    ) -> Result<Option<LocalResponse>, Refusal> {
        let filters = match list {
            FiltersOf::Route => self.attempt.route_filters(),
            FiltersOf::Backend => self.attempt.backend_filters(),
        };
        for filter in filters {
            match filter {
                Filter::Mirror(_) if is_upgrade => {}
                Filter::Mirror(target) => mirror::send(self.client, &self.attempt, target, &self.head, body),
                _ => match on_request(filter, &mut self.head, &mut self.context) {
                    Step::Continue => {}
                    Step::Respond(response) => return Ok(Some(response)),
                    _ => return Err(Refusal::BrokenFilter),
                },
            }
        }
        Ok(None)
    }
}
