//! Tests the direct way to each other machine, with packets that travel as a client's and a pod's do.
//!
//! In each round a machine asks each other one a question through the tunnel, and sends it a packet by MAC address
//! from a foreign source. The other answers twice: from the balancer's address by its routes, as a pod's reply
//! goes, and through the tunnel, which tells a lost reply from a lost question. The programs count and drop all four,
//! so no socket, member or netfilter rule receives one.

mod packet;
mod verdict;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use packet::{Kind, Packet};
use rustix::rand::{GetRandomFlags, getrandom};
pub use verdict::PathFault;
use verdict::Verdict;

use crate::layout::{Route, Test};
use crate::netlink::Netlink;
use crate::network::FAR_AWAY;
use crate::sender::Sender;
use crate::table::Table;

const ROUND: Duration = Duration::from_millis(400);
/// Another machine's test is forgotten after this many rounds with no question.
const ROUNDS_KEPT: u32 = 20;
/// Up to this many paths are tested in every round. With more, each rests for a while after a test that confirms its
/// verdict, so that about this many are tested in a round.
const PATHS_A_ROUND: usize = 16;

/// A flag in a question: clients also arrive by the default route.
const HAS_FAR_CLIENTS: u8 = 1;
/// A flag in an answer: a packet has arrived by MAC address since the last answer.
const HEARD_BY_MAC: u8 = 1;
/// A flag in an answer: the reverse-path filter would drop clients' packets.
const IS_FILTERED: u8 = 2;

/// Where clients reach this machine from.
#[derive(Clone, Copy, Debug)]
pub struct Side {
    /// This machine's address on that side, which tests use as the client's address.
    pub client: IpAddr,
    pub balancer: IpAddr,
    pub has_far_clients: bool,
}

/// The other machine's address, and the side's `client`.
pub type Path = (IpAddr, IpAddr);

#[derive(Clone, Default)]
pub struct TestConfig {
    pub cookie: Option<[u8; 6]>,
    /// The interface on which packets from other machines arrive.
    pub uplink: u32,
    /// Any one of this machine's IPv4 addresses.
    pub own_ipv4: Option<Ipv4Addr>,
    pub sides: Vec<Side>,
    /// Every other machine, with the route to it if it answers tests at present.
    pub machines: BTreeMap<IpAddr, Option<Route>>,
}

#[derive(Default)]
pub struct Shared {
    pub config: TestConfig,
    pub faults: BTreeMap<Path, PathFault>,
}

/// The handle to the tester's thread, which ends when this is dropped.
pub struct PathTester(Arc<Mutex<Shared>>);

impl PathTester {
    pub fn start(tests: Table<u64, Test>, machine: IpAddr, tunnel_port: u16) -> io::Result<Self> {
        let shared = Arc::default();
        let worker = Worker {
            tests,
            sender: Sender::open(machine, tunnel_port)?,
            netlink: Netlink::open()?,
            own_tests: BTreeMap::new(),
            others: HashMap::new(),
        };
        let weak = Arc::downgrade(&shared);
        std::thread::Builder::new().name("path-tester".into()).spawn(move || worker.run(&weak))?;
        Ok(Self(shared))
    }

    pub fn shared(&self) -> MutexGuard<'_, Shared> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

struct OwnTest {
    token: u64,
    /// The arrival counts when the last question was sent; `None` if none was sent.
    asked_at: Option<[u32; 4]>,
    verdict: Verdict,
    /// How many rounds pass before the next question.
    rest: usize,
}

#[derive(Default)]
struct OtherTest {
    answered_at: [u32; 4],
    quiet_rounds: u32,
}

struct Worker {
    tests: Table<u64, Test>,
    sender: Sender,
    netlink: Netlink,
    own_tests: BTreeMap<Path, OwnTest>,
    others: HashMap<u64, OtherTest>,
}

fn has_come(kind: Kind, before: [u32; 4], test: &Test) -> bool {
    test.arrived[kind as usize] != before[kind as usize]
}

fn judge(before: [u32; 4], test: &Test, uses_macs: bool) -> Option<PathFault> {
    let ([has_answer, has_reply], flags) =
        ([Kind::Answer, Kind::Reply].map(|kind| has_come(kind, before, test)), test.flags as u8);
    let faults = [
        (!has_answer && !has_reply, PathFault::Tunnel),
        (flags & IS_FILTERED != 0, PathFault::ReversePath),
        (!has_reply, PathFault::Replies),
        (uses_macs && flags & HEARD_BY_MAC == 0, PathFault::Segment),
    ];
    faults.into_iter().find_map(|(applies, fault)| applies.then_some(fault))
}

impl Worker {
    fn run(mut self, shared: &Weak<Mutex<Shared>>) {
        while let Some(tester) = shared.upgrade().map(PathTester) {
            let config = tester.shared().config.clone();
            if let Some(cookie) = config.cookie
                && let Err(error) = self.answer(&config, cookie).and_then(|()| self.ask(&config, cookie))
            {
                tracing::warn!("cannot test the direct way: {error}");
            }
            let faults = self.own_tests.iter().filter_map(|(path, test)| Some((*path, test.verdict.fault?)));
            tester.shared().faults = faults.collect();
            drop(tester);
            std::thread::sleep(ROUND);
        }
    }

    /// Judges the last round, and starts the next.
    fn ask(&mut self, config: &TestConfig, cookie: [u8; 6]) -> io::Result<()> {
        let is_wanted = |(machine, client): &Path| {
            config.machines.contains_key(machine) && config.sides.iter().any(|side| side.client == *client)
        };
        self.own_tests.extract_if(.., |path, _| !is_wanted(path)).for_each(|(_, test)| self.tests.remove(&test.token));
        let turns = (config.machines.len() * config.sides.len()).div_ceil(PATHS_A_ROUND);
        for (&machine, route) in &config.machines {
            for side in &config.sides {
                let path = (machine, side.client);
                if !self.own_tests.contains_key(&path) {
                    let mut token = [0; 8];
                    getrandom(&mut token, GetRandomFlags::empty())?;
                    let token = u64::from_ne_bytes(token);
                    self.tests.ensure(&token)?;
                    self.own_tests
                        .insert(path, OwnTest { token, asked_at: None, verdict: Verdict::default(), rest: 0 });
                }
                let Some(state) = self.own_tests.get_mut(&path) else { continue };
                if state.rest > 0 {
                    state.rest -= 1;
                    continue;
                }
                let Some((route, test)) = route.zip(self.tests.get(&state.token).pop()) else {
                    state.asked_at = None;
                    state.verdict.pause();
                    continue;
                };
                if let Some(before) = state.asked_at.replace(test.arrived) {
                    let found = judge(before, &test, route.has_macs != 0);
                    state.verdict.note(found);
                    if turns > 1 && found == state.verdict.fault {
                        // The rests differ, so that the paths' tests drift apart.
                        (state.asked_at, state.rest) = (None, turns / 2 + state.token as usize % turns);
                        continue;
                    }
                }
                let flags = if side.has_far_clients { HAS_FAR_CLIENTS } else { 0 };
                let packet =
                    |kind, source| Packet { kind, token: state.token, flags, source, destination: side.balancer };
                self.sender.through_tunnel(&packet(Kind::Question, side.client), machine, cookie);
                if route.has_macs != 0 {
                    self.sender.by_mac(&packet(Kind::ByMac, FAR_AWAY[usize::from(side.client.is_ipv6())]), &route);
                }
            }
        }
        Ok(())
    }

    fn answer(&mut self, config: &TestConfig, cookie: [u8; 6]) -> io::Result<()> {
        let own_tokens: BTreeSet<u64> = self.own_tests.values().map(|test| test.token).collect();
        let mut asked = Vec::new();
        self.tests.scan(|batch| asked.extend(batch.filter(|(token, _)| !own_tokens.contains(token))))?;
        let filters_far_clients = self.netlink.path_to(FAR_AWAY[0]).is_some() && self.filters(FAR_AWAY[0], config);
        for (token, test) in asked {
            let (client, balancer, machine) = (test.client.into(), test.balancer.into(), test.machine.into());
            let known = self.others.entry(token).or_default();
            // Answer only known machines, since the answer carries the cookie.
            if !has_come(Kind::Question, known.answered_at, &test) || !config.machines.contains_key(&machine) {
                known.quiet_rounds += 1;
                continue;
            }
            let before = std::mem::replace(known, OtherTest { answered_at: test.arrived, quiet_rounds: 0 }).answered_at;
            let has_far_clients = test.flags as u8 & HAS_FAR_CLIENTS != 0 && IpAddr::is_ipv4(&client);
            let is_filtered = (has_far_clients && filters_far_clients) || self.filters(client, config);
            let flags = if has_come(Kind::ByMac, before, &test) { HEARD_BY_MAC } else { 0 }
                | if is_filtered { IS_FILTERED } else { 0 };
            let packet = |kind| Packet { kind, token, flags, source: balancer, destination: client };
            self.sender.routed(&packet(Kind::Reply));
            self.sender.through_tunnel(&packet(Kind::Answer), machine, cookie);
        }
        self.others
            .extract_if(|_, test| test.quiet_rounds > ROUNDS_KEPT)
            .for_each(|(token, _)| self.tests.remove(&token));
        Ok(())
    }

    /// Whether the reverse-path filter would drop packets from `client`. The programs consume test packets before the
    /// filter sees them, so this asks the kernel. IPv6 has no such filter.
    fn filters(&self, client: IpAddr, config: &TestConfig) -> bool {
        matches!((client, config.own_ipv4), (IpAddr::V4(client), Some(local)) if !self.netlink.accepts(client, local, config.uplink))
    }
}
