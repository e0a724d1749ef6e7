//! Forwarding, restarts, and living beside other programs of tc.

use std::net::{Ipv6Addr, SocketAddr, TcpStream};

use loadline_lab::backend::Backend;
use loadline_lab::client::{UdpClient, ask, connect, connect_from, request};
use loadline_lab::netfilter::Rules;
use loadline_lab::rig::{FAMILIES, Family, Rig, capabilities};
use loadline_lab::wait::until_equal;
use serde_json::Value;

use crate::{FLAGS, answers, has_tcx, start_pair, visit};

#[test]
fn both_ways_carry_tcp_and_udp_in_both_families_through_restarts_and_no_other_port_answers() {
    let mut rig = Rig::build(true);
    let _daemon = rig.within("m1", || Backend::at("host", (Ipv6Addr::UNSPECIFIED, 22).into()).unwrap());
    let _pods = ["pod2", "far"].map(|host| rig.backend(host));
    start_pair(&mut rig);
    let mut open: Vec<(&str, TcpStream, UdpClient)> = Vec::new();
    for family in FAMILIES {
        let direct = Rig::service(&format!("direct{}", family as u8), family, 1).members(&[family.pod(2)]);
        let nat = Rig::service(&format!("nat{}", family as u8), family, 2).key("scheduler", "least-connections");
        let direct = rig.serve(&direct, &["direct"]);
        let nat = rig.serve(&nat.members(&[SocketAddr::new(family.ip(18, 2, 2), 9000)]), &["nat"]);
        for (web, member, client) in [(direct, "pod2", None), (nat, "far", Some(family.ip(18, 1, 11)))] {
            let mut stream = connect(web).unwrap();
            let client = client.unwrap_or(stream.local_addr().unwrap().ip());
            assert_eq!((visit(web), ask(&mut stream).unwrap()), (format!("{member} {client}"), member.into()));
            open.push((member, stream, UdpClient::new(web)));
        }
        assert_eq!(answers(SocketAddr::new(family.ip(18, 1, 11), 22)), [true; 2]);
        assert_eq!(answers(SocketAddr::new(direct.ip(), 22)), [false; 2]);
    }
    let mut all_hold = || {
        for (member, stream, flow) in &mut open {
            assert_eq!([ask(stream).unwrap(), flow.who().unwrap()], [*member; 2]);
        }
    };
    all_hold();
    rig.processes.clear();
    all_hold();
    assert_eq!(answers("198.18.9.1:22".parse().unwrap()), [false; 2]);
    start_pair(&mut rig);
    all_hold();
    rig.replace("m2", FLAGS);
    all_hold();
    // With a table of another size, the verifier meets the code that reads the former one.
    rig.replace("m2", &[FLAGS, &["--kernel-flows=50000"]].concat());
    all_hold();
    assert_eq!(rig.status("m1", "")["problems"], Value::Array(Vec::new()));

    let (rules, web) = (Rules::add(&rig, "m2"), "198.18.9.1:8080".parse().unwrap());
    let mut lasting = connect_from(Some(Family::V4.client(2)), web, 20 * crate::BRIEF).unwrap();
    rules.await_bypass(|| _ = ask(&mut lasting).unwrap());
    std::thread::sleep(crate::BRIEF);
    assert_eq!((ask(&mut lasting).unwrap(), rules.packets("invalid")), ("pod2".into(), 0));

    rig.on("m2", "nft 'add table inet wall; add chain inet wall in { type filter hook input priority 0; }; add rule inet wall in udp dport 9812 drop'");
    until_equal(|| rig.status("m1", "")["kernel"]["directFaults"][0]["cause"].clone(), "tunnel");
    assert_eq!(visit("198.18.9.1:8080".parse().unwrap()), "pod2 198.18.1.11");

    // Flows are ended by a program too.
    let flows = || rig.status("m1", "")["kernel"]["flows"].as_u64().unwrap();
    assert!(flows() >= 8);
    ["direct0", "direct1", "nat0", "nat1"].into_iter().for_each(|name| rig.remove(name));
    until_equal(flows, 0);
}

#[test]
fn other_filters_still_see_every_packet_and_outlast_the_cleanup() {
    let mut rig = Rig::build(false);
    let _pod = rig.backend("pod1");
    let confined = format!("setpriv --bounding-set=-all,{} $LOADLINE", capabilities());
    let said = rig.on("m1", &format!("{confined} doctor --bpf-fs bpf"));
    assert!(said.contains(if has_tcx() { "attaches them by tcx" } else { "attaches them by clsact" }), "{said}");
    assert_eq!(rig.on("m1", "ls bpf; ip link").matches("loadline").count(), 0);

    // The first has the priority that Loadline would take. The second ends the chain, as Cilium's and Calico's do.
    let theirs = "tc qdisc add dev eth0 clsact
        tc filter add dev eth0 ingress priority 1 protocol ip u32 match ip src 198.18.1.3/32 action drop
        tc filter add dev eth0 ingress priority 9 matchall action pass";
    rig.on("m1", theirs);
    rig.start("m1", &[]);
    let web = rig.serve(&Rig::service("web", Family::V4, 1).members(&[Family::V4.pod(1)]), &["direct"]);
    assert_eq!(visit(web), "pod1 198.18.1.2");
    assert!(connect_from(Some(Family::V4.client(3)), web, crate::BRIEF).is_err());
    let filters = |rig: &Rig| rig.on("m1", "tc filter show dev eth0 ingress; tc filter show dev eth0 egress");
    let expected_filters = if has_tcx() { 0 } else { 2 };
    assert_eq!(filters(&rig).matches("loadline_").count().min(2), expected_filters);

    // An ingress qdisc has no egress side, and only tcx can do without. Loadline may put clsact back in between.
    rig.on("m1", "until tc qdisc add dev eth0 ingress; do tc qdisc delete dev eth0 clsact; done");
    let warnings = || rig.status("m1", "")["problems"].to_string();
    until_equal(|| warnings().contains("interface_not_hooked"), !has_tcx());
    assert_eq!(visit(web), if has_tcx() { "pod1 198.18.1.2" } else { "pod1 198.19.1.1" });
    rig.on("m1", "tc qdisc delete dev eth0 ingress; tc qdisc replace dev eth0 clsact");
    rig.on("m1", "tc filter add dev eth0 ingress priority 9 matchall action pass");
    until_equal(
        || request(&mut connect(web).ok()?, "/").ok().map(|(_, body)| body),
        Some("pod1 198.18.1.2".to_owned()),
    );

    rig.processes.clear();
    rig.on("m1", &format!("{confined} cleanup --bpf-fs bpf --state m1"));
    let left = filters(&rig);
    assert!(!left.contains("loadline_") && left.contains("matchall") && !rig.pins("m1").exists(), "{left}");
}
