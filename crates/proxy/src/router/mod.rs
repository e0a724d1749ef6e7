//! Goes from a route to one of its groups, and from there to a member.

mod counters;
mod edits;
mod turns;

use std::net::SocketAddr;
use std::sync::Arc;

use counters::CounterTable;
pub use counters::{BackendCounters, BackendKey, ServerError};
use loadline_http::{MatchInput, RouteId, RouteIndex};
use loadline_members::{Flow, Group, Health, InUse, Moment, Slot};
use loadline_model::{Backend, ListenerPlan, MemberTier, Mirror, Owner, Route, RouteTable, Split, hash_ip};
use turns::TurnTable;

use crate::compat;

#[derive(Debug)]
pub struct Router {
    pub groups: Vec<Group>,
    /// The plan's rules, as the first release had them. The proxy goes by the [`table`](Self::table).
    pub routes: Vec<compat::Route>,
    pub(crate) index: RouteIndex,
    turns: TurnTable,
    counters: CounterTable,
}

/// The member that a request asks for. It goes to another if that one can't take it.
#[derive(Clone, Copy)]
pub(crate) enum Preference {
    /// The member that has this mark.
    Member(u64),
    /// The member that this key hashes to.
    Hash(u64),
}

impl Router {
    pub(crate) fn new(
        groups: Vec<Group>,
        plan: &ListenerPlan,
        table: &Arc<RouteTable>,
        previous: Option<&Self>,
    ) -> Self {
        let router = Self {
            groups,
            routes: plan.routes.iter().map(compat::Route::new).collect(),
            index: RouteIndex::new(Arc::clone(table)),
            turns: TurnTable::new(table, previous.map(|previous| (previous.table(), &previous.turns))),
            counters: previous.map(|previous| previous.counters.successor()).unwrap_or_default(),
        };
        router.prune_counters();
        router
    }

    pub fn table(&self) -> &RouteTable {
        self.index.table()
    }

    /// The owner of the virtual host that a client with this server name has connected to.
    pub(crate) fn owner_for(&self, sni: Option<&str>) -> Option<&Arc<Owner>> {
        self.index.host(sni).map(|host| &host.owner)
    }

    /// The groups that may get a route's new requests. A canary with no weight gets those that ask for its members.
    pub(crate) fn groups_of<'a>(&'a self, route: &'a Route) -> impl Iterator<Item = &'a Group> {
        let backends = route.backends.iter().filter(|backend| backend.weight > 0 || route.split == Split::Canary);
        backends.filter_map(|backend| self.groups.get(backend.group?))
    }

    fn groups_among<'a>(&'a self, backends: impl Iterator<Item = &'a Backend>) -> impl Iterator<Item = &'a Group> {
        backends.filter_map(|backend| self.group_of(backend))
    }

    /// `None` if the backend is invalid or has no weight.
    pub(crate) fn group_of(&self, backend: &Backend) -> Option<&Group> {
        self.groups.get(backend.group.filter(|_| backend.weight > 0)?)
    }

    /// The index of the route's backend that has `group`, which must be borrowed from this router.
    pub(crate) fn backend_with(&self, id: RouteId, group: &Group) -> Option<usize> {
        let group = self.groups.element_offset(group)?;
        self.index.route(id)?.backends.iter().position(|backend| backend.group == Some(group))
    }

    /// Whether the two would reach other backends, or pass other filters.
    pub(crate) fn tells_apart(&self, one: MatchInput<'_>, other: MatchInput<'_>) -> bool {
        let effect = |input| self.index.route(self.index.find(input)?).map(|route| (&route.backends, &route.filters));
        effect(one) != effect(other)
    }

    /// Chooses a backend, and then a member that has not been `tried`.
    ///
    /// Each call takes a turn among the backends. So a caller that may try again, and must keep to a
    /// [strict](Split::Strict) share, calls [`choose_backend`](Self::choose_backend) once and then
    /// [`pick_in`](Self::pick_in).
    pub(crate) fn pick(
        &self,
        id: RouteId,
        preference: Option<Preference>,
        flow: Flow,
        tried: &[SocketAddr],
    ) -> Option<(&Group, InUse)> {
        let route = self.index.route(id)?;
        let marked = pick_marked(self.groups_of(route), preference, flow, tried);
        let hash = preference.filter(|preference| matches!(preference, Preference::Hash(_)));
        marked.or_else(|| self.pick_in(id, self.choose_backend(id, flow)?, hash, flow, tried))
    }

    /// The index of the backend whose turn it is, which may be an invalid one. `None` if no backend has a weight.
    pub(crate) fn choose_backend(&self, id: RouteId, flow: Flow) -> Option<usize> {
        let route = self.index.route(id)?;
        match &route.backends[..] {
            [only] => (only.weight > 0).then_some(0),
            _ if route.split == Split::ByClient => self.turns.get(id)?.backends.index_at(hash_ip(flow.client.ip())),
            _ => self.turns.get(id)?.backends.next_index(),
        }
    }

    /// The index of a backend in which the member with this mark can take a request.
    pub(crate) fn backend_of_member(&self, id: RouteId, mark: u64) -> Option<usize> {
        let is_usable = |slot: &Slot| {
            slot.weight > 0 && slot.standing != MemberTier::Terminating && slot.member.health() != Health::Down
        };
        let has_it = |group: &Group| group.slots().iter().any(|slot| slot.member.mark() == mark && is_usable(slot));
        self.index.route(id)?.backends.iter().position(|backend| self.group_of(backend).is_some_and(has_it))
    }

    /// Chooses a member of this backend that has not been `tried`.
    ///
    /// Unless the split is [strict](Split::Strict), a backend with no usable member leaves its share to the next.
    pub(crate) fn pick_in(
        &self,
        id: RouteId,
        backend: usize,
        preference: Option<Preference>,
        flow: Flow,
        tried: &[SocketAddr],
    ) -> Option<(&Group, InUse)> {
        let route = self.index.route(id)?;
        let (before, after) = route.backends.split_at_checked(backend)?;
        let (before, after) = if route.split == Split::Strict { (&[][..], after.get(..1)?) } else { (before, after) };
        let (groups, now) = (|| self.groups_among(after.iter().chain(before)), Moment::now());
        let pick = |group: &Group| match preference {
            Some(Preference::Hash(key)) => group.pick_by_hash(key, flow, tried, now),
            _ => group.pick(flow, tried, now),
        };
        let marked = pick_marked(groups(), preference, flow, tried);
        marked.or_else(|| groups().find_map(|group| Some((group, pick(group)?))))
    }

    /// Counts a request that has reached `mirror`, and says whether it is copied. `mirror` must be borrowed from the
    /// route.
    pub(crate) fn is_mirrored(&self, id: RouteId, mirror: &Mirror) -> bool {
        if mirror.numerator >= mirror.denominator {
            return mirror.numerator > 0;
        }
        self.index.route(id).zip(self.turns.get(id)).is_some_and(|(route, turns)| turns.is_mirrored(route, mirror))
    }

    /// Names a route for the debug log, as in `Service shop/web: path /api` or `HTTPRoute shop/web, rule 0: default`.
    pub(crate) fn describe(&self, id: RouteId) -> String {
        let host = &self.table().hosts[id.host];
        let route = &host.routes[id.route];
        let rule = route.rule.as_ref().map(|rule| format!(", rule {rule}")).unwrap_or_default();
        format!("{}{rule}: {}", route.owner, host.describe(route).as_deref().unwrap_or("default"))
    }
}

fn pick_marked<'a>(
    mut groups: impl Iterator<Item = &'a Group>,
    preference: Option<Preference>,
    flow: Flow,
    tried: &[SocketAddr],
) -> Option<(&'a Group, InUse)> {
    let Preference::Member(mark) = preference? else { return None };
    groups.find_map(|group| Some((group, group.pick_marked(mark, flow, tried)?)))
}
