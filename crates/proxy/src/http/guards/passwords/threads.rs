//! The threads that compute slow hashes for all workers. They start with the first such hash.

use std::sync::{Arc, Condvar, LazyLock, Mutex, PoisonError};
use std::thread;

use loadline_members::Moment;
use loadline_model::Owner;
use tokio::sync::oneshot;

use super::cache::Login;
use super::fair_queue::FairQueue;
use super::hashes;

const MAX_THREADS: usize = 4;
/// On a core that both want, a worker gets three times as much time as one of these threads.
const NICENESS: i32 = 5;

static QUEUE: LazyLock<Mutex<FairQueue<Arc<Owner>, Job>>> = LazyLock::new(|| Mutex::new(FairQueue::new()));
static HAS_JOBS: Condvar = Condvar::new();
static THREADS: Mutex<usize> = Mutex::new(0);
static WANTED_THREADS: LazyLock<usize> =
    LazyLock::new(|| thread::available_parallelism().map_or(1, |cores| (cores.get() / 2).clamp(1, MAX_THREADS)));

pub(super) struct Check {
    pub password: Vec<u8>,
    pub hash: String,
    pub login: Login,
    /// If this is false, the hash is another user's, and is computed only to take the same time.
    pub is_known_user: bool,
}

type Job = (Check, oneshot::Sender<bool>);

/// The receiver gets an error if the queue has no room for the check.
pub(super) fn submit(owner: &Arc<Owner>, check: Check) -> oneshot::Receiver<bool> {
    start_missing_threads();
    let (verdict, receiver) = oneshot::channel();
    QUEUE.lock().unwrap_or_else(PoisonError::into_inner).push(owner, (check, verdict));
    HAS_JOBS.notify_one();
    receiver
}

fn start_missing_threads() {
    let mut threads = THREADS.lock().unwrap_or_else(PoisonError::into_inner);
    while *threads < *WANTED_THREADS {
        match thread::Builder::new().name(format!("password-{threads}")).spawn(run) {
            Ok(_) => *threads += 1,
            Err(error) => return tracing::error!("cannot start a thread to check passwords: {error}"),
        }
    }
}

fn run() {
    let _ = rustix::process::nice(NICENESS);
    loop {
        let (check, verdict) = next_job();
        if !verdict.is_closed() {
            let _ = verdict.send(check.passes());
        }
    }
}

fn next_job() -> Job {
    let mut queue = QUEUE.lock().unwrap_or_else(PoisonError::into_inner);
    loop {
        if let Some(job) = queue.pop() {
            return job;
        }
        queue = HAS_JOBS.wait(queue).unwrap_or_else(PoisonError::into_inner);
    }
}

impl Check {
    fn passes(&self) -> bool {
        // A client often sends many requests at once, and the first of them may have succeeded by now.
        if self.login.has_succeeded(Moment::now()) && self.is_known_user {
            return true;
        }
        let passes = hashes::matches(&self.password, &self.hash) && self.is_known_user;
        if passes {
            self.login.note_success(Moment::now());
        }
        passes
    }
}
