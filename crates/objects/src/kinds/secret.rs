//! Secrets that hold a certificate or a CA, and those that hold a BGP session's password.
//!
//! No error has the parser's own words, or a field's name. With a slip in indentation, either may be part of a key.

use std::sync::Arc;

use k8s_openapi::api::core::v1 as core;
use loadline_model::{Change, Diagnostic, IN_USE_FINALIZER, Input, Password, TlsSecret};
use loadline_tls::{is_ca_bundle, read_certificate};

use crate::document::{Decoded, Document};
use crate::fields::{comma_list, invalid};
use crate::row::{InFolder, Row, Watch, WatchScope};

pub const TLS_TYPE: &str = "kubernetes.io/tls";
const PASSWORD_TYPE: &str = "kubernetes.io/basic-auth";
const IDS_KEY: &str = "loadline.io/ids";
const STORE_LABEL: &str = "loadline.io/store";
const NAMESPACES_KEY: &str = "loadline.io/namespaces";

pub(super) const ROW: Row = Row {
    in_folder: InFolder::If(|secret| secret["type"] == TLS_TYPE || secret["type"] == PASSWORD_TYPE),
    watch: Watch { scope: WatchScope::Secrets, field: Some(("type", TLS_TYPE)), ..Watch::ALL },
    ..Row::built_in("Secret", "secrets", decode)
};

/// A cluster needs a second watch for passwords. In a folder, the row above reads them too.
pub(super) const PASSWORD_ROW: Row = Row {
    in_folder: InFolder::Never,
    watch: Watch { field: Some(("type", PASSWORD_TYPE)), ..Watch::OWN_NAMESPACE },
    ..ROW
};

fn decode(document: &Document<'_>) -> Decoded<Vec<Input>> {
    let name = document.id.to_ref();
    if document.json["type"] == PASSWORD_TYPE {
        let problem = "must hold password in base64, or stringData hold it as text, beside no unknown field";
        let object = document.read().map_err(|_| invalid("data", problem))?;
        return Ok(vec![Change::Password(name, Some(password(object))).into()]);
    }
    let problem = "must hold tls.crt and tls.key in base64, or stringData hold them as PEM, beside no unknown field";
    let mut secret = tls_secret(document.read().map_err(|_| invalid("data", problem))?);
    if document.is_manifest {
        let has_key_in = |field: &str| document.json[field]["tls.key"].as_str().is_some_and(|key| !key.is_empty());
        // A Secret that holds only a CA needs no key.
        let needs_key = has_key_in("data") || has_key_in("stringData") || secret.ca.is_none();
        if let Some(fault) = secret.fault.as_ref().filter(|_| needs_key) {
            let message = format!("Secret {name} is unusable: {fault}");
            return Err(Box::new(Diagnostic::error("invalid_certificate", "data", message)).into());
        }
        (secret.protected, secret.deleting) = (false, false);
    }
    let has_crl = ["data", "stringData"].iter().any(|field| document.json[field].get("ca.crl").is_some());
    Ok(vec![Change::Secret(name.clone(), Some(secret)).into(), Input::RevocationList(name, has_crl)])
}

fn tls_secret(object: core::Secret) -> TlsSecret {
    let (data, string_data) = (object.data.unwrap_or_default(), object.string_data.unwrap_or_default());
    let text = |name: &str| {
        let decoded = || data.get(name).map(|bytes| encoding_rs::UTF_8.decode(&bytes.0).0.into_owned());
        string_data.get(name).cloned().or_else(decoded).unwrap_or_default()
    };
    let annotations = object.metadata.annotations.unwrap_or_default();
    let list = |key| comma_list(annotations.get(key));
    let certificate = read_certificate(&text("tls.crt"), &text("tls.key"));
    TlsSecret {
        store: object.metadata.labels.unwrap_or_default().remove(STORE_LABEL),
        ids: list(IDS_KEY),
        namespaces: list(NAMESPACES_KEY),
        fault: certificate.as_ref().err().map(|why| (*why).into()),
        certificate: certificate.ok().map(Arc::new),
        ca: ["ca.crt", "tls.crt"].into_iter().map(text).find(|pem| is_ca_bundle(pem)).map(Arc::from),
        protected: object.metadata.finalizers.iter().flatten().any(|finalizer| finalizer == IN_USE_FINALIZER),
        deleting: object.metadata.deletion_timestamp.is_some(),
    }
}

/// Drops a final line ending, since a file that holds a password usually has one.
fn password(secret: core::Secret) -> Password {
    let text = secret.string_data.and_then(|mut data| data.remove("password")).map(String::into_bytes);
    let mut bytes = text.or_else(|| Some(secret.data?.remove("password")?.0)).unwrap_or_default();
    while bytes.pop_if(|byte| b"\r\n".contains(byte)).is_some() {}
    Password(bytes)
}
