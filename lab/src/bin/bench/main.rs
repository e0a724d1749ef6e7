//! The benchmarks. `lab/bench` builds and starts this.

mod chart;
mod cluster;
mod configs;
mod contenders;
mod cost;
mod fleet;
mod idle;
mod kernel;
mod large;
mod latency;
mod load;
mod machine;
mod many_routes;
mod network;
mod paced;
mod report;
mod routes;
mod scale;
mod stand_ins;
mod summary;
mod udp;
mod workers;
mod workload;

use std::path::PathBuf;

use clap::{Parser, ValueEnum};
use workload::Workload;

#[derive(Parser)]
struct Args {
    part: Part,
    /// Only these workloads
    workloads: Vec<Workload>,
    /// Slices of time for each contender and workload
    #[arg(long, default_value_t = 30, value_parser = clap::value_parser!(u16).range(1..=1000))]
    rounds: u16,
    /// The milliseconds of a slice in which CPU is measured
    #[arg(long, default_value_t = 200, value_parser = clap::value_parser!(u64).range(50..=2000))]
    slice: u64,
    /// The numbers of Services for `scale`, rising
    #[arg(long, value_delimiter = ',', default_value = "500,5000")]
    services: Vec<u32>,
    /// Add each row to this file too; `chart` takes one file for each run
    #[arg(long, value_name = "FILE", value_delimiter = ',')]
    json: Vec<PathBuf>,
    #[arg(long, env = "LOADLINE")]
    loadline: PathBuf,
    /// The lab's programs
    #[arg(long, env = "K8SLAB_TOOLS")]
    tools: PathBuf,
    /// The nftables rules of a kube-proxy, for the direct way
    #[arg(long, env = "KUBE_PROXY_RULES", value_name = "FILE")]
    kernel_rules: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Part {
    Proxy,
    Kernel,
    Latency,
    Idle,
    Workers,
    Routes,
    Cluster,
    Scale,
    Large,
    Fleet,
    /// Draws the ratios in the JSON files
    Chart,
}

impl Args {
    /// Those of `all` that were asked for.
    fn chosen<'a>(&'a self, all: &'a [Workload]) -> impl Iterator<Item = Workload> + 'a {
        all.iter().copied().filter(|workload| self.workloads.is_empty() || self.workloads.contains(workload))
    }
}

fn main() {
    let args = &Args::parse();
    match args.part {
        Part::Proxy => network::as_client(|| cost::run(args)),
        Part::Kernel => network::as_client(|| kernel::run(args)),
        Part::Latency => network::as_client(|| latency::run(args)),
        Part::Idle => network::as_client(|| idle::run(args)),
        Part::Workers => network::as_client(|| workers::run(args)),
        Part::Routes => network::as_client(|| routes::run(args)),
        Part::Cluster => cluster::run(args),
        Part::Scale => scale::run(args),
        Part::Large => large::run(args),
        Part::Fleet => network::as_client(|| fleet::run(args)),
        Part::Chart => chart::run(args),
    }
}
