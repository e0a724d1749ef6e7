//! The filters, timeouts and retries of one rule.

use loadline_dialects::nginx::{PathNames, Settings};
use loadline_model::{Diagnostic, Filter, FixedCors};
use serde_json::{Value, json};

use super::hosts::Entry;
use super::{Converted, Source, difference, refusal};

/// A duration has at most five digits.
const MAX_SECONDS: u32 = 99_999;

pub fn redirect_filter(fields: Value) -> Value {
    json!({"type": "RequestRedirect", "requestRedirect": fields})
}

/// The filter that answers in place of the backend, if the Ingress has one.
pub fn redirect(settings: Settings<'_>, entry: &Entry<'_>) -> Converted<Option<Value>> {
    let names = ["temporal-redirect", "permanent-redirect", "rewrite-target"];
    let url = |name: &'static str| Some((name, settings.text(name)?));
    let is_redirect = |(name, url): &(&str, &str)| *name != "rewrite-target" || url.contains("://");
    let Some((name, url)) = names.into_iter().filter_map(url).find(is_redirect).filter(|_| !entry.is_default) else {
        return Ok(None);
    };
    let problem = "must be a URL with no query and no variable but a final $request_uri, to become a RequestRedirect";
    let mut fields = redirect_fields(url).ok_or_else(|| refusal(&settings.key(name), problem))?;
    fields["statusCode"] = match settings.redirect(&PathNames::default()) {
        Some(Filter::Respond(respond)) => respond.status.into(),
        _ => 302.into(),
    };
    Ok(Some(redirect_filter(fields)))
}

fn redirect_fields(url: &str) -> Option<Value> {
    let (plain, keeps_path) = url.strip_suffix("$request_uri").map_or((url, false), |start| (start, true));
    let (scheme, rest) = plain.split_once("://").filter(|_| !plain.contains(['$', '?', '#']))?;
    let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    let mut fields = json!({"scheme": scheme, "hostname": authority.to_ascii_lowercase()});
    if let Some((host, port)) = authority.split_once(':') {
        (fields["hostname"], fields["port"]) = (host.to_ascii_lowercase().into(), port.parse::<u16>().ok()?.into());
    }
    match (keeps_path, path) {
        (true, "") => {}
        (true, _) => return None,
        (false, _) => fields["path"] = full_path(if path.is_empty() { "/" } else { path }),
    }
    Some(fields)
}

pub fn full_path(path: &str) -> Value {
    json!({"type": "ReplaceFullPath", "replaceFullPath": path})
}

pub fn rewrite(settings: Settings<'_>, entry: &Entry<'_>) -> Converted<Option<Value>> {
    let mut fields = json!({});
    if let Some(target) = settings.text("rewrite-target").filter(|target| *target != entry.text && !entry.is_default) {
        let problem = format!(
            "does more with {} than replace a prefix or the whole path; use a path such as /app(/|$)(.*) with /$2",
            entry.field
        );
        fields["path"] = entry.path.rewrite(target).ok_or_else(|| refusal(&settings.key("rewrite-target"), problem))?;
    }
    if let Some(host) = settings.text("upstream-vhost") {
        if host.contains(['$', ':']) {
            return Err(refusal(
                &settings.key("upstream-vhost"),
                "must be a plain name with no port, for a URLRewrite",
            ));
        }
        fields["hostname"] = host.to_ascii_lowercase().into();
    }
    Ok((fields != json!({})).then(|| json!({"type": "URLRewrite", "urlRewrite": fields})))
}

pub fn hsts(settings: Settings<'_>) -> Option<Value> {
    let Filter::HttpsResponseHeaders(headers) = settings.hsts()? else { return None };
    let set: Value = headers.iter().map(|(name, value)| json!({"name": name, "value": value})).collect();
    Some(json!({"type": "ResponseHeaderModifier", "responseHeaderModifier": {"set": set}}))
}

pub fn cors(settings: Settings<'_>, warnings: &mut Vec<Diagnostic>) -> Option<Value> {
    let Filter::FixedCors(cors) = settings.cors()? else { return None };
    let FixedCors { origins, methods, headers, expose_headers, allows_credentials, max_age, .. } = &*cors;
    let is_for_any = origins.iter().any(|origin| origin == "*");
    if origins.iter().any(|origin| origin.contains("*.")) {
        warnings.push(difference(&settings.key("cors-allow-origin"), "has a wildcard, which now stands for any depth"));
    }
    if is_for_any && *allows_credentials {
        let problem = "loses Access-Control-Allow-Credentials, since it admits any origin; list the origins in \
                       cors-allow-origin to keep that";
        warnings.push(difference(&settings.key("enable-cors"), problem));
    }
    let mut fields = json!({
        "allowOrigins": list(&origins.join(",")),
        "allowMethods": list(&methods.to_ascii_uppercase()),
        "allowHeaders": list(headers),
        // Browsers ignore credentials beside nginx's `*`. A Gateway would echo the origin, and so allow them.
        "allowCredentials": *allows_credentials && !is_for_any,
        "maxAge": max_age.max(&1),
    });
    expose_headers.iter().for_each(|names| fields["exposeHeaders"] = list(names));
    Some(json!({"type": "CORS", "cors": fields}))
}

/// Gateway API allows no item twice, and none beside `*`.
fn list(text: &str) -> Value {
    let items: std::collections::BTreeSet<_> = text.split(',').map(str::trim).filter(|item| !item.is_empty()).collect();
    if items.contains("*") { json!(["*"]) } else { json!(items) }
}

/// Adds the timeouts and retries that the Ingress or the ConfigMap states.
pub fn add_tries(
    rule: &mut Value,
    settings: Settings<'_>,
    is_stated: impl Fn(&str) -> bool,
    warnings: &mut Vec<Diagnostic>,
) {
    if let Some(seconds) = settings.seconds("proxy-read-timeout").filter(|_| is_stated("proxy-read-timeout")) {
        rule["timeouts"] = json!({"backendRequest": format!("{}s", seconds.0.min(MAX_SECONDS))});
        let problem = "becomes timeouts.backendRequest, which limits a whole exchange and not only a silence";
        warnings.push(difference(&settings.key("proxy-read-timeout"), problem));
    }
    if ["proxy-next-upstream", "proxy-next-upstream-tries"].into_iter().any(is_stated) {
        let tries = settings.tries();
        rule["retry"] = json!({"attempts": tries.retries, "codes": tries.retry_statuses});
    }
}

/// A warning for each annotation that a GRPCRoute has no field for.
pub fn lacking_for_grpc(source: &Source<'_>, settings: Settings<'_>) -> Vec<Diagnostic> {
    let names = ["enable-cors", "app-root", "proxy-read-timeout", "proxy-next-upstream", "proxy-next-upstream-tries"];
    let stated = names.into_iter().filter(|name| source.keys.has(name));
    stated.map(|name| difference(&settings.key(name), "has no form in a GRPCRoute, and is left out")).collect()
}
