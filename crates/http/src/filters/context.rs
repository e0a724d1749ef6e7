//! What filters know of a client and of its request.

use std::borrow::Cow;
use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroU16;

use crate::{RequestHead, is_host};

/// What filters know of a client's connection.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ClientInfo {
    /// The client's IP address as text, which is made once for all of its requests.
    pub address: Box<str>,
    /// The address and port that the client has connected to.
    pub listener: SocketAddr,
    pub has_tls: bool,
    /// The certificate that the client has shown.
    pub certificate: Option<Box<ShownCertificate>>,
}

#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ShownCertificate {
    /// The fewest intermediate CAs by which the host's CAs vouch for it. `None` if they don't.
    pub depth: Option<u8>,
    /// The subject and the issuer are in the form of RFC 2253.
    pub subject: String,
    pub issuer: String,
    pub pem: String,
}

impl ClientInfo {
    pub fn new(address: impl Into<Box<str>>, listener: SocketAddr, has_tls: bool) -> Self {
        Self { address: address.into(), listener, has_tls, certificate: None }
    }
}

/// What filters know of one request, besides its head. A member is named by its mark, a hash of its address.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Context<'a> {
    pub client: &'a ClientInfo,
    /// A filter sets this to ask for a member. The request goes to another if that one can't take it.
    pub requested_member: Option<u64>,
    /// The member whose response this is. `None` for one of Loadline's own.
    pub answering_member: Option<u64>,
    /// A filter sets this to have the member chosen by a consistent hash.
    pub hash: Option<u64>,
    /// The Origin that the client has sent, once a filter has had reason to note it.
    pub(super) origin: Option<&'a [u8]>,
    pub(super) trust: Trust,
    /// The client's address and the port that it has connected to, as a trusted proxy has stated them.
    pub(super) stated_ip: Option<IpAddr>,
    pub(super) stated_port: Option<NonZeroU16>,
    /// The client's scheme is HTTPS, which may end at a trusted proxy.
    pub(super) is_https: bool,
    pub(super) is_subrequest: bool,
    /// The request has come as far as a `FixedCors` filter.
    pub(super) has_reached_cors: bool,
}

/// Which of the peer's X-Forwarded headers are believed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Trust {
    Nothing,
    Address,
    Everything,
}

impl<'a> Context<'a> {
    pub fn new(client: &'a ClientInfo) -> Self {
        Self {
            client,
            requested_member: None,
            answering_member: None,
            hash: None,
            origin: None,
            trust: Trust::Nothing,
            stated_ip: None,
            stated_port: None,
            is_https: client.has_tls,
            is_subrequest: false,
            has_reached_cors: false,
        }
    }

    /// The client's address, as trusted proxies have stated it.
    pub fn client_ip(&self) -> Option<IpAddr> {
        self.stated_ip.or_else(|| self.peer_ip())
    }

    /// A context for a request that Loadline makes for the same client, as if over TLS with no certificate.
    pub fn for_subrequest(&self) -> Self {
        let (stated_ip, stated_port) = (self.stated_ip, NonZeroU16::new(443));
        Self { stated_ip, stated_port, is_https: true, is_subrequest: true, ..Self::new(self.client) }
    }

    pub(super) fn peer_ip(&self) -> Option<IpAddr> {
        self.client.address.parse().ok().map(|ip: IpAddr| ip.to_canonical())
    }

    /// [`client_ip`](Self::client_ip) as text.
    pub(super) fn address(&self) -> Cow<'a, [u8]> {
        self.stated_ip.map_or(self.client.address.as_bytes().into(), |ip| ip.to_string().into_bytes().into())
    }

    pub(super) fn scheme(&self) -> &'static str {
        if self.is_https { "https" } else { "http" }
    }

    /// The port that a trusted proxy has stated, or else the listener's.
    pub(super) fn port(&self) -> u16 {
        self.stated_port.map_or(self.client.listener.port(), NonZeroU16::get)
    }

    /// Like [`port`](Self::port), but `None` if that is the port of another scheme than the client's.
    pub(super) fn port_of_client(&self) -> Option<u16> {
        (self.stated_port.is_some() || self.is_https == self.client.has_tls).then(|| self.port())
    }

    /// The host that a trusted proxy has stated.
    pub(super) fn stated_host<'h>(&self, head: &'h RequestHead<'_>) -> Option<&'h str> {
        let hosts = (self.trust == Trust::Everything).then(|| head.received_fields().items("x-forwarded-host"));
        str::from_utf8(hosts?.next().filter(|host| !host.is_empty() && is_host(host))?).ok()
    }

    /// The host that the client has asked for, with its port if it gave one, or else the listener's address.
    pub(super) fn authority<'h>(&self, head: &'h RequestHead<'_>) -> Cow<'h, str> {
        let host = self.stated_host(head).or_else(|| head.received_host());
        host.map_or_else(|| self.client.listener.to_string().into(), Cow::Borrowed)
    }

    /// The client's scheme and authority, as the start of a URL.
    pub(super) fn base_url(&self, head: &RequestHead<'_>) -> String {
        format!("{}://{}", self.scheme(), self.authority(head))
    }

    pub(super) fn note_origin(&mut self, head: &RequestHead<'a>) {
        self.origin = self.origin.or_else(|| head.fields.first_as_received("origin"));
    }
}
