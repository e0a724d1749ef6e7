use std::collections::{BTreeMap, BTreeSet};

use loadline_model::ingress::NGINX_PREFIX;
use loadline_model::{Filter, Service, Severity};

use super::*;

fn ingress(pairs: &[(&str, &str)]) -> Keys {
    let key = |name: &str| if name.contains('/') { name.into() } else { format!("{NGINX_PREFIX}{name}") };
    Keys::of_ingress(&pairs.iter().map(|(name, text)| (key(name), (*text).into())).collect())
}

fn config_map(pairs: &[(&str, &str)]) -> Keys {
    Keys::of_config_map(&pairs.iter().map(|(name, text)| ((*name).into(), Some((*text).into()))).collect())
}

#[test]
fn every_row_has_its_own_name_and_a_valid_default() {
    let mut names = BTreeSet::new();
    for key in keys() {
        assert!(names.insert((key.place == Place::IngressClass, key.name)), "{}", key.name);
        assert!(key.default.is_none_or(|default| key.form.parse(default).is_some()), "{}", key.name);
        assert_eq!(explain(&key.full_name()).map(|found| found.place), Some(key.place));
    }
}

#[test]
fn each_kind_of_key_gets_its_verdict() {
    use Severity::*;
    for (name, text, severity, code, refusal) in [
        ("proxy-buffer-size", "16k", Note, "inert_key", Refusal::None),
        ("proxy-http-version", "1.1", Note, "inert_key", Refusal::None),
        ("proxy-http-version", "1.0", Warning, "unserved_key", Refusal::None),
        ("load-balance", "ewma", Note, "differs", Refusal::None),
        ("proxy-read-timeout", "60s", Warning, "invalid_value", Refusal::None),
        ("proxy-body-sise", "8m", Warning, "unknown_key", Refusal::None),
        ("cors-max-age", "5", Warning, "unused_key", Refusal::None),
        ("ingress.kubernetes.io/ssl-redirect", "false", Warning, "unread_key", Refusal::None),
        ("enable-modsecurity", "false", Note, "inert_key", Refusal::None),
        ("enable-modsecurity", "true", Error, "refused_key", Refusal::Paths),
        ("backend-protocol", "fcgi", Error, "refused_key", Refusal::Paths),
        ("whitelist-source-range", "10.0.0.0/33", Error, "invalid_value", Refusal::Paths),
        ("whitelist-source-range", " , ", Error, "invalid_value", Refusal::Paths),
        ("whitelist-sourcerange", "10.0.0.0/8", Error, "unknown_key", Refusal::Paths),
        ("nginx.ingres.kubernetes.io/auth-url", "http://a.test", Error, "unknown_key", Refusal::Paths),
        ("nginx.ingress.k8s.io/whitelist-source-range", "10.0.0.0/8", Error, "unknown_key", Refusal::Paths),
        ("nginx.kubernetes.io/auth-url", "http://a.test", Error, "unknown_key", Refusal::Paths),
        ("nginx.kubernetes.io/ssl-redirect", "false", Warning, "unknown_key", Refusal::None),
        ("ingress.kubernetes.io/auth-url", "http://a.test", Warning, "unread_key", Refusal::None),
        ("loadline.io/auth-secret", "users", Error, "guard_not_read", Refusal::Paths),
        ("loadline.io/port-443-source-ranges", "10.0.0.0/8", Error, "guard_not_read", Refusal::Paths),
        ("loadline.io/scope", "private", Error, "guard_not_read", Refusal::Paths),
        ("loadline.io/scope", "public", Warning, "unread_key", Refusal::None),
        ("auth-secret", "users", Error, "missing_key", Refusal::Paths),
        ("server-snippet", "deny all;", Error, "refused_key", Refusal::Hosts),
        ("auth-tls-secrets", "a/ca", Error, "unknown_key", Refusal::Hosts),
    ] {
        let keys = ingress(&[(name, text)]);
        let found: Vec<_> = keys.diagnostics.iter().map(|found| (found.severity, found.code.as_str())).collect();
        assert_eq!((found, keys.refusal), (vec![(severity, code)], refusal), "{name}: {text}");
    }
}

#[test]
fn a_native_guard_on_an_ingress_or_a_class_names_the_annotation_that_does_its_job() {
    let (key, text) = ("loadline.io/request-source-ranges", "10.0.0.0/8");
    let class = Service { annotations: [(key.to_owned(), text.to_owned())].into(), ..Service::default() };
    for found in [ingress(&[(key, text)]).diagnostics, class_service(&class).1] {
        assert!(found[0].message.contains(&format!("use {NGINX_PREFIX}allowlist-source-range")), "{found:?}");
    }
}

#[test]
fn a_suggestion_never_inverts_a_list() {
    for (keys, meant) in [
        (ingress(&[("blacklist-source-range", "10.0.0.0/8")]), "denylist-source-range"),
        (ingress(&[("blocklist-source-range", "10.0.0.0/8")]), "denylist-source-range"),
        (config_map(&[("allowlist-source-range", "10.0.0.0/8")]), "whitelist-source-range"),
        (config_map(&[("block-cidr", "10.0.0.0/8")]), "block-cidrs"),
    ] {
        assert!(keys.diagnostics[0].message.contains(meant) && keys.refusal == Refusal::Paths, "{keys:?}");
    }
}

#[test]
fn an_origin_that_can_never_match_is_dropped_with_a_warning() {
    let origins = "a.test, https://a.test/, $http_origin, https://*.a.test:8443, null";
    let keys = ingress(&[("enable-cors", "true"), ("cors-allow-origin", origins)]);
    let found: Vec<_> = keys.diagnostics.iter().map(|found| (found.severity, found.code.as_str())).collect();
    assert_eq!(found, [(Severity::Warning, "invalid_value"); 3]);
    assert_eq!(Settings::of_class(&keys).list("cors-allow-origin"), ["https://*.a.test:8443", "null"]);
}

#[test]
fn a_key_that_another_key_makes_harmless_is_no_difference() {
    let codes = |pairs| ingress(pairs).diagnostics.into_iter().map(|found| found.code).collect::<Vec<_>>();
    assert_eq!(codes(&[("proxy-send-timeout", "90"), ("proxy-read-timeout", "30")]), ["differs"]);
    assert!(codes(&[("proxy-send-timeout", "90"), ("proxy-read-timeout", "90")]).is_empty());
    assert_eq!(codes(&[("ingress.kubernetes.io/ssl-redirect", "false"), ("ssl-redirect", "false")]), ["inert_key"]);
}

#[test]
fn an_annotation_replaces_the_config_maps_value_which_replaces_the_default() {
    let (none, global) = (Keys::default(), config_map(&[("proxy-body-size", "2k")]));
    let limit = |keys: &Keys, global: &Keys| Settings::new(keys, global).guards().body_limit;
    assert_eq!(limit(&none, &none), Some(1 << 20));
    assert_eq!(limit(&none, &global), Some(2048));
    assert_eq!(limit(&ingress(&[("proxy-body-size", "0")]), &global), None);
}

#[test]
fn a_guard_of_the_config_map_is_served_or_refuses_every_path() {
    for name in ["block-user-agents", "block-referers", "http-snippet", "server-snippet", "block-cidrs", "block-cidr"] {
        assert_eq!(config_map(&[(name, "x")]).refusal, Refusal::Paths, "{name}");
    }
    let global = config_map(&[("global-auth-url", "http://a.test")]);
    let asks = |pairs| Settings::new(&ingress(pairs), &global).guards().external_auth.is_some();
    assert!(asks(&[]) && !asks(&[("enable-global-auth", "false")]));
}

#[test]
fn a_deny_list_alone_never_satisfies_any() {
    let keys = ingress(&[("satisfy", "any"), ("denylist-source-range", "10.0.0.1"), ("auth-url", "http://a.test")]);
    assert!(!Settings::new(&keys, &Keys::default()).guards().satisfy_any);
}

#[test]
fn no_header_names_the_client_after_a_proxy_header() {
    let global = config_map(&[("use-proxy-protocol", "true"), ("use-forwarded-headers", "true")]);
    let filters = Settings::of_class(&global).identity();
    assert!(matches!(&filters[0], Filter::TrustedProxies(trusted) if trusted.header.is_empty()));
}

#[test]
fn a_class_gets_its_ports_and_loses_the_keys_that_no_dialect_reads() {
    let annotations = BTreeMap::from([("loadline.io/http-port".to_owned(), "8080".to_owned())]);
    let (service, diagnostics) = class_service(&Service { annotations, ..Service::default() });
    assert_eq!(service.ports.iter().map(|port| port.port).collect::<Vec<_>>(), [8080, 443]);
    assert!(diagnostics.is_empty() && !service.annotations.contains_key("loadline.io/http-port"));
}
