//! Ingress and IngressClass of `networking.k8s.io/v1`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// The `controller` of the IngressClasses that Loadline serves.
pub const CONTROLLER: &str = "loadline.io/ingress";
/// The chart's IngressClass. A folder has it too, unless it declares a class of this name.
pub const DEFAULT_CLASS: &str = "loadline";
/// The prefix of ingress-nginx's annotations.
pub const NGINX_PREFIX: &str = "nginx.ingress.kubernetes.io/";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct IngressClassSpec {
    pub controller: String,
    /// The class takes the Ingresses that name none.
    pub is_default: bool,
    pub has_parameters: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct IngressSpec {
    /// These leave out kubectl's copy of the object.
    pub annotations: BTreeMap<String, String>,
    /// `ingressClassName`, or else the annotation `kubernetes.io/ingress.class`.
    pub class: Option<String>,
    pub default_backend: Option<IngressBackend>,
    pub tls: Vec<IngressTls>,
    pub rules: Vec<IngressRule>,
    /// Why a manifest can't be read in full. Its paths then answer 503, and its backends are placeholders.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub faults: Vec<crate::Diagnostic>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct IngressTls {
    pub hosts: Vec<String>,
    pub secret: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct IngressRule {
    /// `None` means any host.
    pub host: Option<String>,
    pub paths: Vec<IngressPath>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct IngressPath {
    /// This may be empty for `ImplementationSpecific`.
    pub path: String,
    pub kind: PathType,
    pub backend: IngressBackend,
}

impl IngressPath {
    pub fn new(path: String, kind: PathType, backend: IngressBackend) -> Self {
        Self { path, kind, backend }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum PathType {
    Exact,
    Prefix,
    ImplementationSpecific,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum IngressBackend {
    /// A Service of the same namespace.
    Service(String, PortRef),
    /// An object of another kind, which Loadline can't serve.
    Resource,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum PortRef {
    Number(u16),
    Name(String),
}
