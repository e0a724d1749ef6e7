//! The log, on standard error. A thread of its own writes it, so a slow reader costs lines and not traffic.

use std::io::{self, Write};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::{Duration, Instant};

use loadline_model::printable;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use crate::cli::Format;

/// How many lines may wait. A start with thousands of Services logs an Event for each.
const QUEUE: usize = 16_384;
/// How long a process that ends waits for its last lines to be written.
const MAX_FLUSH: Duration = Duration::from_secs(1);

static LINES: OnceLock<SyncSender<String>> = OnceLock::new();
static WAITING: AtomicUsize = AtomicUsize::new(0);
static DROPPED: AtomicU64 = AtomicU64::new(0);

pub fn start(level: tracing::Level, format: Format) -> io::Result<()> {
    let (lines, queue) = sync_channel(QUEUE);
    std::thread::Builder::new().name("log".into()).spawn(move || keep_writing(&queue))?;
    LINES.get_or_init(|| lines);
    // Libraries can log whole API objects, Secrets among them, and Loadline reports their failures itself.
    let filter = Targets::new().with_target("loadline", level).with_default(LevelFilter::OFF);
    let lines = tracing_subscriber::fmt::layer().with_writer(move || Line(format)).with_target(false);
    let lines = if format == Format::Json { lines.json().flatten_event(true).boxed() } else { lines.boxed() };
    tracing_subscriber::registry().with(lines).with(filter).init();
    Ok(())
}

/// Lines that were lost, since their reader was slow or gone.
pub fn dropped_lines() -> u64 {
    DROPPED.load(Relaxed)
}

/// Writes a line that is not a `tracing` event, after the lines that are queued.
pub fn write(line: String) {
    let Some(lines) = LINES.get() else { return drop(writeln!(io::stderr(), "{line}")) };
    WAITING.fetch_add(1, Relaxed);
    if lines.try_send(line + "\n").is_err() {
        WAITING.fetch_sub(1, Relaxed);
        DROPPED.fetch_add(1, Relaxed);
    }
}

/// Writes the error that ends a command.
pub fn write_error(error: &anyhow::Error) {
    write(format!("error: {}", printable(&format!("{error:#}"))));
}

pub fn flush() {
    let deadline = Instant::now() + MAX_FLUSH;
    while WAITING.load(Relaxed) + loadline_proxy::waiting_log_lines() > 0 && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// The writer that `tracing` is given. It gets each event in one write.
struct Line(Format);

impl Write for Line {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let text = String::from_utf8_lossy(event.trim_ascii_end());
        // Keep each event on one line, whatever its message quotes. JSON is escaped already.
        write(if self.0 == Format::Json { text.into_owned() } else { printable(&text) });
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn keep_writing(queue: &Receiver<String>) {
    for line in queue {
        DROPPED.fetch_add(io::stderr().write_all(line.as_bytes()).is_err().into(), Relaxed);
        WAITING.fetch_sub(1, Relaxed);
    }
}
