//! Reports the guards of keys that can't do what they are meant to.

use loadline_model::{Diagnostic, Protocol, Record, Service};

use super::Review;
use crate::gateway::Gateway;
use crate::guards::keys;

impl Review<'_> {
    pub fn report_guards(&mut self, service: &Service, record: &Record) {
        if record.intent.guarded_ports().next().is_none() {
            return;
        }
        self.diagnostics.extend(keys::diagnostics(self.view, service, record));
        // A Gateway's port counts as HTTP if any of its listeners is.
        for listener in Gateway::of(self.view, self.owner).into_iter().flat_map(|gateway| gateway.listeners(self.view))
        {
            let (name, port) = (&listener.spec.name, listener.spec.port);
            let is_raw = listener.mode.as_ref().is_ok_and(|mode| !mode.is_http() && mode.protocol() == Protocol::Tcp);
            if is_raw && record.intent.guarded_ports().any(|guarded| guarded == port) {
                let message = format!(
                    "the guards of port {port} don't cover the listener {name} of {}, which is not HTTP or HTTPS",
                    listener.parent
                );
                self.diagnostics.push(Diagnostic::warning("listener_not_guarded", "spec.listeners", message));
            }
        }
    }
}
