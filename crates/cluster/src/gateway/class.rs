//! Creates the chart's GatewayClass, if Gateway API arrives after the chart was installed.

pub(super) use loadline_model::gateway::CREATED_KEY;
use loadline_model::gateway::{CONTROLLER, DEFAULT_CLASS};
use loadline_objects::{Kind, ObjectId};
use serde_json::json;

use super::writer::{Step, Work};
use crate::Cluster;

#[derive(Default)]
pub(super) struct DefaultClass {
    /// The Helm release that the class belongs to, if the leader is to create it.
    release: Option<String>,
    /// The class has existed since its kind arrived, so if it is missing, someone has deleted it on purpose.
    pub was_seen: bool,
}

pub(super) fn id() -> ObjectId {
    ObjectId::new(Kind::GatewayClass, "", DEFAULT_CLASS)
}

impl DefaultClass {
    pub fn note(&mut self, seen: &ObjectId) {
        self.was_seen |= seen.kind == Kind::GatewayClass && seen.name == DEFAULT_CLASS;
    }
}

impl Cluster {
    /// Has the leader create the GatewayClass `loadline` once the cluster has that kind, unless there is one. The Helm
    /// release of this name, in Loadline's namespace, adopts it at its next upgrade.
    pub fn create_gateway_class(&mut self, release: &str) {
        self.reports.class.release = Some(release.into());
    }

    pub(super) fn class_work(&self) -> Option<Work> {
        let is_missing = self.gateways.served.contains_key(&Kind::GatewayClass) && self.mirror.get(&id()).is_none();
        let release = self.reports.class.release.as_ref().filter(|_| is_missing && !self.reports.class.was_seen)?;
        let annotations = json!({
            "meta.helm.sh/release-name": release,
            "meta.helm.sh/release-namespace": self.roster.namespace,
            CREATED_KEY: "true",
        });
        let metadata = json!({"labels": {"app.kubernetes.io/managed-by": "Helm"}, "annotations": annotations});
        Some(Work::Steps(vec![Step::Create(
            id(),
            json!({"metadata": metadata, "spec": {"controllerName": CONTROLLER}}),
        )]))
    }
}
