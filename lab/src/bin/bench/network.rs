//! The hosts, each in a namespace with no way out. Link N is a veth pair, with 198.18.N.1 and 198.18.N.2.
//!
//! ```text
//! client ─┬─ 1 ─ balancer ─ 2 ─────────────┬─ backend
//!         ├─ 3 ────────────────────────────┤
//!         ├─ 4 ─ nat ─ 5 ──────────────────┤
//!         ├─ 6 ─ router ─ 7 ───────────────┤
//!         ├─ 14 ─ entry ─ 15 ─ exit ─ 16 ──┤
//!         ├─ 8 ─ holder ─ 9 ─┬─ node ─ 11 ─┘
//!         └─ 10 ─────────────┘
//! ```
//!
//! The holder, the node, the entry and the exit have kube-proxy's rules. The last two have no program of Loadline's.
//! The client is also the router between the holder and the node, whose tests of the direct way pass through it.

use std::process::Command;
use std::sync::LazyLock;

use loadline_lab::process::{enter_namespace, output};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

pub const BACKEND_IP: &str = "198.18.2.2";

pub static CORES: LazyLock<Vec<usize>> = LazyLock::new(|| {
    let allowed = sched_getaffinity(None).unwrap();
    (0..CpuSet::MAX_CPU).filter(|core| allowed.is_set(*core)).take(2).collect()
});

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Host {
    Client,
    Balancer,
    Backend,
    Nat,
    Router,
    Holder,
    Node,
    Entry,
    Exit,
}

const HOSTS: [Host; 9] = [
    Host::Client,
    Host::Balancer,
    Host::Backend,
    Host::Nat,
    Host::Router,
    Host::Holder,
    Host::Node,
    Host::Entry,
    Host::Exit,
];

impl Host {
    fn namespace(self) -> String {
        format!("loadline-bench-{}-{}", std::process::id(), self as u8)
    }

    /// The balancer has one core to itself, and the load has the other.
    fn core(self) -> usize {
        *CORES.get(usize::from(matches!(self, Self::Client | Self::Backend))).expect("the benchmark needs two cores")
    }

    pub fn command(self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new("nsenter");
        command
            .arg(format!("--net=/run/netns/{}", self.namespace()))
            .args(["taskset", "-c", &self.core().to_string()])
            .arg(program);
        command
    }

    /// Moves this thread there.
    pub fn enter(self) {
        enter_namespace(&self.namespace());
        let mut cores = CpuSet::new();
        cores.set(self.core());
        sched_setaffinity(None, &cores).unwrap();
    }
}

/// Makes the hosts, and runs `work` on the client.
pub fn as_client(work: impl FnOnce() + Send) {
    let _network = Network::new();
    std::thread::scope(|scope| _ = scope.spawn(|| (Host::Client.enter(), work())));
}

struct Network;

impl Network {
    fn new() -> Self {
        let network = Self;
        let [client, balancer, backend, nat, router, holder, node, entry, exit] = HOSTS.map(Host::namespace);
        let script = format!(
            "for ns in {client} {balancer} {backend} {nat} {router} {holder} {node} {entry} {exit}; do
                ip netns add $ns
                ip -n $ns link set lo up
                ip netns exec $ns sysctl -qw net.ipv4.conf.all.rp_filter=0 net.ipv4.conf.default.rp_filter=0
            done
            for ns in {client} {balancer}; do
                ip netns exec $ns sysctl -qw net.ipv4.tcp_tw_reuse=1 net.ipv4.ip_local_port_range='10000 65000'
            done
            for ns in {client} {router} {node} {entry} {exit}; do
                ip netns exec $ns sysctl -qw net.ipv4.ip_forward=1
            done
            link() {{
                ip -n $2 link add link$1 up type veth peer name link$1 netns $3
                ip -n $2 addr add 198.18.$1.1/24 dev link$1
                ip -n $3 addr add 198.18.$1.2/24 dev link$1
                ip -n $3 link set link$1 up
            }}
            link 1 {balancer} {client}; link 2 {balancer} {backend}; link 3 {client} {backend}
            link 4 {client} {nat}; link 5 {nat} {backend}; link 6 {client} {router}; link 7 {router} {backend}
            link 8 {client} {holder}; link 9 {holder} {node}; link 10 {client} {node}; link 11 {node} {backend}
            link 14 {client} {entry}; link 15 {entry} {exit}; link 16 {exit} {backend}
            for host in 11 12 13 15 17; do ip -n {balancer} addr add 198.18.1.$host/24 dev link1; done
            ip -n {balancer} route add 198.19.0.0/22 via 198.18.2.2
            ip -n {backend} route add local 198.19.0.0/22 dev lo
            route() {{ ip -n $1 route add 198.18.$2.0/24 via 198.18.$3; }}
            route {client} 7 6.2; route {backend} 6 7.1
            route {client} 11 10.2; route {backend} 10 11.1
            route {holder} 11 9.2; route {backend} 8 11.1; route {backend} 9 11.1
            route {client} 12 8.2; route {client} 13 4.2
            route {client} 16 14.2; route {client} 17 14.2; route {entry} 16 15.2
            route {backend} 14 16.1; route {backend} 15 16.1
            ip -n {entry} route add default via 198.18.14.1
            ip -n {exit} route add default via 198.18.15.1
            ip -n {holder} route add default via 198.18.8.1
            ip -n {node} route add default via 198.18.10.1"
        );
        output(Command::new("sh").args(["-ec", &script]), "").unwrap();
        network
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        for host in HOSTS {
            let _ = output(Command::new("ip").args(["netns", "delete", &host.namespace()]), "");
        }
    }
}
