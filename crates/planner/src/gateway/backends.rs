//! Follows a route's reference to a port of a Service.

use std::fmt::Display;

use loadline_model::gateway::BackendRef;
use loadline_model::{
    Diagnostic, Listener, ObjectRef, Owner, Protocol, ResourceId, ResourceKind, Service, ServicePort,
};

use super::Fault;
use super::fault::choices;
use super::listeners::Mode;
use super::references::check_grant;
use crate::world::View;

#[derive(Clone)]
pub(crate) struct Target<'a> {
    pub name: ObjectRef,
    pub service: &'a Service,
    pub port: &'a ServicePort,
}

impl<'a> Target<'a> {
    /// The result is `None` only if a missing Service is assumed to exist.
    pub fn find(
        view: &View<'a>,
        route: &ResourceId,
        reference: &BackendRef,
        field: impl Display,
    ) -> Result<Option<Self>, Fault> {
        if !reference.group.is_empty() || reference.kind.as_deref().is_some_and(|kind| kind != "Service") {
            return Err(Fault::at("InvalidKind", field, "must name a Service, of the core group"));
        }
        let name = ObjectRef::new(reference.namespace.as_ref().unwrap_or(&route.name.namespace), &reference.name);
        check_grant(view, route, ("Service", &name), &field)?;
        let refuse =
            |reason, problem: &str| Err(Fault::at(reason, &field, format!("names the Service {name}, {problem}")));
        // Other kinds of owner are stored among the Services, under names that no Service can have.
        let service = match view.service(&name).filter(|_| matches!(Owner::of(&name), Owner::Service(_))) {
            Some(service) => service,
            None if view.options().assume_ids => return Ok(None),
            None => return refuse("BackendNotFound", "which doesn't exist"),
        };
        let Some(number) = reference.port else { return refuse("BackendNotFound", "but none of its ports") };
        let protocol = if route.kind == ResourceKind::UdpRoute { Protocol::Udp } else { Protocol::Tcp };
        let mut ports = service.ports.iter().filter(|port| port.port == number).peekable();
        if ports.peek().is_none() {
            let known = choices(service.ports.iter().map(|port| format!("{}/{}", port.port, port.protocol)));
            let known = if known.is_empty() { "nor any other".into() } else { format!("only {known}") };
            return refuse("BackendNotFound", &format!("which has no port {number}, {known}"));
        }
        match ports.find(|port| port.protocol == protocol) {
            Some(port) => Ok(Some(Self { name, service, port })),
            None => refuse("UnsupportedProtocol", &format!("whose port {number} is not {protocol}")),
        }
    }

    /// What the Service's keys ask for its members, behind a listener of this mode.
    pub fn settings(&self, view: &View<'_>, mode: Mode) -> (Option<Listener>, Vec<Diagnostic>) {
        let options = &view.options().dialects;
        loadline_dialects::backend_listener(&self.name, self.service, self.port, mode.may_encrypt(), options)
    }
}
