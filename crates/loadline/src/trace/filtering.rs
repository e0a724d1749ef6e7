//! Passes a traced request through the real filters.

use loadline_http::{
    ClientInfo, Context, Fields, LocalResponse, RequestHead, ResponseHead, Step, on_request, on_response,
};
use loadline_model::Filter;

use super::view::{Headers, Outcome};

/// The values of these headers are hidden, since a filter may set them and the admin port shows no secret.
const CREDENTIALS: [&str; 2] = ["authorization", "proxy-authorization"];
const HIDDEN: &str = "<hidden>";

#[derive(Clone)]
pub(super) struct Exchange<'a> {
    head: RequestHead<'a>,
    context: Context<'a>,
    /// The filters that a response would pass, in the request's order.
    filters: Vec<&'a Filter>,
}

impl<'a> Exchange<'a> {
    pub fn new(head: RequestHead<'a>, client: &'a ClientInfo) -> Self {
        Self { head, context: Context::new(client), filters: Vec::new() }
    }

    /// Applies `filters`, and returns the outcome if one of them ends the request.
    pub fn pass(&mut self, filters: &'a [Filter]) -> Option<Outcome> {
        self.filters.extend(filters);
        // A mirror would send a request, and changes nothing in this one.
        for filter in filters.iter().filter(|filter| !matches!(filter, Filter::Mirror(_))) {
            match on_request(filter, &mut self.head, &mut self.context) {
                Step::Continue => {}
                Step::Respond(response) => return Some(self.respond(filter, response)),
                _ => return Some(Outcome::respond(500, "a filter of the route can't be applied")),
            }
        }
        None
    }

    /// The request as a member gets it.
    pub fn forwarded(&self) -> Outcome {
        let RequestHead { method, target, fields, .. } = &self.head;
        Outcome::Forward { method: (*method).into(), target: target.to_string(), headers: headers(fields) }
    }

    fn respond(&self, filter: &Filter, LocalResponse { status, fields, body, .. }: LocalResponse) -> Outcome {
        let mut head = ResponseHead::new(status, "", fields);
        self.filters.iter().rev().for_each(|filter| on_response(filter, &mut head, &self.context));
        let reason = match (filter, status) {
            (Filter::Cors(_), _) => "the CORS filter answers the preflight request",
            (_, 300..400) => "a filter redirects the request",
            _ if body.is_empty() => "a filter answers the request",
            _ => body.trim_end(),
        };
        Outcome::Respond { status, headers: headers(&head.fields), reason: reason.into() }
    }
}

fn headers(fields: &Fields<'_>) -> Headers {
    let header = |(name, value): (&str, &[u8])| match name.to_ascii_lowercase() {
        name if CREDENTIALS.contains(&name.as_str()) => (name, HIDDEN.into()),
        name => (name, String::from_utf8_lossy(value).into_owned()),
    };
    fields.iter().map(header).collect()
}
