//! Keys whose earlier values matter. The intent remembers their text, so the ledger carries it across restarts.

use std::collections::BTreeMap;

use loadline_model::{Diagnostic, quoted};

use crate::dialect::{Dialect, split_port};
use crate::grammar::{FromValue, Grammar, Value};
use crate::row::{OnChange, Row};
use crate::setting::Setting;
use crate::tables::native::NATIVE;

type Keys = BTreeMap<String, String>;

pub(crate) struct History {
    /// The Service's keys as they are in force. An empty value means unset, and is left out.
    pub keys: Keys,
    pub remembered: Keys,
    pub diagnostics: Vec<Diagnostic>,
    /// What messages call the object that has the keys.
    noun: &'static str,
}

impl History {
    pub fn apply(dialect: &Dialect, noun: &'static str, annotations: &Keys, before: Option<&Keys>) -> Self {
        let written = annotations.iter().filter(|(_, text)| !text.trim().is_empty());
        let keys = written.map(|(key, text)| (key.clone(), text.clone())).collect();
        let mut history = Self { keys, remembered: Keys::new(), diagnostics: Vec::new(), noun };
        for row in dialect.all_rows().filter(|row| row.on_change != OnChange::Apply) {
            let forms = dialect.prefixes.iter().map(|prefix| format!("{prefix}{}", row.name));
            let written = forms.into_iter().find(|key| history.keys.contains_key(key));
            let name = dialect.key(row);
            history.follow(written.unwrap_or_else(|| name.clone()), name, row, row.on_change, before);
        }
        for (key, row) in history.frozen_by_choice() {
            history.follow(key.clone(), key, row, OnChange::Refuse, before);
        }
        history
    }

    fn frozen_by_choice(&mut self) -> Vec<(String, &'static Row)> {
        let Some(list) = NATIVE.rows.iter().find(|row| row.setting == Setting::FrozenKeys) else { return Vec::new() };
        let key = NATIVE.key(list);
        let names = self.keys.get(&key).and_then(|text| Vec::<String>::from_value(list.grammar.parse(text).ok()?));
        let mut frozen = Vec::new();
        for name in names.into_iter().flatten() {
            // The ledger never holds a private key.
            match NATIVE.row(split_port(&name).1).filter(|row| !matches!(row.grammar, Grammar::Pem)) {
                Some(row) => frozen.push((format!("{}{name}", NATIVE.prefixes.concat()), row)),
                None => {
                    let message = format!(
                        "{key} lists {}, but must list native keys that hold no PEM, with no prefix",
                        quoted(&name)
                    );
                    self.diagnostics.push(Diagnostic::error("invalid_annotation_value", &key, message));
                }
            }
        }
        frozen
    }

    /// Applies `fate` if the key has changed. `key` is the Service's spelling of it, and `name` is the ledger's.
    fn follow(&mut self, key: String, name: String, row: &Row, fate: OnChange, before: Option<&Keys>) {
        let now = self.keys.get(&key).map_or("", |text| text.trim()).to_owned();
        let meaning = |text: &str| -> Option<Option<Value>> {
            if text.is_empty() { Some(row.default_value()) } else { row.grammar.parse(text).ok().map(Some) }
        };
        let changed = |old: &&String| meaning(old) != meaning(&now) || (fate == OnChange::Stick && now.is_empty());
        let Some(old) = before.and_then(|before| before.get(&name)).filter(changed) else {
            return drop(self.remembered.insert(name, now));
        };
        let stays = match (old.is_empty(), row.default) {
            (false, _) => format!("{} stays in force", quoted(old)),
            (true, Some(default)) => format!("{default} stays in force"),
            (true, None) => "it stays unset".into(),
        };
        let noun = self.noun;
        let refusal = |what| {
            let message =
                format!("{key} can't {what} after creation, and {stays}; set it back, or create another {noun}");
            Diagnostic::error("immutable_key", &key, message)
        };
        let (in_force, diagnostic) = match fate {
            // A bad value gets its own error.
            OnChange::Refuse if meaning(&now).is_some() => (old, Some(refusal("change"))),
            OnChange::RefuseAddOrRemove if old.is_empty() != now.is_empty() => {
                (old, Some(refusal("be added or removed")))
            }
            OnChange::Ignore => {
                let message =
                    format!("{key} counts only at creation, so {stays}; set it back, or create another {noun}");
                (old, Some(Diagnostic::warning("create_only_key", &key, message)))
            }
            OnChange::Stick if now.is_empty() => {
                let message = format!("{key} was removed, and {stays}; set it to change that");
                (old, (meaning(old) != meaning(&now)).then(|| Diagnostic::note("sticky_key", &key, message)))
            }
            _ => (&now, None),
        };
        self.diagnostics.extend(diagnostic);
        if in_force.is_empty() {
            self.keys.remove(&key)
        } else {
            self.keys.insert(key, in_force.clone())
        };
        self.remembered.insert(name, in_force.clone());
    }
}
