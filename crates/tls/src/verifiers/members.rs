//! Verifies a member's certificate against its group's CAs and names.

use loadline_model::{AltName, MemberTls, MemberTlsDetails};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, SignatureScheme};

use super::{Authorities, Signed, alt_names, signed_in_tls12, signed_in_tls13};
use crate::PROVIDER;
use crate::chain::{self, Purpose};

#[derive(Debug)]
pub(crate) enum MemberVerifier {
    /// Used for a group that names no CA. The traffic is encrypted, but the member is not authenticated.
    Trusting,
    Checking {
        authorities: Authorities,
        has_name: bool,
        /// If there are any, they are checked in place of the server name.
        alt_names: Vec<AltName>,
    },
}

impl MemberVerifier {
    pub fn new(tls: &MemberTls, details: &MemberTlsDetails) -> Result<Self, Error> {
        let authorities = match &tls.ca {
            _ if details.trusts_system => Authorities::of_system()?,
            None if details.alt_names.is_empty() => return Ok(Self::Trusting),
            // A name proves nothing unless a CA has signed it, so names with no CA admit no member.
            ca => Authorities::from_pem(ca.as_deref().unwrap_or_default()),
        };
        Ok(Self::Checking { authorities, has_name: tls.name.is_some(), alt_names: details.alt_names.clone() })
    }
}

impl ServerCertVerifier for MemberVerifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        sent: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Self::Checking { authorities: Authorities { trusted, roots }, has_name, alt_names } = self else {
            return Ok(ServerCertVerified::assertion());
        };
        let is_pinned = trusted.iter().any(|anchor| anchor == leaf);
        let unusual = if is_pinned { chain::parse(leaf) } else { chain::unusual(leaf, Purpose::Server) };
        let is_right = match unusual {
            Some(unusual) => {
                chain::verify(&unusual, sent, trusted, Purpose::Server, now)?;
                match alt_names[..] {
                    // A pinned certificate identifies the member better than an address in it would, so only a
                    // configured name is checked.
                    [] => (is_pinned && !has_name) || chain::is_for(&unusual, host),
                    _ => alt_names::has_any(leaf, alt_names),
                }
            }
            None => {
                let (usual, algorithms) =
                    (ParsedCertificate::try_from(leaf)?, PROVIDER.signature_verification_algorithms);
                verify_server_cert_signed_by_trust_anchor(&usual, roots, sent, now, algorithms.all)?;
                match alt_names[..] {
                    [] => verify_server_name(&usual, host).map(|()| true)?,
                    _ => alt_names::has_any(leaf, alt_names),
                }
            }
        };
        is_right.then(ServerCertVerified::assertion).ok_or(CertificateError::NotValidForName.into())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Signed {
        match self {
            Self::Trusting => Ok(HandshakeSignatureValid::assertion()),
            Self::Checking { .. } => signed_in_tls12(message, leaf, signed),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Signed {
        match self {
            Self::Trusting => Ok(HandshakeSignatureValid::assertion()),
            Self::Checking { .. } => signed_in_tls13(message, leaf, signed),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        PROVIDER.signature_verification_algorithms.supported_schemes()
    }
}
