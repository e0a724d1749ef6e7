//! Gives a member a path in which it can't read another path than the one that was matched.
//!
//! The path isn't made wholly normal, since escaped slashes, repeated slashes and parameters are data to some members.

use super::Step;
use crate::{LocalResponse, RequestHead, path, percent};

/// Why members could disagree on what a path is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Ambiguity {
    NoSlash,
    StrayPercent,
    EarlyEnd,
    HiddenDotSegment,
    SlashInParameter,
    UnclearParent,
}

impl Ambiguity {
    fn details(self) -> &'static str {
        match self {
            Self::NoSlash => "doesn't start with a slash",
            Self::StrayPercent => "has a % with no two hexadecimal digits after it; write %25 for a percent sign",
            Self::EarlyEnd => "has a # or %00, where some servers would end it",
            Self::HiddenDotSegment => "has . or .. beside a semicolon, a backslash or %2F; resolve that segment",
            Self::SlashInParameter => "has a backslash or %2F in a segment's parameters; write a plain slash",
            Self::UnclearParent => "has .. after an empty segment, a backslash or %2F; resolve that segment",
        }
    }
}

pub(super) fn on_request(head: &mut RequestHead<'_>) -> Step {
    let sent = head.path();
    if (sent.starts_with('/') && path::is_ordinary(sent)) || sent == "*" {
        return Step::Continue;
    }
    match forwarded(sent) {
        Ok(path) => {
            head.set_path(path);
            Step::Continue
        }
        Err(ambiguity) => {
            let body = format!("The request is refused: its path {}.\n", ambiguity.details());
            Step::Respond(LocalResponse::text(400, body))
        }
    }
}

fn forwarded(sent: &str) -> Result<String, Ambiguity> {
    let decoded = decode_unreserved(sent.strip_prefix('/').ok_or(Ambiguity::NoSlash)?)?;
    let segments = resolve_dots(&decoded);
    segments.iter().try_for_each(|segment| check_segment(segment))?;
    let forwarded = format!("/{}", segments.join("/"));
    // In `/a%2Fb/..`, matching has removed `b`, but here the whole segment has gone.
    if path::normal(&forwarded) == path::normal(sent) { Ok(forwarded) } else { Err(Ambiguity::UnclearParent) }
}

/// Other escapes keep their spelling, which a request's signature may cover.
fn decode_unreserved(text: &str) -> Result<String, Ambiguity> {
    let (mut result, mut copied) = (String::with_capacity(text.len()), 0);
    for decoded in percent::bytes(text) {
        if decoded.is_stray_percent() {
            // Decoding `%%32%65` would make a new escape, which the member would decode in turn.
            return Err(Ambiguity::StrayPercent);
        } else if decoded.byte == 0 || decoded.spelling == b"#" {
            return Err(Ambiguity::EarlyEnd);
        } else if decoded.is_escaped() && percent::is_unreserved(decoded.byte) {
            result += &text[copied..decoded.end - decoded.spelling.len()];
            result.push(decoded.byte.into());
            copied = decoded.end;
        }
    }
    Ok(result + &text[copied..])
}

/// The segments that remain by RFC 3986, section 5.2.4.
fn resolve_dots(text: &str) -> Vec<&str> {
    let mut segments = Vec::new();
    for segment in text.split('/') {
        match segment {
            "." => {}
            ".." => drop(segments.pop()),
            _ => segments.push(segment),
        }
    }
    segments.extend(matches!(text.rsplit('/').next(), Some("." | "..")).then_some(""));
    segments
}

fn check_segment(segment: &str) -> Result<(), Ambiguity> {
    let decoded = percent::decode(segment);
    if path::segment_names(&decoded).any(|name| matches!(name, b"." | b"..")) {
        return Err(Ambiguity::HiddenDotSegment);
    }
    // A member that drops parameters before it decodes would also drop the segments that matching has seen in them.
    let mut parameters = decoded.iter().skip_while(|byte| **byte != b';');
    if parameters.any(|byte| path::is_slash(*byte)) { Err(Ambiguity::SlashInParameter) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use std::borrow::Cow;

    use loadline_model::Filter;

    use super::*;
    use crate::testing::Exchange;

    fn target(sent: &str) -> Cow<'_, str> {
        let mut exchange = Exchange::get(sent, &[]);
        assert!(matches!(exchange.request(&[Filter::NormalPath]), Step::Continue), "{sent}");
        exchange.head.target
    }

    #[test]
    fn dot_segments_are_resolved_and_unreserved_characters_decoded() {
        let sent = ["/a/./b/../%63?x=%61/../", "/a/%2e%2E/é%7E", "/../a/b/..", "/a/."];
        assert_eq!(sent.map(target), ["/a/c?x=%61/../", "/é~", "/a/", "/a/"]);
    }

    #[test]
    fn escaped_slashes_repeated_slashes_and_parameters_stay() {
        for sent in ["/projects/a%2Fb%2fc", "/bucket//key//", "/a;v=1/b;c", "/a%40b%3F%252e", "/a%2F.git"] {
            assert_eq!(target(sent), sent);
        }
    }

    #[test]
    fn an_ordinary_target_is_not_copied() {
        assert!(["/a/b.c?d=%zz", "*"].into_iter().all(|sent| matches!(target(sent), Cow::Borrowed(_))));
    }

    #[test]
    fn a_path_that_members_could_read_differently_gets_400_with_the_reason() {
        for (ambiguity, paths) in [
            (Ambiguity::NoSlash, &["a/b"][..]),
            (Ambiguity::StrayPercent, &["/%%32%65", "/a%", "/%u002e"]),
            (Ambiguity::EarlyEnd, &["/a%00b", "/a#b"]),
            (Ambiguity::HiddenDotSegment, &["/a/..%2Fb", "/a/..;/b", "/a/..\\b", "/a%5c%2e%2e/b", "/a/.;x"]),
            (Ambiguity::SlashInParameter, &["/;x%2Fa/b", "/a;\\b"]),
            (Ambiguity::UnclearParent, &["/a//../b", "/a%2Fb/../c", "/a/;x/../b"]),
        ] {
            for sent in paths {
                let step = Exchange::get(sent, &[]).request(&[Filter::NormalPath]);
                let Step::Respond(response) = step else { panic!("{sent} is forwarded") };
                assert!(response.status == 400 && response.body.contains(ambiguity.details()), "{sent}: {response:?}");
            }
        }
    }
}
