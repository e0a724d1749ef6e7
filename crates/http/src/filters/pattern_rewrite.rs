//! Replaces the target with one that is made from a pattern's groups, as nginx's `rewrite` does.

use loadline_model::{PatternRewrite, Piece, Template};

use super::variables::Variables;
use super::{Context, Step};
use crate::{LocalResponse, RequestHead, nginx_path, percent};

pub(super) fn on_request(rewrite: &PatternRewrite, head: &mut RequestHead<'_>, context: &Context<'_>) -> Step {
    let normal = nginx_path::normal(head.matched_path());
    let Some(captures) = rewrite.pattern.captures(&normal) else { return Step::Continue };
    let variables = Variables::new(context, head).with_captures(captures);
    let target = Target::of(&rewrite.target);
    let query = target.query(&variables, head);
    if target.is_url() {
        return Step::Respond(LocalResponse::text(302, "").with_field("location", target.url(&variables) + &query));
    }
    let path = target.path(&variables);
    // With `/app(.*)` and `/files/$1`, the path `/app../x` would leave `/files`, which nginx allows.
    if path.split('/').any(|segment| segment == "..") && !target.has_parent_segment() {
        let body = "The request is refused: its path would have a .. segment once it is rewritten.\n";
        return Step::Respond(LocalResponse::text(400, body));
    }
    head.keep_received();
    head.set_pattern(&rewrite.pattern);
    head.target = (path + &query).into();
    Step::Continue
}

/// A template, divided at the first question mark of its text.
struct Target<'a> {
    before: Part<'a>,
    after: Option<Part<'a>>,
    /// The template ends with a question mark, which drops the client's query.
    drops_query: bool,
}

type Part<'a> = Vec<Token<'a>>;

#[derive(Clone, Copy)]
enum Token<'a> {
    Text(&'a str),
    Variable(&'a Piece),
}

impl<'a> Target<'a> {
    fn of(template: &'a Template) -> Self {
        let (mut target, pieces) = (Self { before: Vec::new(), after: None, drops_query: false }, template.pieces());
        for (at, piece) in pieces.iter().enumerate() {
            match piece {
                Piece::Text(text) if at + 1 == pieces.len() && text.ends_with('?') => {
                    target.drops_query = true;
                    target.push_text(&text[..text.len() - 1]);
                }
                Piece::Text(text) => target.push_text(text),
                _ => target.push(Token::Variable(piece)),
            }
        }
        target
    }

    fn push_text(&mut self, text: &'a str) {
        match text.split_once('?').filter(|_| self.after.is_none()) {
            Some((before, after)) => {
                self.push(Token::Text(before));
                self.after = Some(vec![Token::Text(after)]);
            }
            None => self.push(Token::Text(text)),
        }
    }

    fn push(&mut self, token: Token<'a>) {
        self.after.as_mut().unwrap_or(&mut self.before).push(token);
    }

    fn is_url(&self) -> bool {
        match self.before.first() {
            Some(Token::Text(text)) => text.starts_with("http://") || text.starts_with("https://"),
            first => matches!(first, Some(Token::Variable(Piece::Scheme))),
        }
    }

    fn has_parent_segment(&self) -> bool {
        self.before.iter().any(|token| matches!(token, Token::Text(text) if text.contains("/..")))
    }

    /// The URL without its query. Its text counts as escaped already.
    fn url(&self, variables: &Variables<'_>) -> String {
        let mut url = String::new();
        for token in &self.before {
            match token {
                Token::Text(text) => percent::push_text(&mut url, text.as_bytes(), &[' ']),
                Token::Variable(piece) => variables.push(&mut url, piece, &[' ']),
            }
        }
        url
    }

    /// nginx takes the whole of a new path as decoded, the template's own text included.
    fn path(&self, variables: &Variables<'_>) -> String {
        let mut path = String::new();
        for token in &self.before {
            match token {
                Token::Text(text) => percent::push_bytes(&mut path, text.as_bytes(), percent::stays_in_path),
                Token::Variable(piece) => {
                    percent::push_bytes(&mut path, &variables.value(piece), percent::stays_in_path)
                }
            }
        }
        if path.starts_with('/') { path } else { format!("/{path}") }
    }

    /// The template's query and then the client's, with a question mark in front unless both are empty.
    fn query(&self, variables: &Variables<'_>, head: &RequestHead<'_>) -> String {
        // nginx escapes a group's separators only if the client has escaped something in the path.
        let stays =
            if head.matched_path().contains(['%', '+']) { percent::stays_in_query } else { percent::stays_in_path };
        let mut query = String::from("?");
        for token in self.after.iter().flatten() {
            match token {
                Token::Text(text) => percent::push_text(&mut query, text.as_bytes(), &[' ', '#', '"', '<', '>']),
                Token::Variable(piece @ Piece::Capture(_)) => {
                    percent::push_bytes(&mut query, &variables.value(piece), stays)
                }
                Token::Variable(piece) => variables.push(&mut query, piece, &[' ', '#', '"', '<', '>']),
            }
        }
        if !self.drops_query && !head.received_query().is_empty() {
            query.extend(self.after.is_some().then_some('&'));
            query += head.received_query();
        }
        if query == "?" { String::new() } else { query }
    }
}

#[cfg(test)]
mod tests {
    use loadline_model::Filter;

    use super::*;
    use crate::testing::{Exchange, template};

    fn rewrite(target: &str) -> [Filter; 1] {
        [Filter::PatternRewrite(PatternRewrite::new("(?is)(?:/a/?(.*)).*".to_owned().into(), template(target)).into())]
    }

    #[track_caller]
    fn assert_rewrites(cases: &[(&str, &str, &str)]) {
        for (target, sent, expected) in cases {
            let mut exchange = Exchange::get(sent, &[]);
            let redirect = exchange.redirect(&rewrite(target));
            assert_eq!(redirect.as_deref().unwrap_or(&exchange.head.target), *expected, "{target} {sent}");
        }
    }

    #[test]
    fn groups_come_from_the_decoded_path_and_are_escaped_again() {
        assert_rewrites(&[
            ("/$1", "/x/../%41//b%2Fc", "/b/c"),
            ("/$1", "/a/%01%20%21%22%23%25%26%2B%3B%3F%5B%5C%7E%80", "/%01%20!%22%23%25&+;%3F[%5C~%80"),
            ("/$1", "/a/x|y\"é%0d%0a", "/x%7Cy%22%C3%A9%0D%0A"),
            ("/p%20q/$1", "/a/x", "/p%2520q/x"),
            ("/n$uri", "/a/x%20y", "/n/a/x%20y"),
            ("$1", "/a/x", "/x"),
            ("$1", "/a", "/"),
            ("/n", "/other/%61", "/other/%61"),
        ]);
    }

    #[test]
    fn the_clients_query_follows_the_targets_unless_that_ends_with_a_question_mark() {
        assert_rewrites(&[
            ("/$1", "/a/x?q=%41", "/x?q=%41"),
            ("/$1", "/a/x?", "/x"),
            ("/n?x=$1", "/a/x?q=1", "/n?x=x&q=1"),
            ("/n?x=$1", "/a/x&y=1;z", "/n?x=x&y=1;z"),
            ("/n?x=$1", "/a/x+y&z%20", "/n?x=x%2By%26z%20"),
            ("/n?u=$uri&b=$arg_b", "/a/%20?b=%41", "/n?u=/a/%20&b=%41&b=%41"),
            ("/n/$1?", "/a/x?q=1", "/n/x"),
            ("/n?x=1?", "/a/x?q=1", "/n?x=1"),
        ]);
    }

    #[test]
    fn a_full_url_redirects() {
        assert_rewrites(&[
            ("https://b.test/$1", "/a/x%20%0a?q=%41", "302 https://b.test/x%20%0A?q=%41"),
            ("$scheme://b.test/p%20q?x=$1", "/a/x%26y?q=1", "302 http://b.test/p%20q?x=x%26y&q=1"),
        ]);
    }

    #[test]
    fn a_group_cannot_lead_out_of_the_targets_directory() {
        assert_eq!(Exchange::get("/a../secret", &[]).response(&rewrite("/files/$1"), &[]).0, 400);
        assert_rewrites(&[("/files/$1", "/a/..b", "/files/..b"), ("/x/../$1", "/a/b", "/x/../b")]);
    }

    #[test]
    fn later_templates_see_the_groups_and_the_clients_target() {
        let mut exchange = Exchange::get("/a/b?q", &[]);
        exchange.request(&rewrite("/new?"));
        assert_eq!(exchange.expand("$1 $uri $request_uri $args"), "b /a/b /a/b?q q");
    }
}
