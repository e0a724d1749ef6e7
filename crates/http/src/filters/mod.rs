//! Applies a route's [`Filter`]s. Each filter has its functions in a module here.

mod affinity;
mod client_certificate;
mod context;
mod cors;
mod fixed_cors;
mod forwarded;
mod headers;
mod https;
mod identity;
mod normal_path;
mod path_change;
mod pattern_rewrite;
mod redirect;
mod replace_location;
mod respond;
mod rewrite;
mod sticky;
mod trusted_proxies;
mod variables;

use std::time::SystemTime;

pub use context::{ClientInfo, Context, ShownCertificate};
pub use headers::header_fault;
pub use https::ACME_CHALLENGE_PATH;
use loadline_model::{Filter, hash_bytes};

use crate::{LocalResponse, RequestHead, ResponseHead};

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
        Filter::RedirectToHttps(port) => return https::on_request(*port, head, context),
        Filter::Forwarded(forwarded) => forwarded::on_request(*forwarded, &mut head.fields, context),
        Filter::Sticky(cookie) => context.requested_member = sticky::on_request(cookie, &mut head.fields),
        Filter::RequestHeaders(edits) => headers::edit(edits, &mut head.fields),
        Filter::NormalPath => return normal_path::on_request(head),
        Filter::ModifyRequestHeaders(modifier) => {
            // A later CORS filter must answer the client's Origin, whatever the member is told.
            context.note_origin(head);
            headers::modify(modifier, &mut head.fields);
        }
        Filter::Redirect(redirect) => return redirect::on_request(redirect, head, context),
        Filter::Rewrite(rewrite) => return rewrite::on_request(rewrite, head),
        Filter::Cors(cors) => {
            context.note_origin(head);
            return cors::on_request(cors, head, context);
        }
        Filter::TrustedProxies(trusted) => trusted_proxies::on_request(trusted, &head.fields, context),
        Filter::Identity(identity) => return identity::on_request(*identity, head, context),
        Filter::ClientCertificate(rule) => return client_certificate::on_request(*rule, &mut head.fields, context),
        Filter::FixedCors(cors) => return fixed_cors::on_request(cors, head, context),
        Filter::Respond(respond) => return respond::on_request(respond, head, context),
        Filter::RequireHttps(rule) => return https::require(*rule, head, context),
        Filter::PatternRewrite(rewrite) => return pattern_rewrite::on_request(rewrite, head, context),
        Filter::RequestTemplates(templates) => return headers::expand(templates, head, context),
        Filter::AffinityCookie(cookie) => return affinity::on_request(cookie, &head.fields, context),
        Filter::HashBy(key) => context.hash = Some(hash_bytes(context.expand(key, head).as_bytes())),
        Filter::ResponseHeaders(_)
        | Filter::ModifyResponseHeaders(_)
        | Filter::HttpsResponseHeaders(_)
        | Filter::ReplaceLocation(_)
        | Filter::ErrorPages(_)
        | Filter::Mirror(_) => {}
        // The proxy applies BodyLimit, RateLimit and Access itself. A caller that forgets one of them fails closed.
        _ => return Step::Fail,
    }
    Step::Continue
}

/// Call this for Loadline's own responses too, even for one that the same filter has made. `request` is the head that
/// has passed the filters. `clock` is read only for a cookie that has a date.
pub fn on_response_to(
    request: &RequestHead<'_>,
    filter: &Filter,
    head: &mut ResponseHead<'_>,
    context: &Context<'_>,
    clock: fn() -> SystemTime,
) {
    match filter {
        Filter::ReplaceLocation(rule) => replace_location::on_response(rule, &mut head.fields, request, context),
        Filter::AffinityCookie(cookie) => affinity::on_response(cookie, &mut head.fields, context, clock),
        _ => on_response(filter, head, context),
    }
}

/// Like [`on_response_to`], but skips the two filters that need the request or the time.
pub fn on_response(filter: &Filter, head: &mut ResponseHead<'_>, context: &Context<'_>) {
    match filter {
        Filter::Sticky(cookie) => sticky::on_response(cookie, &mut head.fields, context),
        Filter::ResponseHeaders(edits) => headers::edit(edits, &mut head.fields),
        Filter::ModifyResponseHeaders(modifier) => headers::modify(modifier, &mut head.fields),
        Filter::Cors(cors) => cors::on_response(cors, &mut head.fields, context),
        Filter::FixedCors(cors) => fixed_cors::on_response(cors, &mut head.fields, context),
        Filter::HttpsResponseHeaders(edits) if context.client.has_tls => headers::edit(edits, &mut head.fields),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use loadline_model::Mirror;

    use super::*;
    use crate::testing::{Exchange, template};

    #[test]
    fn guards_that_the_proxy_has_not_applied_refuse_the_request() {
        for guard in [Filter::BodyLimit(1), Filter::RateLimit(<_>::default()), Filter::Access(<_>::default())] {
            assert!(matches!(Exchange::get("/", &[]).request(&[guard]), Step::Fail));
        }
        assert!(matches!(Exchange::get("/", &[]).request(&[Filter::ErrorPages(<_>::default())]), Step::Continue));
    }

    #[test]
    fn requests_with_the_same_key_get_the_same_hash() {
        let hash = |target| {
            let mut exchange = Exchange::get(target, &[]);
            exchange.request(&[Filter::HashBy(template("$arg_user").into())]);
            exchange.context.hash.unwrap()
        };
        assert_eq!(hash("/a?user=1"), hash("/b?x=2&user=1"));
        assert_ne!(hash("/a?user=1"), hash("/a?user=2"));
    }

    #[test]
    fn filters_that_cannot_be_read_refuse_the_request() {
        assert!(matches!(Exchange::get("/", &[]).request(&[Filter::Unreadable]), Step::Fail));
    }

    #[test]
    fn a_mirror_is_left_to_the_proxy() {
        assert!(matches!(Exchange::get("/", &[]).request(&[Filter::Mirror(Mirror::new(0, 1, 1))]), Step::Continue));
    }
}
