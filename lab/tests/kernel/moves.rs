//! An address moves between m1 and m2, while its former holder runs.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Ipv6Addr, SocketAddr, TcpListener, TcpStream};
use std::time::{Duration, Instant};

use loadline_lab::client::{UdpClient, ask, connect, who};
use loadline_lab::load::Load;
use loadline_lab::manifest::{Service, inventory, node};
use loadline_lab::pki::Authority;
use loadline_lab::rig::{FAMILIES, Family, MEMBER_PORT, Rig};
use loadline_lab::streams::Streams;
use loadline_lab::trial::report;
use loadline_lab::wait::{until, until_equal};
use loadline_lab::websocket::echo_server_at;
use rustix::process::Signal;
use serde_json::json;

const ECHO_PORT: u16 = MEMBER_PORT + 1;

/// m1 holds every address at first. m2 starts with `flags`.
fn rig(flags: &[&str]) -> Rig {
    let mut rig = Rig::build(true);
    let addresses = ["198.18.1.100-198.18.1.150", "fd00:18:1::100-fd00:18:1::150"];
    rig.put("pool", &[inventory("AddressPool", "lan", json!({"scope": "Public", "addresses": addresses}))]);
    cordon(&rig, "m2");
    rig.start("m1", &["--linger-timeout=600"]);
    rig.start("m2", flags);
    rig.start("m3", &[]);
    rig
}

/// m3 is on another segment, so it is cordoned throughout.
fn cordon(rig: &Rig, cordoned: &str) {
    let nodes = [("m1", 1, 11), ("m2", 1, 12), ("m3", 2, 13)].map(|(name, segment, host)| {
        let mut node = node(name, Family::V4.ip(18, segment, host), json!({}));
        node["spec"] = json!({"unschedulable": name == cordoned || name == "m3"});
        node
    });
    rig.put("nodes", &nodes);
}

fn await_holder(rig: &Rig, machine: &str, addresses: &[SocketAddr]) {
    let holds_all =
        |metrics: &String| addresses.iter().all(|one| metrics.contains(&format!("address=\"{}\"}} 1", one.ip())));
    until("the new holder", || rig.admin(machine, "/metrics").unwrap_or_default(), holds_all);
}

/// A Service for each way to a member: by the tunnel, to a pod of m1 or m2, by NAT, and through the proxy.
fn serve_each_way(rig: &Rig, first: u8, family: Family, port: u16, keys: &[(&str, &str)]) -> Vec<(String, SocketAddr)> {
    let far = family.ip(18, 2, 2);
    let ways = [3, 1, 2].map(|pod| (format!("pod{pod}"), family.pod(pod).ip()));
    let ways = ways.into_iter().chain([("nat".into(), far), ("proxy".into(), far)]);
    let serve = |(number, (way, ip)): (u8, (String, _))| {
        let service = Rig::service(&format!("{way}-{number}"), family, 0).members(&[SocketAddr::new(ip, port)]);
        let service = service.key("addresses", &family.ip(18, 1, number).to_string()).key("scheduler", "round-robin");
        let service = if way == "proxy" { service.key("forwarding", "proxy") } else { service };
        let service = keys.iter().fold(service, |service, (key, value)| service.key(key, value));
        rig.apply(&service);
        (service.name, SocketAddr::new(family.ip(18, 1, number), loadline_lab::manifest::PORT), way)
    };
    let served: Vec<_> = (first..).zip(ways).map(serve).collect();
    for (name, address, way) in &served {
        let expected = if way.starts_with("pod") { "direct" } else { way };
        let way =
            || rig.balancer("m1", name)["listeners"][0]["members"][0]["way"].as_str().unwrap_or("proxy").to_owned();
        until_equal(way, expected);
        await_holder(rig, "m1", &[*address]);
        until_equal(|| rig.balancer("m2", name)["ready"].clone(), true);
    }
    served.into_iter().map(|(name, address, _)| (name, address)).collect()
}

fn addresses(services: &[(String, SocketAddr)]) -> Vec<SocketAddr> {
    services.iter().map(|(_, address)| *address).collect()
}

const HOSTS: [&str; 4] = ["pod3", "pod1", "pod2", "far"];

#[test]
fn connections_on_every_way_survive_a_cordon_an_upgrade_of_the_former_holder_and_the_move_back() {
    let mut rig = rig(&[]);
    let _backends = HOSTS.map(|host| rig.backend(host));
    HOSTS
        .into_iter()
        .for_each(|host| _ = rig.within(host, || echo_server_at((Ipv6Addr::UNSPECIFIED, ECHO_PORT).into())));
    let unprobed = [("probe", "none")];
    let of_families = |first: u8, port| {
        let serve = |family| serve_each_way(&rig, first, family, port, &unprobed);
        [serve(Family::V4), serve_each_way(&rig, first + 5, Family::V6, port, &unprobed)].concat()
    };
    let (web, echo) = (of_families(100, MEMBER_PORT), of_families(110, ECHO_PORT));
    let all = [addresses(&web), addresses(&echo)].concat();
    let open = || {
        let mut streams = Streams::default();
        echo.iter().for_each(|(name, address)| streams.websocket(name, connect(*address).unwrap()));
        web.iter().for_each(|(name, address)| streams.udp(name, *address));
        streams
    };
    let on_m1 = open();
    let mut turns = addresses(&web).into_iter().cycle();
    let newcomers = Load::start(move || {
        let address = turns.next().unwrap();
        std::thread::sleep(Duration::from_millis(5));
        who(address).and_then(|_| UdpClient::new(address).who())
    });

    cordon(&rig, "m1");
    await_holder(&rig, "m2", &all);
    let on_m2 = open();
    rig.replace("m1", &["--linger-timeout=600"]);
    on_m1.keep_on();
    cordon(&rig, "m2");
    await_holder(&rig, "m1", &all);
    // This is longer than a machine takes to reset a connection that it can't keep.
    newcomers.wait_for_more(500);
    newcomers.assert_no_failure();
    [on_m1, on_m2].into_iter().for_each(Streams::assert_intact);
}

/// The client hears of the move back later than m2 does, as when an announcement is lost.
#[test]
fn connections_survive_the_move_back_while_their_client_still_sends_to_the_last_holder() {
    let rig = rig(&[]);
    let _backends = HOSTS.map(|host| rig.backend(host));
    let services = [(100, Family::V4), (105, Family::V6)]
        .map(|(first, family)| serve_each_way(&rig, first, family, MEMBER_PORT, &[("probe", "none")]))
        .concat();
    let all = addresses(&services);
    let mut clients: Vec<_> = all.iter().map(|to| (connect(*to).unwrap(), UdpClient::new(*to))).collect();
    let mut answers = || -> Vec<_> {
        let exchange = |(stream, flow): &mut (TcpStream, UdpClient)| {
            (ask(stream).map_err(|error| error.kind()), flow.seen_port().map_err(|error| error.kind()))
        };
        clients.iter_mut().map(exchange).collect()
    };
    let first = answers();
    assert!(first.iter().all(|(tcp, udp)| tcp.is_ok() && udp.is_ok()), "{first:?}");

    cordon(&rig, "m1");
    await_holder(&rig, "m2", &all);
    let link: serde_json::Value = serde_json::from_str(&rig.on("m2", "ip -json link show eth0")).unwrap();
    let mac = link[0]["address"].as_str().unwrap();
    for address in &all {
        rig.on("client", &format!("ip neighbour replace {} dev eth0 lladdr {mac} nud permanent", address.ip()));
    }
    cordon(&rig, "m2");
    await_holder(&rig, "m1", &all);
    assert_eq!(answers(), first);
    // This outlasts a tick of m1's node loop, which lists the proxy's UDP flows anew.
    std::thread::sleep(Duration::from_millis(1100));
    assert_eq!(answers(), first);
}

/// So many plans keep the node loop busy until its next tick is due, which then comes before the announcer has acted.
#[test]
fn proxied_flows_survive_the_cordon_of_a_machine_with_many_balancers() {
    let rig = rig(&[]);
    let _backends = HOSTS.map(|host| rig.backend(host));
    let (_, proxied) = serve_each_way(&rig, 100, Family::V6, MEMBER_PORT, &[("probe", "none")]).pop().unwrap();
    let pool = json!({"scope": "Public", "addresses": ["198.19.128.0/20"], "announce": "None"});
    let idle = |number| {
        let service = Rig::service(&format!("idle{number}"), Family::V4, 0).members(&[]);
        service.key("addresses", &Family::V4.ip(19, 128 + (number / 200) as u8, (number % 200) as u8 + 1).to_string())
    };
    let objects = (0..2000).flat_map(|number: u32| idle(number).objects());
    rig.put("idle", &objects.chain([inventory("AddressPool", "routed", pool)]).collect::<Vec<_>>());
    ["m1", "m2"]
        .into_iter()
        .for_each(|machine| until_equal(|| rig.balancer(machine, "idle1999")["ready"].clone(), true));
    let keep_asking = |_| {
        let flow = UdpClient::new(proxied);
        let port = flow.seen_port().unwrap();
        Load::start(move || if flow.seen_port()? == port { Ok(()) } else { Err(io::Error::other("a new flow")) })
    };
    let flows: Vec<_> = (0..16).map(keep_asking).collect();

    cordon(&rig, "m1");
    await_holder(&rig, "m2", &[proxied]);
    flows.into_iter().for_each(Load::assert_no_failure);
}

/// Both ends of a connection that has carried a byte each way.
struct Session {
    name: String,
    ends: [TcpStream; 2],
}

fn listen(rig: &Rig) -> [TcpListener; 4] {
    HOSTS.map(|host| rig.within(host, || TcpListener::bind((Ipv6Addr::UNSPECIFIED, MEMBER_PORT)).unwrap()))
}

impl Session {
    fn open((name, address): &(String, SocketAddr), members: &[TcpListener; 4]) -> Self {
        let client = connect(*address).unwrap();
        let host = HOSTS.iter().position(|host| name.starts_with(host)).unwrap_or(3);
        let member = members[host].accept().unwrap().0;
        member.set_read_timeout(Some(Duration::from_secs(20))).unwrap();
        let session = Self { name: name.clone(), ends: [client, member] };
        session.exchange().unwrap();
        session
    }

    fn exchange(&self) -> io::Result<()> {
        let [client, member] = &self.ends;
        [(client, member), (member, client)].into_iter().try_for_each(|(mut from, mut to)| {
            from.write_all(b"x")?;
            to.read_exact(&mut [0])
        })
    }

    /// Neither end sends anything, so only Loadline can tell it.
    #[track_caller]
    fn await_reset(&self) {
        for (side, mut end) in ["client", "member"].into_iter().zip(&self.ends) {
            assert_eq!(
                end.read(&mut [0]).map_err(|error| error.kind()),
                Err(ErrorKind::ConnectionReset),
                "{}'s {side}",
                self.name
            );
        }
    }
}

/// The new holder has the flows of its own pod, so those need no help.
fn assert_reset_but_for_pod2(what: &str, sessions: &[Session], since: Instant) {
    let (kept, lost): (Vec<_>, Vec<_>) = sessions.iter().partition(|session| session.name.starts_with("pod2"));
    lost.into_iter().for_each(Session::await_reset);
    report(&format!("{what}, until both sides of every connection are reset"), vec![since.elapsed()]);
    kept.into_iter().for_each(|session| session.exchange().unwrap());
}

#[test]
fn at_the_drain_timeout_both_sides_are_reset_unless_the_new_holder_finds_the_flow_by_itself() {
    let rig = rig(&[]);
    let (members, keys) = (listen(&rig), [("probe", "none"), ("drain-timeout", "4")]);
    let services = [(100, Family::V4), (105, Family::V6)]
        .map(|(first, family)| serve_each_way(&rig, first, family, MEMBER_PORT, &keys))
        .concat();
    let sessions: Vec<_> = services.iter().map(|service| Session::open(service, &members)).collect();
    let local = rig.within("m1", || Session::open(&services[4], &members));
    let from_pod = rig.within("beside1", || Session::open(&services[0], &members));

    let _backends = ["beside1", "m3"].map(|host| rig.backend(host));
    let mut hashed = Vec::new();
    for (number, family) in (120..).zip(FAMILIES) {
        let members = [family.ip(19, 1, 3), family.ip(19, 3, 1)].map(|ip| SocketAddr::new(ip, MEMBER_PORT));
        let service = Rig::service(&format!("hashed-{number}"), family, 0)
            .key("addresses", &family.ip(18, 1, number).to_string());
        let mut service: Service = service.key("drain-timeout", "4").members(&members);
        service.nodes.extend([(members[0].ip(), "m1".into()), (members[1].ip(), "m3".into())]);
        let address = rig.serve(&service, &["direct"; 2]);
        await_holder(&rig, "m1", &[address]);
        hashed.extend((0..16).map(|_| connect(address).unwrap()).map(|mut stream| (ask(&mut stream).unwrap(), stream)));
    }

    cordon(&rig, "m1");
    await_holder(&rig, "m2", &addresses(&services));
    let timeout = Instant::now() + Duration::from_secs(4);
    sessions.iter().for_each(|session| session.exchange().unwrap());
    assert_reset_but_for_pod2("the drain timeout passes", &sessions, timeout);
    hashed.iter_mut().for_each(|(pod, stream)| assert_eq!(&ask(stream).unwrap(), pod));
    [local, from_pod].iter().for_each(|session| session.exchange().unwrap());
}

#[test]
fn a_machine_that_has_lost_its_addresses_in_a_freeze_resets_both_sides_when_it_wakes() {
    let rig = rig(&[]);
    let (members, services) = (listen(&rig), serve_each_way(&rig, 100, Family::V4, MEMBER_PORT, &[("probe", "none")]));
    let sessions: Vec<_> = services.iter().map(|service| Session::open(service, &members)).collect();
    cordon(&rig, "none");
    rig.processes["m1"].signal(Signal::STOP);
    await_holder(&rig, "m2", &addresses(&services));
    rig.processes["m1"].signal(Signal::CONT);
    assert_reset_but_for_pod2("a frozen holder wakes", &sessions, Instant::now());
}

#[test]
fn if_the_new_holder_cannot_pass_packets_on_a_lingering_process_resets_its_connections_too() {
    let (mut rig, authority) = (rig(&["--forwarding=proxy"]), Authority::default());
    let (members, address) = (listen(&rig), Family::V4.ip(18, 1, 100));
    rig.put("secret", &[authority.issue("shop.test").secret("shop", "")]);
    let keys = [("addresses", &*address.to_string()), ("certificates", "shop"), ("probe", "none")];
    let far = SocketAddr::new(Family::V4.ip(18, 2, 2), MEMBER_PORT);
    let address = rig.serve(&Service::new("secure", &keys).members(&[far]), &["proxy"]);
    await_holder(&rig, "m1", &[address]);
    let mut client = authority.client().connect(address, "shop.test").unwrap();
    client.write_all(b"x").unwrap();
    let mut member = members[3].accept().unwrap().0;
    member.set_read_timeout(Some(Duration::from_secs(20))).and_then(|()| member.read_exact(&mut [0])).unwrap();
    let mut lingering = rig.processes.remove("m1").unwrap();
    rig.start("m1", &["--take-over"]);
    until("its socket", || rig.on("m1", "ls m1"), |files| files.contains("lingering-"));

    cordon(&rig, "m1");
    let start = Instant::now();
    assert_eq!(member.read(&mut [0]).unwrap(), 0);
    assert_eq!(client.read(&mut [0]).unwrap_err().kind(), ErrorKind::ConnectionReset);
    report("a cordon that can't keep a connection, until both sides are closed", vec![start.elapsed()]);
    assert!(until("its end", || lingering.exit_status(), Option::is_some).unwrap().success());
}
