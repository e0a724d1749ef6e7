//! A cluster's ledger: a Balancer for each record, and an AddressClaim for each address.
//!
//! Both definitions keep unknown fields, so that an upgrade which leaves them behind loses nothing.

use std::collections::BTreeMap;
use std::net::IpAddr;

use loadline_model::{BalancerId, Change, Input, Labels, Listener, MAX_LEDGER_FORMAT, Record, shortened};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::GROUP;
use crate::definition::{Column, Definition};
use crate::document::{Decoded, Document};
use crate::fields::invalid;
use crate::row::{InFolder, Row, Watch};

pub(super) const BALANCER_ROW: Row = Row {
    in_folder: InFolder::Never,
    watch: Watch::REQUIRED,
    ..Row::custom("Balancer", "balancers", decode_balancer, BALANCER_DEFINITION)
};
const BALANCER_DEFINITION: Definition = Definition {
    status: Some("The balancer's health, with its cause."),
    ..Definition::of::<BalancerHeader>(BALANCER_COLUMNS)
};
const BALANCER_COLUMNS: &[Column] = &[
    Column::text("Address", ".spec.addresses[0].ip"),
    Column::text("Scope", ".spec.addresses[0].scope"),
    Column::text("Pool", ".spec.addresses[0].pool"),
    Column::text("Ports", r".metadata.annotations.loadline\.io/ports"),
    Column::text("Reserved", ".spec.reserved[0].ip"),
    Column::text("Guest-Of", ".spec.host"),
    Column::text("Dialect", ".spec.intent.dialect"),
    Column::AGE,
    Column::text("Health", ".status.health"),
    Column::text("Cause", ".status.cause"),
    Column::text("All-Addresses", r".metadata.annotations.loadline\.io/addresses").wide(),
    Column::text("Members", ".spec.intent.listeners[0].members").wide(),
    Column::text("Project", ".spec.project").wide(),
];

pub(super) const CLAIM_ROW: Row = Row {
    in_folder: InFolder::Never,
    watch: Watch::REQUIRED,
    ..Row::custom("AddressClaim", "addressclaims", decode_claim, Definition::of::<ClaimSpec>(CLAIM_COLUMNS))
};
const CLAIM_COLUMNS: &[Column] = &[Column::text("Balancer", ".spec.balancer"), Column::AGE];

/// One balancer's addresses and last accepted configuration. Only Loadline writes it.
#[derive(Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
struct BalancerHeader {
    /// The version of the stored form.
    #[schemars(with = "i128")]
    format: u32,
}

/// A claim is named after its address, so that none can be given out twice. Only Loadline writes it.
#[derive(Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
struct ClaimSpec {
    balancer: String,
}

fn decode_balancer(document: &Document<'_>) -> Decoded<Vec<Input>> {
    let BalancerHeader { format } = document.spec()?;
    if format > MAX_LEDGER_FORMAT {
        return Err(invalid("it", format!("has format {format}, from a later Loadline")).into());
    }
    Ok(vec![Change::Record(BalancerId(document.name()), Some(document.spec()?)).into()])
}

fn decode_claim(document: &Document<'_>) -> Decoded<Vec<Input>> {
    let ip = document.id.name.replace('-', ":").parse().map_err(|_| invalid("metadata.name", "is not an address"))?;
    Ok(vec![Change::Claim(ip, Some(BalancerId(document.spec::<ClaimSpec>()?.balancer))).into()])
}

/// An object's name can hold no colon, and can't begin or end with the hyphen that stands for one.
pub fn claim_name(ip: IpAddr) -> String {
    match ip {
        IpAddr::V4(ip) => ip.to_string(),
        IpAddr::V6(ip) => ip.segments().map(|segment| format!("{segment:x}")).join("-"),
    }
}

/// The metadata and the spec of the AddressClaim that gives `ip` to a balancer.
pub fn claim_object(ip: IpAddr, balancer: &BalancerId) -> Value {
    json!({"metadata": {"name": claim_name(ip)}, "spec": {"balancer": balancer}})
}

/// The metadata and the spec of the Balancer that stores `record`.
pub fn balancer_object(id: &BalancerId, record: &Record) -> Value {
    let mut spec = json!(record);
    spec["format"] = record.format().into();
    json!({"metadata": {"name": id.0, "labels": labels(record), "annotations": columns(record)}, "spec": spec})
}

fn labels(record: &Record) -> BTreeMap<String, &String> {
    let Labels { name, tags } = &record.intent.labels;
    let tags =
        tags.iter().filter(|(key, _)| is_label_text(key)).map(|(key, value)| (format!("tags.{GROUP}/{key}"), value));
    let named = [("name", name), ("project", &record.project)].into_iter();
    let labels = named.filter_map(|(key, value)| Some((format!("{GROUP}/{key}"), value.as_ref()?))).chain(tags);
    labels.filter(|(_, value)| is_label_text(value)).collect()
}

/// The columns of `kubectl get` can't join a list, so these annotations hold the joined lists.
fn columns(record: &Record) -> BTreeMap<String, String> {
    let addresses: Vec<_> = record.addresses.iter().map(|assigned| assigned.ip.to_string()).collect();
    let port = |listener: &Listener| {
        let range = listener.range.as_ref().map(|range| format!("{}-{}", range.start(), range.end()));
        format!("{}/{}", range.unwrap_or(listener.port.to_string()), listener.mode().to_uppercase())
    };
    let ports: Vec<_> = record.intent.open_listeners().map(port).collect();
    let columns = [("addresses", addresses), ("ports", ports)].into_iter().filter(|(_, list)| !list.is_empty());
    columns.map(|(key, list)| (format!("{GROUP}/{key}"), shortened(&list.join(","), 60))).collect()
}

/// Whether Kubernetes takes `text` as a label's value, and unless it is empty as a label's name.
fn is_label_text(text: &str) -> bool {
    let inner = ['-', '_', '.'];
    text.len() <= 63
        && text.trim_matches(inner) == text
        && text.chars().all(|character| character.is_ascii_alphanumeric() || inner.contains(&character))
}
