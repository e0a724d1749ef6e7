//! Text with variables in nginx's syntax, such as `https://$host$request_uri`.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Template(Vec<Piece>);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum Piece {
    Text(String),
    Scheme,
    /// The request's host in lower case, without its port.
    Host,
    Method,
    /// The path and the query, as the client sent them.
    RequestUri,
    /// The same, percent-encoded as the value of a query parameter.
    EscapedRequestUri,
    /// [`RequestUri`](Self::RequestUri) without a final slash.
    TrimmedRequestUri,
    /// The path in its normal form.
    Uri,
    Query,
    /// A question mark, if the request has a query.
    QuestionMark,
    ClientAddress,
    ServerPort,
    RequestId,
    /// The name is in lower case, with hyphens.
    Header(String),
    Cookie(String),
    Argument(String),
    /// A group of the route's pattern, from 1 to 9.
    Capture(u8),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("${0} is no variable that Loadline knows")]
pub struct UnknownVariable(String);

/// Each variable's first name is the one that is shown.
const VARIABLES: [(&str, Piece); 18] = [
    ("scheme", Piece::Scheme),
    ("pass_access_scheme", Piece::Scheme),
    ("host", Piece::Host),
    ("request_method", Piece::Method),
    ("request_uri", Piece::RequestUri),
    ("escaped_request_uri", Piece::EscapedRequestUri),
    ("trimmed_request_uri", Piece::TrimmedRequestUri),
    ("uri", Piece::Uri),
    ("document_uri", Piece::Uri),
    ("args", Piece::Query),
    ("query_string", Piece::Query),
    ("is_args", Piece::QuestionMark),
    ("remote_addr", Piece::ClientAddress),
    ("binary_remote_addr", Piece::ClientAddress),
    ("server_port", Piece::ServerPort),
    ("pass_port", Piece::ServerPort),
    ("request_id", Piece::RequestId),
    ("req_id", Piece::RequestId),
];

impl Template {
    /// `constants` gives further variables their text, such as `namespace`.
    pub fn parse(text: &str, constants: &[(&str, &str)]) -> Result<Self, UnknownVariable> {
        let (mut template, mut rest) = (Self::default(), text);
        while let Some((before, after)) = rest.split_once('$') {
            let (name, after) = split_name(after);
            let constant =
                constants.iter().find(|(known, _)| *known == name).map(|(_, text)| Piece::Text((*text).into()));
            template.push(Piece::Text(before.into()));
            template.push(constant.or_else(|| variable(name)).ok_or_else(|| UnknownVariable(name.into()))?);
            rest = after;
        }
        template.push(Piece::Text(rest.into()));
        Ok(template)
    }

    /// A template that has only this text, whatever is in it.
    pub fn text(text: impl Into<String>) -> Self {
        [Piece::Text(text.into())].into_iter().collect()
    }

    pub fn pieces(&self) -> &[Piece] {
        &self.0
    }

    /// The template's text, if it has no variables.
    pub fn as_text(&self) -> Option<&str> {
        match &self.0[..] {
            [] => Some(""),
            [Piece::Text(text)] => Some(text),
            _ => None,
        }
    }

    fn push(&mut self, piece: Piece) {
        match (self.0.last_mut(), piece) {
            (Some(Piece::Text(last)), Piece::Text(text)) => *last += &text,
            (_, Piece::Text(text)) if text.is_empty() => {}
            (_, piece) => self.0.push(piece),
        }
    }
}

impl FromIterator<Piece> for Template {
    fn from_iter<I: IntoIterator<Item = Piece>>(pieces: I) -> Self {
        let mut template = Self::default();
        pieces.into_iter().for_each(|piece| template.push(piece));
        template
    }
}

/// Splits the text after a `$` into the variable's name and the rest. A capture's name is one digit.
fn split_name(text: &str) -> (&str, &str) {
    if let Some(braced) = text.strip_prefix('{').and_then(|inner| inner.split_once('}')) {
        return braced;
    }
    let is_end = |character: char| !character.is_ascii_alphanumeric() && character != '_';
    let is_capture = text.starts_with(|first: char| first.is_ascii_digit());
    text.split_at(if is_capture { 1 } else { text.find(is_end).unwrap_or(text.len()) })
}

fn variable(name: &str) -> Option<Piece> {
    let after = |prefix| name.strip_prefix(prefix).filter(|rest: &&str| !rest.is_empty());
    let known = VARIABLES.into_iter().find(|(known, _)| *known == name).map(|(_, piece)| piece);
    known
        .or_else(|| name.parse().ok().filter(|group| (1..=9).contains(group)).map(Piece::Capture))
        .or_else(|| (name == "best_http_host").then(|| Piece::Header("host".into())))
        .or_else(|| after("http_").map(|header| Piece::Header(header.to_ascii_lowercase().replace('_', "-"))))
        .or_else(|| after("cookie_").map(|cookie| Piece::Cookie(cookie.into())))
        .or_else(|| after("arg_").map(|argument| Piece::Argument(argument.into())))
}

impl fmt::Display for Template {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|piece| match piece {
            Piece::Text(text) => f.write_str(text),
            Piece::Header(name) => write!(f, "$http_{}", name.replace('-', "_")),
            Piece::Cookie(name) => write!(f, "$cookie_{name}"),
            Piece::Argument(name) => write!(f, "$arg_{name}"),
            Piece::Capture(group) => write!(f, "${group}"),
            _ => VARIABLES.iter().find(|(_, known)| known == piece).map_or(Ok(()), |(name, _)| write!(f, "${name}")),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variables_end_where_nginx_ends_them() {
        let template = Template::parse("/$12${host}x$http_X_Team/$namespace", &[("namespace", "shop")]).unwrap();
        let text = |text: &str| Piece::Text(text.into());
        let header = Piece::Header("x-team".into());
        assert_eq!(
            template.pieces(),
            [text("/"), Piece::Capture(1), text("2"), Piece::Host, text("x"), header, text("/shop")]
        );
    }

    #[test]
    fn an_unknown_or_empty_variable_is_refused() {
        assert!(["$hostname", "a$", "$0", "$http_", "${host"].iter().all(|text| Template::parse(text, &[]).is_err()));
    }
}
