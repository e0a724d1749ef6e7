//! A new process whose table of flows has another size.

use std::io;
use std::net::{SocketAddr, UdpSocket};
use std::time::Duration;

use loadline_lab::client::{UdpClient, ask, connect};
use loadline_lab::load::Load;
use loadline_lab::rig::{Family, Rig};
use loadline_lab::wait::{until, until_equal};

const V4: Family = Family::V4;

/// Asks twice on one flow, with a pause in which the programs may be replaced.
fn ask_twice(mut question: impl FnMut() -> io::Result<String>) -> io::Result<()> {
    let first = question()?;
    std::thread::sleep(Duration::from_millis(5));
    let second = question()?;
    if first == second { Ok(()) } else { Err(io::Error::other(format!("{first} answered, and then {second}"))) }
}

/// TCP and UDP clients, which start a new flow each time.
fn clients(web: SocketAddr) -> [Load; 2] {
    [
        Load::start(move || connect(web).and_then(|mut stream| ask_twice(|| ask(&mut stream)))),
        Load::start(move || {
            let flow = UdpClient::new(web);
            ask_twice(|| flow.who())
        }),
    ]
}

#[test]
fn flows_that_begin_while_a_large_table_is_moved_keep_their_members() {
    let mut rig = Rig::of_three();
    let _pods = ["pod1", "pod2"].map(|pod| rig.backend(pod));
    let service =
        |name, number| Rig::service(name, V4, number).key("scheduler", "round-robin").members(&[V4.pod(1), V4.pod(2)]);
    let direct = rig.serve(&service("direct", 1), &["direct"; 2]);
    let nat = rig.serve(&service("nat", 2).key("client-address", "hide"), &["nat"; 2]);
    let idle = rig.serve(&service("idle", 3).key("udp-idle-timeout", "600"), &["direct"; 2]);
    for number in 0..40_000 {
        UdpSocket::bind((V4.client(2 + (number % 8) as u8), 0)).unwrap().send_to(b"?", idle).unwrap();
    }
    let flows = |rig: &Rig, machine| rig.status(machine, "")["kernel"]["flows"].as_u64().unwrap();
    until("large tables", || ["m1", "m2"].map(|machine| flows(&rig, machine)), |counts| counts[1] > 10_000);

    let loads = [direct, nat].map(clients);
    for (machine, size) in [("m1", 200_000), ("m2", 200_000), ("m1", 300_000), ("m2", 300_000)] {
        rig.replace(machine, &[&format!("--kernel-flows={size}")]);
        assert_eq!(rig.status(machine, "")["kernel"]["mostFlows"], size);
        assert!(rig.processes[machine].log().contains("map of flows to a new layout, and lost 0"));
        until("the idle flows", || flows(&rig, machine), |count| *count > 10_000);
    }
    loads.into_iter().flatten().for_each(Load::assert_no_failure);
}

#[test]
fn a_table_keeps_its_size_until_its_flows_would_fill_at_most_half_of_the_smaller_one() {
    let mut rig = Rig::build(false);
    rig.start("m1", &["--kernel-flows=1000"]);
    let _pod = rig.backend("pod2");
    let web = rig.serve(&Rig::service("web", V4, 1).members(&[V4.pod(2)]), &["nat"]);
    let mut streams: Vec<_> = (0..100).map(|_| connect(web).unwrap()).collect();
    for (wanted, room) in [(16, 1000), (199, 1000), (200, 200)] {
        rig.replace("m1", &[&format!("--kernel-flows={wanted}")]);
        assert_eq!(rig.status("m1", "")["kernel"]["mostFlows"], room);
        let warning =
            format!("keeps room for 1000 flows, since 100 would fill more than half of --kernel-flows={wanted};");
        assert_eq!(rig.processes["m1"].log().contains(&warning), room != wanted);
        streams.iter_mut().for_each(|stream| assert_eq!(ask(stream).unwrap(), "pod2"));
    }
    drop(streams);
    until_equal(|| rig.balancer("m1", "web")["listeners"][0]["open"].clone(), 0);
}
