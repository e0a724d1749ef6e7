//! The filters and other parts of a route that follow from the settings alone.

use std::sync::Arc;

use loadline_model::{
    AffinityCookie, Filter, FixedCors, Match, ReplaceLocation, RequireHttps, Respond, RetryOn, Scheduler, Template,
    Tries, ValueMatch,
};

use super::Settings;

/// The variables that have one value for all requests of a path.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct PathNames<'n> {
    pub namespace: &'n str,
    pub ingress: &'n str,
    pub service: &'n str,
    pub port: &'n str,
    pub path: &'n str,
}

impl<'n> PathNames<'n> {
    pub fn constants(&self) -> [(&'static str, &'n str); 5] {
        [
            ("namespace", self.namespace),
            ("ingress_name", self.ingress),
            ("service_name", self.service),
            ("service_port", self.port),
            ("location_path", self.path),
        ]
    }
}

impl Settings<'_> {
    pub fn template(&self, name: &str, names: &PathNames<'_>) -> Option<Template> {
        Template::parse(self.text(name)?, &names.constants()).ok()
    }

    /// The status of the redirects to HTTPS and to a host's `www.` twin.
    pub fn redirect_status(&self) -> u16 {
        self.text("http-redirect-code").and_then(|status| status.parse().ok()).unwrap_or(308)
    }

    pub fn redirect(&self, names: &PathNames<'_>) -> Option<Filter> {
        let redirect = |(url, status)| {
            let mut respond = Respond::default();
            (respond.location, respond.status) = (Some(self.template(url, names)?), self.number(status)?);
            Some(Filter::Respond(Arc::new(respond)))
        };
        [("temporal-redirect", "temporal-redirect-code"), ("permanent-redirect", "permanent-redirect-code")]
            .into_iter()
            .find_map(redirect)
    }

    pub fn require_https(&self, path: &str, host_has_tls: bool) -> Option<Filter> {
        let is_wanted = self.flag("force-ssl-redirect") || (host_has_tls && self.flag("ssl-redirect"));
        let mut rule = RequireHttps::default();
        (rule.status, rule.keeps_trailing_slash) = (self.redirect_status(), self.flag("preserve-trailing-slash"));
        (is_wanted && !self.lists_path("no-tls-redirect-locations", path)).then_some(Filter::RequireHttps(rule))
    }

    pub fn hsts(&self) -> Option<Filter> {
        let mut value = format!("max-age={}", self.number::<u32>("hsts-max-age").filter(|_| self.flag("hsts"))?);
        let options = [("hsts-include-subdomains", "; includeSubDomains"), ("hsts-preload", "; preload")];
        value.extend(options.into_iter().filter(|(name, _)| self.flag(name)).map(|(_, text)| text));
        Some(Filter::HttpsResponseHeaders(Arc::new([("strict-transport-security".into(), Some(value))].into())))
    }

    pub fn cors(&self) -> Option<Filter> {
        let mut cors = self.flag("enable-cors").then(FixedCors::default)?;
        cors.origins = self.list("cors-allow-origin").to_vec();
        cors.methods = self.text("cors-allow-methods")?.into();
        cors.headers = self.text("cors-allow-headers")?.into();
        cors.expose_headers = self.text("cors-expose-headers").map(String::from);
        cors.allows_credentials = self.flag("cors-allow-credentials");
        cors.max_age = self.number("cors-max-age")?;
        Some(Filter::FixedCors(Arc::new(cors)))
    }

    pub fn replace_location(&self, names: &PathNames<'_>) -> Option<Filter> {
        let template = |name| self.template(name, names).filter(|template| template.as_text() != Some("off"));
        let mut replace = ReplaceLocation::default();
        (replace.from, replace.to) = (template("proxy-redirect-from")?, template("proxy-redirect-to")?);
        Some(Filter::ReplaceLocation(Arc::new(replace)))
    }

    /// The statuses that the default backend answers for.
    pub fn error_statuses(&self) -> Vec<u16> {
        let statuses = self.list("custom-http-errors").iter().filter(|_| !self.flag("disable-proxy-intercept-errors"));
        statuses.filter_map(|status| status.parse().ok()).collect()
    }

    /// The filter that chooses a member: the affinity cookie, or else the hash. `path` is the cookie's default.
    pub fn affinity(&self, path: &str, names: &PathNames<'_>) -> Option<Filter> {
        if self.text("affinity").is_none() {
            return self.template("upstream-hash-by", names).map(Arc::new).map(Filter::HashBy);
        }
        let mut cookie = AffinityCookie::default();
        cookie.name = self.text("session-cookie-name")?.into();
        cookie.path = self.text("session-cookie-path").unwrap_or(path).into();
        cookie.domain = self.text("session-cookie-domain").map(String::from);
        cookie.max_age = self.number("session-cookie-max-age");
        cookie.expires_in = self.number("session-cookie-expires");
        cookie.same_site = self.text("session-cookie-samesite").map(String::from);
        cookie.is_always_secure = self.flag("session-cookie-secure");
        Some(Filter::AffinityCookie(Arc::new(cookie)))
    }

    /// `None` leaves the choice to the backend's Service.
    pub fn scheduler(&self) -> Option<Scheduler> {
        Some(if self.text("load-balance")? == "ewma" { Scheduler::LeastConnections } else { Scheduler::RoundRobin })
    }

    pub fn tries(&self) -> Tries {
        let listed = self.list("proxy-next-upstream");
        let failures = if listed.iter().any(|word| word == "off") { &[] } else { listed };
        let has = |word: &str| failures.iter().any(|failure| failure == word);
        let (mut tries, mut on) = (Tries::default(), RetryOn::default());
        (on.errors, on.timeouts, on.invalid_responses) = (has("error"), has("timeout"), has("invalid_header"));
        on.non_idempotent = has("non_idempotent") || self.flag("retry-non-idempotent");
        tries.retry_on = Some(on);
        tries.retry_statuses = failures.iter().filter_map(|word| word.strip_prefix("http_")?.parse().ok()).collect();
        let retries = self.number::<u32>("proxy-next-upstream-tries").and_then(|all| all.checked_sub(1));
        tries.retries = if failures.is_empty() { 0 } else { retries.unwrap_or(u32::MAX).min(Tries::MAX_RETRIES) };
        tries
    }

    pub fn is_logged(&self) -> bool {
        self.flag("enable-access-log") && !self.flag("disable-access-log") && !self.flag("disable-http-access-log")
    }

    /// A canary's conditions in the order in which they decide, each with the weights of the main backend and the
    /// canary. The last has no condition.
    pub fn canary_shares(&self) -> Vec<(Match, [u32; 2])> {
        let exact = |text: &str| ValueMatch::Exact(text.into());
        let by_words = || vec![(exact("always"), [0, 1]), (exact("never"), [1, 0])];
        let mut shares = Vec::new();
        if let Some(header) = self.text("canary-by-header") {
            let pattern = || self.pattern("canary-by-header-pattern").cloned().map(ValueMatch::Pattern);
            let chosen = self.text("canary-by-header-value").map(exact).or_else(pattern);
            for (value, weights) in chosen.map_or_else(by_words, |value| vec![(value, [0, 1])]) {
                let mut conditions = Match::default();
                conditions.headers.push((header.to_ascii_lowercase(), value));
                shares.push((conditions, weights));
            }
        }
        if let Some(cookie) = self.text("canary-by-cookie") {
            for (value, weights) in by_words() {
                let mut conditions = Match::default();
                conditions.cookies.push((cookie.into(), value));
                shares.push((conditions, weights));
            }
        }
        let total = self.number::<u32>("canary-weight-total").unwrap_or_default().max(100);
        let weight = self.number::<u32>("canary-weight").unwrap_or_default().min(total);
        shares.push((Match::default(), [total - weight, weight]));
        shares
    }
}
