//! Rollouts of Debian's nginx, which has no preStop hook here, and closes every socket as soon as it gets SIGTERM.

use std::io;
use std::net::SocketAddr;

use loadline_lab::client::{send, spread};
use loadline_lab::cluster::{NODES, Tenant, Undo};
use loadline_lab::load::Load;
use loadline_lab::pki::{Authority, TlsClient};
use loadline_lab::trial::length;
use loadline_lab::wait::{until, until_equal};
use serde_json::{Value, json};

const NAME: &str = "shop.test";
const START: &str = r#"echo root:x:0:0::/: >/etc/passwd; echo root:x:0: >/etc/group
echo 'daemon off; user root; pid /tmp/pid; events {} http { access_log off; client_body_temp_path /tmp;
    proxy_temp_path /tmp; fastcgi_temp_path /tmp; uwsgi_temp_path /tmp; scgi_temp_path /tmp;
    server { listen 8080; return 200 "$hostname $remote_addr"; } }' >/tmp/nginx.conf
exec nginx -e stderr -c /tmp/nginx.conf"#;

fn deploy_nginx(tenant: &Tenant) {
    let container = json!({
        "name": "nginx", "image": "localhost/nginx:lab", "command": ["sh", "-ec", START],
        "readinessProbe": {"httpGet": {"port": 8080}, "periodSeconds": 1},
    });
    let labels = json!({"app": "web"});
    let pod = json!({"containers": [container], "automountServiceAccountToken": false});
    let spec = json!({"replicas": 3, "selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}});
    tenant.apply(json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": spec}));
    tenant.kubectl("rollout status deployment/web --timeout 2m");
}

fn await_members(tenant: &Tenant, count: usize) {
    let is_up = |balancer: &Value| {
        balancer["listeners"].as_array().is_some_and(|all| all.iter().all(|one| one["membersUp"] == count))
    };
    NODES.into_iter().for_each(|node| drop(until("every pod", || tenant.balancer(node), is_up)));
}

/// One connection for as long as the server keeps it, and no retry.
fn over_https(to: SocketAddr, tls: TlsClient, request: &'static str) -> Load {
    let mut kept = None;
    Load::start(move || {
        let mut stream = kept.take().map_or_else(|| tls.connect(to, NAME), Ok)?;
        let reply = send(&mut stream, request)?;
        kept = Some(stream).filter(|_| reply.header("connection") != Some("close"));
        if reply.status == 200 { Ok(()) } else { Err(io::Error::other(reply.body)) }
    })
}

#[test]
fn rollouts_of_nginx_fail_no_get_through_the_proxy() {
    let (tenant, authority) = (Tenant::arrive(), Authority::default());
    deploy_nginx(&tenant);
    tenant.apply(authority.issue(NAME).secret("shop", ""));
    let ports = [80, 81, 443].map(|port| json!({"name": format!("p{port}"), "port": port, "targetPort": 8080}));
    let keys = [("port-81-forwarding", "proxy"), ("port-443-protocol", "http"), ("port-443-certificates", "shop")];
    let ip = tenant.expose(&keys, json!({"ports": ports}))[0].ip();
    await_members(&tenant, 3);
    let node_port = tenant.get("service web")["spec"]["ports"][0]["nodePort"].as_u64().unwrap() as u16;
    let https = |request| over_https((ip, 443).into(), authority.client(), request);
    let loads = [
        ("GETs over HTTPS", https("GET / HTTP/1.1\r\nHost: shop.test\r\n\r\n")),
        ("connections in the kernel", Load::connecting((ip, 80).into())),
        ("POSTs over HTTPS", https("POST / HTTP/1.1\r\nHost: shop.test\r\nContent-Length: 2\r\n\r\nhi")),
        ("connections through the TCP proxy", Load::connecting((ip, 81).into())),
        ("connections through kube-proxy", Load::connecting(([198, 18, 0, 11], node_port).into())),
    ];
    let mut rounds = 0;
    while rounds < length(3, 30) || loads[..2].iter().any(|(_, load)| load.sent() < length(0, 50_000)) {
        rounds += 1;
        tenant.kubectl(&format!("set env deployment/web ROUND={rounds}"));
        tenant.kubectl("rollout status deployment/web --timeout 2m");
    }
    until_equal(|| tenant.kubectl("get pods -o name").lines().count(), 3);
    let [(_, gets), (connections, in_kernel), ..] = loads.map(|(name, load)| {
        let (sent, failures) = load.finish();
        println!(
            "\nFIGURE {rounds} rollouts: {} of {sent} {name} failed {:?}",
            failures.len(),
            &failures[..failures.len().min(5)]
        );
        (sent, failures)
    });
    assert!(gets.is_empty(), "{gets:#?}");
    // nginx resets what it has accepted, so the kernel's figure is a rate, which only a full run can judge.
    assert!(length(true, in_kernel.len() * 10_000 <= connections), "{in_kernel:#?}");
}

#[test]
fn a_deleted_pod_gets_no_new_client_though_its_endpoint_slice_still_has_it() {
    let tenant = Tenant::arrive();
    tenant.deploy("DaemonSet", json!({}), 20);
    let ports = [80, 81].map(|port| json!({"name": format!("p{port}"), "port": port, "targetPort": 8080}));
    let ip = tenant.expose(&[("port-81-forwarding", "proxy")], json!({"ports": ports}))[0].ip();
    await_members(&tenant, 3);
    let signal = |name| format!("pkill -{name} -f ^kube-controller-manager");
    let _frozen = Undo::after("control", &signal("STOP"), &signal("CONT"));
    for node in &NODES[..2] {
        let serves = |port| spread((ip, port).into(), 60).into_keys().any(|pod| pod.ends_with(node));
        until_equal(|| [80, 81].map(serves), [true; 2]);
        tenant.kubectl(&format!("delete pods --field-selector spec.nodeName={node} --wait=false"));
        until_equal(|| [80, 81].map(serves), [false; 2]);
        // The pod serves on, so only the news of its deletion can have kept the clients away.
        assert_eq!(tenant.balancer(node)["listeners"][0]["membersUp"], 3);
    }
}
