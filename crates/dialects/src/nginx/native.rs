//! What an Ingress has in place of Loadline's own keys.

use super::class::PREFIX;
use super::key::{Place, explain};
use crate::dialect::split_port;
use crate::gateway::setting;
use crate::guards::Guard;

/// Each native key, with the row that does its job.
const COUNTERPARTS: [(&str, &str); 20] = [
    ("source-ranges", "allowlist-source-range"),
    ("request-source-ranges", "allowlist-source-range"),
    ("security-groups", "allowlist-source-range"),
    ("blocked-groups", "denylist-source-range"),
    ("trusted-proxies", "proxy-real-ip-cidr"),
    ("client-ca", "auth-tls-secret"),
    ("member-ca", "proxy-ssl-secret"),
    ("auth-secret", "auth-secret"),
    ("auth-secret-type", "auth-secret-type"),
    ("auth-realm", "auth-realm"),
    ("auth-url", "auth-url"),
    ("auth-signin", "auth-signin"),
    ("auth-response-headers", "auth-response-headers"),
    ("satisfy", "satisfy"),
    ("requests-per-second", "limit-rps"),
    ("requests-per-minute", "limit-rpm"),
    ("requests-at-once", "limit-connections"),
    ("request-burst-multiplier", "limit-burst-multiplier"),
    ("rate-limit-exempt", "limit-allowlist"),
    ("body-limit", "proxy-body-size"),
];

/// Whether a native key with this value keeps any client out.
pub(super) fn is_guard(key: &str, text: &str) -> bool {
    match setting(key).and_then(Guard::of) {
        Some(Guard::Privacy) => text.trim() != "public",
        guard => guard.is_some(),
    }
}

/// Says which key of ingress-nginx does the job of a native one.
pub(super) fn advice(key: &str) -> Option<String> {
    let name = split_port(key.strip_prefix(PREFIX)?).1;
    if name == "acme-domains" || crate::keys::resembles_acme(name) {
        return Some(format!("put {}: \"true\" on the Ingress", loadline_model::ACME_KEY));
    }
    let row = explain(COUNTERPARTS.iter().find(|(native, _)| *native == name)?.1)?;
    let place = if row.place == Place::ConfigMap { "in the class's ConfigMap" } else { "on the Ingress" };
    Some(format!("use {} {place}", row.full_name()))
}
