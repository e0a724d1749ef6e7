//! What heartbeats cost a machine as the fleet grows. The election's own code runs for every machine in virtual time.
//! One machine's datagrams then pass through real sockets, for the kernel's part.

use std::net::UdpSocket;
use std::path::Path;
use std::time::{Duration, Instant};

use loadline_announce::Simulated;
use serde_json::json;

use crate::Args;
use crate::contenders::time_on_core;
use crate::network::Host;
use crate::report::Table;

const ADDRESSES: u32 = 5000;
const BEATS_A_SECOND: u32 = 20;
const RUN: Duration = Duration::from_secs(5);

pub fn run(args: &Args) {
    let about = format!("Heartbeats among machines that hold {ADDRESSES} addresses. CPU is in percent of a core.");
    let columns = [
        "Machines",
        "Datagrams a second, each way",
        "The election's CPU",
        "The sockets' CPU",
        "Both",
        "Failover, ms",
        "Needless moves",
    ];
    let table = Table::start("fleet", &about, &columns, args);
    for (machines, loss_percent) in [(3, 0), (16, 0), (100, 0), (500, 0), (500, 5)] {
        let Simulated { datagrams, datagram_size, work, failover, moves, .. } =
            Simulated::run(machines, ADDRESSES, loss_percent);
        let shares = [work.as_secs_f64() * 100.0, cost_of_sockets(datagrams, datagram_size) * 100.0];
        let label =
            if loss_percent > 0 { format!("{machines}, with {loss_percent}% lost") } else { machines.to_string() };
        let figures = [datagrams, shares[0], shares[1], shares[0] + shares[1]].map(|figure| json!(figure));
        table.row(&[&[json!(label)], &figures[..], &[json!(failover.as_millis()), json!(moves)]].concat());
    }
}

/// The share of a core that a thread takes to send so many datagrams a second in bursts, and to get as many one by one.
fn cost_of_sockets(rate: f64, size: usize) -> f64 {
    let others = UdpSocket::bind("198.18.1.2:0").unwrap();
    let (datagram, there, start) = (&vec![0; size], others.local_addr().unwrap(), Instant::now());
    let machine = || {
        Host::Balancer.enter();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async {
            let socket = tokio::net::UdpSocket::bind("198.18.1.1:9811").await.unwrap();
            let (mut beats, mut buffer) = (tokio::time::interval(Duration::from_secs(1) / BEATS_A_SECOND), [0; 1500]);
            let before = time_on_core(Path::new("/proc/thread-self"));
            while start.elapsed() < RUN {
                tokio::select! {
                    _ = socket.recv_from(&mut buffer) => {}
                    _ = beats.tick() => for _ in 0..(rate / f64::from(BEATS_A_SECOND)).ceil() as u32 {
                        socket.send_to(datagram, there).await.unwrap();
                    },
                }
            }
            (time_on_core(Path::new("/proc/thread-self")) - before).div_duration_f64(RUN)
        })
    };
    std::thread::scope(|scope| {
        let machine = scope.spawn(machine);
        for due in (0..).map(|number| Duration::from_secs_f64(f64::from(number) / rate)).take_while(|due| *due < RUN) {
            std::thread::sleep(due.saturating_sub(start.elapsed()));
            others.send_to(datagram, "198.18.1.1:9811").unwrap();
        }
        machine.join().unwrap()
    })
}
