//! What any machine says of the whole fleet.

use std::io::{Read, Write};

use loadline_lab::browser::Browser;
use loadline_lab::client::{connect, spread, who};
use loadline_lab::rig::{Family, MACHINES, Rig};
use loadline_lab::wait::{until, until_equal};
use rustix::process::Signal;
use serde_json::{Value, json};

/// Each machine's count of what it has served, or else its problem.
fn shares(rig: &Rig, machine: &str, service: &str) -> Value {
    let share =
        |machine: &Value| machine.get("traffic").map_or(&machine["problem"], |traffic| &traffic["served"]).clone();
    rig.status(machine, service)["machines"].as_array().unwrap().iter().map(share).collect()
}

#[test]
fn every_machine_gives_the_true_total_and_names_one_that_does_not_answer() {
    let rig = Rig::of_three();
    let _pod = rig.backend("pod1");
    let service = |name, number| Rig::service(name, Family::V4, number).members(&[Family::V4.pod(1)]);
    let plain = rig.serve(&service("plain", 1), &["direct"]);
    let web = rig.serve(&service("web", 2).ports(&[8080]).key("protocol", "http"), &["proxy"]);
    spread(plain, 5);
    spread(web, 7);
    rig.move_addresses(2);
    spread(web, 4);
    for machine in MACHINES {
        until_equal(|| shares(&rig, machine, ""), json!([12, 4, 0]));
        until_equal(|| shares(&rig, machine, "default/web"), json!([7, 4, 0]));
        let web = rig.balancer(machine, "web");
        let listener = &web["listeners"][0];
        let totals =
            [&web["traffic"]["served"], &listener["fleet"]["responses"][1], &listener["members"][0]["fleet"]["opened"]];
        assert_eq!(totals, [11; 3], "{web:#}");
    }
    assert_eq!(rig.balancer("m3", "web")["listeners"][0]["accepted"], 0, "the released fields stay the machine's own");
    assert!(rig.on("m3", "$LOADLINE status web").contains("Traffic: 11 served, 0 errors"));
    let mut browser = rig.within("m3", Browser::start);
    browser.open("http://127.0.0.1:9810/balancers/default/web");
    browser.await_text("[data-scope=totals]", "Served 11 Errors 0");
    browser.await_text("[data-scope=history]", "Served in the last 15 minutes 11 ");
    browser.await_text("[data-scope=machines] [data-scope=m2]", "m2 answers 1 0 4 0");

    let mut stranger = connect(([198, 18, 1, 11], 9811).into()).unwrap();
    let question = br#"{"figures":"everything"}"#;
    stranger.write_all(&[&[0; 16][..], &(question.len() as u64).to_be_bytes(), &[0; 32], question].concat()).unwrap();
    assert_eq!(stranger.read_to_end(&mut Vec::new()).unwrap(), 16, "only a random number");

    rig.on("m1", "nft 'add table inet fault; add chain inet fault input { type filter hook input priority 0; }; add rule inet fault input tcp dport 9811 drop'");
    rig.processes["m2"].signal(Signal::STOP);
    let closed =
        "cannot connect to TCP 198.18.1.11:9811: timed out; open that port between the machines, or upgrade it";
    until_equal(
        || shares(&rig, "m3", ""),
        json!([closed, "it sends no heartbeats, or none with this machine's secret", 0]),
    );
    browser.await_text("main", "The totals lack the machine m2: it sends no heartbeats");
    let list = rig.on("m3", "$LOADLINE status");
    assert!(list.contains("The totals lack the machine m1") && list.contains("m2       ?"), "{list}");
}

#[test]
fn the_verdict_is_the_holders_and_a_machine_that_disagrees_is_named() {
    let rig = Rig::of_three();
    let _pod = rig.backend("pod3");
    let pool = json!({"scope": "Public", "addresses": ["198.18.1.200"], "autoAssign": false});
    rig.put("near", &[loadline_lab::manifest::inventory("AddressPool", "near", pool)]);
    let service =
        Rig::service("web", Family::V4, 1).key("addresses", "198.18.1.200").key("protocol", "http").ports(&[8080]);
    let service = service.key("probe-interval", "1").key("probe-timeout", "1").key("probe-unhealthy-threshold", "1");
    rig.apply(&service.members(&[Family::V4.pod(3)]));
    let holder = || rig.balancer("m3", "web")["addressDetails"][0]["holder"].clone();
    until("an answer", || who(([198, 18, 1, 200], 8080).into()).ok(), Option::is_some);
    let (holder, other) = if until("a holder", holder, Value::is_string) == "m1" { ("m1", "m2") } else { ("m2", "m1") };
    let cut = |machine, verb| rig.on(machine, &format!("ip route {verb} prohibit 198.19.3.2"));
    let states = || MACHINES.map(|machine| rig.balancer(machine, "web")["health"]["state"].take());
    let disagreement = || rig.balancer("m3", "web")["listeners"][0]["members"][0]["disagreements"].clone();

    cut(other, "add");
    until("a disagreement", disagreement, |found| found[0]["machine"] == other && found[0]["state"] == "down");
    assert_eq!(states(), ["serving"; 3]);
    assert!(rig.on("m3", "$LOADLINE status web").contains(&format!("{other} finds it down")));
    assert!(!rig.admin(other, "/metrics").unwrap().contains("balancer_health{"));
    cut(other, "del");
    cut(holder, "add");
    until_equal(states, ["failing"; 3]);
    assert_eq!(rig.balancer("m3", "web")["health"]["machine"], holder);
    let has_logged = |machine| rig.processes[machine].log().contains(r#"reason="Failing""#);
    until_equal(|| [has_logged(holder), has_logged(other)], [true, false]);
}
