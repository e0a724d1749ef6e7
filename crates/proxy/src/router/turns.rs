//! Counts a route's requests, so that its backends and its mirrors get their exact shares.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use hashlink::DefaultHashBuilder;
use loadline_http::RouteId;
use loadline_members::Rotation;
use loadline_model::{Filter, Mirror, Owner, Route, RouteTable, VirtualHost};

/// The counts of one route. A listener's snapshots share them until the route's own shares change.
#[derive(Debug)]
pub(super) struct Turns {
    pub backends: Rotation,
    /// How many requests have reached each of the route's [partial mirrors](partial_mirrors).
    mirrors: Box<[AtomicU64]>,
}

/// The [`Turns`] by virtual host and then by route. A route with nothing to share out has none.
#[derive(Debug)]
pub(super) struct TurnTable(Vec<Vec<Option<Arc<Turns>>>>);

/// Names the rule that a route comes from, in a way that edits of other rules don't change.
#[derive(PartialEq, Eq, Hash)]
struct RuleKey<'a> {
    host_owner: &'a Owner,
    section: Option<&'a str>,
    owner: &'a Owner,
    rule: Option<&'a str>,
}

/// A rule can have several routes. They are listed last first, so that they are popped in their order.
type TurnsByRule<'a> = HashMap<RuleKey<'a>, Vec<(&'a Route, &'a Arc<Turns>)>, DefaultHashBuilder>;

impl TurnTable {
    /// Each route goes on from where it was in the `previous` table, wherever it has moved to.
    pub fn new(table: &RouteTable, previous: Option<(&RouteTable, &Self)>) -> Self {
        let mut former = previous.map(|(table, turns)| turns.by_rule(table)).unwrap_or_default();
        let mut hosts = Vec::with_capacity(table.hosts.len());
        for host in &table.hosts {
            let mut turns_of = |route| Turns::new(route, former.get_mut(&RuleKey::of(host, route)).and_then(Vec::pop));
            hosts.push(host.routes.iter().map(|route| has_shares(route).then(|| turns_of(route))).collect());
        }
        Self(hosts)
    }

    pub fn get(&self, id: RouteId) -> Option<&Turns> {
        self.0.get(id.host)?.get(id.route)?.as_deref()
    }

    fn by_rule<'a>(&'a self, table: &'a RouteTable) -> TurnsByRule<'a> {
        let mut by_rule = TurnsByRule::default();
        for (host, turns) in table.hosts.iter().zip(&self.0).rev() {
            for (route, turns) in host.routes.iter().zip(turns).rev() {
                if let Some(turns) = turns {
                    by_rule.entry(RuleKey::of(host, route)).or_default().push((route, turns));
                }
            }
        }
        by_rule
    }
}

impl<'a> RuleKey<'a> {
    fn of(host: &'a VirtualHost, route: &'a Route) -> Self {
        let (section, rule) = (host.section.as_deref(), route.rule.as_deref());
        Self { host_owner: &host.owner, section, owner: &route.owner, rule }
    }
}

impl Turns {
    fn new(route: &Route, former: Option<(&Route, &Arc<Self>)>) -> Arc<Self> {
        let mirrors = partial_mirrors(route).count();
        match former {
            Some((old, turns)) if weights(old).eq(weights(route)) && turns.mirrors.len() == mirrors => {
                Arc::clone(turns)
            }
            _ => Arc::new(Self {
                backends: Rotation::new(weights(route), former.map(|(_, turns)| &turns.backends)),
                mirrors: (0..mirrors).map(|_| AtomicU64::new(0)).collect(),
            }),
        }
    }

    /// Counts a request, and says whether it is copied. `mirror` must be borrowed from `route`.
    pub fn is_mirrored(&self, route: &Route, mirror: &Mirror) -> bool {
        let counter = partial_mirrors(route).zip(&self.mirrors).find(|(other, _)| std::ptr::eq(*other, mirror));
        let (numerator, denominator) = (u64::from(mirror.numerator), u64::from(mirror.denominator));
        // This spreads the copies evenly, and gives `numerator` of them in any `denominator` requests in a row.
        counter.is_some_and(|(_, turn)| turn.fetch_add(1, Relaxed) % denominator * numerator % denominator < numerator)
    }
}

fn has_shares(route: &Route) -> bool {
    route.backends.len() > 1 || partial_mirrors(route).next().is_some()
}

fn weights(route: &Route) -> impl Iterator<Item = u32> + Clone {
    route.backends.iter().map(|backend| backend.weight)
}

/// The mirrors of a route and of its backends that copy fewer than all requests.
fn partial_mirrors(route: &Route) -> impl Iterator<Item = &Mirror> {
    let filters = route.filters.iter().chain(route.backends.iter().flat_map(|backend| &backend.filters));
    filters.filter_map(|filter| match filter {
        Filter::Mirror(mirror) if mirror.numerator < mirror.denominator => Some(mirror),
        _ => None,
    })
}

#[cfg(test)]
mod tests {
    use loadline_model::{Backend, ObjectRef};

    use super::*;

    fn owner(name: &str) -> Arc<Owner> {
        Arc::new(Owner::Service(ObjectRef::new("shop", name)))
    }

    fn split(name: &str, weights: &[u32]) -> Route {
        let mut route = Route::new(owner(name));
        route.backends = weights.iter().map(|weight| Backend::new(Some(0), *weight)).collect();
        route
    }

    fn table(routes: Vec<Route>) -> RouteTable {
        let (mut table, mut host) = (RouteTable::default(), VirtualHost::new(owner("host")));
        host.routes = routes;
        table.hosts.push(host);
        table
    }

    #[test]
    fn weights_stay_exact_while_other_routes_come_and_go() {
        let (mut previous, mut counts) = (None::<(RouteTable, TurnTable)>, [0; 2]);
        for edit in 0..100 {
            let others = (0..edit % 3).map(|number| split(&format!("other-{number}"), &[1, 1]));
            let table = table(others.chain([split("web", &[70, 30])]).collect());
            let turns = TurnTable::new(&table, previous.as_ref().map(|(table, turns)| (table, turns)));
            counts[turns.0[0][edit % 3].as_ref().unwrap().backends.next_index().unwrap()] += 1;
            previous = Some((table, turns));
        }
        assert_eq!(counts, [70, 30]);
    }

    #[test]
    fn each_mirror_copies_its_exact_fraction() {
        let mut route = split("web", &[1]);
        route.filters =
            [(20, 100), (0, 100), (2, 3)].map(|(part, all)| Filter::Mirror(Mirror::new(0, part, all))).into();
        let turns = Turns::new(&route, None);
        let copies = |mirror| (0..300).filter(|_| turns.is_mirrored(&route, mirror)).count();
        assert_eq!(partial_mirrors(&route).map(copies).collect::<Vec<_>>(), [60, 0, 200]);
    }
}
