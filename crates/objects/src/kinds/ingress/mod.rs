//! Ingress and IngressClass.

mod checks;
mod outline;
#[cfg(test)]
mod tests;

use k8s_openapi::api::networking::v1 as networking;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use loadline_model::ingress::{
    IngressBackend, IngressClassSpec, IngressPath, IngressRule, IngressSpec, IngressTls, PathType, PortRef,
};
use loadline_model::{Input, NATIVE_CLASS, Owner, Service, Spec};
pub(crate) use outline::refusing;

use super::gateway::{created, resource};
use super::service::{LAST_APPLIED, owner_inputs};
use crate::document::{Decoded, Document, Faults};
use crate::row::{Row, Watch};

const API: &str = "networking.k8s.io/v1";
/// Kubernetes served Ingresses in these versions until 1.22. Their fields differ from today's.
pub(crate) const REMOVED_VERSIONS: [&str; 2] = ["extensions/v1beta1", "networking.k8s.io/v1beta1"];
const CLASS_KEY: &str = "kubernetes.io/ingress.class";
const DEFAULT_CLASS_KEY: &str = "ingressclass.kubernetes.io/is-default-class";
const PATH_TYPES: [(&str, PathType); 3] = [
    ("Exact", PathType::Exact),
    ("Prefix", PathType::Prefix),
    ("ImplementationSpecific", PathType::ImplementationSpecific),
];

pub(super) const ROW: Row =
    Row { api_version: API, watch: Watch::INGRESS, ..Row::built_in("Ingress", "ingresses", decode) };
pub(super) const CLASS_ROW: Row = Row {
    api_version: API,
    is_namespaced: false,
    watch: Watch::INGRESS,
    owner: Some(|name| Owner::IngressClass(name.name)),
    ..Row::built_in("IngressClass", "ingressclasses", decode_class)
};

/// A stored Ingress is never refused here, since its last readable version might lack a guard.
fn decode(document: &Document<'_>) -> Decoded<Vec<Input>> {
    match read(document) {
        Ok((metadata, spec)) => Ok(resource(document, &metadata, Spec::Ingress(spec)).into_iter().collect()),
        Err(Faults(faults)) if document.is_manifest => Ok(refusing(document, faults)?),
        Err(faults) => Err(faults),
    }
}

fn read(document: &Document<'_>) -> Decoded<(ObjectMeta, IngressSpec)> {
    let networking::Ingress { mut metadata, spec, .. } = document.read()?;
    let (written, mut spec) = (spec.unwrap_or_default(), IngressSpec::default());
    spec.annotations = metadata.annotations.take().unwrap_or_default();
    spec.annotations.remove(LAST_APPLIED);
    let annotated_class = spec.annotations.get(CLASS_KEY).cloned();
    if document.is_manifest {
        checks::ingress(&written, annotated_class.as_deref())?;
    }
    spec.class = filled(written.ingress_class_name).or(filled(annotated_class));
    spec.default_backend = written.default_backend.map(backend);
    spec.tls = written.tls.into_iter().flatten().map(tls).collect();
    spec.rules = written.rules.into_iter().flatten().map(rule).collect();
    Ok((metadata, spec))
}

fn filled(text: Option<String>) -> Option<String> {
    text.filter(|text| !text.is_empty())
}

fn tls(written: networking::IngressTLS) -> IngressTls {
    let mut tls = IngressTls::default();
    (tls.hosts, tls.secret) = (written.hosts.unwrap_or_default(), filled(written.secret_name));
    tls
}

fn rule(written: networking::IngressRule) -> IngressRule {
    let mut rule = IngressRule::default();
    rule.host = filled(written.host);
    rule.paths = written.http.into_iter().flat_map(|http| http.paths).map(path).collect();
    rule
}

fn path(written: networking::HTTPIngressPath) -> IngressPath {
    // An Ingress that was stored before Kubernetes 1.18 has no type.
    let kind = PATH_TYPES.iter().find(|(name, _)| *name == written.path_type);
    let kind = kind.map_or(PathType::ImplementationSpecific, |(_, kind)| *kind);
    IngressPath::new(written.path.unwrap_or_default(), kind, backend(written.backend))
}

fn backend(written: networking::IngressBackend) -> IngressBackend {
    let Some(service) = written.service else { return IngressBackend::Resource };
    let port = service.port.unwrap_or_default();
    let number = port.number.and_then(|number| u16::try_from(number).ok()).unwrap_or_default();
    IngressBackend::Service(service.name, filled(port.name).map_or(PortRef::Number(number), PortRef::Name))
}

/// The class's balancer has no status, so it adopts no address from the controller that served the class before.
fn decode_class(document: &Document<'_>) -> Decoded<Vec<Input>> {
    let networking::IngressClass { metadata, spec } = document.read()?;
    let (written, mut spec) = (spec.unwrap_or_default(), IngressClassSpec::default());
    if document.is_manifest {
        checks::class(&written)?;
    }
    let mut annotations = metadata.annotations.clone().unwrap_or_default();
    annotations.remove(LAST_APPLIED);
    spec.controller = written.controller.unwrap_or_default();
    spec.is_default = annotations.get(DEFAULT_CLASS_KEY).is_some_and(|value| value == "true");
    spec.has_parameters = written.parameters.is_some();
    let service = Service {
        created: created(&metadata),
        deleting: metadata.deletion_timestamp.is_some(),
        is_load_balancer: true,
        class: Some(NATIVE_CLASS.into()),
        annotations,
        finalizers: metadata.finalizers.clone().unwrap_or_default(),
        ..Service::default()
    };
    let mut inputs = owner_inputs(document, service);
    inputs.extend(resource(document, &metadata, Spec::IngressClass(spec)));
    Ok(inputs)
}
