//! Plain blocking clients for [`Backend`](crate::backend::Backend).

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream, UdpSocket};
use std::time::Duration;

use socket2::{Domain, Socket, Type};

use crate::backend::{WHICH_PORT, WHO_AM_I};

/// Only ever reached in a failure.
pub(crate) const PATIENCE: Duration = Duration::from_secs(20);

pub fn connect_from(source: Option<IpAddr>, to: SocketAddr, patience: Duration) -> io::Result<TcpStream> {
    let socket = Socket::new(Domain::for_address(to), Type::STREAM, None)?;
    source.map(|source| socket.bind(&SocketAddr::new(source, 0).into())).transpose()?;
    socket.connect_timeout(&to.into(), patience)?;
    socket.set_read_timeout(Some(patience))?;
    socket.set_tcp_nodelay(true)?;
    Ok(socket.into())
}

pub fn connect(to: SocketAddr) -> io::Result<TcpStream> {
    connect_from(None, to, PATIENCE)
}

/// The status and body of one request on a connection that stays open.
pub fn request(stream: &mut (impl Read + Write), path: &str) -> io::Result<(u16, String)> {
    send(stream, &format!("GET {path} HTTP/1.1\r\nHost: lab\r\n\r\n")).map(|reply| (reply.status, reply.body))
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    head: Vec<String>,
    pub body: String,
}

impl Reply {
    /// `name` is in lower case.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.head
            .iter()
            .find_map(|line| line.split_once(": ").filter(|(field, _)| field.eq_ignore_ascii_case(name)))
            .map(|(_, value)| value)
    }

    pub fn values(&self, header: &str) -> Vec<&str> {
        header_values(&self.head, header)
    }
}

/// The items of a header's list, whether they have one line or several.
pub(crate) fn header_values<'a>(head: &'a [String], name: &str) -> Vec<&'a str> {
    let lines =
        head.iter().filter_map(|line| line.split_once(':')).filter(|(field, _)| field.eq_ignore_ascii_case(name));
    lines.flat_map(|(_, list)| list.split(',')).map(str::trim).collect()
}

/// Writes `bytes` as they are, and reads one reply, which must state its length unless it is a 204.
pub fn send(stream: &mut (impl Read + Write), bytes: &str) -> io::Result<Reply> {
    stream.write_all(bytes.as_bytes())?;
    let head = read_head(stream)?;
    let status =
        head.first().and_then(|line| line.split(' ').nth(1)?.parse().ok()).ok_or(io::ErrorKind::InvalidData)?;
    let reply = Reply { status, head, body: String::new() };
    let length = reply.header("content-length").and_then(|length| length.parse().ok());
    let mut body = vec![0; length.or((status == 204).then_some(0)).ok_or(io::ErrorKind::InvalidData)?];
    stream.read_exact(&mut body)?;
    Ok(Reply { body: String::from_utf8_lossy(&body).into(), ..reply })
}

/// The lines up to the first empty one, and not a byte more.
pub fn read_head(stream: &mut impl Read) -> io::Result<Vec<String>> {
    let (mut head, mut byte) = (Vec::new(), [0]);
    while !head.ends_with(b"\r\n\r\n") {
        stream.read_exact(&mut byte)?;
        head.extend(byte);
    }
    Ok(String::from_utf8_lossy(&head).trim_end().lines().map(String::from).collect())
}

/// One GET over HTTP/2 with no TLS: whether the headers ended the stream, the body, and the trailers.
pub fn get_http2(to: SocketAddr, path: &str, fields: &[(&str, &str)]) -> (bool, String, String) {
    use http_body_util::{BodyExt, Empty};
    use hyper::body::{Body, Bytes};
    use hyper_util::rt::{TokioExecutor, TokioIo};
    let request = fields
        .iter()
        .fold(hyper::Request::get(format!("http://lab{path}")), |request, (name, value)| request.header(*name, *value));
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        let stream = TokioIo::new(tokio::net::TcpStream::connect(to).await.unwrap());
        let (mut sender, connection) =
            hyper::client::conn::http2::handshake(TokioExecutor::new(), stream).await.unwrap();
        tokio::spawn(connection);
        let body = sender.send_request(request.body(Empty::<Bytes>::new()).unwrap()).await.unwrap().into_body();
        let (has_ended, body) = (body.is_end_stream(), body.collect().await.unwrap());
        let trailers = body.trailers().map(|trailers| format!("{trailers:?}")).unwrap_or_default();
        (has_ended, String::from_utf8_lossy(&body.to_bytes()).into(), trailers)
    })
}

/// The name of the backend behind an open connection.
pub fn ask(stream: &mut (impl Read + Write)) -> io::Result<String> {
    match request(stream, "/")? {
        (200, body) => Ok(first_word(&body)),
        (status, _) => Err(io::Error::other(format!("status {status}"))),
    }
}

/// The name of the backend that takes a new connection.
pub fn who(to: SocketAddr) -> io::Result<String> {
    ask(&mut connect(to)?)
}

pub fn who_from(source: IpAddr, to: SocketAddr) -> io::Result<String> {
    ask(&mut connect_from(Some(source), to, PATIENCE)?)
}

/// Like [`who`], for an address that may be silent.
pub fn who_within(to: SocketAddr, patience: Duration) -> io::Result<String> {
    ask(&mut connect_from(None, to, patience)?)
}

/// How many of `count` new connections each backend takes.
#[track_caller]
pub fn spread(to: SocketAddr, count: usize) -> BTreeMap<String, usize> {
    tally((0..count).map(|_| who(to).unwrap()))
}

pub fn tally(names: impl IntoIterator<Item = String>) -> BTreeMap<String, usize> {
    let mut counts = BTreeMap::new();
    names.into_iter().for_each(|name| *counts.entry(name).or_default() += 1);
    counts
}

pub fn counts<const N: usize>(expected: [(&str, usize); N]) -> BTreeMap<String, usize> {
    expected.into_iter().map(|(name, count)| (name.into(), count)).collect()
}

fn first_word(text: &str) -> String {
    text.split(' ').next().unwrap_or_default().into()
}

/// One UDP flow. Being connected, it hears only replies from exactly the address and port that it sent to.
pub struct UdpClient(UdpSocket);

impl UdpClient {
    pub fn new(to: SocketAddr) -> Self {
        Self::from(if to.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() }, to)
    }

    pub fn from(source: IpAddr, to: SocketAddr) -> Self {
        Self::at(SocketAddr::new(source, 0), to)
    }

    pub fn at(source: SocketAddr, to: SocketAddr) -> Self {
        let socket = UdpSocket::bind(source).unwrap();
        socket.connect(to).unwrap();
        Self(socket)
    }

    /// The name of the backend that echoes `payload`. Late replies to other payloads are passed over.
    pub fn exchange(&self, payload: &[u8], patience: Duration) -> io::Result<String> {
        self.0.set_read_timeout(Some(patience))?;
        self.0.send(payload)?;
        let mut reply = vec![0; 1 << 16];
        loop {
            let length = self.0.recv(&mut reply)?;
            if let Some(name) = reply[..length].strip_suffix(payload) {
                return Ok(first_word(&String::from_utf8_lossy(name)));
            }
        }
    }

    pub fn who(&self) -> io::Result<String> {
        self.exchange(&unique(), PATIENCE)
    }

    /// The source address that the backend sees.
    pub fn seen_as(&self) -> io::Result<String> {
        self.exchange(WHO_AM_I, PATIENCE)
    }

    /// The source port that the backend sees, which changes if the flow starts again.
    pub fn seen_port(&self) -> io::Result<String> {
        self.exchange(WHICH_PORT, PATIENCE)
    }

    /// Like [`who`](Self::who), where silence is likely.
    pub fn try_who(&self) -> io::Result<String> {
        self.exchange(&unique(), Duration::from_millis(200))
    }
}

fn unique() -> Vec<u8> {
    use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
    static NEXT: AtomicU64 = AtomicU64::new(0);
    format!("#{}#", NEXT.fetch_add(1, Relaxed)).into()
}

/// What `dig` prints of a question to `server`.
pub fn dig(server: SocketAddr, question: &str) -> String {
    let mut command = std::process::Command::new("dig");
    command.args([&format!("@{}", server.ip()), "-p", &server.port().to_string(), "-r", "+tries=1", "+time=1"]);
    crate::process::output(command.args(question.split(' ')), "").unwrap_or_else(|said| said)
}

/// The addresses in its answer, sorted.
pub fn resolve(server: SocketAddr, question: &str) -> Vec<IpAddr> {
    let mut addresses: Vec<IpAddr> =
        dig(server, &format!("{question} +short")).lines().filter_map(|line| line.parse().ok()).collect();
    addresses.sort();
    addresses
}
