//! Manifests of Gateway API. A name is `NAME` or `NAMESPACE/NAME`, and an empty hostname is left out.

use std::net::SocketAddr;

use serde_json::{Value, json};

use crate::manifest::{PORT, Service};

pub const GROUP: &str = "gateway.networking.k8s.io";
/// The name of the Gateway that [`gateway`] makes, and that [`route`] attaches to.
pub const EDGE: &str = "edge";

pub trait Edit {
    /// Sets the field at a path such as `spec.hostnames`.
    fn with(self, path: &str, value: Value) -> Self;
    /// Sets a native key.
    fn with_key(self, key: &str, value: &str) -> Self;
}

impl Edit for Value {
    fn with(mut self, path: &str, value: Value) -> Self {
        *path.split('.').fold(&mut self, |parent, field| &mut parent[field]) = value;
        self
    }

    fn with_key(mut self, key: &str, value: &str) -> Self {
        self["metadata"]["annotations"][format!("loadline.io/{key}")] = value.into();
        self
    }
}

/// An object's metadata, or a reference to it.
pub fn named(name: &str) -> Value {
    match name.split_once('/') {
        Some((namespace, name)) => json!({"namespace": namespace, "name": name}),
        None => json!({"name": name}),
    }
}

pub fn object(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": format!("{GROUP}/v1"), "kind": kind, "metadata": named(name), "spec": spec})
}

pub fn gateway(listeners: &[Value]) -> Value {
    object("Gateway", EDGE, json!({"gatewayClassName": "loadline", "listeners": listeners}))
}

/// A Gateway with one HTTP listener for every hostname, on [`PORT`].
pub fn http_gateway() -> Value {
    gateway(&[listener("http", "HTTP", PORT, "")])
}

pub fn listener(name: &str, protocol: &str, port: u16, hostname: &str) -> Value {
    let listener = json!({"name": name, "protocol": protocol, "port": port});
    if hostname.is_empty() { listener } else { listener.with("hostname", hostname.into()) }
}

pub fn https_listener(name: &str, port: u16, hostname: &str, secret: &str) -> Value {
    listener(name, "HTTPS", port, hostname).with("tls.certificateRefs", json!([named(secret)]))
}

/// A route for every listener of the Gateway. One with a namespace looks for the Gateway in `default`.
pub fn route(kind: &str, name: &str, hostname: &str, rules: &[Value]) -> Value {
    let parent = if name.contains('/') { named(&format!("default/{EDGE}")) } else { named(EDGE) };
    let route = object(kind, name, json!({"parentRefs": [parent], "rules": rules}));
    if hostname.is_empty() { route } else { route.with("spec.hostnames", json!([hostname])) }
}

pub fn http_route(name: &str, hostname: &str, rules: &[Value]) -> Value {
    route("HTTPRoute", name, hostname, rules)
}

/// Attaches `route` to only this listener.
pub fn on_listener(listener: &str, mut route: Value) -> Value {
    route["spec"]["parentRefs"][0]["sectionName"] = listener.into();
    route
}

/// A reference to [`PORT`] of a Service.
pub fn backend(service: &str) -> Value {
    named(service).with("port", PORT.into())
}

/// A rule that sends everything to one Service.
pub fn all_to(service: &str) -> Value {
    json!({"backendRefs": [backend(service)]})
}

pub fn match_to(conditions: Value, service: &str) -> Value {
    all_to(service).with("matches", json!([conditions]))
}

pub fn prefix_to(prefix: &str, service: &str) -> Value {
    match_to(path("PathPrefix", prefix), service)
}

/// A rule that divides everything among Services.
pub fn weighted(weights: &[(&str, u32)]) -> Value {
    let backends = weights.iter().map(|(service, weight)| backend(service).with("weight", (*weight).into()));
    json!({"backendRefs": backends.collect::<Value>()})
}

pub fn path(kind: &str, value: &str) -> Value {
    json!({"path": {"type": kind, "value": value}})
}

/// A filter of this `type`, with `settings` in the field that belongs to it.
pub fn filter(kind: &str, settings: Value) -> Value {
    let field = match kind {
        "URLRewrite" => "urlRewrite".into(),
        "CORS" => "cors".into(),
        _ => kind[..1].to_lowercase() + &kind[1..],
    };
    json!({"type": kind, field: settings})
}

/// A ClusterIP Service on [`PORT`], and its slices.
pub fn service(name: &str, members: &[SocketAddr]) -> Vec<Value> {
    let Some((namespace, name)) = name.split_once('/') else { return Service::child(name, members).objects() };
    service(name, members).into_iter().map(|object| object.with("metadata.namespace", namespace.into())).collect()
}
