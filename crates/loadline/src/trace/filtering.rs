//! Passes a traced request through the real filters.

use std::time::SystemTime;

use loadline_http::{
    ClientInfo, Context, Fields, LocalResponse, RequestHead, ResponseHead, Step, on_request, on_response_to,
};
use loadline_model::{AccessRule, Filter};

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
    /// The guards that the request has reached, and that only the proxy can apply.
    assumed: Vec<&'static str>,
}

impl<'a> Exchange<'a> {
    pub fn new(head: RequestHead<'a>, client: &'a ClientInfo) -> Self {
        Self { head, context: Context::new(client), filters: Vec::new(), assumed: Vec::new() }
    }

    /// Applies `filters`, and returns the outcome if one of them ends the request.
    pub fn pass(&mut self, filters: &'a [Filter]) -> Option<Outcome> {
        self.filters.extend(filters);
        for filter in filters {
            if self.passes_without_running(filter) {
                continue;
            }
            match on_request(filter, &mut self.head, &mut self.context) {
                Step::Continue => {}
                Step::Respond(response) => return Some(self.respond(filter, response)),
                _ => return Some(Outcome::respond(500, "a filter of the route can't be applied")),
            }
        }
        None
    }

    /// Returns true for the filters that the proxy applies itself, since they need a client, a body or another server.
    fn passes_without_running(&mut self, filter: &Filter) -> bool {
        match filter {
            Filter::Mirror(_) | Filter::ErrorPages(_) => {}
            Filter::BodyLimit(_) => self.assumed.push("the body limit"),
            Filter::RateLimit(_) => self.assumed.push("the rate limit"),
            Filter::Access(rule) => {
                self.assumed.push("the access rule");
                self.remove_claims(rule);
            }
            _ => return false,
        }
        true
    }

    /// A member gets neither the password, nor the client's version of a header that the server answers with.
    fn remove_claims(&mut self, rule: &AccessRule) {
        let answered = rule.external.iter().flat_map(|external| &external.response_headers).map(String::as_str);
        answered.chain(rule.basic.as_ref().map(|_| "authorization")).for_each(|name| self.head.fields.remove(name));
    }

    /// What the outcome takes for granted.
    pub fn notes(&self) -> impl Iterator<Item = String> {
        let guards = self.assumed.split_last().map(|(last, others)| match others {
            [] => format!("this supposes that the request passes {last}"),
            _ => format!("this supposes that the request passes {} and {last}", others.join(", ")),
        });
        let asks_for_certificate = self.filters.iter().any(|filter| matches!(filter, Filter::ClientCertificate(_)));
        guards.into_iter().chain(asks_for_certificate.then(|| "the traced client shows no certificate".into()))
    }

    /// The request as a member gets it.
    pub fn forwarded(&self) -> Outcome {
        let RequestHead { method, target, fields, .. } = &self.head;
        Outcome::Forward { method: (*method).into(), target: target.to_string(), headers: headers(fields) }
    }

    fn respond(&self, filter: &Filter, LocalResponse { status, fields, body, .. }: LocalResponse) -> Outcome {
        let mut head = ResponseHead::new(status, "", fields);
        self.filters
            .iter()
            .rev()
            .for_each(|filter| on_response_to(&self.head, filter, &mut head, &self.context, SystemTime::now));
        let reason = match (filter, status) {
            (Filter::Cors(_) | Filter::FixedCors(_), _) => "the CORS filter answers the preflight request",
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
