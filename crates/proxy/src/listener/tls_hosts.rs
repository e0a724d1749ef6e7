//! The TLS of a listener on which the client's server name chooses a virtual host, and so a mode and certificates.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use loadline_http::ShownCertificate;
use loadline_model::{HostMatch, HostTls, ListenerPlan, Owner, RouteTable, TlsMode, TlsPlan, VirtualHost};
use loadline_tls::{ClientVerifier, Server};
use rustls::pki_types::CertificateDer;

#[derive(Debug)]
pub(crate) struct TlsHosts {
    /// One for each virtual host, in the table's order. A host that lacks TLS settings takes no connection.
    hosts: Vec<Option<Arc<TlsHost>>>,
    plan: TlsPlan,
    pub has_passthrough: bool,
    /// Some host passes its connections through, or relays the bytes in them.
    pub has_relays: bool,
    pub has_client_ca: bool,
}

/// One virtual host's TLS, ready for use. It lasts through every edit that leaves its settings alone.
#[derive(Debug)]
pub(crate) struct TlsHost {
    pub owner: Arc<Owner>,
    pub names: Arc<[String]>,
    pub settings: HostTls,
    /// This is `None` if the host passes through, or if rustls could not be set up.
    pub server: Option<Server>,
    /// This is made at its first use, which many hosts never have.
    verifier: OnceLock<Option<ClientVerifier>>,
}

impl TlsHosts {
    /// Returns `None` unless the table's hosts have TLS settings.
    pub fn new(plan: &ListenerPlan, table: &RouteTable, previous: Option<&Self>) -> Option<Self> {
        let modes = || table.hosts.iter().filter_map(|host| Some(host.tls.as_ref()?.mode));
        modes().next()?;
        let former: HashMap<_, _> = previous
            .iter()
            .flat_map(|previous| previous.hosts.iter().flatten())
            .map(|host| ((&host.owner, &host.names), host))
            .collect();
        let has_same_plan = previous.is_some_and(|previous| previous.plan == plan.tls);
        let build = |host: &VirtualHost| {
            let settings = host.tls.as_deref()?;
            Some(match former.get(&(&host.owner, &names_of(host))).copied() {
                Some(former) if has_same_plan && former.settings == *settings => Arc::clone(former),
                former => Arc::new(TlsHost::new(plan, host, settings, former.and_then(|host| host.server.as_ref()))),
            })
        };
        Some(Self {
            hosts: table.hosts.iter().map(build).collect(),
            plan: plan.tls.clone(),
            has_passthrough: modes().any(|mode| mode == TlsMode::Passthrough),
            has_relays: modes().any(|mode| mode != TlsMode::Https),
            has_client_ca: table.hosts.iter().flat_map(|host| &host.tls).any(|tls| tls.client_ca.is_some()),
        })
    }

    pub fn get(&self, number: usize) -> Option<&TlsHost> {
        self.hosts.get(number)?.as_deref()
    }
}

impl TlsHost {
    /// `previous` must have served the same names for the same owner, since its TLS sessions can be resumed.
    fn new(plan: &ListenerPlan, host: &VirtualHost, settings: &HostTls, previous: Option<&Server>) -> Self {
        let report = |error: &rustls::Error| {
            let (listener, VirtualHost { owner, section, .. }) = (plan.socket, host);
            tracing::error!(%listener, %owner, section, "cannot set up TLS: {error}");
        };
        let server = match settings.mode {
            TlsMode::Passthrough => None,
            _ => Server::for_host(&plan.tls, settings, previous).inspect_err(report).ok(),
        };
        Self {
            owner: Arc::clone(&host.owner),
            names: names_of(host),
            settings: settings.clone(),
            server,
            verifier: OnceLock::new(),
        }
    }

    /// Judges certificates outside a handshake. `None` if the host has no usable CA.
    pub fn verifier(&self) -> Option<&ClientVerifier> {
        self.verifier.get_or_init(|| ClientVerifier::new(self.settings.client_ca.as_ref()?).ok()).as_ref()
    }

    /// What filters are told of the chain that a client has shown, if the host leaves the verdict to them.
    pub fn describe_client(&self, chain: &[CertificateDer<'_>]) -> Option<Box<ShownCertificate>> {
        let leaf = chain.first().filter(|_| self.settings.admits_unverified)?;
        let mut shown = Box::<ShownCertificate>::default();
        shown.depth = self.verifier().and_then(|verifier| verifier.depth(chain));
        (shown.subject, shown.issuer) = loadline_tls::subject_and_issuer(leaf).unwrap_or_default();
        shown.pem = loadline_tls::to_pem(leaf);
        Some(shown)
    }

    /// The CAs that must have signed a client's certificate, if the host needs one.
    pub fn required_ca(&self) -> Option<&Arc<str>> {
        let HostTls { client_ca, mode, admits_unverified, .. } = &self.settings;
        client_ca.as_ref().filter(|_| *mode != TlsMode::Passthrough && !admits_unverified)
    }
}

fn names_of(host: &VirtualHost) -> Arc<[String]> {
    host.names.iter().map(HostMatch::to_string).collect()
}
