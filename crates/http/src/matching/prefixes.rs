//! Finds every known plain prefix of a path with one binary search.

use std::collections::BTreeMap;

/// The prefixes, sorted.
#[derive(Debug)]
pub(super) struct PrefixIndex<T>(Vec<Prefix<T>>);

#[derive(Debug)]
struct Prefix<T> {
    text: Box<str>,
    values: Vec<T>,
    /// The place of the longest other prefix that this one starts with.
    parent: Option<usize>,
}

impl<T> Default for PrefixIndex<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> PrefixIndex<T> {
    /// The values of one prefix keep their order.
    pub fn new(prefixes: Vec<(Box<str>, T)>) -> Self {
        let mut sorted = BTreeMap::<_, Vec<_>>::new();
        prefixes.into_iter().for_each(|(text, value)| sorted.entry(text).or_default().push(value));
        let mut index = Self::default();
        for (text, values) in sorted {
            index.0.push(Prefix { parent: index.longest_prefix(&text), text, values });
        }
        index
    }

    /// The values of each prefix of `path`, from the longest prefix to the shortest.
    pub fn find(&self, path: &str) -> impl Iterator<Item = &[T]> {
        self.with_parents(self.longest_prefix(path)).map(|place| &self.0[place].values[..])
    }

    /// Any prefix of `path` is also a prefix of the last text that sorts before `path`.
    fn longest_prefix(&self, path: &str) -> Option<usize> {
        let before = self.0.partition_point(|prefix| &*prefix.text <= path).checked_sub(1);
        self.with_parents(before).find(|place| path.starts_with(&*self.0[*place].text))
    }

    fn with_parents(&self, place: Option<usize>) -> impl Iterator<Item = usize> {
        std::iter::successors(place, |place| self.0[*place].parent)
    }
}
