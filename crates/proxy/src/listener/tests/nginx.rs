//! The listener of an IngressClass, which has nginx's semantics.

use super::*;

/// These hosts and a default one, all owned by a class.
fn of_class(hosts: &[VirtualHost]) -> Vec<VirtualHost> {
    let mut hosts = [hosts, &[host("", TlsMode::Https)]].concat();
    hosts.iter_mut().for_each(|host| host.owner = Arc::new(Owner::IngressClass("nginx".into())));
    hosts
}

fn after_edit(before: &[VirtualHost], shown: &str, after: &[VirtualHost]) -> Option<CloseReason> {
    let before = config(&of_class(before), None);
    admission(&before, shown).objection(&config(&of_class(after), Some(&before)), CLIENT, false)
}

fn ca() -> String {
    loadline_tls::self_signed("client").unwrap().0
}

#[test]
fn only_a_host_that_verifies_clients_or_passes_through_is_misdirected() {
    let hosts = [checking(&ca(), true), host("b.test", TlsMode::Https), host("raw.test", TlsMode::Passthrough)];
    let config = config(&of_class(&hosts), None);
    for (sni, host, is_misdirected) in [
        (Some("a.test"), Some("A.test.:443"), false),
        (Some("a.test"), None, false),
        (Some("a.test"), Some("b.test"), false),
        (Some("b.test"), Some("unknown.example"), false),
        (None, Some("b.test"), false),
        (None, Some("a.test"), true),
        (Some("b.test"), Some("A.test.:443"), true),
        (Some("b.test"), Some("raw.test"), true),
        (Some("raw.test"), None, true),
    ] {
        assert_eq!(
            config.is_misdirected(MatchInput::request(sni, host, "/"), false),
            is_misdirected,
            "{sni:?} {host:?}"
        );
    }
}

#[test]
fn a_connection_outlasts_the_coming_and_going_of_its_host_and_a_new_certificate() {
    let (https, ca) = (|| [host("a.test", TlsMode::Https)], ca());
    assert_eq!(after_edit(&[], "", &https()), None);
    assert_eq!(after_edit(&[], "", &[host("a.test", TlsMode::Passthrough)]), None);
    assert_eq!(after_edit(&https(), "", &[]), None);
    assert_eq!(after_edit(&https(), "", &https()), None);
    assert_eq!(after_edit(&[checking(&ca, true)], &ca, &[]), None);
    assert_eq!(after_edit(&[checking(&ca, true)], &ca, &[checking(&ca, true), host("b.test", TlsMode::Https)]), None);
}

#[test]
fn a_passthrough_drains_when_its_name_falls_to_the_default_host() {
    let before = config(&of_class(&[host("a.test", TlsMode::Passthrough)]), None);
    for (after, reason) in [("b.test", None), ("a.test", Some(CloseReason::ProtocolChanged))] {
        let chosen = ChosenHost::new(before.tls_host(Some("a.test")).unwrap(), Some("a.test".into()), None);
        let after = config(&of_class(&[host(after, TlsMode::Https)]), Some(&before));
        assert_eq!(Admission::by_host(chosen, &before).objection(&after, CLIENT, true), reason);
    }
}

#[test]
fn a_connection_ends_when_its_server_name_gets_other_cas() {
    let (first, second, closed) = (ca(), ca(), Some(CloseReason::ClientCaChanged));
    let mut wildcard = checking(&first, true);
    wildcard.names = vec![HostMatch::of("*.test")];
    assert_eq!(after_edit(&[checking(&first, true)], &first, &[checking(&second, true)]), closed);
    assert_eq!(after_edit(&[checking(&first, true)], &first, &[host("a.test", TlsMode::Https)]), closed);
    assert_eq!(after_edit(&[wildcard], &first, &[checking(&second, true)]), closed);
    assert_eq!(after_edit(&[], "", &[checking(&first, true)]), closed);
}

#[test]
fn filters_learn_of_any_certificate_and_whether_the_cas_vouch_for_it() {
    let (trusted, other) = (ca(), ca());
    let shown = |ca: &str, pem: &str| {
        let config = config(&of_class(&[checking(ca, true)]), None);
        admission(&config, pem).take_certificate().map(|shown| (shown.depth, shown.pem))
    };
    assert_eq!(shown(&trusted, &trusted), Some((Some(0), trusted.clone())));
    assert_eq!(shown(&trusted, &other), Some((None, other.clone())));
    assert_eq!(shown("", &other), Some((None, other)));
    assert_eq!(shown(&trusted, ""), None);
}
