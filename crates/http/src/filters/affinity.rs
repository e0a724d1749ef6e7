//! The cookie that keeps a client with its member, with the attributes that ingress-nginx gives it.

use std::time::{Duration, SystemTime};

use loadline_model::AffinityCookie;

use super::headers::is_token;
use super::{Context, Step, sticky};
use crate::{Fields, percent};

pub(super) fn on_request(cookie: &AffinityCookie, fields: &Fields<'_>, context: &mut Context<'_>) -> Step {
    context.requested_member = fields.cookie(&cookie.name).and_then(sticky::read_mark);
    if is_token(&cookie.name) { Step::Continue } else { Step::Fail }
}

/// The cookie is set only when the member changes, so its lifetime counts from the first response.
pub(super) fn on_response(
    cookie: &AffinityCookie,
    fields: &mut Fields<'_>,
    context: &Context<'_>,
    clock: fn() -> SystemTime,
) {
    let Some(mark) = context.answering_member.filter(|mark| context.requested_member != Some(*mark)) else { return };
    let expires =
        cookie.expires_in.map(|seconds| httpdate::fmt_http_date(clock() + Duration::from_secs(seconds.into())));
    let max_age = cookie.max_age.map(|seconds| seconds.to_string());
    let mut line = format!("{}={mark:016x}", cookie.name);
    for (attribute, value) in [
        ("; Expires=", expires.as_deref()),
        ("; Max-Age=", max_age.as_deref()),
        ("; Domain=", cookie.domain.as_deref()),
        ("; Path=", Some(&*cookie.path).filter(|path| !path.is_empty())),
        ("; Secure", (cookie.is_always_secure || context.is_https).then_some("")),
        ("; HttpOnly", Some("")),
        ("; SameSite=", cookie.same_site.as_deref()),
    ] {
        if let Some(value) = value {
            line += attribute;
            percent::push_text(&mut line, value.as_bytes(), &[';']);
        }
    }
    fields.append("set-cookie", line.into_bytes());
}

#[cfg(test)]
mod tests {
    use loadline_model::Filter;

    use super::*;
    use crate::testing::{Exchange, tls_client};

    fn affinity(edit: impl FnOnce(&mut AffinityCookie)) -> [Filter; 1] {
        let mut cookie = AffinityCookie::default();
        (cookie.name, cookie.path) = ("route".into(), "/a".into());
        edit(&mut cookie);
        [Filter::AffinityCookie(cookie.into())]
    }

    #[test]
    fn the_cookie_asks_for_its_member_and_is_set_when_another_answers() {
        let outcome = |cookie| {
            let mut exchange = Exchange::get("/", &[("cookie", cookie)]);
            (exchange.response(&affinity(|_| {}), &[]).1, exchange.context.requested_member)
        };
        let set = vec!["set-cookie: route=000000000000000a; Path=/a; HttpOnly".to_owned()];
        assert_eq!(outcome("x=1; route=000000000000000a"), (vec![], Some(10)));
        assert_eq!(outcome("route=000000000000000b"), (set.clone(), Some(11)));
        assert_eq!(outcome("route=1700000000.1.2.3|abcdef"), (set, None));
    }

    #[test]
    fn the_cookie_has_the_configured_attributes_and_is_secure_on_https() {
        let filters = affinity(|cookie| {
            (cookie.expires_in, cookie.max_age, cookie.path) = (Some(60), Some(30), "/a;b".into());
            (cookie.domain, cookie.same_site) = (Some("a.test".into()), Some("Lax".into()));
        });
        let expected = "set-cookie: route=000000000000000a; Expires=Thu, 01 Jan 1970 00:01:00 GMT; Max-Age=30; \
            Domain=a.test; Path=/a%3Bb; Secure; HttpOnly; SameSite=Lax";
        assert_eq!(Exchange::of(&tls_client(), "/", &[]).response(&filters, &[]).1, [expected]);
        let (_, lines) = Exchange::get("/", &[]).response(&affinity(|cookie| cookie.is_always_secure = true), &[]);
        assert!(lines[0].contains("; Secure;"));
    }

    #[test]
    fn a_name_that_no_cookie_can_have_refuses_the_request() {
        assert!(matches!(Exchange::get("/", &[]).request(&affinity(|cookie| cookie.name = "a;b".into())), Step::Fail));
    }
}
