use loadline_model::{Change, Diagnostic};

use super::*;
use crate::manifest::Manifest;

const BACKEND: &str = "backend: {service: {name: web, port: {number: 80}}}";

fn parse(version: &str, kind: &str, annotations: &str, spec: &str) -> Manifest {
    let metadata = format!("metadata:\n  name: web\n  annotations:\n    {annotations}");
    Manifest::parse("web.yaml", &format!("apiVersion: {version}\nkind: {kind}\n{metadata}\nspec: {spec}\n"))
}

/// The Ingress as the planner gets it, or the faults that keep it from the planner.
fn decoded(annotations: &str, spec: &str) -> Result<IngressSpec, Vec<Diagnostic>> {
    let inputs = parse(API, "Ingress", annotations, spec).objects.remove(0).content?;
    let [Input::Resource(_, Some(resource))] = &inputs[..] else { panic!("{inputs:?}") };
    let Spec::Ingress(spec) = &resource.spec else { panic!("{resource:?}") };
    Ok(spec.clone())
}

#[test]
fn an_ingress_is_refused_at_the_field_that_an_api_server_would_refuse() {
    let path = |entry: &str| format!("{{rules: [{{http: {{paths: [{{{entry}}}]}}}}]}}");
    let port = |port: &str| format!("{{defaultBackend: {{service: {{name: web, port: {port}}}}}}}");
    for (spec, field) in [
        ("{}".into(), "spec.rules"),
        ("{rules: [{host: 192.0.2.1}]}".into(), "spec.rules[0].host"),
        ("{rules: [{host: 'a.*.com'}]}".into(), "spec.rules[0].host"),
        ("{rules: [{hosts: a.com}]}".into(), "spec.rules[0].hosts"),
        ("{rules: [{}], ingressClassName: other}".into(), "spec.ingressClassName"),
        ("{rules: [{}], tls: [{secretName: a/b}]}".into(), "spec.tls[0].secretName"),
        (path(&format!("path: /, {BACKEND}")), "spec.rules[0].http.paths[0].pathType"),
        (path(&format!("path: /a/../b, pathType: Prefix, {BACKEND}")), "spec.rules[0].http.paths[0].path"),
        (path("path: /, pathType: Exact, backend: {}"), "spec.rules[0].http.paths[0].backend.service"),
        (port("{name: '80'}"), "spec.defaultBackend.service.port.name"),
        (port("{name: http, number: 80}"), "spec.defaultBackend.service.port"),
    ] {
        let faults = decoded("kubernetes.io/ingress.class: nginx", &spec).map_or_else(|all| all, |spec| spec.faults);
        assert_eq!(Vec::from_iter(faults.iter().map(|fault| &fault.key)), [field]);
    }
}

#[test]
fn a_faulty_ingress_keeps_its_paths_unless_those_or_its_class_are_unclear() {
    let rules = format!("rules: [{{host: a.test, http: {{paths: [{{path: /admin, pathType: Exact, {BACKEND}}}]}}}}]");
    let sound = format!("{{ingressClassName: nginx, tls: [{{secretName: site}}], {rules}}}");
    for (annotation, right, wrong, certificates) in [
        ("a: 5", "", "", 1),
        ("a: b", "number: 80", "number: http", 1),
        ("a: b", "backend", "bakend", 1),
        ("a: b", "Exact", "exact", 1),
        ("a: b", "secretName", "secret", 0),
        ("a: b", "tls", "tsl", 0),
    ] {
        let IngressSpec { faults, rules, tls, .. } = decoded(annotation, &sound.replace(right, wrong)).unwrap();
        assert_eq!((rules[0].host.as_deref(), rules[0].paths[0].path.as_str()), (Some("a.test"), "/admin"));
        assert_eq!((faults.len(), tls.len()), (1, certificates), "{wrong}: {faults:?}");
    }
    for (right, wrong) in [("host:", "hosts:"), ("path:", "paht:"), ("rules", "rule"), ("ClassName", "Class")] {
        assert!(decoded("a: 5", &sound.replace(right, wrong)).is_err(), "{wrong}");
    }
}

#[test]
fn an_ingress_takes_its_class_from_the_annotation_and_knows_the_annotations_line() {
    let spec = format!("{{rules: [{{http: {{paths: [{{pathType: ImplementationSpecific, {BACKEND}}}]}}}}]}}");
    let object = parse(API, "Ingress", "kubernetes.io/ingress.class: nginx", &spec).objects.remove(0);
    let Ok([Input::Resource(_, Some(resource))]) = object.content.as_deref() else { panic!("{object:?}") };
    let Spec::Ingress(spec) = &resource.spec else { panic!("{resource:?}") };
    assert_eq!(spec.class.as_deref(), Some("nginx"));
    assert_eq!(spec.rules[0].paths[0].backend, IngressBackend::Service("web".into(), PortRef::Number(80)));
    assert_eq!(object.origin.locate(Diagnostic::error("any", CLASS_KEY, "")).line, Some(6));
}

#[test]
fn an_ingress_of_a_removed_version_gets_the_way_to_the_current_one() {
    for version in REMOVED_VERSIONS {
        let faults = parse(version, "Ingress", "a: b", "{backend: {serviceName: web}}").faults;
        assert!(faults[0].message.contains("service.port.number"), "{faults:?}");
    }
}

#[test]
fn a_kind_that_the_group_lacks_is_a_fault_of_its_file() {
    let faults =
        ["Ingres", "NetworkPolicy", "IPAddress", "ServiceCIDR"].map(|kind| parse(API, kind, "a: b", "{}").faults.len());
    assert_eq!(faults, [1, 0, 0, 0]);
}

#[test]
fn a_class_asks_for_a_balancer_with_its_annotations() {
    let annotation = format!("{DEFAULT_CLASS_KEY}: 'true'");
    let object = parse(API, "IngressClass", &annotation, "{controller: loadline.io/ingress}").objects.remove(0);
    let Ok([Input::Change(Change::Service(name, Some(service))), Input::Resource(_, Some(class))]) =
        object.content.as_deref()
    else {
        panic!("{object:?}")
    };
    assert_eq!((Owner::of(name), service.annotations.len()), (Owner::IngressClass("web".into()), 1));
    assert!(matches!(&class.spec, Spec::IngressClass(spec) if spec.is_default));
}
