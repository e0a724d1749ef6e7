//! Connects to a member in plain text or over TLS, for both requests and probes.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::{Arc, LazyLock};
use std::task::{Context, Poll};

use loadline_model::{MemberTls, MemberTlsDetails, Transport};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::ClientConfig;
use tokio_rustls::rustls::pki_types::ServerName;

/// A [`Transport`] that is ready for use. Two are equal if their connections can stand in for each other.
#[derive(Debug)]
pub struct Connector {
    transport: Transport,
    details: Option<Box<MemberTlsDetails>>,
    pub http2: bool,
    /// A hash of the transport and the details, which is cheap to key a pool by.
    pub id: u64,
    tls: Option<Result<loadline_tls::Client, TlsSetupError>>,
}

/// Why a group's TLS client could not be built. Every connection to the group's members then fails with this error.
#[derive(Clone, Debug, thiserror::Error)]
enum TlsSetupError {
    #[error("{0}")]
    Config(tokio_rustls::rustls::Error),
}

impl Connector {
    pub(crate) fn new(transport: &Transport, details: Option<&MemberTlsDetails>) -> Self {
        Self {
            transport: transport.clone(),
            details: details.cloned().map(Box::new),
            http2: transport.http2,
            id: id_of(transport, details),
            tls: transport.tls.as_ref().map(|tls| tls_client(tls, details)),
        }
    }

    pub(crate) fn unverified_tls() -> Arc<Self> {
        static SHARED: LazyLock<Arc<Connector>> = LazyLock::new(|| {
            Arc::new(Connector::new(&Transport { http2: false, tls: Some(MemberTls { ca: None, name: None }) }, None))
        });
        Arc::clone(&SHARED)
    }

    pub fn has_tls(&self) -> bool {
        self.tls.is_some()
    }

    pub(crate) fn is_for(&self, transport: &Transport, details: Option<&MemberTlsDetails>) -> bool {
        self.transport == *transport && self.details.as_deref() == details
    }

    pub fn scheme(&self) -> &'static str {
        if self.tls.is_some() { "https" } else { "http" }
    }

    /// Makes the TLS handshake, if there is one to make.
    pub async fn secure(&self, stream: TcpStream, member: SocketAddr, http2: bool) -> io::Result<MemberStream> {
        self.handshake(stream, |client| client.for_member(member.ip(), http2)).await
    }

    /// Like [`secure`](Self::secure), for bytes of an unknown protocol. The handshake offers none.
    pub async fn secure_unknown_protocol(&self, stream: TcpStream, member: SocketAddr) -> io::Result<MemberStream> {
        self.handshake(stream, |client| client.for_unknown_protocol(member.ip())).await
    }

    async fn handshake(
        &self,
        stream: TcpStream,
        settings: impl FnOnce(&loadline_tls::Client) -> (Arc<ClientConfig>, ServerName<'static>),
    ) -> io::Result<MemberStream> {
        let Some(client) = &self.tls else { return Ok(MemberStream::Plain(stream)) };
        let (config, name) = settings(client.as_ref().map_err(|error| io::Error::other(error.clone()))?);
        Ok(MemberStream::Tls(Box::new(TlsConnector::from(config).connect(name, stream).await?)))
    }
}

fn id_of(transport: &Transport, details: Option<&MemberTlsDetails>) -> u64 {
    let mut hasher = DefaultHasher::new();
    transport.hash(&mut hasher);
    if let Some(details) = details {
        let chain = details.client_certificate.as_ref().map(|certificate| &certificate.chain);
        (&details.alt_names, details.trusts_system, details.omits_sni, chain).hash(&mut hasher);
    }
    hasher.finish()
}

fn tls_client(tls: &MemberTls, details: Option<&MemberTlsDetails>) -> Result<loadline_tls::Client, TlsSetupError> {
    let client = match details {
        None => loadline_tls::Client::new(tls),
        // The machine's CAs are read only here, so no status can say that they are missing.
        Some(details) => loadline_tls::Client::with_details(tls, details)
            .inspect_err(|error| tracing::error!(name = tls.name, "cannot set up TLS to members: {error}")),
    };
    client.map_err(TlsSetupError::Config)
}

impl Default for Connector {
    fn default() -> Self {
        Self::new(&Transport::default(), None)
    }
}

impl PartialEq for Connector {
    fn eq(&self, other: &Self) -> bool {
        self.is_for(&other.transport, other.details.as_deref())
    }
}

impl Eq for Connector {}

impl Hash for Connector {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.id.hash(state);
    }
}

#[derive(Debug)]
pub enum MemberStream {
    Plain(TcpStream),
    Tls(Box<TlsStream<TcpStream>>),
}

macro_rules! on_either {
    ($self:ident.$method:ident($($argument:expr),*)) => {
        match $self.get_mut() {
            MemberStream::Plain(stream) => Pin::new(stream).$method($($argument),*),
            MemberStream::Tls(stream) => Pin::new(stream).$method($($argument),*),
        }
    };
}

impl AsyncRead for MemberStream {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        // Many servers close without close_notify. HTTP's framing detects a truncated body where it can.
        let is_plain_close = |error: &io::Error| error.kind() == io::ErrorKind::UnexpectedEof;
        on_either!(self.poll_read(cx, buffer))
            .map(|read| read.or_else(|error| if is_plain_close(&error) { Ok(()) } else { Err(error) }))
    }
}

/// Treats a write to a closed connection as a success. A member may answer an upload early and close, and a failed
/// write would make hyper give up before it reads that answer. The next read reports the close instead.
fn or_if_closed<T>(result: io::Result<T>, pretence: T) -> io::Result<T> {
    match result {
        Err(error) if matches!(error.kind(), io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset) => {
            Ok(pretence)
        }
        result => result,
    }
}

impl AsyncWrite for MemberStream {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        on_either!(self.poll_write(cx, bytes)).map(|written| or_if_closed(written, bytes.len()))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let length = slices.iter().map(|slice| slice.len()).sum();
        on_either!(self.poll_write_vectored(cx, slices)).map(|written| or_if_closed(written, length))
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        on_either!(self.poll_flush(cx)).map(|flushed| or_if_closed(flushed, ()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        on_either!(self.poll_shutdown(cx))
    }
}

#[cfg(test)]
mod tests {
    use loadline_model::AltName;

    use super::*;

    #[test]
    fn connectors_with_other_details_share_no_connection_and_no_probe() {
        let transport = Transport { http2: false, tls: Some(MemberTls { ca: None, name: Some("a.test".into()) }) };
        let mut details = [(); 6].map(|()| MemberTlsDetails::default());
        details[0].alt_names.push(AltName::Dns("a.test".into()));
        details[1].alt_names.push(AltName::Uri("a.test".into()));
        details[2].trusts_system = true;
        details[3].omits_sni = true;
        for details in &mut details[4..] {
            let (chain, key) = loadline_tls::self_signed("client").unwrap();
            details.client_certificate = Some(Arc::new(loadline_tls::read_certificate(&chain, &key).unwrap()));
        }
        let all: Vec<_> = details.iter().map(Some).chain([None]).collect();
        for (one, other) in all.iter().flat_map(|one| all.iter().map(move |other| (*one, *other))) {
            let (first, second) = (Connector::new(&transport, one), Connector::new(&transport, other));
            assert_eq!((first.id == second.id, first == second), (one == other, one == other));
        }
    }
}
