//! Counts clients' requests against their rates, by the generic cell rate algorithm. There is no clock here.

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::Duration;

use hashlink::LinkedHashMap;
use loadline_members::Moment;
use loadline_model::Rate;

const SWEEP_EVERY: Duration = Duration::from_secs(1);
const NANOS_A_MILLI: u64 = 1_000_000;
const NANOS_A_SECOND: u64 = 1_000_000_000;

/// A client, with a rate's requests and seconds. A count means nothing at another rate.
type Key = (IpAddr, u32, u32);
/// Maps each bucket to the time at which it will be empty, in nanoseconds. The last used is at the back.
type Zone = LinkedHashMap<Key, u64>;

/// Holds at most `capacity` buckets. When it is full, a zone can take room only from one that has more than its share.
pub(super) struct Buckets {
    zones: HashMap<u64, Zone>,
    length: usize,
    capacity: usize,
    next_sweep: Moment,
}

impl Buckets {
    pub fn new(capacity: usize) -> Self {
        Self { zones: HashMap::new(), length: 0, capacity, next_sweep: Moment::ZERO }
    }

    /// Whether the request is within every rate. A refused one counts against none of them, as in nginx.
    pub fn admit(&mut self, zone: u64, client: IpAddr, rates: &[Rate], now: Moment) -> bool {
        self.sweep(now);
        let (now, key) = (nanos(now), |rate: &Rate| (client, rate.requests, rate.seconds));
        let mut backlog = |rate: &Rate| {
            let empty_at = self.zones.get_mut(&zone).and_then(|buckets| buckets.to_back(&key(rate)).copied());
            empty_at.map_or(0, |empty_at| empty_at.saturating_sub(now))
        };
        let after = |rate: &Rate| {
            let interval = u64::from(rate.seconds) * NANOS_A_SECOND / u64::from(rate.requests.max(1));
            let backlog =
                Some(backlog(rate)).filter(|backlog| *backlog <= interval.saturating_mul(rate.burst.into()))?;
            Some((key(rate), now.saturating_add(backlog).saturating_add(interval)))
        };
        let Some(buckets) = rates.iter().map(after).collect::<Option<Vec<_>>>() else { return false };
        buckets.into_iter().for_each(|(key, empty_at)| self.store(zone, key, empty_at));
        true
    }

    fn store(&mut self, zone: u64, key: Key, empty_at: u64) {
        let is_new = self.zones.entry(zone).or_default().insert(key, empty_at).is_none();
        self.length += usize::from(is_new);
        if self.length > self.capacity {
            self.evict(zone);
        }
    }

    /// Forgets the client that was seen longest ago, in the growing zone if that is over its share, or else in the
    /// largest.
    fn evict(&mut self, growing: u64) {
        let share = (self.capacity / self.zones.len()).max(1);
        let is_over_its_share = self.zones.get(&growing).is_some_and(|buckets| buckets.len() > share);
        let largest = || self.zones.iter().max_by_key(|(_, buckets)| buckets.len()).map(|(zone, _)| *zone);
        let Some(zone) = is_over_its_share.then_some(growing).or_else(largest) else { return };
        let Some(buckets) = self.zones.get_mut(&zone) else { return };
        self.length -= usize::from(buckets.pop_front().is_some());
        if buckets.is_empty() {
            self.zones.remove(&zone);
        }
    }

    /// Forgets empty buckets. Each zone also gives back the memory of a past flood.
    fn sweep(&mut self, now: Moment) {
        if now < self.next_sweep {
            return;
        }
        self.next_sweep = now + SWEEP_EVERY;
        self.zones.retain(|_, buckets| {
            buckets.retain(|_, empty_at| *empty_at > nanos(now));
            buckets.shrink_to_fit();
            !buckets.is_empty()
        });
        self.length = self.zones.values().map(Zone::len).sum();
    }
}

fn nanos(moment: Moment) -> u64 {
    moment.millis().saturating_mul(NANOS_A_MILLI)
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;

    fn client(number: u32) -> IpAddr {
        Ipv4Addr::from_bits(number).into()
    }

    /// How many of 100 requests at once pass.
    fn passing(buckets: &mut Buckets, zone: u64, number: u32, rates: &[Rate], millis: u64) -> usize {
        let now = Moment::ZERO + Duration::from_millis(millis);
        (0..100).filter(|_| buckets.admit(zone, client(number), rates, now)).count()
    }

    #[test]
    fn a_client_gets_its_burst_and_then_its_rate() {
        let (mut buckets, rates) = (Buckets::new(8), [Rate::new(2, 1, 10)]);
        let passed = [0, 499, 500, 2500, 60_000].map(|millis| passing(&mut buckets, 1, 1, &rates, millis));
        assert_eq!(passed, [11, 0, 1, 4, 11]);
    }

    #[test]
    fn clients_and_zones_are_counted_apart() {
        let (mut buckets, rates) = (Buckets::new(8), [Rate::new(1, 60, 0)]);
        let passed =
            [(1, 1), (1, 2), (2, 1), (1, 1)].map(|(zone, number)| passing(&mut buckets, zone, number, &rates, 0));
        assert_eq!(passed, [1, 1, 1, 0]);
    }

    #[test]
    fn a_request_that_one_rate_refuses_counts_against_no_other() {
        let (mut buckets, rates) = (Buckets::new(8), [Rate::new(1, 60, 2), Rate::new(1, 1, 0)]);
        let passed = [0, 1000, 2000, 3000].map(|millis| passing(&mut buckets, 1, 1, &rates, millis));
        assert_eq!(passed, [1, 1, 1, 0]);
    }

    #[test]
    fn a_flood_stays_within_the_capacity_and_spares_other_zones() {
        let (mut buckets, rates) = (Buckets::new(8), [Rate::new(1, 60, 0)]);
        assert_eq!(passing(&mut buckets, 1, 1, &rates, 0), 1);
        assert!((0..1000).all(|number| buckets.admit(2, client(number), &rates, Moment::ZERO)));
        assert_eq!([1, 3, 3].map(|zone| passing(&mut buckets, zone, 1, &rates, 0)), [0, 1, 0]);
        assert_eq!(buckets.zones.values().map(Zone::len).sum::<usize>(), 8);
    }

    #[test]
    fn empty_buckets_are_forgotten() {
        let (mut buckets, rates) = (Buckets::new(8), [Rate::new(1, 1, 0)]);
        assert_eq!([(1, 0), (2, 5000)].map(|(zone, millis)| passing(&mut buckets, zone, 1, &rates, millis)), [1, 1]);
        assert_eq!((buckets.length, buckets.zones.len()), (1, 1));
    }
}
