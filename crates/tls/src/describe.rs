//! A client's certificate as text, in the forms that nginx gives to members.

use std::fmt::Write;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rustls::pki_types::CertificateDer;
use x509_parser::asn1_rs::{Any, Tag, ToDer};
use x509_parser::x509::{AttributeTypeAndValue, X509Name};

use crate::chain;

/// A PEM line has 64 characters, which stand for this many bytes.
const BYTES_A_LINE: usize = 48;

/// OpenSSL's short names for the attributes that occur in practice.
const ATTRIBUTES: [(&str, &str); 27] = [
    ("2.5.4.3", "CN"),
    ("2.5.4.4", "SN"),
    ("2.5.4.5", "serialNumber"),
    ("2.5.4.6", "C"),
    ("2.5.4.7", "L"),
    ("2.5.4.8", "ST"),
    ("2.5.4.9", "street"),
    ("2.5.4.10", "O"),
    ("2.5.4.11", "OU"),
    ("2.5.4.12", "title"),
    ("2.5.4.13", "description"),
    ("2.5.4.15", "businessCategory"),
    ("2.5.4.17", "postalCode"),
    ("2.5.4.41", "name"),
    ("2.5.4.42", "GN"),
    ("2.5.4.43", "initials"),
    ("2.5.4.44", "generationQualifier"),
    ("2.5.4.46", "dnQualifier"),
    ("2.5.4.65", "pseudonym"),
    ("2.5.4.72", "role"),
    ("2.5.4.97", "organizationIdentifier"),
    ("0.9.2342.19200300.100.1.1", "UID"),
    ("0.9.2342.19200300.100.1.25", "DC"),
    ("1.2.840.113549.1.9.1", "emailAddress"),
    ("1.3.6.1.4.1.311.60.2.1.1", "jurisdictionL"),
    ("1.3.6.1.4.1.311.60.2.1.2", "jurisdictionST"),
    ("1.3.6.1.4.1.311.60.2.1.3", "jurisdictionC"),
];

/// The subject and the issuer in the form of RFC 2253. Both are printable ASCII, whatever the certificate holds.
pub fn subject_and_issuer(der: &CertificateDer<'_>) -> Option<(String, String)> {
    chain::parse(der).map(|certificate| (name(certificate.subject()), name(certificate.issuer())))
}

/// The issuer of the first certificate of a PEM chain, in the same form.
pub fn issuer(chain: &str) -> Option<String> {
    Some(subject_and_issuer(crate::certificates(chain)?.first()?)?.1)
}

pub fn to_pem(der: &CertificateDer<'_>) -> String {
    let lines: String = der.chunks(BYTES_A_LINE).map(|line| STANDARD.encode(line) + "\n").collect();
    format!("-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n")
}

/// The last attribute comes first, also within a set of several.
fn name(name: &X509Name<'_>) -> String {
    let sets = name.iter().map(|set| reversed(set.iter().map(attribute), "+"));
    reversed(sets, ",")
}

fn reversed(parts: impl Iterator<Item = String>, separator: &str) -> String {
    let mut parts: Vec<String> = parts.collect();
    parts.reverse();
    parts.join(separator)
}

/// A value is given as its DER in hexadecimal if it is no text, or if its attribute has no name.
fn attribute(attribute: &AttributeTypeAndValue<'_>) -> String {
    let (oid, value) = (attribute.attr_type().to_id_string(), attribute.attr_value());
    let short = ATTRIBUTES.iter().find(|(known, _)| *known == oid).map(|(_, short)| *short);
    let shown = short.and_then(|_| text(value)).map_or_else(|| hexadecimal(value), |text| escaped(&text));
    format!("{}={shown}", short.unwrap_or(&oid))
}

fn text(value: &Any<'_>) -> Option<String> {
    let width = match value.tag() {
        Tag::Utf8String => return str::from_utf8(value.data).ok().map(String::from),
        Tag::PrintableString | Tag::Ia5String | Tag::NumericString | Tag::VisibleString | Tag::T61String => 1,
        Tag::BmpString => 2,
        Tag::UniversalString => 4,
        _ => return None,
    };
    let character = |bytes: &[u8]| {
        let code = bytes.iter().fold(0, |code, byte| code << 8 | u32::from(*byte));
        char::from_u32(code).filter(|_| bytes.len() == width)
    };
    value.data.chunks(width).map(character).collect()
}

fn hexadecimal(value: &Any<'_>) -> String {
    let digits: String = value.to_der_vec().unwrap_or_default().iter().map(|byte| format!("{byte:02X}")).collect();
    format!("#{digits}")
}

fn escaped(text: &str) -> String {
    let mut escaped = String::new();
    for (at, byte) in text.bytes().enumerate() {
        let needs_backslash = b",+\"\\<>;".contains(&byte)
            || (at == 0 && b"# ".contains(&byte))
            || (at + 1 == text.len() && byte == b' ');
        let _ = match byte {
            _ if needs_backslash => write!(escaped, "\\{}", char::from(byte)),
            b' '..=b'~' => escaped.write_char(byte.into()),
            _ => write!(escaped, "\\{byte:02X}"),
        };
    }
    escaped
}

#[cfg(test)]
mod tests {
    use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair};

    use super::*;

    fn certificate(attributes: &[(DnType, &str)]) -> rcgen::Certificate {
        let mut params = CertificateParams::default();
        params.distinguished_name = DistinguishedName::new();
        attributes.iter().for_each(|(kind, value)| params.distinguished_name.push(kind.clone(), *value));
        params.self_signed(&KeyPair::generate().unwrap()).unwrap()
    }

    #[test]
    fn a_name_is_reversed_and_escaped_as_openssl_does_it() {
        let certificate = certificate(&[
            (DnType::CustomDnType(vec![1, 2, 3, 4]), "x"),
            (DnType::OrganizationName, "Shop, Inc. + Zoë"),
            (DnType::CommonName, "#a\r\nb=c "),
        ]);
        let expected = r"CN=\#a\0D\0Ab=c\ ,O=Shop\, Inc. \+ Zo\C3\AB,1.2.3.4=#0C0178";
        assert_eq!(subject_and_issuer(certificate.der()), Some((expected.into(), expected.into())));
    }

    #[test]
    fn the_pem_is_the_usual_one() {
        let certificate = certificate(&[(DnType::CommonName, "a")]);
        assert_eq!(to_pem(certificate.der()), certificate.pem());
    }
}
