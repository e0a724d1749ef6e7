use std::collections::HashMap;
use std::sync::Arc;

use loadline_model::{CertificatePlan, Challenge, ChallengeKind};
use rustls::ServerConfig;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;

use crate::certificate::{for_challenge, load};
use crate::{ALPN_HTTP1, ALPN_HTTP2, PROVIDER};

const ALPN_ACME: &[u8] = b"acme-tls/1";

/// How one listener terminates TLS 1.2 and 1.3.
#[derive(Clone, Debug)]
pub struct Server {
    pub config: Arc<ServerConfig>,
    /// For the CA's handshakes, while a challenge is open.
    challenge_config: Option<Arc<ServerConfig>>,
}

impl Server {
    /// Sessions of `previous` can be resumed with it. Those of other listeners can't.
    pub fn new(
        certificates: &[CertificatePlan],
        challenges: &[Challenge],
        is_http: bool,
        previous: Option<&Self>,
    ) -> Result<Self, rustls::Error> {
        let alpn: &[&[u8]] = if is_http { &[ALPN_HTTP2, ALPN_HTTP1] } else { &[] };
        let mut config = configure(ByName::of(certificates), alpn)?;
        match previous {
            Some(previous) => {
                (config.ticketer, config.session_storage) =
                    (Arc::clone(&previous.config.ticketer), Arc::clone(&previous.config.session_storage));
            }
            None => config.ticketer = rustls::crypto::aws_lc_rs::Ticketer::new()?,
        }
        let open = challenges.iter().filter(|challenge| challenge.kind == ChallengeKind::TlsAlpn01);
        let answer = |challenge: &Challenge| {
            (challenge.domain.clone(), for_challenge(&challenge.domain, &challenge.key_authorization).map(Arc::new))
        };
        let answers = ByName { named: open.map(answer).collect(), default: None };
        let challenge_config = (!answers.named.is_empty()).then(|| configure(answers, &[ALPN_ACME])).transpose()?;
        Ok(Self { config: Arc::new(config), challenge_config: challenge_config.map(Arc::new) })
    }

    /// The configuration for this handshake, if it is the CA's.
    pub fn for_challenge(&self, hello: &ClientHello<'_>) -> Option<Arc<ServerConfig>> {
        self.challenge_config.clone().filter(|_| hello.alpn().is_some_and(|offered| offered.eq([ALPN_ACME])))
    }
}

fn configure(resolver: ByName, alpn: &[&[u8]]) -> Result<ServerConfig, rustls::Error> {
    let builder = ServerConfig::builder_with_provider(Arc::clone(&PROVIDER)).with_safe_default_protocol_versions()?;
    let mut config = builder.with_no_client_auth().with_cert_resolver(Arc::new(resolver));
    config.alpn_protocols = alpn.iter().map(|protocol| protocol.to_vec()).collect();
    Ok(config)
}

/// `None` stands for a certificate that isn't there yet, and fails the handshake.
#[derive(Debug)]
struct ByName {
    named: HashMap<String, Option<Arc<CertifiedKey>>>,
    default: Option<Arc<CertifiedKey>>,
}

impl ByName {
    /// A name that was asked for beats one that a certificate happens to hold. Otherwise the earlier wins.
    fn of(plans: &[CertificatePlan]) -> Self {
        let key = |plan: &CertificatePlan| {
            plan.certificate.as_ref().and_then(|own| load(&own.chain, &own.key.0).ok()).map(Arc::new)
        };
        let keys: Vec<_> = plans.iter().map(key).collect();
        let asked = plans.iter().zip(&keys).flat_map(|(plan, key)| plan.name.iter().map(move |name| (name, key)));
        let held = plans
            .iter()
            .zip(&keys)
            .flat_map(|(plan, key)| plan.certificate.iter().flat_map(|own| &own.names).map(move |name| (name, key)));
        let mut named = HashMap::new();
        for (name, key) in asked.chain(held) {
            // One that is still being ordered doesn't hide one that is there.
            let served: &mut Option<_> = named.entry(name.clone()).or_default();
            *served = served.take().or_else(|| key.clone());
        }
        Self { named, default: keys.into_iter().next().flatten() }
    }
}

impl ResolvesServerCert for ByName {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let wildcard = |name: &str| self.named.get(&format!("*.{}", name.split_once('.')?.1));
        hello
            .server_name()
            .and_then(|name| self.named.get(name).or_else(|| wildcard(name)))
            .unwrap_or(&self.default)
            .clone()
    }
}
