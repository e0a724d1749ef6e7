//! CPU for each request, from short slices in shuffled order, so that drift of the machine hits all alike.

use std::fmt::Debug;
use std::hash::{BuildHasher, RandomState};
use std::thread::sleep;
use std::time::{Duration, Instant};

use clap::ValueEnum;
use loadline_lab::process::Process;
use serde_json::json;

use crate::Args;
use crate::contenders::{Contender, PROXIES, Stage, cpu_time, versions};
use crate::load::{Backend, Client};
use crate::report::Table;
use crate::summary::Summary;
use crate::workload::Workload;

pub const SLICE: Duration = Duration::from_millis(200);
/// How long the balancers are watched with no client. This is a few of Loadline's ticks.
const REST: Duration = Duration::from_secs(3);

/// What one contender did in each round. Costs are microseconds for a request.
pub struct Record<C = Contender> {
    pub contender: C,
    /// Of the balancer's processes, during the slice.
    pub costs: Vec<f64>,
    /// Of the load's core, which is never idle.
    pub load_costs: Vec<f64>,
    /// Of the balancer's processes over the whole run, since they clean up after a slice has ended. What they would
    /// spend with no client during the others' slices is left out.
    pub whole_cost: f64,
    pub errors: u64,
}

impl<C> Record<C> {
    pub fn cost(&self) -> f64 {
        Summary::of(self.costs.iter().copied()).median
    }

    /// Requests a second.
    pub fn rate(&self) -> f64 {
        1e6 / Summary::of(self.load_costs.iter().copied()).median
    }

    /// Its cost over the other's, round by round.
    pub fn over(&self, other: &Self) -> Summary {
        Summary::of(self.costs.iter().zip(&other.costs).map(|(ours, theirs)| ours / theirs))
    }
}

/// A running balancer, and its client.
pub struct Entry<C> {
    balancer: Vec<Process>,
    client: Client,
    record: Record<C>,
    work: f64,
    ran: Duration,
    /// The share of a core that the balancer takes with no client.
    at_rest: f64,
}

impl<C> Entry<C> {
    pub fn new(contender: C, balancer: Vec<Process>, client: Client) -> Self {
        let record = Record { contender, costs: Vec::new(), load_costs: Vec::new(), whole_cost: 0.0, errors: 0 };
        Self { balancer, client, record, work: 0.0, ran: Duration::ZERO, at_rest: 0.0 }
    }

    fn cpu_time(&self) -> Duration {
        self.balancer.iter().map(cpu_time).sum()
    }
}

pub fn run(args: &Args) {
    let about = format!(
        "{}. Microseconds of the proxy's CPU for a request, medians of {} slices. The ratio is the cheapest peer's \
         over Loadline's.",
        versions(args),
        args.rounds
    );
    let columns = [
        "Workload",
        "HAProxy",
        "nginx",
        "Newer nginx",
        "Loadline",
        "Traefik",
        "Ratio",
        "Range",
        "Over the small case",
        "Requests a second",
        "Errors",
    ];
    let (table, contenders) = (
        Table::start("proxy", &about, &columns, args),
        [&PROXIES[..], &[Contender::Traefik, Contender::SmallCase]].concat(),
    );
    for workload in args.chosen(Workload::value_variants()) {
        let records = measure(&Stage::new(workload, &contenders, args), &contenders, args.rounds);
        let of = |contender| records.iter().find(|record| record.contender == contender);
        let loadline = of(Contender::Loadline).unwrap();
        let Summary { median, least, most, .. } = cheapest_peer(&records).over(loadline);
        let growth = of(Contender::SmallCase).map(|small| loadline.over(small).median);
        let rest = [
            json!(of(Contender::Traefik).map(Record::cost)),
            json!(median),
            json!([least, most]),
            json!(growth),
            json!(loadline.rate() as u64),
            json!(errors(&records)),
        ];
        table.row(
            &[&[json!(workload.label())], &PROXIES.map(|contender| json!(of(contender).map(Record::cost)))[..], &rest]
                .concat(),
        );
    }
}

pub fn cheapest_peer(records: &[Record]) -> &Record {
    let peers = records.iter().filter(|record| record.contender.is_proxy_peer());
    peers.min_by(|left, right| left.cost().total_cmp(&right.cost())).unwrap()
}

pub fn errors<C>(records: &[Record<C>]) -> u64 {
    records.iter().map(|record| record.errors).sum()
}

pub fn shuffle<T>(entries: &mut [T]) -> impl Iterator<Item = &mut T> {
    let (order, mut shuffled) = (RandomState::new(), Vec::from_iter(entries.iter_mut().enumerate()));
    shuffled.sort_by_key(|(index, _)| order.hash_one(index));
    shuffled.into_iter().map(|(_, entry)| entry)
}

/// The records are in the order of those `contenders` that can serve the workload.
pub fn measure(stage: &Stage<'_>, contenders: &[Contender], rounds: u16) -> Vec<Record> {
    let Stage { workload, ref backend, .. } = *stage;
    // Every balancer starts before any client, whose idle connections would otherwise time out.
    let able = contenders.iter().copied().filter(|contender| contender.can_serve(workload));
    let balancers: Vec<_> = able.map(|contender| (contender, stage.start(contender))).collect();
    let spent = || balancers.iter().map(|(_, balancer)| balancer.iter().map(cpu_time).sum()).collect::<Vec<Duration>>();
    let (before, (), after) = (spent(), sleep(REST), spent());
    let shares =
        after.into_iter().zip(before).map(|(after, before)| after.saturating_sub(before).div_duration_f64(REST));
    let enter = |((contender, balancer), at_rest): ((Contender, _), f64)| {
        let log = stage.path(&format!("{contender:?}-client.log"));
        Entry { at_rest, ..Entry::new(contender, balancer, Client::start(workload, contender.address(workload), &log)) }
    };
    let entries = balancers.into_iter().zip(shares).map(enter).collect();
    alternate(entries, backend, rounds, Duration::from_millis(stage.args.slice))
}

/// Gives each entry one slice in every round. The records are in the order of the entries.
pub fn alternate<C: Debug>(
    mut entries: Vec<Entry<C>>,
    backend: &Backend,
    rounds: u16,
    slice: Duration,
) -> Vec<Record<C>> {
    // A warm-up, long enough for every connection's TLS handshake.
    for entry in &mut entries {
        entry.client.run_for(SLICE * 5, backend);
    }

    let at_start: Vec<Duration> = entries.iter().map(Entry::cpu_time).collect();
    let began = Instant::now();
    for _ in 0..rounds {
        for entry in shuffle(&mut entries) {
            let before = entry.cpu_time();
            let (work, ran) = entry.client.run_for(slice, backend);
            assert!(work >= 10.0, "{:?} did no work", entry.record.contender);
            entry.record.costs.push((entry.cpu_time() - before).as_secs_f64() * 1e6 / work);
            entry.record.load_costs.push(ran.as_secs_f64() * 1e6 / work);
            entry.work += work;
            entry.ran += ran;
        }
    }
    let length = began.elapsed();
    for (entry, at_start) in entries.iter_mut().zip(at_start) {
        let spent = (entry.cpu_time() - at_start).saturating_sub((length - entry.ran).mul_f64(entry.at_rest));
        entry.record.whole_cost = spent.as_secs_f64() * 1e6 / entry.work;
    }
    entries.into_iter().map(|entry| Record { errors: entry.client.finish(), ..entry.record }).collect()
}
