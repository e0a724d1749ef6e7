//! How full each pool is.

use loadline_model::{AddressPool, AddressRange, ip_to_number};

use super::Planner;
use crate::world::View;

/// JSON's readers keep no larger integer exactly.
const MAX_COUNT: u64 = (1 << 53) - 1;

#[derive(Debug)]
#[non_exhaustive]
pub struct PoolUsage<'a> {
    pub name: &'a str,
    pub pool: &'a AddressPool,
    /// The ranges that the pool hands out addresses from.
    pub ranges: &'a [AddressRange],
    /// The addresses that balancers have or have left reserved.
    pub used: u64,
    pub free: u64,
}

impl Planner {
    /// An address that two pools have counts in both.
    pub fn pool_usage(&self) -> Vec<PoolUsage<'_>> {
        let (view, claims) = (View::new(&self.world), &self.inputs().ledger.claims);
        let claimed = |ranges: &[AddressRange]| -> u64 {
            ranges.iter().map(|range| claims.range(range.first..=range.last).count() as u64).sum()
        };
        let mut usage = Vec::new();
        for (name, pool) in view.pools() {
            let ranges = view.free_ranges(name);
            let offered = disjoint(ranges);
            let size = |range: &AddressRange| (ip_to_number(range.last) - ip_to_number(range.first)).saturating_add(1);
            let all = offered.iter().map(size).fold(0, u128::saturating_add);
            let free = (all - u128::from(claimed(&offered))).min(MAX_COUNT.into()) as u64;
            usage.push(PoolUsage { name, pool, ranges, used: claimed(&disjoint(&pool.ranges)), free });
        }
        usage
    }
}

/// The same addresses, with ranges that overlap joined.
fn disjoint(ranges: &[AddressRange]) -> Vec<AddressRange> {
    let mut ranges = ranges.to_vec();
    ranges.sort_by_key(|range| range.first);
    ranges.dedup_by(|next, kept| {
        let overlaps = next.first <= kept.last;
        if overlaps {
            kept.last = kept.last.max(next.last);
        }
        overlaps
    });
    ranges
}
