//! Replaces a response that has one of a route's listed statuses with a group's page for it.

use std::sync::Arc;

use loadline_http::{RequestHead, is_host};
use loadline_model::{ErrorPages, Filter, Piece, Template};

use super::front_end::FrontEnd;
use super::guards::access::remove_credentials;
use super::member::Attempt;
use super::pipeline::{Exchange, Response};
use super::refusal::{Refusal, may_warn};
use super::request_body::RequestBody;
use super::subrequest::{self, escape_url, set_field};

impl<F: FrontEnd> Exchange<'_, F> {
    /// Whether a response with this status gets an error page.
    pub(super) fn has_error_page(&self, status: u16) -> bool {
        pages_for(&self.attempt, status).is_some()
    }

    /// The page has the status that the group gives it, and is not itself replaced. If the group doesn't answer, the
    /// `original` stands.
    pub(super) async fn error_page(&mut self, original: Response<F::Head>) -> Response<F::Head> {
        let Some(pages) = pages_for(&self.attempt, original.status) else { return original };
        let mut attempt = Attempt::for_subrequest(Arc::clone(&self.attempt.config), Some(pages.group));
        // The page passes the route's response filters, as the original did.
        attempt.route_id = self.attempt.route_id;
        let mut context = self.context;
        (context.requested_member, context.hash) = (None, None);
        let head = page_head(&self.head, &self.context, &self.attempt, pages, original.status);
        let mut page = Exchange::new(self.client, self.front_end, head, context, attempt);
        page.guarded = self.guarded.take();
        let outcome = page.serve(&mut RequestBody::Whole(&[])).await;
        self.guarded = page.guarded.take();
        let report = |refusal: &_| page.report_missing_page(*refusal, original.status);
        outcome.inspect_err(report).unwrap_or(original)
    }

    fn report_missing_page(&self, refusal: Refusal, status: u16) {
        let listener = &self.client.session.listener;
        if may_warn(listener) {
            let (_, error, details) = refusal.describe();
            let member = self.attempt.last_member.map(tracing::field::display);
            tracing::warn!(listener = %listener.key, member, error, "answered {status} with no error page: {details}");
        }
    }
}

fn filters(attempt: &Attempt) -> impl Iterator<Item = &Filter> {
    attempt.route_filters().iter().chain(attempt.backend_filters())
}

fn pages_for(attempt: &Attempt, status: u16) -> Option<&ErrorPages> {
    filters(attempt).find_map(|filter| match filter {
        Filter::ErrorPages(pages) if status >= 300 && pages.statuses.contains(&status) => Some(&**pages),
        _ => None,
    })
}

/// As in ingress-nginx, the request keeps its method, its query and its headers, and its path is `/`.
fn page_head<'a>(
    original: &RequestHead<'a>,
    context: &loadline_http::Context<'_>,
    attempt: &Attempt,
    pages: &'a ErrorPages,
    status: u16,
) -> RequestHead<'a> {
    let expand = |template: &Template| context.expand_header(template, original);
    let header = |name: &str| expand(&subrequest::variable(Piece::Header(name.into())));
    let query = expand(&[Piece::QuestionMark, Piece::Query].into_iter().collect());
    let mut head = subrequest::head(original, original.method, escape_url(&query));
    let fields = &mut head.fields;
    // The request may have been refused before its access rule could remove the client's claims.
    for filter in filters(attempt) {
        if let Filter::Access(rule) = filter {
            remove_credentials(rule, fields);
        }
    }
    if let Some(host) = Some(header("host")).filter(|host| !host.is_empty() && is_host(host.as_bytes())) {
        fields.set("host", host.into_bytes());
    }
    set_field(fields, "x-code", &status.to_string());
    set_field(fields, "x-format", &header("accept"));
    pages.headers.iter().for_each(|(name, template)| set_field(fields, name, &expand(template)));
    head
}
