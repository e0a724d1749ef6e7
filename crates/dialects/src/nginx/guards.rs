//! The settings that say who a client is, and whether it may pass.

use std::sync::Arc;

use loadline_model::{
    Allow, BasicAuthSettings, CertificateCheck, ClientCertificateRule, ExternalAuthSettings, Filter, GuardSettings,
    Identity, RateLimitSettings, TrustedProxies, parse_network,
};

use super::Settings;

impl Settings<'_> {
    /// The filters that come first on every route.
    pub fn identity(&self) -> Vec<Filter> {
        let (believes_scheme, has_proxy_header) = (self.flag("use-forwarded-headers"), self.flag("use-proxy-protocol"));
        let mut trusted = TrustedProxies::new(self.proxies());
        trusted.believes_scheme = believes_scheme;
        // After a PROXY header, no header of the request names the client.
        let header = self.text("forwarded-for-header").filter(|_| !has_proxy_header);
        trusted.header = header.unwrap_or_default().to_ascii_lowercase();
        let is_trusting = believes_scheme || (self.flag("enable-real-ip") && !has_proxy_header);

        let mut identity = Identity::default();
        identity.appends_forwarded_for = believes_scheme && self.flag("compute-full-forwarded-for");
        identity.keeps_underscores = self.flag("enable-underscores-in-headers");
        let trusted = is_trusting.then(|| Filter::TrustedProxies(Arc::new(trusted)));
        trusted.into_iter().chain([Filter::Identity(identity)]).collect()
    }

    pub fn proxy_header_from(&self) -> Option<Allow> {
        self.flag("use-proxy-protocol").then(|| self.proxies())
    }

    fn proxies(&self) -> Allow {
        match self.list("proxy-real-ip-cidr") {
            [] => Allow::Anyone,
            networks => Allow::only(networks.iter().filter_map(|network| parse_network(network))),
        }
    }

    /// `None` if clients are not asked for a certificate.
    pub fn client_certificate(&self) -> Option<ClientCertificateRule> {
        let mut rule = ClientCertificateRule::default();
        rule.check = match self.text("auth-tls-secret").and(self.text("auth-tls-verify-client"))? {
            "off" => return None,
            "optional" => CertificateCheck::Optional,
            "optional_no_ca" => CertificateCheck::Reported,
            _ => CertificateCheck::Required,
        };
        rule.depth = self.number("auth-tls-verify-depth").unwrap_or(1);
        rule.passes_certificate = self.flag("auth-tls-pass-certificate-to-upstream");
        Some(rule)
    }

    /// The guards, without the headers of `auth-proxy-set-headers`, which are in another object.
    pub fn guards(&self) -> GuardSettings {
        let mut guards = GuardSettings::default();
        guards.allow = self.newer_list("allowlist-source-range", "whitelist-source-range");
        guards.deny = [self.list("denylist-source-range"), self.list("block-cidrs")].concat();
        // In nginx only an allowed address satisfies `any`. One that is merely not denied still has to log in.
        guards.satisfy_any =
            self.text("satisfy") == Some("any") && (!guards.allow.is_empty() || guards.deny.is_empty());
        guards.basic_auth = self.basic_auth();
        guards.external_auth = self.external_auth();
        guards.rate_limit = self.rate_limit();
        guards.body_limit = self.number("proxy-body-size").filter(|bytes| *bytes > 0);
        guards
    }

    /// What the names of the external authentication's keys in force start with: `auth` or `global-auth`.
    pub fn auth_family(&self) -> &'static str {
        if self.text("auth-url").is_none() && self.flag("enable-global-auth") { "global-auth" } else { "auth" }
    }

    fn newer_list(&self, newer: &str, older: &str) -> Vec<String> {
        Some(self.list(newer)).filter(|list| !list.is_empty()).unwrap_or(self.list(older)).to_vec()
    }

    fn basic_auth(&self) -> Option<BasicAuthSettings> {
        let mut basic = BasicAuthSettings::default();
        basic.secret = self.text("auth-secret")?.into();
        basic.key_for_each_user = self.text("auth-secret-type") == Some("auth-map");
        basic.realm = self.text("auth-realm").unwrap_or_default().into();
        Some(basic)
    }

    fn external_auth(&self) -> Option<ExternalAuthSettings> {
        let name = |rest: &str| format!("{}-{rest}", self.auth_family());
        let text = |rest: &str| self.text(&name(rest)).map(String::from);
        let mut external = ExternalAuthSettings::default();
        external.url = text("url")?;
        external.method = text("method");
        external.request_headers.extend(text("request-redirect").map(|url| ("x-auth-request-redirect".into(), url)));
        (external.signin_url, external.signin_parameter) = (text("signin"), text("signin-redirect-param"));
        external.response_headers = self.list(&name("response-headers")).to_vec();
        external.always_set_cookie = self.flag(&name("always-set-cookie"));
        Some(external)
    }

    fn rate_limit(&self) -> Option<RateLimitSettings> {
        let count = |name| self.number::<u32>(name).filter(|count| *count > 0);
        let mut limit = RateLimitSettings::default();
        (limit.per_second, limit.per_minute) = (count("limit-rps"), count("limit-rpm"));
        limit.at_once = count("limit-connections");
        limit.per_second.or(limit.per_minute).or(limit.at_once)?;
        limit.burst_multiplier = count("limit-burst-multiplier");
        limit.exempt = self.newer_list("limit-allowlist", "limit-whitelist");
        limit.status = self.number("limit-req-status-code");
        Some(limit)
    }
}
