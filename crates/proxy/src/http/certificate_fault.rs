//! Why a member's certificate was refused, in one byte, since every request has room for a refusal.

use rustls::CertificateError;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum CertificateFault {
    UnknownIssuer,
    Expired,
    NotValidYet,
    OtherName,
    Other,
}

impl CertificateFault {
    pub fn of(error: &CertificateError) -> Self {
        match error {
            CertificateError::UnknownIssuer | CertificateError::BadSignature => Self::UnknownIssuer,
            CertificateError::Expired | CertificateError::ExpiredContext { .. } => Self::Expired,
            CertificateError::NotValidYet | CertificateError::NotValidYetContext { .. } => Self::NotValidYet,
            CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. } => Self::OtherName,
            _ => Self::Other,
        }
    }

    /// Clients read these words, so they quote nothing from the certificate.
    pub fn details(self) -> &'static str {
        match self {
            Self::UnknownIssuer => "the member's certificate is not signed by the configured CA",
            Self::Expired => "the member's certificate has expired",
            Self::NotValidYet => "the member's certificate is not valid yet",
            Self::OtherName => {
                "the member's certificate is not for its configured name, or for its address if it has no name"
            }
            Self::Other => "the member's certificate did not verify",
        }
    }
}
