//! Follows an annotation to a Secret or a ConfigMap. An error is a problem that follows the annotation's name.

use std::sync::Arc;

use loadline_model::{Certificate, ConfigEntries, ObjectRef};

use super::{Class, Ingress};
use crate::world::View;

/// What a Secret of either type holds for TLS.
#[derive(Default)]
pub(super) struct TlsEntries {
    pub certificate: Option<Arc<Certificate>>,
    pub ca: Option<Arc<str>>,
    pub has_crl: bool,
}

pub(super) fn tls_entries(view: &View<'_>, name: &ObjectRef) -> Option<TlsEntries> {
    let opaque = view.opaque_secret(name);
    let has_crl = view.has_revocation_list(name);
    match view.secret(name) {
        Some((_, secret)) => {
            Some(TlsEntries { certificate: secret.certificate.clone(), ca: secret.ca.clone(), has_crl })
        }
        None => {
            opaque.map(|secret| TlsEntries { certificate: secret.certificate.clone(), ca: secret.ca.clone(), has_crl })
        }
    }
}

/// Reads `NAME` or `NAMESPACE/NAME`.
pub(super) fn object_name(text: &str, namespace: &str) -> ObjectRef {
    let (namespace, name) = text.split_once('/').unwrap_or((namespace, text));
    ObjectRef::new(namespace, name)
}

/// The name of an object that the Ingress may use.
pub(super) fn permitted(class: &Class<'_>, ingress: Ingress<'_>, text: &str) -> Result<ObjectRef, String> {
    let name = object_name(text, ingress.namespace());
    if name.namespace == ingress.namespace() || class.global_settings().flag("allow-cross-namespace-resources") {
        return Ok(name);
    }
    Err(format!(
        "names {name} in another namespace; copy it here, or set allow-cross-namespace-resources in the class's \
         ConfigMap"
    ))
}

/// A Secret that verifies peers. A missing one that is assumed has a CA that verifies nobody.
pub(super) fn authority(view: &View<'_>, name: &ObjectRef) -> Result<TlsEntries, String> {
    match tls_entries(view, name) {
        Some(entries) if entries.has_crl => {
            Err(format!("names the Secret {name}, which has a ca.crl, but Loadline checks no revocation lists"))
        }
        Some(entries) => Ok(entries),
        None if view.options().assume_ids => Ok(TlsEntries { ca: Some("".into()), ..TlsEntries::default() }),
        None => Err(format!("names the Secret {name}, which doesn't exist or has no certificate")),
    }
}

/// The result is `None` only if a missing ConfigMap is assumed to exist.
pub(super) fn config_map<'a>(view: &View<'a>, name: &ObjectRef) -> Result<Option<&'a ConfigEntries>, String> {
    match view.config_map(name) {
        None if !view.options().assume_ids => Err(format!("names the ConfigMap {name}, which doesn't exist")),
        entries => Ok(entries),
    }
}
