//! The RoutePolicy for an Ingress's ranges, authentication, limits and headers.

use loadline_dialects::nginx::{Settings, is_settable_header};
use loadline_model::{ExternalAuthSettings, GuardSettings, ObjectRef, Template};
use serde_json::{Value, json};

use super::{Class, Converted, Source, refusal};

/// Pods behind ingress-nginx trust this header, which a Gateway would pass on from the client.
const REAL_IP: &str = "x-real-ip";

/// The guards of the rule with this path.
pub fn guards(class: &Class<'_>, source: &Source<'_>, path: &str) -> GuardSettings {
    let settings = class.settings(source);
    let mut guards = settings.guards();
    if settings.lists_path("no-auth-locations", path) {
        (guards.basic_auth, guards.external_auth, guards.satisfy_any) = (None, None, false);
    }
    guards
}

/// The policy's spec, without its targets.
pub fn spec(class: &Class<'_>, source: &Source<'_>, mut guards: GuardSettings) -> Converted<Value> {
    let settings = class.settings(source);
    if settings.flag("use-forwarded-headers") || settings.flag("enable-real-ip") {
        guards.trusted_proxies = match settings.list("proxy-real-ip-cidr") {
            [] => vec!["0.0.0.0/0".into(), "::/0".into()],
            networks => networks.into(),
        };
    }
    if let Some(basic) = &mut guards.basic_auth {
        basic.secret = source.local(&settings.key("auth-secret"), &basic.secret)?.name;
    }
    if let Some(external) = &mut guards.external_auth {
        complete_external(class, source, external)?;
    }
    let mut spec = without_defaults(json!(guards));
    spec["requestHeaders"] = request_headers(class, source, settings)?;
    let set = [("add-headers", false), ("custom-headers", true)];
    let set = set.map(|(name, is_local)| plain_headers(class, source, name, is_local));
    spec["responseHeaders"] =
        edits(set.into_iter().collect::<Converted<Vec<_>>>()?.concat(), settings.list("hide-headers"));
    Ok(without_defaults(spec))
}

fn complete_external(class: &Class<'_>, source: &Source<'_>, external: &mut ExternalAuthSettings) -> Converted<()> {
    let settings = class.settings(source);
    if settings.auth_family() == "auth" {
        external.request_headers.extend(headers(class, source, "auth-proxy-set-headers", true)?);
    }
    let texts = [&external.url].into_iter().chain(&external.signin_url).chain(external.request_headers.values());
    match texts.into_iter().find_map(|text| Template::parse(text, &[]).err()) {
        Some(unknown) => {
            let key = settings.key(&format!("{}-url", settings.auth_family()));
            Err(refusal(&key, format!("or a key beside it has a variable that a RoutePolicy lacks: {unknown}")))
        }
        None => Ok(()),
    }
}

fn request_headers(class: &Class<'_>, source: &Source<'_>, settings: Settings<'_>) -> Converted<Value> {
    let mut set = plain_headers(class, source, "proxy-set-headers", false)?;
    if let Some(prefix) = settings.text("rewrite-target").and(settings.text("x-forwarded-prefix")) {
        set.push(plain(&settings.key("x-forwarded-prefix"), ("x-forwarded-prefix".into(), prefix.into()))?);
    }
    Ok(edits(set, &[REAL_IP.into()]))
}

/// Of two values for one header, the later wins. A value also wins over a removal, and an empty one is a removal.
fn edits(set: Vec<(String, String)>, remove: &[String]) -> Value {
    let removed = remove.iter().map(|name| (name.to_ascii_lowercase(), String::new()));
    let all: std::collections::BTreeMap<_, _> = removed.chain(set).collect();
    let (remove, set): (Vec<_>, Vec<_>) = all.iter().partition(|(_, value)| value.is_empty());
    json!({
        "set": set.iter().map(|(name, value)| json!({"name": name, "value": value})).collect::<Value>(),
        "remove": remove.iter().map(|(name, _)| name.as_str()).collect::<Value>(),
    })
}

/// The entries of the ConfigMap that the key `name` names. `is_local` says that the key is an annotation.
fn headers(class: &Class<'_>, source: &Source<'_>, name: &str, is_local: bool) -> Converted<Vec<(String, String)>> {
    let settings = class.settings(source);
    let (key, Some(reference)) = (settings.key(name), settings.text(name)) else { return Ok(Vec::new()) };
    let key = if is_local { key } else { name.into() };
    let config_map = match (reference.split_once('/'), &class.keys.config_map) {
        (Some((namespace, name)), _) if !is_local => ObjectRef::new(namespace, name),
        (None, Some(config)) if !is_local => ObjectRef::new(&config.namespace, reference),
        _ => source.local(&key, reference)?,
    };
    let missing = || refusal(&key, format!("names the ConfigMap {config_map}; add that to the files"));
    let header = |(header, value): (&String, &Option<String>)| match value.as_deref().map(str::trim) {
        Some(value) if is_settable_header(header, value) => Ok((header.to_ascii_lowercase(), value.into())),
        _ => Err(refusal(&key, format!("has the header {header}, which can't be set like this; remove it"))),
    };
    class.known.config_map(&config_map).ok_or_else(missing)?.iter().map(header).collect()
}

fn plain_headers(
    class: &Class<'_>,
    source: &Source<'_>,
    name: &str,
    is_local: bool,
) -> Converted<Vec<(String, String)>> {
    let key = if is_local { class.settings(source).key(name) } else { name.into() };
    headers(class, source, name, is_local)?.into_iter().map(|header| plain(&key, header)).collect()
}

fn plain(key: &str, (name, value): (String, String)) -> Converted<(String, String)> {
    match value.contains('$') {
        true => Err(refusal(key, format!("has a variable in {name}, but a RoutePolicy's headers are plain text"))),
        false => Ok((name, value)),
    }
}

/// Leaves out the fields that are null, false or empty.
fn without_defaults(value: Value) -> Value {
    let Value::Object(fields) = value else { return value };
    let defaults = [Value::Null, json!(false), json!(""), json!([]), json!({})];
    let fields = fields.into_iter().map(|(name, value)| (name, without_defaults(value)));
    Value::Object(fields.filter(|(_, value)| !defaults.contains(value)).collect())
}
