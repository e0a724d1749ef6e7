//! Handshakes in memory, between a [`Client`] and a virtual host's [`Server`].

use std::net::Ipv4Addr;
use std::sync::Arc;

use loadline_model::{AltName, Certificate, CertificatePlan, HostTls, MemberTls, MemberTlsDetails, TlsMode, TlsPlan};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, SanType};
use rustls::{ClientConnection, Connection, Error, HandshakeKind, ServerConnection};

use crate::certificate::certificates;
use crate::{ALPN_HTTP2, Client, ClientVerifier, Server, read_certificate};

const URI: &str = "spiffe://shop.test/web";

struct Ca(CertifiedIssuer<'static, KeyPair>);

impl Ca {
    fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "test CA");
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    fn intermediate(&self, name: &str) -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, name);
        Self(CertifiedIssuer::signed_by(params, KeyPair::generate().unwrap(), &self.0).unwrap())
    }

    fn pem(&self) -> Option<Arc<str>> {
        Some(self.0.pem().into())
    }

    fn issue(&self, name: &str) -> Option<Arc<Certificate>> {
        let (mut params, key) = (CertificateParams::new([name.to_owned()]).unwrap(), KeyPair::generate().unwrap());
        params.subject_alt_names.push(SanType::URI(URI.try_into().unwrap()));
        let chain = params.signed_by(&key, &self.0).unwrap().pem();
        Some(Arc::new(read_certificate(&chain, &key.serialize_pem()).unwrap()))
    }
}

fn host(certificates: &[Option<Arc<Certificate>>]) -> HostTls {
    let plan = |certificate| CertificatePlan { name: None, certificate, source: String::new() };
    let mut host = HostTls::default();
    (host.mode, host.certificates) = (TlsMode::Https, certificates.iter().cloned().map(plan).collect());
    host
}

fn server(host: &HostTls, previous: Option<&Server>) -> Server {
    Server::for_host(&TlsPlan::default(), host, previous).unwrap()
}

/// A client that asks for `a.test`.
fn client(ca: Option<Arc<str>>, edit: impl FnOnce(&mut MemberTlsDetails)) -> Client {
    let mut details = MemberTlsDetails::default();
    edit(&mut details);
    Client::with_details(&MemberTls { ca, name: Some("a.test".into()) }, &details).unwrap()
}

/// Returns the server's side of the connection.
fn shake_hands(client: &Client, server: &Server) -> Result<Connection, Error> {
    let (config, name) = client.for_member(Ipv4Addr::LOCALHOST.into(), true);
    let mut client = Connection::from(ClientConnection::new(config, name)?);
    let mut server = Connection::from(ServerConnection::new(Arc::clone(&server.config))?);
    while client.wants_write() || server.wants_write() {
        deliver(&mut client, &mut server)?;
        deliver(&mut server, &mut client)?;
    }
    assert!(!server.is_handshaking());
    Ok(server)
}

fn deliver(from: &mut Connection, to: &mut Connection) -> Result<(), Error> {
    let mut bytes = Vec::new();
    from.write_tls(&mut bytes).unwrap();
    let mut rest = &bytes[..];
    while !rest.is_empty() {
        to.read_tls(&mut rest).unwrap();
        to.process_new_packets()?;
    }
    Ok(())
}

#[test]
fn a_host_serves_the_certificate_for_the_name_or_else_its_first_usable_one() {
    let ca = Ca::new();
    let with_name = server(&host(&[ca.issue("b.test"), ca.issue("a.test")]), None);
    assert!(shake_hands(&client(ca.pem(), |_| {}), &with_name).is_ok());
    assert!(shake_hands(&client(None, |_| {}), &server(&host(&[None, ca.issue("b.test")]), None)).is_ok());
    assert!(shake_hands(&client(None, |_| {}), &server(&host(&[None]), None)).is_err());
}

#[test]
fn only_an_https_host_agrees_on_http() {
    let mut host = host(&[Ca::new().issue("a.test")]);
    for (mode, protocol) in [(TlsMode::Https, Some(ALPN_HTTP2)), (TlsMode::Terminate, None)] {
        host.mode = mode;
        assert_eq!(shake_hands(&client(None, |_| {}), &server(&host, None)).unwrap().alpn_protocol(), protocol);
    }
}

#[test]
fn a_client_needs_a_certificate_of_the_ca_unless_the_host_admits_unverified_ones() {
    let ca = Ca::new();
    let mut host = host(&[ca.issue("a.test")]);
    host.client_ca = ca.pem();
    for (admits_unverified, expected) in [(false, [true, false, false]), (true, [true; 3])] {
        host.admits_unverified = admits_unverified;
        let admitted = [ca.issue("client"), Ca::new().issue("client"), None].map(|certificate| {
            shake_hands(&client(None, |details| details.client_certificate = certificate), &server(&host, None)).is_ok()
        });
        assert_eq!(admitted, expected);
    }
}

#[test]
fn a_session_outlasts_a_new_certificate_but_not_a_stricter_check() {
    let (ca, client) = (Ca::new(), client(None, |_| {}));
    let checking = |admits_unverified| {
        let mut host = host(&[ca.issue("a.test")]);
        (host.client_ca, host.admits_unverified) = (ca.pem(), admits_unverified);
        host
    };
    let first = server(&checking(true), None);
    shake_hands(&client, &first).unwrap();
    let renewed = server(&checking(true), Some(&first));
    assert_eq!(shake_hands(&client, &renewed).unwrap().handshake_kind(), Some(HandshakeKind::Resumed));
    assert!(shake_hands(&client, &server(&checking(false), Some(&renewed))).is_err());
}

#[test]
fn alternative_names_are_verified_in_place_of_the_server_name() {
    let ca = Ca::new();
    let admits = |trusted, held, expected: AltName| {
        let client = client(trusted, |details| details.alt_names = vec![AltName::Dns("x.test".into()), expected]);
        shake_hands(&client, &server(&host(&[ca.issue(held)]), None)).is_ok()
    };
    assert!(admits(ca.pem(), "b.test", AltName::Dns("b.test".into())));
    assert!(admits(ca.pem(), "b.test", AltName::Uri(URI.into())));
    assert!(!admits(ca.pem(), "a.test", AltName::Dns("b.test".into())));
    assert!(!admits(Ca::new().pem(), "b.test", AltName::Uri(URI.into())));
    assert!(!admits(None, "b.test", AltName::Uri(URI.into())));
}

#[test]
fn the_machines_cas_replace_the_groups() {
    let (ca, mut details) = (Ca::new(), MemberTlsDetails::default());
    details.trusts_system = true;
    // On a machine with no CAs, the client can't be built.
    let client = Client::with_details(&MemberTls { ca: ca.pem(), name: Some("a.test".into()) }, &details);
    assert!(client.and_then(|client| shake_hands(&client, &server(&host(&[ca.issue("a.test")]), None))).is_err());
}

#[test]
fn a_host_falls_back_to_a_self_signed_certificate_only_while_it_has_no_other() {
    let ca = Ca::new();
    let admitted = [None, ca.issue("a.test")].map(|certificate| {
        let mut host = host(&[certificate]);
        host.falls_back_to_self_signed = true;
        [None, ca.pem()].map(|trusted| shake_hands(&client(trusted, |_| {}), &server(&host, None)).is_ok())
    });
    assert_eq!(admitted, [[true, false], [true, true]]);
}

#[test]
fn a_host_that_refuses_http2_offers_only_http1() {
    let mut host = host(&[Ca::new().issue("a.test")]);
    host.refuses_http2 = true;
    assert_eq!(server(&host, None).config.alpn_protocols, [b"http/1.1", b"http/1.0"]);
}

#[test]
fn a_name_that_is_not_sent_is_still_verified() {
    let ca = Ca::new();
    let client = client(ca.pem(), |details| details.omits_sni = true);
    let connection = shake_hands(&client, &server(&host(&[ca.issue("a.test")]), None));
    assert!(matches!(connection, Ok(Connection::Server(server)) if server.server_name().is_none()));
    assert!(shake_hands(&client, &server(&host(&[ca.issue("b.test")]), None)).is_err());
}

#[test]
fn a_member_that_is_not_verified_gets_the_client_certificate_in_a_resumed_session_too() {
    let ca = Ca::new();
    let (mut host, shown) = (host(&[Ca::new().issue("b.test")]), ca.issue("client"));
    (host.client_ca, host.admits_unverified) = (ca.pem(), true);
    let (client, server) = (client(None, |details| details.client_certificate = shown.clone()), server(&host, None));
    let expected = certificates(&shown.unwrap().chain);
    for kind in [HandshakeKind::Full, HandshakeKind::Resumed] {
        let connection = shake_hands(&client, &server).unwrap();
        assert_eq!((connection.handshake_kind(), connection.peer_certificates()), (Some(kind), expected.as_deref()));
    }
}

#[test]
fn the_depth_counts_only_the_intermediates_that_are_needed_in_any_order() {
    let root = Ca::new();
    let upper = root.intermediate("upper");
    let lower = upper.intermediate("lower");
    let depth = |trusted: &Ca, issuer: &Ca, sent: &[&Ca]| {
        let sent: String = sent.iter().map(|ca| ca.0.pem()).collect();
        let chain = certificates(&format!("{}{sent}", issuer.issue("client").unwrap().chain)).unwrap();
        ClientVerifier::new(&trusted.0.pem()).unwrap().depth(&chain)
    };
    assert_eq!(depth(&root, &root, &[&root, &lower]), Some(0));
    assert_eq!(depth(&root, &lower, &[&root, &upper, &lower]), Some(2));
    assert_eq!(depth(&upper, &lower, &[&lower, &upper]), Some(1));
    assert_eq!(depth(&root, &lower, &[&lower]), None);
    assert_eq!(depth(&Ca::new(), &root, &[&root]), None);
}
