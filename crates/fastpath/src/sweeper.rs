//! Ends the flows that are closed or idle, whose member has drained, or whose client is no longer admitted.

use std::collections::{HashMap, HashSet};
use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};

use aya::programs::{SchedClassifier, TestRun, TestRunOptions};
use loadline_members::Moment;
use loadline_model::Allow;
use zerocopy::{Immutable, IntoBytes};

use crate::bypass::Bypasses;
use crate::layout::{ACTION_HAND, CLIENT_FIN, ESTABLISHED, Expiry, Flow, MEMBER_FIN, RESET, ROLE_REPLY, Tuple};
use crate::table::Table;

pub const TCP: u8 = libc::IPPROTO_TCP as u8;
const PAUSE: Duration = Duration::from_secs(1);
/// After a sweep, the thread sleeps for at least this many times the sweep's duration, which bounds its CPU use.
const REST_FACTOR: u32 = 20;
/// The timeout of a TCP flow that is not established yet. It is longer than the first SYN retransmission intervals.
const OPENING: Duration = Duration::from_secs(10);
/// The timeout of a closed flow, which leaves time to retransmit the last FIN.
const CLOSED: Duration = Duration::from_secs(3);
/// The timeout after the client's FIN, for a flow that is forwarded to another machine. The forwarding machine can't
/// tell a close from a half-close.
const HANDED_AND_CLOSED: Duration = Duration::from_secs(30);
/// A SYN that has had no answer for this long casts doubt on its member. The first retransmission comes after a second.
const UNANSWERED_MILLIS: i32 = 250;
/// A program takes its list as a packet, which must fit a page and start with an Ethernet header.
const FLOWS_A_RUN: usize = 64;
const ETHERNET_HEADER: [u8; 14] = [0; 14];

/// How long one listener's flows last.
#[derive(Debug, Default)]
pub struct Lifetime {
    pub idle: Duration,
    pub drain: Duration,
    pub members: HashSet<u32>,
    /// `None` admits anyone.
    pub allow: Option<Allow>,
}

#[derive(Debug, Default)]
pub struct Shared {
    /// The flows of a listener that is missing here end at once.
    lifetimes: Mutex<HashMap<u64, Lifetime>>,
    /// Each listener and member with a connection that has not opened.
    unanswered: Mutex<HashSet<(u64, u32)>>,
    /// The number of flows that the last sweep found.
    pub flows: AtomicU64,
    /// Another process is taking over, whose plan may have listeners that this one lacks.
    pub is_paused: AtomicBool,
}

impl Shared {
    pub fn lifetimes(&self) -> MutexGuard<'_, HashMap<u64, Lifetime>> {
        self.lifetimes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn unanswered(&self) -> MutexGuard<'_, HashSet<(u64, u32)>> {
        self.unanswered.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn is_unanswered(protocol: u8, flow: &Flow, now: Moment) -> bool {
    let has_waited = (now.millis() as u32).wrapping_sub(flow.seen).cast_signed() >= UNANSWERED_MILLIS;
    protocol == TCP && flow.role & ROLE_REPLY == 0 && flow.state & ESTABLISHED == 0 && has_waited
}

/// Since when each member that still has flows has been missing from its listener.
#[derive(Default)]
struct Draining {
    last_sweep: HashMap<(u64, u32), Moment>,
    this_sweep: HashMap<(u64, u32), Moment>,
}

impl Draining {
    /// If the flow is due to end, returns how long it must have been silent; this checks only one direction. `protocol`
    /// comes from the flow's key, since a flow that is forwarded to another machine stores none.
    fn judge(&mut self, protocol: u8, flow: &Flow, lifetime: Option<&Lifetime>, now: Moment) -> Option<Duration> {
        let Some(lifetime) = lifetime else { return Some(Duration::ZERO) };
        if !lifetime.members.contains(&flow.member) {
            let member = (flow.listener, flow.member);
            let since = *self.this_sweep.entry(member).or_insert(*self.last_sweep.get(&member).unwrap_or(&now));
            if since + lifetime.drain <= now {
                return Some(Duration::ZERO);
            }
        }
        let has = |bits| flow.state & bits == bits;
        let silence = lifetime.idle.min(match () {
            () if flow.role & ROLE_REPLY != 0 || protocol != TCP => lifetime.idle,
            () if has(RESET) || has(CLIENT_FIN | MEMBER_FIN) => CLOSED,
            () if has(CLIENT_FIN) && flow.action == ACTION_HAND => HANDED_AND_CLOSED,
            () if has(ESTABLISHED) => lifetime.idle,
            () => OPENING,
        });
        let silent_for = (now.millis() as u32).wrapping_sub(flow.seen).cast_signed();
        (i128::from(silent_for) >= silence.as_millis().cast_signed()).then_some(silence)
    }

    fn finish_sweep(&mut self) {
        self.last_sweep = std::mem::take(&mut self.this_sweep);
    }
}

/// Starts the sweeper's thread, which ends once `shared` is dropped.
pub fn start(
    flows: Table<Tuple, Flow>,
    expire: SchedClassifier,
    bypasses: Bypasses,
    shared: &Arc<Shared>,
) -> io::Result<()> {
    let shared = Arc::downgrade(shared);
    std::thread::Builder::new().name("sweeper".into()).spawn(move || run(&flows, &expire, bypasses, &shared)).map(drop)
}

fn run(flows: &Table<Tuple, Flow>, expire: &SchedClassifier, mut bypasses: Bypasses, shared: &Weak<Shared>) {
    let mut draining = Draining::default();
    while let Some(shared) = shared.upgrade() {
        let started = Instant::now();
        bypasses.begin_sweep();
        match sweep(flows, expire, &shared, &mut draining, &mut bypasses) {
            Ok(count) => shared.flows.store(count, Relaxed),
            Err(error) => tracing::warn!("cannot sweep the kernel's flows: {error}"),
        }
        drop(shared);
        draining.finish_sweep();
        bypasses.finish_sweep();
        std::thread::sleep(PAUSE.max(started.elapsed() * REST_FACTOR));
    }
}

fn sweep(
    flows: &Table<Tuple, Flow>,
    expire: &SchedClassifier,
    shared: &Shared,
    draining: &mut Draining,
    bypasses: &mut Bypasses,
) -> io::Result<u64> {
    let (mut count, mut outcome, mut unanswered) = (0, Ok(()), HashSet::new());
    flows.scan(|batch| {
        let (lifetimes, now) = (shared.lifetimes(), Moment::now());
        let expiry = |(key, flow): (Tuple, Flow)| {
            count += u64::from(flow.role & ROLE_REPLY == 0);
            bypasses.look_at(&key, &flow);
            if is_unanswered(key.protocol, &flow, now) {
                unanswered.insert((flow.listener, flow.member));
            }
            let is_barred = |allow: &Allow| flow.role & ROLE_REPLY == 0 && !allow.admits(key.source.into());
            let lifetime =
                lifetimes.get(&flow.listener).filter(|lifetime| !lifetime.allow.as_ref().is_some_and(is_barred));
            let silence = draining.judge(key.protocol, &flow, lifetime, now)?;
            Some(Expiry { key, member: flow.member, silence: silence.as_millis() as u32 })
        };
        let due: Vec<Expiry> = batch.filter_map(expiry).collect();
        drop(lifetimes);
        if !shared.is_paused.load(Relaxed)
            && let Err(error) = run_on_list(expire, &due)
        {
            outcome = Err(error);
        }
    })?;
    *shared.unanswered() = unanswered;
    outcome.map(|()| count)
}

/// Has a program that is attached nowhere act on these flows.
pub fn run_on_list(program: &SchedClassifier, flows: &[impl IntoBytes + Immutable]) -> io::Result<()> {
    for list in flows.chunks(FLOWS_A_RUN).map(|list| [&ETHERNET_HEADER, list.as_bytes()].concat()) {
        let run = program.test_run(TestRunOptions { data_in: Some(&list), ..TestRunOptions::new() });
        run.map_err(crate::failure::explain)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use zerocopy::FromZeros;

    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    fn tcp(state: u32) -> Flow {
        Flow { member: 7, state, ..Flow::new_zeroed() }
    }

    #[test]
    fn a_flow_lasts_as_long_as_its_state_calls_for() {
        let lifetime = Lifetime { idle: HOUR, drain: Duration::ZERO, members: [7].into(), allow: None };
        for (flow, lasts) in [
            (tcp(0), OPENING),
            (tcp(ESTABLISHED), HOUR),
            (tcp(ESTABLISHED | CLIENT_FIN), HOUR),
            (Flow { action: ACTION_HAND, ..tcp(ESTABLISHED | CLIENT_FIN) }, HANDED_AND_CLOSED),
            (tcp(ESTABLISHED | CLIENT_FIN | MEMBER_FIN), CLOSED),
            (tcp(RESET), CLOSED),
        ] {
            let after = |time| Draining::default().judge(TCP, &flow, Some(&lifetime), Moment::ZERO + time);
            assert_eq!((after(lasts - Duration::from_millis(1)), after(lasts)), (None, Some(lasts)));
        }
    }

    #[test]
    fn the_clock_may_wrap_and_a_flow_be_seen_after_the_sweep_began() {
        let lifetime = Lifetime { idle: HOUR, drain: Duration::ZERO, members: [7].into(), allow: None };
        let now = Moment::ZERO + Duration::from_millis(1 << 32);
        for seen in [u32::MAX - 5, 5] {
            assert_eq!(Draining::default().judge(TCP, &Flow { seen, ..tcp(RESET) }, Some(&lifetime), now), None);
        }
    }

    #[test]
    fn a_removed_members_flows_end_after_the_drain_however_busy() {
        let lifetime = Lifetime { idle: HOUR, drain: Duration::from_secs(5), members: HashSet::new(), allow: None };
        let mut draining = Draining::default();
        let verdicts = [100, 104, 105].map(|second| {
            let flow = Flow { seen: second * 1000, ..tcp(ESTABLISHED) };
            let verdict =
                draining.judge(TCP, &flow, Some(&lifetime), Moment::ZERO + Duration::from_secs(second.into()));
            draining.finish_sweep();
            verdict
        });
        assert_eq!(verdicts, [None, None, Some(Duration::ZERO)]);
    }
}
