//! Looks a host name up among exact names and wildcards.

use std::collections::HashMap;

use hashlink::DefaultHashBuilder;
use loadline_model::HostMatch;

pub(super) type TextMap<T> = HashMap<Box<str>, T, DefaultHashBuilder>;

/// Holds a value for each name and each wildcard. A wildcard's key is what follows the `*.`.
#[derive(Debug, Default)]
pub(super) struct NameIndex<T> {
    exact: TextMap<T>,
    one_label_below: TextMap<T>,
    below: TextMap<T>,
    /// The length of the longest key of `below`. It bounds the lookups for a name with very many labels.
    longest_parent: usize,
}

impl<T: Default> NameIndex<T> {
    /// The value for a name, which is added if it is missing. `None` for a kind of name that matches nothing.
    pub fn entry(&mut self, name: &HostMatch) -> Option<&mut T> {
        let (map, name) = match name {
            HostMatch::Exact(name) => (&mut self.exact, name),
            HostMatch::OneLabelBelow(parent) => (&mut self.one_label_below, parent),
            HostMatch::Below(parent) => {
                self.longest_parent = self.longest_parent.max(parent.len());
                (&mut self.below, parent)
            }
            _ => return None,
        };
        Some(map.entry(name.as_str().into()).or_default())
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        [&mut self.exact, &mut self.one_label_below, &mut self.below].into_iter().flat_map(HashMap::values_mut)
    }

    /// The value for the exact name, and then those for its wildcards, from the longest to the shortest.
    pub fn find(&self, name: &str) -> impl Iterator<Item = &T> {
        let has_wildcards = !self.one_label_below.is_empty();
        let one_label = has_wildcards.then(|| self.one_label_below.get(parent(name)?)).flatten();
        let first_dot = name.len().saturating_sub(self.longest_parent + 1).max(1);
        let dots = (first_dot..name.len()).filter(|at| name.as_bytes()[*at] == b'.');
        self.exact.get(name).into_iter().chain(one_label).chain(dots.filter_map(|at| self.below.get(&name[at + 1..])))
    }
}

pub(super) fn matches(wanted: &HostMatch, name: &str) -> bool {
    match wanted {
        HostMatch::Exact(exact) => exact == name,
        HostMatch::OneLabelBelow(wanted) => parent(name) == Some(wanted),
        HostMatch::Below(parent) => {
            name.strip_suffix(parent).is_some_and(|labels| labels.len() > 1 && labels.ends_with('.'))
        }
        _ => false,
    }
}

/// The name without its first label.
fn parent(name: &str) -> Option<&str> {
    name.split_once('.').filter(|(label, _)| !label.is_empty()).map(|(_, parent)| parent)
}
