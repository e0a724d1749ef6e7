//! Reading the values of flags.

use std::net::SocketAddr;

use loadline_model::{Host, is_label};

use super::DEFAULT_PEER_PORT;

#[derive(Debug, thiserror::Error)]
pub enum ValueError {
    #[error("the dialects with a class are {0}")]
    Dialect(String),
    #[error("write the keys up to their names, as in example.com/lb-")]
    KeyPrefix,
    #[error("write a domain of up to 125 characters, as lb.example.com")]
    Domain,
    #[error("write up to 63 lower-case letters, digits and inner hyphens")]
    Label,
    #[error("write one host's address, as 192.0.2.1 or [2001:db8::1]:9811")]
    Address,
    #[error("write it as NAME=IP, with the name that its --node gives")]
    Peer,
}

pub fn label(text: &str) -> Result<String, ValueError> {
    is_label(text).then(|| text.into()).ok_or(ValueError::Label)
}

pub(super) fn dialect(name: &str) -> Result<&'static loadline_dialects::Dialect, ValueError> {
    let with_class = || loadline_dialects::DIALECTS.iter().copied().filter(|dialect| !dialect.classes.is_empty());
    let names = || with_class().map(|dialect| dialect.name).collect::<Vec<_>>().join(", ");
    with_class().find(|dialect| dialect.name == name).ok_or_else(|| ValueError::Dialect(names()))
}

pub(super) fn key_prefix(text: &str) -> Result<String, ValueError> {
    let is_apart = text.contains('/') && !text.starts_with("loadline.io/");
    is_apart.then(|| text.into()).ok_or(ValueError::KeyPrefix)
}

/// A zone must be short enough for any Service's name and namespace to go before it.
pub(super) fn dns_zone(text: &str) -> Result<String, ValueError> {
    let zone = text.trim_end_matches('.').to_ascii_lowercase();
    (zone.len() <= 125 && zone.split('.').all(is_label)).then_some(zone).ok_or(ValueError::Domain)
}

pub(super) fn dns_address(text: &str) -> Result<SocketAddr, ValueError> {
    host_address(text, 53)
}

pub(super) fn dns_server(text: &str) -> Result<Host, ValueError> {
    text.parse().map(Host::Ip).or_else(|_| dns_zone(text).map(Host::Name))
}

pub(super) fn webhook_address(text: &str) -> Result<SocketAddr, ValueError> {
    host_address(text, 9813)
}

pub(super) fn peer_address(text: &str) -> Result<SocketAddr, ValueError> {
    host_address(text, DEFAULT_PEER_PORT)
}

fn host_address(text: &str, usual_port: u16) -> Result<SocketAddr, ValueError> {
    // Accept brackets around IPv4 too, since the chart can't know a node's address family.
    let with_port = || {
        let (ip, port) = text.rsplit_once(':')?;
        Some(SocketAddr::new(ip.trim_matches(['[', ']']).parse().ok()?, port.parse().ok()?))
    };
    let address = text.parse().ok().map(|ip| SocketAddr::new(ip, usual_port)).or_else(with_port);
    address.filter(|address| !address.ip().is_unspecified()).ok_or(ValueError::Address)
}

pub(super) fn peer(text: &str) -> Result<(String, SocketAddr), ValueError> {
    let (name, address) = text.split_once('=').ok_or(ValueError::Peer)?;
    Ok((name.into(), peer_address(address)?))
}

pub fn class_name(text: &str) -> Result<String, String> {
    let fits = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"-.".contains(&byte);
    match (1..=253).contains(&text.len()) && text.bytes().all(fits) {
        true => Ok(text.into()),
        false => Err("give an IngressClass's name, such as nginx, and not its controller".into()),
    }
}
