//! RoutePolicy: which policies a Gateway or a route has, and what each asks for.

use loadline_model::gateway::{GROUP, TargetRef};
use loadline_model::{GuardSettings, ObjectRef, Owner, ResourceId, ResourceKind, RoutePolicySpec, Spec};

use super::attachment::Parent;
use super::listeners::Mode;
use super::{Fault, Gateway, Named, seniority};
use crate::guards::{GuardFault, Guards, Part, Scope};
use crate::world::{Link, View};

/// The limit on the policies of one target and section. Each may make every request wait for a server.
const MAX_POLICIES: usize = 16;

#[derive(Clone, Copy)]
pub(crate) struct Policy<'a> {
    pub id: &'a ResourceId,
    pub spec: &'a RoutePolicySpec,
}

/// One entry of a policy's `targetRefs`.
pub(crate) struct Attachment<'a> {
    pub policy: Policy<'a>,
    /// The entry's place in `targetRefs`.
    pub number: usize,
    section: Option<&'a str>,
    pub standing: Standing<'a>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Standing<'a> {
    Oldest,
    /// This older policy has the same target. Both apply, since dropping a guard would open something.
    Beside(&'a ResourceId),
    /// This older policy has the same target, and only it applies.
    Conflicted(&'a ResourceId),
    /// The entry closes what it covers, for this reason.
    Closes(Closure),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Closure {
    /// Nobody can tell which section was meant, so the entry covers them all.
    UnknownSection,
    NotHttp,
    Surplus,
}

/// The object that an entry of `targetRefs` names, if a policy can attach to its kind.
pub(crate) fn target_id(policy: &ResourceId, target: &TargetRef) -> Option<ResourceId> {
    use ResourceKind::*;
    let kind = ResourceKind::named(&target.kind).filter(|kind| matches!(kind, Gateway | HttpRoute | GrpcRoute))?;
    (target.group == GROUP).then(|| ResourceId::new(kind, ObjectRef::new(&policy.name.namespace, &target.name)))
}

impl<'a> Policy<'a> {
    pub fn new((id, resource): Named<'a>) -> Option<Self> {
        if let Spec::RoutePolicy(spec) = &resource.spec { Some(Self { id, spec }) } else { None }
    }

    pub fn targets(&self) -> impl Iterator<Item = ResourceId> {
        self.spec.targets.iter().filter_map(|target| target_id(self.id, target))
    }

    pub fn is_in_use(&self, view: &View<'_>) -> bool {
        self.targets().any(|target| !gateways_of(view, &target).is_empty())
    }

    /// After an error, all that the policy covers must answer 503.
    pub fn check(&self, view: &View<'_>) -> Result<Guards, Fault> {
        if let Some(first) = self.spec.faults.first() {
            return Err(Fault::new("Invalid", first.key.clone(), first.message.clone()));
        }
        let owner = Owner::Attached(self.id.clone());
        let guards = Guards::check(view, &self.spec.guards, &Scope::native(&owner, &self.id.name.namespace));
        let is_whole_gateway = |target: &TargetRef| target.kind == "Gateway" && target.section_name.is_none();
        let covers_every_route = self.spec.targets.iter().any(is_whole_gateway);
        let guards = if covers_every_route { guards.and_then(Guards::for_every_route) } else { guards };
        guards.map_err(|fault| at_field(&fault))
    }

    /// Edits of a request's headers count, since they may remove what a client has forged.
    fn restricts(&self) -> bool {
        let mut harmless = GuardSettings::default();
        harmless.trusted_proxies.clone_from(&self.spec.guards.trusted_proxies);
        self.spec.guards != harmless || !self.spec.request_headers.is_empty() || !self.spec.faults.is_empty()
    }
}

pub(crate) fn at_field(fault: &GuardFault) -> Fault {
    let field = match fault.part {
        Part::TrustedProxies => "spec.trustedProxies",
        Part::Allow => "spec.allow",
        Part::Deny => "spec.deny",
        Part::BasicSecret => "spec.basicAuth.secret",
        Part::AuthUrl => "spec.externalAuth.url",
        Part::AuthMethod => "spec.externalAuth.method",
        Part::AuthRequestHeaders => "spec.externalAuth.requestHeaders",
        Part::SigninUrl => "spec.externalAuth.signinUrl",
        Part::AuthResponseHeaders => "spec.externalAuth.responseHeaders",
        Part::RateLimit => "spec.rateLimit",
    };
    Fault::at("Invalid", field, &fault.problem)
}

impl<'a> Attachment<'a> {
    /// The entries that name a Gateway or a route, in the order in which they apply: those for the whole object come
    /// first, and then the oldest.
    pub fn all_of(view: &View<'a>, target: &ResourceId) -> Vec<Self> {
        let mut policies: Vec<_> = view.linked(&Link::Policies(target.clone())).collect();
        policies.sort_by_key(seniority);
        let mut all: Vec<Self> = Vec::new();
        for policy in policies.into_iter().filter_map(Policy::new) {
            let entries = policy.spec.targets.iter().enumerate();
            for (number, entry) in entries.filter(|(_, entry)| target_id(policy.id, entry).as_ref() == Some(target)) {
                let section = entry.section_name.as_deref();
                let closure = section.and_then(|section| section_closure(view, target, section));
                let standing = closure.map_or_else(|| standing(policy, section, &all), Standing::Closes);
                all.push(Self { policy, number, section, standing });
            }
        }
        all.sort_by_key(|attachment| attachment.section.is_some());
        all
    }

    /// Whether the entry is in force for a listener or a rule. One that can't be named has `None`.
    pub fn covers(&self, section: Option<&str>) -> bool {
        match self.standing {
            Standing::Conflicted(_) => false,
            Standing::Closes(Closure::UnknownSection) => true,
            _ => self.section.is_none() || self.section == section,
        }
    }

    pub fn field(&self) -> String {
        format!("spec.targetRefs[{}]", self.number)
    }

    /// Why the entry is not accepted.
    pub fn fault(&self, target: &ResourceId) -> Option<Fault> {
        let section = if target.kind == ResourceKind::Gateway { "listener" } else { "rule" };
        let (reason, problem) = match self.standing {
            Standing::Oldest | Standing::Beside(_) => return None,
            Standing::Conflicted(older) => {
                ("Conflicted", format!("is also the target of {older}, which comes first; merge the two"))
            }
            Standing::Closes(Closure::UnknownSection) => (
                "TargetNotFound",
                format!("has a sectionName that names no {section} of {target}, so all of them answer 503; correct it"),
            ),
            Standing::Closes(Closure::NotHttp) => {
                ("Invalid", "names a listener that is not HTTP or HTTPS, so its clients are refused; remove it".into())
            }
            Standing::Closes(Closure::Surplus) => {
                ("Invalid", format!("has {MAX_POLICIES} older policies, so it answers 503; merge some of them"))
            }
        };
        Some(Fault::at(reason, self.field(), problem))
    }
}

fn standing<'a>(policy: Policy<'a>, section: Option<&str>, older: &[Attachment<'a>]) -> Standing<'a> {
    let mut rivals = older.iter().filter(|other| other.section == section && other.policy.id != policy.id);
    match rivals.next().map(|oldest| oldest.policy.id) {
        None => Standing::Oldest,
        Some(oldest) if !policy.restricts() => Standing::Conflicted(oldest),
        Some(_) if rivals.nth(MAX_POLICIES - 2).is_some() => Standing::Closes(Closure::Surplus),
        Some(oldest) => Standing::Beside(oldest),
    }
}

fn section_closure(view: &View<'_>, target: &ResourceId, section: &str) -> Option<Closure> {
    match &view.resource(target)?.1.spec {
        Spec::Gateway(gateway) => match gateway.listeners.iter().find(|listener| listener.name == section) {
            Some(listener) => Mode::of(listener).is_ok_and(|mode| !mode.is_http()).then_some(Closure::NotHttp),
            None => Some(Closure::UnknownSection),
        },
        Spec::Route(route) => {
            route.rules.iter().all(|rule| rule.name.as_deref() != Some(section)).then_some(Closure::UnknownSection)
        }
        _ => None,
    }
}

/// The Gateways of Loadline's that a target is, or is attached to.
pub(crate) fn gateways_of<'a>(view: &View<'a>, target: &ResourceId) -> Vec<&'a ResourceId> {
    let Some((id, Spec::Route(spec))) = view.resource(target).map(|(id, resource)| (id, &resource.spec)) else {
        return Gateway::find(view, target).map(|gateway| gateway.id).into_iter().collect();
    };
    let attached = spec.parent_refs.iter().enumerate().filter_map(|(number, reference)| {
        let parent = Parent::find(view, &reference.target(&id.name.namespace)?)?;
        parent.attach(view, (id, spec), (number, reference)).is_ok().then_some(parent.gateway.id)
    });
    attached.collect()
}
