//! What routes are matched against, as the client has sent it and in its normal form.

use std::borrow::Cow;

use loadline_model::Semantics;

use crate::{RequestHead, nginx_path, path};

/// What routes can match on. A part that the listener can't see is `None`, and no condition on it holds.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct MatchInput<'a> {
    /// The server name of the client's TLS handshake.
    pub sni: Option<&'a str>,
    /// The request's Host, which may have a port.
    pub host: Option<&'a str>,
    pub path: Option<&'a str>,
    /// The method, the headers and the query are read from here, and only if a route asks for them.
    head: Option<&'a RequestHead<'a>>,
}

impl<'a> MatchInput<'a> {
    pub fn connection(sni: Option<&'a str>) -> Self {
        Self { sni, ..Self::default() }
    }

    /// A request whose method, headers and query are unknown.
    pub fn request(sni: Option<&'a str>, host: Option<&'a str>, path: &'a str) -> Self {
        Self { sni, host, path: Some(path), head: None }
    }

    /// A whole request. Call [`RequestHead::check`] first, which settles its host.
    pub fn of(sni: Option<&'a str>, head: &'a RequestHead<'_>) -> Self {
        Self { sni, host: head.host(), path: Some(head.path()), head: Some(head) }
    }
}

/// A [`MatchInput`] in the form that routes have their conditions in.
pub(super) struct NormalInput<'a> {
    pub sni: Option<Cow<'a, str>>,
    pub host: Option<Cow<'a, str>>,
    /// This is `None` until [`read_path`](Self::read_path) is called.
    pub path: Option<Cow<'a, str>>,
    pub path_as_sent: Option<&'a str>,
    pub semantics: Semantics,
    head: Option<&'a RequestHead<'a>>,
}

impl<'a> NormalInput<'a> {
    pub fn without_path(MatchInput { sni, host, path, head }: MatchInput<'a>, semantics: Semantics) -> Self {
        Self { sni: sni.map(normal_name), host: host.map(normal_name), path: None, path_as_sent: path, semantics, head }
    }

    pub fn read_path(&mut self) {
        self.path = match self.semantics {
            Semantics::Nginx => self.path_as_sent.map(nginx_path::normal),
            _ => self.path_as_sent.map(path::normal),
        };
    }

    /// The name that chooses the virtual host.
    pub fn name(&self) -> Option<&str> {
        self.host.as_deref().or(self.sni.as_deref())
    }

    pub fn method(&self) -> Option<&'a str> {
        self.head.map(|head| head.method)
    }

    /// The values of a repeated header count as one list.
    pub fn header(&self, name: &str) -> Option<Cow<'a, [u8]>> {
        self.head?.fields.combined(name)
    }

    pub fn cookie(&self, name: &str) -> Option<&'a [u8]> {
        self.head?.fields.cookie(name)
    }

    /// The first value of a query parameter, still with its escapes.
    pub fn parameter(&self, name: &str) -> Option<&'a str> {
        let mut pairs = self.head?.query().strip_prefix('?')?.split('&');
        pairs.find_map(|pair| {
            let (other, value) = pair.split_once('=').unwrap_or((pair, ""));
            crate::percent::bytes(other).map(|decoded| decoded.byte).eq(name.bytes()).then_some(value)
        })
    }
}

/// A name as routes have it: in lower case, with no port and no final dot.
pub(super) fn normal_name(name: &str) -> Cow<'_, str> {
    let name = without_port(name);
    let name = name.strip_suffix('.').unwrap_or(name);
    if name.bytes().any(|byte| byte.is_ascii_uppercase()) { name.to_ascii_lowercase().into() } else { name.into() }
}

pub fn without_port(host: &str) -> &str {
    host.rsplit_once(':').filter(|(_, port)| !port.contains(']')).map_or(host, |(name, _)| name)
}
