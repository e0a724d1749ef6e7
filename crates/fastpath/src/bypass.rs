//! Chooses the flows that may bypass the network stack, and keeps conntrack's entries right for them. The sweeper
//! shows it each flow, and `bpf/bypass.h` does the rest.

use std::io;

use aya::programs::SchedClassifier;
use loadline_members::Moment;

use crate::conntrack::Conntrack;
use crate::layout::{
    ACTION_PASS, CLIENT_FIN, ESTABLISHED, EXAMINED, Finding, Flow, HAS_BYPASSED, MEMBER_FIN, RESET, ROLE_MASKING,
    ROLE_REPLY, TO_OWN_SOCKET, Tuple,
};
use crate::sweeper::{TCP, run_on_list};

/// A UDP flow must have lasted this long, which a single question and its answer don't.
const LASTING_MILLIS: i32 = 250;
/// After this much silence a connection's entry gets its full timeout back.
const QUIET_MILLIS: i32 = 15_000;
/// This keeps a flood of connections from delaying the sweeps. The others have their turn in the next.
const MAX_EXAMINED_A_SWEEP: usize = 4096;
/// This bounds the list of quiet connections while their entries can't be edited.
const MAX_QUIET: usize = 1 << 20;

#[derive(Debug, PartialEq, Eq)]
enum Need {
    Examination,
    Timeout,
}

/// When this sweep and the last began.
#[derive(Clone, Copy)]
struct Sweeps {
    last: Option<Moment>,
    this: Moment,
}

impl Sweeps {
    fn need(self, protocol: u8, flow: &Flow) -> Option<Need> {
        let silence_at = |moment: Moment| (moment.millis() as u32).wrapping_sub(flow.seen).cast_signed();
        let was_silent_for = |millis| self.last.is_some_and(|last| silence_at(last) >= millis);
        if flow.action != ACTION_PASS || flow.role & (ROLE_REPLY | ROLE_MASKING) != 0 {
            return None;
        }
        if protocol == TCP && flow.state & HAS_BYPASSED != 0 && silence_at(self.this) >= QUIET_MILLIS {
            return (!was_silent_for(QUIET_MILLIS)).then_some(Need::Timeout);
        }
        let is_lasting = match protocol {
            TCP => flow.state & (ESTABLISHED | CLIENT_FIN | MEMBER_FIN | RESET) == ESTABLISHED,
            // For UDP, that field has the time of the first datagram.
            _ => flow.seen.wrapping_sub(flow.sequence).cast_signed() >= LASTING_MILLIS,
        };
        (is_lasting && flow.state & (EXAMINED | TO_OWN_SOCKET) == 0 && !was_silent_for(1)).then_some(Need::Examination)
    }
}

pub struct Bypasses {
    /// The program that takes findings.
    program: SchedClassifier,
    is_on: bool,
    sweeps: Sweeps,
    to_examine: Vec<(Tuple, Flow)>,
    /// Conntrack's tuples of the connections that have gone quiet, each with whether it is half closed.
    quiet: Vec<(Tuple, bool)>,
    has_warned: bool,
}

impl Bypasses {
    /// With the bypass off, the connections that an earlier process let bypass still get their timeouts.
    pub fn new(program: SchedClassifier, is_on: bool) -> Self {
        let sweeps = Sweeps { last: None, this: Moment::now() };
        Self { program, is_on, sweeps, to_examine: Vec::new(), quiet: Vec::new(), has_warned: false }
    }

    pub fn begin_sweep(&mut self) {
        self.sweeps.this = Moment::now();
    }

    pub fn look_at(&mut self, key: &Tuple, flow: &Flow) {
        match self.sweeps.need(key.protocol, flow) {
            Some(Need::Examination) if self.is_on && self.to_examine.len() < MAX_EXAMINED_A_SWEEP => {
                self.to_examine.push((*key, *flow));
            }
            Some(Need::Timeout) if self.quiet.len() < MAX_QUIET => {
                self.quiet.push((flow.to, flow.state & (CLIENT_FIN | MEMBER_FIN) != 0));
            }
            _ => {}
        }
    }

    pub fn finish_sweep(&mut self) {
        self.sweeps.last = Some(self.sweeps.this);
        let flows = std::mem::take(&mut self.to_examine);
        self.tell(&flows, false);
        let (connections, mut allowed): (Vec<_>, _) = flows.into_iter().partition(|(key, _)| key.protocol == TCP);
        let edited = self.edit_entries(connections, &mut allowed);
        self.tell(&allowed, true);
        if let Err(error) = edited
            && !std::mem::replace(&mut self.has_warned, true)
        {
            tracing::warn!(
                "cannot edit conntrack's entries, so TCP connections stay in the network stack: {error}; the bypass \
                 needs the module nf_conntrack_netlink, and --no-bypass turns it off"
            );
        }
    }

    /// Adds to `allowed` the connections that conntrack can do without. It stops at the first error, since with a
    /// module missing the kernel runs modprobe for each request.
    fn edit_entries(&mut self, connections: Vec<(Tuple, Flow)>, allowed: &mut Vec<(Tuple, Flow)>) -> io::Result<()> {
        if connections.is_empty() && self.quiet.is_empty() {
            return Ok(());
        }
        let Some(conntrack) = Conntrack::open()? else {
            self.quiet.clear();
            allowed.extend(connections);
            return Ok(());
        };
        while let Some((tuple, is_half_closed)) = self.quiet.pop() {
            conntrack.restore_timeout(&tuple, is_half_closed)?;
        }
        for (key, flow) in connections {
            // With no entry in the usual zone, the connection may have one in another.
            allowed.extend(conntrack.ignore_windows(&flow.to)?.then_some((key, flow)));
        }
        Ok(())
    }

    fn tell(&self, flows: &[(Tuple, Flow)], may_bypass: bool) {
        let finding =
            |(key, flow): &(Tuple, Flow)| Finding { key: *key, member: flow.member, may_bypass: may_bypass.into() };
        if let Err(error) = run_on_list(&self.program, &flows.iter().map(finding).collect::<Vec<_>>()) {
            tracing::warn!("cannot let flows bypass the network stack: {error}");
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use zerocopy::FromZeros;

    use super::*;
    use crate::layout::{ACTION_HAND, ACTION_SEND};

    const UDP: u8 = libc::IPPROTO_UDP as u8;

    fn sweeps(last: Option<u64>, this: u64) -> Sweeps {
        let at = |millis| Moment::ZERO + Duration::from_millis(millis);
        Sweeps { last: last.map(at), this: at(this) }
    }

    #[test]
    fn only_an_open_and_active_flow_through_the_stack_is_examined() {
        let open = Flow { state: ESTABLISHED, seen: 1500, ..Flow::new_zeroed() };
        let need = |protocol, flow| sweeps(Some(1000), 2000).need(protocol, &flow);
        assert_eq!([need(TCP, open), need(UDP, open)], [Some(Need::Examination), Some(Need::Examination)]);
        assert_eq!(need(UDP, Flow { sequence: 1400, ..open }), None);
        for flow in [
            Flow { state: 0, ..open },
            Flow { state: ESTABLISHED | CLIENT_FIN, ..open },
            Flow { state: ESTABLISHED | EXAMINED, ..open },
            Flow { state: ESTABLISHED | TO_OWN_SOCKET, ..open },
            Flow { seen: 900, ..open },
            Flow { action: ACTION_HAND, ..open },
            Flow { action: ACTION_SEND, ..open },
            Flow { role: ROLE_REPLY, ..open },
            Flow { role: ROLE_MASKING, ..open },
        ] {
            assert_eq!(need(TCP, flow), None, "{flow:?}");
        }
    }

    #[test]
    fn a_quiet_connection_gets_its_timeout_once_from_each_process() {
        let flow = Flow { state: ESTABLISHED | CLIENT_FIN | HAS_BYPASSED, ..Flow::new_zeroed() };
        let needs = [(Some(13_000), 14_000), (Some(14_000), 19_000), (Some(19_000), 20_000), (None, 90_000)];
        let needs = needs.map(|(last, this)| sweeps(last, this).need(TCP, &flow));
        assert_eq!(needs, [None, Some(Need::Timeout), None, Some(Need::Timeout)]);
    }
}
