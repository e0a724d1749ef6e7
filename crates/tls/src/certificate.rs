use aws_lc_rs::digest::{SHA256, digest};
use loadline_model::{CaKind, Certificate, Private};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use x509_parser::extensions::GeneralName;

use crate::PROVIDER;

/// Why a chain and its key can't be served.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("{}", self.message())]
pub(crate) enum LoadError {
    ChainNotPem,
    KeyNotPem,
    UnsupportedKey,
    KeyMismatch,
}

impl LoadError {
    /// The error's text. It is static because [`read_certificate`] returns it.
    fn message(self) -> &'static str {
        match self {
            Self::ChainNotPem => "the certificate is not PEM that begins with BEGIN CERTIFICATE",
            Self::KeyNotPem => "the key is not an unencrypted private key in PEM",
            Self::UnsupportedKey => "the key must be RSA of 2048 bits or more, ECDSA or Ed25519",
            Self::KeyMismatch => "the key does not belong to the first certificate of the chain",
        }
    }
}

/// Parses a PEM chain and its key. The error says what is wrong, and quotes neither input.
pub fn read_certificate(chain: &str, key: &str) -> Result<Certificate, &'static str> {
    let loaded = load(chain, key).map_err(LoadError::message)?;
    let leaf = loaded.cert.first().and_then(|der| x509_parser::parse_x509_certificate(der).ok());
    let (_, leaf) = leaf.ok_or("the certificate is not valid X.509")?;
    let alternatives =
        leaf.subject_alternative_name().ok().flatten().into_iter().flat_map(|names| &names.value.general_names);
    let mut names: Vec<&str> = alternatives
        .filter_map(|name| if let GeneralName::DNSName(name) = name { Some(*name) } else { None })
        .collect();
    if names.is_empty() {
        names.extend(leaf.subject().iter_common_name().filter_map(|name| name.as_str().ok()));
    }
    Ok(Certificate {
        chain: plain(chain),
        key: Private(plain(key)),
        names: names.into_iter().map(|name| loadline_model::printable(&name.to_ascii_lowercase())).collect(),
        not_before: leaf.validity().not_before.timestamp(),
        not_after: leaf.validity().not_after.timestamp(),
    })
}

/// Removes every byte-order mark, since files that were joined have one at each start.
fn plain(pem: &str) -> String {
    pem.replace('\u{feff}', "")
}

pub(crate) fn load(chain: &str, key: &str) -> Result<CertifiedKey, LoadError> {
    let chain = certificates(chain).ok_or(LoadError::ChainNotPem)?;
    let key = PrivateKeyDer::from_pem_slice(plain(key).as_bytes()).map_err(|_| LoadError::KeyNotPem)?;
    let key = PROVIDER.key_provider.load_private_key(key);
    let loaded = CertifiedKey::new(chain, key.map_err(|_| LoadError::UnsupportedKey)?);
    match loaded.keys_match() {
        Err(rustls::Error::InconsistentKeys(rustls::InconsistentKeys::KeyMismatch)) => Err(LoadError::KeyMismatch),
        // rustls can still serve a certificate that it can't parse, such as one of X.509 version 1.
        _ => Ok(loaded),
    }
}

/// The certificates in a PEM text, if it has any and all can be decoded.
pub fn certificates(pem: &str) -> Option<Vec<CertificateDer<'static>>> {
    CertificateDer::pem_slice_iter(plain(pem).as_bytes())
        .collect::<Result<Vec<_>, _>>()
        .ok()
        .filter(|chain| !chain.is_empty())
}

pub fn is_ca_bundle(pem: &str) -> bool {
    certificates(pem).is_some()
}

/// A hash that identifies a chain, as 32 hexadecimal digits.
pub fn fingerprint(chain: &str) -> String {
    digest(&SHA256, chain.as_bytes()).as_ref()[..16].iter().map(|byte| format!("{byte:02x}")).collect()
}

/// A new chain and key, as PEM.
pub fn self_signed(name: &str) -> Result<(String, String), rcgen::Error> {
    let made = rcgen::generate_simple_self_signed([name.to_owned()])?;
    Ok((made.cert.pem(), made.signing_key.serialize_pem()))
}

/// A new ECDSA key on P-256, as PEM.
pub fn new_key() -> Result<String, rcgen::Error> {
    Ok(rcgen::KeyPair::generate()?.serialize_pem())
}

/// A request for a certificate of these names, as DER.
pub fn signing_request(names: &[String], key: &str) -> Result<Vec<u8>, rcgen::Error> {
    let mut params = rcgen::CertificateParams::new(names)?;
    params.distinguished_name = rcgen::DistinguishedName::new();
    Ok(params.serialize_request(&rcgen::KeyPair::from_pem(key)?)?.der().to_vec())
}

/// The certificate that answers a TLS-ALPN-01 challenge (RFC 8737).
pub(crate) fn for_challenge(domain: &str, key_authorization: &str) -> Option<CertifiedKey> {
    let mut params = rcgen::CertificateParams::new([domain.to_owned()]).ok()?;
    let proof = digest(&SHA256, key_authorization.as_bytes());
    params.custom_extensions.push(rcgen::CustomExtension::new_acme_identifier(proof.as_ref()));
    let key = rcgen::KeyPair::generate().ok()?;
    load(&params.self_signed(&key).ok()?.pem(), &key.serialize_pem()).ok()
}

/// The certificates of `pem` that are CAs of this kind, as PEM.
pub fn authorities(pem: &str, kind: CaKind) -> String {
    let fits = |block: &&str| {
        let Some(der) = certificates(block).and_then(|mut found| found.pop()) else { return false };
        x509_parser::parse_x509_certificate(&der).is_ok_and(|(_, certificate)| {
            let is_root = certificate.subject().as_raw() == certificate.issuer().as_raw();
            if kind == CaKind::Root { is_root } else { !is_root && certificate.is_ca() }
        })
    };
    pem.split_inclusive("-----END CERTIFICATE-----").filter(fits).flat_map(|block| [block, "\n"]).collect()
}
