//! Manifests of Ingress. A name is `NAME` or `NAMESPACE/NAME`, and an empty host is left out.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use crate::gateway::{Edit, named};
use crate::manifest::PORT;

/// The class that [`ingress`] names.
pub const CLASS: &str = "loadline";
pub const NGINX_PREFIX: &str = "nginx.ingress.kubernetes.io/";
pub const HTTPS_PORT: u16 = 8443;

pub const EXACT: &str = "Exact";
pub const PREFIX: &str = "Prefix";
pub const SPECIFIC: &str = "ImplementationSpecific";

/// Annotations, or the data of a ConfigMap or a Secret.
pub type Keys<'a> = &'a [(&'a str, &'a str)];

pub trait EditIngress {
    /// Sets annotations of ingress-nginx.
    fn annotated(self, keys: Keys<'_>) -> Self;
    /// Pairs the host of the first rule with this Secret.
    fn with_tls(self, secret: &str) -> Self;
    fn of_class(self, class: &str) -> Self;
    fn created_in(self, year: usize) -> Self;
}

impl EditIngress for Value {
    fn annotated(mut self, keys: Keys<'_>) -> Self {
        for (key, value) in keys {
            self["metadata"]["annotations"][format!("{NGINX_PREFIX}{key}")] = (*value).into();
        }
        self
    }

    fn with_tls(self, secret: &str) -> Self {
        let tls = json!([{"hosts": [self["spec"]["rules"][0]["host"]], "secretName": secret}]);
        self.with("spec.tls", tls)
    }

    fn of_class(self, class: &str) -> Self {
        self.with("spec.ingressClassName", class.into())
    }

    fn created_in(self, year: usize) -> Self {
        self.with("metadata.creationTimestamp", format!("{year}-01-01T00:00:00Z").into())
    }
}

fn object(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "networking.k8s.io/v1", "kind": kind, "metadata": named(name), "spec": spec})
}

pub fn class_of(controller: &str, name: &str) -> Value {
    object("IngressClass", name, json!({"controller": controller}))
}

/// A class of Loadline's on [`PORT`] and [`HTTPS_PORT`], which need no root.
pub fn class(name: &str) -> Value {
    class_of("loadline.io/ingress", name)
        .with_key("http-port", &PORT.to_string())
        .with_key("https-port", &HTTPS_PORT.to_string())
}

/// An Ingress with one rule. Each path has its type, its text and its Service.
pub fn ingress(name: &str, host: &str, paths: &[(&str, &str, &str)]) -> Value {
    let paths = paths.iter().map(|(kind, path, to)| json!({"pathType": kind, "path": path, "backend": backend(to)}));
    let rule = json!({"http": {"paths": paths.collect::<Value>()}});
    let rule = if host.is_empty() { rule } else { rule.with("host", host.into()) };
    object("Ingress", name, json!({"rules": [rule]})).of_class(CLASS)
}

/// An Ingress with a default backend and no rule.
pub fn catch_all(name: &str, service: &str) -> Value {
    object("Ingress", name, json!({"defaultBackend": backend(service)})).of_class(CLASS)
}

/// A reference to [`PORT`] of a Service.
pub fn backend(service: &str) -> Value {
    json!({"service": {"name": service, "port": {"number": PORT}}})
}

pub fn config_map(name: &str, data: Keys<'_>) -> Value {
    let data: Value = data.iter().copied().collect();
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": named(name), "data": data})
}

pub fn opaque_secret(name: &str, data: Keys<'_>) -> Value {
    let data: Value = data.iter().map(|(key, value)| (*key, STANDARD.encode(value))).collect();
    json!({"apiVersion": "v1", "kind": "Secret", "type": "Opaque", "metadata": named(name), "data": data})
}

/// The header with which a client gives its password.
pub fn authorization(user: &str, password: &str) -> String {
    format!("Authorization: Basic {}", STANDARD.encode(format!("{user}:{password}")))
}
