//! One machine with many Services, each with ten members that are probed. It runs on the lab's host `client`. The
//! members and this program are on `control`, and there are no nodes.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use loadline_lab::client::connect_from;
use loadline_lab::cluster::{NAMESPACE, admin, api, kubectl, on, try_apply};
use loadline_lab::manifest::inventory;
use loadline_lab::process::{Process, enter_namespace};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::Args;
use crate::contenders::{cpu_time, megabytes, time_on_core};
use crate::report::Table;
use crate::summary::Summary;

const SIZES: [u32; 2] = [500, 5000];
const CHANGES: u32 = 200;
const PAGES: [&str; 3] = ["/", "/api/v1/status", "/metrics"];
const READS: u32 = 21;
const SERVICES: &str = "/api/v1/namespaces/default/services";
const BALANCERS: &str = "/apis/loadline.io/v1alpha1/balancers";
const SLICES: &str = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices";
const MEMBER_PORT: u16 = 9000;
const POLL: Duration = Duration::from_millis(1);
/// Two intervals of the probes, and more than a leader's Lease.
const REST: Duration = Duration::from_secs(10);

pub fn run(args: &Args) {
    enter_namespace("k8slab-control");
    on("control", "ip route add local 10.128.0.0/14 dev lo; ip route add 10.64.0.0/19 via 198.18.0.2");
    on("client", "ip route add 10.128.0.0/14 via 198.18.0.1");
    on("control", "$LOADLINE crds | kubectl apply -f - && kubectl wait crd --all --for condition=established");
    kubectl(&format!("create namespace {NAMESPACE}"));
    let pool = json!({"scope": "Public", "addresses": ["10.64.0.0/19"], "announce": "None"});
    try_apply(&[inventory("AddressPool", "routed", pool)]).unwrap();
    let members = TcpListener::bind((Ipv4Addr::UNSPECIFIED, MEMBER_PORT)).unwrap();
    socket2::SockRef::from(&members).listen(4096).unwrap();
    std::thread::spawn(move || {
        members.incoming().flatten().for_each(|mut stream| {
            drop(stream.local_addr().and_then(|at| stream.write_all(at.ip().to_string().as_bytes())))
        })
    });

    let columns = [
        "Services",
        "Resident MB",
        "Restart, s",
        "Its writes",
        "Endpoint change, median ms",
        "99%",
        "Its CPU, ms",
        "CPU at rest: control loop, %",
        "All threads, %",
        "The list, median ms",
        "Its JSON",
        "/metrics",
        "Endpoint change while those are read, median ms",
        "99%",
    ];
    let table = Table::start("scale", "One machine, and ten probed members for each Service.", &columns, args);
    let (_proxy, home) = (api::open(), tempfile::tempdir().unwrap());
    let mut machine = start(args, home.path());
    std::thread::sleep(REST / 5);
    table.row(&[&[json!(0), json!(megabytes(&machine))], &vec![Value::Null; 12][..]].concat());
    for (made, size) in [0].into_iter().chain(SIZES).zip(SIZES) {
        create(made..size);
        let stamps = api::poll(REST / 2, || (ready_services() == size && summarised_balancers() == size).then(stamps));
        let grown = megabytes(&machine);
        machine.signal(Signal::TERM);
        api::poll(POLL, || machine.exit_status());
        let started = Instant::now();
        machine = start(args, home.path());
        let restart = started.elapsed().as_secs_f64();
        std::thread::sleep(REST);
        let writes = self::stamps().difference(&stamps).count();

        let control = || time_on_core(&PathBuf::from(format!("/proc/{0}/task/{0}", machine.id())));
        let before = [control(), cpu_time(&machine)];
        std::thread::sleep(REST);
        let at_rest = [control() - before[0], cpu_time(&machine) - before[1]].map(|spent| spent.div_duration_f64(REST));
        let (before, started) = (control(), Instant::now());
        let services = || (0..CHANGES).map(|round| size - 1 - round * (size - made) / CHANGES);
        let times = Summary::of(services().map(|service| change_endpoint(service, 1)));
        let cost = ((control() - before).as_secs_f64() - at_rest[0] * started.elapsed().as_secs_f64()) * 1000.0
            / f64::from(CHANGES);
        let figures = [
            json!(grown.max(megabytes(&machine))),
            json!(restart),
            json!(writes),
            json!(times.median),
            json!(times.tail),
            json!(cost),
        ];
        let reads = PAGES.map(|path| json!(Summary::of((0..READS).map(|_| read_page(path))).median));
        let disturbed = while_reading(|| Summary::of(services().map(|service| change_endpoint(service, 2))));
        let (at_rest, disturbed) =
            (at_rest.map(|share| json!(share * 100.0)), [json!(disturbed.median), json!(disturbed.tail)]);
        table.row(&[&[json!(size)], &figures[..], &at_rest, &reads, &disturbed].concat());
    }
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

/// Returns once it serves by what the API server has, and not only by its stored plan.
fn start(args: &Args, home: &Path) -> Process {
    let log = home.join("log");
    let _ = std::fs::remove_file(&log);
    let mut command = Command::new("nsenter");
    command.args(["--net=/run/netns/k8slab-client", "unshare", "--mount", "sh", "-ec"]);
    command.arg(r#"mount -t bpf bpf /sys/fs/bpf; exec "$0" run --kube --node edge --state state --stop-timeout 0"#);
    let kubeconfig = on("control", "printf %s $KUBECONFIG");
    let machine = Process::start(command.arg(&args.loadline).env("KUBECONFIG", kubeconfig).current_dir(home), &log);
    api::poll(10 * POLL, || machine.log().contains("serving the cluster").then_some(()));
    api::poll(10 * POLL, || admin("client", "/readyz").ok().filter(|answer| answer == "ok\n"));
    machine
}

fn member(service: u32, number: u32) -> Ipv4Addr {
    Ipv4Addr::from_bits(Ipv4Addr::new(10, 128, 0, 1).to_bits() + service * 16 + number)
}

fn endpoints(service: u32, numbers: Range<u32>) -> Value {
    numbers.map(|number| json!({"addresses": [member(service, number)], "conditions": {"ready": true}})).collect()
}

fn create(numbers: Range<u32>) {
    let create = |number| {
        let name = format!("s{number}");
        let slice = json!({
            "metadata": {"name": name, "labels": {"kubernetes.io/service-name": name}}, "addressType": "IPv4",
            "ports": [{"name": "", "port": MEMBER_PORT}], "endpoints": endpoints(number, 0..10),
        });
        api::call("POST", SLICES, &slice);
        let spec = json!({"type": "LoadBalancer", "allocateLoadBalancerNodePorts": false, "ports": [{"port": 80}]});
        api::call("POST", SERVICES, &json!({"metadata": {"name": name}, "spec": spec}));
    };
    numbers.for_each(create);
}

fn ready_services() -> u32 {
    let is_ready = |condition: &Value| condition["type"] == "loadline.io/Healthy" && condition["status"] == "True";
    let services = api::get(SERVICES)["items"].take();
    let conditions =
        services.as_array().unwrap().iter().filter_map(|service| service["status"]["conditions"].as_array());
    conditions.filter(|conditions| conditions.iter().any(is_ready)).count() as u32
}

fn summarised_balancers() -> u32 {
    let balancers = api::get(BALANCERS)["items"].take();
    balancers.as_array().unwrap().iter().filter(|balancer| balancer["status"]["health"] == "Serving").count() as u32
}

/// The version of everything that Loadline writes, but for Leases.
fn stamps() -> std::collections::BTreeSet<String> {
    let lists = [SERVICES, BALANCERS, "/apis/loadline.io/v1alpha1/addressclaims", "/api/v1/namespaces/default/events"];
    let versions = |list: Value| {
        list["items"]
            .as_array()
            .unwrap()
            .iter()
            .map(|object| object["metadata"]["resourceVersion"].to_string())
            .collect::<Vec<_>>()
    };
    lists.into_iter().map(api::get).flat_map(versions).collect()
}

/// Replaces one of the ten, and returns the milliseconds from before that until a client has reached the new one.
fn change_endpoint(service: u32, change: u32) -> f64 {
    let address = SocketAddr::new(api::address_of(&api::get(&format!("{SERVICES}/s{service}"))).unwrap(), 80);
    let (start, new) = (Instant::now(), member(service, 9 + change).to_string());
    api::call("PATCH", &format!("{SLICES}/s{service}"), &json!({"endpoints": endpoints(service, change..10 + change)}));
    let reaches_it = |_| {
        let mut answer = String::new();
        let _ = connect_from(None, address, 50 * POLL).and_then(|mut stream| stream.read_to_string(&mut answer));
        answer == new
    };
    api::poll(POLL, || (0..10).any(reaches_it).then(|| start.elapsed().as_secs_f64() * 1000.0))
}
