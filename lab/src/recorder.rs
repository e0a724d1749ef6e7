//! A member of HTTP/1.1 that keeps every request, and answers with its name once it has read the whole body.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpStream};
use std::sync::{Arc, Mutex};

use rustls::{ServerConfig, ServerConnection, StreamOwned};

use crate::client::{header_values, read_head};
use crate::scripted;

/// Gives a response's head from its status on, for a request and the number of earlier ones with the same target.
pub type Script = fn(&Request, usize) -> &'static str;

const ALWAYS_OK: Script = |_, _| "200 OK";

/// It serves for as long as the process lives.
#[derive(Clone)]
pub struct Recorder {
    pub address: SocketAddr,
    state: Arc<State>,
}

struct State {
    name: String,
    script: Script,
    requests: Mutex<Vec<Request>>,
}

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    pub target: String,
    pub body: String,
    /// The name in the TLS handshake.
    pub server_name: Option<String>,
    head: Vec<String>,
}

impl Request {
    pub fn values(&self, header: &str) -> Vec<&str> {
        header_values(&self.head, header)
    }

    /// The method, the target and the version.
    pub fn line(&self) -> &str {
        &self.head[0]
    }
}

impl Recorder {
    pub fn start(name: &str, ip: IpAddr) -> Self {
        Self::listen(name, ip, ALWAYS_OK, None)
    }

    pub fn start_scripted(name: &str, ip: IpAddr, script: Script) -> Self {
        Self::listen(name, ip, script, None)
    }

    pub fn start_tls(name: &str, ip: IpAddr, tls: Arc<ServerConfig>) -> Self {
        Self::listen(name, ip, ALWAYS_OK, Some(tls))
    }

    fn listen(name: &str, ip: IpAddr, script: Script, tls: Option<Arc<ServerConfig>>) -> Self {
        let state = Arc::new(State { name: name.into(), script, requests: Mutex::default() });
        let for_server = Arc::clone(&state);
        let address = scripted::member(ip, move |stream| drop(for_server.accept(stream, tls.clone())));
        Self { address, state }
    }

    pub fn requests(&self) -> Vec<Request> {
        self.state.requests.lock().unwrap().clone()
    }

    pub fn requests_for(&self, target: &str) -> Vec<Request> {
        self.requests().into_iter().filter(|request| request.target == target).collect()
    }

    #[track_caller]
    pub fn last(&self) -> Request {
        let Some(last) = self.requests().pop() else { panic!("the member {} has had no request", self.state.name) };
        last
    }
}

impl State {
    fn accept(&self, stream: &mut TcpStream, tls: Option<Arc<ServerConfig>>) -> io::Result<()> {
        stream.set_nodelay(true)?;
        let Some(tls) = tls else { return self.converse(stream, None) };
        let mut session = ServerConnection::new(tls).map_err(io::Error::other)?;
        while session.is_handshaking() {
            session.complete_io(stream)?;
        }
        let server_name = session.server_name().map(String::from);
        self.converse(StreamOwned::new(session, stream), server_name)
    }

    fn converse(&self, stream: impl Read + Write, server_name: Option<String>) -> io::Result<()> {
        let mut stream = BufReader::new(stream);
        loop {
            let request = Request { server_name: server_name.clone(), ..read_request(&mut stream)? };
            let head = (self.script)(&request, self.record(&request));
            let body = if request.method == "HEAD" { "" } else { &self.name };
            let response = format!("HTTP/1.1 {head}\r\nContent-Length: {}\r\n\r\n{body}", self.name.len());
            stream.get_mut().write_all(response.as_bytes())?;
        }
    }

    /// Returns how many earlier requests had the same target.
    fn record(&self, request: &Request) -> usize {
        let mut requests = self.requests.lock().unwrap();
        let earlier = requests.iter().filter(|other| other.target == request.target).count();
        requests.push(request.clone());
        earlier
    }
}

fn read_request(stream: &mut impl BufRead) -> io::Result<Request> {
    let head = read_head(stream)?;
    let words: Vec<&str> = head.first().map(|line| line.split(' ').collect()).unwrap_or_default();
    let [method, target, _] = words[..] else { return Err(io::ErrorKind::InvalidData.into()) };
    let body = match header_values(&head, "content-length").first() {
        Some(length) => read_bytes(stream, length.parse().map_err(io::Error::other)?)?,
        None if header_values(&head, "transfer-encoding").is_empty() => Vec::new(),
        None => read_chunks(stream)?,
    };
    let body = String::from_utf8_lossy(&body).into();
    Ok(Request { method: method.into(), target: target.into(), body, server_name: None, head })
}

fn read_chunks(stream: &mut impl BufRead) -> io::Result<Vec<u8>> {
    let mut body = Vec::new();
    loop {
        let length = usize::from_str_radix(&read_line(stream)?, 16).map_err(io::Error::other)?;
        if length == 0 {
            // Trailers may stand before the empty line.
            while !read_line(stream)?.is_empty() {}
            return Ok(body);
        }
        body.extend(read_bytes(stream, length)?);
        read_line(stream)?;
    }
}

fn read_bytes(stream: &mut impl Read, length: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; length];
    stream.read_exact(&mut bytes).map(|()| bytes)
}

fn read_line(stream: &mut impl BufRead) -> io::Result<String> {
    stream.lines().next().unwrap_or_else(|| Err(io::ErrorKind::UnexpectedEof.into()))
}
