use loadline_model::{Check, DualStack, Family, Protocol, Scope, Seconds, ServicePort, Severity};

use super::*;

fn read(service: &Service) -> Reading {
    super::read(&ObjectRef::new("test", "web"), service, None, &Options::default())
}

fn service(ports: &[(u16, Protocol)], annotations: &[(&str, &str)]) -> Service {
    let port = |&(port, protocol): &(u16, Protocol)| ServicePort::new(format!("p{port}"), protocol, port);
    let annotation = |&(key, text): &(&str, &str)| {
        (if key.contains('/') { key.into() } else { format!("loadline.io/{key}") }, text.to_owned())
    };
    Service {
        is_load_balancer: true,
        ports: ports.iter().map(port).collect(),
        annotations: annotations.iter().map(annotation).collect(),
        ..Service::default()
    }
}

fn tcp(annotations: &[(&str, &str)]) -> Service {
    service(&[(80, Protocol::Tcp), (443, Protocol::Tcp)], annotations)
}

#[track_caller]
fn the_diagnostic(service: &Service, severity: Severity, code: &str) -> String {
    let reading = read(service);
    let [diagnostic] = &reading.diagnostics[..] else { panic!("expected one: {:#?}", reading.diagnostics) };
    assert_eq!((diagnostic.severity, diagnostic.code.as_str()), (severity, code), "{diagnostic}");
    assert_eq!(reading.intent.is_none(), severity == Severity::Error);
    diagnostic.message.clone()
}

#[test]
fn every_row_has_a_sentence_and_an_example_and_default_that_parse() {
    for Explanation { key, row, .. } in explanations() {
        assert!(row.doc.ends_with('.'), "{key}");
        for text in row.default.into_iter().chain([row.example]) {
            assert!(row.grammar.parse(text).is_ok(), "{key}: {text}");
        }
    }
}

#[test]
fn every_default_of_a_dialect_parses() {
    for dialect in DIALECTS.iter().flat_map(|dialect| dialect.variants()) {
        for (setting, text) in dialect.defaults {
            assert!(dialect.default(*setting).is_some(), "{}: {setting:?} {text}", dialect.title());
        }
    }
}

#[test]
fn every_native_key_rejects_a_bad_value_by_name() {
    let bad = format!("a b\n{}", "x".repeat(2000));
    for Explanation { key, row, .. } in explanations().filter(|explanation| explanation.dialect == "native") {
        let message = the_diagnostic(
            &tcp(&[(&key, &bad)]),
            Severity::Error,
            if matches!(row.grammar, grammar::Grammar::Networks) { "invalid_cidr" } else { "invalid_annotation_value" },
        );
        assert!(message.starts_with(&key) && message.len() < 300 && !message.contains('\n'), "{message}");
    }
}

#[test]
fn a_plain_service_is_accepted_with_the_native_defaults() {
    let reading = read(&service(&[(53, Protocol::Udp), (53, Protocol::Tcp)], &[]));
    assert_eq!((reading.dialect.name, &reading.diagnostics[..]), ("native", &[][..]));
    let intent = reading.intent.unwrap();
    assert_eq!(intent.placement.scope, Scope::Public);
    let checks: Vec<_> =
        intent.listeners.into_iter().map(|listener| listener.policy.probe.map(|probe| probe.check)).collect();
    assert_eq!(checks, [Some(Check::Tcp), None]);
}

#[test]
fn a_ports_own_key_beats_the_general_one() {
    let intent = read(&tcp(&[("idle-timeout", "30"), ("port-443-idle-timeout", " 90\n")])).intent.unwrap();
    assert_eq!(
        intent.listeners.iter().map(|listener| listener.idle_timeout).collect::<Vec<_>>(),
        [Seconds(30), Seconds(90)]
    );
}

#[test]
fn a_number_out_of_range_gets_the_range() {
    let message = the_diagnostic(&tcp(&[("connect-timeout", "76")]), Severity::Error, "out_of_range");
    assert_eq!(message, "loadline.io/connect-timeout is \"76\", but must be 1 to 75 seconds");
}

#[test]
fn an_empty_value_is_unset_and_template_debris_is_named() {
    assert_eq!(read(&tcp(&[("scope", " ")])).diagnostics, []);
    for debris in ["<nil>", "${POOL}"] {
        the_diagnostic(&tcp(&[("pool", debris)]), Severity::Error, "unrendered_template");
    }
}

#[test]
fn a_misspelt_key_gets_the_nearest_real_one() {
    let message = the_diagnostic(&tcp(&[("idel-timeout", "9")]), Severity::Warning, "unknown_key");
    assert!(message.ends_with("loadline.io/idle-timeout"), "{message}");
    the_diagnostic(&tcp(&[("port-80-pool", "own")]), Severity::Warning, "unknown_key");
}

#[test]
fn a_key_that_changes_nothing_says_why() {
    let unused = |service| the_diagnostic(&service, Severity::Warning, "unused_key");
    assert!(unused(tcp(&[("probe-path", "/up")])).contains("only with an http probe"));
    assert!(unused(tcp(&[("port-81-idle-timeout", "9")])).contains("no port 81"));
    assert!(unused(tcp(&[("probe", "udp")])).contains("on a TCP port"));
    assert!(unused(service(&[(53, Protocol::Udp)], &[("proxy-protocol", "v2")])).contains("only to TCP ports"));
    let overridden = service(&[(80, Protocol::Tcp)], &[("idle-timeout", "9"), ("port-80-idle-timeout", "8")]);
    assert!(unused(overridden).contains("port-80-idle-timeout overrides it"));
}

#[test]
fn other_clouds_words_for_private_are_honoured_while_they_agree() {
    let gke = ("networking.gke.io/load-balancer-type", "Internal");
    let azure = "service.beta.kubernetes.io/azure-load-balancer-internal";
    let reading = read(&tcp(&[gke, (azure, "true")]));
    assert_eq!((reading.intent.unwrap().placement.scope, reading.diagnostics), (Scope::Private, vec![]));
    let message = the_diagnostic(&tcp(&[gke, (azure, "false")]), Severity::Error, "conflicting_keys");
    assert!(message.contains(azure) && message.contains(gke.0));
    assert_eq!(read(&tcp(&[gke, ("scope", "public")])).intent.unwrap().placement.scope, Scope::Public);
}

#[test]
fn a_word_for_private_counts_even_under_another_dialects_class() {
    let under_class = |key, text| read(&Service { class: Some("loadline.io/lb".into()), ..tcp(&[(key, text)]) });
    let (aws, volcengine) = (
        "service.beta.kubernetes.io/aws-load-balancer-internal",
        "service.beta.kubernetes.io/volcengine-loadbalancer-address-type",
    );
    for (key, text) in [(aws, "true"), (aws, "0.0.0.0/0"), (volcengine, "PRIVATE"), (volcengine, "intranet")] {
        assert_eq!(under_class(key, text).intent.unwrap().placement.scope, Scope::Private, "{key}: {text}");
    }
    assert_eq!(under_class(aws, "false").diagnostics[0].code, "unread_key");
}

#[test]
fn a_classic_variant_borrows_only_rows_that_exist_and_that_it_lacks() {
    for classic in DIALECTS.iter().filter_map(|dialect| dialect.classic) {
        let (lender, names) = classic.borrows.unwrap();
        for name in names {
            assert!(lender.row(name).is_some() && classic.rows.iter().all(|row| row.name != *name), "{name}");
        }
    }
}

#[test]
fn sctp_rejects_the_whole_service() {
    let mixed = service(&[(80, Protocol::Tcp), (9, Protocol::Sctp)], &[]);
    assert!(the_diagnostic(&mixed, Severity::Error, "unsupported_protocol").contains("SCTP"));
}

#[test]
fn the_source_ranges_field_wins_and_one_bad_entry_fails_the_list() {
    let mut service = tcp(&[("service.beta.kubernetes.io/load-balancer-source-ranges", "10.0.0.0/8, 192.0.2.9/24")]);
    let ranges = |service: &Service| format!("{:?}", read(service).intent.unwrap().access.source_ranges.unwrap());
    assert_eq!(ranges(&service), "[10.0.0.0/8, 192.0.2.0/24]");
    service.source_ranges = vec!["198.51.100.0/24".into()];
    assert_eq!(ranges(&service), "[198.51.100.0/24]");
    the_diagnostic(&Service { source_ranges: vec!["10.0.0.0/33".into()], ..tcp(&[]) }, Severity::Error, "invalid_cidr");
}

#[test]
fn families_follow_the_spec_or_else_the_fixed_addresses() {
    let wishes = |service: Service| -> Vec<_> {
        read(&service).intent.unwrap().placement.addresses.iter().map(|wish| (wish.family, wish.required)).collect()
    };
    assert_eq!(wishes(tcp(&[("addresses", "2001:db8::1")])), [(Family::IPv6, true)]);
    let prefer = Service { dual_stack: Some(DualStack::Prefer), ..tcp(&[]) };
    assert_eq!(wishes(prefer), [(Family::IPv4, true), (Family::IPv6, false)]);
    let mismatch = Service { families: vec![Family::IPv4], ..tcp(&[("addresses", "2001:db8::1")]) };
    the_diagnostic(&mismatch, Severity::Error, "family_mismatch");
}

#[test]
fn a_key_is_explained_by_any_of_its_forms() {
    for form in ["loadline.io/idle-timeout", "loadline.io/port-80-idle-timeout", "idle-timeout"] {
        assert_eq!(explain(form).unwrap().key, "loadline.io/idle-timeout");
    }
    assert!(explain("loadline.io/idle").is_none());
}

/// A Service whose HTTP port 80 has these rules, each written without its braces and its port.
fn with_rules(rules: &[&str]) -> Service {
    let rules: Vec<_> = rules.iter().map(|rule| format!(r#"{{"port": 80, {rule}}}"#)).collect();
    tcp(&[("protocol", "http"), ("rules", &format!("[{}]", rules.join(",")))])
}

#[test]
fn a_rule_with_a_misplaced_host_or_unclear_segments_is_rejected() {
    for (rule, words) in [
        (r#""match": "sni", "value": "a.test", "host": "a.test""#, "only a rule that matches path or segments"),
        (r#""match": "path", "value": "/", "host": "a b""#, r#"host is "a b", but must be a host name"#),
        (r#""match": "segments", "value": "/api;v=1""#, "a path with no semicolon"),
        (r#""match": "segments", "value": "/api/%2E%2e""#, "a path with no semicolon"),
    ] {
        let message = the_diagnostic(&with_rules(&[rule]), Severity::Error, "invalid_annotation_value");
        assert!(message.contains(words), "{message}");
    }
}

#[test]
fn a_rule_is_called_hidden_only_if_an_earlier_one_takes_all_its_requests() {
    let on_host = r#""match": "path", "value": "/api", "host": "a.test""#;
    let (segments, plain) = (r#""match": "segments", "value": "/api""#, r#""match": "path", "value": "/api""#);
    assert_eq!(read(&with_rules(&[on_host, segments, plain])).diagnostics, []);
    for rules in [[plain, on_host], [plain, segments], [r#""match": "host", "value": "a.test""#, on_host]] {
        assert!(the_diagnostic(&with_rules(&rules), Severity::Warning, "inactive_rule").contains("put it first"));
    }
}

#[test]
fn a_rules_conditions_are_stored_and_outlast_a_conversion() {
    let service = with_rules(&[r#""match": "segments", "value": "/api", "host": "A.test""#]);
    let converted = convert(&ObjectRef::new("test", "web"), &service, &Options::default()).unwrap().apply(&service);
    let conditions = read(&converted).intent.unwrap().rule_conditions(80).unwrap();
    assert_eq!(conditions.get(&0), loadline_model::RuleConditions::new(Some("a.test".into()), true).as_ref());
}

#[test]
fn a_guard_on_a_port_that_is_not_http_is_an_error() {
    let http = ("port-80-protocol", "http");
    let message = the_diagnostic(&tcp(&[http, ("auth-secret", "users")]), Severity::Error, "guard_not_served");
    assert!(message.contains("port 443"), "{message}");
    let intent = read(&tcp(&[http, ("port-80-auth-secret", "users")])).intent.unwrap();
    assert_eq!(Vec::from_iter(intent.guarded_ports()), [80]);
    let guest = [("protocol", "http"), ("shared-balancer", "edge"), ("server-group", "web"), ("body-limit", "1")];
    assert!(read(&tcp(&guest)).diagnostics.iter().any(|found| found.is_error() && found.code == "guard_not_served"));
}

#[test]
fn an_edit_that_misspells_one_ports_guard_is_rejected() {
    let with = |key| tcp(&[("protocol", "http"), ("port-80-auth-secret", "users"), (key, "users")]);
    let before = read(&with("port-443-auth-secret")).intent.unwrap();
    let name = ObjectRef::new("test", "web");
    let after = super::read(&name, &with("port-443-auth-secert"), Some(&before), &Options::default());
    assert_eq!((after.intent, after.diagnostics[0].code.as_str()), (None, "guard_not_read"));
}

#[test]
fn guards_are_stored_and_outlast_a_conversion() {
    let aws = ("service.beta.kubernetes.io/aws-load-balancer-internal", "true");
    let service = tcp(&[aws, ("protocol", "http"), ("port-80-body-limit", "2K"), ("requests-per-minute", "9")]);
    let converted = convert(&ObjectRef::new("test", "web"), &service, &Options::default()).unwrap().apply(&service);
    let [before, after] = [service, converted].map(|service| read(&service).intent.unwrap());
    assert_eq!([80, 443].map(|port| after.guards(port).unwrap().body_limit), [Some(2048), None]);
    assert_eq!([80, 443].map(|port| before.guards(port)), [80, 443].map(|port| after.guards(port)));
}
