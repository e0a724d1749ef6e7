//! Moving in from MetalLB by docs/migrating.md, and what a cluster's objects can't make Loadline lose.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use loadline_lab::client::who_within;
use loadline_lab::cluster::{
    NODES, PORT, Tenant, Undo, get, helm_install, holder, kubectl, on, restart_loadline, try_apply,
};
use loadline_lab::load::Load;
use loadline_lab::manifest::{documents, inventory};
use loadline_lab::process::output;
use loadline_lab::wait::{until, until_equal, until_ok};
use serde_json::json;

/// With the first and the last address of the pool's CIDR.
const SERVED: [(&str, &str); 3] = [("first", "198.18.0.208"), ("middle", "198.18.0.211"), ("last", "198.18.0.215")];
const BRIEFLY: Duration = Duration::from_millis(100);

/// Asks `web` without pause. The other half holds the longest time between two answers.
pub fn watch(web: SocketAddr) -> (Load, Arc<Mutex<Duration>>) {
    let (longest, mut last) = (Arc::<Mutex<Duration>>::default(), Instant::now());
    let shared_longest = Arc::clone(&longest);
    let load = Load::start(move || {
        who_within(web, BRIEFLY)?;
        let (mut longest, gap) =
            (shared_longest.lock().unwrap(), std::mem::replace(&mut last, Instant::now()).elapsed());
        *longest = gap.max(*longest);
        Ok(())
    });
    (load, longest)
}

#[test]
fn services_as_metallb_leaves_them_move_over_with_every_address() {
    let tenant = Tenant::arrive();
    let _defaults = Undo::with(|| helm_install("--reset-values"));
    helm_install("--set classless=none");
    tenant.pods(&[("a", "node1"), ("b", "node2")]);
    for (name, ip) in SERVED {
        let keys = [("metallb.io/ip-allocated-from-pool", "office"), ("metallb.io/address-pool", "office")];
        tenant.apply(tenant.service_object(name, &keys[..if name == "middle" { 2 } else { 1 }], json!({})));
        let status = json!({"status": {"loadBalancer": {"ingress": [{"ip": ip, "ipMode": "VIP"}]}}});
        tenant.kubectl(&format!("patch service {name} --subresource status --type merge -p '{status}'"));
    }
    // MetalLB's speaker only draws the traffic to a node, where kube-proxy takes it. This route does the same.
    let speaker =
        Undo::after("client", "ip route add 198.18.0.208/29 via 198.18.0.13", "ip route delete 198.18.0.208/29");
    let addresses = SERVED.map(|(_, ip)| SocketAddr::new(ip.parse().unwrap(), PORT));
    addresses.iter().for_each(|web| drop(until_ok("kube-proxy's answer", || who_within(*web, BRIEFLY))));

    let dir = tempfile::tempdir().unwrap();
    let metallb = |kind, spec| json!({"apiVersion": "metallb.io/v1beta1", "kind": kind, "metadata": {"name": "office"}, "spec": spec});
    let selectors = json!([{"matchLabels": {"kubernetes.io/hostname": "node2"}}]);
    let objects = [
        metallb("IPAddressPool", json!({"addresses": ["198.18.0.208/29"]})),
        metallb("L2Advertisement", json!({"nodeSelectors": selectors})),
    ];
    std::fs::write(dir.path().join("metallb.yaml"), documents(&objects)).unwrap();
    std::fs::write(dir.path().join("services.yaml"), tenant.kubectl("get services --output yaml")).unwrap();
    let loadline = || std::process::Command::new(std::env::var("LOADLINE").unwrap());
    let inventory = dir.path().join("inventory.yaml");
    let _ = output(loadline().arg("check").arg(dir.path()).arg("--write-inventory").arg(&inventory), "");
    assert!(!output(loadline().arg("check").arg(dir.path()), "").unwrap().contains("Address change"));
    let _pool = Undo::after(
        "control",
        &format!("kubectl apply -f {}", inventory.display()),
        "kubectl delete addresspool office",
    );

    let watches = addresses.map(watch);
    helm_install("--set classless=all");
    for ((name, _), web) in SERVED.into_iter().zip(addresses) {
        assert_eq!((tenant.await_ready(name), holder(web.ip())), (web.ip(), "node2"));
        assert!(!tenant.events(name).contains("Warning"), "{}", tenant.events(name));
    }
    let has_rule = |node| on(node, "nft list table ip kube-proxy").contains("198.18.0.208");
    until_equal(|| NODES.map(has_rule), [false; 3]);
    drop(speaker);
    for ((load, longest), web) in watches.into_iter().zip(addresses) {
        load.wait_for_more(50);
        let (answers, failures) = load.finish();
        let longest = longest.lock().unwrap();
        eprintln!(
            "{web}: {answers} answers, {} failures, and at most {longest:.0?} between two answers",
            failures.len()
        );
    }
}

#[test]
fn a_shared_balancer_that_cannot_be_read_keeps_its_address_and_its_guests_through_a_restart() {
    let tenant = Tenant::arrive();
    tenant.pods(&[("a", "node1")]);
    let shared = |group: &str| {
        inventory(
            "SharedBalancer",
            "edge",
            json!({"listeners": [{"port": 9000, "group": group}], "groups": [{"name": "app"}]}),
        )
    };
    try_apply(&[shared("app")]).unwrap();
    let _shared = Undo::after("control", "true", "kubectl delete sharedbalancer edge");
    let web = tenant.expose(&[("shared-balancer", "edge")], json!({}))[0];
    try_apply(&[shared("misspelt")]).unwrap();
    let records = || {
        get("balancers")["items"].as_array().unwrap().iter().map(|record| record["spec"].clone()).collect::<Vec<_>>()
    };
    let before = records();
    kubectl("-n loadline-system delete pods -l app.kubernetes.io/name=loadline");
    let is_leading_and_told =
        |status: &serde_json::Value| status["leader"] == true && status["problems"].to_string().contains("misspelt");
    until(
        "a leader",
        || NODES.map(|node| loadline_lab::cluster::status(node, "")),
        |all| all.iter().any(is_leading_and_told),
    );
    // A Service that comes later is admitted later.
    tenant.apply(tenant.service_object("later", &[], json!({})));
    assert_ne!(tenant.await_ready("later"), web.ip());
    assert!(before.iter().all(|record| records().contains(record)));
    assert_eq!(tenant.await_answers("web"), [web]);
    try_apply(&[shared("app")]).unwrap();
    restart_loadline();
}
