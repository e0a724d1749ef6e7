//! Hashes that every machine, and every version, must compute alike: they place addresses and flows.

use std::net::{IpAddr, SocketAddr};

/// Spreads each bit of `value` over the result (the SplitMix64 finaliser).
pub const fn mix(value: u64) -> u64 {
    let value = (value ^ (value >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let value = (value ^ (value >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ (value >> 31)
}

pub fn hash_bytes(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0x9e37_79b9_7f4a_7c15, |hash, &byte| mix(hash ^ u64::from(byte)))
}

pub fn hash_ip(ip: IpAddr) -> u64 {
    let bits = crate::ip_to_number(ip);
    mix(mix((bits >> 64) as u64 ^ 0x9e37_79b9_7f4a_7c15) ^ bits as u64)
}

pub fn hash_socket(address: SocketAddr) -> u64 {
    mix(hash_ip(address.ip()) ^ u64::from(address.port()))
}
