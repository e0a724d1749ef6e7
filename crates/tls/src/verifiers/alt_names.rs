//! Compares a certificate's subject alternative names with those that a group expects.

use loadline_model::AltName;
use rustls::pki_types::CertificateDer;
use x509_parser::extensions::GeneralName;

use crate::chain;

pub(super) fn has_any(leaf: &CertificateDer<'_>, expected: &[AltName]) -> bool {
    let Some(certificate) = chain::parse(leaf) else { return false };
    let Ok(Some(names)) = certificate.subject_alternative_name() else { return false };
    names.value.general_names.iter().any(|held| expected.iter().any(|expected| fits(held, expected)))
}

fn fits(held: &GeneralName<'_>, expected: &AltName) -> bool {
    match (held, expected) {
        (GeneralName::DNSName(held), AltName::Dns(expected)) => covers(held, expected) || covers(expected, held),
        (GeneralName::URI(held), AltName::Uri(expected)) => held == expected,
        _ => false,
    }
}

/// A wildcard stands for exactly one label, as it does elsewhere in TLS.
fn covers(pattern: &str, name: &str) -> bool {
    match pattern.strip_prefix("*.").zip(name.split_once('.')) {
        Some((parent, (label, its_parent))) => !label.is_empty() && parent.eq_ignore_ascii_case(its_parent),
        None => pattern.eq_ignore_ascii_case(name),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wildcard_on_either_side_stands_for_one_label() {
        for (held, expected, is_fit) in [
            ("A.shop.test", "a.shop.test", true),
            ("*.shop.test", "a.shop.test", true),
            ("a.shop.test", "*.shop.test", true),
            ("*.shop.test", "*.shop.test", true),
            ("b.shop.test", "a.shop.test", false),
            ("shop.test", "*.shop.test", false),
            (".shop.test", "*.shop.test", false),
            ("a.b.shop.test", "*.shop.test", false),
            ("*.shop.test", "a.b.shop.test", false),
            ("*.test", "*.shop.test", false),
        ] {
            assert_eq!(fits(&GeneralName::DNSName(held), &AltName::Dns(expected.into())), is_fit, "{held}, {expected}");
        }
    }

    #[test]
    fn a_uri_fits_only_the_same_uri() {
        let expected = AltName::Uri("spiffe://shop.test/web".into());
        assert!(fits(&GeneralName::URI("spiffe://shop.test/web"), &expected));
        assert!(!fits(&GeneralName::URI("spiffe://shop.test/web/a"), &expected));
        assert!(!fits(&GeneralName::DNSName("spiffe://shop.test/web"), &expected));
    }
}
