use std::net::IpAddr;
use std::sync::Arc;

use loadline_model::MemberTls;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

use crate::certificate::certificates;
use crate::{ALPN_HTTP1, ALPN_HTTP2, PROVIDER};

/// How a group's members are reached over TLS.
#[derive(Debug)]
pub struct Client {
    /// For HTTP/1.1, and for HTTP/2.
    configs: [Arc<ClientConfig>; 2],
    name: Option<ServerName<'static>>,
}

impl Client {
    pub fn new(tls: &MemberTls) -> Result<Self, Error> {
        let builder =
            ClientConfig::builder_with_provider(Arc::clone(&PROVIDER)).with_safe_default_protocol_versions()?;
        let config = match &tls.ca {
            Some(pem) => {
                let mut roots = RootCertStore::empty();
                roots.add_parsable_certificates(certificates(pem).unwrap_or_default());
                builder.with_root_certificates(roots).with_no_client_auth()
            }
            None => {
                builder.dangerous().with_custom_certificate_verifier(Arc::new(AnyCertificate)).with_no_client_auth()
            }
        };
        let offering = |protocol: &[u8]| {
            let mut config = config.clone();
            config.alpn_protocols = vec![protocol.to_vec()];
            Arc::new(config)
        };
        let name = tls
            .name
            .clone()
            .map(ServerName::try_from)
            .transpose()
            .map_err(|error| Error::General(error.to_string()))?;
        Ok(Self { configs: [offering(ALPN_HTTP1), offering(ALPN_HTTP2)], name })
    }

    pub fn for_member(&self, member: IpAddr, http2: bool) -> (Arc<ClientConfig>, ServerName<'static>) {
        (Arc::clone(&self.configs[usize::from(http2)]), self.name.clone().unwrap_or_else(|| member.into()))
    }
}

/// For a group that names no CA: the traffic is hidden from onlookers, but the member is taken on trust.
#[derive(Debug)]
struct AnyCertificate;

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &PROVIDER.signature_verification_algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &PROVIDER.signature_verification_algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        PROVIDER.signature_verification_algorithms.supported_schemes()
    }
}
