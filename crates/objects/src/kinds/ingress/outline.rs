//! Reads the class, hosts and paths of a manifest that has a fault elsewhere.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use loadline_model::{Diagnostic, Input, Spec};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{PATH_TYPES, read};
use crate::document::Document;
use crate::kinds::gateway::resource;

const SPEC_FIELDS: [&str; 4] = ["defaultBackend", "ingressClassName", "rules", "tls"];

/// An Ingress that closes the paths of one that can't be read. Keeping its last good form, or none, could leave a
/// guard open. The faults come back if it is unclear which requests the Ingress is for.
pub(crate) fn refusing(document: &Document<'_>, faults: Vec<Diagnostic>) -> Result<Vec<Input>, Vec<Diagnostic>> {
    let attempt = |json: &Value| read(&Document { id: document.id, json, is_manifest: true }).ok();
    let mut json = outline(document.json);
    // The host's other Ingresses may rely on this one's certificate, so that is dropped only if it is at fault.
    let with_tls = attempt(&json);
    json["spec"]["tls"] = Value::Null;
    let Some((_, mut spec)) = with_tls.or_else(|| attempt(&json)) else { return Err(faults) };
    if spec.class.is_none() && mentions_class(document.json) {
        return Err(faults);
    }
    spec.faults = faults;
    let age = json!({"creationTimestamp": document.json["metadata"]["creationTimestamp"]});
    let metadata = ObjectMeta::deserialize(&age).unwrap_or_default();
    Ok(resource(document, &metadata, Spec::Ingress(spec)).into_iter().collect())
}

/// The annotations stay, since some decide how the paths match.
fn outline(written: &Value) -> Value {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
    let annotations = written["metadata"]["annotations"].as_object().into_iter().flatten();
    let annotations: Value = annotations.map(|(key, value)| (key.clone(), text(value))).collect();
    let mut spec = written["spec"].as_object().cloned().unwrap_or_default();
    // Without rules, an unknown field may be their misspelling, and must fail the reading.
    if spec.contains_key("rules") {
        spec.retain(|field, _| SPEC_FIELDS.contains(&field.as_str()));
    }
    if let Some(backend) = spec.get_mut("defaultBackend").filter(|backend| !backend.is_null()) {
        *backend = placeholder();
    }
    for rule in spec.get_mut("rules").and_then(Value::as_array_mut).into_iter().flatten() {
        let paths = rule.pointer_mut("/http/paths").and_then(Value::as_array_mut).into_iter().flatten();
        paths.filter_map(Value::as_object_mut).for_each(outline_path);
    }
    json!({"metadata": {"annotations": annotations}, "spec": spec})
}

fn outline_path(entry: &mut Map<String, Value>) {
    // Without a path, an unknown field may be its misspelling, and must fail the reading.
    if entry.contains_key("path") {
        entry.retain(|field, _| field == "path" || field == "pathType");
    }
    let kind = entry.get("pathType").and_then(Value::as_str);
    if PATH_TYPES.iter().all(|(name, _)| kind != Some(*name)) {
        entry.insert("pathType".into(), "ImplementationSpecific".into());
    }
    entry.insert("backend".into(), placeholder());
}

fn placeholder() -> Value {
    json!({"resource": {"kind": "Unread", "name": "unread"}})
}

/// Whether a field may be a misspelt or misplaced name of a class.
fn mentions_class(value: &Value) -> bool {
    let mut fields = value.as_object().into_iter().flatten();
    fields.any(|(name, inner)| name.to_ascii_lowercase().contains("clas") || mentions_class(inner))
}
