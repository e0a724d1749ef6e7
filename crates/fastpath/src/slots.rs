//! The table of member IDs from which the kernel picks: by hash, by round-robin or by least connections.

use std::collections::HashSet;

use loadline_members::Rotation;
use loadline_model::mix;

/// The possible table sizes. Maglev needs a prime size.
const SIZES: [usize; 9] = [251, 509, 1021, 2039, 4093, 8191, 16_381, 32_749, MAX_SIZE];
const MAX_SIZE: usize = 65_521;
/// The slots for the member with the lowest weight. Shares are then accurate to within a fiftieth.
const SLOTS_A_MEMBER: u64 = 50;

#[derive(Clone, Copy, Debug)]
pub struct Choice {
    pub id: u32,
    pub weight: u32,
    pub is_eligible: bool,
}

fn eligible(choices: &[Choice]) -> impl Iterator<Item = &Choice> + Clone {
    choices.iter().filter(|choice| choice.is_eligible && choice.weight > 0)
}

/// A table that lists each eligible member once.
pub fn each_once(choices: &[Choice]) -> Vec<u32> {
    eligible(choices).map(|choice| choice.id).collect()
}

/// One round of the proxy's round robin, or as much of it as fits.
pub fn in_turn(choices: &[Choice]) -> Vec<u32> {
    let (ids, rotation) = (each_once(choices), Rotation::new(eligible(choices).map(|choice| choice.weight), None));
    (0..rotation.round().min(MAX_SIZE as u64)).filter_map(|turn| ids.get(rotation.index_at(turn)?).copied()).collect()
}

/// Maglev's table (Eisenbud and others, 2016), with weights. Every machine and release must build the same table.
///
/// An eligible member keeps every slot that it has when all members are eligible. So a machine that has taken an
/// address over still finds the flows of the live members, whatever has happened to the others.
pub fn maglev(choices: &[Choice]) -> Vec<u32> {
    let mut table = fill(choices);
    if choices.iter().any(|choice| !choice.is_eligible) {
        let all: Vec<Choice> = choices.iter().map(|choice| Choice { is_eligible: true, ..*choice }).collect();
        let usable: HashSet<u32> = eligible(choices).map(|choice| choice.id).collect();
        table
            .iter_mut()
            .zip(fill(&all))
            .filter(|(_, first)| usable.contains(first))
            .for_each(|(slot, first)| *slot = first);
    }
    table
}

/// Builds a Maglev table. Its size depends on all members, but only the eligible ones get slots.
fn fill(choices: &[Choice]) -> Vec<u32> {
    let weights = || choices.iter().map(|choice| u64::from(choice.weight)).filter(|weight| *weight > 0);
    let wanted = weights().sum::<u64>() * SLOTS_A_MEMBER / weights().min().unwrap_or(1);
    let size = SIZES.into_iter().find(|size| *size as u64 >= wanted).unwrap_or(MAX_SIZE);
    let Some(heaviest) = eligible(choices).map(|choice| choice.weight).max() else { return Vec::new() };

    let start = |choice: &Choice| {
        let hash = mix(choice.id.into());
        (*choice, (hash >> 32) as usize % size, hash as u32 as usize % (size - 1) + 1, 0)
    };
    let mut takers: Vec<(Choice, usize, usize, u32)> = eligible(choices).map(start).collect();
    let (mut table, mut free) = (vec![0; size], size);
    loop {
        for (choice, position, stride, credit) in &mut takers {
            *credit += choice.weight;
            if *credit < heaviest {
                continue;
            }
            *credit -= heaviest;
            while table[*position] != 0 {
                // A division here would take most of the table's time.
                *position += *stride;
                *position -= if *position >= size { size } else { 0 };
            }
            table[*position] = choice.id;
            free -= 1;
            if free == 0 {
                return table;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn choices(weights: &[u32]) -> Vec<Choice> {
        (1..).zip(weights).map(|(id, &weight)| Choice { id, weight, is_eligible: true }).collect()
    }

    fn share(table: &[u32], id: u32) -> f64 {
        table.iter().filter(|slot| **slot == id).count() as f64 / table.len() as f64
    }

    #[test]
    fn maglev_follows_the_weights_to_within_a_fiftieth() {
        for weights in [&[1][..], &[1, 1, 1], &[90, 10], &[1000, 1, 0], &[7; 100]] {
            let (table, total) = (maglev(&choices(weights)), f64::from(weights.iter().sum::<u32>()));
            for (id, weight) in (1..).zip(weights) {
                let due = f64::from(*weight) / total;
                assert!((share(&table, id) - due).abs() <= due / 50.0, "member {id} of {weights:?}");
            }
        }
    }

    #[test]
    fn groups_keep_their_shares_when_their_members_have_unlike_weights() {
        // One member has 70%, and a hundred share the rest. The last member gets no new connection.
        let mut members = choices(&[&[700][..], &[3; 100], &[0]].concat());
        members[101].is_eligible = false;
        for layout in [in_turn, maglev] {
            let table = layout(&members);
            assert!((share(&table, 1) - 0.7).abs() < 0.01, "{}", share(&table, 1));
            assert_eq!(share(&table, 102), 0.0);
        }
    }

    #[test]
    fn a_member_that_goes_down_moves_few_of_the_others_slots() {
        let mut members = choices(&[1; 20]);
        let before = maglev(&members);
        members[7].is_eligible = false;
        let after = maglev(&members);
        let moved = before.iter().zip(&after).filter(|(before, after)| before != after && **before != 8).count();
        assert_eq!((after.len(), share(&after, 8)), (before.len(), 0.0));
        assert!(moved < before.len() / 25, "{moved} of {}", before.len());
    }

    #[test]
    fn the_table_is_the_same_in_every_release() {
        assert_eq!(maglev(&choices(&[1, 1, 2]))[..12], [3, 3, 3, 3, 3, 3, 3, 2, 2, 2, 1, 3]);
    }

    #[test]
    fn turns_are_exact_and_with_no_eligible_member_there_are_no_slots() {
        let table = in_turn(&choices(&[30, 10, 0]));
        assert_eq!((table.len(), share(&table, 1)), (4, 0.75));
        for layout in [each_once, in_turn, maglev] {
            assert_eq!(layout(&choices(&[0])), [0; 0]);
        }
    }
}
