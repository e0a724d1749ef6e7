//! Learns the client's address and scheme from the proxies in front, as nginx's `real_ip_recursive` does.

use std::net::{IpAddr, SocketAddr};

use loadline_model::TrustedProxies;

use super::Context;
use super::context::Trust;
use crate::Fields;

pub(super) fn on_request(trusted: &TrustedProxies, fields: &Fields<'_>, context: &mut Context<'_>) {
    // A subrequest's client is settled, and the peer has not written its headers.
    if context.is_subrequest || !context.peer_ip().is_some_and(|peer| trusted.proxies.admits(peer)) {
        return;
    }
    context.stated_ip = client(trusted, fields);
    context.trust = if trusted.believes_scheme { Trust::Everything } else { Trust::Address };
    if trusted.believes_scheme {
        let first = |name| fields.items(name).next().and_then(|item| str::from_utf8(item).ok());
        context.is_https = first("x-forwarded-proto").and_then(is_https).unwrap_or(context.is_https);
        context.stated_port = first("x-forwarded-port").and_then(|port| port.parse().ok());
    }
}

/// Reads the list from its end, up to the first address that is no trusted proxy's. An entry that is no address ends
/// the search, since nobody vouches for those before it.
fn client(trusted: &TrustedProxies, fields: &Fields<'_>) -> Option<IpAddr> {
    let list = fields.combined(&trusted.header)?;
    let entries = list.rsplit(|byte| matches!(byte, b',' | b' ')).filter(|entry| !entry.is_empty());
    let mut addresses = entries.map_while(address);
    let mut client = addresses.next()?;
    while trusted.proxies.admits(client)
        && let Some(earlier) = addresses.next()
    {
        client = earlier;
    }
    Some(client)
}

fn address(entry: &[u8]) -> Option<IpAddr> {
    let entry = str::from_utf8(entry).ok()?;
    let ip = entry.parse().or_else(|_| entry.parse().map(|with_port: SocketAddr| with_port.ip()));
    Some(ip.ok()?.to_canonical())
}

fn is_https(scheme: &str) -> Option<bool> {
    let known = [("https", true), ("wss", true), ("http", false), ("ws", false)];
    known.into_iter().find_map(|(name, is_https)| scheme.eq_ignore_ascii_case(name).then_some(is_https))
}

#[cfg(test)]
mod tests {
    use loadline_model::{Allow, Filter, Forwarded, ForwardedFor};
    use serde_json::json;

    use super::*;
    use crate::testing::{Exchange, filter, lines, trusting};

    const STATED: [(&str, &str); 3] =
        [("x-forwarded-for", "203.0.113.1"), ("x-forwarded-port", "8443"), ("x-forwarded-proto", "HTTPS")];
    const SEEN: &str = "$remote_addr $scheme $server_port";

    #[test]
    fn the_client_is_the_last_address_that_is_no_trusted_proxy() {
        for (lines, expected) in [
            (&["203.0.113.1, 203.0.113.2, 10.0.0.1"][..], "203.0.113.2"),
            (&["203.0.113.1", "10.0.0.1"], "203.0.113.1"),
            (&["10.0.0.2,10.0.0.1"], "10.0.0.2"),
            (&["203.0.113.1, junk, 10.0.0.1"], "10.0.0.1"),
            (&["203.0.113.1 203.0.113.2:80,, "], "203.0.113.2"),
            (&["[2001:db8::1]:80,::ffff:10.0.0.1"], "2001:db8::1"),
            (&["junk"], "192.0.2.1"),
            (&[], "192.0.2.1"),
        ] {
            let mut exchange = Exchange::get("/", &Vec::from_iter(lines.iter().map(|line| ("x-forwarded-for", *line))));
            exchange.request(&[trusting("192.0.2.1/32 10.0.0.0/8")]);
            assert_eq!(exchange.context.client_ip(), expected.parse().ok(), "{lines:?}");
        }
    }

    #[test]
    fn only_a_trusted_peer_is_believed_and_only_as_far_as_it_is_trusted() {
        let seen = |filter| {
            let mut exchange = Exchange::get("/", &[&STATED[..], &[("true-client-ip", "203.0.113.9")]].concat());
            exchange.request(&[filter]);
            exchange.expand(SEEN)
        };
        assert_eq!(seen(trusting("192.0.2.0/24")), "203.0.113.1 https 8443");
        assert_eq!(seen(trusting("10.0.0.0/8")), "192.0.2.1 http 80");
        let mut address_only = TrustedProxies::new(Allow::Anyone);
        (address_only.header, address_only.believes_scheme) = ("true-client-ip".into(), false);
        assert_eq!(seen(Filter::TrustedProxies(address_only.into())), "203.0.113.9 http 80");
    }

    #[test]
    fn the_native_filters_use_the_believed_scheme_and_port() {
        let forwarded = Filter::Forwarded(Forwarded { client: ForwardedFor::Append, proto: true, port: true });
        let mut exchange = Exchange::get("/", &STATED);
        exchange.request(&[trusting("192.0.2.0/24"), forwarded]);
        let told = ["x-forwarded-for: 203.0.113.1, 192.0.2.1", "x-forwarded-port: 8443", "x-forwarded-proto: https"];
        assert_eq!(lines(&exchange.head.fields), told);

        let filters = [trusting("192.0.2.0/24"), filter(json!({"redirect": {"status": 302, "host": "b.test"}}))];
        assert_eq!(Exchange::get("/", &STATED).redirect(&filters).unwrap(), "302 https://b.test:8443/");
        assert_eq!(Exchange::get("/", &STATED[2..]).redirect(&filters).unwrap(), "302 https://b.test/");
    }

    #[test]
    fn a_subrequest_keeps_its_client_whatever_its_headers_say() {
        let (filters, mut outer) = ([trusting("192.0.2.0/24")], Exchange::get("/", &STATED[..1]));
        outer.request(&filters);
        outer.context.requested_member = Some(1);
        let inner = Exchange::get("/", &[("x-forwarded-for", "203.0.113.2"), ("x-forwarded-proto", "http")]);
        let mut inner = Exchange { context: outer.context.for_subrequest(), ..inner };
        inner.request(&filters);
        assert_eq!((&*inner.expand(SEEN), inner.context.requested_member), ("203.0.113.1 https 443", None));
    }
}
