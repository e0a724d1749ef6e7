//! Mixed traffic while Services, routes, Ingresses, pods, certificates and machines churn, and Loadline is upgraded. With
//! `FULL=1` it lasts half an hour.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::ops::Range;
use std::time::{Duration, Instant};

use loadline_lab::client::{UdpClient, ask, connect, get_http2, send};
use loadline_lab::cluster::{
    NODES, PORT, Tenant, Undo, admin, await_machines, helm_install, holder, on, pull_cable, restart_loadline,
    signal_loadline, status, try_apply,
};
use loadline_lab::gateway::{all_to, http_gateway, http_route};
use loadline_lab::ingress::{PREFIX, ingress};
use loadline_lab::load::Load;
use loadline_lab::manifest;
use loadline_lab::pki::Authority;
use loadline_lab::trial::{answers, length};
use loadline_lab::wait::{until, until_equal, until_ok};
use serde_json::{Value, json};

use crate::gateway;
use crate::maintenance::lingering_pods;

/// A worker keeps its few pipes, so those are left out. Only hash tables and tries have keys that come and go. Three
/// of them can't grow: `strangers` and `fragments` are caches whose memory is all taken at the start, and `leavers` has
/// one entry while any drain lasts. The access log's one thread starts with a machine's first line.
const CENSUS: &str = r#"cd /proc/$(pgrep -f '^loadline run')
    echo descriptors $(ls -l fd | grep -vc pipe:)
    echo threads $(cat task/*/comm | grep -vc access-log)
    echo routes $(ip route show table 7676 | wc -l)
    for map in $(grep -lE 'map_type:\s(1|5|9|11|13|18)$' fdinfo/* | xargs grep -h map_id | cut -f2 | sort -u); do
        if bpftool map show id $map | grep -qE ' name (strangers|fragments|leavers) '; then continue; fi
        echo entries $(bpftool -j map dump id $map | grep -o '"key":\["0x' | wc -l)
    done"#;

const PATH_TESTS: &str = r#"for map in $(cd /proc/$(pgrep -f '^loadline run'); cat fdinfo/* | grep map_id | cut -f2 | sort -u); do
        if bpftool map show id $map | grep -q ' name tests '; then bpftool -j map dump id $map; fi
    done | grep -o '"key":\["0x' | wc -l"#;

/// Summed over the machines, since the lead and the addresses move.
fn census() -> BTreeMap<String, usize> {
    let mut sums = BTreeMap::new();
    for node in NODES {
        let metrics = until_ok("metrics", || admin(node, "/metrics"));
        // A route gets its series on a machine with its first request there, so only the deleted ones must have none.
        let is_counted = |line: &&str| !line.starts_with("loadline_route_") || line.contains(r#"route="passing"#);
        let series = metrics.lines().filter(|line| !line.starts_with('#')).filter(is_counted).count();
        let counts = format!("{}series {series}\ntasks {}", on(node, CENSUS), status(node, "")["tasks"]);
        for (name, count) in counts.lines().filter_map(|line| line.split_once(' ')) {
            *sums.entry(name.into()).or_default() += count.parse::<usize>().unwrap();
        }
    }
    sums
}

/// The leader keeps a connection to the API server for each of its jobs at once, until they have long been idle.
fn slack(name: &str) -> usize {
    if ["descriptors", "tasks"].contains(&name) { 16 } else { 0 }
}

fn resident_kib() -> usize {
    let of = |node| on(node, "ps -o rss= -p $(pgrep -f '^loadline run')").trim().parse::<usize>().unwrap();
    NODES.into_iter().map(of).sum()
}

struct Soak {
    tenant: Tenant,
    ca: Authority,
    ip: IpAddr,
    /// The Gateway and the IngressClass.
    routed: [SocketAddr; 2],
}

/// A route and an Ingress of this name, which is also their host.
fn routes(name: &str) -> [Value; 2] {
    [http_route(name, name, &[all_to("app")]), ingress(name, name, &[(PREFIX, "/", "app")])]
}

fn status_for(host: &str, to: SocketAddr) -> Option<u16> {
    Some(send(&mut connect(to).ok()?, &format!("GET / HTTP/1.1\r\nHost: {host}\r\n\r\n")).ok()?.status)
}

/// The lab's clients ask for the host `lab`.
fn serve_routes(tenant: &Tenant) -> [SocketAddr; 2] {
    let ports = json!([{"name": "main", "port": manifest::PORT, "targetPort": 8080}]);
    tenant.apply(tenant.service_object("app", &[], json!({"type": "ClusterIP", "ports": ports})));
    [http_gateway()].into_iter().chain(routes("lab")).for_each(|object| tenant.apply(object));
    let published = || tenant.get("ingress lab")["status"]["loadBalancer"]["ingress"][0]["ip"].as_str()?.parse().ok();
    let class: IpAddr = until("the class's address", published, Option::is_some).unwrap();
    let routed = [(gateway::await_address(tenant), manifest::PORT).into(), (class, 80).into()];
    until_equal(|| routed.map(|to| status_for("lab", to)), [Some(200); 2]);
    routed
}

/// Returns how many requests were made, none of which may have failed.
fn finish(loads: Vec<Load>) -> usize {
    let (counts, failures): (Vec<_>, Vec<_>) = loads.into_iter().map(Load::finish).unzip();
    assert!(failures.iter().all(Vec::is_empty), "of {counts:?} requests: {failures:?}");
    counts.into_iter().sum()
}

/// On the ports from 80: the kernel path, the proxy, HTTP and HTTPS. The first two have UDP too.
fn service(tenant: &Tenant, name: &str) -> Value {
    let port = |port, protocol: &str| json!({"name": format!("{}{port}", protocol.to_lowercase()), "protocol": protocol, "port": port, "targetPort": 8080});
    let ports: Vec<_> =
        (80..84).map(|number| port(number, "TCP")).chain((80..82).map(|number| port(number, "UDP"))).collect();
    let keys = [
        ("idle-timeout", "5"),
        ("udp-idle-timeout", "5"),
        ("drain-timeout", "5"),
        ("port-81-forwarding", "proxy"),
        ("port-82-protocol", "http"),
        ("port-83-protocol", "http"),
        ("port-83-certificates", "shop"),
    ];
    tenant.service_object(name, &keys, json!({"ports": ports, "allocateLoadBalancerNodePorts": false}))
}

/// A port that came up again too soon would go on with its old flow, which stays with its pod even as that ends.
fn new_flows(to: SocketAddr, ports: Range<u16>) -> Load {
    let mut sources = ports.cycle().map(|port| SocketAddr::from(([0; 4], port)));
    Load::start(move || UdpClient::at(sources.next().unwrap(), to).who())
}

impl Soak {
    fn await_calm(&self) {
        await_machines();
        let is_calm = |balancer: &Value| {
            let listeners = balancer["listeners"].as_array().filter(|_| balancer["ready"] == true);
            listeners.is_some_and(|all| all.iter().all(|one| one["membersUp"] == 3 && one["membersTotal"] == 3))
                && balancer["listeners"][0]["members"].to_string().matches("direct").count() == 3
        };
        NODES.into_iter().for_each(|node| drop(until("a calm machine", || self.tenant.balancer(node), is_calm)));
    }

    fn loads(&self) -> Vec<Load> {
        let [kernel, proxy, http, https] = [80, 81, 82, 83].map(|port| SocketAddr::new(self.ip, port));
        let (tls, upload) = (self.ca.client(), "x".repeat(200_000));
        let upload = format!("POST /sink HTTP/1.1\r\nHost: lab\r\nContent-Length: {}\r\n\r\n{upload}", upload.len());
        let is_whole = |is_whole: bool| if is_whole { Ok(()) } else { Err(std::io::Error::other("a part is missing")) };
        vec![
            Load::connecting(kernel),
            Load::connecting(proxy),
            Load::keeping_alive(http),
            Load::start(move || ask(&mut tls.connect(https, "shop.test")?)),
            Load::start(move || is_whole(get_http2(http, "/source/2", &[]).1.len() == 2 << 16)),
            Load::start(move || is_whole(send(&mut connect(http)?, &upload)?.body == "200000")),
            Load::keeping_alive(self.routed[0]),
            Load::connecting(self.routed[1]),
            new_flows(kernel, 10_000..20_000),
            new_flows(proxy, 20_000..30_000),
        ]
    }

    fn replace_pods(&self) {
        self.tenant.kubectl("rollout restart daemonset/web");
        self.tenant.kubectl("rollout status daemonset/web --timeout 2m");
    }

    fn churn_objects(&self, round: usize) -> usize {
        let (tenant, loads) = (&self.tenant, self.loads());
        let names: Vec<_> = (0..5).map(|number| format!("passing{round}-{number}")).collect();
        try_apply(&names.iter().map(|name| service(tenant, name)).collect::<Vec<_>>()).unwrap();
        names.iter().for_each(|name| drop(tenant.await_answers(name)));
        let await_hosts = |status| {
            let statuses = || names.iter().flat_map(|name| self.routed.map(|to| status_for(name, to))).collect();
            until_equal::<Vec<_>, _>(statuses, vec![Some(status); 2 * names.len()]);
        };
        names.iter().flat_map(|name| routes(name)).for_each(|object| tenant.apply(object));
        await_hosts(200);
        let renewed = self.ca.issue("shop.test");
        tenant.apply(renewed.secret("shop", ""));
        let handshake = || self.ca.client().connect((self.ip, 83).into(), "shop.test");
        until("the new certificate", || handshake().is_ok_and(|stream| renewed.is_shown_by(&stream)), |is| *is);
        self.replace_pods();
        tenant.kubectl(&format!("delete services,httproutes,ingresses {}", names.join(" ")));
        await_hosts(404);
        finish(loads)
    }

    fn drain_the_holder(&self) -> usize {
        let (loads, node) = (self.loads(), holder(self.ip));
        let drain = format!("kubectl drain {node} --ignore-daemonsets --force --timeout 1m");
        let _drained = Undo::after("control", &drain, &format!("kubectl uncordon {node}"));
        until("another holder", || holder(self.ip), |new| *new != node);
        loads[0].wait_for_more(500);
        finish(loads)
    }

    fn upgrade(&self, round: usize) -> usize {
        let loads = self.loads();
        helm_install(&format!("--set-string podAnnotations.round={}-{round}", self.tenant.namespace));
        let requests = finish(loads);
        until_equal(lingering_pods, 0);
        requests
    }

    fn lose_the_holder(&self, round: usize) {
        let addresses = [PORT, 81, 82].map(|port| SocketAddr::new(self.ip, port));
        let (_loads, node) = (addresses.map(|address| Load::start(move || Ok(answers(address)))), holder(self.ip));
        let _fault = if round.is_multiple_of(2) { pull_cable(node) } else { signal_loadline(node, "STOP") };
        until("another holder", || holder(self.ip), |new| *new != node);
    }
}

#[test]
fn after_churn_under_mixed_traffic_everything_is_back_at_its_baseline() {
    let (tenant, ca) = (gateway::arrive(), Authority::default());
    let _crds = gateway::install_crds();
    // What earlier Services have left to drain must not count towards the baseline.
    restart_loadline();
    // With six Services on the same pods, Kubernetes can be seconds late in marking one of them as ending.
    tenant.deploy("DaemonSet", json!({}), 5);
    tenant.apply(ca.issue("shop.test").secret("shop", ""));
    tenant.apply(service(&tenant, "web"));
    let soak = Soak { ip: tenant.await_ready("web"), routed: serve_routes(&tenant), tenant, ca };
    soak.await_calm();
    // Each machine tests the way to the two others, and answers their tests.
    until_equal(|| NODES.map(|node| on(node, PATH_TESTS)), ["4\n"; 3]);
    let (before, cold, start) = (census(), resident_kib(), Instant::now());
    assert!(before["entries"] > 0 && before["tasks"] > 0, "{before:?}");
    let (mut rounds, mut requests, mut warm) = (0, 0, None);
    let come_to_rest = || {
        // Their pooled connections go with them.
        soak.replace_pods();
        soak.await_calm();
        let is_back =
            |after: &BTreeMap<String, _>| after.iter().all(|(name, count)| *count <= before[name] + slack(name));
        (until(&format!("{before:?}"), census, is_back), resident_kib())
    };
    let (total, mut upgrades) = (Duration::from_secs(length(0, 1800)), 0);
    while rounds == 0 || start.elapsed() < total {
        // A new process would hide a leak, so the later rounds have no upgrade.
        if rounds == 0 || start.elapsed() < total / 3 {
            requests += soak.upgrade(rounds);
            soak.await_calm();
            upgrades += 1;
        }
        requests += soak.churn_objects(rounds);
        soak.await_calm();
        requests += soak.drain_the_holder();
        soak.await_calm();
        soak.lose_the_holder(rounds);
        soak.await_calm();
        rounds += 1;
        warm = warm.or_else(|| (rounds == upgrades + 2).then(|| come_to_rest().1));
    }
    let (after, last) = come_to_rest();
    println!("\nFIGURE soak: {rounds} rounds, {upgrades} with an upgrade, {requests} requests, none failed");
    println!("FIGURE soak: before {before:?}, after {after:?}");
    println!("FIGURE soak: resident KiB of three machines {cold} before, {warm:?} when warm, {last} after");
    // The first traffic brings in code and buffers that stay.
    assert!(last < warm.map_or(cold + 3 * 24 * 1024, |warm| warm + warm / 10));
}
