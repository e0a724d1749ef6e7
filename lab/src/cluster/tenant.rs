use std::net::{IpAddr, SocketAddr};
use std::time::SystemTime;

use serde_json::{Value, json};

use super::{NAMESPACE, await_machines, get, helm_install, kubectl, status, try_apply, try_on};
use crate::client::who_within;
use crate::process::enter_namespace;
use crate::wait::{until, until_ok};

pub const PORT: u16 = 80;

/// A namespace of its own on a cluster that runs Loadline. The thread that makes it becomes the client host.
pub struct Tenant {
    pub namespace: String,
}

impl Tenant {
    pub fn arrive() -> Self {
        enter_namespace("k8slab-client");
        if get(&format!("-n {NAMESPACE} daemonset loadline")).is_null() {
            helm_install("");
        }
        await_machines();
        let namespace = format!("t{}", SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() % 100_000_000);
        kubectl(&format!("create namespace {namespace}"));
        Self { namespace }
    }

    #[track_caller]
    pub fn kubectl(&self, arguments: &str) -> String {
        kubectl(&format!("-n {} {arguments}", self.namespace))
    }

    pub fn get(&self, what: &str) -> Value {
        get(&format!("-n {} {what}", self.namespace))
    }

    #[track_caller]
    pub fn apply(&self, mut object: Value) {
        object["metadata"]["namespace"] = self.namespace.clone().into();
        try_apply(&[object]).unwrap();
    }

    /// Pods of the app `web`. Each answers with `POD@NODE`, and serves on for `linger` seconds after SIGTERM.
    pub fn pod_template(linger: u32) -> Value {
        let from = |name, field| json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": field}}});
        let container = json!({
            "name": "app", "image": "localhost/backend:lab", "command": ["backend"],
            "env": [from("POD", "metadata.name"), from("NODE", "spec.nodeName"), {"name": "LINGER", "value": linger.to_string()}],
            "readinessProbe": {"httpGet": {"port": 8080, "path": "/healthz"}, "periodSeconds": 1},
        });
        json!({"metadata": {"labels": {"app": "web"}}, "spec": {"containers": [container], "automountServiceAccountToken": false}})
    }

    /// A Deployment or a DaemonSet named `web`, rolled out. The label `tenant` tells its pods from earlier tenants'.
    pub fn deploy(&self, kind: &str, mut spec: Value, linger: u32) {
        spec["selector"] = json!({"matchLabels": {"app": "web"}});
        spec["template"] = Self::pod_template(linger);
        spec["template"]["metadata"]["labels"]["tenant"] = self.namespace.clone().into();
        self.apply(json!({"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": "web"}, "spec": spec}));
        self.kubectl(&format!("rollout status {kind}/web --timeout 2m"));
    }

    /// Ready pods of the app `web`, each by its name and node.
    pub fn pods(&self, pods: &[(&str, &str)]) {
        // The namespace's service account comes a moment after it.
        until("the service account", || self.get("serviceaccount default"), |account| !account.is_null());
        for (name, node) in pods {
            let mut pod = Self::pod_template(0);
            (pod["apiVersion"], pod["kind"]) = ("v1".into(), "Pod".into());
            (pod["metadata"]["name"], pod["spec"]["nodeName"]) = ((*name).into(), (*node).into());
            self.apply(pod);
        }
        self.kubectl("wait --for condition=Ready pods -l app=web --timeout 2m");
    }

    /// A LoadBalancer Service for the app `web`, on [`PORT`] of TCP and UDP, with these native keys and fields.
    pub fn service_object(&self, name: &str, keys: &[(&str, &str)], fields: Value) -> Value {
        let port = |protocol: &str| json!({"name": protocol.to_lowercase(), "protocol": protocol, "port": PORT, "targetPort": 8080});
        let mut spec = json!({"type": "LoadBalancer", "selector": {"app": "web"}, "ports": [port("TCP"), port("UDP")]});
        spec.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        let key = |(key, value): &(&str, &str)| {
            (if key.contains('/') { (*key).into() } else { format!("loadline.io/{key}") }, json!(value))
        };
        let annotations: serde_json::Map<_, _> = keys.iter().map(key).collect();
        json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name, "namespace": self.namespace, "annotations": annotations}, "spec": spec})
    }

    /// The same in the managed dialect, with a plan, on these TCP ports.
    pub fn managed_object(&self, name: &str, keys: &[(&str, &str)], ports: &[u16]) -> Value {
        let ports: Vec<_> =
            ports.iter().map(|port| json!({"name": format!("p{port}"), "port": port, "targetPort": 8080})).collect();
        let mut service = self.service_object(name, &[], json!({"ports": ports}));
        for (key, value) in [("plan", "std-1g")].iter().chain(keys) {
            service["metadata"]["annotations"][format!("service.beta.kubernetes.io/managed-loadbalancer-{key}")] =
                json!(value);
        }
        service
    }

    /// A slice that makes a program on one of the lab's hosts the member of a Service with no selector.
    pub fn hand_made_slice(&self, service: &str, port_name: &str, member: SocketAddr) {
        self.apply(json!({
            "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "addressType": "IPv4",
            "metadata": {"name": service, "labels": {"kubernetes.io/service-name": service}},
            "ports": [{"name": port_name, "port": member.port()}],
            "endpoints": [{"addresses": [member.ip()], "conditions": {"ready": true}}],
        }));
    }

    /// The first address of a Service, once it is served.
    #[track_caller]
    pub fn await_ready(&self, service: &str) -> IpAddr {
        until("a ready Service", || self.condition(service, "loadline.io/Ready"), |ready| ready["status"] == "True");
        self.addresses(service)[0].ip()
    }

    /// Waits for a verdict, which is the last thing that Loadline writes about a new Service.
    #[track_caller]
    pub fn await_verdict(&self, service: &str, reason: &str) {
        until("a verdict", || self.condition(service, "loadline.io/Healthy"), |healthy| healthy["reason"] == reason);
    }

    /// Creates the Service `web`, and returns its addresses once each answers.
    #[track_caller]
    pub fn expose(&self, keys: &[(&str, &str)], fields: Value) -> Vec<SocketAddr> {
        self.apply(self.service_object("web", keys, fields));
        self.await_answers("web")
    }

    #[track_caller]
    pub fn await_answers(&self, service: &str) -> Vec<SocketAddr> {
        let addresses = until("an EXTERNAL-IP", || self.addresses(service), |addresses| !addresses.is_empty());
        for address in &addresses {
            until_ok("an answer", || who_within(*address, std::time::Duration::from_millis(300)));
        }
        addresses
    }

    pub fn addresses(&self, service: &str) -> Vec<SocketAddr> {
        let ingress = self.get(&format!("service {service}"))["status"]["loadBalancer"]["ingress"].as_array().cloned();
        ingress
            .iter()
            .flatten()
            .map(|entry| SocketAddr::new(entry["ip"].as_str().unwrap().parse().unwrap(), PORT))
            .collect()
    }

    /// A JSON merge patch of the Service `web`.
    #[track_caller]
    pub fn patch(&self, patch: Value) {
        self.kubectl(&format!("patch service web --type merge -p '{patch}'"));
    }

    pub fn condition(&self, service: &str, kind: &str) -> Value {
        let conditions = self.get(&format!("service {service}"))["status"]["conditions"].as_array().cloned();
        conditions.into_iter().flatten().find(|condition| condition["type"] == kind).unwrap_or_default()
    }

    /// Each as `TYPE REASON MESSAGE` on a line.
    pub fn events(&self, service: &str) -> String {
        let template = r#"{range .items[*]}{.type} {.reason} {.message}{"\n"}{end}"#;
        self.kubectl(&format!("get events --field-selector involvedObject.kind=Service,involvedObject.name={service} -o 'jsonpath={template}'"))
    }

    /// The Service `web` as `node` sees it.
    pub fn balancer(&self, node: &str) -> Value {
        status(node, &format!("{}/web", self.namespace))["balancers"][0].clone()
    }
}

impl Drop for Tenant {
    fn drop(&mut self) {
        let namespace = &self.namespace;
        if std::thread::panicking() {
            let script = format!(
                "kubectl -n {namespace} get services,pods -o wide; kubectl -n {namespace} events --types Warning | grep -v MissingClusterDNS; kubectl -n {NAMESPACE} logs -l app.kubernetes.io/name=loadline --prefix --tail 25"
            );
            eprintln!("{}", try_on("control", &script).unwrap_or_else(|said| said));
        }
        let _ = try_on(
            "control",
            &format!(
                "kubectl -n {namespace} delete services --all --timeout 20s; kubectl delete namespace {namespace} --wait=false"
            ),
        );
    }
}
