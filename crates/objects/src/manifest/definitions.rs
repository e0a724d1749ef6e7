//! An object that several files define.

use std::collections::BTreeMap;

use loadline_model::{Diagnostic, Input};

use super::{Manifest, Object};
use crate::ObjectId;

/// The one valid definition among all that an object has. Copies that agree count as one.
pub fn sole_definition<'a>(definitions: &[&'a Object]) -> Result<(&'a Object, &'a [Input]), Vec<Diagnostic>> {
    let errors: Vec<Diagnostic> =
        definitions.iter().filter_map(|object| object.content.clone().err()).flatten().collect();
    let valid = definitions
        .first()
        .filter(|_| errors.is_empty())
        .and_then(|first| Some((*first, first.content.as_ref().ok()?)));
    let (first, inputs) = valid.ok_or(errors)?;
    match definitions.iter().find(|other| other.content != first.content) {
        None => Ok((first, inputs)),
        Some(other) if definitions.iter().all(|object| object.is_incidental) => {
            // With no line of its own, the warning quotes none, which could be a Secret's whole text.
            let [here, there] = [first, other].map(|object| format!("{}:{}", object.origin.file, object.origin.line()));
            let message = format!("{} differs between {here} and {there}, so neither is read; remove one", first.id);
            Err(vec![Diagnostic::warning("duplicate_object", "metadata.name", message)])
        }
        Some(other) => {
            let message = format!(
                "{} is also defined, differently, at {}:{}; remove one",
                first.id,
                first.origin.file,
                first.origin.line()
            );
            Err(vec![other.origin.locate(Diagnostic::error("duplicate_object", "metadata.name", message))])
        }
    }
}

/// Every object's definitions, in the order of the manifests.
pub fn definitions<'a>(manifests: impl IntoIterator<Item = &'a Manifest>) -> BTreeMap<&'a ObjectId, Vec<&'a Object>> {
    let mut by_id: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for object in manifests.into_iter().flat_map(|manifest| &manifest.objects) {
        by_id.entry(&object.id).or_default().push(object);
    }
    by_id
}
