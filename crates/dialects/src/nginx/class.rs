//! The keys of an IngressClass: Loadline's own for Ingress, and the native ones that count for a whole balancer.

use std::collections::BTreeMap;

use loadline_model::ingress::PortRef;
use loadline_model::{Diagnostic, ObjectRef, Protocol, Service, ServicePort, is_label, quoted};

use super::key::Key;
use super::native;
use super::value::{Form, Value, is_dns_name};
use crate::gateway::{gateway_service, setting};
use crate::setting::{Part, Setting};

pub(super) const PREFIX: &str = "loadline.io/";
const PORT: Form = Form::Number(1, 65_535);

pub(super) const ROWS: &[Key] = &[
    Key::new(
        "nginx-config-map",
        Form::Text,
        "ingress-nginx's ConfigMap, as NAMESPACE/NAME. While it is missing, every path answers 503.",
    ),
    Key::new("default-certificate", Form::Text, "The Secret, as NAMESPACE/NAME, for hosts that have no certificate."),
    Key::new(
        "default-backend",
        Form::Text,
        "The Service, as NAMESPACE/NAME:PORT, for error pages and unmatched requests.",
    ),
    Key::new("ssl-passthrough", Form::Flag, "Lets Ingresses use ssl-passthrough.").or("false"),
    Key::new("http-port", PORT, "The port for HTTP.").or("80"),
    Key::new("https-port", PORT, "The port for HTTPS.").or("443"),
];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ClassKeys {
    pub config_map: Option<ObjectRef>,
    /// A key that was meant to name the ConfigMap can't be read, so its guards are unknown.
    pub has_unreadable_config_map: bool,
    pub default_certificate: Option<ObjectRef>,
    pub default_backend: Option<(ObjectRef, PortRef)>,
    pub allows_passthrough: bool,
    /// The ports for HTTP and for HTTPS.
    pub ports: [u16; 2],
    pub diagnostics: Vec<Diagnostic>,
}

impl ClassKeys {
    pub const CONFIG_MAP: &str = "loadline.io/nginx-config-map";
    pub const DEFAULT_CERTIFICATE: &str = "loadline.io/default-certificate";
    pub const DEFAULT_BACKEND: &str = "loadline.io/default-backend";
    /// The names of the two ports in the class's record.
    pub const PORT_NAMES: [&str; 2] = ["http", "https"];

    /// The ConfigMap of a class that is taken over and names none, if that ConfigMap exists.
    pub fn usual_config_map() -> ObjectRef {
        ObjectRef::new("ingress-nginx", "ingress-nginx-controller")
    }

    pub fn read(annotations: &BTreeMap<String, String>) -> Self {
        let mut reader = Reader { annotations, diagnostics: Vec::new() };
        let port = |text: &str| text.parse().ok().filter(|port| *port > 0);
        let config_map = reader.read(Self::CONFIG_MAP, "NAMESPACE/NAME", object);
        reader.check_spelling();
        let mut keys = Self {
            config_map,
            has_unreadable_config_map: !reader.diagnostics.is_empty(),
            default_certificate: reader.read(Self::DEFAULT_CERTIFICATE, "NAMESPACE/NAME", object),
            default_backend: reader.read(Self::DEFAULT_BACKEND, "NAMESPACE/NAME:PORT", backend),
            allows_passthrough: reader
                .read("loadline.io/ssl-passthrough", "true or false", |text| Form::Flag.parse(text))
                == Some(Value::Flag(true)),
            ports: [("loadline.io/http-port", 80), ("loadline.io/https-port", 443)]
                .map(|(key, default)| reader.read(key, "a port from 1 to 65535", port).unwrap_or(default)),
            diagnostics: reader.diagnostics,
        };
        if keys.ports[0] == keys.ports[1] {
            let message = "loadline.io/http-port and loadline.io/https-port are the same port; change one of them";
            keys.diagnostics.push(Diagnostic::error("conflicting_keys", "loadline.io/https-port", message));
            keys.ports = [80, 443];
        }
        keys
    }
}

struct Reader<'a> {
    annotations: &'a BTreeMap<String, String>,
    diagnostics: Vec<Diagnostic>,
}

impl Reader<'_> {
    fn read<T>(&mut self, key: &str, form: &str, parse: impl Fn(&str) -> Option<T>) -> Option<T> {
        let text = self.annotations.get(key).map(|text| text.trim()).filter(|text| !text.is_empty())?;
        let value = parse(text);
        if value.is_none() {
            let message = format!("{key} is {}, but must be {form}", quoted(text));
            self.diagnostics.push(Diagnostic::error("invalid_value", key, message));
        }
        value
    }

    fn check_spelling(&mut self) {
        for key in self.annotations.keys().filter(|key| is_misspelt_config_map(key)) {
            let message = format!("{key} is not a key; write {}", ClassKeys::CONFIG_MAP);
            self.diagnostics.push(Diagnostic::error("unknown_key", key, message));
        }
    }
}

fn is_misspelt_config_map(key: &str) -> bool {
    let real = ClassKeys::CONFIG_MAP;
    key != real && key.len().abs_diff(real.len()) <= 3 && strsim::osa_distance(key, real) <= 3
}

fn object(text: &str) -> Option<ObjectRef> {
    let (namespace, name) = text.split_once('/')?;
    (is_label(namespace) && is_dns_name(name)).then(|| ObjectRef::new(namespace, name))
}

fn backend(text: &str) -> Option<(ObjectRef, PortRef)> {
    let (name, port) = text.split_once(':').filter(|(_, port)| is_label(port))?;
    Some((object(name)?, port.parse().map_or_else(|_| PortRef::Name(port.into()), PortRef::Number)))
}

/// The Service that stands for a class: it has the two ports, and only the native keys that a class can have.
pub fn class_service(class: &Service) -> (Service, Vec<Diagnostic>) {
    let ClassKeys { ports, mut diagnostics, .. } = ClassKeys::read(&class.annotations);
    let mut class = class.clone();
    let is_of_class = |key: &str| ROWS.iter().any(|row| key.strip_prefix(PREFIX) == Some(row.name));
    class.annotations.retain(|key, _| !is_of_class(key) && !is_misspelt_config_map(key));
    let mut misplaced: Vec<String> = class
        .annotations
        .extract_if(.., |key, _| key == loadline_model::ACME_KEY || setting(key).is_some_and(is_up_to_ingresses))
        .map(|(key, _)| key)
        .collect();
    let ports = [0, 1].map(|at| (ServicePort::new(ClassKeys::PORT_NAMES[at], Protocol::Tcp, ports[at]), true));
    let (service, not_for_gateways) = gateway_service(&class, &ports);
    misplaced.extend(not_for_gateways.into_iter().map(|diagnostic| diagnostic.key));
    diagnostics.extend(misplaced.iter().map(|key| {
        let advice = native::advice(key).unwrap_or_else(|| "configure the Ingress or its backend".into());
        let message = format!("{key} can't be used on an IngressClass; remove it, and {advice}");
        Diagnostic::error("key_not_for_class", key, message)
    }));
    (service, diagnostics)
}

/// Whether a Gateway may have this setting, while for a class the annotations and the ConfigMap decide it.
fn is_up_to_ingresses(setting: Setting) -> bool {
    use Setting::*;
    match setting {
        ForwardedFor | ForwardedPort | ForwardedProto | ServerTimeout => true,
        Own(_) => setting.part() == Part::Listener,
        _ => false,
    }
}
