//! Verifies a client's certificate against the CAs of its listener or its virtual host.

use std::sync::Arc;

use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{DigitallySignedStruct, DistinguishedName, Error, SignatureScheme};

use super::{Authorities, Signed, signed_in_tls12, signed_in_tls13};
use crate::PROVIDER;
use crate::chain::{self, Purpose};

/// Verifies a listener's clients against its CAs.
#[derive(Debug)]
pub struct ClientVerifier {
    trusted: Arc<[CertificateDer<'static>]>,
    usual: Arc<dyn ClientCertVerifier>,
}

impl ClientVerifier {
    /// Fails if `pem` has no usable CA.
    pub fn new(pem: &str) -> Result<Self, Error> {
        let Authorities { trusted, roots } = Authorities::from_pem(pem);
        let usual = WebPkiClientVerifier::builder_with_provider(roots, Arc::clone(&PROVIDER)).build();
        Ok(Self { trusted, usual: usual.map_err(|error| Error::General(error.to_string()))? })
    }

    /// Whether the CAs accept `chain` at the current time.
    pub fn accepts(&self, chain: &[CertificateDer<'_>]) -> bool {
        chain.split_first().is_some_and(|(leaf, sent)| self.verify_client_cert(leaf, sent, UnixTime::now()).is_ok())
    }

    /// How many of the intermediate CAs in `chain` it takes to reach one of the CAs. `None` if they don't accept it.
    pub fn depth(&self, chain: &[CertificateDer<'_>]) -> Option<u8> {
        let (leaf, sent) = chain.split_first()?;
        let (issuers, now) = (chain::issuers(leaf, sent), UnixTime::now());
        let suffice = |issuers: &[CertificateDer<'_>]| self.verify_client_cert(leaf, issuers, now).is_ok();
        let fewest = (0..=issuers.len()).find(|count| suffice(&issuers[..*count]));
        // Two issuers may have one name, and then only a search finds the path. It can't be longer than all of them.
        let depth = fewest.or_else(|| suffice(sent).then_some(sent.len()))?;
        Some(u8::try_from(depth).unwrap_or(u8::MAX))
    }
}

impl ClientCertVerifier for ClientVerifier {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.usual.root_hint_subjects()
    }

    fn verify_client_cert(
        &self,
        leaf: &CertificateDer<'_>,
        sent: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        let Some(unusual) = chain::unusual(leaf, Purpose::Client) else {
            return self.usual.verify_client_cert(leaf, sent, now);
        };
        chain::verify(&unusual, sent, &self.trusted, Purpose::Client, now)?;
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Signed {
        signed_in_tls12(message, leaf, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Signed {
        signed_in_tls13(message, leaf, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.usual.supported_verify_schemes()
    }
}

/// Asks for a certificate, and admits a client that shows any or none.
///
/// A client that shows one must still prove that it has the key, since a later edit may judge its connection by it.
#[derive(Debug)]
pub(crate) struct LenientVerifier {
    subjects: Vec<DistinguishedName>,
}

impl LenientVerifier {
    /// The CAs in `pem` only help a client to choose its certificate.
    pub fn new(pem: &str) -> Self {
        Self { subjects: Authorities::from_pem(pem).roots.subjects() }
    }
}

impl ClientCertVerifier for LenientVerifier {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &self.subjects
    }

    fn verify_client_cert(
        &self,
        _leaf: &CertificateDer<'_>,
        _sent: &[CertificateDer<'_>],
        _now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Signed {
        signed_in_tls12(message, leaf, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Signed {
        signed_in_tls13(message, leaf, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        PROVIDER.signature_verification_algorithms.supported_schemes()
    }
}
