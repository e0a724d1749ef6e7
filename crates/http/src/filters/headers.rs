//! Sets, adds and removes the headers that a route lists.

use std::borrow::Cow;

use loadline_model::{Header, HeaderEdits, HeaderModifier, Template};

use super::{Context, Step};
use crate::fields::is_read_as;
use crate::{Fields, RequestHead, is_host};

pub(super) fn edit(edits: &HeaderEdits, fields: &mut Fields<'_>) {
    for (name, value) in edits {
        match value {
            Some(value) => fields.set(name.clone(), value.clone().into_bytes()),
            None => fields.remove(name),
        }
    }
}

/// Applies the edits that have no [fault](header_fault).
pub(super) fn modify(modifier: &HeaderModifier, fields: &mut Fields<'_>) {
    for (name, value) in usable(&modifier.set) {
        fields.set(name.to_owned(), value.to_vec());
    }
    for (name, value) in usable(&modifier.add) {
        fields.append(name.to_owned(), value.to_vec());
        // Many programs read only a header's first line. Set-Cookie is the one header whose lines can't be joined.
        if !name.eq_ignore_ascii_case("set-cookie")
            && let Some(Cow::Owned(list)) = fields.combined(name)
        {
            fields.set(name.to_owned(), list);
        }
    }
    modifier.remove.iter().filter(|name| header_fault(name, None).is_none()).for_each(|name| fields.remove(name));
}

/// Applies the templates whose names have no [fault](header_fault), and one for Host.
pub(super) fn expand(templates: &[(String, Template)], head: &mut RequestHead<'_>, context: &Context<'_>) -> Step {
    head.keep_received();
    for (name, template) in templates {
        let value = context.expand_header(template, head);
        if name == "host" && (value.is_empty() || !is_host(value.as_bytes())) {
            return Step::Fail;
        }
        if name == "host" || header_fault(name, None).is_none() {
            head.fields.retain(|other| !is_read_as(other, name));
            if !value.is_empty() {
                head.fields.append(name.clone(), value.into_bytes());
            }
        }
    }
    Step::Continue
}

/// Of entries with the same name only the first counts. HTTP/2 allows no space around a value.
fn usable(headers: &[Header]) -> impl Iterator<Item = (&str, &[u8])> {
    let counts = |(at, header): &(usize, &Header)| {
        header_fault(&header.name, Some(&header.value)).is_none()
            && !headers[..*at].iter().any(|earlier| earlier.name.eq_ignore_ascii_case(&header.name))
    };
    headers.iter().enumerate().filter(counts).map(|(_, header)| (&*header.name, header.value.as_bytes().trim_ascii()))
}

/// Says why a filter can't edit a header, in a clause that can follow the header's name and a colon. `value` is `None`
/// for a removal.
pub fn header_fault(name: &str, value: Option<&str>) -> Option<&'static str> {
    let is_among = |names: &[&str]| names.iter().any(|other| name.eq_ignore_ascii_case(other));
    if !is_token(name) {
        Some("its name is not a valid header name; use letters, digits and hyphens")
    } else if is_among(&["content-length", "trailer", "transfer-encoding"]) {
        Some("it frames the message, so only Loadline sets it; remove this edit")
    } else if is_among(&["connection", "expect", "keep-alive", "proxy-connection", "te", "upgrade"]) {
        Some("it concerns only one connection, so only Loadline sets it; remove this edit")
    } else if is_among(&["host"]) {
        Some("a request must have exactly one; change it with the hostname of a URLRewrite filter")
    } else if value.is_some_and(|value| value.chars().any(|character| character.is_control() && character != '\t')) {
        Some("its value has a line break or another control character; remove that character")
    } else {
        None
    }
}

/// Whether a text can be a header's name or a method (RFC 9110, section 5.6.2).
pub(super) fn is_token(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::{Exchange, filter, lines, template, tls_client, trusting};

    fn headers(pairs: &[(&str, &str)]) -> Value {
        pairs.iter().map(|(name, value)| json!({"name": name, "value": value})).collect()
    }

    #[test]
    fn a_modifier_sets_adds_and_removes_whatever_the_case() {
        let set = headers(&[("A", " new "), ("a", "ignored")]);
        let modifier =
            json!({"set": set, "add": headers(&[("B", "3"), ("c", "1"), ("cookie", "y=2")]), "remove": ["D"]});
        let fields = [("a", "1"), ("a", "2"), ("b", "1"), ("b", "2"), ("cookie", "x=1"), ("d", "1")];
        let mut exchange = Exchange::get("/", &fields);
        let (_, response) = exchange.response(&[filter(json!({"modifyRequestHeaders": modifier}))], &[("d", "1")]);
        assert_eq!(lines(&exchange.head.fields), ["a: new", "b: 1,2,3", "c: 1", "cookie: x=1; y=2"]);
        assert_eq!(response, ["d: 1"]);
    }

    fn templates(pairs: &[(&str, &str)]) -> [loadline_model::Filter; 1] {
        let pairs = Vec::from_iter(pairs.iter().map(|(name, text)| (name, template(text))));
        [filter(json!({"requestTemplates": pairs}))]
    }

    #[test]
    fn templates_read_the_clients_headers_and_an_empty_value_removes_every_spelling() {
        let mut exchange = Exchange::get("/", &[("a", "one two"), ("x-b", "1"), ("X_B", "2"), ("host", "a.test")]);
        let pairs = [("a", "new"), ("c", "$http_a"), ("x-b", "$arg_b"), ("host", "in.$host"), ("content-length", "1")];
        exchange.request(&templates(&pairs));
        assert_eq!(lines(&exchange.head.fields), ["a: new", "c: one two", "host: in.a.test"]);
    }

    #[test]
    fn a_template_that_makes_no_host_refuses_the_request() {
        assert!(matches!(Exchange::get("/?h=a/b", &[]).request(&templates(&[("host", "$arg_h")])), Step::Fail));
    }

    #[test]
    fn headers_for_https_are_sent_only_over_tls() {
        let filters = [trusting("0.0.0.0/0"), filter(json!({"httpsResponseHeaders": {"a": "1"}}))];
        assert_eq!(Exchange::of(&tls_client(), "/", &[]).response(&filters, &[("a", "0")]).1, ["a: 1"]);
        assert!(Exchange::get("/", &[("x-forwarded-proto", "https")]).response(&filters, &[]).1.is_empty());
    }

    #[test]
    fn a_cookie_that_is_added_to_a_response_gets_its_own_line() {
        let modifier = json!({"add": headers(&[("Set-Cookie", "b=2")]), "remove": ["server"]});
        let (filters, mut exchange) = ([filter(json!({"modifyResponseHeaders": modifier}))], Exchange::get("/", &[]));
        let (_, response) = exchange.response(&filters, &[("set-cookie", "a=1"), ("server", "x")]);
        assert_eq!(response, ["set-cookie: a=1", "set-cookie: b=2"]);
        assert_eq!(exchange.head.fields.iter().len(), 0);
    }

    #[test]
    fn edits_that_could_break_a_message_have_a_fault_and_are_skipped() {
        let bad = [
            ("Content-Length", "0"),
            ("Transfer-Encoding", "chunked"),
            ("Host", "b"),
            ("Upgrade", "h2c"),
            ("a b", "1"),
        ];
        for (name, value) in bad.into_iter().chain([("", "1"), (":path", "/"), ("x", "1\r\ny: 2"), ("x", "\0")]) {
            assert!(header_fault(name, Some(value)).is_some(), "{name}");
            let edits = headers(&[(name, value)]);
            let modifier = json!({"set": edits, "add": edits, "remove": [name]});
            let mut exchange = Exchange::get("/", &[("content-length", "5"), ("host", "a")]);
            exchange.request(&[filter(json!({"modifyRequestHeaders": modifier}))]);
            assert_eq!(lines(&exchange.head.fields), ["content-length: 5", "host: a"], "{name}");
        }
        assert_eq!([header_fault("X-A", Some("a\tb é")), header_fault("Server", None)], [None, None]);
    }
}
