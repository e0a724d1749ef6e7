//! A steady stream of requests in the background, which counts those that fail.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use crate::client::{connect, send, who};
use crate::wait::until;

const MAX_REQUESTS: usize = 200_000;
const MAX_DURATION: Duration = Duration::from_secs(600);

pub struct Load {
    stop: Arc<AtomicBool>,
    sent: Arc<AtomicUsize>,
    thread: Option<JoinHandle<Vec<String>>>,
}

impl Load {
    /// Returns once it has made some requests.
    pub fn start<T>(mut request: impl FnMut() -> io::Result<T> + Send + 'static) -> Self {
        let (stop, sent) = (Arc::<AtomicBool>::default(), Arc::<AtomicUsize>::default());
        let (stopped, count, started) = (Arc::clone(&stop), Arc::clone(&sent), Instant::now());
        let thread = std::thread::spawn(move || {
            let mut failures = Vec::new();
            while !stopped.load(Relaxed)
                && count.fetch_add(1, Relaxed) < MAX_REQUESTS
                && started.elapsed() < MAX_DURATION
            {
                failures.extend(request().err().map(|error| format!("after {:.2?}: {error}", started.elapsed())));
                std::thread::sleep(Duration::from_millis(2));
            }
            failures
        });
        let load = Self { stop, sent, thread: Some(thread) };
        load.wait_for_more(10);
        load
    }

    /// A new connection for each request.
    pub fn connecting(to: SocketAddr) -> Self {
        Self::start(move || who(to))
    }

    /// One connection for as long as the server keeps it, and no retry.
    pub fn keeping_alive(to: SocketAddr) -> Self {
        let mut kept = None;
        Self::start(move || {
            let mut stream = kept.take().map_or_else(|| connect(to), Ok)?;
            let reply = send(&mut stream, "POST / HTTP/1.1\r\nHost: lab\r\nContent-Length: 2\r\n\r\nhi")?;
            kept = Some(stream).filter(|_| reply.header("connection") != Some("close"));
            if reply.status == 200 { Ok(()) } else { Err(io::Error::other(reply.body)) }
        })
    }

    pub fn sent(&self) -> usize {
        self.sent.load(Relaxed)
    }

    pub fn wait_for_more(&self, requests: usize) {
        let target = self.sent.load(Relaxed) + requests;
        until("more requests", || self.sent.load(Relaxed), |sent| *sent > target);
    }

    /// How many requests were made, and why each failed one did.
    pub fn finish(mut self) -> (usize, Vec<String>) {
        self.wait_for_more(10);
        self.stop.store(true, Relaxed);
        let failures = self.thread.take().unwrap().join().unwrap();
        (self.sent.load(Relaxed), failures)
    }

    #[track_caller]
    pub fn assert_no_failure(self) {
        self.count_successes();
    }

    /// Fails unless all were.
    #[track_caller]
    pub fn count_successes(self) -> usize {
        let (sent, failures) = self.finish();
        assert!(
            failures.is_empty(),
            "{} of {sent} requests failed: {:#?}",
            failures.len(),
            &failures[..failures.len().min(10)]
        );
        sent
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.stop.store(true, Relaxed);
    }
}
