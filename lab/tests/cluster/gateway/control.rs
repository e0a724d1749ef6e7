//! CRDs that come late, and the objects and status entries of another controller.

use std::net::SocketAddr;
use std::time::Instant;

use loadline_lab::backend::Backend;
use loadline_lab::client::who;
use loadline_lab::cluster::{NAMESPACE, Tenant, await_machines, get, kubectl, restart_loadline, try_apply};
use loadline_lab::gateway::{EDGE, Edit, GROUP, all_to, http_gateway, http_route, named, object};
use loadline_lab::manifest::PORT;
use loadline_lab::wait::{until, until_equal};
use serde_json::{Value, json};

use super::{CLIENT, CONTROLLER, add_service, arrive, await_address, holds, install_crds};

const OTHER_CONTROLLER: &str = "example.com/other";

/// Each pod's identity, and how often it has restarted.
fn processes() -> String {
    let fields = "{.items[*].metadata.uid} {.items[*].status.containerStatuses[0].restartCount}";
    kubectl(&format!("-n {NAMESPACE} get pods -l app.kubernetes.io/name=loadline -o 'jsonpath={fields}'"))
}

#[test]
fn a_gateway_is_served_once_its_crds_arrive_and_services_are_served_after_they_go() {
    let (tenant, member) = (arrive(), Backend::start("shop", CLIENT));
    assert!(!kubectl("get crds -o name").contains(GROUP), "an earlier run has left the CRDs of {GROUP}");
    add_service(&tenant, "shop", member.address);
    let before = processes();

    let (crds, start) = (install_crds(), Instant::now());
    tenant.apply(http_gateway());
    tenant.apply(http_route("shop", "", &[all_to("shop")]));
    let web = SocketAddr::new(await_address(&tenant), PORT);
    until_equal(|| who(web).ok(), Some("shop".to_owned()));
    println!("\nFIGURE a Gateway answered {:.1?} after its CRDs were installed", start.elapsed());
    let class = || get("gatewayclass loadline")["status"].take();
    until("an accepted class", class, |status| holds(status, "Accepted") && status["supportedFeatures"][0].is_object());

    drop(crds);
    let record = format!("{}.{EDGE}", tenant.namespace);
    until("no record of the Gateway", || kubectl("get balancers -o name"), |records| !records.contains(&record));
    await_planner(&tenant, "later");
    await_machines();
    assert_eq!(processes(), before, "the CRDs must come and go with no restart");
}

/// Returns once the leader has decided on everything that came before a new Service.
fn await_planner(tenant: &Tenant, service: &str) {
    tenant.apply(tenant.service_object(service, &[], json!({})));
    tenant.await_ready(service);
}

/// How many writes to objects of Gateway API the API server has had, including those that changed nothing.
fn writes() -> u64 {
    let is_write = |line: &&str| {
        line.starts_with("apiserver_request_total{")
            && line.contains(&format!(r#"group="{GROUP}""#))
            && ["POST", "PUT", "PATCH", "APPLY"].iter().any(|verb| line.contains(&format!(r#"verb="{verb}""#)))
    };
    let metrics = kubectl("get --raw /metrics");
    metrics.lines().filter(is_write).map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum()
}

/// The entries of the route's status that a controller has written.
fn entries(tenant: &Tenant, controller: &str) -> Vec<Value> {
    let parents = tenant.get("httproute shop")["status"]["parents"].as_array().cloned().unwrap_or_default();
    parents.into_iter().filter(|parent| parent["controllerName"] == controller).collect()
}

fn set_parents(tenant: &Tenant, gateways: &[&str]) {
    let parents = gateways.iter().copied().map(named).collect();
    tenant.apply(http_route("shop", "", &[all_to("shop")]).with("spec.parentRefs", parents));
}

/// Makes the other controller's class and Gateway, and a route on it with that controller's status.
fn act_as_the_other_controller(tenant: &Tenant) {
    try_apply(&[object("GatewayClass", "other", json!({"controllerName": OTHER_CONTROLLER}))]).unwrap();
    tenant.apply(http_gateway().with("metadata.name", json!("theirs")).with("spec.gatewayClassName", json!("other")));
    set_parents(tenant, &["theirs"]);
    let condition = json!({
        "type": "Accepted", "status": "True", "reason": "Accepted", "message": "The other controller serves it",
        "lastTransitionTime": "2020-01-01T00:00:00Z", "observedGeneration": 1,
    });
    let entry = json!({"parentRef": named("theirs"), "controllerName": OTHER_CONTROLLER, "conditions": [condition]});
    let patch = json!({"status": {"parents": [entry]}});
    tenant.kubectl(&format!("patch httproute shop --subresource status --type merge -p '{patch}'"));
}

#[track_caller]
fn assert_only_kubectl_wrote(tenant: &Tenant, what: &str) {
    let object = tenant.get(&format!("{what} --show-managed-fields"));
    let writers = object["metadata"]["managedFields"].as_array().unwrap();
    let is_kubectl = |writer: &Value| writer["manager"].as_str().unwrap().starts_with("kubectl");
    assert!(writers.iter().all(is_kubectl), "the other controller's {what} was written to: {object:#}");
}

#[test]
fn another_controllers_objects_and_status_are_left_alone_and_nothing_is_written_while_nothing_changes() {
    let (tenant, member) = (arrive(), Backend::start("shop", CLIENT));
    let _crds = install_crds();
    add_service(&tenant, "shop", member.address);
    act_as_the_other_controller(&tenant);
    let theirs = entries(&tenant, OTHER_CONTROLLER);
    assert_eq!(theirs.len(), 1, "the other controller's entry must stay on a route that is not Loadline's");

    tenant.apply(http_gateway());
    set_parents(&tenant, &["theirs", EDGE]);
    let web = SocketAddr::new(await_address(&tenant), PORT);
    let is_accepted = |entries: &Vec<Value>| matches!(&entries[..], [only] if holds(only, "Accepted"));
    let ours = until("one accepted entry of Loadline's", || entries(&tenant, CONTROLLER), is_accepted);
    assert_eq!(ours[0]["parentRef"]["name"], EDGE);
    assert_eq!(entries(&tenant, OTHER_CONTROLLER), theirs);
    let attached = || tenant.get(&format!("gateway {EDGE}"))["status"]["listeners"][0]["attachedRoutes"].clone();
    until_equal(attached, 1);
    tenant.kubectl(&format!("wait gateway/{EDGE} --for condition=loadline.io/Healthy"));
    until("the route's verdict", || entries(&tenant, CONTROLLER), |ours| holds(&ours[0], "loadline.io/Healthy"));

    await_planner(&tenant, "settled");
    let before = writes();
    assert!(before > 0, "the API server's metrics must count the writes so far");
    restart_loadline();
    await_planner(&tenant, "restarted");
    until_equal(|| who(web).ok(), Some("shop".to_owned()));
    assert_eq!(writes(), before, "neither a restart nor a new Service may cause a write to Gateway API");

    set_parents(&tenant, &["theirs"]);
    until("no entry of Loadline's", || entries(&tenant, CONTROLLER), Vec::is_empty);
    assert_eq!(entries(&tenant, OTHER_CONTROLLER), theirs);
    assert_only_kubectl_wrote(&tenant, "gatewayclass other");
    assert_only_kubectl_wrote(&tenant, "gateway theirs");
    assert!(!kubectl("get balancers -o name").contains("theirs"), "the other controller's Gateway has a record");
}
