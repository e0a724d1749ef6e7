//! Makes the new path of a redirect or a rewrite.

use loadline_model::PathChange;

use crate::{path, percent};

/// `matched` may be any spelling without dot segments. `None` if it isn't under the prefix that is to be replaced.
pub(super) fn apply(change: &PathChange, matched: &str) -> Option<String> {
    let changed = match change {
        PathChange::Whole(whole) => escaped(whole),
        PathChange::Prefix { from, to } => {
            let start = escaped(to.trim_end_matches('/'));
            // The slash after the prefix is always a plain one, so that every member reads the rest as under `to`.
            match split_after(matched, &path::normal_prefix(from))? {
                Some(rest) => start + "/" + rest,
                None => start,
            }
        }
        _ => return None,
    };
    Some(if changed.starts_with('/') { changed } else { format!("/{changed}") })
}

/// What follows the slash after `prefix`, as it is spelled. The inner `None` means that the path ends with the prefix.
fn split_after<'a>(matched: &'a str, prefix: &str) -> Option<Option<&'a str>> {
    let (mut segments_left, mut is_at_start) = (prefix.matches('/').count(), false);
    for decoded in percent::bytes(matched) {
        let is_slash = path::is_slash(decoded.byte);
        if is_slash && segments_left == 0 {
            let start = &matched[..decoded.end - decoded.spelling.len()];
            return (path::normal(start) == prefix).then(|| Some(&matched[decoded.end..]));
        }
        // A segment that is empty, or has only parameters, is no part of the normal form.
        if is_at_start && !is_slash && decoded.byte != b';' {
            segments_left -= 1;
        }
        is_at_start = is_slash;
    }
    (path::normal(matched) == prefix).then_some(None)
}

/// A configured path with escapes for all that could end a path, a request line or a header.
fn escaped(text: &str) -> String {
    let mut path = String::with_capacity(text.len());
    for decoded in percent::bytes(text) {
        if decoded.is_escaped() || matches!(decoded.byte, b'/' | b';') {
            path.extend(decoded.spelling.iter().copied().map(char::from));
        } else {
            percent::push(&mut path, decoded.byte);
        }
    }
    path
}

#[cfg(test)]
mod tests {
    use super::*;

    fn replace(path: &str, from: &str, to: &str) -> Option<String> {
        apply(&PathChange::Prefix { from: from.into(), to: to.into() }, path)
    }

    #[test]
    fn a_final_slash_comes_from_the_request_and_never_from_the_prefixes() {
        for (from, to) in [("/old", "/new"), ("/old/", "/new"), ("/old", "/new/"), ("/old/", "/new/")] {
            let changed = ["/old/a", "/old/", "/old"].map(|path| replace(path, from, to).unwrap());
            assert_eq!(changed, ["/new/a", "/new/", "/new"], "{from} {to}");
        }
        for to in ["", "/"] {
            assert_eq!(["/old/a", "/old/", "/old"].map(|path| replace(path, "/old", to).unwrap()), ["/a", "/", "/"]);
        }
        assert_eq!(["/a", "/"].map(|path| replace(path, "/", "/new").unwrap()), ["/new/a", "/new/"]);
    }

    #[test]
    fn any_spelling_of_the_prefix_is_replaced_and_the_rest_keeps_its_own() {
        for prefix in ["/a/@b/", "//a//%40b/", "/a%2F@b%2f", "/a;x/;y/@b;z/", "/a\\@b\\"] {
            let changed = replace(&format!("{prefix}c%2Fd//e;f"), "/%61/@b", "/new");
            assert_eq!(changed.as_deref(), Some("/new/c%2Fd//e;f"), "{prefix}");
        }
    }

    #[test]
    fn a_path_that_is_not_under_the_prefix_has_no_replacement() {
        assert_eq!(["/older", "/x/old", "/"].map(|path| replace(path, "/old", "/new")), [None, None, None]);
    }

    #[test]
    fn a_configured_path_stays_a_path() {
        let whole = |path: &str| apply(&PathChange::Whole(path.into()), "/x").unwrap();
        assert_eq!(
            ["", "a", "/a b\r\n?#%", "/a%2fb;c/é"].map(whole),
            ["/", "/a", "/a%20b%0D%0A%3F%23%25", "/a%2fb;c/%C3%A9"]
        );
    }
}
