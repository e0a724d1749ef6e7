//! Chooses a member and a connection to it, for each of a request's tries.

use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;

use loadline_http::{Context, RouteId};
use loadline_members::{Flow, Group, InUse, Moment};
use loadline_model::{Backend, Filter, Route, Scheduler, Tries};

use super::chosen::ChosenMember;
use super::open::open;
use super::pool::{PoolKey, Pooled};
use crate::http::Client;
use crate::http::refusal::Refusal;
use crate::listener::Config;
use crate::router::{Preference, Router};

/// How often a request is sent again, if that is safe. A request that crashes members then can't crash them all.
pub(super) const MAX_REPEATS: usize = 3;

/// A request's route, and the members that it has tried.
pub(in crate::http) struct Attempt {
    pub config: Arc<Config>,
    /// `None` until the request has been routed.
    pub route_id: Option<RouteId>,
    /// The index of the backend that a strict split has chosen. Gateway API allows a rule 16.
    backend: Option<u8>,
    /// The index of the backend whose member was tried last.
    tried_backend: Option<u16>,
    /// The index of the group that gets a subrequest, in place of a route's backends.
    fixed_group: Option<u32>,
    /// Loadline makes this request itself, to authenticate a client's request or to get an error page for it.
    pub is_subrequest: bool,
    pub last_member: Option<SocketAddr>,
    /// No member can have acted on the request since the route's last retry began.
    pub is_unprocessed: bool,
    members_picked: u32,
    /// Members that have failed this request.
    tried: Vec<SocketAddr>,
    /// Members that get another try only if no other is left, latest last. Either a pooled connection to them closed
    /// with no answer, or they failed before one of the route's retries.
    doubted: Vec<SocketAddr>,
    may_reuse: bool,
    /// The last try failed because the member had closed a pooled connection.
    pub was_stale: bool,
    /// What the client is told if no member is left.
    last_failure: Refusal,
}

impl Attempt {
    pub fn new(config: Arc<Config>) -> Self {
        Self {
            config,
            route_id: None,
            last_member: None,
            backend: None,
            tried_backend: None,
            fixed_group: None,
            is_subrequest: false,
            is_unprocessed: true,
            members_picked: 0,
            tried: Vec::new(),
            doubted: Vec::new(),
            may_reuse: true,
            was_stale: false,
            last_failure: Refusal::NoMember,
        }
    }

    /// With no `group`, the caller must give the subrequest a route.
    pub fn for_subrequest(config: Arc<Config>, group: Option<usize>) -> Self {
        let fixed_group = group.map(|index| index.try_into().unwrap_or(u32::MAX));
        Self { fixed_group, is_subrequest: true, ..Self::new(config) }
    }

    pub fn has_fixed_group(&self) -> bool {
        self.fixed_group.is_some()
    }

    pub fn route(&self) -> Option<&Route> {
        self.config.router.index.route(self.route_id?)
    }

    pub fn route_filters(&self) -> &[Filter] {
        self.route().map_or(&[], |route| &route.filters)
    }

    fn backend(&self) -> Option<&Backend> {
        let index = usize::from(self.backend?);
        self.route()?.backends.get(index)
    }

    /// The index of the backend that the request counts towards. One that has no member still gets its share's 503s.
    pub fn counted_backend(&self, refusal: Option<Refusal>) -> Option<usize> {
        let only = || self.route().filter(|route| route.backends.len() == 1 && refusal == Some(Refusal::NoMember));
        self.backend.map(usize::from).or(self.tried_backend.map(usize::from)).or_else(|| only().map(|_| 0))
    }

    /// This is empty until a backend has been chosen.
    pub fn backend_filters(&self) -> &[Filter] {
        self.backend().map_or(&[], |backend| &backend.filters)
    }

    pub fn tries(&self) -> Option<&Arc<Tries>> {
        self.route()?.tries.as_ref().filter(|_| !self.has_fixed_group())
    }

    /// Whether the route has retries. They then replace Loadline's own repeats, so that their number is exact.
    pub(super) fn has_retries(&self) -> bool {
        self.tries().is_some_and(|tries| tries.retries > 0 || tries.retry_on.is_some())
    }

    pub fn has_http2_members(&self) -> bool {
        let (router, is_http2) = (&self.config.router, |group: &Group| group.connector.http2);
        match (self.fixed_group, self.backend()) {
            (Some(index), _) => router.groups.get(index as usize).is_some_and(is_http2),
            (None, Some(backend)) => router.group_of(backend).is_some_and(is_http2),
            (None, None) => self.route().is_some_and(|route| router.groups_of(route).any(is_http2)),
        }
    }

    /// Whether the route counts a failed connect among its own retries, in place of the group's.
    fn counts_connects(&self) -> bool {
        self.tries().is_some_and(|tries| tries.retry_on.is_some())
    }

    pub fn retries(&self) -> u32 {
        self.members_picked.saturating_sub(1)
    }

    /// Binds the request to one backend for all its tries. `requested` is the mark of a member to prefer.
    pub fn choose_backend(&mut self, client: &Client, requested: Option<u64>) -> Result<(), Refusal> {
        let (router, id) = (&self.config.router, self.route_id.ok_or(Refusal::NoRoute)?);
        let marked = client.login_member.get().or(requested).and_then(|mark| router.backend_of_member(id, mark));
        let index = marked.or_else(|| router.choose_backend(id, client.flow)).ok_or(Refusal::NoBackend)?;
        let group = self.route().and_then(|route| router.group_of(route.backends.get(index)?));
        self.backend = Some(group.and(index.try_into().ok()).ok_or(Refusal::InvalidBackend)?);
        Ok(())
    }

    /// Begins one of the route's retries. Every member may be tried again, and those that have failed come last.
    pub fn prepare_retry(&mut self, client: &Client) {
        // A login holds only for its own member, and a stale connection is no reason to move a sticky client.
        let is_blameless = std::mem::take(&mut self.was_stale) && self.counts_connects();
        let last = self.last_member.filter(|_| !client.is_logged_in.get() && !is_blameless);
        for member in std::mem::take(&mut self.tried).into_iter().chain(last) {
            self.doubt(member);
        }
        self.is_unprocessed = true;
        self.follow_edits(client);
    }

    fn doubt(&mut self, member: SocketAddr) {
        self.doubted.retain(|other| *other != member);
        self.doubted.push(member);
    }

    /// Among doubted members, this prefers the one whose failure is oldest.
    fn pick<'a>(&self, router: &'a Router, flow: Flow, preference: Option<Preference>) -> Option<(&'a Group, InUse)> {
        let pick = |tried: &[SocketAddr]| match (self.fixed_group, self.backend) {
            (Some(index), _) => {
                let group = router.groups.get(index as usize)?;
                Some((group, group.pick(flow, tried, Moment::now())?))
            }
            (None, Some(backend)) => router.pick_in(self.route_id?, backend.into(), preference, flow, tried),
            (None, None) => router.pick(self.route_id?, preference, flow, tried),
        };
        let another = (0..self.doubted.len()).find_map(|from| pick(&[&self.tried, &self.doubted[from..]].concat()));
        another.or_else(|| pick(&self.tried))
    }

    /// Tries members until there is a connection to one. The filters may ask for a member in `context`.
    pub(super) async fn choose<C: Pooled>(
        &mut self,
        client: &Client,
        context: &Context<'_>,
        may_use_http2: bool,
    ) -> Result<ChosenMember<C>, Refusal> {
        let requested = client.login_member.get().filter(|_| !self.is_subrequest).or(context.requested_member);
        let preference = requested.map(Preference::Member).or(context.hash.map(Preference::Hash));
        loop {
            let (group, member) = self.pick(&self.config.router, client.flow, preference).ok_or(self.last_failure)?;
            self.tried_backend =
                self.route_id.and_then(|id| self.config.router.backend_with(id, group)?.try_into().ok());
            let policy = &group.policy;
            let is_sticky =
                preference.is_some() || policy.affinity.is_some() || policy.scheduler == Scheduler::SourceHash;
            (self.last_member, self.members_picked) = (Some(member.address), self.members_picked + 1);
            if !self.is_subrequest {
                client.login_member.set(client.is_logged_in.get().then(|| member.mark()));
            }
            let is_private = policy.proxy_protocol.is_some() || client.is_logged_in.get();
            let pool = Rc::clone(if is_private { &client.requests.private_pool } else { &client.worker.sessions.pool });
            let key = PoolKey::new(&self.config, group, member.address, client.flow, may_use_http2);
            let scheme = group.connector.scheme();
            if let Some(connection) = self.may_reuse.then(|| pool.take(key)).flatten() {
                return Ok(ChosenMember { member, pool, key, scheme, connection, is_reused: true, is_sticky });
            }
            // These are boxed, so that a request on a pooled connection doesn't carry a handshake's state.
            let convert = || Some(Box::pin(C::begin(C::take_convertible(&pool, key)?, key)));
            if let Some(converting) = self.may_reuse.then(convert).flatten()
                && let Ok(connection) = converting.await
            {
                return Ok(ChosenMember { member, pool, key, scheme, connection, is_reused: true, is_sticky });
            }
            self.last_failure = match Box::pin(open::<C>(&self.config, group, client.flow, key)).await {
                Ok(connection) => {
                    connection.share().into_iter().for_each(|shared| pool.put(key, shared));
                    return Ok(ChosenMember { member, pool, key, scheme, connection, is_reused: false, is_sticky });
                }
                Err(Refusal::OutOfResources) => return Err(Refusal::OutOfResources),
                Err(refusal) => refusal,
            };
            log_failed_try(client, member.address, self.last_failure);
            member.report_failure(Moment::now());
            self.tried.push(member.address);
            if self.tried.len() > policy.connect_retries as usize || self.counts_connects() {
                return Err(self.last_failure);
            }
            self.follow_edits(client);
        }
    }

    /// The members may have changed during the last try. The request has passed its filters, though, so it must not
    /// move to a route or a backend that has others.
    fn follow_edits(&mut self, client: &Client) {
        let newer = client.session.listener.config();
        if !Arc::ptr_eq(&newer, &self.config)
            && !self.is_subrequest
            && let Some((id, backend)) = self.place_in(&newer.router)
            && client.session.objection(&newer).is_none()
        {
            (self.config, self.route_id, self.backend, self.tried_backend) = (newer, Some(id), backend, None);
        }
    }

    /// Where the request's route and backend are in a `newer` router.
    fn place_in(&self, newer: &Router) -> Option<(RouteId, Option<u8>)> {
        let id = newer.same_route(&self.config.router, self.route_id?)?;
        let Some(backend) = self.backend() else { return Some((id, None)) };
        Some((id, Some(newer.same_backend(id, &self.config.router, backend)?.try_into().ok()?)))
    }

    /// Notes that the request got no answer from `chosen`, so that a further try takes a new connection.
    pub(super) fn note_failure<C>(&mut self, client: &Client, chosen: &ChosenMember<C>, failure: Refusal) {
        log_failed_try(client, chosen.member.address, failure);
        (self.may_reuse, self.was_stale) = (false, chosen.is_reused && failure == Refusal::MemberClosed);
        // A member may close an idle connection at any moment, so that is nobody's fault.
        if !chosen.is_reused {
            self.tried.push(chosen.member.address);
            self.last_failure = chosen.blame(failure);
        } else if !chosen.is_sticky {
            self.doubt(chosen.member.address);
        }
    }
}

fn log_failed_try(client: &Client, member: SocketAddr, failure: Refusal) {
    let flow = &client.flow;
    tracing::debug!(listener = %flow.listener, client = %flow.client, %member, error = failure.describe().1, "a try failed");
}
