//! Finds whether a host's TLS goes on to a backend.

use super::host::Host;
use super::{ANY_HOST, Class};

impl<'a> Host<'a> {
    /// Only the Ingress that has `/` can ask, so that no other Ingress opens a way around its guards.
    pub(super) fn choose_passthrough(&mut self, class: &Class<'a>) {
        let mut locations = self.locations.iter().chain(&self.fallback);
        let root = locations.find(|location| location.is_root() && location.backend.is_some()).copied();
        let asking: Vec<_> =
            self.mains.iter().copied().filter(|ingress| class.settings(*ingress).flag("ssl-passthrough")).collect();
        let may_pass = class.keys.allows_passthrough && self.name != ANY_HOST;
        self.passthrough = root.filter(|root| may_pass && asking.iter().any(|ingress| ingress.id == root.ingress.id));
        let problem = match (self.passthrough, class.keys.allows_passthrough) {
            (Some(_), _) => return self.report_bypassed(class),
            (None, true) => "has no effect, since it needs a rule with a host and the path /, so Loadline ends TLS",
            (None, false) => {
                "has no effect, so Loadline ends TLS; the IngressClass needs loadline.io/ssl-passthrough: \"true\""
            }
        };
        for ingress in asking {
            self.warn(ingress, "passthrough_off", &class.settings(ingress).key("ssl-passthrough"), problem);
        }
    }

    fn report_bypassed(&mut self, class: &Class<'a>) {
        for location in self.locations.clone() {
            let guards = class.settings(location.ingress).guards();
            let has_lists = !guards.allow.is_empty() || !guards.deny.is_empty() || guards.rate_limit.is_some();
            let has_auth = guards.basic_auth.is_some() || guards.external_auth.is_some() || self.client_auth.is_some();
            if has_lists || has_auth || !location.is_root() {
                let problem = format!(
                    "and its guards apply only to plain HTTP, since the TLS of {} passes through to the backend of /",
                    self.shown()
                );
                self.warn(location.ingress, "passthrough_bypasses", &location.field(), &problem);
            }
        }
    }
}
