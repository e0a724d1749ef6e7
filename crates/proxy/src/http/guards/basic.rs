//! Basic authentication (RFC 7617).

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use loadline_model::BasicAuth;

use super::access::Verdict;
use super::passwords;
use crate::http::pipeline::Exchange;
use crate::http::refusal::Refusal;

pub(super) async fn check<F>(exchange: &Exchange<'_, F>, auth: &BasicAuth) -> Result<Verdict, Refusal> {
    let owner = &exchange.attempt.route().ok_or(Refusal::NoRoute)?.owner;
    let is_admitted = match exchange.head.fields.first("authorization").and_then(credentials) {
        Some((name, password)) => passwords::verify(owner, &auth.users, &name, &password).await?,
        None => false,
    };
    Ok(if is_admitted { Verdict::Admitted } else { Verdict::Unauthorized(vec![challenge(&auth.realm)]) })
}

/// The name and the password in an Authorization header.
fn credentials(value: &[u8]) -> Option<(Vec<u8>, Vec<u8>)> {
    let (_, text) =
        str::from_utf8(value).ok()?.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"))?;
    let pair = STANDARD_NO_PAD.decode(text.trim().trim_end_matches('=')).ok()?;
    let colon = pair.iter().position(|byte| *byte == b':')?;
    Some((pair[..colon].into(), pair[colon + 1..].into()))
}

fn challenge(realm: &str) -> Vec<u8> {
    let quoted = realm.replace(char::is_control, " ").replace('\\', "\\\\").replace('"', "\\\"");
    format!("Basic realm=\"{quoted}\"").into_bytes()
}

#[cfg(fuzzing)]
pub fn fuzz(bytes: &[u8]) {
    let mut lines = bytes.splitn(2, |byte| *byte == b'\n');
    let (hash, header) = (String::from_utf8_lossy(lines.next().unwrap_or_default()), lines.next().unwrap_or_default());
    let is_readable = loadline_model::hash_fault(&hash).is_none();
    // A crate checks bcrypt, and many rounds only take time.
    if let Some((_, password)) = credentials(header).filter(|_| !hash.starts_with("$2") && !hash.contains("0000")) {
        assert!(!passwords::matches(&password, &hash) || is_readable);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_realm_stays_within_its_quotes() {
        assert_eq!(challenge("a\\\", b\r\nc: d"), br#"Basic realm="a\\\", b  c: d""#);
    }

    #[test]
    fn a_password_may_have_colons_and_other_schemes_are_not_read() {
        assert_eq!(credentials(b"bASIC  YTpiOmM="), Some((b"a".into(), b"b:c".into())));
        assert!(
            ["Bearer YTpiOmM=", "Basic", "Basic YQ==", "Basic !"]
                .iter()
                .all(|value| credentials(value.as_bytes()).is_none())
        );
    }
}
