//! Gives nginx's variables their values for a request.

use std::borrow::Cow;

use loadline_model::{Piece, Template};

use super::Context;
use crate::fields::is_read_as;
use crate::{Fields, RequestHead, nginx_path, percent, without_port};

impl Context<'_> {
    /// Gives a template's variables their values for the client's request, even after a rewrite. The result is fit for
    /// a URL, since control characters and the spaces in a value are percent-encoded.
    pub fn expand(&self, template: &Template, head: &RequestHead<'_>) -> String {
        Variables::new(self, head).expand(template, &[' '])
    }

    /// Like [`expand`](Self::expand), but for a header's value, so a copied header or cookie keeps its spaces.
    pub fn expand_header(&self, template: &Template, head: &RequestHead<'_>) -> String {
        Variables::new(self, head).expand(template, &[]).trim_ascii().into()
    }
}

pub(super) struct Variables<'a> {
    context: &'a Context<'a>,
    head: &'a RequestHead<'a>,
    /// The groups of the normal path, if the caller has matched it already.
    captures: Option<[&'a str; 9]>,
}

impl<'a> Variables<'a> {
    pub fn new(context: &'a Context<'a>, head: &'a RequestHead<'a>) -> Self {
        Self { context, head, captures: None }
    }

    pub fn with_captures(self, captures: [&'a str; 9]) -> Self {
        Self { captures: Some(captures), ..self }
    }

    fn expand(&self, template: &Template, escaped: &[char]) -> String {
        let mut text = String::new();
        template.pieces().iter().for_each(|piece| self.push(&mut text, piece, escaped));
        text
    }

    /// Appends a piece. `escaped` lists what a value may not have besides control characters.
    pub fn push(&self, text: &mut String, piece: &Piece, escaped: &[char]) {
        let value = self.value(piece);
        match piece {
            Piece::Text(_) => percent::push_text(text, &value, &[]),
            // These are decoded, so whoever reads the URL would otherwise decode them a second time.
            Piece::Uri | Piece::Capture(_) => {
                let stays = if text.contains('?') { percent::stays_in_query } else { percent::stays_in_path };
                percent::push_bytes(text, &value, stays);
            }
            _ => percent::push_text(text, &value, escaped),
        }
    }

    /// The value as nginx has it, which may have any byte. What a request lacks is empty.
    pub fn value(&self, piece: &'a Piece) -> Cow<'a, [u8]> {
        let (context, head) = (self.context, self.head);
        match piece {
            Piece::Text(text) => text.as_bytes().into(),
            Piece::Scheme => context.scheme().as_bytes().into(),
            Piece::Host => self.host().into_bytes().into(),
            Piece::Method => head.method.as_bytes().into(),
            Piece::RequestUri => head.received_target().as_bytes().into(),
            Piece::TrimmedRequestUri => {
                let target = head.received_target();
                target.strip_suffix('/').unwrap_or(target).as_bytes().into()
            }
            Piece::EscapedRequestUri => escape_component(head.received_target()).into_bytes().into(),
            Piece::Uri => nginx_path::bytes(&nginx_path::normal(head.matched_path())).into(),
            Piece::Query => head.received_query().as_bytes().into(),
            Piece::QuestionMark if !head.received_query().is_empty() => b"?".into(),
            Piece::ClientAddress => context.address(),
            Piece::ServerPort => context.port().to_string().into_bytes().into(),
            Piece::RequestId => head.request_id(),
            Piece::Header(name) => header(head.received_fields(), name).unwrap_or_default(),
            Piece::Cookie(name) => head.received_fields().cookie(name).unwrap_or_default().into(),
            Piece::Argument(name) => argument(head.received_query(), name).unwrap_or_default().as_bytes().into(),
            Piece::Capture(group) => self.capture(*group).unwrap_or_default().into(),
            _ => Cow::default(),
        }
    }

    fn host(&self) -> String {
        let host = self.head.received_host().map_or_else(|| self.context.client.listener.to_string(), String::from);
        let name = without_port(&host);
        name.strip_suffix('.').unwrap_or(name).to_ascii_lowercase()
    }

    fn capture(&self, group: u8) -> Option<Vec<u8>> {
        let path = nginx_path::normal(self.head.matched_path());
        let captures = self.captures.or_else(|| self.head.pattern()?.captures(&path))?;
        Some(nginx_path::bytes(captures.get(usize::from(group).checked_sub(1)?)?))
    }
}

/// Escapes a text as the value of a query parameter.
pub(super) fn escape_component(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    percent::push_bytes(&mut escaped, text.as_bytes(), percent::is_unreserved);
    escaped
}

/// A variable's name can't tell a hyphen from an underscore. The header with hyphens comes first.
fn header<'a>(fields: &'a Fields<'_>, name: &str) -> Option<Cow<'a, [u8]>> {
    fields.combined(name).or_else(|| fields.combined(fields.iter().find(|(other, _)| is_read_as(other, name))?.0))
}

/// nginx takes the first parameter that has an equals sign, ignores the case of its name, and decodes nothing.
fn argument<'a>(query: &'a str, name: &str) -> Option<&'a str> {
    let mut pairs = query.split('&').filter_map(|pair| pair.split_once('='));
    pairs.find_map(|(other, value)| other.eq_ignore_ascii_case(name).then_some(value))
}

#[cfg(test)]
mod tests {
    use loadline_model::Filter;
    use serde_json::json;

    use crate::testing::{Exchange, filter, template};

    #[test]
    fn each_variable_has_the_clients_value_even_after_rewrites() {
        let fields = [("host", "A.test.:81"), ("cookie", "c=1"), ("x-forwarded-for", "10.0.0.1"), ("x_team", "t")];
        let rewrite = filter(json!({"rewrite": {"host": "b.test", "path": {"whole": "/new"}}}));
        let identity = filter(json!({"identity": {"appends_forwarded_for": false, "keeps_underscores": true}}));
        for filters in [vec![], vec![rewrite.clone()], vec![identity, rewrite]] {
            let mut exchange = Exchange::get("/x/../%61?a&A=%41", &fields);
            exchange.request(&filters);
            for (text, expected) in [
                ("$request_method $scheme://$host:$server_port$request_uri", "GET http://a.test:80/x/../%61?a&A=%41"),
                ("$uri$is_args$args $remote_addr", "/a?a&A=%41 192.0.2.1"),
                ("$escaped_request_uri", "%2Fx%2F..%2F%2561%3Fa%26A%3D%2541"),
                ("$http_host $http_x_forwarded_for $http_x_team", "A.test.:81 10.0.0.1 t"),
                ("$cookie_c $arg_a.$cookie_none$arg_none$http_none$1", "1 %41."),
            ] {
                assert_eq!(exchange.expand(text), expected);
            }
        }
        assert_eq!(Exchange::get("/?", &[]).expand("$host$is_args"), "192.0.2.2");
    }

    #[test]
    fn a_value_cannot_break_a_request_line_or_a_header() {
        let exchange = Exchange::get("/a%0d%0ab%20%3f%25&%ff", &[("a", "b c\td")]);
        assert_eq!(exchange.expand("$uri?u=$uri"), "/a%0D%0Ab%20%3F%25&%FF?u=/a%0D%0Ab%20%3F%25%26%FF");
        assert_eq!(exchange.expand("$http_a\n"), "b%20c%09d%0A");
        assert_eq!(exchange.context.expand_header(&template("$http_a $http_b"), &exchange.head), "b c%09d");
    }

    #[test]
    fn a_request_has_one_id_which_is_the_clients_or_random() {
        let mut exchange = Exchange::get("/", &[("x-request-id", "")]);
        let id = exchange.expand("$request_id");
        assert!(id.len() == 32 && id.bytes().all(|byte| byte.is_ascii_hexdigit()), "{id}");
        exchange.request(&[Filter::Identity(<_>::default())]);
        assert_eq!(exchange.head.fields.first("x-request-id"), Some(id.as_bytes()));
        assert_eq!(exchange.expand("$req_id"), id);
        assert_ne!(Exchange::get("/", &[]).expand("$request_id"), id);
        assert_eq!(Exchange::get("/", &[("X-Request-ID", "mine")]).expand("$request_id"), "mine");
    }
}
