//! A connection on which the benchmark itself sends requests, and so knows when each is answered.

use std::io::{BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};

use loadline_lab::client::connect;
use loadline_lab::pki::{Authority, TlsStream};

use crate::configs::NAME;
use crate::load::{BODY, HEADERS};
use crate::workload::Workload;

/// How many requests a connection of HTTP/2 has at once.
pub const STREAMS: usize = 8;

const DATA: u8 = 0;
const HEAD: u8 = 1;
const RESET: u8 = 3;
const SETTINGS: u8 = 4;
const GO_AWAY: u8 = 7;
const WINDOW: u8 = 8;
const END_STREAM: u8 = 1;
const END_HEADERS: u8 = 4;
const ACK: u8 = 1;

pub enum Connection {
    Http1(TcpStream, String),
    /// The number is the next stream's.
    Http2(Box<BufReader<TlsStream>>, u32),
}

fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    [&(payload.len() as u32).to_be_bytes()[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

/// A GET in HPACK. The first request puts its fields into the dynamic table, and the others refer to them there.
fn head(is_first: bool) -> Vec<u8> {
    let text = |text: &str| [&[text.len() as u8], text.as_bytes()].concat();
    let field = |(number, header): (usize, &&str)| match header.split_once(": ").unwrap() {
        _ if !is_first => vec![0x80 + (61 + HEADERS.len() - number) as u8],
        ("Host", value) => [vec![0x41], text(value)].concat(),
        (name, value) => [vec![0x40], text(&name.to_lowercase()), text(value)].concat(),
    };
    [0x82, 0x87, 0x84].into_iter().chain(HEADERS.iter().enumerate().flat_map(field)).collect()
}

impl Connection {
    pub fn open(workload: Workload, to: SocketAddr, authority: &Authority) -> Self {
        if workload != Workload::Http2 {
            return Self::Http1(connect(to).unwrap(), format!("GET / HTTP/1.1\r\n{}\r\n\r\n", HEADERS.join("\r\n")));
        }
        let mut stream = authority.client().only_http2().connect(to, NAME).unwrap();
        let opening = [frame(SETTINGS, 0, 0, &[]), frame(WINDOW, 0, 0, &(1u32 << 30).to_be_bytes())].concat();
        stream.write_all(&[&b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"[..], &opening].concat()).unwrap();
        Self::Http2(Box::new(BufReader::new(stream)), 1)
    }

    /// Sends these many requests in one write.
    pub fn send(&mut self, count: usize) {
        match self {
            Self::Http1(stream, request) => stream.write_all(request.repeat(count).as_bytes()).unwrap(),
            Self::Http2(stream, next) => {
                let ids = (*next..).step_by(2).take(count);
                let frames: Vec<u8> =
                    ids.flat_map(|id| frame(HEAD, END_STREAM | END_HEADERS, id, &head(id == 1))).collect();
                stream.get_mut().write_all(&frames).unwrap();
                *next += 2 * count as u32;
            }
        }
    }

    /// Waits for the end of one response, which must have the backend's body.
    pub fn await_response(&mut self) {
        let (mut reply, mut length) = ([0; 1024], 0);
        match self {
            Self::Http1(stream, _) => {
                while !reply[..length].ends_with(&BODY) {
                    length +=
                        Some(stream.read(&mut reply[length..]).unwrap()).filter(|read| *read > 0).expect("an answer");
                }
            }
            Self::Http2(stream, _) => loop {
                let mut head = [0; 9];
                stream.read_exact(&mut head).unwrap();
                let payload = &mut reply[..usize::from(u16::from_be_bytes([head[1], head[2]]))];
                stream.read_exact(payload).unwrap();
                assert!(![RESET, GO_AWAY].contains(&head[3]), "{head:?} {payload:?}");
                match (head[3], head[4] & END_STREAM) {
                    (SETTINGS, 0) => stream.get_mut().write_all(&frame(SETTINGS, ACK, 0, &[])).unwrap(),
                    (DATA, is_end) => {
                        assert!(payload.is_empty() || *payload == BODY, "{payload:?}");
                        if is_end != 0 {
                            return;
                        }
                    }
                    _ => {}
                }
            },
        }
    }
}
