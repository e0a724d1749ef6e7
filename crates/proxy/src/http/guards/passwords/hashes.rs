//! Checks a password against a hash, in any form that an htpasswd file has.

use aws_lc_rs::constant_time::verify_slices_are_equal;
use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA256, digest};
use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use loadline_model::hash_fault;
use sha_crypt::{Params, sha256_crypt, sha512_crypt};

use super::crypt_text::{MD5_ORDER, SHA256_ORDER, SHA512_ORDER, encode};
use super::{des_crypt, md5_crypt};

/// The work of crypt grows with the password's length. The system's crypt, which nginx uses, has the same limit.
pub(super) const MAX_SLOW_PASSWORD: usize = 512;
const DEFAULT_ROUNDS: u32 = 5000;

/// Whether a check takes more than one digest, and so is too slow for a worker.
pub(super) fn is_slow(hash: &str) -> bool {
    !hash.starts_with('{')
}

/// No password matches a hash that can't be read, or whose cost is beyond the cap.
pub(in crate::http::guards) fn matches(password: &[u8], hash: &str) -> bool {
    hash_fault(hash).is_none() && compare(password, hash) == Some(true)
}

fn compare(password: &[u8], hash: &str) -> Option<bool> {
    if let Some((scheme, rest)) = hash.strip_prefix('$').and_then(|rest| rest.split_once('$')) {
        return if scheme.starts_with('2') {
            bcrypt::verify(password, hash).ok()
        } else {
            crypt(password, scheme, rest)
        };
    }
    match hash.split_once('}') {
        // To compare the texts themselves would reveal the length.
        Some(("{PLAIN", text)) => Some(is_equal(digest(&SHA256, password), digest(&SHA256, text.as_bytes()))),
        Some((_, text)) => salted_sha1(password, text),
        None => {
            let (salt, expected) = hash.as_bytes().split_first_chunk()?;
            Some(is_equal(des_crypt::digest(password, *salt)?, expected))
        }
    }
}

fn crypt(password: &[u8], scheme: &str, rest: &str) -> Option<bool> {
    let (settings, expected) = rest.rsplit_once('$')?;
    let (rounds, salt) = match settings.split_once('$') {
        Some((rounds, salt)) => (rounds.strip_prefix("rounds=")?.parse().ok()?, salt.as_bytes()),
        None => (DEFAULT_ROUNDS, settings.as_bytes()),
    };
    let actual = match scheme {
        "5" => encode(sha256_crypt(password, salt, Params::new(rounds).ok()?), SHA256_ORDER),
        "6" => encode(sha512_crypt(password, salt, Params::new(rounds).ok()?), SHA512_ORDER),
        _ => encode(md5_crypt::digest(password, scheme, salt), MD5_ORDER),
    };
    Some(is_equal(actual, expected))
}

/// `{SHA}` is `{SSHA}` with no salt.
fn salted_sha1(password: &[u8], text: &str) -> Option<bool> {
    let bytes = STANDARD_NO_PAD.decode(text.trim_end_matches('=')).ok()?;
    let (expected, salt) = bytes.split_at_checked(SHA1_FOR_LEGACY_USE_ONLY.output_len())?;
    Some(is_equal(digest(&SHA1_FOR_LEGACY_USE_ONLY, &[password, salt].concat()), expected))
}

pub(super) fn is_equal(one: impl AsRef<[u8]>, other: impl AsRef<[u8]>) -> bool {
    verify_slices_are_equal(one.as_ref(), other.as_ref()).is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Other programs have made these, most of them the system's crypt.
    const HASHES: &[&str] = &[
        "$2y$04$abcdefghijklmnopqrstuueTSfgPk1QbpMOeVvo7/x580.J/bhBWi",
        "$2a$04$abcdefghijklmnopqrstuueTSfgPk1QbpMOeVvo7/x580.J/bhBWi",
        "$1$salt$XRlxBWtVYxZHMwM3gNKgi.",
        "$5$saltsalt$tu1AAx5Fbh7SFjAscHOrTGw7Jhb.8SxSZQPBk7iaIf4",
        "$5$rounds=1000$salt$mr4S/ngB4Ydvk6RMmu3Ewq9S6hk6pXLMjGVXPEGksv.",
        "$6$0123456789abcdef$DXs7Obz8VFd5h42Sud1kSJk5cVkUppkBS4EBJxSqhjlXd7mzK7QO833PYWC6XeTCQvu4MQyOWVgvbDjmxhpGA.",
        "k70On9luMZNP.",
        "$apr1$x9/Lq0.a$dVUrim17ZVen50mKux2HH/",
        "{SHA}VNU/MxJDKtzItlY8zyT2ck/aAdk=",
        "{SSHA}dV9gQPbAJsAKtFra7we679mmvrJzYWx0",
        "{PLAIN}open sesame, said Ali",
    ];

    #[test]
    fn each_form_takes_its_password_and_no_other() {
        for hash in HASHES {
            assert!(matches(b"open sesame, said Ali", hash), "{hash}");
            assert!(!matches(b"Open sesame, said Ali", hash) && !matches(b"", hash), "{hash}");
        }
    }

    #[test]
    fn a_hash_is_not_its_own_password() {
        assert!(["", "secret"].iter().chain(HASHES).all(|hash| !matches(hash.as_bytes(), hash)));
    }
}
