//! BackendTLSPolicy: which one applies to a Service's port, and what it asks for.

use loadline_model::gateway::{BackendTlsSpec, SubjectAltName, TargetRef};
use loadline_model::{AltName, MemberTls, MemberTlsDetails, ObjectRef, ResourceId, Spec};

use super::backends::Target;
use super::references::Authorities;
use super::{Fault, seniority};
use crate::world::{Link, View};

pub(crate) struct TlsPolicy<'a> {
    pub id: &'a ResourceId,
    spec: &'a BackendTlsSpec,
}

/// What a policy comes to.
pub(crate) struct Judged {
    /// The error says why the policy is not accepted. Its backends then get no traffic.
    pub tls: Result<(MemberTls, MemberTlsDetails), Fault>,
    pub unresolved: Vec<Fault>,
}

impl<'a> TlsPolicy<'a> {
    pub fn new(id: &'a ResourceId, spec: &'a BackendTlsSpec) -> Self {
        Self { id, spec }
    }

    /// A policy for the port comes before one for the whole Service.
    pub fn of(view: &View<'a>, target: &Target<'_>) -> Option<Self> {
        Self::oldest(view, &target.name, Some(&target.port.name)).or_else(|| Self::oldest(view, &target.name, None))
    }

    /// The policy that wins among those for exactly this section of a Service.
    pub fn oldest(view: &View<'a>, service: &ObjectRef, section: Option<&str>) -> Option<Self> {
        let is_it = |target: &TargetRef| {
            target.is_service() && target.name == service.name && target.section_name.as_deref() == section
        };
        let rivals = view.linked(&Link::TlsPolicies(service.clone())).filter_map(|named| match &named.1.spec {
            Spec::BackendTls(spec) if spec.target_refs.iter().any(is_it) => Some((named, spec)),
            _ => None,
        });
        rivals.min_by_key(|(named, _)| seniority(named)).map(|((id, _), spec)| Self { id, spec })
    }

    pub fn judge(&self, view: &View<'_>) -> Judged {
        const FIELD: &str = "spec.validation.caCertificateRefs";
        let validation = &self.spec.validation;
        let found = Authorities::find(view, self.id, &validation.ca_certificate_refs, FIELD, "InvalidKind");
        let tls = || {
            let mut details = MemberTlsDetails::default();
            details.alt_names = validation.subject_alt_names.iter().map(alt_name).collect::<Result<_, _>>()?;
            let ca = match validation.well_known.as_deref().filter(|name| !name.is_empty()) {
                Some("System") => {
                    details.trusts_system = true;
                    Default::default()
                }
                Some(_) => {
                    return Err(Fault::at("Invalid", "spec.validation.wellKnownCACertificates", "must be System"));
                }
                None => found.pem.ok_or_else(|| Fault::at("NoValidCACertificate", FIELD, "has no valid CA"))?,
            };
            Ok((MemberTls { ca: Some(ca), name: Some(validation.hostname.clone()) }, details))
        };
        Judged { tls: tls(), unresolved: found.faults }
    }
}

fn alt_name(name: &SubjectAltName) -> Result<AltName, Fault> {
    match (name.kind.as_str(), &name.hostname, &name.uri) {
        ("Hostname", Some(hostname), _) => Ok(AltName::Dns(hostname.clone())),
        ("URI", _, Some(uri)) => Ok(AltName::Uri(uri.clone())),
        _ => Err(Fault::at("Invalid", "spec.validation.subjectAltNames", "must each be a Hostname or a URI")),
    }
}
