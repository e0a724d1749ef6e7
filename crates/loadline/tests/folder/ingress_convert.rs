//! `convert`, on Ingresses.

use loadline_lab::ingress::{EditIngress, config_map};
use loadline_lab::pki::Authority;
use loadline_model::{Input, Spec};
use loadline_objects::Kind;
use loadline_objects::manifest::Manifest;
use serde_json::{Value, json};

use crate::commands::check_text;
use crate::convert::convert;

const INVENTORY: &str = "# The pool.
apiVersion: loadline.io/v1alpha1
kind: AddressPool
metadata: {name: default}
spec: {scope: Public, addresses: [192.0.2.0/24]}
---
apiVersion: v1
kind: Service
metadata: {name: web}   # stays
spec: {ports: [{name: http, port: 80}]}
";

/// An Ingress for shop.test. Its annotations are given without their prefix.
fn ingress(name: &str, (path, kind): (&str, &str), keys: &[(&str, &str)]) -> Value {
    let annotations: Value =
        keys.iter().map(|(key, text)| (format!("nginx.ingress.kubernetes.io/{key}"), *text)).collect();
    let path =
        json!({"path": path, "pathType": kind, "backend": {"service": {"name": "web", "port": {"name": "http"}}}});
    json!({
        "apiVersion": "networking.k8s.io/v1",
        "kind": "Ingress",
        "metadata": {"name": name, "annotations": annotations},
        "spec": {"ingressClassName": "loadline", "rules": [{"host": "shop.test", "http": {"paths": [path]}}]},
    })
}

const ROOT: (&str, &str) = ("/", "Prefix");

fn manifest(objects: &[Value]) -> String {
    objects.iter().fold(INVENTORY.into(), |text, object| format!("{text}---\n{object}\n"))
}

/// The output and the diagnostics, once `check` has passed the output.
fn converted(objects: &[Value]) -> (String, String) {
    let (code, output, said) = convert(manifest(objects));
    assert!(code == 0 && output.starts_with(INVENTORY) && !output.contains("\"Ingress\""), "{said}{output}");
    let (code, verdicts) = check_text(&[], &output);
    assert_eq!(code, 0, "{verdicts}{output}");
    (output, said)
}

fn specs(output: &str, kind: Kind) -> Vec<Spec> {
    let objects = Manifest::parse("", output).objects.into_iter().filter(|object| object.id.kind == kind);
    let spec = |input| if let Input::Resource(_, Some(resource)) = input { Some(resource.spec.clone()) } else { None };
    objects.flat_map(|object| object.content.unwrap()).filter_map(spec).collect()
}

fn assert_has(text: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(text.contains(part), "{part} is not in:\n{text}"));
}

fn with_tls(mut ingress: Value, namespace: &str, host: &str) -> [Value; 2] {
    let mut secret = Authority::default().issue(host).secret(host, "");
    ingress["spec"]["tls"] = json!([{"hosts": [host], "secretName": host}]);
    ingress["spec"]["rules"][0]["host"] = host.into();
    (ingress["metadata"]["namespace"], secret["metadata"]["namespace"]) = (namespace.into(), namespace.into());
    [ingress, secret]
}

#[test]
fn an_ingress_becomes_a_gateway_routes_and_a_policy_with_its_guards() {
    let keys = [
        ("rewrite-target", "/v2/$2"),
        ("whitelist-source-range", "10.0.0.0/8"),
        ("limit-rps", "5"),
        ("enable-cors", "true"),
        ("proxy-read-timeout", "90"),
        ("proxy-next-upstream", "http_502"),
        ("affinity", "cookie"),
    ];
    let api = ingress("api", ("/api(/|$)(.*)", "ImplementationSpecific"), &keys);
    let (output, said) = converted(&with_tls(api, "default", "shop.test"));
    assert_has(
        &output,
        &["value: /api\n", "replacePrefixMatch: /v2\n", "scheme: https", "backendRequest: 90s", "- 502"],
    );
    assert_has(&output, &["type: CORS", "allowCredentials: false", "strict-transport-security"]);
    assert_has(&said, &["affinity has no form in Gateway API", "loadline.io/sticky-cookie", "X-Forwarded-For"]);
    assert_has(&said, &["enable-cors loses Access-Control-Allow-Credentials"]);
    assert!(!said.contains("no longer works"), "{said}");
    let [Spec::RoutePolicy(policy)] = &specs(&output, Kind::RoutePolicy)[..] else { panic!("{output}") };
    assert_eq!((&policy.guards.allow[..], policy.guards.body_limit), (&["10.0.0.0/8".to_owned()][..], Some(1 << 20)));
    assert_eq!(
        (policy.targets[0].name.as_str(), policy.guards.rate_limit.as_ref().unwrap().per_second),
        ("api", Some(5))
    );
    assert_eq!(convert(&output), (0, output, String::new()));
}

#[test]
fn a_canary_becomes_rules_and_weights_of_the_main_route() {
    let keys =
        [("canary", "true"), ("canary-by-header", "X-Try"), ("canary-by-cookie", "try"), ("canary-weight", "30")];
    let (output, _) = converted(&[ingress("main", ROOT, &[]), ingress("next", ROOT, &keys)]);
    assert_eq!(specs(&output, Kind::HttpRoute).len(), 1);
    assert_has(&output, &["name: x-try", "try=always", "weight: 70", "weight: 30"]);
}

#[test]
fn redirects_grpc_and_passthrough_each_get_their_form() {
    for (keys, part) in [
        (("permanent-redirect", "https://new.test$request_uri"), "hostname: new.test"),
        (("app-root", "/start"), "replaceFullPath: /start"),
        (("backend-protocol", "GRPC"), "kind: GRPCRoute"),
        (("ssl-passthrough", "true"), "kind: TLSRoute"),
    ] {
        assert_has(&converted(&[ingress("web", ROOT, &[keys])]).0, &[part]);
    }
}

#[test]
fn many_hosts_of_several_namespaces_get_listener_sets_and_grants() {
    let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web", "namespace": "shop"},
        "spec": {"ports": [{"name": "http", "port": 80}]}});
    let host = |index: usize| {
        with_tls(ingress(&format!("n{index}"), ROOT, &[]), ["default", "shop"][index % 2], &format!("n{index}.test"))
    };
    let items: Vec<_> = (0..70).flat_map(host).chain([service]).collect();
    let (output, _) = converted(&[json!({"apiVersion": "v1", "kind": "List", "items": items})]);
    let counts = [Kind::Gateway, Kind::ListenerSet, Kind::ReferenceGrant].map(|kind| specs(&output, kind).len());
    assert_eq!(counts, [1, 1, 6]);
}

#[test]
fn a_guard_that_cannot_be_carried_over_leaves_every_ingress_of_its_host_as_it_is() {
    for (kind, key, cause) in [
        ("Prefix", ("configuration-snippet", "deny all;"), "configuration-snippet can't be converted"),
        ("Prefix", ("auth-tls-secret", "default/ca"), "auth-tls-secret is a guard"),
        ("Prefix", ("whitelist-source-range", "the office"), "whitelist-source-range can't be converted"),
        ("Prefix", ("auth-url", "http://auth.test/$service_name"), "has a variable"),
        ("ImplementationSpecific", ("whitelist-source-range", "10.0.0.0/8"), "could pass by a guard"),
    ] {
        let input = manifest(&[ingress("open", ROOT, &[]), ingress("admin", ("/admin", kind), &[key])]);
        let (code, output, said) = convert(&input);
        assert_eq!((code, output), (1, input));
        assert_has(&said, &[cause, "shares a host with Ingress default/admin"]);
    }
}

#[test]
fn another_controllers_ingress_stays_and_names_the_flag() {
    let mut foreign = ingress("web", ROOT, &[]);
    foreign["spec"]["ingressClassName"] = "traefik".into();
    let input = manifest(&[foreign]);
    let (code, output, said) = convert(&input);
    assert_eq!((code, output), (0, input));
    assert_has(&said, &["--ingress-class traefik"]);
}

#[test]
fn the_class_nginx_is_converted_with_its_usual_config_map_and_no_flag() {
    let web = ingress("web", ROOT, &[]).of_class("nginx");
    let settings = config_map("ingress-nginx/ingress-nginx-controller", &[("whitelist-source-range", "10.0.0.0/8")]);
    let (output, said) = converted(&[web.clone(), settings]);
    let [Spec::RoutePolicy(policy)] = &specs(&output, Kind::RoutePolicy)[..] else { panic!("{output}") };
    assert_eq!(policy.guards.allow, ["10.0.0.0/8"]);
    assert_has(&said, &["has no Secret for shop.test, so HTTPS to it no longer works"]);
    assert!(!said.contains("is not read"), "{said}");
    assert_has(&converted(&[web]).1, &["ConfigMap, which may hold guards, is not read"]);
}
