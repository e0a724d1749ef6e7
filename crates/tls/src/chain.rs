//! Verifies the certificates that OpenSSL accepts and webpki won't look at: those of version 1, those that are also
//! marked as a CA, and those that name their host only in the common name. Plain `openssl` commands make all three.

use rustls::CertificateError;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use x509_parser::certificate::X509Certificate;
use x509_parser::extensions::{GeneralName, ParsedExtension};
use x509_parser::x509::X509Version;

use crate::PROVIDER;

/// The limit on issuers in a chain, since each costs a signature check.
const MAX_ISSUERS: u32 = 6;

#[derive(Clone, Copy)]
pub(crate) enum Purpose {
    Server,
    Client,
}

pub(crate) fn parse<'a>(der: &'a CertificateDer<'_>) -> Option<X509Certificate<'a>> {
    x509_parser::parse_x509_certificate(der)
        .ok()
        .filter(|(rest, _)| rest.is_empty())
        .map(|(_, certificate)| certificate)
}

/// The certificate, if it is of a kind that only this module can verify for `purpose`.
pub(crate) fn unusual<'a>(der: &'a CertificateDer<'_>, purpose: Purpose) -> Option<X509Certificate<'a>> {
    let lacks_names = |certificate: &X509Certificate<'_>| {
        matches!((purpose, certificate.subject_alternative_name()), (Purpose::Server, Ok(None)))
    };
    parse(der).filter(|certificate| {
        certificate.version() == X509Version::V1 || certificate.is_ca() || lacks_names(certificate)
    })
}

/// Follows the issuers up to one of `trusted`. A chain with name constraints is refused, since none is applied here.
pub(crate) fn verify(
    leaf: &X509Certificate<'_>,
    sent: &[CertificateDer<'_>],
    trusted: &[CertificateDer<'_>],
    purpose: Purpose,
    now: UnixTime,
) -> Result<(), CertificateError> {
    let (sent, trusted): (Vec<_>, Vec<_>) =
        (sent.iter().filter_map(parse).collect(), trusted.iter().filter_map(parse).collect());
    let mut subject = leaf;
    for depth in 0..MAX_ISSUERS {
        check(subject, purpose, now)?;
        let is_named = |issuer: &&X509Certificate<'_>| {
            issuer.subject().as_raw() == subject.issuer().as_raw() && matches!(issuer.name_constraints(), Ok(None))
        };
        let is_trusted = trusted.iter().any(|anchor| anchor.as_raw() == subject.as_raw());
        if is_trusted || trusted.iter().filter(is_named).any(|root| has_signed(root, subject)) {
            return Ok(());
        }
        let issuer =
            sent.iter().find(is_named).filter(|issuer| may_issue(issuer, depth) && has_signed(issuer, subject));
        subject = issuer.ok_or(CertificateError::UnknownIssuer)?;
    }
    Err(CertificateError::UnknownIssuer)
}

/// The certificates of `sent` that lead up from `leaf` by their names, in that order. Nothing is verified.
pub(crate) fn issuers<'a>(leaf: &CertificateDer<'_>, sent: &[CertificateDer<'a>]) -> Vec<CertificateDer<'a>> {
    let parsed: Vec<_> = sent.iter().filter_map(|der| Some((der, parse(der)?))).collect();
    let issuer_of = |subject: &X509Certificate<'_>| {
        parsed.iter().find(|(_, issuer)| issuer.subject().as_raw() == subject.issuer().as_raw())
    };
    let first = parse(leaf).and_then(|leaf| issuer_of(&leaf));
    let path = std::iter::successors(first, |(_, subject)| issuer_of(subject));
    path.take(MAX_ISSUERS as usize).map(|(der, _)| (*der).clone()).collect()
}

fn check(certificate: &X509Certificate<'_>, purpose: Purpose, now: UnixTime) -> Result<(), CertificateError> {
    let (validity, now) = (certificate.validity(), now.as_secs().cast_signed());
    if now < validity.not_before.timestamp() {
        return Err(CertificateError::NotValidYet);
    }
    if now > validity.not_after.timestamp() {
        return Err(CertificateError::Expired);
    }
    certificate.extensions().iter().try_for_each(|extension| match (extension.parsed_extension(), purpose) {
        (ParsedExtension::ExtendedKeyUsage(usage), Purpose::Server) if usage.server_auth => Ok(()),
        (ParsedExtension::ExtendedKeyUsage(usage), Purpose::Client) if usage.client_auth => Ok(()),
        (ParsedExtension::ExtendedKeyUsage(_), _) => Err(CertificateError::InvalidPurpose),
        (ParsedExtension::ParseError { .. }, _) => Err(CertificateError::BadEncoding),
        (ParsedExtension::BasicConstraints(_) | ParsedExtension::KeyUsage(_), _) => Ok(()),
        (ParsedExtension::SubjectAlternativeName(_), _) => Ok(()),
        _ if extension.critical => Err(CertificateError::UnhandledCriticalExtension),
        _ => Ok(()),
    })
}

/// Whether `issuer` may sign certificates, with `depth` CAs between it and the leaf.
fn may_issue(issuer: &X509Certificate<'_>, depth: u32) -> bool {
    let Ok(Some(constraints)) = issuer.basic_constraints() else { return false };
    constraints.value.ca
        && constraints.value.path_len_constraint.is_none_or(|most| depth <= most)
        && issuer.key_usage().is_ok_and(|usage| usage.is_none_or(|usage| usage.value.key_cert_sign()))
}

fn has_signed(issuer: &X509Certificate<'_>, subject: &X509Certificate<'_>) -> bool {
    let (key, named) = (&issuer.public_key().subject_public_key.data, subject.signature_algorithm.algorithm.as_bytes());
    let algorithms = PROVIDER.signature_verification_algorithms.all.iter();
    // An identifier starts with the tag and the length of its OID.
    let mut fitting =
        algorithms.filter(|algorithm| algorithm.signature_alg_id().get(2..).is_some_and(|oid| oid.starts_with(named)));
    fitting.any(|algorithm| {
        algorithm.verify_signature(key, subject.tbs_certificate.as_ref(), &subject.signature_value.data).is_ok()
    })
}

/// Whether the certificate is valid for `host`. The common name is used only if there are no subject alternative names.
pub(crate) fn is_for(certificate: &X509Certificate<'_>, host: &ServerName<'_>) -> bool {
    let host = host.to_str();
    let fits = |name: &str| match name.strip_prefix("*.").zip(host.split_once('.')) {
        Some((parent, (_, host_parent))) => {
            parent.eq_ignore_ascii_case(host_parent) && host.parse::<std::net::IpAddr>().is_err()
        }
        None => name.eq_ignore_ascii_case(&host),
    };
    match certificate.subject_alternative_name() {
        Ok(Some(names)) => names.value.general_names.iter().any(|name| match (name, host.parse()) {
            (GeneralName::DNSName(name), Err(_)) => fits(name),
            (GeneralName::IPAddress(octets), Ok(std::net::IpAddr::V4(ip))) => *octets == ip.octets(),
            (GeneralName::IPAddress(octets), Ok(std::net::IpAddr::V6(ip))) => *octets == ip.octets(),
            _ => false,
        }),
        Ok(None) => certificate.subject().iter_common_name().filter_map(|name| name.as_str().ok()).any(fits),
        Err(_) => false,
    }
}

#[cfg(fuzzing)]
pub fn fuzz(bytes: &[u8]) {
    let sent = [CertificateDer::from(bytes)];
    crate::issuer(&crate::to_pem(&sent[0]));
    crate::subject_and_issuer(&sent[0]);
    issuers(&sent[0], &sent);
    let Some(leaf) = parse(&sent[0]) else { return };
    ["b.a.test", "192.0.2.1"].into_iter().flat_map(ServerName::try_from).for_each(|name| _ = is_for(&leaf, &name));
    for purpose in [Purpose::Server, Purpose::Client] {
        unusual(&sent[0], purpose);
        assert!(verify(&leaf, &sent, &[], purpose, UnixTime::now()).is_err(), "nothing is trusted");
    }
}
