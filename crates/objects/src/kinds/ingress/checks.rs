//! The API server's checks of an Ingress and an IngressClass, for manifests, which meet no API server.

use std::net::IpAddr;

use k8s_openapi::api::networking::v1 as networking;
use loadline_model::ingress::{CONTROLLER, PathType};
use loadline_model::{Diagnostic, quoted};

use super::{CLASS_KEY, PATH_TYPES};
use crate::fields::{Converted, invalid, one_of, port};
use crate::kinds::gateway::{is_dns_name, is_hostname};

const MAX_NAME: usize = 253;
const MAX_SERVICE_NAME: usize = 63;
const MAX_PORT_NAME: usize = 15;
const MAX_CONTROLLER: usize = 250;
const FORBIDDEN_IN_PATH: [&str; 5] = ["//", "/./", "/../", "%2f", "%2F"];
const FORBIDDEN_ENDINGS: [&str; 2] = ["/..", "/."];

pub(super) fn ingress(spec: &networking::IngressSpec, annotated_class: Option<&str>) -> Result<(), Vec<Diagnostic>> {
    let mut checks = vec![class_name(spec.ingress_class_name.as_deref(), annotated_class)];
    match &spec.default_backend {
        Some(default) => checks.push(backend("spec.defaultBackend", default)),
        None if spec.rules.as_ref().is_none_or(Vec::is_empty) => {
            checks.push(Err(invalid("spec.rules", "is missing; give a rule, or spec.defaultBackend")));
        }
        None => {}
    }
    for (index, entry) in spec.tls.iter().flatten().enumerate() {
        checks.extend(tls(&format!("spec.tls[{index}]"), entry));
    }
    for (index, entry) in spec.rules.iter().flatten().enumerate() {
        checks.extend(rule(&format!("spec.rules[{index}]"), entry));
    }
    let faults: Vec<_> = checks.into_iter().filter_map(|check| Some(*check.err()?)).collect();
    if faults.is_empty() { Ok(()) } else { Err(faults) }
}

pub(super) fn class(spec: &networking::IngressClassSpec) -> Converted<()> {
    let field = "spec.controller";
    let controller =
        spec.controller.as_ref().ok_or_else(|| invalid(field, format!("is missing; give {CONTROLLER}")))?;
    let has_domain = controller.split_once('/').is_some_and(|(domain, path)| is_dns_name(domain) && !path.is_empty());
    let wanted = format!("a domain, a slash and a name, such as {CONTROLLER}");
    require(has_domain && controller.len() <= MAX_CONTROLLER, field, controller, &wanted)
}

fn require(holds: bool, field: &str, text: &str, wanted: &str) -> Converted<()> {
    if holds { Ok(()) } else { Err(invalid(field, format!("is {}, but must be {wanted}", quoted(text)))) }
}

fn object_name(field: &str, name: &str) -> Converted<()> {
    let wanted = "an object's name, of lower-case letters, digits, and inner hyphens and dots";
    require(name.len() <= MAX_NAME && is_dns_name(name), field, name, wanted)
}

fn class_name(name: Option<&str>, annotated: Option<&str>) -> Converted<()> {
    let (field, Some(name)) = ("spec.ingressClassName", name) else { return Ok(()) };
    object_name(field, name)?;
    let wanted = format!("the same as the annotation {CLASS_KEY}; remove the annotation");
    require(annotated.is_none_or(|annotated| annotated == name), field, name, &wanted)
}

fn host(field: &str, host: &str) -> Converted<()> {
    let wanted = "a host name in lower case with no port, such as example.com or *.example.com";
    require(host.len() <= MAX_NAME && is_hostname(host), field, host, wanted)
}

fn tls(field: &str, tls: &networking::IngressTLS) -> Vec<Converted<()>> {
    let hosts = tls.hosts.iter().flatten().enumerate();
    let secret = tls.secret_name.iter().filter(|name| !name.is_empty());
    let hosts = hosts.map(|(index, name)| host(&format!("{field}.hosts[{index}]"), name));
    hosts.chain(secret.map(|name| object_name(&format!("{field}.secretName"), name))).collect()
}

fn rule(field: &str, rule: &networking::IngressRule) -> Vec<Converted<()>> {
    let mut checks = Vec::new();
    if let Some(name) = rule.host.as_ref().filter(|name| !name.is_empty()) {
        let field = format!("{field}.host");
        let is_name = require(name.parse::<IpAddr>().is_err(), &field, name, "a name; leave it out for any host");
        checks.push(is_name.and(host(&field, name)));
    }
    let Some(http) = &rule.http else { return checks };
    if http.paths.is_empty() {
        checks.push(Err(invalid(&format!("{field}.http.paths"), "is empty, but must have an entry")));
    }
    for (index, entry) in http.paths.iter().enumerate() {
        let field = format!("{field}.http.paths[{index}]");
        checks.extend([path(&field, entry), backend(&format!("{field}.backend"), &entry.backend)]);
    }
    checks
}

fn path(parent: &str, entry: &networking::HTTPIngressPath) -> Converted<()> {
    let (type_field, field) = (format!("{parent}.pathType"), format!("{parent}.path"));
    let kind = one_of(&type_field, Some(&entry.path_type), &PATH_TYPES)?
        .ok_or_else(|| invalid(&type_field, "is missing; give Prefix, Exact or ImplementationSpecific"))?;
    let (path, is_free) = (entry.path.as_deref().unwrap_or_default(), kind == PathType::ImplementationSpecific);
    require(path.starts_with('/') || (is_free && path.is_empty()), &field, path, "a path that starts with /")?;
    let is_normal = FORBIDDEN_IN_PATH.iter().all(|part| !path.contains(part))
        && FORBIDDEN_ENDINGS.iter().all(|ending| !path.ends_with(ending));
    require(is_normal || is_free, &field, path, "a path with no //, no %2F and no segment of dots")
}

fn backend(field: &str, backend: &networking::IngressBackend) -> Converted<()> {
    match (&backend.service, &backend.resource) {
        (Some(named), None) => service(&format!("{field}.service"), named),
        (None, Some(resource)) if resource.kind.is_empty() || resource.name.is_empty() => {
            Err(invalid(&format!("{field}.resource"), "needs a kind and a name"))
        }
        (None, Some(_)) => Ok(()),
        (None, None) => Err(invalid(&format!("{field}.service"), "is missing; give a Service's name and port")),
        (Some(_), Some(_)) => {
            Err(invalid(&format!("{field}.resource"), "can't be set together with service; remove one"))
        }
    }
}

fn service(field: &str, service: &networking::IngressServiceBackend) -> Converted<()> {
    let is_label = |name: &str, max| name.len() <= max && is_dns_name(name) && !name.contains('.');
    let wanted = "a Service's name, of lower-case letters, digits and inner hyphens";
    require(is_label(&service.name, MAX_SERVICE_NAME), &format!("{field}.name"), &service.name, wanted)?;
    let (field, written) = (format!("{field}.port"), service.port.clone().unwrap_or_default());
    match (written.name.filter(|name| !name.is_empty()), written.number.filter(|number| *number != 0)) {
        (None, Some(number)) => port(&format!("{field}.number"), number).map(drop),
        (Some(name), None) => {
            let fits = is_label(&name, MAX_PORT_NAME) && name.contains(char::is_alphabetic) && !name.contains("--");
            let wanted = "a port's name of up to 15 characters; a number goes in the field number";
            require(fits, &format!("{field}.name"), &name, wanted)
        }
        _ => Err(invalid(&field, "needs either a number or a name")),
    }
}
