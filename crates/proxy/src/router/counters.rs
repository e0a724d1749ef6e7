//! Counts each rule's traffic by backend. A counter is made at its first use, and lasts as long as its rule has that
//! backend.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use loadline_http::RouteId;
use loadline_members::{Moment, SharedMoment};
use loadline_model::{Backend, ObjectRef, Owner, Route, VirtualHost};

use super::Router;
use crate::listener::{LATENCY_BOUNDS, count, latency_bucket};

/// One rule's share of traffic.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct BackendKey {
    pub owner: Arc<Owner>,
    /// The rule's name. A Service's rules have none, so they go by what they match.
    pub rule: Arc<str>,
    /// The group's name. `None` is for the requests that reach no valid backend.
    pub backend: Option<ObjectRef>,
}

/// The fields are those of a listener's [`Counters`](crate::Counters), but the bytes are only those of bodies.
#[derive(Debug)]
#[non_exhaustive]
pub struct BackendCounters {
    /// How many such counters the process had made before this one.
    pub order_of_use: u64,
    /// Connections that only carry bytes. They are counted only where a rule has several backends.
    pub connections: AtomicU64,
    pub responses: [AtomicU64; 5],
    pub latencies: [AtomicU64; LATENCY_BOUNDS.len() + 1],
    pub waited: AtomicU64,
    pub bytes_from_clients: AtomicU64,
    pub bytes_to_clients: AtomicU64,
    last_served_at: SharedMoment,
    errors_in_a_row: AtomicU32,
    last_error_at: SharedMoment,
    last_error: Mutex<ServerError>,
}

/// A response's status, with the explanation if Loadline made the response.
pub type ServerError = (u16, Option<&'static str>);

/// A place for each of a route's backends, and a last one for requests that reach none.
type OfRoute = OnceLock<Box<[OnceLock<Arc<BackendCounters>>]>>;

#[derive(Debug, Default)]
pub(super) struct CounterTable {
    /// Each edit's table shares this with the last one's.
    by_key: Arc<Mutex<HashMap<BackendKey, Arc<BackendCounters>>>>,
    /// The same counters by host and route, so that only a rule's first request after an edit takes the lock.
    by_place: OnceLock<Box<[Box<[OfRoute]>]>>,
}

impl CounterTable {
    pub fn successor(&self) -> Self {
        Self { by_key: Arc::clone(&self.by_key), by_place: OnceLock::new() }
    }
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Router {
    /// The name under which a route's requests to `backend` are counted.
    pub fn key_of(&self, host: &VirtualHost, route: &Route, backend: Option<&Backend>) -> BackendKey {
        BackendKey {
            owner: Arc::clone(&route.owner),
            rule: route.rule.clone().unwrap_or_else(|| host.describe(route).unwrap_or_default().into()),
            backend: backend.and_then(|backend| self.groups.get(backend.group?)).map(|group| group.service.clone()),
        }
    }

    pub(crate) fn key_at(&self, id: RouteId, backend: Option<usize>) -> Option<BackendKey> {
        let (host, route) = (self.table().hosts.get(id.host)?, self.index.route(id)?);
        Some(self.key_of(host, route, backend.and_then(|index| route.backends.get(index))))
    }

    /// The counters that have been used, and that `is_wanted`.
    pub fn counters(&self, is_wanted: impl Fn(&BackendCounters) -> bool) -> HashMap<BackendKey, Arc<BackendCounters>> {
        let all = locked(&self.counters.by_key);
        let wanted = all.iter().filter(|(_, counters)| is_wanted(counters));
        wanted.map(|(key, counters)| (key.clone(), Arc::clone(counters))).collect()
    }

    /// Drops the counters of the rules and backends that an edit has removed.
    pub(super) fn prune_counters(&self) {
        let owners: HashSet<_> = locked(&self.counters.by_key).keys().map(|key| Arc::clone(&key.owner)).collect();
        let mut kept = HashSet::new();
        for (host, route) in self.table().routes().filter(|(_, route)| owners.contains(&route.owner)) {
            let backends = route.backends.iter().map(Some).chain([None]);
            kept.extend(backends.map(|backend| self.key_of(host, route, backend)));
        }
        locked(&self.counters.by_key).retain(|key, _| kept.contains(key) || !owners.contains(&key.owner));
    }

    fn places_of(&self, id: RouteId) -> Option<&[OnceLock<Arc<BackendCounters>>]> {
        let of_host = |host: &VirtualHost| host.routes.iter().map(|_| OnceLock::new()).collect();
        let all = self.counters.by_place.get_or_init(|| self.table().hosts.iter().map(of_host).collect());
        let backends = self.index.route(id)?.backends.len();
        Some(all.get(id.host)?.get(id.route)?.get_or_init(|| (0..=backends).map(|_| OnceLock::new()).collect()))
    }

    /// The counters of the route's backend with this index, or with `None` of the requests that reach no backend.
    pub(crate) fn counters_of(&self, id: RouteId, backend: Option<usize>) -> Option<&Arc<BackendCounters>> {
        let places = self.places_of(id)?;
        let place = backend.map_or(places.last(), |index| places.get(index))?;
        if place.get().is_none() {
            let (key, mut all) = (self.key_at(id, backend)?, locked(&self.counters.by_key));
            let _ = place.set(Arc::clone(all.entry(key).or_insert_with(|| Arc::new(BackendCounters::new()))));
        }
        place.get()
    }

    /// Notes that a request has passed the route's filters, which ends any run of errors among them.
    pub(crate) fn note_passed_filters(&self, id: RouteId) {
        self.places_of(id).and_then(|places| places.last()?.get()).into_iter().for_each(|local| local.note_served());
    }
}

impl BackendCounters {
    fn new() -> Self {
        static MADE: AtomicU64 = AtomicU64::new(0);
        Self {
            order_of_use: MADE.fetch_add(1, Relaxed),
            connections: 0.into(),
            responses: Default::default(),
            latencies: Default::default(),
            waited: 0.into(),
            bytes_from_clients: 0.into(),
            bytes_to_clients: 0.into(),
            last_served_at: SharedMoment::new(Moment::NEVER),
            errors_in_a_row: 0.into(),
            last_error_at: SharedMoment::new(Moment::ZERO),
            last_error: Mutex::default(),
        }
    }

    pub(crate) fn count_response(&self, status: u16, took: Duration) {
        let micros = took.as_micros() as u64;
        self.responses.get(usize::from(status / 100) - 1).into_iter().for_each(count);
        count(&self.latencies[latency_bucket(micros)]);
        self.waited.fetch_add(micros, Relaxed);
    }

    /// Notes a good answer from a member.
    pub(crate) fn note_served(&self) {
        self.last_served_at.set(Moment::now());
        self.end_errors();
    }

    pub fn has_served_within(&self, age: Duration) -> bool {
        let at = self.last_served_at.get();
        at != Moment::NEVER && Moment::now() < at + age
    }

    pub(crate) fn end_errors(&self) {
        if self.errors_in_a_row.load(Relaxed) > 0 {
            self.errors_in_a_row.store(0, Relaxed);
        }
    }

    pub(crate) fn note_error(&self, error: ServerError) {
        self.errors_in_a_row.fetch_add(1, Relaxed);
        self.last_error_at.set(Moment::now());
        // Another worker that holds the lock is storing an error that is as recent.
        if let Ok(mut last) = self.last_error.try_lock() {
            *last = error;
        }
    }

    /// The last error, if it is at most `age` old and at least the last `requests` have all failed.
    pub fn run_of_errors(&self, requests: u32, age: Duration) -> Option<ServerError> {
        let is_run = self.errors_in_a_row.load(Relaxed) >= requests && Moment::now() < self.last_error_at.get() + age;
        is_run.then(|| *locked(&self.last_error))
    }
}
