//! Finds the keys that need another key, or that another overrides.

use loadline_model::{Diagnostic, quoted};

use super::value::{Value, is_origin};
use super::{Keys, Settings};

/// Each key that the others of a family need, with the starts of their names.
const FAMILIES: [(&str, &[&str]); 7] = [
    ("enable-cors", &["cors-"]),
    ("affinity", &["session-cookie-", "affinity-"]),
    ("canary", &["canary-"]),
    ("canary-by-header", &["canary-by-header-"]),
    ("rewrite-target", &["x-forwarded-prefix"]),
    ("auth-url", &["auth-signin", "auth-method", "auth-response-", "auth-request-", "auth-proxy-", "auth-always-"]),
    ("auth-tls-secret", &["auth-tls-verify-depth", "auth-tls-pass-"]),
];
/// The starts of the names that count on a canary.
const OF_A_CANARY: [&str; 6] =
    ["canary", "affinity", "session-cookie-", "load-balance", "upstream-hash-by", "auth-tls-"];

impl Keys {
    pub(super) fn check_together(&mut self) {
        self.check_halved_guards();
        self.drop_bad_origins();
        for (head, starts) in FAMILIES {
            if !self.is_on(head) {
                let reason = format!("{} is not on", self.key(head));
                self.report_unused(|name| starts.iter().any(|start| name.starts_with(start)), &reason);
            }
        }
        for (newer, older) in
            [("allowlist-source-range", "whitelist-source-range"), ("limit-allowlist", "limit-whitelist")]
        {
            if self.has(newer) && self.values.get(newer) != self.values.get(older) {
                self.report_unused(|name| name == older, &format!("{} overrides it", self.key(newer)));
            }
        }
        self.check_redirect_pattern();
        self.excuse_equal_timeouts();
        if self.is_canary {
            self.note_inherited();
        }
    }

    pub(super) fn check_config_map(&mut self) {
        self.check_redirect_pattern();
        self.excuse_equal_timeouts();
        let versions = Settings::of_class(self).list("ssl-protocols");
        if versions.iter().any(|version| !["TLSv1.2", "TLSv1.3"].contains(&version.as_str())) {
            let message = "ssl-protocols has a version before TLS 1.2, which is not served; remove it";
            self.diagnostics.push(Diagnostic::warning("differs", "ssl-protocols", message));
        }
    }

    /// One timeout serves for both directions, which makes no difference if the two are equal.
    fn excuse_equal_timeouts(&mut self) {
        if self.values.get("proxy-send-timeout") == self.values.get("proxy-read-timeout") {
            let key = self.key("proxy-send-timeout");
            self.diagnostics.retain(|found| found.key != key || found.code != "differs");
        }
    }

    fn is_on(&self, name: &str) -> bool {
        self.values.get(name).is_some_and(|value| *value != Value::Flag(false))
    }

    /// Half of a guard would let everyone in.
    fn check_halved_guards(&mut self) {
        let no_config = Self::default();
        let settings = Settings::new(self, &no_config);
        let verifies_pods =
            settings.text("proxy-ssl-verify") == Some("on") && settings.text("backend-protocol") != Some("HTTP");
        let verifies_clients =
            self.has("auth-tls-verify-client") && settings.text("auth-tls-verify-client") == Some("on");
        for (name, applies, needed) in [
            ("auth-type", self.has("auth-type"), "auth-secret"),
            ("auth-secret", self.has("auth-secret"), "auth-type"),
            ("proxy-ssl-verify", verifies_pods, "proxy-ssl-secret"),
            ("auth-tls-verify-client", verifies_clients, "auth-tls-secret"),
        ] {
            let (key, needed_key) = (self.key(name), self.key(needed));
            let is_reported = self.diagnostics.iter().any(|found| found.is_error() && found.key == needed_key);
            if applies && !self.has(needed) && !is_reported {
                self.refuse("missing_key", &key, name, &format!("{key} needs {needed_key}; add that, or remove both"));
            }
        }
    }

    fn drop_bad_origins(&mut self) {
        let key = self.key("cors-allow-origin");
        let Some(Value::List(origins)) = self.values.get_mut("cors-allow-origin") else { return };
        for entry in origins.extract_if(.., |entry| !is_origin(entry)) {
            let message = format!(
                "{key} has {}, which matches no origin; write SCHEME://HOST or SCHEME://HOST:PORT, with no path and \
                 no variable",
                quoted(&entry)
            );
            self.diagnostics.push(Diagnostic::warning("invalid_value", &key, message));
        }
    }

    fn check_redirect_pattern(&mut self) {
        let from = Settings::of_class(self).text("proxy-redirect-from");
        if from.is_some_and(|from| from.starts_with('~') || from == "default") {
            let key = self.key("proxy-redirect-from");
            let message = format!("{key} is served only as plain text; write the start of the Location to replace");
            self.diagnostics.push(Diagnostic::warning("unserved_key", &key, message));
            self.values.remove("proxy-redirect-from");
        }
    }

    fn note_inherited(&mut self) {
        for name in self.values.keys().filter(|name| !OF_A_CANARY.iter().any(|start| name.starts_with(start))) {
            let key = self.key(name);
            let message = format!("{key} has no effect on a canary, which takes it from the main Ingress");
            self.diagnostics.push(Diagnostic::note("unused_key", &key, message));
        }
    }

    fn report_unused(&mut self, is_unused: impl Fn(&str) -> bool, reason: &str) {
        for name in self.values.keys().filter(|name| is_unused(name)) {
            let key = self.key(name);
            self.diagnostics.push(Diagnostic::warning("unused_key", &key, format!("{key} has no effect: {reason}")));
        }
    }
}
