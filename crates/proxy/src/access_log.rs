//! The access log: lines of JSON on standard output.
//! A dedicated thread writes them, so a slow reader loses lines but never slows traffic.

use std::io::{self, BufWriter, Write};
use std::net::SocketAddr;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::Duration;

use loadline_members::Flow;
use loadline_model::{Owner, Protocol, shortened};
use serde::Serialize;

use crate::router::BackendKey;

/// The queue holds about a quarter of a second of one busy worker's requests.
const QUEUE: usize = 8192;
const MAX_TEXT: usize = 512;
/// Most lines fit in this many bytes, and so take one allocation.
const USUAL_LINE: usize = 768;
/// The writer rests this long after each batch. Under load a worker then queues lines with no system call to wake it.
const REST: Duration = Duration::from_millis(10);

static DROPPED: AtomicU64 = AtomicU64::new(0);
static WAITING: AtomicUsize = AtomicUsize::new(0);
static LINES: LazyLock<SyncSender<Vec<u8>>> = LazyLock::new(|| {
    let (lines, queue) = sync_channel(QUEUE);
    if let Err(error) = std::thread::Builder::new().name("access-log".into()).spawn(move || keep_writing(&queue)) {
        tracing::error!("cannot write the access log: {error}");
    }
    lines
});

/// How many lines were lost, since their reader was slow or gone.
pub fn dropped_log_lines() -> u64 {
    DROPPED.load(Relaxed)
}

/// How many lines are still to be written.
pub fn waiting_log_lines() -> usize {
    WAITING.load(Relaxed)
}

/// What a line says of a request, beyond what it says of a connection.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Request {
    pub method: String,
    pub host: String,
    pub path: String,
    pub version: &'static str,
    pub status: u16,
    pub error: Option<&'static str>,
    pub user_agent: Option<String>,
    pub request_id: Option<String>,
    pub trace_id: Option<String>,
    /// The time until the response's end.
    pub total_milliseconds: f64,
}

#[derive(Serialize)]
#[serde(untagged)]
pub(crate) enum Entry<'a> {
    Request(&'a Request),
    Connection { protocol: Protocol },
}

/// A finished request or connection.
pub(crate) struct Event<'a> {
    pub owner: &'a Owner,
    pub flow: Flow,
    pub route: Option<&'a BackendKey>,
    pub member: Option<SocketAddr>,
    pub entry: Entry<'a>,
    /// The bytes from the client, and those to it.
    pub bytes: [u64; 2],
    pub took: Duration,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Line<'a> {
    time: String,
    namespace: &'a str,
    name: &'a str,
    listener: SocketAddr,
    client: SocketAddr,
    route: Option<String>,
    rule: Option<String>,
    backend: Option<String>,
    member: Option<SocketAddr>,
    #[serde(flatten)]
    entry: Entry<'a>,
    bytes_from_client: u64,
    bytes_to_client: u64,
    milliseconds: f64,
}

pub(crate) fn milliseconds(time: Duration) -> f64 {
    time.as_micros() as f64 / 1000.0
}

/// Cuts a client's text to a length that keeps a line readable.
pub(crate) fn bounded(text: &str) -> String {
    shortened(text, MAX_TEXT)
}

pub(crate) fn write(Event { owner, flow, route, member, entry, bytes, took }: Event<'_>) {
    let line = Line {
        time: format!("{:.3}", jiff::Timestamp::now()),
        namespace: owner.shown_namespace(),
        name: owner.name(),
        listener: flow.listener,
        client: flow.client,
        route: route.map(|route| route.owner.to_string()),
        rule: route.filter(|route| !route.rule.is_empty()).map(|route| bounded(&route.rule)),
        backend: route.and_then(|route| route.backend.as_ref()).map(ToString::to_string),
        member,
        entry,
        bytes_from_client: bytes[0],
        bytes_to_client: bytes[1],
        milliseconds: milliseconds(took),
    };
    let mut bytes = Vec::with_capacity(USUAL_LINE);
    let Ok(()) = serde_json::to_writer(&mut bytes, &line) else { return };
    bytes.push(b'\n');
    WAITING.fetch_add(1, Relaxed);
    if LINES.try_send(bytes).is_err() {
        WAITING.fetch_sub(1, Relaxed);
        DROPPED.fetch_add(1, Relaxed);
    }
}

fn keep_writing(queue: &Receiver<Vec<u8>>) {
    // A write of up to PIPE_BUF bytes can't be torn by another process's, as during an upgrade.
    let mut output = BufWriter::with_capacity(libc::PIPE_BUF, io::stdout());
    while let Ok(first) = queue.recv() {
        let mut taken = 0;
        for line in std::iter::once(first).chain(queue.try_iter()) {
            taken += 1;
            DROPPED.fetch_add(output.write_all(&line).is_err().into(), Relaxed);
        }
        let _ = output.flush();
        WAITING.fetch_sub(taken, Relaxed);
        std::thread::sleep(REST);
    }
}
