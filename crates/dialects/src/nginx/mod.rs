//! ingress-nginx 1.15.1's annotations and ConfigMap, and Loadline's keys on an IngressClass.
//!
//! A [`Key`] is one row. [`Keys`] holds one object's values with their diagnostics, and [`Settings`] lays an Ingress's
//! over the ConfigMap's and the defaults. Whatever names another object is left to the planner.

mod annotations;
mod class;
mod config_map;
mod cross_keys;
mod filters;
mod guards;
mod key;
mod native;
mod page;
mod read;
mod settings;
#[cfg(test)]
mod tests;
mod value;

pub use class::{ClassKeys, class_service};
pub use filters::PathNames;
pub use key::{Key, Place, Support, explain, keys, served_annotations};
pub use page::reference_page;
pub use read::{Keys, Refusal, nearest_key};
pub use settings::Settings;
pub use value::is_settable_header;

/// The dialect's name.
pub const NAME: &str = "ingress-nginx";
