//! The commands that need no running instance, and the demo.

use std::io::Write;
use std::process::Stdio;

use loadline_lab::client::{connect, request, tally};
use loadline_lab::pki::TlsClient;
use loadline_lab::process::{Process, output};
use loadline_lab::wait::until;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::site::{Service, Site, documents, loadline};

const WEB: &str = "apiVersion: v1\nkind: Service\nmetadata:\n  name: web\n  namespace: demo\n  annotations:\n    \
                   loadline.io/idle-timeout: \"60\"\nspec:\n  type: LoadBalancer\n  ports: [{port: 80}]\n";

/// The exit code and the output, for a manifest on standard input.
pub fn check_text(flags: &[&str], input: impl AsRef<[u8]>) -> (i32, String) {
    let mut child =
        loadline().args(["check", "-"]).args(flags).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_ref()).unwrap();
    let output = child.wait_with_output().unwrap();
    (output.status.code().unwrap(), String::from_utf8(output.stdout).unwrap())
}

pub fn check(flags: &[&str], input: impl AsRef<[u8]>) -> (i32, Value) {
    let (code, text) = check_text(&[flags, &["--output", "json"]].concat(), input);
    (code, serde_json::from_str(&text).unwrap())
}

#[test]
fn check_gives_verdicts_in_input_order_with_the_place_of_each_diagnostic() {
    let renamed = |name| WEB.replace("name: web", name);
    let input = [
        renamed("name: z").replace("\"60\"", "\"0\""),
        renamed("name: m").replace("idle-", "idel-"),
        renamed("name: a"),
    ]
    .join("---\n");
    let (code, report) = check(&[], &input);
    let verdicts: Vec<_> =
        report["objects"].as_array().unwrap().iter().map(|object| json!([object["name"], object["verdict"]])).collect();
    assert_eq!((code, json!(verdicts)), (1, json!([["z", "reject"], ["m", "warn"], ["a", "accept"]])));
    let expected = json!({
        "kind": "Service", "namespace": "demo", "name": "z", "dialect": "native", "verdict": "reject",
        "diagnostics": [{
            "severity": "error", "code": "out_of_range", "key": "loadline.io/idle-timeout",
            "message": "loadline.io/idle-timeout is \"0\", but must be 1 to 86400 seconds",
            "file": "<stdin>", "line": 7, "column": 31,
        }],
    });
    assert_eq!(report["objects"][0], expected);
    assert!(
        check_text(&[], &input)
            .1
            .contains("7 |     loadline.io/idle-timeout: \"0\"\n  |                               ^^^")
    );
}

#[test]
fn check_exits_by_the_worst_that_it_finds() {
    let misspelt = WEB.replace("idle-", "idel-");
    let unknown_ids = documents(&Service::new("web", &[("pool", "p"), ("security-groups", "g")]).objects());
    assert_eq!([check(&[], WEB).0, check(&[], &misspelt).0, check(&["--strict"], &misspelt).0], [0, 0, 1]);
    assert_eq!([check(&[], &unknown_ids).0, check(&["--assume-ids"], &unknown_ids).0], [1, 0]);
    assert_eq!([check(&[], "a: [").0, check(&[], "replicas: 3").0, check(&[], b"\xff\xff").0], [2; 3]);
    assert!(output(loadline().args(["check", "absent.yaml"]), "").unwrap_err().contains("exit status: 2"));
}

#[test]
fn check_names_a_bad_inventory_object() {
    let pool = "apiVersion: loadline.io/v1alpha1\nkind: AddressPool\nmetadata: {name: p}\nspec:\n  scope: Public\n  addresses:\n    - 192.0.2.9/24\n";
    let (code, report) = check(&[], pool);
    assert_eq!(
        (code, &report["problems"][0]["line"], &report["problems"][0]["key"]),
        (1, &json!(7), &json!("spec.addresses[0]"))
    );
}

#[test]
fn a_manifest_means_the_same_however_it_is_saved() {
    let clean = check(&[], WEB);
    let object = Service::new("web", &[("idle-timeout", "60")])
        .objects()
        .remove(0)
        .to_string()
        .replace("\"name\":\"web\"", "\"name\":\"web\",\"namespace\":\"demo\"");
    let deployment = "apiVersion: apps/v1\nkind: Deployment\nmetadata: {name: web}\n";
    let variants: [Vec<u8>; 7] = [
        format!("\u{feff}{WEB}").into(),
        WEB.replace('\n', "\r\n").into(),
        format!("\u{feff}{WEB}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        format!("---\n# Source: chart\n---\n{deployment}---\n{WEB}---\n").into(),
        WEB.replace("name: web", "name: &name web\n  labels: {app: *name}").into(),
        object.clone().into(),
        format!("{{\"apiVersion\": \"v1\", \"kind\": \"List\", \"items\": [{object}]}}").into(),
    ];
    for variant in variants {
        assert_eq!(check(&[], &variant), clean, "{}", String::from_utf8_lossy(&variant));
    }
}

#[test]
fn another_controllers_class_is_left_alone() {
    let (code, report) = check(&[], WEB.replace("spec:", "spec:\n  loadBalancerClass: example.com/lb"));
    assert_eq!(
        (code, &report["objects"][0]["dialect"], &report["objects"][0]["verdict"]),
        (0, &Value::Null, &json!("accept"))
    );
}

#[test]
fn explain_describes_a_key_or_suggests_the_nearest() {
    let page = output(loadline().args(["explain", "loadline.io/connect-timeout"]), "").unwrap();
    assert!(page.contains("1 to 75 seconds") && page.contains("Default:   5"), "{page}");
    let said = output(loadline().args(["explain", "loadline.io/schedular"]), "").unwrap_err();
    assert!(said.contains("exit status: 1") && said.contains("the nearest is loadline.io/scheduler"), "{said}");
}

#[test]
fn the_demo_serves_a_canary_https_and_a_gateway_and_follows_edits() {
    let site = Site::empty();
    let [port, https_port] = [(); 2]
        .map(|()| std::net::TcpListener::bind("127.80.0.1:0").unwrap())
        .map(|free| free.local_addr().unwrap().port());
    let mut command = loadline();
    command.env("TMPDIR", site.home.path()).args([
        "demo",
        "--port",
        &port.to_string(),
        "--admin",
        &site.admin().to_string(),
    ]);
    command.args(["--https-port", &https_port.to_string()]);
    let mut demo = Process::start(&mut command, &site.home.path().join("log"));
    let greeting = until("the greeting", || demo.log(), |log| log.contains("Ctrl-C"));
    let after = |label: &str| greeting.split_once(label).unwrap().1.lines().next().unwrap().trim().to_owned();
    let address = after("curl http://").trim_end_matches('/').parse().unwrap();
    let answers = || {
        tally((0..8).map(|_| request(&mut connect(address).unwrap(), "/").unwrap().1)).into_iter().collect::<Vec<_>>()
    };
    assert_eq!(answers(), [("Hello from blue\n".into(), 6), ("Hello from green\n".into(), 2)]);
    let trusted = std::fs::read_to_string(after("--cacert").split(' ').next().unwrap()).unwrap();
    let mut secure = TlsClient::trusting(&trusted).connect(([127, 80, 0, 1], https_port).into(), "web.test").unwrap();
    assert!(request(&mut secure, "/").unwrap().1.starts_with("Hello from"));

    let gateway = after("By path").trim_start_matches("curl http://").trim_end_matches("/green").parse().unwrap();
    let by_path = |path| request(&mut connect(gateway).unwrap(), path).unwrap().1;
    assert_eq!(["/green", "/"].map(by_path), ["Hello from green\n", "Hello from blue\n"]);
    let trace = output(loadline().arg("trace").args(after(" trace ").split(' ')), "").unwrap();
    assert!(trace.contains("HTTPRoute demo/colours, rule green"), "{trace}");

    let file = after("Edit it");
    std::fs::write(&file, std::fs::read_to_string(&file).unwrap().replace("\"weight\": 3", "\"weight\": 0")).unwrap();
    until("only green", answers, |answers| answers.len() == 1 && answers[0].0.contains("green"));
    demo.signal(Signal::INT);
    assert!(until("its exit", || demo.exit_status(), Option::is_some).unwrap().success());
    assert!(!std::path::Path::new(&file).exists());
}

#[test]
fn check_catches_slips_that_would_leave_a_manifest_without_effect() {
    let example = include_str!("../../../../examples/folder.yaml");
    let shadowed = r#"protocol: http
    loadline.io/rules: '[{"port": 8080, "match": "path", "value": "/"}, {"port": 8080, "match": "path", "value": "/x"}]'"#;
    for (from, to, code) in [
        ("kind: Service", "kind: Servce", "invalid_object"),
        ("loadline.io/scheduler", "loadine.io/scheduler", "unknown_key"),
        ("name: http, port: 3000", "name: web, port: 3000", "unpaired_port"),
        ("scheduler: least-connections", shadowed, "inactive_rule"),
    ] {
        let (exit, text) = check_text(&["--strict"], example.replace(from, to));
        assert!(exit > 0 && text.contains(code), "{to}: {text}");
    }
}

/// Each key of the dialect gets its bad value on a copy of `base`, and must be named in a diagnostic of this severity.
#[track_caller]
pub fn assert_bad_values(dialect: &str, base: &Service, cases: &[(&str, &str, &str)]) {
    let keys: Vec<_> = loadline_dialects::explanations().filter(|key| key.dialect == dialect).collect();
    let untried: Vec<_> =
        keys.iter().filter(|key| cases.iter().all(|(name, ..)| *name != key.row.name)).map(|key| &key.key).collect();
    assert!(!keys.is_empty() && untried.is_empty(), "{untried:?}");
    for (name, bad, severity) in cases {
        let key = &keys.iter().find(|key| key.row.name == *name).unwrap().key;
        let (_, report) = check(&["--assume-ids"], documents(&base.clone().key(key, bad).objects()));
        let names_it = |found: &Value| {
            found["key"] == **key
                && found["severity"] == *severity
                && found["code"] != "unused_key"
                && found["code"] != "no_node_groups"
        };
        assert!(
            report["objects"][0]["diagnostics"].as_array().unwrap().iter().any(names_it),
            "{name}: {bad}: {report:#}"
        );
    }
}

/// The code and the message of each diagnostic of the last Service.
pub fn findings(flags: &[&str], objects: &[Value]) -> Vec<(String, String)> {
    let (_, report) = check(flags, documents(objects));
    let diagnostics = report["objects"].as_array().unwrap().last().unwrap()["diagnostics"].as_array().cloned().unwrap();
    let text = |found: &Value, field: &str| found[field].as_str().unwrap().to_owned();
    diagnostics.iter().map(|found| (text(found, "code"), text(found, "message"))).collect()
}

pub fn codes(flags: &[&str], objects: &[Value]) -> Vec<String> {
    findings(flags, objects).into_iter().map(|(code, _)| code).collect()
}
