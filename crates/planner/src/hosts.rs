//! Finds the addresses that a record uses: its own, or those of its host balancer.

use std::net::IpAddr;

use loadline_model::{
    AddressWish, Assigned, BalancerId, Family, ObjectRef, Owner, Placement, Record, Service, host_name,
};

use crate::inventory::find;
use crate::world::{AddressUse, IndexKey, View};

impl<'a> View<'a> {
    /// An owner's object as plans see it: as it was last accepted if it has a balancer, and else as it is now.
    pub fn service_in_force(&self, name: &ObjectRef) -> Option<&'a Service> {
        self.accepted(name).or_else(|| self.service(name))
    }

    /// A balancer that Services of `namespace` may be guests of.
    pub fn host(&self, id: &BalancerId, namespace: &str) -> Option<&'a Record> {
        let host = self.record(id)?;
        let is_open = match self.service_in_force(&host.service).and_then(|service| service.shared.as_ref()) {
            Some(shared) => shared.grant.allows(namespace),
            None => host.is_left && host.is_served() && host.service.namespace == namespace,
        };
        (is_open && host.owner() != Owner::hostnames()).then_some(host)
    }

    /// The record that holds the addresses: the host's record for a guest, and otherwise `record` itself.
    pub fn home(&self, record: &'a Record) -> &'a Record {
        self.host_of(record).unwrap_or(record)
    }

    /// A guest's host, as long as the guest is still allowed to use it.
    pub fn host_of(&self, guest: &Record) -> Option<&'a Record> {
        let (id, namespace) = (guest.host.as_ref()?, &guest.service.namespace);
        match guest.intent.sharing {
            Some(_) => self.host(id, namespace),
            None => self.record(id).filter(|host| self.may_share(host, &guest.intent.placement, namespace)),
        }
    }

    /// Whether `host` has the sharing key of `wanted`, and addresses that satisfy `wanted`.
    pub fn may_share(&self, host: &Record, wanted: &Placement, namespace: &str) -> bool {
        let key = |placement: &Placement| placement.sharing_key.as_ref().map(|key| key.value.clone());
        let pool = wanted.pool.as_ref().map(|name| find(self.pools(), &name.value, namespace).map(|(name, _)| name));
        let is_granted = |assigned: &Assigned| {
            self.pools().get(&assigned.pool).is_none_or(|declared| declared.grant.allows(namespace))
        };
        let is_met = |wish: &AddressWish| {
            let scope_yields = !wanted.scope_stated && (wish.fixed.is_some() || pool.is_some());
            let fits = |assigned: &&Assigned| {
                (scope_yields || assigned.scope == wish.scope.unwrap_or(wanted.scope))
                    && pool.is_none_or(|name| name == Some(&assigned.pool) || self.options().assume_ids)
            };
            let mut of_family =
                host.addresses.iter().filter(|assigned| Family::of(assigned.ip) == wish.family).peekable();
            let is_lacking = of_family.peek().is_none();
            let has_fixed =
                wish.fixed.as_ref().is_none_or(|fixed| of_family.clone().any(|assigned| assigned.ip == fixed.value));
            has_fixed && if is_lacking { !wish.required } else { of_family.all(|assigned| fits(&assigned)) }
        };
        // A guest's listeners open on every address of the host, so the guest must ask for every family that the host
        // has.
        let is_asked = |assigned: &Assigned| wanted.addresses.iter().any(|wish| wish.family == Family::of(assigned.ip));
        key(wanted).is_some()
            && key(wanted) == key(&host.intent.placement)
            && host.host.is_none()
            && !host.addresses.is_empty()
            && host.addresses.iter().all(|assigned| is_granted(assigned) && is_asked(assigned))
            && wanted.addresses.iter().all(is_met)
    }

    /// The balancer's name in the operator's DNS zone.
    pub fn hostname(&self, record: &Record) -> Option<String> {
        let (zone, service) = (self.options().dns_zone.as_ref()?, &record.service);
        let is_own =
            |name: &&String| self.rival_for(&BalancerId::of(service), &IndexKey::DnsName((*name).clone())).is_none();
        let name = match record.intent.dns_name.as_ref().map(|name| &name.value).filter(is_own) {
            Some(name) => format!("{name}.{zone}"),
            // This name has one label more than any Service's name, so the two can't collide.
            None if matches!(record.owner(), Owner::Shared(_)) => format!("{}.shared.loadline.{zone}", service.name),
            None if matches!(record.owner(), Owner::IngressClass(_)) => {
                format!("{}.ingress.loadline.{zone}", record.owner().name())
            }
            None => format!("{}.{}.{zone}", service.name, service.namespace),
        };
        host_name(&name).filter(|_| !record.addresses.is_empty())
    }

    /// Whether `id` may serve an address that its record lists. The claim decides. A record whose claim was lost
    /// goes on serving, unless another record lists the address too.
    pub fn may_serve(&self, id: &BalancerId, ip: IpAddr) -> bool {
        match self.claim(ip) {
            Some(owner) => owner == id,
            None => !self.uses_of(ip).any(|user| matches!(user, AddressUse::Record(other) if other != id)),
        }
    }
}
