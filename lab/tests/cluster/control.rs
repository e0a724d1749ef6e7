//! Classes, status, the ledger, and the faults that other controllers have had.

use std::net::SocketAddr;

use loadline_lab::client::{connect, counts, request, spread, who};
use loadline_lab::cluster::{
    NODES, Tenant, Undo, admin, command_on, firewall, get, helm_install, kubectl, on, responders, restart_loadline,
    routes, signal_loadline, status, try_apply, try_on,
};
use loadline_lab::load::Load;
use loadline_lab::process::Process;
use loadline_lab::wait::{until, until_equal, until_ok};
use serde_json::{Value, json};

const ACCEPTED: &str = "loadline.io/Accepted";
const READY: &str = "loadline.io/Ready";

fn pool(name: &'static str, spec: Value) -> Undo {
    try_apply(&[
        json!({"apiVersion": "loadline.io/v1alpha1", "kind": "AddressPool", "metadata": {"name": name}, "spec": spec}),
    ])
    .unwrap();
    Undo::with(move || drop(kubectl(&format!("delete addresspool {name} --ignore-not-found"))))
}

#[track_caller]
fn await_message(tenant: &Tenant, service: &str, kind: &str, text: &str) -> Value {
    until(
        text,
        || tenant.condition(service, kind),
        |condition| condition["message"].as_str().is_some_and(|message| message.contains(text)),
    )
}

#[test]
fn another_class_and_a_service_that_another_controller_serves_are_left_alone() {
    let tenant = Tenant::arrive();
    let paused = NODES.map(|node| signal_loadline(node, "STOP"));
    tenant.apply(tenant.service_object("classed", &[], json!({"loadBalancerClass": "example.com/lb"})));
    tenant.apply(tenant.service_object("served", &[], json!({})));
    tenant.kubectl(r#"patch service served --subresource status --type merge -p '{"status":{"loadBalancer":{"ingress":[{"ip":"192.0.2.1"}]}}}'"#);
    let versions = || {
        ["classed", "served"].map(|name| tenant.get(&format!("service {name}"))["metadata"]["resourceVersion"].clone())
    };
    let before = versions();
    drop(paused);
    tenant.apply(tenant.service_object("web", &[], json!({})));
    until_equal(|| tenant.condition("web", READY)["status"].clone(), "True");
    assert_eq!(versions(), before);
}

#[test]
fn sctp_is_refused_clearly_and_nothing_is_created() {
    let tenant = Tenant::arrive();
    tenant.apply(tenant.service_object(
        "web",
        &[],
        json!({"ports": [{"name": "a", "port": 80}, {"name": "b", "port": 9, "protocol": "SCTP"}]}),
    ));
    assert_eq!(
        await_message(&tenant, "web", "LoadBalancerPortsError", "SCTP")["reason"],
        "LoadBalancerMixedProtocolNotSupported"
    );
    until(
        "an Event",
        || tenant.events("web"),
        |events| events.contains("Warning SyncLoadBalancerFailed port 9 is SCTP"),
    );
    assert_eq!((tenant.addresses("web"), &tenant.get("service web")["metadata"]["finalizers"]), (vec![], &Value::Null));
}

#[test]
fn a_fixed_address_is_honoured_and_the_second_family_comes_and_goes() {
    let tenant = Tenant::arrive();
    tenant.pods(&[("a", "node1")]);
    let first = tenant.expose(&[], json!({"loadBalancerIP": "198.18.0.177"}))[0];
    assert_eq!(first.ip().to_string(), "198.18.0.177");
    let load = Load::start(move || who(first));
    tenant.patch(json!({"spec": {"ipFamilyPolicy": "PreferDualStack"}}));
    until_equal(|| tenant.await_answers("web").len(), 2);
    tenant.patch(json!({"spec": {"ipFamilyPolicy": "SingleStack"}}));
    until_equal(|| tenant.addresses("web"), [first]);
    load.assert_no_failure();
}

#[test]
fn a_private_service_waits_for_a_private_pool_and_a_bad_pool_is_refused() {
    let tenant = Tenant::arrive();
    tenant.pods(&[("a", "node1")]);
    tenant.apply(tenant.service_object("web", &[("scope", "private")], json!({})));
    await_message(&tenant, "web", ACCEPTED, "no_pool");
    let bad = json!({"apiVersion": "loadline.io/v1alpha1", "kind": "AddressPool", "metadata": {"name": "bad"}, "spec": {"scope": "Private", "addresses": ["198.18.0.200/24"]}});
    assert!(try_apply(&[bad]).unwrap_err().contains("no host bits"));
    let _pool = pool("inside", json!({"scope": "Private", "addresses": ["198.18.0.200/30"]}));
    assert_eq!(tenant.await_answers("web")[0].ip().to_string(), "198.18.0.201");
}

#[test]
fn restarts_keep_holders_and_last_good_configurations_and_write_nothing() {
    let tenant = Tenant::arrive();
    tenant.pods(&[("a", "node1"), ("b", "node2")]);
    let _pool = pool("single", json!({"scope": "Public", "addresses": ["198.18.0.210"], "autoAssign": false}));
    tenant.apply(tenant.service_object("z", &[("pool", "single"), ("scheduler", "round-robin")], json!({})));
    let held = tenant.await_answers("z");
    tenant.apply(tenant.service_object("a", &[("pool", "single")], json!({})));
    tenant.kubectl("annotate service z --overwrite loadline.io/scheduler=random");
    await_message(&tenant, "a", ACCEPTED, "pool_exhausted");
    await_message(&tenant, "z", ACCEPTED, "last good configuration");
    until_equal(|| tenant.condition("z", READY)["status"].clone(), "True");
    tenant.await_verdict("a", "Failing");
    tenant.await_verdict("z", "LastGood");
    until_equal(|| get(&format!("balancer {}.z", tenant.namespace))["status"]["health"].take(), "LastGood");

    let versions =
        || tenant.kubectl("get services,balancers,addressclaims -o 'jsonpath={.items[*].metadata.resourceVersion}'");
    let before = versions();
    drop(NODES.map(|node| signal_loadline(node, "KILL")));
    for _ in 0..2 {
        restart_loadline();
        assert_eq!((tenant.await_answers("z"), tenant.addresses("a")), (held.clone(), vec![]));
        until_equal(|| spread(held[0], 10), counts([("a@node1", 5), ("b@node2", 5)]));
    }
    assert_eq!(versions(), before);
    tenant.kubectl("delete service z");
    assert_eq!(tenant.await_answers("a"), held);
}

#[test]
fn a_lost_ledger_is_rebuilt_with_the_same_addresses() {
    let tenant = Tenant::arrive();
    tenant.pods(&[("a", "node1")]);
    tenant.apply(tenant.service_object("first", &[], json!({})));
    tenant.await_answers("first");
    let addresses = tenant.expose(&[], json!({}));
    tenant.kubectl("delete service first");
    kubectl("delete balancers,addressclaims --all --wait=false");
    until("a new record", || get(&format!("balancer {}.web", tenant.namespace)), |record| !record.is_null());
    assert_eq!(tenant.await_answers("web"), addresses);
}

#[test]
fn deletion_needs_no_pool_no_readable_record_and_no_valid_key_and_removes_only_our_finalizers() {
    let tenant = Tenant::arrive();
    let gone = pool("brief", json!({"scope": "Public", "addresses": ["198.18.0.211"], "autoAssign": false}));
    let mut service = tenant.service_object("web", &[("pool", "brief")], json!({}));
    service["metadata"]["finalizers"] = json!(["example.com/keep"]);
    tenant.apply(service);
    until_equal(|| tenant.addresses("web").len(), 1);
    let record = format!("balancer {}.web", tenant.namespace);
    kubectl(&format!(r#"patch {record} --type merge -p '{{"spec":{{"intent":"damaged"}}}}'"#));
    tenant.kubectl("annotate service web loadline.io/idle-timeout=9");
    until("a report", || tenant.events("web"), |events| events.contains("can't be read"));
    assert_eq!(get(&record)["spec"]["intent"], "damaged");

    drop(gone);
    tenant.kubectl("annotate service web loadline.io/scheduler=random");
    tenant.kubectl("delete service web --wait=false");
    until_equal(|| tenant.get("service web")["metadata"]["finalizers"].clone(), json!(["example.com/keep"]));
    assert_eq!((get(&record), get("addressclaim 198.18.0.211")), (Value::Null, Value::Null));
    tenant.patch(json!({"metadata": {"finalizers": null}}));
}

#[test]
fn another_writers_additions_cause_no_write_and_its_overwrites_are_named() {
    let tenant = Tenant::arrive();
    tenant.pods(&[("a", "node1")]);
    let ip = tenant.expose(&[], json!({}))[0].ip();
    until_equal(|| tenant.condition("web", READY)["status"].clone(), "True");
    tenant.await_verdict("web", "Serving");
    let write = |entry: Value| {
        let patch = json!({"status": {"loadBalancer": {"ingress": [entry]}}});
        tenant.kubectl(&format!("patch service web --subresource status --field-manager rival --type merge -p '{patch}' -o 'jsonpath={{.metadata.resourceVersion}}'"))
    };
    let version = write(json!({"ip": ip, "ipMode": "Proxy", "ports": [{"port": 80, "protocol": "TCP"}]}));
    tenant.apply(tenant.service_object("later", &[], json!({})));
    tenant.await_answers("later");
    assert_eq!(tenant.get("service web")["metadata"]["resourceVersion"], version);

    let contest = || (write(json!({"ip": "192.0.2.1", "ipMode": "Proxy"})), tenant.events("web")).1;
    until("the rival's name", contest, |events| events.contains("rival keeps overwriting"));
    until_equal(|| tenant.addresses("web")[0].ip(), ip);
}

#[test]
fn a_stale_node_does_not_keep_the_others_from_serving() {
    let tenant = Tenant::arrive();
    tenant.pods(&[("a", "node1")]);
    let _gone = Undo::with(|| drop(kubectl("delete node stale")));
    try_apply(&[json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "stale"}})]).unwrap();
    let web = tenant.expose(&[("members", "node-ports")], json!({}))[0];
    until_equal(|| tenant.balancer("node1")["listeners"][0]["membersUp"].clone(), 3);
    assert!(tenant.balancer("node1")["diagnostics"].to_string().contains("node stale is left out"));
    assert_eq!(spread(web, 20), counts([("a@node1", 20)]));
}

#[test]
fn pods_and_nodes_reach_the_address_through_the_balancer_and_the_locality_hint_is_followed() {
    let tenant = Tenant::arrive();
    tenant.pods(&[("a", "node1"), ("b", "node2")]);
    for address in
        tenant.expose(&[], json!({"ipFamilyPolicy": "RequireDualStack", "trafficDistribution": "PreferSameNode"}))
    {
        let curl = format!("curl -fsSg --max-time 5 http://{address}/");
        let accepted = || {
            tenant.balancer("node1")["listeners"]
                .as_array()
                .unwrap()
                .iter()
                .map(|listener| listener["accepted"].as_u64().unwrap())
                .sum::<u64>()
        };
        until(
            "probes",
            || tenant.balancer("node1")["listeners"].to_string(),
            |listeners| !listeners.contains("unprobed"),
        );
        let before = accepted();
        for _ in 0..3 {
            assert!(tenant.kubectl(&format!("exec a -- {curl}")).starts_with("a@node1"), "the member itself");
            assert!(on("node1", &curl).starts_with("a@node1"));
        }
        assert_eq!(accepted(), before + 6);
    }
}

#[test]
fn haproxy_accepts_both_proxy_headers_in_both_families_and_the_health_port_gets_none() {
    let tenant = Tenant::arrive();
    let home = tempfile::tempdir().unwrap();
    let config = "defaults\n mode http\n timeout client 9s\nfrontend member\n bind :::8080 v4v6 accept-proxy\n \
                  http-request return status 200 content-type text/plain lf-string \"%ci %fi:%fp\"\n";
    std::fs::write(home.path().join("haproxy.cfg"), config).unwrap();
    let mut haproxy = std::process::Command::new("ip");
    haproxy.args(["netns", "exec", "k8slab-node2", "haproxy", "-db", "-f"]).arg(home.path().join("haproxy.cfg"));
    let _haproxy = Process::start(&mut haproxy, &home.path().join("log"));
    for (family, ip) in [("IPv4", "198.19.2.1"), ("IPv6", "fd00:19:0:2::1")] {
        tenant.apply(json!({
            "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "addressType": family,
            "metadata": {"name": family.to_lowercase(), "labels": {"kubernetes.io/service-name": "web"}},
            "ports": [{"name": "tcp", "port": 8080}],
            "endpoints": [{"addresses": [ip], "nodeName": "node2", "conditions": {"ready": true}}],
        }));
    }
    let fields = json!({"selector": null, "ipFamilyPolicy": "RequireDualStack", "externalTrafficPolicy": "Local", "ports": [{"name": "tcp", "port": 80}]});
    for (version, members, probe, detail) in [
        ("v1", "pods", "http", "GET / gave 200"),
        ("v2", "pods", "http", "GET / gave 200"),
        ("v2", "node-ports", "auto", "GET /healthz gave 200"),
    ] {
        let keys = [("proxy-protocol", version), ("members", members), ("probe", probe)];
        for address in tenant.expose(&keys, fields.clone()) {
            until_equal(
                || tenant.balancer("node1")["listeners"][0]["members"][0]["lastProbe"]["detail"].clone(),
                detail,
            );
            let client = if address.is_ipv4() { "198.18.0.2" } else { "fd00:18::2" };
            let seen = until_ok("an answer", || request(&mut connect(address)?, "/")).1;
            assert_eq!(seen, format!("{client} {}:80", address.ip()));
        }
    }
}

#[test]
fn a_watch_that_goes_silent_is_noticed_and_traffic_goes_on_meanwhile() {
    let tenant = Tenant::arrive();
    tenant.pods(&[("a", "node1"), ("b", "node2")]);
    let web: SocketAddr = tenant.expose(&[], json!({}))[0];
    let load = Load::start(move || who(web));
    // Only the connections that Loadline has now, as when a NAT on the way forgets them.
    let ports = on("node1", "ss -Htnp dport = :443 | awk '/loadline/ { sub(/.*:/, \"\", $4); print $4 }' | paste -sd,");
    let _silence = firewall("node1", &format!("iifname eth0 tcp dport {{ {} }} drop", ports.trim()));
    tenant.kubectl("label pod b app-");
    until_equal(|| tenant.balancer("node2")["listeners"][0]["membersTotal"].clone(), 1);
    assert_eq!(tenant.balancer("node1")["listeners"][0]["membersTotal"], 2);
    until("a rising age", || status("node1", "")["configAgeSeconds"].as_f64(), |age| *age > Some(16.0));
    assert!(admin("node1", "/metrics").unwrap().contains("\nloadline_config_age_seconds "));
    until_equal(|| tenant.balancer("node1")["listeners"][0]["membersTotal"].clone(), 1);
    load.assert_no_failure();
}

#[test]
fn with_every_node_excluded_the_service_says_so_until_the_label_is_ignored() {
    const LABEL: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
    let tenant = Tenant::arrive();
    tenant.pods(&[("a", "node1")]);
    let _defaults = Undo::with(|| helm_install(""));
    let _labels = Undo::after(
        "control",
        &format!("kubectl label nodes --all {LABEL}="),
        &format!("kubectl label nodes --all {LABEL}-"),
    );
    tenant.apply(tenant.service_object("web", &[], json!({})));
    assert_eq!(await_message(&tenant, "web", READY, "no eligible node")["status"], "False");
    until("an Event", || tenant.events("web"), |events| events.contains("Warning UnAvailableLoadBalancer"));
    assert_eq!(responders(tenant.addresses("web")[0].ip()), [""; 0]);
    helm_install("--set ignoreExcludeLabel=true");
    tenant.await_answers("web");
    until_equal(|| tenant.condition("web", READY)["status"].clone(), "True");
}

#[test]
fn editing_adding_and_deleting_services_fails_no_request_to_the_others() {
    let tenant = Tenant::arrive();
    tenant.pods(&[("a", "node1"), ("b", "node2")]);
    let web = tenant.expose(&[], json!({}))[0];
    let load = Load::start(move || who(web));
    let names: Vec<String> = (0..30).map(|number| format!("other{number}")).collect();
    for scheduler in ["round-robin", "random", "source-hash"] {
        try_apply(
            &names
                .iter()
                .map(|name| tenant.service_object(name, &[("scheduler", scheduler)], json!({})))
                .collect::<Vec<_>>(),
        )
        .unwrap();
    }
    let addresses: std::collections::BTreeSet<_> = names.iter().map(|name| tenant.await_answers(name)).collect();
    assert_eq!(addresses.len(), names.len());
    tenant.kubectl(&format!("delete services {}", names.join(" ")));
    load.assert_no_failure();
}

#[test]
fn a_machine_that_is_no_node_joins_and_cleanup_removes_what_its_death_left() {
    let tenant = Tenant::arrive();
    tenant.pods(&[("a", "node1")]);
    let web = tenant.expose(&[], json!({}))[0];
    let (home, loadline) = (tempfile::tempdir().unwrap(), std::env::var("LOADLINE").unwrap());
    let state = home.path().display();
    let _lease =
        Undo::with(|| drop(kubectl("-n loadline-system delete lease loadline-machine-outsider --ignore-not-found")));
    let run = format!("echo $$ >{state}/pid; exec {loadline} run --kube --node outsider --state {state}/state");
    let _outsider = Process::start(command_on("control").args(["sh", "-c", &run]), &home.path().join("log"));
    let kill = Undo::after("control", "true", &format!("kill -KILL $(cat {state}/pid)"));
    until("its view", || tenant.balancer("control"), |balancer| balancer["ready"] == true);
    assert_eq!(on("control", &format!("curl -fsS --max-time 5 http://{web}/")), "a@node1 198.18.0.1");
    assert!(
        try_on("control", &format!("{loadline} cleanup --state {state}/state")).unwrap_err().contains("stop it first")
    );
    drop(kill);
    assert!(routes("control").contains(&web.ip().to_string()));
    until_ok("a cleanup", || try_on("control", &format!("{loadline} cleanup --state {state}/state")));
    assert_eq!(routes("control"), "");
}
