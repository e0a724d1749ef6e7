use loadline_dialects::explanations;
use loadline_lab::client::{UdpClient, who, who_from};
use loadline_lab::wait::until_equal;
use serde_json::json;

use crate::site::{PORT, Service, Site, inventory};

#[test]
fn source_ranges_apply_live_to_tcp_and_udp() {
    let mut site = Site::empty();
    let a = site.backend("a");
    let ports = json!([{"name": "tcp", "port": PORT}, {"name": "udp", "port": PORT, "protocol": "UDP"}]);
    let service = Service::new("web", &[]).spec("ports", ports).members(&[a.address]);
    let web = site.serve(&service);
    let flows = [201, 202].map(|last| (site.ip(last), UdpClient::from(site.ip(last), web)));
    let admitted = || flows.each_ref().map(|(source, flow)| (who_from(*source, web).is_ok(), flow.try_who().is_ok()));
    until_equal(admitted, [(true, true); 2]);
    site.apply(&service.clone().spec("loadBalancerSourceRanges", json!([format!("{}/32", site.ip(202))])));
    until_equal(admitted, [(false, false), (true, true)]);
    site.apply(&service);
    until_equal(admitted, [(true, true); 2]);
}

#[test]
fn a_security_group_admits_by_port_and_closes_the_balancer_when_it_goes() {
    let mut site = Site::empty();
    let a = site.backend("a");
    let rules = json!([{"cidr": site.ip(201), "ports": ["8000-8080"]}, {"cidr": site.ip(202), "ports": [9]}, {"cidr": site.ip(203), "protocol": "UDP"}]);
    site.put("office", &[inventory("SecurityGroup", "office", json!({"ids": ["sg-1"], "allow": rules}))]);
    let web = site.serve(&Service::new("web", &[("security-groups", "sg-1")]).members(&[a.address]));
    let admitted = || [201, 202, 203].map(|last| who_from(site.ip(last), web).is_ok());
    assert_eq!(admitted(), [true, false, false]);
    site.remove("office");
    site.await_diagnostic("web", "unknown_security_group");
    assert_eq!(admitted(), [false; 3]);
}

#[test]
fn scope_pool_and_fixed_addresses_choose_the_address() {
    let mut site = Site::empty();
    let a = site.backend("a");
    let reserved = json!({"scope": "Public", "addresses": [site.ip(1)], "autoAssign": false, "ids": ["eip-1"]});
    site.put("reserved", &[inventory("AddressPool", "reserved", reserved)]);
    let fixed = site.ip(42).to_string();
    for (service, last) in [
        (Service::new("plain", &[]), 2),
        (Service::new("inner", &[("scope", "private")]), 100),
        (Service::new("named", &[("pool", "eip-1")]), 1),
        (Service::new("fixed", &[("addresses", &fixed)]), 42),
        (Service::new("field", &[]).spec("loadBalancerIP", json!(site.ip(142))), 142),
    ] {
        let address = site.serve(&service.members(&[a.address]));
        assert_eq!((address.ip(), who(address).unwrap()), (site.ip(last), "a".into()));
    }
}

#[test]
fn a_private_balancer_turns_public_only_when_told_to() {
    let mut site = Site::empty();
    let private = site.serve(&Service::new("web", &[("scope", "private")]));
    site.apply(&Service::new("web", &[]));
    site.await_diagnostic("web", "stays_private");
    assert_eq!(site.address_of("web"), private);
    site.apply(&Service::new("web", &[("scope", "public")]));
    until_equal(|| site.address_of("web").ip(), site.ip(1));
}

#[test]
fn every_clouds_word_for_private_gives_a_private_address() {
    let mut site = Site::empty();
    for (number, key) in explanations().filter(|key| key.dialect == "other-clouds").enumerate() {
        let service = Service::new(&format!("s{number}"), &[(&key.key, key.row.example)]);
        assert_eq!(site.serve(&service).ip(), site.ip(100 + number as u8), "{}", key.key);
    }
}

#[test]
fn native_source_ranges_add_to_the_groups_and_yield_to_the_services_own() {
    let mut site = Site::empty();
    let a = site.backend("a");
    site.put("office", &[inventory("SecurityGroup", "office", json!({"allow": [{"cidr": site.ip(201)}]}))]);
    let ranges = format!("{}, {}", site.ip(202), site.ip(203));
    let service = Service::new("web", &[("security-groups", "office"), ("source-ranges", &ranges)]);
    let web = site.serve(
        &service
            .spec("loadBalancerSourceRanges", json!([site.ip(201), site.ip(202), site.ip(204)]))
            .members(&[a.address]),
    );
    assert_eq!([201, 202, 203, 204].map(|last| who_from(site.ip(last), web).is_ok()), [true, true, false, false]);
}

#[test]
fn another_namespaces_reserved_address_is_not_had_by_naming_the_pool_around_it() {
    let mut site = Site::empty();
    let reserved = json!({"scope": "Public", "addresses": [site.ip(7)], "autoAssign": false, "namespaces": ["other"]});
    site.put("reserved", &[inventory("AddressPool", "reserved", reserved)]);
    site.apply(&Service::new("web", &[("pool", "public"), ("addresses", &site.ip(7).to_string())]));
    site.start();
    site.await_diagnostic("web", "address_outside_pools");
    assert_eq!(site.balancer("web")["addresses"], json!([]));
}
