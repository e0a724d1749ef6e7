//! Keeps the reports on Gateway API's objects and Ingresses up to date.

use std::collections::{BTreeMap, BTreeSet};

use loadline_model::{Diagnostic, ObjectRef, Owner, Report, Resource, ResourceId, Severity};

use super::Planner;
use crate::gateway::{report, tidy};
use crate::ingress::{Class, Reports};
use crate::world::{Link, View};

impl Planner {
    /// The objects of Gateway API.
    pub fn resources(&self) -> impl Iterator<Item = (&ResourceId, &Resource)> {
        self.world.resources()
    }

    /// Loadline's part of an object's status, or `None` if the object is not Loadline's concern.
    pub fn report(&self, id: &ResourceId) -> Option<Report> {
        let view = View::new(&self.world);
        report(&view, id).or_else(|| Reports::default().report(&view, id))
    }

    /// The ConfigMap that an IngressClass reads, with its diagnostics. A class that has no object has no report to
    /// show them in.
    pub fn config_map_report(&self, class: &Owner) -> Option<(ObjectRef, Vec<Diagnostic>)> {
        let view = View::new(&self.world);
        let class = Class::of(&view, class)?;
        let mut diagnostics = class.config_diagnostics(&view);
        tidy(&mut diagnostics, view.options().strict);
        Some((class.config_name?, diagnostics))
    }

    /// The reports that may have changed since the last call.
    pub fn report_changes(&mut self) -> Vec<(ResourceId, Option<Report>)> {
        self.to_report.append(&mut self.unsent_reports);
        self.renew_reports()
    }

    /// Brings [`reported`](Self::reported) up to date, on a machine that takes no reports for now.
    pub fn review_reports(&mut self) {
        for (id, _) in self.renew_reports() {
            match View::new(&self.world).resource(&id) {
                Some(_) => self.unsent_reports.insert(id),
                None => self.unsent_reports.remove(&id),
            };
        }
    }

    /// Each object that had a report at the last review or the last call for changes, with its first error or else its
    /// first warning.
    pub fn reported(&self) -> &BTreeMap<ResourceId, Option<Diagnostic>> {
        &self.reported
    }

    fn renew_reports(&mut self) -> Vec<(ResourceId, Option<Report>)> {
        let mut stale = self.report_reads.take_deferred();
        stale.append(&mut self.to_report);
        let mut of_ingresses = Reports::default();
        let report_one = |id: ResourceId| {
            let view = View::new(&self.world);
            let report = report(&view, &id).or_else(|| of_ingresses.report(&view, &id));
            let exists = view.resource(&id).is_some();
            self.report_reads.set(&id, if exists { view.into_reads() } else { BTreeSet::new() });
            let worst =
                |report: &Report| report.diagnostics.first().filter(|found| found.severity != Severity::Note).cloned();
            match &report {
                Some(report) => self.reported.insert(id.clone(), worst(report)),
                None => self.reported.remove(&id),
            };
            (id, report)
        };
        stale.into_iter().map(report_one).collect()
    }

    /// The ListenerSets that name a Gateway, and the routes that name it or those, whether or not they are accepted.
    /// For an IngressClass, these are its Ingresses.
    pub fn attached_to(&self, gateway: &Owner) -> Vec<ResourceId> {
        let view = View::new(&self.world);
        if let Some(class) = Class::of(&view, gateway) {
            return class.ingresses(&view).map(|ingress| ingress.id.clone()).collect();
        }
        let ids = |link: Link| view.linked(&link).map(|(id, _)| id.clone());
        let gateways: Vec<_> = ids(Link::Owner(gateway.clone())).collect();
        let sets: Vec<_> = gateways.iter().cloned().map(Link::Sets).flat_map(ids).collect();
        let routes: BTreeSet<_> = gateways.iter().chain(&sets).cloned().map(Link::Routes).flat_map(ids).collect();
        sets.into_iter().chain(routes).collect()
    }

    /// Queues an object that has changed. One that is gone is forgotten, unless it has been reported on.
    pub(super) fn queue_report(&mut self, id: ResourceId) {
        if View::new(&self.world).resource(&id).is_some() || self.report_reads.knows(&id) {
            self.to_report.insert(id);
        } else {
            self.to_report.remove(&id);
        }
    }
}
