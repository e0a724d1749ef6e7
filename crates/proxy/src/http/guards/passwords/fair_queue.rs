//! A bounded queue in which owners take turns, so that a flood for one delays the others by only one job.

use std::collections::VecDeque;
use std::hash::Hash;

use hashlink::LinkedHashMap;

const MAX_JOBS: usize = 1024;
const MAX_JOBS_FOR_AN_OWNER: usize = 256;

pub(super) struct FairQueue<K, J> {
    /// The first owner has the next turn. None has an empty list.
    owners: LinkedHashMap<K, VecDeque<J>>,
    length: usize,
}

impl<K: Clone + Eq + Hash, J> FairQueue<K, J> {
    pub fn new() -> Self {
        Self { owners: LinkedHashMap::new(), length: 0 }
    }

    /// Drops the job if there is no room for it. In a full queue it replaces the last job of an owner that has more.
    pub fn push(&mut self, owner: &K, job: J) {
        let waiting = self.owners.get(owner).map_or(0, VecDeque::len);
        if waiting >= MAX_JOBS_FOR_AN_OWNER || (self.length >= MAX_JOBS && !self.shorten_longest(waiting + 1)) {
            return;
        }
        self.length += 1;
        match self.owners.get_mut(owner) {
            Some(jobs) => jobs.push_back(job),
            None => drop(self.owners.insert(owner.clone(), [job].into())),
        }
    }

    pub fn pop(&mut self) -> Option<J> {
        let (owner, mut jobs) = self.owners.pop_front()?;
        let job = jobs.pop_front();
        self.length -= 1;
        if !jobs.is_empty() {
            self.owners.insert(owner, jobs);
        }
        job
    }

    /// Returns false if no owner has more than `than` jobs.
    fn shorten_longest(&mut self, than: usize) -> bool {
        let longest = self.owners.values_mut().max_by_key(|jobs| jobs.len()).filter(|jobs| jobs.len() > than);
        longest.and_then(VecDeque::pop_back).inspect(|_| self.length -= 1).is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn flooded_by(owners: usize) -> FairQueue<usize, usize> {
        let mut queue = FairQueue::new();
        (0..owners).for_each(|owner| (0..MAX_JOBS).for_each(|_| queue.push(&owner, owner)));
        queue
    }

    #[test]
    fn one_owner_cannot_fill_the_queue() {
        let mut queue = flooded_by(1);
        assert_eq!(std::iter::from_fn(|| queue.pop()).count(), MAX_JOBS_FOR_AN_OWNER);
    }

    #[test]
    fn a_newcomer_to_a_full_queue_waits_for_one_job_of_each_owner() {
        let mut queue = flooded_by(8);
        queue.push(&99, 99);
        let order: Vec<usize> = std::iter::from_fn(|| queue.pop()).collect();
        assert_eq!((&order[..9], order.len()), (&[0, 1, 2, 3, 4, 5, 6, 7, 99][..], MAX_JOBS));
    }
}
