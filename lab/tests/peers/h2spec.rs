//! h2spec, with its strict cases, against a Gateway's HTTPS listener.

use std::fs;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::Path;
use std::process::Command;

use loadline_lab::client::ask;
use loadline_lab::cluster::conformance_path;
use loadline_lab::gateway::{all_to, gateway, http_route, https_listener, service};
use loadline_lab::manifest::{PORT, documents, inventory};
use loadline_lab::pki::Authority;
use loadline_lab::process::{Process, output};
use loadline_lab::recorder::Recorder;
use loadline_lab::wait::until_ok;
use serde_json::json;

const CASES: usize = 147;
/// The cases that may fail or be skipped, each as `SECTION: DESCRIPTION` with the reason.
const EXCEPTIONS: &[(&str, &str)] = &[];

const IP: IpAddr = IpAddr::V4(Ipv4Addr::new(127, 77, 1, 1));
const LISTENER: SocketAddr = SocketAddr::new(IP, PORT);
/// The member's name is its response's body. h2spec skips some cases if that has fewer than five bytes.
const MEMBER: &str = "the-only-member";

/// The listener has no hostname, since h2spec sends no server name to an address.
fn start_gateway(home: &Path) -> Process {
    let (authority, member) = (Authority::default(), Recorder::start(MEMBER, IP));
    let mut objects = vec![
        inventory("AddressPool", "one", json!({"scope": "Public", "addresses": [IP]})),
        authority.issue("shop.test").secret("shop", ""),
        gateway(&[https_listener("https", PORT, "", "shop")]),
        http_route("shop", "", &[all_to("shop")]),
    ];
    objects.extend(service("shop", &[member.address]));
    fs::create_dir(home.join("manifests")).unwrap();
    fs::write(home.join("manifests/all.yaml"), documents(&objects)).unwrap();
    let mut command =
        Command::new(std::env::var("LOADLINE").expect("LOADLINE names the program to test; lab/run sets it"));
    command.args(["run", "--dir=manifests", "--state=state", "--log-level=warn", &format!("--admin={IP}:9810")]);
    let loadline = Process::start(command.current_dir(home), &home.join("loadline.log"));
    until_ok("the member's answer", || ask(&mut authority.client().connect(LISTENER, "shop.test")?));
    loadline
}

/// Each case of a JUnit report by its name, and whether it passed.
fn outcomes(report: &str) -> Vec<(String, bool)> {
    let outcome = |rest: &str| {
        let case = rest.split_once("</testcase>").unwrap().0;
        let attribute = |name| case.split_once(&format!("{name}=\"")).unwrap().1.split_once('"').unwrap().0;
        let name = format!("{}: {}", attribute("package"), attribute("classname").replace("&#34;", "\""));
        (name, !["<failure", "<error", "<skipped"].iter().any(|tag| case.contains(tag)))
    };
    report.split("<testcase ").skip(1).map(outcome).collect()
}

#[test]
fn an_https_listener_passes_h2spec() {
    let (mut h2spec, home) = (Command::new(conformance_path("h2spec")), tempfile::tempdir().unwrap());
    let (_loadline, report) = (start_gateway(home.path()), home.path().join("report.xml"));
    h2spec.args(["--strict", "--tls", "--insecure", &format!("--host={IP}"), &format!("--port={PORT}")]);
    let said = output(h2spec.arg("--junit-report").arg(&report), "").unwrap_or_else(|said| said);
    let report = fs::read_to_string(report).unwrap_or_else(|_| panic!("h2spec wrote no report:\n{said}"));

    let outcomes = outcomes(&report);
    assert_eq!(outcomes.len(), CASES, "h2spec ran another number of cases:\n{said}");
    let is_excepted = |name: &str| EXCEPTIONS.iter().any(|(excepted, _)| *excepted == name);
    let failed: Vec<&str> = outcomes.iter().filter(|(_, passed)| !passed).map(|(name, _)| name.as_str()).collect();
    let unexcused: Vec<_> = failed.iter().filter(|name| !is_excepted(name)).collect();
    assert!(unexcused.is_empty(), "{said}\nthese cases failed or were skipped: {unexcused:#?}");
    let unneeded: Vec<_> = EXCEPTIONS.iter().filter(|(name, _)| !failed.contains(name)).collect();
    assert!(unneeded.is_empty(), "these exceptions name no case that fails: {unneeded:#?}");
    println!("h2spec: {} of {CASES} cases passed", CASES - failed.len());
}
