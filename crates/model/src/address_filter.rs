//! A set of addresses that fits a heartbeat and an eBPF map, however many it has.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::{Protocol, ip_to_number};

/// Has a bit for each protocol and each value of an address's lowest seven bits, so it may have addresses that were never
/// added. Machines of two releases exchange it, and the kernel path reads the same bits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct AddressFilter([u8; 32]);

impl AddressFilter {
    pub fn bits(&self) -> [u8; 32] {
        self.0
    }
}

impl FromIterator<(IpAddr, Protocol)> for AddressFilter {
    fn from_iter<T: IntoIterator<Item = (IpAddr, Protocol)>>(entries: T) -> Self {
        let mut bits = [0; 32];
        for (ip, protocol) in entries {
            let bit = (ip_to_number(ip) % 128) as usize + if protocol == Protocol::Udp { 128 } else { 0 };
            bits[bit / 8] |= 1 << (bit % 8);
        }
        Self(bits)
    }
}
