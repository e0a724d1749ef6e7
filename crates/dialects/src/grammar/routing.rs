//! The JSON of rules and splits.

use loadline_model::{Child, Matcher, quoted, shortened};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::{domain, is_path, name};

const MOST_RULES: usize = 2000;
const MOST_CHILDREN: usize = 64;
const HEAVIEST: u32 = 1000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct WrittenRule {
    pub port: u16,
    pub matcher: Matcher,
    pub acme_domain: Option<String>,
    pub certificate_id: Option<String>,
    pub split: Vec<Child>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a rule")]
struct RuleJson {
    port: u16,
    r#match: String,
    value: String,
    ssl_domain: Option<String>,
    certificate_id: Option<String>,
    backends: Option<Vec<ChildJson>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a service with its weight")]
struct ChildJson {
    service: String,
    namespace: Option<String>,
    weight: u32,
}

/// An error follows the key's name.
pub(super) fn rules(text: &str) -> Result<Vec<WrittenRule>, String> {
    let written: Vec<RuleJson> = array(text)?;
    if written.len() > MOST_RULES {
        return Err(format!("has {} rules, but may have {MOST_RULES}", written.len()));
    }
    (1..)
        .zip(written)
        .map(|(number, json)| rule(json).map_err(|why| format!("is wrong in rule {number}: {why}")))
        .collect()
}

pub(super) fn split(text: &str) -> Result<Vec<Child>, String> {
    children(array(text)?).map_err(|why| format!("is wrong: {why}"))
}

fn array<T: DeserializeOwned>(text: &str) -> Result<Vec<T>, String> {
    serde_json::from_str(text)
        .map_err(|error| format!("is not the JSON array that it must be: {}", shortened(&error.to_string(), 200)))
}

fn rule(json: RuleJson) -> Result<WrittenRule, String> {
    let bad = |field: &str, value: &str, rule: &str| format!("{field} is {}, but must be {rule}", quoted(value));
    let host_name = || {
        let (star, rest) = json.value.strip_prefix("*.").map_or(("", json.value.as_str()), |rest| ("*.", rest));
        domain(rest)
            .map(|rest| format!("{star}{rest}"))
            .ok_or_else(|| bad("value", &json.value, "a host name, which may start with *."))
    };
    let matcher = match json.r#match.to_ascii_lowercase().as_str() {
        "sni" => Matcher::Sni(host_name()?),
        "host" => Matcher::Host(host_name()?),
        "path" if is_path(&json.value) && !json.value.contains('?') => Matcher::Path(json.value.clone()),
        "path" => return Err(bad("value", &json.value, "the start of a URL path, from its /")),
        _ => return Err(bad("match", &json.r#match, "sni, host or path")),
    };
    let field = |field: &str, text: Option<String>, parse: fn(&str) -> Option<String>, rule: &str| {
        text.filter(|text| !text.is_empty()).map(|text| parse(&text).ok_or_else(|| bad(field, &text, rule))).transpose()
    };
    let acme_domain = field("ssl_domain", json.ssl_domain, domain, "a domain name")?;
    let certificate_id = field("certificate_id", json.certificate_id, name, "a certificate's ID")?;
    match (&acme_domain, &certificate_id, &matcher) {
        (Some(_), Some(_), _) => Err("it has both ssl_domain and certificate_id; keep one".into()),
        (Some(_), _, Matcher::Host(_) | Matcher::Path(_)) | (_, Some(_), Matcher::Host(_) | Matcher::Path(_)) => {
            Err("only a rule that matches sni may have ssl_domain or certificate_id".into())
        }
        _ => Ok(WrittenRule {
            port: json.port,
            matcher,
            acme_domain,
            certificate_id,
            split: children(json.backends.unwrap_or_default())?,
        }),
    }
}

fn children(written: Vec<ChildJson>) -> Result<Vec<Child>, String> {
    if written.len() > MOST_CHILDREN {
        return Err(format!("it lists {} services, but may list {MOST_CHILDREN}", written.len()));
    }
    let is_label = |text: &str| domain(text).is_some_and(|lower| lower == text && !text.contains('.'));
    let mut children: Vec<Child> = Vec::new();
    for ChildJson { service, namespace, weight } in written {
        let namespace = namespace.filter(|namespace| !namespace.is_empty());
        if let Some(bad) = namespace.iter().chain([&service]).find(|text| !is_label(text)) {
            return Err(format!("{} is not the name of a Service or a namespace", quoted(bad)));
        }
        if weight > HEAVIEST {
            return Err(format!("the weight of {service} is {weight}, but must be 0 to {HEAVIEST}"));
        }
        if children.iter().any(|other| (&other.service, &other.namespace) == (&service, &namespace)) {
            return Err(format!("it lists {service} twice"));
        }
        children.push(Child { service, namespace, weight });
    }
    Ok(children)
}
