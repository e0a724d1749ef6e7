//! Finds the route for a request or a connection, at a cost that doesn't grow with the number of routes.

mod conditions;
mod explain;
mod input;
mod names;
#[cfg(test)]
mod nginx_tests;
mod path_test;
mod paths;
mod prefixes;
#[cfg(test)]
mod properties;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use explain::{Explanation, Miss};
pub use input::{MatchInput, without_port};
use input::{NormalInput, normal_name};
use loadline_model::{Match, PathMatch, Route, RouteTable, Semantics, VirtualHost};
use names::NameIndex;
use paths::{Candidate, PathIndex};

use crate::RequestHead;

/// A route's place in its [`RouteTable`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RouteId {
    pub host: usize,
    pub route: usize,
}

/// A [`RouteTable`] with the indexes to search it.
#[derive(Debug)]
pub struct RouteIndex {
    table: Arc<RouteTable>,
    /// Where two hosts have the same name, the first has it here.
    named_hosts: NameIndex<Option<usize>>,
    default_host: Option<usize>,
    /// One for each virtual host. It is `None` where the first route takes everything, as is usual.
    hosts: Vec<Option<Box<HostIndex>>>,
}

/// Lists each match of a virtual host's routes under its host or server name, and there under its path.
#[derive(Debug, Default)]
struct HostIndex {
    by_host: NameIndex<PathIndex>,
    by_sni: NameIndex<PathIndex>,
    any_name: PathIndex,
    /// If no route has a condition on the path, its normal form isn't needed.
    reads_path: bool,
}

impl RouteIndex {
    pub fn new(table: Arc<RouteTable>) -> Self {
        let mut named_hosts = NameIndex::<Option<usize>>::default();
        for (number, host) in table.hosts.iter().enumerate() {
            for name in &host.names {
                named_hosts.entry(name).into_iter().for_each(|first| *first = first.or(Some(number)));
            }
        }
        let needs_index = |host: &VirtualHost| host.routes.first().is_none_or(|first| !first.matches.is_empty());
        Self {
            named_hosts,
            default_host: table.hosts.iter().position(|host| host.names.is_empty()),
            hosts: table
                .hosts
                .iter()
                .map(|host| needs_index(host).then(|| HostIndex::new(host, table.semantics).into()))
                .collect(),
            table,
        }
    }

    pub fn table(&self) -> &Arc<RouteTable> {
        &self.table
    }

    pub fn route(&self, id: RouteId) -> Option<&Route> {
        self.table.hosts.get(id.host)?.routes.get(id.route)
    }

    /// Whether it can matter what a client asks for. If not, every client gets the same route.
    pub fn has_choices(&self) -> bool {
        !matches!((&self.hosts[..], self.default_host), ([], _) | ([None], Some(_)))
    }

    /// The virtual host for a server name or a Host field: the one with that exact name, or else the one with the
    /// longest wildcard for it, or else the default.
    pub fn host(&self, name: Option<&str>) -> Option<&VirtualHost> {
        self.table.hosts.get(self.host_number(name.map(normal_name).as_deref())?)
    }

    /// The first route that matches, within the virtual host for the request's Host, or else for its server name.
    pub fn find(&self, input: MatchInput<'_>) -> Option<RouteId> {
        if !self.has_choices() && self.default_host.is_some() {
            return Some(RouteId { host: 0, route: 0 });
        }
        let mut input = NormalInput::without_path(input, self.table.semantics);
        let host = self.host_number(input.name())?;
        let Some(index) = &self.hosts[host] else { return Some(RouteId { host, route: 0 }) };
        if index.reads_path {
            input.read_path();
        }
        Some(RouteId { host, route: index.first_match(&self.table.hosts[host].routes, &input)? })
    }

    /// Gives `$1` to `$9` their values in the filters of the route that has taken a request, if its path is a pattern.
    pub fn note_captures(&self, id: RouteId, head: &mut RequestHead<'_>) {
        if self.table.semantics == Semantics::Nginx
            && let Some(Match { path: Some(PathMatch::Pattern(pattern)), .. }) =
                self.route(id).and_then(|route| route.matches.first())
        {
            head.set_pattern(pattern);
        }
    }

    fn host_number(&self, name: Option<&str>) -> Option<usize> {
        name.and_then(|name| self.named_hosts.find(name).find_map(|number| *number)).or(self.default_host)
    }
}

impl HostIndex {
    fn new(host: &VirtualHost, semantics: Semantics) -> Self {
        let mut index = Self::default();
        for (number, route) in host.routes.iter().enumerate() {
            if route.matches.is_empty() {
                index.any_name.add(number, 0, &Match::default(), semantics);
            }
            for (place, conditions) in route.matches.iter().enumerate() {
                index.reads_path |= conditions.path.is_some();
                let paths = match conditions {
                    Match { host: Some(name), .. } => index.by_host.entry(name),
                    Match { sni: Some(name), .. } => index.by_sni.entry(name),
                    _ => Some(&mut index.any_name),
                };
                paths.into_iter().for_each(|paths| paths.add(number, place, conditions, semantics));
            }
        }
        let named = index.by_host.values_mut().chain(index.by_sni.values_mut());
        named.chain([&mut index.any_name]).for_each(PathIndex::finish);
        index
    }

    /// Each list of candidates is in the routes' order, so only its first match can be the first of all.
    fn first_match(&self, routes: &[Route], input: &NormalInput<'_>) -> Option<usize> {
        let mut first: Option<usize> = None;
        let mut search = |candidates: &[Candidate]| {
            let mut earlier = candidates.iter().take_while(|later| first.is_none_or(|first| later.route < first));
            first = earlier.find(|candidate| candidate.takes(routes, input)).map(|found| found.route).or(first);
        };
        for (names, name) in [(&self.by_host, &input.host), (&self.by_sni, &input.sni)] {
            if let Some(name) = name {
                names.find(name).for_each(|paths| paths.visit(input, &mut search));
            }
        }
        self.any_name.visit(input, &mut search);
        first
    }
}
