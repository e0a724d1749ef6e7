//! Turns one Service into the writes that bring its balancer, its claims and its status up to date.

mod addresses;
mod certificates;
mod children;
mod ciphers;
mod edits;
mod gateway;
mod generated;
mod guards;
mod guests;
mod hostnames;
mod ingress_class;
mod leaving;
mod pools;
mod projects;
mod references;
mod shared_address;
mod status;
mod zones;

use std::collections::{BTreeMap, HashSet};

use loadline_model::{
    BalancerId, Classless, DEFAULT_PROJECT, Diagnostic, FINALIZERS, Intent, Job, KUBELB_FINALIZER, KUBELB_NAME,
    ObjectRef, Owner, Record, Service, ServiceStatus, Severity, Write,
};

pub(crate) use gateway::gateway_status;
pub(crate) use status::published;

use crate::gateway::Gateway;
use crate::ingress::Class;
use crate::options::Site;
use crate::world::View;

/// The limit on a record's size, in bytes of JSON. etcd accepts up to 1.5 MiB for an object.
const MAX_RECORD: usize = 1_400_000;
/// The limit on one Service's diagnostics. Errors are kept first.
const MAX_DIAGNOSTICS: usize = 200;

/// The result of admitting a Service that Loadline is responsible for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Judgement {
    pub dialect: &'static str,
    /// The diagnostics, with errors first.
    pub diagnostics: Vec<Diagnostic>,
}

pub(crate) struct Admission {
    pub job: Job,
    pub judgement: Option<Judgement>,
}

/// Checks an intent against the rest of the inputs.
struct Review<'a> {
    view: &'a View<'a>,
    owner: &'a Owner,
    /// The owner's stored name.
    name: &'a ObjectRef,
    stored: Option<&'a Record>,
    diagnostics: Vec<Diagnostic>,
}

impl Review<'_> {
    /// The record that the intent would give, if no diagnostic rejects it. `recorded` may be what a Service has left.
    fn propose(&mut self, service: &Service, mut intent: Intent, recorded: Option<&Record>) -> Record {
        let (view, id) = (self.view, BalancerId::of(self.name));
        self.adapt_to_gateway(&mut intent);
        self.adapt_to_class(&intent);
        self.check_groups(&intent.access);
        self.check_blocked_groups(&intent.access);
        self.check_children(&mut intent);
        self.find_secrets(&mut intent);
        self.settle_ciphers(&mut intent);
        let mut host = self.find_host(service, &mut intent, recorded);
        self.check_route(&mut intent);
        self.check_name(&intent);
        self.check_nodes(&intent);
        self.check_links(&intent);
        let project = self.project(&intent).filter(|_| host.is_none());
        let mut addresses = Vec::new();
        let pools = project.map_or(&[][..], |(_, project)| &project.pools);
        if intent.sharing.is_none() {
            host = self.share_address(service, &mut intent, recorded, pools);
        }
        let project = project.filter(|_| host.is_none());
        if intent.sharing.is_none() && host.is_none() {
            addresses = addresses::assign(view, self.name, &intent.placement, pools, &mut self.diagnostics);
        }
        let mut reserved = leaving::still_reserved(view, &id, recorded);
        reserved.retain(|kept| addresses.iter().all(|assigned| assigned.ip != kept.ip));
        let mut record = Record {
            service: self.name.clone(),
            limits: self.limits(intent.plan.as_ref()),
            budget: self.budget(&intent, &addresses),
            project: project.map(|(name, _)| name.clone()).filter(|name| name != DEFAULT_PROJECT),
            last_members: recorded.map(|recorded| recorded.last_members.clone()).unwrap_or_default(),
            is_left: false,
            addresses,
            intent,
            reserved,
            host,
        };
        project.into_iter().for_each(|project| self.check_project(project, &record));
        crate::accepted::remember(service, &mut record.intent);
        if recorded.is_none_or(|recorded| !crate::accepted::is_same(&recorded.intent, &record.intent)) {
            self.check_size(&record);
        }
        record
    }

    fn check_size(&mut self, record: &Record) {
        let size = serde_json::to_vec(record).map_or(0, |json| json.len());
        if size > MAX_RECORD {
            let message = format!(
                "the balancer would take {size} bytes to store, and the limit is {MAX_RECORD}; \
                 give its lists only to the ports that need them, or divide the ports among {}s",
                self.owner.noun()
            );
            self.diagnostics.push(Diagnostic::error("too_large", "spec.ports", message));
        }
    }
}

pub(crate) fn admit(view: &View<'_>, owner: &Owner) -> Admission {
    let name = owner.stored_name();
    if let Some(why) = view.invalidity(owner) {
        return edits::leave_as_it_is(view, &name, why);
    }
    let mut admission = match view.service(&name) {
        Some(service) if is_ours(view, owner, service) => provide(view, owner, service),
        service => Admission { job: leaving::tear_down(view, &name, &owner.id(), service), judgement: None },
    };
    // On a cluster, the status and complaints of a Gateway or a class are written with the rest of its report.
    if matches!(owner, Owner::Gateway(_) | Owner::IngressClass(_)) && view.options().site == Site::Cluster {
        admission.job.writes.retain(|write| !matches!(write, Write::Status(_)));
        admission.job.events.retain(|event| !event.warning);
    }
    admission
}

/// What admission would make of `service` if it took the place of the owner's present object.
pub(crate) fn preview(view: &View<'_>, owner: &Owner, service: &Service) -> Option<Judgement> {
    is_ours(view, owner, service).then(|| provide(view, owner, service).judgement)?
}

/// The Service that an owner is admitted as, if that differs from its input, with diagnostics on the difference. A
/// LoadBalancer keeps only the annotations that its namespace admits, and a Gateway or a class gains its ports.
pub(crate) fn as_admitted(view: &View<'_>, owner: &Owner, service: &Service) -> Option<(Service, Vec<Diagnostic>)> {
    if matches!(owner, Owner::IngressClass(_)) {
        return Some(loadline_dialects::nginx::class_service(service));
    }
    if service.listed.is_none() {
        return gateway::with_ports(view, owner, service);
    }
    let allowed = view.tenancy(owner.shown_namespace()).map_or(&[][..], |tenancy| &tenancy.allowed_keys);
    let (service, dropped) = loadline_dialects::propagate(service, allowed, &view.options().dialects)?;
    Some((service, dropped.into_iter().collect()))
}

fn is_ours(view: &View<'_>, owner: &Owner, service: &Service) -> bool {
    service.is_load_balancer && !service.deleting && !service.is_mirrored() && has_our_class(view, owner, service)
}

fn has_our_class(view: &View<'_>, owner: &Owner, service: &Service) -> bool {
    let options = view.options();
    let is_recorded = view.record(&owner.id()).is_some_and(|record| !record.is_left);
    match (&service.class, options.classless) {
        _ if matches!(owner, Owner::Gateway(_)) => Gateway::of(view, owner).is_some(),
        _ if matches!(owner, Owner::IngressClass(_)) => {
            Class::of(view, owner).is_some_and(|class| class.wants_balancer(view))
        }
        // A real KubeLB controller may be serving this LoadBalancer.
        _ if matches!(owner, Owner::KubeLb(_)) => {
            !options.left_classes.iter().any(|class| class == KUBELB_NAME)
                && (is_recorded
                    || service.status.ingress.is_empty()
                    || status::has_own_conditions(service)
                    || options.classless == Classless::All)
        }
        (Some(class), _) if loadline_dialects::serves_class(class) => !options.left_classes.contains(class),
        // No API server keeps a folder's classes from changing, so this may be a mistake. The edit is rejected.
        (Some(_), _) => is_recorded && options.site == Site::Folder,
        (None, Classless::All) => true,
        (None, Classless::None) => false,
        (None, Classless::Unserved) => is_recorded || service.status.ingress.is_empty() || service.has_own_finalizer(),
    }
}

/// Whether a LoadBalancer that Loadline has taken over would wait for ever for the controller that it came from.
fn awaits_kubelbs_finalizer(view: &View<'_>, owner: &Owner, service: &Service) -> bool {
    service.deleting
        && matches!(owner, Owner::KubeLb(_))
        && service.finalizers.iter().any(|finalizer| finalizer == KUBELB_FINALIZER)
        && has_our_class(view, owner, service)
}

fn provide(view: &View<'_>, owner: &Owner, service: &Service) -> Admission {
    let (name, id) = (&owner.stored_name(), &owner.id());
    // A record that an earlier Service left does not count as this Service's history.
    let recorded = view.record(id);
    let stored = recorded.filter(|record| !record.is_left);
    let (propagated, dropped) = as_admitted(view, owner, service).unzip();
    let service = propagated.as_ref().unwrap_or(service);
    let mut reading =
        loadline_dialects::read(name, service, stored.map(|stored| &stored.intent), &view.options().dialects);
    reading.diagnostics.extend(dropped.into_iter().flatten());
    let mut review = Review { view, owner, name, stored, diagnostics: reading.diagnostics };
    review.check_class(service, reading.dialect.name);
    let proposed = reading.intent.map(|intent| review.propose(service, intent, recorded));
    if view.options().strict {
        let warnings = review.diagnostics.iter_mut().filter(|diagnostic| diagnostic.severity == Severity::Warning);
        warnings.for_each(|warning| warning.severity = Severity::Error);
    }
    let is_rejected = review.diagnostics.iter().any(Diagnostic::is_error);
    let mut record = if is_rejected { last_good(view, id, stored) } else { proposed };
    if is_rejected {
        review.report_lost_node_ports(service);
    }
    // These checks follow the verdict, since neither a failed order nor a missing privilege may reject an intent.
    if let Some(record) = &mut record {
        review.report_orders(record);
        review.remember_members(record);
        review.report_guards(service, record);
        review.diagnostics.extend(crate::path::hidden_clients(view, service, [record, view.home(record)]));
    }
    let of_kubelb = record.as_ref().filter(|_| matches!(owner, Owner::KubeLb(_)));
    let generated = of_kubelb.map(|record| review.generate(service, record));
    let listed = of_kubelb.map(|record| review.listed_status(record));
    let (mut diagnostics, mut seen) = (review.diagnostics, HashSet::new());
    diagnostics.retain(|diagnostic| {
        seen.insert((diagnostic.code.clone(), diagnostic.key.clone(), diagnostic.message.clone()))
    });
    diagnostics.sort_by_key(|diagnostic| diagnostic.severity);
    diagnostics.truncate(MAX_DIAGNOSTICS);

    // The order is what makes a crash harmless: the finalizer before anything that needs cleaning up, a claim
    // before the record that uses it, and a release only when neither record nor status shows the address.
    let mut writes = Vec::new();
    if let Some(record) = &record {
        let missing = FINALIZERS.iter().filter(|ours| !service.finalizers.iter().any(|present| present == *ours));
        // Other kinds of owner need no finalizer: all that they have is in the ledger, or is deleted with them.
        if missing.clone().next().is_some() && matches!(owner, Owner::Service(_)) {
            writes.push(Write::Finalizers(
                service.finalizers.iter().cloned().chain(missing.map(|&ours| ours.into())).collect(),
            ));
        }
        let unclaimed = record.addresses.iter().filter(|assigned| view.claim(assigned.ip).is_none());
        writes.extend(unclaimed.map(|assigned| Write::Claim(assigned.ip)));
        let inline: BTreeMap<_, _> = reading.inline.into_iter().filter(|_| !is_rejected).collect();
        let unkept = inline.into_iter().filter(|(name, kept)| view.vault(name) != Some(kept));
        writes.extend(unkept.map(|(name, kept)| Write::Keep(name, Some(kept))));
        writes.extend((recorded != Some(record)).then(|| Write::Record(Box::new(record.clone()))));
    }
    let status = ServiceStatus {
        listed: listed.unwrap_or_default(),
        ..status::status(view, owner, service, record.as_ref(), &diagnostics)
    };
    let has_status = service.shared.as_ref().is_none_or(|shared| !shared.is_implied);
    let mut events = status::events(service, &status, stored, record.as_ref());
    events.extend(status::complaints(service, &status, &diagnostics, reading.dialect.failure_reason));
    writes.extend((has_status && status != service.status).then_some(Write::Status(status)));
    match recorded.filter(|_| record.is_none()) {
        Some(left) => writes.extend(leaving::keep_what_is_left(view, id, left)),
        None => writes.extend(leaving::releases(view, id, record.as_ref())),
    }

    // Generated Services are written last, since the operator may have withheld the permission to write them.
    writes.extend(generated.into_iter().flatten());

    let judgement = Some(Judgement { dialect: reading.dialect.name, diagnostics });
    Admission { job: Job { service: name.clone(), writes, events }, judgement }
}

/// The stored record, without any address that has turned out to belong to another balancer.
fn last_good(view: &View<'_>, id: &BalancerId, stored: Option<&Record>) -> Option<Record> {
    let mut record = stored?.clone();
    record.addresses.retain(|assigned| addresses::rival(view, id, assigned.ip).is_none());
    record.reserved = leaving::still_reserved(view, id, stored);
    Some(record)
}
