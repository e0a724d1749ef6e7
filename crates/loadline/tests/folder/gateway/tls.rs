//! HTTPS and TLS listeners.

use std::io;
use std::net::SocketAddr;

use loadline_lab::client::send;
use loadline_lab::gateway::{
    EDGE, Edit, all_to, gateway, http_gateway, http_route, https_listener, listener, named, object, on_listener, route,
};
use loadline_lab::http2;
use loadline_lab::pki::{Authority, Identity, TlsClient};
use loadline_lab::recorder::Recorder;
use loadline_lab::wait::until;
use macro_rules_attribute::apply;
use serde_json::{Value, json};

use super::{exchange, head, member, members, outcome, put_service, serve};
use crate::parser::http_test;
use crate::site::{PORT, Site};

const TLS_PORT: u16 = 8443;

/// The outcome of a request whose server name and Host are both `name`.
pub fn visit(client: &TlsClient, to: SocketAddr, name: &str) -> io::Result<String> {
    send(&mut client.connect(to, name)?, &head(&format!("GET {name}/"))).map(|reply| outcome(&reply))
}

/// A team's Secret, ListenerSet and route, all in its namespace. Its member is `TEAM/app`.
fn team(namespace: &str, hostname: &str, identity: &Identity, year: u32) -> [Value; 3] {
    let name = format!("{namespace}/web");
    let listeners = [https_listener("https", TLS_PORT, hostname, "web")];
    let spec = json!({"parentRef": named(&format!("default/{EDGE}")), "listeners": listeners});
    [
        identity.secret("web", "").with("metadata.namespace", namespace.into()),
        object("ListenerSet", &name, spec).with("metadata.creationTimestamp", json!(format!("{year}-01-01T00:00:00Z"))),
        http_route(&name, "", &[all_to("app")])
            .with("spec.parentRefs", json!([{"kind": "ListenerSet", "name": "web"}])),
    ]
}

fn shared_gateway() -> Value {
    http_gateway().with("spec.allowedListeners.namespaces.from", json!("All"))
}

#[apply(http_test)]
fn two_teams_share_a_port_each_with_its_certificate_and_a_newer_team_cannot_take_a_hostname() {
    let (mut site, authority) = (Site::empty(), Authority::default());
    let shop_app = member(&site, "shop/app");
    members(&site, &["blog/app", "a-latecomer/app"]);
    let [shop, blog, other, renewed] =
        ["shop.test", "blog.test", "shop.test", "shop.test"].map(|name| authority.issue(name));
    site.put("shop", &team("shop", "shop.test", &shop, 2020));
    site.put("blog", &team("blog", "blog.test", &blog, 2021));
    site.put("latecomer", &team("a-latecomer", "shop.test", &other, 2024));
    let web = SocketAddr::new(serve(&mut site, &[shared_gateway()]).ip(), TLS_PORT);

    let mut streams = [("shop", &shop), ("blog", &blog)].map(|(team, identity)| {
        let mut stream = authority.client().connect(web, &format!("{team}.test")).expect(team);
        assert!(identity.is_shown_by(&stream), "{team}.test has another team's certificate");
        assert_eq!(outcome(&exchange(&mut stream, &format!("GET {team}.test/"), "")), format!("{team}/app"));
        stream
    });
    assert_eq!(shop_app.last().values("x-forwarded-proto"), ["https"]);

    site.put("shop", &team("shop", "shop.test", &renewed, 2020));
    let is_renewed = || renewed.is_shown_by(&authority.client().connect(web, "shop.test").unwrap());
    until("the renewed certificate", is_renewed, |is_renewed| *is_renewed);
    for (team, stream) in ["shop", "blog"].into_iter().zip(&mut streams) {
        assert_eq!(outcome(&exchange(stream, &format!("GET {team}.test/"), "")), format!("{team}/app"));
    }
}

#[apply(http_test)]
fn a_listener_set_is_served_only_while_the_gateway_allows_it() {
    let (mut site, authority) = (Site::empty(), Authority::default());
    member(&site, "shop/app");
    site.put("shop", &team("shop", "shop.test", &authority.issue("shop.test"), 2020));
    let web = SocketAddr::new(serve(&mut site, &[http_gateway()]).ip(), TLS_PORT);
    let visit = || visit(&authority.client(), web, "shop.test").ok();
    assert_eq!(visit(), None, "a Gateway allows no ListenerSet by default");
    site.put("gateway", &[shared_gateway()]);
    until("the team's answer", visit, |answer| answer.as_deref() == Some("shop/app"));
    site.put("gateway", &[http_gateway()]);
    until("a refusal", visit, Option::is_none);
}

#[apply(http_test)]
fn a_host_of_another_listener_gets_421_and_a_host_of_none_gets_404() {
    let (mut site, authority) = (Site::empty(), Authority::default());
    members(&site, &["wild", "named"]);
    let mut objects = vec![authority.issue("*.shop.test").secret("shop", "")];
    let hostnames = [("wild", "*.shop.test"), ("named", "pay.shop.test")];
    objects.push(gateway(&hostnames.map(|(name, hostname)| https_listener(name, PORT, hostname, "shop"))));
    objects.extend(hostnames.map(|(name, _)| on_listener(name, http_route(name, "", &[all_to(name)]))));
    let web = serve(&mut site, &objects);
    for (server_name, host, expected) in [
        ("a.shop.test", "a.shop.test", "wild"),
        ("a.shop.test", "b.shop.test", "wild"),
        ("a.shop.test", "pay.shop.test", "421"),
        ("pay.shop.test", "pay.shop.test", "named"),
        ("pay.shop.test", "a.shop.test", "421"),
        ("pay.shop.test", "blog.test", "404"),
    ] {
        let by_http1 =
            exchange(&mut authority.client().connect(web, server_name).unwrap(), &format!("GET {host}/"), "");
        let mut client = http2::Client::secure(web, &authority.client(), server_name).unwrap();
        let by_http2 = client.send("GET", &format!("https://{host}/"), &[]).unwrap();
        let by_http2 = if by_http2.status == 200 { by_http2.body } else { by_http2.status.to_string() };
        assert_eq!([outcome(&by_http1), by_http2], [expected; 2], "{host} on a connection for {server_name}");
    }
}

#[apply(http_test)]
fn clients_need_a_valid_certificate_unless_their_port_falls_back_or_asks_for_none() {
    let [strict, fallback, open, broken] = [PORT, 8441, 8442, 8443];
    let (mut site, servers, clients) = (Site::empty(), Authority::default(), Authority::default());
    member(&site, "app");
    let validation = |name: &str, mode: &str| {
        let reference = json!({"group": "", "kind": "ConfigMap", "name": name});
        json!({"validation": {"caCertificateRefs": [reference], "mode": mode}})
    };
    let per_port = json!([
        {"port": fallback, "tls": validation("clients", "AllowInsecureFallback")},
        {"port": open, "tls": {}},
        {"port": broken, "tls": validation("missing", "AllowValidOnly")},
    ]);
    let listeners = [strict, fallback, open, broken].map(|port| https_listener(&format!("p{port}"), port, "", "shop"));
    let frontend = json!({"default": validation("clients", "AllowValidOnly"), "perPort": per_port});
    let objects = [
        servers.issue("shop.test").secret("shop", ""),
        clients.config_map("clients"),
        gateway(&listeners).with("spec.tls.frontend", frontend),
        http_route("shop", "", &[all_to("app")]),
    ];
    let ip = serve(&mut site, &objects).ip();

    let (valid, invalid) = (clients.issue("client.test"), Authority::default().issue("client.test"));
    for (port, expected) in
        [(strict, [true, false, false]), (fallback, [true; 3]), (open, [true; 3]), (broken, [false; 3])]
    {
        let visitors = [servers.client().showing(&valid), servers.client().showing(&invalid), servers.client()];
        let outcomes = visitors.map(|client| visit(&client, (ip, port).into(), "shop.test"));
        let admitted = outcomes.each_ref().map(|outcome| outcome.as_deref().is_ok_and(|name| name == "app"));
        assert_eq!(admitted, expected, "port {port} with a valid, an invalid and no certificate: {outcomes:?}");
    }
}

fn passthrough_listener(name: &str, hostname: &str) -> Value {
    listener(name, "TLS", PORT, hostname).with("tls.mode", json!("Passthrough"))
}

fn tls_route(listener: &str, hostname: &str, service: &str) -> Value {
    on_listener(listener, route("TLSRoute", service, hostname, &[all_to(service)]))
}

fn tls_member(site: &Site, name: &str, identity: &Identity) -> Recorder {
    let member = Recorder::start_tls(name, site.ip(250), identity.server());
    put_service(site, name, &[member.address]);
    member
}

#[test]
fn a_tls_route_passes_the_handshake_to_the_member_of_the_most_specific_name() {
    let (mut site, authority) = (Site::empty(), Authority::default());
    // Each member could serve every name, so only the routes can refuse one.
    let identity = authority.issue("*.db.test");
    tls_member(&site, "rest", &identity);
    let main = tls_member(&site, "main", &identity);
    let routes = [("main.db.test", "main"), ("lost.db.test", "missing")].map(|(name, to)| tls_route("tls", name, to));
    site.put("routes", &routes);
    let web = serve(&mut site, &[gateway(&[passthrough_listener("tls", "*.db.test")])]);
    let visit = |name| visit(&authority.client(), web, name).unwrap_or("refused".into());
    assert_eq!(["main.db.test", "lost.db.test", "other.db.test"].map(visit), ["main", "refused", "refused"]);
    assert_eq!(main.last().server_name.as_deref(), Some("main.db.test"));

    site.put("wildcard", &[tls_route("tls", "*.db.test", "rest")]);
    until("the wildcard's member", || visit("other.db.test"), |answer| answer == "rest");
    assert_eq!(["main.db.test", "lost.db.test"].map(visit), ["main", "refused"]);
}

#[apply(http_test)]
fn one_port_passes_tls_through_terminates_it_and_serves_https() {
    let (mut site, authority) = (Site::empty(), Authority::default());
    let [passed, ended, https] = ["passed.test", "ended.test", "https.test"].map(|name| authority.issue(name));
    let members = [tls_member(&site, "passed", &passed), member(&site, "ended"), member(&site, "https")];
    let terminating = json!({"mode": "Terminate", "certificateRefs": [named("ended")]});
    let listeners = [
        passthrough_listener("passed", "passed.test"),
        listener("ended", "TLS", PORT, "ended.test").with("tls", terminating),
        https_listener("https", PORT, "https.test", "https"),
    ];
    let objects = [
        ended.secret("ended", ""),
        https.secret("https", ""),
        gateway(&listeners),
        tls_route("passed", "passed.test", "passed"),
        tls_route("ended", "ended.test", "ended"),
        on_listener("https", http_route("https", "", &[all_to("https")])),
    ];
    let web = serve(&mut site, &objects);
    for ((name, identity), member) in [("passed", passed), ("ended", ended), ("https", https)].into_iter().zip(members)
    {
        let mut stream = authority.client().connect(web, &format!("{name}.test")).expect(name);
        assert!(identity.is_shown_by(&stream), "{name}.test has another certificate");
        assert_eq!(outcome(&exchange(&mut stream, &format!("GET {name}.test/"), "")), name);
        let was_read_as_http = !member.last().values("x-forwarded-for").is_empty();
        assert_eq!(was_read_as_http, name == "https", "{:?}", member.last());
    }
}
