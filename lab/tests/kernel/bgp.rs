//! Three machines that announce to BIRD or FRR on the router, which spreads clients over them.

use std::fs;
use std::net::SocketAddr;
use std::time::Instant;

use loadline_lab::backend::Backend;
use loadline_lab::client::{ask, connect, who};
use loadline_lab::load::Load;
use loadline_lab::manifest::{PORT, inventory, node};
use loadline_lab::rig::{FAMILIES, Family, MACHINES, Rig};
use loadline_lab::routers::{Bird, Frr, paths};
use loadline_lab::trial::{answers, length, report, time_until};
use loadline_lab::wait::{until, until_equal, until_ok};
use serde_json::{Value, json};

const PASSWORD: &str = "between-us";

fn machines(family: Family) -> [String; 3] {
    [(1, 11), (1, 12), (2, 13)].map(|(network, host)| family.ip(18, network, host).to_string())
}

/// External, over IPv4, and it offers the machines a route of its own.
fn bird(rig: &Rig, options: &str) -> Bird {
    let neighbours: String = machines(Family::V4)
        .iter()
        .map(|ip| format!("protocol bgp from machine {{ neighbor {ip} as 4200000001; }}\n"))
        .collect();
    let config = format!(
        r#"protocol bfd {{ interface "*" {{ interval 100 ms; multiplier 4; }}; }}
        protocol kernel {{ ipv4 {{ export all; }}; merge paths on; }}
        protocol kernel {{ ipv6 {{ export all; }}; merge paths on; }}
        protocol static {{ ipv4; route 198.18.77.0/24 blackhole; }}
        template bgp machine {{
            local as 65000; passive on; password "{PASSWORD}"; error wait time 1, 1; connect delay time 1; {options}
            ipv4 {{ import all; export where source = RTS_STATIC; }}; ipv6 {{ import all; export none; }};
        }}
        {neighbours}"#
    );
    Bird::start(rig, "router", &config)
}

/// Internal, and over IPv6.
fn frr(rig: &Rig) -> Frr {
    let neighbours: String =
        machines(Family::V6).iter().map(|ip| format!("neighbor {ip} peer-group machines\n")).collect();
    let config = format!(
        "router bgp 65000\nbgp router-id 198.18.1.1\nneighbor machines peer-group\nneighbor machines remote-as 65000
        neighbor machines passive\nneighbor machines password {PASSWORD}\nneighbor machines bfd profile quick\n{neighbours}
        address-family ipv6 unicast\nneighbor machines activate\nexit-address-family\n"
    );
    Frr::start(rig, "bfd\nprofile quick\ndetect-multiplier 4\nreceive-interval 100\ntransmit-interval 100\n", &config)
}

/// Each machine peers with the router's address on its own segment.
fn declare_peers(rig: &Rig, family: Family, password: &str, spec: &Value) {
    let peer = |network| {
        let mut spec = spec.clone();
        (spec["address"], spec["passwordSecret"]) = (json!(family.ip(18, network, 1)), json!("bgp"));
        spec["nodeSelector"] = json!({"rack": format!("r{network}")});
        inventory("BgpPeer", &format!("r{network}"), spec)
    };
    let metadata = json!({"name": "bgp", "namespace": "loadline-system"});
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "type": "kubernetes.io/basic-auth", "metadata": metadata, "stringData": {"password": password}});
    rig.put("peers", &[peer(1), peer(2), secret]);
}

/// A Service in each family, with a pod on every machine. The client reaches them through the router.
fn serve(keys: &[(&str, &str)]) -> (Rig, [Backend; 3], [SocketAddr; 2]) {
    let rig = Rig::of_three();
    rig.on("client", "ip route delete 198.18.9.0/24; ip route delete fd00:18:9::/64");
    rig.on("router", "ip route delete 198.18.9.0/24; ip route delete fd00:18:9::/64; sysctl -qw net.ipv4.fib_multipath_hash_policy=1 net.ipv6.fib_multipath_hash_policy=1");
    cordon(&rig, &[]);
    let pool = json!({"scope": "Public", "addresses": ["198.18.9.0/24", "fd00:18:9::/112"], "announce": "BGP"});
    rig.put("pool", &[inventory("AddressPool", "routed", pool)]);
    let backends = ["pod1", "pod2", "pod3"].map(|host| rig.backend(host));
    let addresses = FAMILIES.map(|family| {
        let service = Rig::service(&format!("{family:?}").to_lowercase(), family, 1).keys("loadline.io/", keys);
        rig.apply(&service.members(&[1, 2, 3].map(|number| family.pod(number))));
        SocketAddr::new(family.ip(18, 9, 1), PORT)
    });
    (rig, backends, addresses)
}

#[track_caller]
fn await_paths(rig: &Rig, addresses: [SocketAddr; 2], count: usize) {
    until_equal(|| addresses.map(|address| paths(rig, address.ip())), [count; 2]);
}

fn peer(rig: &Rig, machine: &str) -> Value {
    rig.status(machine, "")["bgpPeers"][0].clone()
}

fn await_bfd(rig: &Rig) {
    until_equal(|| MACHINES.map(|machine| peer(rig, machine)["bfdUp"] == true), [true; 3]);
}

fn lose_a_machine(router: &str, rig: &mut Rig, addresses: [SocketAddr; 2]) {
    for (fault, is_killed) in [("unplugged", false), ("killed", true)] {
        let once = |_| {
            await_paths(rig, addresses, 3);
            await_bfd(rig);
            for name in ["v4", "v6"] {
                rig.await_ways(name, &["direct"; 3]);
                until_equal(
                    || MACHINES.map(|machine| rig.balancer(machine, name)["listeners"][0]["membersUp"] == 3),
                    [true; 3],
                );
            }
            let open = addresses.iter().cycle().take(120).map(|address| connect(*address).unwrap());
            let flows: Vec<_> = open.map(|mut stream| (ask(&mut stream).unwrap(), stream)).collect();
            let (_load, start) = (Load::start(move || Ok(answers(addresses[0]))), Instant::now());
            if is_killed {
                drop(rig.processes.remove("m2"))
            } else {
                rig.set_cable("m2", false)
            }
            let time = time_until(start, || addresses.iter().all(|address| paths(rig, address.ip()) == 2));
            for (pod, mut stream) in flows.into_iter().filter(|(pod, _)| pod != "pod2") {
                assert_eq!(ask(&mut stream).unwrap(), pod);
            }
            if is_killed {
                rig.start("m2", &[])
            } else {
                rig.set_cable("m2", true)
            }
            time
        };
        report(&format!("{router} withdraws a machine that is {fault}"), (0..length(1, 20)).map(once).collect());
    }
}

#[test]
fn bird_spreads_clients_over_every_machine_and_withdraws_one_that_dies() {
    let (mut rig, _backends, addresses) = serve(&[]);
    let router = bird(&rig, "bfd on;");
    let problem = |rig: &Rig| rig.balancer("m1", "v4")["addressDetails"][0]["problem"].to_string();
    until("no peer", || problem(&rig), |problem| problem.contains("declare one"));
    let mut spec =
        json!({"asn": 65_001, "localAsn": 4_200_000_001u32, "bfd": {}, "communities": ["65000:7", "4200000001:1:2"]});
    for (password, words) in
        [("", "needs the Secret loadline-system/bgp"), ("wrong", "TCP-MD5"), (PASSWORD, "the router is in AS 65000")]
    {
        declare_peers(&rig, Family::V4, password, &spec);
        until(words, || problem(&rig), |problem| problem.contains(words));
    }
    spec["asn"] = json!(65_000);
    declare_peers(&rig, Family::V4, PASSWORD, &spec);
    await_paths(&rig, addresses, 3);
    for address in addresses {
        let route = router.ask(&rig, &format!("show route all for {}", address.ip()));
        assert!(
            ["as_path: 4200000001", "(65000,7)", "(4200000001, 1, 2)"].iter().all(|part| route.contains(part)),
            "{route}"
        );
    }
    (0..90).for_each(|_| drop(who(addresses[0]).unwrap()));
    assert!(MACHINES.iter().all(|machine| rig.balancer(machine, "v4")["listeners"][0]["accepted"].as_u64() > Some(5)));
    assert!(rig.admin("m3", "/metrics").unwrap().contains("loadline_bgp_routes{peer=\"r2\"} 2"));
    assert!(
        router.ask(&rig, "show route export bgp1").contains("198.18.77.0")
            && !rig.on("m1", "ip route show table all").contains("198.18.77")
    );
    assert!(!format!("{}{}", rig.status("m1", ""), rig.processes["m1"].log()).contains(PASSWORD));
    lose_a_machine("BIRD", &mut rig, addresses);

    await_paths(&rig, addresses, 3);
    rig.remove("v6");
    until_equal(|| addresses.map(|address| paths(&rig, address.ip())), [3, 0]);
    rig.processes["m3"].signal(rustix::process::Signal::TERM);
    until_equal(|| paths(&rig, addresses[0].ip()), 2);
}

#[test]
fn frr_takes_internal_routes_with_their_preference_and_withdraws_a_machine_that_dies() {
    let (mut rig, _backends, addresses) = serve(&[]);
    let router = frr(&rig);
    let mut spec = json!({"asn": 65_000, "localAsn": 65_000, "bfd": {}, "communities": ["no-export"]});
    for preference in [250, 50] {
        spec["localPreference"] = json!(preference);
        declare_peers(&rig, Family::V6, &format!("{PASSWORD}\n"), &spec);
        for question in [
            format!("show bgp ipv4 unicast {}", addresses[0].ip()),
            format!("show bgp ipv6 unicast {}", addresses[1].ip()),
        ] {
            let has_it = |route: &String| {
                route.matches(&format!("localpref {preference},")).count() == 3 && route.contains("no-export")
            };
            until("the attributes", || router.ask(&rig, &question), has_it);
        }
    }
    assert_eq!(rig.processes["m1"].log().matches("a BGP session is up").count(), 1);
    lose_a_machine("FRR", &mut rig, addresses);
}

/// The first block of code in `language` that docs/bgp.md has.
fn documented(language: &str) -> &'static str {
    let (_, rest) = include_str!("../../../docs/bgp.md").split_once(&format!("```{language}\n")).unwrap();
    rest.split_once("```").unwrap().0
}

/// The network of docs/bgp.md, where the router and all three machines share the segment 192.0.2.0/24.
fn documented_network() -> Rig {
    let mut rig = Rig::build(true);
    // The far segment joins the near one, and keeps its addresses.
    rig.on("lan", "ip link set m3-eth0 master near");
    rig.on("router", "ip link delete eth1; ip address add 192.0.2.1/24 dev eth0");
    for family in FAMILIES {
        let (length, gateway, pods) =
            (if family == Family::V4 { 24 } else { 64 }, family.ip(18, 2, 1), family.ip(19, 3, 0));
        rig.on("router", &format!("ip address add {gateway}/{length} dev eth0"));
        rig.on("router", &format!("ip route add {pods}/{length} via {}", family.ip(18, 2, 13)));
    }
    // Linux would tell the client, which is on that segment too, to bypass the router.
    rig.on("client", "sysctl -qw net.ipv4.conf.eth0.accept_redirects=0 net.ipv6.conf.eth0.accept_redirects=0");
    for (machine, host) in MACHINES.into_iter().zip(11..) {
        rig.on(machine, &format!("ip address add 192.0.2.{host}/24 dev eth0"));
        rig.start(machine, &["--forwarding=kernel"]);
    }
    rig
}

#[test]
fn the_documented_frr_configuration_spreads_both_families_over_external_sessions() {
    let rig = documented_network();
    let _backends = ["pod1", "pod2", "pod3"].map(|host| rig.backend(host));
    rig.on("router", documented("sh"));
    // On an installed router, vtysh gives each daemon its part of the file.
    let config = documented("frr");
    let (bgp, bfd) = config.split_at(config.find("\nbfd\n").unwrap() + 1);
    let router = Frr::start(&rig, bfd, bgp);
    rig.remove("pool");
    fs::write(rig.path("manifests/documented.yaml"), documented("yaml")).unwrap();
    let services = [("v4", Family::V4, "203.0.113.1"), ("v6", Family::V6, "2001:db8:100::1")];
    let addresses = services.map(|(name, family, address)| {
        let service = Rig::service(name, family, 1).key("addresses", address);
        rig.serve(&service.members(&[1, 2, 3].map(|number| family.pod(number))), &["direct"; 3])
    });
    await_paths(&rig, addresses, 3);

    let running = router.running_config(&rig);
    let is_skipped = |line: &&str| !running.lines().any(|accepted| accepted == *line);
    assert_eq!(config.lines().find(is_skipped), None, "{running}");

    for ((name, ..), address) in services.into_iter().zip(addresses) {
        let accepted = |machine| rig.balancer(machine, name)["listeners"][0]["accepted"].as_u64().unwrap();
        let connect_and_count = || {
            who(address).unwrap();
            MACHINES.map(accepted)
        };
        until("clients on every machine", connect_and_count, |counts| counts.iter().all(|count| *count >= 5));
    }

    // Only BFD can tell the router of this so soon.
    await_bfd(&rig);
    rig.set_cable("m2", false);
    await_paths(&rig, addresses, 2);
}

#[test]
fn a_successor_keeps_the_sessions_and_a_drained_machine_leaves_off() {
    let (mut rig, _backends, addresses) = serve(&[("forwarding", "proxy")]);
    let router = bird(&rig, "bfd on;");
    declare_peers(
        &rig,
        Family::V4,
        PASSWORD,
        &json!({"asn": 65_000, "localAsn": 4_200_000_001u32, "bfd": {}, "holdSeconds": 3}),
    );
    await_paths(&rig, addresses, 3);
    await_bfd(&rig);
    let sessions = |rig: &Rig| {
        rig.on("router", "ss -Htn state established sport 179 | awk '{print $4}' | sort")
            + &router.ask(rig, "show bfd sessions").matches(" Up ").count().to_string()
    };
    let (before, loads) =
        (until("BFD", || sessions(&rig), |all| all.ends_with("\n3")), addresses.map(Load::connecting));
    MACHINES.into_iter().for_each(|machine| rig.replace(machine, &[]));
    loads.into_iter().for_each(Load::assert_no_failure);
    assert_eq!(sessions(&rig), before);

    for (cordoned, announcing) in [(&MACHINES[..1], 2), (&MACHINES, 1), (&[], 3)] {
        cordon(&rig, cordoned);
        await_paths(&rig, addresses, announcing);
    }
}

fn cordon(rig: &Rig, cordoned: &[&str]) {
    let nodes = MACHINES.into_iter().zip(machines(Family::V4)).zip(["r1", "r1", "r2"]).map(|((name, ip), rack)| {
        let mut node = node(name, ip.parse().unwrap(), json!({"rack": rack}));
        node["spec"] = json!({"unschedulable": cordoned.contains(&name)});
        node
    });
    rig.put("nodes", &nodes.collect::<Vec<_>>());
}

#[test]
fn a_cordoned_machines_proxied_connections_go_on_through_the_machines_that_stay() {
    let (rig, _backends, addresses) = serve(&[("forwarding", "proxy")]);
    let _router = bird(&rig, "");
    declare_peers(&rig, Family::V4, PASSWORD, &json!({"asn": 65_000, "localAsn": 4_200_000_001u32}));
    await_paths(&rig, addresses, 3);
    cordon(&rig, &MACHINES[1..]);
    await_paths(&rig, addresses, 1);
    let mut open: Vec<_> = addresses.iter().cycle().take(20).map(|address| connect(*address).unwrap()).collect();
    let mut ask_all = || open.iter_mut().map(|stream| ask(stream).unwrap()).collect::<Vec<_>>();
    let members = ask_all();
    cordon(&rig, &MACHINES[..1]);
    await_paths(&rig, addresses, 2);
    // For a moment the two paths may still include the first machine's.
    let routes = || rig.on("router", &format!("ip route show {}", addresses[0].ip()));
    until("its withdrawal", routes, |routes| !routes.contains(&format!("{} ", machines(Family::V4)[0])));
    assert_eq!(ask_all(), members);
}

#[test]
fn with_graceful_restart_the_router_keeps_a_dead_machines_routes_for_the_time_asked() {
    let (mut rig, _backends, addresses) = serve(&[]);
    let router = bird(&rig, "");
    declare_peers(
        &rig,
        Family::V4,
        PASSWORD,
        &json!({"asn": 65_000, "localAsn": 4_200_000_001u32, "gracefulRestartSeconds": 8}),
    );
    await_paths(&rig, addresses, 3);
    rig.await_ways("v4", &["direct"; 3]);
    let load = Load::connecting(addresses[0]);
    rig.processes.remove("m2");
    until(
        "the news",
        || router.ask(&rig, "show protocols all bgp2"),
        |state| state.contains("graceful restart active"),
    );
    assert_eq!(addresses.map(|address| paths(&rig, address.ip())), [3; 2]);
    // What went meanwhile is withdrawn by its absence.
    rig.remove("v6");
    rig.start("m2", &[]);
    until_equal(
        || (peer(&rig, "m2")["up"] == true, addresses.map(|address| paths(&rig, address.ip()))),
        (true, [3, 0]),
    );
    load.assert_no_failure();
    rig.processes.remove("m2");
    until_equal(|| paths(&rig, addresses[0].ip()), 2);
}

#[test]
fn a_family_is_announced_for_as_long_as_the_interface_has_an_address_of_it() {
    let (rig, _backends, addresses) = serve(&[]);
    let _router = bird(&rig, "");
    let set_address = |verb| rig.on("m2", &format!("ip address {verb} {}/64 dev eth0", machines(Family::V6)[1]));
    let await_only_ipv4 = || {
        until_equal(|| peer(&rig, "m2")["routes"].clone(), 1);
        until_equal(|| addresses.map(|address| paths(&rig, address.ip())), [3, 2]);
    };
    set_address("delete");
    declare_peers(&rig, Family::V4, PASSWORD, &json!({"asn": 65_000, "localAsn": 4_200_000_001u32}));
    await_only_ipv4();
    set_address("add");
    await_paths(&rig, addresses, 3);
    set_address("delete");
    await_only_ipv4();
}

#[test]
fn another_daemon_finds_the_routes_in_a_kernel_table() {
    let (mut rig, _backends, addresses) = serve(&[]);
    let learn =
        |family| format!("protocol kernel {{ kernel table 198; learn; scan time 1; {family} {{ import all; }}; }}\n");
    let daemon = Bird::start(&rig, "m1", &["ipv4", "ipv6"].map(learn).concat());
    let learned =
        |rig: &Rig| addresses.map(|address| daemon.ask(rig, "show route").contains(&format!("{}/", address.ip())));
    rig.put("peers", &[inventory("BgpPeer", "through-bird", json!({"kernelTable": 198}))]);
    until_equal(|| learned(&rig), [true; 2]);
    rig.on("client", "ip route add 198.18.9.0/24 via 198.18.1.11");
    until_ok("an answer", || who(addresses[0]));
    rig.processes.remove("m1");
    rig.remove("v4");
    rig.start("m1", &[]);
    until_equal(|| learned(&rig), [false, true]);
    rig.processes.remove("m1");
    rig.on("m1", "$LOADLINE cleanup --bpf-fs bpf --state m1");
    until_equal(|| learned(&rig), [false; 2]);
}
