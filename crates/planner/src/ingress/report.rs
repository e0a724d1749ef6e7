//! The addresses and diagnostics of an Ingress and of an IngressClass.

use std::collections::{BTreeMap, BTreeSet};

use loadline_dialects::nginx::ClassKeys;
use loadline_model::{Diagnostic, Report, ResourceId, Spec};

use super::backends::Destination;
use super::certificates::default_certificate;
use super::headers::ClassHeaders;
use super::host::Host;
use super::review::Review;
use super::{Class, Ingress};
use crate::admit::{gateway_status, published};
use crate::gateway::tidy;
use crate::world::{KeyHash, View};

/// Makes reports while the world stays as it is. Each host is merged once, however many Ingresses it has.
#[derive(Default)]
pub(crate) struct Reports<'a> {
    /// The hosts by their class and name, each with what was read to merge it.
    hosts: BTreeMap<(String, String), (Host<'a>, BTreeSet<KeyHash>)>,
}

impl<'a> Reports<'a> {
    /// `None` if the object is gone, is of another kind, or is not Loadline's concern.
    pub fn report(&mut self, view: &View<'a>, id: &ResourceId) -> Option<Report> {
        let (id, resource) = view.resource(id)?;
        let mut report = match &resource.spec {
            Spec::IngressClass(_) => of_class(view, &Class::named(view, &id.name.name)?),
            _ => self.of_ingress(view, Ingress::new(view, (id, resource))?)?,
        };
        report.generation = resource.generation;
        tidy(&mut report.diagnostics, view.options().strict);
        Some(report)
    }

    fn of_ingress(&mut self, view: &View<'a>, ingress: Ingress<'a>) -> Option<Report> {
        let Some(class) = Class::of_ingress(view, ingress) else { return between_defaults(view, ingress) };
        let mut report = Report::default();
        report.addresses = class.record(view).map(|record| published(view, record)).unwrap_or_default();
        report.diagnostics.clone_from(&ingress.parsed.keys.diagnostics);
        report.diagnostics.extend(ingress.order_diagnostics(view, &class));
        let mut review = Review { view, class: &class, ingress, diagnostics: &mut report.diagnostics };
        let has_stand_in = review.check_references();
        if ingress.spec.faults.is_empty() {
            review.check_backends(has_stand_in);
        }
        review.check_aliases();
        review.check_rules();
        for name in &ingress.parsed.hosts {
            let merge = || view.apart(|view| Host::of(view, &class, name));
            let (host, reads) = self.hosts.entry((class.name.clone(), name.clone())).or_insert_with(merge);
            view.read_again(reads);
            review.check_host(host);
        }
        if report.addresses.is_empty() {
            let message =
                format!("the IngressClass {} has no address yet; if that lasts, see its diagnostics", class.name);
            report.diagnostics.push(Diagnostic::note("no_address", "spec.ingressClassName", message));
        }
        Some(report)
    }
}

/// The report on a classless Ingress that several default classes could claim, if one of them is Loadline's.
fn between_defaults(view: &View<'_>, ingress: Ingress<'_>) -> Option<Report> {
    Class::defaults(view).find(|name| ingress.spec.class.is_none() && Class::named(view, name).is_some())?;
    let message = "the Ingress is not served, since it names no class and several are the default; name one";
    let mut report = Report::default();
    report.diagnostics.push(Diagnostic::warning("no_class", "spec.ingressClassName", message));
    Some(report)
}

impl<'a> Class<'a> {
    /// Each diagnostic has a key of the ConfigMap as its key.
    pub fn config_diagnostics(&self, view: &View<'a>) -> Vec<Diagnostic> {
        let Some(name) = &self.config_name else { return Vec::new() };
        let headers = ClassHeaders::of(view, self);
        let named = |found: &Diagnostic| Diagnostic {
            message: format!("in the ConfigMap {name}, {}", found.message),
            ..found.clone()
        };
        self.config.diagnostics.iter().chain(&headers.diagnostics).map(named).collect()
    }
}

fn of_class<'a>(view: &View<'a>, class: &Class<'a>) -> Report {
    let mut report = Report::default();
    let (mut diagnostics, status) = gateway_status(view, &class.owner()).unwrap_or_default();
    report.addresses = status.addresses().collect();
    diagnostics.extend(class.keys.diagnostics.iter().chain(&class.fault).cloned());
    diagnostics.extend(class.config_diagnostics(view));
    diagnostics.extend(default_certificate(view, class).err().map(|warning| *warning));
    if let Some(problem) = class.default_backend(view).as_ref().and_then(Destination::problem) {
        let key = ClassKeys::DEFAULT_BACKEND;
        diagnostics.push(Diagnostic::warning(
            "invalid_reference",
            key,
            format!("{key} {problem}, so unmatched requests get 404"),
        ));
    }
    if class.spec.is_some_and(|spec| spec.has_parameters) {
        let message = "spec.parameters is not read; use the class's annotations";
        diagnostics.push(Diagnostic::warning("unread_key", "spec.parameters", message));
    }
    report.diagnostics = diagnostics;
    report
}
