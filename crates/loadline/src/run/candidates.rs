//! Merges a listener's groups into the one list of members that the kernel path chooses from.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use loadline_members::{Candidate, Group, Health};
use loadline_model::gcd;
use loadline_proxy::Listener;

/// The most parts that a unit of a group's share is cut into. Where exact weights would need more, they are rounded.
const MAX_PARTS: u64 = 1 << 24;
/// The merged weights add up to about this at most, so that the kernel's largest table has a slot for each unit.
const MAX_TOTAL: u64 = 60_000;

/// A group's members, and the weight that the route gives the group.
struct Share {
    weight: u32,
    members: Vec<Candidate>,
}

/// A listener on the kernel path has one route. Members that get no new connection are listed too, to keep their flows.
pub fn candidates(listener: &Listener) -> Vec<Candidate> {
    let router = &listener.config().router;
    let unweighted = |group: &Group| Share { weight: 0, members: group.candidates() };
    let mut shares: Vec<Share> = router.groups.iter().map(unweighted).collect();
    for backend in router.table().routes().take(1).flat_map(|(_, route)| &route.backends) {
        if let Some(share) = backend.group.and_then(|group| shares.get_mut(group)) {
            share.weight = share.weight.saturating_add(backend.weight);
        }
    }
    merge(shares)
}

/// Divides each group's weight among its eligible members. A group that has none leaves its share to the others.
fn merge(mut shares: Vec<Share>) -> Vec<Candidate> {
    if let [Share { weight: 1.., members }] = &mut shares[..] {
        return std::mem::take(members);
    }
    let parts = common_multiple(shares.iter().filter(|share| share.weight > 0).map(Share::eligible_weight));
    let mut merged: BTreeMap<SocketAddr, (&Candidate, u64)> = BTreeMap::new();
    for (member, weight) in shares.iter().flat_map(|share| share.divide(parts)) {
        let (kept, sum) = merged.entry(member.address).or_insert((member, 0));
        *sum = sum.saturating_add(weight);
        // The groups may have different probes, and the member's flows go on while either finds it alive.
        if kept.health == Health::Down {
            *kept = member;
        }
    }
    let weights = reduce(merged.values().map(|(_, weight)| *weight).collect());
    let weighted = |((member, _), weight): ((&Candidate, u64), u32)| Candidate {
        weight,
        is_eligible: weight > 0,
        ..member.clone()
    };
    merged.into_values().zip(weights).map(weighted).collect()
}

impl Share {
    fn eligible_weight(&self) -> u64 {
        self.members.iter().filter(|member| member.is_eligible).map(|member| u64::from(member.weight)).sum()
    }

    /// Each member with its portion of the group's weight times `parts`.
    fn divide(&self, parts: u64) -> impl Iterator<Item = (&Candidate, u64)> {
        let (whole, total) = (u64::from(self.weight) * parts, self.eligible_weight());
        let portion = move |member: &Candidate| scale(member.weight.into(), whole, total.into());
        self.members.iter().map(move |member| (member, if member.is_eligible { portion(member) } else { 0 }))
    }
}

/// The least common multiple of the totals that are not 0, or else [`MAX_PARTS`].
fn common_multiple(totals: impl Iterator<Item = u64>) -> u64 {
    let with =
        |multiple: u64, total| multiple.checked_mul(total / gcd(multiple, total)).filter(|next| *next <= MAX_PARTS);
    totals.filter(|total| *total > 0).try_fold(1, with).unwrap_or(MAX_PARTS)
}

/// The smallest whole weights with the same ratios, rounded if they would add up to more than [`MAX_TOTAL`].
fn reduce(weights: Vec<u64>) -> Vec<u32> {
    let unit = weights.iter().copied().fold(0, gcd).max(1);
    let total: u128 = weights.iter().copied().map(u128::from).sum();
    let reduced_total = (total / u128::from(unit)).min(MAX_TOTAL.into()) as u64;
    weights.into_iter().map(|weight| scale(weight, reduced_total, total) as u32).collect()
}

/// The portion of `whole` that `part` has of `total`. It is rounded, but never down to 0.
fn scale(part: u64, whole: u64, total: u128) -> u64 {
    match u128::from(part) * u128::from(whole) {
        0 => 0,
        product => ((product + total / 2) / total).max(1) as u64,
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;

    fn member(port: u16, weight: u32) -> Candidate {
        let address = (Ipv4Addr::new(192, 0, 2, 1), port).into();
        Candidate { address, weight, node: None, health: Health::Up, is_eligible: true }
    }

    fn down(port: u16) -> Candidate {
        Candidate { health: Health::Down, is_eligible: false, ..member(port, 1) }
    }

    fn share(weight: u32, ports: impl IntoIterator<Item = u16>) -> Share {
        Share { weight, members: ports.into_iter().map(|port| member(port, 1)).collect() }
    }

    fn weights(shares: Vec<Share>) -> Vec<u32> {
        let merged = merge(shares);
        assert!(merged.iter().all(|member| member.is_eligible == (member.weight > 0)));
        merged.iter().map(|member| member.weight).collect()
    }

    #[test]
    fn one_group_is_left_as_it_is() {
        let members = vec![member(1, 10), member(2, 20), down(3)];
        assert_eq!(merge(vec![Share { weight: 7, members: members.clone() }]), members);
    }

    #[test]
    fn a_group_gets_its_share_however_many_eligible_members_it_has() {
        assert_eq!(weights(vec![share(70, [1]), share(30, [2, 3, 4])]), [7, 1, 1, 1]);
        let members = vec![member(2, 10), down(3), member(4, 30)];
        assert_eq!(weights(vec![share(1, [1]), Share { weight: 1, members }]), [4, 1, 0, 3]);
        assert_eq!(weights(vec![share(1, [1]), Share { weight: 9, members: vec![down(2)] }]), [1, 0]);
    }

    #[test]
    fn a_group_of_weight_0_keeps_its_members_and_gets_nothing() {
        assert_eq!(weights(vec![share(0, [1]), share(5, [2])]), [0, 1]);
        assert_eq!(weights(vec![share(0, [1])]), [0]);
    }

    #[test]
    fn a_member_of_two_groups_is_listed_once() {
        assert_eq!(weights(vec![share(1, [1, 2]), share(1, [2, 3])]), [1, 2, 1]);
        assert_eq!(merge(vec![Share { weight: 1, members: vec![down(1)] }, share(1, [1])]), [member(1, 1)]);
    }

    #[test]
    fn large_weights_are_rounded_and_starve_no_member() {
        let sizes = [97, 101, 103, 107, 109];
        let group = |(number, size): (u16, u16)| share(u32::MAX - u32::from(number), number * 200..number * 200 + size);
        let rounded = weights((0..).zip(sizes).map(group).collect());
        let (first, total) = (rounded[..97].iter().sum::<u32>(), rounded.iter().sum::<u32>());
        assert!((f64::from(first) / f64::from(total) - 0.2).abs() < 0.002 && total < 61_000, "{first} of {total}");
        assert_eq!(weights(vec![share(1_000_000, [1]), share(1, [2])]), [60_000, 1]);
    }
}
