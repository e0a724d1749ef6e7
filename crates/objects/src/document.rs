//! One object on its way to the planner's inputs. A folder has no API server, so there it is read as strictly as
//! `kubectl apply` would have it.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use loadline_model::{Diagnostic, Input, quoted};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;

use crate::fields::{invalid, unknown_field};
use crate::kinds::{ingress, route_policy};
use crate::{Kind, ObjectId};

/// All that is wrong with an object. Each diagnostic has the field at fault as its key.
#[derive(Debug)]
pub(crate) struct Faults(pub Vec<Diagnostic>);

impl From<Box<Diagnostic>> for Faults {
    fn from(fault: Box<Diagnostic>) -> Self {
        Self(vec![*fault])
    }
}

impl From<Vec<Diagnostic>> for Faults {
    fn from(faults: Vec<Diagnostic>) -> Self {
        Self(faults)
    }
}

pub(crate) type Decoded<T> = Result<T, Faults>;

pub(crate) struct Document<'a> {
    pub id: &'a ObjectId,
    pub json: &'a Value,
    /// The object comes from a file. Its status, its finalizers and its deletion are then another cluster's.
    pub is_manifest: bool,
}

/// The form of every custom resource.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
#[expect(dead_code, reason = "the unread fields are named so that they aren't taken for misspelt ones")]
pub(crate) struct Custom<Spec> {
    api_version: Option<IgnoredAny>,
    kind: Option<IgnoredAny>,
    pub metadata: ObjectMeta,
    pub spec: Spec,
    status: Option<IgnoredAny>,
}

impl Document<'_> {
    pub fn name(&self) -> String {
        self.id.name.clone()
    }

    /// Reads the whole object. In a manifest an unknown field is an error, since a misspelt `loadBalancerSourceRanges`
    /// must not leave a port open. On a cluster it is a field of a later version.
    pub fn read<T: DeserializeOwned>(&self) -> Decoded<T> {
        if !self.is_manifest
            && let Ok(object) = T::deserialize(self.json)
        {
            return Ok(object);
        }
        let mut faults = Vec::new();
        let mut unknown = |path: serde_ignored::Path<'_>| {
            let field = field_name(&path);
            if self.is_manifest && !["apiVersion", "kind"].contains(&field.as_str()) && !field.starts_with("status") {
                faults.push(unknown_field(&field));
            }
        };
        match serde_path_to_error::deserialize(serde_ignored::Deserializer::new(self.json, &mut unknown)) {
            Ok(object) if faults.is_empty() => return Ok(object),
            Ok(_) => {}
            Err(error) => {
                let field = Some(error.path().to_string()).filter(|path| path != ".");
                let cause = loadline_model::shortened(&error.inner().to_string(), 200);
                faults.push(*invalid(field.as_deref().unwrap_or("the object"), format!("is wrong: {cause}")));
            }
        }
        Err(Faults(faults))
    }

    /// Reads a custom resource's spec.
    pub fn spec<Spec: DeserializeOwned>(&self) -> Decoded<Spec> {
        self.read::<Custom<Spec>>().map(|object| object.spec)
    }
}

impl ObjectId {
    /// What the object with this ID tells the planner, as an API server has delivered it.
    pub fn decode(&self, json: &Value) -> Result<Vec<Input>, Vec<Diagnostic>> {
        (self.kind.row().decode)(&Document { id: self, json, is_manifest: false }).map_err(|faults| faults.0)
    }

    pub(crate) fn decode_manifest(&self, mut json: Value) -> Result<Vec<Input>, Vec<Diagnostic>> {
        let checked = check_metadata(self, &mut json);
        let (row, document) = (self.kind.row(), Document { id: self, json: &json, is_manifest: true });
        match checked {
            Err(faults) if faults.iter().any(|fault| fault.code == "invalid_name") => Err(faults),
            Err(faults) if self.kind == Kind::RoutePolicy => route_policy::refusing(&document, faults),
            Err(faults) if self.kind == Kind::Ingress => ingress::refusing(&document, faults),
            Err(faults) if !(row.is_incidental)(&json) => Err(faults),
            _ => (row.decode)(&document).map_err(|faults| faults.0),
        }
    }
}

fn check_metadata(id: &ObjectId, object: &mut Value) -> Result<(), Vec<Diagnostic>> {
    let mut errors = Vec::new();
    // A Service's name and namespace make up its balancer's name, around a dot.
    for (field, name, dots) in
        [("metadata.name", &id.name, id.kind != Kind::Service), ("metadata.namespace", &id.namespace, false)]
    {
        let fits =
            |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-' || (dots && byte == b'.');
        let longest = if dots { 253 } else { 63 };
        if name.len() > longest || !name.bytes().all(fits) {
            let message = format!(
                "{field} is {}, but must be up to {longest} lower-case letters, digits and hyphens",
                quoted(name)
            );
            errors.push(Diagnostic::error("invalid_name", field, message));
        }
    }
    for section in ["annotations", "labels"] {
        for (key, value) in object["metadata"].get_mut(section).and_then(Value::as_object_mut).into_iter().flatten() {
            match value {
                Value::String(_) => {}
                Value::Null => *value = "".into(),
                _ => {
                    let field = if section == "labels" { format!("metadata.labels.{key}") } else { key.clone() };
                    let message =
                        format!("{key} is not a string, and Kubernetes would refuse it; put its value in quotes");
                    errors.push(Diagnostic::error("unquoted_value", &field, message));
                }
            }
        }
    }
    if errors.is_empty() { Ok(()) } else { Err(errors) }
}

fn field_name(path: &serde_ignored::Path<'_>) -> String {
    use serde_ignored::Path;
    match path {
        Path::Root => String::new(),
        Path::Seq { parent, index } => format!("{}[{index}]", field_name(parent)),
        Path::Map { parent: Path::Root, key } => key.clone(),
        Path::Map { parent, key } => format!("{}.{key}", field_name(parent)),
        Path::Some { parent } | Path::NewtypeStruct { parent } | Path::NewtypeVariant { parent } => field_name(parent),
    }
}
