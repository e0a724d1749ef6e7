//! Upgrades, a cordon and a drain, under every kind of long-lived traffic, with the chart's default settings.

use std::net::{IpAddr, SocketAddr, TcpListener};
use std::time::Instant;

use loadline_lab::client::{connect, who};
use loadline_lab::cluster::{NAMESPACE, NODES, Tenant, Undo, helm_install, holder, kubectl, try_apply};
use loadline_lab::load::Load;
use loadline_lab::pki::Authority;
use loadline_lab::streams::Streams;
use loadline_lab::trial::report;
use loadline_lab::wait::{until, until_equal, until_ok};
use serde_json::{Value, json};

const NAME: &str = "shop.test";
const KERNEL: u16 = 80;
const PROXY: u16 = 81;
const HTTP: u16 = 82;
const HTTPS: u16 = 83;
const GRPC: u16 = 84;
/// This is added to a port, for the one that leads to the pods' WebSocket echo.
const ECHO: u16 = 10;

/// One address with every kind of port. The kernel's ports take turns, so no hash can find their flows again.
fn expose(tenant: &Tenant, authority: &Authority) -> IpAddr {
    tenant.apply(authority.issue(NAME).secret("shop", ""));
    let port = |protocol: &str, port: u16, target: u16| json!({"name": format!("{}-{port}", protocol.to_lowercase()), "protocol": protocol, "port": port, "targetPort": target});
    let both = [KERNEL, PROXY, HTTP, HTTPS].map(|number| [port("TCP", number, 8080), port("TCP", number + ECHO, 8081)]);
    let mut ports: Vec<Value> = both.concat();
    ports.extend([port("UDP", KERNEL, 8080), port("UDP", PROXY, 8080), port("TCP", GRPC, 8080)]);
    ports.last_mut().unwrap()["appProtocol"] = "grpc".into();
    let for_ports = |ports: &'static [u16], key: &'static str, value| {
        ports.iter().map(move |port| (format!("port-{port}-{key}"), value))
    };
    let keys: Vec<_> = for_ports(&[PROXY, PROXY + ECHO], "forwarding", "proxy")
        .chain(for_ports(&[HTTP, HTTP + ECHO, HTTPS, HTTPS + ECHO, GRPC], "protocol", "http"))
        .chain(for_ports(&[HTTPS, HTTPS + ECHO, GRPC], "certificates", "shop"))
        .chain(for_ports(&[KERNEL, KERNEL + ECHO], "scheduler", "round-robin"))
        .collect();
    let keys: Vec<_> = keys.iter().map(|(key, value)| (key.as_str(), *value)).collect();
    tenant.apply(tenant.service_object("web", &keys, json!({"ports": ports})));
    tenant.await_ready("web")
}

fn open_streams(ip: IpAddr, authority: &Authority) -> Streams {
    let (mut streams, tls) = (Streams::default(), authority.client());
    let plain = |port| connect(SocketAddr::new(ip, port)).unwrap();
    let secure = |port| tls.connect(SocketAddr::new(ip, port), NAME).unwrap();
    // Each of the two pods gets one of the kernel's flows.
    for _ in 0..2 {
        streams.websocket("TCP in the kernel", plain(KERNEL + ECHO));
        streams.udp("UDP in the kernel", SocketAddr::new(ip, KERNEL));
    }
    streams.websocket("TCP through the proxy", plain(PROXY + ECHO));
    streams.udp("UDP through the proxy", SocketAddr::new(ip, PROXY));
    streams.websocket("a WebSocket", plain(HTTP + ECHO));
    streams.websocket("a WebSocket with TLS", secure(HTTPS + ECHO));
    streams.grpc("gRPC", SocketAddr::new(ip, GRPC), &tls, NAME);
    streams.download("a download", plain(HTTP));
    streams.download("a download with TLS", secure(HTTPS));
    streams
}

pub fn lingering_pods() -> usize {
    kubectl(&format!("-n {NAMESPACE} get pods -l loadline.io/lingering -o name")).lines().count()
}

#[test]
fn every_kind_of_connection_survives_three_upgrades_and_then_a_cordon_and_a_drain() {
    let (tenant, authority) = (Tenant::arrive(), Authority::default());
    let upgrade = |round: u32| {
        let (values, start) = (format!("podAnnotations.round={}-{round}", tenant.namespace), Instant::now());
        helm_install(&format!("--timeout 1m --set stopTimeoutSeconds=10 --set-string {values}"));
        start.elapsed()
    };
    let ip = expose(&tenant, &authority);
    let node = holder(ip);
    let others: Vec<_> = NODES.into_iter().filter(|other| *other != node).map(|other| (other, other)).collect();
    tenant.pods(&others);
    let is_up = |balancer: &Value| balancer["listeners"].as_array().unwrap().iter().all(|one| one["membersUp"] == 2);
    NODES.into_iter().for_each(|node| drop(until("both pods", || tenant.balancer(node), is_up)));
    until_ok("an answer", || who(SocketAddr::new(ip, HTTP)));

    let first = open_streams(ip, &authority);
    let [kernel, proxy, http] = [KERNEL, PROXY, HTTP].map(|port| SocketAddr::new(ip, port));
    let loads = [Load::connecting(kernel), Load::connecting(proxy), Load::keeping_alive(http)];
    report("helm upgrade", (0..3).map(upgrade).collect());
    assert_eq!((holder(ip), lingering_pods()), (node, 1));

    // The first streams with TLS or HTTP are in a lingering pod, and these are in the present one.
    let second = open_streams(ip, &authority);
    let _cordon = Undo::after("control", &format!("kubectl cordon {node}"), &format!("kubectl uncordon {node}"));
    until("another holder", || holder(ip), |holder| *holder != node);
    // Without --force, a pod that had no owner would stop the drain.
    kubectl(&format!("drain {node} --ignore-daemonsets --pod-selector app.kubernetes.io/name=loadline --timeout 20s"));
    kubectl(&format!("drain {node} --ignore-daemonsets --force --timeout 1m"));
    // This is longer than a machine takes to reset a connection that it can't keep.
    loads[0].wait_for_more(1500);
    [first, second].into_iter().for_each(Streams::assert_intact);
    println!("\nFIGURE maintenance: {} requests, none failed", loads.map(Load::count_successes).iter().sum::<usize>());
    until_equal(lingering_pods, 0);
}

/// A webhook that never answers delays the old pod's write until the DaemonSet's controller has nothing else to do.
/// Another write comes between, as the kubelet's may. The API server then asks the webhook again, and the pod's first
/// request runs out of time.
#[test]
fn an_upgrade_ends_though_the_old_pod_is_late_to_leave_its_daemon_set() {
    let tenant = Tenant::arrive();
    let ip = expose(&tenant, &Authority::default());
    tenant.pods(&[("a", "node1")]);
    until_ok("an answer", || who(SocketAddr::new(ip, HTTP)));
    let mut streams = Streams::default();
    streams.download("a download", connect(SocketAddr::new(ip, HTTP)).unwrap());

    let silent = TcpListener::bind("198.18.0.2:0").unwrap();
    let webhook = json!({
        "name": "slow.loadline.test", "admissionReviewVersions": ["v1"], "sideEffects": "None",
        "clientConfig": {"url": format!("https://{}/", silent.local_addr().unwrap())},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["UPDATE"]}],
        "objectSelector": {"matchLabels": {"loadline.io/lingering": "true"}},
        "failurePolicy": "Ignore", "timeoutSeconds": 12,
    });
    let (version, kind) = ("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration");
    try_apply(&[json!({"apiVersion": version, "kind": kind, "metadata": {"name": "slow"}, "webhooks": [webhook]})])
        .unwrap();
    let _webhook = Undo::with(move || drop(kubectl(&format!("delete {kind} slow"))));

    let on_holder = format!("--field-selector spec.nodeName={}", holder(ip));
    let old_pod = kubectl(&format!("-n {NAMESPACE} get pods -l app.kubernetes.io/name=loadline {on_holder} -o name"));
    let interfering = std::thread::spawn(move || {
        let question = silent.accept().unwrap();
        kubectl(&format!("-n {NAMESPACE} annotate {} loadline.test/written=meanwhile", old_pod.trim()));
        (silent, question)
    });

    helm_install(&format!("--set-string podAnnotations.round={}", tenant.namespace));
    assert_eq!(lingering_pods(), 1);
    interfering.join().unwrap();
    streams.assert_intact();
    until_equal(lingering_pods, 0);
}
