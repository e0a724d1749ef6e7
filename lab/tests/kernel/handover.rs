//! Handovers that need an optimised build, or the kernel path.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::time::{Duration, Instant};

use loadline_lab::client::{ask, connect, who};
use loadline_lab::load::Load;
use loadline_lab::manifest::{PORT, Service, inventory};
use loadline_lab::rig::{Family, Rig};
use loadline_lab::trial::report;
use loadline_lab::wait::{until, until_equal};
use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};
use serde_json::json;

const COUNT: u32 = 5000;

#[test]
fn five_thousand_services_and_as_many_connections_are_handed_over_within_twenty_thousand_files() {
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most }).unwrap();
    let mut rig = Rig::build(false);
    let member = rig.within("m1", || TcpListener::bind("127.0.0.1:0").unwrap());
    let address = |number: u32| SocketAddr::from((Ipv4Addr::from_bits(0x7f5a_0001 + number), PORT));
    let service = |number| {
        let keys = [("addresses", &*address(number).ip().to_string()), ("probe", "none")];
        Service::new(&format!("s{number}"), &keys).members(&[member.local_addr().unwrap()]).objects()
    };
    rig.put(
        "pool",
        &[inventory("AddressPool", "wide", json!({"scope": "Public", "addresses": ["127.90.0.1-127.90.99.1"]}))],
    );
    rig.put("services", &(0..COUNT).flat_map(service).collect::<Vec<_>>());
    let (limited, flags) = (["prlimit", "--nofile=20000"], ["--take-over", "--linger-timeout=600"]);
    rig.launch("m1", &limited, &flags);
    until_equal(|| rig.balancer("m1", "s999")["ready"].clone(), true);

    // Half of them go to the Service that is bound last, which has only one socket.
    let open =
        |number| [connect(address(if number % 2 == 0 { number } else { 999 })).unwrap(), member.accept().unwrap().0];
    let sessions: Vec<[TcpStream; 2]> = rig.within("m1", || (0..COUNT).map(open).collect());
    let exchange = |[client, member]: &[TcpStream; 2]| {
        for (mut from, mut to) in [(client, member), (member, client)] {
            from.write_all(b"x").and_then(|()| to.read_exact(&mut [0])).unwrap();
        }
    };
    let hand_over = |_| {
        sessions.iter().for_each(exchange);
        let (mut old, start) = (rig.processes.remove("m1").unwrap(), Instant::now());
        rig.launch("m1", &limited, &flags);
        assert!(until("the old one's end", || old.exit_status(), Option::is_some).unwrap().success());
        start.elapsed()
    };
    report("a handover of 5,000 Services and 5,000 connections", (0..2).map(hand_over).collect());
    sessions.iter().for_each(exchange);
    println!("\nFIGURE the new process has {} files open", rig.processes["m1"].open_files());
}

#[test]
fn the_old_process_takes_its_kernel_path_back_from_a_successor_that_dies() {
    outlive_a_successor(false);
}

#[test]
fn the_old_process_takes_its_flows_back_from_a_successor_with_another_table() {
    outlive_a_successor(true);
}

fn outlive_a_successor(has_own_table: bool) {
    let mut rig = Rig::alone();
    let _pods = ["pod1", "beside1"].map(|pod| rig.backend(pod));
    let service = |member| Rig::service("web", Family::V4, 1).key("probe", "none").members(&[member]);
    let web = rig.serve(&service(Family::V4.pod(1)), &["direct"]);
    let mut kept = connect(web).unwrap();
    ask(&mut kept).unwrap();
    let old = rig.processes.remove("m1").unwrap();
    let mut flags = vec!["--take-over", "--forwarding=kernel"];
    flags.extend(has_own_table.then_some("--kernel-flows=50000"));
    rig.launch("m1", &["env"], &flags);
    let (successor, start) = (&rig.processes["m1"], Instant::now());
    while !successor.log().contains("has taken over") {
        assert!(start.elapsed().as_secs() < 60, "{}", successor.log());
        std::thread::sleep(Duration::from_millis(5));
    }
    // The frozen process can't make the handover final, while the successor attaches its programs.
    old.signal(Signal::STOP);
    until_equal(|| rig.status("m1", "")["ready"].clone(), true);
    let mut through_successor = connect(web).unwrap();
    ask(&mut through_successor).unwrap();
    rig.processes.insert("m1", old);
    rig.processes["m1"].signal(Signal::CONT);
    if has_own_table {
        // A flow that begins while the tables are swapped back can be lost, as docs/upgrading.md says.
        until("the old one's return", || rig.processes["m1"].log(), |log| log.contains("this one goes on"));
    }

    rig.apply(&service(SocketAddr::new(Family::V4.ip(19, 1, 3), Family::V4.pod(1).port())));
    until_equal(|| who(web).unwrap(), "beside1");
    let mut streams = [kept, through_successor, connect(web).unwrap()];
    let mut members = || streams.each_mut().map(|stream| ask(stream).unwrap());
    assert_eq!(members(), ["pod1", "pod1", "beside1"]);

    // The next process finds the flows only if the old one's table is the pinned one.
    rig.start("m1", &["--forwarding=kernel"]);
    assert_eq!(members(), ["pod1", "pod1", "beside1"]);
}

#[test]
fn more_listeners_than_files_are_served_and_handed_over() {
    const PORTS: u16 = 1000;
    let mut rig = Rig::build(false);
    let _pods = ["pod1", "beside1"].map(|pod| rig.backend(pod));
    let (limited, flags) = (["prlimit", "--nofile=800"], ["--take-over", "--forwarding=kernel"]);
    rig.launch("m1", &limited, &flags);
    let service = |name, family, number, ports: u16, member| {
        let ports: Vec<_> = (0..ports).map(|port| json!({"name": format!("p{port}"), "port": PORT + port})).collect();
        let service = Rig::service(name, family, number).key("forwarding", "proxy").spec("ports", json!(ports));
        rig.apply(&service.members(&[member]));
        until_equal(|| rig.balancer("m1", name)["ready"].clone(), true);
        SocketAddr::new(family.ip(18, 9, number), PORT)
    };
    let mut last = service("wide", Family::V4, 1, PORTS, Family::V4.pod(1));
    last.set_port(PORT + PORTS - 1);
    let other = service("other", Family::V4, 2, 1, SocketAddr::new(Family::V4.ip(19, 1, 3), Family::V4.pod(1).port()));
    let in_ipv6 = service("ipv6", Family::V6, 3, 1, Family::V6.pod(1));
    let answers = || [last, other, in_ipv6].map(|address| who(address).unwrap_or_default());
    until_equal(answers, ["pod1", "beside1", "pod1"]);
    assert!(rig.processes["m1"].open_files() < 400);

    let (mut kept, load) = (connect(last).unwrap(), Load::connecting(other));
    let mut old = rig.processes.remove("m1").unwrap();
    rig.launch("m1", &limited, &flags);
    assert!(until("the old one's end", || old.exit_status(), Option::is_some).unwrap().success());
    load.wait_for_more(100);
    assert_eq!(load.finish().1, Vec::<String>::new());
    assert_eq!(ask(&mut kept).unwrap(), "pod1");

    rig.remove("other");
    until_equal(answers, ["pod1", "", "pod1"]);
}
