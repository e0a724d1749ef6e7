//! A Service's keys, parsed and ranked. It remembers which were asked for, so that none is silently ignored.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use loadline_model::{Diagnostic, Intent, Owner, Service, Stated, VaultEntry};

use crate::build::request_guards;
use crate::dialect::Dialect;
use crate::grammar::{FromValue, Value};
use crate::history::History;
use crate::keys;
use crate::options::Options;
use crate::row::{OnInvalid, Row};
use crate::setting::Setting;
use crate::tables::DIALECTS;
use crate::tables::native::NATIVE;
use crate::trace::Trace;

/// The limit on unknown keys. Finding the nearest real key for each is slow, and nobody makes this many typos.
const MAX_UNKNOWN_KEYS: usize = 100;
/// The limit on diagnostics of each severity. More would only repeat themselves for further ports.
const MAX_DIAGNOSTICS: usize = 150;

pub(crate) struct Settings<'a> {
    pub dialect: &'static Dialect,
    pub options: &'a Options,
    /// True if the keys are a Service's. Rules about Kubernetes' own fields and node ports apply to no other owner.
    pub is_for_a_service: bool,
    pub is_for_a_gateway: bool,
    /// What messages call the object that has the keys.
    pub noun: &'static str,
    /// Inline certificates, by their names in the vault.
    pub inline: Vec<(String, VaultEntry)>,
    /// The text of keys that the next reading compares with.
    pub remembered: BTreeMap<String, String>,
    /// True if no other provider's keys are read, so a dialect's cross-key rules may derive its defaults.
    pub is_only_provider: bool,
    /// The settings that the builder has asked for, if the caller wants a trace.
    pub trace: Option<Trace>,
    /// The annotations that no row has taken.
    pub unread: Vec<String>,
    /// How many of the unread annotations have a dialect's prefix.
    pub unknown_keys: usize,
    /// Sorted by setting, and then by precedence.
    entries: Vec<Entry>,
    diagnostics: Vec<Diagnostic>,
}

struct Entry {
    key: String,
    setting: Setting,
    port: Option<u16>,
    /// `None` for a bad value that its row tolerates: it still hides the keys below it.
    value: Option<Value>,
    is_default: bool,
    source: Source,
    fate: Fate,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Source {
    Native,
    /// Made by a dialect's cross-key rules.
    Derived,
    Provider,
}

#[derive(Clone, PartialEq, Eq)]
enum Fate {
    /// The builder has not asked for the key. The field is the condition under which the key applies.
    Unasked(Option<&'static str>),
    OverriddenBy(String),
    Used,
}

impl<'a> Settings<'a> {
    pub fn read(
        dialect: &'static Dialect,
        owner: &Owner,
        service: &Service,
        previous: Option<&Intent>,
        options: &'a Options,
    ) -> Self {
        let History { keys, remembered, diagnostics, .. } =
            History::apply(dialect, owner.noun(), &service.annotations, previous.map(|previous| &previous.remembered));
        let mut settings = Self {
            dialect,
            options,
            is_for_a_service: matches!(owner, Owner::Service(_)),
            is_for_a_gateway: matches!(owner, Owner::Gateway(_) | Owner::IngressClass(_)),
            noun: owner.noun(),
            inline: Vec::new(),
            remembered,
            is_only_provider: true,
            trace: None,
            unread: Vec::new(),
            unknown_keys: 0,
            entries: Vec::new(),
            diagnostics,
        };
        for finalizer in service.finalizers.iter().filter(|finalizer| dialect.finalizers.contains(&finalizer.as_str()))
        {
            let message =
                format!("the finalizer {finalizer} is the provider's, and will block deletion here; remove it");
            settings.report(Diagnostic::warning("foreign_finalizer", "metadata.finalizers", message));
        }
        for (key, text) in &keys {
            keys::read(&mut settings, service, key, text);
            if settings.unknown_keys > MAX_UNKNOWN_KEYS {
                let message =
                    format!("more than {MAX_UNKNOWN_KEYS} annotations are no keys of their dialect; remove them");
                settings.report(Diagnostic::error("too_many_keys", "metadata.annotations", message));
                break;
            }
        }
        // With no class, a Service may mix the keys of several providers.
        let has_keys = |other: &Dialect| keys.keys().any(|key| options.strip_prefix(other, key).is_some());
        let is_in_use = |other: &&&Dialect| other.name == dialect.name || (service.class.is_none() && has_keys(other));
        let providers = DIALECTS.iter().filter(is_in_use).filter(|used| !used.is_native() && !used.is_neutral);
        settings.is_only_provider = providers.count() <= 1;
        DIALECTS
            .iter()
            .filter(is_in_use)
            .for_each(|used| (used.variant_for(service).cross_keys)(service, &mut settings));
        settings.refuse_disagreements();
        settings
    }

    pub fn parse(&mut self, key: &str, row: &'static Row, port: Option<u16>, text: &str) {
        let value = match row.grammar.parse(text) {
            Ok(value) => Some(value),
            Err(misfit) => {
                let (value, outcome) = match (row.on_invalid, misfit.salvage) {
                    (OnInvalid::Salvage(outcome), Some(value)) => (Some(value), outcome.to_owned()),
                    (OnInvalid::UseDefault, _) => {
                        (row.default_value(), format!("{} is used", row.default.unwrap_or_default()))
                    }
                    (OnInvalid::Unset, _) => (None, "it counts as not set".into()),
                    _ => return self.report(Diagnostic::error(misfit.code, key, format!("{key} {}", misfit.problem))),
                };
                self.report(Diagnostic::warning(misfit.code, key, format!("{key} {}; {outcome}", misfit.problem)));
                value
            }
        };
        let source = if NATIVE.strip_prefix(key).is_some() { Source::Native } else { Source::Provider };
        // Charts write keys out with their defaults, which is no mistake even where they don't apply.
        let is_default = value == row.default_value();
        let fate = if is_default { Fate::Used } else { Fate::Unasked(row.only) };
        self.insert(Entry { key: key.into(), setting: row.setting, port, value, is_default, source, fate });
    }

    /// Inserts an entry by precedence: native keys, then derived values, then a provider's keys. Within each, a key for
    /// one port comes first.
    fn insert(&mut self, entry: Entry) {
        let rank = |entry: &Entry| (entry.setting, entry.source, entry.port.is_none());
        self.entries.insert(self.entries.partition_point(|other| rank(other) <= rank(&entry)), entry);
    }

    /// Records the setting and value that `key` implies for the builder.
    pub fn derive(&mut self, key: &str, setting: Setting, port: Option<u16>, value: Value) {
        let (value, source) = (Some(value), Source::Derived);
        self.insert(Entry {
            key: key.into(),
            setting,
            port,
            value,
            is_default: false,
            source,
            fate: Fate::Unasked(None),
        });
    }

    /// Derives `to` from what a key gives for `from`, if one does.
    pub fn copy(&mut self, from: Setting, to: Setting, port: Option<u16>) {
        if let Some(Stated { key, value }) = self.stated(from, None) {
            self.derive(&key, to, port, value);
        }
    }

    /// Reports keys of different providers that contradict each other. Keys that agree may be mixed.
    fn refuse_disagreements(&mut self) {
        let foreign: Vec<&Entry> =
            self.entries.iter().filter(|entry| entry.source != Source::Native && entry.port.is_none()).collect();
        for (index, entry) in foreign.iter().enumerate() {
            let rival =
                foreign[..index].iter().find(|other| other.setting == entry.setting && other.value != entry.value);
            if let Some(rival) = rival {
                let message = format!("{} contradicts {}; remove one of them", entry.key, rival.key);
                self.diagnostics.push(Diagnostic::error("conflicting_keys", &entry.key, message));
            }
        }
    }

    /// The value that the Service states, for `port` or for the whole Service.
    pub fn stated<T: FromValue>(&mut self, setting: Setting, port: Option<u16>) -> Option<Stated<T>> {
        let places = self.places_of(setting);
        let mut fitting = self.entries[places].iter_mut().filter(|entry| entry.port.is_none() || entry.port == port);
        let winner = fitting.next();
        if let Some(trace) = &mut self.trace {
            trace.note(
                setting,
                port,
                winner.as_ref().and_then(|entry| Some((entry.key.as_str(), entry.value.as_ref()?))),
            );
        }
        let winner = winner?;
        winner.fate = Fate::Used;
        for loser in fitting.filter(|entry| entry.fate != Fate::Used) {
            loser.fate = if loser.value == winner.value { Fate::Used } else { Fate::OverriddenBy(winner.key.clone()) };
        }
        Some(Stated { key: winner.key.clone(), value: T::from_value(winner.value.clone()?)? })
    }

    /// The key that [`stated`](Self::stated) would read. Calling this doesn't mark the key as used.
    pub fn winning_key(&self, setting: Setting, port: Option<u16>) -> Option<&str> {
        let mut entries = self.entries[self.places_of(setting)].iter();
        entries.find(|entry| entry.port.is_none() || entry.port == port).map(|entry| entry.key.as_str())
    }

    fn places_of(&self, setting: Setting) -> Range<usize> {
        let start = self.entries.partition_point(|entry| entry.setting < setting);
        start..start + self.entries[start..].partition_point(|entry| entry.setting == setting)
    }

    /// Whether a key gives `setting` for this very port.
    pub fn has_own(&self, setting: Setting, port: u16) -> bool {
        self.entries[self.places_of(setting)].iter().any(|entry| entry.port == Some(port))
    }

    /// The stated value, else the dialect's default, else the native one.
    pub fn get<T: FromValue>(&mut self, setting: Setting, port: Option<u16>) -> Option<T> {
        if let Some(stated) = self.stated(setting, port) {
            return Some(stated.value);
        }
        let default = self.dialect.default(setting)?;
        self.trace.iter_mut().for_each(|trace| trace.note(setting, port, Some(("", &default))));
        T::from_value(default)
    }

    /// Like [`get`](Self::get), but also returns the key, which is empty for a default.
    pub fn given<T: FromValue>(&mut self, setting: Setting, port: Option<u16>) -> Option<Stated<T>> {
        self.stated(setting, port).or_else(|| Some(Stated { key: String::new(), value: self.get(setting, port)? }))
    }

    /// The stated value, else the default of `dialect`, which need not be the Service's main dialect.
    pub fn get_of<T: FromValue>(&mut self, dialect: &Dialect, setting: Setting) -> Option<T> {
        self.stated(setting, None).map(|stated| stated.value).or_else(|| T::from_value(dialect.default(setting)?))
    }

    /// Drops the keys of settings that can't apply, each with a warning unless it only states its default. A key that
    /// guards requests gets an error.
    pub fn drop_moot(&mut self, is_moot: impl Fn(Setting) -> bool, why: &str) {
        for Entry { key, setting, is_default, .. } in
            self.entries.extract_if(.., |entry| is_moot(entry.setting)).collect::<Vec<_>>()
        {
            if request_guards::is_guard(setting) {
                self.report(Diagnostic::error("guard_not_served", &key, format!("{key} can guard nothing: {why}")));
            } else if !is_default && key.contains('/') {
                self.report(Diagnostic::warning("unused_key", &key, format!("{key} has no effect: {why}")));
            }
        }
    }

    pub fn has(&self, setting: Setting) -> bool {
        !self.places_of(setting).is_empty()
    }

    /// Whether a key is there, even with a value that was refused.
    pub fn is_mentioned(&self, setting: Setting, key: &str) -> bool {
        self.has(setting) || self.diagnostics.iter().any(|diagnostic| diagnostic.key == key)
    }

    /// Counts the keys of these settings as used, because a diagnostic already covers them.
    pub fn excuse(&mut self, settings: &[Setting], port: u16) {
        let covered = |entry: &&mut Entry| {
            settings.contains(&entry.setting) && entry.port.is_none_or(|entry_port| entry_port == port)
        };
        self.entries.iter_mut().filter(covered).for_each(|entry| entry.fate = Fate::Used);
    }

    pub fn report(&mut self, diagnostic: Diagnostic) {
        let peers = self.diagnostics.iter().filter(|other| other.severity == diagnostic.severity);
        if peers.count() < MAX_DIAGNOSTICS && !self.diagnostics.contains(&diagnostic) {
            self.diagnostics.push(diagnostic);
        }
    }

    pub fn finish(mut self) -> Vec<Diagnostic> {
        // After an error, a key may only seem unused because the one that it depends on was refused.
        if !self.diagnostics.iter().any(Diagnostic::is_error) {
            let entries = std::mem::take(&mut self.entries);
            let effective = entries.iter().filter(|entry| entry.source == Source::Derived && entry.fate == Fate::Used);
            let effective: BTreeSet<&String> = effective.map(|entry| &entry.key).collect();
            for Entry { key, source, fate, .. } in &entries {
                let why = match (fate, source) {
                    (Fate::OverriddenBy(winner), _) if !key.is_empty() && !effective.contains(key) => {
                        format!("{winner} overrides it")
                    }
                    (Fate::Unasked(only), Source::Native | Source::Provider) => {
                        format!("it applies only {}", only.unwrap_or("to other ports"))
                    }
                    _ => continue,
                };
                self.report(Diagnostic::warning("unused_key", key, format!("{key} has no effect: {why}")));
            }
        }
        self.diagnostics.sort_by_key(|diagnostic| diagnostic.severity);
        self.diagnostics
    }
}
