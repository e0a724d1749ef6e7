use std::collections::BTreeMap;

use loadline_model::Diagnostic;

use super::tree::Position;

/// Where an object and each of its fields stand.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    pub file: String,
    pub(super) start: Position,
    pub(super) fields: BTreeMap<String, Position>,
}

impl Origin {
    pub fn line(&self) -> u32 {
        self.start.0
    }

    /// Points a diagnostic at its key; if that isn't written, at the nearest enclosing field that is.
    pub fn locate(&self, mut diagnostic: Diagnostic) -> Diagnostic {
        let key = diagnostic.key.as_str();
        let enclosing = key.rmatch_indices(['.', '[']).map(|(end, _)| &key[..end]);
        let annotations = ["metadata", "spec.infrastructure"].map(|parent| format!("{parent}.annotations.{key}"));
        let paths = annotations.iter().map(String::as_str).chain([key]);
        let found = paths.chain(enclosing).find_map(|path| self.fields.get(path));
        let (line, column) = found.copied().unwrap_or(self.start);
        (diagnostic.file, diagnostic.line, diagnostic.column) = (Some(self.file.clone()), Some(line), Some(column));
        diagnostic
    }
}
