//! The row that describes one key.

use std::sync::LazyLock;

use loadline_model::ingress::NGINX_PREFIX;

use super::value::Form;
use super::{annotations, class, config_map};

/// What Loadline does with a key. A value that equals the key's default never gets more than a note.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Support {
    Served,
    /// The key is served in a way that few clients can tell apart, and gets a note.
    Close,
    /// The key is served in another way, and gets a warning.
    Differs,
    /// The key tunes something that Loadline doesn't have, and gets a note.
    Inert,
    /// The key is ignored with a warning.
    Unserved,
    /// The paths that the key covers answer 503.
    Refused,
}

impl Support {
    pub fn name(self) -> &'static str {
        match self {
            Self::Served => "served",
            Self::Close | Self::Differs => "differs",
            Self::Inert => "no effect",
            Self::Unserved => "unserved",
            Self::Refused => "refused",
        }
    }
}

/// Where a key is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Place {
    Ingress,
    ConfigMap,
    IngressClass,
}

#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Key {
    /// The name, without a prefix.
    pub name: &'static str,
    pub place: Place,
    pub support: Support,
    pub default: Option<&'static str>,
    /// The ConfigMap's key of the same name is this annotation's default.
    pub is_in_config_map: bool,
    /// A value that can't be read refuses the paths, and so does a misspelling of the name.
    pub is_guard: bool,
    pub(super) form: Form,
    /// One value that has another verdict than the rest.
    pub(super) exception: Option<(&'static str, Support)>,
    pub(super) doc: &'static str,
}

impl Key {
    pub(super) const fn new(name: &'static str, form: Form, doc: &'static str) -> Self {
        let (place, support) = (Place::Ingress, Support::Served);
        Self {
            name,
            place,
            support,
            default: None,
            is_in_config_map: false,
            is_guard: false,
            form,
            exception: None,
            doc,
        }
    }

    pub(super) const fn or(self, default: &'static str) -> Self {
        Self { default: Some(default), ..self }
    }

    pub(super) const fn is(self, support: Support) -> Self {
        Self { support, is_guard: self.is_guard || matches!(support, Support::Refused), ..self }
    }

    pub(super) const fn except(self, value: &'static str, support: Support) -> Self {
        Self { exception: Some((value, support)), ..self }
    }

    pub(super) const fn global(self) -> Self {
        Self { is_in_config_map: true, ..self }
    }

    pub(super) const fn guard(self) -> Self {
        Self { is_guard: true, ..self }
    }

    /// The key as it is written in its place.
    pub fn full_name(&self) -> String {
        match self.place {
            Place::Ingress => format!("{NGINX_PREFIX}{}", self.name),
            Place::ConfigMap => self.name.into(),
            Place::IngressClass => format!("{}{}", class::PREFIX, self.name),
        }
    }

    pub fn values(&self) -> String {
        self.form.describe()
    }

    /// The row's description, and what a bad value does unless the default is used.
    pub fn behaviour(&self) -> String {
        let is_strict = self.is_guard && self.support != Support::Refused && !matches!(self.form, Form::Origins);
        format!("{}{}", self.doc, if is_strict { " A bad value is refused." } else { "" })
    }

    pub(super) fn is_read_in(&self, place: Place) -> bool {
        self.place == place || (place == Place::ConfigMap && self.is_in_config_map)
    }
}

static KEYS: LazyLock<Vec<Key>> = LazyLock::new(|| {
    let of_config_map = config_map::rows().map(|key| Key { place: Place::ConfigMap, ..key });
    let of_class = class::ROWS.iter().map(|key| Key { place: Place::IngressClass, ..*key });
    annotations::rows().chain(of_config_map).chain(of_class).collect()
});

/// Every row: the annotations, then the keys that only the ConfigMap has, then those of an IngressClass.
pub fn keys() -> impl Iterator<Item = &'static Key> {
    KEYS.iter()
}

/// Finds a whole key, or else a name without its prefix.
pub fn explain(key: &str) -> Option<&'static Key> {
    keys().find(|row| row.full_name() == key).or_else(|| keys().find(|row| row.name == key))
}

/// The names of the annotations that are served as ingress-nginx serves them, without their prefix.
pub fn served_annotations() -> impl Iterator<Item = &'static str> {
    keys().filter(|key| key.place == Place::Ingress && key.support == Support::Served).map(|key| key.name)
}
