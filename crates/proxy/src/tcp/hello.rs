//! Reads the server name from a ClientHello that a member may answer.

use std::io;
use std::ops::ControlFlow::{self, Break, Continue};
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use crate::socket::Socket;
use crate::worker::Worker;

/// A client that is silent for this long takes the default route, since the server may speak first in its protocol.
const FIRST_BYTE_TIMEOUT: Duration = Duration::from_secs(1);
/// The timeout once a ClientHello has begun. The rest of it may be late, for example after a lost packet.
const REST_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_HELLO: usize = 32 * 1024;
const HANDSHAKE_RECORD: u8 = 22;
const CLIENT_HELLO: u8 = 1;
const SERVER_NAME: [u8; 2] = [0, 0];

/// Reads a ClientHello only as far as the server name. The TLS version and the rest are for the member to judge.
#[derive(Default)]
struct Reader {
    /// The handshake message so far, joined from the complete records.
    message: Vec<u8>,
    parsed: usize,
}

impl Reader {
    /// `opening` is all that the client has sent so far. Returns `Break` once the name is found, or there can be none.
    fn read(&mut self, opening: &[u8]) -> ControlFlow<Option<String>> {
        let opening = &opening[..opening.len().min(MAX_HELLO)];
        loop {
            // A peek at a socket that has since been reset may return fewer bytes than the last one did.
            let Some(unparsed) = opening.get(self.parsed..) else { return Break(None) };
            let mut rest = match unparsed {
                [HANDSHAKE_RECORD, 3, _, rest @ ..] => rest,
                [] | [HANDSHAKE_RECORD] | [HANDSHAKE_RECORD, 3] => break,
                _ => return Break(None),
            };
            let Some(record) = take_sized(&mut rest, 2) else { break };
            self.message.extend_from_slice(record);
            self.parsed = opening.len() - rest.len();
            match self.message.split_first() {
                Some((&CLIENT_HELLO, mut rest)) => {
                    if let Some(hello) = take_sized(&mut rest, 3) {
                        return Break(name_in(hello));
                    }
                }
                _ => return Break(None),
            }
        }
        if opening.len() == MAX_HELLO { Break(None) } else { Continue(()) }
    }
}

/// Takes a field that has its length in its first `width` bytes.
fn take_sized<'a>(bytes: &mut &'a [u8], width: usize) -> Option<&'a [u8]> {
    let length = bytes.split_off(..width)?.iter().fold(0, |length, byte| length << 8 | usize::from(*byte));
    bytes.split_off(..length)
}

/// The layout is in RFC 8446, section 4.1.2, and RFC 6066, section 3.
fn name_in(mut hello: &[u8]) -> Option<String> {
    let _version_and_random = hello.split_off(..34)?;
    let _session_suites_and_compression =
        [take_sized(&mut hello, 1)?, take_sized(&mut hello, 2)?, take_sized(&mut hello, 1)?];
    let mut extensions = take_sized(&mut hello, 2)?;
    let mut all = std::iter::from_fn(|| Some((extensions.split_off(..2)?, take_sized(&mut extensions, 2)?)));
    let (_, mut list) = all.find(|(kind, _)| *kind == SERVER_NAME)?;
    let mut entry = take_sized(&mut list, 2)?.strip_prefix(&[0])?;
    let name = take_sized(&mut entry, 2).filter(|name| loadline_http::is_host(name))?;
    Some(str::from_utf8(name).ok()?.trim_end_matches('.').to_ascii_lowercase())
}

/// Waits for the server name. Whatever is read is added to `opening`, which the member must get.
pub(super) async fn server_name(worker: &Worker, client: &Socket, opening: &mut Vec<u8>) -> Option<String> {
    let (mut reader, began) = (Reader::default(), Instant::now());
    loop {
        if let Break(name) = reader.read(opening) {
            return name;
        }
        let deadline = began + if opening.is_empty() { FIRST_BYTE_TIMEOUT } else { REST_TIMEOUT };
        let mut ready = timeout_at(deadline, client.readable()).await.ok()?.ok()?;
        if worker.tcp.borrow_mut().read_early(client, opening).ok()? == 0 {
            if ready.ready().is_read_closed() {
                return None;
            }
            ready.clear_ready();
        }
    }
}

/// Waits for the server name, and leaves the ClientHello in the socket, for either rustls or a member.
pub(super) async fn peek_server_name(worker: &Worker, client: &Socket) -> io::Result<Option<String>> {
    let (mut reader, deadline) = (Reader::default(), Instant::now() + REST_TIMEOUT);
    loop {
        let mut ready = timeout_at(deadline, client.readable()).await??;
        if let Break(name) = reader.read(worker.tcp.borrow_mut().peek(client)?) {
            return Ok(name);
        }
        if ready.ready().is_read_closed() {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        ready.clear_ready();
    }
}

/// A name that is found in all the bytes at once is also found when they come in pieces.
#[cfg(fuzzing)]
pub fn fuzz(bytes: &[u8]) {
    let Some((step, bytes)) = bytes.split_first() else { return };
    let mut reader = Reader::default();
    let mut ends = (0..bytes.len()).step_by(1 + usize::from(*step)).chain([bytes.len()]);
    let in_pieces = ends.find_map(|end| reader.read(&bytes[..end]).break_value()).flatten();
    if let Break(Some(name)) = Reader::default().read(bytes) {
        assert!(loadline_http::is_host(name.as_bytes()));
        assert_eq!(in_pieces, Some(name));
    }
}
