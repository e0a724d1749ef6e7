//! The cookie that keeps a client with its member. Its value starts with the member's mark, so no machine needs a table.

use loadline_model::StickyCookie;

use super::Context;
use crate::Fields;

/// A mark is written as this many hexadecimal digits.
const DIGITS: usize = 16;
/// This stands between the mark and the value that the member has set.
const SEPARATOR: u8 = b'~';

/// Returns the mark in the request's cookie. A member gets its own cookie back as it set it.
pub(super) fn on_request(cookie: &StickyCookie, fields: &mut Fields<'_>) -> Option<u64> {
    let mut first_mark = None;
    fields.rewrite("cookie", |line| {
        let mut pairs: Vec<Vec<u8>> = line.split(|byte| *byte == b';').map(Vec::from).collect();
        let marks: Vec<u64> = pairs.iter_mut().filter_map(|pair| take_mark(cookie, pair)).collect();
        first_mark = first_mark.or(marks.first().copied());
        (!marks.is_empty()).then(|| pairs.join(&b';'))
    });
    first_mark
}

/// Returns the mark in one `NAME=VALUE` pair, and takes it out if the cookie is a member's.
fn take_mark(cookie: &StickyCookie, pair: &mut Vec<u8>) -> Option<u64> {
    let (StickyCookie::Inserted { name, .. } | StickyCookie::Marked { name }) = cookie;
    let start = value_start(pair, name)?;
    let mark = read_mark(&pair[start..])?;
    if let StickyCookie::Marked { .. } = cookie {
        pair.get(start + DIGITS).filter(|byte| **byte == SEPARATOR)?;
        pair.drain(start..=start + DIGITS);
    }
    Some(mark)
}

/// The mark that a cookie's value starts with.
pub(super) fn read_mark(value: &[u8]) -> Option<u64> {
    u64::from_str_radix(str::from_utf8(value.get(..DIGITS)?).ok()?, 16).ok()
}

/// Has the client remember the member that has answered.
pub(super) fn on_response(cookie: &StickyCookie, fields: &mut Fields<'_>, context: &Context<'_>) {
    let Some(mark) = context.answering_member else { return };
    match cookie {
        // A lifetime counts from the last response, so such a cookie is set each time.
        StickyCookie::Inserted { name, lifetime } if context.requested_member != Some(mark) || lifetime.is_some() => {
            let age = lifetime.map(|lifetime| format!("; Max-Age={}", lifetime.0)).unwrap_or_default();
            fields.append("set-cookie", format!("{name}={mark:016x}; Path=/; HttpOnly{age}").into_bytes());
            // Without this, a shared cache would send all of its clients to this member.
            fields.append("cache-control", &b"private=\"set-cookie\""[..]);
        }
        StickyCookie::Inserted { .. } => {}
        StickyCookie::Marked { name } => fields.rewrite("set-cookie", |line| {
            let (start, value) = line.split_at(value_start(line, name)?);
            // An empty value is how a member deletes its cookie.
            value.first().filter(|byte| **byte != b';')?;
            Some([start, format!("{mark:016x}").as_bytes(), &[SEPARATOR], value].concat())
        }),
    }
}

/// Where the value begins, if `pair` is `NAME=...`.
fn value_start(pair: &[u8], name: &str) -> Option<usize> {
    let value = pair.trim_ascii_start().strip_prefix(name.as_bytes())?.strip_prefix(b"=")?;
    Some(pair.len() - value.len())
}
