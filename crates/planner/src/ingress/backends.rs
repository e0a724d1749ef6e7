//! Follows an Ingress's backend to a port of a Service.

use loadline_model::ingress::{IngressBackend, PortRef};
use loadline_model::{ObjectRef, Owner, Protocol, ServicePort};

use super::{Class, Ingress};
use crate::gateway::backends::Target;
use crate::guards::ServedIngress;
use crate::world::{Link, View};

#[derive(Clone)]
pub(crate) enum Destination<'a> {
    Service(Target<'a>),
    /// A Service of the type ExternalName, with its host and port.
    External(ObjectRef, &'a str, u16),
    /// The name is for a group without members. The problem is `None` if the Service is assumed to exist.
    Missing(ObjectRef, Option<String>),
}

impl<'a> Destination<'a> {
    pub fn of(view: &View<'a>, namespace: &str, backend: &IngressBackend) -> Self {
        match backend {
            IngressBackend::Service(name, port) => Self::find(view, ObjectRef::new(namespace, name), Some(port)),
            _ => Self::Missing(
                ObjectRef::new(namespace, "(resource)"),
                Some("is no Service, and only Services are served".into()),
            ),
        }
    }

    /// Without a `port`, this takes the Service's first.
    pub fn find(view: &View<'a>, name: ObjectRef, port: Option<&PortRef>) -> Self {
        // Other kinds of owner are stored among the Services, under names that no Service can have.
        let service = view.service(&name).filter(|_| matches!(Owner::of(&name), Owner::Service(_)));
        let is_meant = |declared: &&ServicePort| match port {
            Some(PortRef::Number(number)) => declared.port == *number,
            Some(PortRef::Name(name)) => declared.name == *name,
            _ => true,
        };
        let ports = service.into_iter().flat_map(|service| &service.ports);
        let declared = ports.filter(|declared| declared.protocol == Protocol::Tcp).find(is_meant);
        let number = if let Some(PortRef::Number(number)) = port { Some(*number) } else { None };
        let external_port = declared.map(|declared| declared.target_port.unwrap_or(declared.port)).or(number);
        if let Some((host, port)) = view.external_name(&name).zip(external_port) {
            return Self::External(name, host, port);
        }
        let problem = match (service, declared) {
            (Some(service), Some(port)) => return Self::Service(Target { name, service, port }),
            (Some(_), None) => Some(format!(
                "names the Service {name}, which has no TCP port {}",
                port.map(port_text).unwrap_or_default()
            )),
            (None, _) => (!view.options().assume_ids).then(|| format!("names the Service {name}, which doesn't exist")),
        };
        Self::Missing(name, problem.map(|problem| problem.trim_end().into()))
    }

    pub fn problem(&self) -> Option<&str> {
        if let Self::Missing(_, problem) = self { problem.as_deref() } else { None }
    }
}

pub(crate) fn port_text(port: &PortRef) -> String {
    match port {
        PortRef::Number(number) => number.to_string(),
        PortRef::Name(name) => name.clone(),
        _ => String::new(),
    }
}

impl<'a> View<'a> {
    /// Each Ingress that Loadline serves, with its class's ConfigMap.
    pub fn served_ingresses(&self) -> impl Iterator<Item = ServedIngress<'a>> {
        self.class_owners().filter_map(|owner| Class::of(self, &owner)).flat_map(|class| {
            let config = class.config_name.as_ref().and_then(|name| self.config_map(name));
            class.ingresses(self).map(move |ingress| (ingress.id, ingress.spec, config))
        })
    }

    /// The hosts of the ExternalName Services that Loadline's Ingresses and classes send requests to.
    pub fn ingress_names_to_resolve(&self) -> Vec<String> {
        let classes = self.class_owners().filter_map(|owner| Class::of(self, &owner));
        let of_classes: Vec<_> = classes.filter_map(|class| Some(class.keys.default_backend?.0)).collect();
        let is_used = |service: &ObjectRef| {
            let mut users =
                self.linked(&Link::IngressesTo(service.clone())).filter_map(|named| Ingress::new(self, named));
            of_classes.contains(service) || users.any(|ingress| Class::of_ingress(self, ingress).is_some())
        };
        let hosts = self.external_names().iter().filter(|(service, _)| is_used(service));
        let names = hosts.map(|(_, host)| host.trim_end_matches('.').to_ascii_lowercase());
        names.filter(|name| name.parse::<std::net::IpAddr>().is_err()).collect()
    }
}

impl<'a> Class<'a> {
    pub fn default_backend(&self, view: &View<'a>) -> Option<Destination<'a>> {
        self.keys.default_backend.as_ref().map(|(name, port)| Destination::find(view, name.clone(), Some(port)))
    }
}

impl Target<'_> {
    /// Whether the Service's members may have other settings than the defaults. Reading those costs the most.
    pub fn has_native_keys(&self) -> bool {
        self.service.affinity.is_some() || self.service.annotations.keys().any(|key| key.starts_with("loadline.io/"))
    }
}
