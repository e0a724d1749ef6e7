//! Parses a header of HAProxy's PROXY protocol, in version 1 or 2. There is no I/O here.

use std::net::{IpAddr, SocketAddr};

use loadline_members::Flow;

const V1_START: &[u8] = b"PROXY ";
/// The protocol's limit on a line of version 1, with its line break.
const MAX_V1: usize = 107;
const V2_START: &[u8] = b"\r\n\r\n\0\r\nQUIT\n";
/// The signature, the command, the family and the length.
const V2_FIXED: usize = 16;
/// The protocol allows 64 KiB. Clouds' balancers add about a hundred bytes of TLVs.
const MAX_V2: usize = 4096;
const LOCAL: u8 = 0x20;
const PROXY: u8 = 0x21;
const TCP4: u8 = 0x11;
const TCP6: u8 = 0x21;
/// No family, UDP and Unix sockets. These are valid, but name no TCP client.
const OTHER_FAMILIES: [u8; 5] = [0x00, 0x12, 0x22, 0x31, 0x32];

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Parsed {
    Complete(Header),
    /// More bytes may yet make a header.
    Partial,
    Invalid,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Header {
    /// The client and where it has connected to. `None` if the proxy speaks for itself, or doesn't know.
    pub flow: Option<Flow>,
    pub length: usize,
}

/// `bytes` is all that the peer has sent so far.
pub(super) fn parse(bytes: &[u8]) -> Parsed {
    if bytes.starts_with(V1_START) {
        parse_v1(bytes)
    } else if bytes.starts_with(V2_START) {
        parse_v2(bytes)
    } else if V1_START.starts_with(bytes) || V2_START.starts_with(bytes) {
        Parsed::Partial
    } else {
        Parsed::Invalid
    }
}

fn parse_v1(bytes: &[u8]) -> Parsed {
    let Some(end) = bytes.iter().take(MAX_V1).position(|byte| *byte == b'\n') else {
        return if bytes.len() < MAX_V1 { Parsed::Partial } else { Parsed::Invalid };
    };
    let Some(line) = bytes[V1_START.len()..end].strip_suffix(b"\r") else { return Parsed::Invalid };
    let complete = |flow| Parsed::Complete(Header { flow, length: end + 1 });
    if line == b"UNKNOWN" || line.starts_with(b"UNKNOWN ") {
        return complete(None);
    }
    flow_in_line(line).map_or(Parsed::Invalid, |flow| complete(Some(flow)))
}

fn flow_in_line(line: &[u8]) -> Option<Flow> {
    let words: Vec<&str> = str::from_utf8(line).ok()?.split(' ').collect();
    let [family, client, listener, client_port, listener_port] = words[..] else { return None };
    let address = |ip: &str, port: &str| {
        let ip = match family {
            "TCP4" => IpAddr::V4(ip.parse().ok()?),
            "TCP6" => IpAddr::V6(ip.parse().ok()?),
            _ => return None,
        };
        Some(canonical(ip, port.parse().ok().filter(|_| !port.starts_with('+'))?))
    };
    Some(Flow { client: address(client, client_port)?, listener: address(listener, listener_port)? })
}

fn parse_v2(bytes: &[u8]) -> Parsed {
    let Some(&[.., command, family, high, low]) = bytes.first_chunk::<V2_FIXED>() else { return Parsed::Partial };
    let length = V2_FIXED + usize::from(u16::from_be_bytes([high, low]));
    if length > MAX_V2 || ![LOCAL, PROXY].contains(&command) {
        return Parsed::Invalid;
    }
    let Some(block) = bytes.get(V2_FIXED..length) else { return Parsed::Partial };
    let complete = |flow| Parsed::Complete(Header { flow, length });
    let flow = match family {
        _ if command == LOCAL || OTHER_FAMILIES.contains(&family) => return complete(None),
        TCP4 => flow_in_block::<4>(block),
        TCP6 => flow_in_block::<16>(block),
        _ => None,
    };
    flow.map_or(Parsed::Invalid, |flow| complete(Some(flow)))
}

/// An address has `WIDTH` bytes. The TLVs that follow the ports are passed over.
fn flow_in_block<const WIDTH: usize>(block: &[u8]) -> Option<Flow>
where
    IpAddr: From<[u8; WIDTH]>,
{
    let (client, rest) = block.split_first_chunk::<WIDTH>()?;
    let (listener, rest) = rest.split_first_chunk::<WIDTH>()?;
    let (client_port, rest) = rest.split_first_chunk()?;
    let address = |ip: &[u8; WIDTH], port: &[u8; 2]| canonical(IpAddr::from(*ip), u16::from_be_bytes(*port));
    Some(Flow { client: address(client, client_port), listener: address(listener, rest.first_chunk()?) })
}

/// A proxy with one socket for both families states IPv4 as `::ffff:a.b.c.d`, which no IPv4 range would match.
fn canonical(ip: IpAddr, port: u16) -> SocketAddr {
    SocketAddr::new(ip.to_canonical(), port)
}

/// A header is the same whatever follows it, no part of it is refused, and nobody waits beyond the limit.
#[cfg(fuzzing)]
pub fn fuzz(bytes: &[u8]) {
    match parse(bytes) {
        Parsed::Complete(header) => {
            assert!((0..header.length).all(|end| parse(&bytes[..end]) == Parsed::Partial));
            assert_eq!(parse(&bytes[..header.length]), Parsed::Complete(header));
        }
        Parsed::Partial => assert!(bytes.len() < MAX_V2),
        Parsed::Invalid => {}
    }
}

#[cfg(test)]
mod tests {
    use loadline_members::{proxy_header, proxy_header_with};
    use loadline_model::ProxyProtocol::{V1, V2};

    use super::*;

    fn flow(client: &str, listener: &str) -> Flow {
        Flow { client: client.parse().unwrap(), listener: listener.parse().unwrap() }
    }

    fn v2(command: u8, family: u8, block: &[u8]) -> Vec<u8> {
        [V2_START, &[command, family], &(block.len() as u16).to_be_bytes(), block].concat()
    }

    #[track_caller]
    fn assert_names(header: &[u8], flow: Option<Flow>) {
        assert!((0..header.len()).all(|end| parse(&header[..end]) == Parsed::Partial));
        let expected = Parsed::Complete(Header { flow, length: header.len() });
        assert_eq!(parse(&[header, b"GET / HTTP/1.1\r\n"].concat()), expected);
    }

    #[test]
    fn both_versions_name_the_client_in_both_families_and_leave_what_follows() {
        for flow in [flow("192.0.2.1:1234", "198.51.100.1:443"), flow("[2001:db8::1]:1234", "[2001:db8::2]:80")] {
            assert_names(&proxy_header(V1, flow), Some(flow));
            assert_names(&proxy_header_with(V2, flow, &[(0xea, b"\x01endpoint".into())]), Some(flow));
        }
    }

    #[test]
    fn local_and_unknown_name_nobody() {
        assert_names(b"PROXY UNKNOWN\r\n", None);
        assert_names(b"PROXY UNKNOWN ::1 ::1 1 2\r\n", None);
        assert_names(&v2(LOCAL, 0, &[]), None);
        assert_names(&v2(LOCAL, TCP4, &[1; 12]), None);
        assert_names(&v2(PROXY, 0, &[]), None);
    }

    #[test]
    fn a_mapped_address_counts_as_ipv4() {
        let header = b"PROXY TCP6 ::ffff:192.0.2.1 ::ffff:192.0.2.2 1 2\r\n";
        assert_names(header, Some(flow("192.0.2.1:1", "192.0.2.2:2")));
    }

    #[test]
    fn anything_else_is_invalid() {
        let lines = [
            "G",
            "\x16\x03\x01",
            "PROXY \n",
            "PROXY UNKNOWNS\r\n",
            "PROXY TCP4 192.0.2.1 192.0.2.2 1 2\n",
            "PROXY TCP4 192.0.2.1 192.0.2.2 1\r\n",
            "PROXY TCP4 192.0.2.1 192.0.2.2 1 2 3\r\n",
            "PROXY TCP4 192.0.2.1 192.0.2.2 +1 2\r\n",
            "PROXY TCP4 192.0.2.1 192.0.2.2 1 65536\r\n",
            "PROXY TCP4 ::1 ::1 1 2\r\n",
            "PROXY UDP4 192.0.2.1 192.0.2.2 1 2\r\n",
        ];
        let blocks =
            [v2(0x22, TCP4, &[1; 12]), v2(0x11, TCP4, &[1; 12]), v2(PROXY, TCP6, &[1; 35]), v2(PROXY, 0x41, &[])];
        for bytes in lines.map(Vec::from).into_iter().chain(blocks) {
            assert_eq!(parse(&bytes), Parsed::Invalid, "{}", bytes.escape_ascii());
        }
    }

    #[test]
    fn a_header_that_is_too_long_is_refused_before_its_end() {
        assert_eq!(parse(format!("{:MAX_V1$}", "PROXY UNKNOWN").as_bytes()), Parsed::Invalid);
        assert_eq!(parse(&v2(PROXY, TCP4, &[0; MAX_V2])[..V2_FIXED]), Parsed::Invalid);
    }
}
