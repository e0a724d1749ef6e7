//! TLS settings that differ among the virtual hosts or the groups of one listener.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Certificate, CertificatePlan};

/// What happens to a TLS connection whose server name has chosen a virtual host.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct HostTls {
    pub mode: TlsMode,
    /// These are served whatever names they have. If none is usable, the host's handshakes fail.
    pub certificates: Vec<CertificatePlan>,
    /// The CAs that verify clients, as PEM. An empty string verifies no client.
    pub client_ca: Option<Arc<str>>,
    /// Clients are asked for a certificate, and are let in even if they show none or an invalid one.
    pub admits_unverified: bool,
    /// If no certificate is usable, the host serves one that this process has signed itself.
    #[serde(default)]
    pub falls_back_to_self_signed: bool,
    #[serde(default)]
    pub refuses_http2: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum TlsMode {
    /// The handshake goes on to a member.
    #[default]
    Passthrough,
    /// Loadline ends TLS, and relays the bytes in it.
    Terminate,
    /// Loadline ends TLS, and serves HTTP in it.
    Https,
}

/// The settings for TLS to a group's members that [`MemberTls`](crate::MemberTls) lacks.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct MemberTlsDetails {
    /// If this list is not empty, a member's certificate must have one of these, in place of the name sent as SNI.
    pub alt_names: Vec<AltName>,
    /// Members are verified by the machine's CAs, in place of the group's.
    pub trusts_system: bool,
    /// The group's name is verified, but not sent as SNI.
    #[serde(default)]
    pub omits_sni: bool,
    /// The certificate to show to members that ask for one.
    pub client_certificate: Option<Arc<Certificate>>,
}

/// A subject alternative name of a certificate.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum AltName {
    Dns(String),
    Uri(String),
}
