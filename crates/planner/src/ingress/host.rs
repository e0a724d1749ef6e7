//! Merges the Ingresses of one host. The oldest wins whatever they contest.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use loadline_dialects::nginx::Refusal;
use loadline_model::{Diagnostic, ResourceId, quoted};

use super::certificates::HostCertificate;
use super::client_auth::ClientAuth;
use super::paths::{Location, literal_start};
use super::{ANY_HOST, Class, Ingress};
use crate::world::{Link, View};

pub(crate) struct Host<'a> {
    pub name: String,
    /// The host's Ingresses without its canaries, the oldest first. With none, the host doesn't exist.
    pub mains: Vec<Ingress<'a>>,
    pub locations: Vec<Location<'a>>,
    /// What takes the requests that no path takes, unless a path takes them all.
    pub fallback: Option<Location<'a>>,
    pub has_patterns: bool,
    pub certificate: HostCertificate<'a>,
    pub client_auth: Option<ClientAuth>,
    /// The location whose backend gets the host's TLS.
    pub passthrough: Option<Location<'a>>,
    /// The Ingress for which every path of the host answers 503.
    pub refused_by: Option<Ingress<'a>>,
    /// The Ingresses whose paths answer 503 on this host.
    pub refused: BTreeSet<&'a ResourceId>,
    pub diagnostics: BTreeMap<&'a ResourceId, Vec<Diagnostic>>,
}

impl<'a> Host<'a> {
    pub fn of(view: &View<'a>, class: &Class<'a>, name: &str) -> Self {
        let members = class.linked(view, &Link::Host(name.into()));
        let (canaries, mains): (Vec<_>, Vec<_>) = members.iter().copied().partition(Ingress::is_canary);
        let mut host = Self {
            name: name.into(),
            certificate: HostCertificate::of(view, class, name, &mains),
            mains,
            locations: Vec::new(),
            fallback: None,
            has_patterns: false,
            client_auth: None,
            passthrough: None,
            refused_by: members.iter().copied().find(|ingress| ingress.parsed.keys.refusal == Refusal::Hosts),
            refused: BTreeSet::new(),
            diagnostics: BTreeMap::new(),
        };
        host.find_client_auth(view, class, &members);
        host.award_paths(class);
        host.check_patterns(class);
        host.choose_fallback();
        host.attach_canaries(&canaries);
        host.choose_passthrough(class);
        host
    }

    /// The host as a message names it.
    pub fn shown(&self) -> &str {
        if self.name == ANY_HOST { "the default host" } else { &self.name }
    }

    pub(super) fn tell(&mut self, ingress: Ingress<'a>, diagnostic: Diagnostic) {
        self.diagnostics.entry(ingress.id).or_default().push(diagnostic);
    }

    pub(super) fn warn(&mut self, ingress: Ingress<'a>, code: &str, key: &str, problem: &str) {
        self.tell(ingress, Diagnostic::warning(code, key, format!("{key} {problem}")));
    }

    pub(super) fn refuse(&mut self, ingress: Ingress<'a>, code: &str, key: &str, message: &str) {
        let message = format!("{message}. The Ingress's paths on {} answer 503", self.shown());
        self.tell(ingress, Diagnostic::error(code, key, message));
        self.refused.insert(ingress.id);
    }

    fn award_paths(&mut self, class: &Class<'a>) {
        let all: Vec<_> = self.mains.iter().flat_map(|ingress| Location::all_of(*ingress, &self.name)).collect();
        let mut seen = HashSet::new();
        self.has_patterns =
            all.iter().any(|location| seen.insert(location.identity(true)) && class.asks_for_patterns(location));
        let mut winners = HashMap::new();
        for location in all {
            match winners.entry(location.identity(self.has_patterns)) {
                Entry::Vacant(entry) => {
                    entry.insert(location.ingress);
                    self.locations.push(location);
                }
                Entry::Occupied(entry) => {
                    let (path, winner) = (quoted(location.path), entry.get().as_seen_by(location.ingress));
                    let problem = format!("is not served, since {winner} had {path} on {} first", self.shown());
                    self.warn(location.ingress, "path_conflict", &location.field(), &problem);
                }
            }
        }
    }

    fn check_patterns(&mut self, class: &Class<'a>) {
        for location in if self.has_patterns { self.locations.clone() } else { Vec::new() } {
            let (ingress, field, path) = (location.ingress, location.field(), location.path);
            if ingress.pattern(path).check().is_err() {
                let message = format!(
                    "{field} has the pattern {}, which is invalid, too large, or has lookaround or backreferences; \
                     rewrite it. Until then it takes every path that starts with {}",
                    quoted(path),
                    quoted(literal_start(path)),
                );
                self.refuse(ingress, "invalid_pattern", &field, &message);
            } else if !class.asks_for_patterns(&location) && !location.is_root() {
                let message = format!(
                    "{field} is matched as a pattern, since another path on {} has use-regex or rewrite-target",
                    self.shown()
                );
                self.tell(ingress, Diagnostic::note("path_is_pattern", &field, message));
            }
        }
    }

    /// On the default host, an Ingress that has nothing but a `defaultBackend` comes first.
    fn choose_fallback(&mut self) {
        let mut offers: Vec<_> =
            self.mains.iter().copied().filter(|ingress| ingress.spec.default_backend.is_some()).collect();
        offers.sort_by_key(|ingress| !ingress.spec.rules.is_empty());
        let oldest = self.mains.first().filter(|_| self.name != ANY_HOST);
        let has_root = self.locations.iter().any(Location::is_root);
        self.fallback = offers.first().or(oldest).filter(|_| !has_root).copied().map(Location::fallback);
        let Some(winner) = self.fallback.map(|fallback| fallback.ingress) else { return };
        let is_same = |other: &Ingress<'_>| {
            other.namespace() == winner.namespace() && other.spec.default_backend == winner.spec.default_backend
        };
        for loser in offers.into_iter().filter(|offer| !is_same(offer)) {
            let problem =
                format!("is not served on {}, since {} has one there", self.shown(), winner.as_seen_by(loser));
            self.warn(loser, "path_conflict", "spec.defaultBackend", &problem);
        }
    }

    /// The oldest Ingress's `app-root`.
    pub fn app_root(&self, class: &Class<'a>) -> Option<(Ingress<'a>, &'a str)> {
        self.mains.iter().find_map(|ingress| Some((*ingress, class.settings(*ingress).text("app-root")?)))
    }

    /// The same name with or without `www.`, and the Ingress that asks for a redirect from there.
    pub fn twin(&self, class: &Class<'a>) -> Option<(Ingress<'a>, String)> {
        let asking = self.mains.iter().find(|ingress| class.settings(**ingress).flag("from-to-www-redirect"))?;
        let twin = self.name.strip_prefix("www.").map_or_else(|| format!("www.{}", self.name), String::from);
        (self.name != ANY_HOST && !self.name.starts_with('*')).then_some((*asking, twin))
    }
}

impl<'a> Class<'a> {
    pub fn asks_for_patterns(&self, location: &Location<'a>) -> bool {
        self.settings(location.ingress).flag("use-regex") || self.rewrites(location)
    }

    /// As in ingress-nginx, an Ingress that has no rules rewrites nothing.
    pub fn rewrites(&self, location: &Location<'a>) -> bool {
        let target = self.settings(location.ingress).text("rewrite-target");
        target.is_some_and(|target| target != location.path) && !location.ingress.spec.rules.is_empty()
    }
}
