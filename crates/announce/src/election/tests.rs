use super::simulation::{Network, socket};
use super::*;

impl Network {
    /// The one running machine that holds each address.
    #[track_caller]
    fn holders(&self) -> Vec<usize> {
        let holder = |ip: &IpAddr| {
            let running = (0..self.machines.len()).filter(|index| !self.stopped.contains(index));
            let holders: Vec<usize> = running.filter(|index| self.machines[*index].holds(*ip)).collect();
            assert_eq!(holders.len(), 1, "{ip} is held by {holders:?}");
            holders[0]
        };
        self.addresses.iter().map(holder).collect()
    }
}

#[test]
fn each_address_has_one_holder_and_every_machine_knows_it() {
    let network = Network::settled(3, 600);
    let holders = network.holders();
    assert!((0..3).all(|index| holders.iter().filter(|holder| **holder == index).count() > 150));
    for (ip, holder) in network.addresses.iter().zip(holders) {
        assert!(network.machines.iter().all(|machine| machine.holder(*ip) == Some(&format!("m{holder}"))));
    }
    assert!(network.sent.iter().all(|(_, _, datagram)| datagram.len() <= 1232));
}

#[test]
fn only_a_dead_machines_addresses_move_and_they_stay_when_it_returns() {
    let mut network = Network::settled(3, 200);
    let before = network.holders();
    network.stopped.insert(0);
    network.run(450);
    let after = network.holders();
    assert!(before.iter().zip(&after).all(|(before, after)| before == after || *before == 0));
    network.start(0, b"secret");
    network.run(3000);
    assert_eq!(network.holders(), after);
}

#[test]
fn a_machine_that_was_frozen_lets_go_before_it_does_anything_else() {
    let mut network = Network::settled(2, 20);
    network.stopped.insert(0);
    network.sent.clear();
    network.run(1200);
    network.stopped.clear();
    network.announced.clear();
    // The frozen machine's socket has queued the datagrams that arrived meanwhile.
    for (_, _, datagram) in &network.sent {
        network.machines[0].handle_datagram(socket(1), datagram, network.now);
        assert!(network.machines[0].poll(network.now).to_announce.is_empty());
    }
    network.run(3000);
    assert_eq!(network.holders(), [1; 20]);
    assert!(network.announced.iter().all(|(machine, _)| *machine == 1));
}

#[test]
fn after_a_partition_there_is_one_holder_again_and_it_tells_the_neighbours() {
    let mut network = Network::settled(3, 200);
    network.cut_off.insert(2);
    network.run(5000);
    assert_eq!(network.machines[2].held().len(), 200);
    network.stopped.insert(2);
    let meanwhile = network.holders();
    network.stopped.clear();
    network.cut_off.clear();
    network.announced.clear();
    network.run(1000);
    assert_eq!(network.holders(), meanwhile);
    for (ip, holder) in network.addresses.iter().zip(network.holders()) {
        assert!(network.announced.contains(&(holder, *ip)));
    }
}

#[test]
fn an_address_that_the_best_ranked_machines_cannot_serve_goes_to_one_that_can() {
    let mut network = Network::settled(6, 40);
    for (number, ip) in network.addresses.clone().into_iter().enumerate() {
        (0..6).filter(|index| *index != number % 6).for_each(|index| network.machines[index].set_fitness(ip, None));
    }
    network.run(400);
    assert_eq!(network.holders(), (0..40).map(|number| number % 6).collect::<Vec<_>>());
}

#[test]
fn a_machine_that_withdraws_is_replaced_without_waiting_for_its_silence() {
    let mut network = Network::settled(3, 50);
    network.addresses.clone().into_iter().for_each(|ip| network.machines[1].set_fitness(ip, None));
    network.run(30);
    assert!(!network.holders().contains(&1));
}

#[test]
fn packet_loss_moves_nothing() {
    let mut network = Network::settled(3, 100);
    let before = network.holders();
    network.loss_percent = 10;
    network.announced.clear();
    network.run(120_000);
    assert_eq!((network.holders(), network.announced), (before, vec![]));
}

#[test]
fn a_machine_with_another_key_is_not_heard() {
    let mut network = Network::settled(2, 20);
    network.start(1, b"another");
    network.run(3000);
    assert_eq!(network.machines[0].held().len(), 20);
}

#[test]
fn recorded_packets_cannot_keep_a_dead_machine_alive() {
    let mut network = Network::settled(2, 20);
    network.run(10_000);
    network.stopped.insert(1);
    let recording: Vec<_> =
        network.sent.iter().filter(|(from, ..)| *from == 1).map(|(.., datagram)| datagram.clone()).collect();
    for _ in 0..40 {
        recording.iter().for_each(|datagram| network.machines[0].handle_datagram(socket(1), datagram, network.now));
        network.run(100);
    }
    assert_eq!(network.holders(), [0; 20]);
}

#[test]
fn a_pause_of_every_machine_at_once_moves_nothing() {
    let mut network = Network::settled(3, 100);
    // Restart a machine, so that the addresses are not where the hash would put them.
    network.stopped.insert(0);
    network.run(500);
    network.start(0, b"secret");
    network.run(2000);
    let before = network.holders();
    network.now += Duration::from_secs(5);
    network.run(300);
    assert_eq!(network.holders(), before);
}

#[test]
fn a_reluctant_machine_hands_over_what_another_can_take_and_keeps_the_rest() {
    let mut network = Network::settled(2, 40);
    let only_its_own = *network.machines[0].held().first().unwrap();
    network.machines[1].set_fitness(only_its_own, None);
    network.addresses.clone().into_iter().for_each(|ip| network.machines[0].set_fitness(ip, Some(Fitness::Reluctant)));
    network.run(600);
    network.announced.clear();
    network.run(3000);
    assert_eq!(
        (network.holders().len(), network.machines[0].held(), network.announced),
        (40, &[only_its_own].into(), vec![])
    );
}

#[test]
fn a_new_process_takes_over_unnoticed() {
    let mut network = Network::settled(3, 100);
    let (before, state) = (network.holders(), network.machines[1].state(network.now));
    network.start(1, b"secret");
    network.machines[1].take_over(state, network.now);
    for _ in 0..200 {
        network.run(10);
        assert_eq!(network.holders(), before);
    }
}

#[test]
fn a_pod_counts_once_every_live_machine_vouches_for_it() {
    let mut network = Network::settled(3, 1);
    (network.machines[0].vouched, network.machines[1].vouched) = ((0..1000).collect(), (1..1000).collect());
    network.run(1000);
    assert_eq!(network.machines[0].vouched_by_all(), BTreeSet::new());
    network.stopped.insert(2);
    network.run(1000);
    assert_eq!(network.machines[0].vouched_by_all(), (1..1000).collect());
    assert!(network.sent.iter().all(|(_, _, datagram)| datagram.len() <= 1232));
}

const LARGE: usize = 40;

/// The ring's order, starting from machine 0.
fn ring() -> Vec<usize> {
    let (mut order, hash) = (Vec::from_iter(0..LARGE), |index| hash_bytes(format!("m{index}").as_bytes()));
    order.sort_by_key(|index| hash(*index).wrapping_sub(hash(0)));
    order
}

#[test]
fn in_a_large_fleet_a_machine_sends_fast_heartbeats_to_six_others() {
    let mut network = Network::settled(LARGE, 100);
    network.sent.clear();
    network.run(4000);
    let count = |to: usize| network.sent.iter().filter(|sent| (sent.0, sent.1) == (0, to)).count();
    let counts: Vec<usize> = ring().into_iter().skip(1).map(count).collect();
    assert_eq!(counts, [&[80; 3][..], &[2; LARGE - 7], &[80; 3]].concat());
}

#[test]
fn in_a_large_fleet_all_notice_a_death_and_only_its_addresses_move() {
    let mut network = Network::settled(LARGE, 400);
    let before = network.holders();
    network.stopped.insert(0);
    network.run(700);
    assert!(network.machines[1..].iter().all(|machine| !machine.machines()["m0"].is_alive));
    let after = network.holders();
    assert!(before.contains(&0) && before.iter().zip(&after).all(|(before, after)| before == after || *before == 0));
    network.start(0, b"secret");
    network.run(3000);
    assert_eq!(network.holders(), after);
    assert!(network.machines.iter().all(|machine| machine.machines().values().all(|other| other.is_alive)));
}

#[test]
fn machines_that_die_with_all_their_neighbours_are_noticed_as_soon() {
    let mut network = Network::settled(LARGE, 400);
    network.stopped.extend(&ring()[..LARGE / 2]);
    network.run(1200);
    assert_eq!(network.holders().len(), 400);
}

#[test]
fn a_machine_that_only_one_neighbour_cannot_hear_stays_alive_for_the_rest() {
    let mut network = Network::settled(LARGE, 0);
    let neighbour = ring()[1];
    network.broken_links.insert((0, neighbour));
    for _ in 0..300 {
        network.run(10);
        let mut others = (1..LARGE).filter(|index| *index != neighbour);
        assert!(others.all(|index| network.machines[index].machines()["m0"].is_alive));
    }
    assert!(!network.machines[neighbour].machines()["m0"].is_alive);
}

#[test]
fn in_a_large_fleet_neither_loss_nor_a_new_process_moves_anything() {
    let mut network = Network::settled(LARGE, 200);
    let (before, state) = (network.holders(), network.machines[1].state(network.now));
    network.start(1, b"secret");
    network.machines[1].take_over(state, network.now);
    network.run(1000);
    network.announced.clear();
    network.loss_percent = 5;
    network.run(10_000);
    assert_eq!((network.holders(), network.announced), (before, vec![]));
}

#[test]
fn a_machine_that_was_cut_off_from_a_large_fleet_takes_nothing_back() {
    let mut network = Network::settled(LARGE, 200);
    network.cut_off.insert(2);
    network.run(3000);
    network.stopped.insert(2);
    let meanwhile = network.holders();
    network.stopped.clear();
    network.cut_off.clear();
    network.run(1500);
    assert_eq!(network.holders(), meanwhile);
}

#[test]
fn a_report_and_vouched_pods_reach_every_machine_in_datagrams_that_fit() {
    let mut network = Network::settled(LARGE, 0);
    let report = ProbeReport::of((0..200).map(|number| u32::MAX - number));
    network.machines.iter_mut().for_each(|machine| machine.vouched = (0..300).map(|pod| u32::MAX - pod).collect());
    network.machines[0].probe_report = Some(report.clone());
    network.run(60);
    assert!(
        network.machines[1..].iter().all(|machine| machine.probe_reports() == [("m0".into(), report.clone())].into())
    );
    network.run(2100);
    assert_eq!(network.machines[5].vouched_by_all().len(), 300);
    assert!(network.sent.iter().all(|(_, _, datagram)| datagram.len() <= 1232 - 230));
}

impl Network {
    /// Returns the machine that held the only address, gave it up, and has just taken it back.
    fn move_and_move_back(&mut self) -> usize {
        let (ip, first) = (self.addresses[0], self.holders()[0]);
        for (from, to) in [(first, 1 - first), (1 - first, first)] {
            self.machines[to].set_fitness(ip, Some(Fitness::Whole));
            self.machines[from].leave(ip);
            self.machines[from].set_fitness(ip, Some(Fitness::Reluctant));
            self.run(500);
            assert_eq!(self.holders(), [to]);
        }
        first
    }
}

#[test]
fn a_machine_that_takes_an_address_back_stays_a_leaver_for_a_while_even_across_an_upgrade() {
    for is_upgraded in [false, true] {
        let mut network = Network::settled(2, 1);
        let first = network.move_and_move_back();
        if is_upgraded {
            let state = network.machines[first].state(network.now);
            network.start(first, b"secret");
            network.machines[first].take_over(state, network.now);
        }
        network.run(4000);
        assert_eq!(network.machines[1 - first].leavers().len(), 1);
        network.run(1100);
        assert_eq!((network.machines[1 - first].leavers(), network.holders()), (vec![], vec![first]));
    }
}

#[test]
fn a_machine_that_leaves_again_soon_after_its_return_keeps_its_connections() {
    let mut network = Network::settled(2, 1);
    let (ip, first) = (network.addresses[0], network.move_and_move_back());
    network.machines[first].leave(ip);
    network.run(10_000);
    assert_eq!(network.machines[1 - first].leavers().len(), 1);
}
