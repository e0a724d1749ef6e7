//! ingress-nginx's CORS, which sends the same lists with every response to an allowed origin.

use loadline_model::FixedCors;

use super::{Context, Step};
use crate::{Fields, LocalResponse, RequestHead, percent};

/// Any OPTIONS from an allowed origin counts as a preflight request. Another origin's goes on to the member.
pub(super) fn on_request<'a>(cors: &FixedCors, head: &RequestHead<'a>, context: &mut Context<'a>) -> Step {
    context.note_origin(head);
    context.has_reached_cors = true;
    if head.method == "OPTIONS" && allowed_origin(cors, context).is_some() {
        return Step::Respond(LocalResponse::text(204, ""));
    }
    Step::Continue
}

/// As in nginx, a request that an earlier filter has refused gets no headers, and a member's own are only overwritten.
pub(super) fn on_response(cors: &FixedCors, fields: &mut Fields<'_>, context: &Context<'_>) {
    let Some(origin) = allowed_origin(cors, context).filter(|_| context.has_reached_cors) else { return };
    let max_age = cors.max_age.to_string();
    for (name, value) in [
        ("access-control-allow-origin", Some(origin)),
        ("access-control-allow-credentials", cors.allows_credentials.then_some(&b"true"[..])),
        ("access-control-allow-methods", Some(cors.methods.as_bytes())),
        ("access-control-allow-headers", Some(cors.headers.as_bytes())),
        ("access-control-expose-headers", cors.expose_headers.as_deref().map(str::as_bytes)),
        ("access-control-max-age", Some(max_age.as_bytes())),
    ] {
        if let Some(value) = value.map(<[u8]>::trim_ascii).filter(|value| !value.is_empty()) {
            let mut text = String::new();
            percent::push_text(&mut text, value, &[]);
            fields.set(name, text.into_bytes());
        }
    }
}

/// `*` is sent as it is, even to a request that has no Origin.
fn allowed_origin<'a>(cors: &FixedCors, context: &Context<'a>) -> Option<&'a [u8]> {
    if cors.origins.iter().any(|allowed| allowed == "*") {
        return Some(b"*");
    }
    context.origin.filter(|origin| cors.origins.iter().any(|allowed| matches(allowed, origin)))
}

fn matches(allowed: &str, origin: &[u8]) -> bool {
    let Some((start, end)) = allowed.split_once('*') else { return origin.eq_ignore_ascii_case(allowed.as_bytes()) };
    let Some(label_end) = origin.len().checked_sub(end.len()).filter(|at| *at > start.len()) else { return false };
    origin[..start.len()].eq_ignore_ascii_case(start.as_bytes())
        && origin[start.len()..label_end].iter().all(|byte| byte.is_ascii_alphanumeric() || *byte == b'-')
        && origin[label_end..].eq_ignore_ascii_case(end.as_bytes())
}

#[cfg(test)]
mod tests {
    use loadline_model::Filter;
    use serde_json::json;

    use super::*;
    use crate::testing::{Exchange, filter};

    fn cors(origin: &str) -> Filter {
        let lists = json!({
            "origins": [origin], "methods": "GET, PUT", "headers": "A", "allows_credentials": true, "max_age": 5
        });
        filter(json!({"fixedCors": lists}))
    }

    #[test]
    fn a_star_is_sent_with_every_response_in_place_of_the_members_header() {
        let (_, lines) = Exchange::get("/", &[]).response(&[cors("*")], &[("Access-Control-Allow-Origin", "x")]);
        let expected = [
            "access-control-allow-credentials: true",
            "access-control-allow-headers: A",
            "access-control-allow-methods: GET, PUT",
            "access-control-allow-origin: *",
            "access-control-max-age: 5",
        ];
        assert_eq!(lines, expected);
    }

    #[test]
    fn only_an_allowed_origin_is_echoed_and_has_its_options_answered() {
        let options = |origin| {
            let mut exchange = Exchange::get("/", &[("origin", origin)]);
            exchange.head.method = "OPTIONS";
            exchange.response(&[cors("https://*.a.test")], &[])
        };
        let (status, lines) = options("https://X-1.a.test");
        assert_eq!((status, &*lines[3]), (204, "access-control-allow-origin: https://X-1.a.test"));
        for origin in
            ["https://a.test", "https://.a.test", "https://y.x.a.test", "https://x.a.test:1", "xhttps://x.a.test", ""]
        {
            assert_eq!(options(origin), (200, vec![]), "{origin}");
        }
        assert!(matches("https://a.test", b"https://A.test") && !matches("https://a.test", b"https://a.test.b"));
    }

    #[test]
    fn a_later_filters_refusal_gets_the_headers_but_an_earlier_ones_does_not() {
        let refusal = || filter(json!({"respond": {"status": 403, "reason": ""}}));
        let count = |filters: [Filter; 2]| Exchange::get("/", &[]).response(&filters, &[]).1.len();
        assert_eq!([count([cors("*"), refusal()]), count([refusal(), cors("*")])], [6, 1]);
    }
}
