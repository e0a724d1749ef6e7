//! The request to trace, as a user writes it and as it is once it has been checked.

use std::net::IpAddr;

use hyper::Uri;
use hyper::header::{HeaderName, HeaderValue};
use loadline_http::{MAX_FIELDS, without_port};
use loadline_model::{ObjectRef, Protocol, quoted};
use serde::{Deserialize, Serialize};

/// The body of a POST to the admin port. It has no `Debug`, since its headers may be secrets.
#[derive(Serialize, Deserialize)]
pub struct Query {
    pub url: String,
    pub method: Option<String>,
    /// Each header is written as `NAME: VALUE`.
    #[serde(default)]
    pub headers: Vec<String>,
    pub sni: Option<String>,
    pub balancer: Option<String>,
}

/// No message quotes a header or the URL, since either may hold a secret.
#[derive(Debug, thiserror::Error)]
pub enum BadQuery {
    #[error("the body must be a JSON object with url, and perhaps method, headers, sni and balancer")]
    Json,
    #[error("the URL can't be read; write it as SCHEME://HOST[:PORT][/PATH], with spaces percent-encoded")]
    Url,
    #[error("the scheme is {0}, but must be http, https, tls, tcp or udp")]
    Scheme(String),
    #[error("the URL needs a port from 1 to 65535, as in tcp://192.0.2.1:5432")]
    Port,
    #[error("the URL has a user; give it in an Authorization header instead")]
    User,
    #[error("the method is {0}, but must be one word, such as POST")]
    Method(String),
    #[error("header {0} can't be read; write it as 'NAME: VALUE', on one line")]
    Header(usize),
    #[error("a request has at most {MAX_FIELDS} headers; remove some")]
    TooManyHeaders,
    #[error("a method, a header or a path needs an http or https URL")]
    NotHttp,
    #[error("--sni needs an https or tls URL")]
    NotTls,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scheme {
    Http,
    Https,
    Tls,
    Tcp,
    Udp,
}

pub struct TracedRequest {
    pub(super) scheme: Scheme,
    /// The URL's host, if that is an IP address.
    pub(super) address: Option<IpAddr>,
    pub(super) port: u16,
    /// The server name of the handshake, in lower case.
    pub(super) sni: Option<String>,
    pub(super) method: String,
    /// The path with its query.
    pub(super) target: String,
    /// An HTTP request always has a Host among these.
    pub(super) headers: Vec<(String, String)>,
    pub(super) balancer: Option<ObjectRef>,
}

impl Query {
    pub fn from_json(body: &[u8]) -> Result<Self, BadQuery> {
        serde_json::from_slice(body).map_err(|_| BadQuery::Json)
    }

    pub fn read(&self) -> Result<TracedRequest, BadQuery> {
        let url: Uri = self.url.parse().map_err(|_| BadQuery::Url)?;
        let (scheme, authority) = url.scheme_str().zip(url.authority()).ok_or(BadQuery::Url)?;
        let (scheme, host) = (Scheme::named(scheme)?, authority.host());
        let target = url.query().map_or_else(|| url.path().into(), |query| format!("{}?{query}", url.path()));
        match () {
            () if host.is_empty() => return Err(BadQuery::Url),
            () if authority.as_str().contains('@') => return Err(BadQuery::User),
            () if !scheme.is_http() && (self.method.is_some() || !self.headers.is_empty() || target.len() > 1) => {
                return Err(BadQuery::NotHttp);
            }
            () if !scheme.has_tls() && self.sni.is_some() => return Err(BadQuery::NotTls),
            () => {}
        }
        let address = host.trim_matches(['[', ']']).parse().ok();
        // A client sends no server name for an address, whatever its Host says.
        let sni = self.sni.as_deref().or(Some(host).filter(|_| address.is_none() && scheme.has_tls()));
        Ok(TracedRequest {
            port: port(&authority.as_str()[host.len()..], scheme)?,
            sni: sni.filter(|name| !name.is_empty()).map(normal_name),
            method: method(self.method.as_deref().unwrap_or("GET"))?,
            headers: if scheme.is_http() { headers(&self.headers, authority.as_str())? } else { Vec::new() },
            balancer: self.balancer.as_deref().map(balancer),
            scheme,
            address,
            target,
        })
    }
}

/// `text` is what follows the URL's host.
fn port(text: &str, scheme: Scheme) -> Result<u16, BadQuery> {
    match (text.strip_prefix(':'), scheme) {
        (Some(port), _) => port.parse().ok().filter(|port| *port > 0).ok_or(BadQuery::Port),
        (None, Scheme::Http) => Ok(80),
        (None, Scheme::Https | Scheme::Tls) => Ok(443),
        (None, Scheme::Tcp | Scheme::Udp) => Err(BadQuery::Port),
    }
}

fn method(text: &str) -> Result<String, BadQuery> {
    text.parse::<hyper::Method>().map(|_| text.into()).map_err(|_| BadQuery::Method(quoted(text)))
}

fn headers(lines: &[String], authority: &str) -> Result<Vec<(String, String)>, BadQuery> {
    let header = |line: &str| {
        let (name, value) = line.split_once(':')?;
        let (name, value) = (name.parse::<HeaderName>().ok()?, value.trim_matches([' ', '\t']));
        HeaderValue::from_bytes(value.as_bytes()).is_ok().then(|| (name.to_string(), value.to_owned()))
    };
    let numbered = lines.iter().zip(1..).map(|(line, number)| header(line).ok_or(BadQuery::Header(number)));
    let mut headers: Vec<(String, String)> = numbered.collect::<Result<_, _>>()?;
    if headers.iter().all(|(name, _)| name != "host") {
        headers.insert(0, ("host".into(), authority.into()));
    }
    if headers.len() > MAX_FIELDS { Err(BadQuery::TooManyHeaders) } else { Ok(headers) }
}

fn balancer(name: &str) -> ObjectRef {
    let (namespace, name) = name.split_once('/').unwrap_or(("default", name));
    ObjectRef::new(namespace, name)
}

fn normal_name(name: &str) -> String {
    name.strip_suffix('.').unwrap_or(name).to_ascii_lowercase()
}

impl Scheme {
    fn named(name: &str) -> Result<Self, BadQuery> {
        match name.to_ascii_lowercase().as_str() {
            "http" => Ok(Self::Http),
            "https" => Ok(Self::Https),
            "tls" => Ok(Self::Tls),
            "tcp" => Ok(Self::Tcp),
            "udp" => Ok(Self::Udp),
            _ => Err(BadQuery::Scheme(quoted(name))),
        }
    }

    pub fn is_http(self) -> bool {
        matches!(self, Self::Http | Self::Https)
    }

    pub fn has_tls(self) -> bool {
        matches!(self, Self::Https | Self::Tls)
    }

    pub fn protocol(self) -> Protocol {
        if self == Self::Udp { Protocol::Udp } else { Protocol::Tcp }
    }
}

impl TracedRequest {
    /// The name that the client asks for: its Host, or else its server name.
    pub(super) fn host_name(&self) -> Option<String> {
        let host = self.headers.iter().find(|(name, _)| name == "host");
        host.map(|(_, host)| normal_name(without_port(host))).or_else(|| self.sni.clone())
    }
}
