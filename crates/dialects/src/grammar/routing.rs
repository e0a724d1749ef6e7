//! The JSON of rules and splits.

use loadline_model::{Child, Matcher, RuleConditions, quoted, shortened};
use serde::Deserialize;

use super::{domain, is_path, name};

const MAX_RULES: usize = 2000;
const MAX_CHILDREN: usize = 64;
const MAX_WEIGHT: u32 = 1000;
const HOST_NAME: &str = "a host name, which may start with *.";
const PLAIN_SEGMENTS: &str = "a path with no semicolon, backslash or %2F, and no segment that is empty, . or ..";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct WrittenRule {
    pub port: u16,
    pub matcher: Matcher,
    pub conditions: Option<RuleConditions>,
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
    host: Option<String>,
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

/// Why rules or a split are invalid. Each message follows the key's name.
#[derive(Debug, thiserror::Error)]
pub(super) enum RoutingError {
    #[error("is not the JSON array that it must be: {}", shortened(&.0.to_string(), 200))]
    Json(#[from] serde_json::Error),
    #[error("has {0} rules, but may have {MAX_RULES}")]
    TooManyRules(usize),
    #[error("is wrong in rule {0}: {1}")]
    Rule(usize, RuleError),
    #[error("is wrong: {0}")]
    Split(#[from] SplitError),
}

#[derive(Debug, thiserror::Error)]
pub(super) enum RuleError {
    #[error("{field} is {}, but must be {rule}", quoted(.value))]
    BadField { field: &'static str, value: String, rule: &'static str },
    #[error("it has both ssl_domain and certificate_id; keep one")]
    TwoCertificates,
    #[error("only a rule that matches sni may have ssl_domain or certificate_id")]
    CertificateWithoutSni,
    #[error("only a rule that matches path or segments may have the field host")]
    HostWithoutPath,
    #[error(transparent)]
    Split(#[from] SplitError),
}

#[derive(Debug, thiserror::Error)]
pub(super) enum SplitError {
    #[error("it lists {0} services, but may list {MAX_CHILDREN}")]
    TooMany(usize),
    #[error("{} is not the name of a Service or a namespace", quoted(.0))]
    BadName(String),
    #[error("the weight of {0} is {1}, but must be 0 to {MAX_WEIGHT}")]
    BadWeight(String, u32),
    #[error("it lists {0} twice")]
    Repeated(String),
}

pub(super) fn rules(text: &str) -> Result<Vec<WrittenRule>, RoutingError> {
    let written: Vec<RuleJson> = serde_json::from_str(text)?;
    if written.len() > MAX_RULES {
        return Err(RoutingError::TooManyRules(written.len()));
    }
    (1..).zip(written).map(|(number, json)| rule(json).map_err(|error| RoutingError::Rule(number, error))).collect()
}

pub(super) fn split(text: &str) -> Result<Vec<Child>, RoutingError> {
    Ok(children(serde_json::from_str(text)?)?)
}

fn rule(json: RuleJson) -> Result<WrittenRule, RuleError> {
    let bad = |field, value: &str, rule| RuleError::BadField { field, value: value.into(), rule };
    let name_in = |field, text: &str| host_name(text).ok_or_else(|| bad(field, text, HOST_NAME));
    let kind = json.r#match.to_ascii_lowercase();
    let matcher = match kind.as_str() {
        "sni" => Matcher::Sni(name_in("value", &json.value)?),
        "host" => Matcher::Host(name_in("value", &json.value)?),
        "path" | "segments" if !is_path(&json.value) || json.value.contains('?') => {
            return Err(bad("value", &json.value, "the start of a URL path, from its /"));
        }
        "segments" if !is_plain_segments(&json.value) => return Err(bad("value", &json.value, PLAIN_SEGMENTS)),
        "path" | "segments" => Matcher::Path(json.value.clone()),
        _ => return Err(bad("match", &json.r#match, "sni, host or path, or segments in loadline.io/rules")),
    };
    let host = json.host.as_deref().map(|host| name_in("host", host)).transpose()?;
    if host.is_some() && !matches!(matcher, Matcher::Path(_)) {
        return Err(RuleError::HostWithoutPath);
    }
    let field = |field, text: Option<String>, parse: fn(&str) -> Option<String>, rule| {
        text.filter(|text| !text.is_empty()).map(|text| parse(&text).ok_or_else(|| bad(field, &text, rule))).transpose()
    };
    let acme_domain = field("ssl_domain", json.ssl_domain, domain, "a domain name")?;
    let certificate_id = field("certificate_id", json.certificate_id, name, "a certificate's ID")?;
    match (&acme_domain, &certificate_id, &matcher) {
        (Some(_), Some(_), _) => Err(RuleError::TwoCertificates),
        (Some(_), _, Matcher::Host(_) | Matcher::Path(_)) | (_, Some(_), Matcher::Host(_) | Matcher::Path(_)) => {
            Err(RuleError::CertificateWithoutSni)
        }
        _ => Ok(WrittenRule {
            port: json.port,
            matcher,
            conditions: RuleConditions::new(host, kind == "segments"),
            acme_domain,
            certificate_id,
            split: children(json.backends.unwrap_or_default())?,
        }),
    }
}

fn host_name(text: &str) -> Option<String> {
    let (star, rest) = text.strip_prefix("*.").map_or(("", text), |rest| ("*.", rest));
    domain(rest).map(|rest| format!("{star}{rest}"))
}

/// Whether a path has nothing that its normal form would drop, which would silently widen its rule.
fn is_plain_segments(path: &str) -> bool {
    let path = format!("{}/", path.strip_suffix('/').unwrap_or(path)).to_ascii_lowercase().replace("%2e", ".");
    !["//", "/./", "/../", ";", "\\", "%2f", "%3b", "%5c"].iter().any(|part| path.contains(part))
}

fn children(written: Vec<ChildJson>) -> Result<Vec<Child>, SplitError> {
    if written.len() > MAX_CHILDREN {
        return Err(SplitError::TooMany(written.len()));
    }
    let is_label = |text: &str| domain(text).is_some_and(|lower| lower == text && !text.contains('.'));
    let mut children: Vec<Child> = Vec::new();
    for ChildJson { service, namespace, weight } in written {
        let namespace = namespace.filter(|namespace| !namespace.is_empty());
        if let Some(bad) = namespace.iter().chain([&service]).find(|text| !is_label(text)) {
            return Err(SplitError::BadName(bad.clone()));
        }
        if weight > MAX_WEIGHT {
            return Err(SplitError::BadWeight(service, weight));
        }
        if children.iter().any(|other| (&other.service, &other.namespace) == (&service, &namespace)) {
            return Err(SplitError::Repeated(service));
        }
        children.push(Child { service, namespace, weight });
    }
    Ok(children)
}
