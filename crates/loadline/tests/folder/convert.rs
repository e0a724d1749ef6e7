//! `convert`, on text. That the plan stays the same is a property test of the planner's.

use std::fs;
use std::io::Write;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Stdio;

use loadline_lab::client::who;
use loadline_lab::pki::Authority;
use serde_json::{Value, json};

use crate::commands::check;
use crate::site::{ALIBABA, PORT, Service, Site, VOLCENGINE, documents, loadline};

/// The exit code, the result and the diagnostics.
pub fn convert(input: impl AsRef<[u8]>) -> (i32, String, String) {
    let mut command = loadline();
    let mut child = command
        .args(["convert", "-"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    child.stdin.take().unwrap().write_all(input.as_ref()).unwrap();
    let output = child.wait_with_output().unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8(output.stdout).unwrap(),
        String::from_utf8(output.stderr).unwrap(),
    )
}

const BEFORE: &str = r#"# The shop, für alle.
apiVersion: v1
kind: ConfigMap
metadata: {name: untouched}
---
apiVersion: v1
kind: Service
metadata:
    name: shop
    annotations:
        team: 'shop'   # not ours
        # Only the office.
        service.beta.kubernetes.io/aws-load-balancer-internal: "true"  # for now
        service.beta.kubernetes.io/aws-load-balancer-subnets: subnet-a # the old one
        service.beta.kubernetes.io/aws-load-balancer-cross-zone-load-balancing-enabled: "true"

        loadline.io/probe: none
        "service.beta.kubernetes.io/aws-load-balancer-additional-resource-tags": >-
            team=shop,
            tier=front
spec:
    type: LoadBalancer
    loadBalancerClass: "service.k8s.aws/nlb"   # theirs
    ports:
    -   port: 80
"#;

const AFTER: &str = r#"# The shop, für alle.
apiVersion: v1
kind: ConfigMap
metadata: {name: untouched}
---
apiVersion: v1
kind: Service
metadata:
    name: shop
    annotations:
        team: 'shop'   # not ours
        # Only the office.
        loadline.io/scope: "private"  # for now
        # the old one

        loadline.io/probe: none
        "loadline.io/tags": >-
            team=shop,
            tier=front
        "loadline.io/idle-timeout": "350"
spec:
    type: LoadBalancer
    loadBalancerClass: "loadline.io/lb"   # theirs
    ports:
    -   port: 80
"#;

#[test]
fn comments_and_layout_stay_however_the_file_was_saved() {
    let (code, after, said) = convert(BEFORE);
    assert_eq!((code, after.as_str()), (0, AFTER), "{said}");
    assert!(said.contains("class_changed") && said.contains("subnets"), "{said}");
    assert_eq!(convert(BEFORE.replace('\n', "\r\n")).1, AFTER.replace('\n', "\r\n"));
    assert_eq!(convert(format!("\u{feff}{}", BEFORE.trim_end())).1, AFTER.trim_end());
    let utf16: Vec<u8> = format!("\u{feff}{BEFORE}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(convert(utf16).1, AFTER);
    assert_eq!(convert(AFTER), (0, AFTER.into(), String::new()));
}

#[test]
fn json_flow_style_lists_and_missing_annotations_are_converted() {
    let classed = Service::kakao("a", "alb", &[]);
    let mut bare = classed.object.clone();
    bare["metadata"] = json!({"name": "b"});
    let only_inert = Service::new("c", &[("metallb.io/ip-allocated-from-pool", "x"), ("zz.example/kept", "1")]);
    let list = json!({"apiVersion": "v1", "kind": "List", "items": [classed.object, bare, only_inert.object]});
    for text in [list.to_string(), format!("{list:#}")] {
        let (code, after, said) = convert(text);
        let items = serde_json::from_str::<Value>(&after).expect(&said)["items"].clone();
        let keys = [0, 1, 2].map(|index| items[index]["metadata"]["annotations"].clone());
        assert!(code == 0 && keys[0]["loadline.io/protocol"] == "http" && keys[0] == keys[1], "{after}");
        assert_eq!(keys[2], json!({"zz.example/kept": "1"}));
    }
    let spec = "spec: {type: LoadBalancer, loadBalancerClass: loadbalancer.kakaocloud.com/nlb, ports: [{port: 80}]}";
    for metadata in [
        " {name: a}",
        "\n  name: a",
        "\n  annotations:\n  name: a",
        "\n  name: a\n  annotations: {}",
        " {name: a, annotations: {x: z}}",
    ] {
        let (code, after, said) = convert(format!("apiVersion: v1\nkind: Service\nmetadata:{metadata}\n{spec}\n"));
        assert!(code == 0 && after.contains("loadline.io/scope: \"private\""), "{after}{said}");
    }
}

#[test]
fn every_case_that_is_not_rejected_becomes_native_and_legacy_keys_do_too() {
    for entry in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cases")).unwrap() {
        let (path, objects) = (entry.unwrap().path(), |text: &str| {
            check(&["--assume-ids"], text).1["objects"].as_array().cloned().unwrap()
        });
        let before = fs::read_to_string(&path).unwrap();
        let (code, after, said) = convert(&before);
        for (old, new) in objects(&before).iter().zip(objects(&after)).filter(|(old, _)| old["kind"] == "Service") {
            let is_unreadable = old["verdict"] == "reject" && old["diagnostics"][0]["code"] != "legacy_key";
            assert!(
                is_unreadable || (new["dialect"] == "native" && new["verdict"] != "reject"),
                "{}: {said}{new:#}",
                path.display()
            );
        }
        assert!(code == 0 || said.contains("error["), "{said}");
    }
    let legacy = [
        ("loadbalancer.ke.kakaocloud.com/load-balancer-type", "ALB"),
        ("service.beta.kubernetes.io/openstack-internal-load-balancer", "false"),
        ("loadbalancer.openstack.org/x-forwarded-for", "false"),
    ];
    let (_, after, said) = convert(Service::new("web", &legacy).object.to_string());
    let keys = &serde_json::from_str::<Value>(&after).unwrap()["metadata"]["annotations"];
    assert_eq!(
        ["protocol", "scope", "forwarded-for"].map(|key| keys[format!("loadline.io/{key}")].clone()),
        ["http", "public", "preserve"],
        "{said}"
    );
}

#[test]
fn what_cannot_be_converted_stays_as_it_is_and_says_why() {
    let anchored = BEFORE
        .replace("name: shop", "name: shop\n    labels: &shared {metallb.io/address-pool: a}")
        .replace("team: 'shop'", "<<: *shared");
    let skipped = documents(
        &Service::managed("web", &[])
            .spec("ports", json!([{"name": "a", "port": 53}, {"name": "b", "port": 53, "protocol": "UDP"}]))
            .objects(),
    );
    for (text, code, words) in [
        (BEFORE.replace("\"true\"  # for now", "\"${PRIVATE}\""), 1, "unrendered_template"),
        (anchored, 1, "no anchor or alias"),
        (skipped, 1, "--managed-udp"),
        ("kind: [".into(), 2, "invalid_yaml"),
    ] {
        let (exit_code, after, said) = convert(&text);
        assert!(exit_code == code && after == text && said.contains(words), "{exit_code} {after}{said}");
    }
}

#[test]
fn a_file_is_rewritten_through_its_link_with_its_permissions() {
    let home = tempfile::tempdir().unwrap();
    let (real, link) = (home.path().join("real.txt"), home.path().join("shop.yaml"));
    fs::write(&real, BEFORE).and_then(|()| fs::set_permissions(&real, fs::Permissions::from_mode(0o640))).unwrap();
    symlink(&real, &link).unwrap();
    let output = loadline().args(["convert", "--write"]).arg(home.path()).output().unwrap();
    assert!(output.status.success() && output.stdout.is_empty() && link.is_symlink());
    assert_eq!(
        (fs::read_to_string(&real).unwrap().as_str(), real.metadata().unwrap().permissions().mode() & 0o777),
        (AFTER, 0o640)
    );
}

#[test]
fn converted_keys_keep_what_only_a_dialect_had() {
    let (mut site, ca) = (Site::for_nlbs(), Authority::default());
    let (a, reserved) = (site.backend("a"), site.ip(200).to_string());
    site.put(
        "inventory",
        &[
            ca.issue("shop.test").secret("shop", "1234"),
            site.pool("kept", "Public", 200, 200, json!({"autoAssign": false})),
        ],
    );
    let both = json!([{"name": "tcp", "port": PORT}, {"name": "udp", "port": PORT, "protocol": "UDP"}]);
    let udp_probe =
        [("health-check-udp-request", "ping"), ("health-check-udp-expect", "absent"), ("health-check-interval", "1")];
    let missing =
        [("protocol-port", "TLS:8443"), ("cert-id", "absent"), ("security-policy-id", "tls_cipher_policy_1_2_strict")];
    let services = [
        Service::new("suffix", &[]).keys(ALIBABA, &[("protocol-port", "https:8080"), ("cert-id", "1234-cn-hangzhou")]),
        Service::managed("reserved", &[("public-ip", &reserved)]),
        Service::volcengine("probes", &udp_probe).spec("ports", both),
        Service::volcengine("alone", &[]).keys(VOLCENGINE, &missing).ports(&[PORT, 8443]),
    ];
    let (code, after, said) =
        convert(documents(&services.map(|service| service.members(&[a.address]).objects()).concat()));
    assert!(
        code == 0 && !after.contains("service.beta") && after.contains("service.readiness.alibabacloud.com/"),
        "{said}"
    );
    site.write("converted.yaml", &after);
    site.start();
    ca.client().connect(site.address_of("suffix"), "shop.test").unwrap();
    assert_eq!((site.address_of("reserved").ip(), who(site.address_of("alone")).unwrap()), (site.ip(200), "a".into()));
    let states = || [0, 1].map(|index| site.balancer("probes")["listeners"][index]["members"][0]["state"].clone());
    loadline_lab::wait::until_equal(states, ["up", "down"]);
}
