//! Reads an Ingress's annotations or the ConfigMap, and gives each key its verdict.

use std::collections::BTreeMap;

use loadline_model::ingress::{IngressSpec, NGINX_PREFIX};
use loadline_model::{ConfigEntries, Diagnostic, quoted, shortened};

use super::key::{Key, Place, Support, explain, keys};
use super::native;
use super::value::{Form, Value};

/// Prefixes whose keys look as if they applied to an Ingress, and which ingress-nginx doesn't read either.
const UNREAD_PREFIXES: [&str; 4] = ["ingress.kubernetes.io/", "loadline.io/", "nginx.org/", "nginx.com/"];
/// The largest edit distance between a prefix and the prefix that was meant.
const MAX_SLIPS: usize = 3;
/// How much of a guard's name a misspelling has, at least.
const GUARD_LIKENESS: f64 = 0.7;

/// Which paths answer 503 because of an object's keys.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Refusal {
    #[default]
    None,
    /// An Ingress's own paths, or for the ConfigMap every path of the class.
    Paths,
    /// Every path of the Ingress's hosts.
    Hosts,
}

/// The values that one object sets.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Keys {
    /// Each has the whole annotation, or the ConfigMap's key, as its key.
    pub diagnostics: Vec<Diagnostic>,
    pub refusal: Refusal,
    pub(super) values: BTreeMap<&'static str, Value>,
    pub is_canary: bool,
    is_config_map: bool,
}

impl Keys {
    /// Reads the annotations, and refuses the paths for each fault of the manifest.
    pub fn of_spec(spec: &IngressSpec) -> Self {
        let mut keys = Self::of_ingress(&spec.annotations);
        spec.faults.iter().for_each(|fault| keys.refuse(&fault.code, &fault.key, "", &fault.message));
        keys
    }

    pub fn of_ingress(annotations: &BTreeMap<String, String>) -> Self {
        let canary = annotations.get(&format!("{NGINX_PREFIX}canary")).and_then(|text| Form::Flag.parse(text.trim()));
        let mut keys = Self { is_canary: canary == Some(Value::Flag(true)), ..Self::default() };
        for (key, text) in annotations {
            match key.strip_prefix(NGINX_PREFIX) {
                Some(name) => keys.read(key, name, Some(text)),
                None if key == loadline_model::ACME_KEY => {}
                None if native::is_guard(key, text) => keys.refuse_native_guard(key),
                None => keys.check_prefix(key, annotations),
            }
        }
        keys.check_together();
        keys
    }

    pub fn of_config_map(entries: &ConfigEntries) -> Self {
        let mut keys = Self { is_config_map: true, ..Self::default() };
        entries.iter().for_each(|(key, text)| keys.read(key, key, text.as_deref()));
        keys.check_config_map();
        keys
    }

    /// Whether the object sets this key to a valid value.
    pub fn has(&self, name: &str) -> bool {
        self.values.contains_key(name)
    }

    /// The names of the guards that this object sets, and that `other` lacks or sets differently.
    pub fn guards_beyond<'k>(&'k self, other: &'k Self) -> impl Iterator<Item = &'static str> + 'k {
        let differing = self.values.iter().filter(|(name, value)| other.values.get(*name) != Some(value));
        differing.map(|(name, _)| *name).filter(|name| self.row(name).is_some_and(|row| row.is_guard))
    }

    fn place(&self) -> Place {
        if self.is_config_map { Place::ConfigMap } else { Place::Ingress }
    }

    fn row(&self, name: &str) -> Option<&'static Key> {
        keys().find(|row| row.name == name && row.is_read_in(self.place()))
    }

    /// The key as this object writes it.
    pub(super) fn key(&self, name: &str) -> String {
        format!("{}{name}", if self.is_config_map { "" } else { NGINX_PREFIX })
    }

    /// `text` is `None` for a value that was too long to keep.
    fn read(&mut self, key: &str, name: &str, text: Option<&str>) {
        let Some(row) = self.row(name) else { return self.report_unknown(key, name) };
        let text = text.map(str::trim).or(matches!(row.form, Form::Any).then_some("…"));
        if text == Some("") && self.is_unset_when_empty(row) {
            return self.diagnostics.push(Diagnostic::note(
                "inert_key",
                key,
                format!("{key} is empty, and so not set"),
            ));
        }
        match text.and_then(|text| row.form.parse(text)) {
            Some(value) => {
                self.judge(key, row, &value);
                self.values.insert(row.name, value);
            }
            None => self.report_malformed(key, row, text),
        }
    }

    /// An empty list in the ConfigMap replaces its default. ingress-nginx denies the paths of an empty source range.
    fn is_unset_when_empty(&self, row: &Key) -> bool {
        match row.form {
            Form::List => !self.is_config_map,
            Form::Networks => self.is_config_map || !row.is_guard,
            _ => true,
        }
    }

    fn judge(&mut self, key: &str, row: &Key, value: &Value) {
        let is = |text: &str| row.form.parse(text).as_ref() == Some(value);
        let support = row.exception.filter(|(text, _)| is(text)).map_or(row.support, |(_, support)| support);
        let says = |verdict: &str| format!("{key} {verdict}. {}", row.doc.trim_end_matches('.'));
        let diagnostic = match support {
            Support::Served => return,
            _ if row.default.is_some_and(is) => {
                Diagnostic::note("inert_key", key, format!("{key} has its default value, and changes nothing"))
            }
            Support::Close => Diagnostic::note("differs", key, says("works differently here")),
            Support::Differs => Diagnostic::warning("differs", key, says("works differently here")),
            Support::Inert => Diagnostic::note("inert_key", key, says("has no effect here")),
            Support::Unserved => Diagnostic::warning("unserved_key", key, says("is not served")),
            Support::Refused => {
                let message = format!("{}. Remove the key once nothing depends on it", says("can't be served"));
                return self.refuse("refused_key", key, row.name, &message);
            }
        };
        self.diagnostics.push(diagnostic);
    }

    fn report_malformed(&mut self, key: &str, row: &Key, text: Option<&str>) {
        let message = format!("{key} is {}, but must be {}", text.map_or("too long".into(), quoted), row.values());
        if row.is_guard {
            return self.refuse("invalid_value", key, row.name, &message);
        }
        let outcome = if row.default.is_some() { "the default is used" } else { "it counts as not set" };
        self.diagnostics.push(Diagnostic::warning("invalid_value", key, format!("{message}; {outcome}")));
    }

    fn refuse_native_guard(&mut self, key: &str) {
        let advice = native::advice(key).unwrap_or_else(|| "put it on the IngressClass".into());
        self.refuse("guard_not_read", key, "", &format!("{key} is not read on an Ingress; remove it, and {advice}"));
    }

    fn check_prefix(&mut self, key: &str, annotations: &BTreeMap<String, String>) {
        let Some((prefix, name)) = key.split_once('/') else { return };
        if UNREAD_PREFIXES.iter().any(|unread| key.starts_with(unread)) {
            let advice = match self.row(name) {
                // Charts set a key under several prefixes, to suit several controllers.
                Some(row) if annotations.contains_key(&row.full_name()) => {
                    let message = format!("{key} is for another controller; {} applies", row.full_name());
                    return self.diagnostics.push(Diagnostic::note("inert_key", key, message));
                }
                Some(row) => format!("write {}", row.full_name()),
                None if prefix == "loadline.io" => native::advice(key)
                    .unwrap_or_else(|| "put it on the IngressClass or on the backend's Service".into()),
                None => format!("only keys that start with {NGINX_PREFIX} are"),
            };
            let message = format!("{key} is not read on an Ingress; {advice}");
            self.diagnostics.push(Diagnostic::warning("unread_key", key, message));
        } else if self.is_misspelt_prefix(prefix, name) {
            self.report_unknown(key, name);
        }
    }

    fn is_misspelt_prefix(&self, prefix: &str, name: &str) -> bool {
        let (prefix, real) = (shortened(prefix, 64).to_lowercase(), NGINX_PREFIX.trim_end_matches('/'));
        let is_near = prefix.starts_with('n') && strsim::osa_distance(&prefix, real) <= MAX_SLIPS;
        is_near || (prefix.starts_with("nginx.") && self.row(name).is_some())
    }

    fn report_unknown(&mut self, key: &str, name: &str) {
        let name = shortened(name, 64).to_lowercase();
        let Some((row, likeness)) = nearest(&name, self.place()) else { return };
        let message = format!("{key} is not a key; the nearest is {}", self.key(row.name));
        let names_a_guard = name.trim_start_matches("global-").starts_with("auth-") || name.contains("source-range");
        if names_a_guard || (row.is_guard && likeness >= GUARD_LIKENESS) {
            let meant = if name.starts_with("auth-tls") { &name } else { row.name };
            self.refuse("unknown_key", key, meant, &format!("{message}, and it looks like a guard"));
        } else {
            self.diagnostics.push(Diagnostic::warning("unknown_key", key, message));
        }
    }

    /// `name` is the row that the key is, or was meant to be.
    pub(super) fn refuse(&mut self, code: &str, key: &str, name: &str, message: &str) {
        let (refusal, outcome) = if self.is_config_map {
            (Refusal::Paths, "Every path of the class answers 503")
        } else if name == "server-snippet" || name.starts_with("auth-tls") {
            (Refusal::Hosts, "Every path of the Ingress's hosts answers 503")
        } else if self.is_canary {
            (Refusal::Paths, "The canary gets no traffic")
        } else {
            (Refusal::Paths, "The Ingress's paths answer 503")
        };
        self.refusal = self.refusal.max(refusal);
        self.diagnostics.push(Diagnostic::error(code, key, format!("{message}. {outcome}")));
    }
}

fn nearest(name: &str, place: Place) -> Option<(&'static Key, f64)> {
    let rows = keys().filter(|row| row.is_read_in(place));
    let scored = rows.map(|row| (row, strsim::normalized_damerau_levenshtein(name, row.name)));
    let (row, likeness) = scored.max_by(|left, right| left.1.total_cmp(&right.1))?;
    let Some(list) = list_meant_by(name, place) else { return Some((row, likeness)) };
    // The two lists are spelt much alike, and suggesting the wrong one would invert the guard.
    let is_opposite = list_meant_by(row.name, place).is_some_and(|other| other != list);
    let is_far = likeness < GUARD_LIKENESS && name.contains("list");
    Some((if is_opposite || is_far { explain(list)? } else { row }, likeness))
}

/// The key for source ranges that denies or allows, if `name` has a word for either.
fn list_meant_by(name: &str, place: Place) -> Option<&'static str> {
    let has = |words: &[&str]| words.iter().any(|word| name.contains(word));
    let allowing = if place == Place::ConfigMap { "whitelist-source-range" } else { "allowlist-source-range" };
    if has(&["black", "block", "deny"]) {
        Some("denylist-source-range")
    } else {
        has(&["allow", "white"]).then_some(allowing)
    }
}

/// The annotation that is most like `key`, if `key` has ingress-nginx's prefix.
pub fn nearest_key(key: &str) -> Option<String> {
    let name = shortened(key.strip_prefix(NGINX_PREFIX)?, 64);
    nearest(&name, Place::Ingress).map(|(row, _)| row.full_name())
}
