//! Verifies the certificates of members and of clients.

mod alt_names;
mod clients;
mod members;

use std::sync::{Arc, LazyLock};

pub use clients::ClientVerifier;
pub(crate) use clients::LenientVerifier;
pub(crate) use members::MemberVerifier;
use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::{verify_tls12_signature, verify_tls13_signature_with_raw_key};
use rustls::pki_types::CertificateDer;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore};
use x509_parser::x509::X509Version;

use crate::certificate::certificates;
use crate::{PROVIDER, chain};

type Signed = Result<HandshakeSignatureValid, Error>;

const NO_SYSTEM_CAS: &str =
    "this machine has no CA certificates; install them or name their file in SSL_CERT_FILE, and restart Loadline";

/// The trusted CAs, both as [`chain`] reads them and as webpki does.
#[derive(Clone, Debug)]
pub(crate) struct Authorities {
    trusted: Arc<[CertificateDer<'static>]>,
    roots: Arc<RootCertStore>,
}

impl Authorities {
    fn new(trusted: Vec<CertificateDer<'static>>) -> Self {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(trusted.iter().cloned());
        Self { trusted: trusted.into(), roots: Arc::new(roots) }
    }

    fn from_pem(pem: &str) -> Self {
        Self::new(certificates(pem).unwrap_or_default())
    }

    /// The machine's CAs, which are read at the first call.
    fn of_system() -> Result<Self, Error> {
        static SYSTEM: LazyLock<Authorities> =
            LazyLock::new(|| Authorities::new(rustls_native_certs::load_native_certs().certs));
        if SYSTEM.roots.is_empty() { Err(Error::General(NO_SYSTEM_CAS.into())) } else { Ok(SYSTEM.clone()) }
    }
}

fn signed_in_tls12(message: &[u8], certificate: &CertificateDer<'_>, signed: &DigitallySignedStruct) -> Signed {
    let supported = &PROVIDER.signature_verification_algorithms;
    let Some(old) = chain::parse(certificate).filter(|parsed| parsed.version() == X509Version::V1) else {
        return verify_tls12_signature(message, certificate, signed, supported);
    };
    let key = &old.public_key().subject_public_key.data;
    let mut algorithms =
        supported.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme).flat_map(|(_, all)| *all);
    let is_valid = algorithms.any(|algorithm| algorithm.verify_signature(key, message, signed.signature()).is_ok());
    is_valid.then(HandshakeSignatureValid::assertion).ok_or(CertificateError::BadSignature.into())
}

fn signed_in_tls13(message: &[u8], certificate: &CertificateDer<'_>, signed: &DigitallySignedStruct) -> Signed {
    let key = chain::parse(certificate).ok_or(CertificateError::BadEncoding)?.tbs_certificate.subject_pki.raw;
    verify_tls13_signature_with_raw_key(message, &key.into(), signed, &PROVIDER.signature_verification_algorithms)
}
