//! Chooses a balancer's addresses. Addresses that the balancer already has always come first.

use std::net::IpAddr;

use loadline_model::{
    AddressPool, AddressRange, AddressWish, Announce, Assigned, BalancerId, Diagnostic, Family, ObjectRef, Placement,
    Record, Scope, Stated, Zones,
};

use super::zones;
use crate::inventory::LOOPBACK_POOLS;
use crate::world::{AddressUse, View};

const ASSUMED_POOL: &str = "(assumed)";
pub(super) const SCOPE_KEY: &str = "loadline.io/scope";

pub(super) type NamedPool<'a> = (&'a String, &'a AddressPool);

/// The search for one address.
#[derive(Clone)]
pub(super) struct Request<'a> {
    pub view: &'a View<'a>,
    pub id: BalancerId,
    pub namespace: &'a str,
    pub placement: &'a Placement,
    pub scope: Scope,
    pub pool: Option<NamedPool<'a>>,
    /// Set if the balancer is spread over zones. The inner value is the address's zone, if it has one.
    pub zone: Option<Option<String>>,
    /// The addresses that the ledger has for this balancer.
    pub current: &'a [Assigned],
    /// The addresses already chosen for this balancer. New ones have no claim yet.
    taken: Vec<IpAddr>,
    /// The only pools that the balancer's project may use. An empty list allows all pools.
    pub allowed_pools: &'a [String],
}

/// Returns the addresses that can be granted, and adds a diagnostic for each one that can't.
pub(super) fn assign(
    view: &View<'_>,
    service: &ObjectRef,
    placement: &Placement,
    allowed_pools: &[String],
    diagnostics: &mut Vec<Diagnostic>,
) -> Vec<Assigned> {
    let id = BalancerId::of(service);
    let current: Vec<Assigned> = view.record(&id).into_iter().flat_map(Record::all_addresses).cloned().collect();
    let (namespace, scope) = (&service.namespace, placement.scope);
    let mut request = Request {
        view,
        id,
        namespace,
        placement,
        scope,
        pool: None,
        zone: None,
        current: &current,
        taken: Vec::new(),
        allowed_pools,
    };
    if let Err(unknown) = request.find_pool(diagnostics) {
        diagnostics.push(*unknown);
        return Vec::new();
    }
    request.settle_scope(diagnostics);

    let mut assigned = Vec::<Assigned>::new();
    for wish in &placement.addresses {
        let (before, mut refusals) = (assigned.len(), Vec::new());
        for (mut request, wish) in zones::requests(
            &Request { scope: wish.scope.unwrap_or(request.scope), ..request.clone() },
            wish,
            diagnostics,
        ) {
            request.taken = assigned.iter().map(|assigned| assigned.ip).collect();
            match request.grant(&wish, diagnostics) {
                Ok(address) => {
                    assigned.push(Assigned { zone: request.zone.unwrap_or(address.zone.clone()), ..address })
                }
                Err(refusal) => refusals.push((refusal, wish.fixed.is_some(), request.zone.flatten())),
            }
        }
        // A zone that the operator adds, or whose pools are exhausted, must not block the Service's edits.
        let can_do_without =
            assigned.len() > before && matches!(placement.zones, Some(Stated { value: Zones::All(_), .. }));
        diagnostics.extend(refusals.into_iter().map(|(refusal, is_fixed, zone)| match zone {
            Some(zone) if can_do_without && !is_fixed => Diagnostic::warning(
                "zone_without_address",
                &refusal.key,
                format!("zone {zone} gets no address: {}", refusal.message),
            ),
            _ if wish.required => refusal,
            _ => {
                let message = format!("the Service prefers two families and gets one: {}", refusal.message);
                Diagnostic::note("single_stack", "spec.ipFamilyPolicy", message)
            }
        }));
    }
    assigned
}

/// The balancer that has a better right to `ip` than `id`, if any.
pub(super) fn rival<'a>(view: &'a View<'a>, id: &BalancerId, ip: IpAddr) -> Option<&'a BalancerId> {
    if let Some(owner) = view.claim(ip) {
        return Some(owner).filter(|owner| *owner != id);
    }
    // With no claim, as after a lost ledger, a running job counts most, then a record, then a status. Among
    // equals there is no rival: the first to claim wins.
    let right = |user: &AddressUse| match user {
        AddressUse::Claim(_) | AddressUse::Job(_) => 3,
        AddressUse::Record(_) => 2,
        AddressUse::Status(_) => 1,
        AddressUse::Node(_) => 0,
    };
    let right_of_id = view.uses_of(ip).filter(|user| user.balancer() == Some(id)).map(right).max().unwrap_or(0);
    view.uses_of(ip).filter(|user| right(user) > right_of_id).find_map(AddressUse::balancer)
}

impl Request<'_> {
    fn noun(&self) -> &'static str {
        self.id.owner().map_or("Service", |owner| owner.noun())
    }

    fn grant(&self, wish: &AddressWish, diagnostics: &mut Vec<Diagnostic>) -> Result<Assigned, Diagnostic> {
        if let Some(Stated { key, value: ip }) =
            wish.fixed.as_ref().filter(|_| wish.reserved && !self.view.options().assume_ids)
            && self.pool_of(*ip).is_none_or(|(_, pool)| pool.auto_assign)
        {
            let message = format!(
                "{key} asks for {ip}, which is not reserved for namespace {}; put it in an AddressPool with autoAssign false",
                self.namespace
            );
            return Err(Diagnostic::error("address_not_reserved", key, message));
        }
        let wanted = |ip: &IpAddr| {
            Family::of(*ip) == wish.family
                && wish.fixed.as_ref().is_none_or(|fixed| fixed.value == *ip)
                && rival(self.view, &self.id, *ip).is_none()
                && !self.taken.contains(ip)
                && !self.is_another_zones(*ip)
        };
        let users = [AddressUse::Record, AddressUse::Claim, AddressUse::Status].map(|user| user(self.id.clone()));
        for ip in users.iter().flat_map(|user| self.view.addresses_of(user)).copied().filter(wanted) {
            if let Some(pool) = self.pool_of(ip).filter(|pool| self.fits(*pool)) {
                return Ok(assigned(ip, pool));
            }
            if let Some(orphan) = self.current.iter().find(|assigned| assigned.ip == ip && self.outlives_pool(assigned))
            {
                let noun = self.noun();
                let message = format!(
                    "{ip} is no longer in any AddressPool that fits the {noun}, and stays in service; restore the \
                     pool, or move the {noun} by naming another with loadline.io/pool"
                );
                if orphan.pool != ASSUMED_POOL {
                    diagnostics.push(Diagnostic::warning("address_outside_pools", "loadline.io/pool", message));
                }
                return Ok(orphan.clone());
            }
        }
        match &wish.fixed {
            Some(fixed) => self.take_fixed(fixed),
            None => self.take_any(wish.family),
        }
    }

    /// Whether `ip` belongs to another zone. A pool with no zone may serve several zones, and then only the record
    /// tells which zone each address is in.
    fn is_another_zones(&self, ip: IpAddr) -> bool {
        let recorded =
            self.current.iter().find(|assigned| assigned.ip == ip).and_then(|assigned| assigned.zone.as_ref());
        self.pool_of(ip).is_none_or(|(_, pool)| pool.zone.is_none())
            && recorded
                .zip(self.zone.as_ref().and_then(Option::as_ref))
                .is_some_and(|(recorded, wanted)| recorded != wanted)
    }

    /// Whether an address stays in service although no fitting pool has it. A mistake in the inventory must not
    /// renumber a Service. Addresses of the built-in pools don't stay, since those pools are only placeholders.
    fn outlives_pool(&self, assigned: &Assigned) -> bool {
        // An address in a zone may come only from that zone's pools, and a project may restrict the pools too.
        let has_asked_for_others =
            self.zone.is_some() || !(self.allowed_pools.is_empty() || self.allowed_pools.contains(&assigned.pool));
        assigned.scope == self.scope
            && self.pool.is_none_or(|(name, _)| *name == assigned.pool)
            && !LOOPBACK_POOLS.contains(&assigned.pool.as_str())
            && !(has_asked_for_others && self.view.pools().values().any(|pool| pool.contains(assigned.ip)))
    }

    fn take_fixed(&self, Stated { key, value: ip }: &Stated<IpAddr>) -> Result<Assigned, Diagnostic> {
        let refuse = |code, why: &str| Err(Diagnostic::error(code, key, format!("{key} asks for {ip}, {why}")));
        if let Some(owner) = rival(self.view, &self.id, *ip) {
            let is_reserved = self.view.record(owner).is_some_and(|record| record.is_left);
            let owner = owner.service().map_or_else(|| owner.to_string(), |service| service.to_string());
            let how = if is_reserved { "with `loadline release`" } else { "there" };
            return refuse("address_in_use", &format!("which {owner} has; choose another, or free it {how}"));
        }
        if self.view.uses_of(*ip).any(|user| matches!(user, AddressUse::Node(_))) {
            return refuse("address_in_use", "which is a Node's own address; choose another");
        }
        match self.pool_of(*ip) {
            Some(pool) if self.fits(pool) => Ok(assigned(*ip, pool)),
            Some((name, pool)) => refuse(
                "address_in_other_pool",
                &format!(
                    "which is in the {} pool {name}, not where the {}'s scope, pool or project points",
                    pool.scope,
                    self.noun()
                ),
            ),
            None if self.view.options().assume_ids => Ok(self.assumed(*ip)),
            None => refuse(
                "address_outside_pools",
                &format!("which is in no AddressPool that namespace {} may use; add it to one", self.namespace),
            ),
        }
    }

    fn assumed(&self, ip: IpAddr) -> Assigned {
        Assigned {
            ip,
            pool: ASSUMED_POOL.into(),
            scope: self.scope,
            announce: Announce::None,
            interface: None,
            zone: None,
        }
    }

    fn take_any(&self, family: Family) -> Result<Assigned, Diagnostic> {
        let scope = self.scope;
        let zones_key = self.placement.zones.as_ref().map(|zones| &zones.key).filter(|key| !key.is_empty());
        let key = self.placement.pool.as_ref().map(|pool| &pool.key).or(zones_key).map_or(SCOPE_KEY, String::as_str);
        if let Some((name, pool)) = self.pool.filter(|(_, pool)| pool.scope != scope) {
            let noun = self.noun();
            let message = format!("{key} names the {} pool {name}, but the {noun} asks to be {scope}", pool.scope);
            return Err(Diagnostic::error("conflicting_keys", key, message));
        }
        let mut ranges: Vec<(NamedPool<'_>, &AddressRange)> = self
            .pools()
            .filter(|pool| self.fits(*pool) && (pool.1.auto_assign || self.pool.is_some()))
            .flat_map(|pool| self.view.free_ranges(pool.0).iter().map(move |range| (pool, range)))
            .filter(|(_, range)| range.family() == family)
            .collect();
        if self.zone.is_some() && ranges.iter().any(|((_, pool), _)| pool.zone.is_some()) {
            ranges.retain(|((_, pool), _)| pool.zone.is_some());
        }
        if ranges.is_empty() && self.zone.is_some() && self.view.options().assume_ids {
            // The subnets that the Service names are assumed to have this family. Such an address is never served.
            let documentation = if family == Family::IPv4 { 0xc612_0000 } else { 0x2001_0db8 << 96 };
            let free = (1..)
                .map(|host| family.ip(documentation + host))
                .find(|ip| !self.taken.contains(ip) && rival(self.view, &self.id, *ip).is_none());
            return Ok(self.assumed(free.unwrap_or(family.unspecified())));
        }
        if let Some(found) =
            ranges.iter().find_map(|&(pool, range)| Some(assigned(self.first_free(pool.1, range)?, pool)))
        {
            return Ok(found);
        }
        let pool = self
            .pool
            .filter(|_| self.zone.is_some())
            .map(|(name, _)| format!(" of the pool {name}"))
            .unwrap_or_default();
        let what = format!("{scope} {family} address{pool}");
        Err(if ranges.is_empty() {
            let limit = if self.allowed_pools.is_empty() { "" } else { " among those of its project" };
            let message =
                format!("no AddressPool{limit} offers namespace {} a {what}; declare one that does", self.namespace);
            Diagnostic::error("no_pool", key, message)
        } else {
            let message =
                format!("every {what} is taken; widen an AddressPool, or delete a {} that has one", self.noun());
            Diagnostic::error("pool_exhausted", key, message)
        })
    }

    fn first_free(&self, pool: &AddressPool, range: &AddressRange) -> Option<IpAddr> {
        let reserved: Vec<&AddressRange> = self
            .view
            .pools()
            .values()
            .filter(|other| pool.auto_assign && !other.auto_assign)
            .flat_map(|other| &other.ranges)
            .collect();
        // Both iterators are sorted, so one pass over the held addresses finds the first gap.
        let mut held = self.view.used_addresses_from(range.first).peekable();
        let mut candidates = range.iter();
        while let Some(ip) = candidates.next() {
            while held.next_if(|other| *other < ip).is_some() {}
            if let Some(reserved) = reserved.iter().find(|reserved| reserved.contains(ip)) {
                candidates = AddressRange { first: reserved.last, last: range.last }.iter();
                candidates.next();
            } else if held.peek() != Some(&ip) && !self.taken.contains(&ip) {
                return Some(ip);
            }
        }
        None
    }
}

fn assigned(ip: IpAddr, (name, pool): NamedPool<'_>) -> Assigned {
    Assigned {
        ip,
        pool: name.clone(),
        scope: pool.scope,
        announce: if ip.is_loopback() { Announce::None } else { pool.announce },
        interface: pool.interface.clone(),
        zone: pool.zone.clone(),
    }
}
