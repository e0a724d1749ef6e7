//! CustomResourceDefinitions, made from the types that decode each kind. A field's doc comment is its description.

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde_json::{Map, Value, json};

use crate::{GROUP, Kind};

#[derive(Clone, Copy)]
pub(crate) struct Definition {
    /// The schema of the kind's `spec`. Its description becomes the kind's.
    pub spec: fn() -> Value,
    pub columns: &'static [Column],
    pub short_names: &'static [&'static str],
    /// The definition's own labels.
    pub labels: &'static [(&'static str, &'static str)],
    /// The description of the kind's status, if it has one.
    pub status: Option<&'static str>,
}

impl Definition {
    pub const fn of<Spec: JsonSchema>(columns: &'static [Column]) -> Self {
        Self { spec: schema::<Spec>, columns, short_names: &[], labels: &[], status: None }
    }
}

/// A column of `kubectl get`.
#[derive(Clone, Copy)]
pub(crate) struct Column {
    name: &'static str,
    value_type: &'static str,
    path: &'static str,
    is_wide: bool,
}

impl Column {
    pub const AGE: Self = Self::new("Age", "date", ".metadata.creationTimestamp");

    pub const fn new(name: &'static str, value_type: &'static str, path: &'static str) -> Self {
        Self { name, value_type, path, is_wide: false }
    }

    pub const fn text(name: &'static str, path: &'static str) -> Self {
        Self::new(name, "string", path)
    }

    /// Shows the column only with `-o wide`.
    pub const fn wide(self) -> Self {
        Self { is_wide: true, ..self }
    }
}

/// The definitions of an API group's kinds, as YAML documents.
pub fn definitions_yaml(group: &str) -> String {
    let kinds = Kind::ALL.iter().filter(|kind| kind.group_and_version().0 == group);
    let definitions = kinds.filter_map(|kind| Some(definition(*kind, kind.row().definition?)));
    // A JSON value always has a form in YAML.
    definitions.filter_map(|definition| serde_saphyr::to_string(&definition).ok()).collect::<Vec<_>>().join("---\n")
}

fn definition(kind: Kind, Definition { spec, columns, short_names, labels, status }: Definition) -> Value {
    let (group, version) = kind.group_and_version();
    let mut spec = spec();
    let description = spec.as_object_mut().and_then(|spec| spec.remove("description"));
    let schema =
        json!({"description": description, "type": "object", "required": ["spec"], "properties": {"spec": spec}});
    let mut version = json!({"name": version, "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}});
    if let Some(description) = status {
        version["subresources"] = json!({"status": {}});
        version["schema"]["openAPIV3Schema"]["properties"]["status"] =
            json!({"description": description, "type": "object", "x-kubernetes-preserve-unknown-fields": true});
    }
    if !columns.is_empty() {
        version["additionalPrinterColumns"] = columns.iter().map(column).collect();
    }

    let mut metadata = json!({"name": format!("{}.{group}", kind.plural())});
    labels.iter().for_each(|(key, value)| metadata["labels"][key] = json!(value));
    let mut names = json!({"kind": kind.name(), "plural": kind.plural(), "singular": kind.name().to_lowercase()});
    if !short_names.is_empty() {
        names["shortNames"] = json!(short_names);
    }
    if group == GROUP {
        names["categories"] = json!(["loadline"]);
    } else {
        // The group's own controller may come to own the definition, so an uninstall leaves it.
        metadata["annotations"] = json!({"helm.sh/resource-policy": "keep"});
    }
    let scope = if kind.row().is_namespaced { "Namespaced" } else { "Cluster" };
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": metadata,
        "spec": {"group": group, "scope": scope, "names": names, "versions": [version]},
    })
}

fn column(column: &Column) -> Value {
    let mut value = json!({"name": column.name, "type": column.value_type, "jsonPath": column.path});
    if column.is_wide {
        value["priority"] = 1.into();
    }
    value
}

fn schema<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::openapi3()
        .with(|settings| (settings.inline_subschemas, settings.meta_schema) = (true, None))
        .with_transform(RecursiveTransform(|schema: &mut Schema| schema.as_object_mut().into_iter().for_each(tidy)));
    settings.into_generator().into_root_schema_for::<T>().into()
}

/// Removes what only describes the Rust type. An optional field is left out, and is never null.
fn tidy(schema: &mut Map<String, Value>) {
    schema.retain(|keyword, value| match keyword.as_str() {
        "title" | "nullable" => false,
        "format" => ["int32", "int64", "ipv4"].iter().any(|known| value == known),
        "description" => value != "",
        "default" => !value.is_null(),
        _ => true,
    });
    if let Some(Value::String(description)) = schema.get_mut("description") {
        *description = description.replace('\n', " ");
    }
}
