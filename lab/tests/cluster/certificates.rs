//! Certificates on a cluster, from a current pebble that sees DNS through bind9.

use std::net::{IpAddr, SocketAddr};

use loadline_lab::acme::{Ca, EAB_KEY, OWN_ZONE, TSIG_KEY};
use loadline_lab::cluster::{
    NAMESPACE, NODES, Tenant, Undo, helm_install, holder, kubectl, signal_loadline, status, try_apply,
};
use loadline_lab::gateway::{Edit, all_to, gateway, http_route, https_listener, listener};
use loadline_lab::ingress::{EditIngress, PREFIX, ingress};
use loadline_lab::manifest::{PORT, inventory};
use loadline_lab::wait::{until, until_ok};
use serde_json::{Value, json};

fn https(ip: IpAddr) -> SocketAddr {
    SocketAddr::new(ip, 443)
}

/// Turns ACME on, with an external account. The result turns it off again.
fn use_ca(ca: &Ca) -> Undo {
    let undo = Undo::with(|| {
        kubectl(&format!(
            "-n {NAMESPACE} delete secret/eab secret/tsig certificatepolicy/updates certificatepolicy/any --ignore-not-found"
        ));
        helm_install("--reset-values");
    });
    kubectl(&format!("-n {NAMESPACE} create secret generic eab --from-literal key={EAB_KEY}"));
    let [policy, key] = ca.update_policy("updated.lab.test", TSIG_KEY);
    try_apply(&[policy, key, inventory("CertificatePolicy", "any", json!({}))]).unwrap();
    helm_install(&format!(
        "--set acme.directory={},acme.acceptTerms=true,acme.eabKeyId=team,acme.eabSecret=eab,acme.resolver=198.18.0.2:53 \
         --set dnsZone={OWN_ZONE},dnsPort=53,extraArgs={{--acme-retry=1}} --set-file acme.ca={}",
        ca.directory(),
        ca.trust_file().display()
    ));
    undo
}

fn expose(tenant: &Tenant, name: &str, domains: &str) -> IpAddr {
    let (keys, ports) = ([("protocol", "http"), ("acme-domains", domains)], json!([{"port": 443, "targetPort": 8080}]));
    tenant.apply(tenant.service_object(name, &keys, json!({"ports": ports})));
    tenant.await_ready(name)
}

fn leader_among(nodes: impl Iterator<Item = &'static str> + Clone) -> &'static str {
    until("a leader", || nodes.clone().find(|node| status(node, "")["leader"] == true), Option::is_some).unwrap()
}

fn wildcards_of_both_ways_are_served_by_every_machine(tenant: &Tenant, ca: &Ca) {
    let target = format!("delegated.lab.test.{}._acme.{OWN_ZONE}", tenant.namespace);
    ca.add_record(&format!("_acme-challenge.delegated.lab.test CNAME {target}"));
    let ip = expose(tenant, "wild", "*.delegated.lab.test, *.updated.lab.test");
    let (mut holders, mut cordons) = (Vec::new(), Vec::new());
    for _ in NODES {
        let node = until("another holder", || holder(ip), |node| !holders.contains(node));
        for name in ["a.delegated.lab.test", "b.updated.lab.test"] {
            until_ok("a wildcard", || ca.shown(https(ip), name));
        }
        holders.push(node);
        cordons.push(Undo::after("control", &format!("kubectl cordon {node}"), &format!("kubectl uncordon {node}")));
    }
}

/// A frozen leader loses its Lease as a dead one does, and then wakes in the middle of its order.
fn another_leader_fetches_the_certificate(tenant: &Tenant, ca: &Ca) {
    let (begun, issued, leader) = (ca.begun("finalize-order"), ca.issued(), leader_among(NODES.into_iter()));
    ca.set("hold", "finalize-order", true);
    let ip = expose(tenant, "late", "late.updated.lab.test");
    until("finalize", || ca.begun("finalize-order"), |now| *now > begun);
    let frozen = signal_loadline(leader, "STOP");
    ca.set("hold", "finalize-order", false);
    leader_among(NODES.into_iter().filter(|node| *node != leader));
    let shown = until_ok("the certificate", || ca.shown(https(ip), "late.updated.lab.test"));
    drop(frozen);
    let has_it = |orders: &Value| orders[0]["notAfter"].is_i64() && orders[0]["lastError"].is_null();
    until("the same news", || status(leader, &format!("{}/late", tenant.namespace))["orders"].clone(), has_it);
    assert_eq!(until_ok("an answer", || ca.shown(https(ip), "late.updated.lab.test")), shown);
    assert_eq!(ca.issued(), issued + 1);
}

fn a_gateway_and_an_ingress_go_from_apply_to_trusted_https(tenant: &Tenant, ca: &Ca) {
    let spec = json!({"selector": {"app": "web"}, "ports": [{"port": PORT, "targetPort": 8080}]});
    tenant.apply(json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}, "spec": spec}));
    let listeners = [listener("http", "HTTP", 80, ""), https_listener("https", 443, "gateway.lab.test", "gateway")];
    tenant.apply(gateway(&listeners).with_key("acme", "true"));
    tenant.apply(http_route("web", "", &[all_to("web")]));
    let asking = ingress("web", "ingress.lab.test", &[(PREFIX, "/", "web")]).with_tls("ingress").of_class("loadline");
    tenant.apply(asking.with_key("acme", "true"));
    let conditions = || tenant.get("gateway edge")["status"]["listeners"][1]["conditions"].to_string();
    until("the CA's words", conditions, |text| text.contains("failed, and another follows"));
    for (object, name, field) in [
        ("gateway edge", "gateway.lab.test", "/addresses/0/value"),
        ("ingress web", "ingress.lab.test", "/loadBalancer/ingress/0/ip"),
    ] {
        let address = || tenant.get(object)["status"].pointer(field)?.as_str()?.parse::<IpAddr>().ok();
        let ip = until("an address", address, Option::is_some).unwrap();
        ca.add_record(&format!("{name} A {ip}"));
        until_ok("trusted HTTPS", || ca.shown(https(ip), name));
    }
    until("a clean status", conditions, |text| !text.contains("failed"));
    assert_eq!(tenant.kubectl("get secrets -o name"), "");
    tenant.kubectl("delete ingress web");
}

/// These share one test, since each change of the chart's values takes long.
#[test]
fn wildcards_gateways_and_ingresses_get_certificates_whichever_machine_leads() {
    let tenant = crate::gateway::arrive();
    let ca = Ca::start([198, 18, 0, 2].into(), &[11, 12, 13].map(|host| [198, 18, 0, host].into()), true);
    let (_acme, _crds) = (use_ca(&ca), crate::gateway::install_crds());
    tenant.pods(&[("a", "node1"), ("b", "node2")]);
    wildcards_of_both_ways_are_served_by_every_machine(&tenant, &ca);
    a_gateway_and_an_ingress_go_from_apply_to_trusted_https(&tenant, &ca);
    another_leader_fetches_the_certificate(&tenant, &ca);
}
