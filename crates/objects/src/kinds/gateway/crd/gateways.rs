//! The fields of GatewayClass, Gateway and ListenerSet.

use std::net::IpAddr;

use loadline_model::quoted;
use serde_json::Value;

use super::rules::Rule::{Distinct, Other};
use super::rules::{Breach, breach, first_clash, is_set};
use super::schema::*;
use super::values::*;
use crate::Kind;

pub(super) const CLASS: Schema = object(&[
    required("controllerName", text(253, is_domain_and_path, "a domain and a path, such as loadline.io/gateway")),
    optional("description", any_text(64)),
    optional("parametersRef", REFERENCE),
]);

pub(super) const GATEWAY: Schema = object(&[
    required("gatewayClassName", NAME),
    required("listeners", LISTENERS),
    optional("addresses", list(&ADDRESS, 0, 16).with(&[Other(distinct_addresses)])),
    optional("infrastructure", INFRASTRUCTURE),
    optional("allowedListeners", object(&[optional("namespaces", LISTENER_NAMESPACES)])),
    optional("tls", GATEWAY_TLS),
    experimental("defaultScope"),
]);

pub(super) const LISTENER_SET: Schema = object(&[required("parentRef", PARENT), required("listeners", LISTENERS)]);

const PARENT: Schema = object(PARENT_FIELDS).with(&[Other(|parent| parent_is_among(parent, &[Kind::Gateway]))]);
const REFERENCE: Schema = extended(LOCAL_FIELDS, &[optional("namespace", NAMESPACE)]);
const SECRET: Schema = object(&[
    defaulted("group", GROUP, CORE_GROUP),
    defaulted("kind", KIND, r#""Secret""#),
    required("name", NAME),
    optional("namespace", NAMESPACE),
]);

const ADDRESS_TYPE: Schema = text(
    253,
    |kind| ["IPAddress", "Hostname", "NamedAddress"].contains(&kind) || is_domain_and_path(kind),
    "IPAddress, Hostname, NamedAddress, or a domain and a path",
);
const ADDRESS: Schema = object(&[
    defaulted("type", ADDRESS_TYPE, r#""IPAddress""#),
    optional("value", any_text(253)),
    experimental("routability"),
])
.with(&[Other(address_fits_type)]);

const KEY: Schema = text(
    316,
    |key| is_label_text(key) || has_domain(key, is_label_text),
    "a key of up to 63 letters, digits and inner -_. with an optional domain and slash before them",
);
const LABEL: Schema = text(63, |label| label.is_empty() || is_label_text(label), "letters, digits and inner -_.");
const INFRASTRUCTURE: Schema = object(&[
    optional("labels", map(&KEY, &LABEL, 8)),
    optional("annotations", map(&KEY, &any_text(4096), 16)),
    optional("parametersRef", LOCAL_REFERENCE),
]);

const LISTENER_NAMESPACES: Schema =
    object(&[defaulted("from", word(&["All", "Selector", "Same", "None"]), r#""None""#), optional("selector", ANY)]);
const ROUTE_NAMESPACES: Schema =
    object(&[defaulted("from", word(&["All", "Selector", "Same"]), r#""Same""#), optional("selector", ANY)]);
const ROUTE_KIND: Schema = object(&[defaulted("group", GROUP, OWN_GROUP), required("kind", KIND)]);
const ALLOWED_ROUTES: Schema =
    object(&[defaulted("namespaces", ROUTE_NAMESPACES, "{}"), optional("kinds", list(&ROUTE_KIND, 0, 8))]);

const PROTOCOL: Schema = text(
    255,
    |protocol| is_word(protocol, &['-']) || has_domain(protocol, |name| is_word(name, &[])),
    "a protocol, such as HTTP, HTTPS, TLS, TCP or UDP",
);
const LISTENER_TLS: Schema = object(&[
    defaulted("mode", word(&["Terminate", "Passthrough"]), r#""Terminate""#),
    optional("certificateRefs", list(&SECRET, 0, 64)),
    optional("options", OPTIONS),
]);
const LISTENER: Schema = object(&[
    required("name", DNS_NAME),
    optional("hostname", HOSTNAME),
    required("port", PORT),
    required("protocol", PROTOCOL),
    optional("tls", LISTENER_TLS),
    defaulted("allowedRoutes", ALLOWED_ROUTES, "{}"),
    experimental("filters"),
])
.with(&[Other(listener_fits_protocol)]);
const LISTENERS: Schema =
    list(&LISTENER, 1, 64).with(&[Distinct(&["name"]), Distinct(&["port", "protocol", "hostname"])]);

const VALIDATION: Schema = object(&[
    required("caCertificateRefs", list(&REFERENCE, 1, 16)),
    optional("mode", word(&["AllowValidOnly", "AllowInsecureFallback"])),
]);
const CLIENT_TLS: Schema = object(&[optional("validation", VALIDATION)]);
const PORT_TLS: Schema = object(&[required("port", PORT), required("tls", CLIENT_TLS)]);
const FRONTEND_TLS: Schema = object(&[
    required("default", CLIENT_TLS),
    optional("perPort", list(&PORT_TLS, 0, 64).with(&[Distinct(&["port"])])),
]);
const GATEWAY_TLS: Schema = object(&[
    optional("frontend", FRONTEND_TLS),
    optional("backend", object(&[optional("clientCertificateRef", SECRET)])),
]);

fn address_fits_type(address: &Value) -> Breach {
    let value = address["value"].as_str()?;
    let wanted = match address["type"].as_str()? {
        "IPAddress" if value.parse::<IpAddr>().is_err() => "one IP address",
        "Hostname" if !is_hostname(value) => "a host name in lower case",
        _ => return None,
    };
    breach(".value", format!("is {}, but must be {wanted}", quoted(value)))
}

fn distinct_addresses(addresses: &Value) -> Breach {
    let (later, earlier) = first_clash(addresses, |left, right| {
        left == right && is_set(&left["value"]) && (left["type"] == "IPAddress" || left["type"] == "Hostname")
    })?;
    breach(format!("[{later}].value"), format!("repeats the address of entry {earlier}; remove one"))
}

fn listener_fits_protocol(listener: &Value) -> Breach {
    let (protocol, tls) = (listener["protocol"].as_str()?, &listener["tls"]);
    match protocol {
        "HTTP" | "TCP" | "UDP" if is_set(tls) => {
            breach(".tls", format!("can't be set for {protocol}; remove it, or use the protocol HTTPS or TLS"))
        }
        "TCP" | "UDP" if is_set(&listener["hostname"]) => {
            breach(".hostname", format!("can't be set for {protocol}, which carries no host name; remove it"))
        }
        "HTTPS" if tls["mode"] == "Passthrough" => {
            breach(".tls.mode", "must be Terminate for HTTPS; use the protocol TLS to pass connections through")
        }
        "TLS" if tls.is_null() => breach(".tls", "is missing, and the protocol TLS needs its mode"),
        _ if tls["mode"] == "Terminate" && !is_set(&tls["certificateRefs"]) && !is_set(&tls["options"]) => {
            breach(".tls.certificateRefs", "is missing, and the mode Terminate needs a certificate")
        }
        _ => None,
    }
}
