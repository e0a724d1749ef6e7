//! Writes the request that an authentication server gets, with the headers that ingress-nginx sends.

use std::sync::LazyLock;

use loadline_http::{RequestHead, is_host};
use loadline_model::{ExternalAuth, Filter, Piece, Template};

use crate::http::pipeline::Exchange;
use crate::http::refusal::Refusal;
use crate::http::subrequest::{self, escape_url, remove_every_spelling, set_field};

/// Servers take these for the proxy's word on the request, so a client must not supply them.
const NOT_FROM_THE_CLIENT: [&str; 4] = ["x-forwarded-method", "x-forwarded-proto", "x-forwarded-uri", "x-original-uri"];

static FIELDS: LazyLock<[(&str, Template); 5]> = LazyLock::new(|| {
    let url = [Piece::Scheme, Piece::Text("://".into()), Piece::Header("host".into()), Piece::RequestUri];
    [
        ("x-original-url", url.into_iter().collect()),
        ("x-original-method", subrequest::variable(Piece::Method)),
        ("x-auth-request-redirect", subrequest::variable(Piece::RequestUri)),
        ("x-real-ip", subrequest::variable(Piece::ClientAddress)),
        // A server may tell by this value which headers to read.
        ("x-sent-from", Template::text("nginx-ingress-controller")),
    ]
});

pub(super) fn head<'a, F>(exchange: &Exchange<'a, F>, auth: &'a ExternalAuth) -> Result<RequestHead<'a>, Refusal> {
    let expand = |template: &Template| exchange.context.expand_header(template, &exchange.head);
    let (host, target) = (expand(&auth.host), escape_url(&exchange.context.expand(&auth.target, &exchange.head)));
    if host.is_empty() || !is_host(host.as_bytes()) || (auth.target.as_text().is_none() && leaves_its_path(&target)) {
        return Err(Refusal::AuthBadUrl);
    }
    let mut head = subrequest::head(&exchange.head, auth.method.as_deref().unwrap_or("GET"), target);
    let fields = &mut head.fields;
    fields.set("host", host.into_bytes());
    NOT_FROM_THE_CLIENT.iter().for_each(|name| remove_every_spelling(fields, name));
    FIELDS.iter().for_each(|(name, template)| set_field(fields, name, &expand(template)));

    let mut set = |name, piece| set_field(fields, name, &expand(&subrequest::variable(piece)));
    if !exchange.attempt.route_filters().iter().any(|filter| matches!(filter, Filter::Identity(_))) {
        set("x-forwarded-for", Piece::ClientAddress);
        set("x-forwarded-host", Piece::Header("host".into()));
    }
    if auth.method.is_some() {
        set("x-original-uri", Piece::RequestUri);
        set("x-scheme", Piece::Scheme);
    }
    auth.request_headers.iter().for_each(|(name, template)| set_field(fields, name, &expand(template)));
    Ok(head)
}

/// With `..` in a variable, a client could steer the question to a path that answers 200 to anyone.
fn leaves_its_path(target: &str) -> bool {
    let path = target.split('?').next().unwrap_or_default().to_ascii_lowercase();
    let path = path.replace("%2e", ".").replace("%2f", "/").replace("%5c", "/");
    path.split(['/', '\\', ';']).any(|segment| segment == "..")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_parent_segment_is_found_in_any_spelling_but_not_in_the_query() {
        assert!(["/a/../b", "/a/%2E.%2fb", "/a/..", "/a/..;/b", "/a%5C..\\b"].into_iter().all(leaves_its_path));
        assert!(!["/a/..b", "/a/./b", "/a?to=/../b"].into_iter().any(leaves_its_path));
    }
}
