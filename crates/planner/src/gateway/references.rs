//! Follows a reference to a Secret or a ConfigMap, and checks that another namespace has granted it.

use std::sync::Arc;

use loadline_model::gateway::{GROUP, GrantSpec, Reference};
use loadline_model::{Certificate, ObjectRef, ResourceId, Spec};

use super::Fault;
use crate::world::{Link, View};

pub(super) const NO_SUCH_SECRET: &str = "there is no such Secret of the type kubernetes.io/tls; create it";

/// Refuses a reference to an object of the core group, unless that is in the same namespace or a ReferenceGrant allows
/// it. Call this before looking for the object, so that nobody learns what another namespace has.
pub(super) fn check_grant(
    view: &View<'_>,
    from: &ResourceId,
    (kind, to): (&str, &ObjectRef),
    field: impl std::fmt::Display,
) -> Result<(), Fault> {
    let (from_kind, namespace) = (from.kind.name(), &from.name.namespace);
    let allows = |grant: &GrantSpec| {
        grant.from.iter().any(|from| from.group == GROUP && from.kind == from_kind && from.namespace == *namespace)
            && grant.to.iter().any(|granted| {
                granted.group.is_empty() && granted.kind == kind && granted.name.iter().all(|name| *name == to.name)
            })
    };
    let grants = || view.linked(&Link::Grants(to.namespace.clone()));
    if to.namespace == *namespace || grants().any(|(_, grant)| matches!(&grant.spec, Spec::Grant(spec) if allows(spec)))
    {
        return Ok(());
    }
    let problem = format!(
        "names the {kind} {to}, which needs a ReferenceGrant in {} from the {from_kind}s of {namespace}",
        to.namespace
    );
    Err(Fault::at("RefNotPermitted", field, problem))
}

fn target(from: &ResourceId, reference: &Reference) -> ObjectRef {
    ObjectRef::new(reference.namespace.as_ref().unwrap_or(&from.name.namespace), &reference.name)
}

/// A Secret's name and its certificate. The certificate is `None` only if a missing Secret is assumed to exist.
pub(super) fn certificate(
    view: &View<'_>,
    from: &ResourceId,
    reference: &Reference,
    field: &str,
    reason: &'static str,
) -> Result<(ObjectRef, Option<Arc<Certificate>>), Fault> {
    if !reference.group.is_empty() || reference.kind.as_deref().is_some_and(|kind| kind != "Secret") {
        return Err(Fault::at(reason, field, "must name a Secret, of the core group"));
    }
    let name = target(from, reference);
    check_grant(view, from, ("Secret", &name), field)?;
    let problem = match view.secret(&name).map(|(_, secret)| (&secret.fault, &secret.certificate)) {
        Some((None, Some(certificate))) => return Ok((name, Some(Arc::clone(certificate)))),
        None if view.options().assume_ids => return Ok((name, None)),
        Some((fault, _)) => fault.as_deref().unwrap_or("it has no certificate"),
        None => NO_SUCH_SECRET,
    };
    Err(Fault::at(reason, field, format!("names the Secret {name}, but {problem}")))
}

/// The CAs that some references name.
pub(super) struct Authorities {
    /// The valid references' CAs, as PEM. `None` if no reference is valid.
    pub pem: Option<Arc<str>>,
    pub faults: Vec<Fault>,
}

impl Authorities {
    /// `wrong_kind` is the reason for a reference to anything but a ConfigMap or a Secret.
    pub fn find(
        view: &View<'_>,
        from: &ResourceId,
        references: &[Reference],
        field: &str,
        wrong_kind: &'static str,
    ) -> Self {
        let (mut bundles, mut faults) = (Vec::new(), Vec::new());
        for (number, reference) in references.iter().enumerate() {
            match bundle(view, from, reference, &format!("{field}[{number}]"), wrong_kind) {
                Ok(pem) => bundles.push(pem),
                Err(fault) => faults.push(fault),
            }
        }
        Self { pem: (!bundles.is_empty()).then(|| bundles.join("\n").into()), faults }
    }
}

fn bundle<'a>(
    view: &View<'a>,
    from: &ResourceId,
    reference: &Reference,
    field: &str,
    wrong_kind: &'static str,
) -> Result<&'a str, Fault> {
    let is_known = |kind: &&str| reference.group.is_empty() && ["ConfigMap", "Secret"].contains(kind);
    let Some(kind) = reference.kind.as_deref().filter(is_known) else {
        return Err(Fault::at(wrong_kind, field, "must name a ConfigMap or a Secret, of the core group"));
    };
    let name = target(from, reference);
    check_grant(view, from, (kind, &name), field)?;
    let pem = match kind {
        "Secret" => view.secret(&name).map(|(_, secret)| secret.ca.as_deref().unwrap_or_default()),
        _ => view.ca_bundle(&name),
    };
    let problem = match pem {
        Some("") => "its ca.crt holds no certificate in PEM",
        Some(pem) => return Ok(pem),
        None if view.options().assume_ids => return Ok(""),
        None if kind == "Secret" => "there is no such Secret of the type kubernetes.io/tls",
        None => "there is no such ConfigMap with the key ca.crt",
    };
    Err(Fault::at("InvalidCACertificateRef", field, format!("names the {kind} {name}, but {problem}")))
}
