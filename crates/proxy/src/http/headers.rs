//! What changes in a message's head on its way through (RFC 9110, section 7.6).

use hyper::header::{self, Entry, HeaderMap, HeaderName, HeaderValue};
use hyper::http::request::Parts;
use hyper::http::uri::{Authority, PathAndQuery};
use hyper::{Method, Request, Uri, Version};

use super::refusal::Refusal;

const FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");
const CHUNKED: HeaderValue = HeaderValue::from_static("chunked");

/// Refuses a head that two parsers could read differently, and leaves its host in the Host header.
pub(super) fn check(head: &mut Parts, has_two_lengths: bool) -> Result<(), Refusal> {
    if head.method == Method::CONNECT {
        return Err(Refusal::Connect);
    }
    let mut encodings = head.headers.get_all(header::TRANSFER_ENCODING).iter();
    match (encodings.next(), encodings.next()) {
        (None, _) => {}
        (Some(_), _) if has_two_lengths => {
            return Err(Refusal::Malformed("it has both Content-Length and Transfer-Encoding"));
        }
        (Some(only), None) if only.as_bytes().eq_ignore_ascii_case(b"chunked") => {}
        _ => return Err(Refusal::Malformed("the only Transfer-Encoding is chunked")),
    }
    let mut hosts = head.headers.get_all(header::HOST).iter();
    // The target's own host wins, so that rules and member see the same one.
    let host = match (head.uri.authority(), hosts.next(), hosts.next()) {
        (_, _, Some(_)) => return Err(Refusal::Malformed("it has two Host headers")),
        (Some(authority), ..) => HeaderValue::from_str(authority.as_str()).ok().and_then(|host| {
            head.headers.insert(header::HOST, host);
            head.headers.get(header::HOST)
        }),
        (None, None, _) if head.version == Version::HTTP_10 => return Ok(()),
        (None, host, _) => host,
    };
    let is_valid = |host: &HeaderValue| {
        host.as_bytes().iter().all(|byte| byte.is_ascii_alphanumeric() || b"-._:[]".contains(byte))
    };
    if host.is_some_and(is_valid) { Ok(()) } else { Err(Refusal::Malformed("its Host is missing or malformed")) }
}

pub(super) fn host(headers: &HeaderMap) -> Option<&str> {
    headers.get(header::HOST)?.to_str().ok()
}

/// Removes what concerns only the connection that the message came on. Returns the protocols of `Upgrade`, if
/// `Connection` asks for one.
pub(super) fn strip_hop_by_hop(headers: &mut HeaderMap) -> Option<HeaderValue> {
    let is_hop_by_hop = |name: &&HeaderName| {
        matches!(
            name.as_str(),
            "connection" | "keep-alive" | "proxy-connection" | "transfer-encoding" | "upgrade" | "te"
        )
    };
    // Most messages have none, or only `Connection: keep-alive`.
    headers.keys().find(is_hop_by_hop)?;
    let options =
        headers.get_all(header::CONNECTION).iter().flat_map(|value| value.as_bytes().split(|byte| *byte == b','));
    let named = options.map(<[u8]>::trim_ascii).filter(|option| !option.eq_ignore_ascii_case(b"keep-alive"));
    let named: Vec<HeaderName> = named.filter_map(|option| HeaderName::from_bytes(option).ok()).collect();
    let upgrade = named.contains(&header::UPGRADE).then(|| headers.get(header::UPGRADE).cloned()).flatten();
    // A client must not be able to strip the host that it was routed by.
    named.iter().filter(|name| **name != header::HOST).for_each(|name| drop(headers.remove(name)));
    while let Some(name) = headers.keys().find(is_hop_by_hop).cloned() {
        headers.remove(name);
    }
    upgrade
}

pub(super) fn restore_upgrade(headers: &mut HeaderMap, protocols: HeaderValue) {
    headers.insert(header::CONNECTION, HeaderValue::from_static("upgrade"));
    headers.insert(header::UPGRADE, protocols);
}

/// Makes a client's request fit to send on, and returns whether it asks to switch protocols.
pub(super) fn prepare(head: &mut Parts, client: &HeaderValue, is_secure: bool) -> bool {
    let headers = &mut head.headers;
    let mut accepted =
        headers.get_all(header::TE).iter().flat_map(|value| value.as_bytes().split(|byte| *byte == b','));
    let takes_trailers = accepted.any(|coding| coding.trim_ascii().eq_ignore_ascii_case(b"trailers"));
    // A switch to h2c would open a tunnel past every rule.
    let is_safe =
        |protocols: &HeaderValue| !protocols.as_bytes().windows(2).any(|pair| pair.eq_ignore_ascii_case(b"h2"));
    let upgrade = strip_hop_by_hop(headers).filter(|protocols| head.version == Version::HTTP_11 && is_safe(protocols));
    let is_upgrade = upgrade.map(|protocols| restore_upgrade(headers, protocols)).is_some();
    if takes_trailers {
        headers.insert(header::TE, HeaderValue::from_static("trailers"));
    }
    // hyper answers it, as soon as the body is first asked for.
    headers.remove(header::EXPECT);
    if head.version == Version::HTTP_2 {
        join(headers, header::COOKIE, b"; ");
    }
    if headers.append(FORWARDED_FOR, client.clone()) {
        join(headers, FORWARDED_FOR, b", ");
    }
    headers.insert(FORWARDED_PROTO, HeaderValue::from_static(if is_secure { "https" } else { "http" }));
    is_upgrade
}

fn join(headers: &mut HeaderMap, name: HeaderName, separator: &[u8]) {
    if let Entry::Occupied(mut entry) = headers.entry(name)
        && let Ok(joined) =
            HeaderValue::from_bytes(&entry.iter().map(HeaderValue::as_bytes).collect::<Vec<_>>().join(separator))
    {
        entry.insert(joined);
    }
}

/// Puts the target and the host where this member's protocol has them. `own` stands in for a missing host.
pub(super) fn address(
    head: &mut Parts,
    http2_scheme: Option<&'static str>,
    own: impl ToString,
    has_body: bool,
) -> Result<(), Refusal> {
    let unusable = Refusal::Malformed("its target or Host is malformed");
    let target = head.uri.path_and_query().cloned().unwrap_or(PathAndQuery::from_static("/"));
    if head.headers.get(header::HOST).is_none_or(HeaderValue::is_empty) {
        head.headers.insert(header::HOST, HeaderValue::try_from(own.to_string()).map_err(|_| unusable)?);
    }
    if let Some(scheme) = http2_scheme {
        let host = head
            .headers
            .remove(header::HOST)
            .and_then(|host| Authority::try_from(host.as_bytes()).ok())
            .ok_or(unusable)?;
        head.uri =
            Uri::builder().scheme(scheme).authority(host).path_and_query(target).build().map_err(|_| unusable)?;
        head.version = Version::HTTP_2;
    } else {
        // Without this, hyper would take a GET to have no body.
        if has_body && !head.headers.contains_key(header::CONTENT_LENGTH) {
            head.headers.insert(header::TRANSFER_ENCODING, CHUNKED);
        }
        (head.uri, head.version) = (target.into(), Version::HTTP_11);
    }
    Ok(())
}

/// Undoes [`address`], since the next member may speak the other protocol.
pub(super) fn take_back<B>(mut request: Request<B>) -> Request<B> {
    let host = request.uri().authority().and_then(|host| HeaderValue::from_str(host.as_str()).ok());
    request.headers_mut().extend(host.map(|host| (header::HOST, host)));
    request.headers_mut().remove(header::TRANSFER_ENCODING);
    request
}
