//! Secrets of the type Opaque. Most are other programs', so only password hashes and certificates are kept, and no such
//! Secret is ever at fault.

use std::sync::Arc;

use k8s_openapi::ByteString;
use loadline_model::{Input, OpaqueSecret, Private};
use loadline_tls::{is_ca_bundle, read_certificate};
use serde::Deserialize;
use serde_json::Value;

use crate::document::{Decoded, Document};
use crate::row::{InFolder, Row, Watch, WatchScope};

const OPAQUE_TYPE: &str = "Opaque";
const HTPASSWD_KEY: &str = "auth";
/// A hash of crypt's first form is not among these, since it looks like many a plain password.
const HASH_PREFIXES: [&str; 11] =
    ["$apr1$", "$1$", "$2a$", "$2b$", "$2x$", "$2y$", "$5$", "$6$", "{SHA}", "{SSHA}", "{PLAIN}"];
const MAX_HASH: usize = 256;

pub(super) const ROW: Row = Row {
    in_folder: InFolder::If(|object| is_opaque(object) && usable_parts(object).is_some()),
    is_incidental: |_| true,
    watch: Watch { scope: WatchScope::Secrets, field: Some(("type", OPAQUE_TYPE)), ..Watch::ALL },
    ..Row::built_in("Secret", "secrets", decode)
};

fn is_opaque(object: &Value) -> bool {
    matches!(object["type"].as_str(), None | Some("" | OPAQUE_TYPE))
}

fn decode(document: &Document<'_>) -> Decoded<Vec<Input>> {
    Ok(vec![Input::OpaqueSecret(document.id.to_ref(), usable_parts(document.json).map(Arc::new))])
}

fn usable_parts(object: &Value) -> Option<OpaqueSecret> {
    let keys = || ["data", "stringData"].into_iter().filter_map(|field| object[field].as_object()).flatten();
    let text = |key| entry(object, key);
    let hash = |key: &String| Some((key.clone(), as_hash(&entry(object, key)?)?));
    let mut secret = OpaqueSecret::default();
    secret.htpasswd = text(HTPASSWD_KEY).map(Private);
    secret.hashes = keys().filter(|(key, _)| *key != HTPASSWD_KEY).filter_map(|(key, _)| hash(key)).collect();
    secret.ca = text("ca.crt").filter(|pem| is_ca_bundle(pem)).map(Arc::from);
    let pair = text("tls.crt").zip(text("tls.key"));
    secret.certificate = pair.and_then(|(chain, key)| read_certificate(&chain, &key).ok()).map(Arc::new);
    secret.has_crl = keys().any(|(key, _)| key == "ca.crl");
    Some(secret).filter(|secret| *secret != OpaqueSecret::default())
}

/// An entry that is not in base64 counts as missing.
fn entry(object: &Value, key: &str) -> Option<String> {
    if let Some(text) = object["stringData"].get(key) {
        return text.as_str().map(String::from);
    }
    let ByteString(bytes) = ByteString::deserialize(object["data"].get(key)?).ok()?;
    Some(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

fn as_hash(text: &str) -> Option<Private> {
    let hash = text.trim();
    let has_form = HASH_PREFIXES.iter().any(|prefix| hash.starts_with(prefix)) && !hash.contains(char::is_control);
    (has_form && hash.len() <= MAX_HASH).then(|| Private(hash.into()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::manifest::Manifest;

    fn parse(fields: &str) -> Manifest {
        Manifest::parse("a.yaml", &format!("apiVersion: v1\nkind: Secret\nmetadata: {{name: users}}\n{fields}\n"))
    }

    #[test]
    fn only_password_hashes_are_kept() {
        let object = parse("data: {auth: YTpi, bad: '!'}\nstringData: {ann: \"$2y$05$x\\n\", token: hunter2}").objects;
        let Ok([Input::OpaqueSecret(_, Some(secret))]) = object[0].content.as_deref() else { panic!("{object:?}") };
        assert_eq!(secret.htpasswd, Some(Private("a:b".into())));
        assert_eq!(secret.hashes, [("ann".into(), Private("$2y$05$x".into()))].into());
    }

    #[test]
    fn any_other_secret_is_passed_over_however_it_is_written() {
        for fields in ["stringData: {token: hunter2}", "data: 5", "data: {auth: '!'}", "type: a/b\ndata: {auth: YTpi}"]
        {
            let manifest = parse(fields);
            assert!(manifest.objects.is_empty() && manifest.faults.is_empty(), "{fields}");
        }
    }
}
