//! A rule's backends: the Ingress's own, its canary's share, and the TLS that they speak.

use loadline_dialects::nginx::Settings;
use loadline_model::ingress::{IngressBackend, PortRef};
use loadline_model::{Diagnostic, Match, ObjectRef, ValueMatch};
use loadline_objects::Kind;
use serde_json::{Value, json};

use super::hosts::Entry;
use super::{Class, Converted, Names, Source, difference, refusal};

pub fn reference(class: &Class<'_>, entry: &Entry<'_>) -> Converted<Value> {
    let IngressBackend::Service(name, port) = entry.backend else {
        return Err(refusal(&entry.field, "has a backend that is no Service; name a Service"));
    };
    let service = ObjectRef::new(entry.source.namespace(), name);
    if class.known.is_external_name(&service) {
        return Err(refusal(&entry.field, format!("has the ExternalName {service}, which a Gateway doesn't follow")));
    }
    let number = match port {
        PortRef::Number(number) => Some(*number),
        PortRef::Name(name) => {
            let mut ports = class.known.service(&service).into_iter().flat_map(|service| &service.ports);
            ports.find(|port| port.name == *name).map(|port| port.port)
        }
        _ => None,
    };
    let problem = format!("needs its port's number for a route; give that, or add the Service {service} to the files");
    Ok(json!({"name": name, "port": number.ok_or_else(|| refusal(&entry.field, problem))?}))
}

/// The header conditions and the backends of each rule for a path, in the order in which they decide.
pub fn shares(class: &Class<'_>, main: &Entry<'_>, canary: Option<&Entry<'_>>) -> Converted<Vec<(Vec<Value>, Value)>> {
    let first = reference(class, main)?;
    let Some(canary) = canary else { return Ok(vec![(Vec::new(), json!([first]))]) };
    let references = [first, reference(class, canary).map_err(|error| of_canary(main, canary, &error))?];
    let share = |(conditions, weights): (Match, [u32; 2])| {
        let weighted = references.iter().zip(weights).filter(|(_, weight)| *weight > 0).map(|(reference, weight)| {
            let mut reference = reference.clone();
            reference["weight"] = weight.into();
            reference
        });
        (header_conditions(&conditions), weighted.collect())
    };
    Ok(class.settings(canary.source).canary_shares().into_iter().map(share).collect())
}

fn of_canary(main: &Entry<'_>, canary: &Entry<'_>, error: &Diagnostic) -> Box<Diagnostic> {
    refusal(&main.field, format!("has the canary {}, whose {} can't be converted", canary.source.id(), error.key))
}

fn header_conditions(conditions: &Match) -> Vec<Value> {
    let pattern = |name: &str, value: String| json!({"type": "RegularExpression", "name": name, "value": value});
    let headers = conditions.headers.iter().filter_map(|(name, value)| match value {
        ValueMatch::Exact(text) => Some(json!({"name": name, "value": text})),
        ValueMatch::Pattern(text) => Some(pattern(name, text.clone().into())),
        _ => None,
    });
    let cookies = conditions.cookies.iter().filter_map(|(name, value)| match value {
        ValueMatch::Exact(text) => Some(pattern("cookie", format!("(?:.*; *)?{}={text}(?:;.*)?", escaped(name)))),
        _ => None,
    });
    headers.chain(cookies).collect()
}

fn escaped(text: &str) -> String {
    let escape = |character: char| "$*+.^|".contains(character).then_some('\\');
    text.chars().flat_map(|character| escape(character).into_iter().chain([character])).collect()
}

/// The `validation` of a BackendTLSPolicy, if the pods speak TLS.
pub fn validation(class: &Class<'_>, source: &Source<'_>, warnings: &mut Vec<Diagnostic>) -> Converted<Option<Value>> {
    let settings: Settings<'_> = class.settings(source);
    if !matches!(settings.text("backend-protocol"), Some("HTTPS" | "GRPCS")) {
        return Ok(None);
    }
    let (Some("on"), Some(secret), Some(name)) =
        (settings.text("proxy-ssl-verify"), settings.text("proxy-ssl-secret"), settings.text("proxy-ssl-name"))
    else {
        let problem = "asks for TLS, which a Gateway speaks only to pods that it verifies; set proxy-ssl-verify to on, \
                       with proxy-ssl-secret and proxy-ssl-name";
        return Err(refusal(&settings.key("backend-protocol"), problem));
    };
    let key = settings.key("proxy-ssl-secret");
    let secret = source.local(&key, secret)?;
    if class.known.is_opaque_secret(&secret) {
        return Err(refusal(
            &key,
            "names an Opaque Secret; for a BackendTLSPolicy, give it the type kubernetes.io/tls",
        ));
    }
    warnings.push(difference(&key, "gives the BackendTLSPolicy its CA, but the pods get no client certificate"));
    Ok(Some(json!({"hostname": name, "caCertificateRefs": [{"group": "", "kind": "Secret", "name": secret.name}]})))
}

/// The policy for the entry's Service, unless that has one already. It holds for every route to the Service.
pub fn tls_policy(entry: &Entry<'_>, validation: Option<&Value>, names: &mut Names) -> Converted<Option<Value>> {
    let IngressBackend::Service(name, _) = entry.backend else { return Ok(None) };
    let (service, wanted) = (ObjectRef::new(entry.source.namespace(), name), json!(validation));
    match names.backend_tls.get(&service) {
        Some(earlier) if *earlier == wanted => return Ok(None),
        Some(_) => {
            let problem = format!("reaches {service} with other TLS settings than another Ingress; make them the same");
            return Err(refusal(&entry.field, problem));
        }
        None => names.backend_tls.insert(service, wanted),
    };
    let spec = json!({"targetRefs": [{"group": "", "kind": "Service", "name": name}], "validation": validation});
    Ok(validation.map(|_| names.object(Kind::BackendTlsPolicy, entry.source.namespace(), name, spec)))
}
