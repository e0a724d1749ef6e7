//! Finds the diagnostics of one Ingress that depend on other objects.

use loadline_dialects::nginx::ClassKeys;
use loadline_model::Diagnostic;

use super::backends::Destination;
use super::checked::{Checked, Refused};
use super::host::Host;
use super::paths::Location;
use super::{Class, Ingress};
use crate::gateway::listeners::Mode;
use crate::world::{Link, View};

pub(super) struct Review<'r, 'a> {
    pub view: &'r View<'a>,
    pub class: &'r Class<'a>,
    pub ingress: Ingress<'a>,
    pub diagnostics: &'r mut Vec<Diagnostic>,
}

impl<'a> Review<'_, 'a> {
    fn warn(&mut self, code: &str, name: &str, problem: &str) {
        let key = self.class.settings(self.ingress).key(name);
        self.diagnostics.push(Diagnostic::warning(code, &key, format!("{key} {problem}")));
    }

    /// Returns whether a `default-backend` stands in for a backend that is missing.
    pub fn check_references(&mut self) -> bool {
        let (view, class, ingress) = (self.view, self.class, self.ingress);
        let found = if ingress.is_canary() {
            Checked::canary(view, class, ingress).map(|()| None)
        } else {
            Checked::of(view, class, ingress).map(Some)
        };
        let found = found.map_err(|Refused(why)| self.diagnostics.extend(why.map(|error| *error)));
        let Ok(Some(checked)) = found else { return false };
        self.diagnostics.extend(checked.warnings);
        if let Some(problem) = checked.default_backend.as_ref().and_then(Destination::problem) {
            self.warn("invalid_reference", "default-backend", &format!("{problem}, so it is not used"));
        }
        let is_usable = |backend: Option<Destination<'_>>| backend.is_some_and(|backend| backend.problem().is_none());
        let has_stand_in = is_usable(checked.default_backend);
        if !class.settings(ingress).error_statuses().is_empty()
            && !has_stand_in
            && !is_usable(class.default_backend(view))
        {
            let problem = format!(
                "has no effect, so errors pass as they are; add default-backend, or {} on the IngressClass",
                ClassKeys::DEFAULT_BACKEND
            );
            self.warn("unused_key", "custom-http-errors", &problem);
        }
        has_stand_in
    }

    pub fn check_backends(&mut self, has_stand_in: bool) {
        let ingress = self.ingress;
        let paths = ingress.parsed.hosts.iter().flat_map(|host| Location::all_of(ingress, host));
        for location in paths.chain([Location::fallback(ingress)]) {
            let Some(backend) = location.backend else { continue };
            let field =
                if location.place.is_some() { format!("{}.backend", location.field()) } else { location.field() };
            let mut destination = Destination::of(self.view, ingress.namespace(), backend);
            if let Destination::Service(target) = &destination
                && target.has_native_keys()
            {
                let (settings, found) = target.settings(self.view, Mode::Http);
                let on_service = |found: Diagnostic| {
                    Diagnostic::new(
                        found.severity,
                        &found.code,
                        &field,
                        format!("on the Service {}, {}", target.name, found.message),
                    )
                };
                self.diagnostics.extend(found.into_iter().map(on_service));
                if settings.is_none() {
                    destination = Destination::Missing(
                        target.name.clone(),
                        Some("names a Service whose keys can't be read".into()),
                    );
                }
            }
            let Some(problem) = destination.problem() else { continue };
            self.diagnostics.push(match (ingress.is_canary(), has_stand_in) {
                (true, _) => Diagnostic::warning(
                    "backend_not_found",
                    &field,
                    format!("{field} {problem}, so the canary gets no traffic"),
                ),
                (_, true) => Diagnostic::warning(
                    "backend_not_found",
                    &field,
                    format!("{field} {problem}, so default-backend answers"),
                ),
                _ => Diagnostic::error(
                    "backend_not_found",
                    &field,
                    format!("{field} {problem}, so its requests get 503"),
                ),
            });
        }
    }

    pub fn check_aliases(&mut self) {
        let ingress = self.ingress;
        for alias in ingress
            .parsed
            .aliases()
            .iter()
            .filter(|alias| !ingress.is_canary() && !ingress.parsed.hosts.contains(*alias))
        {
            let rivals = self.class.linked(self.view, &Link::Alias(alias.clone()));
            let winner = rivals.into_iter().find(|rival| !rival.is_canary()).unwrap_or(ingress);
            if !self.class.mains(self.view, alias).is_empty()
                || winner.parsed.hosts.first() != ingress.parsed.hosts.first()
            {
                self.warn("host_conflict", "server-alias", &format!("has {alias}, which another Ingress serves"));
            }
        }
    }

    /// Finds what has no effect for lack of a rule.
    pub fn check_rules(&mut self) {
        let Ingress { spec, parsed, .. } = self.ingress;
        let listed = spec.tls.iter().flat_map(|entry| &entry.hosts).filter(|host| !host.starts_with('*'));
        for host in listed.map(|host| host.to_ascii_lowercase()) {
            if !parsed.hosts.contains(&host) && !parsed.aliases().contains(&host) {
                let message =
                    format!("spec.tls has no effect on {host}, since this Ingress has no rule for it; add one");
                self.diagnostics.push(Diagnostic::warning("unused_key", "spec.tls", message));
            }
        }
        for name in ["rewrite-target", "permanent-redirect", "temporal-redirect"] {
            if spec.rules.is_empty() && parsed.keys.has(name) {
                self.warn("unused_key", name, "has no effect on an Ingress without rules");
            }
        }
    }

    pub fn check_host(&mut self, host: &Host<'a>) {
        let (view, class, ingress) = (self.view, self.class, self.ingress);
        self.diagnostics.extend(host.diagnostics.get(ingress.id).into_iter().flatten().cloned());
        if let Some(cause) = host.refused_by.filter(|cause| cause.id != ingress.id) {
            let message = format!(
                "every path on {} answers 503, since {} has a guard for the whole host that can't be served",
                host.shown(),
                cause.as_seen_by(ingress)
            );
            self.diagnostics.push(Diagnostic::error("host_refused", "spec.rules", message));
        }
        if ingress.is_canary() {
            return;
        }
        if host.passthrough.is_none() {
            self.diagnostics.extend(host.certificate.diagnose(view, class, &host.name, ingress));
        }
        let settings = class.settings(ingress);
        if settings.text("app-root").is_some_and(|path| host.app_root(class).is_some_and(|(_, served)| served != path))
        {
            self.warn(
                "conflicting_keys",
                "app-root",
                &format!("has no effect on {}, where an older Ingress sets it", host.shown()),
            );
        }
        if settings.flag("from-to-www-redirect")
            && host.twin(class).is_none_or(|(_, twin)| !class.mains(view, &twin).is_empty())
        {
            let problem = format!("has no effect on {}; it needs an exact name whose twin has no rules", host.shown());
            self.warn("unused_key", "from-to-www-redirect", &problem);
        }
    }
}
