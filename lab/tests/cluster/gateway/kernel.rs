//! A Gateway's TCP and UDP listeners on the kernel path, with real pods, before and after a failover.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use loadline_lab::client::{UdpClient, connect, request, spread, tally, who_within};
use loadline_lab::cluster::{NODES, Tenant, await_machines, holder, pull_cable, responders, status};
use loadline_lab::gateway::{EDGE, gateway, http_route, listener, on_listener, route, weighted};
use loadline_lab::manifest::PORT;
use loadline_lab::wait::{until, until_ok};
use serde_json::{Value, json};

use super::{CLIENT, arrive, await_address, install_crds};
use crate::failover::await_neighbour_entry;

const L4_PORT: u16 = 9000;
const HTTP_PORT: u16 = 80;
const WEIGHTS: [(&str, u32); 2] = [("blue", 3), ("green", 1)];
const FLOWS: usize = 400;
const BRIEFLY: Duration = Duration::from_millis(300);

/// Gives each Service of [`WEIGHTS`] one pod, on a node other than `spared`.
fn add_services(tenant: &Tenant, spared: &str) {
    let nodes = NODES.into_iter().filter(|node| *node != spared);
    let pods: Vec<_> = WEIGHTS.into_iter().map(|(colour, _)| colour).zip(nodes).collect();
    tenant.pods(&pods);
    let port = |protocol: &str| json!({"name": protocol.to_lowercase(), "protocol": protocol, "port": PORT});
    for (colour, _) in pods {
        tenant.kubectl(&format!("label pod {colour} colour={colour}"));
        let spec = json!({"type": "ClusterIP", "selector": {"colour": colour}, "ports": [port("TCP"), port("UDP")]});
        tenant.apply(tenant.service_object(colour, &[], spec));
    }
}

fn balancer(tenant: &Tenant, node: &str) -> Value {
    status(node, &format!("{}/{EDGE}", tenant.namespace))["balancers"][0].clone()
}

fn await_direct_members(tenant: &Tenant, node: &str) {
    let is_direct = |member: &Value| member["way"] == "direct" && member["state"] == "up";
    let is_in_the_kernel = |listener: &&Value| {
        let members = listener["members"].as_array().unwrap();
        listener["path"] == "kernel" && members.len() == WEIGHTS.len() && members.iter().all(is_direct)
    };
    until(
        &format!("two listeners in {node}'s kernel, each with two direct members"),
        || balancer(tenant, node)["listeners"].as_array().cloned().unwrap_or_default(),
        |listeners| listeners.iter().filter(is_in_the_kernel).count() == 2,
    );
}

#[track_caller]
fn assert_weights_and_client_address(ip: IpAddr) {
    let address = SocketAddr::new(ip, L4_PORT);
    until_ok("an answer by TCP", || who_within(address, BRIEFLY));
    until_ok("an answer by UDP", || UdpClient::new(address).try_who());
    let by_udp = tally((0..FLOWS).map(|_| UdpClient::new(address).who().unwrap()));
    for (protocol, shares) in [("TCP", spread(address, FLOWS)), ("UDP", by_udp)] {
        // Blue is due 300, with a standard deviation of 9.
        let blue: usize = shares.iter().filter(|(pod, _)| pod.starts_with("blue@")).map(|(_, flows)| flows).sum();
        assert!((255..=345).contains(&blue), "{protocol} must be shared 3 to 1, but was {shares:?}");
    }
    for _ in 0..30 {
        let answer = request(&mut connect(address).unwrap(), "/").unwrap().1;
        assert!(answer.ends_with(&format!(" {CLIENT}")), "by TCP a pod must see {CLIENT}, but said {answer}");
        assert_eq!(UdpClient::new(address).seen_as().unwrap(), CLIENT.to_string(), "what a pod sees by UDP");
    }
}

#[test]
fn tcp_and_udp_routes_take_the_kernel_path_with_weights_and_the_clients_address_and_the_gateway_fails_over() {
    let tenant = arrive();
    let _crds = install_crds();
    tenant.apply(gateway(&[
        listener("tcp", "TCP", L4_PORT, ""),
        listener("udp", "UDP", L4_PORT, ""),
        listener("http", "HTTP", HTTP_PORT, ""),
    ]));
    tenant.apply(on_listener("tcp", route("TCPRoute", "tcp", "", &[weighted(&WEIGHTS)])));
    tenant.apply(on_listener("udp", route("UDPRoute", "udp", "", &[weighted(&WEIGHTS)])));
    tenant.apply(on_listener("http", http_route("http", "", &[weighted(&WEIGHTS)])));
    let ip = await_address(&tenant);
    let first = holder(ip);
    add_services(&tenant, first);
    NODES.into_iter().for_each(|node| await_direct_members(&tenant, node));
    assert_weights_and_client_address(ip);

    let cable = pull_cable(first);
    let second = until("another holder", || responders(ip), |nodes| nodes.len() == 1 && nodes[0] != first)[0];
    await_neighbour_entry((ip, L4_PORT).into(), second);
    until_ok("an answer by HTTP", || who_within((ip, HTTP_PORT).into(), BRIEFLY));
    assert_weights_and_client_address(ip);

    drop(cable);
    let names_the_new_holder = |balancer: &Value| balancer["addressDetails"][0]["holder"] == second;
    until(&format!("{first}'s return"), || balancer(&tenant, first), names_the_new_holder);
    await_machines();
    assert_eq!((await_address(&tenant), responders(ip)), (ip, vec![second]));
}
