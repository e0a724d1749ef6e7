//! Five machines that share their probes. Each has a folder of its own, with the same members.

use std::net::SocketAddr;
use std::thread::sleep;
use std::time::Duration;

use loadline_lab::backend::Backend;
use loadline_lab::client::who;
use loadline_lab::manifest::Service;
use loadline_lab::wait::{until, until_equal};

use crate::site::Site;

const MACHINES: usize = 5;

/// The member is a pod of the first machine. An address that is not announced has no one holder.
fn start(member: &Backend, interval: &str) -> Vec<Site> {
    let mut sites: Vec<Site> = (0..MACHINES).map(|_| Site::empty()).collect();
    let peers = sites.iter().enumerate().map(|(number, site)| format!("m{number}={}", site.ip(253)));
    let peers = peers.collect::<Vec<_>>().join(",");
    for (number, site) in sites.iter_mut().enumerate() {
        let keys =
            [("probe", "http"), ("probe-path", "/healthz"), ("probe-interval", interval), ("probe-timeout", "1")];
        let mut service = Service::new("web", &keys).members(&[member.address]);
        service.nodes.insert(member.address.ip(), "m0".into());
        site.put("pools", &[site.pool("public", "Public", 1, 99, serde_json::json!({"announce": "None"}))]);
        site.apply(&service);
        let (key, mut command) = (site.home.path().join("key"), site.command_with_workers(1));
        std::fs::write(&key, "sixteen secret bytes").unwrap();
        command.args([
            format!("--node=m{number}"),
            format!("--peer={peers}"),
            format!("--peer-address={}", site.ip(253)),
        ]);
        // Other tests keep the cores busy.
        site.start_with(command.arg("--dead-after=3000").arg("--peer-key-file").arg(&key));
    }
    sites
}

/// Each machine's state of the member, and whether it leaves the probes to others.
fn views(sites: &[Site], member: SocketAddr) -> Vec<(String, bool)> {
    let view = |site: &Site| {
        let member = site.member("web", member);
        let state = member["state"].as_str().unwrap_or_default().into();
        (state, member["lastProbe"].to_string().contains("have found since"))
    };
    sites.iter().map(view).collect()
}

/// Returns the machines that leave the probes to the two others.
#[track_caller]
fn await_agreement(sites: &[Site], member: SocketAddr, state: &str) -> Vec<usize> {
    let agree = |views: &Vec<(String, bool)>| {
        views.iter().all(|view| view.0 == state) && views.iter().filter(|view| !view.1).count() == 2
    };
    let views = until(state, || views(sites, member), agree);
    assert!(!views[0].1, "a member's own machine must probe it");
    (0..sites.len()).filter(|number| views[*number].1).collect()
}

#[test]
fn two_machines_probe_a_member_and_all_follow_its_health_until_its_own_machine_dies() {
    let home = Site::empty();
    let member = home.backend("a");
    let mut sites = start(&member, "1");
    await_agreement(&sites, member.address, "up");
    let (before, began) = (member.probes().len(), std::time::Instant::now());
    sleep(Duration::from_secs(4));
    let probes = member.probes().len() - before;
    assert!((1..=2 * (began.elapsed().as_secs() as usize + 1)).contains(&probes), "{probes} probes");

    member.set_healthy(false);
    await_agreement(&sites, member.address, "down");
    member.set_healthy(true);
    await_agreement(&sites, member.address, "up");

    sites.remove(0).kill();
    until_equal(|| views(&sites, member.address), vec![("up".to_owned(), false); MACHINES - 1]);
}

#[test]
fn a_machine_whose_client_cannot_reach_a_member_probes_it_at_once() {
    let home = Site::empty();
    let member = home.backend("a");
    let (sites, address) = (start(&member, "300"), member.address);
    let follower = &sites[await_agreement(&sites, address, "up")[0]];
    // The two that probe won't notice for minutes, just as if only the follower's way were broken.
    drop(member);
    assert!(who(follower.address_of("web")).is_err());
    until("a failed probe", || follower.member("web", address), |member| member["lastProbe"]["passed"] == false);
}
