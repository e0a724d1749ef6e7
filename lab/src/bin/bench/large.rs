//! How soon one change to a very large balancer takes effect, on a real API server: a new route among 5,000, and a
//! changed endpoint among 10,000.

use std::net::SocketAddr;
use std::thread::sleep;
use std::time::{Duration, Instant};

use loadline_lab::client::{connect, send};
use loadline_lab::cluster::{api, conformance_path, kubectl, try_apply};
use loadline_lab::gateway::{EDGE, GROUP, http_gateway, http_route, object, prefix_to, service};
use loadline_lab::load::Load;
use loadline_lab::manifest::PORT;
use loadline_lab::process::Process;
use serde_json::{Value, json};

use crate::Args;
use crate::contenders::{await_quiet, megabytes};
use crate::machine::{self, POLL, SLICES};
use crate::many_routes::{ROUTES, place};
use crate::report::Table;
use crate::stand_ins::StandIns;
use crate::summary::Summary;

const ENDPOINTS: u32 = 10_000;
const ENDPOINTS_A_SLICE: u32 = 100;
const CHANGES: usize = 40;
/// The API server and the leader finish one change before the next.
const PAUSE: Duration = Duration::from_millis(250);

pub fn run(args: &Args) {
    let crds = conformance_path("crds");
    let (_proxy, home) = (machine::prepare(), tempfile::tempdir().unwrap());
    kubectl(&format!("apply --server-side -f {crds} && kubectl wait crd --all --for condition=established"));
    let _others = StandIns::start();
    let (running, _) = machine::starter(args, home.path())();
    let about = format!("Milliseconds from before the API call until a client is served accordingly, {CHANGES} times.");
    let table = Table::start("large", &about, &["Change", "Median", "Worst", "Resident MB", "Errors"], args);
    let row = |label: &str, (times, errors): (Summary, usize)| {
        table.row(json!([label, times.median, times.most, megabytes(&running), errors]).as_array().unwrap());
    };
    row("A new route among 5,000", add_routes(&running));
    row("A changed endpoint among 10,000", change_endpoints(&running));
}

fn timed(change: impl FnOnce(), mut has_worked: impl FnMut() -> bool) -> f64 {
    sleep(PAUSE);
    let start = Instant::now();
    change();
    api::poll(POLL, || has_worked().then(|| start.elapsed().as_secs_f64() * 1000.0))
}

/// Another client uses the first route meanwhile, and its errors are returned.
fn add_routes(running: &Process) -> (Summary, usize) {
    let member = loadline_lab::backend::Backend::start("app", [198, 18, 0, 1].into());
    let class = object("GatewayClass", "loadline", json!({"controllerName": "loadline.io/gateway"}));
    try_apply(&[vec![class, http_gateway()], service("app", &[member.address])].concat()).unwrap();
    let path = |kind: &str| format!("/apis/{GROUP}/v1/namespaces/default/{kind}");
    let add = |number: usize| {
        let (host, prefix) = place(number);
        api::call(
            "POST",
            &path("httproutes"),
            &http_route(&format!("app{number}"), &host, &[prefix_to(&prefix, "app")]),
        );
    };
    (0..ROUTES).for_each(add);
    let status = || api::get(&path(&format!("gateways/{EDGE}")))["status"].take();
    let ip = api::poll(PAUSE, || status()["addresses"][0]["value"].as_str()?.parse().ok());
    let ask = move |number| {
        let (host, prefix) = place(number);
        let request = format!("GET {prefix} HTTP/1.1\r\nHost: {host}\r\n\r\n");
        let status = send(&mut connect(SocketAddr::new(ip, PORT))?, &request)?.status;
        if status == 200 { Ok(()) } else { Err(std::io::Error::other(status.to_string())) }
    };
    let has_verdict = |route: &Value| route["status"].to_string().contains("loadline.io/Healthy");
    api::poll(20 * PAUSE, || api::get(&path("httproutes"))["items"].as_array()?.iter().all(has_verdict).then_some(()));
    await_quiet(std::slice::from_ref(running));
    let load = Load::start(move || ask(0));
    let times = (ROUTES..).take(CHANGES).map(|number| timed(|| add(number), || ask(number).is_ok()));
    (Summary::of(times), load.finish().1.len())
}

/// With `source-hash` this client stays with one member, and each change removes that one.
fn change_endpoints(running: &Process) -> (Summary, usize) {
    let of_slice = |slice: u32| slice * ENDPOINTS_A_SLICE..(slice + 1) * ENDPOINTS_A_SLICE;
    for slice in 0..ENDPOINTS / ENDPOINTS_A_SLICE {
        machine::create_slice(&format!("large{slice}"), "large", of_slice(slice));
    }
    machine::create_service(json!({"name": "large", "annotations": {"loadline.io/scheduler": "source-hash"}}));
    let (address, mut removed, mut errors) = (machine::address_of("large"), Vec::new(), 0);
    api::poll(PAUSE, || machine::reach(address));
    sleep(40 * PAUSE);
    await_quiet(std::slice::from_ref(running));
    let change = |_| {
        let reached = machine::reach(address).unwrap();
        let number = reached.to_bits() - machine::member(0).to_bits();
        let slice = number / ENDPOINTS_A_SLICE;
        removed.push(number);
        let patch = json!({"endpoints": machine::endpoints(of_slice(slice).filter(|kept| !removed.contains(kept)))});
        let has_moved = || machine::reach(address).map_or_else(|| (errors += 1, false).1, |now| now != reached);
        timed(|| drop(api::call("PATCH", &format!("{SLICES}/large{slice}"), &patch)), has_moved)
    };
    (Summary::of((0..CHANGES).map(change)), errors)
}
