//! Finds the value in force for a key: the Ingress's, or else the ConfigMap's, or else the default.

use std::collections::HashMap;
use std::sync::LazyLock;

use loadline_model::{Pattern, Seconds};

use super::key::keys;
use super::value::Value;
use super::{Keys, Place};

static DEFAULTS: LazyLock<HashMap<&str, Option<Value>>> = LazyLock::new(|| {
    let rows = keys().filter(|row| row.place != Place::IngressClass);
    rows.map(|row| (row.name, row.default.and_then(|text| row.form.parse(text)))).collect()
});

/// Each getter takes a row's name, without a prefix.
#[derive(Clone, Copy, Debug)]
pub struct Settings<'k> {
    ingress: Option<&'k Keys>,
    config_map: &'k Keys,
}

impl<'k> Settings<'k> {
    pub fn new(ingress: &'k Keys, config_map: &'k Keys) -> Self {
        Self { ingress: Some(ingress), config_map }
    }

    /// The settings for a request that no Ingress takes.
    pub fn of_class(config_map: &'k Keys) -> Self {
        Self { ingress: None, config_map }
    }

    fn value(&self, name: &str) -> Option<&'k Value> {
        debug_assert!(DEFAULTS.contains_key(name), "{name} has no row");
        let stated = self.ingress.into_iter().chain([self.config_map]).find_map(|keys| keys.values.get(name));
        stated.or_else(|| DEFAULTS.get(name)?.as_ref())
    }

    /// The key as it is written where its value comes from.
    pub fn key(&self, name: &str) -> String {
        let is_global = self.config_map.has(name) && !self.ingress.is_some_and(|keys| keys.has(name));
        self.ingress.filter(|_| !is_global).unwrap_or(self.config_map).key(name)
    }

    pub fn flag(&self, name: &str) -> bool {
        self.value(name) == Some(&Value::Flag(true))
    }

    pub fn text(&self, name: &str) -> Option<&'k str> {
        if let Value::Text(text) = self.value(name)? { Some(text) } else { None }
    }

    pub fn list(&self, name: &str) -> &'k [String] {
        if let Some(Value::List(items)) = self.value(name) { items } else { &[] }
    }

    pub fn seconds(&self, name: &str) -> Option<Seconds> {
        self.number(name).map(Seconds)
    }

    pub(super) fn number<N: TryFrom<u64>>(&self, name: &str) -> Option<N> {
        if let Value::Number(number) = self.value(name)? { N::try_from(*number).ok() } else { None }
    }

    pub(super) fn pattern(&self, name: &str) -> Option<&'k Pattern> {
        if let Value::Pattern(pattern) = self.value(name)? { Some(pattern) } else { None }
    }

    /// Whether a rule's path starts with an entry of a list such as `no-auth-locations`.
    pub fn lists_path(&self, name: &str, path: &str) -> bool {
        self.list(name).iter().any(|start| path.starts_with(start))
    }
}
