//! Gives a host's paths their canaries.

use std::collections::HashMap;

use loadline_dialects::nginx::Refusal;
use loadline_model::ingress::NGINX_PREFIX;

use super::Ingress;
use super::host::Host;
use super::paths::Location;

impl<'a> Host<'a> {
    pub(super) fn attach_canaries(&mut self, canaries: &[Ingress<'a>]) {
        let (name, are_patterns) = (self.name.clone(), self.has_patterns);
        let indexes: HashMap<_, _> =
            self.locations.iter().enumerate().map(|(index, main)| (main.identity(are_patterns), index)).collect();
        for &canary in canaries.iter().filter(|canary| canary.parsed.keys.refusal == Refusal::None) {
            let catch_all = canary.spec.rules.is_empty().then(|| Location::fallback(canary));
            for location in Location::all_of(canary, &name).chain(catch_all) {
                let main = match indexes.get(&location.identity(are_patterns)) {
                    Some(index) => self.locations.get_mut(*index),
                    None => self.fallback.as_mut().filter(|fallback| location.is_root() && fallback.backend.is_some()),
                };
                let problem = match main {
                    Some(main) if main.canary.is_none() => {
                        main.canary = location.backend.map(|backend| (canary, backend));
                        let main = main.ingress;
                        self.report_lost_guards(canary, main);
                        continue;
                    }
                    Some(_) => "an older canary has this path",
                    None => "no other Ingress has this host, path and pathType",
                };
                self.warn(canary, "canary_unused", &location.field(), &format!("gets no traffic, since {problem}"));
            }
        }
    }

    fn report_lost_guards(&mut self, canary: Ingress<'a>, main: Ingress<'a>) {
        for name in canary.parsed.keys.guards_beyond(&main.parsed.keys).filter(|name| !name.starts_with("auth-tls")) {
            let key = format!("{NGINX_PREFIX}{name}");
            self.warn(canary, "unused_key", &key, "differs from the main Ingress's, which is in force; set it there");
        }
    }
}
