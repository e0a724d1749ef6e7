//! Reads a client's request, and writes a request for a member.

use std::borrow::Cow;
use std::mem::MaybeUninit;

use httparse::{Header, Status};
use loadline_http::{Fields, MAX_FIELDS, RequestHead, Version};

#[expect(deprecated, reason = "released names stay exported")]
pub use crate::compat::{Origin, Reading, Request, read};
use crate::{Field, length, write_field};

/// A head is parsed anew with each read. This limit keeps that cheap, and hyper takes a head that is longer.
const MAX_PARTIAL_HEAD: usize = 8 * 1024;

#[derive(Debug)]
#[non_exhaustive]
pub enum Parsed<'a> {
    /// More bytes are needed to tell.
    Partial,
    Whole(WholeRequest<'a>),
    /// The request needs a full parser. It may be malformed, or its body may not be all there yet.
    Unsupported,
}

/// A request of HTTP/1.1 whose head and body have both arrived.
#[derive(Debug)]
#[non_exhaustive]
pub struct WholeRequest<'a> {
    pub head: RequestHead<'a>,
    pub body: &'a [u8],
    /// The client wants no further request on its connection.
    pub is_last: bool,
    /// How many of the client's bytes the request takes.
    pub length: usize,
}

/// Reads the first request in `bytes`. This only finds where the request ends, and doesn't decide whether to accept it.
pub fn parse(bytes: &[u8]) -> Parsed<'_> {
    let mut fields = [MaybeUninit::uninit(); MAX_FIELDS];
    let mut head = httparse::Request::new(&mut []);
    match head.parse_with_uninit_headers(bytes, &mut fields) {
        Ok(Status::Complete(end)) => frame(&head, bytes, end).map_or(Parsed::Unsupported, Parsed::Whole),
        Ok(Status::Partial) if bytes.len() < MAX_PARTIAL_HEAD => Parsed::Partial,
        Ok(Status::Partial) | Err(_) => Parsed::Unsupported,
    }
}

/// Accepts a request only if it has at most one Content-Length, and no connection option but keep-alive or close.
fn frame<'a>(head: &httparse::Request<'_, 'a>, bytes: &'a [u8], end: usize) -> Option<WholeRequest<'a>> {
    let (method, target) = (head.method?, head.path?);
    if head.version != Some(1) || method == "CONNECT" || !target.starts_with('/') || target.contains('#') {
        return None;
    }
    let (mut body_length, mut is_last) = (None, false);
    for Header { name, value } in head.headers.iter() {
        match Field::of(name) {
            Field::ContentLength if body_length.is_none() => body_length = Some(usize::try_from(length(value)?).ok()?),
            Field::Connection if value.eq_ignore_ascii_case(b"keep-alive") => {}
            Field::Connection if value.eq_ignore_ascii_case(b"close") => is_last = true,
            Field::Other => {}
            _ => return None,
        }
    }
    let body = bytes[end..].get(..body_length.unwrap_or(0))?;
    let fields = Fields::borrowing(head.headers.len(), head.headers.iter().map(|field| (field.name, field.value)));
    let head = RequestHead::new(method, target, Version::Http11, fields);
    Some(WholeRequest { head, body, is_last, length: end + body.len() })
}

/// The request as a member of HTTP/1.1 gets it. `head` must state the length of any body, here or to follow.
pub fn write(head: &RequestHead<'_>, body: &[u8]) -> Vec<u8> {
    let fields: usize = head.fields.iter().map(|(name, value)| name.len() + value.len() + ": \r\n".len()).sum();
    let line = head.method.len() + head.target.len() + "  HTTP/1.1\r\n".len();
    let mut out = Vec::with_capacity(line + fields + "\r\n".len() + body.len());
    write_line(&mut out, head.method, &head.target);
    head.fields.iter().for_each(|(name, value)| write_field(&mut out, name, value));
    out.extend_from_slice(b"\r\n");
    out.extend_from_slice(body);
    out
}

pub fn write_line(out: &mut Vec<u8>, method: &str, target: &str) {
    [method, " ", target, " HTTP/1.1\r\n"].into_iter().for_each(|part| out.extend_from_slice(part.as_bytes()));
}

/// Percent-encodes the bytes of a target that hyper would refuse, and that clients send unencoded.
pub fn escape(target: &[u8]) -> Cow<'_, [u8]> {
    let is_text = str::from_utf8(target).is_ok();
    let query = target.iter().position(|byte| *byte == b'?').unwrap_or(target.len());
    let is_refused = |(at, byte): (usize, &u8)| {
        (if at < query { b"<>`" } else { b"<>\"" }).contains(byte) || !(is_text || byte.is_ascii())
    };
    if !target.iter().enumerate().any(is_refused) {
        return target.into();
    }
    let escape = |(at, byte)| if is_refused((at, byte)) { format!("%{byte:02X}").into_bytes() } else { vec![*byte] };
    target.iter().enumerate().flat_map(escape).collect()
}

/// [Escapes](escape) the target of the first request in `bytes`.
pub fn escape_target(bytes: &mut Vec<u8>) {
    let blank = bytes.iter().take_while(|byte| b"\r\n".contains(byte)).count();
    let mut words = bytes[blank..].split(|byte| b" \r\n".contains(byte));
    let (Some(method), Some(target)) = (words.next(), words.next()) else { return };
    let start = blank + method.len() + 1;
    if let (b' ', Cow::Owned(escaped)) = (bytes[start - 1], escape(target)) {
        bytes.splice(start..start + target.len(), escaped);
    }
}
