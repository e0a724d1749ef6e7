//! ConfigMaps, for a CA or for settings. Long values are not kept.

use std::sync::Arc;

use k8s_openapi::api::core::v1 as core;
use loadline_model::{ConfigEntries, Input};
use loadline_tls::is_ca_bundle;
use serde_json::Value;

use crate::document::{Decoded, Document};
use crate::row::{InFolder, Row, Watch};

const CA_KEY: &str = "ca.crt";
const MAX_VALUE: usize = 8 << 10;
/// The most bytes of values that are kept of one ConfigMap.
const MAX_TOTAL: usize = 32 << 10;

pub(super) const ROW: Row = Row {
    in_folder: InFolder::If(|object| object.get("metadata").is_some() || has_ca(object)),
    is_incidental: |object| !has_ca(object),
    watch: Watch { is_for_gateways: true, is_for_ingresses: true, ..Watch::ALL },
    ..Row::built_in("ConfigMap", "configmaps", decode)
};

fn has_ca(object: &Value) -> bool {
    ["data", "binaryData"].iter().any(|field| object[field].get(CA_KEY).is_some())
}

fn decode(document: &Document<'_>) -> Decoded<Vec<Input>> {
    let bundle = if has_ca(document.json) { Some(bundle(document.read()?)) } else { None };
    let (name, entries) = (document.id.to_ref(), Arc::new(entries(&document.json["data"])));
    Ok(vec![Input::CaBundle(name.clone(), bundle), Input::ConfigMap(name, Some(entries))])
}

/// Every key is kept, so that a guard among them is never overlooked. The shortest values get the room first.
fn entries(data: &Value) -> ConfigEntries {
    let written = data.as_object().into_iter().flatten();
    let mut entries: Vec<_> = written.map(|(key, value)| (key.clone(), short_text(value))).collect();
    entries.sort_by_key(|(_, text)| text.as_ref().map(String::len));
    let mut total = 0;
    for (_, text) in &mut entries {
        total += text.as_ref().map_or(0, String::len);
        text.take_if(|_| total > MAX_TOTAL);
    }
    entries.into_iter().collect()
}

/// A number or a truth value that a manifest leaves unquoted counts as its text.
fn short_text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => (text.len() <= MAX_VALUE).then(|| text.clone()),
        Value::Null => Some(String::new()),
        Value::Bool(_) | Value::Number(_) => Some(value.to_string()),
        Value::Array(_) | Value::Object(_) => None,
    }
}

/// The text is empty if the key holds no certificates.
fn bundle(object: core::ConfigMap) -> Arc<str> {
    let binary = || String::from_utf8(object.binary_data?.remove(CA_KEY)?.0).ok();
    let text = object.data.and_then(|mut data| data.remove(CA_KEY)).or_else(binary);
    text.filter(|pem| is_ca_bundle(pem)).unwrap_or_default().into()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::manifest::{Manifest, sole_definition};

    #[test]
    fn long_values_are_dropped_and_their_keys_stay() {
        let mut data = json!({"file": "a".repeat(MAX_VALUE + 1), "hsts": false});
        (0..5).for_each(|index| data[index.to_string()] = "a".repeat(MAX_VALUE).into());
        let entries = entries(&data);
        assert_eq!((entries.len(), entries.values().flatten().count()), (7, 4));
        assert_eq!((&entries["file"], entries["hsts"].as_deref()), (&None, Some("false")));
    }

    #[test]
    fn a_config_map_without_a_ca_is_never_an_error() {
        let documents = [
            "metadata: {name: a, labels: {b: 1}}\ndata: {port: 80, port: 81}\nunknown: 1",
            "metadata: {name: a}\ndata: [1]",
            "metadata: {name: 'A B'}",
            "metadata: {generateName: a}",
        ];
        let text = documents.map(|fields| format!("apiVersion: v1\nkind: ConfigMap\n{fields}\n")).join("---\n");
        let Manifest { objects, faults, .. } = Manifest::parse("a.yaml", &text);
        assert_eq!((objects.len(), faults), (2, vec![]));
        assert!(!sole_definition(&[&objects[0], &objects[1]]).unwrap_err()[0].is_error());
    }
}
