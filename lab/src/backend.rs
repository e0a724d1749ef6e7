//! A server that says who it is, over HTTP and over UDP on the same port.

use std::convert::Infallible;
use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use http_body_util::Full;
use hyper::body::{Bytes, Incoming};
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto::Builder;
use tokio::net::{TcpListener, UdpSocket};
use tokio::sync::oneshot;
use tokio::task::JoinSet;

/// `/healthz` answers 200 or 503, and any other path `NAME CLIENT`. A datagram gets `NAME PAYLOAD` back.
/// Dropping it closes its sockets at once.
pub struct Backend {
    pub address: SocketAddr,
    shared: Arc<Shared>,
    stop: Option<oneshot::Sender<()>>,
    thread: Option<JoinHandle<()>>,
}

struct Shared {
    name: String,
    healthy: AtomicBool,
    /// The Host header of each request for `/healthz`, and whether it passed.
    probes: Mutex<Vec<(String, bool)>>,
}

impl Backend {
    /// On a free port of `ip`.
    pub fn start(name: &str, ip: IpAddr) -> Self {
        (0..100)
            .find_map(|_| Self::at(name, SocketAddr::new(ip, 0)).ok())
            .expect("a port that is free for both protocols")
    }

    pub fn at(name: &str, address: SocketAddr) -> std::io::Result<Self> {
        let tcp = std::net::TcpListener::bind(address)?;
        let address = tcp.local_addr()?;
        let udp = std::net::UdpSocket::bind(address)?;
        tcp.set_nonblocking(true)?;
        udp.set_nonblocking(true)?;
        let shared = Arc::new(Shared { name: name.into(), healthy: true.into(), probes: Mutex::default() });
        let (stop, stopped) = oneshot::channel();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let own = Arc::clone(&shared);
        let thread = std::thread::spawn(move || {
            runtime.block_on(serve(own, tcp, udp, stopped));
        });
        Ok(Self { address, shared, stop: Some(stop), thread: Some(thread) })
    }

    pub fn set_healthy(&self, healthy: bool) {
        self.shared.healthy.store(healthy, Relaxed);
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
                let shared = Arc::clone(&shared);
                let _ = stream.set_nodelay(true);
                let service = service_fn(move |request| respond(Arc::clone(&shared), client, request));
                connections.spawn(async move { Builder::new(TokioExecutor::new()).serve_connection(TokioIo::new(stream), service).await });
            }
            Ok((length, client)) = udp.recv_from(&mut datagram) => {
                if shared.healthy.load(Relaxed) {
                    let _ = udp.send_to(&[shared.name.as_bytes(), b" ", &datagram[..length]].concat(), client).await;
                }
            }
            Some(_) = connections.join_next() => {}
            _ = &mut stopped => return,
        }
    }
}

async fn respond(
    shared: Arc<Shared>,
    client: SocketAddr,
    request: Request<Incoming>,
) -> Result<Response<Full<Bytes>>, Infallible> {
    let mut response = Response::new(Full::from(format!("{} {}", shared.name, client.ip().to_canonical())));
    if request.uri().path() == "/healthz" {
        let healthy = shared.healthy.load(Relaxed);
        let host = request.headers().get("host").and_then(|host| host.to_str().ok()).unwrap_or_default();
        shared.probes.lock().unwrap().push((host.into(), healthy));
        *response.status_mut() = if healthy { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    }
    Ok(response)
}
