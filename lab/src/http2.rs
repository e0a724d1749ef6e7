//! A blocking client of HTTP/2. It has one connection, and never opens another.

use std::io;
use std::net::SocketAddr;

use http_body_util::{BodyExt, Empty};
use hyper::body::Bytes;
use hyper::client::conn::http2::{SendRequest, handshake};
use hyper::{HeaderMap, Request};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::runtime::{Builder, Runtime};

use crate::client::{PATIENCE, connect};
use crate::pki::TlsClient;

pub struct Client {
    sender: SendRequest<Empty<Bytes>>,
    runtime: Runtime,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub body: String,
    /// The headers, and then the trailers.
    fields: HeaderMap,
}

impl Reply {
    pub fn field(&self, name: &str) -> Option<&str> {
        self.fields.get(name)?.to_str().ok()
    }
}

impl Client {
    /// With no TLS, by prior knowledge.
    pub fn plain(to: SocketAddr) -> io::Result<Self> {
        Self::over(async { open(to) })
    }

    pub fn secure(to: SocketAddr, tls: &TlsClient, name: &str) -> io::Result<Self> {
        let name = name.to_owned().try_into().map_err(io::Error::other)?;
        Self::over(async { tls.http2_connector().connect(name, open(to)?).await })
    }

    fn over<S>(stream: impl Future<Output = io::Result<S>>) -> io::Result<Self>
    where
        S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let sender = runtime.block_on(patiently(async {
            let stream = TokioIo::new(stream.await?);
            let (sender, connection) = handshake(TokioExecutor::new(), stream).await.map_err(io::Error::other)?;
            tokio::spawn(connection);
            Ok(sender)
        }))?;
        Ok(Self { sender, runtime })
    }

    /// Sends a request with no body.
    pub fn send(&mut self, method: &str, url: &str, headers: &[(&str, &str)]) -> io::Result<Reply> {
        let request = Request::builder().method(method).uri(url);
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        let request = request.body(Empty::new()).map_err(io::Error::other)?;
        self.runtime.block_on(patiently(async {
            let (mut head, body) = self.sender.send_request(request).await.map_err(io::Error::other)?.into_parts();
            let body = body.collect().await.map_err(io::Error::other)?;
            head.headers.extend(body.trailers().cloned().unwrap_or_default());
            let body = String::from_utf8_lossy(&body.to_bytes()).into();
            Ok(Reply { status: head.status.as_u16(), body, fields: head.headers })
        }))
    }
}

pub(crate) fn open(to: SocketAddr) -> io::Result<TcpStream> {
    let stream = connect(to)?;
    stream.set_nonblocking(true)?;
    TcpStream::from_std(stream)
}

async fn patiently<T>(work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    tokio::time::timeout(PATIENCE, work).await?
}
