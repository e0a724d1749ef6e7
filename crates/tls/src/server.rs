use std::collections::HashMap;
use std::sync::Arc;

use loadline_model::{CertificatePlan, Challenge, ChallengeKind, Ciphers, HostTls, TlsMode, TlsPlan, TlsVersion};
use rustls::ServerConfig;
use rustls::crypto::CryptoProvider;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;

use crate::certificate::for_challenge;
use crate::suites::modern;
use crate::verifiers::LenientVerifier;
use crate::{ALPN_HTTP2, ALPN_OF_HTTP, ClientVerifier, PROVIDER, keys};

const ALPN_ACME: &[u8] = b"acme-tls/1";

/// How one listener or one virtual host terminates TLS 1.2 and 1.3.
#[derive(Clone, Debug)]
pub struct Server {
    pub config: Arc<ServerConfig>,
    /// The configuration for the ACME CA's handshakes, while a TLS-ALPN-01 challenge is open.
    challenge_config: Option<Arc<ServerConfig>>,
    clients: ClientCheck,
}

/// What a server asks of its clients' certificates.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct ClientCheck {
    ca: Option<Arc<str>>,
    admits_unverified: bool,
}

impl Server {
    /// The new server can resume the TLS sessions of `previous`, but not those of other listeners.
    pub fn new(
        certificates: &[CertificatePlan],
        challenges: &[Challenge],
        is_http: bool,
        previous: Option<&Self>,
    ) -> Result<Self, rustls::Error> {
        Self::with_plan(&TlsPlan::default(), certificates, challenges, is_http, previous)
    }

    /// Builds a server with the versions and suites of `plan` that rustls supports. Fails if there are none.
    pub fn with_plan(
        plan: &TlsPlan,
        certificates: &[CertificatePlan],
        challenges: &[Challenge],
        is_http: bool,
        previous: Option<&Self>,
    ) -> Result<Self, rustls::Error> {
        let clients = ClientCheck { ca: plan.client_ca.clone(), admits_unverified: false };
        let names = Names::of(certificates, certificates.iter().map(key_of).collect());
        let config = configure(&plan.ciphers, &clients, names, &protocols(plan, is_http))?;
        let open = challenges.iter().filter(|challenge| challenge.kind == ChallengeKind::TlsAlpn01);
        let answer = |challenge: &Challenge| {
            (
                challenge.domain.clone(),
                Vec::from_iter(for_challenge(&challenge.domain, &challenge.key_authorization).map(Arc::new)),
            )
        };
        let answers = Names { named: open.map(answer).collect(), default: Vec::new() };
        let challenge_config = (!answers.named.is_empty())
            .then(|| configure(&Ciphers::default(), &ClientCheck::default(), answers, &[ALPN_ACME]))
            .transpose()?;
        Ok(Self { challenge_config: challenge_config.map(Arc::new), ..Self::resuming(config, clients, previous)? })
    }

    /// Builds the server of one virtual host, with the versions and suites of its listener's `plan`.
    /// It can resume the TLS sessions of `previous`, unless that checked its clients in another way.
    pub fn for_host(plan: &TlsPlan, host: &HostTls, previous: Option<&Self>) -> Result<Self, rustls::Error> {
        let clients = ClientCheck { ca: host.client_ca.clone(), admits_unverified: host.admits_unverified };
        let usable = host.certificates.iter().filter_map(|plan| Some((plan.clone(), Some(key_of(plan)?))));
        let (certificates, keys): (Vec<_>, Vec<_>) = usable.unzip();
        let mut names = Names::of(&certificates, keys);
        if certificates.is_empty() && host.falls_back_to_self_signed {
            names.default.push(keys::fallback()?);
        }
        let mut alpn = protocols(plan, host.mode == TlsMode::Https);
        alpn.retain(|protocol| !host.refuses_http2 || *protocol != ALPN_HTTP2);
        Self::resuming(configure(&plan.ciphers, &clients, names, &alpn)?, clients, previous)
    }

    /// A resumed session is not checked again, so it must not outlast the check that admitted it.
    fn resuming(
        mut config: ServerConfig,
        clients: ClientCheck,
        previous: Option<&Self>,
    ) -> Result<Self, rustls::Error> {
        match previous.filter(|previous| previous.clients == clients) {
            Some(previous) => {
                (config.ticketer, config.session_storage) =
                    (Arc::clone(&previous.config.ticketer), Arc::clone(&previous.config.session_storage));
            }
            None => config.ticketer = rustls::crypto::aws_lc_rs::Ticketer::new()?,
        }
        Ok(Self { config: Arc::new(config), challenge_config: None, clients })
    }

    pub fn has_challenge(&self) -> bool {
        self.challenge_config.is_some()
    }

    /// Returns the challenge configuration if `hello` comes from an ACME CA that is validating a challenge.
    pub fn for_challenge(&self, hello: &ClientHello<'_>) -> Option<Arc<ServerConfig>> {
        self.challenge_config.clone().filter(|_| hello.alpn().is_some_and(|offered| offered.eq([ALPN_ACME])))
    }
}

fn key_of(plan: &CertificatePlan) -> Option<Arc<CertifiedKey>> {
    keys::shared(plan.certificate.as_ref()?)
}

fn protocols(plan: &TlsPlan, is_http: bool) -> Vec<&[u8]> {
    if is_http { ALPN_OF_HTTP.into() } else { plan.alpn.iter().map(String::as_bytes).collect() }
}

fn configure(
    Ciphers { oldest, newest, suites }: &Ciphers,
    clients: &ClientCheck,
    names: Names<Arc<CertifiedKey>>,
    alpn: &[&[u8]],
) -> Result<ServerConfig, rustls::Error> {
    let mut provider = CryptoProvider::clone(&PROVIDER);
    provider
        .cipher_suites
        .retain(|suite| suites.is_empty() || suites.iter().any(|name| modern(name) == Some(suite.suite())));
    let has_suite = |version| provider.cipher_suites.iter().any(|suite| suite.version() == version);
    let versions =
        [(TlsVersion::V1_3, &rustls::version::TLS13), (TlsVersion::V1_2, &rustls::version::TLS12)].into_iter();
    let versions: Vec<_> = versions
        .filter(|(number, version)| (oldest..=newest).contains(&number) && has_suite(*version))
        .map(|(_, version)| version)
        .collect();
    let builder = ServerConfig::builder_with_provider(Arc::new(provider)).with_protocol_versions(&versions)?;
    let builder = match &clients.ca {
        None => builder.with_no_client_auth(),
        Some(pem) if clients.admits_unverified => {
            builder.with_client_cert_verifier(Arc::new(LenientVerifier::new(pem)))
        }
        Some(pem) => builder.with_client_cert_verifier(Arc::new(ClientVerifier::new(pem)?)),
    };
    let mut config = builder.with_cert_resolver(Arc::new(names));
    config.alpn_protocols = alpn.iter().map(|protocol| protocol.to_vec()).collect();
    Ok(config)
}

/// The certificates to serve for each name, the best first.
/// A certificate that isn't available yet adds nothing to its name's list, and an empty list fails the handshake.
#[derive(Debug)]
pub struct Names<T> {
    named: HashMap<String, Vec<T>>,
    default: Vec<T>,
}

impl<T: Clone> Names<T> {
    /// `keys` has one entry for each plan. A name that a plan asks for takes precedence over a name that a certificate
    /// merely contains. Otherwise the earlier plan wins.
    pub fn of(plans: &[CertificatePlan], keys: Vec<Option<T>>) -> Self {
        let asked = plans.iter().zip(&keys).flat_map(|(plan, key)| plan.name.iter().map(move |name| (name, key)));
        let held = plans.iter().zip(&keys).flat_map(|(plan, key)| {
            plan.certificate.iter().flat_map(|certificate| &certificate.names).map(move |name| (name, key))
        });
        let mut named: HashMap<String, Vec<T>> = HashMap::new();
        for (name, key) in asked.chain(held) {
            named.entry(name.clone()).or_default().extend(key.clone());
        }
        // The first certificate's name may have another certificate, with a different key type.
        let first = plans.first().and_then(|plan| plan.certificate.as_ref()?.names.first());
        let others = first.and_then(|name| named.get(name)).into_iter().flatten().cloned();
        let default = keys.into_iter().next().flatten().map(|key| std::iter::once(key).chain(others).collect());
        Self { named, default: default.unwrap_or_default() }
    }

    /// The best certificate for `name`, which must be in lower case.
    pub fn get(&self, name: Option<&str>) -> Option<&T> {
        self.all(name).next()
    }

    /// Every certificate for `name`, since a client may be unable to use the first.
    pub fn all(&self, name: Option<&str>) -> impl Iterator<Item = &T> + use<'_, T> {
        let exact = name.and_then(|name| self.named.get(name));
        let wildcard = || self.named.get(&format!("*.{}", name?.split_once('.')?.1));
        exact.or_else(wildcard).unwrap_or(&self.default).iter()
    }
}

impl ResolvesServerCert for Names<Arc<CertifiedKey>> {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        // rustls has already left out the schemes for which the client has no suite.
        let is_usable =
            |certified: &&Arc<CertifiedKey>| certified.key.choose_scheme(hello.signature_schemes()).is_some();
        self.all(hello.server_name()).find(is_usable).cloned()
    }
}
