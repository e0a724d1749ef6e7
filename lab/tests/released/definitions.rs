//! Today's CustomResourceDefinitions must take every object that the release's took.

use std::collections::BTreeSet;
use std::process::Command;

use loadline_lab::process::output;
use serde_json::{Value, json};

use crate::{released, today};

fn definitions(program: &str) -> Vec<Value> {
    let yaml = output(Command::new(program).args(["crds", "--kubelb"]), "").unwrap();
    serde_saphyr::from_str_multiple::<Value, _>(&yaml).unwrap()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn keys(object: &Value) -> BTreeSet<&str> {
    object.as_object().into_iter().flat_map(|fields| fields.keys()).map(String::as_str).collect()
}

/// The keys that either object has, but for `description`.
fn keywords<'a>(old: &'a Value, new: &'a Value) -> impl Iterator<Item = &'a str> {
    (&keys(old) | &keys(new)).into_iter().filter(|keyword| *keyword != "description")
}

fn name_of(item: &Value) -> &str {
    item["name"].as_str().unwrap()
}

fn required(schema: &Value) -> BTreeSet<&str> {
    items(&schema["required"]).filter_map(Value::as_str).collect()
}

/// Whether a schema may gain this keyword.
fn is_harmless_addition(keyword: &str, value: &Value) -> bool {
    match keyword {
        "format" => value == "int32" || value == "int64",
        "x-kubernetes-preserve-unknown-fields" => true,
        _ => false,
    }
}

/// Each line names a path at which today's definitions differ from the release's.
#[derive(Default)]
struct Differences(Vec<String>);

impl Differences {
    fn compare_values(&mut self, path: &str, old: &Value, new: &Value) {
        if old != new {
            self.0.push(format!("{path} was {old}, and is {new}"));
        }
    }

    fn report_missing(&mut self, path: &str) {
        self.0.push(format!("{path} is missing"));
    }

    fn compare_definitions(&mut self, path: &str, old: &Value, new: &Value) {
        for field in ["group", "scope", "names"] {
            self.compare_values(&format!("{path}.{field}"), &old["spec"][field], &new["spec"][field]);
        }
        self.compare_lists(path, &old["spec"]["versions"], &new["spec"]["versions"], Self::compare_versions);
    }

    /// Pairs the items by name. Today's list may have more.
    fn compare_lists(&mut self, path: &str, old: &Value, new: &Value, compare: fn(&mut Self, &str, &Value, &Value)) {
        for old_item in items(old) {
            let path = format!("{path}[{}]", name_of(old_item));
            match items(new).find(|item| name_of(item) == name_of(old_item)) {
                Some(new_item) => compare(self, &path, old_item, new_item),
                None => self.report_missing(&path),
            }
        }
    }

    fn compare_versions(&mut self, path: &str, old: &Value, new: &Value) {
        // A kind whose status the release pruned can gain one, since no stored object or program has used it.
        let had_status = old["schema"]["openAPIV3Schema"]["properties"].get("status").is_some();
        for field in ["served", "storage"].into_iter().chain(had_status.then_some("subresources")) {
            self.compare_values(&format!("{path}.{field}"), &old[field], &new[field]);
        }
        let columns = "additionalPrinterColumns";
        self.compare_lists(&format!("{path}.{columns}"), &old[columns], &new[columns], Self::compare_columns);
        self.compare_schemas(path, &old["schema"]["openAPIV3Schema"], &new["schema"]["openAPIV3Schema"]);
    }

    fn compare_columns(&mut self, path: &str, old: &Value, new: &Value) {
        for field in keywords(old, new) {
            self.compare_values(&format!("{path}.{field}"), &old[field], &new[field]);
        }
    }

    fn compare_schemas(&mut self, path: &str, old: &Value, new: &Value) {
        for keyword in keywords(old, new) {
            let (inner_path, was, is) = (format!("{path}.{keyword}"), &old[keyword], &new[keyword]);
            match keyword {
                "properties" => self.compare_properties(path, old, new),
                "required" => self.compare_values(&inner_path, &json!(required(old)), &json!(required(new))),
                "items" | "additionalProperties" if was.is_object() && is.is_object() => {
                    self.compare_schemas(&inner_path, was, is);
                }
                _ if was.is_null() && is_harmless_addition(keyword, is) => {}
                _ => self.compare_values(&inner_path, was, is),
            }
        }
    }

    fn compare_properties(&mut self, path: &str, old: &Value, new: &Value) {
        let (was, is) = (&old["properties"], &new["properties"]);
        for name in keys(was) {
            let path = format!("{path}.{name}");
            match is.get(name) {
                Some(property) => self.compare_schemas(&path, &was[name], property),
                None => self.report_missing(&path),
            }
        }
        // The release stored any value under such an object's unknown fields, so a new property could refuse one.
        if old["x-kubernetes-preserve-unknown-fields"] == true {
            for name in &keys(is) - &keys(was) {
                self.0.push(format!("{path}.{name} took any value, and now has a schema"));
            }
        }
    }
}

#[test]
fn every_definition_of_the_release_keeps_its_names_columns_and_constraints() {
    let (promised, printed) = (definitions(&released()), definitions(&today()));
    assert!(promised.iter().any(|definition| definition["spec"]["group"] == "kubelb.k8c.io"));
    let mut differences = Differences::default();
    for old in &promised {
        let name = name_of(&old["metadata"]);
        match printed.iter().find(|new| name_of(&new["metadata"]) == name) {
            Some(new) => differences.compare_definitions(name, old, new),
            None => differences.report_missing(name),
        }
    }
    assert!(differences.0.is_empty(), "{}", differences.0.join("\n"));
}

#[test]
fn the_comparison_reports_a_stricter_schema_and_allows_a_wider_one() {
    let old = json!({"required": ["a", "b"], "properties": {"a": {"type": "integer"}, "b": {"items": {}}, "c": {}}});
    let properties = json!({"a": {"type": "integer", "format": "int32"}, "b": {"items": {"maxLength": 9}}, "d": {}});
    let new = json!({"description": "New.", "required": ["b", "a"], "properties": properties});
    let mut differences = Differences::default();
    differences.compare_schemas("spec", &old, &new);
    assert_eq!(differences.0, ["spec.b.items.maxLength was null, and is 9", "spec.c is missing"]);
}
