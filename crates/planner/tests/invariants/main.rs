//! The planner's invariants, over seeded random histories.
#![allow(clippy::unwrap_used, reason = "a test's helpers fail by panicking")]

mod every_input;
mod history;
mod ingresses;
mod random_gateways;
mod random_ingresses;
mod random_inputs;
mod store;

use std::collections::BTreeMap;

use history::{Edit, edits, name};
use loadline_model::{BalancerId, Change, Ingress, Input, NodePlan, Owner, PoolDetails, Verdict, Write};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use store::{Leader, Store};

/// Plays the edits, and lets the planner come to rest after each.
fn settled(edits: &[Edit]) -> (Store, Leader) {
    let mut store = Store::default();
    let mut leader = Leader::start(&store);
    for edit in edits {
        store.edit(edit);
        leader.settle(&mut store);
    }
    (store, leader)
}

fn addresses(store: &Store) -> BTreeMap<BalancerId, Vec<std::net::IpAddr>> {
    let records = store.inputs().ledger.balancers.iter();
    records.map(|(id, record)| (id.clone(), record.addresses.iter().map(|assigned| assigned.ip).collect())).collect()
}

fn whole_plan(leader: &mut Leader) -> NodePlan {
    leader.planner.spec_changes().into_iter().filter_map(|(id, spec)| Some((id, spec?.plan))).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

    /// Invariant 4. Each turn edits an input, lets one leader catch up a little, or lets it make one write.
    #[test]
    fn two_leaders_with_stale_views_never_give_an_address_out_twice(
        turns in vec((edits(1..2), 0..2usize, 0..6u8), 0..150),
    ) {
        let mut store = Store::default();
        let mut leaders = [Leader::start(&store), Leader::start(&store)];
        for (edit, leader, action) in turns {
            match action {
                0 => store.edit(&edit[0]),
                1 => leaders[leader].catch_up(&store, 3),
                _ => _ = leaders[leader].write_once(&mut store),
            }
            store.assert_no_address_is_served_twice();
        }
        leaders.iter_mut().for_each(|leader| _ = leader.settle(&mut store));
        store.assert_consistent();
    }

    /// Invariant 4. This covers a fault seen in other balancers: a waiting Service takes a holder's address.
    #[test]
    fn an_address_moves_only_for_an_edit_of_its_own_service_or_the_inventory(history in edits(0..30), last in edits(1..2)) {
        let (mut store, mut leader) = settled(&history);
        let before = addresses(&store);
        let Some(edited) = last[0].service() else { return Ok(()) };
        let was_waiting = |id: &BalancerId| leader.verdict(id) == Some(Verdict::Reject);
        let unmoved: Vec<_> = before.into_iter().filter(|(id, _)| *id != BalancerId::of(&edited) && !was_waiting(id)).collect();
        store.edit(&last[0]);
        leader.settle(&mut store);
        let after = addresses(&store);
        for (id, held) in unmoved {
            prop_assert!(held.iter().all(|ip| after[&id].contains(ip)), "{id} lost one of {held:?}");
        }
    }

    /// Invariant 5.
    #[test]
    fn a_rejected_edit_changes_no_record_and_no_plan_with_or_without_a_restart(history in edits(0..30), victim in 0..5usize, fault in 0..4usize, fields: u16) {
        let (mut store, mut running) = settled(&history);
        let (ledger, plan) = (store.inputs().ledger.clone(), whole_plan(&mut running));
        store.edit(&Edit::SpoilSpec(victim, fault, fields));
        // A machine sees the edit before the leader has judged it, and then the verdict.
        running.catch_up(&store, usize::MAX);
        let mut changed = running.planner.spec_changes();
        running.settle(&mut store);
        changed.extend(running.planner.spec_changes());
        for (id, new) in changed {
            prop_assert_eq!(new.as_ref().map(|spec| &spec.plan), plan.get(&id));
        }
        for _ in 0..2 {
            let mut restarted = Leader::start(&store);
            restarted.settle(&mut store);
            prop_assert_eq!(&store.inputs().ledger, &ledger);
            prop_assert_eq!(&whole_plan(&mut restarted), &plan);
            prop_assert!(restarted.verdict(&BalancerId::of(&name(victim))).is_none_or(|verdict| verdict == Verdict::Reject));
        }
    }

    /// Invariant 5.
    #[test]
    fn deleting_needs_no_valid_configuration_and_leaves_nothing(history in edits(0..30), fault in 0..4usize) {
        let (mut store, mut leader) = settled(&history);
        (0..5).flat_map(|index| [Edit::Spoil(index, fault), Edit::Delete(index)]).for_each(|edit| store.edit(&edit));
        (0..3).for_each(|pool| store.edit(&Edit::Pool(pool, 0)));
        leader.settle(&mut store);
        prop_assert_eq!(&store.inputs().ledger, &Default::default());
        prop_assert!(store.inputs().services.is_empty());
    }

    /// Invariant 7. It also shows that no change fails to wake a Service that it affects.
    #[test]
    fn at_rest_a_restart_writes_nothing_in_whatever_order_it_learns_the_inputs(history in edits(0..40), order: u64) {
        let (mut store, _) = settled(&history);
        store.assert_consistent();
        prop_assert_eq!(Leader::start_shuffled(&store, order).settle(&mut store), Vec::<Write>::new());
    }

    /// Invariant 7.
    #[test]
    fn the_order_of_inputs_changes_no_decision(history in edits(0..15), batch in edits(0..15), orders: [u64; 2]) {
        let [first, second] = orders.map(|order| {
            let (mut store, _) = settled(&history);
            batch.iter().for_each(|edit| store.edit(edit));
            Leader::start_shuffled(&store, order).settle(&mut store);
            store.inputs().clone()
        });
        prop_assert_eq!(first, second);
    }

    /// Invariant 7.
    #[test]
    fn a_crash_between_any_two_writes_converges(history in edits(0..15), batch in edits(1..10)) {
        let prepared = || {
            let (mut store, _) = settled(&history);
            batch.iter().for_each(|edit| store.edit(edit));
            store
        };
        let mut undisturbed = prepared();
        let writes = Leader::start(&undisturbed).settle(&mut undisturbed).len();
        for crash_after in 0..writes {
            let mut store = prepared();
            let mut doomed = Leader::start(&store);
            (0..crash_after).for_each(|_| _ = doomed.write_once(&mut store));
            store.assert_no_address_is_served_twice();
            Leader::start(&store).settle(&mut store);
            store.assert_consistent();
            prop_assert_eq!(addresses(&store), addresses(&undisturbed), "after {} writes", crash_after);
        }
    }
}

#[test]
fn an_endpoint_change_costs_one_plan_and_no_write() {
    let services = (0..4).map(|index| Edit::Put(index, history::Wish::default()));
    let (mut store, mut leader) = settled(&[Edit::Pool(0, 4)].into_iter().chain(services).collect::<Vec<_>>());
    assert_eq!(whole_plan(&mut leader).len(), 4);
    store.edit(&Edit::Endpoints(2, 3));
    assert_eq!(leader.settle(&mut store), []);
    assert_eq!(whole_plan(&mut leader).into_keys().collect::<Vec<_>>(), [BalancerId::of(&name(2))]);
}

#[test]
fn of_two_rivals_the_older_wins_and_a_named_address_is_not_given_to_one_that_would_take_any() {
    let mut store = Store::default();
    let fixed = |created| history::Wish { fixed: Some(1), created, ..Default::default() };
    [Edit::Pool(0, 3), Edit::Put(0, Default::default()), Edit::Put(1, fixed(9)), Edit::Put(2, fixed(5))]
        .iter()
        .for_each(|edit| store.edit(edit));
    Leader::start(&store).settle(&mut store);
    let claims: Vec<String> = store.inputs().ledger.claims.iter().map(|(ip, id)| format!("{ip} {id}")).collect();
    assert_eq!(claims, ["192.0.2.1 test.s2", "192.0.2.2 test.s0"]);
}

#[test]
fn a_removed_pool_moves_nothing_and_is_named() {
    let (mut store, mut leader) = settled(&[Edit::Pool(0, 2), Edit::Put(0, Default::default())]);
    let before = addresses(&store);
    store.apply(Change::Pool("p0".into(), None));
    leader.settle(&mut store);
    assert_eq!(addresses(&store), before);
    assert_eq!(leader.planner.judge(&name(0)).unwrap().diagnostics[0].code, "address_outside_pools");
}

#[test]
fn an_unreadable_service_keeps_its_balancer_across_a_restart_until_it_is_deleted() {
    let (mut store, mut leader) = settled(&[Edit::Pool(0, 2), Edit::Put(0, Default::default()), Edit::Endpoints(0, 2)]);
    let plan = whole_plan(&mut leader);
    store.apply(Change::Service(name(0), None));
    let mut restarted = Leader::start(&store);
    restarted.planner.take(Input::InvalidOwner(Owner::Service(name(0)), Some("a slip".into())));
    assert_eq!((restarted.settle(&mut store), whole_plan(&mut restarted)), (vec![], plan));
    restarted.planner.take(Input::InvalidOwner(Owner::Service(name(0)), None));
    restarted.settle(&mut store);
    assert!(store.inputs().ledger.claims.is_empty());
}

#[test]
fn a_node_port_that_a_rejected_edit_gave_up_is_left_out_once_another_service_has_it() {
    let by_nodes = history::Wish { node_ports: true, ..Default::default() };
    let history = [Edit::Pool(0, 2), Edit::Node(0, true), Edit::Put(0, by_nodes), Edit::Endpoints(0, 1)];
    let (mut store, mut leader) = settled(&history);
    let original = store.inputs().services[&name(0)].ports.clone();
    let members =
        |leader: &mut Leader| whole_plan(leader)[&BalancerId::of(&name(0))].listeners[0].groups[0].members.len();
    store.edit(&Edit::SpoilSpec(0, 0, 1 << 3));
    leader.settle(&mut store);
    assert!(leader.planner.judge(&name(0)).unwrap().diagnostics.iter().any(|found| found.code == "node_port_lost"));
    assert_eq!(members(&mut leader), 1);
    let other = loadline_model::Service { ports: original, ..Default::default() };
    store.apply(Change::Service(name(1), Some(Box::new(other))));
    leader.settle(&mut store);
    assert_eq!(members(&mut leader), 0);
}

#[test]
fn an_address_from_another_controller_is_kept_if_any_pool_has_it_and_else_its_loss_is_a_warning() {
    for (shown, warnings) in [("192.0.2.0", 0), ("192.0.2.7", 0), ("198.51.100.1", 0), ("203.0.113.9", 1)] {
        let mut planner =
            loadline_planner::Planner::new(loadline_planner::Options::new(loadline_planner::Site::Folder));
        let mut details = PoolDetails::default();
        details.networks = vec!["192.0.2.0/29".parse().unwrap()];
        planner.take(Input::PoolDetails("p0".into(), Some(details)));
        [Edit::Pool(0, 6), Edit::Pool(1, 2)].iter().for_each(|edit| planner.apply(edit.change(planner.inputs())));
        let Change::Service(name, Some(mut service)) = Edit::Put(0, Default::default()).change(planner.inputs()) else {
            unreachable!()
        };
        service.status.ingress = vec![Ingress { ip: shown.parse().ok(), hostname: None, proxied: false }];
        planner.apply(Change::Service(name, Some(service)));
        let events = planner.settle().events;
        assert_eq!(
            events.iter().filter(|(_, event)| event.warning && event.reason == "AddressChanged").count(),
            warnings
        );
        assert_eq!(planner.inputs().ledger.claims.contains_key(&shown.parse().unwrap()), warnings == 0);
    }
}
