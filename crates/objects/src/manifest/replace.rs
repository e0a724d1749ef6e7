//! Replaces whole objects in a file's text.

use std::collections::BTreeMap;

use serde_json::Value;

use super::identify;
use super::tree::{self, Tree};
use crate::ObjectId;

/// An object as a YAML document.
pub fn to_yaml(object: &Value) -> String {
    // JSON is YAML too.
    serde_saphyr::to_string(object).unwrap_or_else(|_| format!("{object}\n"))
}

/// Puts each object's replacements in its place. Other documents keep every byte, but a list that holds a replaced
/// object becomes a document for each of its items.
pub fn replace_objects(text: &str, replacements: &BTreeMap<ObjectId, Vec<Value>>) -> String {
    documents(text).map(|document| replaced(document, replacements).unwrap_or_else(|| document.into())).collect()
}

/// Each document, with the `---` that starts it. YAML lets no scalar have that at the start of a line.
fn documents(text: &str) -> impl Iterator<Item = &str> {
    let is_marker = |at: &usize| text[at + 3..].chars().next().is_none_or(char::is_whitespace);
    let markers: Vec<_> = text.match_indices("\n---").map(|(at, _)| at + 1).filter(is_marker).collect();
    let ends = markers.clone().into_iter().chain([text.len()]);
    std::iter::once(0).chain(markers).zip(ends).map(|(start, end)| &text[start..end])
}

fn replaced(document: &str, replacements: &BTreeMap<ObjectId, Vec<Value>>) -> Option<String> {
    let trees = tree::parse(document).ok()?;
    let objects: Vec<_> = trees.iter().flat_map(|tree| objects(&tree.value)).collect();
    let replacement = |object: &Tree| replacements.get(&identify(object).ok()??);
    objects.iter().find_map(|object| replacement(object))?;
    let new =
        |object: &Tree| replacement(object).cloned().unwrap_or_else(|| vec![object.to_json("", &mut BTreeMap::new())]);
    let body: Vec<_> = objects.into_iter().flat_map(new).map(|object| to_yaml(&object)).collect();
    Some(heading(document) + &body.join("---\n"))
}

fn objects(tree: &Tree) -> Vec<&Tree> {
    tree.items().map_or_else(|| vec![tree], |items| items.iter().flat_map(|item| objects(&item.value)).collect())
}

/// The document's marker, and the comments before its content.
fn heading(document: &str) -> String {
    let marker = if document.starts_with("---") { "---\n" } else { "" };
    let lines = document.split_inclusive('\n').skip(usize::from(!marker.is_empty()));
    std::iter::once(marker).chain(lines.take_while(|line| line.starts_with('#') || line.trim().is_empty())).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::Kind;

    #[test]
    fn only_the_documents_that_hold_a_replaced_object_change() {
        let ingress = "{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: a}}";
        let other = "{apiVersion: a/v1,   kind: B, c: d}";
        let text = format!("{other}\n---\n# Stays.\n{ingress}\n--- # List\nkind: List\nitems: [{ingress}, {other}]\n");
        let replacements = [(ObjectId::new(Kind::Ingress, "default", "a"), vec![json!({"e": 1})])].into();
        let expected = format!("{other}\n---\n# Stays.\ne: 1\n---\ne: 1\n---\napiVersion: a/v1\nc: d\nkind: B\n");
        assert_eq!(replace_objects(&text, &replacements).replace("kind: B\nc: d\n", "c: d\nkind: B\n"), expected);
    }

    #[test]
    fn text_that_looks_like_yaml_stays_text() {
        let texts = ["*", "*.a.test", "on", "n", "true", "90", "", "::/0", "(?i)(?:/a: #b).*", "/$1", "a\nb"];
        let object = json!({"texts": texts, "matches": [{}], "codes": []});
        assert_eq!(tree::parse(&to_yaml(&object)).unwrap()[0].value.to_json("", &mut BTreeMap::new()), object);
    }
}
