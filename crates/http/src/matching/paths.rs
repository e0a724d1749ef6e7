//! Looks a path up among the matches that share a host name.

use loadline_model::{Match, Route, Semantics};

use super::conditions::Condition;
use super::input::NormalInput;
use super::names::TextMap;
use super::path_test::PathTest;
use super::prefixes::PrefixIndex;

/// Trying this many candidates in turn is no slower than a lookup, and needs no tables.
const MAX_SCANNED: usize = 4;

/// One match of a route, with what remains to be checked once the index has found it.
#[derive(Debug)]
pub(super) struct Candidate {
    pub route: usize,
    path: Option<PathTest>,
    /// The match's place in its route, if it has [unindexed](Condition::unindexed) conditions.
    unindexed: Option<usize>,
}

#[derive(Debug, Default)]
pub(super) struct PathIndex {
    /// The candidates that are tried for every path.
    scanned: Vec<Candidate>,
    tables: Option<Box<Tables>>,
}

#[derive(Debug, Default)]
struct Tables {
    exact: TextMap<Vec<Candidate>>,
    under: TextMap<Vec<Candidate>>,
    /// The lengths of the keys of `under`, sorted. A path needs a lookup only where a segment ends at one of them.
    under_lengths: Vec<usize>,
    starts: PrefixIndex<Candidate>,
    starts_as_sent: PrefixIndex<Candidate>,
}

impl Candidate {
    pub fn takes(&self, routes: &[Route], input: &NormalInput<'_>) -> bool {
        let others_hold = |place: usize| {
            Condition::unindexed(&routes[self.route].matches[place]).all(|condition| condition.holds(input))
        };
        self.path.as_ref().is_none_or(|test| test.holds(input)) && self.unindexed.is_none_or(others_hold)
    }
}

impl PathIndex {
    /// Adds the match at `place` of a route. Add the routes in their order, and then call [`finish`](Self::finish).
    pub fn add(&mut self, route: usize, place: usize, conditions: &Match, semantics: Semantics) {
        let unindexed = Condition::unindexed(conditions).next().map(|_| place);
        let candidate = |path| Candidate { route, path, unindexed };
        match &conditions.path {
            Some(wanted) => self.scanned.extend(PathTest::any_of(wanted, semantics).map(Some).map(candidate)),
            None => self.scanned.push(candidate(None)),
        }
    }

    /// Moves the candidates of a long list into tables.
    pub fn finish(&mut self) {
        if self.scanned.len() > MAX_SCANNED {
            self.tables = Some(Tables::take_from(&mut self.scanned).into());
        }
        self.scanned.shrink_to_fit();
    }

    /// Calls `search` with each list of candidates that may take the request. Each list is in the routes' order.
    pub fn visit(&self, input: &NormalInput<'_>, search: &mut impl FnMut(&[Candidate])) {
        if let (Some(tables), Some(normal), Some(as_sent)) = (&self.tables, input.path.as_deref(), input.path_as_sent) {
            tables.exact.get(normal).into_iter().for_each(|candidates| search(candidates));
            tables.above(normal).for_each(&mut *search);
            tables.starts.find(normal).for_each(&mut *search);
            tables.starts_as_sent.find(as_sent).for_each(&mut *search);
        }
        search(&self.scanned);
    }
}

impl Tables {
    /// Leaves in `scanned` the candidates that have a pattern or no path.
    fn take_from(scanned: &mut Vec<Candidate>) -> Self {
        let (mut tables, mut starts, mut starts_as_sent) = (Self::default(), Vec::new(), Vec::new());
        let add = |map: &mut TextMap<Vec<Candidate>>, key, candidate| {
            map.entry(key).or_insert_with(|| Vec::with_capacity(1)).push(candidate);
        };
        for mut candidate in std::mem::take(scanned) {
            match candidate.path.take() {
                Some(PathTest::Exact(path)) => add(&mut tables.exact, path, candidate),
                Some(PathTest::Under(prefix)) => add(&mut tables.under, prefix, candidate),
                Some(PathTest::StartsWith(prefix)) => starts.push((prefix, candidate)),
                Some(PathTest::StartsAsSentWith(prefix)) => starts_as_sent.push((prefix, candidate)),
                path => scanned.push(Candidate { path, ..candidate }),
            }
        }
        tables.under_lengths = tables.under.keys().map(|prefix| prefix.len()).collect();
        tables.under_lengths.sort_unstable();
        tables.under_lengths.dedup();
        tables.under_lengths.shrink_to_fit();
        Self { starts: PrefixIndex::new(starts), starts_as_sent: PrefixIndex::new(starts_as_sent), ..tables }
    }

    /// The candidates of each prefix of whole segments that `path` is under.
    fn above(&self, path: &str) -> impl Iterator<Item = &[Candidate]> {
        let lengths = self.under_lengths.iter().copied().take_while(|length| *length <= path.len());
        let segment_ends = lengths.filter(|length| path.as_bytes().get(*length).is_none_or(|next| *next == b'/'));
        segment_ends.filter_map(|length| self.under.get(&path[..length])).map(Vec::as_slice)
    }
}
