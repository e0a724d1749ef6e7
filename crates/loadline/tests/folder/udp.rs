use std::time::Duration;

use loadline_lab::backend::Backend;
use loadline_lab::client::{UdpClient, counts, tally, who};
use loadline_lab::wait::{until, until_equal, until_err};
use serde_json::json;

use crate::site::{PORT, Service, Site};

#[test]
fn a_flow_stays_with_its_member_and_flows_are_spread() {
    let mut site = Site::empty();
    let (a, b) = (site.backend("a"), site.backend("b"));
    let dns = site.serve(&Service::new("web", &[("scheduler", "round-robin")]).udp().members(&[a.address, b.address]));
    let clients: Vec<_> = (0..10).map(|_| UdpClient::new(dns)).collect();
    let round = || clients.iter().map(|client| client.who().unwrap()).collect::<Vec<_>>();
    let first = round();
    assert_eq!(tally(first.clone()), counts([("a", 5), ("b", 5)]));
    assert_eq!(clients[0].who().unwrap(), first[0]);
    assert_eq!(round(), first);
}

#[test]
fn replies_leave_from_the_address_that_was_contacted() {
    let mut site = Site::empty();
    let (a, b) = (site.backend("a"), site.backend("b"));
    let first = site.serve(&Service::new("first", &[]).udp().members(&[a.address]));
    let second = site.serve(&Service::new("second", &[]).udp().members(&[b.address]));
    assert_eq!([UdpClient::new(first).who().unwrap(), UdpClient::new(second).who().unwrap()], ["a", "b"]);
}

#[test]
fn tcp_and_udp_share_a_port_and_datagrams_of_any_size_pass() {
    let mut site = Site::empty();
    let a = site.backend("a");
    let ports = json!([{"name": "tcp", "port": PORT}, {"name": "udp", "port": PORT, "protocol": "UDP"}]);
    let both = site.serve(&Service::new("web", &[]).spec("ports", ports).members(&[a.address]));
    assert_eq!(who(both).unwrap(), "a");
    for size in [0, 1, 1472, 60_000] {
        let payload: Vec<u8> = (0..size).map(|index| (index % 251) as u8).collect();
        assert_eq!(UdpClient::new(both).exchange(&payload, Duration::from_secs(20)).unwrap(), "a");
    }
}

#[test]
fn a_steady_sender_follows_its_pod_from_one_to_none_to_another() {
    let mut site = Site::empty();
    let (old, new) = (site.backend("old"), site.backend("new"));
    let service = Service::new("web", &[("udp-idle-timeout", "3600")]).udp();
    let client = UdpClient::new(site.serve(&service.clone().members(&[old.address])));
    assert_eq!(client.who().unwrap(), "old");
    site.apply(&service);
    until_equal(|| site.listener("web")["membersTotal"].clone(), 0);
    until_err("silence", || client.try_who());
    site.apply(&service.members(&[new.address]));
    site.await_member(new.address, "up");
    assert_eq!(client.who().unwrap(), "new", "the very next datagram");
}

#[test]
fn a_flow_leaves_a_member_whose_port_has_closed() {
    let mut site = Site::empty();
    let mut backends: Vec<(&str, Backend)> = ["a", "b"].map(|name| (name, site.backend(name))).into();
    let members: Vec<_> = backends.iter().map(|(_, backend)| backend.address).collect();
    let client = UdpClient::new(site.serve(&Service::new("web", &[]).udp().members(&members)));
    let first = client.who().unwrap();
    backends.retain(|(name, _)| *name != first);
    until_equal(|| client.try_who().ok(), Some(backends[0].0.to_owned()));
}

#[test]
fn an_idle_flow_is_forgotten() {
    let mut site = Site::empty();
    let a = site.backend("a");
    let brief = site.serve(&Service::new("web", &[("udp-idle-timeout", "1")]).udp().members(&[a.address]));
    let lasting = site.serve(&Service::new("lasting", &[]).udp().members(&[a.address]));
    for address in [lasting, brief] {
        UdpClient::new(address).who().unwrap();
    }
    until_equal(|| site.listener("web")["open"].clone(), 0);
    assert_eq!(site.listener("lasting")["open"], 1);
}

#[test]
fn a_flood_of_flows_pushes_out_its_own_oldest_and_leaves_room_for_others() {
    let mut site = Site::empty();
    let a = site.backend("a");
    site.apply(&Service::new("flooded", &[]).udp().members(&[a.address]));
    site.apply(&Service::new("quiet", &[]).udp().members(&[a.address]));
    site.apply(&Service::new("web", &[]).members(&[a.address]));
    site.start_with(&mut site.command_with_files(1000));
    let (flooded, quiet) = (site.address_of("flooded"), UdpClient::new(site.address_of("quiet")));
    quiet.who().unwrap();
    (0..2000).for_each(|_| assert_eq!(UdpClient::new(flooded).who().unwrap(), "a"));
    until("a bounded table", || site.listener("flooded")["open"].as_u64().unwrap(), |open| *open <= 130);
    quiet.who().unwrap();
    assert_eq!(site.listener("quiet")["accepted"], 1);
    assert_eq!(who(site.address_of("web")).unwrap(), "a");
}
