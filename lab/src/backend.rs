//! A server that says who it is, over HTTP and over UDP on the same port.

use std::convert::Infallible;
use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Bytes, Frame, Incoming};
use hyper::service::service_fn;
use hyper::{HeaderMap, Request, Response, StatusCode};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto::Builder;
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;

use crate::pki::Identity;

/// The reply to this datagram has the client's address in place of the name.
pub(crate) const WHO_AM_I: &[u8] = b"who am I";
/// The reply to this one has the client's port.
pub(crate) const WHICH_PORT: &[u8] = b"which port";
/// A download is made of blocks of this size.
pub(crate) const BLOCK: usize = 1 << 14;

/// A part of a stream in which each byte depends on its place, so that any loss or reordering shows.
pub(crate) fn numbered_block(number: u64) -> Vec<u8> {
    let first = number * (BLOCK / 8) as u64;
    (first..first + (BLOCK / 8) as u64).flat_map(u64::to_le_bytes).collect()
}

/// A datagram gets `NAME PAYLOAD` back, and a request `NAME CLIENT`, over HTTP/1.1 or HTTP/2. These paths differ:
///
/// - `/healthz` has the status 200 or 503, and `/status/N` the status N
/// - `/head` gives the request's head and the client's port
/// - `/sink` reads the body, and gives its length
/// - `/source/N` gives N blocks of 64 KiB
/// - `/download` gives a terabyte of numbered blocks, and `/echo` gives each part of the body back as it comes
/// - `/cookie/LINE` sets a cookie
/// - `/trailers` ends as a gRPC call does, and `/nothing` is only headers
/// - `/SERVICE/METHOD`, with gRPC's content type, gives `NAME VERSION` and ends as such a call does
///
/// Dropping it closes its sockets at once.
pub struct Backend {
    pub address: SocketAddr,
    shared: Arc<Shared>,
    stop: Option<oneshot::Sender<()>>,
    thread: Option<JoinHandle<()>>,
}

struct Shared {
    name: String,
    tls: Option<TlsAcceptor>,
    healthy: AtomicBool,
    is_finishing: AtomicBool,
    /// The Host header of each request for `/healthz`, and whether it passed.
    probes: Mutex<Vec<(String, bool)>>,
    /// The last probe for any path, as `METHOD PATH VERSION HOST`.
    last_probe: Mutex<String>,
}

impl Backend {
    /// On a free port of `ip`.
    pub fn start(name: &str, ip: IpAddr) -> Self {
        (0..100)
            .find_map(|_| Self::at(name, SocketAddr::new(ip, 0)).ok())
            .expect("a port that is free for both protocols")
    }

    pub fn start_tls(name: &str, ip: IpAddr, identity: &Identity) -> Self {
        (0..100).find_map(|_| Self::listen(name, SocketAddr::new(ip, 0), Some(identity.server().into())).ok()).unwrap()
    }

    pub fn at(name: &str, address: SocketAddr) -> std::io::Result<Self> {
        Self::listen(name, address, None)
    }

    fn listen(name: &str, address: SocketAddr, tls: Option<TlsAcceptor>) -> std::io::Result<Self> {
        let tcp = std::net::TcpListener::bind(address)?;
        let address = tcp.local_addr()?;
        let udp = std::net::UdpSocket::bind(address)?;
        tcp.set_nonblocking(true)?;
        udp.set_nonblocking(true)?;
        let shared = Arc::new(Shared {
            name: name.into(),
            tls,
            healthy: true.into(),
            is_finishing: false.into(),
            probes: Mutex::default(),
            last_probe: Mutex::default(),
        });
        let (stop, stopped) = oneshot::channel();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let for_server = Arc::clone(&shared);
        let thread = std::thread::spawn(move || {
            runtime.block_on(serve(for_server, tcp, udp, stopped));
        });
        Ok(Self { address, shared, stop: Some(stop), thread: Some(thread) })
    }

    /// As a graceful app ends: it takes no further connection, and finishes with those that it has.
    pub fn finish(mut self) {
        self.shared.is_finishing.store(true, Relaxed);
        self.stop.take();
    }

    pub fn set_healthy(&self, healthy: bool) {
        self.shared.healthy.store(healthy, Relaxed);
    }

    pub fn last_probe(&self) -> String {
        self.shared.last_probe.lock().unwrap().clone()
    }

    pub fn probes(&self) -> Vec<(String, bool)> {
        self.shared.probes.lock().unwrap().clone()
    }
}

impl Drop for Backend {
    fn drop(&mut self) {
        self.stop.take();
        self.thread.take().map(JoinHandle::join);
    }
}

async fn serve(
    shared: Arc<Shared>,
    tcp: std::net::TcpListener,
    udp: std::net::UdpSocket,
    mut stopped: oneshot::Receiver<()>,
) {
    let (tcp, udp) = (TcpListener::from_std(tcp).unwrap(), UdpSocket::from_std(udp).unwrap());
    let mut connections = JoinSet::new();
    let mut datagram = vec![0; 1 << 16];
    loop {
        tokio::select! {
            Ok((stream, client)) = tcp.accept() => {
                let _ = stream.set_nodelay(true);
                connections.spawn(converse(Arc::clone(&shared), stream, client));
            }
            Ok((length, client)) = udp.recv_from(&mut datagram) => {
                if shared.healthy.load(Relaxed) {
                    let payload = &datagram[..length];
                    let name = match payload {
                        WHO_AM_I => &client.ip().to_canonical().to_string(),
                        WHICH_PORT => &client.port().to_string(),
                        _ => &shared.name,
                    };
                    let _ = udp.send_to(&[name.as_bytes(), b" ", payload].concat(), client).await;
                }
            }
            Some(_) = connections.join_next() => {}
            _ = &mut stopped => break,
        }
    }
    if shared.is_finishing.load(Relaxed) {
        drop(tcp);
        let _ = tokio::time::timeout(Duration::from_millis(300), connections.join_all()).await;
    }
}

async fn converse(shared: Arc<Shared>, stream: TcpStream, client: SocketAddr) {
    let (builder, tls) = (Builder::new(TokioExecutor::new()), shared.tls.clone());
    let service = service_fn(move |request| respond(Arc::clone(&shared), client, request));
    let _ = match tls {
        None => builder.serve_connection(TokioIo::new(stream), service).await,
        Some(tls) => {
            let Ok(stream) = tls.accept(stream).await else { return };
            builder.serve_connection(TokioIo::new(stream), service).await
        }
    };
}

async fn respond(
    shared: Arc<Shared>,
    client: SocketAddr,
    request: Request<Incoming>,
) -> hyper::Result<Response<BoxBody<Bytes, Infallible>>> {
    let (head, mut body) = request.into_parts();
    let text = |text: String| Full::from(text).boxed();
    let mut response = Response::new(text(format!("{} {}", shared.name, client.ip().to_canonical())));
    if shared.is_finishing.load(Relaxed) {
        response.headers_mut().insert("connection", "close".parse().unwrap());
    }
    let header = |name| head.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    if header("user-agent") == "loadline-probe" {
        *shared.last_probe.lock().unwrap() =
            format!("{} {} {:?} {}", head.method, head.uri, head.version, header("host"));
    }
    match head.uri.path().split('/').skip(1).collect::<Vec<_>>()[..] {
        ["healthz"] => {
            let healthy = shared.healthy.load(Relaxed);
            shared.probes.lock().unwrap().push((header("host").into(), healthy));
            *response.status_mut() = if healthy { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
        }
        ["status", status] => *response.status_mut() = status.parse().unwrap(),
        ["head"] => {
            let fields: String =
                head.headers.iter().map(|(name, value)| format!("{name}: {}\n", value.to_str().unwrap())).collect();
            *response.body_mut() =
                text(format!("{} {} {:?}\n{fields}port {}", head.method, head.uri, head.version, client.port()));
        }
        ["sink"] => {
            let mut length = 0;
            while let Some(frame) = body.frame().await {
                length += frame?.data_ref().map_or(0, Bytes::len);
            }
            *response.body_mut() = text(length.to_string());
        }
        ["source", blocks] => {
            let block = Bytes::from(vec![b'x'; 1 << 16]);
            let frames = (0..blocks.parse().unwrap()).map(move |_: u32| Ok(Frame::data(block.clone())));
            *response.body_mut() = BodyExt::boxed(StreamBody::new(futures_util::stream::iter(frames)));
        }
        ["download"] => {
            let frames = (0..(1 << 40) / BLOCK as u64).map(|number| Ok(Frame::data(numbered_block(number).into())));
            response.headers_mut().insert("content-length", (1_u64 << 40).into());
            *response.body_mut() = BodyExt::boxed(StreamBody::new(futures_util::stream::iter(frames)));
        }
        ["echo"] => {
            let next = async |mut body: Incoming| Some((Ok(body.frame().await?.ok()?), body));
            *response.body_mut() = BodyExt::boxed(StreamBody::new(futures_util::stream::unfold(body, next)));
        }
        ["trailers"] => *response.body_mut() = grpc_body(format!("te={:?}", head.headers.get("te"))),
        ["cookie", line] => _ = response.headers_mut().insert("set-cookie", line.parse().unwrap()),
        ["nothing"] => *response.body_mut() = text(String::new()),
        [_, _] if header("content-type") == "application/grpc" => {
            *response.body_mut() = grpc_body(format!("{} {:?}", shared.name, head.version));
        }
        _ => {}
    }
    Ok(response)
}

fn grpc_body(text: String) -> BoxBody<Bytes, Infallible> {
    let trailers = HeaderMap::from_iter([("grpc-status".parse().unwrap(), 0.into())]);
    let frames = [Frame::data(Bytes::from(text)), Frame::trailers(trailers)];
    BodyExt::boxed(StreamBody::new(futures_util::stream::iter(frames.map(Ok))))
}

impl std::fmt::Debug for Backend {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} on {}", self.shared.name, self.address)
    }
}
