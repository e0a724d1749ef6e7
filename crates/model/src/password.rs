//! The forms of password hash that basic authentication can read.

use std::ops::RangeInclusive;

/// A check at the highest cost takes about a second of one core.
const BCRYPT_COSTS: RangeInclusive<u8> = 4..=14;
const SHA_CRYPT_ROUNDS: RangeInclusive<u32> = 1_000..=1_000_000;

const UNKNOWN: &str = "it is not bcrypt, apr1, MD5-crypt, SHA-256 or SHA-512 crypt, DES crypt, {SHA}, {SSHA} or \
                       {PLAIN}; make a new one with `htpasswd -B`";
const MALFORMED: &str = "it is cut short or malformed; make a new one with `htpasswd -B`";

/// Says why a hash from an htpasswd file can't be used, in a clause that quotes nothing of it.
pub fn hash_fault(hash: &str) -> Option<&'static str> {
    if let Some((scheme, rest)) = hash.strip_prefix('$').and_then(|rest| rest.split_once('$')) {
        return match scheme {
            "2a" | "2b" | "2y" => bcrypt_fault(rest),
            "1" | "apr1" => salted_fault(rest, 8, 22),
            "5" => sha_crypt_fault(rest, 43),
            "6" => sha_crypt_fault(rest, 86),
            _ => Some(UNKNOWN),
        };
    }
    match hash.split_once('}') {
        Some(("{PLAIN", _)) => None,
        Some(("{SHA", digest)) => malformed_unless(base64_length(digest) == Some(20)),
        Some(("{SSHA", digest)) => malformed_unless(base64_length(digest) >= Some(20)),
        _ => (!is_crypt_text(hash, 13)).then_some(UNKNOWN),
    }
}

fn bcrypt_fault(rest: &str) -> Option<&'static str> {
    let Some((cost, text)) = rest.split_once('$') else { return Some(MALFORMED) };
    // The last characters of the salt and of the digest have unused bits, which must be 0.
    let ends_well = |text: &[u8]| b".Oeu".contains(&text[21]) && b".CGKOSWaeimquy26".contains(&text[52]);
    match cost.parse() {
        Ok(number) if !BCRYPT_COSTS.contains(&number) => {
            Some("its bcrypt cost is not 4 to 14; make a new one with `htpasswd -B -C 10`")
        }
        Ok(_) => malformed_unless(is_crypt_text(cost, 2) && is_crypt_text(text, 53) && ends_well(text.as_bytes())),
        Err(_) => Some(MALFORMED),
    }
}

fn sha_crypt_fault(rest: &str, digest_length: usize) -> Option<&'static str> {
    match rest.strip_prefix("rounds=").and_then(|rest| rest.split_once('$')) {
        Some((rounds, _)) if !rounds.parse().is_ok_and(|rounds| SHA_CRYPT_ROUNDS.contains(&rounds)) => {
            Some("its rounds are not 1000 to 1000000; make a new one with `htpasswd -B`")
        }
        Some((_, rest)) => salted_fault(rest, 16, digest_length),
        None => salted_fault(rest, 16, digest_length),
    }
}

fn salted_fault(rest: &str, max_salt: usize, digest_length: usize) -> Option<&'static str> {
    let is_whole = |(salt, digest): (&str, &str)| salt.len() <= max_salt && is_crypt_text(digest, digest_length);
    malformed_unless(rest.split_once('$').is_some_and(is_whole))
}

fn is_crypt_text(text: &str, length: usize) -> bool {
    text.len() == length && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"./".contains(&byte))
}

/// How many bytes the text stands for. `None` if it is not base64.
fn base64_length(text: &str) -> Option<usize> {
    let text = text.trim_end_matches('=');
    let is_base64 = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+/".contains(&byte));
    (is_base64 && text.len() % 4 != 1).then_some(text.len() * 3 / 4)
}

fn malformed_unless(is_whole: bool) -> Option<&'static str> {
    (!is_whole).then_some(MALFORMED)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cost_beyond_the_cap_is_refused() {
        let bcrypt = |cost: u8| hash_fault(&format!("$2y${cost:02}${}", ".".repeat(53)));
        assert_eq!([3, 4, 14, 15].map(|cost| bcrypt(cost).is_none()), [false, true, true, false]);
        let sha = |rounds: u32| hash_fault(&format!("$5$rounds={rounds}$salt${}", ".".repeat(43)));
        assert_eq!([999, 1000, 1_000_000, 1_000_001].map(|rounds| sha(rounds).is_none()), [false, true, true, false]);
    }

    #[test]
    fn unknown_and_cut_hashes_are_refused() {
        for hash in ["", "secret", "$argon2id$v=19$m=1", "{MD5}AAAA", "$"] {
            assert_eq!(hash_fault(hash), Some(UNKNOWN), "{hash}");
        }
        for hash in ["$2y$05$short", "$2y$", "$apr1$salt$", "$6$salt", "{SHA}AAAA", "{SSHA}!"] {
            assert_eq!(hash_fault(hash), Some(MALFORMED), "{hash}");
        }
    }
}
