//! How long users wait for a new Service's first answer, on three nodes with the chart.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use loadline_lab::client::who_within;
use loadline_lab::cluster::{PORT, Tenant, api};
use serde_json::json;

use crate::Args;
use crate::report::Table;
use crate::summary::Summary;

const SERVICES: usize = 60;
const POLL: Duration = Duration::from_millis(5);

pub fn run(args: &Args) {
    let tenant = Tenant::arrive();
    tenant.pods(&[("a", "node1"), ("b", "node2"), ("c", "node3")]);
    let (_proxy, services) = (api::open(), format!("/api/v1/namespaces/{}/services", tenant.namespace));
    let create = |number| {
        let (name, start) = (format!("new{number}"), Instant::now());
        api::call("POST", &services, &tenant.service_object(&name, &[], json!({})));
        let address =
            SocketAddr::new(api::poll(POLL, || api::address_of(&api::get(&format!("{services}/{name}")))), PORT);
        api::poll(POLL, || who_within(address, 10 * POLL).ok());
        start.elapsed().as_secs_f64() * 1000.0
    };
    let Summary { median, most, .. } = Summary::of((0..SERVICES).map(create));
    let table = Table::start(
        "cluster",
        "Milliseconds until a pod answers a client.",
        &["After", "Tries", "Median", "Worst"],
        args,
    );
    table.row(&[json!("A Service is created"), json!(SERVICES), json!(median), json!(most)]);
}
