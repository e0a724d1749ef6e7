//! A request's head, and the checks that every request must pass.

use std::borrow::Cow;
use std::sync::OnceLock;

use crate::received::Received;
use crate::{Fields, MAX_FIELDS};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Version {
    Http10,
    Http11,
    Http2,
}

impl Version {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Http10 => "HTTP/1.0",
            Self::Http11 => "HTTP/1.1",
            Self::Http2 => "HTTP/2.0",
        }
    }
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RequestHead<'a> {
    pub method: &'a str,
    /// The path with its query, or `*`.
    pub target: Cow<'a, str>,
    pub version: Version,
    /// The host of an absolute target, or HTTP/2's `:authority`. [`check`](Self::check) copies it to the Host field.
    pub authority: Option<&'a str>,
    pub fields: Fields<'a>,
    /// The parser has seen a `Content-Length` beside a `Transfer-Encoding`, and may have dropped the first.
    pub has_two_lengths: bool,
    /// What the client has sent. Only the filters that change something that a later filter reads make this copy.
    pub(crate) received: Option<Box<Received<'a>>>,
    /// The ID of a request that came with none. It is drawn when it is first asked for.
    pub(crate) drawn_id: OnceLock<Box<u128>>,
}

/// Why a request is refused before it is routed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum BadRequest {
    Connect,
    TooManyFields,
    TwoLengths,
    UnknownCoding,
    TwoHosts,
    BadHost,
}

impl BadRequest {
    pub fn status(self) -> u16 {
        match self {
            Self::Connect => 501,
            Self::TooManyFields => 431,
            Self::TwoLengths | Self::UnknownCoding | Self::TwoHosts | Self::BadHost => 400,
        }
    }

    /// What the client is told.
    pub fn details(self) -> &'static str {
        match self {
            Self::Connect => "CONNECT is not served",
            Self::TooManyFields => "it has more than 100 fields",
            Self::TwoLengths => "it has both Content-Length and Transfer-Encoding",
            Self::UnknownCoding => "the only Transfer-Encoding is chunked",
            Self::TwoHosts => "it has two Host headers",
            Self::BadHost => "its Host is missing or malformed",
        }
    }
}

/// What a request asks of the connections that it travels on.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct ConnectionOptions {
    /// The client asks to switch protocols, as for a WebSocket.
    pub is_upgrade: bool,
    /// The client waits for `100 Continue` before it sends the body.
    pub expects_continue: bool,
    /// The request has an `Authorization` that holds for the whole connection.
    pub is_login: bool,
}

impl<'a> RequestHead<'a> {
    pub fn new(method: &'a str, target: impl Into<Cow<'a, str>>, version: Version, fields: Fields<'a>) -> Self {
        let (target, drawn_id) = (target.into(), OnceLock::new());
        Self { method, target, version, authority: None, fields, has_two_lengths: false, received: None, drawn_id }
    }

    /// The target without its query.
    pub fn path(&self) -> &str {
        self.target.split_once('?').map_or(&self.target, |(path, _)| path)
    }

    /// The query with its `?`, or else nothing.
    pub(crate) fn query(&self) -> &str {
        &self.target[self.path().len()..]
    }

    /// Replaces the path, and keeps the query.
    pub(crate) fn set_path(&mut self, path: String) {
        self.target = (path + self.query()).into();
    }

    /// The Host field, which may have a port. Call [`check`](Self::check) first.
    pub fn host(&self) -> Option<&str> {
        str::from_utf8(self.fields.first("host")?).ok()
    }

    /// Whether the method allows a request to be sent twice (RFC 9110, section 9.2.2).
    pub fn is_idempotent(&self) -> bool {
        matches!(self.method, "GET" | "HEAD" | "OPTIONS" | "TRACE" | "QUERY" | "PUT" | "DELETE")
    }

    /// Refuses a head that two parsers could read differently, and leaves its one host in the Host field.
    pub fn check(&mut self) -> Result<(), BadRequest> {
        if self.method == "CONNECT" {
            return Err(BadRequest::Connect);
        }
        if self.version == Version::Http2 {
            // A browser sends each cookie as a field of its own.
            self.fields.join("cookie", b"; ");
            if self.fields.iter().len() > MAX_FIELDS {
                return Err(BadRequest::TooManyFields);
            }
        }
        if self.has_two_lengths && self.fields.first("transfer-encoding").is_some() {
            return Err(BadRequest::TwoLengths);
        }
        if self.fields.has_other_coding() {
            return Err(BadRequest::UnknownCoding);
        }
        self.check_host()
    }

    fn check_host(&mut self) -> Result<(), BadRequest> {
        let (first, second) = {
            let mut hosts = self.fields.all("host");
            (hosts.next(), hosts.next())
        };
        match (self.authority, first, second) {
            (_, _, Some(_)) => Err(BadRequest::TwoHosts),
            // The target's own host wins, so that routes and members see the same one.
            (Some(authority), ..) if is_host(authority.as_bytes()) => {
                self.fields.set("host", authority.as_bytes());
                Ok(())
            }
            (None, None, _) if self.version == Version::Http10 => Ok(()),
            (None, Some(host), _) if is_host(host) => Ok(()),
            _ => Err(BadRequest::BadHost),
        }
    }

    /// Takes out the fields that concern only the client's connection, and returns what they ask for. An upgrade and
    /// `TE: trailers` are asked of the member in turn.
    pub fn take_connection_options(&mut self) -> ConnectionOptions {
        let fields = &mut self.fields;
        let takes_trailers = fields.items("te").any(|coding| coding.eq_ignore_ascii_case(b"trailers"));
        let expects_continue = fields.first("expect").map(|value| value.eq_ignore_ascii_case(b"100-continue"));
        let is_login = fields.all("authorization").any(is_login);
        // A switch to h2c would open a tunnel past every route.
        let is_safe = |protocols: &Vec<u8>| !protocols.windows(2).any(|pair| pair.eq_ignore_ascii_case(b"h2"));
        let upgrade =
            fields.remove_hop_by_hop().filter(|protocols| self.version == Version::Http11 && is_safe(protocols));
        let is_upgrade = upgrade.map(|protocols| fields.add_upgrade(protocols)).is_some();
        if takes_trailers {
            fields.append("te", &b"trailers"[..]);
        }
        // Loadline answers an expectation itself.
        if expects_continue.is_some() {
            fields.remove("expect");
        }
        ConnectionOptions { is_upgrade, expects_continue: expects_continue == Some(true), is_login }
    }
}

/// Whether `text` has only the characters that a name, an address and a port are made of.
pub fn is_host(text: &[u8]) -> bool {
    // In a name, a member might decode a percent sign, and so see another host than the routes did.
    let is_in_zone = |byte: &u8| *byte == b'%' && text.starts_with(b"[");
    text.iter().all(|byte| byte.is_ascii_alphanumeric() || b"-._~+:[]".contains(byte) || is_in_zone(byte))
}

/// Whether a server may take this `Authorization` to hold for every later request on its connection (RFC 4559).
pub fn is_login(value: &[u8]) -> bool {
    let scheme = value.split(u8::is_ascii_whitespace).next().unwrap_or_default();
    scheme.eq_ignore_ascii_case(b"ntlm") || scheme.eq_ignore_ascii_case(b"negotiate")
}
