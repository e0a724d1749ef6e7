//! The normal form of a path. Routes match this form, so that no other spelling of a path gets past its route.
//!
//! The form joins all that common servers take to be the same path. Each character has one spelling, an escaped slash
//! and a backslash are slashes, a segment has no `;parameters`, and no segment is `.`, `..` or empty, except the last.

use std::borrow::Cow;

use crate::percent::{self, is_plain};

/// Borrows a path that is normal already, and a target such as `*`, which is no path.
pub fn normal(path: &str) -> Cow<'_, str> {
    if !path.starts_with('/') || is_ordinary(path) {
        return path.into();
    }
    let decoded = percent::decode(path);
    let mut names: Vec<&[u8]> = Vec::new();
    let mut has_final_slash = false;
    for name in segment_names(&decoded) {
        has_final_slash = matches!(name, b"" | b"." | b"..");
        match name {
            b"" | b"." => {}
            b".." => drop(names.pop()),
            _ => names.push(name),
        }
    }
    names.extend(has_final_slash.then_some(&b""[..]));
    let mut normal = String::with_capacity(path.len());
    for name in names {
        normal.push('/');
        name.iter().for_each(|byte| percent::push(&mut normal, *byte));
    }
    normal.into()
}

/// Whether a path is in the normal form, and can be forwarded as it is. This takes one scan.
pub(crate) fn is_ordinary(path: &str) -> bool {
    let path = path.as_bytes();
    let is_ordinary_at = |at: usize| match &path[at..] {
        [b'/', b'/', ..] => false,
        [b'/', b'.', rest @ ..] => !matches!(rest, [] | [b'/', ..] | [b'.'] | [b'.', b'/', ..]),
        [b'/', ..] => true,
        [b'%', high, low, ..] if !high.is_ascii_lowercase() && !low.is_ascii_lowercase() => {
            percent::unescape(*high, *low).is_some_and(|byte| !is_plain(byte) && !b"/\\;\0".contains(&byte))
        }
        _ => false,
    };
    path.iter().enumerate().all(|(at, byte)| is_plain(*byte) || is_ordinary_at(at))
}

pub(crate) fn is_slash(byte: u8) -> bool {
    matches!(byte, b'/' | b'\\')
}

/// The segments of a decoded path, without their parameters.
pub(crate) fn segment_names(decoded: &[u8]) -> impl Iterator<Item = &[u8]> {
    let segments = decoded.split(|byte| is_slash(*byte));
    segments.map(|segment| segment.split(|byte| *byte == b';').next().unwrap_or_default())
}

/// A prefix of whole segments in the form that [`is_under`] takes: normal, and with no final slash.
pub(crate) fn normal_prefix(prefix: &str) -> String {
    normal(prefix).trim_end_matches('/').into()
}

pub(crate) fn is_under(normal_path: &str, prefix: &str) -> bool {
    normal_path.strip_prefix(prefix).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_has_one_normal_form() {
        for (spelling, expected) in [
            ("/%61dmin/%7Ea", "/admin/~a"),
            ("/%40me/x%3adelete", "/@me/x:delete"),
            ("/caf%c3%a9/café/a|b", "/caf%C3%A9/caf%C3%A9/a%7Cb"),
            ("/a/./b/../c/%2e%2E/d", "/a/d"),
            ("/../../a", "/a"),
            ("/a/b/..", "/a/"),
            ("/a/..", "/"),
            ("//a///b//", "/a/b/"),
            ("/a%2fb%5Cc\\d", "/a/b/c/d"),
            ("/a;v=1/b%3Bc/;d", "/a/b/"),
            ("/a/..;x/b", "/b"),
            ("/%%32%65/100%", "/%252e/100%25"),
        ] {
            assert_eq!(normal(spelling), expected, "{spelling}");
            assert!(is_ordinary(expected), "{expected}");
        }
    }

    #[test]
    fn an_ordinary_path_is_not_copied() {
        for path in ["/", "*", "/a/b.html", "/a/", "/.well-known/..a/...", "/a%20b/%C3%A9/%252e", "/@me/a:b,c=d"] {
            assert!(matches!(normal(path), Cow::Borrowed(same) if same == path), "{path}");
        }
    }
}
