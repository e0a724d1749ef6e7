//! Judges the certificate that the client has shown, and tells the member of it.

use loadline_model::{CertificateCheck, ClientCertificateRule};

use super::variables::escape_component;
use super::{Context, ShownCertificate, Step};
use crate::fields::is_read_as;
use crate::{Fields, LocalResponse, percent};

const PREFIX: &str = "ssl-client-";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Verdict {
    Valid,
    Missing,
    UnknownIssuer,
    TooDeep,
}

impl Verdict {
    fn of(certificate: Option<&ShownCertificate>, max_depth: u8) -> Self {
        match certificate.map(|certificate| certificate.depth) {
            None => Self::Missing,
            Some(None) => Self::UnknownIssuer,
            Some(Some(depth)) if depth > max_depth => Self::TooDeep,
            Some(Some(_)) => Self::Valid,
        }
    }

    /// The value of nginx's `$ssl_client_verify`.
    fn header(self) -> &'static str {
        match self {
            Self::Valid => "SUCCESS",
            Self::Missing => "NONE",
            Self::UnknownIssuer => "FAILED:unable to verify the first certificate",
            Self::TooDeep => "FAILED:certificate chain too long",
        }
    }

    /// Why a request is refused, if it is.
    fn objection(self, check: CertificateCheck) -> Option<&'static str> {
        match (self, check) {
            (Self::Valid, _) | (Self::Missing, CertificateCheck::Optional) | (_, CertificateCheck::Reported) => None,
            (Self::Missing, _) => Some("this host needs a client certificate; connect with HTTPS and show one"),
            (Self::UnknownIssuer, _) => Some("its client certificate has expired, or is from no CA of this host"),
            (Self::TooDeep, _) => Some("its client certificate has more intermediate CAs than this host allows"),
        }
    }
}

pub(super) fn on_request(rule: ClientCertificateRule, fields: &mut Fields<'_>, context: &Context<'_>) -> Step {
    // A subrequest may go to another host than the one whose CAs have judged the certificate.
    let certificate = context.client.certificate.as_deref().filter(|_| !context.is_subrequest);
    let verdict = Verdict::of(certificate, rule.depth);
    if let Some(objection) = verdict.objection(rule.check) {
        return Step::Respond(LocalResponse::text(400, format!("The request is refused: {objection}.\n")));
    }
    fields.retain(|name| !is_certificate_header(name));
    if context.client.has_tls || context.is_subrequest {
        fields.append("ssl-client-verify", verdict.header().as_bytes());
    }
    if let Some(certificate) = certificate {
        describe(certificate, rule, fields);
    }
    Step::Continue
}

pub(super) fn is_certificate_header(name: &str) -> bool {
    name.get(..PREFIX.len()).is_some_and(|start| is_read_as(start, PREFIX))
}

fn describe(certificate: &ShownCertificate, rule: ClientCertificateRule, fields: &mut Fields<'_>) {
    for (name, text) in [("ssl-client-subject-dn", &certificate.subject), ("ssl-client-issuer-dn", &certificate.issuer)]
    {
        let mut value = String::new();
        percent::push_text(&mut value, text.trim_ascii().as_bytes(), &[]);
        if !value.is_empty() {
            fields.append(name, value.into_bytes());
        }
    }
    if rule.passes_certificate {
        fields.append("ssl-client-cert", escape_component(&certificate.pem).into_bytes());
    }
}

#[cfg(test)]
mod tests {
    use loadline_model::Filter;
    use serde_json::json;

    use super::*;
    use crate::ClientInfo;
    use crate::testing::{Exchange, filter, lines, tls_client};

    fn rule(check: &str, passes: bool) -> [Filter; 1] {
        [filter(json!({"clientCertificate": {"check": check, "depth": 1, "passes_certificate": passes}}))]
    }

    fn showing(depth: Option<u8>) -> ClientInfo {
        let shown =
            ShownCertificate { depth, subject: "CN=a b\n.".into(), issuer: "CN=ca".into(), pem: "-A +/=\n".into() };
        ClientInfo { certificate: Some(shown.into()), ..tls_client() }
    }

    #[test]
    fn each_check_refuses_its_own_kinds_of_client() {
        let clients = [showing(Some(1)), tls_client(), showing(None), showing(Some(2))];
        for (check, statuses, without_tls) in [
            ("Required", [200, 400, 400, 400], 400),
            ("Optional", [200, 200, 400, 400], 200),
            ("Reported", [200; 4], 200),
        ] {
            let status = |client| Exchange::of(client, "/", &[]).response(&rule(check, false), &[]).0;
            assert_eq!(clients.each_ref().map(status), statuses, "{check}");
            assert_eq!(Exchange::get("/", &[]).response(&rule(check, false), &[]).0, without_tls, "{check}");
        }
    }

    #[test]
    fn the_member_is_told_of_the_certificate_and_never_what_the_client_claims() {
        let told = |client: ClientInfo, passes| {
            let mut exchange =
                Exchange::of(&client, "/", &[("ssl-client-cert", "x"), ("SSL_Client_Verify", "SUCCESS")]);
            exchange.request(&rule("Reported", passes));
            lines(&exchange.head.fields)
        };
        let all = [
            "ssl-client-cert: -A%20%2B%2F%3D%0A",
            "ssl-client-issuer-dn: CN=ca",
            "ssl-client-subject-dn: CN=a b%0A.",
            "ssl-client-verify: SUCCESS",
        ];
        assert_eq!(told(showing(Some(0)), true), all);
        assert_eq!(told(showing(Some(0)), false), all[1..]);
        assert_eq!(told(tls_client(), true), ["ssl-client-verify: NONE"]);
        assert!(told(showing(None), false)[2].starts_with("ssl-client-verify: FAILED:"));
    }

    #[test]
    fn a_subrequest_has_no_certificate() {
        let client = showing(Some(0));
        let mut exchange = Exchange::of(&client, "/", &[]);
        exchange.context = exchange.context.for_subrequest();
        assert_eq!(exchange.response(&rule("Required", false), &[]).0, 400);
    }
}
