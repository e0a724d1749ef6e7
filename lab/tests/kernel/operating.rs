//! What an operator's tools get from a machine: metrics, the admin port from afar, and `doctor`.

use std::fs;
use std::process::Command;

use loadline_lab::client::{UdpClient, who};
use loadline_lab::gateway::{all_to, http_route};
use loadline_lab::pki::Authority;
use loadline_lab::process::output;
use loadline_lab::rig::{Family, Rig};
use loadline_lab::wait::until;
use serde_json::{Value, json};

const CHART_FILES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../chart/files");

#[test]
fn promtool_accepts_the_metrics_of_both_paths_and_the_charts_rules_and_panels_which_name_only_those() {
    let mut rig = Rig::build(false);
    let peer = json!({"address": "198.18.1.1", "asn": 64_512, "localAsn": 64_513});
    rig.put("peer", &[loadline_lab::manifest::inventory("BgpPeer", "router", peer)]);
    rig.start("m1", &["--forwarding=kernel"]);
    let _pod = rig.backend("pod1");
    rig.put("secret", &[Authority::default().issue("shop.test").secret("shop", "")]);
    let service = |name, number| Rig::service(name, Family::V4, number).members(&[Family::V4.pod(1)]);
    let plain = rig.serve(&service("plain", 1).key("name", "a \"name\" \\ with {signs}"), &["direct"]);
    let secure = service("secure", 2).ports(&[8080, 443]).key("protocol", "http").key("port-443-certificates", "shop");
    let secure = rig.serve(&secure, &["proxy"]);
    who(plain).and(who(secure)).and(UdpClient::new(plain).who()).unwrap();
    rig.put("route", &[http_route("astray", "", &[all_to("plain")])]);
    let metrics = until("a route", || rig.admin("m1", "/metrics").unwrap(), |text| text.contains("route_health"));
    output(Command::new("promtool").args(["check", "metrics"]), &metrics).unwrap();
    for name in ["plain", "secure"] {
        let is_own = |line: &&str| line.starts_with("loadline_bytes_total") && line.contains(name);
        assert!(metrics.lines().filter(is_own).any(|line| !line.ends_with(" 0")), "{metrics}");
    }

    let [alerts, panels] =
        ["alerts.yaml", "grafana.json"].map(|file| fs::read_to_string(format!("{CHART_FILES}/{file}")).unwrap());
    let rule = |panel: &Value| {
        let expression = panel["targets"][0]["expr"].as_str().unwrap().replace("$__rate_interval", "1m");
        json!({"record": format!("panel{}", panel["id"]), "expr": expression})
    };
    let rules: Vec<_> =
        serde_json::from_str::<Value>(&panels).unwrap()["panels"].as_array().unwrap().iter().map(rule).collect();
    fs::write(rig.path("panels.yaml"), json!({"groups": [{"name": "panels", "rules": rules}]}).to_string()).unwrap();
    rig.on("client", &format!("promtool check rules panels.yaml {CHART_FILES}/alerts.yaml"));
    let both = alerts + &panels;
    let words = both.split(|sign: char| !sign.is_ascii_lowercase() && sign != '_');
    // Only a cluster has an API server to be cut off from.
    for name in words.filter(|word| word.starts_with("loadline_") && *word != "loadline_config_age_seconds") {
        assert!(metrics.lines().any(|line| line.split(['{', ' ']).next() == Some(name)), "{name}");
    }

    ["plain", "secure", "route"].into_iter().for_each(|name| rig.remove(name));
    until("no balancer's series", || rig.admin("m1", "/metrics").unwrap(), |text| !text.contains("namespace="));
}

#[test]
fn beyond_loopback_all_but_health_and_metrics_need_the_token() {
    const TOKEN: &str = "0123456789abcdef";
    let mut rig = Rig::build(false);
    fs::write(rig.path("token"), format!("{TOKEN}\n")).unwrap();
    let code = |rig: &Rig, flags: &str, path: &str| {
        rig.on("client", &format!("curl -s -o /dev/null -w '%{{http_code}}' {flags} http://198.18.1.11:9810{path}"))
    };
    let (bearer, basic) = (format!("-H 'Authorization: Bearer {TOKEN}'"), format!("-u anyone:{TOKEN}"));
    rig.start("m1", &["--admin=198.18.1.11:9810"]);
    assert_eq!([code(&rig, &bearer, "/"), code(&rig, "-u :", "/")], ["401"; 2]);
    rig.start("m1", &["--admin=198.18.1.11:9810", "--admin-token-file=token"]);
    assert_eq!(["/healthz", "/readyz", "/metrics"].map(|path| code(&rig, "", path)), ["200"; 3]);
    for path in ["/", "/api/v1/status", "/dashboard.js"] {
        let codes = ["", "-u anyone:0123456789abcdeg", "-H 'X-Forwarded-For: 127.0.0.1'", &bearer, &basic]
            .map(|flags| code(&rig, flags, path));
        assert_eq!(codes, ["401", "401", "401", "200", "200"]);
    }
    assert_eq!(code(&rig, &format!("{bearer} -X DELETE"), "/api/v1/status"), "405");
    let status = |flags| rig.try_on("client", &format!("$LOADLINE status --admin 198.18.1.11:9810 {flags}"));
    assert!(status("").unwrap_err().contains("needs its token"));
    status("--admin-token-file token").unwrap();
    assert!(!rig.processes["m1"].log().contains(TOKEN));
}

#[test]
fn doctor_finds_what_would_stand_in_a_machines_way() {
    let mut rig = Rig::build(false);
    let faults = |rig: &Rig, before: &str, flags: &str| {
        let said = rig.on("m1", &format!("{before} $LOADLINE doctor -o json {flags} || true"));
        let checks = serde_json::from_str::<Value>(&said).unwrap()["checks"].as_array().cloned().unwrap();
        let faults = checks.iter().filter(|check| check["outcome"] != "ok");
        faults.map(|check| format!("{} {}", check["outcome"], check["check"]).replace('"', "")).collect::<Vec<_>>()
    };
    let fine = "--bpf-fs bpf --addresses 198.18.1.200-198.18.1.210";
    assert_eq!(faults(&rig, "", fine), [""; 0]);
    rig.on("m1", &format!("$LOADLINE doctor {fine} --dir manifests"));
    assert_eq!(faults(&rig, "setpriv --bounding-set=-bpf", fine), ["unknown kernel", "warn privileges"]);
    assert_eq!(
        faults(&rig, "setpriv --bounding-set=-all", fine),
        ["unknown kernel", "fail privileges", "unknown firewalld"]
    );
    assert!(rig.on("m1", &format!("$LOADLINE doctor {fine}")).contains("loads the programs, and attaches them"));
    assert_eq!(rig.on("m1", "(ls bpf; ip link) | grep loadline || true"), "");
    rig.on("m1", "ip link add eth1 up type vxlan id 1 dstport 1; ip address add 198.18.3.11/24 dev eth1");
    rig.on("m1", "nft 'add table inet firewalld; add chain inet firewalld filter_INPUT'");
    assert_eq!(faults(&rig, "", fine), ["warn rp_filter", "warn firewalld"]);
    rig.on(
        "m1",
        "sysctl -qw net.ipv4.conf.all.rp_filter=2; nft add chain inet firewalld filter_FWD_policy_loadline-pods",
    );
    assert_eq!(faults(&rig, "", "--bpf-fs . --addresses 198.18.1.8/29"), ["warn bpf file system", "fail pools"]);
    assert_eq!(faults(&rig, "", "--bpf-fs bpf --addresses 198.18.7.0/24 --interface eth9"), ["fail interface"]);
    assert!(rig.try_on("m1", "$LOADLINE doctor --addresses 198.18.1.11").unwrap_err().contains("this machine's own"));
    // The other program ends with the namespace of processes.
    let beside_another = r#"unshare --pid --fork --mount-proc sh -c 'busybox httpd -p 9810 && exec "$@"' sh"#;
    assert_eq!(faults(&rig, beside_another, fine), ["warn ports"]);
    rig.start("m1", &[]);
    until("its own ports", || rig.on("m1", &format!("$LOADLINE doctor {fine}")), |said| said.contains("runs here"));
    assert_eq!(faults(&rig, "", fine), [""; 0]);
}
