//! Applies a route's [`Filter`]s. Each filter has its functions in a module here.

mod cors;
mod forwarded;
mod headers;
mod https;
mod normal_path;
mod path_change;
mod redirect;
mod rewrite;
mod sticky;

use std::net::SocketAddr;

pub use headers::header_fault;
pub use https::ACME_CHALLENGE_PATH;
use loadline_model::Filter;

use crate::{LocalResponse, RequestHead, ResponseHead};

/// What filters know of a client's connection.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ClientInfo {
    /// The client's IP address as text, which is made once for all of its requests.
    pub address: Box<str>,
    /// The address and port that the client has connected to.
    pub listener: SocketAddr,
    pub has_tls: bool,
}

impl ClientInfo {
    pub fn new(address: impl Into<Box<str>>, listener: SocketAddr, has_tls: bool) -> Self {
        Self { address: address.into(), listener, has_tls }
    }
}

/// What filters know of one request, besides its head. A member is named by its mark, a hash of its address.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Context<'a> {
    pub client: &'a ClientInfo,
    /// A filter sets this to ask for a member. The request goes to another if that one can't take it.
    pub requested_member: Option<u64>,
    /// The member whose response this is. `None` for one of Loadline's own.
    pub answering_member: Option<u64>,
    /// The Origin that the client has sent, once a filter has had reason to note it.
    origin: Option<&'a [u8]>,
}

impl<'a> Context<'a> {
    pub fn new(client: &'a ClientInfo) -> Self {
        Self { client, requested_member: None, answering_member: None, origin: None }
    }

    fn note_origin(&mut self, head: &RequestHead<'a>) {
        self.origin = self.origin.or_else(|| head.fields.first_as_received("origin"));
    }
}

/// What is to happen to a request after a filter.
#[derive(Debug)]
#[non_exhaustive]
pub enum Step {
    Continue,
    /// The request goes no further, and gets this response.
    Respond(LocalResponse),
    /// The filter can't be applied. It may be a guard, so the request must not be forwarded.
    Fail,
}

pub fn on_request<'a>(filter: &Filter, head: &mut RequestHead<'a>, context: &mut Context<'a>) -> Step {
    let step = apply(filter, head, context);
    // A later CORS filter won't see this request, but it will see the response.
    if !matches!(step, Step::Continue) {
        context.note_origin(head);
    }
    step
}

fn apply<'a>(filter: &Filter, head: &mut RequestHead<'a>, context: &mut Context<'a>) -> Step {
    match filter {
        Filter::RedirectToHttps(port) => return https::on_request(*port, head, context.client),
        Filter::Forwarded(forwarded) => forwarded::on_request(*forwarded, &mut head.fields, context.client),
        Filter::Sticky(cookie) => context.requested_member = sticky::on_request(cookie, &mut head.fields),
        Filter::RequestHeaders(edits) => headers::edit(edits, &mut head.fields),
        Filter::NormalPath => return normal_path::on_request(head),
        Filter::ModifyRequestHeaders(modifier) => {
            // A later CORS filter must answer the client's Origin, whatever the member is told.
            context.note_origin(head);
            headers::modify(modifier, &mut head.fields);
        }
        Filter::Redirect(redirect) => return redirect::on_request(redirect, head, context.client),
        Filter::Rewrite(rewrite) => return rewrite::on_request(rewrite, head),
        Filter::Cors(cors) => {
            context.note_origin(head);
            return cors::on_request(cors, head, context);
        }
        Filter::ResponseHeaders(_) | Filter::ModifyResponseHeaders(_) | Filter::Mirror(_) => {}
        _ => return Step::Fail,
    }
    Step::Continue
}

/// Call this for Loadline's own responses too, even for one that the same filter has made.
pub fn on_response(filter: &Filter, head: &mut ResponseHead<'_>, context: &Context<'_>) {
    match filter {
        Filter::Sticky(cookie) => sticky::on_response(cookie, &mut head.fields, context),
        Filter::ResponseHeaders(edits) => headers::edit(edits, &mut head.fields),
        Filter::ModifyResponseHeaders(modifier) => headers::modify(modifier, &mut head.fields),
        Filter::Cors(cors) => cors::on_response(cors, &mut head.fields, context),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use loadline_model::Mirror;

    use super::*;
    use crate::testing::Exchange;

    #[test]
    fn filters_that_cannot_be_read_refuse_the_request() {
        assert!(matches!(Exchange::get("/", &[]).request(&[Filter::Unreadable]), Step::Fail));
    }

    #[test]
    fn a_mirror_is_left_to_the_proxy() {
        assert!(matches!(Exchange::get("/", &[]).request(&[Filter::Mirror(Mirror::new(0, 1, 1))]), Step::Continue));
    }
}
