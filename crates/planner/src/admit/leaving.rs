//! Tears down the balancer of a Service that has gone, and keeps what the Service asked to preserve.

use loadline_model::{
    Assigned, BalancerId, CertificateSource, Diagnostic, Event, FINALIZERS, Job, KUBELB_FINALIZER, KUBELB_NAME, Keep,
    ObjectRef, Owner, Record, Scope, Service, ServiceStatus, Write,
};

use super::{Review, shared_address, status};
use crate::world::{AddressUse, View};

/// Builds the teardown job. It reads none of the Service's configuration, and treats whatever is absent as already
/// removed.
pub(super) fn tear_down(view: &View<'_>, name: &ObjectRef, id: &BalancerId, service: Option<&Service>) -> Job {
    let handed_over = handed_over(view, name, id, service);
    let recorded = handed_over.as_ref().or_else(|| view.record(id));
    let mut writes = Vec::new();
    // KubeLB's finalizer is removed first, since nothing would mark the object as Loadline's after the other writes.
    if let Some(service) = service.filter(|service| super::awaits_kubelbs_finalizer(view, &Owner::of(name), service)) {
        let others = service.finalizers.iter().filter(|finalizer| *finalizer != KUBELB_FINALIZER);
        return Job {
            service: name.clone(),
            writes: vec![Write::Finalizers(others.cloned().collect())],
            events: Vec::new(),
        };
    }
    if let Some(service) = service.filter(|service| {
        service.has_own_finalizer() || (status::has_own_conditions(service) && !service.is_mirrored())
    }) {
        // An address that the ledger doesn't list as this balancer's is another controller's.
        let is_own =
            |owner: &BalancerId| owner == id || recorded.is_some_and(|record| record.host.as_ref() == Some(owner));
        let ours = |ip| {
            view.uses_of(ip)
                .any(|user| matches!(user, AddressUse::Claim(owner) | AddressUse::Record(owner) if is_own(owner)))
        };
        let foreign = service.status.ingress.iter().filter(|ingress| !ingress.ip.is_some_and(ours));
        let status = ServiceStatus { ingress: foreign.cloned().collect(), ..ServiceStatus::default() };
        writes.extend((status != service.status).then_some(Write::Status(status)));
    }
    writes.extend(recorded.map_or_else(|| releases(view, id, None), |record| keep_what_is_left(view, id, record)));
    if let Some(service) = service.filter(|service| service.has_own_finalizer()) {
        let others = service.finalizers.iter().filter(|finalizer| !FINALIZERS.contains(&finalizer.as_str()));
        writes.push(Write::Finalizers(others.cloned().collect()));
    }
    let mut events = Vec::new();
    if let Some(record) = recorded.filter(|record| !record.is_left) {
        let outcome = match remains(view, id, record) {
            Some(left) if left.is_served() && left.intent.listeners.is_empty() => {
                "Deleted the balancer, and kept its addresses for the Services that share them".into()
            }
            Some(left) if left.is_served() => {
                format!("Kept the balancer with the ID {id}, which serves its last members until `loadline release`")
            }
            Some(left) => {
                let kept: Vec<String> = left.all_addresses().map(|assigned| assigned.ip.to_string()).collect();
                format!("Deleted the balancer, and kept {} until `loadline release`", kept.join(" and "))
            }
            None => "Deleted the balancer and freed its addresses".into(),
        };
        events.push(Event::normal("DeletingLoadBalancer", "Deleting the balancer"));
        events.push(Event::normal("DeletedLoadBalancer", outcome));
    }
    Job { service: name.clone(), writes, events }
}

/// The record of a Service that only the operator's flags have made another controller's. Nobody has deleted it, so
/// its addresses stay reserved.
fn handed_over(view: &View<'_>, name: &ObjectRef, id: &BalancerId, service: Option<&Service>) -> Option<Record> {
    let is_unwatched = matches!(Owner::of(name), Owner::KubeLb(_))
        && view.options().left_classes.iter().any(|class| class == KUBELB_NAME);
    let still_asks =
        service.map_or(is_unwatched, |service| service.is_load_balancer && !service.deleting && !service.is_mirrored());
    // A Gateway leaves only because its author has given it another class. An IngressClass is given back on purpose.
    let still_asks = still_asks && !matches!(Owner::of(name), Owner::Gateway(_) | Owner::IngressClass(_));
    let mut record = view.record(id).filter(|record| still_asks && !record.is_left)?.clone();
    record.intent.placement.keep = Keep::Addresses;
    Some(record)
}

/// Frees the addresses and the inline certificates that the record, if any, doesn't use.
pub(super) fn releases(view: &View<'_>, id: &BalancerId, record: Option<&Record>) -> Vec<Write> {
    let has_address = |ip| record.is_some_and(|record| record.all_addresses().any(|assigned| assigned.ip == ip));
    let has_inline = |name: &String| {
        let mut sources = record.iter().flat_map(|record| record.intent.certificates());
        sources.any(|source| matches!(&source.value, CertificateSource::Inline(used) if used == name))
    };
    let claims = view
        .addresses_of(&AddressUse::Claim(id.clone()))
        .iter()
        .filter(|ip| !has_address(**ip))
        .map(|ip| Write::Release(*ip));
    claims
        .chain(
            view.inline_certificates(id).filter(|name| !has_inline(name)).map(|name| Write::Keep(name.clone(), None)),
        )
        .collect()
}

/// The reserved addresses that still have their claim. Deleting the claim releases a reserved address.
pub(super) fn still_reserved(view: &View<'_>, id: &BalancerId, record: Option<&Record>) -> Vec<Assigned> {
    let reserved = record.into_iter().flat_map(|record| &record.reserved);
    reserved.filter(|assigned| view.claim(assigned.ip) == Some(id)).cloned().collect()
}

/// What remains of a record once its Service has gone, or `None` if nothing remains.
fn remains(view: &View<'_>, id: &BalancerId, record: &Record) -> Option<Record> {
    let is_kept = |assigned: &&Assigned| match record.intent.placement.keep {
        Keep::Nothing => false,
        Keep::PublicAddresses => assigned.scope == Scope::Public,
        Keep::Addresses | Keep::Balancer => true,
    };
    let mut left = Record { is_left: true, host: None, ..record.clone() };
    left.intent.route = None;
    if record.intent.placement.keep == Keep::Balancer {
        left.addresses.retain(|assigned| view.claim(assigned.ip) == Some(id));
        left.reserved = still_reserved(view, id, Some(record));
        if left.is_served() {
            return Some(left);
        }
    }
    left.last_members.clear();
    // Clearing the listeners also releases their certificates.
    left.intent.listeners.clear();
    left.addresses.retain(|assigned| view.claim(assigned.ip) == Some(id));
    if shared_address::is_shared(view, &left) {
        left.reserved = still_reserved(view, id, Some(record));
        return Some(left);
    }
    left.addresses.clear();
    left.reserved.extend(record.addresses.iter().filter(is_kept).cloned());
    left.reserved = still_reserved(view, id, Some(&left));
    Some(left).filter(|left| !left.reserved.is_empty())
}

pub(super) fn keep_what_is_left(view: &View<'_>, id: &BalancerId, record: &Record) -> Vec<Write> {
    let left = remains(view, id, record);
    let write = match &left {
        Some(left) if left == record => None,
        Some(left) => Some(Write::Record(Box::new(left.clone()))),
        None => Some(Write::DeleteRecord),
    };
    write.into_iter().chain(releases(view, id, left.as_ref())).collect()
}

impl Review<'_> {
    /// Stores the members of a balancer that is to outlast its Service. The endpoints may be deleted before the
    /// Service, so the members are stored as they change, and an empty list never replaces the last one.
    pub fn remember_members(&mut self, record: &mut Record) {
        if record.intent.placement.keep != Keep::Balancer {
            return record.last_members.clear();
        }
        let mut members = crate::resolve::present_members(self.view, record);
        for now in members.iter_mut().filter(|now| now.members.is_empty()) {
            let former =
                record.last_members.iter().find(|former| (former.port, former.protocol) == (now.port, now.protocol));
            now.members.extend(former.into_iter().flat_map(|former| former.members.clone()));
        }
        record.last_members = members;
        let message = format!("the balancer will outlast this Service, with the ID {}", BalancerId::of(self.name));
        self.diagnostics.push(Diagnostic::note("preserved_on_delete", "metadata.annotations", message));
    }
}
