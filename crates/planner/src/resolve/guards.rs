//! Puts the guards of keys on the routes of a balancer and of its guests.

use std::sync::Arc;

use loadline_model::{BalancerSpec, Filter, ListenerPlan};

use super::Resolver;
use crate::guards::keys;

impl Resolver<'_> {
    /// Each virtual host gets its owner's guards. This runs before the header edits are added, so a guard sees the
    /// client's own headers.
    pub fn add_guards(&self, spec: &mut BalancerSpec) {
        let listeners = spec.plan.listeners.iter_mut().zip(&mut spec.tables);
        for (listener, table) in listeners.filter(|(listener, _)| listener.http.is_some()) {
            let socket = listener.socket.address;
            let Some(address) = self.home.addresses.iter().find(|assigned| assigned.ip == socket.ip()) else {
                continue;
            };
            for host in &mut Arc::make_mut(table).hosts {
                let Some(record) = self.view.record(&host.owner.id()) else { continue };
                let (first, last): (Vec<_>, Vec<_>) =
                    keys::filters(self.view, record, socket.port(), address, &mut listener.groups)
                        .into_iter()
                        .partition(|filter| matches!(filter, Filter::TrustedProxies(_)));
                for route in &mut host.routes {
                    // The redirect to HTTPS and the X-Forwarded headers depend on what a trusted proxy says.
                    route.filters.splice(..0, first.iter().cloned());
                    route.filters.extend(last.iter().cloned());
                }
            }
        }
    }

    /// Whether a guest's listener would replace one that the balancer guards. The balancer then keeps its own.
    pub fn would_lift_guards(&mut self, guests: &ListenerPlan) -> bool {
        let (home, ports) = (&self.home.intent, guests.ports());
        let is_guarded = |port| home.guarded_ports().any(|guarded| guarded == port);
        let replaced = home.open_listeners().find(|listener| {
            let overlaps = listener.ports().start() <= ports.end() && ports.start() <= listener.ports().end();
            let is_same = listener.port == guests.socket.address.port();
            listener.protocol == guests.socket.protocol && (overlaps || is_same) && is_guarded(listener.port)
        });
        if let Some(port) = replaced.map(|listener| listener.port) {
            let message = format!("no guest may override port {port}, since the balancer guards it; use another port");
            self.report("port_is_guarded", message);
        }
        replaced.is_some()
    }
}
