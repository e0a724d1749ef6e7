//! The commands of docs/ingress-guide.md, on a cluster where a pod stands in for ingress-nginx's controller.

use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use loadline_lab::client::{connect_from, send, who_within};
use loadline_lab::cluster::{NAMESPACE, Tenant, Undo, await_machines, kubectl, on, project, try_apply, try_on};
use loadline_lab::gateway::Edit;
use loadline_lab::ingress::{EditIngress, PREFIX, class_of, config_map, ingress};
use loadline_lab::manifest::{self, documents, inventory};
use loadline_lab::process::output;
use loadline_lab::wait::{until, until_equal};
use serde_json::{Value, json};

use crate::moving::watch;

const PAGE: &str = include_str!("../../../docs/ingress-guide.md");
const CONTROLLER: &str = "ingress-nginx-controller";
/// Each Ingress has this name and host. The lab's clients ask for the host `lab`.
const INGRESSES: [(&str, &str); 2] = [("shop", "shop.example.com"), ("lab", "lab")];
const BRIEFLY: Duration = Duration::from_millis(300);

/// Runs the commands under these headings in one shell, and returns what they print.
fn follow(headings: &[&str], home: &Path) -> String {
    let mut script = r#"export NO_PROXY='*' no_proxy='*'; loadline() { "$LOADLINE" "$@"; }; set -x"#.to_owned() + "\n";
    for heading in headings {
        let Some(section) = PAGE.split("\n## ").find(|section| section.starts_with(heading)) else {
            panic!("the guide no longer has the heading {heading}")
        };
        script.extend(section.split("```sh\n").skip(1).map(|rest| rest.split_once("```").unwrap().0));
    }
    let script = script.replace("./chart", project().join("chart").to_str().unwrap());
    std::fs::write(home.join("guide.sh"), script).unwrap();
    on("control", &format!("cd {}; sh -e guide.sh", home.display()))
}

/// Turns MetalLB's objects into a pool, as docs/migrating.md does. The test in `moving` covers the rest of that move.
fn convert_pool(home: &Path) -> Undo {
    let metallb = |kind, spec| inventory(kind, "office", spec).with("apiVersion", "metallb.io/v1beta1".into());
    let objects =
        [metallb("IPAddressPool", json!({"addresses": ["198.18.0.208/29"]})), metallb("L2Advertisement", json!({}))];
    std::fs::write(home.join("metallb.yaml"), documents(&objects)).unwrap();
    let mut check = Command::new(std::env::var("LOADLINE").unwrap());
    output(check.args(["check", "metallb.yaml", "--write-inventory", "inventory.yaml"]).current_dir(home), "").unwrap();
    let apply = format!("kubectl apply -f {}", home.join("inventory.yaml").display());
    Undo::after("control", &apply, "kubectl delete addresspool office")
}

/// Installs the objects that ingress-nginx would have, and returns the address of its Service.
fn install_stand_in(nginx: &Tenant) -> SocketAddr {
    let labels = json!({"app": "controller"});
    let template = Tenant::pod_template(0).with("metadata.labels", labels.clone());
    let spec = json!({"selector": {"matchLabels": labels}, "template": template});
    nginx.apply(json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": CONTROLLER}, "spec": spec}));
    nginx.apply(config_map(CONTROLLER, &[("http-redirect-code", "301")]));
    let ports =
        [("http", 80), ("https", 443)].map(|(name, port)| json!({"name": name, "port": port, "targetPort": 8080}));
    let keys = [("metallb.io/address-pool", "office"), ("metallb.io/ip-allocated-from-pool", "office")];
    nginx.apply(nginx.service_object(CONTROLLER, &keys, json!({"selector": labels, "ports": ports})));
    try_apply(&[class_of("k8s.io/ingress-nginx", "nginx")]).unwrap();
    nginx.await_answers(CONTROLLER)[0]
}

/// The stand-in answers no review, so this refuses each edit of the tenant's Ingresses unless it fails open.
fn install_webhook(tenant: &Tenant) {
    let webhook = json!({
        "name": "validate.ingress.test", "admissionReviewVersions": ["v1"], "sideEffects": "None",
        "failurePolicy": "Fail", "timeoutSeconds": 1,
        "clientConfig": {"service": {"namespace": "ingress-nginx", "name": "no-such-service"}},
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": tenant.namespace}},
        "rules": [{
            "apiGroups": ["networking.k8s.io"], "apiVersions": ["v1"], "resources": ["ingresses"],
            "operations": ["CREATE", "UPDATE"],
        }],
    });
    let configuration = json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": "ingress-nginx-admission"}, "webhooks": [webhook],
    });
    try_apply(&[configuration]).unwrap();
}

fn install_app(tenant: &Tenant) {
    tenant.pods(&[("app", "node1")]);
    let ports = json!([{"name": "main", "port": manifest::PORT}]);
    tenant.apply(tenant.service_object("app", &[], json!({"type": "ClusterIP", "ports": ports})));
    for (name, host) in INGRESSES {
        tenant.apply(ingress(name, host, &[(PREFIX, "/", "app")]).of_class("nginx"));
    }
}

/// Writes the Ingresses' status as the old controller would.
fn publish(tenant: &Tenant, ip: Option<IpAddr>) {
    let status = json!({"status": {"loadBalancer": {"ingress": ip.map(|ip| [json!({"ip": ip})])}}});
    for (name, _) in INGRESSES {
        tenant.kubectl(&format!("patch ingress {name} --subresource status --type merge -p '{status}'"));
    }
}

/// Removes the objects that have no namespace, and puts the release back to its present values.
fn cleanup() -> Undo {
    let release = on("control", &format!("helm status loadline --namespace {NAMESPACE} --output json"));
    let revision = serde_json::from_str::<Value>(&release).unwrap()["version"].take();
    let steps = [
        "kubectl delete validatingwebhookconfiguration ingress-nginx-admission --ignore-not-found".into(),
        "kubectl delete ingresses --all -A --timeout 30s".into(),
        "kubectl delete ingressclass nginx --ignore-not-found --timeout 30s".into(),
        format!("helm rollback loadline {revision} --namespace {NAMESPACE}"),
        format!("kubectl rollout status daemonset/loadline --namespace {NAMESPACE} --timeout 2m"),
    ];
    Undo::with(move || {
        steps.iter().filter_map(|step| try_on("control", step).err()).for_each(|said| eprintln!("{said}"));
        if !std::thread::panicking() {
            await_machines();
        }
    })
}

/// Runs `change` while a client asks without pause, and waits for the answers of the pod whose name starts so.
fn measure<T>(what: &str, web: SocketAddr, pod: &str, change: impl FnOnce() -> T) -> T {
    let (load, longest) = watch(web);
    let result = change();
    let answer = || who_within(web, BRIEFLY).unwrap_or_else(|error| error.to_string());
    until(&format!("an answer of {pod} on {web}"), answer, |name| name.starts_with(pod));
    let (answers, failures) = load.finish();
    let longest = longest.lock().unwrap();
    eprintln!("{what}: {answers} requests, {} failures, and at most {longest:.0?} between two answers", failures.len());
    result
}

fn await_status(web: SocketAddr, host: &str, expected: u16) {
    let request = format!("GET / HTTP/1.1\r\nHost: {host}\r\n\r\n");
    let fetch = || send(&mut connect_from(None, web, BRIEFLY)?, &request);
    let status = || fetch().map(|reply| reply.status).map_err(|error| format!("{host}: {error}"));
    until_equal(status, Ok(expected));
}

fn assert_edits_take_effect_and_a_fault_is_an_event(tenant: &Tenant, web: SocketAddr) {
    let edited = |keys| ingress("edited", "edited.test", &[(PREFIX, "/", "app")]).of_class("nginx").annotated(keys);
    // This status comes from the old controller's ConfigMap.
    tenant.apply(edited(&[("force-ssl-redirect", "true")]));
    await_status(web, "edited.test", 301);
    tenant.apply(edited(&[("configuration-snippet", "deny all;")]));
    await_status(web, "edited.test", 503);
    let selector = "involvedObject.kind=Ingress,involvedObject.name=edited,type=Warning";
    let events =
        || tenant.kubectl(&format!("get events --field-selector {selector} -o 'jsonpath={{.items[*].message}}'"));
    until("an Event that names the annotation", events, |messages| messages.contains("configuration-snippet"));
    tenant.kubectl("delete ingress edited");
}

#[test]
fn the_guide_takes_the_class_nginx_over_with_its_address_and_gives_both_back() {
    let (tenant, home) = (Tenant::arrive(), tempfile::tempdir().unwrap());
    let home = home.path();
    let _pool = convert_pool(home);
    kubectl("create namespace ingress-nginx");
    let nginx = Tenant { namespace: "ingress-nginx".into() };
    let _objects = cleanup();
    install_app(&tenant);
    let web = install_stand_in(&nginx);
    assert!(web.to_string().starts_with("198.18.0.2"), "{web} is not from MetalLB's pool");
    publish(&tenant, Some(web.ip()));
    install_webhook(&tenant);

    let checked = follow(&["1."], home);
    assert!(checked.contains("2 served unchanged"), "check printed\n{checked}");
    let verified = measure("taking over", web, "app@", || follow(&["3.", "4.", "5."], home));
    assert!(
        verified.contains(&format!("Ingress {}/shop", tenant.namespace)),
        "no trace names the Ingress:\n{verified}"
    );
    assert_eq!(nginx.addresses(CONTROLLER), []);

    // ingress-nginx's last pod empties the status as it stops.
    publish(&tenant, None);
    let published =
        |(name, _)| tenant.get(&format!("ingress {name}"))["status"]["loadBalancer"]["ingress"][0]["ip"].clone();
    until_equal(|| INGRESSES.map(published), [json!(web.ip()), json!(web.ip())]);
    assert_edits_take_effect_and_a_fault_is_an_event(&tenant, web);

    measure("giving back", web, CONTROLLER, || follow(&["Giving it back"], home));
    assert_eq!(nginx.addresses(CONTROLLER), [web]);

    follow(&["Going on"], home);
    let converted = std::fs::read_to_string(home.join("gateway.yaml")).unwrap();
    assert!(converted.contains("HTTPRoute") && converted.contains("shop.example.com"), "convert wrote\n{converted}");
}
