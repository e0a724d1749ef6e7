//! Sends clients without TLS to HTTPS.

use std::fmt::Write;

use loadline_model::RequireHttps;

use super::{Context, Step};
use crate::{LocalResponse, RequestHead, without_port};

/// A CA fetches an ACME challenge below this path, over plain HTTP.
pub const ACME_CHALLENGE_PATH: &str = "/.well-known/acme-challenge/";

pub(super) fn on_request(port: u16, head: &RequestHead<'_>, context: &Context<'_>) -> Step {
    // A member may be answering a challenge of its own, as cert-manager's solvers do.
    if context.is_https || head.path().starts_with(ACME_CHALLENGE_PATH) {
        return Step::Continue;
    }
    let listener = context.client.listener.to_string();
    let host = head.host().filter(|host| !host.is_empty()).unwrap_or(&listener);
    let mut location = format!("https://{}", without_port(host));
    if port != 443 {
        let _ = write!(location, ":{port}");
    }
    location += if head.target.starts_with('/') { &head.target } else { "/" };
    Step::Respond(LocalResponse::text(301, "").with_field("location", location))
}

/// ingress-nginx takes the final slash from the whole target, so `/` becomes empty and a query can lose one.
pub(super) fn require(rule: RequireHttps, head: &RequestHead<'_>, context: &Context<'_>) -> Step {
    if context.is_https {
        return Step::Continue;
    }
    let target = Some(head.received_target()).filter(|target| target.starts_with('/')).unwrap_or("/");
    let target = target.strip_suffix('/').filter(|_| !rule.keeps_trailing_slash).unwrap_or(target);
    let location = format!("https://{}{target}", without_port(&context.authority(head)));
    match rule.status {
        300..400 => Step::Respond(LocalResponse::text(rule.status, "").with_field("location", location)),
        _ => Step::Fail,
    }
}

#[cfg(test)]
mod tests {
    use loadline_model::Filter;
    use serde_json::json;

    use crate::testing::{Exchange, filter, tls_client, trusting};

    fn require(keeps_trailing_slash: bool) -> Filter {
        filter(json!({"requireHttps": {"status": 308, "keeps_trailing_slash": keeps_trailing_slash}}))
    }

    #[test]
    fn the_redirect_drops_the_port_and_a_final_slash_unless_that_is_kept() {
        let sent = |target, keeps| Exchange::get(target, &[("host", "a.test:80")]).redirect(&[require(keeps)]).unwrap();
        assert_eq!(sent("/a/", false), "308 https://a.test/a");
        assert_eq!(sent("/", false), "308 https://a.test");
        assert_eq!(sent("/a/?q", false), "308 https://a.test/a/?q");
        assert_eq!(sent("/a/", true), "308 https://a.test/a/");
    }

    #[test]
    fn a_client_of_https_is_not_redirected_even_behind_a_trusted_proxy() {
        let fields = [("host", "a.test"), ("x-forwarded-proto", "https")];
        for redirect in [require(false), Filter::RedirectToHttps(443)] {
            let behind = |proxies| Exchange::get("/", &fields).redirect(&[trusting(proxies), redirect.clone()]);
            assert!(behind("192.0.2.0/24").is_none() && behind("10.0.0.0/8").is_some());
            assert_eq!(Exchange::of(&tls_client(), "/", &[]).redirect(&[redirect]), None);
        }
    }
}
