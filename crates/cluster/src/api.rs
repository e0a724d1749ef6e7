//! The API server's endpoints for a kind.

use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams};
use kube::{Api, Client};
use loadline_objects::{Kind, Watch};

/// With an empty `namespace`, this covers the whole cluster.
pub(super) fn api_in(client: &Client, kind: Kind, namespace: &str) -> Api<DynamicObject> {
    api_at(client, kind, kind.api_version(), namespace)
}

/// Like [`api_in`], in a version that need not be the kind's newest.
pub(super) fn api_at(client: &Client, kind: Kind, api_version: &str, namespace: &str) -> Api<DynamicObject> {
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    let resource =
        ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, version, kind.name()), kind.plural());
    if namespace.is_empty() {
        Api::all_with(client.clone(), &resource)
    } else {
        Api::namespaced_with(client.clone(), namespace, &resource)
    }
}

pub(super) fn selection(watch: Watch) -> ListParams {
    ListParams {
        label_selector: watch.label.map(String::from),
        field_selector: watch.field.map(|(field, value)| format!("{field}={value}")),
        ..ListParams::default()
    }
}
