//! The balancers, and starting them.

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use loadline_lab::client::{UdpClient, connect, connect_from, request, send};
use loadline_lab::cluster::api::poll;
use loadline_lab::pki::Authority;
use loadline_lab::process::{Process, output};
use loadline_lab::wait::{until, until_ok};
use tempfile::TempDir;

use crate::configs::{NAME, Site};
use crate::cost::SLICE;
use crate::load::Backend;
use crate::network::{CORES, Host};
use crate::workload::Workload;
use crate::{Args, many_routes};

/// The peers, and then Loadline.
pub const PROXIES: [Contender; 4] = [Contender::Haproxy, Contender::Nginx, Contender::NewerNginx, Contender::Loadline];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Contender {
    Haproxy,
    /// Debian's.
    Nginx,
    /// That of conda-forge.
    NewerNginx,
    /// Its proxy.
    Loadline,
    /// The same, with the workload's small case.
    SmallCase,
    TwoWorkers,
    /// That of conda-forge, only for routes.
    Traefik,
    /// The client's own link to the backend.
    NoHop,
    /// Plain routing, with no balancer.
    Routed,
    Nat,
    /// Routing through a node with kube-proxy's rules, with no balancer.
    ThroughNode,
    /// Handed by one machine to that node.
    Direct,
    /// Routing through two nodes with kube-proxy's rules, both ways.
    ThroughTwoNodes,
    /// Translated by the first of those two, as behind MetalLB with `externalTrafficPolicy: Cluster`.
    KubeProxy,
}

impl Contender {
    pub fn can_serve(self, workload: Workload) -> bool {
        match self {
            Self::Haproxy => workload != Workload::Udp,
            Self::SmallCase => workload.small_case().is_some(),
            Self::Traefik => workload == Workload::Routes,
            _ => true,
        }
    }

    pub fn is_proxy_peer(self) -> bool {
        matches!(self, Self::Haproxy | Self::Nginx | Self::NewerNginx | Self::Traefik)
    }

    /// The peers' addresses are on the interface. Loadline announces its own, as it would in production.
    pub fn address(self, workload: Workload) -> SocketAddr {
        match self {
            Self::Nat => ([198, 18, 13, 1], workload.port()).into(),
            Self::Direct => ([198, 18, 12, 1], workload.port()).into(),
            Self::KubeProxy => ([198, 18, 17, 1], self.member_port(workload)).into(),
            Self::NoHop | Self::Routed | Self::ThroughNode | Self::ThroughTwoNodes => self.member(workload),
            _ => ([198, 18, 1, 11 + self as u8], workload.port()).into(),
        }
    }

    fn member(self, workload: Workload) -> SocketAddr {
        let link = match self {
            Self::NoHop => 3,
            Self::Nat => 5,
            Self::Routed => 7,
            Self::ThroughNode | Self::Direct => 11,
            Self::ThroughTwoNodes | Self::KubeProxy => 16,
            _ => 2,
        };
        ([198, 18, link, 2], self.member_port(workload)).into()
    }

    /// The port of its own member: iperf3 serves one client at a time.
    pub fn member_port(self, workload: Workload) -> u16 {
        workload.port() + if workload == Workload::Bulk { self as u16 } else { 0 }
    }
}

/// What the contenders of one workload share. Make it on the client host.
pub struct Stage<'a> {
    pub workload: Workload,
    pub backend: Backend,
    pub authority: Authority,
    pub args: &'a Args,
    home: TempDir,
}

impl<'a> Stage<'a> {
    pub fn new(workload: Workload, contenders: &[Contender], args: &'a Args) -> Self {
        let home = tempfile::tempdir().unwrap();
        Self {
            workload,
            backend: Backend::start(workload, contenders, home.path()),
            authority: Authority::default(),
            args,
            home,
        }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    /// Returns once it serves, and is quiet.
    pub fn start(&self, contender: Contender) -> Vec<Process> {
        let (balancer, address) = (self.launch(contender), contender.address(self.workload));
        match self.workload {
            Workload::Udp => drop(until_ok("an echo", || UdpClient::new(address).try_who())),
            Workload::Routes => self.await_rewritten(address),
            _ => drop(until_ok("a listener", || connect_from(None, address, SLICE))),
        }
        // iperf3 needs a moment to get over that connection.
        await_quiet(&balancer);
        balancer
    }

    /// Loadline warns whenever it falls back to another way, whose cost would pass for that of the contender.
    pub fn assert_no_fallback(&self, contender: Contender) {
        let log = fs::read_to_string(self.path(&format!("{contender:?}/log"))).unwrap();
        let warnings: Vec<_> = log.lines().filter(|line| line.contains(" WARN ")).collect();
        assert!(warnings.is_empty(), "{contender:?} may not have kept its way: {warnings:#?}");
    }

    /// The backend answers 200 only to a request that was rewritten and has the filter's header.
    fn await_rewritten(&self, address: SocketAddr) {
        let (host, prefix) = many_routes::place(many_routes::ROUTES - 1);
        let request = format!("GET {prefix}/page HTTP/1.1\r\nHost: {host}\r\n\r\n");
        let ask = || send(&mut self.authority.client().connect(address, NAME).ok()?, &request).ok();
        let response = poll(SLICE, || ask().filter(|response| response.status == 200));
        assert_eq!(response.header("x-served-by"), Some("bench"));
    }

    fn launch(&self, contender: Contender) -> Vec<Process> {
        let (dir, tools) = (self.path(&format!("{contender:?}")), &self.args.tools);
        let workload =
            self.workload.small_case().filter(|_| contender == Contender::SmallCase).unwrap_or(self.workload);
        let site = Site::new(workload, contender.address(workload), contender.member(workload), &self.authority, &dir);
        let mut command;
        match contender {
            Contender::Haproxy => {
                site.write_haproxy();
                command = Host::Balancer.command("haproxy");
                command.args(["-db", "-f", "haproxy.cfg"]);
            }
            Contender::Nginx | Contender::NewerNginx => {
                let root = tools.join(if contender == Contender::Nginx { "deb/usr" } else { "nginx" });
                let module = format!("load_module {}/lib/nginx/modules/ngx_stream_module.so;", root.display());
                command = nginx_command(Host::Balancer, &root.join("sbin/nginx"), &dir, &module, &site.nginx());
            }
            Contender::Traefik => {
                many_routes::write_traefik(&site);
                command = Host::Balancer.command(tools.join("traefik/bin/traefik"));
                command.arg("--configfile=traefik.yaml");
            }
            Contender::NoHop
            | Contender::Routed
            | Contender::ThroughNode
            | Contender::ThroughTwoNodes
            | Contender::KubeProxy => return Vec::new(),
            _ => return self.launch_loadline(contender, &site, &dir),
        }
        vec![Process::start(command.current_dir(&dir), &dir.join("log"))]
    }

    fn launch_loadline(&self, contender: Contender, site: &Site<'_>, dir: &Path) -> Vec<Process> {
        let peers = "--peer holder=198.18.9.1,node=198.18.9.2 --peer-key-file key --forwarding kernel";
        let (machines, announce, way) = match contender {
            Contender::Nat => (vec![(Host::Nat, "nat", "--forwarding kernel")], "None", r#""way":"nat""#),
            Contender::Direct => {
                (vec![(Host::Holder, "holder", peers), (Host::Node, "node", peers)], "None", r#""way":"direct""#)
            }
            _ => (vec![(Host::Balancer, "balancer", "--forwarding proxy")], "L2", r#""path":"proxy""#),
        };
        // Two that share a host can't both keep its routes, so the small case has its address on the interface.
        site.write_loadline(if contender == Contender::SmallCase { "None" } else { announce });
        fs::write(dir.join("key"), "sixteen secret bytes").unwrap();
        let admin = SocketAddr::from(([127, 0, 0, 1], 9810 + contender as u16));
        let (workers, cores) = match contender {
            Contender::TwoWorkers => (2, format!("taskset -c {},{}", CORES[0], CORES[1])),
            _ => (1, String::new()),
        };
        let privileges = if contender == Contender::SmallCase { "setpriv --bounding-set=-all" } else { "" };
        let start = |(host, name, flags): (Host, &str, &str)| {
            // With a BPF file system of its own, its programs go when it does.
            let script = format!(
                "mount -t bpf bpf /sys/fs/bpf; exec {cores} {privileges} \"$0\" run --dir manifests --state {name} --node {name} \
                 --admin {admin} --workers {workers} {flags}"
            );
            let mut command = host.command("unshare");
            command.args(["--mount", "sh", "-ec", &script]).arg(&self.args.loadline).current_dir(dir);
            Process::start(&mut command, &dir.join("log"))
        };
        let processes = machines.iter().copied().map(start).collect();
        let status = || {
            machines[0].0.enter();
            let name = if site.workload == Workload::Routes { "edge" } else { "bench" };
            request(&mut connect(admin)?, &format!("/api/v1/status/default/{name}")).map(|(_, body)| body)
        };
        let is_serving = |body: &String| body.contains(way) && !body.contains("unprobed");
        let _ = until(
            way,
            || std::thread::scope(|scope| scope.spawn(status).join().unwrap()),
            |status| status.as_ref().is_ok_and(is_serving),
        );
        processes
    }
}

pub fn await_quiet(balancer: &[Process]) {
    let spent = || balancer.iter().map(cpu_time).sum::<Duration>();
    let _ = until(
        "a quiet balancer",
        || (spent(), std::thread::sleep(SLICE), spent()),
        |(before, (), after)| *after - *before < SLICE / 10,
    );
}

pub fn nginx_command(host: Host, program: &Path, dir: &Path, modules: &str, body: &str) -> Command {
    let head = "daemon off; master_process off; user root; pid nginx.pid; error_log stderr error;\n\
                worker_rlimit_nofile 19000; events { worker_connections 18000; multi_accept on; }";
    fs::write(dir.join("nginx.conf"), format!("{modules}\n{head}\n{body}\n")).unwrap();
    let mut command = host.command(program);
    command.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(dir);
    command
}

pub fn versions(args: &Args) -> String {
    let said = |script: &str| output(Command::new("sh").args(["-c", script]), "").unwrap().trim().to_owned();
    let nginx = |root| said(&format!("{}/{root}/sbin/nginx -v 2>&1 | cut -d/ -f2", args.tools.display()));
    let (haproxy, linux) = (said("haproxy -v | head -1 | cut -d' ' -f3"), said("uname -r"));
    let traefik = said(&format!("{}/traefik/bin/traefik version | awk 'NR == 1 {{print $2}}'", args.tools.display()));
    format!("HAProxy {haproxy}, nginx {} and {}, Traefik {traefik}, Linux {linux}", nginx("deb/usr"), nginx("nginx"))
}

/// `thread` is its folder in /proc.
pub fn time_on_core(thread: &Path) -> Duration {
    let nanos = || fs::read_to_string(thread.join("schedstat")).ok()?.split(' ').next()?.parse().ok();
    Duration::from_nanos(nanos().unwrap_or(0))
}

/// Of all of a process's threads.
pub fn cpu_time(process: &Process) -> Duration {
    fs::read_dir(format!("/proc/{}/task", process.id()))
        .unwrap()
        .flatten()
        .map(|thread| time_on_core(&thread.path()))
        .sum()
}

pub fn megabytes(process: &Process) -> f64 {
    process.resident_kib() as f64 * 1024.0 / 1e6
}
