//! Lasting flows bypass the network stack of their pod's machine, and its rules and conntrack stay right.

use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::thread::sleep;
use std::time::{Duration, Instant};

use loadline_lab::client::{UdpClient, ask, connect_from, request, send};
use loadline_lab::netfilter::Rules;
use loadline_lab::rig::{FAMILIES, Family, Rig};
use loadline_lab::wait::{until, until_err};
use socket2::SockRef;

/// This is longer than a bypass lasts, and than the sweeper takes to come by twice.
const A_WHILE: Duration = Duration::from_millis(2500);
const UPLOAD: usize = 64 << 20;

fn open(family: Family, web: SocketAddr) -> TcpStream {
    connect_from(Some(family.client(2)), web, Duration::from_secs(20)).unwrap()
}

fn serve(rig: &Rig, family: Family, pod: u8) -> SocketAddr {
    let service = Rig::service(&format!("web{}{pod}", family as u8), family, pod).key("probe", "none");
    rig.serve(&service.members(&[family.pod(pod)]), &["direct"])
}

/// The seconds that conntrack's entry has left, and its state.
fn entry(rig: &Rig, machine: &str, client: SocketAddr) -> (u32, String) {
    let line =
        rig.on(machine, &format!("conntrack -L -p tcp -s {} --sport {} 2>/dev/null", client.ip(), client.port()));
    let words: Vec<_> = line.split_whitespace().collect();
    (words[2].parse().unwrap(), words[3].into())
}

#[test]
fn lasting_flows_bypass_the_stack_until_a_rule_drops_them() {
    let rig = Rig::of_three();
    // The pods are on the holder, on its segment, and behind a router.
    for (pod, machine, family) in [(1, "m1", Family::V4), (2, "m2", Family::V6), (3, "m3", Family::V4)] {
        let (_pod, rules) = (rig.backend(&format!("pod{pod}")), Rules::add(&rig, machine));
        let web = serve(&rig, family, pod);
        let (mut stream, flow) = (open(family, web), UdpClient::from(family.client(2), web));
        let answer = format!("pod{pod} {}", family.client(2));
        rules.await_bypass(|| assert_eq!(request(&mut stream, "/").unwrap().1, answer));
        rules.await_bypass(|| assert_eq!(flow.seen_as().unwrap(), family.client(2).to_string()));

        let brief = Duration::from_millis(300);
        rig.on(machine, "nft insert rule inet cni judge th dport 9000 drop");
        stream.set_read_timeout(Some(brief)).unwrap();
        until_err("a dropped datagram", || flow.exchange(b"who", brief));
        assert_eq!(until_err("a dropped request", || ask(&mut stream)).kind(), ErrorKind::WouldBlock);
    }
}

#[test]
fn conntrack_follows_a_connection_that_it_has_missed_most_of_to_its_close() {
    let rig = Rig::of_three();
    let (_pod, rules) = (rig.backend("pod2"), Rules::add(&rig, "m2"));
    for family in FAMILIES {
        let mut stream = open(family, serve(&rig, family, 2));
        rules.await_bypass(|| _ = ask(&mut stream).unwrap());
        // This is more than any window, and so is what conntrack misses between two packets.
        let head = format!("POST /sink HTTP/1.1\r\nHost: lab\r\nContent-Length: {UPLOAD}\r\n\r\n");
        assert_eq!(send(&mut stream, &(head + &"x".repeat(UPLOAD))).unwrap().body, UPLOAD.to_string());
        let client = stream.local_addr().unwrap();
        drop(stream);
        until("a closed entry", || entry(&rig, "m2", client), |(_, state)| state == "TIME_WAIT");
    }
    assert_eq!(rules.packets("invalid"), 0);
}

#[test]
fn a_pod_can_speak_first_after_a_silence_and_reset_after_gigabytes() {
    let rig = Rig::of_three();
    let rules = Rules::add(&rig, "m2");
    let listener = rig.within("pod2", || TcpListener::bind(Family::V4.pod(2)).unwrap());
    let web = serve(&rig, Family::V4, 2);
    let mut client = open(Family::V4, web);
    let (mut pod, address) = listener.accept().unwrap();
    let pass = |from: &mut TcpStream, to: &mut TcpStream| from.write_all(b"x").and(to.read_exact(&mut [0])).unwrap();
    rules.await_bypass(|| _ = (pass(&mut client, &mut pod), pass(&mut pod, &mut client)));

    let mut half_open = open(Family::V4, web);
    let (mut its_pod, half_open_address) = listener.accept().unwrap();
    rules.await_bypass(|| _ = (pass(&mut half_open, &mut its_pod), pass(&mut its_pod, &mut half_open)));

    // Conntrack would take a sequence number that is 2 to 4 GiB ahead for an old one.
    let (block, blocks) = (vec![0; 1 << 20], 2500);
    std::thread::scope(|scope| {
        scope.spawn(|| (0..blocks).for_each(|_| (&pod).write_all(&block).unwrap()));
        let mut room = block.clone();
        (0..blocks).for_each(|_| client.read_exact(&mut room).unwrap());
    });
    half_open.shutdown(Shutdown::Write).unwrap();
    // No packet follows these settings, so only Loadline can give them to the entries.
    sleep(Duration::from_millis(300));
    rig.on("m2", "for s in established close_wait; do sysctl net.netfilter.nf_conntrack_tcp_timeout_$s=900000; done");
    for address in [address, half_open_address] {
        until("the full timeout", || entry(&rig, "m2", address), |(seconds, _)| *seconds > 800_000);
    }
    pass(&mut its_pod, &mut half_open);
    pass(&mut pod, &mut client);

    SockRef::from(&pod).set_linger(Some(Duration::ZERO)).unwrap();
    drop(pod);
    assert_eq!(client.read(&mut [0]).unwrap_err().kind(), ErrorKind::ConnectionReset);
    assert_eq!(rules.packets("invalid"), 0);
}

#[test]
fn a_flag_or_a_qdisc_that_may_limit_bandwidth_keeps_every_packet_in_the_stack() {
    let mut rig = Rig::build(true);
    [("m1", &[][..]), ("m2", &["--no-bypass"])].into_iter().for_each(|(machine, flags)| rig.start(machine, flags));
    rig.on("m1", "tc qdisc add dev cni0 ingress");
    let _pods = ["pod1", "pod2"].map(|pod| rig.backend(pod));
    let mut visits = [(1, "m1"), (2, "m2")]
        .map(|(pod, machine)| (Rules::add(&rig, machine), open(Family::V4, serve(&rig, Family::V4, pod))));
    let start = Instant::now();
    while start.elapsed() < A_WHILE {
        for (rules, stream) in &mut visits {
            assert!(rules.seen_of(|| _ = ask(stream).unwrap()) >= 200);
        }
    }
    rig.on("m1", "tc qdisc delete dev cni0 ingress");
    let [(rules, stream), _] = &mut visits;
    rules.await_bypass(|| _ = ask(stream).unwrap());
}

#[test]
fn a_datagram_that_is_larger_than_any_before_meets_the_routes_mtu() {
    let rig = Rig::of_three();
    let (_pod, rules) = (rig.backend("pod2"), Rules::add(&rig, "m2"));
    rig.on("m2", "ip route add 198.19.2.2 dev cni0 mtu lock 600");
    let flow = UdpClient::from(Family::V4.client(2), serve(&rig, Family::V4, 2));
    rules.await_bypass(|| _ = flow.who().unwrap());
    let _ = flow.exchange(&[b'x'; 1000], Duration::from_millis(300));
    assert!(rig.on("client", "ip route get 198.18.9.2 from 198.18.1.2").contains("mtu 600"));
}
