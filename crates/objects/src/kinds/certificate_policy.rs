//! CertificatePolicy, which says who may order certificates for which names.

use std::net::{IpAddr, SocketAddr};

use loadline_model::{CertificatePolicy, DnsUpdates, Input, host_name, quoted};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::definition::{Column, Definition};
use crate::document::{Decoded, Document};
use crate::fields::{Converted, invalid, one_of};
use crate::row::Row;

pub(super) const ROW: Row = Row {
    invalid: Some(Input::InvalidCertificatePolicy),
    ..Row::custom("CertificatePolicy", "certificatepolicies", decode, Definition::of::<PolicySpec>(COLUMNS))
};
const COLUMNS: &[Column] =
    &[Column::new("Domains", "string", ".spec.domains"), Column::new("Namespaces", "string", ".spec.namespaces")];
const ALGORITHMS: [&str; 3] = ["hmac-sha256", "hmac-sha384", "hmac-sha512"];
const DNS_PORT: u16 = 53;

/// Lets namespaces order certificates by ACME. Once there is any policy, a name needs one that covers it.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct PolicySpec {
    /// The namespaces that it is for. If empty, all.
    namespaces: Option<Vec<String>>,
    /// Each covers itself and every name under it, with their wildcards. If empty, all names are covered.
    domains: Option<Vec<String>>,
    /// The most names for which one namespace may have certificates. If absent, any number.
    names: Option<u32>,
    /// The most orders that one namespace may place in seven days, without its renewals. If absent, any number.
    orders_per_week: Option<u32>,
    /// Proves these names by DNS-01, through updates to this name server. It needs `domains`.
    rfc2136: Option<UpdatesSpec>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct UpdatesSpec {
    /// The zone's primary server: a name or an address, with a port unless that is 53.
    server: String,
    /// The zone that takes the updates.
    zone: String,
    /// The name of the TSIG key.
    key_name: String,
    /// A Secret of the type kubernetes.io/basic-auth in Loadline's namespace, whose password is the key in base64.
    key_secret: String,
    /// If absent, hmac-sha256.
    #[schemars(extend("enum" = ALGORITHMS))]
    algorithm: Option<String>,
}

fn decode(document: &Document<'_>) -> Decoded<Vec<Input>> {
    Ok(vec![Input::CertificatePolicy(document.name(), Some(policy(document.spec()?)?))])
}

fn policy(spec: PolicySpec) -> Converted<CertificatePolicy> {
    let mut policy = CertificatePolicy::default();
    policy.namespaces = spec.namespaces.unwrap_or_default();
    for (index, text) in spec.domains.iter().flatten().enumerate() {
        policy.domains.push(domain(&format!("spec.domains[{index}]"), text)?);
    }
    (policy.most_names, policy.orders_a_week) = (spec.names, spec.orders_per_week);
    policy.dns_updates = spec.rfc2136.map(updates).transpose()?;
    if policy.dns_updates.is_some() && policy.domains.is_empty() {
        return Err(invalid("spec.domains", "is empty, but spec.rfc2136 needs the names that it may prove; list them"));
    }
    Ok(policy)
}

fn domain(field: &str, text: &str) -> Converted<String> {
    let problem = || format!("is {}, but must be a domain with no *, such as example.com", quoted(text));
    host_name(text).ok_or_else(|| invalid(field, problem()))
}

fn updates(spec: UpdatesSpec) -> Converted<DnsUpdates> {
    let mut updates = DnsUpdates::default();
    let problem = || format!("is {}, but must be a name or an address, with or without a port", quoted(&spec.server));
    updates.server = server(&spec.server).ok_or_else(|| invalid("spec.rfc2136.server", problem()))?;
    // A zone that only holds challenges may be named `_acme-challenge.example.com`.
    domain("spec.rfc2136.zone", &spec.zone.replace('_', "x")).map_err(|_| {
        invalid("spec.rfc2136.zone", format!("is {}, but must be a zone such as example.com", quoted(&spec.zone)))
    })?;
    updates.zone = spec.zone.trim_end_matches('.').to_ascii_lowercase();
    let algorithm = one_of("spec.rfc2136.algorithm", spec.algorithm.as_deref(), &ALGORITHMS.map(|name| (name, name)))?;
    updates.algorithm = algorithm.unwrap_or(ALGORITHMS[0]).into();
    (updates.key_name, updates.key_secret) = (spec.key_name, spec.key_secret);
    Ok(updates)
}

fn server(text: &str) -> Option<String> {
    if let Ok(address) = text.parse().or_else(|_| text.parse::<IpAddr>().map(|ip| SocketAddr::new(ip, DNS_PORT))) {
        return Some(address.to_string());
    }
    let (host, port) =
        text.split_once(':').map_or(Some((text, DNS_PORT)), |(host, port)| Some((host, port.parse().ok()?)))?;
    Some(format!("{}:{port}", host_name(host)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_is_a_name_or_an_address_with_or_without_a_port() {
        let read =
            ["192.0.2.1", "2001:db8::1", "[2001:db8::1]:5353", "NS.example.com.", "ns.example.com:5353"].map(server);
        let expected =
            ["192.0.2.1:53", "[2001:db8::1]:53", "[2001:db8::1]:5353", "ns.example.com:53", "ns.example.com:5353"];
        assert_eq!(read, expected.map(|text| Some(text.to_owned())));
        assert_eq!(["", "ns:", "ns:70000", "dns://ns", "192.0.2"].map(server), [const { None }; 5]);
    }
}
