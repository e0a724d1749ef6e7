//! Decides which clients a listener admits. Open connections are judged too, so an edit that bars a client also ends
//! that client's connections.

use std::net::IpAddr;
use std::rc::Rc;
use std::sync::Arc;

use loadline_http::ShownCertificate;
use loadline_model::{Allow, Ciphers, ListenerPlan, Owner, RouteTable, Semantics, TlsMode, TlsVersion, VirtualHost};
use loadline_tls::ClientVerifier;
use rustls::pki_types::CertificateDer;

use crate::listener::TlsHost;
use crate::session::CloseReason;

#[derive(Debug)]
pub(crate) struct Guard {
    /// The version rises with each edit that may affect open connections, so a connection is checked once per such
    /// edit.
    pub version: u32,
    allow: Allow,
    /// This field and the next are set only where the listener terminates TLS.
    ciphers: Option<Ciphers>,
    client_ca: Option<Arc<str>>,
    verifier: Option<ClientVerifier>,
}

/// Whether a client's connection has TLS, and what its handshake agreed on.
pub(crate) enum Layer {
    Plain,
    /// A relay that another process has handed over to a listener with TLS stays in this state, since its server name
    /// is not known.
    Handshaking,
    Tls(Box<Handshake>),
    /// The listener's virtual hosts have TLS settings, and the server name has chosen one.
    Host(Box<ChosenHost>),
}

/// The terms on which a virtual host has taken a connection.
pub(crate) struct ChosenHost {
    pub server_name: Option<Rc<str>>,
    pub mode: TlsMode,
    /// The client's certificate, until the connection's HTTP side takes it for its filters.
    pub certificate: Option<Box<ShownCertificate>>,
    owner: Arc<Owner>,
    names: Arc<[String]>,
    /// The CAs that the host had at the handshake.
    client_ca: Option<Arc<str>>,
    /// This is `None` if the handshake went on to a member.
    handshake: Option<Handshake>,
    /// The CAs that the client's certificate was last verified by.
    verified_by: Option<Arc<str>>,
}

pub(crate) struct Handshake {
    pub server_name: Option<Rc<str>>,
    pub version: TlsVersion,
    pub suite: Suite,
    /// The certificates that the client showed.
    pub chain: Vec<CertificateDer<'static>>,
}

pub(crate) enum Suite {
    Rustls(rustls::CipherSuite),
    #[cfg(feature = "legacy-tls")]
    OpenSsl(&'static str),
}

impl Handshake {
    pub fn of(connection: &rustls::ServerConnection) -> Option<Self> {
        let is_newest = connection.protocol_version()? == rustls::ProtocolVersion::TLSv1_3;
        Some(Self {
            server_name: connection.server_name().map(Rc::from),
            version: if is_newest { TlsVersion::V1_3 } else { TlsVersion::V1_2 },
            suite: Suite::Rustls(connection.negotiated_cipher_suite()?.suite()),
            chain: connection.peer_certificates().unwrap_or_default().to_vec(),
        })
    }

    fn meets(&self, Ciphers { oldest, suites, .. }: &Ciphers) -> bool {
        let is_agreed = |name: &String| match self.suite {
            Suite::Rustls(suite) => loadline_tls::is_named(suite, name),
            #[cfg(feature = "legacy-tls")]
            Suite::OpenSsl(agreed) => agreed == name,
        };
        self.version >= *oldest && (suites.is_empty() || suites.iter().any(is_agreed))
    }
}

impl ChosenHost {
    pub fn new(host: &TlsHost, server_name: Option<Rc<str>>, handshake: Option<Handshake>) -> Self {
        Self {
            server_name,
            mode: host.settings.mode,
            certificate: handshake.as_ref().and_then(|handshake| host.describe_client(&handshake.chain)),
            owner: Arc::clone(&host.owner),
            names: Arc::clone(&host.names),
            client_ca: host.settings.client_ca.clone(),
            handshake,
            verified_by: host.required_ca().cloned(),
        }
    }

    /// Why the connection must end, now that its server name chooses `host`.
    pub fn objection(&mut self, host: &TlsHost, semantics: Semantics) -> Option<CloseReason> {
        if host.owner != self.owner {
            return Some(CloseReason::OwnerChanged);
        }
        // Among Ingresses, a server name moves to or from the default host whenever a host is added or removed.
        let has_moved = semantics == Semantics::Nginx && host.names != self.names;
        if host.settings.mode != self.mode {
            // A relay drains, and a request for a host that passes through is misdirected.
            return (!has_moved).then_some(CloseReason::ProtocolChanged);
        }
        // Filters go by what the handshake has found, so other CAs need another handshake.
        let has_other_ca = host.settings.client_ca != self.client_ca;
        if semantics == Semantics::Nginx && has_other_ca && (!has_moved || host.settings.client_ca.is_some()) {
            return Some(CloseReason::ClientCaChanged);
        }
        // The same CAs are not asked again, or an edit of another host would end clients whose certificate has expired.
        let ca = host.required_ca().filter(|ca| self.verified_by.as_ref() != Some(ca))?;
        let chain = self.handshake.as_ref().map_or(&[][..], |handshake| &handshake.chain);
        if !host.verifier().is_some_and(|verifier| verifier.accepts(chain)) {
            return Some(CloseReason::Barred);
        }
        self.verified_by = Some(Arc::clone(ca));
        None
    }
}

/// Whether each server name leads to the same owner, TLS mode and check of clients in both tables.
pub(crate) fn has_same_hosts(one: &RouteTable, other: &RouteTable) -> bool {
    fn terms(host: &VirtualHost) -> impl PartialEq {
        (&host.names, &host.owner, host.tls.as_ref().map(|tls| (tls.mode, &tls.client_ca, tls.admits_unverified)))
    }
    one.hosts.iter().map(terms).eq(other.hosts.iter().map(terms))
}

impl Guard {
    /// `has_same_hosts` says that [`has_same_hosts`] holds between the plan's table and the `previous` guard's.
    pub fn new(plan: &ListenerPlan, previous: Option<&Arc<Self>>, has_same_hosts: bool) -> Arc<Self> {
        let tls = Some(&plan.tls).filter(|_| !plan.certificates.is_empty());
        let (ciphers, client_ca) = (tls.map(|tls| &tls.ciphers), tls.and_then(|tls| tls.client_ca.as_ref()));
        let is_same = |former: &&Arc<Self>| {
            has_same_hosts
                && (&former.allow, former.ciphers.as_ref(), former.client_ca.as_ref())
                    == (&plan.allow, ciphers, client_ca)
        };
        previous.filter(is_same).cloned().unwrap_or_else(|| {
            Arc::new(Self {
                version: previous.map_or(0, |previous| previous.version.wrapping_add(1)),
                allow: plan.allow.clone(),
                ciphers: ciphers.cloned(),
                client_ca: client_ca.cloned(),
                verifier: client_ca.and_then(|pem| ClientVerifier::new(pem).ok()),
            })
        })
    }

    pub fn admits(&self, client: IpAddr, layer: &Layer) -> bool {
        let is_vouched_for = |chain: &[CertificateDer<'_>]| {
            self.client_ca.is_none() || self.verifier.as_ref().is_some_and(|verifier| verifier.accepts(chain))
        };
        let is_strong = |handshake: &Handshake| self.ciphers.as_ref().is_none_or(|ciphers| handshake.meets(ciphers));
        self.allow.admits(client)
            && match layer {
                Layer::Plain => is_vouched_for(&[]),
                // The connection is judged again when its handshake is over.
                Layer::Handshaking => true,
                Layer::Tls(handshake) => is_strong(handshake) && is_vouched_for(&handshake.chain),
                // The virtual host judges the client's certificate.
                Layer::Host(chosen) => chosen.handshake.as_ref().is_none_or(is_strong),
            }
    }
}
