//! Finds a request's route and backend again after an edit, which may have moved both.

use loadline_http::RouteId;
use loadline_model::{Backend, Filter, Route, VirtualHost};

use super::Router;

impl Router {
    /// The route that takes the same requests as route `id` of `older` did, and passes them through the same filters.
    pub(crate) fn same_route(&self, older: &Self, mut id: RouteId) -> Option<RouteId> {
        let (old_host, old) = (older.table().hosts.get(id.host)?, older.index.route(id)?);
        let is_same_host = |host: &VirtualHost| {
            (&host.owner, &host.section, &host.names) == (&old_host.owner, &old_host.section, &old_host.names)
        };
        let is_same = |new: &Route| {
            (&new.owner, &new.rule, &new.matches) == (&old.owner, &old.rule, &old.matches)
                && has_same_effect(&new.filters, &old.filters)
        };
        id.host = position_near(&self.table().hosts, id.host, is_same_host)?;
        id.route = position_near(&self.table().hosts[id.host].routes, id.route, is_same)?;
        Some(id)
    }

    /// The index of the backend of route `id` that has the service, the protocol and the filters that `old` had.
    pub(crate) fn same_backend(&self, id: RouteId, older: &Self, old: &Backend) -> Option<usize> {
        let old_group = older.group_of(old)?;
        self.index.route(id)?.backends.iter().position(|new| {
            self.group_of(new).is_some_and(|group| {
                group.service == old_group.service && group.connector.http2 == old_group.connector.http2
            }) && has_same_effect(&new.filters, &old.filters)
        })
    }
}

/// Most edits move nothing, so this looks at the former place first.
fn position_near<T>(items: &[T], former: usize, is_it: impl Fn(&T) -> bool) -> Option<usize> {
    items.get(former).is_some_and(&is_it).then_some(former).or_else(|| items.iter().position(is_it))
}

/// Mirrors don't count. They change no request, and their groups' indexes move with other routes.
fn has_same_effect(one: &[Filter], other: &[Filter]) -> bool {
    let counts = |filter: &&Filter| !matches!(filter, Filter::Mirror(_));
    one.iter().filter(counts).eq(other.iter().filter(counts))
}
