//! The behaviours that Kubernetes' own end-to-end suite asks of a load balancer.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use loadline_lab::client::{UdpClient, spread, who, who_from, who_within};
use loadline_lab::cluster::{NODES, Tenant, try_on};
use loadline_lab::load::Load;
use loadline_lab::wait::{until, until_equal, until_ok};
use serde_json::{Value, json};

const POLICIES: [&str; 2] = ["Cluster", "Local"];

/// Over TCP, and over UDP.
fn answers(address: SocketAddr) -> (bool, bool) {
    (who_within(address, Duration::from_millis(300)).is_ok(), UdpClient::new(address).try_who().is_ok())
}

#[test]
fn a_service_changes_type_and_ports_and_keeps_its_address_until_it_is_torn_down() {
    let tenant = Tenant::arrive();
    tenant.deploy("Deployment", json!({"replicas": 1}), 0);
    tenant.apply(tenant.service_object("web", &[("members", "node-ports")], json!({"type": "ClusterIP"})));
    tenant.patch(json!({"spec": {"type": "NodePort"}}));
    assert_eq!(tenant.addresses("web"), []);
    tenant.patch(json!({"spec": {"type": "LoadBalancer"}}));
    let old = tenant.await_answers("web")[0];
    until_equal(|| answers(old), (true, true));

    let ports = |port, node_port| {
        let entry = |protocol: &str| json!({"name": protocol.to_lowercase(), "protocol": protocol, "port": port, "targetPort": 8080, "nodePort": node_port});
        json!({"spec": {"ports": [entry("TCP"), entry("UDP")]}})
    };
    tenant.patch(ports(80, 30007));
    until(
        "the new node port",
        || tenant.balancer("node1")["listeners"][0]["members"][0]["address"].clone(),
        |member| member == "198.18.0.11:30007",
    );
    until_equal(|| answers(old), (true, true));
    tenant.patch(ports(81, 30007));
    let new = SocketAddr::new(old.ip(), 81);
    until_equal(|| (answers(new), answers(old)), ((true, true), (false, false)));
    assert_eq!(tenant.addresses("web"), [old]);

    tenant.kubectl("scale deployment web --replicas 0");
    until_equal(|| answers(new), (false, false));
    tenant.kubectl("scale deployment web --replicas 1");
    until_equal(|| answers(new), (true, true));
    tenant.patch(json!({"spec": {"type": "ClusterIP"}}));
    until_equal(
        || (answers(new), tenant.get("service web")["status"].clone()),
        ((false, false), json!({"loadBalancer": {}})),
    );
}

#[test]
fn source_ranges_apply_live_to_outside_clients_and_to_pods() {
    let tenant = Tenant::arrive();
    tenant.pods(&[("a", "node1"), ("b", "node2")]);
    let web = tenant.expose(&[], json!({}))[0];
    let from_pod = |pod| {
        try_on(
            "control",
            &format!("kubectl -n {} exec {pod} -- curl -fsS --max-time 2 http://{web}/", tenant.namespace),
        )
        .is_ok()
    };
    let admitted = || [from_pod("a"), from_pod("b"), who(web).is_ok()];
    let pod_a = format!("{}/32", tenant.get("pod a")["status"]["podIP"].as_str().unwrap());
    until_equal(admitted, [true; 3]);
    for (ranges, expected) in [
        (json!([pod_a]), [true, false, false]),
        (json!(["0.0.0.0/0"]), [true; 3]),
        (json!(["192.0.2.0/24"]), [false; 3]),
        (Value::Null, [true; 3]),
    ] {
        tenant.patch(json!({"spec": {"loadBalancerSourceRanges": ranges}}));
        until_equal(admitted, expected);
    }
}

#[test]
fn affinity_holds_and_can_be_switched_under_both_policies() {
    let tenant = Tenant::arrive();
    tenant.pods(&[("a", "node1"), ("b", "node2"), ("c", "node3")]);
    for policy in POLICIES {
        let web = tenant.expose(&[], json!({"externalTrafficPolicy": policy, "sessionAffinity": "None"}))[0];
        until_equal(|| spread(web, 60).len(), 3);
        tenant.patch(json!({"spec": {"sessionAffinity": "ClientIP"}}));
        until_equal(|| spread(web, 60).len(), 1);
        for last in 2..=4 {
            let source = IpAddr::from([198, 18, 0, last]);
            assert_eq!((0..30).map(|_| who_from(source, web).unwrap()).collect::<BTreeSet<_>>().len(), 1);
        }
        tenant.patch(json!({"spec": {"sessionAffinity": "None"}}));
        until_equal(|| spread(web, 60).len(), 3);
    }
}

#[test]
fn the_finalizer_follows_the_type_and_does_not_block_deletion() {
    let tenant = Tenant::arrive();
    let has_finalizer = || {
        tenant.get("service web")["metadata"]["finalizers"]
            .to_string()
            .contains("service.kubernetes.io/load-balancer-cleanup")
    };
    tenant.apply(tenant.service_object("web", &[], json!({"loadBalancerClass": "loadline.io/lb"})));
    until_equal(has_finalizer, true);
    tenant.patch(json!({"spec": {"type": "ClusterIP"}}));
    until_equal(|| tenant.get("service web")["metadata"]["finalizers"].clone(), Value::Null);
    tenant.patch(json!({"spec": {"type": "LoadBalancer"}}));
    until_equal(has_finalizer, true);
    tenant.kubectl("delete service web --timeout 30s");
}

#[test]
fn it_works_with_no_node_ports_and_keeps_its_address_when_they_come() {
    let tenant = Tenant::arrive();
    tenant.pods(&[("a", "node2")]);
    let addresses = tenant.expose(&[("members", "node-ports")], json!({"allocateLoadBalancerNodePorts": false}));
    assert_eq!(tenant.get("service web")["spec"]["ports"][0]["nodePort"], Value::Null);
    tenant.patch(json!({"spec": {"allocateLoadBalancerNodePorts": true}}));
    until_equal(|| tenant.balancer("node1")["listeners"][0]["membersUp"].clone(), 3);
    assert_eq!(tenant.await_answers("web"), addresses);
}

#[test]
fn a_udp_client_with_a_fixed_port_reaches_a_replacement_pod_on_another_node_and_on_the_same() {
    let tenant = Tenant::arrive();
    tenant.pods(&[("first", "node1")]);
    let client = UdpClient::new(tenant.expose(&[], json!({}))[0]);
    assert_eq!(client.who().unwrap(), "first@node1");
    for (old, new) in [("first", "second"), ("second", "third")] {
        tenant.pods(&[(new, "node2")]);
        tenant.kubectl(&format!("delete pod {old}"));
        until_equal(|| client.try_who().ok(), Some(format!("{new}@node2")));
    }
}

/// Upstream allows one request in twenty to fail.
#[test]
fn five_daemon_set_rollouts_fail_no_request_under_either_policy() {
    let tenant = Tenant::arrive();
    tenant.deploy(
        "DaemonSet",
        json!({"updateStrategy": {"rollingUpdate": {"maxUnavailable": 0, "maxSurge": "100%"}}}),
        2,
    );
    let loads = POLICIES.map(|policy| {
        let name = policy.to_lowercase();
        tenant.apply(tenant.service_object(&name, &[], json!({"externalTrafficPolicy": policy})));
        let address = tenant.await_answers(&name)[0];
        Load::start(move || who(address))
    });
    for round in 0..5 {
        tenant.kubectl(&format!("set env daemonset/web ROUND={round}"));
        tenant.kubectl("rollout status daemonset/web --timeout 2m");
    }
    loads.into_iter().for_each(Load::assert_no_failure);
}

#[test]
fn local_follows_one_pod_from_node_to_node_and_reaches_every_node_that_has_one() {
    let tenant = Tenant::arrive();
    let members = ["pods", "node-ports"];
    for kind in members {
        tenant.apply(tenant.service_object(kind, &[("members", kind)], json!({"externalTrafficPolicy": "Local"})));
    }
    let health_port = tenant.get("service node-ports")["spec"]["healthCheckNodePort"].clone();
    let passes = |number| {
        try_on("client", &format!("curl -fsS --max-time 2 http://198.18.0.1{number}:{health_port}/healthz")).is_ok()
    };
    for node in NODES {
        tenant.pods(&[("only", node)]);
        for kind in members {
            let address = tenant.await_answers(kind)[0];
            assert_eq!(spread(address, 20).into_keys().collect::<Vec<_>>(), [format!("only@{node}")]);
        }
        until_equal(|| [1, 2, 3].map(passes), NODES.map(|other| other == node));
        tenant.kubectl("delete pod only");
    }
    tenant.pods(&[("a", "node1"), ("b", "node2"), ("c", "node3")]);
    for kind in members {
        let address = tenant.await_answers(kind)[0];
        until_ok("all three", || {
            (0..60)
                .map(|_| who(address))
                .collect::<Result<BTreeSet<_>, _>>()
                .ok()
                .filter(|pods| pods.len() == 3)
                .ok_or(())
        });
    }
}
