//! Which decision has read which keys.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::world::KeyHash;

/// `R` names a decision: an owner for an admission, or a balancer for a plan.
#[derive(Debug)]
pub(super) struct Dependencies<R> {
    /// Each reader's keys, sorted.
    reads: BTreeMap<Arc<R>, Box<[KeyHash]>>,
    /// The same pairs by key. The reader is an `Option` only so that a range can start before all readers.
    readers: BTreeSet<(KeyHash, Option<Arc<R>>)>,
    /// Keys whose readers have not been woken yet.
    deferred: BTreeSet<KeyHash>,
}

impl<R> Default for Dependencies<R> {
    fn default() -> Self {
        Self { reads: BTreeMap::new(), readers: BTreeSet::new(), deferred: BTreeSet::new() }
    }
}

impl<R: Ord + Clone> Dependencies<R> {
    /// Replaces what `reader` has read. With no keys, the reader is forgotten.
    pub fn set(&mut self, reader: &R, keys: BTreeSet<KeyHash>) {
        let (reader, former) = self.reads.remove_entry(reader).unwrap_or_else(|| (Arc::new(reader.clone()), [].into()));
        for key in former.iter().filter(|key| !keys.contains(key)) {
            self.readers.remove(&(*key, Some(Arc::clone(&reader))));
        }
        for key in keys.iter().filter(|key| former.binary_search(key).is_err()) {
            self.readers.insert((*key, Some(Arc::clone(&reader))));
        }
        if !keys.is_empty() {
            self.reads.insert(reader, keys.into_iter().collect());
        }
    }

    pub fn knows(&self, reader: &R) -> bool {
        self.reads.contains_key(reader)
    }

    pub fn readers_of(&self, key: KeyHash) -> impl Iterator<Item = &R> {
        let pairs = self.readers.range((key, None)..).take_while(move |(read, _)| *read == key);
        pairs.filter_map(|(_, reader)| reader.as_deref())
    }

    /// Notes that `key` is stale, at a cost that doesn't grow with its readers.
    pub fn defer(&mut self, key: KeyHash) {
        if self.readers_of(key).next().is_some() {
            self.deferred.insert(key);
        }
    }

    /// The readers of the keys that were deferred since the last call.
    pub fn take_deferred(&mut self) -> BTreeSet<R> {
        let keys = std::mem::take(&mut self.deferred);
        keys.into_iter().flat_map(|key| self.readers_of(key)).cloned().collect()
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.reads.is_empty() && self.readers.is_empty()
    }
}
