//! Certificates from pebble, Let's Encrypt's test CA, which runs on the client host with a DNS server of its own.

use std::fs;
use std::net::{IpAddr, SocketAddr};
use std::process::Command;

use loadline_lab::backend::Backend;
use loadline_lab::client::{ask, connect_from, request, send, who};
use loadline_lab::cluster::{
    NODES, Tenant, Undo, faked_clock, helm_install, holder, on, restart_loadline, signal_loadline, status, try_apply,
    try_on,
};
use loadline_lab::kubelb::load_balancer;
use loadline_lab::load::Load;
use loadline_lab::pki::{Authority, TlsClient};
use loadline_lab::process::Process;
use loadline_lab::wait::{until, until_equal, until_ok};
use serde_json::{Value, json};

const DIRECTORY: &str = "https://198.18.0.2:14000/dir";

struct Pebble {
    server: Process,
    _dns: Process,
    home: tempfile::TempDir,
    /// The root of what it issues.
    root: String,
}

impl Pebble {
    /// From a thread on the client host. Its certificates last `seconds`.
    fn start(seconds: u32) -> Self {
        let (home, ca) = (tempfile::tempdir().unwrap(), Authority::default());
        let identity = ca.issue("198.18.0.2");
        let config = json!({"pebble": {
            "listenAddress": "198.18.0.2:14000", "managementListenAddress": "198.18.0.2:15000",
            "certificate": "pebble.crt", "privateKey": "pebble.key", "httpPort": 80, "tlsPort": 443,
            "certificateValidityPeriod": seconds,
        }});
        for (name, text) in [
            ("ca.pem", ca.pem()),
            ("pebble.crt", identity.chain),
            ("pebble.key", identity.key),
            ("pebble.json", config.to_string()),
        ] {
            fs::write(home.path().join(name), text).unwrap();
        }
        let mut dns = Command::new("pebble-challtestsrv");
        dns.args([
            "-dns01=127.0.0.1:8053",
            "-management=127.0.0.1:8055",
            "-http01=",
            "-https01=",
            "-tlsalpn01=",
            "-defaultIPv4=",
            "-defaultIPv6=",
        ]);
        let mut server = Command::new("pebble");
        server.current_dir(home.path()).envs([
            ("PEBBLE_VA_NOSLEEP", "1"),
            ("PEBBLE_AUTHZREUSE", "0"),
            ("PEBBLE_WFE_NONCEREJECT", "0"),
        ]);
        server.args(["-config", "pebble.json", "-dnsserver", "127.0.0.1:8053"]);
        let (_dns, server) = (
            Process::start(&mut dns, &home.path().join("dns.log")),
            Process::start(&mut server, &home.path().join("pebble.log")),
        );
        let root = until_ok("its root", || {
            try_on(
                "client",
                &format!("curl -fsS --cacert {}/ca.pem https://198.18.0.2:15000/roots/0", home.path().display()),
            )
        });
        Self { server, _dns, home, root }
    }

    fn point(&self, name: &str, ip: IpAddr) {
        on("client", &format!("curl -fsS -d '{}' 127.0.0.1:8055/add-a", json!({"host": name, "addresses": [ip]})));
    }

    fn count(&self, what: &str) -> usize {
        self.server.log().matches(what).count()
    }

    /// The certificate that `address` shows for `name`, if it is pebble's and still good.
    fn shown(&self, address: SocketAddr, name: &str) -> std::io::Result<Vec<u8>> {
        let mut stream = TlsClient::trusting(&self.root).connect(address, name)?;
        ask(&mut stream).map(|_| stream.conn.peer_certificates().unwrap()[0].to_vec())
    }
}

#[test]
fn the_complete_example_gets_a_certificate_despite_its_source_ranges() {
    let tenant = Tenant::arrive();
    let pebble = Pebble::start(86_400);
    let _defaults = Undo::with(|| helm_install("--reset-values"));
    helm_install(&format!(
        "--set acme.directory={DIRECTORY},acme.acceptTerms=true,extraArgs={{--acme-retry=1}} --set-file acme.ca={}/ca.pem",
        pebble.home.path().display()
    ));
    tenant.pods(&[("a", "node1"), ("b", "node2")]);
    let _group = Undo::after("control", "true", "kubectl delete securitygroup partner");
    let rule = json!({"cidr": "198.18.0.4/32", "protocol": "TCP", "ports": ["443"]});
    try_apply(&[json!({"apiVersion": "loadline.io/v1alpha1", "kind": "SecurityGroup", "metadata": {"name": "partner"}, "spec": {"allow": [rule]}})]).unwrap();
    let rules =
        json!([{"port": 443, "match": "sni", "value": "blog.lab.test", "ssl_domain": "blog.lab.test"}]).to_string();
    let keys = [
        ("backend-protocol", "http"),
        ("ssl-mode", "letsencrypt"),
        ("ssl-domain", "shop.lab.test"),
        ("ssl-redirect", "true"),
        ("health-check-path", "/healthz"),
        ("idle-timeout", "3600"),
        ("source-ranges", "192.0.2.0/24,198.18.0.3/32"),
        ("security-groups", "partner"),
        ("routing-rules", &rules),
    ];
    tenant.apply(tenant.managed_object("web", &keys, &[80, 443]));
    let ip = tenant.await_ready("web");
    until(
        "a failure in status",
        || tenant.condition("web", "loadline.io/Accepted")["message"].to_string(),
        |message| message.contains("acme_failed"),
    );

    // The machine that answers the CA is not the one that orders.
    let leader = NODES.into_iter().find(|node| status(node, "")["leader"] == true).unwrap();
    if holder(ip) == leader {
        let _frozen = signal_loadline(leader, "STOP");
        until("another holder", || holder(ip), |node| *node != leader);
    }
    ["shop.lab.test", "blog.lab.test"].into_iter().for_each(|name| pebble.point(name, ip));
    let root = pebble.home.path().join("root.pem");
    fs::write(&root, &pebble.root).unwrap();
    let curl = |client: u8, name: &str, url: &str| {
        let resolve = format!("--resolve {name}:80:{ip} --resolve {name}:443:{ip}");
        try_on(
            "client",
            &format!(
                "curl -fsS --max-time 5 --interface 198.18.0.{client} --cacert {} {resolve} -w ' %{{redirect_url}}' {url}",
                root.display()
            ),
        )
    };
    for name in ["shop.lab.test", "blog.lab.test"] {
        assert!(until_ok("a certificate", || curl(3, name, &format!("https://{name}/"))).contains("@node"));
    }
    assert_eq!(curl(3, "shop.lab.test", "http://shop.lab.test/cart").unwrap(), " https://shop.lab.test/cart");
    let reaches = |client| {
        ["http", "https"].map(|scheme| curl(client, "shop.lab.test", &format!("{scheme}://shop.lab.test/")).is_ok())
    };
    assert_eq!([reaches(2), reaches(4)], [[false, false], [false, true]], "pebble's own address is barred");

    // The names share a certificate, unless an order came between the two changes of DNS.
    let issued = pebble.count("Issued certificate");
    assert!(issued <= 2, "{issued} certificates for two names");
    restart_loadline();
    until_ok("the same certificate", || curl(3, "shop.lab.test", "https://shop.lab.test/"));
    until(
        "a clean status",
        || tenant.condition("web", "loadline.io/Accepted")["message"].to_string(),
        |message| !message.contains("acme_failed"),
    );
    assert_eq!((pebble.count("Issued certificate"), pebble.count("accounts in memory")), (issued, 1));
}

/// Manifests for a machine on the client host, whose Services admit only 127.0.0.9.
struct Folder {
    home: tempfile::TempDir,
    member: Backend,
}

impl Folder {
    fn new() -> Self {
        let home = tempfile::tempdir().unwrap();
        fs::create_dir(home.path().join("manifests")).unwrap();
        Self { home, member: Backend::start("member", [127, 0, 0, 1].into()) }
    }

    fn service(&self, name: &str, last: u8, port: u16) -> [Value; 2] {
        let annotations = json!({
            "loadline.io/protocol": "http", "loadline.io/addresses": format!("127.80.0.{last}"), "loadline.io/source-ranges": "127.0.0.9",
            format!("loadline.io/port-{port}-acme-domains"): format!("{name}.lab.test"),
        });
        let labels = json!({"kubernetes.io/service-name": name});
        [
            json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name, "annotations": annotations}, "spec": {"type": "LoadBalancer", "ports": [{"port": port}]}}),
            json!({
                "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "metadata": {"name": name, "labels": labels},
                "addressType": "IPv4", "ports": [{"port": self.member.address.port()}], "endpoints": [{"addresses": ["127.0.0.1"]}],
            }),
        ]
    }

    fn save(&self, objects: &[Value]) {
        let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
        fs::write(self.home.path().join("manifests/all.json"), list.to_string()).unwrap();
    }

    fn start(&self, directory: &str, pebble: &Pebble, environment: &[String]) -> Process {
        let mut command = Command::new("env");
        command.current_dir(self.home.path()).args(environment).arg(std::env::var("LOADLINE").unwrap());
        command.args(["run", "--dir", "manifests", "--state", "state", "--acme-retry", "1", "--acme-accept-terms"]);
        command.args(["--acme-directory", directory, "--acme-ca"]).arg(pebble.home.path().join("ca.pem"));
        Process::start(&mut command, &self.home.path().join("log"))
    }
}

#[test]
fn neither_a_vault_that_cannot_be_written_nor_a_wrong_clock_uses_up_what_the_ca_allows() {
    let _tenant = Tenant::arrive();
    let (pebble, folder) = (Pebble::start(86_400), Folder::new());
    folder.save(&folder.service("alpn", 1, 443));
    pebble.point("alpn.lab.test", [127, 80, 0, 1].into());
    let loadline = folder.start(DIRECTORY, &pebble, &[]);
    let entries = || fs::read_dir(folder.home.path().join("state/vault")).into_iter().flatten().flatten();
    let is_order = |name: &str| name.starts_with("acme.") && name.ends_with(".json");
    let order = || entries().find(|entry| is_order(&entry.file_name().to_string_lossy())).map(|entry| entry.path());
    // The challenge is stored first. A folder in its draft's place fails the next write, which is the certificate's.
    let draft = until("a stored challenge", order, Option::is_some).unwrap().with_extension("draft");
    fs::create_dir(&draft).unwrap();
    until("two failed writes", || loadline.log(), |log| log.matches("cannot write to the vault").count() >= 2);
    fs::remove_dir(&draft).unwrap();
    let stored = || fs::read_to_string(draft.with_extension("json")).unwrap().contains("BEGIN CERTIFICATE");
    until_equal(stored, true);
    assert_eq!(pebble.count("Issued certificate"), 1);

    drop(loadline);
    let loadline = folder.start(DIRECTORY, &pebble, &[&faked_clock()[..], &["FAKETIME=+20h".into()]].concat());
    until("a longer pause", || loadline.log(), |log| log.contains("again in 4 s: the new certificate is already old"));
}

#[test]
fn a_folder_orders_by_tls_alpn_backs_off_renews_and_keeps_its_account() {
    let _tenant = Tenant::arrive();
    let (pebble, folder) = (Pebble::start(15), Folder::new());
    // With only 443 the CA comes there. With neither 80 nor 443, port 80 opens for it.
    let mut objects = [folder.service("alpn", 1, 443), folder.service("odd", 2, 8443)].concat();
    folder.save(&objects);
    let loadline = folder.start(DIRECTORY, &pebble, &[]);
    until(
        "a longer pause",
        || loadline.log(),
        |log| log.contains("tried again in 1 s") && log.contains("tried again in 4 s"),
    );
    let (alpn, odd): (SocketAddr, SocketAddr) = ("127.80.0.1:443".parse().unwrap(), "127.80.0.2:8443".parse().unwrap());
    pebble.point("alpn.lab.test", alpn.ip());
    pebble.point("odd.lab.test", odd.ip());
    let barred = Load::start(move || {
        let asked = connect_from(None, SocketAddr::new(odd.ip(), 80), std::time::Duration::from_secs(5));
        let answered = asked.and_then(|mut stream| request(&mut stream, "/.well-known/acme-challenge/guess")).is_ok();
        if answered || who(alpn).is_ok() { Err(std::io::ErrorKind::Other.into()) } else { Ok(()) }
    });
    until_equal(|| loadline.log().matches("a certificate was issued").count().min(2), 2);
    assert!(pebble.shown(alpn, "alpn.lab.test").is_err(), "the client is still barred");
    barred.assert_no_failure();

    objects
        .iter_mut()
        .filter(|object| object["kind"] == "Service")
        .for_each(|object| object["metadata"]["annotations"]["loadline.io/source-ranges"] = "".into());
    folder.save(&objects);
    until_ok("a certificate", || pebble.shown(odd, "odd.lab.test"));
    let first = until_ok("a certificate", || pebble.shown(alpn, "alpn.lab.test"));
    drop(loadline);
    let loadline = folder.start(DIRECTORY, &pebble, &[]);
    until(
        "a renewal",
        || pebble.shown(alpn, "alpn.lab.test").ok(),
        |shown| shown.as_ref().is_some_and(|shown| *shown != first),
    );
    assert_eq!(pebble.count("accounts in memory"), 1);
    let mut admin = connect_from(None, ([127, 0, 0, 1], 9810).into(), std::time::Duration::from_secs(5)).unwrap();
    assert!(
        send(&mut admin, "GET /metrics HTTP/1.1\r\nHost: a\r\n\r\n")
            .unwrap()
            .body
            .contains("loadline_certificate_expiry_timestamp_seconds{")
    );

    // As from a CA for trials to the real one. These certificates are far from old.
    drop((loadline, pebble));
    let pebble = Pebble::start(86_400);
    pebble.point("alpn.lab.test", alpn.ip());
    let loadline = folder.start(&format!("{DIRECTORY}?trial"), &pebble, &[]);
    let trial = until_ok("a certificate", || pebble.shown(alpn, "alpn.lab.test"));
    drop(loadline);
    let _loadline = folder.start(DIRECTORY, &pebble, &[]);
    until(
        "another",
        || pebble.shown(alpn, "alpn.lab.test").ok(),
        |now| now.as_ref().is_some_and(|shown| *shown != trial),
    );
}

#[test]
fn a_load_balancers_hostname_gets_its_certificate() {
    let tenant = Tenant::arrive();
    let pebble = Pebble::start(86_400);
    let _defaults = Undo::with(|| helm_install("--reset-values"));
    helm_install(&format!(
        "--set acme.directory={DIRECTORY},acme.acceptTerms=true,extraArgs={{--acme-retry=1}},kubelb.installCRDs=true \
         --set-file acme.ca={}/ca.pem",
        pebble.home.path().display()
    ));
    let backend = Backend::start("member", [198, 18, 0, 2].into());
    let edits = json!({"hostname": "app.lab.test", "ports": null, "type": null});
    tenant.apply(load_balancer("", "web", &[backend.address], edits));
    let status = || tenant.get("loadbalancer web")["status"].clone();
    let pending = until("an address", status, |status| status["loadBalancer"]["ingress"][0]["ip"].is_string());
    let ip = pending["loadBalancer"]["ingress"][0]["ip"].as_str().unwrap().parse().unwrap();
    assert_eq!(pending["hostname"]["tlsEnabled"], false);
    pebble.point("app.lab.test", ip);
    until("a certificate", status, |status| status["hostname"]["tlsEnabled"] == true);
    let request = "GET / HTTP/1.1\r\nHost: app.lab.test\r\n\r\n";
    let visit = || send(&mut TlsClient::trusting(&pebble.root).connect((ip, 443).into(), "app.lab.test")?, request);
    assert!(until_ok("an answer", visit).body.starts_with("member"));
    tenant.kubectl("delete loadbalancer web");
}
