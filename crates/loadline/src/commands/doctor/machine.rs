//! Checks of this machine's kernel, privileges, ports and interfaces.

use std::net::{Ipv4Addr, TcpListener, UdpSocket};

use loadline_announce::Network;
use loadline_model::Announce;
use rustix::thread::{CapabilitySet, capabilities};

use super::Outcome::{Fail, Ok, Unknown, Warn};
use super::{DoctorArgs, Finding, Pools, host, some_of};
use crate::cli::{DEFAULT_ADMIN, DEFAULT_PEER_PORT, DEFAULT_TUNNEL_PORT};
use crate::commands::status::client::Admin;

const KUBE_PROXY_METRICS: &str = "127.0.0.1:10249";
const WITHOUT: &str = "the proxy will serve, and pods won't see the client's address";

pub async fn findings(args: &DoctorArgs, network: &Network, pools: &Pools) -> Vec<Finding> {
    let mut findings = vec![kernel(args), privileges(), bpf_fs(args)];
    match Admin::at(DEFAULT_ADMIN, None).status(None).await {
        Result::Ok(status) => {
            findings.push(Ok.of("ports", "Loadline runs here, and has them"));
            findings.extend(status.problems.iter().map(|problem| Warn.of("status", &problem.message)));
        }
        Err(_) => findings.push(ports()),
    }
    findings.extend(interfaces(args, network, pools));
    findings.extend(host::findings(&args.bpf_fs));
    findings
}

pub async fn proxy_mode() -> Option<String> {
    let (status, body) = Admin::at(KUBE_PROXY_METRICS, None).get("/proxyMode").await.ok()?;
    status.is_success().then(|| loadline_model::shortened(String::from_utf8_lossy(&body).trim(), 20))
}

fn own_capabilities() -> CapabilitySet {
    capabilities(None).map_or(CapabilitySet::empty(), |sets| sets.effective)
}

fn kernel(args: &DoctorArgs) -> Finding {
    let release = rustix::system::uname().release().to_string_lossy().into_owned();
    if !own_capabilities().contains(CapabilitySet::BPF | CapabilitySet::NET_ADMIN) {
        return Unknown.of("kernel", format!("{release}; to try the programs on it, run this as root"));
    }
    let bpf_fs = Some(args.bpf_fs.as_path()).filter(|path| loadline_fastpath::is_bpf_fs(path));
    match loadline_fastpath::try_programs(bpf_fs) {
        Result::Ok(way) => Ok.of("kernel", format!("{release} loads the programs, and attaches them by {way}")),
        Err(why) => Warn.of("kernel", format!("{WITHOUT}, since {why}")),
    }
}

fn privileges() -> Finding {
    let capabilities = own_capabilities();
    let needed = [
        (CapabilitySet::NET_ADMIN, "NET_ADMIN"),
        (CapabilitySet::NET_RAW, "NET_RAW"),
        (CapabilitySet::NET_BIND_SERVICE, "NET_BIND_SERVICE"),
        (CapabilitySet::BPF, "BPF"),
        (CapabilitySet::PERFMON, "PERFMON"),
    ];
    match needed.iter().filter(|(set, _)| !capabilities.contains(*set)).map(|(_, name)| *name).collect::<Vec<_>>()[..] {
        [] => Ok.of("privileges", format!("it has {}", needed.map(|(_, name)| name).join(", "))),
        ["PERFMON"] => Warn.of("privileges", "it lacks PERFMON, without which most kernels refuse the programs"),
        ["BPF", ..] => Warn.of("privileges", format!("it lacks BPF, so {WITHOUT}")),
        ref lacking => Fail.of(
            "privileges",
            format!("it lacks {}, so only loopback can be served; run it as root", lacking.join(", ")),
        ),
    }
}

fn bpf_fs(args: &DoctorArgs) -> Finding {
    let path = args.bpf_fs.display();
    match loadline_fastpath::is_bpf_fs(&args.bpf_fs) {
        true => Ok.of("bpf file system", path.to_string()),
        false => Warn.of("bpf file system", format!("there is none, so {WITHOUT}; run `mount -t bpf bpf {path}`")),
    }
}

fn ports() -> Finding {
    let udp = [DEFAULT_PEER_PORT, DEFAULT_TUNNEL_PORT]
        .into_iter()
        .filter(|port| UdpSocket::bind((Ipv4Addr::UNSPECIFIED, *port)).is_err());
    let tcp = TcpListener::bind(DEFAULT_ADMIN).is_err().then(|| format!("TCP {DEFAULT_ADMIN}"));
    let fleet = TcpListener::bind((Ipv4Addr::UNSPECIFIED, DEFAULT_PEER_PORT)).is_err();
    let tcp = tcp.into_iter().chain(fleet.then(|| format!("TCP {DEFAULT_PEER_PORT}")));
    match tcp.chain(udp.map(|port| format!("UDP {port}"))).collect::<Vec<_>>().join(", ") {
        taken if taken.is_empty() => Ok.of("ports", "those that Loadline uses are free"),
        taken => Warn.of("ports", format!("in use: {taken}; choose others, unless Loadline already runs here")),
    }
}

fn interfaces(args: &DoctorArgs, network: &Network, pools: &Pools) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (name, pool) in pools {
        let in_use: Vec<_> = network.addresses().filter(|ip| pool.contains(*ip) && !ip.is_loopback()).collect();
        if !in_use.is_empty() {
            let message =
                format!("{name} holds this machine's own {}; choose addresses that nothing else uses", some_of(in_use));
            findings.push(Fail.of("pools", message));
        }
        let ends = pool.ranges.iter().flat_map(|range| [range.first, range.last]).filter(|ip| !ip.is_loopback());
        let found = ends.map(|ip| network.announcer_of(ip, pool.interface.as_deref(), args.interface.as_deref()));
        findings.push(match found.collect::<Result<std::collections::BTreeSet<_>, _>>() {
            _ if pool.announce != Announce::L2 => Ok.of("interface", format!("{name} is routed, and needs none")),
            Result::Ok(names) if names.is_empty() => Ok.of("interface", format!("{name} is on loopback")),
            Result::Ok(names) => Ok.of("interface", format!("{name} can be announced on {}", some_of(names))),
            Err(why) => Fail.of("interface", format!("{name} can't be announced: {why}")),
        });
    }
    findings.extend(
        pools
            .is_empty()
            .then(|| Unknown.of("interface", "no pool was given to find one for; name one with --addresses or --dir")),
    );
    findings
}
