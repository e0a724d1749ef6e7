//! What the builder asked for and got, as native keys. `status` shows it, and `convert` writes it.

use std::collections::BTreeMap;

use loadline_model::{Intent, ObjectRef, Owner, Service};

use crate::grammar::{Grammar, Mode, Value, Word};
use crate::options::Options;
use crate::row::Row;
use crate::setting::Setting;
use crate::tables::native::NATIVE;

/// A value with the key that gave it, which is empty for what a dialect decides by itself.
type Answer = Option<(String, Value)>;

#[derive(Default)]
pub(crate) struct Trace(BTreeMap<Setting, BTreeMap<Option<u16>, Answer>>);

/// One setting, as a native key and its text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InForce {
    pub key: String,
    pub text: String,
    /// The annotation or field that gives it. `None` for a default of the dialect's.
    pub source: Option<String>,
}

impl Trace {
    pub fn note(&mut self, setting: Setting, port: Option<u16>, answer: Option<(&str, &Value)>) {
        // No single native value means HTTP with TLS to the members, so this becomes two settings.
        if let Some((key, Value::Word(Word::Mode(Mode::Https)))) = answer {
            self.note(Setting::MemberTls, port, Some((key, &Value::Word(Word::Flag(true)))));
            return self.note(setting, port, Some((key, &Value::Word(Word::Mode(Mode::Http)))));
        }
        let known = self.0.entry(setting).or_default().entry(port).or_default();
        *known = known.take().or_else(|| answer.map(|(key, value)| (key.into(), value.clone())));
    }

    /// The native keys in the order of their rows, without the native defaults that no key states. With `may_merge`,
    /// ports that all agree get one key.
    pub fn keys(&self, service: &Service, may_merge: bool) -> Vec<(&'static Row, InForce)> {
        let mut keys = Vec::new();
        for (row, answers) in NATIVE.rows.iter().filter_map(|row| Some((row, self.0.get(&row.setting)?))) {
            let first = answers.values().next().and_then(Option::as_ref).map(|(_, value)| value);
            let is_common = answers.values().all(|answer| answer.as_ref().map(|(_, value)| value) == first);
            let is_merged = !row.per_port || (may_merge && is_common);
            for (port, answer) in answers.iter().take(if is_merged { 1 } else { usize::MAX }) {
                let is_news =
                    |(key, value): &&(String, Value)| !key.is_empty() || Some(value) != row.default_value().as_ref();
                let Some((source, value)) = answer.as_ref().filter(is_news) else { continue };
                let port = port.filter(|_| !is_merged).map(|port| format!("port-{port}-")).unwrap_or_default();
                let written = service.annotations.get(source);
                let as_written = written.filter(|text| row.grammar.parse(text).is_ok_and(|parsed| parsed == *value));
                let rendered = || row.grammar.render(value);
                let is_word = matches!(value, Value::Word(_));
                let Some(text) = as_written.filter(|_| !is_word).cloned().or_else(rendered) else { continue };
                let source = Some(source.clone()).filter(|source| !source.is_empty());
                keys.push((row, InForce { key: format!("loadline.io/{port}{}", row.name), text, source }));
            }
        }
        keys
    }
}

/// Every setting that a key states, or whose default differs from the native one. PEM values are hidden.
pub fn in_force(name: &ObjectRef, service: &Service, previous: Option<&Intent>, options: &Options) -> Vec<InForce> {
    let mut trace = Trace::default();
    let is_accepted = crate::read_tracing(name, service, previous, options, Some(&mut trace)).intent.is_some();
    let shown = |(row, key): (&Row, InForce)| match row.grammar {
        Grammar::Pem => InForce { text: "(not shown)".into(), ..key },
        _ => key,
    };
    // A Gateway's protocols come from its listeners, and no user has written their keys.
    let is_setting = |row: &Row| row.setting != Setting::Mode || !matches!(Owner::of(name), Owner::Gateway(_));
    trace.keys(service, true).into_iter().filter(|(row, _)| is_accepted && is_setting(row)).map(shown).collect()
}
