//! The fields of ReferenceGrant and BackendTLSPolicy.

use serde_json::Value;

use super::rules::Rule::{Exclusive, Other, Union};
use super::rules::{Breach, breach, distinct_sections, is_set};
use super::schema::*;
use super::values::*;

const GROUP_AND_KIND: &[Field] = &[required("group", GROUP), required("kind", KIND)];
pub(super) const GRANT: Schema = object(&[
    required("from", list(&extended(GROUP_AND_KIND, &[required("namespace", NAMESPACE)]), 1, 16)),
    required("to", list(&extended(GROUP_AND_KIND, &[optional("name", NAME)]), 1, 16)),
]);

pub(super) const BACKEND_TLS: Schema = object(&[
    required("targetRefs", list(&TARGET, 1, 16).with(&[Other(distinct_sections)])),
    required("validation", VALIDATION),
    optional("options", OPTIONS),
]);

const TARGET: Schema = extended(LOCAL_FIELDS, &[optional("sectionName", DNS_NAME)]);
const WELL_KNOWN: Schema =
    text(253, |name| name == "System" || has_domain(name, is_label_text), "System, or a domain, a slash and a name");
const ALT_NAME: Schema = object(&[
    required("type", word(&["Hostname", "URI"])),
    optional("hostname", HOSTNAME),
    optional("uri", text(253, is_absolute_uri, "an absolute URI, such as spiffe://example.com/web")),
])
.with(&[Union(&[("Hostname", "hostname"), ("URI", "uri")])]);
const VALIDATION: Schema = object(&[
    optional("caCertificateRefs", list(&LOCAL_REFERENCE, 0, 8)),
    optional("wellKnownCACertificates", WELL_KNOWN),
    required("hostname", DNS_NAME),
    optional("subjectAltNames", list(&ALT_NAME, 0, 5)),
])
.with(&[Exclusive("caCertificateRefs", "wellKnownCACertificates"), Other(has_roots)]);

fn is_absolute_uri(uri: &str) -> bool {
    uri.split_once("://").is_some_and(|(scheme, _)| !scheme.is_empty() && !scheme.contains([':', '/', '?', '#']))
}

fn has_roots(validation: &Value) -> Breach {
    if is_set(&validation["caCertificateRefs"]) || is_set(&validation["wellKnownCACertificates"]) {
        return None;
    }
    breach(".caCertificateRefs", "is missing; name a ConfigMap, or set wellKnownCACertificates to System")
}
