//! What edits do to the listener of a Gateway or an IngressClass, and to its open connections.

mod nginx;

use std::net::{IpAddr, Ipv4Addr};

use loadline_http::MatchInput;
use loadline_model::{
    Allow, Backend, CertificatePlan, HostMatch, HostTls, HttpPlan, Match, ObjectRef, Owner, Protocol, Route, Seconds,
    Semantics, TlsMode, TlsVersion, VirtualHost,
};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::*;
use crate::guard::{ChosenHost, Handshake, Suite};
use crate::session::{Admission, CloseReason};

const CLIENT: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 1));

fn owner(name: &str) -> Arc<Owner> {
    Arc::new(Owner::gateway(&ObjectRef::new("shop", name)))
}

/// An empty name makes the default host.
fn plain_host(name: &str) -> VirtualHost {
    let mut host = VirtualHost::new(owner("edge"));
    host.names.extend((!name.is_empty()).then(|| HostMatch::of(name)));
    host
}

fn host(name: &str, mode: TlsMode) -> VirtualHost {
    let (chain, key) = loadline_tls::self_signed("a.test").unwrap();
    let certificate = Some(Arc::new(loadline_tls::read_certificate(&chain, &key).unwrap()));
    let (mut host, mut tls) = (plain_host(name), HostTls::default());
    (tls.mode, tls.certificates) = (mode, vec![CertificatePlan { name: None, certificate, source: String::new() }]);
    host.tls = Some(Box::new(tls));
    host
}

fn checking(ca: &str, admits_unverified: bool) -> VirtualHost {
    let mut host = host("a.test", TlsMode::Https);
    let tls = host.tls.as_mut().unwrap();
    (tls.client_ca, tls.admits_unverified) = (Some(ca.into()), admits_unverified);
    host
}

fn config(hosts: &[VirtualHost], previous: Option<&Config>) -> Config {
    let plan = ListenerPlan {
        socket: ListenerKey { address: (Ipv4Addr::LOCALHOST, 443).into(), protocol: Protocol::Tcp },
        allow: Allow::Anyone,
        idle_timeout: Seconds(60),
        http: Some(HttpPlan { server_timeout: Seconds(60), redirect: None, forwarded: Default::default() }),
        certificates: Vec::new(),
        challenges: Vec::new(),
        groups: Vec::new(),
        routes: Vec::new(),
        range: None,
        rate: None,
        path: Default::default(),
        tls: Default::default(),
        guest: None,
        budget: None,
        tlvs: Vec::new(),
        access_log: None,
    };
    let (mut table, runtime) = (RouteTable::default(), tokio::runtime::Builder::new_current_thread().build().unwrap());
    table.hosts = hosts.to_vec();
    if hosts.iter().any(|host| matches!(*host.owner, Owner::IngressClass(_))) {
        table.semantics = Semantics::Nginx;
    }
    Config::new(&plan, &Arc::new(table), previous, &Prober::new(runtime.handle().clone()))
}

/// Opens a connection for `a.test` to `before`, and returns why the edit to `after` ends it. `shown` is the client's
/// certificate, as PEM.
fn objection(before: &VirtualHost, shown: &str, after: &[VirtualHost]) -> Option<CloseReason> {
    let before = config(std::slice::from_ref(before), None);
    admission(&before, shown).objection(&config(after, Some(&before)), CLIENT, false)
}

fn admission(config: &Config, shown: &str) -> Admission {
    let handshake = Handshake {
        server_name: Some("a.test".into()),
        version: TlsVersion::V1_3,
        suite: Suite::Rustls(rustls::CipherSuite::TLS13_AES_128_GCM_SHA256),
        chain: CertificateDer::pem_slice_iter(shown.as_bytes()).map(Result::unwrap).collect(),
    };
    Admission::after_handshake(handshake, config)
}

#[test]
fn only_a_host_whose_tls_has_changed_loads_its_keys_again() {
    let (mut kept, mut rotated) = (host("a.test", TlsMode::Https), host("b.test", TlsMode::Https));
    let before = config(&[kept.clone(), rotated.clone()], None);
    kept.routes.push(Route::new(owner("edge")));
    rotated.tls = host("b.test", TlsMode::Https).tls;
    let after = config(&[host("c.test", TlsMode::Terminate), rotated, kept], Some(&before));
    let rustls = |config: &Config, name| config.tls_host(Some(name)).unwrap().server.clone().unwrap().config;
    assert!(Arc::ptr_eq(&rustls(&before, "a.test"), &rustls(&after, "a.test")));
    assert!(!Arc::ptr_eq(&rustls(&before, "b.test"), &rustls(&after, "b.test")));
    // A host keeps its TLS sessions through a new certificate, and shares them with no other.
    assert!(Arc::ptr_eq(&rustls(&before, "b.test").ticketer, &rustls(&after, "b.test").ticketer));
    assert!(!Arc::ptr_eq(&rustls(&after, "a.test").ticketer, &rustls(&after, "b.test").ticketer));
}

#[test]
fn a_connection_outlasts_a_new_certificate_and_new_hosts() {
    let after = [host("", TlsMode::Passthrough), host("b.test", TlsMode::Terminate), host("a.test", TlsMode::Https)];
    assert_eq!(objection(&host("a.test", TlsMode::Https), "", &after), None);
    assert_eq!(objection(&host("*.test", TlsMode::Https), "", &after), None);
}

#[test]
fn a_connection_ends_when_its_host_changes_mode_or_owner_or_goes() {
    let before = host("a.test", TlsMode::Https);
    let mut anothers = before.clone();
    anothers.owner = owner("other");
    for (after, reason) in [
        (anothers, CloseReason::OwnerChanged),
        (host("a.test", TlsMode::Terminate), CloseReason::ProtocolChanged),
        (plain_host("a.test"), CloseReason::ProtocolChanged),
        (host("b.test", TlsMode::Https), CloseReason::ListenerClosed),
    ] {
        assert_eq!(objection(&before, "", &[after]), Some(reason));
    }
}

#[test]
fn a_passthrough_drains_when_its_host_goes_and_ends_when_its_mode_changes() {
    let before = config(&[host("a.test", TlsMode::Passthrough)], None);
    for (after, reason) in [("b.test", None), ("a.test", Some(CloseReason::ProtocolChanged))] {
        let chosen = ChosenHost::new(before.tls_host(Some("a.test")).unwrap(), Some("a.test".into()), None);
        let after = config(&[host(after, TlsMode::Https)], Some(&before));
        assert_eq!(Admission::by_host(chosen, &before).objection(&after, CLIENT, true), reason);
    }
}

#[test]
fn a_new_check_of_clients_ends_only_the_connections_that_fail_it() {
    let [first, second] = ["first", "second"].map(|name| loadline_tls::self_signed(name).unwrap().0);
    let barred = Some(CloseReason::Barred);
    assert_eq!(objection(&checking(&first, false), &first, &[checking(&format!("{second}{first}"), false)]), None);
    assert_eq!(objection(&checking(&first, false), &first, &[checking(&second, true)]), None);
    assert_eq!(objection(&checking(&first, false), &first, &[checking(&second, false)]), barred);
    assert_eq!(objection(&checking(&first, false), &first, &[checking("", false)]), barred);
    assert_eq!(objection(&checking(&first, true), &second, &[checking(&first, false)]), barred);
    assert_eq!(objection(&host("a.test", TlsMode::Https), "", &[checking(&first, false)]), barred);
}

#[test]
fn a_plain_connection_outlasts_any_change_of_hosts_but_not_the_start_of_tls() {
    let objection = |before: &[VirtualHost], after: &[VirtualHost]| {
        let before = config(before, None);
        Admission::new(&before).objection(&config(after, Some(&before)), CLIENT, false)
    };
    let (named, both) = ([plain_host("a.test")], [plain_host("a.test"), plain_host("")]);
    assert_eq!((objection(&named, &both), objection(&both, &named)), (None, None));
    assert_eq!(objection(&named, &[host("a.test", TlsMode::Https)]), Some(CloseReason::ProtocolChanged));
}

#[test]
fn a_request_for_another_virtual_host_is_misdirected_in_every_version() {
    let hosts = [("a.test", TlsMode::Https), ("*.test", TlsMode::Https), ("raw.test", TlsMode::Passthrough)];
    let config = config(&hosts.map(|(name, mode)| host(name, mode)), None);
    for (sni, host, is_misdirected) in [
        ("a.test", Some("A.test.:443"), false),
        ("a.test", None, false),
        ("b.test", Some("c.test"), false),
        ("a.test", Some("unknown.example"), false),
        ("a.test", Some("b.test"), true),
        ("b.test", Some("a.test"), true),
        ("b.test", Some("raw.test"), true),
    ] {
        let input = MatchInput::request(Some(sni), host, "/");
        assert_eq!(
            [false, true].map(|is_http2| config.is_misdirected(input, is_http2)),
            [is_misdirected; 2],
            "{host:?}"
        );
    }
}

#[test]
fn a_host_that_relays_serves_only_the_names_that_have_a_backend() {
    let route = |name, group| {
        let (mut route, mut conditions) = (Route::new(owner("edge")), Match::default());
        conditions.sni = Some(HostMatch::of(name));
        (route.matches, route.backends) = (vec![conditions], vec![Backend::new(group, 1)]);
        route
    };
    let mut relaying = host("*.test", TlsMode::Terminate);
    relaying.routes = vec![route("a.test", Some(0)), route("invalid.test", None)];
    let config = config(&[relaying, host("web.test", TlsMode::Https)], None);
    let names = ["a.test", "web.test", "invalid.test", "unrouted.test", "unknown.example"];
    assert_eq!(names.map(|name| config.serving_tls_host(Some(name)).is_some()), [true, true, false, false, false]);
}
