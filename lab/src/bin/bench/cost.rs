//! CPU for each request, from short slices in shuffled order, so that drift of the machine hits all alike.

use std::hash::{BuildHasher, RandomState};
use std::process::Command;
use std::time::Duration;

use clap::ValueEnum;
use loadline_lab::client::{UdpClient, connect_from};
use loadline_lab::process::{Process, output};
use loadline_lab::wait::{until, until_ok};

use crate::Args;
use crate::contenders::{CONTENDERS, Contender, cpu_time};
use crate::load::{Backend, Client};
use crate::network::{Host, Network};
use crate::summary::Summary;
use crate::workload::Workload;

const SLICE: Duration = Duration::from_millis(200);

struct Entry {
    contender: Contender,
    balancer: Process,
    client: Client,
    /// For each round: microseconds of CPU for a request, and requests a second.
    slices: Vec<(f64, f64)>,
}

pub fn run(args: &Args) {
    let _network = Network::new();
    let version = |script| output(Command::new("sh").args(["-c", script]), "").unwrap().trim().to_owned();
    println!(
        "HAProxy {}, {}, Linux {}",
        version("haproxy -v | head -1 | cut -d' ' -f3"),
        version("nginx -v 2>&1 | cut -d' ' -f3"),
        version("uname -r")
    );
    println!("CPU microseconds for a request (and requests a second), medians of {} slices.", args.rounds);
    println!("The ratio is the cheaper peer's CPU over Loadline's.\n");
    println!("| Workload | HAProxy | nginx | Loadline | Ratio | Range | Errors |\n|---|--:|--:|--:|--:|--:|--:|");
    let workloads = if args.workloads.is_empty() { Workload::value_variants() } else { &args.workloads };
    std::thread::scope(|scope| {
        scope.spawn(|| {
            Host::Client.enter();
            workloads.iter().for_each(|workload| println!("{}", row(*workload, args)));
        });
    });
}

fn row(workload: Workload, args: &Args) -> String {
    let home = tempfile::tempdir().unwrap();
    let backend = Backend::start(workload, home.path());
    let enter = |contender: Contender| {
        let (balancer, address) = (contender.start(workload, args, home.path()), contender.address(workload));
        match workload {
            Workload::Udp => drop(until_ok("an echo", || UdpClient::new(address).try_who())),
            _ => drop(until_ok("a listener", || connect_from(None, address, SLICE))),
        }
        // iperf3 needs a moment to get over that connection.
        until(
            "a quiet balancer",
            || (cpu_time(&balancer), std::thread::sleep(SLICE), cpu_time(&balancer)),
            |(before, _, after)| *after - *before < SLICE / 20,
        );
        let client = Client::start(workload, address, &home.path().join(format!("{contender:?}-client.log")));
        Entry { contender, balancer, client, slices: Vec::new() }
    };
    let mut entries: Vec<Entry> =
        CONTENDERS.into_iter().filter(|contender| contender.can_serve(workload)).map(enter).collect();
    // A warm-up, long enough for every connection's TLS handshake.
    for entry in &mut entries {
        entry.client.run_for(SLICE * 5, &backend);
    }
    for _ in 0..args.rounds {
        let order = RandomState::new();
        entries.sort_by_key(|entry| order.hash_one(entry.contender as u8));
        for entry in &mut entries {
            let before = cpu_time(&entry.balancer);
            let work = entry.client.run_for(SLICE, &backend);
            let spent = cpu_time(&entry.balancer) - before;
            assert!(work >= 10.0, "{:?} did no work: {}", entry.contender, entry.balancer.log());
            entry.slices.push((spent.as_secs_f64() * 1e6 / work, work / SLICE.as_secs_f64()));
        }
    }

    entries.sort_by_key(|entry| entry.contender as u8);
    let cost = |entry: &Entry| Summary::of(entry.slices.iter().map(|slice| slice.0)).median;
    let cells = CONTENDERS.map(|contender| match entries.iter().find(|entry| entry.contender == contender) {
        Some(entry) => {
            format!("{:.1} ({:.0})", cost(entry), Summary::of(entry.slices.iter().map(|slice| slice.1)).median)
        }
        None => String::new(),
    });
    let (loadline, peers) = entries.split_last().unwrap();
    let cheaper = peers.iter().min_by(|left, right| cost(left).total_cmp(&cost(right))).unwrap();
    let ratio = Summary::of(cheaper.slices.iter().zip(&loadline.slices).map(|(peer, own)| peer.0 / own.0));
    let errors: Vec<String> = entries.into_iter().map(|entry| entry.client.finish().to_string()).collect();
    format!(
        "| {} | {} | **{:.2}** | {:.2} to {:.2} | {} |",
        workload.label(),
        cells.join(" | "),
        ratio.median,
        ratio.least,
        ratio.most,
        errors.join(", ")
    )
}
