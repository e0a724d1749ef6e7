//! One machine of a fleet with many Services, each with ten members that are probed.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::PathBuf;
use std::thread::sleep;
use std::time::{Duration, Instant};

use loadline_lab::cluster::{admin, api};
use loadline_lab::process::Process;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::Args;
use crate::contenders::{cpu_time, megabytes, time_on_core};
use crate::machine::{self, POLL, SERVICES, SLICES};
use crate::report::Table;
use crate::stand_ins::{MACHINES, StandIns};
use crate::summary::Summary;

const CHANGES: u32 = 200;
const PAGES: [&str; 3] = ["/", "/api/v1/status", "/metrics"];
const READS: u32 = 11;
const BALANCERS: &str = "/apis/loadline.io/v1alpha1/balancers";
/// Each Service has room for this many members' addresses.
const SPACING: u32 = 16;
const CREATORS: u32 = 8;
/// The leader serves this many new Services before more are made, so that no wait is long.
const BATCH: u32 = 2500;
/// Two intervals of the probes, and more than a leader's Lease.
const REST: Duration = Duration::from_secs(10);
/// With more members, one core can't probe them all.
const MOST_ALONE: u32 = 5000;

pub fn run(args: &Args) {
    let (_proxy, home) = (machine::prepare(), tempfile::tempdir().unwrap());
    let others = StandIns::start();
    let columns = [
        "Services",
        "Resident MB",
        "Restart: ready, s",
        "Up to date, s",
        "Its writes",
        "CPU at rest: control loop, %",
        "All threads, %",
        "If it probes every member, %",
        "Endpoint change, median ms",
        "99%",
        "The list, median ms",
        "Its JSON",
        "/metrics",
        "Endpoint change while those are read, median ms",
        "99% while read",
    ];
    let about = format!("One of {MACHINES} machines, which also leads, and ten probed members for each Service.");
    let table = Table::start("scale", &about, &columns, args);
    let (mut running, _) = machine::starter(args, home.path())();
    sleep(REST / 5);
    table.row(&[&[json!(0), json!(megabytes(&running))], &vec![Value::Null; columns.len() - 2][..]].concat());
    for (made, &size) in [0].into_iter().chain(args.services.clone()).zip(&args.services) {
        (made..size).step_by(BATCH as usize).for_each(|first| create(first..size.min(first + BATCH)));
        api::poll(REST / 2, || is_settled(size).then_some(()));
        let (stamps, grown, start) = (stamps(), megabytes(&running), machine::starter(args, home.path()));
        running.signal(Signal::TERM);
        api::poll(POLL, || running.exit_status());
        let (started, ready);
        (started, (running, ready)) = (Instant::now(), start());
        let [ready, current] = [ready, started.elapsed()].map(|time| time.as_secs_f64());
        // Every member gets a first probe, and the leader judges every balancer.
        sleep(REST + REST * size / 5000);
        let writes = self::stamps().difference(&stamps).count();
        sleep(REST / 2);

        let at_rest = cpu_shares(&running);
        let services = || (0..CHANGES).map(|round| size - 1 - round * (size - made) / CHANGES);
        let times = Summary::of(services().map(|service| change_endpoint(service, 1)));
        let resident = grown.max(megabytes(&running));
        let reads = PAGES.map(|path| Summary::of((0..READS).map(|_| read_page(path))).median);
        let disturbed = while_reading(|| Summary::of(services().map(|service| change_endpoint(service, 2))));
        let alone = (size <= MOST_ALONE).then(|| others.without_sharing(|| (sleep(REST), cpu_shares(&running)[1]).1));
        let first = json!([size, resident, ready, current, writes, at_rest[0], at_rest[1], alone]);
        let rest = [times.median, times.tail]
            .into_iter()
            .chain(reads)
            .chain([disturbed.median, disturbed.tail])
            .map(|figure| json!(figure));
        table.row(&first.as_array().unwrap().iter().cloned().chain(rest).collect::<Vec<_>>());
    }
}

/// The percentages of a core that the control loop and all threads take.
fn cpu_shares(machine: &Process) -> [f64; 2] {
    let spent = || [time_on_core(&PathBuf::from(format!("/proc/{0}/task/{0}", machine.id()))), cpu_time(machine)];
    let (before, (), after) = (spent(), sleep(REST), spent());
    [0, 1].map(|index| (after[index] - before[index]).div_duration_f64(REST) * 100.0)
}

/// Returns the milliseconds until the page's last byte.
fn read_page(path: &str) -> f64 {
    let start = Instant::now();
    assert!(admin("client", path).unwrap().contains("s0"));
    start.elapsed().as_secs_f64() * 1000.0
}

/// Does `work` while another thread reads one page after the other, with no pause.
fn while_reading<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| {
        let working = scope.spawn(work);
        PAGES.iter().cycle().take_while(|_| !working.is_finished()).for_each(|path| _ = read_page(path));
        working.join().unwrap()
    })
}

/// A Service's ten members, after so many have been replaced.
fn members(service: u32, changes: u32) -> Range<u32> {
    service * SPACING + changes..service * SPACING + changes + 10
}

fn create(numbers: Range<u32>) {
    let create = |number| {
        let name = format!("s{number}");
        machine::create_slice(&name, &name, members(number, 0));
        machine::create_service(json!({"name": name}));
    };
    std::thread::scope(|scope| {
        for first in 0..CREATORS as usize {
            let own = numbers.clone().skip(first).step_by(CREATORS as usize);
            scope.spawn(move || own.for_each(create));
        }
    });
    machine::address_of(&format!("s{}", numbers.end - 1));
}

/// Whether the leader has written all that it has to. The lists are read only once the machine serves every Service.
fn is_settled(size: u32) -> bool {
    let count = |path, is_done: fn(&Value) -> bool| {
        list(path).iter().filter(|object| is_done(&object["status"])).count() as u32
    };
    let is_healthy = |status: &Value| {
        let mut conditions = status["conditions"].as_array().into_iter().flatten();
        conditions.any(|condition| condition["type"] == "loadline.io/Healthy" && condition["status"] == "True")
    };
    let is_summarised = |status: &Value| status["health"] == "Serving";
    let last = || api::get(&format!("{SERVICES}/s{}", size - 1));
    is_healthy(&last()["status"]) && count(BALANCERS, is_summarised) == size && count(SERVICES, is_healthy) == size
}

/// The version of everything that Loadline writes, but for Leases.
fn stamps() -> BTreeSet<String> {
    let lists = [SERVICES, BALANCERS, "/apis/loadline.io/v1alpha1/addressclaims", "/api/v1/namespaces/default/events"];
    lists.into_iter().flat_map(list).map(|object| object["metadata"]["resourceVersion"].to_string()).collect()
}

/// This reads the API server's cache, which takes a quarter of the time that etcd does.
fn list(path: &str) -> Vec<Value> {
    serde_json::from_value(api::get(&format!("{path}?resourceVersion=0"))["items"].take()).unwrap()
}

/// Replaces one of the ten, and returns the milliseconds from before that until a client has reached the new one.
fn change_endpoint(service: u32, change: u32) -> f64 {
    let (address, members) = (machine::address_of(&format!("s{service}")), members(service, change));
    let (start, new) = (Instant::now(), machine::member(members.end - 1));
    api::call("PATCH", &format!("{SLICES}/s{service}"), &json!({"endpoints": machine::endpoints(members)}));
    let reaches_it = || (0..10).any(|_| machine::reach(address) == Some(new));
    api::poll(POLL, || reaches_it().then(|| start.elapsed().as_secs_f64() * 1000.0))
}
