//! ACME from a folder, against a current pebble and bind9. Each test has its own namespaces. Needs root; `lab/run`
//! starts it.

mod dns;
mod orders;
mod routes;

use std::fs;
use std::net::{IpAddr, SocketAddr};

use loadline_lab::acme::{Ca, OWN_ZONE, ZONE};
use loadline_lab::backend::Backend;
use loadline_lab::cluster::faked_clock;
use loadline_lab::manifest::Service;
use loadline_lab::rig::{Family, Rig};
use loadline_lab::wait::{until, until_ok};
use serde_json::Value;

/// The machine m1 orders, and the CA is on the client host.
struct Site {
    ca: Ca,
    _member: Backend,
    rig: Rig,
}

fn ip(number: u8) -> IpAddr {
    Family::V4.ip(18, 9, number)
}

fn https(number: u8) -> SocketAddr {
    SocketAddr::new(ip(number), 443)
}

fn full(name: &str) -> String {
    format!("{name}.{ZONE}")
}

fn now() -> i64 {
    std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() as i64
}

impl Site {
    fn build(needs_binding: bool) -> Self {
        let rig = Rig::build(false);
        let ca = Ca::start(Family::V4.client(2), &[Family::V4.ip(18, 1, 11)], needs_binding);
        let site = Self { ca, _member: rig.backend("pod1"), rig };
        site.move_clock("+0");
        site
    }

    /// `retry` is the pause after a first failure.
    fn running(retry: u32) -> Self {
        let mut site = Self::build(false);
        site.start(&[&format!("--acme-retry={retry}")]);
        site
    }

    /// Kills the last process first.
    fn start(&mut self, flags: &[&str]) {
        let own = [
            format!("--acme-directory={}", self.ca.directory()),
            format!("--acme-ca={}", self.ca.trust_file().display()),
            format!("--dns-zone={OWN_ZONE}"),
        ];
        let fixed = [
            "--acme-accept-terms",
            "--acme-resolver=198.18.1.2:53",
            "--dns-listen=198.18.1.11:53",
            "--forwarding=proxy",
        ];
        let (clock, file) = (faked_clock(), format!("FAKETIME_TIMESTAMP_FILE={}", self.rig.path("clock").display()));
        let wrapper = ["env", &clock[0], &clock[1], &clock[2], &file];
        self.rig.launch("m1", &wrapper, &[&own.each_ref().map(String::as_str)[..], &fixed, flags].concat());
        until("a ready machine", || self.rig.status("m1", ""), |status| status["ready"] == true);
    }

    fn move_clock(&self, offset: &str) {
        fs::write(self.rig.path("next-clock"), offset).unwrap();
        fs::rename(self.rig.path("next-clock"), self.rig.path("clock")).unwrap();
    }

    /// A Service on ports 80 and 443 of the `number`th address, which orders these names of the lab's zone.
    fn serve(&self, namespace: &str, number: u8, names: &[&str]) {
        let domains = names.iter().map(|name| full(name)).collect::<Vec<_>>().join(",");
        let keys = [("addresses", &*ip(number).to_string()), ("protocol", "http"), ("acme-domains", &domains)];
        let service = Service::new(&format!("web{number}"), &keys).ports(&[80, 443]).members(&[Family::V4.pod(1)]);
        let mut objects = service.objects();
        objects.iter_mut().for_each(|object| object["metadata"]["namespace"] = namespace.into());
        self.rig.put(&service.name, &objects);
    }

    fn point(&self, number: u8, names: &[&str]) {
        names.iter().for_each(|name| self.ca.add_record(&format!("{} A {}", full(name), ip(number))));
    }

    #[track_caller]
    fn await_certificate(&self, number: u8, name: &str) -> Vec<u8> {
        until_ok(&format!("a certificate for {name}"), || {
            self.ca
                .shown(https(number), &full(name))
                .map_err(|error| (error, self.rig.status("m1", "")["orders"].clone()))
        })
    }

    /// What `status` says of the name.
    fn order(&self, name: &str) -> Value {
        let status = self.rig.status("m1", "");
        status["orders"]
            .as_array()
            .into_iter()
            .flatten()
            .find(|order| order["domain"] == full(name))
            .cloned()
            .unwrap_or_default()
    }

    #[track_caller]
    fn await_error(&self, name: &str, text: &str) -> Value {
        until(text, || self.order(name), |order| order["lastError"].as_str().is_some_and(|error| error.contains(text)))
    }

    fn status_text(&self, subject: &str) -> String {
        self.rig.on("m1", &format!("{} status {subject}", self.rig.program))
    }
}
