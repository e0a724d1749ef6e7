//! The rules that span several fields, which the definitions state in CEL.

use serde_json::Value;

use super::super::items;
use super::schema::shown;

/// The part at fault, as a path from the checked value such as `[1].name`, and what is wrong with it.
pub(super) type Breach = Option<(String, String)>;

#[derive(Clone, Copy)]
pub(super) enum Rule {
    /// No two items of a list agree in all these fields. An item that has none of them doesn't count.
    Distinct(&'static [&'static str]),
    /// No two items of a list are equal.
    Set,
    /// An object has the field that its `type` is paired with here, and none of the others.
    Union(&'static [(&'static str, &'static str)]),
    /// An object has at most one of two fields.
    Exclusive(&'static str, &'static str),
    Other(fn(&Value) -> Breach),
}

pub(super) fn breach(part: impl Into<String>, problem: impl Into<String>) -> Breach {
    Some((part.into(), problem.into()))
}

/// Whether a field is present, and is not an empty list or mapping.
pub(super) fn is_set(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::Array(items) => !items.is_empty(),
        Value::Object(entries) => !entries.is_empty(),
        _ => true,
    }
}

/// The index of the first item that clashes with an earlier one, and the index of that earlier one.
pub(super) fn first_clash(list: &Value, clash: impl Fn(&Value, &Value) -> bool) -> Option<(usize, usize)> {
    let all = items(list);
    (0..all.len()).find_map(|later| Some((later, all[..later].iter().position(|earlier| clash(earlier, &all[later]))?)))
}

impl Rule {
    pub fn breach(self, value: &Value) -> Breach {
        match self {
            Self::Distinct(fields) => distinct(value, fields),
            Self::Set => {
                let (later, _) = first_clash(value, |left, right| left == right)?;
                breach(format!("[{later}]"), format!("repeats {}; remove one", shown(&value[later])))
            }
            Self::Union(pairs) => pairs.iter().find_map(|(kind, field)| union(value, kind, field)),
            Self::Exclusive(first, second) if is_set(&value[first]) && is_set(&value[second]) => {
                breach(format!(".{second}"), format!("can't be set together with {first}; remove one"))
            }
            Self::Exclusive(..) => None,
            Self::Other(check) => check(value),
        }
    }
}

fn distinct(list: &Value, fields: &[&str]) -> Breach {
    let (later, earlier) = first_clash(list, |left, right| {
        fields.iter().all(|field| left[field] == right[field]) && fields.iter().any(|field| is_set(&left[field]))
    })?;
    let problem = format!("is not unique: entry {earlier} has the same {}; change one", fields.join(" and "));
    breach(format!("[{later}].{}", fields.first()?), problem)
}

fn union(object: &Value, kind: &str, field: &str) -> Breach {
    match (object["type"] == kind, object.get(field).is_some()) {
        (true, false) => breach(format!(".{field}"), format!("is missing, and the type {kind} needs it")),
        (false, true) => breach(format!(".{field}"), format!("needs the type {kind}; remove it, or change the type")),
        _ => None,
    }
}

/// References to one object must each name another section of it.
pub(super) fn distinct_sections(references: &Value) -> Breach {
    let (later, earlier) = first_clash(references, |left, right| {
        let sections = [left, right].map(|reference| &reference["sectionName"]);
        ["group", "kind", "name", "namespace"].iter().all(|field| left[field] == right[field])
            && (sections[0] == sections[1] || sections.iter().any(|section| section.is_null()))
    })?;
    breach(format!("[{later}]"), format!("names the same object as entry {earlier}; give each a different sectionName"))
}
