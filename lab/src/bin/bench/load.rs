//! The backends, and a client for each contender that runs only during that contender's slices.

use std::fs;
use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use loadline_lab::client::{connect, request};
use loadline_lab::process::Process;
use loadline_lab::wait::{until, until_ok};
use rustix::process::Signal;

use crate::configs::NGINX_HTTP;
use crate::contenders::{Contender, nginx_command};
use crate::network::{BACKEND_IP, Host};
use crate::udp::{Echo, Flows};
use crate::workload::Workload;

/// No client outlives this, whatever becomes of the benchmark.
const MAX_RUN_SECONDS: &str = "1200";
/// For requests in flight to land, once their client has stopped.
const SETTLE: Duration = Duration::from_millis(25);
pub const BODY: [u8; 128] = [b'x'; 128];
pub const HEADERS: [&str; 6] = [
    "Host: bench.test",
    "User-Agent: bench/1.0",
    "Accept: */*",
    "Accept-Language: en",
    "Accept-Encoding: identity",
    "Cookie: session=0123456789abcdef",
];

pub enum Backend {
    Nginx { _process: Process },
    Iperf(Vec<Process>),
    Udp { _echo: Echo },
}

pub fn backend_address(port: u16) -> SocketAddr {
    SocketAddr::new(BACKEND_IP.parse().unwrap(), port)
}

impl Backend {
    pub fn start(workload: Workload, contenders: &[Contender], home: &Path) -> Self {
        let log = home.join("backend.log");
        match workload {
            Workload::Udp => Self::Udp { _echo: Echo::start(([0; 4], workload.port()).into()) },
            Workload::Bulk => {
                let server = |contender: Contender| {
                    let port = contender.member_port(workload).to_string();
                    Process::start(
                        Host::Backend.command("iperf3").args(["--server", "--interval", "0", "--port", &port]),
                        &log,
                    )
                };
                Self::Iperf(contenders.iter().copied().map(server).collect())
            }
            _ => {
                fs::write(home.join("large"), vec![b'x'; 1_000_000]).unwrap();
                let answer = match workload {
                    Workload::LargeBody => "root .; sendfile on; location / { try_files /large =404; }".into(),
                    _ => format!("return 200 {};", String::from_utf8_lossy(&BODY)),
                };
                let servers = format!(
                    "server {{ listen 8080 backlog=4096; {answer} }} server {{ listen 8081; location / {{ stub_status; }} }}"
                );
                let backend = Self::Nginx {
                    _process: Process::start(
                        &mut nginx_command(
                            Host::Backend,
                            "nginx".as_ref(),
                            home,
                            "",
                            &format!("http {{ {NGINX_HTTP} {servers} }}"),
                        ),
                        &log,
                    ),
                };
                until_ok("the backend", requests_served);
                backend
            }
        }
    }

    /// Requests, or megabytes, so far.
    fn work_done(&self) -> f64 {
        match self {
            Self::Iperf(servers) => {
                let devices = fs::read_to_string(format!("/proc/{}/net/dev", servers[0].id())).unwrap();
                let received = |line: &str| line.split_once(':')?.1.split_whitespace().next()?.parse::<f64>().ok();
                devices.lines().filter_map(received).sum::<f64>() / 1e6
            }
            _ => requests_served().unwrap(),
        }
    }
}

fn requests_served() -> std::io::Result<f64> {
    let ask = || {
        Host::Backend.enter();
        let page = request(&mut connect(backend_address(8081))?, "/")?.1;
        Ok(page.lines().nth(2).and_then(|counts| counts.split_whitespace().nth(2)?.parse().ok()).unwrap())
    };
    std::thread::scope(|scope| scope.spawn(ask).join().unwrap())
}

fn wrk(workload: Workload) -> Command {
    let connections = if workload == Workload::LargeBody { "16" } else { "128" };
    let close = (workload == Workload::NewConnection).then_some("Connection: close");
    let mut command = Host::Client.command("wrk");
    command.args(["--threads", "1", "--connections", connections, "--timeout", "60", "--duration", MAX_RUN_SECONDS]);
    command.args(HEADERS.into_iter().chain(close).flat_map(|header| ["--header", header]));
    command
}

pub enum Client {
    Program(Process),
    Udp(Flows),
}

impl Client {
    pub fn start(workload: Workload, to: SocketAddr, log: &Path) -> Self {
        let mut command;
        match workload {
            Workload::Udp => return Self::Udp(Flows::new(to)),
            Workload::Bulk => {
                command = Host::Client.command("iperf3");
                command.args([
                    "--interval",
                    "0",
                    "--time",
                    MAX_RUN_SECONDS,
                    "--client",
                    &to.ip().to_string(),
                    "--port",
                    &to.port().to_string(),
                ]);
            }
            Workload::Http2 => {
                command = Host::Client.command("h2load");
                command.args(["--clients", "16", "--max-concurrent-streams", "8", "--duration", MAX_RUN_SECONDS]);
                command.args(HEADERS[1..].iter().flat_map(|header| ["--header", header])).arg(format!("https://{to}/"));
            }
            // wrk would resume its sessions.
            Workload::Handshake => {
                command = Host::Client.command("openssl");
                command.args([
                    "s_time",
                    "-new",
                    "-tls1_3",
                    "-www",
                    "/",
                    "-time",
                    MAX_RUN_SECONDS,
                    "-connect",
                    &to.to_string(),
                ]);
            }
            _ => {
                let scheme = if workload.has_tls() { "https" } else { "http" };
                command = wrk(workload);
                command.arg(format!("{scheme}://{to}/"));
            }
        }
        Self::paused(&mut command, log)
    }

    /// A client of HTTP/1.1 whose requests come from a script for wrk.
    pub fn start_scripted(script: &Path, to: SocketAddr, log: &Path) -> Self {
        Self::paused(wrk(Workload::Http).arg("--script").arg(script).arg(format!("http://{to}/")), log)
    }

    fn paused(command: &mut Command, log: &Path) -> Self {
        let client = Process::start(command, log);
        sleep(Duration::from_millis(500));
        client.signal(Signal::STOP);
        Self::Program(client)
    }

    /// Returns the work that was done, and how long the client ran.
    pub fn run_for(&mut self, length: Duration, backend: &Backend) -> (f64, Duration) {
        match self {
            Self::Udp(flows) => {
                let started = Instant::now();
                (flows.run_for(length) as f64, started.elapsed())
            }
            Self::Program(client) => {
                let before = backend.work_done();
                let started = Instant::now();
                client.signal(Signal::CONT);
                sleep(length);
                client.signal(Signal::STOP);
                let ran = started.elapsed();
                sleep(SETTLE);
                (backend.work_done() - before, ran)
            }
        }
    }

    /// Ends it, and returns how many errors it saw.
    pub fn finish(self) -> u64 {
        let mut client = match self {
            Self::Udp(flows) => return flows.lost,
            Self::Program(client) => client,
        };
        assert!(client.exit_status().is_none(), "a client ended early: {}", client.log());
        client.signal(Signal::CONT);
        // wrk ends only if its main thread is the one that gets the signal.
        let stop = || client.exit_status().or_else(|| (client.signal(Signal::INT), None).1);
        until("the client's report", stop, Option::is_some);
        let report = client.log();
        let complaints = report.lines().filter_map(|line| {
            line.trim().strip_prefix("Socket errors:").or(line.trim().strip_prefix("Non-2xx or 3xx responses:"))
        });
        complaints.flat_map(|counts| counts.split([' ', ','])).filter_map(|count| count.parse::<u64>().ok()).sum()
    }
}
