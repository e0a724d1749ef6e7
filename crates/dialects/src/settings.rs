//! A Service's keys, parsed and ranked. It remembers which were asked for, so that none is silently ignored.

use loadline_model::{Diagnostic, Service, Stated};

use crate::dialect::{DIALECTS, Dialect, NATIVE, PRIVATE_WORDS, split_port};
use crate::explain::nearest_key;
use crate::grammar::{FromValue, Value};
use crate::row::{Row, Setting};

const METALLB_PREFIXES: [&str; 2] = ["metallb.io/", "metallb.universe.tf/"];

pub(crate) struct Settings {
    pub dialect: &'static Dialect,
    entries: Vec<Entry>,
    diagnostics: Vec<Diagnostic>,
}

struct Entry {
    key: String,
    row: &'static Row,
    port: Option<u16>,
    value: Value,
    native: bool,
    fate: Fate,
}

#[derive(Clone, PartialEq, Eq)]
enum Fate {
    Unasked,
    OverriddenBy(String),
    Used,
}

impl Settings {
    pub fn read(dialect: &'static Dialect, service: &Service) -> Self {
        let mut settings = Self { dialect, entries: Vec::new(), diagnostics: Vec::new() };
        if dialect.rows.is_empty() && service.class.is_some() {
            settings.refuse_unread(dialect, "spec.loadBalancerClass");
        }
        // An empty value means unset.
        for (key, text) in service.annotations.iter().filter(|(_, text)| !text.trim().is_empty()) {
            settings.read_key(service, key, text);
        }
        // Native keys win, then a port's own.
        settings.entries.sort_by_key(|entry| (!entry.native, entry.port.is_none()));
        settings.refuse_disagreements();
        settings
    }

    fn read_key(&mut self, service: &Service, key: &str, text: &str) {
        if let Some(row) = PRIVATE_WORDS.row(key) {
            return self.parse(key, row, None, text);
        }
        if METALLB_PREFIXES.iter().any(|prefix| key.starts_with(prefix)) {
            let message = format!("{key} is MetalLB's and is not read; see loadline.io/addresses and loadline.io/pool");
            return self.report(Diagnostic::warning("unread_key", key, message));
        }
        let Some((owner, name)) = DIALECTS.iter().find_map(|dialect| Some((*dialect, dialect.strip_prefix(key)?)))
        else {
            return;
        };
        if service.class.is_some() && !owner.is_native() && owner.name != self.dialect.name {
            let message =
                format!("{key} is not read, since spec.loadBalancerClass chooses the {} dialect", self.dialect.name);
            return self.report(Diagnostic::warning("unread_key", key, message));
        }
        if owner.rows.is_empty() {
            return self.refuse_unread(owner, key);
        }
        let (port, name) = split_port(name);
        let Some(row) = owner.row(name) else {
            let message = format!("{key} is not a key; the nearest is {}", nearest_key(key));
            return self.report(Diagnostic::warning("unknown_key", key, message));
        };
        match port {
            Some(_) if !row.per_port => {
                let message = format!("{key} is not a key; {} has no form for one port", owner.key(row));
                self.report(Diagnostic::warning("unknown_key", key, message));
            }
            Some(port) if !service.ports.iter().any(|declared| declared.port == port) => {
                let message = format!("{key} has no effect, since spec.ports has no port {port}");
                self.report(Diagnostic::warning("unused_key", key, message));
            }
            _ => self.parse(key, row, port, text),
        }
    }

    fn parse(&mut self, key: &str, row: &'static Row, port: Option<u16>, text: &str) {
        match row.grammar.parse(text) {
            Ok(value) => {
                let native = NATIVE.strip_prefix(key).is_some();
                self.entries.push(Entry { key: key.into(), row, port, value, native, fate: Fate::Unasked });
            }
            Err(misfit) => self.report(Diagnostic::error(misfit.code, key, format!("{key} {}", misfit.problem))),
        }
    }

    fn refuse_unread(&mut self, dialect: &Dialect, key: &str) {
        if !self.diagnostics.iter().any(|diagnostic| diagnostic.code == "unsupported_dialect") {
            let message = format!(
                "{key} belongs to the {} dialect, which this version can't read; use the loadline.io/ keys \
                 that `loadline explain` lists",
                dialect.name
            );
            self.report(Diagnostic::error("unsupported_dialect", key, message));
        }
    }

    /// Keys of several providers may stand together while they agree.
    fn refuse_disagreements(&mut self) {
        let foreign: Vec<&Entry> = self.entries.iter().filter(|entry| !entry.native).collect();
        for (index, entry) in foreign.iter().enumerate() {
            let rival = foreign[..index].iter().find(|other| {
                (other.row.setting, other.port) == (entry.row.setting, entry.port) && other.value != entry.value
            });
            if let Some(rival) = rival {
                let message = format!("{} contradicts {}; remove one of them", entry.key, rival.key);
                self.diagnostics.push(Diagnostic::error("conflicting_keys", &entry.key, message));
            }
        }
    }

    /// The value that the Service gives, for `port` or for all of it.
    pub fn stated<T: FromValue>(&mut self, setting: Setting, port: Option<u16>) -> Option<Stated<T>> {
        let mut fitting = self
            .entries
            .iter_mut()
            .filter(|entry| entry.row.setting == setting && (entry.port.is_none() || entry.port == port));
        let winner = fitting.next()?;
        winner.fate = Fate::Used;
        for loser in fitting.filter(|entry| entry.fate != Fate::Used) {
            loser.fate = if loser.value == winner.value { Fate::Used } else { Fate::OverriddenBy(winner.key.clone()) };
        }
        Some(Stated { key: winner.key.clone(), value: T::from_value(winner.value.clone())? })
    }

    /// The stated value, else the dialect's default, else the native one.
    pub fn get<T: FromValue>(&mut self, setting: Setting, port: Option<u16>) -> Option<T> {
        self.stated(setting, port).map(|stated| stated.value).or_else(|| {
            let row = self.dialect.default_row(setting).or_else(|| NATIVE.default_row(setting))?;
            T::from_value(row.grammar.parse(row.default?).ok()?)
        })
    }

    pub fn report(&mut self, diagnostic: Diagnostic) {
        if !self.diagnostics.contains(&diagnostic) {
            self.diagnostics.push(diagnostic);
        }
    }

    pub fn finish(mut self) -> Vec<Diagnostic> {
        // After an error, a key may only seem unused because the one that it depends on was refused.
        if !self.diagnostics.iter().any(Diagnostic::is_error) {
            for Entry { key, row, fate, .. } in &self.entries {
                let why = match fate {
                    Fate::Used => continue,
                    Fate::OverriddenBy(winner) => format!("{winner} overrides it"),
                    Fate::Unasked => format!("it applies only {}", row.only.unwrap_or("to other ports")),
                };
                self.diagnostics.push(Diagnostic::warning("unused_key", key, format!("{key} has no effect: {why}")));
            }
        }
        self.diagnostics.sort_by_key(|diagnostic| diagnostic.severity);
        self.diagnostics
    }
}
