//! What an IngressClass and its ConfigMap set for all their Ingresses.

use std::collections::BTreeMap;

use loadline_dialects::nginx::{ClassKeys, Key, Keys, Settings, class_service};
use loadline_model::ingress::{CONTROLLER, DEFAULT_CLASS};
use loadline_model::{ConfigEntries, Diagnostic, ObjectRef, Service, Severity};

use super::source::unconverted;
use super::{Converted, Known, Source, difference, refusal};

const FIELD: &str = "spec.ingressClassName";
/// The starts of the class's annotations that mean nothing on a Gateway.
const OF_NO_USE: [&str; 2] = ["ingressclass.kubernetes.io/", "meta.helm.sh/"];
const FORWARDED_FOR: &str =
    "a Gateway appends to a client's X-Forwarded-For instead of replacing it, so pods must not believe its first entry";

pub struct Class<'a> {
    pub name: &'a str,
    pub known: &'a Known<'a>,
    /// The namespace for a Gateway that serves several.
    pub operator_namespace: &'a str,
    pub keys: ClassKeys,
    pub config: Keys,
    /// The native keys of the class's balancer.
    pub annotations: BTreeMap<String, String>,
    /// What the Gateway won't have of the class.
    losses: Vec<String>,
}

/// The Ingress's class, if Loadline serves that. Another controller's annotations may hold guards that are unknown.
pub fn name_of<'a>(source: &Source<'a>, known: &Known<'a>, taken_over: &[String]) -> Converted<&'a str> {
    let default = || known.classes().find(|(_, spec)| spec.is_default).map(|(object, _)| object.id.name.as_str());
    let note = |fact: &str| {
        Box::new(Diagnostic::note("foreign_class", FIELD, format!("{FIELD} {fact}. The Ingress is left as it is")))
    };
    let name = source.spec.class.as_deref().or_else(default);
    let name = name.ok_or_else(|| note("is missing, and these files have no default class; name one"))?;
    let declared = known.classes().find(|(object, _)| object.id.name == name);
    let is_ours = declared.map_or(name == DEFAULT_CLASS, |(_, spec)| spec.controller == CONTROLLER);
    match is_ours || taken_over.iter().any(|taken| taken == name) {
        true => Ok(name),
        false => Err(note(&format!("names another controller's class; to convert it, give --ingress-class {name}"))),
    }
}

impl<'a> Class<'a> {
    pub fn read(
        name: &'a str,
        known: &'a Known<'a>,
        operator_namespace: &'a str,
        taken_over: &[String],
    ) -> Converted<Self> {
        let declared = known.classes().find(|(object, _)| object.id.name == name);
        let service = declared.and_then(|(object, _)| object.service()).map(|(_, service)| service.clone());
        let service: Service = service.unwrap_or_default();
        let (mut keys, (Service { mut annotations, .. }, faults)) =
            (ClassKeys::read(&service.annotations), class_service(&service));
        let is_of_use = |key: &str| OF_NO_USE.iter().all(|start| !key.starts_with(start));
        annotations.retain(|key, _| service.annotations.contains_key(key) && is_of_use(key));
        let is_taken_over = taken_over.iter().any(|taken| taken == name);
        if keys.config_map.is_none() && is_taken_over {
            keys.config_map = Some(ClassKeys::usual_config_map()).filter(|usual| known.config_map(usual).is_some());
        }
        let entries = entries(keys.config_map.as_ref(), known)?;
        let config = Keys::of_config_map(&entries);
        if let Some(error) = faults.iter().chain(&config.diagnostics).find(|found| found.is_error()) {
            return Err(refusal(FIELD, format!("names a class that is at fault: {}", error.message)));
        }
        let mut losses = losses(&config, &entries)?;
        losses.push(FORWARDED_FOR.into());
        losses.extend(keys.default_backend.iter().map(|_| format!("{} is left out", ClassKeys::DEFAULT_BACKEND)));
        if keys.config_map.is_none() && is_taken_over {
            losses.push(format!(
                "ingress-nginx's ConfigMap, which may hold guards, is not read; name it by {} on the IngressClass",
                ClassKeys::CONFIG_MAP
            ));
        }
        Ok(Self { name, known, operator_namespace, keys, config, annotations, losses })
    }

    pub fn settings<'s>(&'s self, source: &'s Source<'_>) -> Settings<'s> {
        Settings::new(&source.keys, &self.config)
    }

    /// What is said once for the class, at its first Ingress.
    pub fn diagnostics(&self, gateway: &ObjectRef, first: &Source<'_>) -> Vec<Diagnostic> {
        let message = format!(
            "the Gateway {gateway} takes the place of the class {}, at an address of its own. Its pods get no \
             X-Real-IP or X-Request-ID, and it has a Gateway's timeouts and retries where an Ingress states none",
            self.name
        );
        let lost = |loss| difference(FIELD, format!("names a class that is not converted in full: {loss}"));
        let all = self.losses.iter().map(lost).chain([Diagnostic::note("converted", FIELD, message)]);
        all.map(|diagnostic| first.locate(diagnostic)).collect()
    }
}

fn entries(name: Option<&ObjectRef>, known: &Known<'_>) -> Converted<ConfigEntries> {
    let Some(name) = name else { return Ok(ConfigEntries::new()) };
    let problem = format!("names a class whose ConfigMap {name} may hold guards; add that to the files");
    known.config_map(name).cloned().ok_or_else(|| refusal(FIELD, problem))
}

fn losses(config: &Keys, entries: &ConfigEntries) -> Converted<Vec<String>> {
    let warnings = config.diagnostics.iter().filter(|found| found.severity == Severity::Warning);
    let mut losses: Vec<_> = warnings.map(|found| found.message.clone()).collect();
    for Key { name, is_guard, .. } in unconverted(config, |row| entries.get(row.name)?.as_deref()) {
        // The PROXY header names the client that every range and limit is about.
        if *is_guard || *name == "use-proxy-protocol" {
            return Err(refusal(FIELD, format!("names a class whose ConfigMap sets {name}, which can't be converted")));
        }
        losses.push(format!("its ConfigMap's {name} is left out"));
    }
    Ok(losses)
}
