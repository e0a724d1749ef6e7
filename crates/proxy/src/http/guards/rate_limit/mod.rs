//! Limits each client's rate, and its requests under way. All workers share one table, which outlasts every edit.

mod buckets;

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::hash::{BuildHasher, RandomState};
use std::net::{IpAddr, Ipv6Addr};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use buckets::Buckets;
use loadline_members::Moment;
use loadline_model::RateLimit;

use crate::http::refusal::Refusal;

/// Two workers wait for each other only if their clients fall into the same shard.
const SHARDS: usize = 64;
/// A full table then takes about 20 MB.
const BUCKETS_A_SHARD: usize = 4096;

static TABLE: LazyLock<Table> = LazyLock::new(|| Table {
    hasher: RandomState::new(),
    shards: std::array::from_fn(|_| {
        Mutex::new(Shard { buckets: Buckets::new(BUCKETS_A_SHARD), under_way: HashMap::new() })
    }),
});

struct Table {
    /// Its key is random, so nobody can aim a flood at one shard.
    hasher: RandomState,
    shards: [Mutex<Shard>; SHARDS],
}

struct Shard {
    buckets: Buckets,
    /// Each entry has an open request, so the workers' budgets of connections bound this map.
    under_way: HashMap<Key, u32>,
}

/// A zone and a client.
type Key = (u64, IpAddr);

/// Counts as one of a client's requests under way, until it is dropped.
pub(super) struct Place(Key);

/// Counts a request. It gets a place if its zone limits the requests under way.
pub(super) fn admit(limit: &RateLimit, client: IpAddr) -> Result<Option<Place>, Refusal> {
    if limit.exempt.as_ref().is_some_and(|exempt| exempt.admits(client)) {
        return Ok(None);
    }
    let key @ (zone, client) = (limit.zone, subscriber(client));
    let mut shard = shard_of(key);
    if !shard.buckets.admit(zone, client, &limit.rates, Moment::now()) {
        return Err(Refusal::TooFast(limit.status));
    }
    let Some(at_once) = limit.at_once else { return Ok(None) };
    if shard.under_way.get(&key).copied().unwrap_or(0) >= at_once {
        return Err(Refusal::TooManyAtOnce(limit.status));
    }
    *shard.under_way.entry(key).or_default() += 1;
    Ok(Some(Place(key)))
}

/// A client of IPv6 can take any address of its /64.
fn subscriber(client: IpAddr) -> IpAddr {
    match client.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address => address,
    }
}

fn shard_of(key: Key) -> MutexGuard<'static, Shard> {
    TABLE.shards[TABLE.hasher.hash_one(key) as usize % SHARDS].lock().unwrap_or_else(PoisonError::into_inner)
}

impl Drop for Place {
    fn drop(&mut self) {
        if let Entry::Occupied(mut count) = shard_of(self.0).under_way.entry(self.0) {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_place_is_held_for_a_whole_network_until_it_is_dropped() {
        let mut limit = RateLimit::default();
        (limit.at_once, limit.status) = (Some(1), 429);
        let admit = |client: &str| admit(&limit, client.parse().unwrap());
        let place = admit("2001:db8::1").unwrap();
        assert_eq!(admit("2001:db8::2").err(), Some(Refusal::TooManyAtOnce(429)));
        assert!(admit("2001:db8:0:1::1").is_ok());
        drop(place);
        assert!(admit("2001:db8::2").is_ok());
    }
}
