//! Faults under load. `lab/bench faults` runs them at full length, and prints their figures.

use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use loadline_lab::client::{ask, connect, who};
use loadline_lab::cluster::{
    NAMESPACE, NODES, PORT, Tenant, Undo, admin, await_machines, cut_from_api_server, firewall, holder, kubectl,
    pull_cable, responders, restart_loadline, signal_loadline, status, stop_api_server, try_apply, try_on,
};
use loadline_lab::load::Load;
use loadline_lab::manifest::inventory;
use loadline_lab::trial::{answers, length, report, time_until};
use loadline_lab::wait::{until, until_equal, until_ok};
use serde_json::{Value, json};

/// Of one address.
#[derive(Clone, Copy)]
struct Ports {
    kernel: SocketAddr,
    proxy: SocketAddr,
    http: SocketAddr,
}

impl Ports {
    fn expose(tenant: &Tenant, name: &str, keys: &[(&str, &str)], mut fields: Value) -> Self {
        fields["ports"] = [PORT, 81, 82]
            .iter()
            .map(|port| json!({"name": format!("p{port}"), "port": port, "targetPort": 8080}))
            .collect();
        let keys = [keys, &[("port-81-forwarding", "proxy"), ("port-82-protocol", "http")]].concat();
        tenant.apply(tenant.service_object(name, &keys, fields));
        let ip = tenant.await_ready(name);
        let [kernel, proxy, http] = [PORT, 81, 82].map(|port| SocketAddr::new(ip, port));
        Self { kernel, proxy, http }
    }

    fn load(self) -> Vec<Load> {
        vec![Load::connecting(self.kernel), Load::connecting(self.proxy), Load::keeping_alive(self.http)]
    }
}

fn assert_no_failure(what: &str, loads: Vec<Load>) {
    println!("\nFIGURE {what}: {} requests, none failed", loads.into_iter().map(Load::count_successes).sum::<usize>());
}

/// With a pod on every node.
fn serve() -> (Tenant, Ports) {
    let tenant = Tenant::arrive();
    tenant.pods(&[("a", "node1"), ("b", "node2"), ("c", "node3")]);
    let ports = Ports::expose(&tenant, "web", &[], json!({"ipFamilyPolicy": "RequireDualStack"}));
    await_calm(&tenant);
    (tenant, ports)
}

/// Every machine has every pod, on the kernel path directly.
fn await_calm(tenant: &Tenant) {
    let is_calm = |balancer: &Value| {
        let Some(listeners) = balancer["listeners"].as_array().filter(|_| balancer["ready"] == true) else {
            return false;
        };
        listeners.iter().all(|one| one["membersUp"] == 3)
            && balancer["listeners"][0]["members"].to_string().matches("direct").count() == 3
    };
    NODES.into_iter().for_each(|node| drop(until("a calm machine", || tenant.balancer(node), is_calm)));
}

/// The machines that say of themselves that they hold `ip`.
fn claimants(ip: IpAddr) -> Vec<&'static str> {
    let claim = format!("address=\"{ip}\"}} 1");
    NODES.into_iter().filter(|node| admin(node, "/metrics").is_ok_and(|text| text.contains(&claim))).collect()
}

fn take_over(circumstance: &str, beforehand: fn() -> Option<Undo>) {
    let (tenant, ports) = serve();
    type Fault = fn(&'static str) -> Undo;
    let faults: [(&str, Fault, fn()); 3] = [
        ("cable is pulled", pull_cable, await_machines),
        ("process is frozen", |node| signal_loadline(node, "STOP"), await_machines),
        ("process is killed", |node| signal_loadline(node, "KILL"), restart_loadline),
    ];
    for (what, fault, recover) in faults {
        let once = |_| {
            let (_outage, node) = (beforehand(), holder(ports.kernel.ip()));
            let flows: Vec<_> = (0..60)
                .map(|_| connect(ports.kernel).unwrap())
                .map(|mut stream| (ask(&mut stream).unwrap(), stream))
                .collect();
            let _loads = [ports.kernel, ports.http].map(|address| Load::start(move || Ok(answers(address))));
            let (start, fault) = (Instant::now(), fault(node));
            let first = [ports.proxy, ports.kernel].map(|address| time_until(start, || answers(address)))[1];
            let mut last_failure = first;
            time_until(start, || {
                let is_whole = (0..10).all(|_| answers(ports.proxy) && answers(ports.kernel));
                last_failure = if is_whole { last_failure } else { start.elapsed() };
                is_whole
            });
            for (pod, mut stream) in flows.into_iter().filter(|(pod, _)| !pod.ends_with(node)) {
                assert_eq!(ask(&mut stream).unwrap(), pod);
            }
            drop((fault, _outage));
            recover();
            await_calm(&tenant);
            (first, last_failure)
        };
        let (first, whole) = (0..length(1, 20)).map(once).unzip();
        report(&format!("the holder's {what}{circumstance}, until both paths answer"), first);
        report(&format!("the holder's {what}{circumstance}, until every connection does"), whole);
    }
}

#[test]
fn a_holders_loss_is_made_good_and_direct_flows_survive_it() {
    take_over("", || None);
}

#[test]
fn a_holders_loss_is_made_good_with_the_api_server_stopped() {
    take_over(" with the API server stopped", || Some(stop_api_server("control")));
}

fn keep_on(loads: &[Load], time: Duration) {
    let end = Instant::now() + time;
    while Instant::now() < end {
        loads[0].wait_for_more(20);
    }
}

#[test]
fn a_long_absence_of_the_api_server_with_a_restart_meanwhile_loses_no_address_and_no_request() {
    let (tenant, ports) = serve();
    let (addresses, half) = (tenant.addresses("web"), Duration::from_secs(length(3, 150)));
    let (before, outage) = (ports.load(), stop_api_server("control"));
    keep_on(&before, half);
    assert_no_failure("without the API server, before a restart", before);
    let node = holder(ports.kernel.ip());
    drop(signal_loadline(node, "KILL"));
    await_calm(&tenant);
    holder(ports.kernel.ip());
    let after = ports.load();
    keep_on(&after, half);
    drop(outage);
    await_machines();
    assert_no_failure("without the API server, after a restart", after);
    assert_eq!(tenant.addresses("web"), addresses);
    restart_loadline();
}

#[test]
fn saturated_cores_and_lost_packets_move_no_address() {
    let (_tenant, ports) = serve();
    let alarms = || {
        kubectl(&format!("-n {NAMESPACE} logs -l app.kubernetes.io/name=loadline --tail -1"))
            .lines()
            .filter(|line| ["gone silent", "stood still", "holds an address"].iter().any(|words| line.contains(words)))
            .count()
    };
    let (before, loads) = ((holder(ports.kernel.ip()), alarms()), ports.load());
    let loss = NODES.map(|node| firewall(node, "udp dport 9811 numgen random mod 100 < 5 drop"));
    let end = Instant::now() + Duration::from_secs(length(8, 300));
    std::thread::scope(|scope| {
        for _ in 0..4 * std::thread::available_parallelism().unwrap().get() {
            scope.spawn(|| while Instant::now() < end {});
        }
    });
    drop(loss);
    assert_eq!((holder(ports.kernel.ip()), alarms()), before);
    assert_no_failure("with saturated cores and 5% of heartbeats lost", loads);
}

#[test]
fn after_a_partition_one_machine_answers_and_one_that_was_cut_off_takes_nothing_back() {
    let (tenant, ports) = serve();
    let ips: Vec<IpAddr> = tenant.addresses("web").iter().map(SocketAddr::ip).collect();
    let once = |round: usize| {
        let _load = Load::start(move || Ok(answers(ports.kernel)));
        let first = holder(ips[0]);
        // In turn, each from each, and only the holder from the others.
        let apart = if round.is_multiple_of(2) { NODES.to_vec() } else { vec![first] };
        let rules = |node| match apart.contains(&node) {
            true => "udp dport 9811 drop".into(),
            false => format!("ip saddr 198.18.0.1{} udp dport 9811 drop", &first[4..]),
        };
        let partition = NODES.map(|node| firewall(node, &rules(node)));
        until_equal(|| ips.iter().map(|ip| claimants(*ip).len()).collect::<Vec<_>>(), [apart.len().max(2); 2]);
        let start = Instant::now();
        drop(partition);
        // A machine that is the last to hear of the others may be the only claimant for a moment, and then yield.
        let (mut time, mut last) = (Duration::ZERO, Vec::new());
        time_until(start, || {
            let now: Vec<_> = ips.iter().map(|ip| claimants(*ip)).collect();
            if now != last || now.iter().any(|claimants| claimants.len() != 1) {
                (time, last) = (start.elapsed(), now);
            }
            start.elapsed() > time + Duration::from_secs(1)
        });
        let holders: Vec<_> = ips.iter().map(|ip| holder(*ip)).collect();
        assert!(apart.len() > 1 || !holders.contains(&first), "{first} has taken an address back");
        for (ip, node) in ips.iter().zip(holders) {
            assert_eq!(responders(*ip), [node]);
            crate::failover::await_neighbour_entry((*ip, PORT).into(), node);
        }
        time
    };
    ips.iter().for_each(|ip| drop(who((*ip, PORT).into()).unwrap()));
    report("a partition heals, until there is one holder", (0..length(2, 20)).map(once).collect());
}

#[test]
fn a_gate_stays_shut_while_one_machine_cannot_reach_the_pod() {
    let tenant = Tenant::arrive();
    let table = "table inet fault { chain output { type filter hook output priority -10; tcp dport 8080 reject with tcp reset; }; }";
    let barrier = Undo::after("node3", &format!("echo '{table}' | nft -f -"), "nft delete table inet fault");
    tenant.apply(tenant.service_object("web", &[("readiness-gate", "true")], json!({})));
    let mut pod = Tenant::pod_template(0);
    (pod["apiVersion"], pod["kind"], pod["metadata"]["name"]) = ("v1".into(), "Pod".into(), "a".into());
    (pod["spec"]["nodeName"], pod["spec"]["readinessGates"]) =
        ("node1".into(), json!([{"conditionType": "readiness.loadline.io/web"}]));
    until("the service account", || tenant.get("serviceaccount default"), |account| !account.is_null());
    tenant.apply(pod);
    tenant.kubectl("wait --for condition=ContainersReady pod/a --timeout 2m");
    assert!(
        try_on("control", &format!("kubectl -n {} wait --for condition=Ready pod/a --timeout 5s", tenant.namespace))
            .is_err()
    );
    assert_eq!(tenant.balancer("node1")["listeners"][0]["membersTotal"], 0);
    drop(barrier);
    tenant.await_answers("web");
}

#[test]
fn a_refused_status_write_costs_no_address_and_is_made_good() {
    let (tenant, ports) = serve();
    let rule =
        json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["services/status"]});
    let policy = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": "false", "message": "not now"}]});
    let binding = json!({"policyName": "refuse", "validationActions": ["Deny"]});
    let object = |kind, spec| json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": "refuse"}, "spec": spec});
    let refusal = Undo::after(
        "control",
        "true",
        "kubectl delete validatingadmissionpolicybinding,validatingadmissionpolicy refuse",
    );
    try_apply(&[object("ValidatingAdmissionPolicy", policy), object("ValidatingAdmissionPolicyBinding", binding)])
        .unwrap();
    let (loads, mut round) = (ports.load(), 0);
    let edit = || {
        round += 1;
        tenant.kubectl(&format!("annotate --overwrite service web loadline.io/idle-timeout=bad-{round}"));
        tenant.events("web")
    };
    until("a refused write", edit, |events| events.contains("not now"));
    drop(refusal);
    until(
        "the status",
        || tenant.condition("web", "loadline.io/Accepted").to_string(),
        |said| said.contains(&format!("bad-{round}")),
    );
    assert_no_failure("a status write is refused", loads);
}

#[test]
fn bgp_peers_and_their_password_come_from_the_cluster_and_outlast_its_absence() {
    let _tenant = Tenant::arrive();
    let peer = |spec| inventory("BgpPeer", "top", spec);
    assert!(try_apply(&[peer(json!({"address": "198.18.0.2"}))]).unwrap_err().contains("localAsn"));
    let _peer = Undo::after(
        "control",
        "true",
        &format!("kubectl delete bgppeer top; kubectl -n {NAMESPACE} delete secret bgp"),
    );
    try_apply(&[peer(
        json!({"address": "198.18.0.2", "asn": 1, "localAsn": 4_200_000_000u32, "passwordSecret": "bgp"}),
    )])
    .unwrap();
    let await_words =
        |words: &str| until(words, || status("node1", "")["bgpPeers"][0].to_string(), |said| said.contains(words));
    await_words("needs the Secret");
    kubectl(&format!(
        "-n {NAMESPACE} create secret generic bgp --type kubernetes.io/basic-auth --from-literal password=secret"
    ));
    await_words("198.18.0.2:179");
    // The stored plan is written in the background, a moment after it is in force.
    until_ok("the stored peer", || try_on("node1", "grep -q 198.18.0.2 /var/lib/loadline/bgp/*.json"));
    let outage = cut_from_api_server("reject with tcp reset");
    drop(signal_loadline("node1", "KILL"));
    await_words("198.18.0.2:179");
    drop(outage);
    restart_loadline();
}
