//! The certificates that an Ingress asks for.

use std::collections::BTreeSet;

use loadline_model::{ACME_KEY, Diagnostic, ObjectRef};

use super::references::tls_entries;
use super::{Class, Ingress};
use crate::acme::routes::{Ask, is_on, malformed, orderable};
use crate::world::View;

fn covers(name: &str, host: &str) -> bool {
    name == host
        || name.strip_prefix("*.").is_some_and(|parent| host.split_once('.').is_some_and(|(_, rest)| rest == parent))
}

impl<'a> Ingress<'a> {
    fn acme(&self) -> Option<&'a String> {
        self.spec.annotations.get(ACME_KEY)
    }

    /// The names in `spec.tls` that cover a host of this Ingress. An entry that lists none stands for all its hosts.
    fn ordered_names(&self) -> BTreeSet<String> {
        let hosts = || self.parsed.hosts.iter().chain(self.parsed.aliases());
        let entries = self.spec.tls.iter().filter(|_| is_on(self.acme()) && !self.is_canary());
        let listed = entries.flat_map(|entry| entry.hosts.iter().chain(hosts().filter(|_| entry.hosts.is_empty())));
        listed.filter_map(|name| orderable(name)).filter(|name| hosts().any(|host| covers(name, host))).collect()
    }

    fn ask(&self, view: &View<'_>, domain: String) -> Ask<'a> {
        let secrets = self.spec.tls.iter().filter_map(|entry| entry.secret.as_ref());
        let held = secrets.filter_map(|name| tls_entries(view, &ObjectRef::new(self.namespace(), name))?.certificate);
        let of_secret = held.filter(|held| held.is_for(&domain)).max_by_key(|held| held.not_after);
        Ask { asker: self.id, domain, of_secret }
    }

    pub fn asks(&self, view: &View<'_>) -> Vec<Ask<'a>> {
        self.ordered_names().into_iter().map(|domain| self.ask(view, domain)).collect()
    }

    /// The asks whose certificates would serve `host`. Its own name comes before a wildcard.
    pub(super) fn asks_for(&self, view: &View<'_>, host: &str) -> Vec<Ask<'a>> {
        let names = self.ordered_names().into_iter().rev().filter(|name| covers(name, host));
        names.map(|domain| self.ask(view, domain)).collect()
    }

    pub(super) fn order_diagnostics(&self, view: &View<'a>, class: &Class<'a>) -> Vec<Diagnostic> {
        let asks = self.asks(view);
        if asks.is_empty() && is_on(self.acme()) {
            let message = format!("{ACME_KEY} orders nothing, since spec.tls has no entry for a rule's host; add one");
            return Vec::from_iter((!self.is_canary()).then(|| Diagnostic::warning("unused_key", ACME_KEY, message)));
        }
        let diagnose =
            |ask| view.diagnose_ask(class.record(view)?, ask, "spec.tls", "the default certificate is served");
        asks.iter().filter_map(diagnose).chain(malformed(self.acme(), ACME_KEY)).collect()
    }
}
