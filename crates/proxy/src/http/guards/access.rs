//! Combines a route's address ranges, its passwords and its authentication server, as nginx's `satisfy` does.

use loadline_http::Fields;
use loadline_model::AccessRule;

use super::{basic, external};
use crate::http::pipeline::Exchange;
use crate::http::refusal::Refusal;
use crate::http::subrequest::{escape_url, remove_every_spelling};

/// What one check says of a request.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Admitted,
    Forbidden,
    /// This has the values for WWW-Authenticate.
    Unauthorized(Vec<Vec<u8>>),
}

/// The outcome of a rule's checks so far.
struct Decision {
    any_suffices: bool,
    verdict: Option<Verdict>,
}

impl Decision {
    /// Whether a further check can change the outcome.
    fn is_open(&self) -> bool {
        self.verdict.as_ref().is_none_or(|verdict| (*verdict == Verdict::Admitted) != self.any_suffices)
    }

    /// 401 wins over 403, since it tells the client how it may yet get in.
    fn add(&mut self, verdict: Verdict) {
        match (&mut self.verdict, verdict) {
            (Some(Verdict::Unauthorized(challenges)), Verdict::Unauthorized(more)) => challenges.extend(more),
            (Some(Verdict::Unauthorized(_)), Verdict::Forbidden) => {}
            (_, verdict) => self.verdict = Some(verdict),
        }
    }
}

/// Whether the rule has more than ranges, and so must be checked with [`authenticate`].
pub(in crate::http) fn must_wait(rule: &AccessRule) -> bool {
    rule.basic.is_some() || rule.external.is_some()
}

pub(in crate::http) fn is_in_range(rule: &AccessRule, context: &loadline_http::Context<'_>) -> bool {
    rule.clients.as_ref().is_none_or(|clients| context.client_ip().is_some_and(|ip| clients.admits(ip.to_canonical())))
}

pub(in crate::http) async fn authenticate<F>(exchange: &mut Exchange<'_, F>, rule: &AccessRule) -> Result<(), Refusal> {
    if let Some(auth) = &rule.external {
        // Only this keeps a question from leading to another.
        if exchange.attempt.is_subrequest {
            return Err(Refusal::AuthIsGuarded);
        }
        external::remove_claims(auth, &mut exchange.head.fields);
    }
    let (verdict, identity) = decide(exchange, rule).await?;
    remove_credentials(rule, &mut exchange.head.fields);
    match verdict {
        Verdict::Admitted => {
            identity.into_iter().for_each(|(name, value)| exchange.head.fields.append(name, value));
            Ok(())
        }
        Verdict::Forbidden => Err(Refusal::Forbidden),
        Verdict::Unauthorized(challenges) => Err(ask_for_credentials(exchange, rule, challenges)),
    }
}

/// Makes the checks in order, until the outcome is certain. A check that fails to run refuses the request at once.
async fn decide<F>(
    exchange: &mut Exchange<'_, F>,
    rule: &AccessRule,
) -> Result<(Verdict, external::Identity), Refusal> {
    let (mut decision, mut identity) = (Decision { any_suffices: rule.any_suffices, verdict: None }, Vec::new());
    if rule.clients.is_some() {
        decision.add(if is_in_range(rule, &exchange.context) { Verdict::Admitted } else { Verdict::Forbidden });
    }
    if let Some(auth) = rule.basic.as_ref().filter(|_| decision.is_open()) {
        decision.add(basic::check(exchange, auth).await?);
    }
    if let Some(auth) = rule.external.as_ref().filter(|_| decision.is_open()) {
        let verdict;
        (verdict, identity) = external::check(exchange, auth).await?;
        decision.add(verdict);
    }
    Ok((decision.verdict.unwrap_or(Verdict::Admitted), identity))
}

/// Removes the client's headers that no member behind this rule may get.
pub(in crate::http) fn remove_credentials(rule: &AccessRule, fields: &mut Fields<'_>) {
    if rule.basic.is_some() {
        fields.remove("authorization");
    }
    for name in rule.external.iter().flat_map(external::identity_names) {
        remove_every_spelling(fields, name);
    }
}

fn ask_for_credentials<F>(exchange: &mut Exchange<'_, F>, rule: &AccessRule, challenges: Vec<Vec<u8>>) -> Refusal {
    let guarded = exchange.guarded.get_or_insert_default();
    let Some(signin) = rule.external.as_ref().and_then(|auth| auth.signin.as_ref()) else {
        challenges.into_iter().for_each(|challenge| guarded.refusal_fields.append("www-authenticate", challenge));
        return Refusal::Unauthorized;
    };
    guarded
        .refusal_fields
        .append("location", escape_url(&exchange.context.expand(signin, &exchange.head)).into_bytes());
    Refusal::MustSignIn
}

#[cfg(test)]
mod tests {
    use super::Verdict::{Admitted, Forbidden};
    use super::*;

    fn outcome(any_suffices: bool, verdicts: impl IntoIterator<Item = Verdict>) -> Verdict {
        let mut decision = Decision { any_suffices, verdict: None };
        for verdict in verdicts {
            if decision.is_open() {
                decision.add(verdict);
            }
        }
        decision.verdict.unwrap()
    }

    fn unauthorized(challenges: &[&str]) -> Verdict {
        Verdict::Unauthorized(challenges.iter().map(|challenge| challenge.as_bytes().into()).collect())
    }

    #[test]
    fn the_first_refusal_stands_where_all_checks_must_pass() {
        assert_eq!(outcome(false, [Forbidden, unauthorized(&["a"]), Admitted]), Forbidden);
        assert_eq!(outcome(false, [Admitted, unauthorized(&["a"]), Admitted]), unauthorized(&["a"]));
        assert_eq!(outcome(false, [Admitted, Admitted]), Admitted);
    }

    #[test]
    fn a_challenge_wins_over_forbidden_where_any_check_suffices() {
        assert_eq!(outcome(true, [Forbidden, unauthorized(&["a"]), Forbidden]), unauthorized(&["a"]));
        assert_eq!(outcome(true, [unauthorized(&["a"]), unauthorized(&["b"])]), unauthorized(&["a", "b"]));
        assert_eq!(outcome(true, [Forbidden, Admitted, Forbidden]), Admitted);
    }
}
