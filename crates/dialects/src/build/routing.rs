use std::collections::BTreeMap;

use loadline_model::{
    CertificateSource, Child, ConditionsByRule, Diagnostic, Intent, Listener, Match, Matcher, PathMatch, Protocol,
    Rule, Stated,
};

use crate::grammar::WrittenRule;
use crate::setting::Setting;
use crate::settings::Settings;

pub(super) fn split(settings: &mut Settings<'_>) -> Option<Stated<Vec<Child>>> {
    settings.stated::<Vec<Child>>(Setting::Split, None).filter(|split| !split.value.is_empty())
}

/// Gives each listener its rules: those that are written, or where the dialect keeps them, those of `previous`. Returns
/// each port's conditions that a [`Rule`] can't hold.
pub(super) fn add_rules(
    listeners: &mut [Listener],
    previous: Option<&Intent>,
    settings: &mut Settings<'_>,
) -> BTreeMap<u16, ConditionsByRule> {
    let written = settings.stated::<Vec<WrittenRule>>(Setting::Rules, None);
    let is_cleared = written.as_ref().is_some_and(|written| written.value.is_empty());
    let conditions = written.map(|written| add_written(listeners, written, settings)).unwrap_or_default();
    if let Some((keeps, previous)) =
        settings.stated::<bool>(Setting::KeepsRules, None).zip(previous).filter(|_| !is_cleared)
    {
        retain(listeners, previous, &keeps.key, settings);
    }
    listeners.iter().for_each(|listener| warn_of_idle_rules(listener, conditions.get(&listener.port), settings));
    conditions
}

fn add_written(
    listeners: &mut [Listener],
    Stated { key, value: rules }: Stated<Vec<WrittenRule>>,
    settings: &mut Settings<'_>,
) -> BTreeMap<u16, ConditionsByRule> {
    let mut conditions = BTreeMap::<u16, ConditionsByRule>::new();
    let mut refuse = |message| settings.report(Diagnostic::error("invalid_annotation_value", &key, message));
    if !is_native(&key) && rules.iter().any(|rule| rule.conditions.is_some()) {
        refuse(format!(
            "{key} has a rule with segments or the field host, which only loadline.io/rules takes; use that"
        ));
    }
    for mut rule in rules {
        let is_its_port = |listener: &&mut Listener| (listener.port, listener.protocol) == (rule.port, Protocol::Tcp);
        let Some(listener) = listeners.iter_mut().find(is_its_port) else {
            refuse(format!("{key} has a rule for port {}, but spec.ports has no such TCP port", rule.port));
            continue;
        };
        if let Some(further) = rule.conditions.take() {
            conditions.entry(rule.port).or_default().insert(listener.rules.len(), further);
        }
        listener.rules.push(into_rule(&key, rule));
    }
    conditions
}

/// Only a native key's rules have conditions, and only another key's are retained, so no retained rule loses any.
fn is_native(key: &str) -> bool {
    key.starts_with("loadline.io/")
}

fn into_rule(key: &str, written: WrittenRule) -> Rule {
    let source = written.acme_domain.map(CertificateSource::Acme).or(written.certificate_id.map(CertificateSource::Id));
    Rule {
        key: key.into(),
        matcher: written.matcher,
        certificate: source.map(|value| Stated { key: key.into(), value }),
        split: written.split,
    }
}

fn retain(listeners: &mut [Listener], previous: &Intent, key: &str, settings: &mut Settings<'_>) {
    let mut retained = Vec::new();
    for listener in listeners.iter_mut().filter(|listener| listener.rules.is_empty()) {
        let former = previous
            .listeners
            .iter()
            .filter(|former| (former.port, former.protocol) == (listener.port, listener.protocol));
        listener.rules.extend(former.flat_map(|former| &former.rules).filter(|rule| !is_native(&rule.key)).cloned());
        retained.extend(listener.rules.iter().map(|rule| format!("{} on port {}", rule.matcher, listener.port)));
    }
    if !retained.is_empty() {
        let list = loadline_model::shortened(&retained.join(", "), 500);
        let message = format!(
            "{key} no longer has these rules, and they stay in force: {list}; set it to [] to delete every rule"
        );
        settings.report(Diagnostic::warning("retained_rules", key, message));
    }
}

fn warn_of_idle_rules(listener: &Listener, conditions: Option<&ConditionsByRule>, settings: &mut Settings<'_>) {
    let whole_match = |(index, rule): (usize, &Rule)| match conditions.and_then(|all| all.get(&index)) {
        Some(conditions) => conditions.with(&rule.matcher),
        None => Match::from(&rule.matcher),
    };
    let matches: Vec<Match> = listener.rules.iter().enumerate().map(whole_match).collect();
    for (index, rule) in listener.rules.iter().enumerate() {
        let (key, port) = (&rule.key, listener.port);
        let message = match &rule.matcher {
            Matcher::Sni(_) if !listener.can_apply(rule) => {
                format!("{key} has sni rules for port {port}, which are inactive: that port is plain HTTP")
            }
            _ if !listener.can_apply(rule) => {
                format!("{key} has host or path rules for port {port}, which are inactive: that port is not http")
            }
            _ if rule.certificate.is_some() && !listener.terminates_tls() => {
                format!(
                    "{key} has certificates for port {port}, which are unused: that port routes by SNI without decrypting"
                )
            }
            Matcher::Path(prefix) if prefix.contains('*') => {
                format!("{key} has the path {prefix}, but a path is a plain prefix and * is no wildcard")
            }
            _ if matches[..index].iter().any(|earlier| hides(earlier, &matches[index])) => {
                let matcher = &matches[index];
                format!("{key} has {matcher} on port {port} after a rule that takes all its requests; put it first")
            }
            _ => continue,
        };
        settings.report(Diagnostic::warning("inactive_rule", key, message));
    }
}

/// Whether `earlier` takes every request that `later` would.
fn hides(earlier: &Match, later: &Match) -> bool {
    use PathMatch::{PlainPrefix, SegmentPrefix};
    let is_under = |path: &str, prefix: &str| {
        path.strip_prefix(prefix.trim_end_matches('/')).is_some_and(|rest| rest.starts_with('/'))
    };
    let has_paths = match (&earlier.path, &later.path) {
        (None, _) => true,
        (Some(PlainPrefix(wide)), Some(PlainPrefix(narrow))) => narrow.starts_with(wide),
        (Some(PlainPrefix(wide)), Some(SegmentPrefix(narrow))) => {
            wide == "/" || narrow.trim_end_matches('/').starts_with(wide)
        }
        (Some(SegmentPrefix(wide)), Some(PlainPrefix(narrow))) => is_under(narrow, wide),
        (Some(SegmentPrefix(wide)), Some(SegmentPrefix(narrow))) => is_under(&format!("{narrow}/"), wide),
        _ => false,
    };
    has_paths && earlier.sni == later.sni && (earlier.host.is_none() || earlier.host == later.host)
}
