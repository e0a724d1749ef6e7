//! The servers and locations that ingress-nginx 1.15.1 makes of some Ingresses.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use loadline_lab::ingress::{EXACT, NGINX_PREFIX};
use serde_json::Value;

/// The name of the server for all other hosts.
pub const ANY_HOST: &str = "_";

#[derive(Clone)]
pub struct Location<'a> {
    pub path: String,
    /// Any other location is of the type Prefix, since ingress-nginx reads ImplementationSpecific as that.
    pub is_exact: bool,
    /// `None` means the controller's default backend, which answers 404.
    pub service: Option<&'a str>,
    /// The Ingress whose annotations apply.
    ingress: &'a Value,
}

impl<'a> Location<'a> {
    /// A server has this location until a rule takes its place. It has the annotations of the host's oldest Ingress.
    fn root(ingress: &'a Value) -> Self {
        let service = ingress["spec"]["defaultBackend"]["service"]["name"].as_str();
        Self { path: "/".into(), is_exact: false, service, ingress }
    }

    pub fn annotation(&self, key: &str) -> Option<&'a str> {
        self.ingress["metadata"]["annotations"][format!("{NGINX_PREFIX}{key}")].as_str()
    }

    pub fn is_on(&self, key: &str) -> bool {
        self.annotation(key) == Some("true")
    }

    pub fn rewrite_target(&self) -> Option<&'a str> {
        self.annotation("rewrite-target").filter(|target| *target != self.path)
    }

    pub fn asks_for_patterns(&self) -> bool {
        self.rewrite_target().is_some() || self.is_on("use-regex")
    }

    fn is_same_as(&self, other: &Self) -> bool {
        (&self.path, self.is_exact) == (&other.path, other.is_exact)
    }
}

pub struct Server<'a> {
    /// These are in the order of the configuration, in which nginx tries patterns.
    pub locations: Vec<Location<'a>>,
    pub has_tls: bool,
    has_root_rule: bool,
}

impl<'a> Server<'a> {
    fn new(oldest: &'a Value) -> Self {
        Self { locations: vec![Location::root(oldest)], has_tls: false, has_root_rule: false }
    }

    /// The older of two rules with the same path and type wins.
    fn add(&mut self, location: Location<'a>) {
        match self.locations.iter().position(|other| other.is_same_as(&location)) {
            Some(0) if !self.has_root_rule => (self.locations[0], self.has_root_rule) = (location, true),
            Some(_) => {}
            None => self.locations.push(location),
        }
    }

    /// Sorts the locations, and only then gives each plain prefix its slash and its exact twin.
    fn finish(&mut self) {
        self.locations.sort_by_key(|location| Reverse((location.path.len(), location.path.clone())));
        let sorted = std::mem::take(&mut self.locations);
        for location in &sorted {
            if location.path == "/" || location.is_exact || location.asks_for_patterns() {
                self.locations.push(location.clone());
                continue;
            }
            let path = format!("{}/", location.path.strip_suffix('/').unwrap_or(&location.path));
            self.locations.push(Location { path, ..location.clone() });
            let twin = Location { is_exact: true, ..location.clone() };
            self.locations.extend(Some(twin).filter(|twin| !sorted.iter().any(|other| other.is_same_as(twin))));
        }
    }
}

/// `ingresses` has the oldest first.
pub fn servers(ingresses: &[Value]) -> BTreeMap<&str, Server<'_>> {
    let mut servers = BTreeMap::from([(ANY_HOST, Server::new(&Value::Null))]);
    for ingress in ingresses {
        for rule in ingress["spec"]["rules"].as_array().unwrap() {
            let host = rule["host"].as_str().unwrap_or(ANY_HOST);
            let server = servers.entry(host).or_insert_with(|| Server::new(ingress));
            server.has_tls |= ingress["spec"]["tls"].is_array();
            for path in rule["http"]["paths"].as_array().unwrap() {
                let text = path["path"].as_str().filter(|text| !text.is_empty()).unwrap_or("/");
                let service = path["backend"]["service"]["name"].as_str();
                server.add(Location { path: text.into(), is_exact: path["pathType"] == EXACT, service, ingress });
            }
        }
    }
    servers.values_mut().for_each(Server::finish);
    servers
}
