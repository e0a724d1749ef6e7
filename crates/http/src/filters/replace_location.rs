//! Replaces the start of the URL that a member redirects to, as nginx's `proxy_redirect` does.

use loadline_model::ReplaceLocation;

use super::Context;
use crate::{Fields, RequestHead};

pub(super) fn on_response(
    rule: &ReplaceLocation,
    fields: &mut Fields<'_>,
    request: &RequestHead<'_>,
    context: &Context<'_>,
) {
    if context.answering_member.is_none() {
        return;
    }
    let replace = |url: &[u8]| {
        let rest = url.strip_prefix(context.expand(&rule.from, request).as_bytes())?;
        Some([context.expand(&rule.to, request).as_bytes(), rest].concat())
    };
    fields.rewrite("location", |url| {
        let url = replace(url)?;
        Some(if url.starts_with(b"/") { [context.base_url(request).into_bytes(), url].concat() } else { url })
    });
    fields.rewrite("refresh", |value| {
        const KEY: &[u8] = b"url=";
        let key = value.windows(KEY.len()).position(|window| window.eq_ignore_ascii_case(KEY))?;
        let (start, url) = value.split_at(key + KEY.len());
        Some([start, &replace(url)?].concat())
    });
}

#[cfg(test)]
mod tests {
    use loadline_model::Filter;
    use serde_json::json;

    use crate::testing::{Exchange, filter, template};

    fn replace(to: &str) -> Filter {
        filter(json!({"replaceLocation": {"from": template("http://in/"), "to": template(to)}}))
    }

    fn received(filters: &[Filter], of_member: &[(&str, &str)]) -> Vec<String> {
        Exchange::get("/", &[("host", "a.test")]).response(filters, of_member).1
    }

    #[test]
    fn the_start_of_a_location_and_of_a_refresh_is_replaced() {
        let both = [("location", "http://in/x"), ("refresh", "3; URL=http://in/y")];
        assert_eq!(received(&[replace("/out/")], &both), ["location: http://a.test/out/x", "refresh: 3; URL=/out/y"]);
        let filters = [replace("https://$host/"), filter(json!({"rewrite": {"host": "in"}}))];
        assert_eq!(received(&filters, &both[..1]), ["location: https://a.test/x"]);
    }

    #[test]
    fn other_urls_and_loadlines_own_redirects_stay() {
        assert_eq!(received(&[replace("/")], &[("location", "/?to=http://in/")]), ["location: /?to=http://in/"]);
        let redirect = filter(json!({"respond": {"status": 302, "location": template("http://in/x"), "reason": ""}}));
        assert_eq!(received(&[replace("/"), redirect], &[])[1], "location: http://in/x");
    }
}
