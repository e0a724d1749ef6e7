//! Merges a Gateway's listeners with those of its ListenerSets, and finds the conflicts among them.

use std::collections::BTreeMap;

use loadline_model::gateway::{FromNamespaces, GROUP, ListenerSpec, ListenerTlsMode};
use loadline_model::{Protocol, Record, ResourceId, ResourceKind, Spec};

use super::attachment::admits;
use super::{Fault, Gateway, seniority};
use crate::world::{Link, View};

/// The limit on the listeners of a Gateway and its ListenerSets together. It is also a balancer's limit on ports.
const MAX_LISTENERS: usize = 1024;

/// What a listener speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    Http,
    Https,
    Passthrough,
    Terminate,
    Tcp,
    Udp,
}

impl Mode {
    pub fn of(spec: &ListenerSpec) -> Result<Self, &'static str> {
        let passes = spec.tls.as_ref().is_some_and(|tls| tls.mode == ListenerTlsMode::Passthrough);
        match spec.protocol.as_str() {
            "HTTP" => Ok(Self::Http),
            "HTTPS" if passes => Err("is HTTPS, which can't pass TLS through; use TLS"),
            "HTTPS" => Ok(Self::Https),
            "TLS" if passes => Ok(Self::Passthrough),
            "TLS" => Ok(Self::Terminate),
            "TCP" => Ok(Self::Tcp),
            "UDP" => Ok(Self::Udp),
            _ => Err("must be HTTP, HTTPS, TLS, TCP or UDP"),
        }
    }

    pub fn protocol(self) -> Protocol {
        if self == Self::Udp { Protocol::Udp } else { Protocol::Tcp }
    }

    pub fn is_http(self) -> bool {
        matches!(self, Self::Http | Self::Https)
    }

    pub fn has_tls(self) -> bool {
        matches!(self, Self::Https | Self::Passthrough | Self::Terminate)
    }

    pub fn has_hostnames(self) -> bool {
        !matches!(self, Self::Tcp | Self::Udp)
    }

    /// Whether Loadline sees the client's bytes in the clear, and so may use TLS of its own to the members.
    pub fn may_encrypt(self) -> bool {
        self.is_http() || self == Self::Terminate
    }

    /// The listener that a Gateway's record has for this port, if it suits this mode.
    pub fn recorded(self, record: &Record, port: u16) -> Option<&loadline_model::Listener> {
        let found =
            record.intent.listeners.iter().find(|found| (found.port, found.protocol) == (port, self.protocol()));
        found.filter(|found| self.has_tls() || found.http.is_some() == self.is_http())
    }

    fn route_kinds(self) -> &'static [ResourceKind] {
        match self {
            Self::Http | Self::Https => &[ResourceKind::HttpRoute, ResourceKind::GrpcRoute],
            Self::Passthrough | Self::Terminate => &[ResourceKind::TlsRoute],
            Self::Tcp => &[ResourceKind::TcpRoute],
            Self::Udp => &[ResourceKind::UdpRoute],
        }
    }

    /// Whether a client of one mode can be told from a client of the other by a host name.
    fn may_share_a_port(self, other: Self) -> bool {
        (self.has_tls() && other.has_tls()) || (self, other) == (Self::Http, Self::Http)
    }
}

/// The kinds of route that a listener both allows and can serve.
pub(crate) fn supported_kinds(spec: &ListenerSpec) -> impl Iterator<Item = ResourceKind> {
    let allowed = &spec.allowed_routes.kinds;
    Mode::of(spec).map_or(&[][..], Mode::route_kinds).iter().copied().filter(move |kind| {
        allowed.is_empty() || allowed.iter().any(|allowed| allowed.group == GROUP && allowed.kind == kind.name())
    })
}

/// A listener of a Gateway or of one of its ListenerSets.
pub(crate) struct Listener<'a> {
    pub parent: &'a ResourceId,
    /// The listener's place in its parent's list.
    pub number: usize,
    pub spec: &'a ListenerSpec,
    /// The error says why the listener gets no part of a port.
    pub mode: Result<Mode, Fault>,
}

impl Listener<'_> {
    pub fn field(&self, name: &str) -> String {
        format!("spec.listeners[{}].{name}", self.number)
    }

    fn hostname(&self) -> Option<&str> {
        self.spec.hostname.as_deref()
    }

    fn port(&self) -> Option<(u16, Protocol)> {
        Some((self.spec.port, self.mode.as_ref().ok()?.protocol()))
    }

    fn conflict_among(&self, siblings: &[Self]) -> Option<Fault> {
        let mut rivals = siblings.iter().filter(|other| other.number != self.number && other.port() == self.port());
        rivals.find_map(|rival| self.conflict_with(rival))
    }

    /// The message doesn't name the rival, which may be another team's.
    fn conflict_with(&self, rival: &Self) -> Option<Fault> {
        let (mode, other) = (*self.mode.as_ref().ok()?, *rival.mode.as_ref().ok()?);
        let whose = if self.parent == rival.parent { "another listener of this object" } else { "an earlier listener" };
        if !mode.may_share_a_port(other) {
            let problem = format!("is {}, which {whose} has with {}", self.spec.port, rival.spec.protocol);
            return Some(Fault::at("ProtocolConflict", self.field("port"), format!("{problem}; choose another")));
        }
        let problem = format!("is the same as that of {whose} on port {}; choose another", self.spec.port);
        (self.hostname() == rival.hostname()).then(|| Fault::at("HostnameConflict", self.field("hostname"), problem))
    }
}

impl<'a> Gateway<'a> {
    pub fn allows_sets_from(&self, view: &View<'_>, namespace: &str) -> bool {
        admits(view, &self.spec.allowed_listeners.namespaces, FromNamespaces::None, self.id, namespace)
    }

    /// The Gateway's listeners, and then those of each ListenerSet that it allows, the oldest first.
    pub fn listeners(&self, view: &View<'a>) -> Vec<Listener<'a>> {
        let sets = view.linked(&Link::Sets(self.id.clone()));
        let mut sets: Vec<_> = sets.filter(|(id, _)| self.allows_sets_from(view, &id.name.namespace)).collect();
        sets.sort_by_key(seniority);
        let of_sets = sets.into_iter().filter_map(|(id, set)| match &set.spec {
            Spec::ListenerSet(spec) => Some((id, &spec.listeners)),
            _ => None,
        });
        let mut merged = Merged::default();
        [(self.id, &self.spec.listeners)].into_iter().chain(of_sets).for_each(|(id, specs)| merged.add(id, specs));
        merged.listeners
    }
}

#[derive(Default)]
struct Merged<'a> {
    listeners: Vec<Listener<'a>>,
    /// The place of the valid listener that has each port and hostname.
    taken: BTreeMap<((u16, Protocol), Option<&'a str>), usize>,
}

impl<'a> Merged<'a> {
    /// Adds one object's listeners. Each loses to an earlier object's, and two of the same object both lose.
    fn add(&mut self, parent: &'a ResourceId, specs: &'a [ListenerSpec]) {
        let listener = |(number, spec): (usize, &'a ListenerSpec)| {
            let field = format_args!("spec.listeners[{number}].protocol");
            let mode = Mode::of(spec).map_err(|problem| Fault::at("UnsupportedProtocol", field, problem));
            Listener { parent, number, spec, mode }
        };
        let mut added: Vec<Listener<'a>> = specs.iter().enumerate().map(listener).collect();
        // A listener that has lost to an earlier object takes none of its siblings with it.
        for listener in &mut added {
            self.conflict(listener).into_iter().for_each(|fault| listener.mode = Err(fault));
        }
        let conflicts: Vec<Option<Fault>> = added.iter().map(|listener| listener.conflict_among(&added)).collect();
        for (mut listener, conflict) in added.into_iter().zip(conflicts) {
            if let Some(fault) = conflict.or_else(|| self.lack_of_room(&listener)) {
                listener.mode = Err(fault);
            }
            if let Some(port) = listener.port() {
                self.taken.insert((port, listener.spec.hostname.as_deref()), self.listeners.len());
            }
            self.listeners.push(listener);
        }
    }

    fn conflict(&self, listener: &Listener<'a>) -> Option<Fault> {
        let port = listener.port()?;
        // The listeners that have a port all fit together, so any one of them shows a conflict of protocols.
        let any = self.taken.range((port, None)..).next().filter(|((taken, _), _)| *taken == port).map(|(_, at)| at);
        let namesake = self.taken.get(&(port, listener.spec.hostname.as_deref()));
        any.into_iter().chain(namesake).find_map(|place| listener.conflict_with(&self.listeners[*place]))
    }

    fn lack_of_room(&self, listener: &Listener<'_>) -> Option<Fault> {
        let problem = || format!("is beyond the Gateway's limit of {MAX_LISTENERS} listeners; use another Gateway");
        (self.taken.len() >= MAX_LISTENERS).then(|| Fault::at("TooManyListeners", listener.field("name"), problem()))
    }
}
