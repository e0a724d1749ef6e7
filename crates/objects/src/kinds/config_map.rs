//! ConfigMaps that hold a CA. Nothing else of a ConfigMap is kept.

use std::sync::Arc;

use k8s_openapi::api::core::v1 as core;
use loadline_model::Input;
use loadline_tls::is_ca_bundle;
use serde_json::Value;

use crate::document::{Decoded, Document};
use crate::row::{InFolder, Row, Watch};

const CA_KEY: &str = "ca.crt";

pub(super) const ROW: Row = Row {
    in_folder: InFolder::If(has_ca),
    watch: Watch { is_for_gateways: true, ..Watch::ALL },
    ..Row::built_in("ConfigMap", "configmaps", decode)
};

fn has_ca(object: &Value) -> bool {
    ["data", "binaryData"].iter().any(|field| object[field].get(CA_KEY).is_some())
}

fn decode(document: &Document<'_>) -> Decoded<Vec<Input>> {
    let bundle = if has_ca(document.json) { Some(bundle(document.read()?)) } else { None };
    Ok(vec![Input::CaBundle(document.id.to_ref(), bundle)])
}

/// The text is empty if the key holds no certificates.
fn bundle(object: core::ConfigMap) -> Arc<str> {
    let binary = || String::from_utf8(object.binary_data?.remove(CA_KEY)?.0).ok();
    let text = object.data.and_then(|mut data| data.remove(CA_KEY)).or_else(binary);
    text.filter(|pem| is_ca_bundle(pem)).unwrap_or_default().into()
}
