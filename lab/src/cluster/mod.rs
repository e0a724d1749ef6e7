//! Handles on the cluster that `cluster.sh up --nodes 3 --kubelet` starts.

pub mod api;
mod faults;
mod lab;
mod tenant;

use std::net::IpAddr;
use std::path::Path;
use std::process::Command;

pub use faults::{Undo, cut_from_api_server, faked_clock, firewall, pull_cable, signal_loadline, stop_api_server};
pub use lab::Lab;
use serde_json::Value;
pub use tenant::{PORT, Tenant};

use crate::client::{connect, request};
use crate::process::{enter_namespace, output};
use crate::wait::until;

pub const NODES: [&str; 3] = ["node1", "node2", "node3"];
pub const NAMESPACE: &str = "loadline-system";

pub fn project() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

pub fn script() -> Command {
    let mut command = Command::new(project().join("lab/cluster.sh"));
    command.current_dir(project());
    command
}

/// The path that `lab/conformance` prints for `crds` or `h2spec`. Go may need the network, which no lab host has.
pub fn conformance_path(what: &str) -> String {
    let printed = output(Command::new(project().join("lab/conformance")).arg(what), "");
    printed.unwrap_or_else(|said| panic!("{said}")).trim().into()
}

pub fn command_on(host: &str) -> Command {
    let mut command = script();
    command.args(["exec", host]);
    command
}

/// Runs a shell command on one of the lab's hosts.
pub fn try_on(host: &str, script: &str) -> Result<String, String> {
    output(command_on(host).args(["sh", "-ec", script]), "")
}

#[track_caller]
pub fn on(host: &str, script: &str) -> String {
    try_on(host, script).unwrap_or_else(|said| panic!("{said}"))
}

#[track_caller]
pub fn kubectl(arguments: &str) -> String {
    on("control", &format!("kubectl {arguments}"))
}

#[track_caller]
pub fn get(arguments: &str) -> Value {
    serde_json::from_str(&kubectl(&format!("get {arguments} --ignore-not-found -o json"))).unwrap_or_default()
}

pub fn try_apply(objects: &[Value]) -> Result<String, String> {
    let list = serde_json::json!({"apiVersion": "v1", "kind": "List", "items": objects});
    output(command_on("control").args(["kubectl", "apply", "-f", "-"]), &list.to_string())
}

/// Installs the chart, or upgrades it to these further values.
pub fn helm_install(values: &str) {
    on(
        "control",
        &format!(
            "helm upgrade --install loadline chart --namespace {NAMESPACE} --create-namespace --wait --timeout 2m \
             --set 'addresses={{198.18.0.130-198.18.0.199,fd00:18::1:0/112}}' \
             --set image.repository=localhost/loadline,image.tag=lab,stopTimeoutSeconds=1 {values}"
        ),
    );
    kubectl(&format!("-n {NAMESPACE} rollout status daemonset/loadline --timeout 2m"));
    until("one pod on each node", pods_have_settled, |has_settled| *has_settled);
    await_machines();
}

fn pods_have_settled() -> bool {
    let pods =
        get(&format!("-n {NAMESPACE} pods -l 'app.kubernetes.io/name=loadline,!loadline.io/lingering'"))["items"]
            .as_array()
            .cloned()
            .unwrap();
    let is_started = |pod: &Value| {
        pod["status"]["containerStatuses"][0]["started"] == true && pod["metadata"]["deletionTimestamp"].is_null()
    };
    pods.len() == NODES.len() && pods.iter().all(is_started)
}

/// Every node runs Loadline, and one of them leads.
pub fn await_machines() {
    let statuses = || NODES.map(|node| status(node, ""));
    until("three ready machines", statuses, |all| {
        all.iter().all(|one| one["ready"] == true && one["problems"][0].is_null())
            && all.iter().any(|one| one["leader"] == true)
    });
}

/// Deletes the pods, which also spares them the kubelet's back-off after a kill.
pub fn restart_loadline() {
    kubectl(&format!("-n {NAMESPACE} delete pods -l app.kubernetes.io/name=loadline"));
    until("one pod on each node", pods_have_settled, |has_settled| *has_settled);
    await_machines();
}

/// A page of one node's admin port.
pub fn admin(node: &str, path: &str) -> std::io::Result<String> {
    let ask = || {
        enter_namespace(&format!("k8slab-{node}"));
        Ok(request(&mut connect(([127, 0, 0, 1], 9810).into())?, path)?.1)
    };
    std::thread::scope(|scope| scope.spawn(ask).join().unwrap())
}

/// As `loadline status --output json` has it on `node`; null if that doesn't answer.
pub fn status(node: &str, service: &str) -> Value {
    admin(node, &format!("/api/v1/status/{service}"))
        .ok()
        .and_then(|body| serde_json::from_str(&body).ok())
        .unwrap_or_default()
}

/// The nodes that answer when the client asks who has `ip`, by iputils' arping or ndisc6.
pub fn responders(ip: IpAddr) -> Vec<&'static str> {
    let ask = if ip.is_ipv4() {
        format!("arping -b -c 9 -w 1 -I eth0 {ip}")
    } else {
        format!("ndisc6 -m -n -r 1 -w 400 {ip} eth0")
    };
    let answers = on("client", &format!("{ask} || true")).to_lowercase();
    NODES.into_iter().filter(|node| answers.contains(&mac(node))).collect()
}

/// The one node that answers for `ip`, once there is just one.
#[track_caller]
pub fn holder(ip: IpAddr) -> &'static str {
    until("one responder", || responders(ip), |nodes| nodes.len() == 1)[0]
}

pub fn mac(node: &str) -> String {
    on(node, "cat /sys/class/net/eth0/address").trim().into()
}

/// The rules and local routes that Loadline has on `node`.
pub fn routes(node: &str) -> String {
    on(node, "for family in -4 -6; do ip $family rule; ip $family route show table all; done | grep 7676 || true")
}
