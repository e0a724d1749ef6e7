//! Gateway API on a cluster. Each test installs its CRDs and removes them, so that no other test meets them.

mod changes;
mod control;
mod guide;
mod health;
mod kernel;

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::LazyLock;

use loadline_lab::cluster::{Tenant, Undo, conformance_path, kubectl, try_apply, try_on};
use loadline_lab::gateway::{EDGE, GROUP, object};
use loadline_lab::manifest::PORT;
use loadline_lab::wait::until;
use serde_json::{Value, json};

const CLIENT: IpAddr = IpAddr::V4(Ipv4Addr::new(198, 18, 0, 2));
const CONTROLLER: &str = "loadline.io/gateway";

static CRDS: LazyLock<String> = LazyLock::new(|| conformance_path("crds"));

/// Finds the CRDs first, since the client host has no network.
pub fn arrive() -> Tenant {
    LazyLock::force(&CRDS);
    Tenant::arrive()
}

/// Removes the CRDs when it is dropped. The Gateways go first, while Loadline can still release them.
fn crd_removal() -> Undo {
    Undo::with(|| {
        let show = "kubectl get gatewayclasses,gateways,listenersets -A -o yaml; kubectl get httproutes -A -o yaml";
        if std::thread::panicking() {
            eprintln!("{}", try_on("control", show).unwrap_or_else(|said| said));
        }
        let remove = format!(
            "kubectl delete gateways --all -A --timeout 30s || true
            kubectl delete --ignore-not-found --timeout 1m -f {}",
            *CRDS
        );
        if let Err(said) = try_on("control", &remove) {
            eprintln!("the CRDs of Gateway API are left behind: {said}");
        }
    })
}

/// Installs the CRDs, and the class that the chart would make if it were installed after them.
pub fn install_crds() -> Undo {
    let removal = crd_removal();
    kubectl(&format!("apply --server-side -f {}", *CRDS));
    kubectl(&format!("wait --for condition=Established $(kubectl get crds -o name | grep {GROUP})"));
    try_apply(&[object("GatewayClass", "loadline", json!({"controllerName": CONTROLLER}))]).unwrap();
    removal
}

/// Whether `status` has this condition, and it is true.
fn holds(status: &Value, kind: &str) -> bool {
    let mut conditions = status["conditions"].as_array().into_iter().flatten();
    conditions.any(|condition| condition["type"] == kind && condition["status"] == "True")
}

/// The first address of the tenant's Gateway, once it is programmed.
#[track_caller]
pub fn await_address(tenant: &Tenant) -> IpAddr {
    let status = || tenant.get(&format!("gateway {EDGE}"))["status"].take();
    let is_served = |status: &Value| holds(status, "Programmed") && status["addresses"][0].is_object();
    until("a programmed Gateway", status, is_served)["addresses"][0]["value"].as_str().unwrap().parse().unwrap()
}

/// Makes a Service whose one member is a program on [`CLIENT`], which starts sooner than a pod.
fn add_service(tenant: &Tenant, name: &str, member: SocketAddr) {
    let ports = json!([{"name": "main", "port": PORT}]);
    tenant.apply(json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": {"ports": ports}}));
    tenant.hand_made_slice(name, "main", member);
}
