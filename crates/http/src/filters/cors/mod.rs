//! Answers browsers' preflight requests, and tells them which other origins may read a response.

mod origin;
#[cfg(test)]
mod tests;

use loadline_model::Cors;

use super::headers::is_token;
use super::{Context, Step};
use crate::{Fields, LocalResponse, RequestHead};

const ALLOW_ORIGIN: &str = "access-control-allow-origin";
const ALLOW_CREDENTIALS: &str = "access-control-allow-credentials";
const REQUEST_METHOD: &str = "access-control-request-method";
const REQUEST_HEADERS: &str = "access-control-request-headers";
/// Gateway API's default, in seconds.
const DEFAULT_MAX_AGE: u32 = 5;

/// Answers a preflight request. [`on_response`] then adds the fields that every response gets.
pub(super) fn on_request(cors: &Cors, head: &RequestHead<'_>, context: &Context<'_>) -> Step {
    if head.method != "OPTIONS" || context.origin.is_none() || head.fields.first(REQUEST_METHOD).is_none() {
        return Step::Continue;
    }
    let mut fields = Fields::default();
    fields.append("vary", &b"Origin, Access-Control-Request-Method, Access-Control-Request-Headers"[..]);
    if allowed_origin(cors, context).is_some() {
        for (name, allowed, asked_in) in [
            ("access-control-allow-methods", &cors.allow_methods, REQUEST_METHOD),
            ("access-control-allow-headers", &cors.allow_headers, REQUEST_HEADERS),
        ] {
            // A browser takes `*` literally if the request has credentials, so a wildcard repeats what was asked for.
            if has_wildcard(allowed) {
                set_list(&mut fields, name, head.fields.items(asked_in).filter_map(|item| str::from_utf8(item).ok()));
            } else {
                set_list(&mut fields, name, allowed.iter().map(String::as_str));
            }
        }
        fields.append("access-control-max-age", cors.max_age.unwrap_or(DEFAULT_MAX_AGE).to_string().into_bytes());
    }
    // A local response always states its length, which a 204 must not.
    Step::Respond(LocalResponse { status: 200, fields, body: String::new() })
}

/// The route alone decides who may read a response, so the member's own permissions are removed.
pub(super) fn on_response(cors: &Cors, fields: &mut Fields<'_>, context: &Context<'_>) {
    fields.remove(ALLOW_ORIGIN);
    fields.remove(ALLOW_CREDENTIALS);
    // A response to a request with no Origin needs this too, or a cache would serve it to one that has.
    if !fields.items("vary").any(|item| item == b"*" || item.eq_ignore_ascii_case(b"origin")) {
        fields.append("vary", &b"Origin"[..]);
    }
    let Some(origin) = allowed_origin(cors, context) else { return };
    expose_headers(cors, fields);
    fields.append(ALLOW_ORIGIN, origin.to_vec());
    if cors.allow_credentials {
        fields.append(ALLOW_CREDENTIALS, &b"true"[..]);
    }
}

fn allowed_origin<'a>(cors: &Cors, context: &Context<'a>) -> Option<&'a [u8]> {
    context.origin.filter(|origin| origin::is_allowed(&cors.allow_origins, origin))
}

/// With credentials a browser takes `*` literally, so the response's own headers are listed in its place.
fn expose_headers(cors: &Cors, fields: &mut Fields<'_>) {
    const NAME: &str = "access-control-expose-headers";
    let configured = cors.expose_headers.iter().map(String::as_str);
    if !(cors.allow_credentials && has_wildcard(&cors.expose_headers)) {
        return set_list(fields, NAME, configured);
    }
    let present = fields.iter().map(|(name, _)| name);
    let mut names: Vec<String> = configured.chain(present).map(str::to_ascii_lowercase).collect();
    names.retain(|name| name != "*" && name != "set-cookie" && !name.starts_with("access-control-"));
    names.sort_unstable();
    names.dedup();
    set_list(fields, NAME, names.iter().map(String::as_str));
}

fn has_wildcard(list: &[String]) -> bool {
    list.iter().any(|item| item == "*")
}

/// Sets a field to the items that are tokens, unless there are none.
fn set_list<'a>(fields: &mut Fields<'_>, name: &'static str, items: impl Iterator<Item = &'a str>) {
    let list = items.filter(|item| is_token(item)).collect::<Vec<_>>().join(", ");
    if !list.is_empty() {
        fields.set(name, list.into_bytes());
    }
}
