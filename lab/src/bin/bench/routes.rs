//! What a Gateway's number of routes costs: CPU for each request, memory, and the wait for a new route.

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use loadline_lab::client::{connect, send};
use loadline_lab::cluster::api::poll;
use loadline_lab::gateway::{http_gateway, http_route, prefix_to, service};
use loadline_lab::manifest::{PORT, documents, inventory};
use loadline_lab::process::Process;
use loadline_lab::wait::until;
use serde_json::{Value, json};

use crate::Args;
use crate::configs::NAME;
use crate::contenders::{await_quiet, megabytes};
use crate::cost::{Entry, alternate, errors};
use crate::load::{Backend, Client, backend_address};
use crate::network::Host;
use crate::report::Table;
use crate::summary::Summary;
use crate::workload::Workload;

const MANY: usize = 5000;
const NEW_ROUTES: usize = 30;
const POLL: Duration = Duration::from_millis(1);
/// The cases of one layout are neighbours, with the single route first.
const CASES: [Case; 4] = [
    Case { layout: Layout::Hostnames, routes: 1, host: 11 },
    Case { layout: Layout::Hostnames, routes: MANY, host: 12 },
    Case { layout: Layout::Prefixes, routes: 1, host: 13 },
    Case { layout: Layout::Prefixes, routes: MANY, host: 15 },
];

/// What tells one route from another.
#[derive(Clone, Copy, Debug)]
enum Layout {
    Hostnames,
    Prefixes,
}

#[derive(Clone, Copy, Debug)]
struct Case {
    layout: Layout,
    routes: usize,
    /// The last byte of one of the addresses that the balancer's host has on its interface.
    host: u8,
}

pub fn run(args: &Args) {
    let home = tempfile::tempdir().unwrap();
    let backend = Backend::start(Workload::Http, &[], home.path());
    report_costs(args, &backend, &home.path().join("costs"));
    report_changes(args, &home.path().join("changes"));
}

fn report_costs(args: &Args, backend: &Backend, home: &Path) {
    let about = format!(
        "Microseconds of a Gateway's CPU for a request of HTTP/1.1, medians of {} slices. Requests go evenly to all \
         routes, which share one Service. The ratio is the cost with {MANY} routes over that with one.",
        args.rounds
    );
    let columns = ["Routes differ by", "One route", "Many routes", "Ratio", "Range", "Errors"];
    let table = Table::start("routes", &about, &columns, args);
    // Every balancer starts before any client, whose idle connections would otherwise time out.
    let balancers = CASES.map(|case| (case, case.start(args, home)));
    let entries = balancers.map(|(case, balancer)| Entry::new(case, vec![balancer], case.start_client(home)));
    for pair in alternate(entries.into(), backend, args.rounds, Duration::from_millis(args.slice)).chunks(2) {
        let (one, many) = (&pair[0], &pair[1]);
        let Summary { median, least, most, .. } = many.over(one);
        let costs = [json!(one.cost()), json!(many.cost()), json!(median), json!([least, most]), json!(errors(pair))];
        table.row(&[&[json!(one.contender.layout.label())], &costs[..]].concat());
    }
}

fn report_changes(args: &Args, home: &Path) {
    let about = format!(
        "Memory, and the milliseconds from a new route's file to its first answer, for {NEW_ROUTES} in turn. The other \
         routes are in one file."
    );
    let columns = ["Routes", "Resident MB", "A new route, median ms", "Worst", "Resident MB afterwards"];
    let table = Table::start("new routes", &about, &columns, args);
    for case in CASES {
        let balancer = case.start(args, home);
        let at_start = megabytes(&balancer);
        let waits = Summary::of((case.routes..).take(NEW_ROUTES).map(|number| case.add_route(number, home)));
        let label = format!("{}, by {}", case.routes, case.layout.label().to_lowercase());
        table.row(&[
            json!(label),
            json!(at_start),
            json!(waits.median),
            json!(waits.most),
            json!(megabytes(&balancer)),
        ]);
    }
}

impl Layout {
    fn label(self) -> &'static str {
        match self {
            Self::Hostnames => "Hostname",
            Self::Prefixes => "Path prefix",
        }
    }

    /// The hostname and the path prefix of a route. All numbers have one width, so all requests have one length.
    fn place(self, number: usize) -> (String, String) {
        match self {
            Self::Hostnames => (format!("app{number:04}.{NAME}"), "/app".into()),
            Self::Prefixes => (NAME.into(), format!("/app{number:04}")),
        }
    }

    fn route(self, number: usize) -> Value {
        let (hostname, prefix) = self.place(number);
        http_route(&format!("app{number}"), &hostname, &[prefix_to(&prefix, "app")])
    }
}

impl Case {
    fn address(self) -> SocketAddr {
        ([198, 18, 1, self.host], PORT).into()
    }

    fn dir(self, home: &Path) -> PathBuf {
        home.join(self.host.to_string())
    }

    /// Returns once it serves its last route, and is quiet.
    fn start(self, args: &Args, home: &Path) -> Process {
        let dir = self.dir(home);
        self.write_manifests(&dir.join("manifests"));
        // With no privileges it sets no kernel routes, which processes that share a host would take from each other.
        let mut command = Host::Balancer.command("setpriv");
        command.arg("--bounding-set=-all").arg(&args.loadline).current_dir(&dir);
        command.args(["run", "--dir=manifests", "--state=state", "--workers=1", "--forwarding=proxy"]);
        command.arg(format!("--admin=127.0.0.1:{}", 9810 + u16::from(self.host)));
        let balancer = Process::start(&mut command, &dir.join("log"));
        until(&format!("200 from the last route of {self:?}"), || self.ask(self.routes - 1), |seen| *seen == Some(200));
        await_quiet(std::slice::from_ref(&balancer));
        balancer
    }

    fn write_manifests(self, folder: &Path) {
        let pool = json!({"scope": "Public", "addresses": [self.address().ip()], "announce": "None"});
        let mut objects = vec![inventory("AddressPool", "bench", pool), http_gateway()];
        objects.extend(service("app", &[backend_address(Workload::Http.port())]));
        objects.extend((0..self.routes).map(|number| self.layout.route(number)));
        fs::create_dir_all(folder).unwrap();
        fs::write(folder.join("bench.yaml"), documents(&objects)).unwrap();
    }

    fn start_client(self, home: &Path) -> Client {
        let (place, log) = (|number| self.layout.place(number), self.dir(home).join("client.log"));
        Client::for_routes(Workload::Http, self.routes, place, self.address(), &log)
    }

    /// The status of a request for the route of this number.
    fn ask(self, number: usize) -> Option<u16> {
        let (host, prefix) = self.layout.place(number);
        let request = format!("GET {prefix} HTTP/1.1\r\nHost: {host}\r\n\r\n");
        Some(send(&mut connect(self.address()).ok()?, &request).ok()?.status)
    }

    /// Returns the milliseconds from before its file is in the folder until it answers.
    fn add_route(self, number: usize, home: &Path) -> f64 {
        let dir = self.dir(home);
        assert_eq!(self.ask(number), Some(404), "route {number} of {self:?} must not exist yet");
        fs::write(dir.join("draft"), documents(&[self.layout.route(number)])).unwrap();
        let start = Instant::now();
        fs::rename(dir.join("draft"), dir.join(format!("manifests/app{number}.yaml"))).unwrap();
        poll(POLL, || (self.ask(number) == Some(200)).then(|| start.elapsed().as_secs_f64() * 1000.0))
    }
}
