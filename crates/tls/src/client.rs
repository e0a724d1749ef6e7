use std::net::IpAddr;
use std::sync::Arc;

use loadline_model::{Certificate, MemberTls, MemberTlsDetails};
use rustls::pki_types::ServerName;
use rustls::sign::SingleCertAndKey;
use rustls::{ClientConfig, Error};

use crate::certificate::load;
use crate::verifiers::MemberVerifier;
use crate::{ALPN_HTTP1, ALPN_HTTP2, PROVIDER};

/// How a group's members are reached over TLS.
#[derive(Debug)]
pub struct Client {
    /// The configuration for HTTP/1.1, followed by the one for HTTP/2.
    configs: [Arc<ClientConfig>; 2],
    without_alpn: Arc<ClientConfig>,
    name: Option<ServerName<'static>>,
}

impl Client {
    pub fn new(tls: &MemberTls) -> Result<Self, Error> {
        Self::with_details(tls, &MemberTlsDetails::default())
    }

    pub fn with_details(tls: &MemberTls, details: &MemberTlsDetails) -> Result<Self, Error> {
        let builder =
            ClientConfig::builder_with_provider(Arc::clone(&PROVIDER)).with_safe_default_protocol_versions()?;
        let builder =
            builder.dangerous().with_custom_certificate_verifier(Arc::new(MemberVerifier::new(tls, details)?));
        let mut config = match &details.client_certificate {
            Some(certificate) => builder.with_client_cert_resolver(Arc::new(identity(certificate)?)),
            None => builder.with_no_client_auth(),
        };
        config.enable_sni = !details.omits_sni;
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
        Ok(Self { configs: [offering(ALPN_HTTP1), offering(ALPN_HTTP2)], without_alpn: Arc::new(config), name })
    }

    pub fn for_member(&self, member: IpAddr, http2: bool) -> (Arc<ClientConfig>, ServerName<'static>) {
        (Arc::clone(&self.configs[usize::from(http2)]), self.name_of(member))
    }

    /// Like [`for_member`](Self::for_member), but offers no protocol, since a member may refuse one that it lacks.
    pub fn for_unknown_protocol(&self, member: IpAddr) -> (Arc<ClientConfig>, ServerName<'static>) {
        (Arc::clone(&self.without_alpn), self.name_of(member))
    }

    fn name_of(&self, member: IpAddr) -> ServerName<'static> {
        self.name.clone().unwrap_or_else(|| member.into())
    }
}

fn identity(certificate: &Certificate) -> Result<SingleCertAndKey, Error> {
    let loaded = load(&certificate.chain, &certificate.key.0);
    loaded.map(Into::into).map_err(|error| Error::General(format!("the client certificate is unusable: {error}")))
}
