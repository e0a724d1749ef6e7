//! The terms in which the tables of fields are written, and how a value is held against them.

use loadline_model::{Diagnostic, quoted};
use serde_json::{Map, Value};

use super::rules::Rule;
use crate::fields::{invalid, unknown_field};

pub(in super::super) const EXPERIMENTAL_CODE: &str = "experimental_field";
/// The values that the experimental channel adds to the standard channel's choices.
const EXPERIMENTAL_WORDS: [&str; 1] = ["ExternalAuth"];

#[derive(Clone, Copy)]
pub(super) struct Schema {
    form: Form,
    /// These are tried only on a value that has the right form throughout.
    rules: &'static [Rule],
}

#[derive(Clone, Copy)]
enum Form {
    Text { max: usize, fits: fn(&str) -> bool, wanted: &'static str },
    Word(&'static [&'static str]),
    Number { min: i64, max: i64 },
    List { item: &'static Schema, min: usize, max: usize },
    Map { key: &'static Schema, value: &'static Schema, max: usize },
    Object([&'static [Field]; 2]),
    Any,
    Experimental,
    OnlyIn(&'static str),
}

#[derive(Clone, Copy)]
pub(super) struct Field {
    name: &'static str,
    schema: Schema,
    is_required: bool,
    /// The default, as JSON.
    default: Option<&'static str>,
}

const fn schema(form: Form) -> Schema {
    Schema { form, rules: &[] }
}

/// A value that only the model's type checks.
pub(super) const ANY: Schema = schema(Form::Any);

/// `wanted` describes the texts that `fits` accepts.
pub(super) const fn text(max: usize, fits: fn(&str) -> bool, wanted: &'static str) -> Schema {
    schema(Form::Text { max, fits, wanted })
}

pub(super) const fn word(choices: &'static [&'static str]) -> Schema {
    schema(Form::Word(choices))
}

pub(super) const fn number(min: i64, max: i64) -> Schema {
    schema(Form::Number { min, max })
}

pub(super) const fn list(item: &'static Schema, min: usize, max: usize) -> Schema {
    schema(Form::List { item, min, max })
}

pub(super) const fn map(key: &'static Schema, value: &'static Schema, max: usize) -> Schema {
    schema(Form::Map { key, value, max })
}

pub(super) const fn object(fields: &'static [Field]) -> Schema {
    extended(fields, &[])
}

/// An object that has the fields of another, and some more.
pub(super) const fn extended(shared: &'static [Field], further: &'static [Field]) -> Schema {
    schema(Form::Object([shared, further]))
}

pub(super) const fn optional(name: &'static str, schema: Schema) -> Field {
    Field { name, schema, is_required: false, default: None }
}

pub(super) const fn required(name: &'static str, schema: Schema) -> Field {
    Field { is_required: true, ..optional(name, schema) }
}

pub(super) const fn defaulted(name: &'static str, schema: Schema, json: &'static str) -> Field {
    Field { default: Some(json), ..optional(name, schema) }
}

pub(super) const fn experimental(name: &'static str) -> Field {
    optional(name, schema(Form::Experimental))
}

/// A field that only other kinds of route have.
pub(super) const fn only_in(name: &'static str, kinds: &'static str) -> Field {
    optional(name, schema(Form::OnlyIn(kinds)))
}

impl Schema {
    pub const fn with(self, rules: &'static [Rule]) -> Self {
        Self { rules, ..self }
    }

    /// Drops the nulls in `value`, fills in its defaults, and adds what is wrong with it to `faults`.
    pub fn apply(&self, path: &str, value: &mut Value, faults: &mut Vec<Diagnostic>) {
        let earlier = faults.len();
        if let Some(fields) = value.as_object_mut() {
            fields.retain(|_, value| !value.is_null());
        }
        match self.form.fault(path, value) {
            Some(fault) => faults.push(fault),
            None => self.form.apply_to_parts(path, value, faults),
        }
        if faults.len() == earlier {
            let breaches = self.rules.iter().filter_map(|rule| rule.breach(value));
            faults.extend(breaches.map(|(part, problem)| *invalid(&format!("{path}{part}"), problem)));
        }
    }
}

impl Form {
    /// What is wrong with the value itself, whatever its parts are.
    fn fault(self, path: &str, value: &Value) -> Option<Diagnostic> {
        let wanted = match (self, value) {
            (Self::Any, _) | (Self::Object(_), Value::Object(_)) => return None,
            (Self::Experimental, _) => return Some(unsupported(path, "a field")),
            (Self::OnlyIn(kinds), _) => {
                let message = format!("{path} is a field only of {kinds}; remove it, or change the kind");
                return Some(Diagnostic::error("unknown_field", path, message));
            }
            (Self::Text { max, .. }, Value::String(text)) if text.chars().count() > max => {
                format!("at most {max} characters long")
            }
            (Self::Text { fits, .. }, Value::String(text)) if fits(text) => return None,
            (Self::Text { wanted, .. }, Value::String(_)) => wanted.into(),
            (Self::Text { .. }, _) => "text; put a number or a truth value in quotes".into(),
            (Self::Word(choices), Value::String(text)) if choices.contains(&text.as_str()) => return None,
            (Self::Word(_), Value::String(text)) if EXPERIMENTAL_WORDS.contains(&text.as_str()) => {
                return Some(unsupported(path, &format!("{text}, a value")));
            }
            (Self::Word(choices), _) => format!("one of {}", choices.join(", ")),
            (Self::Number { min, max }, _) if value.as_i64().is_some_and(|found| (min..=max).contains(&found)) => {
                return None;
            }
            (Self::Number { min, max }, _) => format!("a whole number from {min} to {max}"),
            (Self::List { min, max, .. }, Value::Array(items)) => return size_fault(path, items.len(), min, max),
            (Self::List { .. }, _) => "a list".into(),
            (Self::Map { max, .. }, Value::Object(entries)) => return size_fault(path, entries.len(), 0, max),
            (Self::Map { .. } | Self::Object(_), _) => "a mapping".into(),
        };
        Some(*invalid(path, format!("is {}, but must be {wanted}", shown(value))))
    }

    fn apply_to_parts(self, path: &str, value: &mut Value, faults: &mut Vec<Diagnostic>) {
        match (self, value) {
            (Self::List { item, .. }, Value::Array(items)) => {
                for (index, value) in items.iter_mut().enumerate() {
                    item.apply(&format!("{path}[{index}]"), value, faults);
                }
            }
            (Self::Map { key, value: schema, .. }, Value::Object(entries)) => {
                for (name, value) in entries {
                    let path = format!("{path}.{name}");
                    key.apply(&path, &mut name.as_str().into(), faults);
                    schema.apply(&path, value, faults);
                }
            }
            (Self::Object(fields), Value::Object(entries)) => {
                let fields = || fields.into_iter().flatten();
                let unknown = entries.keys().filter(|name| fields().all(|field| field.name != *name));
                faults.extend(unknown.map(|name| unknown_field(&format!("{path}.{name}"))));
                fields().for_each(|field| field.apply(path, entries, faults));
            }
            _ => {}
        }
    }
}

impl Field {
    fn apply(&self, parent: &str, entries: &mut Map<String, Value>, faults: &mut Vec<Diagnostic>) {
        let default = self.default.filter(|_| !entries.contains_key(self.name));
        entries.extend(default.and_then(|json| Some((self.name.into(), json.parse().ok()?))));
        let path = || format!("{parent}.{}", self.name);
        match entries.get_mut(self.name) {
            Some(value) => self.schema.apply(&path(), value, faults),
            None if self.is_required => faults.push(*invalid(&path(), "is missing")),
            None => {}
        }
    }
}

fn size_fault(path: &str, size: usize, min: usize, max: usize) -> Option<Diagnostic> {
    match size {
        _ if size < min => Some(*invalid(path, "is empty, but must have an entry")),
        _ if size > max => Some(*invalid(path, format!("has {size} entries, but may have at most {max}"))),
        _ => None,
    }
}

fn unsupported(path: &str, what: &str) -> Diagnostic {
    let message =
        format!("{path} is {what} of Gateway API's experimental channel, which Loadline doesn't support; remove it");
    Diagnostic::error(EXPERIMENTAL_CODE, path, message)
}

pub(super) fn shown(value: &Value) -> String {
    match value {
        Value::String(text) => quoted(text),
        Value::Array(_) => "a list".into(),
        Value::Object(_) => "a mapping".into(),
        _ => value.to_string(),
    }
}
