//! Finds the Secrets that an intent names, and reports the state of its ACME orders.

use loadline_model::{
    CaKind, CertificateSource, Diagnostic, Intent, Listener, ObjectRef, Owner, Record, Severity, Stated, TlsSecret,
    TlsWish, quoted,
};

use super::Review;
use crate::acme::{names_of, tcp_listener};
use crate::inventory::client_authorities;
use crate::world::View;

/// Only TLS Secrets are watched, so a Secret of another type looks like a missing one.
const ONLY_TLS: &str = "an Opaque one is not read; its type must be kubernetes.io/tls";

impl<'a> Review<'a> {
    /// Replaces each name and ID with the Secret that it stands for.
    pub fn find_secrets(&mut self, intent: &mut Intent) {
        let mut failed = Vec::new();
        for listener in &mut intent.listeners {
            let before = self.diagnostics.len();
            let former = self
                .stored
                .and_then(|stored| tcp_listener(&stored.intent, listener.port))
                .filter(|former| former.terminates_tls());
            self.find_secrets_of(listener, former);
            let errors = self.diagnostics[before..]
                .iter_mut()
                .filter(|diagnostic| diagnostic.is_error() && listener.tls.fails_alone);
            let outcome = if former.is_some() { "keeps its last certificates" } else { "stays closed" };
            let mut has_failed = false;
            for error in errors {
                (error.severity, has_failed) = (Severity::Warning, true);
                error.message += &format!("; port {} {outcome}", listener.port);
            }
            match former.filter(|_| has_failed) {
                // The former TLS settings stay only if they don't drop a client certificate check that is now asked
                // for.
                Some(former) if former.tls.client_ca.is_some() || listener.tls.client_ca.is_none() => {
                    (listener.certificates, listener.tls) = (former.certificates.clone(), former.tls.clone());
                }
                Some(former) => listener.certificates.clone_from(&former.certificates),
                None if has_failed => failed.push((listener.port, listener.protocol)),
                None => {}
            }
        }
        intent.listeners.retain(|listener| !failed.contains(&(listener.port, listener.protocol)));
    }

    pub fn find_secrets_of(&mut self, listener: &mut Listener, former: Option<&Listener>) {
        let works_now = former.is_some_and(|former| former.certificates.iter().all(|source| self.is_loaded(source)));
        let wish = listener.tls.clone();
        let of_rules = listener.rules.iter_mut().filter(|_| !listener.certificates.is_empty());
        let of_rules: Vec<_> = of_rules.filter_map(|rule| rule.certificate.as_mut()).collect();
        for source in listener.certificates.iter_mut().chain(of_rules) {
            self.find_certificate(source, &wish, works_now);
        }
        let reencrypt = listener.http.as_mut().map_or(&mut listener.tls.reencrypt, |http| &mut http.reencrypt);
        if let Some(ca) = reencrypt.as_mut().and_then(|reencrypt| reencrypt.ca.as_mut()) {
            self.find_ca(ca, &TlsWish::default());
        }
        if let Some(ca) = &mut listener.tls.client_ca {
            self.find_ca(ca, &TlsWish { store: None, ..wish });
        }
    }

    fn is_loaded(&self, source: &Stated<CertificateSource>) -> bool {
        source
            .value
            .secret()
            .is_none_or(|name| self.view.secret(name).is_some_and(|(_, secret)| secret.certificate.is_some()))
    }

    fn look_up(&mut self, id: &str, wish: &TlsWish) -> Option<(&'a ObjectRef, &'a TlsSecret)> {
        self.view.secret_by_id(self.name, id, wish)
    }

    fn find_certificate(
        &mut self,
        Stated { key, value: source }: &mut Stated<CertificateSource>,
        wish: &TlsWish,
        works_now: bool,
    ) {
        let (id, must_be_usable) = match source {
            CertificateSource::Id(id) => (id.clone(), true),
            CertificateSource::Name(name) => (name.clone(), false),
            _ => return,
        };
        let found = self.look_up(&id, wish);
        let certificate = found.and_then(|(_, secret)| secret.certificate.as_ref());
        let is_expired = certificate.is_some_and(|certificate| self.view.has_expired(certificate));
        let problem = match found {
            None if self.view.options().assume_ids => None,
            // The message is the same whether the Secret is missing or belongs to another namespace.
            None => Some(format!(
                "namespace {} has no usable TLS Secret with that name or ID ({ONLY_TLS})",
                self.name.namespace
            )),
            Some((_, TlsSecret { fault: Some(fault), .. })) => Some(fault.clone()),
            Some(_) if is_expired => Some("it has expired".into()),
            Some(_) => None,
        };
        let names = format!("{key} names {}", quoted(&id));
        if let Some(problem) = problem {
            self.diagnostics.push(match certificate {
                // A new Service may need its address before its certificate can be issued. A typo must not close
                // a port that works.
                None if !must_be_usable && !works_now => Diagnostic::warning(
                    "certificate_missing",
                    key,
                    format!("{names}, but {problem}; handshakes fail meanwhile"),
                ),
                Some(_) if !must_be_usable || !is_expired => Diagnostic::warning(
                    "certificate_unusable",
                    key,
                    format!("{names}, but {problem}; its last certificate is served"),
                ),
                _ => Diagnostic::error("invalid_annotation_value", key, format!("{names}, but {problem}")),
            });
        }
        if found.is_some_and(|(_, secret)| secret.deleting) {
            let message = format!("{names}, whose deletion waits until no Service uses it");
            self.diagnostics.push(Diagnostic::warning("certificate_in_use", key, message));
        }
        *source = CertificateSource::Secret(
            found.map_or_else(|| ObjectRef::new(&self.name.namespace, id), |(name, _)| name.clone()),
        );
    }

    fn find_ca(&mut self, Stated { key, value: source }: &mut Stated<CertificateSource>, wish: &TlsWish) {
        let CertificateSource::Id(id) = source.clone() else { return };
        match self.look_up(&id, wish).filter(|(_, secret)| client_authorities(secret, wish.client_ca_kind).is_some()) {
            Some((name, _)) => *source = CertificateSource::Secret(name.clone()),
            None if self.view.options().assume_ids => {}
            None => {
                let kind =
                    wish.client_ca_kind.map_or("", |kind| if kind == CaKind::Root { "root " } else { "subordinate " });
                let message = format!(
                    "{key} names {}, but namespace {} has no TLS Secret with that name or ID that holds a {kind}CA ({ONLY_TLS})",
                    quoted(&id),
                    self.name.namespace
                );
                self.diagnostics.push(Diagnostic::error("invalid_annotation_value", key, message));
            }
        }
    }

    pub fn report_orders(&mut self, record: &Record) {
        for Stated { key, value } in record.intent.certificates() {
            let CertificateSource::Acme(domain) = value else { continue };
            let kind = names_of(&record.intent).find(|(name, _)| *name == domain).and_then(|(_, kind)| kind);
            let wanted = self.view.want(record, (&self.name.namespace, String::new()), domain, kind);
            self.diagnostics.extend(self.view.diagnose_order(record, &wanted, key, "its handshakes fail"));
        }
    }
}

impl<'a> View<'a> {
    /// The Secret that `service` gets for a name or ID.
    pub(crate) fn secret_by_id(
        &self,
        service: &'a ObjectRef,
        id: &str,
        wish: &TlsWish,
    ) -> Option<(&'a ObjectRef, &'a TlsSecret)> {
        let other = |suffix: &String| id.strip_suffix(suffix).map_or_else(|| format!("{id}{suffix}"), String::from);
        let in_store = |(_, secret): &(_, &TlsSecret)| {
            secret.store.as_ref().zip(wish.store.as_ref()).is_none_or(|(store, wanted)| store == wanted)
        };
        std::iter::once(id.into())
            .chain(wish.id_suffixes.iter().map(other))
            .find_map(|id| self.answering(service, &id).into_iter().find(in_store))
    }

    /// The Secrets that match `id`, in order: the namespace's by name, the namespace's by ID, then the operator's
    /// shared Secrets by ID.
    fn answering(&self, service: &'a ObjectRef, id: &str) -> Vec<(&'a ObjectRef, &'a TlsSecret)> {
        let operators = &self.options().namespace;
        let namespace = if matches!(Owner::of(service), Owner::Shared(_)) { operators } else { &service.namespace };
        let with_id = |namespace: &'a String| {
            self.secrets_in(namespace).filter(|(_, secret)| secret.ids.iter().any(|known| known == id))
        };
        let shared = with_id(operators).filter(|(_, secret)| secret.is_granted_to(namespace));
        self.secret(&ObjectRef::new(namespace, id)).into_iter().chain(with_id(namespace)).chain(shared).collect()
    }
}
