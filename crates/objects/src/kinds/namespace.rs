//! Namespace, whose annotations say what a KubeLB tenant may do, and whose labels a Gateway may select.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1 as core;
use loadline_model::{Change, Input, Tenancy, parse_network};
use serde_json::Value;

use super::load_balancer::is_propagation;
use crate::document::{Decoded, Document};
use crate::fields::comma_list;
use crate::row::{InFolder, Row, Watch};

const HOSTNAMES_KEY: &str = "loadline.io/hostnames";
const NETWORKS_KEY: &str = "loadline.io/member-networks";

pub(super) const ROW: Row = Row {
    is_namespaced: false,
    in_folder: InFolder::If(|namespace| has_tenancy(namespace) || has_labels(namespace)),
    watch: Watch { is_for_kubelb: true, is_for_gateways: true, ..Watch::ALL },
    ..Row::built_in("Namespace", "namespaces", decode)
};

fn decode(document: &Document<'_>) -> Decoded<Vec<Input>> {
    let metadata = document.read::<core::Namespace>()?.metadata;
    Ok(vec![
        Change::Tenancy(document.name(), tenancy(&metadata.annotations.unwrap_or_default())).into(),
        Input::NamespaceLabels(document.name(), Some(metadata.labels.unwrap_or_default())),
    ])
}

fn has_labels(namespace: &Value) -> bool {
    namespace["metadata"]["labels"].as_object().is_some_and(|labels| !labels.is_empty())
}

fn has_tenancy(namespace: &Value) -> bool {
    namespace["metadata"]["annotations"].as_object().is_some_and(|keys| keys.keys().any(|key| is_tenancy_key(key)))
}

fn is_tenancy_key(key: &str) -> bool {
    is_propagation(key) || [HOSTNAMES_KEY, NETWORKS_KEY].contains(&key)
}

/// Reads the tenant's permissions from the annotations. A network that can't be read allows nothing.
fn tenancy(annotations: &BTreeMap<String, String>) -> Option<Tenancy> {
    annotations.keys().any(|key| is_tenancy_key(key)).then(|| Tenancy {
        allowed_keys: annotations
            .iter()
            .filter(|(key, _)| is_propagation(key))
            .map(|(_, entry)| entry.clone())
            .collect(),
        hostnames: comma_list(annotations.get(HOSTNAMES_KEY)).iter().map(|name| name.to_ascii_lowercase()).collect(),
        member_networks: annotations.get(NETWORKS_KEY).map(|list| list.split(',').filter_map(parse_network).collect()),
    })
}
