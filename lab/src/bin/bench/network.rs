//! Client, balancer and backend, each in a namespace with no way out, joined by two veth pairs.

use std::process::Command;

use loadline_lab::process::{enter_namespace, output};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

pub const BACKEND_IP: &str = "198.18.2.2";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Host {
    Client,
    Balancer,
    Backend,
}

const HOSTS: [Host; 3] = [Host::Client, Host::Balancer, Host::Backend];

impl Host {
    fn namespace(self) -> String {
        format!("loadline-bench-{}-{}", std::process::id(), self as u8)
    }

    /// The balancer has one core to itself, and the load has the other.
    fn core(self) -> usize {
        static CORES: std::sync::LazyLock<Vec<usize>> = std::sync::LazyLock::new(|| {
            let allowed = sched_getaffinity(None).unwrap();
            (0..CpuSet::MAX_CPU).filter(|core| allowed.is_set(*core)).collect()
        });
        *CORES.get(usize::from(self != Self::Balancer)).expect("the benchmark needs two cores")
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

pub struct Network;

impl Network {
    pub fn new() -> Self {
        let network = Self;
        let [client, balancer, backend] = HOSTS.map(Host::namespace);
        let script = format!(
            "for ns in {client} {balancer} {backend}; do
                 ip netns add $ns
                 ip -n $ns link set lo up
                 ip netns exec $ns sysctl -qw net.ipv4.tcp_tw_reuse=1 net.ipv4.ip_local_port_range='10000 65000'
             done
             link() {{
                 ip -n {balancer} link add $2 type veth peer name eth0 netns $1
                 ip -n {balancer} addr add 198.18.$3.1/24 dev $2
                 ip -n $1 addr add 198.18.$3.2/24 dev eth0
                 ip -n {balancer} link set $2 up
                 ip -n $1 link set eth0 up
             }}
             link {client} front 1
             link {backend} back 2
             ip -n {balancer} addr add 198.18.1.11/24 dev front
             ip -n {balancer} addr add 198.18.1.12/24 dev front"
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
