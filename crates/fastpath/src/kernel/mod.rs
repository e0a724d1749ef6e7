//! The handle on this machine's kernel path.

mod counting;
mod loading;
mod moves;
mod paths;
mod reach;
mod takeover;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use aya::Ebpf;
use loadline_members::Candidate;
use loadline_model::{ListenerKey, ListenerPlan, Machines};
use zerocopy::FromZeros;

use self::loading::Verifier;
pub use self::moves::Leavers;
use self::paths::Paths;
use self::reach::Routes;
use self::takeover::Stage;
use crate::hooks::Hooks;
use crate::layout::{Interface, Member, MemberKey, Port, Tuple};
use crate::listener::{ListenerSpec, Written, listener_id, member_id, whole_address};
use crate::loader::{OutdatedMap, Tables};
use crate::network::Network;
use crate::notices::Notices;
use crate::pins::Pins;
use crate::sweeper::{Lifetime, Shared};

/// The time after a removed member's drain by which the sweeper has surely ended its flows.
const GRACE: Duration = Duration::from_secs(10);

#[derive(Clone, Debug)]
pub struct Options {
    /// Where a BPF file system is mounted.
    pub pins: PathBuf,
    /// Whether to forward traffic. If false, the kernel path only guards the ports of addresses.
    pub forwards: bool,
    pub flows: u32,
    pub machine: String,
    /// The address at which the other machines reach this one, if there are any.
    pub peer_address: Option<IpAddr>,
    pub direct: Direct,
    pub tunnel_port: u16,
}

/// How pods on other machines are reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direct {
    /// Pods are reached by MAC address on the same segment, and otherwise through the tunnel.
    Auto,
    Tunnel,
    /// Pods are reached by NAT.
    Off,
}

/// This machine's kernel path. Dropping it leaves the programs forwarding by the last plan.
pub struct Kernel {
    options: Options,
    pins: Pins,
    /// The programs and maps; `None` while the verifier's thread has them.
    ebpf: Option<Ebpf>,
    verifier: Option<Verifier>,
    /// Why the kernel path only guards ports, though it was asked to forward.
    fault: Option<String>,
    /// The last process's programs were forwarding when this one started.
    is_successor: bool,
    tables: Tables,
    is_plan_complete: bool,
    stage: Stage,
    outdated_maps: Vec<OutdatedMap>,
    hooks: Hooks,
    network: Network,
    notices: Notices,
    interfaces: HashMap<u32, Interface>,
    routes: Routes,
    paths: Paths,
    machines: Machines,
    cookie: Option<[u8; 6]>,
    addresses: BTreeSet<IpAddr>,
    listeners: HashMap<ListenerKey, Listener>,
    /// Each host, paired with each listener that has a member there. `None` is used only as the start of a range.
    users: BTreeSet<(IpAddr, Option<ListenerKey>)>,
    /// Removed listeners and members, with when their counters can go.
    leftovers: BTreeMap<(u64, u32), (Option<SocketAddr>, Instant)>,
    proxied_flows: HashMap<Tuple, u8>,
    shared: Arc<Shared>,
}

struct Listener {
    spec: ListenerSpec,
    candidates: Vec<Candidate>,
    written: Written,
    fault: Option<String>,
}

impl Kernel {
    /// Whether `ip` is used only by balancers. The machine's own addresses are not guarded, since other programs listen
    /// on them.
    pub fn guards(&self, ip: IpAddr) -> bool {
        !ip.is_loopback() && !self.network.is_own(ip)
    }

    /// Adds or removes an address. While it is present, only its listeners' ports answer. Removing it ends its flows.
    pub fn set_address(&mut self, ip: IpAddr, is_present: bool) {
        if is_present {
            self.addresses.insert(ip)
        } else {
            self.addresses.remove(&ip)
        };
        if !is_present || !self.guards(ip) {
            self.tables.ports.remove(&whole_address(ip));
        } else if let Err(error) = self.tables.ports.put(&whole_address(ip), Port::new_zeroed()) {
            tracing::error!(address = %ip, "cannot close an address's other ports: {error}");
        }
    }

    /// Adds or updates a listener. Call it for every listener that the proxy has sockets for, on either path. The
    /// listener's clients are steered to `socket`.
    pub fn set_listener(
        &mut self,
        plan: &ListenerPlan,
        candidates: Vec<Candidate>,
        socket: Option<&OwnedFd>,
    ) -> io::Result<()> {
        let (key, id) = (plan.socket, listener_id(plan.socket));
        // A listener may use half of the flows, so that a flood on one leaves room for the others.
        let mut spec = ListenerSpec::new(plan, self.options.flows / 2);
        spec.config.take_if(|_| !self.options.forwards);
        self.leftovers.remove(&(id, 0));
        self.paths.sides = None;
        let blank =
            || Listener { spec: spec.clone(), candidates: Vec::new(), written: Written::default(), fault: None };
        self.listeners.entry(key).or_insert_with(blank).spec = spec.clone();
        self.set_members(key, candidates);

        match socket {
            Some(socket) => self.tables.sockets.put(&id, socket.as_raw_fd() as u64)?,
            None => self.tables.sockets.remove(&id),
        }
        let written = self.listeners.get_mut(&key).map(|listener| &mut listener.written);
        written.map_or(Ok(()), |written| written.open_ports(&self.tables, key, Some(&spec.ports), socket.is_some()))
    }

    /// Sets a listener's members. No connection is moved, and the connections of a removed member drain.
    pub fn set_members(&mut self, key: ListenerKey, candidates: Vec<Candidate>) {
        let Some(listener) = self.listeners.get_mut(&key) else { return };
        let members = candidates.iter().map(|candidate| member_id(candidate.address)).collect();
        let ListenerSpec { idle, drain, allow, .. } = &listener.spec;
        let lifetime = Lifetime { idle: *idle, drain: *drain, members, allow: allow.clone() };
        self.shared.lifetimes().insert(listener_id(key), lifetime);

        let hosts = |candidates: &[Candidate]| candidates.iter().map(|candidate| candidate.address.ip()).collect();
        let former: BTreeSet<IpAddr> = hosts(&listener.candidates);
        listener.candidates = if listener.spec.config.is_some() { candidates } else { Vec::new() };
        let present = hosts(&listener.candidates);
        self.users.extend(present.difference(&former).map(|host| (*host, Some(key))));
        self.write(key);
        for host in former.difference(&present) {
            if self.users.remove(&(*host, Some(key))) && self.users_of(*host).next().is_none() {
                self.routes.forget_member(&self.tables, *host);
            }
        }
    }

    /// The listeners on the kernel path that have a member at one of these hosts.
    pub fn listeners_with(&self, hosts: impl IntoIterator<Item = IpAddr>) -> BTreeSet<ListenerKey> {
        hosts.into_iter().flat_map(|host| self.users_of(host)).collect()
    }

    fn users_of(&self, host: IpAddr) -> impl Iterator<Item = ListenerKey> {
        self.users.range((host, None)..).map_while(move |(entry_host, key)| key.filter(|_| *entry_host == host))
    }

    /// Removes a listener. With `drains`, its connections continue until the drain timeout.
    pub fn remove_listener(&mut self, key: ListenerKey, drains: bool) {
        let Some(listener) = self.listeners.get_mut(&key) else { return };
        let _ = listener.written.open_ports(&self.tables, key, None, false);
        (listener.spec.config, self.paths.sides) = (None, None);
        listener.spec.drain *= drains.into();
        let (id, until) = (listener_id(key), Instant::now() + listener.spec.drain + GRACE);
        self.set_members(key, Vec::new());
        self.tables.sockets.remove(&id);
        self.listeners.remove(&key);
        self.leftovers.insert((id, 0), (None, until));
    }

    fn write_all(&mut self) {
        self.listeners.keys().copied().collect::<Vec<_>>().into_iter().for_each(|key| self.write(key));
    }

    fn write(&mut self, key: ListenerKey) {
        let Some(mut listener) = self.listeners.remove(&key) else { return };
        let (id, Listener { spec, candidates, written, fault }) = (listener_id(key), &mut listener);
        let hides_client = spec.config.is_some_and(|config| config.hides_client != 0);
        let reach = |candidate: &Candidate| {
            let former = written.members.get(&MemberKey::new(id, member_id(candidate.address)));
            self.reach(key.address.ip(), candidate, hides_client, former)
        };
        let members: Vec<_> = candidates.iter().zip(candidates.iter().map(reach)).collect();
        let outcome = written.forward(&self.tables, id, spec, &members);
        let new_fault = outcome.as_ref().err().map(|error| format!("the kernel has no room for it: {error}"));
        if let Some(why) = new_fault.as_ref().filter(|_| fault.is_none()) {
            tracing::error!(listener = %key, "the proxy serves a listener, since {why}");
        }
        *fault = new_fault;
        let until = Instant::now() + spec.drain + GRACE;
        for (gone, member) in outcome.unwrap_or_else(|_| written.stop_forwarding(&self.tables, id)) {
            self.leftovers.insert((id, gone.member), (Some(address(&member)), until));
        }
        written.members.keys().for_each(|present| _ = self.leftovers.remove(&(id, present.member)));
        self.listeners.insert(key, listener);
    }

    /// Follows changes to the machine's interfaces and routes. Call it about once a second.
    pub fn tick(&mut self) {
        let now = Instant::now();
        for ((listener, member), _) in self.leftovers.extract_if(.., |_, (_, until)| *until <= now) {
            self.tables.counters.remove(&MemberKey::new(listener, member));
            if member == 0 {
                self.tables.traffic.remove(&listener);
                self.shared.lifetimes().remove(&listener);
            }
        }
        if let Err(error) = self.follow_network() {
            tracing::warn!("the kernel path can't follow this machine's network: {error}");
        }
        self.poll_load();
        self.take_over_if_due();
        self.follow_path_tests();
    }

    /// Detaches the programs, and forgets every flow.
    pub fn remove(self) -> io::Result<()> {
        self.pins.remove_all()
    }
}

fn address(member: &Member) -> SocketAddr {
    SocketAddr::new(member.address.into(), member.port.get())
}
