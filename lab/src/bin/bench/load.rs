//! The backends, and a client for each contender that runs only during that contender's slices.

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use loadline_lab::client::{connect, request};
use loadline_lab::process::Process;
use loadline_lab::wait::{until, until_ok};
use rustix::process::Signal;

use crate::configs::NGINX_HTTP;
use crate::contenders::{Contender, nginx_command};
use crate::many_routes;
use crate::network::{BACKEND_IP, Host};
use crate::udp::{Echo, Flows};
use crate::workload::Workload;

/// No client outlives this, whatever becomes of the benchmark.
const MAX_RUN_SECONDS: &str = "1200";
/// For requests in flight to land, once their client has stopped.
const SETTLE: Duration = Duration::from_millis(25);
/// The step from one request's route to the next. It is a prime, so every route gets its turn.
const STRIDE: usize = 1999;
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
                let body = String::from_utf8_lossy(&BODY);
                // A mirror has nginx read the whole request first, and `empty_gif` then answers a POST with 405.
                let after_upload = "client_body_buffer_size 32k;
                    location / { mirror /none; empty_gif; error_page 405 = @answer; }
                    location = /none { return 204; } location @answer";
                let answer = match workload {
                    Workload::LargeBody => "root .; sendfile on; location / { try_files /large =404; }".into(),
                    Workload::Post => format!("{after_upload} {{ return 200 {body}; }}"),
                    Workload::Grpc => format!(
                        "default_type application/grpc; {after_upload} {{ add_trailer grpc-status 0; return 200 {body}; }}"
                    ),
                    Workload::Routes => {
                        let check = "set $seen $uri$http_x_tenant; if ($seen != /v2/pagebench) { return 404; }";
                        format!("{check} return 200 {body};")
                    }
                    _ => format!("return 200 {body};"),
                };
                let protocol = if workload == Workload::Grpc { "http2" } else { "" };
                let servers = format!(
                    "server {{ listen 8080 {protocol} backlog=4096; {answer} }}
                    server {{ listen 8081; location / {{ stub_status; }} }}"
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

fn paused(command: &mut Command, log: &Path) -> Process {
    let client = Process::start(command, log);
    sleep(Duration::from_millis(500));
    client.signal(Signal::STOP);
    client
}

pub enum Client {
    Program(Process),
    /// h2load, and its log of each request.
    Http2(Process, PathBuf),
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
            Workload::Http2 | Workload::Grpc => {
                let (requests, upload) = (log.with_extension("requests"), log.with_extension("upload"));
                command = Host::Client.command("h2load");
                command.args(["--clients", "16", "--max-concurrent-streams", "8", "--duration", MAX_RUN_SECONDS]);
                command.args(HEADERS[1..].iter().flat_map(|header| ["--header", header])).arg(format!("https://{to}/"));
                if let Some(message) = workload.upload() {
                    fs::write(&upload, message).unwrap();
                    command.args(["--header", "content-type: application/grpc", "--header", "te: trailers"]);
                    command.arg("--data").arg(upload);
                }
                return Self::Http2(paused(command.arg("--log-file").arg(&requests), log), requests);
            }
            Workload::Routes => return Self::for_routes(workload, many_routes::ROUTES, many_routes::place, to, log),
            Workload::Post => {
                let (script, size) = (log.with_extension("lua"), workload.upload().unwrap().len());
                fs::write(&script, format!("wrk.method = 'POST'; wrk.body = string.rep('x', {size})")).unwrap();
                command = wrk(workload);
                command.arg("--script").arg(script).arg(format!("http://{to}/"));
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
        Self::Program(paused(&mut command, log))
    }

    /// A client of HTTP/1.1 whose requests go evenly to all routes. `place` gives a route's hostname and path prefix.
    /// The script builds its requests beforehand, so that the load costs the same however many routes there are.
    pub fn for_routes(
        workload: Workload,
        routes: usize,
        place: impl Fn(usize) -> (String, String),
        to: SocketAddr,
        log: &Path,
    ) -> Self {
        let places = (0..many_routes::ROUTES).map(|turn| place(turn * STRIDE % routes));
        let places: String = places.map(|(host, prefix)| format!("{{'{host}', '{prefix}'}},\n")).collect();
        let script = format!(
            "local places, requests, turn = {{{places}}}, {{}}, 0
            function init()
                for index, place in ipairs(places) do
                    wrk.headers.Host = place[1]
                    requests[index] = wrk.format('GET', place[2] .. '/page')
                end
            end
            function request()
                turn = turn % #requests + 1
                return requests[turn]
            end"
        );
        let (path, scheme) = (log.with_extension("lua"), if workload.has_tls() { "https" } else { "http" });
        fs::write(&path, script).unwrap();
        Self::Program(paused(wrk(workload).arg("--script").arg(path).arg(format!("{scheme}://{to}/")), log))
    }

    /// Returns the work that was done, and how long the client ran.
    pub fn run_for(&mut self, length: Duration, backend: &Backend) -> (f64, Duration) {
        match self {
            Self::Udp(flows) => {
                let started = Instant::now();
                (flows.run_for(length) as f64, started.elapsed())
            }
            Self::Program(client) | Self::Http2(client, _) => {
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
            Self::Http2(mut client, requests) => {
                assert!(client.exit_status().is_none(), "a client ended early: {}", client.log());
                // A line has a request's start, status and duration. The last line may be cut short.
                let lines = fs::read_to_string(requests).unwrap();
                let statuses = lines.lines().filter_map(|line| line.split_once('\t')?.1.split_once('\t'));
                return statuses.filter(|(status, _)| *status != "200").count() as u64;
            }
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
