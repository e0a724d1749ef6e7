//! Converts a Service's keys to native ones. Every result is read again, and counts only if it asks for the same
//! balancer.

use loadline_model::{Diagnostic, Intent, ObjectRef, Scope, Service};
use serde_json::Value;

use crate::dialect::Dialect;
use crate::options::Options;
use crate::tables::DIALECTS;
use crate::tables::native::NATIVE;
use crate::tables::private_words::PRIVATE_WORDS;
use crate::trace::{InForce, Trace};

const CLASS_FIELD: &str = "spec.loadBalancerClass";
/// The limit on keys to prune, since trying each one costs a full reading. Further redundant keys stay.
const MAX_KEYS_TO_PRUNE: usize = 300;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Conversion {
    pub removed: Vec<String>,
    /// The native keys to add. A key's source, if it has one, is among `removed`.
    pub added: Vec<InForce>,
    /// The class that replaces the Service's present class.
    pub class: Option<&'static str>,
    /// What was dropped, and what will differ.
    pub diagnostics: Vec<Diagnostic>,
}

impl Conversion {
    pub fn apply(&self, service: &Service) -> Service {
        let mut service = service.clone();
        service.annotations.retain(|key, _| !self.removed.contains(key));
        service.annotations.extend(self.added.iter().map(|added| (added.key.clone(), added.text.clone())));
        service.class = self.class.map(String::from).or(service.class);
        service
    }
}

/// Converts a Service to native keys. On failure, the diagnostics say why the Service must stay as it is.
pub fn convert(name: &ObjectRef, written: &Service, options: &Options) -> Result<Conversion, Vec<Diagnostic>> {
    let dialect = Dialect::of(written, options);
    let (service, renamed) = (dialect.modernise)(written);
    let mut trace = Trace::default();
    let reading = crate::read_tracing(name, &service, None, options, Some(&mut trace));
    let Some(wanted) = reading.intent.as_ref().map(essence) else { return Err(reading.diagnostics) };

    let is_foreign = |key: &&String| {
        let of_a_dialect =
            DIALECTS.iter().any(|other| !other.is_native() && options.strip_prefix(other, key).is_some());
        let is_whole = key.contains('/') && PRIVATE_WORDS.row(key).or(dialect.row(key)).is_some();
        of_a_dialect || is_whole || !service.annotations.contains_key(*key)
    };
    let mut conversion = Conversion {
        removed: written.annotations.keys().filter(is_foreign).cloned().collect(),
        class: written.class.as_ref().filter(|_| !dialect.is_native()).and(NATIVE.classes.first().copied()),
        ..Conversion::default()
    };
    let native = Options { default_dialect: None, ..options.clone() };
    let distance = |conversion: &Conversion| {
        let intent = crate::read(name, &conversion.apply(written), None, &native).intent;
        intent.map_or(usize::MAX, |intent| differences(&wanted, &essence(&intent)))
    };
    for may_merge in [true, false] {
        let keys = trace.keys(&service, may_merge).into_iter().map(|(_, key)| key);
        let keys = keys.filter(|key| key.source.as_ref().is_none_or(|source| NATIVE.strip_prefix(source).is_none()));
        let as_written = |source: String| {
            let source = renamed.iter().find(|(new, _)| *new == source).map_or(source, |(_, old)| old.clone());
            conversion.removed.contains(&source).then_some(source)
        };
        conversion.added = keys.map(|key| InForce { source: key.source.clone().and_then(as_written), ..key }).collect();
        if prune(&mut conversion, distance) == 0 {
            conversion.diagnostics = reading.diagnostics;
            conversion.diagnostics.extend(consequences(&conversion, reading.intent.as_ref()));
            return Ok(conversion);
        }
    }
    let skipped = reading.diagnostics.into_iter().filter(|diagnostic| diagnostic.code == "skipped_port");
    let message =
        "no native keys ask for just the same balancer, so the Service is left as it is; mend its warnings first";
    Err([Diagnostic::error("not_convertible", "metadata.name", message)].into_iter().chain(skipped).collect())
}

/// Drops each key that brings the result no closer to the original, and returns the remaining distance. A key that the
/// user wrote stays if it does no harm.
fn prune(conversion: &mut Conversion, distance: impl Fn(&Conversion) -> usize) -> usize {
    let mut best = distance(conversion);
    for index in (0..conversion.added.len().min(MAX_KEYS_TO_PRUNE)).rev() {
        let key = conversion.added.remove(index);
        match distance(conversion) {
            without if without < best || (without == best && key.source.is_none() && best != usize::MAX) => {
                best = without
            }
            _ => conversion.added.insert(index, key),
        }
    }
    best
}

fn consequences(conversion: &Conversion, intent: Option<&Intent>) -> Vec<Diagnostic> {
    let class = conversion.class.map(|class| {
        let message = format!("{CLASS_FIELD} becomes {class}; a Service that exists must be made anew to change it");
        Diagnostic::note("class_changed", CLASS_FIELD, message)
    });
    let access = intent.map(|intent| &intent.access).filter(|access| access.skips_unknown_groups);
    let groups = access.and_then(|access| access.security_groups.as_ref()).map(|groups| {
        let message = format!("{} skips a SecurityGroup that is missing; the native key rejects the edit", groups.key);
        Diagnostic::note("stricter_groups", &groups.key, message)
    });
    class.into_iter().chain(groups).collect()
}

/// The parts of an intent that shape its plan. Which key gave each value is left out.
fn essence(intent: &Intent) -> Value {
    let filters: Vec<_> = intent.all_listeners().map(|listener| intent.filters(listener.port)).collect();
    let guards: Vec<_> = intent.all_listeners().map(|listener| intent.guards(listener.port)).collect();
    let conditions: Vec<_> = intent.listeners.iter().map(|listener| intent.rule_conditions(listener.port)).collect();
    let mut intent = intent.clone();
    (intent.dialect, intent.remembered, intent.access.skips_unknown_groups) = Default::default();
    intent.member_rules.obeys_node_groups.take_if(|obeys| !obeys.value);
    let placement = &mut intent.placement;
    // A scope that no key states yields to whatever else decides the address.
    let is_decided = placement.pool.is_some() || placement.addresses.iter().any(|wish| wish.fixed.is_some());
    if !placement.scope_stated && (is_decided || intent.sharing.is_some()) {
        placement.scope = Scope::Public;
    }
    placement.scope_stated |= placement.scope == Scope::Private;
    for listener in &mut intent.listeners {
        listener.proxied_because.iter_mut().for_each(String::clear);
        listener.keeps_client.take_if(|wish| wish.value && wish.key == CLASS_FIELD);
    }
    let mut value = serde_json::json!(intent);
    forget_keys(&mut value);
    value["filters"] = serde_json::json!(filters);
    value["guards"] = serde_json::json!(guards);
    value["ruleConditions"] = serde_json::json!(conditions);
    // A shared balancer's listeners and groups have their own settings.
    for (listener, json) in intent.listeners.iter().zip(value["listeners"].as_array_mut().into_iter().flatten()) {
        if listener.is_closed {
            json["idleTimeout"].take();
        }
        if listener.group.is_some() {
            json["policy"] = serde_json::json!((&listener.policy.proxy_protocol, &listener.policy.cookie));
        }
    }
    value
}

fn forget_keys(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            if fields.contains_key("value") || fields.contains_key("matcher") {
                fields.remove("key");
            }
            fields.values_mut().for_each(forget_keys);
        }
        Value::Array(items) => items.iter_mut().for_each(forget_keys),
        _ => {}
    }
}

fn differences(left: &Value, right: &Value) -> usize {
    match (left, right) {
        (Value::Object(fields), Value::Object(other)) => {
            let further = other.keys().filter(|key| !fields.contains_key(*key)).count();
            fields.iter().map(|(key, value)| differences(value, &right[key])).sum::<usize>() + further
        }
        (Value::Array(items), Value::Array(other)) if items.len() == other.len() => {
            items.iter().zip(other).map(|(item, other)| differences(item, other)).sum()
        }
        _ => (left != right).into(),
    }
}
