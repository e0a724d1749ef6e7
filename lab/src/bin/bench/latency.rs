//! How long requests take at half the top rate of the fastest peer.

use std::time::{Duration, Instant};

use serde_json::json;

use crate::Args;
use crate::contenders::{Contender, PROXIES, Stage};
use crate::cost::{SLICE, measure, shuffle};
use crate::paced::{Connection, STREAMS};
use crate::report::Table;
use crate::summary::Summary;
use crate::workload::Workload;

/// How many requests may be under way.
const IN_FLIGHT: usize = 128;
const TICK: Duration = Duration::from_millis(1);
/// A slice's tail is its two slowest bursts, which often wait for a stall of the machine. So it takes many slices.
const SLICES_A_ROUND: u32 = 12;

pub fn run(args: &Args) {
    let about = "Microseconds that 99% of requests stay under: the median of the slices'. The last column is the \
                 same ratio for the median request.";
    let columns =
        ["Workload", "Requests a second", "HAProxy", "nginx", "Newer nginx", "Loadline", "Ratio", "At the median"];
    let table = Table::start("latency", about, &columns, args);
    for workload in args.chosen(&[Workload::KeepAlive, Workload::Http, Workload::Http2]) {
        let peers = measure(&Stage::new(workload, &PROXIES, args), &PROXIES[..3], 5);
        let top_rate = peers.iter().map(|peer| peer.rate()).fold(0.0, f64::max);
        let burst = ((top_rate / 2.0 * TICK.as_secs_f64()).round() as usize).min(IN_FLIGHT);
        let each = if workload == Workload::Http2 { STREAMS } else { 1 };

        let stage = Stage::new(workload, &PROXIES, args);
        let enter = |contender: Contender| {
            let balancer = stage.start(contender);
            let open = |_| Connection::open(workload, contender.address(workload), &stage.authority);
            let mut streams: Vec<_> = (0..IN_FLIGHT / each).map(open).collect();
            slice(&mut streams, IN_FLIGHT / 2, each);
            (balancer, streams, Vec::new())
        };
        let mut entries = PROXIES.map(enter);
        for _ in 0..u32::from(args.rounds) * SLICES_A_ROUND {
            shuffle(&mut entries).for_each(|(_, streams, slices)| slices.push(slice(streams, burst, each)));
        }
        let typical = |figure: fn(&Summary) -> f64| {
            entries.each_ref().map(|(.., slices)| Summary::of(slices.iter().map(figure)).median)
        };
        let ratio = |[peers @ .., own]: [f64; 4]| json!(peers.into_iter().fold(f64::INFINITY, f64::min) / own);
        let (tails, medians) = (typical(|slice| slice.tail), typical(|slice| slice.median));
        let rate = (burst as f64 / TICK.as_secs_f64()) as u64;
        let label = [json!(workload.label()), json!(rate)];
        table.row(&[&label[..], &tails.map(|tail| json!(tail)), &[ratio(tails), ratio(medians)]].concat());
    }
}

/// Sends a burst of requests at each tick, and returns their times. A burst that a slow one has delayed counts
/// from when it was due. A connection takes up to `each` of a burst's requests.
fn slice(streams: &mut [Connection], burst: usize, each: usize) -> Summary {
    let (mut due, mut times) = (Instant::now(), Vec::new());
    let counts = || (0..burst).step_by(each).map(|sent| each.min(burst - sent));
    for _ in 0..SLICE.as_micros() / TICK.as_micros() {
        due += TICK;
        let start = match due.checked_duration_since(Instant::now()) {
            Some(wait) => (std::thread::sleep(wait), Instant::now()).1,
            None => due,
        };
        streams.rotate_left(counts().count());
        streams.iter_mut().zip(counts()).for_each(|(stream, count)| stream.send(count));
        for (stream, count) in streams.iter_mut().zip(counts()) {
            for _ in 0..count {
                stream.await_response();
                times.push(start.elapsed().as_secs_f64() * 1e6);
            }
        }
    }
    Summary::of(times)
}
