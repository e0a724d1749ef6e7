//! Machines on a simulated network, in virtual time. The tests and the benchmark both use it.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::{Duration, Instant};

use loadline_model::mix;

use super::{Election, Fitness, Peers};

const STEP: Duration = Duration::from_millis(10);
const DEAD_AFTER: Duration = Duration::from_millis(400);

pub(super) struct Network {
    pub now: Instant,
    pub machines: Vec<Election>,
    pub addresses: Vec<IpAddr>,
    /// The machines that are not polled and receive nothing.
    pub stopped: BTreeSet<usize>,
    /// The machines that run, but can't send or receive.
    pub cut_off: BTreeSet<usize>,
    /// Each sender whose datagrams to a receiver are lost, with that receiver.
    pub broken_links: BTreeSet<(usize, usize)>,
    pub loss_percent: u64,
    /// Every datagram so far, with its sender and receiver.
    pub sent: Vec<(usize, usize, Vec<u8>)>,
    pub announced: Vec<(usize, IpAddr)>,
    /// If true, a machine is also polled after each datagram that it gets, as the announcer does at worst.
    polls_at_once: bool,
    draws: u64,
}

pub(super) fn socket(index: usize) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, index as u16).into()
}

impl Network {
    pub fn settled(machines: usize, addresses: u32) -> Self {
        let now = Instant::now();
        let mut network = Self {
            now,
            machines: (0..machines).map(|index| Election::new(String::new(), index as u64, DEAD_AFTER, now)).collect(),
            addresses: (0..addresses).map(|number| Ipv4Addr::from_bits(0xc612_0000 + number).into()).collect(),
            stopped: BTreeSet::new(),
            cut_off: BTreeSet::new(),
            broken_links: BTreeSet::new(),
            loss_percent: 0,
            sent: Vec::new(),
            announced: Vec::new(),
            polls_at_once: false,
            draws: 0,
        };
        (0..machines).for_each(|index| network.start(index, b"secret"));
        network.run(2000);
        network
    }

    fn draw(&mut self) -> u64 {
        self.draws += 1;
        mix(self.draws)
    }

    pub fn start(&mut self, index: usize, secret: &[u8]) {
        let mut machine = Election::new(format!("m{index}"), self.draw(), DEAD_AFTER, self.now);
        let machines = (0..self.machines.len()).map(|index| (format!("m{index}"), socket(index))).collect();
        machine.set_peers(&Peers { secret: secret.into(), machines }, self.now);
        self.addresses.iter().for_each(|ip| machine.set_fitness(*ip, Some(Fitness::Whole)));
        self.machines[index] = machine;
        self.stopped.remove(&index);
    }

    pub fn run(&mut self, millis: u32) {
        for _ in 0..millis / STEP.as_millis() as u32 {
            self.now += STEP;
            for index in 0..self.machines.len() {
                let mut due = Vec::from_iter(Some(index).filter(|index| !self.stopped.contains(index)));
                while let Some(from) = due.pop() {
                    self.poll(from, &mut due);
                }
            }
        }
    }

    fn poll(&mut self, from: usize, due: &mut Vec<usize>) {
        let output = self.machines[from].poll(self.now);
        self.announced.extend(output.to_announce.into_iter().map(|ip| (from, ip)));
        for (address, datagram) in output.datagrams {
            let to = usize::from(address.port());
            let is_lost = self.draw() % 100 < self.loss_percent || self.broken_links.contains(&(from, to));
            if !(is_lost || self.stopped.contains(&to) || self.cut_off.contains(&to) || self.cut_off.contains(&from)) {
                self.machines[to].handle_datagram(socket(from), &datagram, self.now);
                due.extend(self.polls_at_once.then_some(to));
            }
            self.sent.push((from, to, datagram));
        }
    }
}

/// What a fleet's heartbeats cost one machine in a second, and how soon a dead machine's addresses have a holder.
#[cfg(feature = "simulation")]
#[derive(Debug)]
#[non_exhaustive]
pub struct Simulated {
    /// The machine gets as many as it sends.
    pub datagrams: f64,
    pub datagram_size: usize,
    pub work: Duration,
    pub failover: Duration,
    /// How often a machine announced an address while none had died.
    pub moves: usize,
}

#[cfg(feature = "simulation")]
impl Simulated {
    /// Runs the election for every machine of a fleet on this thread.
    pub fn run(machines: usize, addresses: u32, loss_percent: u64) -> Self {
        const SECONDS: u32 = 10;
        let mut network = Network::settled(machines, addresses);
        network.run(2000);
        (network.sent, network.announced) = (Vec::new(), Vec::new());
        (network.loss_percent, network.polls_at_once) = (loss_percent, true);
        let started = Instant::now();
        network.run(SECONDS * 1000);
        let (shares, sent) = (SECONDS * machines as u32, std::mem::take(&mut network.sent));
        let (work, moves) = (started.elapsed() / shares, network.announced.len());

        let (orphans, died) = (network.machines[0].held().clone(), network.now);
        network.stopped.insert(0);
        network.polls_at_once = false;
        let is_held = |network: &Network, ip| network.machines[1..].iter().any(|machine| machine.holds(ip));
        while !orphans.iter().all(|ip| is_held(&network, *ip)) && network.now - died < Duration::from_secs(10) {
            network.run(STEP.as_millis() as u32);
        }
        Self {
            datagrams: sent.len() as f64 / f64::from(shares),
            datagram_size: sent.iter().map(|(.., datagram)| datagram.len()).sum::<usize>() / sent.len().max(1),
            work,
            failover: network.now - died,
            moves,
        }
    }
}
