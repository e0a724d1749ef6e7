//! Compares a request's Origin with the allowed ones.

use crate::filters::redirect::usual_port;
use crate::{is_host, without_port};

struct Origin<'a> {
    scheme: &'a str,
    host: &'a str,
    port: u16,
}

impl<'a> Origin<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        let (scheme, authority) = text.split_once("://")?;
        let host = without_port(authority);
        let port = match authority[host.len()..].strip_prefix(':') {
            Some(digits) => digits.parse().ok()?,
            None => usual_port(scheme)?,
        };
        Some(Self { scheme, host, port })
    }

    /// A `*` at the start of this origin's host stands for one or more labels.
    fn covers(&self, other: &Origin<'_>) -> bool {
        let has_host = match self.host.strip_prefix('*') {
            Some(end) => {
                let start = other.host.len().checked_sub(end.len()).filter(|start| *start > 0);
                start.and_then(|start| other.host.get(start..)).is_some_and(|tail| tail.eq_ignore_ascii_case(end))
            }
            None => self.host.eq_ignore_ascii_case(other.host),
        };
        has_host && self.port == other.port && self.scheme.eq_ignore_ascii_case(other.scheme)
    }
}

pub(super) fn is_allowed(allowed: &[String], origin: &[u8]) -> bool {
    let origin = str::from_utf8(origin).ok().and_then(Origin::parse).filter(|origin| is_host(origin.host.as_bytes()));
    let covers = |pattern: &str| Some(Origin::parse(pattern)?.covers(origin.as_ref()?));
    allowed.iter().any(|pattern| pattern == "*" || covers(pattern) == Some(true))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_scheme_the_host_and_the_port_must_all_match() {
        for (pattern, allowed, refused) in [
            (
                "https://a.test",
                &["https://a.test", "https://A.test:443"][..],
                &["http://a.test", "http://a.test:443", "https://a.test:8443", "https://a.test.b", "null"][..],
            ),
            ("http://a.test:80", &["http://a.test"], &["http://a.test:8080", "http://a.test:x"]),
            (
                "https://*.a.test",
                &["https://x.a.test", "https://y.x.a.test"],
                &["https://a.test", "https://xa.test", "https://.a.test", "https://b.test/.a.test"],
            ),
            ("http://*:8080", &["http://a.test:8080", "http://[::1]:8080"], &["http://a.test", "https://a.test:8080"]),
            ("*", &["https://a.test:1", "null"], &[]),
        ] {
            for origin in allowed.iter().chain(refused) {
                let is_expected = allowed.contains(origin);
                assert_eq!(is_allowed(&[pattern.into()], origin.as_bytes()), is_expected, "{pattern} {origin}");
            }
        }
    }
}
