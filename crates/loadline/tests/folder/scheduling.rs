use loadline_lab::client::{ask, connect, counts, spread, tally, who, who_from};
use loadline_lab::wait::{until_equal, until_err};
use serde_json::json;

use crate::site::{Service, Site};

#[test]
fn round_robin_follows_the_weights_of_slices() {
    let mut site = Site::empty();
    let (a, b, c) = (site.backend("a"), site.backend("b"), site.backend("c"));
    let service = Service::new("web", &[("scheduler", "round-robin")]);
    let web = site.serve(&service.member(a.address, 3, json!({})).member(b.address, 1, json!({})).member(
        c.address,
        0,
        json!({}),
    ));
    assert_eq!(spread(web, 40), counts([("a", 30), ("b", 10)]));
}

#[test]
fn least_connections_sends_new_clients_to_the_emptier_member() {
    let mut site = Site::empty();
    let (a, b) = (site.backend("a"), site.backend("b"));
    let service = Service::new("web", &[("scheduler", "least-connections")]);
    let web = site.serve(&service.clone().members(&[a.address]));
    let mut held: Vec<_> = (0..6).map(|_| connect(web).unwrap()).collect();
    assert!(held.iter_mut().all(|stream| ask(stream).unwrap() == "a"));
    site.apply(&service.members(&[a.address, b.address]));
    site.await_member(b.address, "up");
    let mut next = || {
        held.push(connect(web).unwrap());
        ask(held.last_mut().unwrap()).unwrap()
    };
    assert_eq!(tally((0..6).map(|_| next())), counts([("b", 6)]));
    assert_eq!(tally((0..4).map(|_| next())), counts([("a", 2), ("b", 2)]));
}

#[test]
fn the_default_hash_spreads_one_clients_connections_and_the_source_hash_does_not() {
    let mut site = Site::empty();
    let (a, b) = (site.backend("a"), site.backend("b"));
    let members = [a.address, b.address];
    let by_flow = site.serve(&Service::new("flow", &[]).members(&members));
    let by_source = site.serve(&Service::new("source", &[("scheduler", "source-hash")]).members(&members));
    assert_eq!(spread(by_flow, 60).len(), 2);
    assert_eq!(spread(by_source, 60).len(), 1);
    assert_eq!(tally((1..60).map(|last| who_from(site.ip(last), by_source).unwrap())).len(), 2);
}

#[test]
fn affinity_keeps_clients_from_a_new_member_and_can_be_switched_off() {
    let mut site = Site::empty();
    let (a, b) = (site.backend("a"), site.backend("b"));
    let plain = Service::new("web", &[("scheduler", "round-robin")]);
    let sticky = plain.clone().spec("sessionAffinity", json!("ClientIP"));
    let web = site.serve(&sticky.clone().members(&[a.address]));
    let clients = |site: &Site| tally((1..=30).map(|last| who_from(site.ip(last), web).unwrap()));
    assert_eq!(clients(&site), counts([("a", 30)]));
    site.apply(&sticky.members(&[a.address, b.address]));
    site.await_member(b.address, "up");
    assert_eq!(clients(&site), counts([("a", 30)]));
    site.apply(&plain.members(&[a.address, b.address]));
    until_equal(|| clients(&site), counts([("a", 15), ("b", 15)]));
}

#[test]
fn terminating_members_serve_only_when_none_is_ready_and_others_never() {
    let mut site = Site::empty();
    let (ready, leaving, gone) = (site.backend("ready"), site.backend("leaving"), site.backend("gone"));
    let service = Service::new("web", &[])
        .member(leaving.address, 1, json!({"ready": false, "serving": true, "terminating": true}))
        .member(gone.address, 1, json!({"ready": false, "serving": false, "terminating": true}));
    let web = site.serve(&service.clone().member(ready.address, 1, json!({"ready": true})));
    assert_eq!(spread(web, 20), counts([("ready", 20)]));
    site.apply(&service);
    until_equal(|| spread(web, 20), counts([("leaving", 20)]));
    drop(leaving);
    until_err("a refusal", || who(web));
}

#[test]
fn node_ports_are_members_and_a_node_with_no_address_is_skipped_and_named() {
    let mut site = Site::empty();
    let (pod, node) = (site.backend("pod"), site.backend("node"));
    let service = Service::new("web", &[("members", "node-ports")])
        .spec("ports", json!([{"name": "main", "port": 8080, "nodePort": node.address.port()}]))
        .members(&[pod.address]);
    let web = site.serve(&service);
    assert_eq!(who(web).unwrap(), "pod", "with no Node, members are the endpoints");

    let object = |name, addresses| json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}, "status": {"addresses": addresses}});
    site.put(
        "nodes",
        &[object("good", json!([{"type": "InternalIP", "address": node.address.ip()}])), object("stale", json!([]))],
    );
    assert!(site.await_diagnostic("web", "member_skipped")["message"].as_str().unwrap().contains("node stale"));
    assert_eq!(spread(web, 10), counts([("node", 10)]));
}

#[test]
fn ports_pair_with_endpoints_by_name_whatever_their_order() {
    let mut site = Site::empty();
    let (plain, secure) = (site.backend("http"), site.backend("https"));
    let service = Service::new("web", &[])
        .spec("ports", json!([{"name": "https", "port": 8443}, {"name": "http", "port": 8080}]));
    let mut objects = service.members(&[plain.address]).objects();
    objects[1]["ports"] =
        json!([{"name": "http", "port": plain.address.port()}, {"name": "https", "port": secure.address.port()}]);
    site.put("web", &objects);
    site.start();
    let ip = site.address_of("web").ip();
    assert_eq!([who((ip, 8080).into()).unwrap(), who((ip, 8443).into()).unwrap()], ["http", "https"]);
}

#[test]
fn a_member_that_is_a_listener_of_loadlines_is_left_out() {
    let mut site = Site::empty();
    let itself = (site.ip(1), 8080).into();
    let web = site.serve(&Service::new("web", &[]).members(&[itself]));
    assert_eq!(web, itself);
    site.await_diagnostic("web", "member_skipped");
    assert!(who(web).is_err());
    assert_eq!(site.listener("web")["accepted"], 1);
}
