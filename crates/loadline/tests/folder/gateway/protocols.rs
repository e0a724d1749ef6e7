//! gRPC, WebSockets, TCP and UDP.

use std::net::SocketAddr;

use loadline_lab::client::{UdpClient, connect, spread, tally, who};
use loadline_lab::gateway::{
    Edit, all_to, filter, gateway, http_gateway, http_route, https_listener, listener, match_to, on_listener, route,
    weighted,
};
use loadline_lab::pki::Authority;
use loadline_lab::wait::until_ok;
use loadline_lab::{http2, websocket};
use macro_rules_attribute::apply;
use serde_json::json;

use super::{fetch, member, put_service, serve};
use crate::parser::http_test;
use crate::site::{PORT, Service, Site};

const TLS_PORT: u16 = 8443;

fn with_app_protocol(name: &str, member: SocketAddr, protocol: &str) -> Service {
    Service::child(name, &[member]).spec("ports", json!([{"name": "main", "port": PORT, "appProtocol": protocol}]))
}

fn call(client: &mut http2::Client, url: &str, headers: &[(&str, &str)]) -> http2::Reply {
    let headers = [&[("content-type", "application/grpc"), ("te", "trailers")], headers].concat();
    client.send("POST", url, &headers).unwrap_or_else(|error| panic!("{url} got no answer: {error}"))
}

/// What a gRPC client makes of a reply: the message, or the name of the error.
fn grpc_outcome(reply: &http2::Reply) -> &str {
    match (reply.status, reply.field("grpc-status")) {
        (200, Some("0")) => &reply.body,
        (200, Some("12")) | (404, None) => "UNIMPLEMENTED",
        (200, Some("14")) | (502..=504, None) => "UNAVAILABLE",
        _ => "UNKNOWN",
    }
}

#[test]
fn a_grpc_route_matches_services_methods_and_headers_and_reaches_members_by_http2() {
    let (mut site, authority) = (Site::empty(), Authority::default());
    let [cart, pay, canary] = ["cart", "pay", "canary"].map(|name| site.backend(name));
    site.apply(&with_app_protocol("cart", cart.address, "kubernetes.io/h2c"));
    site.apply(&with_app_protocol("canary", canary.address, "kubernetes.io/h2c"));
    // The kind of the route is all that says how to speak to this one.
    put_service(&site, "pay", &[pay.address]);
    let mark = filter("ResponseHeaderModifier", json!({"set": [{"name": "x-track", "value": "canary"}]}));
    let headers = json!([{"name": "x-canary", "value": "yes"}]);
    let rules = [
        match_to(json!({"method": {"service": "shop.Cart"}}), "cart"),
        match_to(json!({"method": {"service": "shop.Cart"}, "headers": headers}), "canary")
            .with("filters", json!([mark])),
        match_to(json!({"method": {"service": "shop.Cart", "method": "Pay"}}), "pay"),
        match_to(json!({"method": {"method": "Refund"}}), "pay"),
        match_to(json!({"method": {"type": "RegularExpression", "service": r"shop\.v[0-9]\.Cart"}}), "cart"),
        match_to(json!({"method": {"service": "shop.Lost"}}), "missing"),
    ];
    let objects = [
        authority.issue("rpc.test").secret("rpc", ""),
        gateway(&[listener("http", "HTTP", PORT, ""), https_listener("https", TLS_PORT, "", "rpc")]),
        route("GRPCRoute", "shop", "rpc.test", &rules),
    ];
    let web = serve(&mut site, &objects);

    let secure = http2::Client::secure((web.ip(), TLS_PORT).into(), &authority.client(), "rpc.test");
    for (scheme, mut client) in [("http", http2::Client::plain(web).unwrap()), ("https", secure.unwrap())] {
        for (url, wants_canary, expected) in [
            ("rpc.test/shop.Cart/Add", "no", "cart HTTP/2.0"),
            ("rpc.test/shop.Cart/Add", "yes", "canary HTTP/2.0"),
            ("rpc.test/shop.Cart/Pay", "yes", "pay HTTP/2.0"),
            ("rpc.test/shop.Cart/PayLater", "no", "cart HTTP/2.0"),
            ("rpc.test/shop.Orders/Refund", "no", "pay HTTP/2.0"),
            ("rpc.test/shop.v2.Cart/Add", "no", "cart HTTP/2.0"),
            ("rpc.test/shop.Carts/Add", "no", "UNIMPLEMENTED"),
            ("other.test/shop.Cart/Add", "no", "UNIMPLEMENTED"),
            ("rpc.test/shop.Lost/Find", "no", "UNAVAILABLE"),
        ] {
            let reply = call(&mut client, &format!("{scheme}://{url}"), &[("x-canary", wants_canary)]);
            assert_eq!(grpc_outcome(&reply), expected, "{scheme}://{url} gave {reply:?}");
            assert_eq!(reply.field("x-track").is_some(), expected.starts_with("canary"), "{url} gave {reply:?}");
        }
    }
}

#[apply(http_test)]
fn an_http_route_speaks_http2_to_a_port_that_asks_for_it() {
    let mut site = Site::empty();
    let app = site.backend("app");
    site.apply(&with_app_protocol("h2c", app.address, "kubernetes.io/h2c"));
    put_service(&site, "plain", &[app.address]);
    let routes = ["h2c", "plain"].map(|name| http_route(name, &format!("{name}.test"), &[all_to(name)]));
    site.put("routes", &routes);
    let web = serve(&mut site, &[http_gateway()]);
    for (host, version) in [("h2c.test", "HTTP/2.0"), ("plain.test", "HTTP/1.1")] {
        let from_http1 = fetch(web, &format!("GET {host}/head")).body;
        let from_http2 =
            http2::Client::plain(web).unwrap().send("GET", &format!("http://{host}/head"), &[]).unwrap().body;
        for head in [from_http1, from_http2] {
            assert!(head.lines().next().is_some_and(|line| line.ends_with(version)), "{host} needs {version}: {head}");
        }
    }
}

#[apply(http_test)]
fn a_websocket_passes_with_and_without_tls_and_outlives_an_edit_of_its_route() {
    let (mut site, authority) = (Site::empty(), Authority::default());
    site.apply(&with_app_protocol("chat", websocket::echo_server(site.ip(250)), "kubernetes.io/ws"));
    member(&site, "app");
    site.put("route", &[http_route("chat", "", &[all_to("chat")])]);
    let listeners = [listener("http", "HTTP", PORT, ""), https_listener("https", TLS_PORT, "", "lab")];
    let web = serve(&mut site, &[authority.issue("lab").secret("lab", ""), gateway(&listeners)]);
    let mut plain = websocket::Client::open(connect(web).unwrap());
    let mut secure = websocket::Client::open(authority.client().connect((web.ip(), TLS_PORT).into(), "lab").unwrap());
    plain.echo(100_000).expect("an echo with no TLS");
    secure.echo(100_000).expect("an echo over TLS");

    site.put("route", &[http_route("chat", "", &[all_to("app")])]);
    until_ok("the new backend", || who(web));
    plain.echo(10).expect("an echo with no TLS, after the edit");
    secure.echo(10).expect("an echo over TLS, after the edit");
}

#[test]
fn tcp_and_udp_routes_share_by_weight_and_refuse_the_share_of_an_invalid_backend() {
    const HALF_INVALID: u16 = 9000;
    const NO_ROUTE: u16 = 9001;
    let mut site = Site::empty();
    let members = ["blue", "green", "idle"].map(|name| (name, site.backend(name)));
    let ports = json!([{"name": "tcp", "port": PORT}, {"name": "udp", "port": PORT, "protocol": "UDP"}]);
    for (name, member) in &members {
        site.apply(&Service::child(name, &[member.address]).spec("ports", ports.clone()));
    }
    let split = [weighted(&[("blue", 3), ("green", 1), ("idle", 0)])];
    let listeners =
        [("tcp", "TCP", PORT), ("udp", "UDP", PORT), ("half", "TCP", HALF_INVALID), ("bare", "TCP", NO_ROUTE)];
    let objects = [
        gateway(&listeners.map(|(name, protocol, port)| listener(name, protocol, port, ""))),
        on_listener("tcp", route("TCPRoute", "tcp", "", &split)),
        on_listener("udp", route("UDPRoute", "udp", "", &split)),
        on_listener("half", route("TCPRoute", "half", "", &[weighted(&[("blue", 1), ("missing", 1)])])),
    ];
    let web = serve(&mut site, &objects);

    // The flows stay open, so that no two have the same port.
    let flows: Vec<UdpClient> = (0..120).map(|_| UdpClient::new(web)).collect();
    let by_udp: Vec<String> = flows.iter().map(|flow| flow.who().unwrap()).collect();
    for (protocol, shares) in [("TCP", spread(web, 120)), ("UDP", tally(by_udp.clone()))] {
        assert_eq!(Vec::from_iter(shares.keys()), ["blue", "green"], "{protocol} gave {shares:?}");
        assert!((68..=112).contains(&shares["blue"]), "{protocol} must be shared 3 to 1, but was {shares:?}");
    }
    assert_eq!(flows.iter().map(|flow| flow.who().unwrap()).collect::<Vec<_>>(), by_udp, "a flow must keep its member");

    let visit = |port| who((web.ip(), port).into()).unwrap_or("refused".into());
    let shares = tally((0..80).map(|_| visit(HALF_INVALID)));
    assert_eq!(Vec::from_iter(shares.keys()), ["blue", "refused"], "{shares:?}");
    assert!((20..=60).contains(&shares["blue"]), "half must be refused, but the shares were {shares:?}");
    assert_eq!(visit(NO_ROUTE), "refused");
}
