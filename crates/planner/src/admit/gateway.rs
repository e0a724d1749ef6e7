//! A Gateway is admitted in the form of a Service that has its annotations and the ports of its listeners. So its
//! record holds addresses, ports and keys, while its listeners and routes are read afresh for each plan.

use std::collections::BTreeMap;
use std::net::IpAddr;

use loadline_model::gateway::Address;
use loadline_model::{
    AddressWish, Diagnostic, Family, Intent, Keep, Owner, Placement, Service, ServicePort, ServiceStatus, Stated,
};

use super::{Review, admit, status};
use crate::gateway::Gateway;
use crate::world::View;

/// `None` for any other owner.
pub(super) fn with_ports(view: &View<'_>, owner: &Owner, service: &Service) -> Option<(Service, Vec<Diagnostic>)> {
    let gateway = Gateway::of(view, owner)?;
    let mut ports = BTreeMap::new();
    for (listener, mode) in gateway.listeners(view).iter().filter_map(|entry| Some((entry, entry.mode.as_ref().ok()?)))
    {
        *ports.entry((listener.spec.port, mode.protocol())).or_default() |= mode.is_http();
    }
    let port = |((port, protocol), is_http)| (ServicePort::new("", protocol, port), is_http);
    let (service, mut diagnostics) =
        loadline_dialects::gateway_service(service, &ports.into_iter().map(port).collect::<Vec<_>>());
    diagnostics.extend(gateway.fault().map(|fault| fault.diagnostic()));
    if gateway.has_lost_its_class(view) {
        let message = "spec.gatewayClassName names no GatewayClass; the Gateway goes on serving, so restore the class";
        diagnostics.push(Diagnostic::note("class_missing", "spec.gatewayClassName", message));
    }
    Some((service, diagnostics))
}

/// A Gateway's diagnostics, and the status of its balancer as the ledger has it now.
pub(crate) fn gateway_status(view: &View<'_>, owner: &Owner) -> Option<(Vec<Diagnostic>, ServiceStatus)> {
    let diagnostics = admit(view, owner).judgement?.diagnostics;
    let record = view.record(&owner.id()).filter(|record| !record.is_left);
    let status = status::status(view, owner, view.service(&owner.stored_name())?, record, &diagnostics);
    Some((diagnostics, status))
}

impl Review<'_> {
    /// Adds what a Gateway asks for and a Service can't, and refuses the reverse.
    pub fn adapt_to_gateway(&mut self, intent: &mut Intent) {
        let Some(gateway) = Gateway::of(self.view, self.owner) else {
            return;
        };
        if intent.placement.keep == Keep::Balancer {
            let message = "loadline.io/keep is balancer, but a Gateway's routes can't outlast it; use addresses";
            self.diagnostics.push(Diagnostic::error("key_not_for_gateway", "loadline.io/keep", message));
        }
        let named = intent.placement.addresses.iter().find_map(|wish| wish.fixed.as_ref());
        if let Some(Stated { key, .. }) = named.filter(|_| !gateway.spec.addresses.is_empty()) {
            let message = format!("{key} and spec.addresses both name addresses; remove one of them");
            self.diagnostics.push(Diagnostic::error("conflicting_keys", key, message));
        }
        gateway.name_addresses(&mut intent.placement);
    }
}

impl Gateway<'_> {
    /// Asks for the addresses that the Gateway's spec lists, if it lists any.
    pub fn name_addresses(&self, placement: &mut Placement) {
        let usual = placement.addresses.first().map_or(Family::IPv4, |wish| wish.family);
        let wish = |(number, address): (usize, &Address)| {
            let fixed = address.value.parse::<IpAddr>().ok();
            let fixed = fixed.map(|value| Stated { key: format!("spec.addresses[{number}]"), value });
            let family = fixed.as_ref().map_or(usual, |fixed| Family::of(fixed.value));
            AddressWish { family, fixed, required: true, reserved: false, scope: None }
        };
        if !self.spec.addresses.is_empty() {
            placement.addresses = self.spec.addresses.iter().enumerate().map(wish).collect();
            // An entry that would take any address must not take one that a later entry names.
            placement.addresses.sort_by_key(|wish| wish.fixed.is_none());
        }
    }
}
