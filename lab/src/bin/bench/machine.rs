//! One machine on a real API server. It runs on the lab's host `client`. Its members and the benchmark are on
//! `control`, and there are no nodes.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use loadline_lab::client::connect_from;
use loadline_lab::cluster::{NAMESPACE, Undo, admin, api, kubectl, on, try_apply};
use loadline_lab::manifest::inventory;
use loadline_lab::process::{Process, enter_namespace};
use serde_json::{Value, json};

use crate::Args;
use crate::stand_ins::{self, OWN};

pub const SERVICES: &str = "/api/v1/namespaces/default/services";
pub const SLICES: &str = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices";
pub const MEMBER_PORT: u16 = 9000;
pub const POLL: Duration = Duration::from_millis(1);

/// Prepares the cluster, and starts the members. Each tells a client its own address.
pub fn prepare() -> Undo {
    enter_namespace("k8slab-control");
    on("control", "ip route add local 10.128.0.0/13 dev lo; ip route add 10.64.0.0/17 via 198.18.0.2");
    on("client", "ip route add 10.128.0.0/13 via 198.18.0.1");
    on("control", "$LOADLINE crds | kubectl apply -f - && kubectl wait crd --all --for condition=established");
    kubectl(&format!("create namespace {NAMESPACE}"));
    let pool = json!({"scope": "Public", "addresses": ["10.64.0.0/17"], "announce": "None"});
    let cluster_ips = json!({
        "apiVersion": "networking.k8s.io/v1", "kind": "ServiceCIDR",
        "metadata": {"name": "more"}, "spec": {"cidrs": ["10.32.0.0/16"]},
    });
    try_apply(&[inventory("AddressPool", "routed", pool), cluster_ips]).unwrap();
    let members = TcpListener::bind((Ipv4Addr::UNSPECIFIED, MEMBER_PORT)).unwrap();
    socket2::SockRef::from(&members).listen(4096).unwrap();
    std::thread::spawn(move || {
        for mut stream in members.incoming().flatten() {
            drop(stream.local_addr().and_then(|at| stream.write_all(at.ip().to_string().as_bytes())));
        }
    });
    api::open()
}

/// The function starts the machine, and returns once that serves by what the API server has. It also returns how soon
/// the machine was ready, which it may be by its stored plan.
pub fn starter(args: &Args, home: &Path) -> impl FnOnce() -> (Process, Duration) + use<> {
    let log = home.join("log");
    let _ = std::fs::remove_file(&log);
    let mut command = Command::new("nsenter");
    command.args(["--net=/run/netns/k8slab-client", "unshare", "--mount", "sh", "-ec"]);
    command.arg(format!(
        r#"mount -t bpf bpf /sys/fs/bpf; exec "$0" run --kube --node {OWN} --state state --stop-timeout 0"#
    ));
    command.arg(&args.loadline).env("KUBECONFIG", on("control", "printf %s $KUBECONFIG")).current_dir(home);
    move || {
        let (start, machine) = (Instant::now(), Process::start(&mut command, &log));
        api::poll(10 * POLL, || admin("client", "/readyz").ok().filter(|answer| answer == "ok\n"));
        let ready_after = start.elapsed();
        api::poll(50 * POLL, || machine.log().contains("serving the cluster").then_some(()));
        (machine, ready_after)
    }
}

pub fn member(number: u32) -> Ipv4Addr {
    Ipv4Addr::from_bits(Ipv4Addr::new(10, 128, 0, 1).to_bits() + number)
}

/// The members are spread over the fleet's machines.
pub fn endpoints(numbers: impl Iterator<Item = u32>) -> Value {
    let endpoint = |number| json!({"addresses": [member(number)], "conditions": {"ready": true}, "nodeName": stand_ins::machine(number)});
    numbers.map(endpoint).collect()
}

pub fn create_slice(name: &str, service: &str, numbers: impl Iterator<Item = u32>) {
    let slice = json!({
        "metadata": {"name": name, "labels": {"kubernetes.io/service-name": service}}, "addressType": "IPv4",
        "ports": [{"name": "", "port": MEMBER_PORT}], "endpoints": endpoints(numbers),
    });
    api::call("POST", SLICES, &slice);
}

pub fn create_service(metadata: Value) {
    let spec = json!({"type": "LoadBalancer", "allocateLoadBalancerNodePorts": false, "ports": [{"port": 80}]});
    api::call("POST", SERVICES, &json!({"metadata": metadata, "spec": spec}));
}

pub fn address_of(service: &str) -> SocketAddr {
    SocketAddr::new(api::poll(POLL, || api::address_of(&api::get(&format!("{SERVICES}/{service}")))), 80)
}

/// The address of the member that a new connection reaches.
pub fn reach(address: SocketAddr) -> Option<Ipv4Addr> {
    let mut answer = String::new();
    connect_from(None, address, 50 * POLL).and_then(|mut stream| stream.read_to_string(&mut answer)).ok()?;
    answer.parse().ok()
}
