//! What a cluster would make of the manifests, where that differs from a folder.

use std::collections::BTreeMap;
use std::net::IpAddr;

use loadline_model::{BalancerId, Change, Diagnostic, Ingress, Input, MemberKind, ObjectRef, Service, Severity};
use loadline_objects::manifest::metallb::Converted;
use loadline_objects::manifest::{Manifest, Object, definitions, sole_definition};
use loadline_objects::{Kind, ObjectId};
use loadline_planner::{Options, Planner};
use serde::Serialize;

/// The prefix of MetalLB's annotations, including the one that it leaves on each Service.
const METALLB: &str = "metallb.";

/// A Service that would lose an address that its status shows.
#[derive(Clone, Serialize)]
pub struct AddressChange {
    pub object: String,
    pub from: IpAddr,
    /// The addresses that the Service would get, if any.
    pub to: Vec<IpAddr>,
}

/// A planner that has admitted all of `files`. Each Service has the addresses that it was exported with.
pub fn admit<'a>(files: impl Iterator<Item = &'a Manifest> + Clone, options: Options, classes: Vec<String>) -> Planner {
    let mut planner = Planner::with_ingress_classes(options, classes);
    planner.set_time(crate::run::unix_time());
    let shown: BTreeMap<_, _> = files.clone().flat_map(|file| &file.shown_addresses).collect();
    for (id, objects) in definitions(files) {
        let unread = || {
            Vec::from_iter(
                id.invalid(Some(String::new())).filter(|_| id.kind == loadline_objects::Kind::CertificatePolicy),
            )
        };
        for mut input in sole_definition(&objects).map_or_else(|_| unread(), |(_, inputs)| inputs.to_vec()) {
            if let (Input::Change(Change::Service(_, Some(service))), Some(addresses)) = (&mut input, shown.get(id)) {
                let entry = |ip: &IpAddr| Ingress { ip: Some(*ip), hostname: None, proxied: false };
                service.status.ingress = addresses.iter().map(entry).collect();
            }
            planner.take(input);
        }
    }
    planner.settle();
    planner
}

/// The cluster that the manifests were exported from, once Loadline has taken it over.
pub struct Takeover<'a> {
    files: &'a [Manifest],
    pub planner: Planner,
}

impl<'a> Takeover<'a> {
    /// `None` if nothing among the files comes from a cluster or from MetalLB.
    pub fn of(files: &'a [Manifest], inventory: &[Converted], options: Options) -> Option<Self> {
        let inventory: Vec<Manifest> =
            inventory.iter().map(|object| Manifest::parse(&object.origin.file, &object.yaml)).collect();
        (!inventory.is_empty() || files.iter().any(|file| !file.shown_addresses.is_empty()))
            .then(|| Self { files, planner: admit(files.iter().chain(&inventory), options, Vec::new()) })
    }

    /// The addresses that a Service would lose. That is a warning only if it comes from MetalLB, not from a cloud.
    pub fn address_changes(&self, object: &Object) -> Vec<(AddressChange, Diagnostic)> {
        let Some((name, service)) = object.service() else { return Vec::new() };
        let inputs = self.planner.inputs();
        let record = inputs.ledger.balancers.get(&BalancerId::of(name));
        let home = record
            .and_then(|record| record.host.as_ref())
            .and_then(|host| inputs.ledger.balancers.get(host))
            .or(record);
        let addresses = home.iter().flat_map(|home| &home.addresses).map(|assigned| assigned.ip);
        // Ignore the addresses if no pool is declared, since they then come from a folder's built-in pools.
        let to: Vec<IpAddr> = addresses.filter(|_| !inputs.pools.is_empty()).collect();
        let is_metallbs = self.files.iter().any(|file| !file.metallb.is_empty()) || has_metallb_keys(service);
        let shown = self.files.iter().find_map(|file| file.shown_addresses.get(&object.id)).into_iter().flatten();
        let change = |from: &IpAddr| {
            let change = AddressChange { object: object.id.to_string(), from: *from, to: to.clone() };
            let advice = match inputs.pools.iter().find(|(_, pool)| pool.contains(*from)) {
                Some((pool, _)) => {
                    format!(
                        "the AddressPool {pool} has it, so compare that pool's scope and namespaces with the Service's"
                    )
                }
                None => "to keep it, put it in an AddressPool that the Service may use".into(),
            };
            let message = format!("{}; {advice}", change.in_words());
            let severity = if is_metallbs { Severity::Warning } else { Severity::Note };
            (change, object.origin.locate(Diagnostic::new(severity, "address_changes", "status.loadBalancer", message)))
        };
        shown.filter(|ip| !to.contains(ip)).map(change).collect()
    }
}

impl AddressChange {
    pub fn in_words(&self) -> String {
        let to: Vec<String> = self.to.iter().map(IpAddr::to_string).collect();
        format!(
            "{} has {}, and would get {}",
            self.object,
            self.from,
            if to.is_empty() { "none".into() } else { to.join(" and ") }
        )
    }
}

fn has_metallb_keys(service: &Service) -> bool {
    service.annotations.keys().any(|key| key.starts_with(METALLB))
}

/// The diagnostic for another controller's Service. It is a warning if that controller is MetalLB, which Loadline
/// replaces.
pub fn foreign_class(object: &Object) -> Diagnostic {
    let (code, key) = ("foreign_class", "spec.loadBalancerClass");
    let message = format!("{key} names another controller, so Loadline leaves this Service alone");
    match object.service() {
        Some((_, service)) if has_metallb_keys(service) => {
            let advice =
                "to move it from MetalLB, make it anew with no class and its address in metallb.io/loadBalancerIPs";
            Diagnostic::warning(code, key, format!("{message}; {advice}"))
        }
        _ => Diagnostic::note(code, key, message),
    }
}

/// Reports the children of `parent` that have no node ports. A folder serves such a child by its pods, but a cluster
/// skips it.
pub fn children_without_node_ports(planner: &Planner, files: &[Manifest], parent: &ObjectRef) -> Vec<Diagnostic> {
    let Some(intent) = planner.inputs().ledger.balancers.get(&BalancerId::of(parent)).map(|record| &record.intent)
    else {
        return Vec::new();
    };
    let listeners = || intent.listeners.iter().filter(|listener| listener.members == MemberKind::NodePorts);
    let split = intent.split.iter().filter(|_| listeners().next().is_some()).map(|split| (&split.key, &split.value));
    let lists = split.chain(listeners().flat_map(|listener| &listener.rules).map(|rule| (&rule.key, &rule.split)));
    let mut skipped = BTreeMap::new();
    for (key, child) in lists.flat_map(|(key, children)| children.iter().map(move |child| (key, child))) {
        let namespace = child.namespace.clone().unwrap_or_else(|| parent.namespace.clone());
        let id = ObjectId::new(Kind::Service, namespace, &child.service);
        if files.iter().any(|file| file.without_node_ports.contains(&id)) {
            skipped.entry(id).or_insert(key);
        }
    }
    let warning = |(ObjectId { namespace, name, .. }, key): (ObjectId, &String)| {
        let message = format!(
            "{key} lists {namespace}/{name}, which a cluster skips: it has no NodePort; make it a NodePort Service, or \
             set loadline.io/members to pods"
        );
        Diagnostic::warning("unresolved_service", key, message)
    };
    skipped.into_iter().map(warning).collect()
}
