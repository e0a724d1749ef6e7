//! Judges Ingresses and their classes, and counts how many would be served as ingress-nginx serves them.

use std::collections::BTreeSet;

use loadline_dialects::nginx::ClassKeys;
use loadline_model::ingress::{CONTROLLER, IngressSpec, NGINX_PREFIX};
use loadline_model::{Diagnostic, Input, ObjectRef, Owner, ResourceId, ResourceKind, Spec};
use loadline_objects::Kind;
use loadline_objects::manifest::{Manifest, Object};
use loadline_planner::Planner;
use serde::Serialize;

use crate::admin::view::IngressState;

/// Every Ingress is read as ingress-nginx reads it, whatever its class.
pub const DIALECT: &str = "ingress-nginx";
/// The class that ingress-nginx's chart installs.
pub const NGINX_CLASS: &str = "nginx";
pub const NGINX_CLASS_NOTE: &str =
    "the class nginx counts as taken over here; `loadline run` serves its Ingresses only with --ingress-class nginx";
/// The annotations that name a Secret, after their prefix.
const SECRET_KEYS: [&str; 3] = ["auth-secret", "auth-tls-secret", "proxy-ssl-secret"];

/// How Loadline would serve the Ingresses that are its own.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Counts {
    unchanged: usize,
    with_differences: usize,
    refused: usize,
    unreadable: usize,
    /// The Secrets that those Ingresses name, and the files lack. It is empty with `--assume-ids`.
    missing_secrets: BTreeSet<String>,
}

impl Counts {
    /// `secrets` has the files' Secrets, unless every Secret counts as present.
    pub fn add(&mut self, state: IngressState, object: &Object, secrets: Option<&BTreeSet<ObjectRef>>) {
        *match state {
            IngressState::Unchanged => &mut self.unchanged,
            IngressState::WithDifferences => &mut self.with_differences,
            IngressState::Refused => &mut self.refused,
            IngressState::Unreadable => &mut self.unreadable,
        } += 1;
        let (Some(Spec::Ingress(ingress)), Some(present)) = (spec_of(object), secrets) else { return };
        let missing = secrets_of(ingress, &object.id.namespace).filter(|secret| !present.contains(secret));
        self.missing_secrets.extend(missing.map(|secret| secret.to_string()));
    }

    /// The last rows of the summary. There are none without an Ingress.
    pub fn rows(&self) -> Vec<[String; 2]> {
        let Self { unchanged, with_differences, refused, unreadable, missing_secrets } = self;
        let secrets = (!missing_secrets.is_empty()).then(|| {
            let names = crate::output::some_of(missing_secrets);
            ["Secrets".into(), format!("{names} not among the files; --assume-ids takes them as present")]
        });
        let mut words = format!("{unchanged} served unchanged, {with_differences} with differences, {refused} refused");
        words.extend((*unreadable > 0).then(|| format!(", {unreadable} unreadable")));
        let counts = (unchanged + with_differences + refused + unreadable > 0).then(|| ["Ingresses".into(), words]);
        secrets.into_iter().chain(counts).collect()
    }
}

/// Takes over the class `nginx` if the files need that and no flag names a class, since an export of Ingresses is
/// checked to learn how they would be served. Returns whether it has.
pub fn assume_nginx_class(files: &[Manifest], classes: &mut Vec<String>) -> bool {
    let (mut is_named, mut is_ours) = (false, false);
    for object in objects(files) {
        match spec_of(object) {
            Some(Spec::Ingress(ingress)) => is_named |= ingress.class.as_deref() == Some(NGINX_CLASS),
            Some(Spec::IngressClass(class)) if object.id.name == NGINX_CLASS => {
                (is_named, is_ours) = (true, class.controller == CONTROLLER);
            }
            _ => {}
        }
    }
    let assumes = is_named && !is_ours && classes.is_empty();
    classes.extend(assumes.then(|| NGINX_CLASS.into()));
    assumes
}

pub fn secrets(files: &[Manifest]) -> BTreeSet<ObjectRef> {
    let secrets = objects(files).filter(|object| matches!(object.id.kind, Kind::Secret | Kind::OpaqueSecret));
    secrets.map(|object| object.id.to_ref()).collect()
}

/// The classes that serve Ingresses without an IngressClass among the files. No object's verdict has their faults.
pub fn undeclared_classes(planner: &Planner, files: &[Manifest]) -> BTreeSet<Owner> {
    let declared: BTreeSet<Owner> = objects(files).filter_map(|object| object.id.owner()).collect();
    let named = planner.resources().filter_map(|(_, resource)| match &resource.spec {
        Spec::Ingress(ingress) => ingress.class.clone().map(Owner::IngressClass),
        _ => None,
    });
    named.filter(|class| !declared.contains(class)).collect()
}

/// For each class that is taken over, the faults of its ConfigMap that no verdict has, or a warning that it has none.
pub fn config_map_problems(planner: &Planner, files: &[Manifest], taken: &[String]) -> Vec<Diagnostic> {
    let (undeclared, mut problems) = (undeclared_classes(planner, files), Vec::new());
    for name in taken {
        let class = Owner::IngressClass(name.clone());
        match planner.config_map_report(&class) {
            Some((config_map, diagnostics)) if undeclared.contains(&class) => {
                problems.extend(diagnostics.into_iter().map(|found| in_config_map(files, &config_map, found)));
            }
            None if !planner.attached_to(&class).is_empty() => problems.push(no_config_map(name)),
            _ => {}
        }
    }
    problems
}

fn in_config_map(files: &[Manifest], name: &ObjectRef, found: Diagnostic) -> Diagnostic {
    let is_it = |object: &&Object| object.id.kind == Kind::ConfigMap && object.id.to_ref() == *name;
    let Some(object) = objects(files).find(is_it) else { return found };
    let at_entry = Diagnostic { key: format!("data.{}", found.key), ..found.clone() };
    Diagnostic { key: found.key, ..object.origin.locate(at_entry) }
}

fn no_config_map(class: &str) -> Diagnostic {
    let key = ClassKeys::CONFIG_MAP;
    let message = format!(
        "no ConfigMap was read for the class {class}, though its controller's may have guards for every Ingress; add \
         it to the files, and unless it is {}, also the IngressClass with the annotation {key}: NAMESPACE/NAME",
        ClassKeys::usual_config_map()
    );
    Diagnostic::warning("config_map_not_read", key, message)
}

/// The diagnostics of a class's balancer, or `None` if it has no judgement.
pub fn class_diagnostics(planner: &Planner, class: &Owner) -> Option<Vec<Diagnostic>> {
    let judged = planner.judge(&class.stored_name())?.diagnostics;
    Some(joined(judged, planner.plan(&class.id()).into_iter().flat_map(|plan| plan.diagnostics)))
}

/// Returns the object's dialect, which is `None` unless the object is Loadline's, and its diagnostics.
pub fn judge(planner: &Planner, id: &ResourceId, object: &Object) -> (Option<&'static str>, Vec<Diagnostic>) {
    let class = (id.kind == ResourceKind::IngressClass).then(|| Owner::IngressClass(id.name.name.clone()));
    let of_balancer = class.and_then(|class| class_diagnostics(planner, &class));
    let (dialect, diagnostics) = match (planner.report(id).map(|report| report.diagnostics), of_balancer) {
        (None, None) if is_our_class(object) => (Some(DIALECT), Vec::new()),
        (None, None) => (None, faults_of(object).iter().cloned().chain([foreign_class(object)]).collect()),
        (reported, more) => (Some(DIALECT), joined(reported.unwrap_or_default(), more.into_iter().flatten())),
    };
    (dialect, diagnostics.into_iter().map(|diagnostic| object.origin.locate(diagnostic)).collect())
}

pub fn is_ingress_or_class(id: &ResourceId) -> bool {
    matches!(id.kind, ResourceKind::Ingress | ResourceKind::IngressClass)
}

fn faults_of(object: &Object) -> &[Diagnostic] {
    if let Some(Spec::Ingress(ingress)) = spec_of(object) { &ingress.faults } else { &[] }
}

fn is_our_class(object: &Object) -> bool {
    matches!(spec_of(object), Some(Spec::IngressClass(class)) if class.controller == CONTROLLER)
}

fn joined(mut diagnostics: Vec<Diagnostic>, more: impl Iterator<Item = Diagnostic>) -> Vec<Diagnostic> {
    for found in more {
        if !diagnostics.contains(&found) {
            diagnostics.push(found);
        }
    }
    diagnostics
}

/// Explains why an object has no report.
fn foreign_class(object: &Object) -> Diagnostic {
    let takeover = |class| format!("--ingress-class {class} takes the class over");
    let (key, fact, advice) = match spec_of(object) {
        Some(Spec::Ingress(IngressSpec { class: Some(class), .. })) => {
            ("spec.ingressClassName", format!("the class {class} is not Loadline's"), takeover(class))
        }
        Some(Spec::Ingress(_)) => (
            "spec.ingressClassName",
            "no class is named, and none of Loadline's among these files is the default".into(),
            "name a class, or add the default IngressClass to the files".into(),
        ),
        _ => ("spec.controller", "spec.controller names another controller".into(), takeover(&object.id.name)),
    };
    Diagnostic::note(
        "foreign_class",
        key,
        format!("{fact}, so Loadline leaves this {} alone; {advice}", object.id.kind),
    )
}

fn secrets_of<'a>(ingress: &'a IngressSpec, namespace: &'a str) -> impl Iterator<Item = ObjectRef> + 'a {
    let annotated = SECRET_KEYS.iter().filter_map(|key| ingress.annotations.get(&format!("{NGINX_PREFIX}{key}")));
    let is_ordered =
        ingress.annotations.get(loadline_model::ACME_KEY).is_some_and(|text| loadline_model::turns_acme_on(text));
    ingress.tls.iter().filter(move |_| !is_ordered).flat_map(|tls| &tls.secret).chain(annotated).map(move |name| {
        let (namespace, name) = name.split_once('/').unwrap_or((namespace, name));
        ObjectRef::new(namespace, name)
    })
}

fn objects(files: &[Manifest]) -> impl Iterator<Item = &Object> {
    files.iter().flat_map(|manifest| &manifest.objects)
}

fn spec_of(object: &Object) -> Option<&Spec> {
    object.content.iter().flatten().find_map(|input| match input {
        Input::Resource(_, resource) => Some(&resource.as_ref()?.spec),
        _ => None,
    })
}
