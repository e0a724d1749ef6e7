use loadline_model::{Change, ObjectRef};
use serde_json::json;

use super::*;
use crate::ObjectId;
use crate::manifest::Manifest;

fn parse(version: &str, kind: &str, spec: &str) -> Manifest {
    let head = format!("apiVersion: gateway.networking.k8s.io/{version}\nkind: {kind}\nmetadata: {{name: web}}");
    Manifest::parse("web.yaml", &format!("{head}\nspec: {spec}\n"))
}

fn read_as(version: &str, kind: &str, spec: &str) -> Result<Vec<Input>, Vec<Diagnostic>> {
    let mut manifest = parse(version, kind, spec);
    assert_eq!(manifest.faults, []);
    manifest.objects.remove(0).content
}

/// Each case is a value for the `@` in `spec`, and the one field that is then at fault, after `prefix`.
fn refuses(kind: &str, spec: &str, prefix: &str, cases: &[(&str, &str)]) {
    for (value, field) in cases {
        let faults = read_as("v1", kind, &spec.replace('@', value)).expect_err(value);
        let keys: Vec<_> = faults.iter().map(|fault| fault.key.as_str()).collect();
        assert_eq!(keys, [format!("{prefix}{field}")], "{value}: {faults:?}");
    }
}

#[test]
fn a_gateway_is_refused_at_the_field_that_its_definition_would_refuse() {
    let listeners = [
        ("", ""),
        ("{name: a, port: 0, protocol: HTTP}", "[0].port"),
        ("{name: A, port: 80, protocol: HTTP}", "[0].name"),
        ("{name: a, port: 80}", "[0].protocol"),
        ("{name: a, port: 80, protocol: HTTP, hostname: 'a.*.com'}", "[0].hostname"),
        ("{name: a, port: 80, protocol: TCP, hostname: a.com}", "[0].hostname"),
        ("{name: a, port: 80, protocol: HTTP, tls: {}}", "[0].tls"),
        ("{name: a, port: 443, protocol: TLS}", "[0].tls"),
        ("{name: a, port: 443, protocol: HTTPS, tls: {mode: Passthrough}}", "[0].tls.mode"),
        ("{name: a, port: 443, protocol: HTTPS, tls: {}}", "[0].tls.certificateRefs"),
        ("{name: a, port: 80, protocol: HTTP}, {name: a, port: 81, protocol: HTTP}", "[1].name"),
        ("{name: a, port: 80, protocol: HTTP}, {name: b, port: 80, protocol: HTTP}", "[1].port"),
    ];
    refuses("Gateway", "{gatewayClassName: a, listeners: [@]}", "spec.listeners", &listeners);
    refuses("ListenerSet", "{parentRef: {name: a}, listeners: [@]}", "spec.listeners", &listeners);
    let others = [
        ("addresses: [{value: 192.0.2.0/24}]", "addresses[0].value"),
        ("addresses: [{value: 192.0.2.1}, {type: IPAddress, value: 192.0.2.1}]", "addresses[1].value"),
        ("infrastructure: {labels: {a: 'b c'}}", "infrastructure.labels.a"),
        ("infrastructure: {annotations: {a/b/c: d}}", "infrastructure.annotations.a/b/c"),
        ("allowedListeners: {namespaces: {selector: {labels: {}}}}", "allowedListeners.namespaces.selector.labels"),
        ("tls: {frontend: {}}", "tls.frontend.default"),
    ];
    refuses("Gateway", "{gatewayClassName: a, listeners: [{name: a, port: 80, protocol: HTTP}], @}", "spec.", &others);
}

#[test]
fn a_rule_is_refused_at_the_field_that_its_definition_would_refuse() {
    let paths = ["a", "/a//b", "/a/../b", "/a/.", "/a%2Fb", "/a#b", "/a%2", "/a b"].map(|path| (path, "value"));
    refuses("HTTPRoute", "{rules: [{matches: [{path: {value: '@'}}]}]}", "spec.rules[0].matches[0].path.", &paths);
    let rewrite = "{type: URLRewrite, urlRewrite: {path: {type: ReplacePrefixMatch, replacePrefixMatch: /}}}";
    let rules = [
        ("backendRefs: [{name: a}]", "backendRefs[0].port"),
        ("backendRefs: [{name: a, port: '80'}]", "backendRefs[0].port"),
        ("backendRef: []", "backendRef"),
        ("matches: [{method: get}]", "matches[0].method"),
        ("matches: [{headers: [{name: a, value: b}, {name: a, value: c}]}]", "matches[0].headers[1].name"),
        ("timeouts: {request: 1s, backendRequest: 2s}", "timeouts.backendRequest"),
        ("retry: {codes: [200]}", "retry.codes[0]"),
        ("filters: [{type: RequestRedirect, requestRedirect: {}}], backendRefs: [{name: a, port: 1}]", "filters[0]"),
        (&format!("matches: [{{path: {{type: Exact}}}}], filters: [{rewrite}]"), "matches"),
    ];
    refuses("HTTPRoute", "{rules: [{@}]}", "spec.rules[0].", &rules);
    let methods = [("{}", ""), ("{service: a/b}", ".service"), ("{method: 1a}", ".method"), ("GET", "")];
    refuses("GRPCRoute", "{rules: [{matches: [{method: @}]}]}", "spec.rules[0].matches[0].method", &methods);
}

#[test]
fn a_filter_is_refused_at_the_field_that_its_definition_would_refuse() {
    let mirror =
        |share: &str| format!("{{type: RequestMirror, requestMirror: {{backendRef: {{name: a, port: 1}}, {share}}}}}");
    let filters = [
        ("{type: CORS}", "[0].cors"),
        ("{type: CORS, cors: {}, urlRewrite: {}}", "[0].urlRewrite"),
        ("{type: CORS, cors: {}}, {type: CORS, cors: {}}", "[1].type"),
        ("{type: URLRewrite, urlRewrite: {}}, {type: RequestRedirect, requestRedirect: {}}", "[1].type"),
        ("{type: CORS, cors: {allowOrigins: ['https://a.com/']}}", "[0].cors.allowOrigins[0]"),
        ("{type: CORS, cors: {allowMethods: [GET, '*']}}", "[0].cors.allowMethods[1]"),
        ("{type: RequestRedirect, requestRedirect: {statusCode: 304}}", "[0].requestRedirect.statusCode"),
        (&mirror("fraction: {numerator: 101}"), "[0].requestMirror.fraction.numerator"),
        (&mirror("percent: 1, fraction: {numerator: 1}"), "[0].requestMirror.fraction"),
    ];
    refuses("HTTPRoute", "{rules: [{filters: [@]}]}", "spec.rules[0].filters", &filters);
}

#[test]
fn the_other_kinds_and_the_limits_are_checked_too() {
    let many = |item: &str, count| vec![item; count].join(", ");
    let routes = [
        ("parentRefs: [{name: a}, {name: a, kind: Gateway, sectionName: b}]", "parentRefs[1]"),
        (&format!("hostnames: [{}]", many("a.com", 17)), "hostnames"),
        (&format!("rules: [{}]", many(&format!("{{matches: [{}]}}", many("{}", 43)), 3)), "rules"),
    ];
    refuses("HTTPRoute", "{@}", "spec.", &routes);
    let names = [("", "hostnames"), (", hostnames: [192.0.2.1]", "hostnames[0]")];
    refuses("TLSRoute", "{rules: [{backendRefs: [{name: a, port: 1}]}]@}", "spec.", &names);
    refuses("GatewayClass", "@", "spec", &[("{controllerName: loadline}", ".controllerName"), ("", "")]);
    refuses("ReferenceGrant", "{to: [{group: '', kind: Secret}], from: [@]}", "spec.", &[("", "from")]);
    let policy = "{targetRefs: [{group: '', kind: Service, name: a}], validation: {hostname: a.com@}}";
    let roots = [("", "caCertificateRefs"), (", wellKnownCACertificates: system", "wellKnownCACertificates")];
    refuses("BackendTLSPolicy", policy, "spec.validation.", &roots);
}

#[test]
fn a_field_of_the_experimental_channel_or_of_another_kind_is_named_as_such() {
    let faults = read_as("v1", "HTTPRoute", "\n  rules:\n    - name: a\n      sessionPersistence: {}").unwrap_err();
    assert_eq!((faults[0].code.as_str(), faults[0].line), ("experimental_field", Some(7)));
    let faults = read_as("v1", "HTTPRoute", "{rules: [{filters: [{type: ExternalAuth, externalAuth: {}}]}]}");
    assert!(faults.unwrap_err().iter().all(|fault| fault.message.contains("experimental channel")));
    let faults = read_as("v1", "GRPCRoute", "{rules: [{timeouts: {}}]}").unwrap_err();
    assert!(faults[0].message.contains("only of HTTPRoute"), "{faults:?}");

    let stored = json!({"metadata": {}, "spec": {"useDefaultGateways": "All"}});
    assert!(ObjectId::new(Kind::HttpRoute, "shop", "web").decode(&stored).is_ok());
    assert_eq!(experimental_fields(Kind::HttpRoute, &stored)[0].key, "spec.useDefaultGateways");
}

#[test]
fn a_manifest_gets_the_defaults_of_a_cluster_and_loses_its_nulls() {
    let whole = "{rules: [{matches: [{path: {type: PathPrefix, value: /}}]}]}";
    assert_eq!(read_as("v1", "HTTPRoute", "{hostnames: null}").unwrap(), read_as("v1", "HTTPRoute", whole).unwrap());
}

#[test]
fn a_manifest_may_have_any_version_that_had_these_fields() {
    let rule = "{backendRefs: [{name: a, port: 1}]}";
    assert!(read_as("v1alpha2", "TLSRoute", &format!("{{rules: [{rule}, {rule}]}}")).is_ok());
    assert!(read_as("v1beta1", "HTTPRoute", "{}").is_ok());
    assert!(parse("v1alpha2", "BackendTLSPolicy", "{}").faults[0].message.ends_with(V1));
    let istio = Manifest::parse("a", "apiVersion: networking.istio.io/v1\nkind: Gateway\nmetadata: {name: a}\n");
    assert!(istio.objects.is_empty() && istio.faults.is_empty());
}

#[test]
fn a_route_survives_being_stored_as_json() {
    let spec =
        "{parentRefs: [{name: a}], rules: [{matches: [{method: {service: a.B}, headers: [{name: a, value: b}]}]}]}";
    let inputs = read_as("v1", "GRPCRoute", spec).unwrap();
    assert_eq!(serde_json::from_value::<Vec<Input>>(json!(inputs)).unwrap(), inputs);
    assert_eq!(json!(Kind::GrpcRoute), "GRPCRoute");
}

#[test]
fn a_gateway_is_also_a_balancer_with_its_keys_and_its_addresses() {
    let object = json!({
        "metadata": {"generation": 3, "annotations": {"a": "metadata", LAST_APPLIED: "{}"}},
        "spec": {
            "gatewayClassName": "a",
            "listeners": [],
            "infrastructure": {"annotations": {"a": "spec", "b": "spec"}},
        },
        "status": {
            "addresses": [{"type": "IPAddress", "value": "192.0.2.1"}],
            "conditions": [{"type": "Accepted", "status": "True"}, {"type": READY_CONDITION, "status": "True"}],
        },
    });
    let id = ObjectId::new(Kind::Gateway, "shop", "edge");
    let inputs = id.decode(&object).unwrap();
    let [Input::Change(Change::Service(name, Some(service))), Input::Resource(resource_id, Some(resource))] =
        &inputs[..]
    else {
        panic!("{inputs:?}")
    };
    assert_eq!((Owner::of(name), ObjectId::from(resource_id), resource.generation), (id.owner().unwrap(), id, 3));
    assert_eq!(json!(service.annotations), json!({"a": "metadata", "b": "spec"}));
    assert_eq!(service.status.ingress, [Ingress { ip: "192.0.2.1".parse().ok(), hostname: None, proxied: true }]);
    assert_eq!(service.status.conditions.iter().map(|found| &found.kind).collect::<Vec<_>>(), [READY_CONDITION]);
}

#[test]
fn a_folder_has_the_cas_of_config_maps_and_only_the_namespaces_with_labels() {
    let (pem, _) = loadline_tls::self_signed("ca").unwrap();
    let object = |kind, name, data| json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, "data": data});
    let list = json!({"apiVersion": "v1", "kind": "List", "items": [
        object("ConfigMap", "good", json!({"ca.crt": pem, "other": "text"})),
        object("ConfigMap", "bad", json!({"ca.crt": "text"})),
        object("ConfigMap", "other", json!({"port": 80})),
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "plain"}},
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "shop", "labels": {"team": "a"}}},
    ]});
    let objects = Manifest::parse("a", &list.to_string()).objects;
    let bundle = |name, pem: &str| Input::CaBundle(ObjectRef::new("default", name), Some(pem.into()));
    let labels = Input::NamespaceLabels("shop".into(), Some([("team".into(), "a".into())].into()));
    let mut inputs: Vec<_> = objects.into_iter().flat_map(|object| object.content.unwrap()).collect();
    inputs.retain(|input| !matches!(input, Input::ConfigMap(..) | Input::CaBundle(_, None)));
    assert_eq!(inputs, [bundle("good", &pem), bundle("bad", ""), Change::Tenancy("shop".into(), None).into(), labels]);
}

#[test]
fn a_misspelt_parent_is_refused_and_another_projects_is_not() {
    let parents = [
        ("kind: gateway", "kind"),
        ("kind: Service", "kind"),
        ("group: ''", "group"),
        ("group: networking.k8s.io", "group"),
        ("group: gateway.networking.x-k8s.io, kind: XListenerSet", "group"),
    ];
    refuses("HTTPRoute", "{parentRefs: [{name: a, @}]}", "spec.parentRefs[0].", &parents);
    let set = "{parentRef: {name: a, @}, listeners: [{name: a, port: 80, protocol: HTTP}]}";
    refuses("ListenerSet", set, "spec.parentRef.", &[("kind: gateway", "kind"), ("kind: ListenerSet", "kind")]);
    let others = "{parentRefs: [{name: a, group: '', kind: Service}, {name: b, group: networking.istio.io}]}";
    assert!(read_as("v1", "HTTPRoute", others).is_ok());
}

#[test]
fn a_misspelt_kind_or_group_is_a_fault_of_its_file() {
    for (group, kind, advice) in [
        ("gateway.networking.k8s.io", "HTTPRoutes", "write this as kind: HTTPRoute with"),
        ("gateway.networking.k8s.io", "HTPRoute", "Gateway API has no kind"),
        ("networking.k8s.io", "HTTPRoute", "with apiVersion: gateway.networking.k8s.io/v1"),
        ("gateway.networking.x-k8s.io", "XListenerSet", "write this as kind: ListenerSet with"),
        ("gateway.networking.x-k8s.io", "XMesh", "experimental channel"),
    ] {
        let faults = Manifest::parse("a", &format!("apiVersion: {group}/v1\nkind: {kind}\nspec: {{}}\n")).faults;
        assert!(faults.first().is_some_and(|fault| fault.message.contains(advice)), "{kind}: {faults:?}");
    }
}
