//! What the Ingresses of one class say of each host, taken together.

use std::collections::BTreeMap;

use loadline_model::ingress::{IngressBackend, PathType};
use loadline_model::{ACME_KEY, Diagnostic, GuardSettings, ObjectRef};

use super::paths::{Fit, Path, PathMatch};
use super::{Class, Converted, Source, difference, policy, refusal};

/// The empty name stands for any host.
pub struct Hosts<'a>(pub BTreeMap<&'a str, Host<'a>>);

#[derive(Default)]
pub struct Host<'a> {
    /// The paths in the order in which they win, without the canaries'.
    pub entries: Vec<Entry<'a>>,
    pub canaries: Vec<Entry<'a>>,
    pub has_tls: bool,
    pub certificate: Option<ObjectRef>,
    pub is_ordered: bool,
    pub is_passthrough: bool,
}

/// One path of one Ingress.
pub struct Entry<'a> {
    pub source: &'a Source<'a>,
    pub field: String,
    /// The path as it is written, which is empty for a default backend.
    pub text: &'a str,
    pub path: Path,
    pub backend: &'a IngressBackend,
    pub is_default: bool,
    pub guards: GuardSettings,
    /// Equal texts mean that the same clients reach a backend. `None` means that all do.
    access: Option<String>,
}

impl<'a> Hosts<'a> {
    pub fn of(class: &Class<'_>, sources: &[&'a Source<'a>]) -> Self {
        let mut of_host: BTreeMap<&str, Vec<&Source<'_>>> = BTreeMap::new();
        for &source in sources {
            source.hosts.iter().for_each(|name| of_host.entry(name).or_default().push(source));
        }
        Self(of_host.into_iter().map(|(name, sources)| (name, Host::of(class, name, &sources))).collect())
    }
}

impl<'a> Host<'a> {
    fn of(class: &Class<'_>, name: &str, sources: &[&'a Source<'a>]) -> Self {
        let mains = || sources.iter().copied().filter(|source| !source.keys.is_canary);
        let is_pattern = mains().any(|source| makes_patterns(class, source, name));
        let entry = |source: &'a Source<'a>, (field, text, kind, backend): Written<'a>| {
            let (guards, is_default) = (policy::guards(class, source, text), field == "spec.defaultBackend");
            let (path, access) = (Path::of(text, kind, is_pattern), access(class, source, &guards));
            Entry { source, field, text, path, backend, is_default, guards, access }
        };
        let entries = sources.iter().flat_map(|&source| paths(source, name).map(move |path| entry(source, path)));
        let mut host = Self::default();
        (host.canaries, host.entries) = entries.partition(|entry| entry.source.keys.is_canary);
        host.entries.sort_by_key(|entry| entry.is_default);
        host.is_passthrough = mains().any(|source| class.settings(source).flag("ssl-passthrough"));
        for source in mains().filter(|_| !name.is_empty()) {
            let covers = |listed: &String| {
                listed == name
                    || name.split_once('.').is_some_and(|(_, domain)| listed.strip_prefix("*.") == Some(domain))
            };
            for tls in source.spec.tls.iter().filter(|tls| tls.hosts.is_empty() || tls.hosts.iter().any(covers)) {
                let acme = source.spec.annotations.get(ACME_KEY);
                host.has_tls = true;
                host.is_ordered |= acme.is_some_and(|text| loadline_model::turns_acme_on(text));
                let secret = tls.secret.as_ref().map(|secret| ObjectRef::new(source.namespace(), secret));
                host.certificate = host.certificate.take().or(secret);
            }
        }
        host.certificate = host.certificate.take().or_else(|| class.keys.default_certificate.clone());
        host
    }

    pub fn is_guarded(&self) -> bool {
        self.entries.iter().any(|entry| entry.access.is_some())
    }

    pub fn root(&self) -> Option<&Entry<'a>> {
        self.entries.iter().find(|entry| entry.path.matched == PathMatch::Prefix(String::new()))
    }

    /// Whether the entry gets a rule. Fails if a request could come to a path with other guards than before.
    pub fn admits(&self, entry: &Entry<'_>, warnings: &mut Vec<Diagnostic>) -> Converted<bool> {
        let has_other_guards = self.entries.iter().any(|other| other.access != entry.access);
        match entry.path.fit {
            Fit::Same => {}
            Fit::Fewer(how) | Fit::Other(how) => {
                let may_open = entry.access.is_some() || matches!(entry.path.fit, Fit::Other(_));
                if may_open && has_other_guards {
                    return Err(refusal(
                        &entry.field,
                        format!(
                            "would become a match that {how}, so a request could pass by a guard of this host; give \
                             the host only Prefix and Exact paths and no patterns, or the same guards throughout"
                        ),
                    ));
                }
                warnings.push(difference(&entry.field, format!("becomes a match that {how}")));
            }
        }
        let first = self.entries.iter().find(|other| other.path.matched == entry.path.matched);
        let Some(winner) = first.filter(|first| !std::ptr::eq(*first, entry)) else { return Ok(true) };
        let problem = format!("has the same match as a path of {}", winner.source.id());
        if !entry.is_default && winner.access != entry.access {
            return Err(refusal(&entry.field, format!("{problem}, with other guards; remove one")));
        }
        warnings.extend((!entry.is_default).then(|| difference(&entry.field, format!("{problem}, and is left out"))));
        Ok(false)
    }
}

/// A path's field, text, type and backend.
type Written<'a> = (String, &'a str, PathType, &'a IngressBackend);

fn paths<'a>(source: &Source<'a>, host: &str) -> impl Iterator<Item = Written<'a>> + use<'a> {
    let mut found = Vec::new();
    for (at, rule) in source.spec.rules.iter().enumerate() {
        for (index, path) in rule.paths.iter().enumerate().filter(|_| rule.host.as_deref().unwrap_or_default() == host)
        {
            found.push((format!("spec.rules[{at}].http.paths[{index}]"), path.path.as_str(), path.kind, &path.backend));
        }
    }
    let default = source.spec.default_backend.iter();
    found.into_iter().chain(default.map(|backend| ("spec.defaultBackend".into(), "", PathType::Prefix, backend)))
}

fn makes_patterns(class: &Class<'_>, source: &Source<'_>, host: &str) -> bool {
    let settings = class.settings(source);
    let is_rewritten = |text| settings.text("rewrite-target").is_some_and(|target| target != text);
    settings.flag("use-regex") || paths(source, host).any(|(_, text, ..)| is_rewritten(text))
}

fn access(class: &Class<'_>, source: &Source<'_>, guards: &GuardSettings) -> Option<String> {
    let settings = class.settings(source);
    let redirects = ["temporal-redirect", "permanent-redirect"].iter().any(|name| settings.text(name).is_some());
    let mut guards = guards.clone();
    guards.body_limit = None;
    // A Secret's name means another Secret in each namespace.
    let namespace = guards.basic_auth.as_ref().map(|_| source.namespace());
    (redirects || guards != GuardSettings::default()).then(|| format!("{guards:?} {namespace:?} {redirects}"))
}
