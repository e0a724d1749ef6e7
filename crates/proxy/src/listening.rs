//! The sockets that the workers listen on, and how many a listener gets.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use loadline_model::ListenerKey;

/// Listeners get a socket for each worker until they have this part of all files. Later ones get one socket.
const ROOMY_PART: usize = 16;
/// Once listeners have this part of all files, later ones use the common sockets if they can.
const CROWDED_PART: usize = 4;

/// Each listener's sockets, which stay open for as long as the workers or this map have them.
pub type SharedSockets = BTreeMap<ListenerKey, Vec<Arc<OwnedFd>>>;

#[derive(Debug)]
pub(crate) struct Listening {
    pub sockets: SharedSockets,
    workers: usize,
    files: usize,
    all_files: usize,
    /// The workers take turns with the listeners that have fewer sockets than there are workers.
    turn: usize,
}

impl Listening {
    pub fn new(workers: usize, all_files: usize) -> Self {
        Self { sockets: BTreeMap::new(), workers, files: 0, all_files, turn: 0 }
    }

    /// How many sockets a further listener gets, if `others` that are not listed here have one for each worker.
    pub fn width(&self, others: usize) -> usize {
        if self.files + (others + 1) * self.workers <= self.all_files / ROOMY_PART { self.workers } else { 1 }
    }

    /// `others` is the number of sockets that are not listed here.
    pub fn is_crowded(&self, others: usize) -> bool {
        self.files + others >= self.all_files / CROWDED_PART
    }

    /// Returns the worker for the first socket. Each further socket goes to the next worker.
    pub fn add(&mut self, key: ListenerKey, sockets: &[Arc<OwnedFd>]) -> usize {
        self.remove(key);
        self.files += sockets.len();
        self.sockets.insert(key, sockets.to_vec());
        let first = self.turn;
        self.turn = (first + sockets.len()) % self.workers;
        first
    }

    pub fn remove(&mut self, key: ListenerKey) {
        self.files -= self.sockets.remove(&key).map_or(0, |sockets| sockets.len());
    }
}
