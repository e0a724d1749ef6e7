//! Guards and nginx's filters in words. Nothing here shows a user, a password hash or a header's value.

use loadline_model::{
    AccessRule, Allow, CertificateCheck, ClientCertificateRule, ExternalAuth, Filter, ListenerPlan, Rate, RateLimit,
    Respond,
};

use crate::output::some_of;

/// `None` for a filter that is of another kind.
pub fn describe(filter: &Filter, plan: &ListenerPlan) -> Option<String> {
    Some(match filter {
        Filter::TrustedProxies(trusted) => format!("believe {} from {}", trusted.header, clients(&trusted.proxies)),
        Filter::ClientCertificate(rule) => client_certificate(rule),
        Filter::BodyLimit(bytes) => format!("body of at most {bytes} bytes"),
        Filter::RateLimit(limit) => rate_limit(limit),
        Filter::Access(rule) => access(rule),
        Filter::ErrorPages(pages) => {
            let statuses: Vec<String> = pages.statuses.iter().map(u16::to_string).collect();
            format!("error pages for {} from {}", statuses.join(", "), plan.groups.get(pages.group)?.service)
        }
        Filter::Respond(respond) => response(respond),
        Filter::RequireHttps(require) => format!("redirect to HTTPS with {}", require.status),
        Filter::PatternRewrite(rewrite) => format!("rewrite {} to {}", rewrite.pattern.as_str(), rewrite.target),
        Filter::RequestTemplates(headers) => {
            let edits: Vec<String> = headers.iter().map(|(name, _)| format!("set {name}")).collect();
            format!("request headers: {}", edits.join(", "))
        }
        Filter::FixedCors(cors) if cors.origins.is_empty() => "CORS for no origin".into(),
        Filter::FixedCors(cors) => format!("CORS for {}", some_of(&cors.origins)),
        Filter::ReplaceLocation(replace) => format!("replace {} with {} in redirects", replace.from, replace.to),
        Filter::AffinityCookie(cookie) => format!("affinity cookie {}", cookie.name),
        Filter::HashBy(text) => format!("choose the member by a hash of {text}"),
        _ => return None,
    })
}

pub fn clients(allow: &Allow) -> String {
    match allow {
        Allow::Anyone => "anyone".into(),
        Allow::Only(networks) if networks.is_empty() => "nobody".into(),
        // A deny list is stored as all other networks, of which some are huge.
        Allow::Only(networks) if networks.iter().any(|network| network.prefix_len() <= 4) => {
            match Allow::all_but(networks.iter().copied()) {
                Allow::Only(denied) if (1..networks.len()).contains(&denied.len()) => {
                    format!("anyone but {}", some_of(denied))
                }
                _ => some_of(networks),
            }
        }
        Allow::Only(networks) => some_of(networks),
    }
}

fn client_certificate(rule: &ClientCertificateRule) -> String {
    let check = match rule.check {
        CertificateCheck::Optional => "valid if shown",
        CertificateCheck::Reported => "only reported",
        _ => "required",
    };
    let passed = if rule.passes_certificate { ", passed to the member" } else { "" };
    format!("client certificate {check}, to a depth of {}{passed}", rule.depth)
}

fn rate_limit(limit: &RateLimit) -> String {
    let rate = |rate: &Rate| format!("{} requests in {} s with a burst of {}", rate.requests, rate.seconds, rate.burst);
    let at_once = limit.at_once.map(|most| format!("{most} requests at once"));
    let limits: Vec<String> = limit.rates.iter().map(rate).chain(at_once).collect();
    let exempt = limit.exempt.as_ref().map(|exempt| format!(" but {}", clients(exempt))).unwrap_or_default();
    format!("limit each client{exempt} to {}, then answer {}", limits.join(" and "), limit.status)
}

fn access(rule: &AccessRule) -> String {
    let checks = [
        rule.clients.as_ref().map(|allow| format!("source ({})", clients(allow))),
        rule.basic.as_ref().map(|basic| match basic.users.len() {
            1 => "password (1 user)".into(),
            count => format!("password ({count} users)"),
        }),
        rule.external.as_ref().map(|external| format!("asking {}", server(external))),
    ];
    let checks: Vec<String> = checks.into_iter().flatten().collect();
    match checks.is_empty() {
        true => "admit anyone".into(),
        false => format!("admit by {}", checks.join(if rule.any_suffices { " or " } else { " and " })),
    }
}

/// The query is left out, since it may hold a token.
fn server(external: &ExternalAuth) -> String {
    let target = external.target.to_string();
    format!("{}{}", external.host, target.split('?').next().unwrap_or_default())
}

fn response(Respond { status, location, reason, .. }: &Respond) -> String {
    match (location, reason.trim_end()) {
        (Some(location), _) => format!("redirect with {status} to {location}"),
        (None, "") => format!("answer {status}"),
        (None, reason) => format!("answer {status}: {reason}"),
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use loadline_model::{BasicAuth, Private, Template};

    use super::*;

    #[test]
    fn an_access_rule_is_described_without_its_secrets() {
        let (mut rule, mut basic, mut external) =
            (AccessRule::default(), BasicAuth::default(), ExternalAuth::default());
        basic.users.push(("ada".into(), Private("$apr1$salt$hash".into())));
        (external.host, external.target) = (Template::text("auth.test"), Template::text("/check?token=secret"));
        external.request_headers.push(("x-key".into(), Template::text("secret")));
        rule.clients = Some(Allow::only(["192.0.2.0/24".parse().unwrap()]));
        (rule.basic, rule.external, rule.any_suffices) = (Some(Arc::new(basic)), Some(external), true);
        assert_eq!(access(&rule), "admit by source (192.0.2.0/24) or password (1 user) or asking auth.test/check");
    }
}
