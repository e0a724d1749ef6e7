//! Reads a request as nginx does, and tells the member about the client as ingress-nginx does.

use std::borrow::Cow;

use loadline_model::Identity;

use super::context::Trust;
use super::{Context, Step, client_certificate};
use crate::fields::is_read_as;
use crate::{LocalResponse, RequestHead, nginx_path};

const FORWARDED_FOR: &str = "x-forwarded-for";
const FORWARDED_HOST: &str = "x-forwarded-host";

/// The headers that only Loadline may give a member, in the order of [`values`].
const NAMES: [&str; 11] = [
    "x-request-id",
    "x-real-ip",
    FORWARDED_FOR,
    FORWARDED_HOST,
    "x-forwarded-port",
    "x-forwarded-proto",
    "x-forwarded-scheme",
    "x-scheme",
    "x-original-forwarded-for",
    "x-original-forwarded-host",
    "proxy",
];

pub(super) fn on_request<'a>(identity: Identity, head: &mut RequestHead<'a>, context: &Context<'a>) -> Step {
    // Matching has ended the path at a fragment, so the member must not read on.
    if let Some(end) = head.target.find('#') {
        head.target.to_mut().truncate(end);
    }
    if let Some(fault) = nginx_path::fault(head.path()) {
        return Step::Respond(LocalResponse::text(
            400,
            format!("The request is refused: its path {}.\n", fault.details()),
        ));
    }
    head.fields.retain(|name| is_accepted(identity, name));
    head.note_received();

    let values = values(identity, head, context);
    head.fields.retain(|name| !NAMES.iter().any(|known| name.eq_ignore_ascii_case(known)));
    for (name, value) in NAMES.into_iter().zip(values).filter(|(_, value)| !value.is_empty()) {
        head.fields.append(name, value);
    }
    if let Some(host) = context.stated_host(head).map(Vec::from) {
        head.fields.set("host", host);
    }
    Step::Continue
}

/// nginx drops a header whose name has other punctuation than hyphens, since many servers read that as a hyphen.
fn is_accepted(identity: Identity, name: &str) -> bool {
    let has_only = |others: &[u8]| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || others.contains(&byte));
    let is_kept =
        || identity.keeps_underscores && has_only(b"-_") && !NAMES.iter().any(|known| is_read_as(name, known));
    (has_only(b"-") || is_kept()) && !client_certificate::is_certificate_header(name)
}

/// The values for [`NAMES`]. A header whose value is empty is not sent.
fn values<'a>(identity: Identity, head: &RequestHead<'_>, context: &Context<'a>) -> [Cow<'a, [u8]>; NAMES.len()] {
    let sent = |name| head.fields.all(name).collect::<Vec<_>>().join(&b", "[..]);
    let (address, scheme, sent_for) = (context.address(), context.scheme().as_bytes(), sent(FORWARDED_FOR));
    let peer = context.client.address.as_bytes();
    let forwarded_for = match identity.appends_forwarded_for && context.trust != Trust::Nothing {
        true if sent_for.is_empty() => peer.into(),
        true => [&sent_for[..], b", ", peer].concat().into(),
        false => address.clone(),
    };
    [
        head.request_id().into_owned().into(),
        address,
        forwarded_for,
        context.authority(head).into_owned().into_bytes().into(),
        context.port().to_string().into_bytes().into(),
        scheme.into(),
        scheme.into(),
        scheme.into(),
        sent_for.into(),
        sent(FORWARDED_HOST).into(),
        // A CGI program would take Proxy for the variable HTTP_PROXY.
        Cow::default(),
    ]
}

#[cfg(test)]
mod tests {
    use loadline_model::Filter;
    use serde_json::json;

    use super::*;
    use crate::testing::{Exchange, filter, lines, trusting};

    fn identity(appends: bool, keeps_underscores: bool) -> Filter {
        filter(json!({"identity": {"appends_forwarded_for": appends, "keeps_underscores": keeps_underscores}}))
    }

    fn told(filters: &[Filter], fields: &[(&str, &str)]) -> Vec<String> {
        let mut exchange = Exchange::get("/", &[&[("host", "a.test:81"), ("x-request-id", "1")], fields].concat());
        exchange.request(filters);
        lines(&exchange.head.fields)
    }

    #[test]
    fn what_a_client_claims_is_replaced() {
        let expected = [
            "host: a.test:81",
            "x-forwarded-for: 192.0.2.1",
            "x-forwarded-host: a.test:81",
            "x-forwarded-port: 80",
            "x-forwarded-proto: http",
            "x-forwarded-scheme: http",
            "x-original-forwarded-for: claimed",
            "x-original-forwarded-host: claimed",
            "x-real-ip: 192.0.2.1",
            "x-request-id: 1",
            "x-scheme: http",
        ];
        assert_eq!(told(&[identity(true, false)], &NAMES.map(|name| (name, "claimed"))), expected);
    }

    #[test]
    fn no_spelling_of_an_identity_header_passes() {
        let names = ["X_Real_IP", "x-forwarded_for", "X.Real.IP", "X-Original-Forwarded-For", "SSL-Client-Verify"];
        let claims = Vec::from_iter(names.into_iter().chain(["ssl_client_cert", "a_b"]).map(|name| (name, "claimed")));
        let passed = |keeps| {
            Vec::from_iter(told(&[identity(false, keeps)], &claims).into_iter().filter(|line| line.contains("claimed")))
        };
        assert_eq!((passed(false), passed(true)), (vec![], vec!["a_b: claimed".to_owned()]));
    }

    #[test]
    fn a_trusted_proxys_headers_are_passed_on() {
        let stated =
            [(FORWARDED_FOR, "203.0.113.1"), (FORWARDED_HOST, "b.test, c.test"), ("x-forwarded-proto", "https")];
        for (appends, list) in
            [(false, "x-forwarded-for: 203.0.113.1"), (true, "x-forwarded-for: 203.0.113.1, 192.0.2.1")]
        {
            let told = told(&[trusting("192.0.2.0/24"), identity(appends, false)], &stated);
            for line in [list, "host: b.test", "x-forwarded-host: b.test", "x-real-ip: 203.0.113.1", "x-scheme: https"]
            {
                assert!(told.contains(&line.into()), "{line} in {told:?}");
            }
        }
        let told = told(&[trusting("192.0.2.0/24"), identity(false, false)], &[(FORWARDED_HOST, "b.test/x")]);
        assert_eq!(told[0], "host: a.test:81");
    }

    #[test]
    fn the_member_gets_the_target_as_sent_unless_nginx_refuses_it() {
        let outcome = |target| {
            let mut exchange = Exchange::get(target, &[]);
            (exchange.response(&[identity(false, false)], &[]).0, exchange.head.target.into_owned())
        };
        assert_eq!(outcome("/a//../%62?%"), (200, "/a//../%62?%".into()));
        assert_eq!(outcome("/a#/../b?q"), (200, "/a".into()));
        assert_eq!(["/../a", "/%00", "/%4", "*"].map(|target| outcome(target).0), [400; 4]);
    }
}
