//! Long-lived traffic of each kind. None connects again, and each checks every byte.

use std::convert::Infallible;
use std::io::{self, Read, Write};
use std::net::SocketAddr;
use std::time::Duration;

use http_body_util::{BodyExt, StreamBody};
use hyper::Request;
use hyper::body::{Bytes, Frame};
use hyper::client::conn::http2::handshake;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::sync::mpsc::unbounded_channel;

use crate::backend::{BLOCK, numbered_block};
use crate::client::{PATIENCE, UdpClient, read_head};
use crate::load::Load;
use crate::pki::TlsClient;
use crate::websocket;

const PAUSE: Duration = Duration::from_millis(20);
/// A message takes several packets of the full size, which don't fit a tunnel.
const MESSAGE: usize = 6000;
/// This many blocks are more than the buffers on the way hold, so the last of them came from the member just now.
const BUFFERED_BLOCKS: usize = 2500;

#[derive(Default)]
pub struct Streams {
    loads: Vec<(String, Load)>,
    last_checks: Vec<(String, Check)>,
}

type Check = Box<dyn FnOnce() -> io::Result<()>>;

impl Streams {
    fn add(&mut self, name: &str, mut step: impl FnMut() -> io::Result<()> + Send + 'static) {
        let paced = move || (std::thread::sleep(PAUSE), step()).1;
        self.loads.push((name.into(), Load::start(paced)));
    }

    /// To [`websocket::echo_server`]. On a port that only forwards bytes, this is a TCP stream like any other.
    pub fn websocket(&mut self, name: &str, stream: impl Read + Write + Send + 'static) {
        let mut client = websocket::Client::open(stream);
        self.add(name, move || client.echo(MESSAGE));
    }

    /// The backend must see one source port throughout.
    pub fn udp(&mut self, name: &str, to: SocketAddr) {
        let flow = UdpClient::new(to);
        let first = (flow.who().unwrap(), flow.seen_port().unwrap());
        self.add(name, move || expect((flow.who()?, flow.seen_port()?) == first, "the flow has started again"));
    }

    /// The reader is slower than the backend, so its window is mostly closed.
    pub fn download(&mut self, name: &str, mut stream: impl Read + Write + Send + 'static) {
        stream.write_all(b"GET /download HTTP/1.1\r\nHost: lab\r\n\r\n").unwrap();
        assert_eq!(read_head(&mut stream).unwrap()[0], "HTTP/1.1 200 OK");
        let (mut numbers, mut block) = (0.., vec![0; BLOCK]);
        let read_block = move || {
            stream.read_exact(&mut block)?;
            expect(Some(&block) == numbers.next().map(numbered_block).as_ref(), "a block is damaged")
        };
        let slow = std::sync::Arc::new(std::sync::Mutex::new(read_block));
        let fast = std::sync::Arc::clone(&slow);
        self.add(name, move || slow.lock().unwrap()());
        let read_on = move || (0..BUFFERED_BLOCKS).try_for_each(|_| fast.lock().unwrap()());
        self.last_checks.push((name.into(), Box::new(read_on)));
    }

    /// One call over TLS, whose messages the backend echoes.
    pub fn grpc(&mut self, name: &str, to: SocketAddr, tls: &TlsClient, server_name: &str) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let (messages, mut outbox) = unbounded_channel::<Result<Frame<Bytes>, Infallible>>();
        let body = StreamBody::new(futures_util::stream::poll_fn(move |cx| outbox.poll_recv(cx)));
        let call = Request::post(format!("https://{server_name}/echo")).header("content-type", "application/grpc");
        let mut replies = runtime.block_on(async {
            let server_name = server_name.to_owned().try_into().unwrap();
            let stream = tls.http2_connector().connect(server_name, crate::http2::open(to).unwrap()).await.unwrap();
            let (mut sender, connection) = handshake(TokioExecutor::new(), TokioIo::new(stream)).await.unwrap();
            tokio::spawn(connection);
            let response = sender.send_request(call.header("te", "trailers").body(body).unwrap()).await.unwrap();
            assert_eq!(response.status(), 200);
            response.into_body()
        });
        let mut numbers = 0..;
        self.add(name, move || {
            let payload = &numbered_block(numbers.next().unwrap())[..MESSAGE];
            let message = [&[0][..], &(MESSAGE as u32).to_be_bytes(), payload].concat();
            messages.send(Ok(Frame::data(message.clone().into()))).map_err(io::Error::other)?;
            let mut echoed = Vec::new();
            while echoed.len() < message.len() {
                let frame = runtime.block_on(async { tokio::time::timeout(PATIENCE, replies.frame()).await })?;
                let frame = frame.ok_or(io::ErrorKind::UnexpectedEof)?.map_err(io::Error::other)?;
                echoed.extend(frame.into_data().unwrap_or_default());
            }
            expect(echoed == message, "a message is damaged")
        });
    }

    /// Waits until each has gone on for a while.
    pub fn keep_on(&self) {
        self.loads.iter().for_each(|(_, load)| load.wait_for_more(3));
    }

    #[track_caller]
    pub fn assert_intact(self) {
        let first_failure = |(name, load): (String, Load)| Some(format!("{name}: {}", load.finish().1.first()?));
        let mut faults: Vec<_> = self.loads.into_iter().filter_map(first_failure).collect();
        faults.extend(
            self.last_checks.into_iter().filter_map(|(name, check)| Some(format!("{name}: {}", check().err()?))),
        );
        assert!(faults.is_empty(), "{faults:#?}");
    }
}

fn expect(holds: bool, otherwise: &str) -> io::Result<()> {
    if holds { Ok(()) } else { Err(io::Error::other(otherwise)) }
}
