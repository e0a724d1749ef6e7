//! The terms on which a session was admitted, and whether an edit has since withdrawn them.

use std::net::IpAddr;
use std::rc::Rc;
use std::sync::Arc;

use loadline_http::ShownCertificate;
use loadline_model::{Owner, TlsMode};

use super::CloseReason;
use crate::guard::{ChosenHost, Handshake, Layer};
use crate::listener::Config;

pub(crate) struct Admission {
    layer: Layer,
    /// The owner of the virtual host that the client connected to. Only sessions with TLS or HTTP note it, and a
    /// [`ChosenHost`] has it instead.
    owner: Option<Arc<Owner>>,
    /// The version of the last guard that admitted the session.
    version: u32,
}

impl Admission {
    pub fn new(config: &Config) -> Self {
        let is_plain_http = config.http.is_some() && !config.terminates_tls();
        // On a Gateway, each request of a plain connection chooses its virtual host, so no owner has the connection.
        let has_port = |owner: &&Arc<Owner>| !matches!(***owner, Owner::Gateway(_) | Owner::Attached(_));
        Self {
            layer: if config.terminates_tls() { Layer::Handshaking } else { Layer::Plain },
            owner: is_plain_http.then(|| config.router.owner_for(None).filter(has_port).cloned()).flatten(),
            version: config.guard.version,
        }
    }

    pub fn after_handshake(handshake: Handshake, config: &Config) -> Self {
        if let Some(host) = config.tls_host(handshake.server_name.as_deref()) {
            return Self::by_host(ChosenHost::new(host, handshake.server_name.clone(), Some(handshake)), config);
        }
        let owner = config.router.owner_for(handshake.server_name.as_deref()).cloned();
        Self { layer: Layer::Tls(Box::new(handshake)), owner, version: config.guard.version }
    }

    pub fn by_host(chosen: ChosenHost, config: &Config) -> Self {
        Self { layer: Layer::Host(Box::new(chosen)), owner: None, version: config.guard.version }
    }

    pub fn has_tls(&self) -> bool {
        !matches!(self.layer, Layer::Plain)
    }

    pub fn server_name(&self) -> Option<&Rc<str>> {
        match &self.layer {
            Layer::Tls(handshake) => handshake.server_name.as_ref(),
            Layer::Host(chosen) => chosen.server_name.as_ref(),
            Layer::Plain | Layer::Handshaking => None,
        }
    }

    pub fn take_certificate(&mut self) -> Option<Box<ShownCertificate>> {
        if let Layer::Host(chosen) = &mut self.layer { chosen.certificate.take() } else { None }
    }

    pub fn tls_mode(&self) -> Option<TlsMode> {
        if let Layer::Host(chosen) = &self.layer { Some(chosen.mode) } else { None }
    }

    /// Why the session must end under `config`, if it must. `has_member` says that it is a stream to one member.
    pub fn objection(&mut self, config: &Config, client: IpAddr, has_member: bool) -> Option<CloseReason> {
        if self.version == config.guard.version {
            return None;
        }
        if !config.guard.admits(client, &self.layer) {
            return Some(CloseReason::Barred);
        }
        let objection = self.objection_of_host(config, has_member);
        if objection.is_none() {
            self.version = config.guard.version;
        }
        objection
    }

    fn objection_of_host(&mut self, config: &Config, has_member: bool) -> Option<CloseReason> {
        match (&mut self.layer, &config.tls_hosts) {
            // The connection is judged again when its handshake is over.
            (Layer::Handshaking, _) => None,
            (Layer::Host(chosen), Some(_)) => match config.tls_host(chosen.server_name.as_deref()) {
                Some(host) => chosen.objection(host, config.router.table().semantics),
                // A stream to one member drains, as it does when the whole listener is removed.
                None => (!has_member).then_some(CloseReason::ListenerClosed),
            },
            (Layer::Host(_), None) | (_, Some(_)) => Some(CloseReason::ProtocolChanged),
            (_, None) => {
                // A stream to one member can't reach the new owner's members, so it drains as after any other edit.
                let owner = self.owner.as_ref().filter(|_| !has_member)?;
                let present = config.router.owner_for(self.server_name().map(Rc::as_ref));
                (present != Some(owner)).then_some(CloseReason::OwnerChanged)
            }
        }
    }
}
